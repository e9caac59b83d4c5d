"""What the jobs of forecast and regress share: their network's size, their rate and their folds."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from dataclasses import replace
from typing import Self

from torch import Tensor

from elman.errors import ElmanError
from elman.models.backbone import State
from elman.models.config import find_cell
from elman.models.series import SeriesModel
from elman.tasks.series.folds import Fold
from elman.tasks.series.options import SeriesOptions
from elman.tasks.series.reading import Reading
from elman.training.device import find_device, time_step
from elman.training.job import TrainingPlan
from elman.training.sizing import Defaults, size_run, widest_in_time

_WIDTHS = (256, 192, 128, 96, 64, 48, 32)


class SeriesJob(ABC):
    plan: TrainingPlan
    table_lines: list[str]  # what was read
    split_lines: list[str]  # and what is held out

    def __init__(self, reading: Reading, options: SeriesOptions, deadline: float) -> None:
        self.options, self.deadline = options, deadline
        self.cell, self.device = find_cell(options.cell), find_device(options.device)
        # A table's text is large, and only folds need it again.
        self.reading = reading if options.folds else None
        self.fold_name = ""

    @abstractmethod
    def loss(self, step: int, state: State | None) -> tuple[Tensor, State | None]: ...

    @abstractmethod
    def _find_fold(self, number: int, folds: int) -> Fold: ...

    def fold(self, number: int, deadline: float) -> Self:
        assert self.reading
        assert self.options.folds
        fold = self._find_fold(number, self.options.folds)
        options = replace(self.options, folds=None, valid_fraction=fold.fraction)
        name = f"Fold {number + 1} of {self.options.folds}"
        try:
            job = type(self)(fold.cut_from(self.reading, f"fold {number + 1}"), options, deadline)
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
            self.network = SeriesModel(self.cell, inputs, outputs, self.shape).to(self.device)
            return sizing.learning_rate

        def step_seconds(hidden: int) -> float:
            build(hidden)
            return time_step(lambda: self.loss(0, None)[0], self.device)

        widths = [width for width in _WIDTHS if width <= max(widest, _WIDTHS[-1])]
        return build(self.options.hidden or widest_in_time(widths, step_seconds, steps, self.deadline))
