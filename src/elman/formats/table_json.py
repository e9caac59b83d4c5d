"""Tables from JSON Lines, or from one JSON list of objects."""

from __future__ import annotations

import json
import re
from functools import partial
from typing import Any

import numpy as np

from elman.errors import ElmanError
from elman.formats.table import TEXT, Table

# Numbers stay as written: a label 1.10 is not the label 1.1.
parse = partial(json.loads, parse_float=str, parse_int=str, parse_constant=str)
JSON = (".json", ".jsonl", ".ndjson")
JSON_LIST = re.compile(r"\s*\[\s*\{")
_OPENING = re.compile(r"""\s*(\[\s*)?\{\s*["'}]""")


def is_json(text: str, source: str) -> bool:
    return bool(_OPENING.match(text)) or source.lower().endswith(JSON)


def text_of(value: Any) -> str:
    return value if isinstance(value, str) else "" if value is None else json.dumps(value)


def read_json(text: str, source: str) -> Table:
    listed = text.lstrip()[0] == "["
    columns: dict[str, list[str]] = {}
    lines: list[int] = []
    for line, part in enumerate([text] if listed else text.split("\n"), 1):
        try:
            value = parse(part) if part.strip() else []
        except (ValueError, RecursionError) as error:
            line += getattr(error, "lineno", 1) - 1
            raise ElmanError(
                f"{source}, line {line}: expected one JSON object a line ({getattr(error, 'msg', error)})."
            ) from error
        for row in value if isinstance(value, list) else [value]:
            if not isinstance(row, dict):
                raise ElmanError(f"{source}, line {line}: expected a JSON object, but got {row!r:.40}.")
            for name, cell in row.items():
                cells = columns.setdefault(name, [])
                cells += [""] * (len(lines) - len(cells))
                cells.append(text_of(cell))
            lines.append(len(lines) + 1 if listed else line)
    padded = {
        name: np.array(cells + [""] * (len(lines) - len(cells)), TEXT) for name, cells in columns.items()
    }
    return Table(padded, np.array(lines, np.int64), source, True, "" if listed else "\n")
