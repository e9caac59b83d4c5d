"""Rows that a program hands to a stream, as numbers.

They are those that `Columns.encode` gives for a table, which would cost more to make of one row than a step does.
"""

from __future__ import annotations

import logging
import math
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from elman.data.columns import MAX_CATEGORIES, Columns, unseen_notice
from elman.data.table import list_columns
from elman.data.table_numbers import LARGEST, MISSING, read_number
from elman.errors import ShapeError

log = logging.getLogger("elman")


class RowEncoder:
    """A row is a mapping by column name, or the values of `names` in order. None or NaN is a missing value."""

    def __init__(self, columns: Columns) -> None:
        self.columns = columns
        self._noted: set[str] = set()  # the columns in which an unseen category has come

    def row(self, row: Any, names: list[str]) -> np.ndarray:
        """[features]."""
        if hasattr(row, "keys"):
            found = by_name(row, names)
            if missing := [name for name in names if name not in found]:
                raise ShapeError(f"The model needs the column {missing[0]!r:.80}, but the row lacks it.")
            cells = [found[name] for name in names]
        else:
            cells = list(row) if np.iterable(row) and not isinstance(row, str) else [row]
        if len(cells) != len(names):
            raise ShapeError(f"Expected a row of {list_columns(names)}, but got {len(cells)} values.")
        features: list[float] = []
        for name, cell in zip(names, cells, strict=True):
            text = _text(cell)
            if name in self.columns.categories:
                features += self._one_hot(name, text)
            else:
                features.append(_number(name, cell) if text else math.nan)
        return np.array(features, np.float64)

    def rows(self, rows: Any, names: list[str]) -> np.ndarray:
        """[T, features], of a DataFrame or a list."""
        rows = self.records(rows, names)
        if not isinstance(rows, Iterable) or isinstance(rows, str | Mapping):
            raise ShapeError(f"Expected a DataFrame or a list of rows, but got {rows!r:.60}.")
        encoded = [self.row(row, names) for row in rows]
        return np.array(encoded).reshape(len(encoded), len(self.columns.features(names)))

    def records(self, rows: Any, names: list[str]) -> Any:
        """A DataFrame as a list of mappings. Anything else is left as it is."""
        if not hasattr(rows, "columns"):
            return rows
        width = len(rows.columns)
        named_by_number = self.columns.has_header and set(names) <= set(map(str, range(width)))
        if named_by_number or list(rows.columns) != list(range(width)):
            return rows.rename(columns=str).to_dict("records")
        # Columns without names are read as those of a file without a header.
        counted_from_1 = [str(at + 1) for at in range(width)]
        own = next((layout for layout in self.columns.layouts(names) if len(layout) == width), counted_from_1)
        return rows.set_axis(own, axis="columns").to_dict("records")

    def _one_hot(self, name: str, text: str) -> list[float]:
        categories, text = self.columns.categories[name], self.columns.spelling(name, text)
        if text not in categories:
            if not text:
                return [math.nan] * len(categories)
            if name not in self._noted and text not in MISSING and len(categories) < MAX_CATEGORIES:
                self._noted.add(name)
                log.warning(unseen_notice(name, [text]))
        return [text == category for category in categories]


def by_name(row: Any, names: list[str]) -> dict[str, Any]:
    """The cells that a mapping has of these columns. As in a table, a name may be in any case."""
    found = {name: row[name] for name in names if name in row}
    if len(found) == len(names):
        return found
    alike = {str(key).strip().casefold(): cell for key, cell in dict(row).items() if key not in found}
    found = {name: alike[name.casefold()] for name in names if name.casefold() in alike} | found
    return {name: found[name] for name in names if name in found}


def _text(cell: Any) -> str:
    """Empty for None, NaN and pandas' NA."""
    if cell is None or (isinstance(cell, float | np.floating) and math.isnan(cell)):
        return ""
    text = str(cell)
    return "" if text == "<NA>" else text.strip()


def _number(name: str, cell: Any) -> float:
    try:
        value = read_number(cell, ".") if isinstance(cell, str) else float(cell)
    except (TypeError, ValueError, OverflowError):
        value = None
    if value is None or abs(value) > LARGEST:
        raise ShapeError(f"Expected a finite number for {name!r:.80}, but got {cell!r:.40}.")
    return value
