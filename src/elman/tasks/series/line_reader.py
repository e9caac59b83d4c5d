"""The lines of a table that is still arriving, as cells under a model's names for its columns."""

from __future__ import annotations

from elman.data.columns import Columns
from elman.data.rows import DELIMITERS, BadRow, note_skipped, plain_line
from elman.data.table import list_columns
from elman.data.table_json import parse, text_of
from elman.data.table_layout import is_summary, split_line
from elman.data.table_numbers import has_digits
from elman.errors import ElmanError
from elman.tasks.series.row_encoder import by_name

Cells = dict[str, str]


class LineReader:
    """Takes CSV rows, with or without a header, or JSON lines.

    `needed` are the columns of a whole row, and `least` those that make a line the header.
    """

    def __init__(self, columns: Columns, needed: list[str], least: list[str], decimal: str | None) -> None:
        self.columns, self.needed, self.least = columns, needed, least
        self.decimal = decimal or columns.decimal
        self.header = ""  # its delimiter and then the line, which is all that a later run needs to read on
        self._other_header: list[str] = []  # names that came in its place

    def read(self, text: str, line: int, started: bool) -> Cells | None:
        """None for a line that holds no row. Titles come only before the rows have `started`."""
        if not (text := plain_line(text)):
            return None
        found = _from_json(text) if text[0] == "{" else self._from_csv(text, line, started)
        if found is None:
            return None
        cells = by_name(found, self.columns.file)
        if started and text[0] != "{" and self._is_total(cells):
            note_skipped(line, "a summary", text)
            return None
        return cells

    def _from_csv(self, text: str, line: int, started: bool) -> Cells | None:
        if self._take_header(text):
            return None
        layouts, delimiter = self._layouts(text)
        cells = split_line(text, delimiter)
        if not started and self._is_heading(text, cells):
            note_skipped(line, "a heading", text)
            return None
        if self._other_header and not self.header:
            raise ElmanError(
                f"The model needs {list_columns(_lacking(self.needed, self._other_header))}, but the header "
                f"has {list_columns(self._other_header)}."
            )
        for names in layouts:
            only_empty_beyond = self.header and len(cells) > len(names) and not any(cells[len(names) :])
            if len(cells) == len(names) or only_empty_beyond:
                return dict(zip(names, cells, strict=False))
        raise BadRow(
            f"expected the {len(layouts[0])} columns {list_columns(layouts[0])}, but got {len(cells)}"
        )

    def _take_header(self, text: str) -> bool:
        """Whether a line is the header, which is then kept."""
        if self.columns.has_header:
            for delimiter in DELIMITERS:
                if not _lacking(self.least, split_line(text, delimiter)):
                    self.header = delimiter + text
                    return True
        return False

    def _layouts(self, text: str) -> tuple[list[list[str]], str]:
        """The names that a row's cells may have, and what divides them."""
        if self.header:
            layouts, delimiter = [split_line(self.header[1:], self.header[0])], self.header[0]
        else:
            layouts = self.columns.layouts(self.needed)
            delimiter = next((mark for mark in DELIMITERS if mark in text), ",")
        if min(map(len, layouts)) == 1 and self.decimal == delimiter == ",":
            delimiter = ";"  # a lone number's comma is its decimal mark
        return layouts, delimiter

    def _is_heading(self, text: str, cells: list[str]) -> bool:
        """One that has some of the columns' names is kept, to explain why the rows under it cannot be read."""
        columns = self.columns
        all_categories = all(name in columns.categories for name in self.needed)
        wordy = not (all_categories or any(map(has_digits, cells)))
        if wordy and columns.has_header and _lacking(columns.file, cells) != columns.file:
            self._other_header = cells
        return wordy or text.startswith("# ")

    def _is_total(self, cells: Cells) -> bool:
        """A series or a category may well be called "Total", but a series' rows have times."""
        columns = self.columns
        name, first = next(((name, cell) for name, cell in cells.items() if cell), ("", ""))
        if not is_summary(first) or first in columns.categories.get(name, ()):
            return False
        if name in columns.time + columns.targets + columns.inputs + columns.known:
            return True
        return any(cells.get(time) == "" for time in columns.time) or not (columns.time or name in columns.id)


def _lacking(wanted: list[str], names: list[str]) -> list[str]:
    given = {name.casefold() for name in names}
    return [name for name in wanted if name.casefold() not in given]


def _from_json(text: str) -> Cells:
    try:
        return {name: text_of(value) for name, value in parse(text).items()}
    except (ValueError, RecursionError) as error:
        raise BadRow(f"it is not a JSON object ({error})") from error
