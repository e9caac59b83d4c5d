"""Numbers and users' strings as C literals."""

from __future__ import annotations

import hashlib
import re
from collections.abc import Iterator, Sequence

import numpy as np

from elman.compiler import int8
from elman.runtime.network import Array

_NON_FINITE = {"inf": "INFINITY", "-inf": "-INFINITY", "nan": "NAN"}
_MAX_STRING = 4095  # the longest literal that C99 promises


def number(value: float) -> str:
    """The shortest literal that gives the same float32."""
    with np.errstate(over="ignore"):
        return _literals(np.array([value], np.float32))[0]


class Data:
    """The constant arrays of a file, all flat. Equal ones are written once."""

    def __init__(self) -> None:
        self.arrays: dict[str, np.ndarray] = {}
        self._names: dict[tuple[str, bytes], str] = {}

    def add(self, name: str, values: np.ndarray) -> str:
        """The array's name in C, with @ for the prefix."""
        key = values.dtype.name, hashlib.sha256(values.tobytes()).digest()
        if key not in self._names:
            name = f"@_{name}"
            while name in self.arrays:
                name += "x"
            self._names[key], self.arrays[name] = name, values.ravel()
        return self._names[key]

    def add_int8(self, name: str, matrix: Array) -> tuple[str, str]:
        """The names of a rounded matrix's bytes, and of its scales."""
        whole, scales = int8.split(matrix)
        return self.add(name, whole), self.add(f"{name}_scales", scales)

    def definitions(self) -> Iterator[str]:
        for name, values in self.arrays.items():
            kind, each = ("float", 7) if values.dtype == np.float32 else ("signed char", 20)
            items = _literals(values) if kind == "float" else values.astype(str).tolist()
            body = ",\n    ".join(_lines(items, each))
            yield f"static const {kind} {name}[{len(values)}] $_ALIGNED = {{\n    {body}\n}};"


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


def _lines(items: list[str], each: int = 7) -> list[str]:
    return [", ".join(items[at : at + each]) for at in range(0, len(items), each)]
