"""Which column is the time, the id, a target or an input, where the user has not said."""

from __future__ import annotations

import logging
import re
from collections.abc import Mapping, Sequence
from itertools import islice

import numpy as np

from elman.data.columns import MAX_CATEGORIES, Columns
from elman.data.table import Table, list_columns
from elman.data.table_times import PARTS, PERIODS, is_clock, looks_like_times
from elman.errors import ElmanError

log = logging.getLogger("elman")
_TIME_NAMES = re.compile(
    r"(date|time|datetime|timestamp|ds|t|year|step|period|epoch)([ _(\[].*)?", re.IGNORECASE
)
_ID_NAMES = re.compile(r"(^|[ _])id$|^(unit|store|series)$", re.IGNORECASE)
_LONGEST_CYCLE = {"day": 366, "week": 53, "month": 12}  # a count that goes higher does not come round
_TARGET_NAMES = ("target", "y")


def find_roles(table: Table, given: Mapping[str, Sequence[str]], one_target: bool) -> Columns:
    """`given` has the names in each of the options. Without --target, all numbers are targets, or else one is."""
    no_time = [*given["time"]] == ["none"] and "none" not in table.columns
    named = _named(table, {**given, "time": []} if no_time else given)
    targets, inputs, known, id_ = (named.get(option, []) for option in ("target", "inputs", "known", "id"))
    taken = {name for names in named.values() for name in names}
    free = [name for name in table.names if name not in taken and table.sample(name)]
    # An input such as the hour is still a part of the time.
    shared = [
        name for name in inputs + known if name.casefold() in PARTS[1:] or looks_like_times(table, name)
    ]
    usable = {*free, *shared}
    candidates = [name for name in table.names if name in usable]
    time = named["time"] or ([] if no_time else _find_time(table, candidates, spare=bool(targets)))
    id_ = id_ or _find_id(table, time, [name for name in free if name not in time])
    free = [name for name in free if name not in time + id_]
    useful = [name for name in free if _is_useful(table, name)]
    if not targets:
        numbers = [*filter(table.is_numeric, useful)] or [*filter(table.is_numeric, free)]
        targets = _find_targets(table, numbers, one_target, has_inputs=bool(inputs))
    if not (time or no_time):
        _note_unread_time(table, [name for name in free if name not in useful])
    inputs = [name for name in inputs or useful if name not in targets + known]
    inputs, known = _without_dates(table, inputs, time), _without_dates(table, known, time)
    decimal = table.decimal or table.usual_decimal
    return Columns(targets, inputs, known, id_, time, table.names, {}, table.has_header, decimal)


def group_rows(table: Table, names: Sequence[str]) -> tuple[np.ndarray, list[tuple[str, ...]]]:
    """The number of each row's series, and each series' id, in the order in which they first appear."""
    if not names:
        return np.zeros(len(table), np.int64), [()]
    numbers: dict[tuple[str, ...], int] = {}
    keys = zip(*(np.strings.strip(table.texts(name)) for name in names), strict=True)
    series = np.fromiter((numbers.setdefault(key, len(numbers)) for key in keys), np.int64, len(table))
    return series, list(numbers)


def _named(table: Table, given: Mapping[str, Sequence[str]]) -> dict[str, list[str]]:
    """Each option's columns, under the table's own names."""
    named = {
        option: list(dict.fromkeys(table.find(name, f"--{option}") for name in names))
        for option, names in given.items()
    }
    for option, names in named.items():
        if option != "target" and (both := [name for name in names if name in named.get("target", [])]):
            raise ElmanError(f"{both[0]!r:.80} is in both --target and --{option}. Leave it out of one.")
    return named


