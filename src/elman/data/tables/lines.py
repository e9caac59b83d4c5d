"""A table that arrives a line at a time. It cannot be looked over first, so each line must explain itself."""

from __future__ import annotations

import logging
import math
import re
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from elman.data.arriving import unreadable
from elman.data.options import ReadOptions
from elman.data.tables.layout import Dialect, is_summary, lacking, records
from elman.data.tables.numbers import has_digits, is_number, read_number, shown_mark, usual_mark
from elman.data.tables.reader import json_text, parse_json, read_table
from elman.data.tables.schema import Schema
from elman.data.tables.table import TEXT, Table, folded, list_columns
from elman.data.tables.times import Times, read_times
from elman.errors import ElmanError
from elman.wording import counted

log = logging.getLogger("elman")
Cells = dict[str, str]
_DELIMITERS = "\t;|, "  # the first of these that a line holds divides it
_MAX_TITLES = 10  # lines among which the header is looked for
_LARGEST = 3.4028235e38  # in float32
_QUOTED = re.compile(r'"[^"]*"')


class BadRow(ElmanError):
    """One row cannot be used. Those after it may be sound."""


class _Lines:
    """How a line is cut into cells, and a cell read as a number.

    `header` and `decimal_commas` are all that a later run needs to read on.
    """

    def __init__(self, schema: Schema, options: ReadOptions) -> None:
        self.schema = schema if options.missing is None else replace(schema, code_limits={})
        self.options = options
        self.header, self.decimal_commas = "", False
        self._delimiter = ","  # of the latest line
        self._shown: str | None = None  # the decimal mark of the latest row that showed one

    def _split(self, line: str, delimiter: str = "") -> list[str]:
        if not delimiter:
            bare, commas = _QUOTED.sub("", line), self.options.decimal == ","
            if commas and bare == line and not re.search(r"[^0-9],|,[^0-9]", line):
                bare = bare.replace(",", "")  # each lies between digits, so they are decimal commas
            delimiter = next((mark for mark in _DELIMITERS if mark in bare), ";" if commas else ",")
        self._delimiter = delimiter
        rows = records(line, Dialect(delimiter, quoted=True), "The input", strict=False)
        return [cell.strip() for _, cells in rows for cell in cells]

    def _numbers(self, cells: Cells) -> list[float]:
        """NaN where one is missing. The keys of `cells` name their columns."""
        options = self.options
        shown = shown_mark(cells.values()) or self._shown or ("," if self.decimal_commas else None)
        values = []
        for name, cell in cells.items():
            mark = options.decimal or shown_mark([cell], self.schema.units.get(name, "")) or shown
            if not mark and re.search("[0-9][.,][0-9]", cell) and is_number(cell):
                mark = usual_mark([cell], self._delimiter, self.schema.decimal)
                if not mark:
                    raise BadRow(
                        f"{self._place(name)} holds {cell!r:.40}, whose mark may be a decimal one or may group "
                        "thousands. Pass `--decimal .` or `--decimal ,`"
                    )
            value = self.schema.number(name, "" if cell in (options.missing or ()) else cell, mark or ".")
            if value is None:
                raise BadRow(self._no_number(name, cell))
            if (
                math.isnan(value)
                and not math.isnan(read_number(cell, mark or ".") or 0)
                and options.missing is None
            ):
                log.warning(
                    f"{cell} is far outside the range of {self._place(name)}, and is read as missing."
                )
            values.append(math.nan if value in options.missing_numbers else value)
        self._shown, self.decimal_commas = shown, shown == ","
        return values

    def _place(self, name: str) -> str:
        return f"{name!r:.80}"

    def _no_number(self, name: str, cell: str) -> str:
        return f"expected a number in {name!r:.80}, but got {cell!r:.40}"


