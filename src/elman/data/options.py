"""The options that settle how a file is read."""

from __future__ import annotations

from dataclasses import dataclass, fields, replace
from typing import Any, Self, TypedDict

from elman.options import option


@dataclass(frozen=True, kw_only=True)
class ReadOptions:
    """None leaves a choice to the reader, which refuses a file that leaves it in doubt."""

    encoding: str = option("Reading", "NAME", "The data's encoding, such as cp1252 or utf-16.", "utf-8")
    header: bool | None = option("Reading", "", "Whether a table's first row names its columns.")
    decimal: str | None = option("Reading", "MARK", "A table's decimal mark, . or , where it is in doubt.")
    date_format: str | None = option(
        "Reading", "FORMAT", "Where dates are in doubt: day-first, month-first, or such as %d/%m/%y."
    )
    missing: Any = option("Reading", "CODE,CODE", "Numbers or words that stand for a missing value, or none.")
    sheet: str | None = option("Reading", "NAME", "The sheet of a workbook to read.")
    resample: str | None = option(
        "Reading", "PERIOD", "Group uneven or repeated times by this period, such as 1h."
    )
    aggregate: str | None = option(
        "Reading", "HOW", "How --resample joins a period's rows: mean, sum, last or count."
    )

    def updated(self, **given: Any) -> Self:
        """These options, with those that are given and not None in their place."""
        return replace(self, **{name: value for name, value in given.items() if value is not None})

    def saved(self) -> dict[str, Any]:
        """What a model keeps, to read later tables as it read its training data.

        The encoding and the header are facts about one file. Applied to another, they would misread it in silence.
        """
        kept = (one.name for one in fields(ReadOptions) if one.name not in ("encoding", "header"))
        return {name: getattr(self, name) for name in kept if getattr(self, name) is not None}


class ReadKeywords(TypedDict, total=False):
    """`ReadOptions` as the keywords of a method, for type checkers and editors."""

    encoding: str | None
    header: bool | None
    decimal: str | None
    date_format: str | None
    missing: Any
    sheet: str | None
    resample: str | None
    aggregate: str | None
