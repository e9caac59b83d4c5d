"""Mamba (Gu and Dao, 2023; arXiv:2312.00752).

Each channel is a diagonal state space model, whose step size dt and whose B and C depend on the input.
"""

import numpy as np

from elman.cells.parts import fan_in_uniform, per_unit, project, step_size_bias
from elman.compiler.graph import Value
from elman.compiler.trace import cell
from elman.ops import Output, conv, exp, hidden_size, linear, named, outer, silu, softplus, weight, with_shape

_N = 16  # the size of each channel's state


def _log_rates(u: np.ndarray) -> np.ndarray:
    """S4D-Real: each channel decays at the rates 1, 2, ... N."""
    return np.log(np.arange(u.size) % _N + 1)


@cell
def mamba(x: Value, S: Value) -> tuple[Output, Value]:
    channels, dt_rank = 2 * hidden_size(), (hidden_size() + 15) // 16
    S = with_shape(S, (channels, _N))
    u = silu(conv("u_conv", project("u", x, channels), taps=4, bias=True))
    B, C = project("B", u, _N), project("C", u, _N)
    dt = linear(
        "dt", project("dt_down", u, dt_rank), bias=step_size_bias, width=channels, start=fan_in_uniform
    )
    dt = named("dt", softplus(dt))
    A = -exp(per_unit("A_log", channels, _N, _log_rates))

    S = exp(dt[:, None] * A) * S + outer(dt * u, B)

    y = (S * C).sum(-1) + weight("D", (channels,), 1.0) * u
    return Output(project("out", y * silu(project("gate", x, channels)))), S
