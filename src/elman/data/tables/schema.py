"""What a model knows of its training table: each column's role, and how its cells become numbers."""

from __future__ import annotations

import logging
import math
import unicodedata
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from elman.data.tables.numbers import MISSING, code_limits, is_code, read_number
from elman.data.tables.table import MAX_CATEGORIES, Rows, Table, factorize, list_columns
from elman.data.tables.times import NUMBER
from elman.errors import ElmanError

log = logging.getLogger("elman")
_MIN_CATEGORY_ROWS = 3  # a rarer value teaches nothing, and may be personal


class Roles(NamedTuple):
    """The columns that the user named, each by name or by number from 1."""

    target: Sequence[str] = ()
    inputs: Sequence[str] = ()
    known: Sequence[str] = ()
    id: Sequence[str] = ()
    time: Sequence[str] = ()

    @classmethod
    def of(cls, options: object) -> Roles:
        """From a task's options, which may lack a role or give it as a single name."""
        given = (getattr(options, role, None) or () for role in cls._fields)
        return cls(*([names] if isinstance(names, str) else names for names in given))

    @property
    def names(self) -> list[str]:
        return [name for names in self for name in names]

    def found_in(self, table: Table) -> Roles:
        """Under the table's own names."""
        found = {
            role: list(dict.fromkeys(table.find(name, f"--{role}") for name in names))
            for role, names in self._asdict().items()
        }
        for role, names in found.items():
            if role != "target" and (both := set(names) & set(found["target"])):
                raise ElmanError(f"The column {min(both)!r:.80} cannot be both --target and --{role}.")
        return Roles(**found)


