"""Which windows train, validate and test a forecaster. An *origin* is the place of a forecast's first row."""

from __future__ import annotations

import logging
from dataclasses import replace

import numpy as np

from elman.data.ragged import places_between
from elman.data.tables import Rows, SeriesTable, Timeline, evenly_spaced, thinned
from elman.errors import ElmanError
from elman.runtime.network import Array
from elman.tasks.forecast.forecaster import Data, Forecaster
from elman.tasks.forecast.options import ForecastOptions
from elman.tasks.forecast.windows import Geometry, Rowset, choose_geometry, find_season, steady_units
from elman.tasks.series.options import DEFAULT_VALID_FRACTION
from elman.tasks.series.preprocessing import Preprocessor, first_recorded, has_target, recorded_until
from elman.tasks.series.seen_rows import first_to_validate
from elman.wording import counted

log = logging.getLogger("elman")
_LEAST_HISTORY = 2
_MAX_NAMED = 50
_VALID_WINDOWS = 3_000  # each of one target
_SEASON_SERIES = 200


class ForecastSplit:
    """A table's training windows and validation windows, with the scaling and the season that the first give."""

    forecaster: Forecaster
    train: Data  # the whole table,
    stops: Rows  # [S] of which each series trains up to here,
    origins: Rows  # and so on these windows
    valid: Data  # the same table, or that of --valid,
    valid_origins: Rows  # of which these windows are scored
    train_scales: np.ndarray
    valid_scales: np.ndarray
    table_lines: list[str]
    lines: list[str]

    def __init__(self, series: SeriesTable, options: ForecastOptions) -> None:
        assert options.horizon
        self.options, self.horizon = options, options.horizon
        self._fit(series)
        origins = self._hold_out()
        self.valid_origins = _sampled(self.valid, origins)
        self.lines = self._describe(len(origins))

    def _fit(self, series: SeriesTable) -> None:
        options, table, schema = self.options, series.table, series.schema
        line = evenly_spaced(series.line, table)
        actual = line.arrange(schema.encode(table, schema.targets, np.float64))
        fraction = 0.0 if options.valid is not None else options.valid_fraction or DEFAULT_VALID_FRACTION
        self.stops = split_in_time(line, actual, self.horizon, fraction)
        places = places_between(line.starts, self.stops)
        places = places[line.rows[places] >= 0]
        fitted = Preprocessor.fit(table, schema, line, actual, places)
        geometry = self._fit_geometry(line, line.fill(actual, fitted.target_mean))
        self.forecaster = Forecaster(**vars(fitted), geometry=geometry, quantiles=options.levels)
        self.train = self.forecaster.lay_out(table, line)
        self.table_lines = SeriesTable(table, fitted.schema, line).describe()

    def _fit_geometry(self, line: Timeline, targets: np.ndarray) -> Geometry:
        options, lengths = self.options, self.stops - line.starts
        longest = [at for at in np.argsort(-lengths)[:_SEASON_SERIES] if lengths[at]]
        series = [column for at in longest for column in targets[line.starts[at] : self.stops[at]].T]
        season = options.season or find_season(series[:_SEASON_SERIES], line.frequency.seasons)
        usual = int(np.median(lengths.repeat(lengths)))  # the length of the series that the median row is in
        levels = sorted({0.5, *options.levels})
        units = steady_units(series) if len(line.ids) == 1 else []
        return choose_geometry(self.horizon, season, usual, options.window, levels, units)

    def _hold_out(self) -> Rows:
        """Returns every origin that could validate."""
        options, train, geometry = self.options, self.train, self.forecaster.geometry
        self.origins = training_origins(train, geometry, self.stops)
        self.train_scales = self._scales(train, self.stops)
        if options.valid is None:
            self.valid, self.valid_scales = train, self.train_scales
            return _origins_after(train, geometry, self.stops)
        valid = self.forecaster.read(options.valid, options.reading)
        repeated = first_to_validate(valid, train) - valid.line.starts
        self.valid, starts = after_history(valid, train, geometry.lookback)
        firsts, ends = starts + repeated, recorded_until(self.valid.line, self.valid.actual)
        if repeated.any() and (left := max(0, (ends - firsts).max())) < self.horizon:
            raise ElmanError(
                f"With --horizon {self.horizon}, --valid needs so many rows after those of training, but has "
                f"{left}. Give it later rows, or leave it out."
            )
        self.valid_scales = self._scales(self.valid, ends)
        return scoring_origins(self.valid, geometry, firsts)

    def _describe(self, held_out: int) -> list[str]:
        geometry, scored = self.forecaster.geometry, len(self.valid_origins)
        sampled = f" (of which {scored:,} are scored)" if scored < held_out else ""
        season = f"The season is {geometry.season} rows" if geometry.season > 1 else "No season was found"
        return [
            f"{counted(len(self.origins), 'window')} to train on, and {held_out:,} "
            f"{self.options.validation_source(len(self.stops))} to validate on{sampled}.",
            f"{season}. Each forecast of {counted(geometry.horizon, 'row')} reads the last "
            f"{geometry.lookback:,}, {geometry.segment} a step.",
        ]

    def _scales(self, data: Data, stops: Rows) -> np.ndarray:
        """[S, targets]: what errors are divided by, so that a large series counts no more than a small one."""
        overall = self.forecaster.target_scale
        if len(stops) == 1:
            return overall[None]
        parts = (
            data.rows.targets[start : max(stop, start + 1)]
            for start, stop in zip(data.line.starts, stops, strict=True)
        )
        return np.array([np.where(np.ptp(part, 0) > 0, part.std(0), overall) for part in parts])


