"""How often a series has a row, and so which rows are absent and what the next times are."""

from __future__ import annotations

from dataclasses import dataclass
from datetime import timedelta, timezone
from typing import Any

import numpy as np

from elman.data.table_times import Times

_DAY = 86_400e6  # microseconds
_WEEK = "1111111"
_CLOCK_UNITS = (("hour", 3600e6), ("minute", 60e6), ("second", 1e6), ("millisecond", 1e3), ("microsecond", 1))


@dataclass(frozen=True)
class Frequency:
    """A row every `step` ticks. A tick is a month, an open day, a microsecond, or 1 where times are numbers."""

    unit: str = "numbers"  # or "months", "days", "clock"
    step: float = 1.0
    week: str = _WEEK  # the days that count, from Monday
    day: int = 1  # of the month; 31 is its last

    @classmethod
    def of(cls, times: Times, follows: np.ndarray) -> Frequency:
        """`times` are in order. `follows` [N - 1] is true where a row is of the same series as the one before."""

        def fitted(unit: str, **more: Any) -> Frequency:
            gaps = np.diff(cls(unit, **more).ticks(times))[follows]
            return cls(unit, _usual_gap(gaps[gaps > 0], whole=unit != "numbers"), **more)

        if times.values.dtype.kind == "f":
            return fitted("numbers")
        clock = fitted("clock")
        if 1 < clock.step < 0.9 * _DAY:  # it is 1 where no two rows give a gap
            return clock
        days, months = times.values.astype("M8[D]"), times.values.astype("M8[M]")
        gaps = np.diff(days).astype(np.int64)[follows]
        in_month = (days - months).astype(np.int64) + 1
        ends = (days + 1).astype("M8[M]") != months
        same_day = ends.all() or (ends | (in_month == in_month.max())).all()
        if clock.step > 27 * _DAY and (same_day or ((gaps % 7).any() and np.ptp(gaps))):
            return fitted("months", day=31 if ends.all() else int(np.bincount(in_month).argmax()))
        present = np.bincount((days.astype(np.int64) + 3) % 7, minlength=7) > 0
        week = "".join("01"[int(open_)] for open_ in present)
        if clock.step < 1.5 * _DAY and week in ("1111100", "1111110", "1111001", "1111011"):
            first, last = days.min(), days.max()
            if np.busday_count(first, last, week) < (last - first).astype(np.int64):  # a day off was passed
                return fitted("days", week=week)
        return fitted("days")

    def ticks(self, times: Times) -> np.ndarray:
        if self.unit == "months":
            return times.values.astype("M8[M]").astype(np.float64)
        if self.unit == "days":
            days = times.values.astype("M8[D]")
            return np.busday_count(np.datetime64(0, "D"), days, self.week).astype(np.float64)
        return times.instants

    def around(self, time: Times, steps: np.ndarray) -> Any:
        """The times so many steps after one time, as a pandas index in that time's zone."""
        import pandas as pd

        start = time.values[0]
        if self.unit == "numbers":
            numbers = (start + steps * self.step).round(12)
            return pd.Index(numbers.astype(np.int64) if (numbers % 1 == 0).all() else numbers)
        ticks, day = (steps * self.step).astype(np.int64), start.astype("M8[D]")
        if self.unit == "months":
            months = start.astype("M8[M]") + ticks
            days = np.minimum(months.astype("M8[D]") + (self.day - 1), (months + 1).astype("M8[D]") - 1)
            values = days + (start - day)
        elif self.unit == "days":
            values = np.busday_offset(day, ticks, "backward", self.week) + (start - day)
        else:
            values = start + ticks.astype("m8[us]")
        zone = None if time.offsets is None else timezone(timedelta(minutes=float(time.offsets[0])))
        return pd.DatetimeIndex(values, tz=None).tz_localize(zone)

    @property
    def seasons(self) -> list[int]:
        """The rows in a day, a week or a year, where that is a whole number above one."""
        open_days = self.week.count("1")
        spans: dict[str, list[float]] = {
            "clock": [_DAY, 7 * _DAY],
            "days": [open_days, round(365.25 * open_days / 7 / self.step) * self.step],
            "months": [12],
        }
        rows = [span / self.step for span in spans.get(self.unit, [])]
        return [round(count) for count in rows if count > 1 and abs(count - round(count)) < 1e-6]

    @property
    def noun(self) -> str:
        """What one step is called, such as "day" or "15-minute step"."""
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
