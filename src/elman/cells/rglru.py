"""Griffin's recurrent block, around the RG-LRU (De et al., 2024; arXiv:2402.19427).

A diagonal recurrence with block-diagonal gates. The gate r sets how much of a learned decay applies at a step.
"""

import numpy as np

from elman.cells.parts import lecun_uniform, split_heads
from elman.compiler.graph import Value
from elman.compiler.trace import cell
from elman.ops import (
    Output,
    conv,
    exp,
    gelu,
    hidden_size,
    linear,
    matvec,
    named,
    sigmoid,
    softplus,
    sqrt,
    tanh,
    vector,
    weight,
)

_C = 8


def _log_rate(u: np.ndarray) -> np.ndarray:
    """With r at 1, the decay starts from 0.9 to 0.999."""
    return np.log(np.expm1(-np.log(0.9 + 0.099 * u) / _C))


@cell
def rglru(x: Value, h: Value) -> tuple[Output, Value]:
    blocks, size = split_heads(hidden_size())
    u = conv("u_conv", linear("u", x, start=lecun_uniform), taps=4, bias=True)

    def gate(name: str) -> Value:
        matrices = weight(f"{name}_weight", (blocks, size, size), lecun_uniform)
        return named(
            name, sigmoid(matvec(matrices, u.reshape(blocks, size)).reshape(-1) + vector(f"{name}_bias"))
        )

    rate = _C * softplus(weight("rate", (hidden_size(),), _log_rate)) * gate("r")
    a = named("a", exp(-rate))
    # sqrt(1 - a^2), in a form that stays exact, and has a finite gradient, as a nears 1.
    h = a * h + sqrt(tanh(rate) * (1 + a * a) + 1e-12) * gate("i") * u

    return Output(linear("out", h * gelu(linear("gate", x, start=lecun_uniform)), start=lecun_uniform)), h
