"""Fits the baseline: ridge regression on the inputs of the last few rows."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from elman.bundle.stack import Array
from elman.encoding.series import Rows, thinned
from elman.tasks.baselines.ridge import fit_ridge
from elman.tasks.regress.regressor import Data
from elman.tasks.regress.split import Split
from elman.tasks.series.recorded import has_target

_WINDOWS = (1, 6, 24, 72)
_MOST_ROWS = 50_000
_MOST_NUMBERS = 1_000  # in a window of several rows


def fit_baseline(split: Split) -> Array:
    """The weights [window * D + 1, targets], for the window that validates best."""
    D = split.train.inputs.shape[1]
    windows = [rows for rows in _WINDOWS if rows == 1 or rows * D <= _MOST_NUMBERS]
    # Targets that are recorded in different rows are fitted apart, so that none learns from its gaps.
    missing = np.concatenate([np.isnan(data.actual) for data in (split.train, split.valid)])
    targets = list(range(missing.shape[1]))
    groups = [targets] if (missing == missing[:, :1]).all() else [[target] for target in targets]
    tried = [[_fit(split, window, group) for group in groups] for window in windows]
    best = min(tried, key=lambda fits: sum(error for _, error in fits))
    return np.hstack([weights for weights, _ in best])


def _fit(split: Split, window: int, targets: list[int]) -> tuple[Array, float]:
    def recorded(data: Data, places: Rows) -> Rows:
        return thinned(places[has_target(data.actual[places][:, targets])], _MOST_ROWS)

    def examples(data: Data, places: Rows) -> Iterator[tuple[Array, Array]]:
        for some, inputs in split.regressor.windows(data, places, window):
            yield inputs, split.regressor.scaled_targets(data, some)[:, targets]

    train, valid = recorded(split.train, split.places), recorded(split.valid, split.held_out)
    to_choose_by = examples(split.valid, valid) if len(valid) else examples(split.train, train)
    return fit_ridge(examples(split.train, train), to_choose_by)
