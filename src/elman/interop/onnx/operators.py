"""ONNX's operators on symbols.

A rule takes a node's inputs, constants included, as symbols, and its attributes by name. What is an attribute in
one opset and an input in another thus reaches the same argument, and an attribute that a rule lacks is refused.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial, reduce
from itertools import pairwise
from typing import Any

import numpy as np
from onnx import TensorProto

from elman.compiler.serialize import MAX_NODES
from elman.compiler.shapes import MAX_WIDTH, UNARY
from elman.errors import UntraceableError
from elman.interop.onnx.fold import MAX_ELEMENTS
from elman.interop.onnx.variants import ACTIVATIONS
from elman.runtime.symbolic import TIME, Symbol, windows


@dataclass(frozen=True)
class Picked:
    """One step of a sequence, and what is computed from it. The symbol holds the same work on every step."""

    step: int
    symbol: Symbol

    def alone(self) -> Symbol:
        return Symbol.of(self.symbol.terms, ((TIME,), *self.symbol.axes), self.symbol.at(0))[self.step]


def select(
    x: Symbol, axis: int, indices: Sequence[int], shape: Sequence[int] | None = None
) -> Symbol | Picked:
    """These elements along an axis, which then takes this shape."""
    axis, length = _axes(x, axis)[0], x.shape[axis]
    after = (*x.shape[:axis], *([len(indices)] if shape is None else shape), *x.shape[axis + 1 :])
    if len(indices) == 1 and x.axes[axis] == (TIME,) and not x.extra:
        one = Symbol.of(x.terms, (*x.axes[:axis], (), *x.axes[axis + 1 :]), x.at(0))
        step = (-1 - indices[0] if x.flipped else indices[0]) % length
        return Picked(step, replace(one, early=True).reshape(*after))
    if isinstance(indices, range) and indices.step > 0:
        return x.slice(axis, indices.start, indices.stop, indices.step)
    _within(len(indices), MAX_WIDTH)
    return x.take(axis, indices).reshape(*after)


def stacked(parts: Sequence[Picked], axis: int) -> Symbol | None:
    """The sequence whose steps these are, if the same was done to each."""
    one, steps = parts[0].symbol, [part.step for part in parts]
    same = {(part.symbol.axes, part.symbol.at(0).at) for part in parts}
    if len(same) > 1 or one.axes[axis] or len(steps) != one.terms.steps:
        return None
    axes = [*one.axes]
    axes[axis] = (TIME,)
    if steps not in (order := [*range(len(steps))], order[::-1]):
        return None
    return Symbol.of(one.terms, tuple(axes), one.at(0), flipped=steps != order)


def _ints(given: Any) -> list[int]:
    if isinstance(given, Symbol) and (given := given.numbers) is None:
        raise UntraceableError("its sizes or indices depend on the data")
    _within(np.size(given), MAX_WIDTH)
    return [] if given is None else np.ravel(given).astype(np.int64).tolist()


def _axes(x: Symbol, given: Any) -> list[int]:
    return [range(x.ndim)[axis] for axis in _ints(given)]


def _within(count: int, limit: int = MAX_ELEMENTS) -> None:
    """Before work whose size a few bytes can state."""
    if count > limit:
        raise UntraceableError(f"it takes more than {limit:,} numbers")


def _slice(x: Any, starts: Any, ends: Any, axes: Any = None, steps: Any = None) -> Any:
    starts = _ints(starts)
    cuts = zip(
        _axes(x, axes) or range(len(starts)),
        starts,
        _ints(ends),
        _ints(steps) or [1] * len(starts),
        strict=True,
    )
    for axis, *bounds, step in sorted(cuts, key=lambda cut: TIME in x.axes[cut[0]]):
        # `x[:, -100:]` keeps all of the short sequences that we try. Larger bounds stand for "the end".
        for bound in map(abs, bounds if TIME in x.axes[axis] else ()):
            if x.shape[axis] + (step < 0) < bound < 1_000_000:
                raise UntraceableError(f"it would cut sequences at {bound} steps")
        x = select(x, axis, range(x.shape[axis])[bounds[0] : bounds[1] : step])
    return x


def _gather(x: Symbol, indices: Symbol, axis: int = 0) -> Any:
    if x.numbers is not None and x.ndim == 2 and axis in (0, -2):
        return x.terms.embed(indices, x.numbers)
    return select(x, axis, _ints(indices), indices.shape)


def _gather_elements(x: Symbol, indices: Symbol, axis: int = 0) -> Any:
    """As it picks each row's last step, where all rows have the whole length."""
    chosen = [*{*_ints(indices)}]
    if len(chosen) != 1 or indices.shape != tuple(
        1 if at in _axes(x, axis) else n for at, n in enumerate(x.shape)
    ):
        raise UntraceableError("its indices differ between rows")
    return select(x, axis, chosen)


