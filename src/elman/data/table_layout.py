"""Where the table is in a delimited file: its delimiter and quoting, its header, and what stands around it."""

from __future__ import annotations

import csv
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import NamedTuple

from elman.data.table_numbers import MISSING, has_digits
from elman.errors import ElmanError

Record = tuple[int, list[str]]  # the line on which a row starts, and its cells
SAMPLE_ROWS = 300
NO_DELIMITER = "\0"  # no text holds a NUL, so this gives one column
_MAX_TITLES = 50
_LONGEST_NAME = 60
_LINE = re.compile(r".*\n|.+")  # not splitlines(), which also cuts at characters that texts may hold
_TABBED_QUOTES = re.compile(r'(?<![^\t\n])"(?:[^"]|"")*+"(?![^\t\n])')
_DECIMAL_COMMA = re.compile(r"[-+]?[0-9]+(,[0-9]+)?")
_USUAL_NAMES = {"date", "time", "datetime", "timestamp", "day", "ds", "id", "label", "target"}
_SUMMARY = re.compile(r"(grand )?(totals?|sum|mean|average|source|notes?)\s*(:.*)?", re.IGNORECASE)


class Dialect(NamedTuple):
    delimiter: str
    quoted: bool


def records(text: str, dialect: Dialect, source: str, strict: bool = True) -> Iterator[Record]:
    """Every row that holds anything. In a table of one column, "" is an empty cell and so is kept."""
    csv.field_size_limit(max(csv.field_size_limit(), len(text)))
    lines: Iterator[str] = (found[0] for found in _LINE.finditer(text))
    reader = csv.reader(
        map(str.strip, lines) if dialect.delimiter == " " else lines,
        delimiter=dialect.delimiter,
        quoting=csv.QUOTE_MINIMAL if dialect.quoted else csv.QUOTE_NONE,
        skipinitialspace=dialect.delimiter != "\t",
        strict=strict,
    )
    line = 1
    try:
        for cells in reader:
            if (cells == [""] and dialect.delimiter == NO_DELIMITER) or "".join(cells).strip():
                yield line, cells
            line = reader.line_num + 1
    except csv.Error as error:
        raise ElmanError(
            f"{source}, line {line}: a cell that opens with a quotation mark must end with one ({error}). "
            'Inside such a cell, write each quotation mark twice: "".'
        ) from error


def split_line(text: str, delimiter: str) -> list[str]:
    """The cells of one line that came alone, without the blanks around them."""
    rows = records(text, Dialect(delimiter, quoted=True), "The input", strict=False)
    return [cell.strip() for _, cells in rows for cell in cells]


def is_summary(cell: str) -> bool:
    """Whether it is the label of a spreadsheet's last row, such as "Total"."""
    return _SUMMARY.fullmatch(cell) is not None


