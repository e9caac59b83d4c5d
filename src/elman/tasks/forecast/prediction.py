"""Forecasts from some origins of a table, as a DataFrame or as data to draw."""

from __future__ import annotations

import logging
from collections.abc import Callable
from itertools import count
from typing import Any, NamedTuple

import numpy as np

from elman.data.frames import as_frame
from elman.data.labels import given_column
from elman.data.tables import Rows, list_columns
from elman.errors import ElmanError
from elman.runtime.network import Array
from elman.tasks.forecast.calendar import latest_present
from elman.tasks.forecast.forecaster import Data, Forecaster
from elman.tasks.series.preprocessing import has_target, recorded_until
from elman.wording import counted

log = logging.getLogger("elman")
_MAX_CHARTS = 12
_MAX_DRAWN_CUTOFFS = 12
_MAX_EVENTS = 4  # kinds, in one chart
_MAX_BACKTEST_ROWS = 50_000_000


class Chart(NamedTuple):
    """One target of one series. A backtest has several forecasts end to end, with NaN between them."""

    title: str
    past_times: Any
    history: np.ndarray
    future_times: Any
    forecast: np.ndarray
    quantiles: dict[float, np.ndarray]
    events: tuple[tuple[str, Any], ...] = ()  # the name of each kind of known event, with its times
    backtest: bool = False


class Prediction:
    def __init__(
        self, forecaster: Forecaster, network: Callable[[Array], Array], data: Data, origins: Rows
    ) -> None:
        self.forecaster, self.data, self.origins = forecaster, data, origins
        self.series, self.steps = (
            data.line.series_of(origins - 1),
            np.arange(1, forecaster.geometry.horizon + 1),
        )
        self._present = latest_present(data.line)
        values = forecaster.run(network, data.batches(forecaster.geometry, origins))
        size, moves = np.abs(values).max((1, 3), keepdims=True), np.ptp(values, (1, 3), keepdims=True)
        # [origins, horizon, targets, outputs]
        self.values = _rounded(values, np.where(moves > 1e-6 * size, moves, size))

    def frame(self, given: Any) -> Any:
        """A row for each series and step, with a column for each target."""
        schema, names = self.forecaster.schema, self.forecaster.output_names
        columns = {name: ids[self.series].repeat(len(self.steps)) for name, ids in self._ids(given).items()}
        columns[_time_name(schema.time, taken=names + schema.id)] = self._times(self.origins, self.steps)
        values = self.forecaster.as_outputs(self.values).reshape(-1, len(names))
        return as_frame(columns | dict(zip(names, values.T, strict=True)))

    def _ids(self, given: Any) -> dict[str, np.ndarray]:
        """Each series' ids, in the type that they have in the data, if that is a table in memory."""
        columns = {}
        for at, name in enumerate(self.forecaster.schema.id):
            values = {str(value).strip(): value for value in dict.fromkeys(given_column(given, name) or ())}
            ids = [values.get(key[at].strip(), key[at]) for key in self.data.line.ids]
            columns[name] = np.array(
                ids, None if all(isinstance(one, int | float) for one in ids) else object
            )
        return columns

    def backtest_frame(self, given: Any) -> Any:
        """A row for each series, cutoff, target and step."""
        forecaster, line, (N, H, targets, _) = self.forecaster, self.data.line, self.values.shape
        origin, target, step = np.indices((N, targets, H)).reshape(3, -1)
        if line.times:
            cutoffs, times = (self._times(self.origins, steps) for steps in (np.zeros(1, int), self.steps))
        else:  # rows are counted from 1
            cutoffs = self.origins - line.starts[self.series]
            times = (cutoffs[:, None] + self.steps).ravel()
        names = ["forecast", *(f"q{level:g}" for level in forecaster.quantiles)]
        typed = [*self._ids(given).values()]
        ids = typed[0] if len(typed) == 1 else np.array([*map(", ".join, line.ids)], object)
        columns = {
            "id": ids[self.series[origin]],
            "cutoff": cutoffs[origin],
            "time": times[origin * H + step],
            "target": np.array(forecaster.schema.targets, object)[target],
            "step": step + 1,
            "actual": self.data.actual[self.origins[origin] + step, target],
        }
        values = self.values[..., forecaster.shown][origin, step, target]
        return as_frame(columns | dict(zip(names, values.T, strict=True)))

    def charts(self, chosen: Any, backtest: bool = False) -> list[Chart]:
        """`chosen` names ids or targets. Without any, the first are drawn."""
        line, targets = self.data.line, self.forecaster.schema.targets
        pairs = [(series, at) for series in np.unique(self.series).tolist() for at in range(len(targets))]
        if (
            names := chosen.split(",")
            if isinstance(chosen, str)
            else [*np.ravel([] if chosen is None else chosen)]
        ):
            names, ids = [str(name).strip() for name in names], {part for key in line.ids for part in key}
            if unknown := [name for name in names if name not in ids and name not in targets]:
                there = list_columns(sorted(ids) or targets, 8)
                raise ElmanError(f"--series names {list_columns(unknown)}, but the data has {there}.")
            pairs = [
                (series, at)
                for series, at in pairs
                if (ids.isdisjoint(names) or not {*line.ids[series]}.isdisjoint(names))
                and ({*targets}.isdisjoint(names) or targets[at] in names)
            ]
        if not pairs:
            raise ElmanError("There is no forecast to draw for the series that --series names.")
        if len(pairs) > _MAX_CHARTS:
            log.warning(
                f"The plot shows the first {_MAX_CHARTS} of {len(pairs):,} forecasts. Choose with --series."
            )
        return [self._chart(series, target, backtest) for series, target in pairs[:_MAX_CHARTS]]

    def _chart(self, series: int, target: int, backtest: bool) -> Chart:
        forecaster, line, geometry = self.forecaster, self.data.line, self.forecaster.geometry
        which = np.flatnonzero(self.series == series)[-_MAX_DRAWN_CUTOFFS:]
        origins, horizon = self.origins[which], geometry.horizon
        # Three seasons, if the forecast is still wide enough to read beside them.
        wanted = 2 * horizon if backtest else max(4 * horizon, min(3 * geometry.season, 10 * horizon), 40)
        places = np.arange(max(origins[0] - wanted, line.starts[series]), origins[-1] + horizon)
        times = self._times(origins[-1:], places - origins[-1] + 1)
        past = places if backtest else places[:-horizon]
        values, future = self.values[which, :, target], origins[:, None] + np.arange(horizon) - places[0]
        if backtest and horizon > 1:
            values = np.pad(values, ((0, 0), (0, 1), (0, 0)), constant_values=np.nan)
            future = np.pad(future, ((0, 0), (0, 1)), "edge")
        point, *quantiles = values.reshape(-1, geometry.outputs).T[forecaster.shown]
        return Chart(
            ", ".join([*line.ids[series], forecaster.schema.targets[target]]),
            times[: len(past)],
            self.data.actual[past, target],
            times[future.ravel()],
            point,
            dict(zip(forecaster.quantiles, quantiles, strict=True)),
            tuple((name, times[marked]) for name, marked in self._events(series, places)[:_MAX_EVENTS]),
            backtest,
        )

    def _events(self, series: int, places: Rows) -> list[tuple[str, np.ndarray]]:
        """The known features that are flags and mostly off, such as a holiday, each with where it is on."""
        schema, (start, stop) = self.forecaster.schema, self.data.line.bounds[series : series + 2]
        events = []
        for name, column in zip(schema.features(schema.known), self.data.rows.known.T, strict=True):
            levels = np.unique(column[start:stop])
            if len(levels) == 2 and (column[start:stop] == levels[1]).mean() < 0.5:
                events.append((name, column.take(places, mode="clip") == levels[1]))
        return [(name, marked) for name, marked in events if marked.any()]

    def _times(self, origins: Rows, steps: np.ndarray) -> Any:
        """[origins * steps] the times so many steps after each origin's last row of history."""
        line, present = self.data.line, self._present[origins - 1]
        if line.times is None:
            return np.tile(steps, len(origins))
        times, steps = line.times.take(line.rows[present, None]), steps + (origins - 1 - present)[:, None]
        if not times.dated:
            numbers = (times.values + steps * line.frequency.step).round(12).ravel()
            return numbers.astype(np.int64) if (numbers % 1 == 0).all() else numbers
        if times.offsets is None:
            return line.frequency.later(times, steps).ravel()
        first, *rest = (line.frequency.around(times.take(np.array(at)), own) for at, own in enumerate(steps))
        return first.append(rest)


