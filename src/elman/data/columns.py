"""What each column of a table of series is for, and how its cells become numbers."""

from __future__ import annotations

import logging
from collections import Counter
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from elman.data.table import Table, list_columns
from elman.data.table_numbers import MISSING

log = logging.getLogger("elman")
MAX_CATEGORIES = 24  # of a column; the rarer ones read as unseen ones do


@dataclass(frozen=True)
class Columns:
    """Plain data, kept in the model file."""

    targets: list[str]
    inputs: list[str]
    known: list[str]  # inputs whose future is known too
    id: list[str]
    time: list[str]
    file: list[str]  # every column of the training table, for rows that come without a header
    categories: dict[str, list[str]] = field(default_factory=dict)
    has_header: bool = True
    decimal: str | None = None
    date_format: str | None = None

    def with_categories(self, table: Table, rows: np.ndarray) -> Columns:
        """Learns the categories from these rows alone."""
        categories = {}
        for name in self.inputs + self.known:
            if not table.is_numeric(name):
                counts = Counter(np.strings.strip(table.texts(name)[rows]).tolist())
                # A column such as "holiday" is empty on ordinary days, which are no gaps to be filled.
                sparse = len(rows) / 2 < counts[""] < len(rows)
                common = [text for text, _ in counts.most_common(MAX_CATEGORIES + 1) if text or sparse]
                categories[name] = sorted(common[:MAX_CATEGORIES])
        return replace(self, categories=categories)

    def features(self, names: list[str]) -> list[str]:
        """A name for each number that these columns become: one for a number, and one for each category."""
        features = []
        for name in names:
            categories = self.categories.get(name)
            features += [name] if categories is None else [f"{name}={category}" for category in categories]
        return features

    def spelling(self, name: str, text: str) -> str:
        """One cell of a category, as it was spelled in training."""
        categories = self.categories[name]
        return text if text in categories else _other_spellings(categories).get(text, text)

    def encode(
        self, table: Table, names: list[str], dtype: Any = np.float32, quiet: bool = False
    ) -> NDArray[Any]:
        """[N, features], with NaN for a missing value. An unseen category is zero in all its column's places."""
        values, at = np.empty((len(table), len(self.features(names))), dtype), 0
        for name in names:
            if name not in self.categories:
                values[:, at], at = table.numbers(name), at + 1
                continue
            texts, first = respelled(np.strings.strip(table.texts(name)), self.categories[name]), at
            for category in self.categories[name]:
                values[:, at], at = texts == category, at + 1
            if "" not in self.categories[name]:
                values[texts == "", first:at] = np.nan
            unseen = sorted(set(texts[(values[:, first:at] == 0).all(1)].tolist()) - MISSING)
            if unseen and not quiet and len(self.categories[name]) < MAX_CATEGORIES:
                log.warning(unseen_notice(name, unseen))
        return values

    def layouts(self, needed: list[str]) -> list[list[str]]:
        """The columns that a row without a header may have. The first that is as long as the row is meant."""
        without_targets = [name for name in self.file if name not in self.targets]
        return [names for names in (self.file, without_targets, needed) if set(needed) <= set(names)]

    def align(self, table: Table, needed: list[str]) -> Table:
        """The table under the names of training. A column that is needed and missing is an error."""
        if not (table.has_header and self.has_header):
            for names in self.layouts(needed):
                if len(names) == len(table.columns):
                    return replace(table, columns=dict(zip(names, table.columns.values(), strict=True)))
        own = [name.casefold().split() for name in table.names]  # as `Table.find` compares them
        wanted = needed + [name for name in self.time + self.targets if name.casefold().split() in own]
        return replace(table, columns={name: table.columns[table.find(name, "The model")] for name in wanted})


def respelled(texts: np.ndarray, categories: list[str]) -> np.ndarray:
    """The cells of a category, as they were spelled in training."""
    for other, learned in _other_spellings(categories).items():
        texts = np.where(texts == other, learned, texts)
    return texts


def _other_spellings(categories: list[str]) -> dict[str, str]:
    """JSON writes true, pandas True and a spreadsheet TRUE."""
    return {
        other: learned
        for learned in categories
        if learned.lower() in ("true", "false")
        for other in (learned.lower(), learned.title(), learned.upper())
        if other not in categories
    }


def unseen_notice(name: str, values: list[str]) -> str:
    return (
        f"The column {name!r:.80} holds {list_columns(values, 5)}, unseen in training. "
        "That counts as none of the known categories."
    )
