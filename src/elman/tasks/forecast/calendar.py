"""Where a row stands in its day, its week, its month and its year."""

from __future__ import annotations

from typing import Any

import numpy as np

from elman.data.tables import Frequency, Timeline, Times
from elman.tasks.forecast.arrays import Arrays

# An exported model takes these too. Weekdays count from 0 on Monday, and days of the month and the year from 1.
FIELDS = ("hour", "weekday", "day", "days_in_month", "day_of_year")
_HARMONICS = 4


def clock_of(times: Times) -> np.ndarray:
    """Times as the clock on the wall showed them, in microseconds."""
    return times.values.astype("M8[us]").astype(np.int64).astype(np.float64)


def later(frequency: Frequency, clock: np.ndarray, steps: np.ndarray) -> np.ndarray:
    """The clock so many steps later, both being broadcast. NaN stays NaN."""
    times = Times(np.nan_to_num(clock).astype(np.int64).astype("M8[us]"))
    return clock_of(Times(frequency.later(times, steps))) + 0 * clock


def latest_present(line: Timeline) -> np.ndarray:
    """[N] each place, or the last before it whose row is not absent."""
    return np.maximum.accumulate(np.where(line.rows >= 0, np.arange(len(line.rows)), 0))


def clock_by_place(line: Timeline) -> np.ndarray:
    """[N], with that of an absent row worked out from the last that is present."""
    assert line.times
    places, latest = np.arange(len(line.rows)), latest_present(line)
    clock, absent = clock_of(line.times)[line.rows[latest]], line.rows < 0
    clock[absent] = later(line.frequency, clock[absent], (places - latest)[absent])
    return clock


def calendar_fields(clock: np.ndarray) -> np.ndarray:
    """[B, fields, T] for times [B, T]. They are NaN where the time is."""
    times = np.nan_to_num(clock).astype(np.int64).astype("M8[us]")
    days, months, years = (times.astype(f"M8[{unit}]") for unit in "DMY")
    counts = (days - months + 1, (months + 1).astype("M8[D]") - months, days - years + 1)
    fields = [(times - days) / np.timedelta64(1, "h"), (days.astype(np.int64) + 3) % 7]
    return np.stack(fields + [one.astype(np.int64) for one in counts], 1) + 0 * clock[:, None]


def calendar_features(xp: Arrays, parts: list[str], fields: Any) -> list[Any]:
    """[n, T] each, from the fields [fields, T]. They are zero where the time is not known."""
    hour, weekday, day, days, day_of_year = (fields[..., at : at + 1, :] for at in range(len(FIELDS)))

    def one_hot(values: Any, first: int, stop: int) -> Any:
        return values == xp.constant(np.arange(first, stop)[:, None])

    def waves(turns: Any) -> list[Any]:
        angles = turns * xp.constant(2 * np.pi * np.arange(1, _HARMONICS + 1)[:, None])
        return [xp.where(turns == turns, wave(angles), 0) for wave in (xp.sin, xp.cos)]

    features = waves(hour / 24) if "day" in parts else []
    features += [one_hot(weekday, 0, 7)] if "week" in parts else []
    features += [one_hot(day, 1, 32), one_hot(days - day, 0, 3)] if "month" in parts else []
    return features + (waves(day_of_year / 365.25) if "year" in parts else [])
