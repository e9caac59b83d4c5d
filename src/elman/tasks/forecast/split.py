"""Which windows train, validate and test a forecaster. An *origin* is the place of a forecast's first row."""

from __future__ import annotations

import logging
from dataclasses import replace
from itertools import compress

import numpy as np

from elman.data.ragged import places_between
from elman.data.tables import (
    Rows,
    SeriesTable,
    Timeline,
    list_columns,
    mean_and_scale,
    steps_between,
    thinned,
    with_finest_step,
)
from elman.errors import ElmanError
from elman.tasks.forecast.forecaster import Data, Forecaster, on_grid, targets_by_place
from elman.tasks.forecast.geometry import Geometry
from elman.tasks.forecast.options import ForecastOptions
from elman.tasks.forecast.traits import fit_geometry
from elman.tasks.forecast.windows import Rowset
from elman.tasks.series.options import DEFAULT_VALID_FRACTION
from elman.tasks.series.preprocessing import Preprocessor, first_recorded, has_target, recorded_until
from elman.tasks.series.seen_rows import first_to_validate
from elman.training.measured import resuming_format_1
from elman.wording import counted

log = logging.getLogger("elman")
_LEAST_HISTORY = 2
_MAX_NAMED = 50
_VALID_WINDOWS = 3_000  # each of one target
_MANY_GAPS = 5  # fewer are outages


class ForecastSplit:
    """A table's training windows and validation windows, with the scaling and the season that the first give."""

    forecaster: Forecaster
    train: Data  # the whole table,
    stops: Rows  # [S] of which each series trains up to here,
    origins: Rows  # and so on these windows
    valid: Data  # the same table, or that of --valid,
    held_out: Rows  # of which these windows are held out,
    valid_origins: Rows  # and these are scored
    train_scales: np.ndarray
    valid_scales: np.ndarray
    table_lines: list[str]
    lines: list[str]

    def __init__(
        self, series: SeriesTable, options: ForecastOptions, forecaster: Forecaster | None = None
    ) -> None:
        """`forecaster` is that of --init, which is kept as it is."""
        assert options.horizon
        self.options, self.horizon = options, options.horizon
        table, schema, line = series
        absent = forecaster.absent if forecaster else options.absent or _absent_by_default(series)
        line = on_grid(
            table, schema, with_finest_step(line) if absent == "zero" and not forecaster else line, absent
        )
        actual = targets_by_place(table, schema, line, absent)
        fraction = 0.0 if options.valid is not None else options.valid_fraction or DEFAULT_VALID_FRACTION
        self.stops = split_in_time(line, actual, self.horizon, fraction)
        self.forecaster = forecaster or self._fit(SeriesTable(table, schema, line), actual, absent)
        self.train = self.forecaster.lay_out(table, line)
        self.table_lines = SeriesTable(table, self.forecaster.schema, line).describe()
        self.held_out = self._hold_out()
        self.valid_origins = _sampled(self.valid, self.held_out)
        self.lines = self._describe(len(self.held_out))

    def _fit(self, series: SeriesTable, actual: np.ndarray, absent: str) -> Forecaster:
        table, schema, line = series
        places = places_between(line.starts, self.stops)
        present = places[line.rows[places] >= 0]
        fitted = Preprocessor.fit(table, schema, line, actual, present)
        if absent == "zero":
            targets = len(schema.targets)
            fitted.mean[:targets], fitted.scale[:targets] = mean_and_scale(actual, places)
        geometry = fit_geometry(
            self.options,
            SeriesTable(table, fitted.schema, line),
            line.fill(actual, fitted.target_mean),
            self.stops,
        )
        return Forecaster(**vars(fitted), geometry=geometry, quantiles=self.options.levels, absent=absent)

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
        *shorter, longest = geometry.seasons
        seasons = f"The seasons are {', '.join(map(str, shorter))} and" if shorter else "The season is"
        seasons = f"{seasons} {longest} rows" if longest > 1 else "No season was found"
        logarithms = list(compress(self.forecaster.schema.targets, geometry.proportional))
        notes = {
            "It reads the calendar too.": geometry.calendar,
            "The targets see one another.": geometry.peers,
            f"Changes in {list_columns(logarithms, 5)} are taken in proportion to the level.": logarithms,
            "Forecasts are means, so they can be summed.": geometry.mean,
        }
        return [
            f"{counted(len(self.origins), 'window')} to train on, and {held_out:,} "
            f"{self.options.validation_source(len(self.stops))} to validate on{sampled}.",
            f"{seasons}. Each forecast of {counted(geometry.horizon, 'row')} reads the last "
            f"{geometry.lookback:,}, {geometry.segment} a step.",
            *filter(None, [" ".join(filter(notes.get, notes))]),
        ]

    def _scales(self, data: Data, stops: Rows) -> np.ndarray:
        """[S, targets]: what errors are divided by, so that a large series counts no more than a small one."""
        overall, geometry = self.forecaster.target_scale, self.forecaster.geometry
        if len(stops) == 1:
            return overall[None]
        scales, lag = [], geometry.season if geometry.season > 1 else geometry.horizon
        for start, stop in zip(data.line.starts, stops, strict=True):
            part = data.rows.targets[start : max(stop, start + 1)]
            scale = part.std(0)
            # As MASE does; but a squared error, or one of a series that barely departs from its season, could explode.
            if geometry.row_head and not geometry.mean and len(part) > 2 * lag:
                scale = np.maximum(np.abs(part[lag:] - part[:-lag]).mean(0), 0.03 * scale)
            scales.append(np.where(np.ptp(part, 0) > 0, scale, overall))
        return np.array(scales)


