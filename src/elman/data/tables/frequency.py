"""How often a series has a row, and so which rows are absent and what the next times are."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from datetime import timedelta, timezone
from itertools import pairwise
from typing import Any

import numpy as np

from elman.data.tables.times import DAY, Times

_WEEK = "1111111"
_WORKING_WEEKS = ("1111100", "1111110", "1111001", "1111011")
_CLOCK_UNITS = (("hour", 3600e6), ("minute", 60e6), ("second", 1e6), ("millisecond", 1e3), ("microsecond", 1))
_MILLENNIUM = {"months": 12e3, "days": 366e3, "clock": 366e3 * DAY}  # in each unit


@dataclass(frozen=True)
class Frequency:
    """A row every `step` ticks.

    A tick is a month, an open day, a microsecond, or 1 where times are numbers. With `slots`, it is one of those.
    """

    unit: str = "numbers"  # or "months", "days", "clock"
    step: float = 1.0
    week: str = _WEEK  # the days that count, from Monday
    day: int = 1  # of the month; 31 is its last
    # Where a month or a day has several rows: the days of the month, or the opening hours in microseconds.
    slots: list[int] = field(default_factory=list)

    @classmethod
    def of(cls, times: Times, follows: np.ndarray) -> Frequency:
        """`times` are in order. `follows` [N - 1] is true where a row is of the same series as the one before."""

        def gaps(frequency: Frequency) -> np.ndarray:
            found = np.diff(frequency.ticks(times))[follows]
            return found[found > 0]

        def fitted(unit: str, **more: Any) -> Frequency:
            return cls(unit, _usual_gap(gaps(cls(unit, **more)), whole=unit != "numbers"), **more)

        def fills(frequency: Frequency) -> bool:
            """Whether most of its ticks have a row."""
            found = gaps(frequency)
            return len(found) >= 0.7 * found.sum() > 0

        if not times.dated:
            return fitted("numbers")
        clock = fitted("clock")
        days, months = times.values.astype("M8[D]"), times.values.astype("M8[M]")
        week = _open_days(days)
        if 1 < clock.step < 0.9 * DAY:  # it is 1 where no two rows give a gap
            hours = np.unique(times.values - days).astype(np.int64)
            closes = len(hours) < DAY / clock.step or week != _WEEK
            on_grid = not ((hours - hours[0]) % clock.step).any() and DAY % clock.step == 0
            opening = cls("days", week=week, slots=hours.tolist())
            return opening if closes and on_grid and len(np.unique(days)) > 2 and fills(opening) else clock
        spans = np.diff(days).astype(np.int64)[follows]
        in_month = (days - months).astype(np.int64) + 1
        ends = (days + 1).astype("M8[M]") != months
        fixed = np.unique(in_month[~ends]).tolist()
        fixed += [31] * bool((in_month[ends] > max(fixed, default=0)).any())
        uneven = bool((spans % 7).any() and np.ptp(spans))
        if clock.step > 27 * DAY and (len(fixed) == 1 or uneven):
            return fitted("months", day=31 if ends.all() else int(np.bincount(in_month).argmax()))
        monthly = cls("months", slots=fixed)
        if uneven and 1 < len(fixed) <= min(10, len(np.unique(days)) / 2) and fills(monthly):
            return monthly
        weekdays = cls("days", week=week)
        closed = week in _WORKING_WEEKS or (week.count("1") > 1 and fills(weekdays))
        return fitted("days", week=week) if closed and clock.step < 7 * DAY else fitted("days")

    def is_sound(self) -> bool:
        """Whether it is one that a table can have, as one from a damaged file need not be."""
        if self.unit == "numbers":
            step = 1e-100 < self.step < 1e100
        else:
            step = 1 <= self.step <= _MILLENNIUM.get(self.unit, 0) and self.step % 1 == 0
        bounds = {"months": (0, 32), "days": (-1, DAY)}.get(self.unit, (0, 1))
        slots = all(earlier < later for earlier, later in pairwise([bounds[0], *self.slots, bounds[1]]))
        week = len(self.week) == 7 and "1" in self.week and set(self.week) <= {"0", "1"}
        return step and slots and week and 1 <= self.day <= 31

    def ticks(self, times: Times) -> np.ndarray:
        if self.unit not in ("months", "days"):
            return times.instants
        days = times.values.astype("M8[D]")
        if self.unit == "months":
            months = times.values.astype("M8[M]")
            periods, within = months.astype(np.int64), (days - months).astype(np.int64) + 1
        else:
            periods = np.busday_count(np.datetime64(0, "D"), days, self.week)
            within = (times.values - days).astype(np.int64)
        return (periods * self._per_period + np.searchsorted(self.slots, within)).astype(np.float64)

    def around(self, time: Times, steps: np.ndarray) -> Any:
        """The times so many steps after one time, as a pandas index in that time's zone."""
        import pandas as pd

        start = time.values[0]
        if self.unit == "numbers":
            numbers = (start + steps * self.step).round(12)
            return pd.Index(numbers.astype(np.int64) if (numbers % 1 == 0).all() else numbers)
        offset = None if time.offsets is None else timezone(timedelta(minutes=float(time.offsets[0])))
        if self.unit == "clock":
            index = pd.DatetimeIndex(self.later(time, steps)).tz_localize(offset)
            return index.tz_convert(time.zone) if time.zone else index
        summer = np.ones(len(steps), bool)  # of an hour that comes twice, the first
        return pd.DatetimeIndex(self.later(time, steps)).tz_localize(
            time.zone or offset, summer, "shift_forward"
        )

    def later(self, times: Times, steps: np.ndarray) -> np.ndarray:
        """What the clock shows so many steps after these dates, if it is not changed. The two are broadcast."""
        ticks, clock = (steps * self.step).astype(np.int64), times.values - times.values.astype("M8[D]")
        if self.unit == "clock":
            return times.values + ticks.astype("m8[us]")
        periods, slots = np.divmod(self.ticks(times).astype(np.int64) + ticks, self._per_period)
        if self.unit == "months":
            months, day = periods.astype("M8[M]"), np.array(self.slots or [self.day])[slots]
            days = np.minimum(months.astype("M8[D]") + (day - 1), (months + 1).astype("M8[D]") - 1)
        else:
            days = np.busday_offset(np.datetime64(0, "D"), periods, "forward", self.week)
            clock = np.array(self.slots, "m8[us]")[slots] if self.slots else clock
        return days + clock

    @property
    def seasons(self) -> list[int]:
        """The rows in a day, a week or a year, where that is a whole number above one."""
        open_days, slots = self.week.count("1"), self._per_period
        year = round(365.25 * open_days / 7 / self.step) * self.step
        spans: dict[str, list[float]] = {
            "clock": [DAY, 7 * DAY],
            "days": [slots, slots * open_days] if self.slots else [open_days, year],
            "months": [12 * slots, slots],
        }
        rows = [span / self.step for span in spans.get(self.unit, [])]
        return [round(count) for count in rows if count > 1 and abs(count - round(count)) < 1e-6]

    @property
    def noun(self) -> str:
        """What one step is called, such as "day" or "15-minute step"."""
        if self.slots and self.unit == "months":
            return "half-month" if len(self.slots) == 2 else "fixed day"
        if self.slots:
            return (
                "open "
                + replace(self, unit="clock", step=np.diff(self.slots).min(initial=int(DAY)), slots=[]).noun
            )
        if self.unit == "clock":
            name, size = next(unit for unit in _CLOCK_UNITS if self.step % unit[1] == 0)
        elif self.unit == "days":
            name, size = "day" if self.week == _WEEK else "weekday", 1
        elif self.unit == "months":
            name, size = "month", 1
        else:
            return "step"
        named = {("day", 7): "week", ("month", 3): "quarter", ("month", 12): "year", (name, 1): name}
        return named.get((name, round(self.step / size)), f"{self.step / size:g}-{name} step")

    @property
    def _per_period(self) -> int:
        return len(self.slots) or 1


def _open_days(days: np.ndarray) -> str:
    """The days of the week that have rows, once the others have been passed often enough to count as closed."""
    present = np.bincount((days.astype(np.int64) + 3) % 7, minlength=7) > 0
    week, span = "".join("01"[int(one)] for one in present), int(np.ptp(days).astype(np.int64))
    passed = np.busday_count(days.min(), days.max(), week) < span
    return week if passed and (week in _WORKING_WEEKS or span >= 14) else _WEEK


def _usual_gap(gaps: np.ndarray, whole: bool) -> float:
    """The shortest common gap. Where a clock jitters none is common, and it is the median to two digits."""
    if not len(gaps):
        return 1.0
    distinct, counts = np.unique(gaps if whole else gaps.round(9), return_counts=True)
    common = (counts >= 0.2 * len(gaps)) & (distinct > 0)
    usual = distinct[counts.argmax()]
    # A gap that is only a little short of the commonest is jitter too.
    if len(shorter := distinct[common & ((distinct == usual) | (distinct < 0.6 * usual))]):
        return float(shorter[0])
    median = float(np.median(gaps))
    return max(1.0, round(float(f"{median:.2g}"))) if whole else float(f"{median:.2g}")
