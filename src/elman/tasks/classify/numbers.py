"""`elman train regress` on texts. A number for a whole text is a classifier's network under another loss."""

from __future__ import annotations

from dataclasses import fields, replace
from typing import Any

import numpy as np

from elman.data.sources import each_source, is_file
from elman.data.tables import Roles, Table, list_columns, read_table
from elman.data.tables.reader import is_frame
from elman.data.tables.times import looks_like_times
from elman.errors import ElmanError
from elman.tasks.classify.job import ClassifyJob, prepare
from elman.tasks.classify.options import ClassifyOptions
from elman.training.options import TableOptions


def opened(data: Any, options: TableOptions) -> Any:
    """A table is read here, once, since a pipe cannot be read again by the task that it turns out to be for."""
    if not all(is_file(one) or is_frame(one) for one in each_source(data)):
        return data
    return read_table(data, options.reading, [name for name in Roles.of(options).names if name != "none"])


def text_job(data: Any, options: TableOptions, deadline: float) -> ClassifyJob | None:
    """None unless the `opened` data is texts with a number each."""
    if isinstance(data, Table):
        if not (inputs := _text_columns(data, options)):
            return None
        targets = options.target or tuple(
            one for one in data.names if data.is_numeric(one) and one not in options.id
        )
        if len(targets) != 1:
            raise ElmanError(
                f"A text is given one number. Name it with --target, out of {list_columns(data.names)}."
            )
        options = replace(options, target=targets, inputs=inputs)
    elif not _holds_texts(data):
        return None
    given = {one.name: getattr(options, one.name, None) for one in fields(ClassifyOptions)}
    return prepare(data, ClassifyOptions.from_keywords("regress", given), deadline, "number")


def _holds_texts(data: Any) -> bool:
    """As (texts, numbers), or as a list of (text, number)."""
    if not (
        isinstance(data, list | tuple) and data and np.iterable(data[0]) and not hasattr(data[0], "columns")
    ):
        return False
    pairs = all(isinstance(one, tuple) and len(one) == 2 for one in data)
    return (
        (pairs or len(data) == 2)
        and not isinstance(data[0], str | dict)
        and isinstance(next(iter(data[0]), 0), str)
    )


def _text_columns(table: Table, options: TableOptions) -> tuple[str, ...]:
    """The inputs, if they are free text: cells that are mostly different, and neither numbers nor times."""

    def is_text(name: str) -> bool:
        cells = table.sample(name)
        return (
            not table.is_numeric(name)
            and 2 * len({*cells}) > len(cells)
            and not looks_like_times(table, name)
        )

    def words(name: str) -> float:
        return float(np.median([len(cell.split()) for cell in table.texts(name)[:1000].tolist()]))

    def is_id(name: str) -> bool:
        cells = table.sample(name)
        return all(cell.strip().isdigit() for cell in cells) and len({*cells}) == len(cells)

    if options.time or options.resample:
        return ()
    if options.inputs:
        named = [table.get(name) or "" for name in options.inputs]
        return (
            options.inputs
            if all(named) and not any(map(table.is_numeric, named)) and any(map(is_text, named))
            else ()
        )
    taken = {table.get(name) for name in (*options.target, *options.id)}
    rest = [name for name in table.names if name not in taken]
    # Beside other columns only sentences count, since a shorter text is more likely a row's name.
    least = 3 if len(rest) > 1 else 1
    sentences = [name for name in rest if not table.is_numeric(name) and words(name) >= least]
    texts = [name for name in sentences if is_text(name) or (words(name) >= 3 and len(rest) == 1)]
    if not texts:
        return ()
    text, others = (
        max(texts, key=words),
        [name for name in rest if table.is_numeric(name) and not is_id(name)],
    )
    if others and (options.id or any(looks_like_times(table, name) for name in rest)):
        return ()  # sensors, with a column of notes
    if others:
        raise ElmanError(
            f"The table has free text in {text!r:.60}, and numbers in {list_columns(others)}. Give --inputs: "
            "the text, for a number from each text, or the other columns, for a series."
        )
    return (text,)
