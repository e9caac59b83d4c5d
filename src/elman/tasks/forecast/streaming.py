"""A new forecast after each row."""

from __future__ import annotations

from typing import Any

import numpy as np

from elman.data.series import filled
from elman.data.table import list_columns
from elman.errors import ShapeError
from elman.runtime import Runtime
from elman.runtime.model_file import Bundle
from elman.tasks.forecast.forecaster import Forecaster
from elman.tasks.forecast.prediction import as_outputs, output_names
from elman.tasks.forecast.windows import every_target
from elman.tasks.series.recorded import has_target
from elman.tasks.series.stream import State, TableStream


class ForecastStream(TableStream):
    """It keeps the rows that a forecast reads, and so gives just what `predict` would after the same rows.

    stream.step({"kw": 41.5})     # [horizon, outputs]
    stream.feed(frame)            # [T, horizon, outputs]
    """

    def __init__(self, bundle: Bundle, runtime: Runtime) -> None:
        self.forecaster = Forecaster.of(bundle)
        typical = bundle.settings["training"]["figures"]["next_row_rmse"]
        super().__init__(bundle, runtime, self.forecaster.columns, typical)
        self.inputs = self.forecaster.names
        self.outputs = output_names(self.columns.targets, bundle.settings["quantiles"])
        self.reset()

    def step(self, row: Any, ahead: Any = None) -> np.ndarray:
        """`ahead` has the known columns of the next `horizon` rows, if the model has such columns."""
        return self._advance(self._encoder.row(row, self.inputs)[None], self._ahead(ahead))[0]

    def feed(self, rows: Any, ahead: Any = None) -> np.ndarray:
        """The forecast after each row. `ahead` follows the last. If any row is refused, none is read.

        Without `ahead`, the rows after the last target take its place, as they do for `predict`.
        """
        new = self._encoder.rows(rows, self.inputs)
        if ahead is not None or not self.columns.known:
            return self._advance(new, self._ahead(ahead))
        end = np.flatnonzero(has_target(new[:, : len(self.columns.targets)])).max(initial=-1) + 1
        return self._advance(new[:end], self._future(new[end:]))

    def read(self, rows: Any) -> None:
        """Takes rows as history, without forecasting after each."""
        self._take(self._encoder.rows(rows, self.inputs))

    def forecast(self, ahead: Any = None) -> np.ndarray:
        """The forecast from the rows so far. Ask again with another `ahead` to compare two plans."""
        history, lookback = self._state["history"], self.forecaster.geometry.lookback
        values = np.concatenate([history, self._ahead(ahead)])
        return self._outputs(self._run(values, lookback - self._state["counts"], np.array([lookback])))[0]

    def has_known(self, row: dict[str, Any]) -> bool:
        known = self.columns.known
        return row.keys() >= {*known} and not np.isnan(self._encoder.row(row, known)).any()

    def _skip(self, count: int) -> None:
        history, counts = self._state["history"], self._state["counts"]
        count = min(count, len(history))
        history = np.concatenate([history, history[-1:].repeat(count, 0)])
        self._keep(history, np.where(counts > 0, counts + count, 0))

    def _empty_state(self) -> State:
        """The rows that a forecast reads; how many of them each target really has; and its forecast for the next."""
        history = np.tile(self.forecaster.mean, (self.forecaster.geometry.lookback, 1))
        count = len(self.columns.targets)
        return {"history": history, "counts": np.zeros(count, np.int64), "expected": np.full(count, np.nan)}

    def _ahead(self, rows: Any) -> np.ndarray:
        known = self.columns.known
        return self._future(self._encoder.rows([] if rows is None or not known else rows, known))

    def _future(self, given: np.ndarray) -> np.ndarray:
        """[horizon, features], from rows that end in the known columns. The rest is NaN."""
        known, horizon = self.columns.known, self.forecaster.geometry.horizon
        future = np.full((horizon, len(self.forecaster.mean)), np.nan)
        if known and len(given) < horizon:
            raise ShapeError(
                f"The model needs {list_columns(known)} for the next {horizon} rows, but has {len(given)}. "
                "Pass them as ahead=."
            )
        if width := len(self.columns.features(known)):
            future[:, -width:] = given[:horizon, -width:]
        return future

    def _advance(self, new: np.ndarray, future: np.ndarray) -> np.ndarray:
        values, starts = self._take(new)
        origins = self.forecaster.geometry.lookback + 1 + np.arange(len(new))
        forecasts = self._run(np.concatenate([values, future]), starts, origins)
        if len(new) > 1:
            self._set_surprise(self._next_row(forecasts[-2]), new[-1, : len(starts)])
        return self._outputs(forecasts)

    def _take(self, new: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Adds rows to the history. Returns the old history with them, and where in it each target starts."""
        lookback, counts = self.forecaster.geometry.lookback, self._state["counts"]
        values = filled(np.concatenate([self._state["history"], new]))
        late = np.isnan(new[:, : len(counts)]).cumprod(0).sum(0)  # the new rows before each target's first
        starts = np.where(counts > 0, lookback - counts, lookback + late)
        if len(new):
            self.surprise = None
            if len(new) == 1:
                self._set_surprise(self._state["expected"], new[0, : len(counts)])
            self._keep(values, len(values) - starts)
        return values, starts

    def _run(self, values: np.ndarray, starts: np.ndarray, origins: np.ndarray) -> np.ndarray:
        """[origins, horizon, targets, levels]. The last is what the next row is held against."""
        forecaster, geometry, targets = self.forecaster, self.forecaster.geometry, len(starts)
        if not len(origins):
            return np.empty((0, geometry.horizon, targets, len(geometry.levels)))
        values = filled(values)
        rows = forecaster.rowset(values[:, :targets], values[:, targets:].astype(np.float32))
        batches = every_target(geometry, rows, origins, np.tile(starts, (len(origins), 1)))
        forecasts = np.concatenate([forecaster.run(self.runtime, windows) for windows in batches])
        self._state = self._state | {"expected": self._next_row(forecasts[-1])}
        return forecasts

    def _next_row(self, forecast: np.ndarray) -> np.ndarray:
        return forecast[0, :, self.forecaster.geometry.levels.index(0.5)].copy()

    def _outputs(self, forecasts: np.ndarray) -> np.ndarray:
        return as_outputs(forecasts, self.forecaster.geometry.levels, self.bundle.settings["quantiles"])

    def _keep(self, values: np.ndarray, counts: np.ndarray) -> None:
        lookback = self.forecaster.geometry.lookback
        self._state = {
            "history": values[-lookback:].copy(),
            "counts": np.minimum(counts, lookback),
            "expected": np.full(len(counts), np.nan),
        }
