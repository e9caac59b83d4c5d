"""Examples from whatever a caller gives: tables, `.ts` files, class folders, lines of text or lists."""

from __future__ import annotations

import io
import logging
import os
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any, cast

import numpy as np

from elman.errors import ElmanError
from elman.formats.class_folders import class_files
from elman.formats.table import Table
from elman.formats.table_reader import read_table
from elman.formats.text import Source, read_text
from elman.formats.ts import read_ts
from elman.tasks.classify.examples import Columns, Examples, as_series, join
from elman.tasks.classify.options import ClassifyOptions
from elman.tasks.classify.roles import TIMES, choose_columns, match_columns
from elman.tasks.classify.tables import table_examples

log = logging.getLogger("elman")
_PATH = str | os.PathLike
_FILE = _PATH | io.TextIOBase
_TABLES = (".csv", ".tsv", ".jsonl", ".ndjson", ".json", ".xls", ".xlsx", ".ods", ".parquet")


@dataclass(frozen=True)
class Reader:
    """`columns` are those of the training data, once that has been read."""

    options: ClassifyOptions
    columns: Columns | None = None

    def labelled(self, data: Any) -> Examples:
        """From paths, DataFrames, or a list of (input, label). Examples without a label are left out."""
        items = data if isinstance(data, list | tuple) else [data]
        if not items:
            raise ElmanError("Expected examples with labels, but got an empty list.")
        if all(isinstance(item, _PATH) and _suffix(item) == ".ts" for item in items):
            examples = join(list(map(self._ts, items)))
        elif all(isinstance(item, _PATH) and os.path.isdir(item) for item in items):
            examples = join([self._folder(Path(item)) for item in items])
        elif all(isinstance(item, tuple | list) and len(item) == 2 for item in items):
            labels = ["" if label is None or label != label else str(label) for _, label in items]
            examples = Examples(_listed([one for one, _ in items]).inputs, labels)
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
        if isinstance(data, _PATH) and _suffix(data) == ".ts":
            return self._ts(data)
        if isinstance(data, _PATH) and os.path.isdir(data):
            return self._folder(Path(data), labelled=False)
        if isinstance(data, _FILE) and not channels and _suffix(data) not in _TABLES:
            text = read_text(cast(Source, data), self.options.encoding)
            lines = text.removesuffix("\n").split("\n")
            if not (self.columns and self._is_table(lines)):
                return Examples(lines, [""] * len(lines))
            data = data if isinstance(data, _PATH) else io.StringIO(text)
        if isinstance(data, _FILE) or hasattr(data, "columns"):
            return self._table(self._read_table(data), labelled=False)
        if not hasattr(data, "__len__") or not len(data):
            raise ElmanError(
                f"Expected a path, a DataFrame, or a list of texts or series, but got {data!r:.60}."
            )
        if isinstance(data, np.ndarray) and data.ndim == 2 and channels > 1:
            data = [data]  # one series, since it cannot be a batch of them
        return _listed(list(data))

    def _is_table(self, lines: list[str]) -> bool:
        """Whether a file that is not named like a table is one all the same."""
        named = self.columns and self.columns.has_header and self.columns.inputs[0] in _cells(lines[0])
        return bool(named) or _has_tabs(lines)

    def _read_table(self, data: Any) -> Table:
        options, columns = self.options, self.columns
        names = [*options.target, *options.inputs, *options.id] if columns is None else columns.inputs
        header = options.header
        if columns and not columns.has_header and columns.layout == "text" and _suffix(data) != ".csv":
            header = bool(header)  # among texts alone, a header cannot be told from a short one
        return read_table(data, options.encoding, header=header, names=names, decimal=options.decimal)

    def _table(self, table: Table, labelled: bool) -> Examples:
        if self.columns is None:
            columns = choose_columns(table, self.options, labelled)
        else:
            columns = match_columns(table, self.columns, labelled)
        return table_examples(table, columns, self.options.date_format)

    def _ts(self, path: Any) -> Examples:
        self._refuse_columns(path)
        series, labels = read_ts(path, self.options.encoding)
        return Examples(series, labels or [""] * len(series))

    def _folder(self, folder: Path, labelled: bool = True) -> Examples:
        """In a class's file each line is an example, and in a class's subfolder each file is."""
        self._refuse_columns(folder)
        files, nested = class_files(folder)
        parts = []
        for path, label in files:
            inputs: list[Any]
            if _suffix(path) == ".ts":
                inputs = read_ts(path, self.options.encoding)[0]
            elif _suffix(path) in _TABLES and (nested or not labelled):
                inputs = [self._series_file(path)]
            elif nested or not labelled:
                inputs = [read_text(path, self.options.encoding)]
            else:
                inputs = [line for line in read_text(path, self.options.encoding).split("\n") if line.strip()]
                if _suffix(path) in _TABLES or _has_tabs(inputs):
                    raise ElmanError(
                        f"A folder should hold a file of lines for each class, but {path} is a table. "
                        "To read tables, name the files rather than their folder."
                    )
            names = {"file": [str(path.relative_to(folder))] * len(inputs)}
            parts.append(Examples(inputs, [label] * len(inputs), None, names))
            parts[-1].check_like(parts[0].channels, str(path))
        return join(parts)

    def _series_file(self, path: Path) -> np.ndarray:
        options = self.options
        table = read_table(path, options.encoding, header=options.header, decimal=options.decimal)
        names = [name for name in table.names if table.is_numeric(name) and name.casefold() not in TIMES]
        if not names:
            raise ElmanError(f"Expected a series in {path}, with a column of numbers for each channel.")
        return np.column_stack([table.numbers(name) for name in sorted(names)])

    def _refuse_columns(self, path: Any) -> None:
        for option in ("target", "inputs", "id", "time"):
            if self.columns is None and getattr(self.options, option):
                raise ElmanError(f"--{option} names columns of a table, but {path} is not one.")


def _listed(items: list[Any]) -> Examples:
    if all(isinstance(item, str) for item in items):
        return Examples(items, [""] * len(items))
    if any(isinstance(item, str) for item in items):
        odd = next(at for at, item in enumerate(items) if not isinstance(item, str))
        raise ElmanError(f"Expected texts, but item {odd} of the list is {items[odd]!r:.60}.")
    return join(
        [Examples([as_series(item, f"Item {at} of the list")], [""]) for at, item in enumerate(items)]
    )


def _suffix(data: Any) -> str:
    return Path(data).suffix.lower() if isinstance(data, _PATH) else ""


def _has_tabs(lines: list[str]) -> bool:
    return 2 * sum("\t" in line.strip() for line in lines) > len(lines)


def _cells(line: str) -> list[str]:
    return [cell.strip('" ') for cell in re.split("[,;|\t]", line)]
