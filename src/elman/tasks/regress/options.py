"""The options of the regress task."""

from __future__ import annotations

from dataclasses import dataclass

from elman.tasks.series.options import SeriesOptions
from elman.training.options import EnsembleOptions


@dataclass(frozen=True, kw_only=True)
class RegressOptions(SeriesOptions, EnsembleOptions):
    window: int | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        self.check_whole("window", 1, 100_000)
