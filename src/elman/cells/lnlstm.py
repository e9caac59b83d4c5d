"""The LSTM with layer normalisation (Ba et al., 2016) of each gate and of the cell's read-out."""

from elman.compiler.graph import Value
from elman.compiler.trace import cell
from elman.ops import layer_norm, linear, named, sigmoid, tanh


@cell
def lnlstm(x: Value, h: Value, c: Value) -> tuple[Value, Value]:
    def normalised(name: str, bias: float = 0.0) -> Value:
        return layer_norm(name, linear(name, x, h, bias=False), bias=bias)

    i = named("i", sigmoid(normalised("i")))
    f = named("f", sigmoid(normalised("f", bias=1.0)))
    g = named("g", tanh(normalised("g")))
    o = named("o", sigmoid(normalised("o")))
    c = f * c + i * g
    return o * tanh(layer_norm("c", c)), c
