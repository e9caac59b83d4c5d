"""Cross-validation, for any task whose job can be made again on another split."""

from __future__ import annotations

import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from elman.errors import ElmanError
from elman.options import option
from elman.training.job import Job
from elman.training.journal import Journal
from elman.training.measured import recording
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


class Foldable(Job, Protocol):
    def fold(self, number: int, deadline: float) -> Job:
        """A new job that validates on this fold, from 0, and whose bundle records its "figures" there.

        It should check once, at the end: choosing weights by the fold would flatter the figures.
        """


def fit_folds(
    job: Foldable, folds: int, fit: Callable[[Job], dict[str, Any]], journal: Journal | None = None
) -> tuple[Job, dict[str, Any]]:
    """Trains each fold and then `job`, in equal shares of the time. A fold that ends early is returned instead."""
    journal = journal or Journal()
    scores = journal.record.folds
    for number in range(len(scores), folds):
        now, journal.fold = time.monotonic(), number + 1
        with recording(journal.record.measured.setdefault(f"fold {journal.fold}", [])):
            fold = job.fold(number, now + (job.plan.budget.deadline - now) / (folds + 1 - number))
        outcome = fit(fold)
        if outcome["ended"] != "finished":
            return fold, outcome
        scores.append(fold.bundle().settings["training"]["figures"])
    journal.fold = None
    return job, fit(job) | {"folds": _summary(scores)}


def _summary(scores: list[dict[str, Any]]) -> dict[str, Any]:
    """The means, in the form of one fold's figures, and each fold's under "each"."""

    def means(rows: list[dict[str, Any]]) -> dict[str, float]:
        names = [name for name in rows[0] if all(isinstance(row.get(name), float) for row in rows)]
        return {name: float(np.mean([row[name] for row in rows])) for name in names}

    baselines = [fold["baseline"] for fold in scores]
    best = " or ".join(dict.fromkeys(baseline["name"] for baseline in baselines))  # each fold has its own
    return means(scores) | {
        "count": sum(fold["count"] for fold in scores),
        "unit": scores[0]["unit"],
        "baseline": {"name": best, **means(baselines)},
        "each": [means([fold]) for fold in scores],
    }
