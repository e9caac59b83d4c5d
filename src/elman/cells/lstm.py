"""Long short-term memory (Hochreiter and Schmidhuber, 1997) with a forget gate, as torch.nn has it."""

from elman.compiler.graph import Value
from elman.compiler.trace import Cell, cell
from elman.ops import linear, named, sigmoid, tanh


def _step(x: Value, h: Value, c: Value) -> tuple[Value, Value]:
    i = named("i", sigmoid(linear("i", x, h)))
    f = named("f", sigmoid(linear("f", x, h, bias=1.0)))
    g = named("g", tanh(linear("g", x, h)))
    o = named("o", sigmoid(linear("o", x, h)))
    c = f * c + i * g
    return o * tanh(c), c


@cell
def lstm(x: Value, h: Value, c: Value) -> tuple[Value, Value]:
    return _step(x, h, c)


def projected_lstm(width: int) -> Cell:
    """The LSTM whose output is projected down to `width` units (Sak et al., 2014)."""

    @cell
    def projected_lstm(x: Value, h: Value, c: Value) -> tuple[Value, Value]:
        h, c = _step(x, h, c)
        return linear("p", h, bias=False, width=width), c

    return projected_lstm