def _find_targets(table: Table, numbers: list[str], one_target: bool, has_inputs: bool) -> list[str]:
    if one_target:
        if named := [name for name in numbers if name.casefold() in _TARGET_NAMES]:
            return named[:1]
        if len(numbers) != 1 or not has_inputs:
            raise ElmanError(
                f"Name the column to predict with --target. There are {list_columns(table.names)}."
            )
    if not numbers:
        raise ElmanError(
            f"Expected a column of numbers in {table.source}, but found none in {list_columns(table.names)}. "
            "Name it with --target."
        )
    return numbers


def _without_dates(table: Table, inputs: list[str], time: list[str]) -> list[str]:
    kept = []
    for name in inputs:
        if name in time and len(set(table.sample(name))) > MAX_CATEGORIES and not table.is_numeric(name):
            log.warning(
                f"The column {name!r:.80} is the time, and is of no use as an input. To let the model see the "
                "weekday or the hour, give each a column."
            )
        else:
            kept.append(name)
    return kept


def _find_time(table: Table, free: list[str], spare: bool) -> list[str]:
    dated = [name for name in free if looks_like_times(table, name)]
    clocks = [name for name in dated if is_clock(table, name)]
    lower = {name.casefold(): name for name in free}
    if dates := [name for name in dated if name not in clocks]:
        if ":" in table.sample(dates[0])[0]:
            return dates[:1]
        return dates[:1] + (clocks or [name for name in free if name.casefold() == "hour"])[:1]
    if {"year", "month"} <= lower.keys():
        count = next((at for at, part in enumerate(PARTS) if part not in lower), len(PARTS))
        return [lower[part] for part in PARTS[:count]]
    if "year" in lower and (periods := [lower[part] for part in PERIODS if part in lower]):
        return [lower["year"], periods[-1]]
    # A table's only column is its target, whatever it is called.
    counting = (name for name in free if (spare or len(free) > 1) and _counts_time(table, name))
    return list(islice(counting, 1)) or clocks[:1]


def _counts_time(table: Table, name: str) -> bool:
    """By its name and its numbers: "T" may be a temperature, so they must also move one way."""
    cycle = _LONGEST_CYCLE.get(name.casefold())
    if not ((cycle or _TIME_NAMES.fullmatch(name)) and table.is_numeric(name)):
        return False
    values = table.numbers(name)
    if cycle and not values.max() > cycle:
        return False
    moves = np.diff(values)
    steady = max((moves > 0).sum(), (moves < 0).sum()) >= 0.9 * np.count_nonzero(moves) > 0
    return bool(steady) or name.casefold() in ("date", "timestamp", "year") or _is_counter(np.sort(values))


def _note_unread_time(table: Table, unused: list[str]) -> None:
    for name in unused:
        if (_TIME_NAMES.fullmatch(name) or name.casefold() in _LONGEST_CYCLE) and not table.is_numeric(name):
            log.warning(
                f"The column {name!r:.80} holds {table.sample(name)[0]!r:.40}, which is no time in a known format, "
                "so the rows are taken in their order. To read it, pass --time and --date-format."
            )


def _find_id(table: Table, time: list[str], free: list[str]) -> list[str]:
    """Where times repeat, the column that tells their rows apart."""
    if not time or (when := group_rows(table, time)[0]).max() > 0.6 * len(table):
        return []
    for name in sorted(free, key=table.is_numeric):
        if table.is_numeric(name) and not _ID_NAMES.search(name):
            continue
        series, ids = group_rows(table, [name])
        if len(ids) <= len(table) / 2 and len(np.unique(series * len(table) + when)) >= 0.99 * len(table):
            return [name]
    return []


def _is_useful(table: Table, name: str) -> bool:
    """A row's number is not, and nor is a second date or free text."""
    if table.is_numeric(name):
        return not _is_counter(table.numbers(name))
    cells = table.sample(name)
    few = len(set(cells)) <= min(2 * MAX_CATEGORIES, len(table) / 2)
    return few and not looks_like_times(table, name)


def _is_counter(values: np.ndarray) -> bool:
    return len(values) > 1 and values[0] in (0, 1) and bool((np.diff(values) == 1).all())
