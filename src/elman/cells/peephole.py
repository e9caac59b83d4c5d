"""The LSTM whose gates also see the cell (Gers and Schmidhuber, 2000)."""

from elman.compiler.graph import Value
from elman.compiler.trace import cell
from elman.ops import linear, named, sigmoid, tanh, vector


@cell
def peephole(x: Value, h: Value, c: Value) -> tuple[Value, Value]:
    i = named("i", sigmoid(linear("i", x, h) + vector("i_peep") * c))
    f = named("f", sigmoid(linear("f", x, h, bias=1.0) + vector("f_peep") * c))
    c = f * c + i * named("g", tanh(linear("g", x, h)))
    o = named("o", sigmoid(linear("o", x, h) + vector("o_peep") * c))
    return o * tanh(c), c
