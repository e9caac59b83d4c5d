"""Finds the season of the training rows."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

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
