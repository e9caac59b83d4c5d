"""Elman's cell (Elman, 1990), with one bias."""

from elman.compiler.graph import Value
from elman.compiler.trace import cell
from elman.ops import linear, relu, tanh


@cell
def rnn(x: Value, h: Value) -> Value:
    return tanh(linear("h", x, h))


@cell
def relu_rnn(x: Value, h: Value) -> Value:
    return relu(linear("h", x, h))
