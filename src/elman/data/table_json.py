"""Tables from JSON Lines, or from one JSON list of objects."""

from __future__ import annotations

import json
import logging
import re
from functools import partial
from typing import Any

import numpy as np

from elman.data.table import TEXT, Table, check_width
from elman.data.table_numbers import MAX_UNWRITTEN
from elman.errors import ElmanError

log = logging.getLogger("elman")
# Numbers stay as written: a label 1.10 is not the label 1.1.
parse = partial(json.loads, parse_float=str, parse_int=str, parse_constant=str)
JSON = (".json", ".jsonl", ".ndjson")
JSON_LIST = re.compile(r"\s*\[\s*\{")
_SURROGATE = re.compile("[\ud800-\udfff]")
_OPENING = re.compile(r"""\s*(\[\s*)?\{\s*["'}]""")


def is_json(text: str, source: str) -> bool:
    return bool(_OPENING.match(text)) or source.lower().endswith(JSON)


def text_of(value: Any) -> str:
    return value if isinstance(value, str) else "" if value is None else json.dumps(value)


def read_json(text: str, source: str) -> Table:
    listed = text.lstrip()[0] == "["
    columns: dict[str, list[str]] = {}
    lines: list[int] = []
    written = 0
    for line, part in enumerate([text] if listed else text.split("\n"), 1):
        for row in _objects(part, source, line):
            for name, cell in row.items():
                cells = columns.setdefault(name, [])
                cells += [""] * (len(lines) - len(cells))
                cells.append(text_of(cell))
            lines.append(len(lines) + 1 if listed else line)
            written += len(row)
            if len(lines) * len(columns) - written > MAX_UNWRITTEN:
                raise ElmanError(
                    f"The objects in {source} differ so much that over {MAX_UNWRITTEN:,} values would be missing, "
                    "the limit. Give every object the same keys."
                )
    check_width(len(columns), source)
    padded = {
        name: _column(cells + [""] * (len(lines) - len(cells)), name, source)
        for name, cells in columns.items()
    }
    return Table(padded, np.array(lines, np.int64), source, delimiter="" if listed else "\n")


def _objects(text: str, source: str, line: int) -> list[dict[str, Any]]:
    try:
        value = parse(text) if text.strip() else []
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


def _column(cells: list[str], name: str, source: str) -> np.ndarray:
    try:
        return np.array(cells, TEXT)
    except UnicodeEncodeError:  # JSON writes an emoji as two escapes, and a text may be cut between them
        log.warning(f"In {source}, {name!r:.80} holds half of an emoji or the like, which is read as U+FFFD.")
        return np.array([_SURROGATE.sub("\N{REPLACEMENT CHARACTER}", cell) for cell in cells], TEXT)
