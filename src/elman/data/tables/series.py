"""A table as series in time order, one after another in the same arrays."""

from __future__ import annotations

import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from elman.data.options import ReadOptions
from elman.data.tables.frequency import Frequency
from elman.data.tables.reader import read_table
from elman.data.tables.reshape import COUNT, resampled, unpivoted, with_count
from elman.data.tables.roles import find_roles
from elman.data.tables.schema import Roles, Schema, is_flag
from elman.data.tables.table import Rows, Table, as_texts, group_rows, list_columns
from elman.data.tables.times import Times, read_times
from elman.errors import ElmanError
from elman.wording import counted

log = logging.getLogger("elman")
_MAX_ABSENT = 3_000_000  # rows; and at most ten for each that is present
_MAX_ZEROS = 30_000_000  # absent rows that stand for zero
_RESAMPLE = (
    "To join the rows of each period, pass --resample, such as 1d, with --aggregate mean, sum, last or count."
)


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


class SeriesTable(NamedTuple):
    """A table, with the role of each column and the place of each row."""

    table: Table
    schema: Schema
    line: Timeline

    def take(self, rows: Rows, source: str) -> SeriesTable:
        """These rows alone, under another name."""
        table = replace(self.table, source=source, times=self.line.times, trained=self.schema).take(rows)
        return SeriesTable(table, self.schema, order_rows(table, self.schema, self.line.frequency))

    def describe(self) -> list[str]:
        """What was read, for the user to check before training."""
        table, schema, line = self
        used = {*schema.time, *schema.id, *schema.targets, *schema.inputs, *schema.known}
        roles = {
            "time": self._describe_time(),
            "id": self._listed(schema.id),
            "target": self._listed(schema.targets),
            "inputs": self._listed(schema.inputs),
            "known": self._listed(schema.known),
            "not used": self._listed([name for name in table.names if name not in used]),
        }
        series = f" in {len(line.ids):,} series" if schema.id else ""
        after = ", after resampling" if table.options.resample else ""
        return [
            f"Read {counted(len(table), 'row')}{series} from {table.source}{after}.",
            *(f"  {role:<9}{text}" for role, text in roles.items() if text),
        ]

    def _describe_time(self) -> str:
        if not (times := self.line.times):
            return "none, so the rows are taken in their order"
        ends = times.values[[times.instants.argmin(), times.instants.argmax()]]
        first, last = (np.datetime_as_string(end, "auto") if times.dated else f"{end:.15g}" for end in ends)
        return (
            f"{list_columns(self.schema.time)}: a row each {self.line.frequency.noun}, from {first} to {last}"
        )

    def _listed(self, names: list[str]) -> str:
        categories = self.schema.categories
        counts = [f"{name!r:.60} has {len(categories[name])}" for name in names if name in categories]
        return list_columns(names) + (f" (categories: {', '.join(counts[:8])})" if counts else "")


def read_series(
    data: Any, options: ReadOptions, roles: Roles, one_target: bool, more_inputs: Sequence[str] = ()
) -> SeriesTable:
    """A table to train on. Without a target in `roles`, every column of numbers is one, unless `one_target`.

    `more_inputs` are those of --static, which join the inputs that are named or found.
    """
    table = read_table(data, options, [name for name in roles.names if name != "none"])
    wide = None if one_target else unpivoted(table, roles)
    table, roles = wide or (table, roles)
    if options.aggregate == "count":
        table, roles = with_count(table), roles._replace(target=roles.target or [COUNT])
    roles = find_roles(table, roles, one_target)
    more = [table.find(name, "--static") for name in more_inputs]
    if taken := {*more} & {*roles.target, *roles.known, *roles.time}:
        raise ElmanError(
            f"The column {min(taken)!r:.80} cannot be --static, since it is a target, known or the time."
        )
    roles = roles._replace(inputs=list(dict.fromkeys([*roles.inputs, *more])))
    schema = Schema.of(table, roles, "wide" if wide else "long")
    numbers = (
        name for name in schema.inputs + schema.known if table.is_numeric(name) and not is_flag(table, name)
    )
    return _in_order(table, schema, None, list(numbers))


