"""Tables from CSV, TSV and JSON Lines files, and from DataFrames, arrays and lists."""

from __future__ import annotations

import logging
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import chain, count, islice
from typing import Any

import numpy as np

from elman.data.sources import Source, each_source, is_file, is_folder, name_of
from elman.data.table import TEXT, Table, check_width, list_columns
from elman.data.table_json import is_json, read_json
from elman.data.table_kinds import is_converted, table_dialect, table_text
from elman.data.table_layout import SAMPLE_ROWS, Layout, Record, records
from elman.data.table_numbers import check_decimal
from elman.errors import ElmanError
from elman.wording import counted

log = logging.getLogger("elman")
_CHUNK_CELLS = 200_000  # held as Python's strings at one time
_MAX_FOOTERS = 20


def read_table(
    data: Any,
    encoding: str = "utf-8",
    *,
    header: bool | None = None,
    names: Sequence[str] = (),
    decimal: str | None = None,
) -> Table:
    """One table, from a path, an open file, a DataFrame, a list of rows, or a list of paths or DataFrames.

    `header` says whether a file has one, where that is known. `names` are columns that it should have.
    """
    check_decimal(decimal)
    tables = [
        _read_file(one, encoding, header, names) if is_file(one) else _from_python(one)
        for one in each_source(data)
    ]
    for table in tables:
        if not (len(table) and table.columns):
            raise ElmanError(f"Expected rows of data in {table.source}, but it has none.")
    if hasattr(data, "columns") and not tables[0].has_header and any(map(str.isdecimal, names)):
        log.warning("Columns without names are counted from 1, so 1 is the DataFrame's column 0.")
    return replace(join_tables(tables), decimal=decimal)


def _read_file(path: Source, encoding: str, header: bool | None, names: Sequence[str]) -> Table:
    source = name_of(path)
    if is_folder(path):
        raise ElmanError(f"Expected a table, but {source} is a folder. Name the files in it.")
    text = table_text(path, encoding)
    if is_json(text, source):
        return read_json(text, source)
    dialect = table_dialect(text, source)
    rows = records(text, dialect, source)
    top = list(islice(rows, SAMPLE_ROWS))
    if not top:
        raise ElmanError(f"Expected rows of data in {source}, but it has none.")
    check_width(max(len(cells) for _, cells in top), source)
    layout = Layout([cells for _, cells in top], header, names)
    heading = [] if layout.header is None else top[layout.header][1]
    _note_skipped(
        source, "above the data", [row for at, row in enumerate(top[: layout.start]) if at != layout.header]
    )
    body = _without_footer(chain(top[layout.start :], rows), layout, source)
    cells, lines = _gather(body, max(layout.width, len(heading)), heading, source)
    titles = [name.strip() for name in heading] + [""] * (len(cells) - len(heading))
    kept = [
        (name, column) for name, column in zip(titles, cells, strict=True) if name or (column != "").any()
    ]
    columns, has_header = _named(kept, source), layout.header is not None
    return Table(columns, lines, source, has_header, dialect.delimiter, converted=is_converted(source))


def _without_footer(rows: Iterator[Record], layout: Layout, source: str) -> Iterator[Record]:
    """Holds back rows that look like a footer, until more data shows that they were not."""
    held: list[Record] = []
    first = layout.typed[0] if layout.typed else 0
    for row in rows:
        cells = row[1]  # most rows show at a glance that they are data
        plain = len(cells) >= layout.width and cells[first][-1:].isdigit() and cells[0][:1].isdigit()
        if not plain and len(held) < _MAX_FOOTERS and layout.is_footer(cells):
            held.append(row)
            continue
        if held:
            yield from held
            held.clear()
        yield row
    _note_skipped(source, "below the data", held)


