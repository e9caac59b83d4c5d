"""mLSTM (Beck et al., 2024; arXiv:2405.04517), in the layer of xLSTM 7B (Beck et al., 2025; arXiv:2503.13427).

Each head has a matrix memory C with an exponential input gate, a normaliser n and a stabiliser m.
"""

import numpy as np

from elman.cells.parts import group_norm, project, split_heads
from elman.compiler.graph import Value
from elman.compiler.trace import cell
from elman.ops import (
    Output,
    exp,
    hidden_size,
    linear,
    maximum,
    named,
    outer,
    sigmoid,
    softplus,
    tanh,
    vecmat,
    with_shape,
)

_GATE_CAP = 15
_EPS = 1e-6


def _forget_bias(u: np.ndarray) -> np.ndarray:
    return np.linspace(3, 6, u.size)


def _capped(logit: Value) -> Value:
    return _GATE_CAP * tanh(logit / _GATE_CAP)


@cell
def mlstm(x: Value, C: Value, n: Value, m: Value) -> tuple[Output, Value, Value, Value]:
    heads, K = split_heads(hidden_size())
    C, n, m = with_shape(C, (heads, K, K)), with_shape(n, (heads, K)), with_shape(m, (heads,))
    q, k, v = (project(name, x).reshape(heads, K) for name in "qkv")
    q = q * K**-0.5
    log_i = _capped(linear("i", x, width=heads, start=0.0))
    log_f = -softplus(-_capped(linear("f", x, bias=_forget_bias, width=heads, start=0.0)))

    new_m = maximum(log_f + m, log_i)
    i, f = named("i", exp(log_i - new_m)), named("f", exp(log_f + m - new_m))
    k = i[:, None] * k
    C = f[:, None, None] * C + outer(k, v)
    n = f[:, None] * n + k
    h = vecmat(q, C) / (maximum(abs((q * n).sum(-1)), exp(-new_m)) + _EPS)[:, None]

    y = group_norm("norm", h, _EPS).reshape(-1) * sigmoid(project("o", x))
    return Output(project("out", y)), C, n, new_m
