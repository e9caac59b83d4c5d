"""The forecast that follows each series of a table, as a DataFrame or as data to draw."""

from __future__ import annotations

import logging
from itertools import count
from typing import Any, NamedTuple

import numpy as np

from elman.data.tables import list_columns
from elman.errors import ElmanError
from elman.runtime import Runtime
from elman.tasks.forecast.forecaster import Data, Forecaster
from elman.tasks.series.preprocessing import recorded_until
from elman.wording import counted

log = logging.getLogger("elman")
_MAX_CHARTS = 12


class Chart(NamedTuple):
    """One target of one series."""

    title: str
    past_times: Any
    history: np.ndarray
    future_times: Any
    forecast: np.ndarray
    quantiles: dict[float, np.ndarray]


class Prediction:
    """Of the series that have a history, each from the place after its last target."""

    def __init__(self, forecaster: Forecaster, runtime: Runtime, data: Data) -> None:
        self.forecaster, self.data = forecaster, data
        line, geometry = data.line, forecaster.geometry
        ends = recorded_until(line, data.actual)
        self.series = np.flatnonzero(ends > line.starts)
        if not len(self.series):
            raise ElmanError("A forecast needs a history, but the targets are empty in every row.")
        if empty := [", ".join(line.ids[at]) for at in np.flatnonzero(ends == line.starts)]:
            log.warning(
                f"There is no forecast for {list_columns(empty)}, whose targets are empty in every row."
            )
        self.origins = ends[self.series]
        self._check_history()
        self._check_known()
        batches = data.batches(geometry, self.origins)
        # [series, horizon, targets, levels]
        self.values = np.concatenate([forecaster.run(runtime.run, windows) for windows in batches])

    def frame(self) -> Any:
        import pandas as pd

        schema, geometry = self.forecaster.schema, self.forecaster.geometry
        names = self.forecaster.output_names
        size = np.abs(self.values).max((1, 3), keepdims=True)
        moves = np.ptp(self.values, (1, 3), keepdims=True)
        values = _rounded(self.values, np.where(moves > 1e-6 * size, moves, size))
        frame = pd.DataFrame(self.forecaster.as_outputs(values).reshape(-1, len(names)), columns=names)
        first, *rest = (self._times(origin, np.arange(1, geometry.horizon + 1)) for origin in self.origins)
        frame.insert(0, _time_name(schema.time, taken=names + schema.id), first.append(rest))
        for at, name in enumerate(schema.id):
            ids = [self.data.line.ids[series][at] for series in self.series]
            frame.insert(at, name, np.repeat(ids, geometry.horizon))
        return frame

    def charts(self) -> list[Chart]:
        line, geometry, targets = self.data.line, self.forecaster.geometry, self.forecaster.schema.targets
        if (total := len(self.series) * len(targets)) > _MAX_CHARTS:
            log.warning(f"The plot shows the first {_MAX_CHARTS} of {total:,} forecasts.")
        # Three seasons, if the forecast is still wide enough to read beside them.
        wanted = max(4 * geometry.horizon, min(3 * geometry.season, 10 * geometry.horizon), 40)
        charts = []
        for number in range(min(total, _MAX_CHARTS)):
            at, target = divmod(number, len(targets))
            origin, values = self.origins[at], self.values[at, :, target]
            shown = min(wanted, origin - line.starts[self.series[at]])
            charts.append(
                Chart(
                    ", ".join([*line.ids[self.series[at]], targets[target]]),
                    self._times(origin, np.arange(1 - shown, 1)),
                    self.data.actual[origin - shown : origin, target],
                    self._times(origin, np.arange(1, geometry.horizon + 1)),
                    values[:, geometry.levels.index(0.5)],
                    {level: values[:, geometry.levels.index(level)] for level in self.forecaster.quantiles},
                )
            )
        return charts

    def _times(self, origin: int, steps: np.ndarray) -> Any:
        import pandas as pd

        line = self.data.line
        if line.times is None:
            return pd.Index(steps)
        return line.frequency.around(line.times.take(line.rows[origin - 1 : origin]), steps)

    def _check_history(self) -> None:
        line, lookback = self.data.line, self.forecaster.geometry.lookback
        lengths = self.origins - line.starts[self.series]
        if len(short := np.flatnonzero(lengths < lookback)):
            names = ", ".join(f"{line.name(int(self.series[at]))} has {lengths[at]:,}" for at in short[:10])
            more = f", and {len(short) - 10:,} more are short" if len(short) > 10 else ""
            log.warning(
                f"The model reads the last {lookback:,} rows, but {names}{more}. Expect larger errors."
            )

    def _check_known(self) -> None:
        line, known, horizon = self.data.line, self.forecaster.schema.known, self.forecaster.geometry.horizon
        if not known:
            return
        for series, origin in zip(self.series, self.origins, strict=True):
            given = int(self.data.has_known[origin : min(origin + horizon, line.bounds[series + 1])].sum())
            if given < horizon:
                raise ElmanError(
                    f"The model needs {list_columns(known)} for the {counted(horizon, 'row')} that it forecasts, "
                    f"but {line.name(int(series))} has {given}. Add those rows, with the targets left empty."
                )


def _rounded(values: np.ndarray, scale: np.ndarray) -> np.ndarray:
    """Without the digits that are only float32's noise: six are kept of the values' `scale`."""
    shift = 10.0 ** (5 - np.floor(np.log10(np.where(scale > 0, scale, 1))))
    return np.where(shift >= 1, np.round(values * shift) / shift, values.round())


def _time_name(time: list[str], taken: list[str]) -> str:
    """That of the time's one column; or else "time" or "step", numbered if the table uses that word."""
    wanted = time[0] if len(time) == 1 else "time" if time else "step"
    names = (wanted if number == 1 else f"{wanted}.{number}" for number in count(1))
    return next(name for name in names if name not in taken)
