"""Declares and checks options. An option is a keyword in Python and a flag on the command line."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import field
from difflib import get_close_matches
from numbers import Integral
from typing import Any, NamedTuple, overload

from elman.errors import ElmanError


class Flag(NamedTuple):
    """How an option shows in `--help`."""

    panel: str
    metavar: str  # what stands for its value; empty for a switch
    help: str


def option(panel: str, metavar: str, help: str, default: Any = None) -> Any:
    """A dataclass field that is also a command-line flag.

        horizon: int | None = option("Forecast", "N", "Rows ahead to forecast.")

    Another class that has an option of the same name declares a plain field, and shares the flag.
    """
    return field(default=default, metadata={"flag": Flag(panel, metavar, help)})


def check_keywords(owner: str, keywords: Iterable[str], known: Sequence[str]) -> None:
    """`owner` opens the message, as in "The text task"."""
    for name in keywords:
        if name not in known:
            close = get_close_matches(name, known, 1, cutoff=0.65)
            advice = (
                f"Did you mean {as_flag(close[0])}?" if close else f"It has {', '.join(map(as_flag, known))}."
            )
            raise ElmanError(f"{owner} has no option {as_flag(name)}. {advice}")


@overload
def check_whole(name: str, value: int | str, lowest: int, highest: int) -> int: ...
@overload
def check_whole(name: str, value: None, lowest: int, highest: int) -> None: ...
def check_whole(name: str, value: Any, lowest: int, highest: int) -> int | None:
    """The value of the option `name`, such as "hidden", if it is in range. None, for one not given, passes."""
    if value is None:
        return None
    if not (isinstance(value, Integral) and lowest <= int(value) <= highest):
        raise ElmanError(
            f"{as_flag(name)} must be a whole number from {lowest} to {highest:,}, not {value!r}."
        )
    return int(value)  # NumPy's numbers cannot be saved as JSON


def as_flag(name: str) -> str:
    return "--" + name.replace("_", "-")
