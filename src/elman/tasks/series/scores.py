"""The errors of a model and its baselines, and the ridge baseline. Both are gathered batch by batch."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import numpy as np

from elman.errors import ElmanError
from elman.runtime.network import Array

MODEL = "model"
_PENALTIES = (1e-5, 1e-4, 1e-3, 1e-2, 0.1, 1.0, 10.0)  # for each example
Examples = Iterable[tuple[Array, Array]]  # batches of inputs [B, D] and targets [B, O]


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

    def rmse(self) -> dict[str, float]:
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


def fit_ridge(train: Examples, valid: Examples) -> tuple[Array, float]:
    """The weights [D + 1, O], bias last, with the penalty that validates best; and its mean squared error.

    It works from sums, so the examples never need to be in memory together.
    """
    (xx, xy, _), (valid_xx, valid_xy, valid_yy) = _moments(train), _moments(valid)
    penalised = np.diag([1.0] * (len(xx) - 1) + [0.0])
    tried = [np.linalg.solve(xx + penalty * penalised, xy) for penalty in _PENALTIES]
    errors = [(valid_yy + (w * (valid_xx @ w - 2 * valid_xy)).sum()) / w.shape[1] for w in tried]
    return tried[int(np.argmin(errors))].astype(np.float32), float(min(errors))


def apply_ridge(weights: Array, inputs: Array) -> Array:
    return inputs @ weights[:-1] + weights[-1]


def _moments(examples: Examples) -> tuple[np.ndarray, np.ndarray, float]:
    xx = xy = np.zeros(())
    yy, count = 0.0, 0
    for inputs, targets in examples:
        x, y = np.column_stack([inputs, np.ones(len(inputs))]), targets.astype(np.float64)
        xx, xy, yy, count = xx + x.T @ x, xy + x.T @ y, yy + float((y * y).sum()), count + len(x)
    return xx / count, xy / count, yy / count
