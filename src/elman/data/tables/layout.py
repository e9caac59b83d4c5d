"""Where the table is in delimited text: its delimiter and quoting, its header, and what stands around it."""

from __future__ import annotations

import csv
import re
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Sequence
from itertools import islice, pairwise
from typing import NamedTuple

from elman.data.tables.numbers import MISSING, has_digits, is_number
from elman.data.tables.table import folded
from elman.errors import ElmanError

Record = tuple[int, list[str]]  # the line on which a row starts, and its cells
HeaderTest = Callable[[list[str]], bool]
SAMPLE_ROWS = 300
NO_DELIMITER = "\0"  # no text holds a NUL, so this gives one column
_MAX_TITLES = 100
_LONGEST_NAME = 60
_LINE = re.compile(r".*\n|.+")  # not splitlines(), which also cuts at characters that texts may hold
_TABBED_QUOTES = re.compile(r'(?<![^\t\n])"(?:[^"]|"")*+"(?![^\t\n])')
_DECIMAL_COMMA = re.compile(r"[-+]?[0-9]+(,[0-9]+)?")
_TIME_NAMES = {"date", "time", "datetime", "timestamp", "day", "month", "year", "ds", "t"}
_USUAL_NAMES = _TIME_NAMES | {"id", "label", "target"}
_SUMMARY = re.compile(r"(grand )?(totals?|sum|mean|average|source|notes?)\s*(:.*)?", re.IGNORECASE)
_YEAR = re.compile(r"(1[6-9]|2[01])[0-9]{2}")
_PERIOD = re.compile(r"[0-9]{4}[- ]?[QMW][0-9]{1,2}|Q[1-4][- /]?[0-9]{4}")


class UnevenRows(ElmanError):
    """A row that cannot be cut into the table's columns."""

    has_header = False  # if there is none, the text may be no table at all


class Dialect(NamedTuple):
    delimiter: str
    quoted: bool


def records(text: str, dialect: Dialect, source: str, strict: bool = True) -> Iterator[Record]:
    """Every row, empty ones too."""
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
            yield line, cells
            line = reader.line_num + 1
    except csv.Error as error:
        raise UnevenRows(
            f"{source}, line {line}: a cell that opens with a quotation mark must end with one ({error}). "
            'Inside such a cell, write each quotation mark twice: "".'
        ) from error


def first_rows(text: str, dialect: Dialect) -> list[Record]:
    """Of those that hold anything. In a table of one column, "" is an empty cell."""
    rows = records(text, dialect, "", strict=False)
    kept = (
        row for row in rows if count_filled(row[1]) or (row[1] == [""] and dialect.delimiter == NO_DELIMITER)
    )
    return list(islice(kept, SAMPLE_ROWS))


def find_dialect(text: str) -> Dialect:
    """The delimiter that cuts the most rows into the same number of cells."""
    # Tab-separated text is often written without quoting, and its quotation marks are then its own.
    tabs = Dialect("\t", quoted="\t" not in text[:100_000] or '"' not in _TABBED_QUOTES.sub("", text))
    best, best_share = Dialect(NO_DELIMITER, quoted=True), 0.5
    for dialect in (tabs, *(Dialect(mark, quoted=True) for mark in ";|, ")):
        undecided = best.delimiter == NO_DELIMITER
        if dialect.delimiter not in text or (dialect.delimiter == " " and not undecided):
            continue
        rows = [cells for _, cells in first_rows(text, dialect)]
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


def _plain_numbers(rows: list[list[str]]) -> bool:
    cells = [cell for cells in rows for cell in cells]
    grouped = all(re.fullmatch(r"[0-9]{3}([.,][0-9]+)?", cell) for cells in rows for cell in cells[1:])
    return not grouped and 2 * sum(map(has_digits, cells)) > len(cells)


def _one_column_of_decimals(rows: list[list[str]]) -> bool:
    """One name over cells such as 4,25."""
    return len(rows[0]) == 1 and all(
        _DECIMAL_COMMA.fullmatch(",".join(cells)) or count_filled(cells) == len(cells) == 1
        for cells in rows[1:]
    )