@dataclass(frozen=True)
class Schema:
    """Plain data, kept in the model file, with which later tables are read as the training table was."""

    targets: list[str]
    inputs: list[str]
    known: list[str] = field(default_factory=list)  # inputs whose future is known too
    id: list[str] = field(default_factory=list)
    time: list[str] = field(default_factory=list)
    file: list[str] = field(default_factory=list)  # every column, for rows that come without a header
    categories: dict[str, list[str]] = field(default_factory=dict)  # of the inputs that are not numbers
    has_header: bool = True
    decimal: str | None = None
    date_format: str | None = None
    # "long" has a row for each time step, "wide" a row for each series, "lists" a cell for each channel, "file" a
    # table for each series, and "text" a text in each row.
    layout: str = "long"
    units: dict[str, str] = field(default_factory=dict)  # written after the numbers, as in "12 kg"
    # Past which -999 and the like are missing.
    code_limits: dict[str, list[float]] = field(default_factory=dict)

    @classmethod
    def of(cls, table: Table, roles: Roles, layout: str = "long") -> Schema:
        """`roles` are under the table's own names."""
        decimal = None if layout == "text" else table.decimal
        targets, inputs, known, id_, time = map(list, roles)
        return cls(
            targets, inputs, known, id_, time, table.names, {}, table.has_header, decimal, layout=layout
        )

    def fit(
        self,
        table: Table,
        rows: Rows,
        *,
        most: int = MAX_CATEGORIES,
        series: Rows | None = None,
        format_1: bool = False,
    ) -> Schema:
        """Learns the units, the ranges and each column's `most` common categories, from these rows alone.

        A category must be in three of the rows or, given each row's `series`, in two of those. A run that resumes a
        `format_1` checkpoint must find the features that it had, so there any value is one, and no flag is.
        """
        least = 1 if format_1 else _MIN_CATEGORY_ROWS if series is None else 2
        categories = {
            name: _common_values(table, name, rows, series, least, format_1)[:most]
            for name in self.inputs + self.known
            if not table.is_numeric(name) or (is_flag(table, name) and not format_1)
        }
        categories = {name: sorted(values) for name, values in categories.items()}
        numeric = [name for name in self.targets + self.inputs + self.known if name not in categories]
        units = {name: unit for name in numeric if (unit := table.unit(name))}
        coded = numeric if table.options.missing is None else []
        limits = {name: code_limits(table.numbers(name)[rows]) for name in coded}
        return replace(self, categories=categories, units=units, code_limits=limits)

    def is_sound(self) -> bool:
        """Whether its parts fit together, as those from a damaged file need not."""
        lists = (self.targets + self.inputs + self.known, self.id, self.time, self.file)
        return (
            all(len(set(names)) == len(names) for names in lists)
            and self.categories.keys().isdisjoint(self.targets)
            and self.decimal in (None, ".", ",")
            and all(len(limits) == 2 for limits in self.code_limits.values())
        )

    def features(self, names: list[str]) -> list[str]:
        """A name for each number that these columns become: one for a number, and one for each category."""
        features = []
        for name in names:
            categories = self.categories.get(name)
            features += [name] if categories is None else [f"{name}={category}" for category in categories]
        return features

    def layouts(self, needed: list[str]) -> list[list[str]]:
        """The columns that a row without a header may have. The first that is as long as the row is meant."""
        targets = set(self.targets)
        without_targets = [name for name in self.file if name not in targets]
        return [names for names in (self.file, without_targets, needed) if set(needed) <= set(names)]

    def align(self, table: Table, needed: list[str]) -> Table:
        """The table under the names of training. A column that is needed and missing is an error."""
        if not (table.has_header and self.has_header):
            for names in self.layouts(needed):
                if len(names) == len(table.columns):
                    columns = dict(zip(names, table.columns.values(), strict=True))
                    return replace(table, columns=columns, trained=self)
        wanted = needed + [name for name in self.id + self.time + self.targets if table.get(name)]
        columns = {name: table.columns[table.find(name, "The model")] for name in wanted}
        # A column that is not needed may be the only one to show the decimal mark.
        return replace(table, columns=columns, trained=replace(self, decimal=table.decimal or self.decimal))

    def encode(
        self, table: Table, names: list[str], dtype: Any = np.float32, quiet: bool = False
    ) -> NDArray[Any]:
        """[N, features], with NaN for a missing value. An unseen category is zero in all its column's features."""
        values, at = np.empty((len(table), len(self.features(names))), dtype), 0
        for name in names:
            if name not in self.categories:
                values[:, at], at = table.numbers(name), at + 1
                continue
            count, (rows, texts) = len(self.categories[name]), _distinct(table, name)
            places = np.array([self.category(name, text) for text in texts], np.float64)[:, None]
            one_hot = np.where(np.isnan(places), np.nan, places == np.arange(count)).astype(dtype)
            values[:, at : at + count], at = one_hot[rows], at + count
            unseen = sorted({texts[index] for index in np.flatnonzero(places == -1)} - MISSING)
            if unseen and not quiet and 0 < count < MAX_CATEGORIES:
                log.warning(unseen_notice(name, unseen))
        return values

    def empty_cells(self, names: list[str], values: np.ndarray) -> dict[str, int]:
        """How many each column has. `values` are those columns, encoded."""
        widths = [len(self.features([name])) for name in names]
        firsts = np.cumsum([0, *widths])
        return {
            name: int(np.isnan(values[:, firsts[at]]).sum()) for at, name in enumerate(names) if widths[at]
        }

    def number(self, name: str, cell: Any, mark: str = ".") -> float | None:
        """One cell of a column of numbers: NaN if it is missing, and None if it is no number."""
        try:
            value = (
                read_number(cell, mark, self.units.get(name, "")) if isinstance(cell, str) else float(cell)
            )
        except (TypeError, ValueError, OverflowError):
            return math.nan if _text(cell) == "" else None
        limits = self.code_limits.get(name)
        return math.nan if value and limits and is_code(value, limits) else value

    def category(self, name: str, cell: Any) -> int | None:
        """One cell's place among its column's categories: -1 if it is unseen, and None if it is missing."""
        places, text = self._places[name], _text(cell)
        if text in places:
            return places[text]
        return places.get(canonical(text), -1) if text else None

    @cached_property
    def _places(self) -> dict[str, dict[str, int]]:
        found = {}
        for name, categories in self.categories.items():
            places = {text.strip(): at for at, text in enumerate(categories)}
            unset = {"0": places[""]} if "" in places else {}  # a flag that was 1 or empty
            found[name] = unset | {canonical(text): at for text, at in places.items()} | places
        return found