class LineReader(_Lines):
    """CSV rows, with or without a header, or JSON lines, as cells under a model's names for its columns.

    `needed` are the columns of a whole row, and `least` those that make a line the header.
    """

    def __init__(
        self, schema: Schema, options: ReadOptions, needed: list[str], least: list[str] | None = None
    ) -> None:
        super().__init__(schema, options)  # here, `header` is its delimiter and then the line
        self.needed, self.least = needed, needed if least is None else least
        self._other_header: list[str] = []  # names that came in its place
        self._date_format = schema.date_format  # or, once a row has shown another, that one

    def read(self, text: str, line: int, started: bool) -> Cells | None:
        """None for a line that holds no row. Titles come only before the rows have `started`."""
        if not (text := _plain(text)):
            return None
        if text[0] == "{":
            self._delimiter = ","
            return self._by_name(_from_json(text).items())
        cells = self._from_csv(text, line, started)
        return _skipped(line, "a summary", text) if cells and started and self._is_total(cells) else cells

    def values(self, cells: Cells, names: Sequence[str]) -> dict[str, Any]:
        """The cells, with each of `names` that holds numbers as a float, or as None where it is missing."""
        numeric = {
            name: cells[name] for name in names if name in cells and name not in self.schema.categories
        }
        numbers = zip(numeric, self._numbers(numeric), strict=True)
        coded = {
            name: "" for name in self.schema.categories if cells.get(name) in (self.options.missing or ())
        }
        return cells | coded | {name: None if math.isnan(value) else value for name, value in numbers}

    def time(self, cells: Cells) -> Times | None:
        """The time of a row that gives one."""
        names = self.schema.time
        if not (names and all(name in cells for name in names)):
            return None
        row = {name: np.array([cells[name]], TEXT) for name in names}
        table = Table(
            row,
            np.ones(1, np.int64),
            "",
            delimiter=self._delimiter,
            options=self.options,
            trained=self.schema,
        )
        try:
            time = read_times(table, names, self._date_format)
        except ElmanError as error:  # whoever reports a bad row names its line
            raise BadRow(
                str(error).removeprefix(f"{table.place(0)}: ").removeprefix(", ").rstrip(".")
            ) from error
        self._date_format = time.format
        return time

    def _from_csv(self, text: str, line: int, started: bool) -> Cells | None:
        for delimiter in _DELIMITERS if self.schema.has_header else "":
            if not lacking(self.least, self._split(text, delimiter)):
                self.header = delimiter + text
                return None
        if self.header:
            layouts, delimiter = [self._split(self.header[1:], self.header[0])], self.header[0]
        else:
            layouts = self.schema.layouts(self.needed)
            delimiter = next((mark for mark in _DELIMITERS if mark in text), ",")
        if min(map(len, layouts)) == 1 and (self.options.decimal or self.schema.decimal) == delimiter == ",":
            delimiter = ";"  # a lone number's comma is its decimal mark
        cells = self._split(text, delimiter)
        if not started and self._is_heading(text, cells):
            return _skipped(line, "a heading", text)
        if self._other_header and not self.header:
            raise ElmanError(
                f"The model needs {list_columns(lacking(self.needed, self._other_header))}, but the header "
                f"has {list_columns(self._other_header)}."
            )
        if self.header and len(cells) == len(layouts[0]) + 1 and cells[-1] and text[0] == '"':
            del cells[0]  # R's row name
        for names in layouts:
            if len(cells) == len(names) or (
                self.header and len(cells) > len(names) and not any(cells[len(names) :])
            ):
                return self._by_name(zip(names, cells, strict=False))
        raise BadRow(
            f"expected the {len(layouts[0])} columns {list_columns(layouts[0])}, but got {len(cells)}"
        )

    def _by_name(self, pairs: Iterable[tuple[str, str]]) -> Cells:
        """The cells of the model's columns. As in a table, a name may be in any case."""
        given, names = dict(pairs), self.schema.file
        alike = {folded(name): cell for name, cell in given.items() if name not in names}
        found = ((name, given.get(name, alike.get(folded(name)))) for name in names)
        return {name: cell for name, cell in found if cell is not None}

    def _is_heading(self, text: str, cells: list[str]) -> bool:
        """One that has some of the columns' names is kept, to explain why the rows under it cannot be read."""
        schema = self.schema
        wordy = not (all(name in schema.categories for name in self.needed) or any(map(_is_value, cells)))
        if wordy and schema.has_header and lacking(schema.file, cells) != schema.file:
            self._other_header = cells
        return wordy or text.startswith("# ")

    def _is_total(self, cells: Cells) -> bool:
        """A series or a category may well be called "Total", but a series' rows have times."""
        schema = self.schema
        labels = [
            name
            for name, cell in cells.items()
            if is_summary(cell) and cell not in schema.categories.get(name, ())
        ]
        if not labels:
            return False
        if set(labels) & {*schema.time, *schema.targets, *schema.inputs, *schema.known}:
            return True
        return any(cells.get(time) == "" for time in schema.time) or not (
            schema.time or labels[0] in schema.id
        )


class Row(NamedTuple):
    numbers: list[float]
    rest: list[str]  # the columns that `inputs` leaves out, as written