def split_again(forecaster: Forecaster, data: Data, fraction: float) -> tuple[Rows, Rows]:
    """The origins that train and that validate, for a table that is split as training splits it."""
    geometry = forecaster.geometry
    stops = split_in_time(data.line, data.actual, geometry.horizon, fraction)
    return training_origins(data, geometry, stops), _sampled(data, _origins_after(data, geometry, stops))


def _absent_by_default(series: SeriesTable) -> str:
    """Refuses a table that looks like a list of sales, in which a day without any has no row."""
    table, schema, line = series
    steps = steps_between(finest := with_finest_step(line))
    absent, values = int((steps - 1).clip(0).sum()), schema.encode(table, schema.targets, quiet=True)
    values = values[~np.isnan(values)]
    counted_things = line.frequency.unit in ("days", "months") or not (values % 1).any()
    # A clock that jitters has a finer step than any table of sales.
    regular = 60 * finest.frequency.step >= line.frequency.step and (steps == 1).sum() > len(line.ids)
    many = absent > 0.1 * (absent + len(steps)) and (steps > 1).sum() >= _MANY_GAPS and steps.all()
    if many and regular and counted_things and (values > 0).all() and not resuming_format_1():
        noun = finest.frequency.noun
        raise ElmanError(
            f"In {table.source}, {absent:,} of {absent + len(steps):,} {noun}s have no row, and no target is zero. "
            f"If such a {noun} had none, as in a list of sales, pass --absent zero. If its value is unknown, "
            "pass --absent missing."
        )
    return "missing"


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
    rows = Rowset._make([*map(joined, train.rows[:-1], valid.rows[:-1]), train.rows.frequency])
    actual = joined(train.actual, valid.actual)
    data = Data(line, rows, actual, joined(train.has_known, valid.has_known), first_recorded(line, actual))
    return data, line.starts + lent


def _with_outcomes(data: Data, geometry: Geometry, origins: Rows) -> Rows:
    """Those with a target somewhere in their history, and one in their future."""
    recorded = np.concatenate([[0], np.cumsum(has_target(data.actual))])
    before = recorded[origins] - recorded[data.line.starts[data.line.series_of(origins)]]
    return origins[(recorded[origins + geometry.horizon] > recorded[origins]) & (before > 0)]
