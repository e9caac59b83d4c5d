"""minLSTM (Feng et al., 2024): two gates that see only the input, scaled to sum to one."""

from elman.compiler.graph import Value
from elman.compiler.trace import cell
from elman.ops import linear, named, sigmoid, softplus


@cell
def minlstm(x: Value, h: Value) -> Value:
    # f / (f + i) for two sigmoid gates, from their logarithms: both may underflow to zero.
    f = named("f", sigmoid(softplus(-linear("i", x)) - softplus(-linear("f", x))))
    return f * h + (1 - f) * named("n", linear("n", x))
