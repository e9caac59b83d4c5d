"""A column of text as numbers, however its writer spells them."""

from __future__ import annotations

import math
import re
from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray

from elman.errors import ElmanError

_DASHES = ("-", "--", "\N{EN DASH}", "\N{EM DASH}")
MISSING = frozenset(
    ["", "na", "n/a", "n.a.", "#n/a", "<na>", "nan", "nat", "null", "none", "?", ".", *_DASHES]
)
LARGEST = 1e30  # leaves float32 room to compute in
MAX_UNWRITTEN = 1 << 27  # missing values that a file implies, as where one channel is longer than the rest
_CURRENCY = "$\u20ac\u00a3\u00a5\u20b9"
# A currency, a per cent sign, or a blank or an apostrophe between thousands.
_DRESS = re.compile(
    rf"[{_CURRENCY}]\s*|\s*[{_CURRENCY}%]$|(?<=[0-9])[ '\u2019\xa0\u202f](?=[0-9]{{3}}(?![0-9]))"
)
_SPELLINGS = {  # of a number, by its decimal mark
    mark: re.compile(
        rf"[-+]?(([0-9]+|[1-9][0-9]{{0,2}}([{group}][0-9]{{3}})+)([{mark}][0-9]*)?|[{mark}][0-9]+)([eE][-+]?[0-9]+)?"
    )
    for mark, group in (".,", ",.")
}
_MONTHS = "(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*|(mon|tue|wed|thu|fri|sat|sun)[a-z]*"
_DIGITS = re.compile(
    rf"[-+\u2212({_CURRENCY} ]*[.,]?[0-9]([-+0-9.,:/'\u2019\s)%{_CURRENCY}eEtTzZqQ]|[ap]m|utc|gmt|{_MONTHS})*"
    rf"|(({_MONTHS})[-., ]+)+[0-9][-0-9,:/ ]*([ap]m)?",
    re.IGNORECASE,
)


class BadCell(Exception):
    """The cell at `row` cannot be read. The table, which knows its line, words the error."""

    def __init__(self, row: int, problem: str) -> None:
        self.row, self.problem = row, problem


def has_digits(cell: str) -> bool:
    """Whether a cell looks like a number or a date, which a column's name seldom does."""
    return len(cell) < 64 and _DIGITS.fullmatch(cell.strip()) is not None


def read_number(cell: str, mark: str) -> float | None:
    """The number, NaN for a missing one, or None if it is neither when `mark` is the decimal mark."""
    text = cell.strip()
    if text.casefold() in MISSING:
        return math.nan
    text = _DRESS.sub("", text.replace("\N{MINUS SIGN}", "-"))
    if text[:1] == "(" and text[-1] == ")":  # an accountant's minus
        text = "-" + text[1:-1]
    elif text[-1:] == "-":  # as SAP writes one
        text = "-" + text[:-1]
    if not _SPELLINGS[mark].fullmatch(text):
        return None
    return float(text.replace(",", "") if mark == "." else text.replace(".", "").replace(",", "."))


def shown_mark(cells: Iterable[str]) -> str | None:
    """The decimal mark of the first cell that can be read only one way."""
    for cell in cells:
        if "." in cell or "," in cell:
            fits = [mark for mark in ".," if read_number(cell, mark) is not None]
            if len(fits) == 1:
                return fits[0]
    return None


def read_numbers(cells: np.ndarray, given: str | None, usual: str | None) -> NDArray[np.float64]:
    """`given` is the user's decimal mark. `usual` is the table's, for a column that does not show its own."""
    commas = np.strings.find(cells, ",") >= 0
    mark = given or (shown_mark(cells) if commas.any() or usual == "," else ".") or usual
    if mark is None:
        for row in np.flatnonzero(commas).tolist():
            if read_number(cells[row], ".") is not None:
                raise BadCell(
                    row,
                    "whose comma may be a decimal mark or may group thousands. "
                    "Pass `--decimal ,` or `--decimal .`",
                )
    mark = mark or "."
    try:
        if mark == "," and (np.strings.find(cells, ".") >= 0).any():
            raise ValueError
        plain = np.strings.replace(cells, ",", ".") if mark == "," else cells
        values = np.where(plain == "", "nan", plain).astype(np.float64)
    except ValueError:
        values = np.empty(len(cells))
        for row, cell in enumerate(cells):
            if (value := read_number(cell, mark)) is None:
                raise BadCell(row, _not_a_number(cell, mark)) from None
            values[row] = value
    return check_range(values)


def _not_a_number(cell: str, mark: str) -> str:
    if read_number(cell, "," if mark == "." else ".") is None:
        return "which is not a number. Mend it, or leave the cell empty"
    return f"but the column's decimal mark is {mark!r}. Mend it, or see --decimal"


def check_range(values: NDArray[np.float64]) -> NDArray[np.float64]:
    if (outside := np.abs(values) > LARGEST).any():
        raise BadCell(
            int(outside.argmax()), f"which is past the limit of {LARGEST:g}. Mend it, or leave it empty"
        )
    return values


def check_decimal(given: str | None) -> None:
    if given not in (None, ".", ","):
        raise ElmanError(f"--decimal must be . or , but is {given!r:.20}.")
