"""The one way in for a table: delimited text, JSON, workbooks, Parquet, Feather, DataFrames, arrays and lists."""

from __future__ import annotations

import json
import logging
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import islice
from typing import TYPE_CHECKING, Any

import numpy as np

from elman.data.frames import plain_columns
from elman.data.options import ReadOptions
from elman.data.sources import Source, each_source, is_file, is_folder, is_path, name_of, suffix
from elman.data.tables.layout import (
    NO_DELIMITER,
    Dialect,
    HeaderTest,
    Record,
    TableLayout,
    UnevenRows,
    count_filled,
    find_dialect,
    first_rows,
    is_summary,
    records,
)
from elman.data.tables.numbers import MAX_UNWRITTEN
from elman.data.tables.table import TEXT, Table, as_texts, list_columns
from elman.data.text import read_records
from elman.errors import ElmanError
from elman.wording import counted

if TYPE_CHECKING:
    from elman.data.tables.schema import Schema

log = logging.getLogger("elman")
MAX_COLUMNS = 1_000_000
JSON_LIST = re.compile(r"\s*\[\s*\{")
FASTTEXT_LABEL = "__label__"
# Numbers stay as written: a label 1.10 is not the label 1.1.
parse_json = partial(json.loads, parse_float=str, parse_int=str, parse_constant=str)
_JSON = (".json", ".jsonl", ".ndjson")
_WORKBOOKS = (".xlsx", ".xlsm")
_COLUMNAR = (".parquet", ".pq", ".feather", ".arrow")
_UNREAD = (".xls", ".xlsb", ".ods", ".numbers")
_JSON_OPENING = re.compile(r"""\s*(\[\s*)?\{\s*["'}]""")
_SURROGATE = re.compile("[\ud800-\udfff]")
_UNSPLIT = re.compile(r"\S[;\t|]\S")  # as in a header that a spreadsheet failed to cut into columns
_BULK_CHARACTERS = 1 << 20
_BULK_CELL = 128  # bytes: every cell is padded to the longest
_NUMBER_STARTS = np.array(["", *"-+.0123456789"], "S1")
_CHUNK_CELLS = 4_000  # held as Python's strings at one time: few enough to stay in the cache
_CHUNK_ROWS = 32  # at least, so that a wide table is not made of tiny arrays
_MAX_FOOTERS = 20


def read_table(
    data: Any,
    options: ReadOptions | None = None,
    names: Sequence[str] = (),
    *,
    trained: Schema | None = None,
    is_header: HeaderTest | None = None,
) -> Table:
    """One table, from a path, an open file, a DataFrame, a list of rows, or a list of paths or DataFrames.

    `names` are columns that it should have. `trained` is the schema of the model that it is for, and `is_header`
    is as in `TableLayout`.
    """
    if isinstance(data, Table):  # a caller had to look at it first
        return data
    options, tables = options or ReadOptions(), []
    for source in each_source(data):
        if is_file(source):
            table = _read_file(source, options, names, trained is not None, is_header)
        else:
            table = _from_python(source)
        if not (len(table) and table.columns):
            raise _no_rows(table.source)
        tables.append(table)
    if hasattr(data, "columns") and not tables[0].has_header and any(map(str.isdecimal, names)):
        log.warning("Columns without names are counted from 1, so 1 is the DataFrame's column 0.")
    return replace(_joined(tables), options=options, trained=trained)


def is_frame(data: object) -> bool:
    """Whether it is a table in memory: of pandas, polars or Arrow."""
    return hasattr(data, "columns")


def is_binary_table(data: object) -> bool:
    """Whether it is a file that has cells, but no text."""
    return suffix(data) in (*_WORKBOOKS, *_COLUMNAR, *_UNREAD)


def named_as_table(data: object) -> bool:
    if not is_file(data):
        return False
    return is_binary_table(data) or suffix(name_of(data)) in (".csv", ".tsv", ".tab", *_JSON)


