"""A table's rows as examples to classify: which column is the label, which are the inputs, and their values."""

from __future__ import annotations

import json
import logging
import re
from collections.abc import Sequence
from dataclasses import replace
from itertools import compress
from typing import Any, NamedTuple

import numpy as np

from elman.data.labels import list_cell
from elman.data.tables import LARGEST, Roles, Schema, Table, list_columns, order_rows
from elman.data.tables.schema import canonical
from elman.data.tables.table import group_rows
from elman.data.tables.times import is_clock, looks_like_times
from elman.errors import ElmanError

log = logging.getLogger("elman")
_LABELS = ("label", "class", "target", "category")
_TIMES = ("time", "timestamp", "datetime", "date", "step", "t")
_MAX_CATEGORIES = 50
_LIST = re.compile(r'\[[\[\s"]*([-+.]?\d|nan|null|None).*\]', re.DOTALL)
_FLAGS = dict.fromkeys(["1", "true", "yes"], True) | dict.fromkeys(["0", "false", "no", ""], False)
_MISSING = re.compile(r"\b(nan|None)\b")  # as Python writes a list's


class TableExamples(NamedTuple):
    """The fields of `Examples`."""

    inputs: list[Any]
    labels: list[str]
    schema: Schema
    names: dict[str, list[Any]]


def find_schema(table: Table, given: Roles, labelled: bool, format_1: bool) -> Schema:
    """Of a table that no model has been trained on."""
    target, inputs, _, ids, time = map(list, given.found_in(table))
    if time and not ids:
        raise ElmanError("--time orders the rows of each series, and needs --id to tell the series apart.")
    # If every row has an id of its own, that only names the row.
    long = bool(ids) and (_count(table, ids) < len(table) or bool((table.texts(ids[0]) == "").any()))
    rest = [name for name in table.names if name not in {*target, *inputs, *ids, *time}]
    if labelled and not target:
        target = [_evident_target(table, rest, ids if long else [])]
        rest.remove(target[0])
    if long:
        time = time or _evident_time(table, rest)
        layout, inputs = "long", _channels(table, inputs, [name for name in rest if name not in time])
    else:
        (layout, inputs), time = _inputs_of_a_row(table, inputs, rest), []
    if not inputs:
        raise ElmanError(f"{table.source} has no column left to classify by. See --inputs and --id.")
    schema = Schema.of(table, Roles(target, inputs, (), ids, time), layout)
    if not long:
        return schema
    rows, series = np.arange(len(table)), group_rows(table, ids)[0]
    schema = replace(schema, targets=[]).fit(
        table, rows, most=_MAX_CATEGORIES, series=series, format_1=format_1
    )
    if not (inputs := [name for name in inputs if schema.features([name])]):
        raise ElmanError(
            f"No two series in {table.source} share a value to classify by. See --inputs and --id."
        )
    return replace(schema, targets=target, inputs=inputs)


def schema_of_file(table: Table) -> Schema:
    """Of the first of a folder's tables, each of which is one series."""
    names = sorted(name for name in table.names if table.is_numeric(name) and name.casefold() not in _TIMES)
    if not names:
        raise ElmanError(f"Expected a series in {table.source}, with a column of numbers for each channel.")
    return Schema.of(table, Roles(inputs=names), "file")


def table_examples(table: Table, schema: Schema, labelled: bool, numbers: bool = False) -> TableExamples:
    """With `numbers`, the labels are read as numbers, and written again as Python writes them."""
    target = schema.targets if labelled else []
    # An id that only names the rows may be left out.
    table = schema.align(table, schema.inputs + target + schema.time + schema.id * (schema.layout == "long"))
    labels = _labels(table, target, numbers) if target else [""] * len(table)
    if schema.layout == "long":
        return _long(table, schema, labels)
    inputs: list[Any]
    if schema.layout in ("file", "wide"):
        values = schema.encode(table, schema.inputs, np.float64)
        inputs, labels = (
            ([values], [""]) if schema.layout == "file" else (list(map(_trimmed, values)), labels)
        )
    else:
        rows = zip(*(table.texts(name).tolist() for name in schema.inputs), strict=True)
        inputs = list(map("\n".join, rows)) if schema.layout == "text" else _from_lists(table, list(rows))
    return TableExamples(
        inputs, labels, schema, {name: table.texts(name).tolist() for name in schema.id if table.get(name)}
    )