def read_series_for(
    data: Any, options: ReadOptions, schema: Schema, frequency: Frequency, needed: list[str]
) -> SeriesTable:
    """A table for a trained model, under the names of training. It must have the `needed` columns."""
    table = read_table(data, options, needed if schema.has_header else (), trained=schema)
    if schema.layout == "wide" and (wide := unpivoted(table, Roles(time=schema.time))):
        table = wide[0]
    table = schema.align(with_count(table), needed)
    numbers = [name for name in schema.inputs + schema.known if name not in schema.categories]
    return _in_order(table, schema, frequency, numbers)


def _in_order(table: Table, schema: Schema, frequency: Frequency | None, numbers: list[str]) -> SeriesTable:
    if table.options.resample and not (schema.time and all(name in table.columns for name in schema.time)):
        raise ElmanError(f"--resample needs a column of times, but {table.source} has none. See --time.")
    if table.options.resample:
        times = read_times(table, schema.time, schema.date_format)
        table = resampled(table, Roles(schema.targets, id=schema.id, time=schema.time), times, numbers)
    line = order_rows(table, schema, frequency)
    if line.times and not frequency:
        schema = replace(schema, date_format=line.times.format)
    return SeriesTable(table, schema, line)


def order_rows(table: Table, schema: Schema, frequency: Frequency | None = None) -> Timeline:
    """Every row once. A table without the time's columns keeps its order, and its empty rows are gaps."""
    series, ids = group_rows(table, schema.id)
    if ids[0] != () and (blank := [number for number, key in enumerate(ids) if not any(key)]):
        raise ElmanError(
            f"{table.place(int((series == blank[0]).argmax()))}: the --id column {list_columns(schema.id)} is empty. "
            "Every row needs the id of its series."
        )
    dated = bool(schema.time) and all(name in table.columns for name in schema.time)
    times = read_times(table, schema.time, schema.date_format) if dated else None
    rows = np.lexsort((times.instants, series) if times else (series,))
    bounds = np.concatenate([[0], np.cumsum(np.bincount(series))])
    follows = np.diff(series[rows]) == 0
    if times is None:
        places = np.arange(len(rows)) + (0 if table.empty_rows is None else np.cumsum(table.empty_rows[rows]))
        ticks = (places - places[bounds[series[rows]]]).astype(np.float64)
        return Timeline(rows, bounds, ids, ticks, Frequency(), None)
    if (np.diff(rows)[follows] < 0).any():
        log.warning(f"The rows of {table.source} are not in time order, so they are sorted.")
    if frequency and (frequency.unit == "numbers") == times.dated:
        kind = "numbers" if times.dated else "dates"
        raise ElmanError(
            f"In training {schema.time[0]!r:.80} held {kind}, but in {table.source} it does not."
        )
    frequency = frequency or Frequency.of(times.take(rows), follows)
    return Timeline(rows, bounds, ids, frequency.ticks(times)[rows], frequency, times)


def steps_between(line: Timeline) -> Rows:
    """[N] how many steps each row comes after the one before: 0 repeats a time, and a series' first has 1."""
    return np.floor(_distances(line).clip(0, 1e12) + 0.5).astype(np.int64)


def _distances(line: Timeline) -> np.ndarray:
    steps = np.diff(line.ticks, prepend=0.0) / line.frequency.step
    steps[line.starts] = 1
    return steps


def with_finest_step(line: Timeline) -> Timeline:
    """For a table that leaves out its rows of zero, and whose usual gap may therefore be many steps."""
    gaps = np.delete(np.diff(line.ticks, prepend=0.0), line.starts)
    if not gaps.any() or (gaps % 1).any() or gaps.max() > 2**62:
        return line
    return replace(line, frequency=replace(line.frequency, step=float(np.gcd.reduce(gaps.astype(np.int64)))))


