"""Reads a table of series for training or for a trained model, and says what it found."""

from __future__ import annotations

import logging
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from elman.data.columns import Columns
from elman.data.roles import find_roles
from elman.data.series import Timeline, order_rows, steps_between
from elman.data.table import Table, list_columns
from elman.data.table_reader import read_table
from elman.training.options import TableOptions
from elman.wording import counted

log = logging.getLogger("elman")


class Reading(NamedTuple):
    """A table to train on."""

    table: Table
    columns: Columns
    line: Timeline
    whole_series: bool | None = None  # whether a fold holds out whole series. None leaves it to the task


def read_for_training(data: Any, options: TableOptions, one_target: bool) -> Reading:
    given = {name: getattr(options, name, ()) for name in ("target", "inputs", "known", "id", "time")}
    names = [name for option, names in given.items() for name in names if (option, name) != ("time", "none")]
    table = read_table(data, options.encoding, header=options.header, names=names, decimal=options.decimal)
    columns = find_roles(table, given, one_target)
    line = order_rows(table, columns, options.date_format)
    return Reading(table, replace(columns, date_format=line.times.format if line.times else None), line)


def read_for_model(
    data: Any, encoding: str, columns: Columns, needed: list[str], decimal: str | None
) -> Table:
    table = read_table(data, encoding, names=needed if columns.has_header else (), decimal=decimal)
    if not (decimal or table.usual_decimal):  # the file does not show its mark, so it is as in training
        table = replace(table, decimal=columns.decimal)
    return columns.align(table, needed)


def note_gaps(table: Table, line: Timeline, cells: dict[str, int], treatment: str) -> None:
    """`cells` has the count of each column's empty cells."""
    found = []
    if empty := sum(cells.values()):
        where = list_columns([name for name, count in cells.items() if count], 8)
        found.append(f"{counted(empty, 'empty cell')} (in {where})")
    # They show as long steps or, once the line is evenly spaced, as places without a row.
    if absent := int((steps_between(line) - 1).clip(0).sum() + (line.rows < 0).sum()):
        found.append(counted(absent, f"absent {line.frequency.noun}"))
    if found:
        log.warning(f"Found {' and '.join(found)} in {table.source}. {treatment}")


def empty_cells(columns: Columns, names: list[str], values: np.ndarray) -> dict[str, int]:
    """`values` are those columns, encoded."""
    widths = [len(columns.features([name])) for name in names]
    firsts = np.cumsum([0, *widths])
    return {name: int(np.isnan(values[:, firsts[at]]).sum()) for at, name in enumerate(names) if widths[at]}


def describe_table(table: Table, columns: Columns, line: Timeline) -> list[str]:
    used = columns.time + columns.id + columns.targets + columns.inputs + columns.known
    roles = {
        "time": _describe_time(columns, line),
        "id": _listed(columns, columns.id),
        "target": _listed(columns, columns.targets),
        "inputs": _listed(columns, columns.inputs),
        "known": _listed(columns, columns.known),
        "not used": _listed(columns, [name for name in table.names if name not in used]),
    }
    series = f" in {len(line.ids):,} series" if columns.id else ""
    return [
        f"Read {counted(len(table), 'row')}{series} from {table.source}.",
        *(f"  {role:<9}{text}" for role, text in roles.items() if text),
    ]


def held_out_from(options: TableOptions, line: Timeline) -> str:
    if options.valid is not None:
        return "from --valid"
    return "from the end of each series" if len(line.ids) > 1 else "from the end"


def _describe_time(columns: Columns, line: Timeline) -> str:
    if not line.times:
        return "none, so the rows are taken in their order"
    ends = line.times.values[[line.times.instants.argmin(), line.times.instants.argmax()]]
    first, last = (
        f"{end:.15g}" if end.dtype.kind == "f" else np.datetime_as_string(end, "auto") for end in ends
    )
    return f"{list_columns(columns.time)}: a row each {line.frequency.noun}, from {first} to {last}"


def _listed(columns: Columns, names: list[str]) -> str:
    counts = [
        f"{name!r:.60} has {len(columns.categories[name])}" for name in names if name in columns.categories
    ]
    return list_columns(names) + (f" (categories: {', '.join(counts[:8])})" if counts else "")
