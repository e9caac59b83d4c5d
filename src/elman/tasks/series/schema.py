"""What a model knows of its table: fitted on the training rows alone, kept in its file, and checked when read."""

from __future__ import annotations

from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from elman.data.columns import Columns
from elman.data.frequency import Frequency
from elman.data.series import Rows, mean_and_scale
from elman.data.table import Table
from elman.errors import ElmanError
from elman.runtime.model_file import Bundle, array, expect, setting
from elman.runtime.stack import Array, Stack
from elman.tasks.series.seen_rows import Marks

_MILLENNIUM = {"months": 12e3, "days": 366e3, "clock": 366e3 * 86_400e6}  # in each unit


@dataclass(frozen=True, eq=False)
class Schema:
    """A row's numbers are its targets and then the others: its inputs and known columns, encoded."""

    columns: Columns
    frequency: Frequency
    mean: np.ndarray  # of each number in a row
    scale: np.ndarray

    @property
    def target_mean(self) -> np.ndarray:
        return self.mean[: len(self.columns.targets)]

    @property
    def target_scale(self) -> np.ndarray:
        return self.scale[: len(self.columns.targets)]

    @property
    def other_mean(self) -> Array:
        return self.mean[len(self.columns.targets) :].astype(np.float32)

    @property
    def other_scale(self) -> Array:
        return self.scale[len(self.columns.targets) :].astype(np.float32)

    def standardise(self, others: Array) -> Array:
        """In place, since they may be a whole table's."""
        others -= self.other_mean
        others /= self.other_scale
        return others

    def bundle(self, task: str, stack: Stack, ridge: Array, settings: dict[str, Any]) -> Bundle:
        own = {"columns": asdict(self.columns), "frequency": asdict(self.frequency)}
        arrays = {"mean": self.mean, "scale": self.scale, "ridge": ridge}
        return Bundle(task, stack, None, own | settings, arrays)


def fit_schema(
    table: Table, columns: Columns, frequency: Frequency, rows: Rows, actual: np.ndarray
) -> Schema:
    """`rows` are the table's training rows, and `actual` [len(rows), targets] their targets."""
    if (empty := np.isnan(actual).all(0)).any():
        raise ElmanError(
            f"The target {columns.targets[empty.argmax()]!r:.80} is empty in every training row. "
            "Name the columns to predict with --target."
        )
    columns = columns.with_categories(table, rows)
    others = columns.encode(table, columns.inputs + columns.known, quiet=True)
    mean, scale = np.hstack([mean_and_scale(actual, np.arange(len(rows))), mean_and_scale(others, rows)])
    return Schema(columns, frequency, mean, scale)


def saved_schema(bundle: Bundle) -> Schema:
    columns, frequency = setting(bundle, "columns", Columns), setting(bundle, "frequency", Frequency)
    names = columns.targets + columns.inputs + columns.known
    expect(
        bundle,
        columns.targets
        and all(len(set(some)) == len(some) for some in (names, columns.id, columns.time, columns.file))
        and columns.categories.keys().isdisjoint(columns.targets)
        and columns.decimal in (None, ".", ","),
        "its columns do not fit together",
    )
    expect(bundle, _is_sound(frequency), "its frequency is not one that a table can have")
    width = sum(len(columns.categories.get(name, [name])) for name in names)
    mean, scale = array(bundle, "mean", width), array(bundle, "scale", width)
    expect(bundle, np.isfinite([mean, scale]).all() and (scale > 0).all(), "its scales are not finite")
    for side in ("train", "valid"):
        marks = setting(bundle, f"seen.{side}", Marks).values()
        expect(bundle, all(len(mark) == 2 for mark in marks), "its marks of the rows seen are not pairs")
    return Schema(columns, frequency, mean.astype(np.float64), scale.astype(np.float64))


def _is_sound(frequency: Frequency) -> bool:
    step, week = frequency.step, frequency.week
    if frequency.unit == "numbers":
        sound_step = 1e-100 < step < 1e100
    else:
        sound_step = 1 <= step <= _MILLENNIUM.get(frequency.unit, 0) and step % 1 == 0
    sound_week = len(week) == 7 and "1" in week and set(week) <= {"0", "1"}
    return sound_step and sound_week and 1 <= frequency.day <= 31
