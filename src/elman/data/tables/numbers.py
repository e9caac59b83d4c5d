"""Numbers and missing values, as people and programs write them in a cell."""

from __future__ import annotations

import math
import re
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress

import numpy as np
from numpy.typing import NDArray

_DASHES = ("-", "--", "\N{EN DASH}", "\N{EM DASH}")
MISSING = frozenset(
    ["", "na", "n/a", "n.a.", "#n/a", "<na>", "nan", "nat", "null", "none", "?", ".", "..", *_DASHES]
)
BOOLEANS = {"true": 1.0, "false": 0.0}
LARGEST = 1e30  # so that float32 can still compute with it
MAX_UNWRITTEN = 1 << 27  # missing values that a file implies, as where one channel is longer than the rest
_SIGNS = "$\u20ac\u00a3\u00a5\u20b9"
_CURRENCY = f"(?:[{_SIGNS}]|USD|EUR|GBP|CHF|JPY|CNY|INR|CAD|AUD)"
# A spreadsheet's guard before a sign, a currency, a per cent sign, or a space or an apostrophe between thousands.
_DECORATION = re.compile(
    rf"^'|{_CURRENCY}\s*|\s*({_CURRENCY}|%)$|(?<=[0-9])[ '\u2019\xa0\u202f](?=[0-9]{{3}}(?![0-9]))"
)
_TO_ASCII = {0x2212: "-"} | {0xFEE0 + ord(plain): plain for plain in "+,-.0123456789"}  # and full-width forms
_EXPONENTS = {"k": "e3", "K": "e3", "M": "e6", "B": "e9", "T": "e12"}
_SPELLINGS = {  # of a number, by its decimal mark
    mark: re.compile(
        rf"[-+]?(([0-9]+|[1-9][0-9]{{0,2}}([{group}][0-9]{{3}})+)([{mark}][0-9]*)?|[{mark}][0-9]+)([eE][-+]?[0-9]+)?"
    )
    for mark, group in (".,", ",.")
}
# A unit has no digits but an exponent, as in m3/s, so that 2024Q2 has none.
_UNIT = r"[^-+\s0-9.,:/](?:[^\s0-9]{0,9}(?: [a-z]{1,3})?|[^\s0-9]{0,9}(?<=[mt])[23](?:/\w+)?)"
_WITH_UNIT = re.compile(rf"[-+\u2212]?[0-9.,]*[0-9]\s?({_UNIT})")
_PLAIN = re.compile(r"-?[0-9]+(\.[0-9]+)?")  # most cells, which need no closer look
_BOUND = re.compile(r"[<>\u2264\u2265~]=?\s?[0-9.,]+")
_NINES = re.compile(r"-?99+(\.(9+0*|0+))?")
_MONTHS = "(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*|(mon|tue|wed|thu|fri|sat|sun)[a-z]*"
_DIGITS = re.compile(
    rf"[-+\u2212('<>{_SIGNS} ]*[.,]?[0-9]([-+0-9.,:/'\u2019\s)%{_SIGNS}eEtTzZqQ]|[ap]m|utc|gmt|{_MONTHS})*"
    rf"|(({_MONTHS})[-., ]+)+[0-9][-0-9,:/ ]*([ap]m)?",
    re.IGNORECASE,
)


class BadCell(Exception):
    """The cell at `row` cannot be read. The table, which knows its line, words the error."""

    def __init__(self, row: int, problem: str) -> None:
        self.row, self.problem = row, problem


def has_digits(cell: str) -> bool:
    """Whether a cell looks like a number or a date, which a column's name seldom does."""
    return len(cell) < 64 and bool(_PLAIN.fullmatch(cell) or _DIGITS.fullmatch(cell.strip()))


def read_number(cell: str, mark: str = ".", unit: str = "") -> float | None:
    """The number, NaN for a missing one, or None if it is neither when `mark` is the decimal mark."""
    text = cell.strip()
    if (folded := text.casefold()) in MISSING or folded in BOOLEANS:
        return BOOLEANS.get(folded, math.nan)
    text = _DECORATION.sub("", text.removesuffix(unit).rstrip().translate(_TO_ASCII))
    if text[:1] == "(" and text[-1] == ")":  # an accountant's minus
        text = "-" + text[1:-1]
    elif text[-1:] == "-":  # as SAP writes one
        text = "-" + text[:-1]
    if text[-1:] in _EXPONENTS:
        text = text[:-1] + _EXPONENTS[text[-1]]
    if not _SPELLINGS[mark].fullmatch(text):
        return None
    return float(text.replace(",", "") if mark == "." else text.replace(".", "").replace(",", "."))


