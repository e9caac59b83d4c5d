"""The time of each row of a table, from one column or several. A column has one format throughout."""

from __future__ import annotations

import logging
import re
import warnings
from collections.abc import Sequence
from contextlib import suppress
from datetime import date, datetime
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from elman.data.tables.numbers import BadCell, has_digits
from elman.data.tables.table import TEXT, Table, factorize, folded, list_columns
from elman.errors import ElmanError

log = logging.getLogger("elman")
DAY = 86_400e6  # microseconds
NUMBER = "number"  # the format of times that are plain numbers
_ISO = "ISO8601"
_PLAIN_ISO = re.compile(r"[12]\d{3}-\d\d(-\d\d([ T]\d\d:\d\d(:\d\d(\.\d{1,6})?)?)?)?", re.ASCII)
# The names of the parts of a time, by their letters in a format. %q is the quarter.
_PARTS = {
    "Y": "year yr yyyy yy jahr annee ann\xe9e ano a\xf1o anno jaar",
    "q": "quarter qtr quartal trimestre",
    "m": "month mo mon mth mnth mm monat mois mes mese maand",
    "V": "week wk kw woche semaine semana",
    "j": "doy yday dayofyear julian jday",
    "d": "day dy dd dom tag jour dia d\xeda giorno dag",
    "H": "hour hr hh hourending stunde heure hora uur",
    "M": "minute min mn",
    "S": "second sec ss",
}
_LETTERS = {name: letter for letter, names in _PARTS.items() for name in names.split()}
_RANGES = {"Y": (0, 9999), "q": (1, 4), "m": (1, 12), "V": (1, 53), "j": (1, 366), "d": (1, 31)}
_RANGES |= {"H": (0, 24), "M": (0, 59), "S": (0, 60)}
_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_CLOCK = re.compile(r"([0-9]{1,2})[:.]([0-9]{2})([:.][0-9]{2}([.,][0-9]+)?)? ?([AaPp][Mm])?")
_OFFSET = re.compile(
    r"(.*:[0-9]{2}(?:\.[0-9]+)?(?: ?[AP]M)?) ?(?:Z|UTC|GMT|(?:UTC|GMT)?([-+])([0-9]{2}):?([0-9]{2})?)"
)
_ZONE_NAME = re.compile(r"(?<=[0-9M]) ([A-Z]{2,4}T)$")
# One name alone may mean several zones, but a winter name beside its summer name does not.
_SUMMER_ZONES = {
    frozenset(names.split()): dict(zip(names.split(), (hours, hours + 1), strict=True))
    for names, hours in {"GMT BST": 0, "WET WEST": 0, "CET CEST": 1, "EET EEST": 2, "AEST AEDT": 10}.items()
    | {"EST EDT": -5, "CST CDT": -6, "MST MDT": -7, "PST PDT": -8}.items()
}
# Alone, 24 is an hour only after a whole date: in "Mar 24" it is a year.
_HOUR_24 = re.compile(r"([ T](?=24[:.]?00)|[-/.][0-9]+ |^[0-9]{8} )24(?=([:. ]?00){0,2}$)")
_PERIOD = re.compile(r"([0-9]{4})[- ]?([QMW])([0-9]{1,2})|Q([1-4])[- /]?([0-9]{4})")
_COMPACT = {6: "%Y%m", 8: "%Y%m%d", 10: "%Y%m%d%H", 12: "%Y%m%d%H%M", 14: "%Y%m%d%H%M%S"}
_CLOCKS = ("", " %H:%M", " %H:%M:%S", " %H:%M:%S.%f", " %I:%M %p", " %I:%M:%S %p", " %H.%M.%S", " %H.%M")
_DATES = (
    *(
        f"{a}{mark}{b}{mark}{year}"
        for year in ("%Y", "%y")
        for mark in "/.-"
        for a, b in (("%d", "%m"), ("%m", "%d"))
    ),
    *(f"{year}{mark}%m{mark}%d" for year in ("%Y", "%y") for mark in "/.-"),
    *("%Y/%m", "%m/%Y", "%m-%Y", "%m.%Y", "%Y%m%d"),
    *("%d-%b-%y", "%d %b %y", "%b-%y", "%b %y", "%b-%Y", "%b %Y", "%B %Y", "%Y %b", "%Y %B"),
)
_ORDERS = {"day-first": r"%d.%m", "month-first": r"%m.%d.%[yY]", "year-first": r"%y.%m"}
_DATE_NAMES = re.compile(r".*(date|datum|fecha|day|week|month|time|period).*|ds", re.IGNORECASE)
_EXCEL_DAYS = (25_569, 54_789)  # from 1970 to 2050
_YEARS_AHEAD = 10  # the furthest that a series with two-digit years is taken to start in the future


