"""Sources and their targets: two aligned files, or a table of pairs. Every line keeps its place."""

from __future__ import annotations

import logging
import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from elman.data.options import ReadOptions
from elman.data.sources import Source, check_not_text, come_apart, is_file, is_folder, name_of, reopened
from elman.data.tables import Roles, Schema, Table, list_columns, read_table, to_pandas
from elman.data.tables.layout import UnevenRows, lacking
from elman.data.tables.reader import is_binary_table, named_as_table
from elman.data.text import read_records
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


@dataclass(frozen=True, eq=False)
class Pairs:
    sources: list[str]
    targets: list[str]
    lines: Sequence[int]  # where each stands in its file
    name: str
    schema: Schema | None = None  # of a table: its one input is the source


def read_pairs(
    data: Any, options: ReadOptions, roles: Roles | None = None, schema: Schema | None = None
) -> Pairs:
    """From (source file, target file), tables, a list of pairs, or (sources, targets).

    `roles` are the columns that the user named. Those of a trained `schema` are used where a table has them.
    """
    several, roles = list(data) if isinstance(data, list | tuple) else [data], roles or Roles()
    if len(several) > 1 and all(map(is_file, several)) and not all(map(named_as_table, several)):
        if roles.names and len(several) == 2:
            raise ElmanError("--inputs and --target name a table's columns, but these are two aligned files.")
        return _read_aligned(several, options.encoding)
    if len(several) == 2 and all(_is_column(to_pandas(one)) for one in several) and come_apart(data):
        return _aligned(_texts(several[0]), _texts(several[1]), "the first list", "the second list")
    table = _read_table(data, options, roles, schema)
    if schema:
        roles = Roles(*([*filter(table.get, names)] for names in (schema.targets, schema.inputs)))
    source, target = _choose_columns(table, roles)
    found = Schema.of(table, Roles([target], [source]), "text")
    return Pairs(
        table.texts(source).tolist(), table.texts(target).tolist(), table.lines.tolist(), table.source, found
    )


def read_sources(data: Any, options: ReadOptions, schema: Schema | None) -> list[str]:
    """The lines of a file or a list, or the source column of a table such as the model was trained on."""
    if _is_column(data := to_pandas(data)):
        return _texts(data)
    if not is_file(data) or is_binary_table(data):
        table = _read_table(data, options, Roles(), schema)
        return table.texts(_source_column(table, schema)).tolist()
    check_not_text(data)
    lines = read_lines(data, options.encoding)
    if not (named_as_table(data) or (schema and _tabbed(lines))):
        return lines
    try:
        table = _read_table(reopened("\n".join(lines), data), options, Roles(), schema)
    except UnevenRows as error:  # commas and quotation marks may be a sentence's own
        if error.has_header:
            raise
        return lines
    as_trained = schema and not schema.has_header and len(table.names) == len(schema.file)
    even = all(table.delimiter in line for line in lines if line.strip())
    if table.has_header or (even and (as_trained or table.delimiter == "\t")):
        cells = table.texts(_source_column(table, schema)).tolist()
        return _with_blank_lines(cells, table.lines.tolist(), lines)
    if even:
        log.warning(
            f"{name_of(data)} has no header that names its sources, so each whole line is translated."
        )
    return lines


def read_lines(file: Source, encoding: str) -> list[str]:
    """Only a line feed ends a line, as for `wc -l`, unless there is none. U+2028 and a stray return do not."""
    if is_folder(file):
        raise ElmanError(f"Expected a file with a line for each example, but {file} is a folder.")
    text = read_records(file, encoding, as_written=True)
    end = "\n" if "\n" in text.rstrip() or "\r" not in text.rstrip() else "\r"
    return [line.replace("\r", " ").rstrip(" ") for line in text.removesuffix(end).split(end)]


def _read_aligned(files: list[Source], encoding: str) -> Pairs:
    if len(files) > 2:
        raise ElmanError(
            f"Expected two aligned files (source, then target) or tables of pairs, but got {len(files)} "
            "names. Join the sources into one file and the targets into another. In Python, give texts as a list "
            "of (source, target)."
        )
    sources, targets = (read_lines(file, encoding) for file in files)
    if all(_tabbed([line.strip() for line in lines]) for lines in (sources, targets)):
        raise ElmanError(
            "Expected a file of sources and one of targets, but every line of both has a tab, as a table's "
            "has. To train on two tables, end their names in .tsv; or put spaces in place of the tabs."
        )
    return _aligned(sources, targets, name_of(files[0]), name_of(files[1]))