def _split(x: Symbol, split: Any = None, axis: int = 0, *, num_outputs: int) -> list[Any]:
    ends = np.cumsum([0, *(_ints(split) or [-(-x.shape[axis] // num_outputs)] * num_outputs)]).tolist()
    return [select(x, axis, range(x.shape[axis])[start:stop]) for start, stop in pairwise(ends)]


def _reshape(x: Symbol, shape: Any, allowzero: int = 0) -> Symbol:
    return x.reshape(*(n or x.shape[at] * (not allowzero) for at, n in enumerate(_ints(shape))))


def _unsqueeze(x: Symbol, axes: Any) -> Symbol:
    return x.reshape(*np.expand_dims(np.broadcast_to(0, x.shape), _ints(axes)).shape)


def _tile(x: Symbol, repeats: Any) -> Symbol:
    pairs = [*zip(_ints(repeats), x.shape, strict=True)]
    spaced = x.reshape(*(n for _, size in pairs for n in (1, size)))
    return spaced.expand([n for pair in pairs for n in pair]).reshape(*map(math.prod, pairs))


def _reverse(x: Symbol, lengths: Any, batch_axis: int = 1, time_axis: int = 0) -> Symbol:
    if {*_ints(lengths)} != {x.shape[time_axis]}:
        raise UntraceableError("it reverses only a part of each sequence")
    return x.flip(time_axis)


def _pad(
    x: Symbol, pads: Any, fill: Any = None, axes: Any = None, mode: bytes = b"constant", value: float = 0
) -> Symbol:
    fill = {b"constant": value if fill is None else fill, b"edge": "edge"}[mode]
    pads, axes = _ints(pads), _axes(x, axes) or range(x.ndim)
    for axis, before, after in zip(axes, pads[: len(axes)], pads[len(axes) :], strict=True):
        _within(math.prod(x.shape) // x.shape[axis] * (x.shape[axis] + abs(before) + abs(after)))
        x = windows.pad(x, axis, before, after, fill)
    return x


def _window(
    x: Symbol,
    kernel_shape: Sequence[int],
    strides: Any = None,
    pads: Any = None,
    dilations: Any = None,
    auto_pad: bytes = b"NOTSET",
    ceil_mode: int = 0,
    storage_order: int = 0,
) -> tuple[Any, ...]:
    """A sliding window's attributes, as `windows` takes them."""
    n, sizes = len(kernel_shape), x.shape[2:]
    strides, dilations, pads = strides or [1] * n, dilations or [1] * n, pads or [0] * 2 * n
    padding = [*zip(pads[:n], pads[n:], strict=True)]
    if ceil_mode and max(strides) > 1:
        raise UntraceableError("elman has no pooling with ceil_mode")
    if auto_pad.startswith(b"SAME"):
        spans = zip(sizes, kernel_shape, strides, dilations, strict=True)
        totals = [max((k - 1) * d - (size - 1) % stride, 0) for size, k, stride, d in spans]
        padding = [(t // 2, t - t // 2)[:: 1 if auto_pad == b"SAME_UPPER" else -1] for t in totals]
    _within(max(math.prod(kernel_shape), *kernel_shape), MAX_NODES)
    padded = math.prod(size + abs(a) + abs(b) for size, (a, b) in zip(sizes, padding, strict=True))
    _within(math.prod(x.shape[:2]) * padded)
    return kernel_shape, strides, padding, dilations


def _conv(x: Symbol, weight: Symbol, bias: Any = None, group: int = 1, **options: Any) -> Symbol:
    options["kernel_shape"] = weight.shape[2:]
    window = _window(x, **options)
    y = windows.convolution(x, weight, *window[1:], group)  # type: ignore[call-arg]
    return y if bias is None else y + _channels(x, bias)


def _pool(op: str, x: Symbol, count_include_pad: int = 0, **options: Any) -> Symbol:
    return windows.pool(x, op, *_window(x, **options), bool(count_include_pad))  # type: ignore[call-arg]


def _cumsum(x: Symbol, axis: Any, reverse: int = 0, exclusive: int = 0) -> Symbol:
    (axis,) = _axes(x, axis)
    _within(0 if x.is_time(axis) else x.shape[axis] ** 2, MAX_WIDTH)
    total = windows.cumulative(x.flip(axis) if reverse else x, "sum", axis)
    total = total.flip(axis) if reverse else total
    return total - x if exclusive else total


def _matmul(a: Symbol, b: Symbol) -> Symbol:
    if b.ndim == 1:
        return _matmul(a, b.unsqueeze(1)).squeeze([-1])
    return a.terms.matmul(a, b) if a.ndim > 1 else a.terms.matmul(a.unsqueeze(0), b).squeeze([-2])


def _where(condition: Symbol, a: Symbol, b: Symbol) -> Symbol:
    if condition.numbers is None or condition.numbers.any() != condition.numbers.all():
        return condition.where(a, b)
    shape = np.broadcast_shapes(condition.shape, a.shape, b.shape)
    return (a if condition.numbers.all() else b).expand(shape)


def _pow(x: Symbol, power: Symbol) -> Symbol:
    if power.numbers is None or power.numbers.size > 1:
        return (x.map("log") * power).map("exp")
    exponent = float(power.numbers.item())
    return x.derived(x.axes, lambda shift: x.at(shift) ** exponent)


def _clip(x: Symbol, min: Any = None, max: Any = None) -> Symbol:
    x = x if min is None else x.map("maximum", min)
    return x if max is None else x.map("minimum", max)


def _gelu(x: Symbol, approximate: bytes = b"none") -> Symbol:
    if approximate == b"tanh":
        return x * ((x + 0.044715 * x * x * x) * math.sqrt(8 / math.pi)).map("sigmoid")
    return x * 0.5 * (1 + (x * math.sqrt(0.5)).map("erf"))


def _softmax(x: Symbol, axis: int, log: bool = False, to_end: bool = False) -> Symbol:
    axes = range(_axes(x, axis)[0], x.ndim) if to_end else _axes(x, axis)
    shifted = x - x.reduce("max", axes)
    total = (powers := shifted.map("exp")).reduce("sum", axes)
    return shifted - total.map("log") if log else powers / total


def _mean(x: Symbol, axes: Sequence[int]) -> Symbol:
    return x.reduce("sum", axes) / x.count(axes)


def _normalised(x: Symbol, axes: Sequence[int], epsilon: float) -> Symbol:
    centred = x - _mean(x, axes)
    return centred / (_mean(centred * centred, axes) + epsilon).map("sqrt")


def _channels(x: Symbol, values: Symbol) -> Symbol:
    return values.reshape(-1, *[1] * (x.ndim - 2))


def _layer_norm(
    x: Symbol, gain: Any, bias: Any = None, axis: int = -1, epsilon: float = 1e-5, stash_type: int = 1
) -> Symbol:
    y = _normalised(x, range(_axes(x, axis)[0], x.ndim), epsilon) * gain
    return y if bias is None else y + bias


def _batch_norm(
    x: Symbol, *statistics: Symbol, epsilon: float = 1e-5, training_mode: int = 0, **unused: Any
) -> Symbol:
    if training_mode:
        raise UntraceableError("it is in training mode")
    gain, bias, mean, variance = (_channels(x, one) for one in statistics)
    return (x - mean) * (gain / (variance + epsilon).map("sqrt")) + bias


def _dropout(x: Symbol, ratio: Any = None, training_mode: Any = None, seed: int = 0) -> Symbol:
    if any(_ints(training_mode)):
        raise UntraceableError("it is in training mode")
    return x


def _reduction(rule: Callable[[Symbol, Sequence[int]], Symbol]) -> Callable[..., Symbol]:
    def reduced(x: Symbol, axes: Any = None, keepdims: int = 1, noop_with_empty_axes: int = 0) -> Symbol:
        axes = _axes(x, axes) or range(0 if noop_with_empty_axes else x.ndim)
        return rule(x, axes).squeeze([] if keepdims else axes)

    return reduced


def _primitive(op: str) -> Callable[..., Symbol]:
    return lambda x, *others: reduce(lambda a, b: a.map(op, b), others, x) if op not in UNARY else x.map(op)


_BINARY = {
    "Add": "add",
    "Sum": "add",
    "Sub": "sub",
    "Mul": "mul",
    "Div": "div",
    "Max": "maximum",
    "Min": "minimum",
}
_BINARY |= {"Less": "lt", "LessOrEqual": "le", "Equal": "eq", "And": "mul", "Or": "maximum", "Xor": "ne"}
RULES: dict[str, Callable[..., Any]] = {
    **{op: partial(rule, **defaults) for op, (rule, defaults) in ACTIVATIONS.items()},
    **{op.title(): _primitive(op) for op in UNARY},
    **{name: _primitive(op) for name, op in _BINARY.items()},
    "Greater": lambda a, b: a > b,
    "GreaterOrEqual": lambda a, b: a >= b,
    "Not": lambda x: x == 0,
    "IsNaN": lambda x: x != x,
    "Sign": lambda x: (x > 0) - (x < 0),
    "Reciprocal": lambda x: 1 / x,
    "Where": _where,
    "Pow": _pow,
    "Clip": _clip,
    "Gelu": _gelu,
    "PRelu": lambda x, slope: (x < 0).where(slope * x, x),
    "Selu": lambda x, alpha=1.6732632, gamma=1.050701: gamma * RULES["Elu"](x, alpha=alpha),
    "HardSwish": lambda x: x * RULES["HardSigmoid"](x, alpha=1 / 6),
    "Mish": lambda x: x * x.map("softplus").map("tanh"),
    "Softmax": _softmax,
    "LogSoftmax": partial(_softmax, log=True),
    "MatMul": _matmul,
    "Conv": _conv,
    # Reductions and norms
    "ReduceSum": _reduction(lambda x, axes: x.reduce("sum", axes)),
    "ReduceMean": _reduction(_mean),
    "ReduceMax": _reduction(lambda x, axes: x.reduce("max", axes)),
    "ReduceMin": _reduction(lambda x, axes: -(-x).reduce("max", axes)),
    "ReduceSumSquare": _reduction(lambda x, axes: (x * x).reduce("sum", axes)),
    "ReduceL2": _reduction(lambda x, axes: (x * x).reduce("sum", axes).map("sqrt")),
    "GlobalAveragePool": lambda x: _mean(x, range(2, x.ndim)),
    "GlobalMaxPool": lambda x: x.reduce("max", range(2, x.ndim)),
    "AveragePool": partial(_pool, "mean"),
    "MaxPool": partial(_pool, "max"),
    "CumSum": _cumsum,
    "LayerNormalization": _layer_norm,
    "BatchNormalization": _batch_norm,
    "InstanceNormalization": lambda x, gain, bias, epsilon=1e-5: (
        _normalised(x, range(2, x.ndim), epsilon) * _channels(x, gain) + _channels(x, bias)
    ),
    # Moves. Tokens and masks come in many types; the check shows up any rounding.
    "Cast": lambda x, to, saturate=1: x != 0 if to == TensorProto.BOOL else x,
    "CastLike": lambda x, like, saturate=1: x,
    "Identity": lambda x: x,
    "Dropout": _dropout,
    "Reshape": _reshape,
    "Flatten": lambda x, axis=1: x.reshape(math.prod(x.shape[:axis]), -1),
    "Squeeze": lambda x, axes=None: x.squeeze(
        _axes(x, axes) or [at for at, n in enumerate(x.shape) if n == 1]
    ),
    "Unsqueeze": _unsqueeze,
    "Transpose": lambda x, perm=None: x.permute(_axes(x, perm) or range(x.ndim)[::-1]),
    "Expand": lambda x, shape: x.expand(np.broadcast_shapes(x.shape, _ints(shape))),
    "Tile": _tile,
    "Concat": lambda *parts, axis: windows.concat(parts, axis),
    "Split": _split,
    "Slice": _slice,
    "Gather": _gather,
    "GatherElements": _gather_elements,
    "ReverseSequence": _reverse,
    "Pad": _pad,
}
