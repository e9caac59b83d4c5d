"""Which steps of which rows are real, and where they lie in the caller's arrays."""

from __future__ import annotations

from functools import lru_cache
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from elman.errors import ShapeError

Indices = NDArray[np.int64]


class View(NamedTuple):
    """Where an array lies, with strides in elements. Whoever makes one keeps the array alive."""

    address: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    dtype: str

    @staticmethod
    def of(array: np.ndarray) -> View:
        if not array.flags.aligned:
            raise ShapeError("Expected an aligned array. Pass a copy of this one.")
        strides = tuple(stride // array.itemsize for stride in array.strides)
        return View(array.ctypes.data, array.shape, strides, str(array.dtype))

    def swapped(self) -> View:
        """With the first two axes exchanged."""
        address, (a, b, *shape), (i, j, *strides), dtype = self
        return View(address, (b, a, *shape), (j, i, *strides), dtype)


class Sequences:
    """A batch, longest sequence first. Arrays that go with it are `[*shape, width]`: [B, T, ...] or packed rows."""

    def __init__(self, shape: tuple[int, ...], lengths: Indices, order: Indices, times: Indices) -> None:
        self.shape, self.lengths = shape, lengths
        self.batch, self.rows = len(lengths), int(lengths.sum())
        self.steps = int(lengths[0]) if self.batch else 0
        self.ragged = len(shape) == 2 and self.rows < shape[0] * shape[1]  # whether there is padding
        self._arrays = [np.array(array, np.int64, order="C") for array in (lengths, order, times)]
        self.addresses = [array.ctypes.data for array in self._arrays]

    @staticmethod
    @lru_cache(maxsize=32)
    def dense(batch: int, steps: int) -> Sequences:
        return Sequences((batch, steps), np.full(batch, steps), np.arange(batch), np.arange(steps))

    @staticmethod
    def padded(given: ArrayLike, batch: int, steps: int) -> Sequences:
        lengths = np.array(given, np.int64)
        if lengths.shape != (batch,):
            raise ShapeError(
                f"Expected lengths of shape [{batch}], one a row, but got {list(lengths.shape)}."
            )
        for row in np.flatnonzero((lengths < 0) | (lengths > steps))[:1]:
            raise ShapeError(f"Expected lengths from 0 to {steps}, but row {row} has length {lengths[row]}.")
        order = np.argsort(-lengths, kind="stable")
        return Sequences((batch, steps), lengths[order], order, np.arange(steps))

    @staticmethod
    def packed(batch_sizes: ArrayLike, rows: int) -> Sequences:
        """As in a PackedSequence: step after step, each with the first `batch_sizes[t]` sequences."""
        sizes = np.array(batch_sizes, np.int64)
        if (
            sizes.ndim != 1
            or not len(sizes)
            or sizes.min() < 1
            or sizes[0] > rows
            or (np.diff(sizes) > 0).any()
        ):
            raise ShapeError(f"Expected batch_sizes that are positive, never grow, and add up to {rows}.")
        if sizes.sum() != rows:
            raise ShapeError(
                f"The packed sequence's batch_sizes add up to {sizes.sum()}, but it holds {rows} rows."
            )
        order = np.arange(sizes[0])
        return Sequences((rows,), np.searchsorted(-sizes, -order), order, np.cumsum(sizes) - sizes)

    def shorten(self, steps: int) -> None:
        """Tell native code that the only sequence has this many steps. Not for `dense` ones, which are shared."""
        assert self.batch == 1
        self._arrays[0][0] = min(steps, self.steps)

    def rows_between(self, first: int, last: int) -> int:
        if first == 0 and last >= self.steps:
            return self.rows
        return int((self.lengths.clip(first, last) - first).sum())
