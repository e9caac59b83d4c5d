"""The options of every task that reads a table."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from elman.errors import ElmanError
from elman.training.options import Options

Names = tuple[str, ...]


@dataclass(frozen=True, kw_only=True)
class TableOptions(Options):
    """Columns are given as "a,b" or as a list, each by name or by number from 1. They are held as tuples."""

    target: Names = ()
    inputs: Names = ()
    id: Names = ()
    time: Names = ()
    header: bool | None = None
    decimal: str | None = None
    date_format: str | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        for name in ("target", "inputs", "id", "time"):
            self.split_list(name)

    def split_list(self, option: str) -> None:
        given: Any = getattr(self, option)
        if isinstance(given, str):
            given = given.split(",")
        items = [str(item).strip() for item in (given if hasattr(given, "__iter__") else [given])]
        if not all(items):
            raise ElmanError(f"--{option} takes a list such as a,b, but has an empty item.")
        object.__setattr__(self, option, tuple(dict.fromkeys(items)))