class Times(NamedTuple):
    values: np.ndarray  # datetime64[us] as the clock on the wall showed it, or float64
    offsets: np.ndarray | None = None  # minutes ahead of UTC, where the file has them
    format: str = NUMBER
    zone: Any = None  # that the offsets belong to, where a DataFrame says

    def take(self, rows: np.ndarray) -> Times:
        return self._replace(
            values=self.values[rows], offsets=None if self.offsets is None else self.offsets[rows]
        )

    @property
    def dated(self) -> bool:
        return self.values.dtype.kind != "f"

    @property
    def instants(self) -> np.ndarray:
        """Numbers in the order of time: microseconds in UTC, if these are dates."""
        if not self.dated:
            return self.values
        shift = 0.0 if self.offsets is None else self.offsets * 60e6
        return self.values.astype(np.int64) - np.float64(shift)


def looks_like_times(table: Table, name: str) -> bool:
    if table.is_numeric(name) or name in table.text_columns:
        return False
    cells = table.sample(name)
    times = sum(has_digits(_ZONE_NAME.sub("", cell)) or bool(_PERIOD.fullmatch(cell)) for cell in cells)
    return times > len(cells) / 2


def is_clock(table: Table, name: str) -> bool:
    found = [_CLOCK.match(cell) for cell in table.sample(name)]
    # 18.00.00 is a clock, but 18.03.24 may be a date.
    return all(found) and any(one and (":" in one[0] or not 1 <= int(one[2]) <= 12) for one in found)


def part_letter(name: str) -> str:
    """The letter of the part of a time that a column is named after, such as "Y" for "Year", or else ""."""
    return _LETTERS.get(re.sub(r"[\W_]", "", name.casefold()), "")


def part_letters(names: Sequence[str]) -> list[str]:
    """As `part_letter`, but "mm" just after the hour is the minute, as in "YY MM DD hh mm"."""
    pairs = pairwise(["", *names])
    return [
        "M" if name == "mm" and part_letter(before) == "H" else part_letter(name) for before, name in pairs
    ]


def read_times(table: Table, names: Sequence[str], known: str | None = None) -> Times:
    """`known` is the format of a model's training data, which is tried first."""
    if table.times:
        return table.times
    given = table.options.date_format or ""
    form = given if "%" in given else None
    with table.naming_bad_cells(names[0]):
        if letters := _part_letters(table, names, form, known):
            return _from_parts(table, names, letters)
        if len(names) == 1 and table.is_numeric(names[0]) and not form:
            texts = _joined(table, names)
            _refuse_missing(texts == "")
            return _from_numbers(table, names[0], texts, given, known)
        # Many series mostly share their times.
        rows, written = factorize(_joined(table, names) if names[1:] else table.texts(names[0]))
        if (distinct := [text.strip() for text in written]) != written:
            merged, distinct = factorize(distinct)
            rows = merged[rows]
        if "" in distinct:
            _refuse_missing(rows == distinct.index(""))
        try:
            times = _from_texts(distinct, given, known, f"{table.source}, column {names[0]!r:.80}")
        except BadCell as bad:
            row = int((rows == bad.row).argmax())
            whole = f"and so the time is {distinct[bad.row]!r:.60}, " if len(names) > 1 else ""
            raise BadCell(row, whole + bad.problem) from None
        return times.take(rows)._replace(zone=None if times.offsets is None else table.zone)


def _refuse_missing(missing: np.ndarray) -> None:
    if missing.any():
        raise BadCell(int(missing.argmax()), "but every row needs a time. Fill it in or remove the row")


def _part_letters(table: Table, names: Sequence[str], given: str | None, known: str | None) -> str:
    """What each of several columns is, by a format or by their names. Empty where one holds whole dates."""
    if len(names) == 1 or looks_like_times(table, names[0]):
        letters = ""
    else:
        named = "".join(part_letters(names))
        letters = "".join(re.findall("%(.)", given or known or "")) or named
    if len(set(letters)) == len(names) and "Y" in letters and set(letters) <= _RANGES.keys():
        return letters
    dated = not table.is_numeric(names[0]) or all(len(cell) == 8 for cell in table.sample(names[0]))
    numbers = [
        name for name in names[1:] if table.is_numeric(name) and not re.search("time|clock", folded(name))
    ]
    if len(names) > 1 and not (given or known or (dated and {*map(part_letter, numbers)} <= {*"HMS"})):
        raise ElmanError(
            f"The names {list_columns(names)} do not say which part of the time each column is. Give a letter for "
            'each with --date-format, as in "%Y %m %d %H". %q is a quarter, %V a week and %j a day of the year.'
        )
    return ""


