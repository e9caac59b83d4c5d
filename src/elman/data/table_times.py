"""The time of each row of a table, from one column or several. A column has one format throughout."""

from __future__ import annotations

import logging
import re
import warnings
from collections.abc import Sequence
from contextlib import suppress
from datetime import date, datetime
from typing import NamedTuple

import numpy as np

from elman.data.table import TEXT, Table
from elman.data.table_numbers import BadCell, has_digits
from elman.errors import ElmanError

log = logging.getLogger("elman")
PARTS = ("year", "month", "day", "hour", "minute", "second")
_ORDERS = ("day-first", "month-first")
_ISO = "ISO8601"
_CLOCK = re.compile(r"[0-9]{1,2}:[0-9]{2}(:[0-9]{2}([.,][0-9]+)?)? ?([AaPp][Mm])?")
_ZONE = re.compile(
    r"(.*:[0-9]{2}(?:\.[0-9]+)?(?: ?[AP]M)?) ?(?:Z|UTC|GMT|(?:UTC|GMT)?([-+])([0-9]{2}):?([0-9]{2})?)"
)
_NAMED_ZONE = re.compile(r"(?<=[0-9M]) [A-Z]{2,4}T$")  # such as CEST; the names do not give one offset each
# Alone, 24 is an hour only after a whole date: in "Mar 24" it is a year.
_HOUR_24 = re.compile(r"([ T](?=24:)|[-/.][0-9]+ )24(?=(:00){0,2}$)")
_PERIOD = re.compile(r"([0-9]{4})[- ]?([QMW])([0-9]{1,2})|Q([1-4])[- /]?([0-9]{4})")
PERIODS = {"quarter": "Q", "week": "W"}  # columns that go with a year's
_COMPACT = {6: "%Y%m", 8: "%Y%m%d", 10: "%Y%m%d%H", 12: "%Y%m%d%H%M", 14: "%Y%m%d%H%M%S"}
_CLOCKS = ("", " %H:%M", " %H:%M:%S", " %H:%M:%S.%f", " %I:%M %p", " %I:%M:%S %p", " %H.%M.%S", " %H")
_DATES = (
    *(
        f"{a}{mark}{b}{mark}{year}"
        for year in ("%Y", "%y")
        for mark in "/.-"
        for a, b in (("%d", "%m"), ("%m", "%d"))
    ),
    *("%Y/%m/%d", "%Y.%m.%d", "%Y-%m-%d", "%Y/%m", "%m/%Y", "%m-%Y", "%m.%Y", "%Y%m%d"),
    *("%d-%b-%y", "%d %b %y", "%b-%y", "%b-%Y", "%b %Y", "%B %Y", "%Y %b", "%Y %B"),
)


class Times(NamedTuple):
    values: np.ndarray  # datetime64[us] as the clock on the wall showed it, or float64
    offsets: np.ndarray | None = None  # minutes ahead of UTC, where the file has zones
    format: str | None = None

    def take(self, rows: np.ndarray) -> Times:
        return Times(self.values[rows], None if self.offsets is None else self.offsets[rows], self.format)

    @property
    def instants(self) -> np.ndarray:
        """Numbers in the order of time: microseconds in UTC, if these are dates."""
        if self.values.dtype.kind == "f":
            return self.values
        shift = 0.0 if self.offsets is None else self.offsets * 60e6
        return self.values.astype(np.int64) - np.float64(shift)


def looks_like_times(table: Table, name: str) -> bool:
    cells = table.sample(name)
    times = sum(has_digits(_NAMED_ZONE.sub("", cell)) or bool(_PERIOD.fullmatch(cell)) for cell in cells)
    return times > len(cells) / 2 and not table.is_numeric(name)


def is_clock(table: Table, name: str) -> bool:
    cells = table.sample(name)[:20]
    return bool(cells) and all(_CLOCK.match(cell) for cell in cells)


def check_date_format(given: str | None) -> None:
    if given and given not in _ORDERS and "%" not in given:
        raise ElmanError(
            f"--date-format must be {', '.join(_ORDERS)} or such as %d/%m/%Y, not {given!r:.40}."
        )


