"""Trains a forecaster on windows drawn at random, with the pinball loss: at the median, that is L1.

A long run memorises a short table. So half of its windows are turned upside down, with a mark that says so: the
network must then learn what holds both ways, and can still learn what does not, such as growth or spikes.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import asdict, replace
from typing import TYPE_CHECKING

import numpy as np
import torch
from torch import Tensor

from elman.data.series import Rows, thinned
from elman.models.backbone import State
from elman.models.config import spanning
from elman.models.running import runtime_for
from elman.runtime import Runtime
from elman.runtime.model_file import Bundle
from elman.runtime.stack import Array, Stack
from elman.tasks.forecast.forecaster import Data
from elman.tasks.forecast.split import ForecastSplit
from elman.tasks.forecast.windows import Geometry, Windows
from elman.tasks.series.folds import Fold, fold_in_time
from elman.tasks.series.job import SeriesJob
from elman.tasks.series.reading import Reading
from elman.tasks.series.recorded import is_past
from elman.tasks.series.ridge import fit_ridge
from elman.training.budget import Budget
from elman.training.job import TrainingPlan
from elman.training.ranks import ranks

if TYPE_CHECKING:
    from elman.tasks.forecast.options import ForecastOptions


# Fits the width of the intervals. Training leaves them too wide where dropout's noise was most of the error.

_WIDEST = 4.0
_HALF_TRUST = 30  # values held out; with so few, a width moves only halfway from 1


def fit_widths(runtime: Runtime, geometry: Geometry, data: Data, origins: Rows) -> list[float]:
    """For each level, the factor on its distance from the median that puts the right share of outcomes below it."""
    misses, distances, middle = [], [], geometry.levels.index(0.5)
    for windows in data.batches(geometry, origins):
        forecasts, actual = windows.forecasts(runtime.run(windows.steps())), data.outcomes(windows)
        real = ~np.isnan(actual)
        misses.append((actual - forecasts[..., middle])[real])
        distances.append((forecasts - forecasts[..., middle, None])[real])
    miss, distance = np.concatenate(misses), np.concatenate(distances)
    values = (len(origins) + geometry.horizon - 1) * data.actual.shape[1]  # windows overlap
    widths = [1.0] * len(geometry.levels)
    for at, level in enumerate(geometry.levels):
        if (apart := distance[:, at] != 0).any():
            fitted = np.quantile(miss[apart] / distance[apart, at], max(level, 1 - level))
            widths[at] = float(np.clip(fitted, 1 / _WIDEST, _WIDEST) ** (values / (values + _HALF_TRUST)))
    return widths


_EPOCHS = 8
# A pass has each value in `horizon` windows' futures. Far more showings than these memorise it.
_REPEATS, _MIRRORED_REPEATS = 120, 300
_MOST_MIRRORED = 250_000  # windows; with more, the time runs out before they are memorised
_MIN_STEPS = 800
_RIDGE_WINDOWS = 30_000


class ForecastJob(SeriesJob):
    def __init__(self, reading: Reading, options: ForecastOptions, deadline: float) -> None:
        super().__init__(reading, options, deadline)
        split = self.split = ForecastSplit(reading, options)
        self.table_lines, self.split_lines = split.table_lines, split.lines
        geometry = self.geometry = split.forecaster.geometry
        targets = len(split.forecaster.columns.targets)
        self.ridge = fit_ridge(
            self._ridge_examples(split.train, thinned(split.origins, _RIDGE_WINDOWS // targets)),
            self._ridge_examples(split.valid, split.valid_origins),
        )[0]
        examples = len(split.origins) * targets
        self.batch = min(options.batch or 64, examples)
        steps, self.mirrors = self._steps_and_mirroring(examples)

        _, T, D = split.train.windows(geometry, split.origins[:1], np.zeros(1, np.int64)).steps().shape
        self.cell = spanning(self.cell, T)
        inputs, outputs = D + 1, geometry.segment * len(geometry.levels)  # one more, for the mirror's mark
        rate = self._build(
            inputs,
            outputs,
            widest=0.6 * math.sqrt(examples),
            dropout=0.25,
            rate_at_64_units=0.003,
            steps=steps,
        )
        self.plan = TrainingPlan(
            Budget(steps, deadline),
            learning_rate=rate,
            weight_decay=0.1,
            checks=20 if len(split.valid_origins) * targets < 500 else 10,
            unit="windows",
            units_a_step=self.batch,
            units_an_epoch=examples,
        )

    def loss(self, step: int, state: State | None) -> tuple[Tensor, State | None]:
        split, random = self.split, np.random.default_rng([self.options.seed, step])
        channels = random.integers(split.train.actual.shape[1], size=self.batch)
        origins = random.choice(split.origins, self.batch)
        mirrored = (random.random(self.batch) < 0.5) & self.mirrors
        if not len(own := ranks().share(self.batch)):
            return torch.zeros(()), None
        outcomes = split.train.actual[origins[:, None] + np.arange(self.geometry.horizon), channels[:, None]]
        windows = split.train.windows(self.geometry, origins[own], channels[own])
        total = self._total_loss(split.train, windows, split.train_scales, mirrored[own])[0]
        return total / max(int((~np.isnan(outcomes)).sum()), 1), None

    def validate(self) -> float:
        split = self.split
        batches = split.valid.batches(self.geometry, split.valid_origins)
        sums = [self._total_loss(split.valid, windows, split.valid_scales) for windows in batches]
        return sum(total.item() for total, _ in sums) / sum(count for _, count in sums)

    def bundle(self) -> Bundle:
        entry, *layers = self.network.to_layers()
        entry = replace(entry, weight=entry.weight[:, :-1].copy())  # a real window's mark is zero
        split, stack = self.split, Stack((entry, *layers))
        forecaster, runtime = split.forecaster, runtime_for(stack)
        if len(self.geometry.levels) > 1:
            widths = fit_widths(runtime, self.geometry, split.valid, split.valid_origins)
            forecaster = replace(forecaster, geometry=replace(self.geometry, widths=widths))
        figures = forecaster.backtest(runtime, self.ridge, split.valid, split.valid_origins)
        settings = {
            "geometry": asdict(forecaster.geometry),
            "quantiles": forecaster.quantiles,
            "nonnegative": np.compress(forecaster.nonnegative, forecaster.columns.targets).tolist(),
            "seen": split.seen,
            "training": {"batch": self.batch, "dropout": self.shape.dropout, "figures": figures},
        }
        return forecaster.bundle("forecast", stack, self.ridge, settings)

    def _steps_and_mirroring(self, examples: int) -> tuple[int, bool]:
        options, columns, horizon = self.options, self.split.forecaster.columns, self.geometry.horizon
        # With other columns to read, mirroring was measured to do harm.
        may_mirror = examples <= _MOST_MIRRORED and not (columns.inputs or columns.known)
        repeats = _MIRRORED_REPEATS if may_mirror else _REPEATS
        epochs = options.epochs or max(
            min(_EPOCHS, max(1, repeats / horizon)), _MIN_STEPS * self.batch / examples
        )
        steps = options.steps or math.ceil(epochs * examples / self.batch)
        return steps, may_mirror and steps * self.batch * horizon > _REPEATS * examples

    def _find_fold(self, number: int, folds: int) -> Fold:
        train = self.split.train
        return fold_in_time(train.line, is_past(train.line, train.actual), number, folds)

    def _saved_weights(self) -> int:
        return super()._saved_weights() - self.shape.hidden  # those that read the mirror's mark

    def _total_loss(
        self, data: Data, windows: Windows, scales: np.ndarray, mirrored: np.ndarray | bool = False
    ) -> tuple[Tensor, int]:
        """The summed loss, with errors divided by `scales` [S, targets]; and how many values are in it."""
        geometry, tensor = self.geometry, self.network.tensor
        scale = scales[data.line.series_of(windows.future[:, 0]), windows.channels][:, None]
        signs = np.where(mirrored, -1, np.ones(len(scale)))[:, None]
        x = np.pad(windows.steps(), ((0, 0), (0, 0), (0, 1)))
        x[..., : geometry.segment] *= signs[..., None]
        x[..., -1] = signs < 0
        wanted = (signs * (data.outcomes(windows) - windows.last) / scale).astype(np.float32)
        real = ~np.isnan(wanted)
        outputs = self.network(tensor(x), first=geometry.past_steps)[0]
        outputs = outputs.reshape(len(real), -1, len(geometry.levels))[:, : geometry.horizon]
        unit = tensor((windows.unit / scale).astype(np.float32))[..., None]
        errors = (tensor(np.where(real, wanted, 0))[..., None] - outputs * unit) * tensor(real)[..., None]
        levels = tensor(geometry.levels)
        return 2 * torch.maximum(levels * errors, (levels - 1) * errors).mean(2).sum(), int(real.sum())

    def _ridge_examples(self, data: Data, origins: Rows) -> Iterator[tuple[Array, Array]]:
        for windows in data.batches(self.geometry, origins):
            change = data.rows.targets[windows.future, windows.channels[:, None]] - windows.last
            relative = change / np.where(windows.spread > 0, windows.spread, np.inf)
            # A history that barely moves makes an enormous ratio, which least squares would chase.
            yield windows.flat(), relative.clip(-10, 10)