class TableLayout:
    """The header, and the first row of data, as a table's first rows show them.

    `spaced` says that spaces divide the cells. `header` is the user's word on whether there is one. `names` are
    columns that the caller expects, which give the header away, and `codes` the user's words for a missing value.
    A table of texts, in which any row can look like a header or a footer gives `is_header` to test its first row.
    """

    def __init__(
        self,
        top: list[Record],
        source: str,
        spaced: bool,
        header: bool | None,
        names: Sequence[str],
        codes: Collection[str],
        is_header: HeaderTest | None,
    ) -> None:
        self.top, self.source, self.codes = top, source, codes
        # Between spaces, the mark before a header such as "# year month" is no cell.
        rows = self.rows = [
            cells[1:] if spaced and cells[0] == "#" and cells[1:] else cells for _, cells in top
        ]
        self.width = usual_width([cells for cells in rows if len(cells) > 1 or not is_header])
        body = rows[min(len(rows) // 2, _MAX_TITLES) :]
        # The columns of numbers or dates.
        self.typed = [] if is_header else [at for at in range(self.width) if self._mostly_digits(body, at)]
        full = [*filter(self._is_full, range(min(len(rows), _MAX_TITLES)))] or [0]
        if header is False:
            self.header = None
        elif is_header:
            self.header = full[0] if header or is_header(rows[full[0]]) else None
        else:
            self.header = self._find_header(full, bool(header), names)
        self.names = [] if self.header is None else [cell.strip() for cell in rows[self.header]]
        self.start = (0 if is_header else full[0]) if self.header is None else self._below_header()
        self.row_names = self._lacks_first_name()
        above = [at for at, cells in enumerate(rows[: self.start]) if len(cells) > 1 and has_digits(cells[0])]
        if sum(self._is_data(rows[at]) for at in above) > 2:
            raise self.second_table(top[above[-1] + 1][0])

    def is_footer(self, cells: list[str]) -> bool:
        if not self.typed:
            return False
        first = next((cell.strip() for cell in cells if cell.strip()), "")
        if first == cells[self.typed[0] if len(cells) > self.typed[0] else 0].strip():
            return self._is_word(first) and (self.width > 1 or " " in first or is_summary(first))
        # The label of a total is alone among the numbers, wherever it stands.
        words = [cell.strip() for cell in cells if self._is_word(cell)]
        return is_summary(first) or (any(map(is_summary, words)) and not self._is_data(cells))

    def is_another_header(self, cells: list[str]) -> bool:
        """Whether a row further down has names over the numbers, and no numbers of its own."""
        named = any(self._is_word(cells[at]) for at in self.typed if at < len(cells))
        return named and count_filled(cells) > 1 and not any(map(has_digits, cells))

    def second_table(self, line: int) -> ElmanError:
        return ElmanError(
            f"{self.source}, line {line}: a second table starts here. Save each table in a file or a sheet of its own."
        )

    def _find_header(self, full: list[int], insist: bool, names: Sequence[str]) -> int | None:
        """`full` are the rows near the top that are as wide as the table."""
        rows, top = self.rows, self.rows[:_MAX_TITLES]
        named = [name for name in names if not name.isdecimal()]
        if named and (found := [at for at, cells in enumerate(top) if not lacking(named, cells)]):
            return found[0]
        if self.typed:
            # A date that stands alone on its row may be a title.
            data = [
                at for at in full if self._is_data(rows[at]) and count_filled(rows[at]) >= min(self.width, 2)
            ]
            first = min(data, default=len(rows))
            if data and periods_in(rows[first]) and not any(map(periods_in, rows[first + 1 : first + 3])):
                return first
            wordy = [at for at in full if at < first and self._could_be_header(at)]
            if 0 < first < len(rows) and self._is_one_short(rows[first - 1]) and not wordy:
                return first - 1
        else:
            wordy = [at for at in full[:1] if _reads_as_names(rows[at:])]
        if wordy:
            plain = [at for at in wordy if not self.top[at][1][0].startswith("#")]
            # The last comment may be of units.
            return max(plain or wordy[-2:], key=lambda at: _merit(rows[at]))
        # pandas numbers the columns from 0 where they have no names.
        numbered = [cell.strip() for cell in rows[full[0]]] == [*map(str, range(max(self.width, 3)))]
        return full[0] if insist or numbered else None

    def _could_be_header(self, at: int) -> bool:
        """Whether a row has words over the numbers, and is not a row of data with a bad cell in it."""
        cells = self.rows[at]
        words = sum(self._is_word(cells[column]) for column in self.typed)
        if 0 in self.typed and has_digits(cells[0]):
            return 2 * words > len(self.typed)
        if words != 1:
            return words > 1
        typed = set(self.typed)
        return _reads_as_names(
            [[cell for column, cell in enumerate(row) if column not in typed] for row in self.rows[at:]]
        )

    def _below_header(self) -> int:
        """Passes over units, dashes, and the further rows of a header of several levels."""
        assert self.header is not None
        start, rows = self.header + 1, self.rows
        while start < min(len(rows) - 1, self.header + 5) and len(self.typed) > 1:
            # Words in the columns of text alone make a row of data that lacks its numbers.
            words = any(map(self._is_word, rows[start]))
            if any(map(has_digits, rows[start])) or (words and self._is_data(rows[start])):
                break
            if start > self.header + 1 and count_filled(rows[start]) == 1 and rows[start][0].strip():
                self.names[0] = rows[start][0].strip()  # pandas gives the name of the index a row of its own
            start += 1
        return start

    def _is_one_short(self, cells: list[str]) -> bool:
        """Whether it has a name for all columns but one. A single one is more likely a title."""
        counted = [row[0] for row in self.rows[1:4]] == ["1", "2", "3"] and " " not in cells[0]
        return len(cells) == self.width - 1 and all(map(self._is_word, cells)) and (self.width > 2 or counted)

    def _lacks_first_name(self) -> bool:
        """Whether the header is one cell short because the rows start with names of their own, as R writes them."""
        data = [cells for cells in self.rows[self.start :] if len(cells) == self.width]
        if (
            not self.names
            or len(self.names) != self.width - 1
            or not any(cells[-1].strip() for cells in data)
        ):
            return False
        firsts = [cells[0].strip() for cells in data]
        # "date,flow" over "2024-03-01,4,25" has decimal commas, and no row names.
        split = all(
            is_number(cells[1]) and cells[-1].strip().isdecimal() and "." not in "".join(cells[1:])
            for cells in data
        )
        measured = any(is_number(first) and not first.isdecimal() for first in firsts)
        if len(set(firsts)) == len(firsts) and not (
            measured or (split and folded(self.names[0]) in _TIME_NAMES)
        ):
            return True
        raise ElmanError(
            f"{self.source}, line {self.top[self.start][0]}: expected {len(self.names)} cells as in the header, but "
            f"got {self.width}. Give every column a name, and put quotation marks around a cell that holds the "
            "delimiter."
        )

    def _is_full(self, at: int) -> bool:
        """Not a title padded with empty cells, a comment, or a line such as "Exported:,2024-05-01"."""
        cells, first = self.rows[at], self.top[at][1][0].strip()
        comment = bool(self.typed) and first.startswith("#") and count_filled(cells) != self.width
        alone = self.width > 1 and count_filled(cells) == 1 and self._is_word(first)
        labelled = bool(self.typed) and first.endswith(":") and first.count(" ") < 2
        return len(cells) >= self.width and not (alone or labelled or comment)

    def _is_data(self, cells: list[str]) -> bool:
        return not any(self._is_word(cells[at]) for at in self.typed if at < len(cells))

    def _is_word(self, cell: str) -> bool:
        text = cell.strip()
        return text.casefold() not in MISSING and text not in self.codes and not has_digits(text)

    def _mostly_digits(self, rows: list[list[str]], at: int) -> bool:
        cells = [cells[at] for cells in rows if at < len(cells)]
        digits = sum(map(has_digits, cells))
        return digits > 0 and digits >= sum(map(self._is_word, cells))


def _merit(cells: list[str]) -> tuple[bool, int, bool]:
    """As a header, among rows with words. One that groups the columns comes before it, and their units after."""
    return not has_digits(cells[0]), count_filled(cells), any(folded(cell) in _USUAL_NAMES for cell in cells)


def _reads_as_names(rows: list[list[str]]) -> bool:
    """Among texts alone, a header is short, and does not come again in a column as a label would."""
    return all(
        len(name) <= _LONGEST_NAME
        and name.count(" ") < 4
        and not any(cells[at : at + 1] == [name] and cells != rows[0] for cells in rows[1:])
        for at, name in enumerate(rows[0])
        if name
    )


def periods_in(cells: Sequence[str]) -> list[str]:
    """The years or dates at the end of a header such as "name,1980,1981,1982", over a column for each time."""
    texts = [cell.strip() for cell in cells if cell.strip()]
    years = [text for text in texts if _YEAR.fullmatch(text)]
    steps = {int(later) - int(earlier) for earlier, later in pairwise(years)}
    dates = [text for text in texts if _PERIOD.fullmatch(text) or (has_digits(text) and not is_number(text))]
    found = years if len(steps) == 1 and 0 < abs(steps.pop()) <= 10 else dates
    return found if len(set(found)) == len(found) > 2 and len(found) > len(texts) / 2 else []


def count_filled(cells: list[str]) -> int:
    return sum(bool(cell.strip()) for cell in cells)


def lacking(wanted: Sequence[str], cells: Sequence[str]) -> list[str]:
    """Those of the `wanted` names that a row does not have, in any case."""
    given = set(map(folded, cells))
    return [name for name in wanted if folded(name) not in given]


def is_summary(cell: str) -> bool:
    """Whether it is the label of a spreadsheet's last row, such as "Total"."""
    return _SUMMARY.fullmatch(cell) is not None