def read_times(
    table: Table, names: Sequence[str], given: str | None = None, known: str | None = None
) -> Times:
    """`given` is the user's format or order. `known` is the format at training, which settles a doubt."""
    check_date_format(given)
    with table.naming_bad_cells(names[0]):
        letter = PERIODS.get(names[-1].casefold(), "") if len(names) == 2 else ""
        if len(names) > 1 and all(table.is_numeric(name) for name in names) and not letter:
            return _from_parts(table, names)
        texts = _joined(table, names, letter)
        _refuse_missing(texts == "")
        if len(names) == 1 and table.is_numeric(names[0]) and "%" not in (given or ""):
            return _from_numbers(table, names[0], texts)
        distinct: dict[str, int] = {}  # many series mostly share their times
        rows = np.fromiter((distinct.setdefault(text, len(distinct)) for text in texts), np.int64, len(texts))
        try:
            times = _from_texts(list(distinct), given, known, f"{table.source}, column {names[0]!r:.80}")
        except BadCell as bad:
            row = int((rows == bad.row).argmax())
            whole = f"and so the time is {str(texts[row])!r:.60}, " if len(names) > 1 else ""
            raise BadCell(row, whole + bad.problem) from None
        return times.take(rows)


def _joined(table: Table, names: Sequence[str], letter: str) -> np.ndarray:
    """The columns' cells as one text a row. `letter` goes before a quarter's or a week's number."""
    texts = np.strings.strip(table.texts(names[0]))
    for name in names[1:]:
        part = np.strings.lstrip(np.strings.strip(table.texts(name)), letter)
        if not letter:
            part = np.where(np.strings.isdecimal(part), np.strings.zfill(part, 2), part)
        texts = np.strings.add(np.strings.add(texts, " " + letter), part)
    return texts


def _refuse_missing(missing: np.ndarray) -> None:
    if missing.any():
        raise BadCell(int(missing.argmax()), "but every row needs a time. Fill it in or remove the row")


def _from_parts(table: Table, names: Sequence[str]) -> Times:
    import pandas as pd

    parts = [name.casefold() for name in names]
    if not {"year", "month"} <= set(parts) <= set(PARTS):
        parts = list(PARTS[: len(names)])
    columns = {part: table.numbers(name) for part, name in zip(parts, names, strict=False)}
    values = pd.to_datetime(pd.DataFrame({"day": 1} | columns), errors="coerce").to_numpy("datetime64[us]")
    if np.isnat(values).any():
        raise BadCell(
            int(np.isnat(values).argmax()), f"which makes no date as {', '.join(parts)}. See --time"
        )
    return Times(values)


def _from_numbers(table: Table, name: str, texts: np.ndarray) -> Times:
    first = str(texts[0])
    if first[:2] in ("19", "20") and (form := _COMPACT.get(len(first))):
        values = _parse(texts.tolist(), form)
        if not np.isnat(values).any() and (np.strings.str_len(texts) == len(first)).all():
            return Times(values, None, form)
    numbers = table.numbers(name)
    _refuse_missing(np.isnan(numbers))
    return Times(numbers)


def _from_texts(texts: list[str], given: str | None, known: str | None, place: str) -> Times:
    # Meters and weather stations number a day's hours from 1 to 24.
    late = [text.endswith(("24", "24:00", "24:00:00")) and bool(_HOUR_24.search(text)) for text in texts]
    if any(late):
        times = _from_texts([_HOUR_24.sub(r"\g<1>00", text) for text in texts], given, known, place)
        return times._replace(values=times.values + np.array(late, np.int64).astype("m8[D]"))
    offsets = None
    if given and "%" in given:
        forms = [given.removesuffix("%z").rstrip()]
    elif _PERIOD.fullmatch(texts[0]):
        texts, forms = [_PERIOD.sub(_first_day, text) for text in texts], [_ISO]
    else:
        forms = []
    if any(_ZONE.fullmatch(text) for text in (texts[0], texts[-1])):
        texts, offsets = _without_zones(texts)
    elif _NAMED_ZONE.search(texts[0]) and "%Z" not in (given or ""):
        texts = [_NAMED_ZONE.sub("", text) for text in texts]
    if not forms and known and not given and not np.isnat(values := _parse(texts, known)).any():
        return Times(values, offsets, known)
    readings = {form: _parse(texts, form) for form in forms or _candidates(_fullest(texts), given)}
    best = _best_format(readings, texts, place)
    return Times(readings[best], offsets, best)