class RowReader(_Lines):
    """Rows of `width` numbers, for a model that does not name its columns.

    `inputs` picks columns, by name or by number from 1.
    """

    def __init__(self, width: int, inputs: Sequence[str] = (), options: ReadOptions | None = None) -> None:
        if inputs and len(inputs) != width:
            raise ElmanError(f"The model takes {counted(width, 'column')}, but --inputs names {len(inputs)}.")
        super().__init__(Schema([], []), options or ReadOptions())
        self.width, self.inputs = width, inputs
        self._titles_left = _MAX_TITLES
        self._first: list[str] = []  # if the first row says "mean", later ones that do are rows too

    def read(self, line: str, number: int) -> Row | None:
        """The row, or None for a blank line, a title, a header or a total."""
        if not (line := _plain(line)) or line == self.header:
            return None
        if self._is_heading(line):
            return _skipped(number, "a heading", line)
        names = self._split(self.header.casefold()) if self.inputs and self.header else []
        fields = self._split(line, self._delimiter if names else "")
        if self._first and any(is_summary(field) and field not in self._first for field in fields):
            return _skipped(number, "a summary", line)
        places = self._places(names)
        count = len(names) or (max(len(fields), max(places) + 1) if self.inputs else self.width)
        if len(fields) < count or any(fields[count:]):
            advice = "" if len(fields) < count or self.inputs else ". Choose columns with --inputs"
            if advice and self._delimiter == "," and len(fields) <= 2 * count:
                advice += ", or pass `--decimal ,` if these are decimal commas"
            raise BadRow(f"expected {counted(count, 'column')}, but got {len(fields)}{advice}")
        values = dict(
            zip(dict.fromkeys(places), self._numbers({str(at + 1): fields[at] for at in places}), strict=True)
        )
        for at, value in values.items():
            if not abs(value) <= _LARGEST:
                raise BadRow(self._no_number(str(at + 1), fields[at]))
        self._titles_left, self._first = 0, self._first or fields
        rest = [fields[at] for at in range(count) if at not in values] if self.inputs else []
        return Row([values[at] for at in places], rest)

    def _place(self, name: str) -> str:
        return f"column {name}"

    def _no_number(self, name: str, cell: str) -> str:
        return f"expected a finite number, but column {name} " + (
            f"holds {cell!r:.40}" if cell else "is empty"
        )

    def _is_heading(self, line: str) -> bool:
        """Whether a line is the header, which is then kept, or a title. Names find a header anywhere."""
        named = [name for name in self.inputs if not name.isdecimal()]
        if not (self._titles_left or named):
            return False
        fields = self._split(line)
        wordy = self._titles_left > 0 and not any(map(_is_value, fields))
        self._titles_left = max(self._titles_left - 1, 0)
        if not lacking(named, fields) and (named or (wordy and len(fields) >= self.width)):
            self.header = line
            return True
        return wordy or (not self._first and not self.header and line.startswith("# "))

    def _places(self, names: list[str]) -> Sequence[int]:
        if not self.inputs:
            return range(self.width)
        places = []
        for name in self.inputs:
            if names.count(name.casefold()) == 1:
                places.append(names.index(name.casefold()))
            elif name.isdecimal() and len(name) < 9 and 1 <= int(name) <= (len(names) or int(name)):
                places.append(int(name) - 1)
            elif not names and self._titles_left and not name.isdecimal():
                raise BadRow(f"no header so far has all the names in --inputs, such as {name!r:.80}")
            else:
                found = f"The header is {self.header!r:.200}" if names else "No header has all the names"
                raise ElmanError(
                    f"--inputs has {name!r:.80}, which must name one column or count from 1. {found}."
                )
        return places


def read_rows(source: Any, width: int, options: ReadOptions) -> tuple[NDArray[np.float64], list[str]]:
    """What a `RowReader` takes, as a whole table [T, width], and the names in its header if it has one.

    Here a bad row is an error, so that no output goes missing unseen.
    """
    table = read_table(source, options)
    names = table.names if len(table.names) <= width else [*filter(table.is_numeric, table.names)]
    if len(names) != width:
        raise ElmanError(
            f"{table.place(0)}: expected {counted(width, 'column')}, but got {len(table.names)}."
        )
    for name in lacking(table.names, names):
        log.warning(f"The column {name!r:.80} of {table.source} does not hold numbers, and is left out.")
    rows = np.column_stack([table.numbers(name) for name in names])
    if len(gaps := np.argwhere(np.isnan(rows))):
        row, column = gaps[0, 0], table.names.index(names[gaps[0, 1]])
        raise ElmanError(f"{table.place(row)}: expected a number, but column {column + 1} has none.")
    return rows, names if table.has_header else []


def _plain(line: str) -> str:
    """Without what surrounds it, and empty if it holds no cell. Joined files have a byte-order mark each."""
    if problem := unreadable(line):
        raise BadRow(problem)
    line = line.removeprefix("\ufeff").strip(" \n")
    return line if line.strip(_DELIMITERS + '"\xa0') else ""


def _is_value(cell: str) -> bool:
    return has_digits(cell) or cell.casefold() == "nan"


def _skipped(number: int, kind: str, line: str) -> Any:
    log.warning(f"Line {number} is read as {kind}: {line!r:.80}")


def _from_json(text: str) -> Cells:
    try:
        return {name: json_text(value) for name, value in parse_json(text).items()}
    except (ValueError, RecursionError) as error:
        raise BadRow(f"it is not a JSON object ({error})") from error
