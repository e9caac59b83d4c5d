"""Tables that need another shape to be series: those with a column for each time, and logs with uneven times."""

from __future__ import annotations

import re
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from elman.data.ragged import places_between
from elman.data.tables.layout import is_summary, periods_in
from elman.data.tables.schema import Roles
from elman.data.tables.table import TEXT, Rows, Table, group_rows
from elman.data.tables.times import DAY, Times, looks_like_times
from elman.errors import ElmanError

COUNT = "count"  # the column that `--aggregate count` makes
_MAX_PERIODS = 3_000_000  # that are added, to be zero
_MIN_NUMBERED = 20  # fewer columns such as x1, x2... are more likely sensors than times
_UNITS = {"ms": 1e3, "s": 1e6, "min": 60e6, "h": 3600e6, "d": DAY, "w": 7 * DAY, "mo": 1, "q": 3, "y": 12}


def unpivoted(table: Table, roles: Roles) -> tuple[Table, Roles] | None:
    """A table with a row for each series and a column for each time, as one with a row for each value.

    None for any other table.
    """
    steps = _time_columns(table)
    if (
        not steps
        or any(table.get(name) for name in roles.time)
        or any(name in steps for name in roles.target)
    ):
        return None
    others = {
        name: cells for name, cells in table.columns.items() if name not in steps and not is_summary(name)
    }
    if any(looks_like_times(table, name) for name in others):
        return None
    distinct = (name for name in others if len(group_rows(table, [name])[1]) == len(table))
    ids = list(roles.id) or [name for name in [next(distinct, None)] if name] or list(others)
    if not ids:
        ids, others = ["row"], {"row": np.arange(1, len(table) + 1).astype(TEXT)}
    time, value = (name + "_" * (name in others) for name in ("time", "value"))
    rows = np.arange(len(table)).repeat(len(steps))
    columns = {name: cells[rows] for name, cells in others.items()}
    columns[time] = np.tile(np.array(list(steps.values()), TEXT), len(table))
    columns[value] = np.column_stack([table.texts(name) for name in steps]).ravel()
    long = replace(table, columns=columns, lines=table.lines[rows], empty_rows=None)
    return long, roles._replace(target=roles.target or [value], id=ids, time=[time])


def _time_columns(table: Table) -> dict[str, str]:
    """The time of each column that is named after one, or numbered as in d_1, d_2... beside the rows' names."""
    if not table.has_header:
        return {}
    if periods := periods_in(table.names):
        return {name: name for name in periods}
    found = [match for name in table.names if (match := re.fullmatch(r"(\D*)([0-9]+)", name))]
    named = next(iter(table.columns))
    found = [match for match in found if match[0] != named]
    if len(found) < _MIN_NUMBERED or len({match[1] for match in found}) > 1 or table.is_numeric(named):
        return {}
    return {match[0]: match[2] for match in found} if len(group_rows(table, [named])[1]) == len(table) else {}


def with_count(table: Table) -> Table:
    """With a column that counts the rows, if `--aggregate count` asks for one."""
    if table.options.aggregate != "count" or table.get(COUNT):
        return table
    return replace(table, columns=table.columns | {COUNT: np.ones(len(table))})


def resampled(table: Table, roles: Roles, times: Times, numeric: list[str]) -> Table:
    """A row for each series and period of `--resample`, which holds its time.

    Targets are joined as `--aggregate` says, and the other `numeric` columns are averaged. The rest keep their last
    cell. A period without rows sums and counts to zero.
    """
    import pandas as pd

    how, series = table.options.aggregate, group_rows(table, roles.id)[0]
    periods, starts = _periods(table, times)
    order = np.lexsort((times.instants, series))
    targets = [name for name in roles.target if name in table.columns]
    values = {name: table.numbers(name)[order] for name in dict.fromkeys(targets + numeric)}
    groups = pd.DataFrame(values).groupby([series[order], periods[order]])
    lasts = pd.Series(order).groupby([series[order], periods[order]]).last()
    joined = groups.last() if how == "last" else groups.mean()
    if how in ("sum", "count"):
        joined[targets] = groups[targets].agg(how).where(groups[targets].count() > 0)
        grid = _every_period(joined[targets].dropna(how="all").index, table)
        added = grid.difference(lasts.index)
        lasts = lasts.reindex(lasts.index.union(added)).ffill().astype(np.int64)
        joined = joined.reindex(lasts.index)
        joined.loc[added, targets] = 0
    part = table.take(lasts.to_numpy())
    columns = part.columns | {name: joined[name].to_numpy(np.float64) for name in values}
    begins = starts(lasts.index.get_level_values(1).to_numpy())
    columns[roles.time[0]] = pd.Index(begins.values).astype(str).to_numpy(object).astype(TEXT)
    # The codes of missing values have been applied, and a sum may come to one by chance.
    return replace(part, columns=columns, times=begins, options=replace(table.options, missing=[]))


def _periods(table: Table, times: Times) -> tuple[Rows, Callable[[Rows], Times]]:
    """The number of each row's period, and a function from such numbers to the times at which they start."""
    count, unit = table.options.period
    if bool(unit) != times.dated:
        has, like = ("dates", "a period such as 1h") if times.dated else ("plain numbers", "a plain number")
        more = "" if times.dated else ", or pass --date-format unix or excel"
        raise ElmanError(f"The times of {table.source} are {has}. Give --resample {like}{more}.")
    if not unit:
        return np.floor(times.values / count + 1e-9).astype(np.int64), lambda periods: Times(periods * count)
    size, monthly = max(1, round(count * _UNITS[unit])), unit in ("mo", "q", "y")
    offset = None if times.offsets is None else times.offsets[times.instants.argmax()]
    # Weeks start on Monday.
    kind, origin = ("M8[M]", 0) if monthly else ("M8[us]", int(4 * DAY) * (unit == "w"))
    # Hours are counted in UTC, and days on the wall clock.
    in_utc = not monthly and size < DAY
    ticks = (times.instants + 60e6 * (offset or 0) if in_utc else times.values.astype(kind)).astype(np.int64)

    def starts(periods: Rows) -> Times:
        values = (periods * size + origin).astype(kind).astype("M8[us]")
        return times._replace(values=values, offsets=None if offset is None else np.full(len(values), offset))

    return (ticks - origin) // size, starts


def _every_period(index: Any, table: Table) -> Any:
    """Of each series in a MultiIndex of (series, period), from its first to its last."""
    import pandas as pd

    spans = index.to_frame(index=False).groupby(0)[1].agg(["min", "max"])
    firsts, stops = spans["min"].to_numpy(), spans["max"].to_numpy() + 1
    if (stops - firsts).sum() > _MAX_PERIODS + len(index):
        raise ElmanError(
            f"--resample {table.options.resample} would add over {_MAX_PERIODS:,} empty periods to {table.source}. "
            "Give a longer period."
        )
    return pd.MultiIndex.from_arrays([spans.index.repeat(stops - firsts), places_between(firsts, stops)])
