"""Answers each row of a table that is still arriving. Every id has a stream of its own."""

from __future__ import annotations

import json
import logging
import math
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from elman.errors import ElmanError
from elman.formats.arriving import unreadable, whole_lines
from elman.formats.frequency import Frequency
from elman.formats.rows import BadRow
from elman.formats.table import TEXT, Table, list_columns
from elman.formats.table_layout import Dialect, records
from elman.formats.table_numbers import has_digits, read_number, shown_mark
from elman.formats.table_times import Times, read_times
from elman.runtime.watching import Answer, Progress
from elman.tasks.series.stream import TableStream

log = logging.getLogger("elman")
_MAX_SERIES = 10_000
_DELIMITERS = "\t;|, "


class TableWatcher:
    """Takes CSV rows, with or without a header, or JSON lines. With a `frequency`, times must keep to it."""

    width = 0  # there is no last output for a later run to be given: the streams' states hold all

    def __init__(self, stream: TableStream, decimal: str | None, frequency: Frequency | None = None) -> None:
        if decimal not in (None, ".", ","):
            raise ElmanError(f"--decimal must be . or , but is {decimal!r:.20}.")
        self.stream, self.columns, self.decimal, self.frequency = stream, stream.columns, decimal, frequency
        self.needed = self.columns.id + stream.inputs
        self.fresh = stream.state
        self.progress = Progress(0, {"model": self.fresh["model"], "series": {}})

    def resume(self, progress: Progress) -> None:
        series = progress.state.get("series")
        if progress.state.get("model") != self.fresh["model"] or not isinstance(series, dict):
            raise ElmanError("This state is another model's. A state fits only the weights that made it.")
        for state in series.values():
            self.stream.state = state
        self.progress = progress

    def items(self, pieces: Iterable[str]) -> Iterator[tuple[int, str]]:
        return whole_lines(pieces)

    def answer(self, text: str, line: int) -> Answer | None:
        """None for a line that holds no row. After a `BadRow` all is as it was."""
        if problem := unreadable(text):
            raise BadRow(problem)
        text = text.removeprefix("\ufeff").strip(" \n")
        if not text.strip(_DELIMITERS):
            return None
        try:
            cells = _from_json(text) if text[0] == "{" else self._from_csv(text, line)
            return None if cells is None else self._step(cells, line)
        except ElmanError as error:
            raise BadRow(str(error).removeprefix(f"The input, line {line}: ").rstrip(".")) from error

    def _step(self, cells: dict[str, str], line: int) -> Answer:
        columns, stream, progress = self.columns, self.stream, self.progress
        own = {name.strip().casefold(): cell for name, cell in cells.items()}
        cells = {name: own[name.casefold()] for name in columns.file if name.casefold() in own}
        if missing := [name for name in self.needed if name not in cells]:
            raise BadRow(f"the model needs {list_columns(missing)}, which it lacks")
        numeric = [n for n in stream.inputs + columns.targets if n in cells and n not in columns.categories]
        mark = self.decimal or shown_mark(cells[name] for name in numeric)
        commas = mark == "," or (mark is None and (progress.decimal_commas or columns.decimal == ","))
        row: dict[str, Any] = cells | {name: _number(name, cells[name], commas) for name in numeric}

        key, series = "\t".join(cells[name].strip() for name in columns.id), progress.state["series"]
        if key not in series and len(series) >= _MAX_SERIES:
            raise BadRow(f"it starts a new series, past the limit of {_MAX_SERIES:,}")
        stream.state = before = series.get(key, self.fresh)
        time, tick = self._keep_time(cells, before.get("tick"), line)
        output = stream.step(row)
        if not np.isfinite(output).all():
            raise BadRow("it takes the model out of the range of finite numbers")
        state = progress.state | {"series": series | {key: stream.state | {"tick": tick}}}
        self.progress = Progress(progress.steps + 1, state, None, progress.header, commas)

        answer: Answer = {
            "step": self.progress.steps,
            "input": {name: _plain(row[name]) for name in columns.file if name in row},
            "surprise": None if stream.surprise is None else float(f"{stream.surprise:.5g}"),
        }
        if time and self.frequency:
            future = self.frequency.around(time, np.arange(1, len(output) + 1))
            answer["times"] = (future if self.frequency.unit == "numbers" else future.astype(str)).tolist()
        short = np.array([float(f"{value:.8g}") for value in output.flat]).reshape(output.shape)
        return answer | {"output": dict(zip(stream.outputs, short.T.tolist(), strict=True))}

    def _keep_time(self, cells: dict[str, str], before: Any, line: int) -> tuple[Times | None, float | None]:
        """Passes the stream over the rows that are absent before this one."""
        names, frequency = self.columns.time, self.frequency
        if not (frequency and names and all(name in cells for name in names)):
            return None, None
        table = Table(
            {name: np.array([cells[name]], TEXT) for name in names}, np.array([line]), "The input", True, ","
        )
        time = read_times(table, names, None, self.columns.date_format)
        if (time.values.dtype.kind == "f") != (frequency.unit == "numbers"):
            raise BadRow(f"its time, {cells[names[0]]!r:.40}, is not written as those of training were")
        tick = float(frequency.ticks(time)[0])
        steps = math.floor((tick - before) / frequency.step + 0.5) if isinstance(before, float) else 1
        if steps < 1:
            raise BadRow(f"its time must be at least one {frequency.noun} after the last row's")
        self.stream.skip(steps - 1)
        return time, tick

    def _from_csv(self, text: str, line: int) -> dict[str, str] | None:
        columns, header = self.columns, self.progress.header
        for mark in _DELIMITERS:
            names = _split(text, mark)
            if columns.has_header and {n.casefold() for n in self.needed} <= {n.casefold() for n in names}:
                self.progress = self.progress._replace(header=mark + text)
                return None
        if header:
            choices, marks = [_split(header[1:], header[0])], header[0]
        else:
            without_targets = [name for name in columns.file if name not in columns.targets]
            choices = [
                names for names in (columns.file, self.needed, without_targets) if {*self.needed} <= {*names}
            ]
            marks = next((mark for mark in _DELIMITERS if mark in text), ",")
        if min(map(len, choices)) == 1 and "," in (self.decimal or columns.decimal or "") and marks == ",":
            marks = ";"  # a lone number's comma is its decimal mark
        cells = _split(text, marks)
        if not (
            self.progress.steps or any(map(has_digits, cells)) or columns.categories.keys() >= {*self.needed}
        ):
            if header or len(cells) < max(2, len(self.needed)):
                log.warning(f"Line {line} is read as a heading: {text!r:.80}")
                return None
            raise BadRow(f"it looks like a header, but the model needs {list_columns(self.needed)}")
        for names in choices:
            if len(names) == len(cells) or (
                header and len(cells) > len(names) and not any(cells[len(names) :])
            ):
                return dict(zip(names, cells, strict=False))
        raise BadRow(
            f"expected the {len(choices[0])} columns {list_columns(choices[0])}, but got {len(cells)}"
        )


def _split(text: str, delimiter: str) -> list[str]:
    rows = records(text, Dialect(delimiter, True), "The input", strict=False)
    return [cell.strip() for _, cells in rows for cell in cells]


def _from_json(text: str) -> dict[str, str]:
    try:
        row = json.loads(text, parse_float=str, parse_int=str, parse_constant=str)
    except (ValueError, RecursionError) as error:
        raise BadRow(f"it is not a JSON object ({error})") from error
    return {name: v if isinstance(v, str) else "" if v is None else json.dumps(v) for name, v in row.items()}


def _number(name: str, cell: str, commas: bool) -> float:
    if (value := read_number(cell, "," if commas else ".")) is None:
        raise BadRow(f"expected a number in {name!r:.80}, but got {cell!r:.40}")
    return value


def _plain(value: str | float) -> str | float | None:
    return None if value != value else value
