"""Examples whose class is the name of their file, or of their folder."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from elman.data.sources import suffix
from elman.data.table import Table
from elman.data.table_kinds import named_as_table
from elman.data.table_reader import read_table
from elman.data.text import read_records, read_text
from elman.data.ts import read_ts
from elman.errors import ElmanError
from elman.tasks.classify.examples import Columns, Examples, join
from elman.tasks.classify.options import ClassifyOptions
from elman.tasks.classify.roles import TIMES, match_columns
from elman.tasks.classify.tables import table_examples


def file_examples(
    files: list[tuple[Path, str]],
    options: ClassifyOptions,
    whole: bool,
    folder: Path | None = None,
    columns: Columns | None = None,
) -> Examples:
    """An example is a `whole` file, or else a line. `columns` are those of the training data, if it is read."""
    parts = []
    for path, label in files:
        inputs: list[Any]
        if suffix(path) == ".ts":
            inputs = read_ts(path, options.encoding)[0]
        elif named_as_table(path) and whole:
            table = read_table(path, options.encoding, header=options.header, decimal=options.decimal)
            if not (columns and columns.layout == "file"):
                columns = _channels_of(table)
            inputs = table_examples(table, match_columns(table, columns, labelled=False), None).inputs
        elif whole:
            inputs = [read_text(path, options.encoding)]
        else:
            inputs = [line for line in read_records(path, options.encoding).split("\n") if line.strip()]
            if named_as_table(path) or has_tabs(inputs):
                raise ElmanError(
                    f"A folder should hold a file of lines for each class, but {path} is a table. "
                    "To read tables, name the files rather than their folder."
                )
        names = {"file": [str(path.relative_to(folder) if folder else path)] * len(inputs)}
        own = columns if columns and columns.layout == "file" else None
        parts.append(Examples(inputs, [label] * len(inputs), own, names))
        parts[-1].check_like(parts[0].channels, str(path))
    return join(parts)


def has_tabs(lines: list[str]) -> bool:
    return 2 * sum("\t" in line.strip() for line in lines) > len(lines)


def _channels_of(table: Table) -> Columns:
    """Those of the first file, which every other must have too."""
    names = sorted(name for name in table.names if table.is_numeric(name) and name.casefold() not in TIMES)
    if not names:
        raise ElmanError(f"Expected a series in {table.source}, with a column of numbers for each channel.")
    return Columns("file", "", names, [], [], {}, table.has_header, len(table.names))
