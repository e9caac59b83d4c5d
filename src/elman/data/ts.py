"""The `.ts` files of sktime, aeon and the UEA archive: a header, then one multichannel series a line."""

from __future__ import annotations

import math
import re
from contextlib import suppress
from datetime import UTC, datetime

import numpy as np
from numpy.typing import NDArray

from elman.data.sources import Source, name_of
from elman.data.tables.numbers import LARGEST, MAX_UNWRITTEN
from elman.data.text import read_records
from elman.errors import ElmanError
from elman.wording import counted

Series = NDArray[np.float64]  # [T, D], with NaN where a value is missing
Header = dict[str, list[str]]  # the words after each @key, which is in lower case
Channel = tuple[slice | list[int], list[float]]  # its rows in the series, and its values
_PAIR = re.compile(r"\(([^()]*),([^(),]*)\)")
_CHANNEL = re.compile(r":((?:\([^()]*\)|[^:])*+)")  # a time of day has colons too


def read_ts(path: Source, encoding: str = "utf-8") -> tuple[list[Series], list[str] | None]:
    """The series, and their labels if the file has any. A channel shorter than the others ends in NaN."""
    header: Header = {}
    series: list[Series] = []
    labels: list[str] = []
    unwritten = 0
    for number, line in enumerate(map(str.strip, read_records(path, encoding).split("\n")), 1):
        if not line or line[0] in "#%":
            continue
        try:
            if "data" not in header:
                _add_to_header(line, header)
                continue
            timed = _is_true(header, "timestamps")
            fields = _CHANNEL.findall(f":{line}") if timed else line.split(":")
            if _is_true(header, "classlabel"):
                labels.append(_label(fields, header["classlabel"][1:]))
            wanted = series[0].shape[1] if series else _stated_channels(header)
            if wanted is not None and wanted != len(fields):
                raise ElmanError(
                    f"expected {counted(wanted, 'channel')} between colons, but it has {len(fields)}."
                )
            length, channels = _timed(fields) if timed else _untimed(fields)
            unwritten += sum(length - len(values) for _, values in channels)
            if unwritten > MAX_UNWRITTEN:
                raise ElmanError(
                    f"its channels differ so much that over {MAX_UNWRITTEN:,} values would be missing, the limit. "
                    "Resample them to the same times."
                )
            series.append(_side_by_side(length, channels))
        except ElmanError as error:
            raise ElmanError(f"{name_of(path)}, line {number}: {error}") from None
    if not series:
        raise ElmanError(
            f"Expected series after a line that says @data, but {name_of(path)} holds no series."
        )
    return series, labels or None


def _add_to_header(line: str, header: Header) -> None:
    if not line.startswith("@"):
        raise ElmanError(f"expected a header line such as @classLabel or @data, but got {line!r:.40}.")
    key, *values = line.split()
    header[key[1:].lower()] = values
    if _is_true(header, "targetlabel"):
        raise ElmanError("@targetLabel gives each series a number to predict, but classify needs classes.")


def _is_true(header: Header, key: str) -> bool:
    return [value.lower() for value in header.get(key, [])[:1]] == ["true"]


def _stated_channels(header: Header) -> int | None:
    stated = "".join(header.get("dimensions", ())[:1])
    return int(stated) if stated.isdecimal() and len(stated) < 20 else None


def _label(fields: list[str], classes: list[str]) -> str:
    """Takes the label off the end of a line's fields."""
    label = fields.pop().strip()
    if not fields or not label:
        raise ElmanError("expected a colon and a label at its end, since the header says @classLabel true.")
    if not classes or label in classes:
        return label
    if not (alike := [one for one in classes if one.lower() == label.lower()]):
        raise ElmanError(f"it ends in {label!r:.40}, which is not among the classes after @classLabel.")
    return alike[0]


def _untimed(channels: list[str]) -> tuple[int, list[Channel]]:
    if channels[0].lstrip().startswith("("):
        raise ElmanError("it has (time,value) pairs, but the header does not say @timeStamps true.")
    columns = [[_value(text) for text in channel.split(",")] for channel in channels]
    return max(map(len, columns)), [(slice(len(column)), column) for column in columns]


def _timed(channels: list[str]) -> tuple[int, list[Channel]]:
    """One row for each time that any channel has, in order."""
    columns = []
    for channel in channels:
        if rest := _PAIR.sub("", channel).replace(",", "").strip():
            raise ElmanError(f"@timeStamps true calls for (time,value) pairs, but it has {rest!r:.40}.")
        pairs = _PAIR.findall(channel)
        columns.append({_time(time): _value(value) for time, value in pairs})
        if len(columns[-1]) < len(pairs):
            raise ElmanError("one channel has two values at the same time.")
    rows = {time: row for row, time in enumerate(sorted(set().union(*columns)))}
    return max(len(rows), 1), [([rows[time] for time in column], [*column.values()]) for column in columns]


def _side_by_side(length: int, channels: list[Channel]) -> Series:
    series = np.full((length, len(channels)), np.nan)
    for at, (rows, values) in enumerate(channels):
        series[rows, at] = values
    return series


def _time(text: str) -> float:
    with suppress(ValueError):
        if math.isfinite(number := float(text)):
            return number
    try:
        moment = datetime.fromisoformat(text.strip())
    except ValueError:
        raise ElmanError(f"a time is a number or like 2024-03-01 12:30:00, not {text!r:.40}.") from None
    return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()


def _value(text: str) -> float:
    try:
        value = float("nan" if text.strip() in ("?", "") else text)
    except ValueError:
        raise ElmanError(f"expected a number, or ? for a missing one, but got {text!r:.40}.") from None
    if abs(value) > LARGEST:
        raise ElmanError(f"{text.strip()!r:.40} is too large. Write ? for a missing value.")
    return value
