"""Which column of a table of series is the time, the id, a target or an input, where the user has not said."""

from __future__ import annotations

import logging
import re
from collections.abc import Sequence
from itertools import combinations, takewhile

import numpy as np

from elman.data.tables.schema import Roles, is_flag
from elman.data.tables.table import MAX_CATEGORIES, Rows, Table, factorize, folded, group_rows, list_columns
from elman.data.tables.times import is_clock, looks_like_times, part_letter, part_letters
from elman.errors import ElmanError

log = logging.getLogger("elman")
_DATE_NAMES = ("date", "datetime", "timestamp", "ds")
_TIME_NAMES = re.compile(
    rf"({'|'.join(_DATE_NAMES)}|time|t|year|step|period|epoch|cycles?)([ _(\[].*)?", re.IGNORECASE
)
_ID_NAMES = re.compile(
    r"(?i:(^|[ _])(id|no|nr|nbr|number|code)$|^(unit|store|shop|series|station|site|meter|device|engine|machine"
    r"|item|sku|dept|patient|subject)$)|[a-z]I[Dd]$"
)
_CLOCK_LIKE = re.compile(r"([01]?[0-9]|2[0-4])([-:h][0-5][0-9](?![0-9])| ?[AaPp][Mm]$)")
_LONGEST_CYCLE = {"day": 366, "week": 53, "month": 12}  # a count that goes higher does not come round
_TARGET_NAMES = ("target", "y")
_MAX_ID_CANDIDATES = 8


def find_roles(table: Table, given: Roles, one_target: bool) -> Roles:
    """Every role, under the table's own names. Without a target, all numbers are targets, or else just one is."""
    no_time = [*given.time] == ["none"] and "none" not in table.columns
    targets, inputs, known, id_, time = map(
        list, (given._replace(time=()) if no_time else given).found_in(table)
    )
    taken, shared = {*targets, *inputs, *known, *id_, *time}, {*inputs, *known}
    free = [name for name in table.names if name not in taken and table.sample(name)]
    if not (time or no_time):
        # An input such as the hour is still a part of the time.
        usable = {
            *free,
            *(name for name in shared if part_letter(name) not in "Y" or looks_like_times(table, name)),
        }
        time = find_time(table, [name for name in table.names if name in usable], spare=bool(targets))
    if not (time or no_time or id_):
        id_, time = _restarting_count(table, free, [*free, *inputs])
    id_ = id_ or _find_id(table, time, _without(free, time))
    free = _without(free, time + id_)
    series = group_rows(table, id_)[0]
    useful = [name for name in free if _is_useful(table, name, series)]
    if not targets:
        numbers = [name for name in useful if table.is_numeric(name) and not is_flag(table, name)]
        moving = [
            name for name in numbers if _varies(table.numbers(name), series) and not _ID_NAMES.search(name)
        ]
        found = moving or numbers or [*filter(table.is_numeric, free)]
        targets = _find_targets(table, found, one_target, has_inputs=bool(inputs))
    # How far a run has come is an input in its own right, as for a machine's remaining life.
    age = [name for name in time if one_target and id_ and _counts_from_start(table, name, series)]
    inputs = _without(inputs or age + useful, targets + known)
    return Roles(targets, _without_dates(table, inputs, time), _without_dates(table, known, time), id_, time)


def _without(names: Sequence[str], others: Sequence[str]) -> list[str]:
    left_out = set(others)
    return [name for name in names if name not in left_out]


def find_time(table: Table, free: list[str], spare: bool = True) -> list[str]:
    """The columns among `free` that give the time. `spare` says that the target is not among them."""
    dated = [name for name in free if looks_like_times(table, name)]
    clocks = [name for name in dated if is_clock(table, name)]
    named = reversed([*zip(part_letters(free), free, strict=True)])
    parts = {letter: name for letter, name in named if name in clocks or name not in dated}
    for letter, low, high in (("H", 0, 24), ("M", 0, 60), ("V", 6, 53)):  # "HR" may be a heart rate
        name = parts.get(letter)
        if name and table.is_numeric(name) and not low <= np.nanmax(table.numbers(name)) <= high:
            del parts[letter]
    hours = [parts[letter] for letter in takewhile(parts.__contains__, "HMS")]
    compact = [name for name in free if _is_compact_date(table, name)]
    if dates := _without(dated, clocks) or compact:
        if any(":" in cell for cell in table.sample(dates[0])):
            return dates[:1]
        return dates[:1] + (clocks[:1] or hours[:2] or _numeric_clock(table, dates[0], free))
    for letters in ("Ymd", "Yj", "YV", "Ym", "Yq"):
        if all(letter in parts for letter in letters):
            return [parts[letter] for letter in letters] + (hours if letters[-1] in "dj" else [])
    # A table's only column is its target, whatever it is called.
    counts = (name for name in free if (spare or len(free) > 1) and _counts_time(table, name))
    unread = (name for name in free if _is_unread_date(table, name))
    return [name] if (name := next(counts, None) or next(unread, None)) else clocks[:1]


def _is_compact_date(table: Table, name: str) -> bool:
    cells = table.sample(name)
    return all(
        re.fullmatch(r"(19|20)[0-9]{2}(0[1-9]|1[0-2])(0[1-9]|[12][0-9]|3[01])", cell) for cell in cells
    )


def _numeric_clock(table: Table, date: str, free: list[str]) -> list[str]:
    """A column such as 1330 under "time", where the dates repeat."""
    named = [name for name in free if folded(name) in ("time", "clock") and table.is_numeric(name)]
    return named[:1] if named and len(group_rows(table, [date])[1]) < len(table) else []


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
    return bool(steady) or name.casefold() in (*_DATE_NAMES, "year") or _is_counter(np.sort(values))


