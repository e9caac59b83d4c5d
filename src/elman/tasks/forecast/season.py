"""Finds the season of the training rows, and from it how the history is cut into steps."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from elman.tasks.forecast.windows import Geometry

_LONGEST = 20_000  # rows of a series that are looked at
_MAX_SEASON = 2_000
_WIDEST_SEGMENT = 64
_PAST_STEPS = 30
_FUTURE_STEPS = 24


def find_season(series: Sequence[np.ndarray], by_calendar: Sequence[int]) -> int:
    """The lag at which the series [T] are most like themselves, or 1. The calendar's lags need less evidence."""
    rows = min(_LONGEST, max(map(len, series)))
    longest = min(_MAX_SEASON, rows * 2 // 5)
    levels, moves = (
        _correlation([np.diff(one[-rows:], order) for one in series], longest + 2) for order in (0, 1)
    )
    noise = 3 / math.sqrt(sum(min(len(one), rows) for one in series))
    for lag in by_calendar:
        if lag <= longest and (
            moves[lag] - max(0, min(moves[lag - 1], moves[lag + 1])) > max(0.05, noise)
            or levels[lag] - levels[1:lag].min() > max(0.1, 2 * noise) > 0 < levels[lag] - levels[lag // 2]
        ):
            return lag
    lags = np.arange(2, longest + 1)
    rise = levels[lags] - np.minimum.accumulate(levels)[lags]
    peaks = lags[
        (levels[lags] >= np.maximum(levels[lags - 1], levels[lags + 1])) & (rise > max(0.3, 2 * noise))
    ]
    peaks = peaks[levels[peaks] > max(0.3, noise)]
    return int(peaks[levels[peaks].argmax()]) if len(peaks) else 1


def steady_units(series: Sequence[np.ndarray]) -> list[float]:
    """The deviation of each of one series' targets [T], unless they trend and so will outgrow it."""
    if not all(np.ptp(one) for one in series):
        return []
    trends = [np.corrcoef(one, np.arange(len(one)))[0, 1] ** 2 for one in series]
    return [float(one.std()) for one in series] if np.median(trends) < 0.5 else []


def choose_geometry(
    horizon: int, season: int, rows: int, window: int | None, levels: list[float], units: list[float]
) -> Geometry:
    """`rows` is the usual length of a series' training part. `window` is the user's lookback."""
    if season == 1:
        segment = max(1, min(horizon // 2, 24, rows // 20))
    else:
        parts = math.ceil(season / _WIDEST_SEGMENT)
        segment = math.ceil(season / next((n for n in range(parts, 2 * parts) if season % n == 0), parts))
    segment *= math.ceil(horizon / segment / _FUTURE_STEPS)
    if window:
        segment = min(segment, window)
        return Geometry(horizon, season, segment, math.ceil(window / segment) * segment, levels, units)
    # A third of a series at most, or few windows would be whole; but a season in any case.
    steps = max(min(_PAST_STEPS, max(2, rows // (3 * segment))), math.ceil(season / segment))
    return Geometry(horizon, season, segment, steps * segment, levels, units)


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
