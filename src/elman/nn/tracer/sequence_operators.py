"""torch's operators on whole sequences. The arithmetic is that of `operators`; here are the moves and the windows."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import Any

import numpy as np

from elman.errors import UntraceableError
from elman.nn.tracer.operators import RULES, Dims
from elman.runtime.symbolic import Symbol, windows


def _same(x: Symbol, *args: Any, **options: Any) -> Symbol:
    return x


def _squeeze(x: Symbol, dim: Dims = None) -> Symbol:
    axes = range(x.ndim) if dim is None else np.atleast_1d(dim).tolist()
    return x.squeeze([axis for axis in axes if x.ndim and x.shape[axis] == 1])


def _split(x: Symbol, sizes: int | Sequence[int], dim: int = 0) -> list[Symbol]:
    ends = np.cumsum(
        [0, *([sizes] * -(-x.shape[dim] // sizes) if isinstance(sizes, int) else sizes)]
    ).tolist()
    return [x.slice(dim, start, stop) for start, stop in pairwise(ends)]


def _select(x: Symbol, dim: int, index: int) -> Symbol:
    return x.take(dim, [index]).squeeze([dim])


def _index_select(x: Symbol, dim: int, index: Symbol) -> Symbol:
    if index.numbers is None:
        raise UntraceableError("it indexes with a tensor that depends on the data")
    dim %= x.ndim
    return x.take(dim, index.numbers.ravel().tolist()).reshape(
        *x.shape[:dim], *index.shape, *x.shape[dim + 1 :]
    )


def _index(x: Symbol, indices: Sequence[Symbol | None]) -> Symbol:
    given = {dim: index for dim, index in enumerate(indices) if index is not None}
    if x.numbers is not None and list(given) == [0] and x.ndim == 2:
        return _embedding(x, given[0])
    # `y[torch.arange(B), lengths - 1]`, where every row has the whole length.
    if list(given) == [0, 1] and np.array_equal(given[0].numbers, np.arange(x.shape[0])):  # type: ignore[arg-type]
        steps = np.unique(np.asarray(given[1].numbers))
        if given[1].numbers is not None and len(steps) == 1:
            return _select(x, 1, int(steps[0]))
    if len(given) > 1:
        raise UntraceableError("it indexes with several tensors at once")
    return _index_select(x, *given.popitem())


def _embedding(table: Symbol, tokens: Symbol, *options: Any) -> Symbol:
    if table.numbers is None:
        raise UntraceableError("an embedding's table depends on the input")
    return table.terms.embed(tokens, table.numbers)


def _repeat(x: Symbol, counts: Sequence[int]) -> Symbol:
    x = x.reshape(*[1] * (len(counts) - x.ndim), *x.shape)
    for axis, count in enumerate(counts):
        if x.shape[axis] == 1:
            x = x.expand([*x.shape[:axis], count, *x.shape[axis + 1 :]])
        else:
            x = x.terms.concat([x] * count, axis)
    return x


def _flip(x: Symbol, dims: Sequence[int]) -> Symbol:
    return _flip(x.flip(dims[0]), dims[1:]) if dims else x


def _roll(x: Symbol, shifts: Sequence[int], dims: Sequence[int] = ()) -> Symbol:
    if not dims:
        return _roll(x.reshape(-1), shifts, [0]).reshape(*x.shape)
    for shift, dim in zip(shifts, dims, strict=True):
        x = x.take(dim, np.roll(np.arange(x.shape[dim]), shift).tolist())
    return x


def _pad(x: Symbol, pad: Sequence[int], value: float | str = 0) -> Symbol:
    for back, (before, after) in enumerate(zip(pad[::2], pad[1::2], strict=True)):
        x = windows.pad(x, -1 - back, before, after, value)
    return x


def _unfold(x: Symbol, dim: int, size: int, step: int) -> Symbol:
    taps = windows.taps(x.transposed(dim, -1), [size], [step], [(0, 0)], [1])
    return x.terms.concat([tap.transposed(dim, -1).unsqueeze(-1) for tap in taps], -1)


def _convolution(x: Symbol, weight: Symbol, bias: Symbol | None, *options: Any) -> Symbol:
    strides, padding, dilations, transposed, _, groups = options
    if transposed:
        raise UntraceableError("the compiler has no transposed convolution")
    x.terms.operation = "a convolution that reads later steps"
    y = windows.convolution(x, weight, strides, [(n, n) for n in padding], dilations, groups)
    return y if bias is None else y + bias.reshape(-1, *[1] * (x.ndim - 2))


def _pool(
    x: Symbol, op: str, kernel: Any, strides: Any, padding: Any, dilations: Any, *options: Any
) -> Symbol:
    if options[0]:
        raise UntraceableError("the compiler has no pooling with ceil_mode")
    sizes = (np.broadcast_to(one, 2).tolist() for one in (kernel, strides or kernel, padding, dilations))
    kernel, strides, padding, dilations = sizes
    x.terms.operation = "pooling that reads later steps"
    return windows.pool(x, op, kernel, strides, [(n, n) for n in padding], dilations, *options[1:])


def _max_pool(
    x: Symbol, kernel: Any, stride: Any = (), padding: Any = 0, dilation: Any = 1, ceil: bool = False
) -> Any:
    return _pool(x, "max", kernel, stride, padding, dilation, ceil), None


def _avg_pool(
    x: Symbol, kernel: Any, stride: Any = (), padding: Any = 0, ceil: bool = False, padded: bool = True
) -> Any:
    return _pool(x, "mean", kernel, stride, padding, 1, ceil, padded)


def _adaptive_pool(x: Symbol, op: str, sizes: Sequence[int]) -> Symbol:
    if any(size not in (1, old) for size, old in zip(sizes, x.shape[-2:], strict=True)):
        raise UntraceableError("the compiler has no adaptive pooling but to one element")
    axes = [axis for axis, size in zip((-2, -1), sizes, strict=True) if size == 1]
    return x.reduce("max", axes) if op == "max" else x.reduce("sum", axes) / x.count(axes)


def _amax(x: Symbol, dim: Dims = None, keepdim: bool = False) -> Symbol:
    axes = [dim] if isinstance(dim, int) else list(dim or range(x.ndim))
    if not any(map(x.is_time, axes)):
        return RULES["amax"](x, dim, keepdim)
    largest = x.reduce("max", axes)
    return largest if keepdim else largest.squeeze(axes)


def _max(x: Symbol, dim: Any = None, keepdim: bool = False) -> Any:
    return x.map("maximum", dim) if isinstance(dim, Symbol) else (_amax(x, dim, keepdim), None)


def _min(x: Symbol, dim: Any = None, keepdim: bool = False) -> Any:
    return x.map("minimum", dim) if isinstance(dim, Symbol) else (-_amax(-x, dim, keepdim), None)


def _var_mean(x: Symbol, dim: Dims = None, correction: Any = None, keepdim: bool = False) -> Any:
    """Over time it is made of running sums, so it streams. They start from the first step, to keep their digits."""
    axes = np.atleast_1d(dim).tolist() if dim is not None else []
    if len(axes) != 1 or not x.is_time(axes[0]) or x.extra or x.flipped:
        return RULES["var_mean"](x, dim, correction, keepdim)
    first, count = x.take(axes[0], [0]), x.count(axes)
    total, squares = (one.reduce("sum", axes) for one in (x - first, (x - first) * (x - first)))
    variance = (squares - total * total / count).map("relu") / (
        count - (1 if correction is None else correction)
    )
    return tuple(one if keepdim else one.squeeze(axes) for one in (variance, first + total / count))


def _group_norm(x: Symbol, weight: Any, bias: Any, N: int, C: int, size: int, groups: int, eps: float) -> Any:
    grouped, shape = x.reshape(N, groups, -1, *x.shape[2:]), (-1, *[1] * (x.ndim - 2))
    y = RULES["native_layer_norm"](grouped, grouped.shape[2:], None, None, eps)[0].reshape(*x.shape)
    y = y if weight is None else y * weight.reshape(*shape)
    return y if bias is None else y + bias.reshape(*shape), None, None


def _logsumexp(x: Symbol, dim: Sequence[int], keepdim: bool = False) -> Symbol:
    largest = x.map("detach").reduce("max", dim)
    shift = (largest.map("abs") == math.inf).where(0, largest)
    total = (x - shift).map("exp").reduce("sum", dim).map("log") + shift
    return total if keepdim else total.squeeze(dim)


def _restrided(x: Symbol, shape: Sequence[int], strides: Sequence[int], offset: int | None = None) -> Symbol:
    """As adaptive pooling calls it, to change the strides of axes with one element."""
    if tuple(shape) != x.shape or offset or shape[-1] > 1:
        raise UntraceableError("the compiler has no operator as_strided")
    return x


def _refused(cause: str) -> Callable[..., Any]:
    def rule(*args: Any, **options: Any) -> None:
        raise UntraceableError(cause)

    return rule


SEQUENCE_RULES: dict[str, Callable[..., Any]] = RULES | {
    **dict.fromkeys(("clone", "alias", "detach", "lift_fresh"), _same),
    **dict.fromkeys(("view", "_unsafe_view", "_reshape_alias"), lambda x, shape, *strides: x.reshape(*shape)),
    **dict.fromkeys(("split", "split_with_sizes", "unsafe_split", "unsafe_split_with_sizes"), _split),
    "t": lambda x: x.transposed() if x.ndim == 2 else x,
    "transpose": Symbol.transposed,
    "permute": Symbol.permute,
    "squeeze": _squeeze,
    "unsqueeze": Symbol.unsqueeze,
    "expand": lambda x, shape, implicit=False: x.expand(
        [x.shape[at - len(shape)] if n == -1 else n for at, n in enumerate(shape)]
    ),
    "as_strided": _restrided,
    "repeat": _repeat,
    "slice": lambda x, dim=0, start=None, end=None, step=1: x.slice(dim, start, end, step),
    "select": _select,
    "unbind": lambda x, dim=0: [_select(x, dim, index) for index in range(x.shape[dim])],
    "index_select": _index_select,
    "index": _index,
    "embedding": _embedding,
    "cat": lambda symbols, dim=0: windows.concat(symbols, dim),
    "stack": lambda symbols, dim=0: windows.concat([one.unsqueeze(dim) for one in symbols], dim),
    "flip": _flip,
    "roll": _roll,
    "constant_pad_nd": _pad,
    "replication_pad1d": lambda x, pad: _pad(x, pad, "edge"),
    "unfold": _unfold,
    "convolution": _convolution,
    "max_pool2d_with_indices": _max_pool,
    "avg_pool2d": _avg_pool,
    "adaptive_max_pool2d": lambda x, sizes: (_adaptive_pool(x, "max", sizes), None),
    "_adaptive_avg_pool2d": lambda x, sizes: _adaptive_pool(x, "mean", sizes),
    "cumsum": lambda x, dim, dtype=None: windows.cumulative(x, "sum", dim),
    "cummax": lambda x, dim: (windows.cumulative(x, "max", dim), None),
    "amax": _amax,
    "amin": lambda x, dim=None, keepdim=False: -_amax(-x, dim, keepdim),
    "max": _max,
    "min": _min,
    "var_mean": _var_mean,
    "var": lambda *args, **options: _var_mean(*args, **options)[0],
    "std": lambda *args, **options: _var_mean(*args, **options)[0].map("sqrt"),
    "native_group_norm": _group_norm,
    "logsumexp": _logsumexp,
    "glu": lambda x, dim=-1: (halves := _split(x, x.shape[dim] // 2, dim))[0] * halves[1].map("sigmoid"),
    "_pack_padded_sequence": _refused(
        "it packs its sequences. Leave that out, and give `lengths` to predict"
    ),
}