def _from_parts(table: Table, names: Sequence[str], letters: str) -> Times:
    parts = {}
    for letter, name in zip(letters, names, strict=True):
        with table.naming_bad_cells(name):
            values = parts[letter] = _part(table, name)
            low, high = _RANGES[letter]
            if (
                bad := ~((low <= values) & (values <= high)) | ((values % 1 > 0) & (letter not in "HMS"))
            ).any():
                raise BadCell(
                    int(bad.argmax()), f"but must be from {low} to {high}. See --time and --date-format"
                )
    year = parts["Y"].astype(np.int64)
    year = _with_century(year) if year.max() < 100 else year
    month = (year - 1970) * 12 + parts.get("m", 3 * parts.get("q", 1) - 2) - 1
    months = month.astype(np.int64).astype("M8[M]")
    days = months.astype("M8[D]") + np.int64(parts.get("d", parts.get("j", 1)) - 1)
    if "V" in parts:  # the first ISO week is the one with 4 January
        days = np.busday_offset(days + 3, parts["V"].astype(np.int64) - 1, "backward", "Mon")
    elif (bad := days.astype(unit := "M8[Y]" if "j" in parts else "M8[M]") != months.astype(unit)).any():
        raise BadCell(int(bad.argmax()), "and the other parts of the time make no date with it. Fix the row")
    seconds = 3600 * parts.get("H", 0) + 60 * parts.get("M", 0) + parts.get("S", 0)
    clock = np.round(1e6 * seconds).astype(np.int64).astype("m8[us]")
    return Times(days + clock, None, " ".join(f"%{letter}" for letter in letters))


def _part(table: Table, name: str) -> np.ndarray:
    """A number, or such as "Mar", "Q3" or "13:30". NaN for anything else."""
    if table.is_numeric(name):
        return table.numbers(name)

    def value(text: str) -> float:
        if text[:3] in _MONTHS:
            return _MONTHS.index(text[:3]) + 1
        found = re.fullmatch(r"[qwm]?([0-9]+)(?::([0-9]{2})(?::([0-9]{2}))?)?", text)
        return sum(int(part or 0) / 60**at for at, part in enumerate(found.groups())) if found else np.nan

    rows, texts = factorize(table.texts(name))
    return np.array([value(folded(text)) for text in texts], np.float64)[rows]


def _joined(table: Table, names: Sequence[str]) -> np.ndarray:
    """The columns' cells as one text a row."""
    texts = np.strings.strip(table.texts(names[0]))
    for name in names[1:]:
        part = np.strings.strip(table.texts(name))
        digits = np.strings.isdecimal(part)
        width = 4 if (digits & (np.strings.str_len(part) > 2)).any() else 2  # 1330 is a clock too
        texts = np.strings.add(
            np.strings.add(texts, " "), np.where(digits, np.strings.zfill(part, width), part)
        )
    return texts