def evenly_spaced(line: Timeline, table: Table, zeros_until: float | None = None) -> Timeline:
    """With a place for each absent row. Exact copies of a row are left out, and no other row ever is.

    Where absent rows are zeros, any share of them is in order, and each series has them up to the tick `zeros_until`.
    """
    steps, noun = steps_between(line), line.frequency.noun
    if (off_grid := np.abs(_distances(line) - steps) > 0.3).mean() > 0.2:
        raise ElmanError(
            f"The times are not evenly spaced, as at {table.place(line.rows[off_grid.argmax()])}. {_RESAMPLE} "
            "To take the rows as evenly spaced, pass --time none."
        )
    if len(again := np.flatnonzero(steps == 0)):
        later, earlier = line.rows[again], line.rows[again - 1]
        differs = np.any(
            [as_texts(cells[later]) != as_texts(cells[earlier]) for cells in table.columns.values()], 0
        )
        if differs.any():
            raise ElmanError(
                f"Expected one row for each {noun}, but {differs.sum():,} of {len(steps):,} rows repeat one with other "
                f"values, as at {table.place(later[differs.argmax()])}. {_RESAMPLE} If these are several series, name "
                "the column that tells them apart with --id. If the time is in several columns, name all with --time."
            )
        log.warning(f"Left out {counted(len(again), 'duplicate row')}, as at {table.place(later[0])}.")
    inner, lasts, gaps = np.delete(steps, line.starts), line.bounds[1:] - 1, zeros_until is None
    tails = (
        (((zeros_until or 0) - line.ticks[lasts]) / line.frequency.step)
        .clip(0, 0 if gaps else 1e12)
        .astype(np.int64)
    )
    places = np.cumsum(steps) - 1 + (np.cumsum(tails) - tails).repeat(line.lengths)
    absent = places[-1] + 1 + tails[-1] - np.count_nonzero(steps)
    too_many = absent > 10 * len(steps) + 100 or (len(inner) > 3 and inner.min() > 1)
    if absent > (_MAX_ABSENT if gaps else _MAX_ZEROS) or (gaps and too_many):
        raise ElmanError(
            f"Expected a row for each {noun}, but {absent:,} are absent and only {len(steps):,} present. "
            f"The longest gap ends at {table.place(line.rows[steps.argmax()])}. Fix that time if it is wrong. "
            f"{_RESAMPLE} To take the rows as evenly spaced, train with --time none."
        )
    if gaps and absent > len(steps):
        log.warning(f"Most {noun}s have no row. To take the rows as evenly spaced, train with --time none.")
    rows = np.full(places[-1] + 1 + tails[-1], -1)
    rows[places[steps > 0]] = line.rows[steps > 0]
    ticks = np.interp(np.arange(len(rows)), places[steps > 0], line.ticks[steps > 0])
    for last, tail in zip(places[lasts][tails > 0], tails[tails > 0], strict=True):
        ticks[last : last + tail + 1] = ticks[last] + line.frequency.step * np.arange(tail + 1)
    return replace(line, rows=rows, bounds=np.append(places[line.starts], len(rows)), ticks=ticks)


def note_gaps(
    table: Table, line: Timeline, cells: dict[str, int], treatment: str, absent_too: bool = True
) -> None:
    """`cells` has the count of each column's empty cells, and `treatment` says what becomes of them."""
    found = []
    if empty := sum(cells.values()):
        where = list_columns([name for name, count in cells.items() if count], 8)
        found.append(f"{counted(empty, 'empty cell')} (in {where})")
    # They show as long steps or, once the line is evenly spaced, as places without a row.
    if absent := absent_too * int((steps_between(line) - 1).clip(0).sum() + (line.rows < 0).sum()):
        found.append(counted(absent, f"absent {line.frequency.noun}"))
    if found:
        log.warning(f"Found {' and '.join(found)} in {table.source}. {treatment}")


def filled(values: NDArray[Any]) -> NDArray[Any]:
    """[T, C] with each NaN replaced by the latest value above it."""
    latest = np.where(np.isnan(values), 0, np.arange(len(values))[:, None])
    return np.take_along_axis(values, np.maximum.accumulate(latest, 0), 0)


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
    """At most so many of them, chosen at random, since an even stride could always fall on the same hour."""
    if len(places) <= most:
        return places
    return np.sort(np.random.default_rng(0).choice(places, max(1, most), replace=False))
