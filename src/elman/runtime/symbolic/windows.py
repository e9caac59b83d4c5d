"""Padding, joining, convolutions and pooling windows, along time or along any other axis."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from functools import reduce

import numpy as np

from elman.compiler.graph import Value
from elman.errors import UntraceableError
from elman.runtime.symbolic.symbols import TIME, Operand, Symbol


def pad(x: Symbol, axis: int, before: int, after: int, fill: Operand | str = 0.0) -> Symbol:
    """A negative amount cuts. `fill` is a number, a tensor with one element along the axis, or "edge"."""
    if before < 0 or after < 0:
        x = x.slice(axis, max(-before, 0), min(after, 0) or None)
    for count, first in ((before, True), (after, False)):
        if count <= 0:
            continue
        value = x.take(axis, [0 if first else -1]) if isinstance(fill, str) else x.terms.lift(fill)
        if x.is_time(axis):
            x = _padded(x, count, first, value)
        else:
            value = value.expand([count if at == axis % x.ndim else n for at, n in enumerate(x.shape)])
            x = x.terms.concat([value, x] if first else [x, value], axis)
    return x


def concat(symbols: Sequence[Symbol], axis: int) -> Symbol:
    """Along time, one of the tensors is a sequence, and the others pad it."""
    symbols = [one for one in symbols if all(one.shape)]
    sequences = [at for at, one in enumerate(symbols) if one.axes[axis] == (TIME,)]
    if len(sequences) != 1:
        return symbols[0].terms.concat(symbols, axis)
    x = symbols[at := sequences[0]]
    for piece, first in [
        *((one, True) for one in symbols[:at][::-1]),
        *((one, False) for one in symbols[at + 1 :]),
    ]:
        length = piece.shape[axis]
        uniform = piece.numbers is not None and (piece.numbers == piece.take(axis, [0]).numbers).all()
        for index in range(1 if uniform else length)[:: -1 if first else 1]:
            x = _padded(x, length if uniform else 1, first, piece.take(axis, [index]))
    return x


def cumulative(x: Symbol, op: str, axis: int) -> Symbol:
    """The running "sum" or "max"."""
    if x.is_time(axis):
        return x.running(op, x.flipped)
    x = x.transposed(axis, -1).unsqueeze(-2)
    lower = x.terms.array(np.tri(x.shape[-1]))
    return lower.where(x, 0 if op == "sum" else -math.inf).reduce(op, [-1]).squeeze([-1]).transposed(axis, -1)


def taps(
    x: Symbol,
    kernel: Sequence[int],
    strides: Sequence[int],
    padding: Sequence[tuple[int, int]],
    dilations: Sequence[int],
    fill: float = 0.0,
) -> list[Symbol]:
    """For each element of a kernel that slides over the last axes, in row-major order, the values under it."""
    axes = range(x.ndim - len(kernel), x.ndim)
    for axis, (before, after) in zip(axes, padding, strict=True):
        x = pad(x, axis, before, after, fill)
    found = []
    for offsets in itertools.product(*map(range, kernel)):
        tap = x
        for axis, offset, size, stride, dilation in zip(
            axes, offsets, kernel, strides, dilations, strict=True
        ):
            start, length = offset * dilation, x.shape[axis] - (size - 1) * dilation
            if not x.is_time(axis):
                tap = tap.slice(axis, start, start + length, stride)
            elif stride != 1:
                raise UntraceableError("it has a stride over time, and a network has one rate throughout")
            else:
                tap = tap.window(start, length) if size > 1 else tap
        found.append(tap)
    return found


def convolution(
    x: Symbol,
    weight: Symbol,
    strides: Sequence[int],
    padding: Sequence[tuple[int, int]],
    dilations: Sequence[int],
    groups: int = 1,
) -> Symbol:
    """x [N, C, ...] and weight [O, C / groups, ...], as in torch, without a bias."""
    if weight.numbers is None:
        raise UntraceableError("a convolution's weights depend on the input")
    terms, (outputs, inputs, *kernel) = x.terms, weight.shape
    values = [tap.transposed(1, -1) for tap in taps(x, kernel, strides, padding, dilations)]
    weight = weight.reshape(outputs, inputs, -1)
    if groups == outputs == x.shape[1]:
        return reduce(
            Symbol.__add__, (value * weight[:, 0, at] for at, value in enumerate(values))
        ).transposed(1, -1)
    results, each = [], outputs // groups
    for group in range(groups):
        joined = terms.concat([value[..., group * inputs : (group + 1) * inputs] for value in values], -1)
        matrix = weight[group * each : (group + 1) * each].transposed().reshape(each, -1)
        results.append(terms.matmul(joined, matrix.transposed()))
    return terms.concat(results, -1).transposed(1, -1)


def pool(
    x: Symbol,
    op: str,
    kernel: Sequence[int],
    strides: Sequence[int],
    padding: Sequence[tuple[int, int]],
    dilations: Sequence[int],
    count_padding: bool = True,
) -> Symbol:
    """The "mean" or the "max" of each window over the last axes. A window as long as its axis grows with it."""
    axes = range(x.ndim - len(kernel), x.ndim)
    if x.shape[-len(kernel) :] == tuple(kernel) and not np.any(padding):
        return x.reduce("max", axes) if op == "max" else x.reduce("sum", axes) / x.count(axes)
    window = kernel, strides, padding, dilations
    if op == "max":
        return reduce(lambda a, b: a.map("maximum", b), taps(x, *window, -math.inf))
    total = reduce(Symbol.__add__, taps(x, *window))
    if count_padding or not np.any(padding):
        return total / math.prod(kernel)
    return total / reduce(Symbol.__add__, taps(x.where(1, 1), *window))


def _padded(x: Symbol, count: int, first: bool, fill: Symbol) -> Symbol:
    """The sequence with `count` steps of `fill` before or after it."""
    if x.flipped:
        raise UntraceableError("it pads a reversed sequence")
    terms, is_zero = x.terms, fill.numbers is not None and not fill.learned and not fill.numbers.any()
    _, (_, fill) = terms.aligned([x, fill])
    kept = [n for n, whole in zip(fill.own, x.own, strict=True) if whole > 1]

    def value(shift: int) -> Value:
        shift -= count * first
        result = x.at(shift)
        if is_zero and not x.extra:
            return result
        if first and shift < 0:
            return terms.graph.add("where", terms.count() > -shift, result, fill.at(0).reshape(kept))
        if not first and shift > x.extra:
            return terms.graph.add(
                "where", terms.count(True) > shift - x.extra, result, fill.at(0).reshape(kept)
            )
        return result

    return x.derived(x.axes, value, extra=x.extra + count)
