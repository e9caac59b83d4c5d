"""A table of named columns, whose cells stay as they were written until something asks for numbers."""

from __future__ import annotations

import logging
import unicodedata
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import chain, count
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from elman.data.options import ReadOptions
from elman.data.tables.numbers import (
    LARGEST,
    MISSING,
    BadCell,
    find_codes,
    is_number,
    read_number,
    read_numbers,
    shown_mark,
    units_in,
    usual_mark,
)
from elman.errors import ElmanError
from elman.wording import counted

if TYPE_CHECKING:
    from elman.data.tables.schema import Schema
    from elman.data.tables.times import Times

log = logging.getLogger("elman")
Rows = NDArray[np.int64]
TEXT = np.dtypes.StringDType()  # 16 bytes a short cell, where a Python string takes 60
MAX_CATEGORIES = 24  # of a column; the rarer ones read as unseen ones do
_SAMPLE = 500
_CELLS_AT_ONCE = 4_000  # as Python's strings: few enough to stay in the cache
_MAX_UNITS = 5  # more words than this after a column's numbers are names, as of streets


@dataclass(frozen=True, eq=False)
class Table:
    """Named columns of equal length. Without a header, they are named "1", "2" and so on.

    table = read_table("load.csv")
    table.numbers(table.find("kw", "--target"))
    """

    columns: dict[str, np.ndarray]  # TEXT, or float64 where the source held floats
    lines: Rows  # where each row starts in its file
    source: str
    has_header: bool = True
    delimiter: str = ""
    options: ReadOptions = field(default_factory=ReadOptions)
    trained: Schema | None = None  # of the model that reads it, which decides what the table leaves in doubt
    stores_numbers: bool = False  # as JSON does: they have a decimal point, whatever its texts have
    empty_rows: Rows | None = None  # how many of them stand just above each row
    zone: Any = None  # the time zone of a DataFrame's times
    times: Times | None = None  # where they are known already, and so are not read from the cells
    _samples: dict[str, list[str]] = field(default_factory=dict, init=False)
    _units: dict[str, str | None] = field(default_factory=dict, init=False)
    _numbers: dict[str, NDArray[np.float64]] = field(default_factory=dict, init=False)

    def __len__(self) -> int:
        return len(self.lines)

    @property
    def names(self) -> list[str]:
        return list(self.columns)

    def take(self, rows: Rows) -> Table:
        """These rows alone. Columns that have been read as numbers keep the values that they were given."""
        part = replace(
            self,
            columns={name: cells[rows] for name, cells in self.columns.items()},
            lines=self.lines[rows],
            empty_rows=None if self.empty_rows is None else self.empty_rows[rows],
            times=self.times and self.times.take(rows),
        )
        part._numbers.update({name: values[rows] for name, values in self._numbers.items()})
        return part

    def get(self, name: str) -> str | None:
        """The column of this name, in any case."""
        return name if name in self.columns else self._by_folded_name.get(folded(name))

    def find(self, name: str, asker: str) -> str:
        """As `get`, or the column of this number from 1. `asker` opens the error, and is such as "--target"."""
        if own := self.get(name):
            return own
        if name.isdecimal() and len(name) < 9 and 1 <= int(name) <= len(self.columns):
            return self.names[int(name) - 1]
        has = list_columns(self.names) + ("" if self.has_header else ", as no header was found")
        raise ElmanError(f"{asker} needs the column {name!r:.80}, but {self.source} has {has}.")

    def texts(self, name: str) -> np.ndarray:
        """The cells, exactly as written. `.tolist()` gives Python's strings."""
        return as_texts(self.columns[name])

    def sample(self, name: str) -> list[str]:
        """Cells from all over a column, stripped, and none of them missing."""
        if name not in self._samples:
            column, stride = self.columns[name], len(self) // _SAMPLE + 1
            missing = () if name in self.text_columns else MISSING
            for cells in (column[::stride], column):
                texts = (text for cell in as_texts(cells) if (text := cell.strip()))
                found = [text for text in texts if text.casefold() not in missing and text not in self._codes]
                if found or stride == 1:
                    break
            self._samples[name] = found[:_SAMPLE]
        return self._samples[name]

    def is_numeric(self, name: str) -> bool:
        """Whether most cells are numbers, so that a typing error is reported and not made a category."""
        return self.unit(name) is not None

    def unit(self, name: str) -> str | None:
        """What follows a column's numbers, as "kg" does in "12 kg", or "". None if it does not hold numbers."""
        if name not in self._units:
            self._units[name] = None if name in self.text_columns else self._find_unit(name)
        return self._units[name]

    def numbers(self, name: str) -> NDArray[np.float64]:
        """NaN stands for a missing value. Any other cell that is no number is an error. Do not write to it."""
        if name not in self._numbers:
            with self.naming_bad_cells(name):
                values = self._without_codes(name, self._parse(name))
                if (outside := np.abs(values) > LARGEST).any():
                    problem = f"which is past the limit of {LARGEST:g}. Fix it, or name it in --missing"
                    raise BadCell(int(outside.argmax()), problem)
            self._numbers[name] = values
        return self._numbers[name]

    @cached_property
    def decimal(self) -> str | None:
        """The decimal mark that the user gave, or else the only one that any column shows."""
        if self.options.decimal:
            return self.options.decimal
        texts = (name for name, cells in self.columns.items() if cells.dtype.kind != "f")
        marks = {shown_mark(self.sample(name), self.unit(name) or "") for name in texts} - {None}
        return marks.pop() if len(marks) == 1 else None

    def place(self, row: int) -> str:
        return f"{self.source}, {'line' if self.delimiter else 'row'} {self.lines[row]}"

    @contextmanager
    def naming_bad_cells(self, name: str) -> Iterator[None]:
        """Turns a `BadCell` of this column into an error that names its place."""
        try:
            yield
        except BadCell as bad:
            cell = str(self.columns[name][bad.row])
            raise ElmanError(
                f"{self.place(bad.row)}: the column {name!r:.80} holds {cell!r:.60}, {bad.problem}."
            ) from None

    @cached_property
    def _by_folded_name(self) -> dict[str, str | None]:
        """None where two names fold alike."""
        found: dict[str, str | None] = {}
        for name in self.columns:
            found[folded(name)] = None if folded(name) in found else name
        return found

    @cached_property
    def text_columns(self) -> set[str | None]:
        """Those that the user says hold text."""
        find = self.get if self.trained else lambda name: self.find(name, "--as-text")
        return set(map(find, self.options.as_text or ()))

    @property
    def _codes(self) -> Sequence[str]:
        return self.options.missing or ()

    def _find_unit(self, name: str) -> str | None:
        if self.columns[name].dtype.kind == "f":
            return ""
        cells = self.sample(name)
        if (bare := sum(map(is_number, cells))) > len(cells) / 2:
            return ""
        units = units_in(cells)
        # Values such as 1st and 2nd are categories, but "2 kg" and "500 g" are measurements.
        measured = len(set(cells)) > MAX_CATEGORIES or any(" " in cell or "." in cell for cell in cells)
        if bare + units.total() > len(cells) / 2 and len(units) <= (_MAX_UNITS if measured else 1):
            return units.most_common(1)[0][0]
        return None

    def _parse(self, name: str) -> NDArray[np.float64]:
        cells = self.columns[name]
        if cells.dtype.kind == "f":
            return cells
        unit = (self.trained and self.trained.units.get(name)) or self.unit(name) or ""
        return read_numbers(cells, self._mark(name, unit), unit, self._codes)

    def _mark(self, name: str, unit: str) -> str:
        """The column's decimal mark: the user's, its own, the table's, or the one that is usual."""
        cells, sample = self.columns[name], self.sample(name)
        if self.stores_numbers and not (np.strings.find(cells, ",") >= 0).any():
            return "."
        if mark := self.options.decimal or shown_mark(sample, unit):
            return mark
        marked = np.flatnonzero((np.strings.find(cells, ",") >= 0) | (np.strings.find(cells, ".") >= 0))
        doubtful = [row for row in marked[:_SAMPLE] if (read_number(cells[row], ".", unit) or 0) ** 2 > 0]
        some = cells[marked[:_SAMPLE]].tolist()
        mark = shown_mark(some, unit) or (self.decimal if doubtful else ".")
        mark = mark or usual_mark(
            sample + some, self.delimiter, self.trained.decimal if self.trained else None
        )
        if mark := mark or shown_mark(cells[marked], unit):
            return mark
        raise BadCell(
            doubtful[0],
            "whose mark may be a decimal one or may group thousands. Pass `--decimal ,` or `--decimal .`",
        )

    def _without_codes(self, name: str, values: NDArray[np.float64]) -> NDArray[np.float64]:
        if self.options.missing is not None:
            return np.where(np.isin(values, self.options.missing_numbers), np.nan, values)
        if not (codes := find_codes(values, self.trained.code_limits.get(name, ()) if self.trained else ())):
            return values
        coded = np.isin(values, codes)
        log.warning(
            f"{self.place(int(coded.argmax()))}: {' and '.join(f'{code:.15g}' for code in codes)} is far outside the "
            f"range of {name!r:.80}, and is read as missing in {counted(int(coded.sum()), 'row')}. "
            "--missing gives other codes, or none."
        )
        return np.where(coded, np.nan, values)