def _from_numbers(table: Table, name: str, texts: np.ndarray, given: str, known: str | None) -> Times:
    """Plain numbers, unless they are dates without separators, a spreadsheet's day numbers or Unix times."""
    first, kind = str(texts[0]), given if given in (NUMBER, "excel", "unix") else known
    if (
        kind not in (NUMBER, "unix")
        and first[:2] in ("18", "19", "20")
        and (form := _COMPACT.get(len(first)))
    ):
        values = _parse(texts.tolist(), form)
        if not np.isnat(values).any() and (np.strings.str_len(texts) == len(first)).all():
            return Times(values, None, form)
    numbers = table.numbers(name)
    _refuse_missing(np.isnan(numbers))
    low, high = numbers.min(), numbers.max()
    if kind == NUMBER:
        return Times(numbers)
    days = _EXCEL_DAYS[0] <= low and high <= _EXCEL_DAYS[1] and bool(kind or _DATE_NAMES.fullmatch(name))
    if kind == "excel" or (days and kind != "unix"):
        if not kind:
            log.warning(
                f"The column {name!r:.80} is read as a spreadsheet's dates. If it holds plain numbers, pass "
                "--date-format number."
            )
        kind, seconds = "excel", np.round((numbers - _EXCEL_DAYS[0]) * 86_400)
    elif kind == "unix":
        seconds = numbers / 1000 ** int(np.log10(max(high, 1e8) / 1e8) // 3)  # or milliseconds, and so on
    else:
        return Times(numbers)
    if (outside := np.abs(seconds) > 1e11).any():
        raise BadCell(int(outside.argmax()), f"which is no {kind} time. See --date-format")
    return Times(np.round(seconds * 1e6).astype(np.int64).astype("M8[us]"), None, kind)


def _from_texts(texts: list[str], given: str, known: str | None, place: str) -> Times:
    # Meters and weather stations number a day's hours from 1 to 24.
    late = ["24" in text[-8:] and bool(_HOUR_24.search(text)) for text in texts]
    if any(late):
        times = _from_texts([_HOUR_24.sub(r"\g<1>00", text) for text in texts], given, known, place)
        return times._replace(values=times.values + np.array(late, np.int64).astype("m8[D]"))
    forms = [given.removesuffix("%z").rstrip()] if "%" in given else []
    if _PERIOD.fullmatch(texts[0]) and (not forms or "%q" in given):
        texts, forms = [_PERIOD.sub(_first_day, text) for text in texts], [_ISO]
    texts, offsets = (texts, None) if "%Z" in given else _without_zones(texts)
    if known and (known == _ISO or "%" in known) and not (forms or given in _ORDERS):
        with suppress(ElmanError):  # a format of several columns need not parse one
            if not np.isnat(values := _parse(texts, known)).any():
                return Times(values, offsets, known)
    readings = {form: _parse(texts, form) for form in forms or _candidates(texts, given)}
    form = _only_format(readings, texts, place)
    return Times(readings[form], offsets, form)


def _only_format(readings: dict[str, np.ndarray], texts: list[str], place: str) -> str:
    """The one that fits every text. Where several do, it must be the only one that makes a regular series."""
    misfits = {form: np.isnat(values) for form, values in readings.items()}
    fitting = {
        values.tobytes(): form for form, values in reversed(readings.items()) if not misfits[form].any()
    }
    if not (forms := [*reversed(fitting.values())]):
        nearest = min(misfits, key=lambda form: misfits[form].sum(), default="")
        row = int(misfits[nearest].argmax()) if nearest else 0
        like = (
            f"like the others ({'year-month-day' if nearest == _ISO else nearest})"
            if row
            else "that is known"
        )
        raise BadCell(
            row,
            f"which is not a date in a format {like}. Fix it, or give the format with --date-format. "
            "With --time none, the rows are taken in the order of the file",
        )
    if len(forms) == 1:
        return forms[0]
    regular = [form for form in forms if _is_regular(readings[form])]
    ordered = [
        form for form in regular if len(np.unique(np.sign(np.diff(readings[form]).astype(np.int64)))) == 1
    ]
    left = ordered or regular
    if len(left) != 1:
        first, second, *_ = left = left or forms
        orders = [order for order, shape in _ORDERS.items() if any(re.match(shape, form) for form in left)]
        example = texts[int((readings[first] != readings[second]).argmax())]
        raise ElmanError(
            f"{place}: dates such as {example!r} fit {first} and {second} equally. "
            f"Pass {' or '.join(f'--date-format {order}' for order in orders or left)}."
        )
    other = next(form for form in forms if form != left[0])
    log.warning(f"{place} is read as {left[0]}, since {other} makes no regular series. See --date-format.")
    return left[0]


def _is_regular(values: np.ndarray) -> bool:
    """Whether the times fill most of an even grid. Swapping days and months tears a series into clumps."""
    times = np.unique(values)
    days, months = times.astype("M8[D]"), times.astype("M8[M]")
    if len(np.unique(days)) < len(times):
        gaps = np.diff(times).astype(np.int64)
        step = np.median(gaps)
    else:
        gaps = np.diff(months if len(np.unique(days - months)) == 1 else days).astype(np.int64)
        step = np.gcd.reduce(gaps)
    return bool(len(gaps) * step >= 0.5 * gaps.sum())


def _candidates(texts: list[str], order: str) -> list[str]:
    """The formats that fit an example: the first text, unless it is a midnight that lacks its clock."""
    text = next((text for text in texts[:100] if ":" in text), texts[0])
    if re.match(r"[0-9]{4}-[0-9]{2}(?![0-9])", text) and not np.isnat(_parse([text], _ISO)[0]):
        return [_ISO]
    clocks = (*_CLOCKS, " %H%M" if re.search(" [0-9]{4}$", text) else " %H", " %H %M", " %Hh%M")
    forms = []
    for form in [day + clock for day in _DATES for clock in clocks] + [clock[1:] for clock in _CLOCKS[1:6]]:
        with suppress(ValueError):
            if datetime.strptime(text, form).year >= 1000:
                forms.append(form)
    if not forms:  # pandas comes second, as it guesses no two-digit years
        from pandas.tseries.api import guess_datetime_format

        with warnings.catch_warnings(action="ignore"):  # it warns of the very doubt that is decided here
            guesses = [guess_datetime_format(text, dayfirst=first) for first in (True, False)]
        forms = list(filter(None, guesses))
    # "May" is both a month's short name and its long one.
    forms += [form.replace(a, b) for form in forms for a, b in (("%b", "%B"), ("%B", "%b")) if a in form]
    refused = [shape for name, shape in _ORDERS.items() if name != order and order in _ORDERS]
    if not refused and any(form.startswith("%y") for form in forms):
        # A year changes no faster than the day: 13/03/24 to 31/03/24 are not 24 March of 19 years.
        firsts, lasts = (len({re.split(r"\D", text + "  ")[at] for text in texts}) for at in (0, 2))
        refused = [_ORDERS["year-first"]] if firsts > lasts else []
    return [form for form in dict.fromkeys(forms) if not any(re.match(shape, form) for shape in refused)]


def _parse(texts: list[str], form: str) -> np.ndarray:
    """NaT where a text does not fit."""
    if form == _ISO and all(map(_PLAIN_ISO.fullmatch, texts)):
        with suppress(ValueError):  # such as 30 February
            return np.array(texts, "M8[us]")  # so the usual times need no pandas, which elman-runtime lacks
    import pandas as pd

    try:
        parsed = pd.to_datetime(texts, format=form, errors="coerce", utc=True)
        values = parsed.tz_localize(None).to_numpy("datetime64[us]").copy()
        if (
            missed := np.isnat(values)
        ).any() and " %H" in form:  # a spreadsheet leaves out a midnight's clock
            days = pd.to_datetime(
                np.array(texts, TEXT)[missed].tolist(), format=form.split(" %H")[0], errors="coerce"
            )
            values[missed] = days.to_numpy("datetime64[us]")
    except (ValueError, re.error) as error:
        raise ElmanError(f"--date-format {form!r:.40} cannot be used: {error}.") from error
    if "%y" not in form or np.isnat(values).any():
        return values
    years, months = values.astype("M8[Y]").astype(np.int64) + 1970, values.astype("M8[M]")
    return (months + 12 * (_with_century(years % 100) - years)).astype("M8[us]") + (values - months)


def _with_century(years: np.ndarray) -> np.ndarray:
    """Two-digit years in the shortest span that holds them all, which starts as late as it plausibly can."""
    distinct = np.unique(years)
    first = distinct[np.diff(distinct, prepend=distinct[-1] - 100).argmax()]
    latest = date.today().year + _YEARS_AHEAD
    return latest - (latest - first) % 100 + (years - first) % 100


def _without_zones(texts: list[str]) -> tuple[list[str], np.ndarray | None]:
    """The times on the wall clock, and their offsets if the texts give them."""
    if _ZONE_NAME.search(texts[0]):
        names = [found[1] if (found := _ZONE_NAME.search(text)) else "" for text in texts]
        hours = _SUMMER_ZONES.get(frozenset(names))
        if hours or "GMT" not in names:
            bare = [_ZONE_NAME.sub("", text) for text in texts]
            return bare, np.array([60.0 * hours[name] for name in names]) if hours else None
    if not any(_OFFSET.fullmatch(text) for text in (texts[0], texts[-1])):
        return texts, None
    bare, offsets = [], np.zeros(len(texts))
    for row, text in enumerate(texts):
        if not (found := _OFFSET.fullmatch(text)):
            raise BadCell(row, "which has no time zone, though other rows have one")
        bare.append(found[1])
        offsets[row] = (60 * int(found[3] or 0) + int(found[4] or 0)) * (-1 if found[2] == "-" else 1)
    return bare, offsets


def _first_day(found: re.Match[str]) -> str:
    """Of a quarter, a month or an ISO week. One that does not exist is left as it is, and is then named."""
    year, kind, number = int(found[1] or found[5]), found[2] or "Q", int(found[3] or found[4])
    try:
        if kind == "W":
            return str(date.fromisocalendar(year, number, 1))
        return str(date(year, 3 * number - 2 if kind == "Q" else number, 1))
    except ValueError:
        return found[0]
