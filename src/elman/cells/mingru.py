"""minGRU (Feng et al., 2024): the gate sees only the input, so the step is linear in the state."""

from elman.compiler.graph import Value
from elman.compiler.trace import cell
from elman.ops import linear, named, sigmoid


@cell
def mingru(x: Value, h: Value) -> Value:
    z = named("z", sigmoid(linear("z", x)))
    return (1 - z) * h + z * named("n", linear("n", x))
