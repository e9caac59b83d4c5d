"""A new forecast after each row."""

from __future__ import annotations

from typing import Any

import numpy as np

from elman.bundle.file import Bundle
from elman.errors import ShapeError
from elman.formats.table import list_columns
from elman.runtime import Runtime
from elman.tasks.forecast.forecaster import Forecaster
from elman.tasks.forecast.future import as_outputs, output_names
from elman.tasks.forecast.windows import Windows
from elman.tasks.series.stream import State, TableStream, filled


class ForecastStream(TableStream):
    """It keeps the rows that a forecast reads, and so gives just what `predict` would after the same rows.

    stream.step({"kw": 41.5})     # [horizon, outputs]
    stream.feed(frame)            # [T, horizon, outputs]
    """

    def __init__(self, bundle: Bundle, runtime: Runtime) -> None:
        super().__init__(bundle, runtime)
        self.forecaster = Forecaster.of(bundle)
        self.inputs = self.forecaster.names
        self.outputs = output_names(self.columns.targets, bundle.settings["quantiles"])
        self.reset()

    def step(self, row: Any, ahead: Any = None) -> np.ndarray:
        """`ahead` has the known columns of the next `horizon` rows, if the model has such columns."""
        return self._forecast(self._encode(row, self.inputs)[None], self._ahead(ahead))[0]

    def feed(self, rows: Any, ahead: Any = None) -> np.ndarray:
        """The forecast after each row. `ahead` follows the last. If any row is refused, none is read."""
        return self._forecast(self._encode_all(rows, self.inputs), self._ahead(ahead))

    def skip(self, count: int) -> None:
        if count:
            history, counts = self._state["history"], self._state["counts"]
            count = min(count, len(history))
            history = np.concatenate([history, history[-1:].repeat(count, 0)])
            self._keep(history, counts + count * (counts > 0), np.full(len(counts), np.nan))

    def _empty_state(self) -> State:
        history = np.tile(self.forecaster.mean, (self.forecaster.geometry.lookback, 1))
        count = len(self.columns.targets)
        return {"history": history, "counts": np.zeros(count, np.int64), "expected": np.full(count, np.nan)}

    def _ahead(self, rows: Any) -> np.ndarray:
        known, horizon = self.columns.known, self.forecaster.geometry.horizon
        ahead = np.full((horizon, len(self.forecaster.mean)), np.nan)
        if known:
            given = self._encode_all([] if rows is None else rows, known)[:horizon]
            if len(given) < horizon:
                raise ShapeError(
                    f"The model needs {list_columns(known)} for the next {horizon} rows, but has {len(given)}. "
                    "Pass them as ahead=."
                )
            ahead[:, ahead.shape[1] - given.shape[1] :] = given
        return ahead

    def _forecast(self, new: np.ndarray, ahead: np.ndarray) -> np.ndarray:
        forecaster, geometry = self.forecaster, self.forecaster.geometry
        lookback, targets = geometry.lookback, len(self.columns.targets)
        values = filled(np.concatenate([self._state["history"], new, ahead]))
        rows = forecaster.rowset(values[:, :targets], values[:, targets:].astype(np.float32))
        counts = self._state["counts"]  # the rows since each target's first value
        late = np.isnan(new[:, :targets]).cumprod(0).sum(0)
        starts = np.where(counts > 0, lookback - counts, lookback + late)
        forecasts = np.empty((len(new), geometry.horizon, targets, len(geometry.levels)))
        size = max(1, 256 // targets)
        for first in range(0, len(new), size):
            some = np.arange(first, min(first + size, len(new)))
            origins, channels = (lookback + 1 + some).repeat(targets), np.tile(np.arange(targets), len(some))
            windows = Windows(geometry, rows, origins, starts[channels], channels)
            forecasts[some] = forecaster.run(self.runtime, windows)
        if len(new):
            expected = [self._state["expected"], *forecasts[-2:, 0, :, geometry.levels.index(0.5)]]
            typical = self.bundle.settings["training"]["figures"]["next_row_rmse"]
            self._set_surprise(expected[-2], new[-1, :targets], typical)
            self._keep(values[: lookback + len(new)], lookback + len(new) - starts, expected[-1].copy())
        return as_outputs(forecasts, geometry.levels, self.bundle.settings["quantiles"])

    def _keep(self, values: np.ndarray, counts: np.ndarray, expected: np.ndarray) -> None:
        lookback = self.forecaster.geometry.lookback
        self._state = {
            "history": values[-lookback:].copy(),
            "counts": np.minimum(counts, lookback),
            "expected": expected,
        }