def as_series(given: Any, place: str) -> np.ndarray:
    """[T, D], from [T] or [T, D]."""
    try:
        series = np.array(given.tolist() if hasattr(given, "detach") else given, np.float64)
    except (ValueError, TypeError):
        series = np.empty(0)
    if series.ndim not in (1, 2) or not series.size or (np.abs(series) > LARGEST).any():
        raise ElmanError(
            f"{place}: expected a series of finite numbers, [time] or [time, channels], but got {given!r:.60}."
        )
    return series.reshape(len(series), -1)


def _evident_target(table: Table, names: list[str], ids: list[str]) -> str:
    """The column that is named like a label, or else the only one that could be."""
    found = [name for name in names if name.casefold() in _LABELS]
    if not found and ids:
        series = _count(table, ids)
        found = [
            name for name in names if _count(table, [*ids, name]) == series and _count(table, [name]) > 1
        ]
    elif not found:
        counts = {name: _count(table, [name]) for name in names}
        found = [name for name in names if 1 < counts[name] <= max(2, len(table) / 2)]
        if len(found) > 1 and len(table.names) == 2:
            found = [min(found, key=lambda name: (counts[name], _usual_length(table, name)))]
        elif not table.has_header and len(names) > 10 and all(map(table.is_numeric, names[1:-1])):
            found = [name for name in found if name in (names[0], names[-1])]  # as in the UCR archive
    if len(found) != 1:
        raise ElmanError(
            f"It is not evident which column of {table.source} holds the labels. Name it with --target, "
            f"out of {list_columns(found or table.names)}."
        )
    return found[0]


def _evident_time(table: Table, names: list[str]) -> list[str]:
    named = {name.casefold(): name for name in names}
    if "date" in named and "time" in named and is_clock(table, named["time"]):
        return [named["date"], named["time"]]
    return [named[name] for name in _TIMES if name in named][:1]


def _channels(table: Table, inputs: list[str], rest: list[str]) -> list[str]:
    """A long table's inputs. Free text is none."""
    chosen = inputs or [name for name in rest if table.sample(name)]
    texts = [
        name for name in chosen if not table.is_numeric(name) and _count(table, [name]) > _MAX_CATEGORIES
    ]
    if inputs and texts:
        raise ElmanError(
            f"The input {texts[0]!r:.60} has more than {_MAX_CATEGORIES} different values that are no "
            "numbers. If each row is a text to classify, leave out --id."
        )
    return [name for name in chosen if name not in texts]


def _inputs_of_a_row(table: Table, inputs: list[str], rest: list[str]) -> tuple[str, list[str]]:
    """The layout and the inputs, where each row is an example."""
    names = inputs or rest
    if lists := [
        name for name in names if (cells := table.sample(name)) and all(map(_LIST.fullmatch, cells))
    ]:
        return "lists", inputs or lists
    numbers = [name for name in names if table.is_numeric(name)]
    if inputs:
        return "wide" if len(numbers) == len(inputs) > 1 else "text", inputs
    texts = [name for name in names if not table.is_numeric(name) and table.sample(name)]
    texts = [name for name in texts if not (numbers and looks_like_times(table, name))]
    longest = max(texts, key=lambda name: _usual_length(table, name), default=None)
    stems = {name.rstrip("0123456789") for name in numbers}
    dated = any(looks_like_times(table, name) or name.casefold() in _TIMES for name in names)
    if len(numbers) > 3 and len(stems) == 1 and all(name[-1].isdigit() for name in numbers) and not dated:
        return "wide", numbers
    if numbers and (longest is None or _count(table, [longest]) < len(table) / 10):
        raise ElmanError(
            f"{table.source} holds numbers, in {list_columns(numbers, 5)}. If a series takes several rows, name "
            "the column that tells the series apart with --id. To give a label to every row of a series, see the tag "
            "task. If each row is an example, name its --inputs; if the numbers are texts, name them in --as-text."
        )
    return "text", [] if longest is None else [longest]


