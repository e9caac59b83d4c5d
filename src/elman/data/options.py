"""The options that decide how a file is read."""

from __future__ import annotations

import re
from dataclasses import dataclass, replace
from typing import Any, Self, TypedDict

from elman.errors import ElmanError
from elman.options import as_flag, option

_DATE_WORDS = ("day-first", "month-first", "year-first", "excel", "unix", "number")
_AGGREGATES = ("mean", "sum", "last", "count")
_PERIODS = {  # in pandas' spellings too; "m" alone could be minutes or months
    "ms": "ms",
    "s": "[sS]|secs?|seconds?",
    "min": "T|mins?|minutes?",
    "h": "[hH]|hrs?|hours?",
    "d": "[dD]|days?",
    "w": "[wW]|weeks?",
    "mo": "M[SE]?|mo|months?",
    "q": "q|Q[SE]?|quarters?",
    "y": "y|Y[SE]?|years?",
    "": "",
}


@dataclass(frozen=True, kw_only=True)
class ReadOptions:
    """None leaves a choice to the reader, which refuses a file that leaves it in doubt."""

    encoding: str = option("Reading", "NAME", "The data's encoding, such as cp1252 or utf-16.", "utf-8")
    header: bool | None = option("Reading", "", "Whether a table's first row names its columns.")
    decimal: str | None = option("Reading", "MARK", "A table's decimal mark, . or , where it is in doubt.")
    date_format: str | None = option(
        "Reading", "FORMAT", f"Where dates are in doubt: {', '.join(_DATE_WORDS)}, or such as %d/%m/%y."
    )
    missing: list[str] | None = option(
        "Reading", "CODE,CODE", "Numbers or words that stand for a missing value, or none."
    )
    as_text: list[str] | None = option(
        "Reading", "A,B", "Columns that hold text, though it looks like numbers."
    )
    sheet: str | None = option("Reading", "NAME", "The sheet of a workbook to read.")
    resample: str | None = option(
        "Reading", "PERIOD", "Group uneven or repeated times by this period, such as 1h."
    )
    aggregate: str | None = option(
        "Reading", "HOW", "How --resample joins a period's rows: mean, sum, last or count."
    )

    def __post_init__(self) -> None:
        for name in ("missing", "as_text"):  # given as "a,b", as one number or as a list
            if (given := getattr(self, name)) is not None:
                items = (
                    given.split(",")
                    if isinstance(given, str)
                    else given
                    if hasattr(given, "__iter__")
                    else [given]
                )
                texts = [text for item in items if (text := str(item).strip())]
                object.__setattr__(self, name, [] if (name, texts) == ("missing", ["none"]) else texts)
        for name in ("sheet", "resample"):
            if getattr(self, name) is not None:
                object.__setattr__(self, name, str(getattr(self, name)))
        self._check("decimal", (".", ","))
        self._check("aggregate", _AGGREGATES)
        if "%" not in str(self.date_format):
            self._check("date_format", (*_DATE_WORDS, "such as %d/%m/%Y"))
        if (self.resample is None) != (self.aggregate is None):
            raise ElmanError("--resample and --aggregate go together, as in --resample 1d --aggregate sum.")
        if self.resample is not None and not 0 < self.period[0] < 1e6:
            raise ElmanError(
                f"--resample must be a period such as 15min, 1h, 1d, 1w, 1mo, 1q or 1y, not {self.resample!r:.40}."
            )

    def _check(self, name: str, choices: tuple[str, ...]) -> None:
        if (given := getattr(self, name)) not in (None, *choices):
            raise ElmanError(f"{as_flag(name)} must be {' or '.join(choices)}, not {given!r:.40}.")

    @property
    def period(self) -> tuple[float, str]:
        """`resample` as a count and a unit, which is empty for plain numbers. The count is 0 if it is neither."""
        for unit, spellings in _PERIODS.items():
            count = r"[0-9]*" if unit else r"[0-9]*\.?[0-9]+"
            if found := re.fullmatch(f"({count}) ?({spellings})", self.resample or ""):
                return float(found[1] or 1), unit
        return 0, ""

    @property
    def missing_numbers(self) -> list[float]:
        """Those of the `missing` codes that are numbers, which match however they are written."""
        codes = (
            code
            for code in self.missing or ()
            if re.fullmatch(r"[-+]?[0-9]*\.?[0-9]+([eE][-+]?[0-9]+)?", code)
        )
        return list(map(float, codes))

    def updated(self, **given: Any) -> Self:
        """These options, with those that are given and not None in their place."""
        return replace(self, **{name: value for name, value in given.items() if value is not None})

    def saved(self) -> dict[str, Any]:
        """What a model keeps, to read later tables as it read its training data.

        The encoding and the header are facts about one file. Applied to another, they would misread it in silence.
        So would the decimal mark and the date format, which the `Schema` keeps for where a later table is in doubt.
        """
        kept = ("missing", "as_text", "sheet", "resample", "aggregate")
        return {name: getattr(self, name) for name in kept if getattr(self, name) is not None}


class ReadKeywords(TypedDict, total=False):
    """`ReadOptions` as the keywords of a method, for type checkers and editors."""

    encoding: str | None
    header: bool | None
    decimal: str | None
    date_format: str | None
    missing: Any
    as_text: Any
    sheet: str | None
    resample: str | None
    aggregate: str | None