def upgrade_schema(saved: Any) -> Any:
    """The fields of a `Schema`, from the three shapes in which format 1 kept a table's columns.

    Anything else is left as it is, for the caller to check.
    """
    if not isinstance(saved, Mapping) or {"targets", "layout"} <= saved.keys():
        return saved
    if "targets" in saved:  # of a forecast or a regression
        time: Any = saved.get("time")
        named = isinstance(time, list) and all(isinstance(name, str) for name in time)
        return {**saved, "date_format": saved.get("date_format") or (_format_1_time(time) if named else None)}
    width, header = saved.get("width", 0), saved.get("has_header", saved.get("header"))
    numbered = not header and isinstance(width, int) and width <= 1_000_000
    fields = {
        "targets": [saved["target"]] if saved.get("target") else [],
        "inputs": saved.get("inputs", [saved.get("source")]),
        "file": [str(number + 1) for number in range(width)] if numbered else [],
        "has_header": bool(header),
        "layout": saved.get("layout", "text"),
    }
    return fields | {key: saved[key] for key in ("id", "time", "categories") if key in saved}


def _format_1_time(names: list[str]) -> str:
    """It recorded no format for plain numbers, nor for parts, which it took by position unless it knew them all."""
    parts = dict(zip(("year", "month", "day", "hour", "minute", "second"), "YmdHMS", strict=True))
    own = [name.casefold() for name in names]
    order = own if {"year", "month"} <= set(own) <= parts.keys() else list(parts)[: len(own)]
    return " ".join(f"%{parts[part]}" for part in order) if len(own) > 1 else NUMBER


def is_flag(table: Table, name: str) -> bool:
    """Whether it holds one value or nothing, as a column that marks promotions does."""
    return (
        len(set(table.sample(name))) == 1
        and len(set(texts := _distinct(table, name)[1])) == 2
        and "" in texts
    )


def canonical(text: str) -> str:
    """One spelling for a value: JSON writes true, a spreadsheet TRUE and pandas 1.0, and accents have two forms."""
    number = None if len(text) > 15 or (text[:1] == "0" and text[1:2].isdigit()) else read_number(text)
    return unicodedata.normalize("NFC", text) if number is None or math.isnan(number) else f"{number:.15g}"


def unseen_notice(name: str, values: list[str]) -> str:
    return (
        f"The column {name!r:.80} holds {list_columns(values, 5)}, unseen in training or too rare there. "
        "That counts as none of the known categories."
    )


def _distinct(table: Table, name: str) -> tuple[Rows, list[str]]:
    """As `factorize`, with the cells stripped, and with the user's codes for a missing value made empty."""
    rows, cells = factorize(table.texts(name))
    return rows, ["" if cell.strip() in (table.options.missing or ()) else cell.strip() for cell in cells]


def _common_values(
    table: Table, name: str, rows: Rows, series: Rows | None, least: int, format_1: bool
) -> list[str]:
    """Those in at `least` so many rows or series, the commonest first."""
    places, texts = _distinct(table, name)
    places = (
        places[rows] if series is None else np.unique(series[rows] * len(texts) + places[rows]) % len(texts)
    )
    counts: Counter[str] = Counter()
    spellings: dict[str, str] = {}
    for place, count in Counter(places.tolist()).items():
        text = texts[place]  # numbers such as 1.1 and 1.10 may be codes, and so stay apart
        counts[spellings.setdefault(canonical(text) if text[:1].isalpha() else text, text)] += count
    # A column such as "holiday" is empty on ordinary days, which are no gaps to be filled.
    sparse = len(rows) / 2 < counts[""] < len(rows) or (len(counts.keys() - {""}) == 1 and not format_1)
    if series is not None or not sparse:
        del counts[""]
    return [text for text, count in counts.most_common() if count >= least]


def _text(cell: Any) -> str:
    """Empty for None, NaN and pandas' NA."""
    if cell is None or (isinstance(cell, float | np.floating) and math.isnan(cell)):
        return ""
    text = str(cell)
    return "" if text == "<NA>" else text.strip()
