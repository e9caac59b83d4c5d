"""Sources and their targets: two aligned files, or a table of pairs. Every line keeps its place."""

from __future__ import annotations

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from elman.data.pair_table import Columns, choose_columns, pair_table, source_cells
from elman.data.sources import Source, check_not_text, come_apart, is_file, is_folder, name_of, reopened
from elman.data.table_kinds import named_as_table, table_text
from elman.errors import ElmanError

log = logging.getLogger("elman")


@dataclass(frozen=True, eq=False)
class Pairs:
    sources: list[str]
    targets: list[str]
    lines: Sequence[int]  # where each stands in its file
    name: str
    columns: Columns | None = None  # of a table


def read_pairs(data: Any, encoding: str, wanted: Columns, *, insist: bool = True) -> Pairs:
    """From (source file, target file), tables, a list of pairs, or (sources, targets).

    Unless told to `insist`, it uses the `wanted` columns only where a table has them.
    """
    several = list(data) if isinstance(data, list | tuple) else [data]
    if len(several) > 1 and all(map(is_file, several)) and not all(map(named_as_table, several)):
        if insist and (wanted.source or wanted.target) and len(several) == 2:
            raise ElmanError("--inputs and --target name a table's columns, but these are two aligned files.")
        return _read_aligned(several, encoding)
    if len(several) == 2 and all(_is_column(one) for one in several) and come_apart(data):
        return _aligned(_texts(several[0]), _texts(several[1]), "the first list", "the second list")
    table = pair_table(data, encoding, wanted)
    columns = choose_columns(table, wanted, insist)
    sources, targets = (table.texts(name).tolist() for name in (columns.source, columns.target))
    return Pairs(sources, targets, table.lines.tolist(), table.source, columns)


def read_sources(data: Any, encoding: str, trained: Columns | None) -> list[str]:
    """The lines of a file or a list, or the source column of a table such as the model was `trained` on."""
    if not is_file(data):
        if _is_column(data):
            return _texts(data)
        table = pair_table(data, encoding, trained or Columns())
        if (cells := source_cells(table, trained)) is None:
            cells = table.texts(choose_columns(table, Columns(), insist=False).source).tolist()
        return cells
    check_not_text(data)
    lines = read_lines(data, encoding)
    if named_as_table(data) or (trained and _tabbed(lines)):
        table = pair_table(reopened("\n".join(lines), data), encoding, trained or Columns(), loose=True)
        if (cells := source_cells(table, trained)) is not None:
            return _with_blank_lines(cells, table.lines.tolist(), lines)
        if len(table.names) > 1:
            log.warning(
                f"{name_of(data)} has no header that names its sources, so each whole line is translated."
            )
    return lines


def read_lines(file: Source, encoding: str) -> list[str]:
    """Only a line feed ends a line, as for `wc -l`, unless there is none. U+2028 and a stray return do not."""
    if is_folder(file):
        raise ElmanError(f"Expected a file with a line for each example, but {file} is a folder.")
    text = table_text(file, encoding, as_written=True)
    end = "\n" if "\n" in text.rstrip() or "\r" not in text.rstrip() else "\r"
    return [line.replace("\r", " ").rstrip(" ") for line in text.removesuffix(end).split(end)]


def _read_aligned(files: list[Source], encoding: str) -> Pairs:
    if len(files) > 2:
        raise ElmanError(
            f"Expected two aligned files (source, then target) or tables of pairs, but got {len(files)} "
            "names. Join each side's files into one; in Python, give texts as a list of (source, target)."
        )
    sources, targets = (read_lines(file, encoding) for file in files)
    if all(_tabbed([line.strip() for line in side]) for side in (sources, targets)):
        raise ElmanError(
            "Expected a file of sources and one of targets, but every line of both has a tab, as a table's "
            "has. To train on two tables, end their names in .tsv; or put blanks in place of the tabs."
        )
    return _aligned(sources, targets, name_of(files[0]), name_of(files[1]))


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
        sides = zip(sources, targets, strict=False)
        odd = next((at for at, (a, b) in enumerate(sides, 1) if bool(a.strip()) != bool(b.strip())), None)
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
    if not all(isinstance(one, str) for one in column):
        import pandas as pd

        return ["" if pd.isna(one) else str(one) for one in column]
    return list(map(str, column))
