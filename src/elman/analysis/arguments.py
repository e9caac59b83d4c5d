"""Parses the options that size, trip and compare share: lists of values, and parameter counts."""

from __future__ import annotations

import re
from collections.abc import Iterable
from typing import Any

from elman.errors import ElmanError
from elman.options import check_whole

_MULTIPLES = {"": 1, "k": 1e3, "m": 1e6, "b": 1e9, "g": 1e9}


def listed(name: str, given: Any) -> list[Any]:
    """The distinct values of an option, in the order given: one, a list of them, or the text A,B,C."""
    values: list[Any] = []
    for value in _items(given):
        if isinstance(value, str):
            values += [part.strip() for part in value.split(",") if part.strip()]
        elif value is not None:
            values.append(value)
    if not values:
        raise ElmanError(f"--{name} needs at least one value.")
    return [value for at, value in enumerate(values) if value not in values[:at]]


def whole_numbers(name: str, given: Any, lowest: int, highest: int) -> list[int]:
    values = list(_items(given))
    for value in values:
        if isinstance(value, str) and (found := re.search(r"\b[1-9]\d{0,2},0\d\d\b", value)):
            raise ElmanError(
                f"Commas separate the values of --{name}, so write {found[0]} as {found[0].replace(',', '')}."
            )
    return list(dict.fromkeys(whole_number(name, value, lowest, highest) for value in listed(name, values)))


def whole_number(name: str, value: int | str, lowest: int, highest: int) -> int:
    typed = isinstance(value, str) and re.fullmatch(r"-?\d{1,30}", value)
    return check_whole(name, int(value) if typed else value, lowest, highest)


def weight_count(name: str, given: int | str) -> int:
    text = re.sub(r"[_,](?=\d{3})", "", str(given).strip().lower())
    if not (found := re.fullmatch(r"(\d{1,18}\.?\d*(?:e\+?1?\d)?)\s*([kmbg]?)", text)):
        raise ElmanError(f"--{name} is a number of weights, such as 500000, 500k or 5M, not {given!r}.")
    return round(float(found[1]) * _MULTIPLES[found[2]])


def _items(given: Any) -> Iterable[Any]:
    return given if isinstance(given, Iterable) and not isinstance(given, str) else [given]