def is_json(text: str, source: str) -> bool:
    return bool(_JSON_OPENING.match(text)) or suffix(source) in _JSON


def _read_file(
    source: Source, options: ReadOptions, names: Sequence[str], trained: bool, is_header: HeaderTest | None
) -> Table:
    name, ending = name_of(source), suffix(source)
    if ending in _COLUMNAR and is_path(source):
        return _from_python(_read_columnar(name), name)
    if is_folder(source):
        raise ElmanError(f"Expected a table, but {name} is a folder. Name the files in it.")
    if ending in _UNREAD:
        raise ElmanError(f"Cannot read {name}, as a {ending} file. Save it as .xlsx or as CSV.")
    if ending in _WORKBOOKS and is_path(source):
        from elman.data.tables.workbook import read_sheet

        sheet = read_sheet(source, options.sheet, names, insist=not trained)
        table = _from_delimited(sheet.csv, _sheet_dialect(sheet.csv), name, options, names, is_header)
        return sheet.restored(table)
    text = read_records(source, options.encoding, one_value=JSON_LIST)
    if is_json(text, name):
        return _from_json(text, name)
    if text.lstrip().startswith(FASTTEXT_LABEL) and not is_header:
        return _from_fasttext(text, name)
    return _from_delimited(text, find_dialect(text), name, options, names, is_header)


def _sheet_dialect(text: str) -> Dialect:
    """A sheet's cells are known, unless a text file was opened into a single column."""
    commas = Dialect(",", quoted=True)
    _, first = next(records(text, commas, ""))
    if len(first) > 1:
        return commas
    return find_dialect(text) if _UNSPLIT.search("".join(first)) else Dialect(NO_DELIMITER, quoted=True)


def _from_delimited(
    text: str,
    dialect: Dialect,
    source: str,
    options: ReadOptions,
    names: Sequence[str],
    is_header: HeaderTest | None,
) -> Table:
    if not (top := first_rows(text, dialect)):
        raise _no_rows(source)
    _check_width(max(len(cells) for _, cells in top), source)
    layout = TableLayout(
        top, source, dialect.delimiter == " ", options.header, names, options.missing or (), is_header
    )
    if layout.start == len(top):
        raise _no_rows(source)
    _note_skipped(
        source, "above the data", [row for at, row in enumerate(top[: layout.start]) if at != layout.header]
    )
    titles = [""] * layout.row_names + layout.names
    width, empty = max(layout.width, len(titles)), list[int]()
    body = _body(records(text, dialect, source), layout, empty)
    try:
        cells, lines, short = _in_bulk(text, dialect, layout, width) or _gather(body, width, titles, source)
    except UnevenRows as error:
        error.has_header = bool(titles)
        raise
    if short and not is_header:
        others = f" and {len(short) - 1:,} more" if len(short) > 1 else ""
        log.warning(
            f"In {source}, line {short[0]}{others} should have {width} cells. The last ones are read as empty."
        )
    columns = list(zip(titles + [""] * (width - len(titles)), cells, strict=True))
    if layout.row_names and np.strings.isdecimal(cells[0]).all():  # they only number the rows
        del columns[0]
    named = _named([(name, column) for name, column in columns if name or (column != "").any()], source)
    above = np.bincount(np.searchsorted(lines, empty), minlength=len(lines) + 1)[:-1]
    # An empty line after every row is only double spacing.
    gaps = above if 0 < np.count_nonzero(above) < len(lines) / 2 else None
    return Table(named, lines, source, layout.header is not None, dialect.delimiter, empty_rows=gaps)


