"""The options of the tag task."""

from __future__ import annotations

from dataclasses import dataclass

from elman.errors import ElmanError
from elman.tasks.regress.options import RegressOptions
from elman.training.options import CausalOptions, ClassWeightOptions


@dataclass(frozen=True, kw_only=True)
class TagOptions(RegressOptions, CausalOptions, ClassWeightOptions):
    def __post_init__(self) -> None:
        super().__post_init__()
        if len(self.target) > 1:
            raise ElmanError(f"A tagger learns one column, but --target names {len(self.target)}.")

    @property
    def column(self) -> str | None:
        return self.target[0] if self.target else None