def as_texts(cells: np.ndarray) -> np.ndarray:
    if cells.dtype.kind != "f":
        return cells
    whole = np.isfinite(cells) & (cells == cells.round()) & (np.abs(cells) < 2**53)
    texts = np.where(whole, np.where(whole, cells, 0).astype(np.int64).astype(TEXT), cells.astype(TEXT))
    return np.where(np.isnan(cells), "", texts)


def folded(name: str) -> str:
    """A column's name, without the differences of case and spacing."""
    return " ".join(name.casefold().split())


def factorize(cells: np.ndarray | list[str]) -> tuple[Rows, list[Any]]:
    """Each cell's place among the distinct ones, and those, in the order in which they first appear."""
    parts = (cells[at : at + _CELLS_AT_ONCE] for at in range(0, len(cells), _CELLS_AT_ONCE))
    listed = chain.from_iterable(part if isinstance(part, list) else part.tolist() for part in parts)
    places: dict[Any, int] = defaultdict(count().__next__)
    return np.fromiter(map(places.__getitem__, listed), np.int64, len(cells)), list(places)


def group_rows(table: Table, names: Sequence[str]) -> tuple[Rows, list[tuple[str, ...]]]:
    """The number of each row's group, and each group's cells, in the order in which they first appear."""
    groups, keys = np.zeros(len(table), np.int64), [tuple[str, ...]()]
    for name in names:
        column = table.texts(name)
        changes = np.append(True, column[1:] != column[:-1])[: len(column)]  # ids mostly come in runs
        places, written = factorize(column[changes])
        places = places[changes.cumsum() - 1]
        # Spacing and the form of an accent tell nothing apart.
        merged, _ = factorize([unicodedata.normalize("NFC", " ".join(cell.split())) for cell in written])
        places, cells = (
            merged[places],
            [written[at].strip() for at in np.unique(merged, return_index=True)[1]],
        )
        groups, pairs = factorize(groups * len(cells) + places) if keys[0] else (places, range(len(cells)))
        keys = [(*keys[pair // len(cells)], cells[pair % len(cells)]) for pair in pairs]
    return groups, keys


def list_columns(names: Sequence[str], most: int = 20) -> str:
    """Names for a message, in their order."""
    shown = ", ".join(f"{name!r:.60}" for name in names[:most])
    return shown if len(names) <= most else f"{shown} and {len(names) - most:,} more"
