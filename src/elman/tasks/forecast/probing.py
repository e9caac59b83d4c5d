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
from elman.tasks.forecast.arrays import TorchArrays
from elman.tasks.forecast.features import Scaling, decode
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
        names = [target] * (1 + geometry.row_head) + schema.targets * geometry.peers
        names += schema.features(schema.inputs + schema.known)
        places = np.array(names * geometry.segment)
        self.columns = {name: np.flatnonzero(places == name).tolist() for name in names}

    def outputs(self, y: Tensor) -> Tensor:
        return y  # the head means nothing until the future's steps

    def loss(self, y: Tensor, batch: WindowBatch) -> Tensor:
        """The error of the very forecast that `predict` gives."""
        geometry, windows, rows = self.forecaster.geometry, self.windows, self.sequence_of(batch.scored)
        future = y[np.arange(len(y))[:, None], batch.query[:, None] + 1 + np.arange(geometry.future_steps)]
        outputs = self.head(future).reshape(len(y), -1, geometry.outputs)[:, : geometry.horizon]
        scaling = Scaling(*(torch.tensor(one[rows]) for one in windows.features.scaling))
        point = decode(TorchArrays(), geometry, outputs, scaling)[..., geometry.point]
        actual, scale = self.actual[rows], torch.tensor(self.forecaster.scale[windows.channels[rows]])
        return (
            ((point - actual.nan_to_num()).abs() * actual.isfinite()).sum(1)
            / actual.isfinite().sum(1)
            / scale
        )

    def truncated(self, batch: WindowBatch, count: int) -> tuple[Subject, WindowBatch]:
        """Pads, masks and scales each window as `predict` does a series with only `count` steps of history."""
        geometry, short = self.forecaster.geometry, copy.copy(self)
        rows = count * geometry.segment if count < geometry.past_steps else 0
        short.windows = self.series.windows(geometry, self.origins, self.windows.channels, rows)
        short.steps = _sequences(short.windows)
        return short, batch


def _sequences(windows: Windows) -> Ragged:
    steps = windows.inputs()
    return Ragged(steps.reshape(-1, steps.shape[2]), np.full(len(steps), steps.shape[1]))
