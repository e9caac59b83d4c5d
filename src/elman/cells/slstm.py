"""sLSTM (Beck et al., 2024), with one head: an exponential input gate, a normaliser n and a stabiliser m."""

from elman.compiler.graph import Value
from elman.compiler.trace import cell
from elman.ops import exp, linear, maximum, named, sigmoid, softplus, tanh, where


@cell
def slstm(x: Value, h: Value, c: Value, n: Value, m: Value) -> tuple[Value, Value, Value, Value]:
    log_i = linear("i", x, h)
    # While n is zero nothing is stored, so the past must not set the scale.
    log_f = where(n == 0, log_i, m - softplus(-linear("f", x, h, bias=1.0)))
    m = maximum(log_f, log_i)
    i = named("i", exp(log_i - m))
    f = named("f", exp(log_f - m))
    c = f * c + i * named("z", tanh(linear("z", x, h)))
    n = f * n + i
    return named("o", sigmoid(linear("o", x, h))) * c / n, c, n, m