def is_number(cell: str, unit: str = "") -> bool:
    """Whether it is meant as one, under either decimal mark. A bound such as "<1" is, though it has no value."""
    if _PLAIN.fullmatch(cell):
        return True
    readable = any(read_number(cell, mark, unit) is not None for mark in ".,")
    return (readable and cell.casefold() not in BOOLEANS) or _BOUND.fullmatch(cell) is not None


def units_in(cells: Iterable[str]) -> Counter[str]:
    """How often each unit, such as "kg", follows a number."""
    return Counter(
        found[1] for cell in cells if (found := _WITH_UNIT.fullmatch(cell)) and not is_number(cell)
    )


def shown_mark(cells: Iterable[str], unit: str = "") -> str | None:
    """The decimal mark of the first cell that can be read only one way."""
    for cell in cells:
        if "." in cell or "," in cell:
            fits = [mark for mark in ".," if read_number(cell, mark, unit) is not None]
            if len(fits) == 1:
                return fits[0]
    return None


def usual_mark(cells: Sequence[str], delimiter: str, trained: str | None) -> str | None:
    """The decimal mark of cells that fit either, such as 1,234 and 1.200, or None if it stays in doubt.

    `trained` is the mark of a model's training data.
    """
    if any("," in cell for cell in cells):
        return None if (delimiter, trained) == (";", ".") else trained
    # Whoever keeps the zeros of the fraction in 1.200 writes 950.000, and not 950.
    grouped = any("." in cell and cell.endswith("0") for cell in cells) and any(map(str.isdecimal, cells))
    if delimiter == ";" or grouped:
        return trained
    return "." if delimiter == "," else trained or "."


def read_numbers(cells: np.ndarray, mark: str, unit: str, missing: Collection[str]) -> NDArray[np.float64]:
    """A column of text. `missing` are the user's own codes."""
    for code in missing:
        cells = np.where(np.strings.strip(cells) == code, "", cells)
    if mark == "." or not (np.strings.find(cells, ".") >= 0).any():
        plain = np.strings.replace(cells, ",", ".") if mark == "," else cells
        for blank in ("", "NA"):  # the commonest gaps keep to the fast path
            plain = np.where(gaps, "nan", plain) if (gaps := plain == blank).any() else plain
        with suppress(ValueError):
            return plain.astype(np.float64)
    known: dict[str, float | None] = {}
    values = np.empty(len(cells))
    for row, cell in enumerate(cells):
        if cell not in known:
            known[cell] = read_number(cell, mark, unit)
        if (value := known[cell]) is None:
            raise BadCell(row, not_a_number(cell, mark, unit))
        values[row] = value
    return values


def not_a_number(cell: str, mark: str, unit: str) -> str:
    if read_number(cell, "," if mark == "." else ".", unit) is not None:
        return f"but the column's decimal mark is {mark!r}. Fix it, or see --decimal"
    return (
        f"which is not a number{f' in {unit}' if unit else ''}. Fix it, or name it in --missing if it stands for a "
        "missing value. To read the column as categories, name that in --as-text"
    )


def is_nines(value: float) -> bool:
    """Whether it is such as -999 or 999.9, which instruments write for a missing value."""
    return _NINES.fullmatch(f"{value:.15g}") is not None


def code_limits(values: NDArray[np.float64]) -> list[float]:
    """A code of nines below the first, or above the second, is too far from these values to be one of them.

    The limits are rounded to nines, so that a model file that holds them reveals no value.
    """
    low, high = np.nanmin(values, initial=0), np.nanmax(values, initial=0)
    # 99 is too common as a real count or price to be a code.
    return [-_nines_above(-3 * low, 99), _nines_above(5 * high, 99.9)]


def _nines_above(bound: float, least: float) -> float:
    return least if bound < least else 10.0 ** math.ceil(math.log10(min(bound, 1e300) + 1)) - 1


def is_code(value: float, limits: Sequence[float]) -> bool:
    return not limits[0] < value < limits[1] and is_nines(value)


def find_codes(values: NDArray[np.float64], trained: Sequence[float]) -> list[float]:
    """The codes of nines that lie far outside a column's other values, and outside the `trained` limits if any."""
    nines, rest = [], values[~np.isnan(values)]
    while len(rest) and (ends := [float(end) for end in {rest.min(), rest.max()} if is_nines(end)]):
        nines += ends
        rest = rest[~np.isin(rest, ends)]
    limits = [code_limits(rest)] * bool(nines and len(rest)) + [trained] * bool(trained)
    return sorted(value for value in nines if limits and all(is_code(value, some) for some in limits))
