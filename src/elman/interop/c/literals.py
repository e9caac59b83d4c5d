"""Numbers and users' strings as C literals."""

from __future__ import annotations

import re
from collections.abc import Sequence

import numpy as np

from elman.runtime.network import Array

_NON_FINITE = {"inf": "INFINITY", "-inf": "-INFINITY", "nan": "NAN"}
_MAX_STRING = 4095  # the longest literal that C99 promises


def number(value: float) -> str:
    """The shortest literal that gives the same float32."""
    with np.errstate(over="ignore"):
        return _literals(np.array([value], np.float32))[0]


def array(name: str, values: Array) -> str:
    size = "".join(f"[{n}]" for n in values.shape)
    rows = [",\n     ".join(_lines(_literals(row))) for row in np.atleast_2d(values)]
    body = ",\n".join(f"    {{{row}}}" for row in rows) if values.ndim == 2 else f"     {rows[0]}"
    return f"static const float {name}{size} = {{\n{body}\n}};"


def vocabulary(name: str, tokens: Sequence[bytes]) -> str:
    """A table of UTF-8 strings with their lengths, since a token may hold a zero byte."""
    long, rows = [], []
    for at, data in enumerate(tokens):
        if len(data) <= _MAX_STRING:
            literal = '"' + "".join(map(_character, data)) + '"'
        else:
            literal = f"{name}{at}"
            characters = ",\n    ".join(_lines([f"'\\{byte:03o}'" for byte in (*data, 0)]))
            long.append(f"static const char {literal}[] = {{\n    {characters}\n}};\n")
        rows.append(f"    {{{literal}, {len(data)}}},\n")
    table = f"static const struct {{ const char *text; int length; }} {name}[{len(tokens)}]"
    return f"{''.join(long)}{table} = {{\n{''.join(rows)}}};"


def comment(text: str) -> str:
    """Text that cannot end a comment, splice a line or form a trigraph."""
    return re.sub(r"[^A-Za-z0-9_ .,<>=()%-]", "_", text)


def _character(byte: int) -> str:
    character = chr(byte)
    if character in '"\\?':  # two question marks start a trigraph
        return "\\" + character
    # Octal, because a hexadecimal escape swallows the digits that follow it.
    return character if " " <= character <= "~" else {10: "\\n", 9: "\\t"}.get(byte, f"\\{byte:03o}")


def _literals(values: Array) -> list[str]:
    return [_NON_FINITE.get(text, text + "f") for text in values.astype(str).tolist()]


def _lines(items: list[str]) -> list[str]:
    return [", ".join(items[at : at + 7]) for at in range(0, len(items), 7)]
