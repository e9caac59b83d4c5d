"""Gated DeltaNet (Yang, Kautz and Hatamizadeh, 2025; arXiv:2412.06464).

Each head's matrix decays, and then the delta rule moves what it holds under the key towards the new value.
"""

from elman.cells.parts import fan_in_uniform, log_decay_rate, project, split_heads, step_size_bias
from elman.compiler.graph import Value
from elman.compiler.trace import cell
from elman.ops import (
    Output,
    conv,
    exp,
    hidden_size,
    l2_norm,
    linear,
    named,
    outer,
    rms_norm,
    sigmoid,
    silu,
    softplus,
    vecmat,
    weight,
    with_shape,
)


@cell
def deltanet(x: Value, S: Value) -> tuple[Output, Value]:
    heads, K = split_heads(hidden_size())
    S = with_shape(S, (heads, K, K))
    q, k, v = (silu(conv(f"{name}_conv", project(name, x), taps=4)).reshape(heads, K) for name in "qkv")
    q, k = l2_norm(q) * K**-0.5, l2_norm(k)
    dt = softplus(linear("dt", x, bias=step_size_bias, width=heads, start=fan_in_uniform))
    decay = named("decay", exp(-exp(weight("A_log", (heads,), log_decay_rate)) * dt))
    beta = named("beta", sigmoid(project("beta", x, heads)))

    S = decay[:, None, None] * S
    S = S + outer(k, beta[:, None] * (v - vecmat(k, S)))

    y = rms_norm("norm", vecmat(q, S)).reshape(-1) * silu(project("gate", x))
    return Output(project("out", y)), S