def find_dialect(text: str) -> Dialect:
    """The delimiter that cuts the most rows into the same number of cells."""
    # Tab-separated text is often written without quoting, and its quotation marks are then its own.
    tabs = Dialect("\t", quoted="\t" not in text[:100_000] or '"' not in _TABBED_QUOTES.sub("", text))
    best, best_share = Dialect(NO_DELIMITER, quoted=True), 0.5
    for dialect in (tabs, *(Dialect(mark, quoted=True) for mark in ";|, ")):
        undecided = best.delimiter == NO_DELIMITER
        if dialect.delimiter == " " and not undecided:
            break
        rows = [cells for _, cells in islice(records(text, dialect, "", strict=False), SAMPLE_ROWS)]
        width = usual_width([cells for cells in rows if len(cells) > 1])
        share = sum(len(cells) == width for cells in rows) / max(len(rows), 1)
        if dialect.delimiter == " " and not _plain_numbers(rows[len(rows) // 2 :]):
            continue
        if dialect.delimiter == "," and width == 2 and _one_column_of_decimals(rows):
            continue
        if width > 1 and (share > best_share or (share == best_share and undecided)):
            best, best_share = dialect, share
    return best


def usual_width(rows: Sequence[list[str]]) -> int:
    counts = Counter(map(len, rows))
    return max(counts, key=lambda width: (counts[width], width), default=1)


class Layout:
    """What the first rows show. `names` are columns that the caller expects, which give the header away."""

    def __init__(self, rows: list[list[str]], header: bool | None, names: Sequence[str]) -> None:
        self.width = usual_width(rows)
        body = rows[min(len(rows) // 2, _MAX_TITLES) :]
        self.typed = [at for at in range(self.width) if _mostly_digits(body, at)]  # of numbers or dates
        top = rows[:_MAX_TITLES]
        full = [at for at, cells in enumerate(top) if len(cells) >= self.width and not self._is_title(cells)]
        self.start = full[0] if full else 0  # the first row of data
        self.header = None if header is False else self._find_header(rows, full, bool(header), names)
        if self.header is not None:
            self.start = self.header + (2 if self._has_units(top[self.header + 1 :]) else 1)

    def is_footer(self, cells: list[str]) -> bool:
        if not self.typed:
            return False
        first = next((cell.strip() for cell in cells if cell.strip()), "")
        if first == cells[self.typed[0] if len(cells) > self.typed[0] else 0].strip():
            return _is_word(first) and (self.width > 1 or " " in first or is_summary(first))
        return is_summary(first)

    def _find_header(
        self, rows: list[list[str]], full: list[int], insist: bool, names: Sequence[str]
    ) -> int | None:
        """`full` are the rows near the top that are as wide as the table."""
        wanted = {name.casefold() for name in names if not name.isdecimal()}
        for at, cells in enumerate(rows[:_MAX_TITLES]):
            if wanted and wanted <= {cell.strip().casefold() for cell in cells}:
                return at
        if self.typed:
            # A date that stands alone on its row may be a title.
            data = [at for at in full if self._is_data(rows[at]) and _filled(rows[at]) >= min(self.width, 2)]
            wordy = [at for at in full if not self._is_data(rows[at]) and at < min(data, default=len(rows))]
        else:
            wordy = [at for at in full[:1] if _reads_as_names(rows[at:])]
        if wordy:
            return max(wordy, key=lambda at: _merit(rows[at]))
        # pandas numbers the columns from 0 where they have no names.
        numbered = [cell.strip() for cell in rows[self.start]] == [*map(str, range(max(self.width, 3)))]
        return self.start if insist or numbered else None

    def _has_units(self, below: list[list[str]]) -> bool:
        """Whether the first of the rows below the header has units, or nothing but dashes."""
        if len(below) < 2 or len(self.typed) < 2 or any(map(has_digits, below[0])):
            return False
        # Words under the columns of text alone make a row of data that lacks its numbers.
        first, second = (len(cells) >= self.width and self._is_data(cells) for cells in below[:2])
        return not any(map(_is_word, below[0])) or (second and not first)

    def _is_title(self, cells: list[str]) -> bool:
        """A spreadsheet pads a title with empty cells."""
        first = cells[0].strip()
        alone = self.width > 1 and _filled(cells) == 1 and _is_word(first)
        return alone or (bool(self.typed) and first.endswith(":") and first.count(" ") < 2)

    def _is_data(self, cells: list[str]) -> bool:
        return not any(_is_word(cells[at]) for at in self.typed)


def _is_word(cell: str) -> bool:
    return cell.strip().casefold() not in MISSING and not has_digits(cell)


def _filled(cells: list[str]) -> int:
    return sum(bool(cell.strip()) for cell in cells)


def _merit(cells: list[str]) -> tuple[int, bool]:
    """As a header, among rows of words. One that groups the columns comes before it, and their units after."""
    return _filled(cells), any(cell.strip().casefold() in _USUAL_NAMES for cell in cells)


def _mostly_digits(rows: list[list[str]], at: int) -> bool:
    cells = [cells[at] for cells in rows if at < len(cells)]
    return sum(map(has_digits, cells)) > sum(map(_is_word, cells))


def _reads_as_names(rows: list[list[str]]) -> bool:
    """Among texts alone, a header is short, and does not come again in a column as a label would."""
    return all(
        len(name) <= _LONGEST_NAME
        and name.count(" ") < 4
        and not any(cells[at : at + 1] == [name] and cells != rows[0] for cells in rows[1:])
        for at, name in enumerate(rows[0])
        if name
    )


def _plain_numbers(rows: list[list[str]]) -> bool:
    cells = [cell for cells in rows for cell in cells]
    grouped = all(re.fullmatch(r"[0-9]{3}([.,][0-9]+)?", cell) for cells in rows for cell in cells[1:])
    return not grouped and 2 * sum(map(has_digits, cells)) > len(cells)


def _one_column_of_decimals(rows: list[list[str]]) -> bool:
    """One name over cells such as 4,25."""
    return len(rows[0]) == 1 and all(
        _DECIMAL_COMMA.fullmatch(",".join(cells)) or _filled(cells) == len(cells) == 1 for cells in rows[1:]
    )
