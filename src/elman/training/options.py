"""The options that every task takes, checked before anything slow happens."""

from __future__ import annotations

import math
from dataclasses import dataclass, fields
from numbers import Real
from typing import Any, Self

from elman.errors import ElmanError
from elman.models.config import BaselineBackbone, Core, configured
from elman.options import as_flag, check_keywords, check_whole

MAX_HIDDEN = 16_384
MAX_SEED = 2**63 - 1
MAX_VOCAB = 1_000_000


@dataclass(frozen=True, kw_only=True)
class Options:
    """None leaves a choice to the task, which makes it from the data and the budget."""

    cell: str | Core = "lstm"
    hidden: int | None = None
    layers: int | None = None
    minutes: float | None = None
    epochs: float | None = None
    steps: int | None = None
    valid: Any = None
    valid_fraction: float | None = None
    batch: int | None = None
    dropout: float | None = None
    learning_rate: float | None = None
    seed: int = 0
    threads: int | None = None
    device: str = "auto"
    encoding: str = "utf-8"
    positions: str | None = None
    window: int | None = None  # how far a rival sees. A task that has a use for it too declares it again

    @classmethod
    def from_keywords(cls, task: str, keywords: dict[str, Any]) -> Self:
        check_keywords(f"The {task} task", keywords, [field.name for field in fields(cls)])
        return cls(**{name: value for name, value in keywords.items() if value is not None})

    @classmethod
    def has_window(cls) -> bool:
        """Whether the task gives --window a meaning for cells too."""
        return cls.__dataclass_fields__["window"] is not Options.__dataclass_fields__["window"]

    def __post_init__(self) -> None:
        self.check_whole("hidden", 1, MAX_HIDDEN)
        self.check_whole("layers", 1, 64)
        self.check_whole("steps", 1, 10**12)
        self.check_whole("batch", 1, 65_536)
        self.check_whole("seed", 0, MAX_SEED)
        self.check_whole("threads", 1, 1024)
        for name in ("minutes", "epochs", "learning_rate"):
            self.check_between(name, 0, math.inf)
        self.check_between("valid_fraction", 0, 1)
        self.check_share("dropout")
        for exclusive in (("minutes", "epochs", "steps"), ("valid", "valid_fraction")):
            given = [as_flag(name) for name in exclusive if getattr(self, name) is not None]
            if len(given) > 1:
                raise ElmanError(f"Give only one of {' and '.join(given)}.")
        self.check_whole("window", 1, 1_000_000)
        # A rival carries its own options, so that tasks need only pass `cell` on.
        object.__setattr__(self, "cell", configured(self.cell, self.positions, self.window))
        if self.window and not (self.has_window() or isinstance(self.cell, BaselineBackbone)):
            raise ElmanError(
                "In this task a recurrent cell reads each sequence whole, so --window applies only to "
                "--cell transformer and --cell feedforward."
            )

    def check_whole(self, name: str, lowest: int, highest: int) -> None:
        object.__setattr__(self, name, check_whole(name, getattr(self, name), lowest, highest))

    def check_between(self, name: str, above: float, below: float) -> None:
        value = getattr(self, name)
        if value is None:
            return
        if not (isinstance(value, Real) and above < float(value) < below):
            limit = f" and below {below}" if below < math.inf else ""
            raise ElmanError(f"{as_flag(name)} must be a number above {above}{limit}, not {value!r}.")
        object.__setattr__(self, name, float(value))

    def check_share(self, name: str) -> None:
        value = getattr(self, name)
        if value is None:
            return
        if not (isinstance(value, Real) and 0 <= float(value) < 1):
            raise ElmanError(f"{as_flag(name)} must be 0, or a number above 0 and below 1, not {value!r}.")
        object.__setattr__(self, name, float(value))
