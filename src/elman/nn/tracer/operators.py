"""torch's operators in terms of the graph's primitives.

A rule takes its operator's arguments, with a `Traced` for each tensor, or a `Symbol` in a whole network. Operators
that only move elements need no rule, and those that are not listed go through torch's decompositions. The common ones
are listed even where torch can decompose them, because loading its decompositions takes a second, and because they do
not always keep the operator's gradient at a kink, where a state of zeros lies.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from numbers import Real
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from elman.errors import UntraceableError
from elman.nn.tracer.terms import Operand, Traced

Dims = int | Sequence[int] | None

# Given arrays of ids in place of tensors, these put each id where its value would go. They fill with zeros.
MOVES = {
    *("cat", "stack", "clone", "repeat", "flip", "roll", "diag_embed"),
    *("index", "index_select", "gather", "slice_scatter", "select_scatter"),
}


def _axes(x: Traced, dim: Dims) -> list[int]:
    listed = [dim] if isinstance(dim, int) else list(dim or range(x.ndim))
    return [axis % x.ndim for axis in listed] if x.ndim else []


def _count(x: Traced, dim: Dims) -> int:
    return x.count(_axes(x, dim))


def _kept(value: Traced, dim: Dims, keepdim: bool) -> Traced:
    """The result of a reduction, without the reduced axes unless they are to be kept."""
    return value if keepdim else value.squeeze(_axes(value, dim))


def _sum(x: Traced, dim: Dims = None, keepdim: bool = False, dtype: Any = None) -> Traced:
    return _kept(x.terms.reduce("sum", x, _axes(x, dim)), dim, keepdim)


def _mean(x: Traced, dim: Dims = None, keepdim: bool = False, dtype: Any = None) -> Traced:
    return _sum(x, dim, keepdim) * (1 / _count(x, dim))


def _largest(x: Traced, dim: Dims) -> Traced:
    """The maximum, without a gradient."""
    return x.terms.reduce("max", x.map("detach"), _axes(x, dim))


def _amax(x: Traced, dim: Dims = None, keepdim: bool = False) -> Traced:
    chosen = x == _largest(x, dim)
    return _sum(chosen.where(x, 0), dim, keepdim) / _sum(chosen, dim, keepdim)


def _max(x: Traced, dim: Any = None, keepdim: bool = False) -> Any:
    """Along an axis, the first of equal maxima gets the whole gradient. Its index is not traced."""
    if dim is None or isinstance(dim, Traced):
        return _amax(x) if dim is None else x.map("maximum", dim)
    (axis,), largest = _axes(x, dim), _largest(x, dim)
    ranks = x.terms.array(np.arange(x.shape[axis], 0, -1).reshape(-1, *[1] * (x.ndim - axis - 1)))
    ranked = (x < largest).where(0, ranks)
    first = _sum((ranked == _largest(ranked, dim)).where(x, 0), dim, True)
    return _kept((largest == largest).where(first, largest), dim, keepdim), None


def _min(x: Traced, dim: Any = None, keepdim: bool = False) -> Any:
    found = _max(-x, -dim if isinstance(dim, Traced) else dim, keepdim)
    return (-found[0], None) if isinstance(found, tuple) else -found


def _cumsum(x: Traced, dim: int, dtype: Any = None) -> Traced:
    """A masked sum. A triangular matmul would let an infinity reach the sums before it."""
    last = Traced(x.terms, np.moveaxis(x.ids, dim, -1))
    sums = _sum(x.terms.array(np.tri(last.shape[-1])).where(last[..., None, :], 0), -1)
    return Traced(x.terms, np.moveaxis(sums.ids, -1, dim))


def _var_mean(
    x: Traced, dim: Dims = None, correction: Any = None, keepdim: bool = False
) -> tuple[Traced, Traced]:
    mean = _mean(x, dim, True)
    centred, count = x - mean, _count(x, dim) - (1 if correction is None else correction)
    return _sum(centred * centred, dim, keepdim) / (
        max(count, 0) if isinstance(count, Real) else count
    ), _kept(mean, dim, keepdim)


def _root(x: Traced) -> Traced:
    """The square root with a gradient of zero at zero, as norms and `std` have."""
    zero = x == 0
    return zero.where(0, zero.where(1, x).map("sqrt"))


def _norm(x: Traced, ord: float = 2, dim: Dims = None, keepdim: bool = False, dtype: Any = None) -> Traced:
    if ord == 2:
        return _root(_sum(x * x, dim, keepdim))
    if ord not in (1, math.inf):
        raise UntraceableError(f"the compiler has no norm of order {ord}")
    return (_sum if ord == 1 else _amax)(x.map("abs"), dim, keepdim)


def _normalised(x: Traced, dim: Dims, eps: float) -> Traced:
    centred = x - _mean(x, dim, True)
    return centred * (1 / (_mean(centred * centred, dim, True) + eps).map("sqrt"))


def _affine(x: Traced, weight: Traced | None, bias: Traced | None, channels: bool = False) -> Traced:
    shape = (-1, *[1] * (x.ndim - 2))
    x = x if weight is None else x * (weight.reshape(*shape) if channels else weight)
    return x if bias is None else x + (bias.reshape(*shape) if channels else bias)


def _layer_norm(x: Traced, shape: Sequence[int], weight: Any, bias: Any, eps: float) -> Any:
    return _affine(_normalised(x, range(-len(shape), 0), eps), weight, bias), None, None


def _group_norm(x: Traced, weight: Any, bias: Any, N: int, C: int, size: int, groups: int, eps: float) -> Any:
    normalised = _normalised(x.reshape(N, groups, -1), -1, eps).reshape(*x.shape)
    return _affine(normalised, weight, bias, channels=True), None, None


def _batch_norm(
    x: Traced, weight: Any, bias: Any, mean: Any, variance: Any, training: bool, momentum: float, eps: float
) -> Any:
    if training and mean is not None:
        raise UntraceableError("it has a side effect: batch normalisation updates its statistics")
    if training:
        normalised = _normalised(x, [0, *range(2, x.ndim)], eps)
    else:
        normalised = _affine(_affine(x, None, -mean, True), 1 / (variance + eps).map("sqrt"), None, True)
    return _affine(normalised, weight, bias, channels=True), None, None


def _softmax(x: Traced, dim: int, half_to_float: bool = False) -> Traced:
    powers = (x - _largest(x, dim)).map("exp")
    return powers / _sum(powers, dim, True)


def _safe_softmax(x: Traced, dim: int, dtype: Any = None) -> Traced:
    """Attention's, which gives zeros where everything is masked."""
    masked = _largest(x, dim) == -math.inf
    return masked.where(0, _softmax(masked.where(0, x), dim))


