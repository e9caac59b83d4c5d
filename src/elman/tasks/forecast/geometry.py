"""The shape of a forecaster's window, and how it is chosen. The network reads a segment of rows at each step."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

FUTURE_STEPS = 24  # at most, unless --window is shorter than the segment that this takes
MAX_FLAT = 1000  # numbers that ridge reads of the other columns
_PAST_STEPS = 30
_WIDEST_SEGMENT = 64  # a longer season is cut into parts
_MAX_NAMED_TARGETS = 64


@dataclass(frozen=True)
class Geometry:
    """Plain data, kept in the model file. Lengths are in rows."""

    horizon: int
    season: int  # 1 where there is none
    segment: int
    lookback: int  # a whole number of segments
    levels: list[float]  # the quantiles that the network gives, in order; 0.5 is one of them
    units: list[float]  # what each target is divided by; if there are none, it is each history's own spread
    widths: list[float] = field(default_factory=list)  # stretch each level's distance from the median

    @property
    def past_steps(self) -> int:
        return self.lookback // self.segment

    @property
    def future_steps(self) -> int:
        return -(-self.horizon // self.segment)

    def step_width(self, targets: int, inputs: int, known: int) -> int:
        """D of `Windows.steps`, for rows with so many numbers of each kind."""
        return self.segment * (1 + inputs + known) + 1 + self.future_steps + named_targets(targets)

    def flat_width(self, inputs: int, known: int) -> int:
        """D of `Windows.flat`."""
        return self.lookback + min(MAX_FLAT, self.segment * inputs + (self.horizon + 1) * known)


def named_targets(targets: int) -> int:
    """How many marks tell the network which target it reads. With very many targets, it is not told."""
    return targets if 1 < targets <= _MAX_NAMED_TARGETS else 0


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
        even_parts = (count for count in range(parts, 2 * parts) if season % count == 0)
        segment = math.ceil(season / next(even_parts, parts))
    segment *= math.ceil(horizon / segment / FUTURE_STEPS)
    if window:
        segment = min(segment, window)
        return Geometry(horizon, season, segment, math.ceil(window / segment) * segment, levels, units)
    # A third of a series at most, or few windows would be whole; but a season in any case.
    steps = max(min(_PAST_STEPS, max(2, rows // (3 * segment))), math.ceil(season / segment))
    return Geometry(horizon, season, segment, steps * segment, levels, units)
