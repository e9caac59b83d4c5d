"""JANET (van der Westhuizen and Lasenby, 2018): an LSTM with only its forget gate, and half the weights."""

from elman.compiler.graph import Value
from elman.compiler.trace import cell
from elman.ops import linear, named, sigmoid, tanh


@cell
def janet(x: Value, h: Value) -> Value:
    s = linear("f", x, h)
    # The paper's shift of 1 lets in a little more than is forgotten.
    return named("f", sigmoid(s)) * h + sigmoid(1 - s) * named("g", tanh(linear("g", x, h)))
