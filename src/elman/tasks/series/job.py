"""What the jobs of forecast and regress share: the network's size, the learning rate and cross-validation."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from dataclasses import replace
from typing import Any, NamedTuple, Self

import numpy as np
from torch import Tensor

from elman.data.ragged import places_between
from elman.data.tables import Rows, SeriesTable, Timeline
from elman.errors import ElmanError
from elman.models.backbone import State
from elman.models.config import find_cell
from elman.tasks.series.options import SeriesOptions
from elman.tasks.series.preprocessing import after_marked, count_marked
from elman.training.device import find_device, time_step
from elman.training.job import TrainingPlan
from elman.training.sizing import Defaults, size_run, widest_in_time

_WIDTHS = (256, 192, 128, 96, 64, 48, 32)


class SeriesJob(ABC):
    plan: TrainingPlan
    table_lines: list[str]  # what was read
    split_lines: list[str]  # and what is held out

    def __init__(self, table: SeriesTable, options: SeriesOptions, deadline: float) -> None:
        self.options, self.deadline = options, deadline
        self.cell, self.device = find_cell(options.cell), find_device(options.device)
        # A table's text is large, and only folds need it again.
        self.table = table if options.folds else None
        self.fold_name = ""

    @abstractmethod
    def loss(self, step: int, state: State | None) -> tuple[Tensor, State | None]: ...

    @abstractmethod
    def _find_fold(self, number: int, folds: int) -> Fold: ...

    def fold(self, number: int, deadline: float) -> Self:
        assert self.table
        assert self.options.folds
        fold = self._find_fold(number, self.options.folds)
        options = replace(self.options, folds=None, valid_fraction=fold.fraction)
        name = f"Fold {number + 1} of {self.options.folds}"
        try:
            table = self.table.take(fold.rows, f"{self.table.table.source}, up to fold {number + 1}")
            job = self._fold_job(table, options, deadline, fold)
        except ElmanError as error:
            raise ElmanError(f"{name} has only the first {len(fold.rows):,} rows. {error}") from error
        job.plan, job.fold_name = replace(job.plan, checks=1), name
        return job

    def describe(self) -> list[str]:
        if self.fold_name:
            return [f"{self.fold_name}: {self.split_lines[0]}"]
        return [
            *self.table_lines,
            *self.split_lines,
            f"Training {self.cell.name}, {self.shape.layers} x {self.shape.hidden} units "
            f"({self._saved_weights():,} parameters), on {self.device}.",
        ]

    def sample(self) -> str:
        return ""

    def _fold_job(self, table: SeriesTable, options: Any, deadline: float, fold: Fold) -> Self:
        return type(self)(table, options, deadline)

    @abstractmethod
    def _network(self, inputs: int, outputs: int) -> Any: ...

    def _saved_weights(self) -> int:
        return sum(weight.numel() for weight in self.network.parameters())

    def _build(
        self, inputs: int, outputs: int, *, widest: float, dropout: float, rate_at_64_units: float, steps: int
    ) -> float:
        """Makes the network as wide as the options say, or else as there is time for. Returns its learning rate."""

        def build(hidden: int) -> float:
            rate = rate_at_64_units * math.sqrt(64 / hidden)
            sizing = size_run(
                Defaults(hidden=hidden, dropout=dropout, learning_rate=rate), self.options, self.cell
            )
            self.shape = sizing.config
            self.network = self._network(inputs, outputs).to(self.device)
            return sizing.learning_rate

        def step_seconds(hidden: int) -> float:
            build(hidden)
            return time_step(lambda: self.loss(0, None)[0], self.device)

        widths = [width for width in _WIDTHS if width <= max(widest, _WIDTHS[-1])]
        return build(self.options.hidden or widest_in_time(widths, step_seconds, steps, self.deadline))


class Fold(NamedTuple):
    """Folds keep the order of time: they divide the table's second half, and each trains on all that precedes it."""

    rows: Rows  # the table's, up to the fold's end
    fraction: float  # of those, which is the fold itself
    whole_series: bool  # whether the fold is some of the series, or a stretch of each


def fold_in_time(line: Timeline, marked: np.ndarray, number: int, folds: int) -> Fold:
    """A stretch of every series. Shares are counted in the places that are true in `marked` [N]."""
    share = _share_before(number + 1, folds)
    stops = after_marked(line, marked, np.ceil(share * count_marked(line, marked)))
    rows = line.rows[places_between(line.starts, stops)]
    return Fold(rows[rows >= 0], 0.5 / folds / share, whole_series=False)


def fold_of_series(line: Timeline, marked: np.ndarray, number: int, folds: int) -> Fold:
    """Some of the series, whole; or a stretch of each, where there are too few for every fold."""
    usable = np.flatnonzero(count_marked(line, marked))
    if len(usable) < 2 * folds:
        return fold_in_time(line, marked, number, folds)
    first, stop = (round(_share_before(fold, folds) * len(usable)) for fold in (number, number + 1))
    return Fold(line.rows[: line.bounds[usable[stop - 1] + 1]], (stop - first) / stop, whole_series=True)


def _share_before(number: int, folds: int) -> float:
    return 0.5 + 0.5 * number / folds
