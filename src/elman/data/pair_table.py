"""A table of pairs. Any row of one can look like a header or a footer, so only its names give a header away."""

from __future__ import annotations

import logging
import re
from dataclasses import dataclass
from typing import Any

import numpy as np

from elman.data.sources import Source, each_source, is_file, is_folder, name_of, suffix
from elman.data.table import TEXT, Table, check_width, list_columns
from elman.data.table_json import JSON
from elman.data.table_kinds import is_converted, table_dialect, table_text
from elman.data.table_layout import Record, records, usual_width
from elman.data.table_reader import check_no_more, join_tables, read_table
from elman.errors import ElmanError

log = logging.getLogger("elman")
_SOURCES = frozenset(["source", "src", "input", "question", "prompt"])
_TARGETS = frozenset(["target", "tgt", "trg", "output", "translation", "reference", "answer", "response"])
_NAMES = (
    "text sentence word name line language lang original spelling grapheme letter pronunciation phoneme phone ipa "
    "x y arabic chinese czech danish dutch english finnish french german greek hebrew hindi hungarian italian "
    "japanese korean norwegian polish portuguese romanian russian spanish swedish turkish ukrainian vietnamese "
    "ar cs da de el en es fi fr hi hu it ja ko nl pl pt ro ru sv tr uk vi zh deu eng fra ger ita por rus spa"
)
_KNOWN = _SOURCES | _TARGETS | set(_NAMES.split())
_MAX_TITLES = 20


@dataclass(frozen=True)
class Columns:
    """By name, or by number from 1. Whatever is empty or None is left to the table."""

    source: str = ""
    target: str = ""
    header: bool | None = None
    width: int = 0


def pair_table(data: Any, encoding: str, wanted: Columns, loose: bool = False) -> Table:
    """If `loose`, a file whose rows are unequally wide is no error, and has no columns."""
    files = each_source(data)
    if not all(map(is_file, files)):
        return read_table(data)
    tables = [_read_file(file, encoding, wanted, loose) for file in files]
    if len(tables) > 1 and len(tables[0].names) < 2:
        raise _one_column(tables[0])
    return join_tables(tables)


def choose_columns(table: Table, wanted: Columns, insist: bool) -> Columns:
    if len(table.names) < 2:
        raise _one_column(table)
    source, target = (
        table.find(name, flag) if name and (insist or _has(table, name)) else _one_named(table, names)
        for name, flag, names in (
            (wanted.source, "--inputs", _SOURCES),
            (wanted.target, "--target", _TARGETS),
        )
    )
    rest = [name for name in table.names if name not in (source, target)]
    missing = (not source) + (not target)
    if missing and len(rest) > missing:
        rest = [name for name in rest if name.casefold() != "id" and not table.is_numeric(name)]
        if len(rest) != missing:
            raise ElmanError(
                f"It is not evident which columns of {table.source} to translate from and to. Name them with "
                f"--inputs and --target, out of {list_columns(table.names)}."
            )
    if not missing and source == target:
        raise ElmanError(f"The column {source!r:.60} cannot be both the --inputs and the --target.")
    return Columns(source or rest[0], target or rest[-1], table.has_header, len(table.names))


def source_cells(table: Table, trained: Columns | None) -> list[str] | None:
    """The column to translate, or None if this has no header and is not as the training table was."""
    if trained and _has(table, trained.source) and (table.has_header or len(table.names) == trained.width):
        return table.texts(table.find(trained.source, "The model")).tolist()
    # Commas may be a sentence's own, but tabs and a workbook's cells are not.
    tabbed = table.delimiter == "\t" and len(table.names) > 1
    if not (table.has_header or tabbed or is_converted(table.source)):
        return None
    name = table.names[0] if len(table.names) == 1 else choose_columns(table, Columns(), insist=False).source
    return table.texts(name).tolist()


def _read_file(file: Source, encoding: str, wanted: Columns, loose: bool) -> Table:
    name = name_of(file)
    if is_folder(file) or suffix(name) in JSON:
        return read_table(file, encoding)
    text = table_text(file, encoding)
    dialect = table_dialect(text, name)
    rows = list(records(text, dialect, name, strict=not loose))
    width = usual_width([cells for _, cells in rows if len(cells) > 1])
    check_width(width, name)
    top = _header_row(rows, wanted, width)
    heading = [] if top is None else [cell.strip() for cell in rows[top][1]]
    if top:
        log.warning(f"Skipped the text above the header of {name}, which is on line {rows[top][0]}.")
    rows, width = rows[0 if top is None else top + 1 :], len(heading) or width
    if not rows:
        raise ElmanError(f"Expected rows of data in {name}, but it has none.")
    for line, cells in rows:
        if loose and not heading and len(cells) != width:
            return Table({}, np.empty(0, np.int64), name, False)
        if len(cells) > width:
            check_no_more(cells, width, f"{name}, line {line}")
    lines = np.array([line for line, _ in rows])
    return Table(_columns(rows, heading, width), lines, name, top is not None, dialect.delimiter)


def _columns(rows: list[Record], heading: list[str], width: int) -> dict[str, np.ndarray]:
    columns: dict[str, np.ndarray] = {}
    for at in range(width):
        title = heading[at] if heading else ""
        column = np.array([cells[at] if at < len(cells) else "" for _, cells in rows], TEXT)
        if title or (column != "").any():
            columns[title if title and title not in columns else str(len(columns) + 1)] = column
    return columns


def _header_row(rows: list[Record], wanted: Columns, width: int) -> int | None:
    """The first full row, if it names the wanted columns, or names two as such columns are often named."""
    filled = [[cell.strip().casefold() for cell in cells if cell.strip()] for _, cells in rows[:_MAX_TITLES]]
    at = next((at for at, cells in enumerate(filled) if len(cells) >= min(width, 2)), None)
    if at is None or wanted.header is not None:
        return at if wanted.header else None
    named = any(
        name.casefold() in filled[at] for name in (wanted.source, wanted.target) if not name.isdecimal()
    )
    usual = [
        all(word in _KNOWN or word.removesuffix("s") in _KNOWN for word in re.split(r"[ _/-]", cell))
        for cell in filled[at]
    ]
    # Alone, a word such as "word" may well be the first one to translate.
    return at if named or sum(usual) >= 2 or (width == 1 and filled[at][0] in ("source", "src")) else None


def _has(table: Table, name: str) -> bool:
    return name.casefold() in map(str.casefold, table.names)


def _one_named(table: Table, names: frozenset[str]) -> str:
    found = [name for name in table.names if re.split(r"[ _-]", name.casefold())[0] in names]
    return found[0] if len(found) == 1 else ""


def _one_column(table: Table) -> ElmanError:
    return ElmanError(
        f"Expected pairs, but {table.source} has one column. Give a table with a column for each side, or two "
        "aligned text files (source, then target) whose names do not end in .csv or .tsv."
    )