def _in_bulk(
    text: str, dialect: Dialect, layout: TableLayout, width: int
) -> tuple[list[np.ndarray], np.ndarray, list[int]] | None:
    """As `_gather`, for a large table whose rows `_body` would all take at a glance. It runs no Python for each row."""
    mark, first_line, start = dialect.delimiter, layout.top[layout.start][0], 0
    usable = (
        len(text) > _BULK_CHARACTERS
        and mark in (",", ";", "|", "\t")
        and layout.typed
        and layout.width == width > 1
    )
    if not usable or '"' in text or "\0" in text:
        return None
    if " " in text and (text[0] == " " or f"{mark} " in text or "\n " in text):
        return None
    if "\r" in text and "\r" in (text := text.replace("\r\n", "\n")):
        return None
    for _ in range(first_line - 1):
        start = text.index("\n", start) + 1
    first, last = layout.typed[0], layout.typed[-1]
    heading = [] if layout.header is None else layout.rows[layout.header][last : last + 1]
    rows, filled = text.count("\n", start, -1) + 1, 0
    if rows * width > len(text) + 1:  # too few delimiters, however they lie
        return None
    columns: list[np.ndarray] = [np.empty(rows, TEXT) for _ in range(width)]
    while start < len(text):
        stop = text.find("\n", start + _BULK_CHARACTERS) + 1 or len(text)
        cells, start = _cut(text[start:stop], mark, width), stop
        if cells is None:
            return None
        labels = (column[np.append(True, column[1:] != column[:-1])] for column in cells.T[:first])
        if not (
            np.isin(cells[:, first].astype("S1"), _NUMBER_STARTS).all()
            and (np.strings.rstrip(cells[:, last], b"0123456789") != cells[:, last]).all()
            and not any((cells[:, last] == name.encode()).any() for name in heading)
            and not any(is_summary(cell.decode()) for column in labels for cell in {*column.tolist()})
        ):
            return None
        for column, part in zip(columns, cells.T, strict=True):
            column[filled : filled + len(part)] = part
        filled += len(cells)
    return columns, first_line + np.arange(rows), []


def _cut(lines: str, mark: str, width: int) -> np.ndarray | None:
    """[rows, width] the cells as UTF-8, or None if a row has another width or a cell is long."""
    codes = np.frombuffer((lines.removesuffix("\n") + "\n" + "\0" * _BULK_CELL).encode(), np.uint8)
    ends = np.flatnonzero((codes == ord(mark)) | (codes == 10))
    lengths = np.diff(ends, prepend=-1) - 1
    if len(ends) % width or (longest := max(1, lengths.max())) > _BULK_CELL:
        return None
    if ((codes[ends] == 10).reshape(-1, width) != (np.arange(width) == width - 1)).any():
        return None
    padded = np.lib.stride_tricks.sliding_window_view(codes, longest)[ends - lengths]
    padded *= np.arange(longest, dtype=np.uint8) < lengths.astype(np.uint8)[:, None]
    return padded.view(f"S{longest}").reshape(-1, width)


def _body(rows: Iterator[Record], layout: TableLayout, empty: list[int]) -> Iterator[Record]:
    """The rows of data. Those that look like a footer are held back until more data shows that they were not.

    `empty` receives the lines of the empty rows among them.
    """
    heading = None if layout.header is None else layout.rows[layout.header]
    start, width = layout.top[layout.start][0], layout.width
    first, last = (layout.typed[0], layout.typed[-1]) if layout.typed else (0, 0)
    held: list[Record] = []
    blank = False  # whether an empty line has come since the last row of data
    for row in rows:
        line, cells = row
        if line < start or cells == heading:  # joined files have a header each
            continue
        # Most rows show at a glance that they are data.
        plain = len(cells) >= width and cells[first][:1] in "-+.0123456789" and cells[last][-1:].isdigit()
        if not plain or (first and any(map(is_summary, cells[:first]))):
            if not count_filled(cells) and (cells, width) != ([""], 1):  # that is an empty cell, in quotes
                empty += [line] * (len(cells) > 1 or width == 1)
                blank = True
                continue
            alone = bool(layout.typed) and count_filled(cells) == 1 < width
            if len(held) < _MAX_FOOTERS and (
                alone or layout.is_footer(cells) or layout.is_another_header(cells)
            ):
                held.append(row)
                continue
        if held:
            if (blank or len(held) > 1) and any(layout.is_another_header(cells) for _, cells in held):
                raise layout.second_table(held[0][0])
            yield from held
            held.clear()
        blank = False
        yield row
    data = next((at for at, (_, cells) in enumerate(held) if layout.is_footer(cells)), len(held))
    yield from held[:data]
    _note_skipped(layout.source, "below the data", held[data:])


