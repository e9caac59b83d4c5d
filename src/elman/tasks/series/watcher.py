"""Answers each row of a table that is still arriving. Every id has a stream of its own."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np

from elman.data.arriving import whole_lines
from elman.data.rows import BadRow, read_cell
from elman.data.table import list_columns
from elman.data.table_numbers import check_decimal, shown_mark
from elman.errors import ElmanError
from elman.runtime.json_values import entry
from elman.runtime.stream import TableStream, check_fingerprint
from elman.runtime.watching import Answer, Progress
from elman.tasks.series.line_reader import Cells, LineReader

_MAX_SERIES = 10_000
Saved = dict[str, Any]  # of one series: its stream's state, and the watcher's `own_keys`
Row = dict[str, Any]  # by column: a number, a text, or None where it is missing


class Outcome(NamedTuple):
    """What a row led to."""

    output: np.ndarray | None
    kept: Saved  # beside the stream's own state
    times: list[Any] | None = None  # of a forecast's rows


class TableWatcher:
    """One stream does the work of all, taking each series' state in turn."""

    width = 0  # there is no last output for a later run to be given: the streams' states hold all

    own_keys: tuple[str, ...] = ()

    def __init__(self, stream: TableStream, decimal: str | None) -> None:
        check_decimal(decimal)
        self.stream, self.columns, self.decimal = stream, stream.schema, decimal
        self.needed = self.columns.id + stream.inputs
        self.reader = LineReader(self.columns, self.needed, self.needed, decimal)
        self.fresh = stream.state
        self.progress = Progress(0, {"model": self.fresh["model"], "series": {}})

    def resume(self, progress: Progress) -> None:
        check_fingerprint(progress.state, self.fresh["model"])
        for saved in entry(progress.state, "series", dict).values():
            self._switch_to(saved)
        self.progress, self.reader.header = progress, progress.header

    def items(self, pieces: Iterable[str]) -> Iterator[tuple[int, str]]:
        return whole_lines(pieces)

    def answer(self, text: str, line: int) -> Answer | None:
        """None for a line that holds no row. After a `BadRow` all is as it was."""
        cells = self.reader.read(text, line, self.progress.steps > 0)
        self.progress = self.progress._replace(header=self.reader.header)
        try:
            return None if cells is None else self._step(cells, line)
        except ElmanError as error:
            raise BadRow(str(error).rstrip(".")) from error

    def _step(self, cells: Cells, line: int) -> Answer:
        stream, progress = self.stream, self.progress
        require(self.columns.id, cells)
        row, decimal = self._read_numbers(cells)
        key, series = "\t".join(cells[name].strip() for name in self.columns.id), progress.state["series"]
        if key not in series and len(series) >= _MAX_SERIES:
            raise BadRow(f"it starts a new series, past the limit of {_MAX_SERIES:,}")
        self._switch_to(before := series.get(key, self.fresh))
        outcome = self._advance(row, before, cells, line)
        if outcome.output is not None and not np.isfinite(outcome.output).all():
            raise BadRow("it takes the model out of the range of finite numbers")
        state = progress.state | {"series": series | {key: stream.state | outcome.kept}}
        self.progress = Progress(progress.steps + 1, state, None, progress.header, decimal == ",")
        return self._as_answer(row, outcome)

    def _switch_to(self, saved: Saved) -> None:
        check_fingerprint(saved, self.fresh["model"])
        self.stream.state = {name: value for name, value in saved.items() if name not in self.own_keys}

    def _advance(self, row: Row, before: Saved, cells: Cells, line: int) -> Outcome:
        """Gives the row to the stream, whose state is `before`. `cells` are the row as it was written."""
        require(self.needed, row)
        return Outcome(self.stream.step(row), {})

    def _as_answer(self, row: Row, outcome: Outcome) -> Answer:
        output, surprise = outcome.output, self.stream.surprise
        answer: Answer = {
            "step": self.progress.steps,
            "input": row,
            "surprise": None if surprise is None else float(f"{surprise:.5g}"),
        }
        if output is None:
            return answer | {"output": None}
        if outcome.times:
            answer["times"] = outcome.times
        short = np.array([float(f"{value:.8g}") for value in output.flat]).reshape(output.shape)
        return answer | {"output": dict(zip(self.stream.outputs, short.T.tolist(), strict=True))}

    def _read_numbers(self, cells: Cells) -> tuple[Row, str | None]:
        """The row, and its decimal mark: the one that it shows, or that the rows before it or training did."""
        columns = self.columns
        numeric = [
            name
            for name in self.stream.inputs + columns.targets
            if name in cells and name not in columns.categories
        ]
        usual = shown_mark(cells[name] for name in numeric)
        usual = usual or ("," if self.progress.decimal_commas else columns.decimal)
        return cells | {name: self._number(name, cells[name], usual) for name in numeric}, usual

    def _number(self, name: str, cell: str, usual: str | None) -> float | None:
        if (value := read_cell(cell, f"{name!r:.80}", self.decimal, usual)) is None:
            raise BadRow(f"expected a number in {name!r:.80}, but got {cell!r:.40}")
        return None if math.isnan(value) else value


def require(names: list[str], row: Row) -> None:
    if missing := [name for name in names if name not in row]:
        raise BadRow(f"the model needs {list_columns(missing)}, which it lacks")
