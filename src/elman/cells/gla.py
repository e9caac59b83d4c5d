"""Gated linear attention (Yang et al., 2024; arXiv:2312.06635).

Each head's matrix sums outer products of keys and values, and the input sets how fast each of its rows decays.
"""

from elman.cells.parts import fan_in_uniform, project, split_heads
from elman.compiler.graph import Value
from elman.compiler.trace import cell
from elman.ops import (
    Output,
    exp,
    hidden_size,
    linear,
    named,
    outer,
    rms_norm,
    silu,
    softplus,
    vecmat,
    with_shape,
)

_GATE_RANK = 16
_TEMPERATURE = 16  # the decay is a sigmoid to the power of 1 / this, so that it starts slow


@cell
def gla(x: Value, S: Value) -> tuple[Output, Value]:
    heads, V = split_heads(hidden_size())
    K = (V + 1) // 2
    S = with_shape(S, (heads, K, V))
    q, k = (project(name, x, heads * K).reshape(heads, K) for name in "qk")
    v = project("v", x).reshape(heads, V)
    logit = linear("decay", project("decay_down", x, _GATE_RANK), width=heads * K, start=fan_in_uniform)
    decay = named("decay", exp(-softplus(-logit) / _TEMPERATURE).reshape(heads, K))

    S = decay[:, :, None] * S + outer(k, v)

    y = rms_norm("norm", vecmat(q * K**-0.5, S), eps=1e-5).reshape(-1) * silu(project("gate", x))
    return Output(project("out", y)), S
