"""What a forecaster reads and gives, as plain data, and how its sizes are chosen."""

from __future__ import annotations

import math
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

FUTURE_STEPS = 24  # at most, unless --window is shorter than the segment that this takes
MAX_HORIZON = 10_000
MAX_SEASONS = 4
CALENDAR_PARTS = ("day", "week", "month", "year")  # the cycles in which a row may be placed
_PAST_STEPS = 30
_MAX_NAMED_TARGETS = 64
_LARGEST_SIZE = 100_000  # rows; above any that training chooses


@dataclass(frozen=True)
class Geometry:
    """It is kept in the model file. Lengths are in rows. The defaults are what a file of format 1 means."""

    horizon: int
    season: int  # the shortest; 1 where there is none
    segment: int  # the rows of one step of the backbone
    lookback: int  # all the history that is read
    levels: list[float]  # the quantiles that the network gives, in order; 0.5 is one of them
    units: list[float]  # what each target is divided by; for 0, or without any, each history's own deviation
    widths: list[float] = field(default_factory=list)  # [knots x levels] stretch the distance from the median
    row_head: bool = False  # whether each future row is decoded from its own features, such as seasonal lags
    distant: int = 0  # the earliest rows of the history, which serve only as lags
    longer_seasons: list[int] = field(default_factory=list)
    calendar: list[str] = field(default_factory=list)  # of CALENDAR_PARTS
    static: list[int] = field(default_factory=list)  # the input features that describe a whole series
    peers: bool = False  # whether each target reads the others
    mean: bool = False  # whether the point forecast is the mean, which then follows the quantiles
    # For each target: whether it is modelled in logarithms; the least unit, if it is mostly zero; and the usual
    # change as a share of the level, which stands in for what a short history cannot show.
    proportional: list[bool] = field(default_factory=list)
    least_units: list[float] = field(default_factory=list)
    usual_changes: list[float] = field(default_factory=list)
    short_widths: list[float] = field(
        default_factory=list
    )  # item n stretches histories of under 4 ** (n + 1) rows

    @property
    def recent(self) -> int:
        """The rows that the backbone reads: a whole number of segments."""
        return self.lookback - self.distant

    @property
    def past_steps(self) -> int:
        return self.recent // self.segment

    @property
    def future_steps(self) -> int:
        return -(-self.horizon // self.segment)

    @property
    def outputs(self) -> int:
        """What the network gives for each row."""
        return len(self.levels) + self.mean

    @property
    def point(self) -> int:
        """Which of those is the point forecast."""
        return len(self.levels) if self.mean else self.levels.index(0.5)

    @property
    def seasons(self) -> list[int]:
        return [self.season, *self.longer_seasons]

    @property
    def periods(self) -> list[int]:
        """The seasons that fit in the history, as whole numbers of the first: a year of days is 52 weeks."""
        first, *longer = [season for season in self.seasons if season <= self.lookback] or [1]
        return [first, *sorted({season // first * first for season in longer} - {first})]

    @cached_property
    def stretch(self) -> np.ndarray:
        """[horizon, levels]: `widths` are at evenly spaced steps, and those between are interpolated."""
        widths = np.reshape(self.widths or [1.0] * len(self.levels), (-1, len(self.levels)))
        knots = np.linspace(0, self.horizon - 1, len(widths))
        return np.column_stack([np.interp(np.arange(self.horizon), knots, column) for column in widths.T])

    def traits(self, targets: int) -> np.ndarray:
        """[targets, 4 + named]: the unit, `proportional`, the least unit, the usual change and a one-hot code."""
        lists = (self.units, self.proportional, self.least_units, self.usual_changes)
        named = [np.eye(targets)] if 1 < targets <= _MAX_NAMED_TARGETS else []
        return np.column_stack([*(np.array(one or [0] * targets, float) for one in lists), *named])

    def is_sound(self, targets: int, inputs: int) -> bool:
        """Whether its parts fit together, as those from a damaged file need not."""
        sizes = (*self.seasons, self.segment, self.recent, self.lookback)
        each = (self.units, self.proportional, self.least_units, self.usual_changes)
        extras = (self.distant, self.longer_seasons, self.calendar, self.static, self.peers, self.mean)
        return (
            1 <= min(sizes) <= max(sizes) <= _LARGEST_SIZE
            and 1 <= self.horizon <= MAX_HORIZON
            and self.distant >= 0
            and self.recent % self.segment == 0
            and len(self.seasons) <= MAX_SEASONS
            and self.seasons == sorted({*self.seasons})
            and (self.row_head or not any(extras))
            and all(len(one) in (0, targets) for one in each)
            and self.calendar == [part for part in CALENDAR_PARTS if part in self.calendar]
            and self.static == sorted({at for at in self.static if 0 <= at < inputs})
            and 0.5 in self.levels
            and len(self.levels) <= 100
            and len(self.widths) % len(self.levels) == 0
            and len(self.short_widths) < 10
        )


def choose_sizes(
    horizon: int, seasons: list[int], rows: int, window: int | None, widest: int
) -> tuple[int, int, int]:
    """The segment, the rows that the backbone reads, and those that the seasonal lags need.

    `rows` is the usual length of a series' training part, and `window` the user's lookback. A season of more than
    `widest` rows is cut into parts.
    """
    season = seasons[0]
    if season == 1:
        segment = max(1, min(horizon // 2, 24, rows // 20))
    else:
        parts = math.ceil(season / widest)
        even_parts = (count for count in range(parts, 2 * parts) if season % count == 0)
        segment = math.ceil(season / next(even_parts, parts))
    segment *= math.ceil(horizon / segment / FUTURE_STEPS)
    if window:
        segment = min(segment, window)
        recent = math.ceil(window / segment) * segment
        return segment, recent, recent
    # A third of a series at most, or few windows would be whole; but a season in any case.
    steps = max(min(_PAST_STEPS, max(2, rows // (3 * segment))), math.ceil(season / segment))
    # Up to three of the longest season, and a little more to compare the latest rows with theirs.
    lagged = seasons[-1] * min(3, max(1, rows // (2 * seasons[-1]))) + latest_rows(season)
    return segment, steps * segment, max(steps * segment, lagged)


def latest_rows(season: int) -> int:
    """How many rows show a series' present level."""
    return season if 4 <= season <= 48 else 4
