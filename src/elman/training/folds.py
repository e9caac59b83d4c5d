"""The option of the tasks that can cross-validate."""

from __future__ import annotations

from dataclasses import dataclass

from elman.errors import ElmanError
from elman.options import option
from elman.training.options import Options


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
