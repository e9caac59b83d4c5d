"""The options of training, checked before anything slow happens."""

from __future__ import annotations

import math
from dataclasses import dataclass, fields
from numbers import Real
from typing import Any, Self

from elman.data.options import ReadOptions
from elman.errors import ElmanError
from elman.models.config import BaselineBackbone, Core, configured
from elman.options import as_flag, check_keywords, check_whole, option

MAX_HIDDEN = 16_384
MAX_SEED = 2**63 - 1
MAX_VOCAB = 1_000_000


@dataclass(frozen=True, kw_only=True)
class Options:
    """The options of every task. None leaves a choice to the task, which makes it from the data and the budget."""

    cell: str | Core = option(
        "Model",
        "NAME",
        "lstm, gru, rnn, another built-in cell, yours as FILE.py:NAME, transformer or feedforward. Default: by task.",
        "lstm",
    )
    hidden: int | None = option("Model", "N", "Hidden size. Default: fits data and budget.")
    layers: int | None = option("Model", "N", "Layers. Default: likewise.")
    minutes: float | None = option("Budget", "M", "Time for the whole run. Default: 3.")
    epochs: float | None = option("Budget", "N", "Or: passes over the data.")
    steps: int | None = option("Budget", "N", "Or: updates of the weights.")
    valid: Any = option("Validation", "FILE...", "Files or folders to validate on.")
    valid_fraction: float | None = option(
        "Validation", "F", "Or: the share of the data to hold out. Default: by task, mostly 0.1."
    )
    batch: int | None = option("Tuning", "N", "Rows in a batch, over all processes.")
    dropout: float | None = option("Tuning", "P", "Share of each layer's outputs to drop.")
    learning_rate: float | None = option("Tuning", "R", "AdamW's highest learning rate.")
    seed: int = option("Machine", "N", "For the weights and dropout. Default: 0.", 0)
    threads: int | None = option("Machine", "N", "CPU threads. Default: torch's choice.")
    device: str = option("Machine", "NAME", "auto (default), cpu, cuda or mps.", "auto")
    precision: str = option(
        "Machine",
        "TYPE",
        "Of the matmuls: auto (default), float32 or bfloat16. Saved weights are float32.",
        "auto",
    )
    encoding: str = "utf-8"
    positions: str | None = option("Model", "KIND", "A transformer's: rotary, sinusoidal or learned.")
    window: int | None = option(
        "Tuning", "N", "Steps that a gradient reaches back, or that a transformer or feedforward sees."
    )

    @classmethod
    def from_keywords(cls, task: str, keywords: dict[str, Any]) -> Self:
        check_keywords(f"The {task} task", keywords, [field.name for field in fields(cls)])
        return cls(**{name: value for name, value in keywords.items() if value is not None})

    @property
    def reading(self) -> ReadOptions:
        """Those of the options that say how to read the data."""
        names = (one.name for one in fields(ReadOptions))
        return ReadOptions(**{name: getattr(self, name) for name in names if hasattr(self, name)})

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
        if self.precision not in ("auto", "float32", "bfloat16"):
            raise ElmanError(f"--precision must be auto, float32 or bfloat16, not {self.precision!r:.40}.")
        for name in ("minutes", "epochs", "learning_rate"):
            self.check_between(name, 0, math.inf)
        self.check_between("valid_fraction", 0, 1)
        self.check_share("dropout")
        for exclusive in (("minutes", "epochs", "steps"), ("valid", "valid_fraction")):
            given = [as_flag(name) for name in exclusive if getattr(self, name) is not None]
            if len(given) > 1:
                raise ElmanError(f"Give only one of {' and '.join(given)}.")
        self.check_whole("window", 1, 1_000_000)
        # A baseline backbone carries its own options, so that tasks need only pass `cell` on.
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


@dataclass(frozen=True, kw_only=True)
class FoldOptions(Options):
    """A task whose options include these prepares a `Foldable` job."""

    folds: int | None = option(
        "Validation", "K", "Cross-validate on K folds first (classify, tag, regress, forecast)."
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        self.check_whole("folds", 2, 100)
        if self.folds and self.valid is not None:
            raise ElmanError("Give only one of --folds and --valid.")


@dataclass(frozen=True, kw_only=True)
class EnsembleOptions(Options):
    """A task whose options include these builds its network with `build_ensemble`."""

    ensemble: int | None = option(
        "Model", "N", "Networks to train side by side and average, in one model. Default: by task."
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        self.check_whole("ensemble", 1, 32)


@dataclass(frozen=True, kw_only=True)
class CausalOptions(Options):
    """Of a task whose network reads both ways unless it is told not to."""

    causal: bool = option(
        "Model", "", "Read forwards only, so that the model streams and exports to C.", False
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.causal not in (True, False):
            raise ElmanError(f"--causal is True or False, not {self.causal!r:.40}.")
        object.__setattr__(self, "causal", bool(self.causal))


@dataclass(frozen=True, kw_only=True)
class ClassWeightOptions(Options):
    """Of a task that learns classes."""

    class_weight: str | None = option(
        "Tuning", "balanced", "Make every class count alike, however rare. Default: every example does."
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.class_weight not in (None, "balanced"):
            raise ElmanError(f"--class-weight can only be balanced, not {self.class_weight!r:.40}.")


Names = tuple[str, ...]


@dataclass(frozen=True, kw_only=True)
class TableOptions(Options, ReadOptions):
    """The options of every task that reads a table.

    Columns are given as "a,b" or as a list, each by name or by number from 1. They are held as tuples.
    """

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