def _best_format(readings: dict[str, np.ndarray], texts: list[str], place: str) -> str:
    """Of those that fit every text, the one that spaces the times most evenly."""
    misfits = {form: np.isnat(values) for form, values in readings.items()}
    fitting = [form for form in readings if not misfits[form].any()]
    if not fitting:
        nearest = min(misfits, key=lambda form: misfits[form].sum(), default="")
        row = int(misfits[nearest].argmax()) if nearest else 0
        shown = "year-month-day" if nearest == _ISO else nearest
        like = f"like the others ({shown})" if row else "that is known"
        raise BadCell(
            row, f"which is not a date in a format {like}. Mend it, or see --date-format and --time"
        )
    best, *others = sorted(fitting, key=lambda form: _unevenness(readings[form]))
    if rival := next((form for form in others if (readings[form] != readings[best]).any()), None):
        if _unevenness(readings[rival]) < 2 * _unevenness(readings[best]):
            example = texts[int((readings[rival] != readings[best]).argmax())]
            raise ElmanError(
                f"{place}: dates such as {example!r} fit {best} and {rival} equally. "
                "Pass --date-format day-first or --date-format month-first."
            )
        log.warning(
            f"{place} is read as {best}, which spaces it more evenly than {rival}. See --date-format."
        )
    return best


def _fullest(texts: list[str]) -> str:
    """An example to guess the format from: the first, unless it is a midnight that lacks its clock."""
    return next((text for text in texts[:100] if ":" in text), texts[0])


def _candidates(text: str, order: str | None) -> list[str]:
    from pandas.tseries.api import guess_datetime_format

    if re.match(r"[0-9]{4}-[0-9]{2}(?![0-9])", text) and not np.isnat(_parse([text], _ISO)[0]):
        return [_ISO]
    forms = []
    for form in [day + clock for day in _DATES for clock in _CLOCKS] + ["%H:%M", "%H:%M:%S", "%H:%M:%S.%f"]:
        with suppress(ValueError):
            if datetime.strptime(text, form).year >= 1000:
                forms.append(form)
    if not forms:  # pandas comes second, as it guesses no two-digit years
        with warnings.catch_warnings(action="ignore"):  # it warns of the very doubt that is settled here
            guesses = [guess_datetime_format(text, dayfirst=first) for first in (True, False)]
        forms = list(filter(None, guesses))
    # "May" is both a month's short name and its long one.
    forms += [form.replace(a, b) for form in forms for a, b in (("%b", "%B"), ("%B", "%b")) if a in form]
    refused = {"day-first": "%m.%d.%[yY]", "month-first": "%d.%m.%[yY]"}.get(order or "")
    return [form for form in dict.fromkeys(forms) if not (refused and re.match(refused, form))]


def _parse(texts: list[str], form: str) -> np.ndarray:
    import pandas as pd

    try:
        parsed = pd.to_datetime(texts, format=form, errors="coerce", utc=True)
    except (ValueError, re.error) as error:
        raise ElmanError(f"--date-format {form!r:.40} cannot be used: {error}.") from error
    values = parsed.tz_localize(None).to_numpy("datetime64[us]").copy()
    if (missed := np.isnat(values)).any() and " %H" in form:  # a spreadsheet leaves out a midnight's clock
        values[missed] = _parse(np.array(texts, TEXT)[missed].tolist(), form.split(" %H")[0])
    return values


def _without_zones(texts: list[str]) -> tuple[list[str], np.ndarray]:
    bare, offsets = [], np.zeros(len(texts))
    for row, text in enumerate(texts):
        if not (found := _ZONE.fullmatch(text)):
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


def _unevenness(values: np.ndarray) -> float:
    """The longest gap, in usual gaps. Swapping days and months tears a series apart at each month's end."""
    gaps = np.diff(np.unique(values)).astype(np.float64)
    return float(gaps.max() / np.median(gaps)) if len(gaps) else 1.0