def _gather(
    rows: Iterator[Record], width: int, heading: list[str], source: str
) -> tuple[list[np.ndarray], np.ndarray]:
    parts: list[list[np.ndarray]] = [[np.empty(0, TEXT)] for _ in range(width)]
    lines, short = [np.empty(0, np.int64)], []
    while chunk := list(islice(rows, _CHUNK_CELLS // width + 1)):
        chunk = [row for row in chunk if row[1] != heading]  # joined files have a header each
        for line, cells in chunk:
            if len(cells) < width:
                if not heading or any(heading[len(cells) :]):
                    short.append(line)
                cells += [""] * (width - len(cells))
            elif len(cells) > width:
                check_no_more(cells, width, f"{source}, line {line}")
        lines.append(np.array([line for line, _ in chunk], np.int64))
        for part, column in zip(parts, zip(*(cells for _, cells in chunk), strict=False), strict=False):
            part.append(np.array(column, TEXT))
    if short:
        others = f" and {len(short) - 1:,} more" if len(short) > 1 else ""
        log.warning(
            f"In {source}, line {short[0]}{others} should have {width} cells. The last ones are read as empty."
        )
    # Each column's parts are let go as it is joined, so the table is never held twice.
    return [np.concatenate(parts.pop(0)) for _ in range(width)], np.concatenate(lines)


def check_no_more(cells: list[str], width: int, place: str) -> None:
    if "".join(cells[width:]).strip():
        raise ElmanError(
            f"{place}: expected {counted(width, 'cell')}, but got {len(cells)}. "
            "Put quotation marks around a cell that holds the delimiter."
        )


def _note_skipped(source: str, where: str, rows: list[Record]) -> None:
    if rows:
        span = f"line {rows[0][0]}" if len(rows) == 1 else f"lines {rows[0][0]} to {rows[-1][0]}"
        log.warning(f"Skipped {span} of {source}, {where}: {' '.join(rows[0][1]).strip()!r:.80}")


def _named(columns: Iterable[tuple[str, np.ndarray]], source: str) -> dict[str, np.ndarray]:
    named: dict[str, np.ndarray] = {}
    for number, (name, cells) in enumerate(columns, 1):
        first = name or str(number)
        name = next(name for name in chain([first], (f"{first}.{n}" for n in count(2))) if name not in named)
        if name != first:
            log.warning(
                f"{source} repeats the name {first!r:.80}, so column {number} is called {name!r:.80}."
            )
        named[name] = cells
    return named


def _from_python(data: Any) -> Table:
    import pandas as pd

    if not isinstance(data, pd.DataFrame | pd.Series | np.ndarray | list | tuple | Mapping):
        raise ElmanError(f"Expected a path, a DataFrame or a list of rows, but got a {type(data).__name__}.")
    try:
        frame = pd.DataFrame(data)
    except (ValueError, TypeError) as error:
        raise ElmanError(f"Expected a table, with one value a cell, but got {data!r:.60}: {error}") from error
    has_header = list(frame.columns) != list(range(frame.shape[1]))
    columns = [(str(name) if has_header else "", frame.iloc[:, at]) for at, name in enumerate(frame.columns)]
    for level, name in enumerate(frame.index.names):
        index = frame.index.get_level_values(level)
        if name not in frame.columns and (
            name is not None or isinstance(index, pd.DatetimeIndex | pd.PeriodIndex | pd.TimedeltaIndex)
        ):
            columns.append(("time" if name is None else str(name), index.to_series()))
    named = _named(((name, _cells(name, column)) for name, column in columns), "The DataFrame")
    return Table(named, np.arange(1, len(frame) + 1), "the DataFrame", has_header)


def _cells(name: str, column: Any) -> np.ndarray:
    """A column of a DataFrame, as a table holds it."""
    if str(column.dtype).startswith("period[W"):  # written as two dates
        column = column.dt.start_time
    elif column.dtype.kind == "m":
        column = column.dt.total_seconds()
    elif column.dtype == object and any(isinstance(cell, np.ndarray) for cell in column):
        # An array is written without commas, and a long one only in part.
        column = column.map(lambda cell: np.asarray(cell).tolist())
    if column.dtype.kind == "f":
        return column.to_numpy(np.float64, na_value=np.nan)
    try:
        texts = column.astype(str).to_numpy(object, na_value="").astype(TEXT)
    except UnicodeError as error:
        raise ElmanError(
            f"Expected text or numbers in the DataFrame's column {name!r:.80}: {error}."
        ) from error
    return np.where(column.isna().to_numpy(), "", texts)


def join_tables(tables: list[Table]) -> Table:
    """The rows of all, under the columns in the first's order."""
    first = tables[0]
    if len(tables) == 1:
        return first
    for table in tables:
        if table.columns.keys() != first.columns.keys():
            raise ElmanError(
                f"Tables that are read together need the same columns, but {first.source} has "
                f"{list_columns(first.names)} and {table.source} has {list_columns(table.names)}."
            )
    columns = {name: np.concatenate([table.texts(name) for table in tables]) for name in first.columns}
    source = " + ".join(table.source for table in tables[:3]) + (" + ..." if len(tables) > 3 else "")
    lines = np.concatenate([table.lines for table in tables])
    converted = all(table.converted for table in tables)
    return replace(first, columns=columns, lines=lines, source=source, converted=converted)
