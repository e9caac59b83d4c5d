"""Array operations on NumPy, on torch or on a graph's values, so that a window's arithmetic is written once.

That code counts axes from the end: NumPy's and torch's arrays lead with a batch axis, and a graph's values do not.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import lru_cache, partial
from itertools import accumulate
from typing import Any

import numpy as np

from elman.compiler.graph import Builder, Constant

_ELEMENTWISE = ("where", "maximum", "minimum", "exp", "log", "sqrt", "sin", "cos")
Function = Callable[..., Any]


class Arrays:
    """For NumPy."""

    where: Function
    maximum: Function
    minimum: Function
    exp: Function
    log: Function
    sqrt: Function
    sin: Function
    cos: Function

    def __init__(self, library: Any = np) -> None:
        vars(self).update({name: getattr(library, name) for name in _ELEMENTWISE})

    def constant(self, array: Any) -> Any:
        return np.asarray(array, np.float64)

    def sum(self, value: Any, axis: int = -1) -> Any:
        """It keeps the axis, as `max` does."""
        return np.add.reduce(value, axis, keepdims=True)

    def max(self, value: Any) -> Any:
        return np.maximum.reduce(value, -1, keepdims=True)

    def clip(self, value: Any, limit: float) -> Any:
        return self.minimum(self.maximum(value, -limit), limit)

    def reshape(self, value: Any, *shape: int) -> Any:
        return value.reshape(len(value), *shape)

    def tile(self, value: Any, length: int) -> Any:
        """The last axis, repeated or cut to this length."""
        period = value.shape[-1]
        return value[..., :length] if period >= length else value[..., np.arange(length) % period]

    def join(self, parts: Sequence[Any], axis: int, single: bool = False) -> Any:
        """Concatenates the parts, after broadcasting their other axes. `single` asks for float32."""
        shape, ends = _joined_shape(tuple(part.shape for part in parts), axis)
        joined = np.empty(shape, np.float32 if single else np.float64)
        rest = (slice(None),) * (-1 - axis)
        for part, end in zip(parts, ends, strict=True):
            index: Any = (..., slice(end - part.shape[axis], end), *rest)
            joined[index] = part
        return joined

    def sort(self, value: Any) -> Any:
        return np.sort(value, -1)


class TorchArrays(Arrays):
    """What turns a network's outputs into a forecast, for the gradients of a loss."""

    def __init__(self) -> None:
        import torch

        super().__init__(torch)
        self._torch = torch

    def constant(self, array: Any) -> Any:
        return self._torch.as_tensor(array)

    def join(self, parts: Sequence[Any], axis: int, single: bool = False) -> Any:
        return self._torch.cat(list(parts), axis)

    def sort(self, value: Any) -> Any:
        return value.sort(-1).values


class GraphArrays(Arrays):
    """Adds each operation to a graph."""

    def __init__(self) -> None:
        self.builder = Builder()
        vars(self).update({name: partial(self.builder.add, name) for name in _ELEMENTWISE})

    def constant(self, array: Any) -> Any:
        return self.builder.lift(Constant(np.shape(array), tuple(np.ravel(array).astype(float).tolist())))

    def sum(self, value: Any, axis: int = -1) -> Any:
        return value.sum(axis, keepdims=True)

    def max(self, value: Any) -> Any:
        return value.reduce("max", -1, keepdims=True)

    def reshape(self, value: Any, *shape: int) -> Any:
        return value.reshape(shape)

    def tile(self, value: Any, length: int) -> Any:
        *others, period = value.shape
        repeated = self.builder.broadcast(value[..., None, :], (*others, -(-length // period), period))
        return repeated.reshape(*others, -1)[..., :length]

    def join(self, parts: Sequence[Any], axis: int, single: bool = False) -> Any:
        shape, whole = [*_joined_shape(tuple(part.shape for part in parts), axis)[0]], []
        for part in parts:
            shape[axis] = part.shape[axis]
            whole.append(self.builder.broadcast(part, tuple(shape)))
        return self.builder.concat(whole, axis)

    def sort(self, value: Any) -> Any:
        """Each number goes to its rank. Of two that are equal, the earlier ranks first."""
        count, one, other = value.shape[-1], value[..., :, None], value[..., None, :]
        ranks = ((other < one) + (other == one) * self.constant(np.tri(count, k=-1))).sum(-1)
        return self.where(ranks[..., None, :] == self.constant(np.arange(count)[:, None]), other, 0).sum(-1)


NUMPY = Arrays()


@lru_cache(256)
def _joined_shape(shapes: tuple[tuple[int, ...], ...], axis: int) -> tuple[list[int], list[int]]:
    """And where each part ends."""
    rank, ends = max(map(len, shapes)), [*accumulate(one[axis] for one in shapes)]
    shape = [*map(max, zip(*((1,) * (rank - len(one)) + one for one in {*shapes}), strict=True))]
    shape[axis] = ends[-1]
    return shape, ends