def last_origins(forecaster: Forecaster, data: Data) -> Rows:
    """The place after the last target of each series that has one."""
    line, known, geometry = data.line, forecaster.schema.known, forecaster.geometry
    ends = recorded_until(line, data.actual)
    series = np.flatnonzero(ends > line.starts)
    if not len(series):
        raise ElmanError("A forecast needs a history, but the targets are empty in every row.")
    if empty := [", ".join(line.ids[at]) for at in np.flatnonzero(ends == line.starts)]:
        log.warning(f"There is no forecast for {list_columns(empty)}, whose targets are empty in every row.")
    lengths = ends - line.starts
    if len(short := series[lengths[series] < geometry.lookback]):
        names = ", ".join(f"{line.name(int(at))} has {lengths[at]:,}" for at in short[:10])
        more = f", and {len(short) - 10:,} more are short" if len(short) > 10 else ""
        log.warning(
            f"The model reads the last {geometry.lookback:,} rows, but {names}{more}. Expect larger errors."
        )
    for at in series if known else ():
        given = int(data.has_known[ends[at] : min(ends[at] + geometry.horizon, line.bounds[at + 1])].sum())
        if given < geometry.horizon:
            raise ElmanError(
                f"The model needs {list_columns(known)} for the {counted(geometry.horizon, 'row')} that it forecasts, "
                f"but {line.name(int(at))} has it for {given}. Add those rows, with the targets left empty."
            )
    return ends[series]


def spaced_origins(data: Data, origins: Rows, every: int, horizon: int) -> Rows:
    """Each series' first, and one every so many rows. `predict` never starts after a row without a target."""
    origins = origins[has_target(data.actual)[origins - 1]]
    _, firsts, which = np.unique(data.line.series_of(origins - 1), return_index=True, return_inverse=True)
    origins = origins[(origins - origins[firsts][which]) % every == 0]
    if not 0 < (rows := len(origins) * horizon * data.actual.shape[1]) <= _MAX_BACKTEST_ROWS:
        raise ElmanError(
            f"A backtest may have 1 to {_MAX_BACKTEST_ROWS:,} rows, and this has {rows:,}. See --every."
        )
    return origins


def _rounded(values: np.ndarray, scale: np.ndarray) -> np.ndarray:
    """Without the digits that are only float32's noise: six are kept of the values' `scale`."""
    shift = 10.0 ** (5 - np.floor(np.log10(np.where(scale > 0, scale, 1))))
    return np.where(shift >= 1, np.round(values * shift) / shift, values.round())


def _time_name(time: list[str], taken: list[str]) -> str:
    """That of the time's one column; or else "time" or "step", numbered if the table uses that word."""
    wanted = time[0] if len(time) == 1 else "time" if time else "step"
    names = (wanted if number == 1 else f"{wanted}.{number}" for number in count(1))
    return next(name for name in names if name not in taken)
