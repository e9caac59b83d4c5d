"""The rows of a table as series in time order, one after another in the same arrays."""

from __future__ import annotations

import logging
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from elman.data.columns import Columns
from elman.data.frequency import Frequency
from elman.data.roles import group_rows
from elman.data.table import Table
from elman.data.table_times import Times, read_times
from elman.errors import ElmanError
from elman.wording import counted

log = logging.getLogger("elman")
Rows = NDArray[np.int64]
_MAX_ABSENT = 3_000_000  # rows; and at most ten for each that is present


@dataclass(frozen=True, eq=False)
class Timeline:
    """Where each of a table's rows belongs."""

    rows: Rows  # [N] the table's row at each place, or -1 where it is absent
    bounds: Rows  # [S + 1] series s has the places from bounds[s] to bounds[s + 1]
    ids: list[tuple[str, ...]]
    ticks: NDArray[np.float64]  # [N] in the frequency's unit
    frequency: Frequency
    times: Times | None  # by the table's rows

    @property
    def starts(self) -> Rows:
        return self.bounds[:-1]

    @property
    def lengths(self) -> Rows:
        return np.diff(self.bounds)

    def series_of(self, places: Rows) -> Rows:
        return np.searchsorted(self.bounds, places, "right") - 1

    def name(self, series: int) -> str:
        return repr(", ".join(self.ids[series]))[:80] if self.ids[series] else "the series"

    def arrange(self, values: NDArray[Any]) -> NDArray[Any]:
        """A table's values [rows, C] by place, with NaN where a row is absent."""
        arranged = values[self.rows]
        arranged[self.rows < 0] = np.nan
        return arranged

    def fill(self, values: NDArray[Any], otherwise: NDArray[Any]) -> NDArray[Any]:
        """In place, each NaN takes its series' latest value. Before the first there is only `otherwise` [C]."""
        for at in np.flatnonzero(np.isnan(values).any(0)):
            column = values[:, at]
            column[self.starts] = np.where(np.isnan(column[self.starts]), otherwise[at], column[self.starts])
            column[:] = filled(column[:, None])[:, 0]
        return values


def filled(values: NDArray[Any]) -> NDArray[Any]:
    """[T, C] with each NaN replaced by the latest value above it."""
    latest = np.where(np.isnan(values), 0, np.arange(len(values))[:, None])
    return np.take_along_axis(values, np.maximum.accumulate(latest, 0), 0)


def order_rows(
    table: Table, columns: Columns, date_format: str | None = None, frequency: Frequency | None = None
) -> Timeline:
    """Every row once. A table without the time's columns keeps its order."""
    series, ids = group_rows(table, columns.id)
    dated = bool(columns.time) and all(name in table.columns for name in columns.time)
    times = read_times(table, columns.time, date_format, columns.date_format) if dated else None
    rows = np.lexsort((times.instants, series) if times else (series,))
    bounds = np.concatenate([[0], np.cumsum(np.bincount(series))])
    follows = np.diff(series[rows]) == 0
    if times is None:
        ticks = np.arange(len(rows), dtype=np.float64) - bounds[series[rows]]
        return Timeline(rows, bounds, ids, ticks, Frequency(), None)
    if (np.diff(rows)[follows] < 0).any():
        log.warning(f"The rows of {table.source} are not in time order, so they are sorted.")
    if frequency and (frequency.unit == "numbers") != (times.values.dtype.kind == "f"):
        kind = "numbers" if frequency.unit == "numbers" else "dates"
        raise ElmanError(
            f"In training {columns.time[0]!r:.80} held {kind}, but in {table.source} it does not."
        )
    frequency = frequency or Frequency.of(times.take(rows), follows)
    return Timeline(rows, bounds, ids, frequency.ticks(times)[rows], frequency, times)


def steps_between(line: Timeline) -> Rows:
    """[N] how many steps each row comes after the one before: 0 repeats a time, and a series' first has 1."""
    steps = np.diff(line.ticks, prepend=0.0) / line.frequency.step
    steps[line.starts] = 1
    return np.floor(steps.clip(0, 1e12) + 0.5).astype(np.int64)


def evenly_spaced(line: Timeline, table: Table) -> Timeline:
    """With a place for each absent row, and only the first row of each time."""
    steps, noun = steps_between(line), line.frequency.noun
    if repeats := int((steps == 0).sum()):
        first = table.place(line.rows[(steps == 0).argmax()])
        if repeats > max(2, 0.3 * len(steps)) and not _are_copies(table, line.rows, steps):
            raise ElmanError(
                f"Expected one row for each {noun}, but {repeats:,} of {len(steps):,} rows repeat one, as at "
                f"{first}. If these are several series, name the column that tells them apart with --id. "
                "If the time is spread over several columns, name them all with --time."
            )
        log.warning(f"Left out {counted(repeats, 'row')} with a duplicate time, as at {first}.")
    places = np.cumsum(steps) - 1
    absent = places[-1] + 1 - np.count_nonzero(steps)
    inner = np.delete(steps, line.starts)
    if absent > min(_MAX_ABSENT, 10 * len(steps) + 100) or (len(inner) > 3 and inner.min() > 1):
        raise ElmanError(
            f"Expected a row for each {noun}, but {absent:,} are absent and only {len(steps):,} present. "
            f"The longest gap ends at {table.place(line.rows[steps.argmax()])}. Mend that time, or resample "
            "the table. To take the rows as evenly spaced, train with --time none."
        )
    if absent > len(steps):
        log.warning(
            f"Most {noun}s have no row. If those are times of closing, train with --time none, which takes the "
            "rows as evenly spaced."
        )
    rows = np.full(places[-1] + 1, -1)
    rows[places[steps > 0]] = line.rows[steps > 0]
    ticks = np.interp(np.arange(len(rows)), places[steps > 0], line.ticks[steps > 0])
    return replace(line, rows=rows, bounds=np.append(places[line.starts], len(rows)), ticks=ticks)


def mean_and_scale(
    values: NDArray[Any], rows: Rows | slice, constant: float = 1.0
) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """Of each column over these rows, without its NaNs. A column that never moves has the scale `constant`."""
    mean, scale = np.zeros(values.shape[1]), np.full(values.shape[1], constant)
    for at in range(values.shape[1]):
        column = values[rows, at].astype(np.float64)
        if len(column := column[~np.isnan(column)]):
            mean[at], scale[at] = column.mean(), column.std() if np.ptp(column) else constant
    return mean, scale


def thinned(places: Rows, most: int) -> Rows:
    """At random, since an even stride could always fall on the same hour."""
    if len(places) <= most:
        return places
    return np.sort(np.random.default_rng(0).choice(places, max(1, most), replace=False))


def _are_copies(table: Table, rows: Rows, steps: Rows) -> bool:
    """Whether each row that repeats a time repeats the whole row before it, as when exports overlap."""
    again = np.flatnonzero(steps == 0)
    return all(
        (table.texts(name)[rows[again]] == table.texts(name)[rows[again - 1]]).all() for name in table.names
    )