def refit_baseline(forecaster: Forecaster, data: Data, fraction: float) -> Array:
    """The ridge baseline of a training table, which is split as training splits it."""
    geometry = forecaster.geometry
    stops = split_in_time(data.line, data.actual, geometry.horizon, fraction)
    held_out = _sampled(data, _origins_after(data, geometry, stops))
    return forecaster.fit_baseline(data, training_origins(data, geometry, stops), data, held_out)


def _sampled(data: Data, origins: Rows) -> Rows:
    return thinned(origins, _VALID_WINDOWS // data.actual.shape[1])


def _origins_after(data: Data, geometry: Geometry, stops: Rows) -> Rows:
    """Those that follow training's stop, in each series that was long enough to train on."""
    return scoring_origins(
        data, geometry, np.where(stops == data.line.starts, data.line.bounds[1:] + 1, stops)
    )


def split_in_time(line: Timeline, actual: np.ndarray, horizon: int, fraction: float) -> Rows:
    """[S] where training stops in each series: at its start if it is too short. `fraction` may be 0."""
    lengths = recorded_until(line, actual) - line.starts
    needed = horizon + _LEAST_HISTORY
    held_out = np.maximum(horizon, np.round(fraction * lengths).astype(np.int64)) * (fraction > 0)
    held_out = np.minimum(held_out, lengths - needed)
    held_out[held_out < horizon] = 0
    if lengths.max() < needed or (fraction and not held_out.any()):
        which = "the longest series" if len(lengths) > 1 else "the table"
        raise ElmanError(
            f"With --horizon {horizon}, training and validation need a series of at least "
            f"{needed + horizon * (fraction > 0):,} rows, but {which} has {lengths.max():,}. "
            "Give more rows, or a shorter --horizon."
        )
    if len(short := np.flatnonzero(lengths < needed)):
        names = ", ".join(f"{line.name(at)} ({counted(lengths[at], 'row')})" for at in short[:_MAX_NAMED])
        more = f" and {len(short) - _MAX_NAMED:,} more" if len(short) > _MAX_NAMED else ""
        log.warning(f"Skipped {names}{more}: with --horizon {horizon}, a series needs {needed} rows.")
    return line.starts + np.where(lengths < needed, 0, lengths - held_out)


def training_origins(data: Data, geometry: Geometry, stops: Rows) -> Rows:
    """Short histories are among them, since a new series or a new stream has no other."""
    starts, lasts = data.line.starts, stops - geometry.horizon
    # A segment of history, or as much as leaves the series one window.
    firsts = starts + np.clip(lasts - starts, _LEAST_HISTORY, max(_LEAST_HISTORY, geometry.segment))
    origins = _with_outcomes(data, geometry, places_between(firsts, lasts + 1))
    if not len(origins):
        raise ElmanError(
            "No training window has a target in both its history and its future. Give more rows."
        )
    return origins


def scoring_origins(data: Data, geometry: Geometry, firsts: Rows) -> Rows:
    """Every whole window from `firsts` on. A series with no history before that spends its first rows on one."""
    line = data.line
    lasts = recorded_until(line, data.actual) - geometry.horizon
    history = np.clip((lasts - line.starts + 1) // 2, 1, geometry.lookback)
    firsts = np.where(firsts > line.starts, firsts, line.starts + history)
    origins = _with_outcomes(data, geometry, places_between(firsts, lasts + 1))
    if not len(origins):
        raise ElmanError(
            f"A backtest needs a series with some history and then {counted(geometry.horizon, 'row')} to "
            f"forecast, but the longest here has {(lasts + geometry.horizon - line.starts).max():,} in all."
        )
    return origins


def after_history(valid: Data, train: Data, lookback: int) -> tuple[Data, Rows]:
    """Puts a training series' last rows before a validation series that goes on from it; and where that starts."""
    line, earlier = valid.line, train.line
    numbers = {key: series for series, key in enumerate(earlier.ids)}
    lent, pieces = np.zeros(len(line.ids), np.int64), []
    for series, key in enumerate(line.ids):
        start, end = line.starts[series], 0
        if line.times and key in numbers:
            end = earlier.bounds[numbers[key] + 1]
            if round((line.ticks[start] - earlier.ticks[end - 1]) / line.frequency.step) == 1:
                lent[series] = min(lookback, end - earlier.starts[numbers[key]])
        pieces.append((slice(end - lent[series], end), slice(start, line.bounds[series + 1])))

    def joined(trained: np.ndarray, own: np.ndarray) -> np.ndarray:
        return np.concatenate([part for before, after in pieces for part in (trained[before], own[after])])

    bounds = line.bounds + np.concatenate([[0], np.cumsum(lent)])
    line = replace(
        line, rows=joined(earlier.rows, line.rows), bounds=bounds, ticks=joined(earlier.ticks, line.ticks)
    )
    rows = Rowset(*map(joined, train.rows, valid.rows))
    actual = joined(train.actual, valid.actual)
    data = Data(line, rows, actual, joined(train.has_known, valid.has_known), first_recorded(line, actual))
    return data, line.starts + lent


def _with_outcomes(data: Data, geometry: Geometry, origins: Rows) -> Rows:
    """Those with a target somewhere in their history, and one in their future."""
    recorded = np.concatenate([[0], np.cumsum(has_target(data.actual))])
    before = recorded[origins] - recorded[data.line.starts[data.line.series_of(origins)]]
    return origins[(recorded[origins + geometry.horizon] > recorded[origins]) & (before > 0)]
