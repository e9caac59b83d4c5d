"""What several of the mixing layers share: projections, heads, norms and initialisers.

An initialiser maps `u`, uniform numbers in [0, 1) of the weight's shape, to the weight's first values.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from elman.compiler.graph import Value
from elman.ops import head_size, linear, sqrt, weight


def project(name: str, value: Value, width: Any = "hidden") -> Value:
    """A linear layer without a bias, initialised as `torch.nn.Linear` is."""
    return linear(name, value, bias=False, width=width, start=fan_in_uniform)


def split_heads(width: Any) -> tuple[Any, Any]:
    """The number of heads and the size of each: 64 where that divides the width, or else the nearest divisor."""
    size = head_size(width)
    return width // size, size


def per_unit(name: str, rows: Any, columns: Any, start: Any) -> Value:
    """A learned number for each element of a matrix. It is stored flat, as weight decay is meant to skip it."""
    return weight(name, rows * columns, start).reshape(rows, columns)


def group_norm(name: str, value: Value, eps: float) -> Value:
    """Normalise each head of [heads, size], then apply a learned gain for each unit."""
    centred = value - value.mean(-1, keepdims=True)
    normal = centred * (1 / sqrt((centred * centred).mean(-1, keepdims=True) + eps))
    return normal * per_unit(f"{name}_gain", value.shape[0], value.shape[1], 1.0)


def fan_in_uniform(u: np.ndarray) -> np.ndarray:
    return (2 * u - 1) / np.sqrt(u.shape[-1])


def lecun_uniform(u: np.ndarray) -> np.ndarray:
    """A variance of 1 / fan-in."""
    return np.sqrt(3) * fan_in_uniform(u)


def step_size_bias(u: np.ndarray) -> np.ndarray:
    """Mamba's: its softplus is log-uniform from 0.001 to 0.1."""
    return np.log(np.expm1(0.001 * 100**u))


def log_decay_rate(u: np.ndarray) -> np.ndarray:
    """Mamba-2's: the logarithm of a rate that is uniform from 1 to 16."""
    return np.log(1 + 15 * u)
