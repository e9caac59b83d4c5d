"""A diagonal linear cell. The input sets eigenvalues in (-1, 1); negative ones let it track parity."""

from elman.compiler.graph import Value
from elman.compiler.trace import cell
from elman.ops import linear, named, tanh


@cell
def diagonal(x: Value, h: Value) -> Value:
    a = named("a", tanh(linear("a", x, bias=(-2.0, 2.0))))
    return a * h + linear("b", x)
