"""What the jobs of forecast and regress share: their network's size, their rate and their folds."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from dataclasses import replace
from typing import Self

from torch import Tensor

from elman.errors import ElmanError
from elman.models.backbone import State
from elman.models.config import BackboneConfig, backbone_defaults, find_cell
from elman.models.series import SeriesModel
from elman.tasks.series.folds import Fold
from elman.tasks.series.options import SeriesOptions
from elman.tasks.series.reading import Reading
from elman.training.budget import seconds_left
from elman.training.device import find_device, time_step
from elman.training.job import TrainingPlan

_WIDTHS = (256, 192, 128, 96, 64, 48, 32)
_ENOUGH_STEPS = 3_000  # a network is made narrower only to fit this many into the time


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

    def _build(self, inputs: int, outputs: int, *, widest: float, dropout: float, steps: int) -> None:
        """Makes the network as wide as the options say, or else as there is time for."""
        options = self.options
        layers = options.layers or backbone_defaults(self.cell).layers
        dropout = dropout if options.dropout is None else options.dropout

        def build(hidden: int) -> None:
            self.shape = BackboneConfig(hidden, layers, dropout)
            self.network = SeriesModel(self.cell, inputs, outputs, self.shape).to(self.device)

        widths = [width for width in _WIDTHS if width <= max(widest, _WIDTHS[-1])]
        hidden = options.hidden or widths[0]
        if not options.hidden and len(widths) > 1 and self.deadline < math.inf:
            build(hidden)
            seconds = min(steps, _ENOUGH_STEPS) * time_step(lambda: self.loss(0, None)[0], self.device)
            left = seconds_left(self.deadline)
            # A step's time grows a little slower than the square of the width, as some of it is the same for all.
            in_time = [width for width in widths if seconds * (width / hidden) ** 1.5 <= left]
            hidden = max(in_time, default=widths[-1])
        build(hidden)

    def _rate(self, at_64_units: float) -> float:
        usual = at_64_units * math.sqrt(64 / self.shape.hidden) * backbone_defaults(self.cell).rate_scale
        return self.options.learning_rate or usual
