"""Which column of a table is the label and which are the inputs, where the options do not say."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from elman.data.table import Table, list_columns
from elman.data.table_times import is_clock
from elman.errors import ElmanError
from elman.tasks.classify.examples import Columns
from elman.tasks.classify.options import ClassifyOptions

_LABELS = ("label", "class", "target", "category")
TIMES = ("time", "timestamp", "datetime", "date", "step", "t")
_MOST_CATEGORIES = 50
_LIST = re.compile(r'\[[\[\s"]*([-+.]?\d|nan|null|None).*\]', re.DOTALL)


def choose_columns(table: Table, options: ClassifyOptions, labelled: bool) -> Columns:
    target, inputs, ids, time = (
        [table.find(name, f"--{option}") for name in getattr(options, option)]
        for option in ("target", "inputs", "id", "time")
    )
    if time and not ids:
        raise ElmanError("--time orders the rows of each series, and needs --id to tell the series apart.")
    # If every row has an id of its own, that only names the row.
    long = bool(ids) and (
        _count_different(table, ids) < len(table) or bool((table.texts(ids[0]) == "").any())
    )
    if labelled and not target:
        free = [name for name in table.names if name not in inputs + ids + time]
        target = [_evident_target(table, free, ids if long else [])]
    if target and target[0] in inputs:
        raise ElmanError(f"The column {target[0]!r:.60} cannot be both the --target and among the --inputs.")
    rest = [name for name in table.names if name not in target + ids + time]
    if long:
        time = time or _evident_time(table, [name for name in rest if name not in inputs])
        layout = "long"
        inputs, categories = _channels(table, inputs, [name for name in rest if name not in time])
    else:
        layout, inputs = _inputs_of_a_row(table, inputs, rest)
        time, categories = [], {}
    if not inputs:
        raise ElmanError(f"{table.source} has no column left to classify by. See --inputs and --id.")
    return Columns(layout, "".join(target), inputs, ids, time, categories, table.has_header, len(table.names))


def match_columns(table: Table, columns: Columns, labelled: bool) -> Columns:
    """A model's columns, under the names that they have in this table."""
    if columns.target and not (columns.has_header or labelled) and len(table.names) == columns.width - 1:
        places = [str(number) for number in range(1, columns.width + 1) if str(number) != columns.target]
        names = dict(zip(places, table.names, strict=False))
    else:
        names = {}

    def find(wanted: Sequence[str]) -> list[str]:
        return [names.get(name) or table.find(name, "The model") for name in wanted]

    # An id that only names the rows may be left out.
    ids = [name for name in columns.id if columns.layout == "long" or name in (names or table.columns)]
    return replace(
        columns,
        inputs=find(columns.inputs),
        target=find([columns.target])[0] if labelled else "",
        id=find(ids),
        time=find(columns.time),
        categories={find([name])[0]: values for name, values in columns.categories.items()},
    )


def _evident_target(table: Table, names: list[str], ids: list[str]) -> str:
    """The column that is named like a label, or else the only one that could be."""
    found = [name for name in names if name.casefold() in _LABELS]
    if not found and ids:
        series = _count_different(table, ids)
        found = [name for name in names if _count_different(table, [*ids, name]) == series]
        found = [name for name in found if _count_different(table, [name]) > 1]
    elif not found:
        counts = {name: _count_different(table, [name]) for name in names}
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
    return [named[name] for name in TIMES if name in named][:1]


def _channels(table: Table, inputs: list[str], rest: list[str]) -> tuple[list[str], dict[str, list[str]]]:
    """A long table's inputs, and the values of those that are not numbers. Free text is no input."""
    chosen = inputs or [name for name in rest if table.sample(name)]
    values = {name: _values(table, name) for name in chosen if not table.is_numeric(name)}
    texts = [name for name in values if len(values[name]) > _MOST_CATEGORIES]
    if inputs and texts:
        raise ElmanError(
            f"The input {texts[0]!r:.60} has more than {_MOST_CATEGORIES} different values that are no "
            "numbers. If each row is a text to classify, leave out --id."
        )
    categories = {name: found for name, found in values.items() if name not in texts}
    return [name for name in chosen if name not in texts], categories


def _inputs_of_a_row(table: Table, inputs: list[str], rest: list[str]) -> tuple[str, list[str]]:
    names = inputs or rest
    lists = [name for name in names if (cells := table.sample(name)) and all(map(_LIST.fullmatch, cells))]
    if lists:
        return "lists", inputs or lists
    numbers = [name for name in names if table.is_numeric(name)]
    if inputs:
        return "wide" if len(numbers) == len(inputs) > 1 else "text", inputs
    texts = [name for name in names if name not in numbers and table.sample(name)]
    longest = max(texts, key=lambda name: _usual_length(table, name), default=None)
    stems = {name.rstrip("0123456789") for name in numbers}
    if len(numbers) > 3 and len(stems) == 1 and all(name[-1].isdigit() for name in numbers):
        return "wide", numbers
    if numbers and (longest is None or _count_different(table, [longest]) < len(table) / 10):
        raise ElmanError(
            f"{table.source} holds numbers, in {list_columns(numbers, 5)}. If a series takes several rows, name "
            "the column that tells the series apart with --id. If each row is an example, name its --inputs."
        )
    return "text", [] if longest is None else [longest]


def _values(table: Table, name: str) -> list[str]:
    return [value for value in np.unique(table.texts(name)).tolist() if value.strip()]


def _count_different(table: Table, names: list[str]) -> int:
    return len(set(zip(*map(table.texts, names), strict=True)))


def _usual_length(table: Table, name: str) -> float:
    return float(np.mean([len(cell) for cell in table.sample(name)] or [0]))
