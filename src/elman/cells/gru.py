"""The gated recurrent unit (Cho et al., 2014), resetting after the matmul as torch.nn does."""

from elman.compiler.graph import Value
from elman.compiler.trace import cell
from elman.ops import linear, named, sigmoid, tanh


@cell
def gru(x: Value, h: Value) -> Value:
    r = named("r", sigmoid(linear("r", x, h)))
    z = named("z", sigmoid(linear("z", x, h)))
    n = named("n", tanh(linear("nx", x) + r * linear("nh", h)))
    return (1 - z) * n + z * h
