"""A table made ready to train a forecaster: its scales and season, and the windows on each side of the split."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from elman.data.ragged import places_between
from elman.data.series import Rows, Timeline, evenly_spaced, thinned
from elman.errors import ElmanError
from elman.tasks.forecast.forecaster import Data, Forecaster
from elman.tasks.forecast.origins import after_history, scoring_origins, split_in_time, training_origins
from elman.tasks.forecast.windows import Geometry, choose_geometry, steady_units
from elman.tasks.series.reading import Reading, describe_table, held_out_from
from elman.tasks.series.recorded import recorded_until
from elman.tasks.series.schema import fit_schema
from elman.tasks.series.seen_rows import Marks, first_to_validate, mark
from elman.wording import counted

if TYPE_CHECKING:
    from elman.tasks.forecast.options import ForecastOptions


# Finds the season of the training rows.

_LONGEST = 20_000  # rows of a series that are looked at
_MAX_SEASON = 2_000


def find_season(series: Sequence[np.ndarray], by_calendar: Sequence[int]) -> int:
    """The lag at which the series [T] are most like themselves, or 1. The calendar's lags need less evidence."""
    rows = min(_LONGEST, max(map(len, series)))
    longest = min(_MAX_SEASON, rows * 2 // 5)
    # The autocorrelation at each lag: of the values, and of their changes from row to row.
    levels = _correlation([one[-rows:] for one in series], longest + 2)
    moves = _correlation([np.diff(one[-rows:]) for one in series], longest + 2)
    noise = 3 / math.sqrt(sum(min(len(one), rows) for one in series))
    for lag in by_calendar:
        if lag > longest:
            continue
        spikes = moves[lag] - max(0, min(moves[lag - 1], moves[lag + 1])) > max(0.05, noise)
        recovers = levels[lag] - levels[1:lag].min() > max(0.1, 2 * noise) and levels[lag] > levels[lag // 2]
        if spikes or recovers:
            return lag
    lags = np.arange(2, longest + 1)
    is_peak = levels[lags] >= np.maximum(levels[lags - 1], levels[lags + 1])
    rise = levels[lags] - np.minimum.accumulate(levels)[lags]
    peaks = lags[is_peak & (rise > max(0.3, 2 * noise)) & (levels[lags] > max(0.3, noise))]
    return int(peaks[levels[peaks].argmax()]) if len(peaks) else 1


def _correlation(series: Sequence[np.ndarray], lags: int) -> np.ndarray:
    """The mean autocorrelation, each series without its straight line."""
    total = np.zeros(lags)
    for one in series:
        if len(one) < 4:
            continue
        time = np.linspace(-1, 1, len(one))
        rest = one - one.mean() - time * (time @ one) / (time @ time)
        if rest.std() > 1e-9 * np.abs(one).max():
            sums = np.fft.irfft(np.abs(np.fft.rfft(rest, 2 * len(one))) ** 2)[: min(lags, len(one))]
            total[: len(sums)] += len(one) * sums / sums[0]
    return total / total[0] if total[0] else total


_VALID_WINDOWS = 3_000  # each of one target
_SEASON_SERIES = 200


class ForecastSplit:
    forecaster: Forecaster
    train: Data  # the whole table,
    stops: Rows  # [S] of which each series trains up to here,
    origins: Rows  # and so on these windows
    valid: Data  # the same table, or that of --valid,
    valid_origins: Rows  # of which these windows are scored
    train_scales: np.ndarray
    valid_scales: np.ndarray
    seen: dict[str, Marks]
    table_lines: list[str]
    lines: list[str]

    def __init__(self, reading: Reading, options: ForecastOptions) -> None:
        assert options.horizon
        self.options, self.horizon = options, options.horizon
        self._fit(reading)
        origins = self._hold_out()
        self.valid_origins = thinned(origins, _VALID_WINDOWS // self.train.actual.shape[1])
        self.seen = {"train": mark(self.train, self.stops), "valid": mark(self.valid)}
        self.lines = self._describe(len(origins))

    def _fit(self, reading: Reading) -> None:
        options, table, columns = self.options, reading.table, reading.columns
        line = evenly_spaced(reading.line, table)
        actual = line.arrange(columns.encode(table, columns.targets, np.float64))
        fraction = 0.0 if options.valid is not None else options.valid_fraction or 0.1
        self.stops = split_in_time(line, actual, self.horizon, fraction)
        places = places_between(line.starts, self.stops)
        places = places[line.rows[places] >= 0]
        schema = fit_schema(table, columns, line.frequency, line.rows[places], actual[places])
        nonnegative = ~(actual < 0).any(0)
        geometry = self._fit_geometry(line, line.fill(actual, schema.target_mean))
        self.forecaster = Forecaster(
            **vars(schema), geometry=geometry, quantiles=options.levels, nonnegative=nonnegative
        )
        self.train = self.forecaster.lay_out(table, line)
        self.table_lines = describe_table(table, schema.columns, line)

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
        if not len(self.origins):
            raise ElmanError(
                "No training window has a target in both its history and its future. Give more rows."
            )
        self.train_scales = self._scales(train, self.stops)
        if options.valid is None:
            self.valid, self.valid_scales = train, self.train_scales
            skipped = self.stops == train.line.starts
            return scoring_origins(train, geometry, np.where(skipped, train.line.bounds[1:] + 1, self.stops))
        valid = self.forecaster.read(options.valid, options.encoding, options.decimal, options.date_format)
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
            f"{held_out_from(self.options, self.train.line)} to validate on{sampled}.",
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
