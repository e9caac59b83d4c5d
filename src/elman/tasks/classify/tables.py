"""A table's rows as examples."""

from __future__ import annotations

import json
import logging
import re
from typing import Any

import numpy as np

from elman.data.columns import respelled
from elman.data.roles import group_rows
from elman.data.table import Table
from elman.data.table_times import read_times
from elman.errors import ElmanError
from elman.tasks.classify.examples import Columns, Examples, as_series

log = logging.getLogger("elman")
_MISSING = re.compile(r"\b(nan|None)\b")  # as Python writes a list's


def table_examples(table: Table, columns: Columns, date_format: str | None) -> Examples:
    if columns.layout == "long":
        return _long(table, columns, date_format)
    if columns.layout == "file":
        return Examples([np.column_stack(list(map(table.numbers, columns.inputs)))], [""], columns)
    labels = table.texts(columns.target).tolist() if columns.target else [""] * len(table)
    inputs: list[Any]
    if columns.layout == "wide":
        inputs = [_trimmed(row) for row in np.column_stack(list(map(table.numbers, columns.inputs)))]
    else:
        rows = zip(*(table.texts(name).tolist() for name in columns.inputs), strict=True)
        inputs = list(map("\n".join, rows)) if columns.layout == "text" else _from_lists(table, list(rows))
    return Examples(inputs, labels, columns, {name: table.texts(name).tolist() for name in columns.id})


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


def _long(table: Table, columns: Columns, date_format: str | None) -> Examples:
    owners, keys = group_rows(table, columns.id)
    if blank := [number for number, key in enumerate(keys) if not any(key)]:
        raise ElmanError(f"{table.place(int((owners == blank[0]).argmax()))}: the --id column is empty.")
    times = [read_times(table, columns.time, date_format).instants] if columns.time else []
    order = np.lexsort([*times, owners])
    within = np.diff(owners[order]) == 0
    if times and (repeated := within & (np.diff(times[0][order]) == 0)).any():
        log.warning(
            f"{table.place(order[repeated.argmax() + 1])} and {repeated.sum() - 1:,} more repeat a time of their "
            "series. They are kept, in the order of the file. If they belong to other series, see --id."
        )
    cuts = np.flatnonzero(~within) + 1
    channels = []
    for name in columns.inputs:
        if name in columns.categories:  # an unseen category is none of these
            texts = respelled(table.texts(name), columns.categories[name])
            channels += [texts == value for value in columns.categories[name]]
        else:
            channels.append(table.numbers(name))
    values = np.empty((len(table), len(channels)))
    for at, channel in enumerate(channels):
        values[:, at] = channel[order]
    names = {name: [key[at] for key in keys] for at, name in enumerate(columns.id)}
    return Examples(np.split(values, cuts), _labels(table, columns.target, owners, len(keys)), columns, names)


def _labels(table: Table, target: str, owners: np.ndarray, count: int) -> list[str]:
    """One for each series. It may stand on every row, or on just one."""
    labels = [""] * count
    cells = table.texts(target) if target else ()
    for row, (owner, label) in enumerate(zip(owners.tolist(), cells, strict=False)):
        if label != labels[owner] and label.strip():
            if labels[owner]:
                raise ElmanError(
                    f"{table.place(row)}: a series has one label, but this one has {labels[owner]!r:.40} and "
                    f"{label!r:.40}. Give --id the columns that tell the series apart, as in --id subject,trial."
                )
            labels[owner] = label
    return labels
