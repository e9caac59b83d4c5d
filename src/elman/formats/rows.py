"""Rows of numbers, a line at a time. A stream cannot be looked over first, so each line must explain itself."""

from __future__ import annotations

import csv
import logging
import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from elman.errors import ElmanError
from elman.formats.arriving import unreadable
from elman.formats.text import Source, read_text

log = logging.getLogger("elman")
_DELIMITERS = ";\t|, "  # the first of these that a line holds divides it
_MAX_TITLES = 10  # lines among which the header is looked for
_LARGEST = 3.4028235e38  # in float32
_QUOTED = re.compile(r'"[^"]*"')
_NUMBER = re.compile(r"[-+]?([0-9]+(\.[0-9]*)?|\.[0-9]+)([eE][-+]?[0-9]+)?")
_NUMERIC = re.compile(r"[-+\u2212]?([.,]?[0-9][-+0-9.,eE]*|nan|inf|infinity)", re.IGNORECASE)
_GROUPED = re.compile(r"[-+]?[1-9][0-9]{0,2}(,[0-9]{3})+(\.[0-9]*)?")
_GROUPING_SPACE = re.compile(r"(?<=[0-9])[ \xa0\u202f](?=[0-9]{3}(?![0-9]))")
_SWAP_MARKS = str.maketrans(".,", ",.")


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
            raise ElmanError(f"The model takes {_columns(width)}, but --inputs names {len(inputs)}.")
        if decimal not in (None, ".", ","):
            raise ElmanError(f"--decimal must be . or , but is {decimal!r:.20}.")
        self.width, self.inputs, self.decimal = width, inputs, decimal
        # All that a later run needs to read on.
        self.header = ""
        self.decimal_commas = False
        self._titles_left = _MAX_TITLES

    def read(self, line: str, number: int) -> Row | None:
        """The row, or None for a blank line, a title or a header."""
        if problem := unreadable(line):
            raise BadRow(problem)
        line = line.removeprefix("\ufeff").strip(" \n")  # joined files have a mark each
        if not line.strip(_DELIMITERS + '"\xa0') or line == self.header:
            return None
        if self._is_heading(line):
            log.warning(f"Line {number} is read as a heading: {line!r:.80}")
            return None
        names, delimiter = self._split(self.header.casefold()) if self.inputs and self.header else ([], "")
        fields, delimiter = self._split(line, delimiter)
        places = self._places(names)
        count = len(names) or (max(len(fields), max(places) + 1) if self.inputs else self.width)
        if len(fields) < count or any(fields[count:]):
            advice = "" if len(fields) < count or self.inputs else ". Choose columns with --inputs"
            if advice and delimiter == "," and len(fields) <= 2 * count:
                advice += ", or pass `--decimal ,` if these are decimal commas"
            raise BadRow(f"expected {_columns(count)}, but got {len(fields)}{advice}")
        # Between semicolons a comma is a decimal mark. Elsewhere it is one unless it could group thousands.
        commas = self.decimal_commas or any(
            "," in fields[at] and (delimiter == ";" or not _GROUPED.fullmatch(fields[at])) for at in places
        )
        numbers = [self._number(fields[at], at, commas) for at in places]
        self.decimal_commas, self._titles_left = commas, 0
        return Row(numbers, [fields[at] for at in range(count) if at not in places] if self.inputs else [])

    def _is_heading(self, line: str) -> bool:
        """Whether a line is the header, which is then kept, or a title. Names find a header anywhere."""
        named = {name.casefold() for name in self.inputs if not name.isdecimal()}
        if not (self._titles_left or named):
            return False
        fields = self._split(line.casefold())[0]
        wordy = self._titles_left > 0 and not any(map(_NUMERIC.fullmatch, fields))
        self._titles_left = max(self._titles_left - 1, 0)
        if named <= {*fields} and (named or (wordy and len(fields) >= self.width)):
            self.header = line
            return True
        return wordy

    def _split(self, line: str, delimiter: str = "") -> tuple[list[str], str]:
        if not delimiter:
            bare = _QUOTED.sub("", line)
            if self.decimal == "," and bare == line and not re.search(r"[^0-9],|,[^0-9]", line):
                bare = bare.replace(",", "")  # each lies between digits, so they are decimal commas
            delimiter = next(
                (mark for mark in _DELIMITERS if mark in bare), ";" * (self.decimal == ",") or ","
            )
        try:
            fields = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))
        except csv.Error as error:
            raise BadRow(str(error)) from error
        return [field.strip() for field in fields], delimiter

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
        text = _GROUPING_SPACE.sub("", field.replace("\N{MINUS SIGN}", "-"))
        if self.decimal == "," or (commas and not self.decimal):
            text = text.translate(_SWAP_MARKS)
        if _GROUPED.fullmatch(text) and (self.decimal or "." in text):
            text = text.replace(",", "")
        elif "," in text and not self.decimal:
            if _GROUPED.fullmatch(text):
                raise BadRow(
                    f"column {at + 1} holds {field!r:.40}, whose mark may be a decimal one or may group "
                    "thousands. Pass `--decimal .` or `--decimal ,`"
                )
            text = text.replace(",", ".")
        if not _NUMBER.fullmatch(text) or abs(value := float(text)) > _LARGEST:
            found = f"holds {field!r:.40}" if field else "is empty"
            raise BadRow(f"expected a finite number, but column {at + 1} {found}")
        return value


def read_rows(source: Source, width: int, encoding: str = "utf-8") -> NDArray[np.float64]:
    """A whole file, [T, width]. Here a bad row is an error: no output may go missing unseen."""
    reader, rows = RowReader(width), []
    for number, line in enumerate(read_text(source, encoding).split("\n"), 1):
        try:
            rows += [row.numbers] if (row := reader.read(line, number)) else []
        except BadRow as error:
            advice = " Only `elman stream` has that option: here, pass the numbers." * ("--" in str(error))
            raise ElmanError(f"{source}, line {number}: {error}.{advice}") from error
    if not rows:
        raise ElmanError(f"Expected rows of numbers in {source}, but it has none.")
    return np.array(rows)


def _columns(count: int) -> str:
    return "1 column" if count == 1 else f"{count} columns"
