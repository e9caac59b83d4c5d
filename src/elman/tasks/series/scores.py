"""Errors of a model and its baselines, gathered batch by batch."""

from __future__ import annotations

from typing import Any

import numpy as np

from elman.errors import ElmanError

MODEL = "model"


class Errors:
    """Sums for each scorer and target. A scaled error is in standard deviations of the training rows."""

    def __init__(self, targets: list[str], scale: np.ndarray) -> None:
        self.targets, self.scale = targets, scale
        self.sums: dict[str, np.ndarray] = {}  # [3, targets]: count, absolute and squared

    def add(self, scorer: str, predicted: np.ndarray, actual: np.ndarray) -> None:
        """Both are [..., targets]. Where `actual` is NaN nothing is scored."""
        real = ~np.isnan(actual).reshape(-1, len(self.targets))
        errors = np.where(real, (predicted - actual).reshape(real.shape), 0.0)
        sums = np.stack([real.sum(0), np.abs(errors).sum(0), np.square(errors).sum(0)])
        self.sums[scorer] = self.sums.get(scorer, 0) + sums

    def figures(self, ranked_by: str) -> dict[str, Any]:
        if not self.sums or not self.sums[MODEL][0].any():
            raise ElmanError("There is nothing to score: the targets are empty in all the rows that count.")
        baselines = [{"name": name, **self._scores(name)} for name in self.sums if name != MODEL]
        best, *others = sorted(baselines, key=lambda scores: scores[ranked_by])
        return self._scores(MODEL) | {"baseline": best, "other_baselines": others}

    def typical(self) -> dict[str, float]:
        """The model's root mean square error on each target that it was scored on."""
        return {name: scores["rmse"] for name, scores in self._each_target(MODEL).items()}

    def _scores(self, scorer: str) -> dict[str, Any]:
        count, absolute, squared = self.sums[scorer]
        return {
            "mae": float(absolute.sum() / count.sum()),
            "rmse": float(np.sqrt(squared.sum() / count.sum())),
            "scaled_mae": float((absolute / self.scale).sum() / count.sum()),
            "scaled_mse": float((squared / self.scale**2).sum() / count.sum()),
            "targets": self._each_target(scorer),
        }

    def _each_target(self, scorer: str) -> dict[str, dict[str, float]]:
        return {
            name: {"mae": float(absolute / count), "rmse": float(np.sqrt(squared / count))}
            for name, (count, absolute, squared) in zip(self.targets, self.sums[scorer].T, strict=True)
            if count
        }


def details(figures: dict[str, Any]) -> list[tuple[str, ...]]:
    """Each target in its own units, where there are several; and how often each quantile held."""
    rows: list[tuple[str, ...]] = []
    baseline = figures["baseline"]
    if len(figures.get("targets", ())) > 1:  # the mean of folds has none
        rows.append(("target", "mae", "rmse", f"{baseline['name']} mae", f"{baseline['name']} rmse"))
        for name, scores in figures["targets"].items():
            both = (*scores.values(), *baseline["targets"][name].values())
            rows.append((name, *(f"{value:.5g}" for value in both)))
    if quantiles := figures.get("quantiles"):
        if rows:
            rows.append(())
        rows.append(("quantile", "share below"))
        rows += [(level, f"{share:.3f}") for level, share in quantiles.items()]
    return rows
