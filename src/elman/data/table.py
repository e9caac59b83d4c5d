"""A table of named columns, whose cells stay as they were written until something asks for numbers."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from elman.data.table_numbers import MISSING, BadCell, check_range, read_number, read_numbers, shown_mark
from elman.errors import ElmanError

TEXT = np.dtypes.StringDType()  # 16 bytes a short cell, where a Python string takes 60
MAX_COLUMNS = 1_000_000
_SAMPLE = 500


@dataclass(frozen=True, eq=False)
class Table:
    """Without a header, the columns are named "1", "2" and so on.

    table = read_table("load.csv")
    table.numbers(table.find("kw", "--target"))
    """

    columns: dict[str, np.ndarray]  # TEXT, or float64 where a DataFrame held floats
    lines: NDArray[np.int64]  # where each row starts in its file
    source: str
    has_header: bool = True
    delimiter: str = ""
    decimal: str | None = None  # the user's word on the decimal mark
    converted: bool = False  # from a file that stores numbers, which have a point whatever its texts have

    def __len__(self) -> int:
        return len(self.lines)

    @property
    def names(self) -> list[str]:
        return list(self.columns)

    def find(self, name: str, asker: str) -> str:
        """The column of this name, in any case, or of this number from 1. `asker` is such as "--target"."""
        if name in self.columns:
            return name
        alike = [own for own in self.columns if own.casefold().split() == name.casefold().split()]
        if len(alike) == 1:
            return alike[0]
        if name.isdecimal() and len(name) < 9 and 1 <= int(name) <= len(self.columns):
            return self.names[int(name) - 1]
        has = list_columns(self.names) + ("" if self.has_header else ", as no header was found")
        raise ElmanError(f"{asker} needs the column {name!r:.80}, but {self.source} has {has}.")

    def texts(self, name: str) -> np.ndarray:
        """The cells, exactly as written. `.tolist()` gives Python's strings."""
        cells = self.columns[name]
        if cells.dtype.kind != "f":
            return cells
        whole = np.isfinite(cells) & (cells == cells.round()) & (np.abs(cells) < 2**53)
        texts = np.where(whole, np.where(whole, cells, 0).astype(np.int64).astype(TEXT), cells.astype(TEXT))
        return np.where(np.isnan(cells), "", texts)

    def numbers(self, name: str) -> NDArray[np.float64]:
        """NaN stands for a missing value. Any other cell that is no number is an error."""
        cells = self.columns[name]
        with self.naming_bad_cells(name):
            if cells.dtype.kind == "f":
                return check_range(cells)
            if self.converted and not (np.strings.find(cells, ",") >= 0).any():
                return read_numbers(cells, ".", None)
            return read_numbers(cells, self.decimal, self.usual_decimal)

    def is_numeric(self, name: str) -> bool:
        """Whether most cells are numbers, so that a slip of the pen is reported and not made a category."""
        if self.columns[name].dtype.kind == "f":
            return True
        cells = self.sample(name)
        numbers = sum(any(read_number(cell, mark) is not None for mark in ".,") for cell in cells)
        return numbers > len(cells) / 2

    def sample(self, name: str) -> list[str]:
        """Cells from all over a column, none of them missing."""
        stride = len(self) // _SAMPLE + 1
        if self.columns[name].dtype.kind == "f":
            return [repr(value) for value in self.columns[name][::stride].tolist() if value == value]
        for cells in (self.columns[name][::stride], self.columns[name]):
            if filled := [cell.strip() for cell in cells if cell.strip().casefold() not in MISSING]:
                return filled[:_SAMPLE]
        return []

    def place(self, row: int) -> str:
        return f"{self.source}, {'line' if self.delimiter else 'row'} {self.lines[row]}"

    @cached_property
    def usual_decimal(self) -> str | None:
        """The decimal mark that any column shows. Failing that, between semicolons it is a comma."""
        marks = {shown_mark(self.sample(name)) for name in self.columns} - {None}
        if len(marks) == 1:
            return marks.pop()
        if self.delimiter == ";" and any(_has_comma(self.sample(name)) for name in self.columns):
            return ","
        return None

    @contextmanager
    def naming_bad_cells(self, name: str) -> Iterator[None]:
        try:
            yield
        except BadCell as bad:
            cell = str(self.columns[name][bad.row])
            raise ElmanError(
                f"{self.place(bad.row)}: the column {name!r:.80} holds {cell!r:.60}, {bad.problem}."
            ) from None


def check_width(width: int, source: str) -> None:
    if width > MAX_COLUMNS:
        raise ElmanError(
            f"A table may have {MAX_COLUMNS:,} columns, but {source} has more. Check that this is the file you meant."
        )


def list_columns(names: Sequence[str], most: int = 20) -> str:
    """Names for a message, in their order."""
    shown = ", ".join(f"{name!r:.60}" for name in names[:most])
    return shown if len(names) <= most else f"{shown} and {len(names) - most:,} more"


def _has_comma(cells: list[str]) -> bool:
    return any("," in cell and read_number(cell, ",") is not None for cell in cells)
