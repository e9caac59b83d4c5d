"""Mamba-2 (Dao and Gu, 2024; arXiv:2405.21060).

Mamba with one decay for a whole head, and a larger state. All the heads share B and C.
"""

from elman.cells.parts import fan_in_uniform, log_decay_rate, project, split_heads, step_size_bias
from elman.compiler.graph import Value
from elman.compiler.trace import cell
from elman.ops import (
    Output,
    conv,
    exp,
    hidden_size,
    linear,
    named,
    outer,
    rms_norm,
    silu,
    softplus,
    vecmat,
    weight,
    with_shape,
)

_N = 64  # the size of each channel's state


@cell
def mamba2(x: Value, S: Value) -> tuple[Output, Value]:
    channels = 2 * hidden_size()
    heads, P = split_heads(channels)
    S = with_shape(S, (heads, _N, P))
    u, B, C = (
        silu(conv(f"{name}_conv", project(name, x, width), taps=4, bias=True))
        for name, width in (("u", channels), ("B", _N), ("C", _N))
    )
    u = u.reshape(heads, P)
    dt = softplus(linear("dt", x, bias=step_size_bias, width=heads, start=fan_in_uniform))
    decay = named("decay", exp(-exp(weight("A_log", (heads,), log_decay_rate)) * dt))

    S = decay[:, None, None] * S + outer(B, dt[:, None] * u)

    y = vecmat(C, S) + weight("D", (heads,), 1.0)[:, None] * u
    y = rms_norm("norm", y.reshape(-1) * silu(project("gate", x, channels)), eps=1e-5)
    return Output(project("out", y)), S
