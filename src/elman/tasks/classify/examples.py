"""Texts or series with their labels, whatever they were read from."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from elman.data.table_numbers import LARGEST
from elman.errors import ElmanError
from elman.wording import counted


@dataclass(frozen=True)
class Columns:
    """The parts that a table's columns play. A model keeps this, to read later tables in the same way."""

    # "text"; or for series "long" (a row a step), "wide" (a row a series), "lists" (a cell a channel), or
    # "file" (a table a series, labelled by its folder)
    layout: str
    target: str
    inputs: list[str]
    id: list[str]
    time: list[str]
    categories: dict[str, list[str]]  # of those inputs that are not numbers
    has_header: bool
    width: int


@dataclass(frozen=True, eq=False)
class Examples:
    inputs: list[Any]  # strings, or arrays [T, D] with NaN where a value is missing
    labels: list[str]  # "" where there is none
    columns: Columns | None = None
    names: dict[str, list[str]] = field(default_factory=dict)  # columns that say which example is which

    def __len__(self) -> int:
        return len(self.inputs)

    @property
    def channels(self) -> int:
        """0 for texts."""
        return 0 if isinstance(self.inputs[0], str) else self.inputs[0].shape[1]

    def take(self, rows: Iterable[int]) -> Examples:
        rows = list(rows)
        inputs, labels = [self.inputs[row] for row in rows], [self.labels[row] for row in rows]
        return replace(self, inputs=inputs, labels=labels, names={})

    def numbered(self) -> np.ndarray:
        return np.unique(np.array(self.labels, np.dtypes.StringDType()), return_inverse=True)[1]

    def hashes(self) -> list[int]:
        """Equal for equal inputs."""
        return [hash(one if isinstance(one, str) else one.tobytes()) for one in self.inputs]

    def check_like(self, channels: int, what: str) -> None:
        if self.channels != channels:
            raise ElmanError(f"Expected {_kind(channels)}, but {what} has {_kind(self.channels)}.")


def join(parts: list[Examples]) -> Examples:
    for part in parts:
        part.check_like(parts[0].channels, "a later part of the data")
    shared = [name for name in parts[0].names if all(name in part.names for part in parts)]
    return Examples(
        [one for part in parts for one in part.inputs],
        [label for part in parts for label in part.labels],
        parts[0].columns,
        {name: [value for part in parts for value in part.names[name]] for name in shared},
    )


def as_series(given: Any, place: str) -> np.ndarray:
    """[T, D], from [T] or [T, D]."""
    try:
        series = np.array(given, np.float64)
    except (ValueError, TypeError):
        series = np.empty(0)
    if series.ndim not in (1, 2) or not series.size or (np.abs(series) > LARGEST).any():
        raise ElmanError(
            f"{place}: expected a series of finite numbers, [time] or [time, channels], but got {given!r:.60}."
        )
    return series.reshape(len(series), -1)


def _kind(channels: int) -> str:
    return f"series of {counted(channels, 'channel')}" if channels else "texts"
