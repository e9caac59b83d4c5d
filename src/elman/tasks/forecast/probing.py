"""A forecaster, for the memory probes. A sequence is one window: its history's steps, then its future's."""

from __future__ import annotations

import copy
from typing import Any

import numpy as np
import torch
from torch import Tensor

from elman.data.options import ReadOptions
from elman.data.ragged import Ragged
from elman.data.tables import thinned
from elman.runtime.model_file import Bundle
from elman.tasks.forecast.forecaster import Forecaster
from elman.tasks.forecast.split import scoring_origins
from elman.tasks.forecast.windows import Windows
from elman.tasks.subject import Subject, WindowBatch

_MAX_WINDOWS = 2048
_MAX_CELLS = 1 << 22


class Forecast(Subject):
    loss_name = "scaled mean absolute error"
    output_name = "the last layer's output"

    def __init__(self, bundle: Bundle, data: Any, options: ReadOptions) -> None:
        self.forecaster = forecaster = Forecaster.of(bundle)
        self.series, geometry = forecaster.read(data, options), forecaster.geometry
        origins = scoring_origins(self.series, geometry, self.series.line.starts)
        cells = (geometry.past_steps + geometry.future_steps) * bundle.network.input_size
        origins = thinned(origins, min(_MAX_WINDOWS, _MAX_CELLS // cells))
        self.origins = origins[::-1].copy()  # the latest first
        channels = np.arange(len(self.origins)) % len(forecaster.schema.targets)
        self.windows = self.series.windows(geometry, self.origins, channels)
        self.rows_a_step = geometry.segment
        super().__init__(bundle.network, _sequences(self.windows))
        self.actual = torch.tensor(self.series.outcomes(self.windows))
        self.observed = np.full(len(self.origins), geometry.past_steps)
        self.scored = (self.steps.starts + geometry.past_steps - 1)[self.actual.isfinite().any(1).numpy()]
        self.lookahead = geometry.future_steps
        schema = forecaster.schema
        target = schema.targets[0] if len(schema.targets) == 1 else "the target"
        names = [target, *schema.features(schema.inputs + schema.known)]
        width = len(names) * geometry.segment
        self.columns = {name: list(range(at, width, len(names))) for at, name in enumerate(names)}

    def outputs(self, y: Tensor) -> Tensor:
        return y  # the head means nothing until the future's steps

    def loss(self, y: Tensor, batch: WindowBatch) -> Tensor:
        geometry, windows, rows = self.forecaster.geometry, self.windows, self.sequence_of(batch.scored)
        future = y[np.arange(len(y))[:, None], batch.query[:, None] + 1 + np.arange(geometry.future_steps)]
        levels = self.head(future).reshape(len(y), -1, len(geometry.levels))[:, : geometry.horizon]
        median = levels.sort(2).values[..., geometry.levels.index(0.5)]
        forecast = median * torch.tensor(windows.unit[rows]) + torch.tensor(windows.last[rows])
        actual, scale = self.actual[rows], torch.tensor(self.forecaster.scale[windows.channels[rows]])
        errors = (forecast - actual.nan_to_num()).abs() * actual.isfinite()
        return errors.sum(1) / actual.isfinite().sum(1) / scale

    def truncated(self, batch: WindowBatch, count: int) -> tuple[Subject, WindowBatch]:
        """Pads, masks and scales each window as `predict` does a series with only `count` steps of history."""
        geometry, short = self.forecaster.geometry, copy.copy(self)
        starts = np.maximum(self.windows.past[:, 0], self.origins - count * geometry.segment)
        short.windows = Windows(geometry, self.series.rows, self.origins, starts, self.windows.channels)
        short.steps = _sequences(short.windows)
        return short, batch


def _sequences(windows: Windows) -> Ragged:
    steps = windows.steps()
    return Ragged(steps.reshape(-1, steps.shape[2]), np.full(len(steps), steps.shape[1]))
