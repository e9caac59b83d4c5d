"""Trains a forecaster on windows drawn at random, with the pinball loss: at the median, that is L1.

A long run memorises a short table. So it uses sign-flip augmentation: half of the windows are negated, with a flag
that says so. The network must then learn what holds both ways, and can still learn what does not, such as growth.
"""

from __future__ import annotations

import math
from dataclasses import asdict, replace

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from elman.data.tables import Rows, SeriesTable
from elman.models.backbone import State
from elman.models.config import spanning
from elman.models.running import runtime_for
from elman.nn.saving import trace
from elman.runtime import Runtime
from elman.runtime.model_file import Bundle
from elman.tasks.forecast.forecaster import RIDGE_WINDOWS, Data
from elman.tasks.forecast.options import ForecastOptions
from elman.tasks.forecast.split import ForecastSplit
from elman.tasks.forecast.windows import Geometry, Windows
from elman.tasks.series.job import Fold, SeriesJob, fold_in_time
from elman.tasks.series.preprocessing import is_past
from elman.tasks.series.seen_rows import record_seen
from elman.training.job import Budget, TrainingPlan
from elman.training.ranks import ranks

_EPOCHS = 8
# An epoch has each value in `horizon` windows' futures. Far more repeats than these memorise it.
_REPEATS, _FLIPPED_REPEATS = 120, 300
_MAX_FLIPPED = 250_000  # windows; with more, the time runs out before they are memorised
_MIN_STEPS = 800
_MAX_WIDTH = 4.0  # the factor by which calibration may widen or narrow an interval
_HALF_TRUST = 30  # validation values; with so few, a width moves only halfway from 1


class ForecastJob(SeriesJob):
    def __init__(self, table: SeriesTable, options: ForecastOptions, deadline: float) -> None:
        super().__init__(table, options, deadline)
        split = self.split = ForecastSplit(table, options)
        self.table_lines, self.split_lines = split.table_lines, split.lines
        geometry = self.geometry = split.forecaster.geometry
        targets = len(split.forecaster.schema.targets)
        # Both are made now, so that their time comes out of the budget and not after it.
        self.ridge = split.forecaster.fit_baseline(
            split.train, split.origins, split.valid, split.valid_origins, options.affordable(RIDGE_WINDOWS)
        )
        self.seen = record_seen(split.train, split.stops, split.valid)
        examples = len(split.origins) * targets
        self.batch = min(options.batch or 64, examples)
        steps, self.flips = self._steps_and_flipping(examples)

        _, T, D = split.train.windows(geometry, split.origins[:1], np.zeros(1, np.int64)).steps().shape
        self.cell = spanning(self.cell, T)
        inputs, outputs = D + 1, geometry.segment * len(geometry.levels)  # one more, for the sign-flip flag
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
            units_per_step=self.batch,
            units_per_epoch=examples,
        )

    def loss(self, step: int, state: State | None) -> tuple[Tensor, State | None]:
        split, random = self.split, np.random.default_rng([self.options.seed, step])
        channels = random.integers(split.train.actual.shape[1], size=self.batch)
        origins = random.choice(split.origins, self.batch)
        flipped = (random.random(self.batch) < 0.5) & self.flips
        if not len(own := ranks().share(self.batch)):
            return torch.zeros(()), None
        outcomes = split.train.actual[origins[:, None] + np.arange(self.geometry.horizon), channels[:, None]]
        windows = split.train.windows(self.geometry, origins[own], channels[own])
        total = self._total_loss(split.train, windows, split.train_scales, flipped[own])[0]
        return total / max(int((~np.isnan(outcomes)).sum()), 1), None

    def validate(self) -> float:
        split = self.split
        batches = split.valid.batches(self.geometry, split.valid_origins)
        sums = [self._total_loss(split.valid, windows, split.valid_scales) for windows in batches]
        return sum(total.item() for total, _ in sums) / sum(count for _, count in sums)

    def bundle(self) -> Bundle:
        split, steps = self.split, self.network.entry.weight[None, :1, :-1]
        network = trace(
            self.network, steps, lambda x: self.network(functional.pad(x, (0, 1)))
        )  # a real window's flag is 0
        forecaster, runtime = split.forecaster, runtime_for(network)
        if len(self.geometry.levels) > 1:
            widths = fit_widths(runtime, self.geometry, split.valid, split.valid_origins)
            forecaster = replace(forecaster, geometry=replace(self.geometry, widths=widths))
        figures = forecaster.backtest(runtime, self.ridge, split.valid, split.valid_origins)
        figures.pop("quantiles", None)  # the widths were fitted on these rows, so their coverage says nothing
        record = {
            "batch": self.batch,
            "dropout": self.shape.dropout,
            "valid_fraction": self.options.valid_fraction,
            "figures": figures,
        }
        settings, arrays = self.seen
        own = {"geometry": asdict(forecaster.geometry), "quantiles": forecaster.quantiles, "training": record}
        return forecaster.bundle("forecast", network, settings | own, arrays | {"private.ridge": self.ridge})

    def _steps_and_flipping(self, examples: int) -> tuple[int, bool]:
        options, schema, horizon = self.options, self.split.forecaster.schema, self.geometry.horizon
        # With other columns to read, flipping was measured to do harm.
        may_flip = examples <= _MAX_FLIPPED and not (schema.inputs or schema.known)
        repeats = _FLIPPED_REPEATS if may_flip else _REPEATS
        epochs = options.epochs or max(
            min(_EPOCHS, max(1, repeats / horizon)), _MIN_STEPS * self.batch / examples
        )
        steps = options.steps or math.ceil(epochs * examples / self.batch)
        return steps, may_flip and steps * self.batch * horizon > _REPEATS * examples

    def _find_fold(self, number: int, folds: int) -> Fold:
        train = self.split.train
        return fold_in_time(train.line, is_past(train.line, train.actual), number, folds)

    def _saved_weights(self) -> int:
        return super()._saved_weights() - self.shape.hidden  # those that read the sign-flip flag

    def _total_loss(
        self, data: Data, windows: Windows, scales: np.ndarray, flipped: np.ndarray | bool = False
    ) -> tuple[Tensor, int]:
        """The summed loss, with errors divided by `scales` [S, targets]; and how many values are in it."""
        geometry, tensor = self.geometry, self.network.tensor
        scale = scales[data.line.series_of(windows.future[:, 0]), windows.channels][:, None]
        signs = np.where(flipped, -1, np.ones(len(scale)))[:, None]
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


def fit_widths(runtime: Runtime, geometry: Geometry, data: Data, origins: Rows) -> list[float]:
    """For each level, the factor on its distance from the median that puts the right share of outcomes below it.

    Training leaves the intervals too wide where dropout's noise was most of the error.
    """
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
            widths[at] = float(
                np.clip(fitted, 1 / _MAX_WIDTH, _MAX_WIDTH) ** (values / (values + _HALF_TRUST))
            )
    return widths
