"""Rows of numbers, a line at a time. A stream cannot be looked over first, so each line must explain itself."""

from __future__ import annotations

import logging
import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from elman.data.arriving import unreadable
from elman.data.sources import Source
from elman.data.table_layout import is_summary, split_line
from elman.data.table_numbers import check_decimal, has_digits, read_number, shown_mark
from elman.errors import ElmanError
from elman.wording import counted

log = logging.getLogger("elman")
DELIMITERS = "\t;|, "  # the first of these that a line holds divides it
_MAX_TITLES = 10  # lines among which the header is looked for
_LARGEST = 3.4028235e38  # in float32
_QUOTED = re.compile(r'"[^"]*"')


class BadRow(ElmanError):
    """One row cannot be used. Those after it may be sound."""


class Row(NamedTuple):
    numbers: list[float]
    rest: list[str]  # the columns that `inputs` leaves out, as written


class RowReader:
    """Reads the lines of one table, in order.

    `inputs` picks columns, by name or by number from 1. `decimal` is "." or ",", where lines do not show it.
    """

    def __init__(self, width: int, inputs: Sequence[str] = (), decimal: str | None = None) -> None:
        if inputs and len(inputs) != width:
            raise ElmanError(f"The model takes {counted(width, 'column')}, but --inputs names {len(inputs)}.")
        check_decimal(decimal)
        self.width, self.inputs, self.decimal = width, inputs, decimal
        # All that a later run needs to read on.
        self.header = ""
        self.decimal_commas = False
        self._titles_left = _MAX_TITLES
        self._first_label: str | None = None  # if the first row says "mean", later ones that do are rows too

    def read(self, line: str, number: int) -> Row | None:
        """The row, or None for a blank line, a title, a header or a total."""
        line = plain_line(line)
        if not line or line == self.header:
            return None
        if self._is_heading(line):
            note_skipped(number, "a heading", line)
            return None
        names, delimiter = self._split(self.header.casefold()) if self.inputs and self.header else ([], "")
        fields, delimiter = self._split(line, delimiter)
        label = next(filter(None, fields), "")
        if is_summary(label) and self._first_label not in (None, label):
            note_skipped(number, "a summary", line)
            return None
        places = self._places(names)
        count = len(names) or (max(len(fields), max(places) + 1) if self.inputs else self.width)
        if len(fields) < count or any(fields[count:]):
            advice = "" if len(fields) < count or self.inputs else ". Choose columns with --inputs"
            if advice and delimiter == "," and len(fields) <= 2 * count:
                advice += ", or pass `--decimal ,` if these are decimal commas"
            raise BadRow(f"expected {counted(count, 'column')}, but got {len(fields)}{advice}")
        cells = [fields[at] for at in places]
        # Between semicolons a comma is a decimal mark, even where it could group thousands.
        commas = (
            self.decimal_commas or shown_mark(cells) == "," or (delimiter == ";" and "," in "".join(cells))
        )
        numbers = [self._number(fields[at], at, commas) for at in places]
        self.decimal_commas, self._titles_left = commas, 0
        self._first_label = self._first_label or label
        return Row(numbers, [fields[at] for at in range(count) if at not in places] if self.inputs else [])

    def _is_heading(self, line: str) -> bool:
        """Whether a line is the header, which is then kept, or a title. Names find a header anywhere."""
        named = {name.casefold() for name in self.inputs if not name.isdecimal()}
        if not (self._titles_left or named):
            return False
        fields = self._split(line.casefold())[0]
        wordy = self._titles_left > 0 and not any(has_digits(field) or field == "nan" for field in fields)
        self._titles_left = max(self._titles_left - 1, 0)
        if named <= {*fields} and (named or (wordy and len(fields) >= self.width)):
            self.header = line
            return True
        return wordy or (self._first_label is None and not self.header and line.startswith("# "))

    def _split(self, line: str, delimiter: str = "") -> tuple[list[str], str]:
        if not delimiter:
            bare = _QUOTED.sub("", line)
            if self.decimal == "," and bare == line and not re.search(r"[^0-9],|,[^0-9]", line):
                bare = bare.replace(",", "")  # each lies between digits, so they are decimal commas
            delimiter = next(
                (mark for mark in DELIMITERS if mark in bare), ";" * (self.decimal == ",") or ","
            )
        return split_line(line, delimiter), delimiter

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

    def _number(self, field: str, at: int, commas: bool) -> float:
        value = read_cell(field, f"column {at + 1}", self.decimal, "," if commas else None)
        if value is None or not abs(value) <= _LARGEST:
            found = f"holds {field!r:.40}" if field else "is empty"
            raise BadRow(f"expected a finite number, but column {at + 1} {found}")
        return value


def plain_line(line: str) -> str:
    """Without what surrounds it, and empty if it holds no cell. Joined files have a byte-order mark each."""
    if problem := unreadable(line):
        raise BadRow(problem)
    line = line.removeprefix("\ufeff").strip(" \n")
    return line if line.strip(DELIMITERS + '"\xa0') else ""


def note_skipped(number: int, kind: str, line: str) -> None:
    log.warning(f"Line {number} is read as {kind}: {line!r:.80}")


def read_cell(cell: str, where: str, given: str | None, usual: str | None) -> float | None:
    """As `read_number`, by the user's mark. Without that, `usual` decides a cell that fits either."""
    if given or not ("," in cell or usual == ","):
        return read_number(cell, given or ".")
    point, comma = (read_number(cell, mark) for mark in ".,")
    if point is None or comma is None:
        return comma if point is None else point
    if usual is None:
        raise BadRow(
            f"{where} holds {cell!r:.40}, whose mark may be a decimal one or may group thousands. "
            "Pass `--decimal .` or `--decimal ,`"
        )
    return comma if usual == "," else point


class Numbers(NamedTuple):
    values: NDArray[np.float64]  # [T, width]
    names: list[str]  # none without a header


def read_rows(source: Source, width: int, encoding: str = "utf-8", decimal: str | None = None) -> Numbers:
    """A whole file. Here a bad row is an error: no output may go missing unseen."""
    from elman.data.table_reader import read_table

    table = read_table(source, encoding, decimal=decimal)
    names = table.names if len(table.names) <= width else [*filter(table.is_numeric, table.names)]
    if len(names) != width:
        raise ElmanError(
            f"{table.place(0)}: expected {counted(width, 'column')}, but got {len(table.names)}."
        )
    for name in table.names:
        if name not in names:
            log.warning(f"The column {name!r:.80} of {table.source} does not hold numbers, and is left out.")
    rows = np.column_stack([table.numbers(name) for name in names])
    if len(gaps := np.argwhere(np.isnan(rows))):
        row, column = gaps[0, 0], table.names.index(names[gaps[0, 1]])
        raise ElmanError(f"{table.place(row)}: expected a number, but column {column + 1} has none.")
    return Numbers(rows, names if table.has_header else [])
