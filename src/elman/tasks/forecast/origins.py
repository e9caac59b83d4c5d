"""Which windows train, validate and test a forecaster. An origin is the place of a forecast's first row."""

from __future__ import annotations

import logging
from dataclasses import replace

import numpy as np

from elman.data.ragged import places_between
from elman.data.series import Rows, Timeline
from elman.errors import ElmanError
from elman.tasks.forecast.forecaster import Data
from elman.tasks.forecast.windows import Geometry, Rowset
from elman.tasks.series.recorded import first_recorded, has_target, recorded_until
from elman.wording import counted

log = logging.getLogger("elman")
_LEAST_HISTORY = 2
_MAX_NAMED = 50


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
    return _with_outcomes(data, geometry, places_between(firsts, lasts + 1))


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
