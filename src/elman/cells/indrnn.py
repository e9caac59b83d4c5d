"""IndRNN (Li et al., 2018): each unit feeds back only to itself, with a weight held within [-1, 1]."""

from elman.compiler.graph import Value
from elman.compiler.trace import cell
from elman.ops import clip, linear, relu, vector


@cell
def indrnn(x: Value, h: Value) -> Value:
    return relu(linear("h", x) + clip(vector("u", (0.0, 1.0)), -1, 1) * h)
