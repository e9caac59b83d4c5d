"""The options of the tag task."""

from __future__ import annotations

from dataclasses import dataclass

from elman.training.options import FoldOptions


@dataclass(frozen=True, kw_only=True)
class TagOptions(FoldOptions):
    target: str | None = None
    sheet: str | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.target is not None:
            object.__setattr__(self, "target", str(self.target))