def _log_softmax(x: Traced, dim: int, half_to_float: bool = False) -> Traced:
    shifted = x - _largest(x, dim)
    return shifted - _sum(shifted.map("exp"), dim, True).map("log")


def _pow(x: Any, power: Any) -> Traced:
    if isinstance(x, int | float):
        if x <= 0:
            raise UntraceableError("the compiler has no powers of a number that is not positive")
        return (power * math.log(x)).map("exp")
    if not isinstance(power, int | float):
        return _general_power(x, power)
    if power < 0:
        return 1 / _pow(x, -power)
    if power in (0, 0.5, 1):
        return x if power == 1 else x.map("sqrt") if power else x.terms.lift(1)
    if power % 1 == 0:
        return _pow(x, power - 1) * x if power % 2 or power == 2 else _pow(x * x, power // 2)
    zero = x == 0
    return zero.where(0, (zero.where(1, x).map("log") * power).map("exp"))


def _general_power(x: Traced, power: Traced) -> Traced:
    def is_whole(value: Traced) -> Traced:
        return _round(value) == value

    zero = x == 0
    magnitude = (zero.where(1, x).map("abs").map("log") * power).map("exp")
    sign = (x < 0).where(is_whole(power).where(is_whole(power * 0.5).where(1, -1), math.nan), 1)
    at_zero = (power == 1).where(x, (power < 0).where(math.inf, power == 0))
    return zero.where(at_zero, sign * magnitude)


def _round(x: Traced, decimals: int = 0) -> Traced:
    if decimals:
        raise UntraceableError("the compiler cannot round to decimals")
    size = x.map("detach").map("abs")
    rounded = (size < 2.0**23).where(size + 2.0**23 - 2.0**23, size)  # float32 has no fractions from there on
    return (x < 0).where(-rounded, rounded)


def _floor(x: Traced) -> Traced:
    nearest = _round(x)
    return nearest - (nearest > x)


def _triangle(keep: Callable[..., Any]) -> Callable[..., Traced]:
    return lambda x, diagonal=0: x.terms.array(keep(np.ones(x.shape[-2:]), diagonal)).where(x, 0)


def _expm1(x: Traced) -> Traced:
    # Near zero exp(x) - 1 would cancel. This form does not, but far from zero its gradient would.
    near = x.map("abs") < 1
    small = near.where(x, 0)
    return near.where((small * 0.5).map("tanh") * (small.map("exp") + 1), x.map("exp") - 1)


def _log1p(x: Traced) -> Traced:
    near = x.map("abs") < 0.03  # where 1 + x would lose digits, and five terms of the series are exact
    small = near.where(x, 0)
    series = small * (1 + small * (-1 / 2 + small * (1 / 3 + small * (-1 / 4 + small * (1 / 5)))))
    return near.where(series, (1 + x).map("log"))


def _clamp(x: Traced, min: Operand | None = None, max: Operand | None = None) -> Traced:
    x = x if min is None else (x < min).where(min, x)
    return x if max is None else (x > max).where(max, x)


def _hardtanh(x: Traced, min_val: float = -1, max_val: float = 1) -> Traced:
    """Unlike `clamp`, it has no gradient on a limit."""
    return (x <= min_val).where(min_val, (x >= max_val).where(max_val, x))


def _elu(x: Traced, alpha: float = 1, scale: float = 1, input_scale: float = 1) -> Traced:
    positive = x > 0
    below = _expm1(_scaled(positive.where(0, x), input_scale))
    return positive.where(_scaled(x, scale), _scaled(below, alpha * scale))


def _gelu(x: Traced, approximate: str = "none") -> Traced:
    if approximate == "tanh":
        return x * ((x + 0.044715 * x * x * x) * math.sqrt(8 / math.pi)).map("sigmoid")
    return x * 0.5 * (1 + (x * math.sqrt(0.5)).map("erf"))


def _softplus(x: Traced, beta: float = 1, threshold: float = 20) -> Traced:
    scaled = _scaled(x, beta)
    smooth = _scaled(scaled.map("softplus"), 1 / beta)
    # From 20, float32 cannot tell.
    return smooth if threshold >= 20 else (scaled > threshold).where(x, smooth)


def _glu(x: Traced, dim: int = -1) -> Traced:
    a, b = (Traced(x.terms, half) for half in np.split(x.ids, 2, dim))
    return a * b.map("sigmoid")


def _scaled(x: Any, factor: float) -> Any:
    return x if factor == 1 else x * factor


def _mm(a: Traced, b: Traced) -> Traced:
    return a.terms.matmul(a[None], b[None])[0]


def _accumulating(multiply: Callable[[Traced, Traced], Traced]) -> Callable[..., Traced]:
    def rule(start: Traced, a: Traced, b: Traced, beta: float = 1, alpha: float = 1) -> Traced:
        result = _scaled(multiply(a, b), alpha)
        return result + _scaled(start, beta) if beta else result

    return rule


def _bilinear(a: Traced, weight: Traced, b: Traced, *axes: Any) -> Traced:
    if axes[:4] != ([1, 3], [0], [1, 2], [2, 3]):
        raise UntraceableError("the compiler has no operator _trilinear")
    by_a = _mm(b, weight.reshape(-1, weight.shape[-1]).transposed())
    return _sum(by_a.reshape(a.shape[0], *weight.shape[:2]) * a[:, None], -1)


def _convolution(x: Traced, weight: Traced, bias: Any, *options: Any) -> Traced:
    (stride, *_), padding, (dilation, *_), transposed, _, groups = options
    if x.ndim != 3 or transposed or any(padding):
        raise UntraceableError("the compiler has no convolution but conv1d without padding")
    (B, _, _), (outputs, inputs, taps) = x.shape, weight.shape
    windows = sliding_window_view(x.ids, (taps - 1) * dilation + 1, -1)[:, :, ::stride, ::dilation]
    if groups == 1:
        rows = Traced(x.terms, windows.swapaxes(1, 2).reshape(-1, inputs * taps))
        y = _mm(rows, weight.reshape(outputs, -1).transposed()).reshape(B, -1, outputs).transposed()
    else:
        channels = np.arange(outputs)[:, None] // (outputs // groups) * inputs + np.arange(inputs)
        y = _sum(Traced(x.terms, windows[:, channels]) * weight[:, :, None], (2, 4))
    return _affine(y, None, bias, channels=True)


def _logaddexp(a: Traced, b: Traced) -> Traced:
    larger = a.map("maximum", b)
    shift = (larger.map("abs") == math.inf).where(0, larger).map("detach")
    return ((a - shift).map("exp") + (b - shift).map("exp")).map("log") + shift


def _pad(x: Traced, pad: Sequence[int], value: float = 0) -> Traced:
    widths = [(0, 0)] * (x.ndim - len(pad) // 2) + [*zip(pad[-2::-2], pad[::-2], strict=True)]
    kept = x.ids[tuple(slice(max(-a, 0), min(b, 0) or None) for a, b in widths)]
    return Traced(x.terms, np.pad(kept, np.maximum(widths, 0), constant_values=x.terms.lift(value).ids))


def _divide(a: Any, b: Any, rounding_mode: str | None = None) -> Traced:
    if rounding_mode:
        raise UntraceableError("the compiler has no division with rounding")
    return a / b


def _primitive(op: str) -> Callable[..., Traced]:
    return lambda x, *others: x.map(op, *others)


def _logical(combine: Callable[[Traced, Traced], Traced]) -> Callable[..., Traced]:
    return lambda a, b: combine(a != 0, a.terms.lift(b) != 0)


_UNARY = ("neg", "sigmoid", "tanh", "relu", "exp", "log", "sqrt", "abs", "sin", "cos", "erf")
_LOGICAL = {"and": lambda a, b: a * b, "or": lambda a, b: a.map("maximum", b), "xor": lambda a, b: a != b}

RULES: dict[str, Callable[..., Any]] = {
    **{op: _primitive(op) for op in (*_UNARY, "maximum", "minimum", "lt", "le", "eq", "ne", "where")},
    **{f"{kind}_{op}": _logical(rule) for kind in ("logical", "bitwise") for op, rule in _LOGICAL.items()},
    **dict.fromkeys(("logical_not", "bitwise_not"), lambda x: x == 0),
    "gt": lambda a, b: a > b,
    "ge": lambda a, b: a >= b,
    "isnan": lambda x: x != x,
    "sign": lambda x: (x > 0) - (x < 0),
    "masked_fill": lambda x, mask, value: mask.where(value, x),
    "tril": _triangle(np.tril),
    "triu": _triangle(np.triu),
    "round": _round,
    "floor": _floor,
    "ceil": lambda x: -_floor(-x),
    "clamp": _clamp,
    "clamp_min": _clamp,
    "clamp_max": lambda x, max: _clamp(x, None, max),
    # Arithmetic
    "add": lambda a, b, alpha=1: a + _scaled(b, alpha),
    "sub": lambda a, b, alpha=1: a - _scaled(b, alpha),
    "rsub": lambda a, b, alpha=1: b - _scaled(a, alpha),
    "mul": lambda a, b: a * b,
    "div": _divide,
    "reciprocal": lambda x: 1 / x,
    "rsqrt": lambda x: 1 / x.map("sqrt"),
    "pow": _pow,
    "expm1": _expm1,
    "log1p": _log1p,
    "logaddexp": _logaddexp,
    "exp2": lambda x: _pow(2, x),
    "log2": lambda x: x.map("log") * (1 / math.log(2)),
    "log10": lambda x: x.map("log") * (1 / math.log(10)),
    "tan": lambda x: x.map("sin") / x.map("cos"),
    "sinh": lambda x: (_expm1(x) - _expm1(-x)) * 0.5,
    "cosh": lambda x: (x.map("exp") + (-x).map("exp")) * 0.5,
    "atanh": lambda x: (_log1p(x) - _log1p(-x)) * 0.5,
    "lerp": lambda start, end, weight: start + weight * (end - start),
    "addcmul": lambda x, a, b, value=1: x + _scaled(a * b, value),
    "addcdiv": lambda x, a, b, value=1: x + _scaled(a / b, value),
    # Activations
    "silu": lambda x: x * x.map("sigmoid"),
    "gelu": _gelu,
    "elu": _elu,
    "glu": _glu,
    "softplus": _softplus,
    "hardtanh": _hardtanh,
    "hardswish": lambda x: x * _hardtanh(x * (1 / 6) + 0.5, 0, 1),
    "hardsigmoid": lambda x: _hardtanh(x * (1 / 6) + 0.5, 0, 1),
    "leaky_relu": lambda x, negative_slope=0.01: (x > 0).where(x, x * negative_slope),
    "log_sigmoid_forward": lambda x: (-(-x).map("softplus"), None),
    "_softmax": _softmax,
    "_safe_softmax": _safe_softmax,
    "_log_softmax": _log_softmax,
    # Reductions and norms
    "sum": _sum,
    "mean": _mean,
    "cumsum": _cumsum,
    "amax": _amax,
    "amin": lambda x, dim=None, keepdim=False: -_amax(-x, dim, keepdim),
    "max": _max,
    "min": _min,
    "var_mean": _var_mean,
    "var": lambda *args, **options: _var_mean(*args, **options)[0],
    "std": lambda *args, **options: _root(_var_mean(*args, **options)[0]),
    "linalg_vector_norm": _norm,
    "native_layer_norm": _layer_norm,
    "native_group_norm": _group_norm,
    "native_batch_norm": _batch_norm,
    # Matrices
    "mm": _mm,
    "bmm": lambda a, b: a.terms.matmul(a, b),
    "mv": lambda a, b: _mm(a, b[:, None])[:, 0],
    "dot": lambda a, b: _sum(a * b),
    "addmm": _accumulating(_mm),
    "baddbmm": _accumulating(lambda a, b: a.terms.matmul(a, b)),
    "convolution": _convolution,
    "_trilinear": _bilinear,
    # Copies
    "copy": lambda target, source, non_blocking=False: source,
    "_to_copy": lambda x, **options: x,
    "fill": lambda x, value: x.terms.lift(value),
    "zero": lambda x: x.terms.lift(0),
    "constant_pad_nd": _pad,
}
