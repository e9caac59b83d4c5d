"""Ridge regression from sums, so that its examples never need to be in memory together."""

from __future__ import annotations

from collections.abc import Iterable

import numpy as np

from elman.runtime.stack import Array

_PENALTIES = (1e-5, 1e-4, 1e-3, 1e-2, 0.1, 1.0, 10.0)  # for each example
Examples = Iterable[tuple[Array, Array]]  # batches of inputs [B, D] and targets [B, O]


def fit_ridge(train: Examples, valid: Examples) -> tuple[Array, float]:
    """The weights [D + 1, O], bias last, with the penalty that validates best; and its mean squared error."""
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
