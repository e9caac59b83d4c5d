"""RWKV-7's time mixing (Peng et al., 2025; arXiv:2503.14456).

A delta rule in which every key channel has its own decay w and its own learning rate a. This is the form of
the model's first layer: the later ones also blend in the first one's values, which a cell cannot see.
"""

import numpy as np

from elman.cells.parts import fan_in_uniform, group_norm, lecun_uniform, per_unit, project, split_heads
from elman.compiler.graph import Value
from elman.compiler.trace import cell
from elman.ops import (
    Output,
    delay,
    exp,
    head_size,
    hidden_size,
    l2_norm,
    linear,
    named,
    outer,
    sigmoid,
    tanh,
    vecmat,
    weight,
    with_shape,
)

_RANK = 32  # of the decay and the learning rate; the gate's is twice this


def _ramp(u: np.ndarray) -> np.ndarray:
    return np.arange(u.size) / u.size


def _little_shift(u: np.ndarray) -> np.ndarray:
    return 1 - _ramp(u) ** 0.2


def _some_shift(u: np.ndarray) -> np.ndarray:
    return 1 - _ramp(u) ** 0.7


def _much_shift(u: np.ndarray) -> np.ndarray:
    return 1 - _ramp(u) ** 0.9


def _decay_bias(u: np.ndarray) -> np.ndarray:
    """From slow to fast, across the heads and within each."""
    within = np.resize(np.linspace(-1, 1, head_size(u.size)), u.size)
    return np.linspace(-5.5, 0.5, u.size) + 2.5 * within * np.abs(within)


def _small(u: np.ndarray) -> np.ndarray:
    return 0.1 * lecun_uniform(u)


@cell
def rwkv7(x: Value, S: Value) -> tuple[Output, Value]:
    heads, K = split_heads(hidden_size())
    S = with_shape(S, (heads, K, K))
    shift = delay("x_1", x) - x
    xr, xg, xk, xv, xw, xa = (
        x + shift * weight(f"{name}_shift", x.shape, start)
        for names, start in (("rg", _little_shift), ("kv", _some_shift), ("wa", _much_shift))
        for name in names
    )
    r, k, v = (
        linear(name, value, bias=False, start=start).reshape(heads, K)
        for name, value, start in (("r", xr, lecun_uniform), ("k", xk, _small), ("v", xv, lecun_uniform))
    )
    w = linear("w", tanh(project("w_down", xw, _RANK)), bias=_decay_bias, start=_small)
    w = named("w", exp(-np.exp(-0.5) * sigmoid(w)).reshape(heads, K))
    a = named(
        "a", sigmoid(linear("a", project("a_down", xa, _RANK), bias=-0.19, start=_small)).reshape(heads, K)
    )
    g = linear("g", sigmoid(project("g_down", xg, 2 * _RANK)), bias=False, start=fan_in_uniform)
    removal_key = l2_norm(k * per_unit("k_k", heads, K, 0.71), eps=1e-12)
    k = k * (1 + (a - 1) * per_unit("k_a", heads, K, 1.02))

    S = w[:, :, None] * S - outer(a * removal_key, vecmat(removal_key, S)) + outer(k, v)

    y = group_norm("norm", vecmat(r, S), 64e-5) + per_unit("norm_bias", heads, K, 0.0)
    y = y + (r * k * per_unit("r_k", heads, K, -0.04)).sum(-1, keepdims=True) * v
    return Output(project("out", y.reshape(-1) * g)), S
