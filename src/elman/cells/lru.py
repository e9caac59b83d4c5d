"""The linear recurrent unit (Orvieto et al., 2023; arXiv:2303.06349).

A complex diagonal recurrence, held as its real and imaginary parts. It is linear: a stack puts an MLP after it.
"""

import numpy as np

from elman.cells.parts import lecun_uniform
from elman.compiler.graph import Value
from elman.compiler.trace import cell
from elman.ops import Output, cos, exp, hidden_size, linear, sin, weight


def _squared_radii(count: int) -> np.ndarray:
    """Of eigenvalues that cover a ring evenly. They are spaced, not drawn, so that nu and gamma agree."""
    return np.linspace(0.9**2, 0.999**2, count)


def _nu_log(u: np.ndarray) -> np.ndarray:
    return np.log(-0.5 * np.log(_squared_radii(u.size)))


def _gamma_log(u: np.ndarray) -> np.ndarray:
    return 0.5 * np.log1p(-_squared_radii(u.size))


def _theta_log(u: np.ndarray) -> np.ndarray:
    return np.log(2 * np.pi * (1 - u))


def _half_variance(u: np.ndarray) -> np.ndarray:
    return lecun_uniform(u) / np.sqrt(2)


@cell
def lru(x: Value, real: Value, imag: Value) -> tuple[Output, Value, Value]:
    shape = (hidden_size(),)
    radius, angle = exp(-exp(weight("nu_log", shape, _nu_log))), exp(weight("theta_log", shape, _theta_log))
    a_real, a_imag = radius * cos(angle), radius * sin(angle)
    gamma = exp(weight("gamma_log", shape, _gamma_log))
    u_real, u_imag = (
        gamma * linear(name, x, bias=False, start=_half_variance) for name in ("B_real", "B_imag")
    )

    real, imag = a_real * real - a_imag * imag + u_real, a_real * imag + a_imag * real + u_imag

    # The real part of C h, plus D x.
    return Output(linear("out", real, -imag, x, bias=False, start=lecun_uniform)), real, imag