def _is_unread_date(table: Table, name: str) -> bool:
    """Whether it holds dates in a format that is not known. Passing it over could run the series backwards."""
    if table.is_numeric(name):
        return False
    cells = table.sample(name)
    named = bool(_TIME_NAMES.fullmatch(name) or part_letter(name))
    years = all(len(cell) < 40 and re.search(r"(?<!\d)(19|20)\d\d(?!\d)", cell) for cell in cells)
    return name.casefold() in _DATE_NAMES or ((named or years) and not _has_few_values(table, name))


def _restarting_count(table: Table, ids: list[str], counts: list[str]) -> tuple[list[str], list[str]]:
    """The id and the time, where a count starts again for each value of another column, as cycles do for units."""
    for count in counts:
        if not (table.is_numeric(count) and table.sample(count)[:1] in (["0"], ["1"])) or part_letter(count):
            continue
        values = table.numbers(count)
        starts = np.flatnonzero(np.diff(values) != 1) + 1
        if not (0 < len(starts) < len(table) / 3 and (values[starts] == values[0]).all()):
            continue
        # Runs of one length may as well be the hours of numbered days.
        uneven = np.ptp(np.diff([0, *starts, len(table)])[:-1]) > 0
        for name in ids:
            if not part_letter(name) and (uneven or _ID_NAMES.search(name) or not table.is_numeric(name)):
                cells = table.columns[name]
                if np.array_equal(np.flatnonzero(cells[1:] != cells[:-1]) + 1, starts):
                    return ([name], [count]) if len(group_rows(table, [name])[1]) > len(starts) else ([], [])
    return [], []


def _find_id(table: Table, time: list[str], free: list[str]) -> list[str]:
    """Where times repeat, the fewest columns that tell their rows apart."""
    when = np.zeros(len(table), np.int64)
    for name in time:
        when = np.unique(when * len(table) + factorize(table.columns[name])[0], return_inverse=True)[1]
    if not time or (repeats := len(table) - when.max() - 1) < 0.1 * len(table):
        return []
    named = [name for name in free if _could_be_id(table, name)]
    named = sorted(named, key=lambda name: (table.is_numeric(name), not _ID_NAMES.search(name)))[
        :_MAX_ID_CANDIDATES
    ]
    for count in (1, 2):
        fitting: dict[bytes, list[str]] = {}  # by the series that they make
        for names in combinations(named, count):
            series, ids = group_rows(table, names)
            left = len(table) - len(np.unique(series * len(table) + when))
            if len(ids) <= len(table) / 2 and left <= 0.02 * repeats:
                fitting.setdefault(series.tobytes(), list(names))
        found = [names for names in fitting.values() if _ID_NAMES.search(names[0])] or [*fitting.values()]
        if len(found) > 1:
            choices = " or ".join(f"--id {','.join(names):.80}" for names in found)
            raise ElmanError(
                f"The times in {table.source} repeat, and its series can be told apart in several ways. Pass {choices}."
            )
        if found:
            return found[0]
    return []


def _could_be_id(table: Table, name: str) -> bool:
    """Text that is no clock, or numbers that are named like an id or that each have one block of rows."""
    if part_letter(name) or all(map(_CLOCK_LIKE.match, table.sample(name))):
        return False
    if _ID_NAMES.search(name) or not table.is_numeric(name):
        return True
    values = table.numbers(name)
    return not (values % 1).any() and np.count_nonzero(np.diff(values)) + 1 == len(np.unique(values))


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
    dates = [name for name in time if name in inputs and not table.is_numeric(name)]
    dates = [name for name in dates if len(set(table.sample(name))) > MAX_CATEGORIES]
    for name in dates:
        log.warning(
            f"The column {name!r:.80} is the time, and is of no use as an input. To let the model see the "
            "weekday or the hour, give each a column."
        )
    return _without(inputs, dates)


def _is_useful(table: Table, name: str, series: Rows) -> bool:
    """A row's number is not, and nor is a second date, a second id or free text."""
    if table.is_numeric(name):
        values = table.numbers(name)
        unnamed_index = (
            table.has_header and name == "1" and (np.diff(values) > 0).all() and not (values % 1).any()
        )
        return not (
            _is_counter(values) or unnamed_index or (_ID_NAMES.search(name) and not _varies(values, series))
        )
    if not _has_few_values(table, name) or looks_like_times(table, name):
        return False
    return not (series.max() and np.array_equal(group_rows(table, [name])[0], series))


def _has_few_values(table: Table, name: str) -> bool:
    return len(set(table.sample(name))) <= min(2 * MAX_CATEGORIES, len(table) / 2)


def _varies(values: np.ndarray, series: Rows) -> bool:
    """Whether any series has two different values."""
    known = ~np.isnan(values)
    some = np.empty(series.max() + 1)
    some[series[known]] = values[known]
    return bool((values[known] != some[series[known]]).any())


def _counts_from_start(table: Table, name: str, series: Rows) -> bool:
    if not (
        table.is_numeric(name) and (name.casefold().startswith("cycle") or not _TIME_NAMES.fullmatch(name))
    ):
        return False
    return not part_letter(name) and _is_counter(table.numbers(name)[series == 0])


def _is_counter(values: np.ndarray) -> bool:
    return len(values) > 1 and values[0] in (0, 1) and bool((np.diff(values) == 1).all())
