"""Examples from whatever a caller gives: tables, `.ts` files, class folders, lines of text or lists."""

from __future__ import annotations

import logging
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from elman.data.class_folders import check_not_parts, class_files
from elman.data.sources import check_not_text, come_apart, is_file, is_folder, is_path, reopened, suffix
from elman.data.table import Table, list_columns
from elman.data.table_kinds import named_as_table
from elman.data.table_layout import NO_DELIMITER, find_dialect
from elman.data.table_reader import read_table
from elman.data.text import read_records
from elman.data.ts import read_ts
from elman.errors import ElmanError
from elman.tasks.classify.examples import Columns, Examples, as_series, join
from elman.tasks.classify.files import file_examples, has_tabs
from elman.tasks.classify.options import ClassifyOptions
from elman.tasks.classify.roles import choose_columns, match_columns
from elman.tasks.classify.tables import table_examples

log = logging.getLogger("elman")


@dataclass(frozen=True)
class Reader:
    """`columns` are those of the training data, once that has been read. `classes` are a trained model's."""

    options: ClassifyOptions
    columns: Columns | None = None
    classes: Sequence[str] = ()

    def labelled(self, data: Any) -> Examples:
        """From paths, DataFrames, or a list of (input, label). Examples without a label are left out."""
        items = _items(data)
        if not items:
            raise ElmanError("Expected examples with labels, but got an empty list.")
        if all(suffix(item) == ".ts" for item in items):
            examples = join(list(map(self._ts, items)))
        elif all(map(is_folder, items)):
            examples = join([self._folder(Path(item)) for item in items])
        elif all(isinstance(item, tuple | list) and len(item) == 2 for item in items):
            examples = Examples(_listed([one for one, _ in items]).inputs, [_label(one) for _, one in items])
        elif self._are_classes(items):
            files = [(Path(item), Path(item).stem) for item in items]
            examples = file_examples(files, self.options, whole=False)
        elif self.columns and self.columns.layout == "file":
            raise ElmanError(
                "The model takes each table for one series, so labelled data is a folder of classes."
            )
        else:
            examples = self._table(self._read_table(data), labelled=True)
        kept = [row for row, label in enumerate(examples.labels) if label.strip()]
        if not kept:
            raise ElmanError("Expected examples with labels, but none has one.")
        if len(kept) < len(examples):
            log.warning(f"Left out {len(examples) - len(kept):,} of the examples, for want of a label.")
        return examples.take(kept)

    def unlabelled(self, data: Any, channels: int) -> Examples:
        """From a path, a DataFrame, or a list of texts or of series. `channels` is 0 for a model of texts."""
        if not channels:
            check_not_text(data)
        if suffix(data) == ".ts":
            return self._ts(data)
        if is_folder(data):
            return self._folder(Path(data), labelled=False)
        if is_file(data) and not channels and not named_as_table(data):
            text = read_records(data, self.options.encoding)
            lines = text.removesuffix("\n").split("\n")
            if not (self.columns and self._is_table(lines)):
                return Examples(lines, [""] * len(lines))
            data = reopened(text, data)
        records = isinstance(data, list) and data and all(isinstance(item, Mapping) for item in data)
        if is_file(data) or hasattr(data, "columns") or records:
            return self._table(self._read_table(data), labelled=False)
        if not hasattr(data, "__len__") or not len(data):
            raise ElmanError(
                f"Expected a path, a DataFrame, or a list of texts or series, but got {data!r:.60}."
            )
        if isinstance(data, np.ndarray) and data.ndim == 2 and channels > 1:
            data = [data]  # one series, since it cannot be a batch of them
        # A Series of texts has NaN where its file had an empty cell.
        return _listed(list(data.fillna("") if hasattr(data, "fillna") and not channels else data))

    def _is_table(self, lines: list[str]) -> bool:
        """Whether a file that is not named like a table is one all the same."""
        named = self.columns and self.columns.has_header and self.columns.inputs[0] in _cells(lines[0])
        return bool(named) or has_tabs(lines)

    def _read_table(self, data: Any) -> Table:
        options, columns = self.options, self.columns
        names = [*options.target, *options.inputs, *options.id] if columns is None else columns.inputs
        header = options.header
        if columns and not columns.has_header and columns.layout == "text" and suffix(data) != ".csv":
            header = bool(header)  # among texts alone, a header cannot be told from a short one
        return read_table(data, options.encoding, header=header, names=names, decimal=options.decimal)

    def _table(self, table: Table, labelled: bool) -> Examples:
        if self.columns:
            columns = match_columns(table, self.columns, labelled)
        else:
            try:
                columns = choose_columns(table, self.options, labelled)
            except ElmanError as error:
                if not self.classes:
                    raise
                raise ElmanError(  # only training has the options that the error names
                    f"The model was not trained on a table, and cannot tell what the columns of {table.source} "
                    f"are for: {list_columns(table.names)}. Give data in the form that it was trained on, or a "
                    "table of just the texts and a column named label."
                ) from error
        return table_examples(table, columns, self.options.date_format)

    def _ts(self, path: Any) -> Examples:
        self._refuse_columns(path)
        series, labels = read_ts(path, self.options.encoding)
        return Examples(series, labels or [""] * len(series))

    def _folder(self, folder: Path, labelled: bool = True) -> Examples:
        self._refuse_columns(folder)
        files, nested = class_files(folder)
        if labelled:
            check_not_parts({label for _, label in files}, folder)
        paths = [path for path, _ in files]
        by_line = labelled or (all(path.stem in self.classes for path in paths) and self._are_classes(paths))
        return file_examples(files, self.options, nested or not by_line, folder, self.columns)

    def _are_classes(self, items: Sequence[Any]) -> bool:
        """Whether these are a file of lines for each class, as `names/*.txt` gives them."""
        options = self.options
        if not all(is_path(item) and os.path.isfile(item) and not named_as_table(item) for item in items):
            return False
        known = all(Path(item).stem in self.classes for item in items)
        if not known and (len(items) < 2 or self.columns or options.target or options.inputs or options.id):
            return False
        texts = (read_records(item, options.encoding) for item in items)
        return all(find_dialect(text).delimiter == NO_DELIMITER for text in texts)

    def _refuse_columns(self, path: Any) -> None:
        for option in ("target", "inputs", "id", "time"):
            if self.columns is None and getattr(self.options, option):
                raise ElmanError(f"--{option} names columns of a table, but {path} is not one.")