def _read_table(data: Any, options: ReadOptions, roles: Roles, schema: Schema | None) -> Table:
    names = [
        name for name in (schema.inputs + schema.targets if schema else roles.names) if not name.isdecimal()
    ]
    return read_table(data, options, trained=schema, is_header=partial(_is_header, names))


def _is_header(names: list[str], cells: list[str]) -> bool:
    """Any row of texts can look like a header. It is one if it has one of the `names`, or two usual ones."""
    texts = [cell.strip().casefold() for cell in cells if cell.strip()]
    usual = [
        all(word in _KNOWN or word.removesuffix("s") in _KNOWN for word in re.split(r"[ _/-]", text))
        for text in texts
    ]
    # Alone, a word such as "word" may well be the first one to translate.
    return lacking(names, cells) != names or sum(usual) >= 2 or texts in (["source"], ["src"])


def _choose_columns(table: Table, roles: Roles) -> tuple[str, str]:
    """The source's and the target's."""
    if len(table.names) < 2:
        raise ElmanError(
            f"Expected pairs, but {table.source} has one column. Give a table with a column of sources and one of "
            "targets, or two aligned text files (source, then target) whose names do not end in .csv or .tsv."
        )
    roles = roles.found_in(table)
    source, target = "".join(roles.inputs) or _one_named(table, _SOURCES), "".join(roles.target)
    target = target or _one_named(table, _TARGETS)
    rest = [name for name in table.names if name not in (source, target)]
    unnamed = (not source) + (not target)
    if unnamed and len(rest) > unnamed:
        rest = [name for name in rest if name.casefold() != "id" and not table.is_numeric(name)]
    if (unnamed and len(rest) != unnamed) or (source and source == target):
        raise ElmanError(
            f"It is not evident which columns of {table.source} to translate from and to. Name them with "
            f"--inputs and --target, out of {list_columns(table.names)}."
        )
    return source or rest[0], target or rest[-1]


def _source_column(table: Table, schema: Schema | None) -> str:
    comparable = schema and (table.has_header or len(table.names) == len(schema.file))
    if schema and comparable and (trained := table.get(schema.inputs[0])):
        return trained
    return table.names[0] if len(table.names) == 1 else _choose_columns(table, Roles())[0]


def _one_named(table: Table, names: frozenset[str]) -> str:
    found = [name for name in table.names if re.split(r"[ _-]", name.casefold())[0] in names]
    return found[0] if len(found) == 1 else ""


def _with_blank_lines(cells: list[str], places: list[int], lines: list[str]) -> list[str]:
    """Where each row is one line, the blank lines among the rows keep their places too."""
    rows = dict(zip(places, cells, strict=True))
    below = range(places[0], len(lines) + 1)
    if places[-1] > len(lines) or any(lines[at - 1].strip() for at in below if at not in rows):
        return cells
    return [rows.get(at, "") for at in below]


def _aligned(sources: list[str], targets: list[str], first: str, second: str) -> Pairs:
    count = min(len(sources), len(targets))
    if "".join(sources[count:] + targets[count:]).strip():  # blank lines at one file's end shift nothing
        pairs = zip(sources, targets, strict=False)
        odd = next((at for at, (a, b) in enumerate(pairs, 1) if bool(a.strip()) != bool(b.strip())), None)
        advice = (
            f"Line {odd:,} is blank in only one of them."
            if odd
            else "Find the line that is missing or split."
        )
        raise ElmanError(
            f"Line N of the target must go with line N of the source, but {first} has {len(sources):,} lines "
            f"and {second} has {len(targets):,}. {advice}"
        )
    return Pairs(sources[:count], targets[:count], range(1, count + 1), f"{first} and {second}")


def _tabbed(lines: list[str]) -> bool:
    return all("\t" in line for line in lines if line.strip())


def _is_column(data: Any) -> bool:
    if isinstance(data, list | tuple):
        return all(isinstance(one, str | float | int | None) for one in data)
    return getattr(data, "ndim", None) == 1


def _texts(column: Any) -> list[str]:
    column = to_pandas(column)
    if not all(isinstance(one, str) for one in column):
        import pandas as pd

        return ["" if pd.isna(one) else str(one) for one in column]
    return list(map(str, column))
