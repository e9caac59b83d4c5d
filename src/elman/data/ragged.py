"""Many sequences of unequal lengths, in one array."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain

import numpy as np
from numpy.typing import NDArray

Places = NDArray[np.int64]


def places_between(starts: Places, stops: Places) -> Places:
    """Every place from each start up to its stop."""
    lengths = np.maximum(stops - starts, 0)
    return np.arange(lengths.sum()) + np.repeat(starts - (np.cumsum(lengths) - lengths), lengths)


@dataclass(frozen=True, eq=False)
class Ragged:
    values: np.ndarray  # [sum of the lengths, ...]
    lengths: Places

    @classmethod
    def of(cls, rows: Iterable[Sequence[int]]) -> Ragged:
        """From lists of numbers, of which only one is held at a time."""
        lengths: list[int] = []

        def counted() -> Iterator[Sequence[int]]:
            for row in rows:
                lengths.append(len(row))
                yield row

        values = np.fromiter(chain.from_iterable(counted()), np.int32)
        return cls(values, np.array(lengths, np.int64))

    def __len__(self) -> int:
        return len(self.lengths)

    @cached_property
    def starts(self) -> Places:
        return np.cumsum(self.lengths) - self.lengths

    def places(self, rows: Places) -> Places:
        """Where in `values` these sequences lie, one after another."""
        starts = self.starts[rows]
        return places_between(starts, starts + self.lengths[rows])

    def take(self, rows: Places) -> Ragged:
        return Ragged(self.values[self.places(rows)], self.lengths[rows])

    def renumbered(self) -> tuple[Ragged, Places]:
        """With each value as its place among the different ones, and those."""
        different, places = np.unique(self.values, return_inverse=True)
        return Ragged(places, self.lengths), different

    @property
    def mask(self) -> NDArray[np.bool_]:
        """[B, T], true at the real steps. T is at least 1."""
        return np.arange(self.lengths.max(initial=1)) < self.lengths[:, None]

    def padded(self) -> np.ndarray:
        """[B, T, ...], with zeros past each length."""
        mask = self.mask
        padded = np.zeros(mask.shape + self.values.shape[1:], self.values.dtype)
        padded[mask] = self.values
        return padded

    def groups(self, steps: int = 8192) -> Iterator[Places]:
        """All the sequences, in groups of like length that take about so many steps once padded."""
        return by_length(self.lengths, steps)


def by_length(lengths: Places, steps: int) -> Iterator[Places]:
    order = np.argsort(-lengths, kind="stable")
    start = 0
    while start < len(order):
        count = max(1, steps // max(1, lengths[order[start]]))
        yield order[start : start + count]
        start += count