def _items(data: Any) -> Sequence[Any]:
    """As a list. The inputs and the labels may come apart, as scikit-learn takes them."""
    if isinstance(data, Iterator) and not is_file(data):
        return list(data)
    if not isinstance(data, list | tuple):
        return [data]
    listed = all(
        hasattr(one, "__len__") and not (is_file(one) or isinstance(one, Mapping) or hasattr(one, "columns"))
        for one in data
    )
    if len(data) == 2 and listed and come_apart(data):
        if len(data[0]) != len(data[1]):
            raise ElmanError(
                f"Expected a label for each of {len(data[0]):,} inputs, but got {len(data[1]):,}."
            )
        return list(zip(*data, strict=True))
    return data


def _label(given: Any) -> str:
    if isinstance(given, str):
        return given
    import pandas as pd

    return "" if pd.isna(given) is True else str(given)


def _listed(items: list[Any]) -> Examples:
    if all(isinstance(item, str) for item in items):
        return Examples(items, [""] * len(items))
    if any(isinstance(item, str) for item in items):
        odd = next(at for at, item in enumerate(items) if not isinstance(item, str))
        raise ElmanError(f"Expected texts, but item {odd} of the list is {items[odd]!r:.60}.")
    return join(
        [Examples([as_series(item, f"Item {at} of the list")], [""]) for at, item in enumerate(items)]
    )


def _cells(line: str) -> list[str]:
    return [cell.strip('" ') for cell in re.split("[,;|\t]", line)]
