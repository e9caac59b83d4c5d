"""The closed-form continuous-time cell (Hasani et al., 2022; arXiv:2106.13898).

A gate that depends on the elapsed time blends two candidates. `cfc` takes steps to be one unit of time apart;
`timed_cfc` takes the time since the step before as a second input.
"""

import numpy as np

from elman.compiler.graph import Operand, Value
from elman.compiler.trace import cell
from elman.ops import linear, named, sigmoid, tanh


def _xavier_uniform(u: np.ndarray) -> np.ndarray:
    return (2 * u - 1) * np.sqrt(6 / sum(u.shape))


def _step(x: Value, elapsed: Operand, h: Value) -> Value:
    z = 1.7159 * tanh(0.666 * linear("backbone", x, h, start=_xavier_uniform))  # LeCun's tanh
    g, k, slope, offset = (linear(name, z, start=_xavier_uniform) for name in ("g", "k", "slope", "offset"))
    blend = named("blend", sigmoid(slope * elapsed + offset))
    return (1 - blend) * tanh(g) + blend * tanh(k)


@cell
def cfc(x: Value, h: Value) -> Value:
    return _step(x, 1.0, h)


@cell(inputs=2)
def timed_cfc(x: Value, elapsed: Value, h: Value) -> Value:
    return _step(x, elapsed, h)