def _count(table: Table, names: Sequence[str]) -> int:
    """How many different rows these columns have."""
    return len(group_rows(table, names)[1])


def _usual_length(table: Table, name: str) -> float:
    return float(np.mean([len(cell) for cell in table.sample(name)] or [0]))


def _labels(table: Table, names: list[str], numbers: bool) -> list[str]:
    """Several columns are a label each, which a row has or lacks."""
    if numbers:
        return ["" if np.isnan(value) else repr(value) for value in table.numbers(names[0]).tolist()]
    if len(names) == 1:
        return table.texts(names[0]).tolist()
    labels = []
    for row, cells in enumerate(zip(*(table.texts(name).tolist() for name in names), strict=True)):
        flags = [_FLAGS.get(cell, _FLAGS.get(canonical(cell.strip().lower()))) for cell in cells]
        if None in flags:
            at = flags.index(None)
            raise ElmanError(
                f"{table.place(row)}: the column {names[at]!r:.60} holds {cells[at]!r:.40}. With several --target "
                "columns, each is a label and holds 1 or 0. For a column of classes, give one --target."
            )
        labels.append(list_cell(compress(names, flags)) if "".join(cells).strip() else "")
    return labels


def _trimmed(row: np.ndarray) -> np.ndarray:
    """A series that is shorter than the table is wide ends in empty cells."""
    return row[: np.flatnonzero(~np.isnan(row)).max(initial=0) + 1, None]


def _from_lists(table: Table, rows: list[tuple[str, ...]]) -> list[np.ndarray]:
    series: list[np.ndarray] = []
    for row, cells in enumerate(rows):
        parts = []
        for cell in cells:
            try:
                parts.append(as_series(json.loads(_MISSING.sub("null", cell)), table.place(row)))
            except (json.JSONDecodeError, RecursionError):
                raise ElmanError(
                    f"{table.place(row)}: expected a list such as [0.5, 2], but got {cell!r:.60}."
                ) from None
        shapes = [part.shape for part in parts]
        channels = sum(width for _, width in shapes)
        if len({length for length, _ in shapes}) > 1 or (series and channels != series[0].shape[1]):
            raise ElmanError(
                f"{table.place(row)}: a row's lists must be equally long, and every row must have the same "
                f"channels. As (time, channels), these are {', '.join(map(str, shapes))}."
            )
        series.append(np.hstack(parts))
    return series


def _long(table: Table, schema: Schema, cells: list[str]) -> TableExamples:
    """`cells` has each row's label. A series' one label may stand on every row, or on just one."""
    line = order_rows(table, schema)
    owners, labels = line.series_of(np.arange(len(table))), [""] * len(line.ids)
    if line.times:
        schema = replace(schema, date_format=schema.date_format or line.times.format)
        if (repeated := (np.diff(owners) == 0) & (np.diff(line.times.instants[line.rows]) == 0)).any():
            log.warning(
                f"{table.place(line.rows[repeated.argmax() + 1])} and {repeated.sum() - 1:,} more repeat a time of "
                "their series. They are kept, in the order of the file. If they belong to other series, see --id."
            )
    for owner, row in zip(owners.tolist(), line.rows.tolist(), strict=True):
        if cells[row] != labels[owner] and cells[row].strip():
            if labels[owner]:
                raise ElmanError(
                    f"{table.place(row)}: a series has one label, but this one has {labels[owner]!r:.40} and "
                    f"{cells[row]!r:.40}. Give --id the columns that tell the series apart, as in --id subject,trial."
                )
            labels[owner] = cells[row]
    values = schema.encode(table, schema.inputs, np.float64, quiet=True)[line.rows]
    # Missing numbers are interpolated later, but a missing category is none of the known ones.
    categorical = np.array(
        [name in schema.categories for name in schema.inputs for _ in schema.features([name])]
    )
    values[np.isnan(values) & categorical] = 0
    names = {name: [key[at] for key in line.ids] for at, name in enumerate(schema.id)}
    return TableExamples(np.split(values, line.bounds[1:-1]), labels, schema, names)