def _gather(
    rows: Iterator[Record], width: int, titles: list[str], source: str
) -> tuple[list[np.ndarray], np.ndarray, list[int]]:
    """The columns, each row's line, and the lines that lack a cell."""
    parts: list[list[np.ndarray]] = [[np.empty(0, TEXT)] for _ in range(width)]
    lines, short = [np.empty(0, np.int64)], []
    while chunk := list(islice(rows, _CHUNK_CELLS // width + _CHUNK_ROWS)):
        for line, cells in chunk:
            if len(cells) < width:
                if not titles or any(titles[len(cells) :]):
                    short.append(line)
                cells += [""] * (width - len(cells))
            elif len(cells) > width and count_filled(cells[width:]):
                raise UnevenRows(
                    f"{source}, line {line}: expected {counted(width, 'cell')}, but got {len(cells)}. "
                    "Put quotation marks around a cell that holds the delimiter."
                )
        lines.append(np.array([line for line, _ in chunk], np.int64))
        for part, column in zip(parts, zip(*(cells for _, cells in chunk), strict=False), strict=False):
            part.append(np.array(column, TEXT))
    # Each column's parts are let go as it is joined, so the table is never held twice.
    return [np.concatenate(parts.pop()) for _ in range(width)][::-1], np.concatenate(lines), short


def _note_skipped(source: str, where: str, rows: list[Record]) -> None:
    if rows:
        span = f"line {rows[0][0]}" if len(rows) == 1 else f"lines {rows[0][0]} to {rows[-1][0]}"
        log.warning(f"Skipped {span} of {source}, {where}: {' '.join(rows[0][1]).strip()!r:.80}")


def _from_fasttext(text: str, source: str) -> Table:
    rows = []
    for line, row in enumerate(text.split("\n"), 1):
        labels = re.findall(rf"(?<!\S){FASTTEXT_LABEL}([^\s,]*)", row)
        label = json.dumps(labels, ensure_ascii=False) if len(labels) > 1 else "".join(labels)
        if row.strip():
            rows.append((line, label, re.sub(rf"{FASTTEXT_LABEL}[^\s,]*\s*,?", "", row).strip()))
    lines, labels, texts = map(list, zip(*rows, strict=True))
    columns = {"label": np.array(labels, TEXT), "text": np.array(texts, TEXT)}
    return Table(columns, np.array(lines), source, delimiter=" ")


def _from_json(text: str, source: str) -> Table:
    """JSON Lines, or one list of objects."""
    listed = text.lstrip()[0] == "["
    columns: dict[str, list[str]] = {}
    lines: list[int] = []
    written = 0
    for line, part in enumerate([text] if listed else text.split("\n"), 1):
        for row in _objects(part, source, line):
            for name, cell in row.items():
                cells = columns.setdefault(name, [])
                cells += [""] * (len(lines) - len(cells))
                cells.append(json_text(cell))
            lines.append(len(lines) + 1 if listed else line)
            written += len(row)
            if len(lines) * len(columns) - written > MAX_UNWRITTEN:
                raise ElmanError(
                    f"The objects in {source} differ so much that over {MAX_UNWRITTEN:,} values would be missing, "
                    "the limit. Give every object the same keys."
                )
    _check_width(len(columns), source)
    padded = {
        name: _json_column(cells + [""] * (len(lines) - len(cells)), name, source)
        for name, cells in columns.items()
    }
    return Table(
        padded, np.array(lines, np.int64), source, delimiter="" if listed else "\n", stores_numbers=True
    )


def json_text(value: Any) -> str:
    return value if isinstance(value, str) else "" if value is None else json.dumps(value)


def _objects(text: str, source: str, line: int) -> list[dict[str, Any]]:
    try:
        value = parse_json(text) if text.strip() else []
    except (ValueError, RecursionError) as error:
        line += getattr(error, "lineno", 1) - 1
        raise ElmanError(
            f"{source}, line {line}: expected one JSON object a line, or one list of them "
            f"({getattr(error, 'msg', error)})."
        ) from error
    rows = value if isinstance(value, list) else [value]
    for row in rows:
        if not isinstance(row, dict):
            raise ElmanError(f"{source}, line {line}: expected a JSON object, but got {row!r:.40}.")
    return rows


def _json_column(cells: list[str], name: str, source: str) -> np.ndarray:
    try:
        return np.array(cells, TEXT)
    except UnicodeEncodeError:  # JSON writes an emoji as two escapes, and a text may be cut between them
        log.warning(f"In {source}, {name!r:.80} holds half of an emoji or the like, which is read as U+FFFD.")
        return np.array([_SURROGATE.sub("\N{REPLACEMENT CHARACTER}", cell) for cell in cells], TEXT)


def _read_columnar(path: str) -> Any:
    try:
        from pyarrow import ArrowException, dataset, fs
    except ImportError as error:
        raise ElmanError(f'Reading {path} needs pyarrow: pip install "elman[parquet]"') from error
    try:
        kind = "parquet" if suffix(path) in (".parquet", ".pq") else "feather"
        # The file system is named so that a path such as s3://... is never requested.
        return dataset.dataset(
            path, format=kind, filesystem=fs.LocalFileSystem(), partitioning="hive"
        ).to_table()
    except FileNotFoundError as error:
        raise ElmanError(f"Cannot read {path}: No such file or directory.") from error
    except (OSError, ArrowException) as error:
        raise ElmanError(f"Cannot read {path} as {kind.title()}: {error!s:.200}") from error


def to_pandas(data: Any) -> Any:
    """A table or a column of polars or Arrow as pandas'. Anything else is left as it is."""
    try:
        data = data.to_arrow() if hasattr(data, "to_arrow") else data
    except ImportError as error:
        raise ElmanError('Reading polars data needs pyarrow: pip install "elman[parquet]"') from error
    # Whole numbers with a gap among them would become floats, and a long id would lose its last digits.
    return data.to_pandas(integer_object_nulls=True) if hasattr(data, "to_pandas") else data


def _from_python(data: Any, source: str = "the DataFrame") -> Table:
    if plain := plain_columns(data):
        has_header = list(plain) != list(range(len(plain)))
        with suppress(UnicodeError):  # which is explained below
            cells = [one.astype(np.float64 if one.dtype.kind == "f" else TEXT) for one in plain.values()]
            named = _named(
                zip([_name(name) if has_header else "" for name in plain], cells, strict=True), source
            )
            return Table(named, np.arange(1, len(cells[0]) + 1), source, has_header)
    import pandas as pd

    if not isinstance(
        data := to_pandas(data), pd.DataFrame | pd.Series | np.ndarray | list | tuple | Mapping
    ):
        raise ElmanError(f"Expected a path, a DataFrame or a list of rows, but got a {type(data).__name__}.")
    try:
        frame = pd.DataFrame(data)
    except (ValueError, TypeError) as error:
        raise ElmanError(f"Expected a table, with one value a cell, but got {data!r:.60}: {error}") from error
    has_header = list(frame.columns) != list(range(frame.shape[1]))
    columns = [(_name(name) if has_header else "", column) for name, column in frame.items()]
    for level, name in enumerate(frame.index.names):
        index = frame.index.get_level_values(level)
        dated = isinstance(index, pd.DatetimeIndex | pd.PeriodIndex | pd.TimedeltaIndex)
        if name not in frame.columns and (name is not None or dated):
            columns.append(("time" if name is None else str(name), index.to_series()))
    zones = [column.dt.tz for _, column in columns if isinstance(column.dtype, pd.DatetimeTZDtype)]
    named = _named(((name, _cells(name, column)) for name, column in columns), source)
    return Table(named, np.arange(1, len(frame) + 1), source, has_header, zone=zones[0] if zones else None)


def _name(label: Any) -> str:
    return str(label).removesuffix(" 00:00:00")


def _cells(name: str, column: Any) -> np.ndarray:
    """A column of a DataFrame, as a table holds it."""
    if re.match(r"period\[(W|[QY]-(?!DEC))", str(column.dtype)):  # their texts do not say when they start
        column = column.dt.start_time
    elif column.dtype.kind == "m":
        column = column.dt.total_seconds()
    elif column.dtype == object and any(isinstance(cell, np.ndarray) for cell in column):
        # An array is written without commas, and a long one only in part.
        column = column.map(_listed)
    if column.dtype.kind == "f":
        return column.to_numpy(np.float64, na_value=np.nan)
    try:
        texts = column.astype(str).to_numpy(object, na_value="").astype(TEXT)
    except UnicodeError as error:
        raise ElmanError(
            f"Expected text or numbers in the DataFrame's column {name!r:.80}: {error}."
        ) from error
    return np.where(column.isna().to_numpy(), "", texts)


def _listed(cell: Any) -> Any:
    """Arrow gives a list of lists as an array of arrays."""
    if not isinstance(cell, np.ndarray):
        return cell
    return list(map(_listed, cell)) if cell.dtype == object else cell.tolist()


def _named(columns: Iterable[tuple[str, np.ndarray]], source: str) -> dict[str, np.ndarray]:
    named: dict[str, np.ndarray] = {}
    uses: Counter[str] = Counter()
    for number, (title, cells) in enumerate(columns, 1):
        name = title = title or str(number)
        while name in named:
            uses[title] += 1
            name = f"{title}.{uses[title] + 1}"
        if name != title:
            log.warning(
                f"In {source}, column {number} repeats the name {title!r:.80}, so it is {name!r:.80}."
            )
        named[name] = cells
    return named


def _joined(tables: list[Table]) -> Table:
    """The rows of all, under the columns in the first's order."""
    first = tables[0]
    if len(tables) == 1:
        return first
    for table in tables:
        if len(table.columns) != len(first.columns) or not all(map(table.get, first.columns)):
            raise ElmanError(
                f"Tables that are read together need the same columns, but {first.source} has "
                f"{list_columns(first.names)} and {table.source} has {list_columns(table.names)}."
            )
    columns = {}
    for name in first.columns:
        parts = [table.columns[table.find(name, "")] for table in tables]
        columns[name] = np.concatenate(
            parts if len({part.dtype for part in parts}) == 1 else [*map(as_texts, parts)]
        )
    return replace(
        first,
        columns=columns,
        lines=np.concatenate([table.lines for table in tables]),
        source=" + ".join(table.source for table in tables[:3]) + (" + ..." if len(tables) > 3 else ""),
        stores_numbers=all(table.stores_numbers for table in tables),
        empty_rows=np.concatenate(
            [0 * one.lines if one.empty_rows is None else one.empty_rows for one in tables]
        ),
    )


def _check_width(width: int, source: str) -> None:
    if width > MAX_COLUMNS:
        raise ElmanError(
            f"A table may have {MAX_COLUMNS:,} columns, but {source} has more. Check that this is the file you meant."
        )


def _no_rows(source: str) -> ElmanError:
    return ElmanError(f"Expected rows of data in {source}, but it has none.")
