"""The options of every task that reads a table."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from elman.data.options import ReadOptions
from elman.errors import ElmanError
from elman.options import option
from elman.training.options import Options

Names = tuple[str, ...]


@dataclass(frozen=True, kw_only=True)
class TableOptions(Options, ReadOptions):
    """Columns are given as "a,b" or as a list, each by name or by number from 1. They are held as tuples."""

    target: Names = option("Columns", "A,B", "What to predict, by name or number from 1.", ())
    inputs: Names = option("Columns", "A,B", "What to predict it from. Default: the rest.", ())
    id: Names = option("Columns", "A,B", "What tells the series in one table apart.", ())
    time: Names = option("Columns", "A,B", "The time, in one column or in several.", ())

    def __post_init__(self) -> None:
        super().__post_init__()
        for name in ("target", "inputs", "id", "time"):
            self.split_list(name)

    def split_list(self, name: str) -> None:
        given: Any = getattr(self, name)
        if isinstance(given, str):
            given = given.split(",")
        items = [str(item).strip() for item in (given if hasattr(given, "__iter__") else [given])]
        if not all(items):
            raise ElmanError(f"--{name} takes a list such as a,b, but has an empty item.")
        object.__setattr__(self, name, tuple(dict.fromkeys(items)))
