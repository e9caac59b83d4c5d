"""The graph's operations in Triton. They use only what its interpreter has too, and none hides a NaN."""

EXPRESSIONS = {
    "add": "{0} + {1}",
    "sub": "{0} - {1}",
    "mul": "{0} * {1}",
    "div": "{0} / {1}",
    "neg": "-{0}",
    "spread": "{0}",
    "sigmoid": "1.0 / (1.0 + tl.exp(-{0}))",
    "tanh": "tanh({0})",
    "softplus": "softplus({0})",
    "relu": "tl.where({0} < 0.0, 0.0, {0})",
    "exp": "tl.exp({0})",
    "log": "tl.log({0})",
    "sqrt": "tl.sqrt({0})",
    "abs": "tl.abs({0})",
    "maximum": "tl.maximum({0}, {1}, propagate_nan=tl.PropagateNan.ALL)",
    "minimum": "tl.minimum({0}, {1}, propagate_nan=tl.PropagateNan.ALL)",
    "lt": "({0} < {1}).to(tl.float32)",
    "le": "({0} <= {1}).to(tl.float32)",
    "eq": "({0} == {1}).to(tl.float32)",
    "ne": "1.0 - ({0} == {1}).to(tl.float32)",
    "where": "tl.where({0} == 0.0, {2}, {1})",
}

PRELUDE = """\
import triton
import triton.language as tl


@triton.jit
def tanh(x):
    # Near zero the quotient cancels, so there it is the Taylor series.
    s = x * x
    series = x + x * s * (-1 / 3 + s * (2 / 15 + s * (-17 / 315 + s * (62 / 2835))))
    return tl.where(s < 0.09, series, 1.0 - 2.0 / (tl.exp(x + x) + 1.0))


@triton.jit
def softplus(x):
    # The last factor makes up for the rounding of 1 + e.
    e = tl.exp(-tl.abs(x))
    u = 1.0 + e
    return tl.where(x < 0.0, 0.0, x) + tl.where(u == 1.0, e, tl.log(u) * (e / (u - 1.0)))
"""
