"""What a practitioner would try first on a table's rows: linear models, and gradient boosting on window statistics."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from elman.data.tables import Rows, thinned
from elman.errors import ElmanError
from elman.runtime.network import Array
from elman.tasks.series.preprocessing import has_target
from elman.tasks.series.scores import apply_ridge, fit_ridge

if TYPE_CHECKING:
    from elman.tasks.regress.regressor import Data, Regressor

Baselines = dict[str, Callable[["Data", Rows], np.ndarray]]  # by name: each gives [places, targets]
BASELINE_ROWS = 50_000  # that one is fitted on, at most
BOOSTING = "gradient boosting"
_RIDGE_WINDOWS = (1, 6, 24, 72)
_MAX_FEATURES = 1_000  # in a window of several rows
_SPANS = (4, 16, 64)  # of the windows whose statistics are boosted
_MIN_BOOSTED_ROWS = 40  # a tree's leaf takes 20
_ROUNDS = 100
_MAX_TREES = 1_000
_CELLS_A_ROW = 50  # boosting takes fewer rows where they have more features, counted once for each output
_CELLS_AT_ONCE = 1 << 21


def windows(regressor: Regressor, data: Data, places: Rows, window: int) -> Iterator[tuple[Rows, Array]]:
    """Batches of places, with the standardised inputs up to each, [B, window, D]."""
    size = max(1, _CELLS_AT_ONCE // (window * data.inputs.shape[1]))
    for start in range(0, len(places), size):
        some = places[start : start + size]
        earliest = data.line.starts[data.line.series_of(some)]
        rows = data.inputs[np.maximum(some[:, None] + np.arange(1 - window, 1), earliest[:, None])]
        yield some, regressor.standardise(rows)


@dataclass(frozen=True, eq=False)
class Ridge:
    """Ridge regression on the last few rows."""

    regressor: Regressor
    weights: Array  # [window * D + 1, targets]

    @classmethod
    def fit(
        cls, regressor: Regressor, train: Data, places: Rows, valid: Data, held_out: Rows, most: int
    ) -> Ridge:
        """With the window and the penalty that validate best."""

        def examples(
            data: Data, places: Rows, window: int, targets: list[int]
        ) -> Iterator[tuple[Array, Array]]:
            for some, rows in windows(regressor, data, places, window):
                yield rows.reshape(len(some), -1), regressor.scaled_targets(data, some)[:, targets]

        def fit(window: int, targets: list[int]) -> tuple[Array, float]:
            fitted, checked = (
                (data, thinned(rows[has_target(data.actual[rows][:, targets])], most))
                for data, rows in ((train, places), (valid, held_out))
            )
            if not len(fitted[1]):
                raise ElmanError(
                    f"--train has no value of {regressor.schema.targets[targets[0]]!r:.80} to fit on."
                )
            checked = checked if len(checked[1]) else fitted
            return fit_ridge(examples(*fitted, window, targets), examples(*checked, window, targets))

        D, targets = train.inputs.shape[1], list(range(train.actual.shape[1]))
        sizes = [rows for rows in _RIDGE_WINDOWS if rows == 1 or rows * D <= _MAX_FEATURES]
        # Targets that are recorded in different rows are fitted apart, so that none learns from its gaps.
        missing = np.concatenate([np.isnan(data.actual) for data in (train, valid)])
        groups = [targets] if (missing == missing[:, :1]).all() else [[target] for target in targets]
        tried = [[fit(window, group) for group in groups] for window in sizes]
        best = min(tried, key=lambda fits: sum(error for _, error in fits))
        return cls(regressor, np.hstack([weights for weights, _ in best]))

    @property
    def window(self) -> int:
        return (len(self.weights) - 1) // len(self.regressor.covariate_mean)

    @property
    def name(self) -> str:
        return f"{self.window}-row ridge"

    def __call__(self, data: Data, places: Rows) -> np.ndarray:
        batches = windows(self.regressor, data, places, self.window)
        scaled = np.vstack([apply_ridge(self.weights, rows.reshape(len(rows), -1)) for _, rows in batches])
        return scaled * self.regressor.target_scale + self.regressor.target_mean


def present(regressor: Regressor, data: Data, places: Rows) -> Array:
    """[places, D] the standardised inputs of each row alone."""
    return regressor.standardise(data.inputs[places])


def statistics(regressor: Regressor, data: Data, places: Rows) -> Array:
    """[places, F] each input with its recent means, trends and spreads; and any drift and age that the network has."""
    line, D = data.line, data.inputs.shape[1]
    spans, batches = _SPANS if 10 * D <= _MAX_FEATURES else _SPANS[1:2], []
    for some, rows in windows(regressor, data, places, max(spans[-1], regressor.early)):
        parts = [rows[:, -1]]
        for span in spans:
            older, newer = rows[:, -span : -span // 2].mean(1), rows[:, -span // 2 :].mean(1)
            parts += [(older + newer) / 2, newer - older, rows[:, -span:].std(1)]
        if regressor.early:
            starts = line.starts[line.series_of(some)]
            first = np.minimum(starts[:, None] + np.arange(regressor.early), some[:, None])
            drift = rows[:, -spans[0] :].mean(1) - regressor.standardise(data.inputs[first]).mean(1)
            parts += [drift, (some - starts)[:, None].astype(np.float32)]
        batches.append(np.hstack(parts))
    return np.vstack(batches)


@dataclass(frozen=True, eq=False)
class Estimators:
    """One of scikit-learn's for each target."""

    regressor: Regressor
    features: Callable[[Regressor, Data, Rows], Array]
    each: list[Any]

    @classmethod
    def fit(
        cls,
        regressor: Regressor,
        features: Callable[[Regressor, Data, Rows], Array],
        estimator: Any,
        data: Data,
        places: list[Rows],
    ) -> Estimators:
        """`places` are each target's."""
        from sklearn.base import clone

        with _one_thread(), warnings.catch_warnings(action="ignore"):  # of convergence, and of rare classes
            each = [
                clone(estimator).fit(features(regressor, data, some), data.actual[some, at])
                for at, some in enumerate(places)
            ]
        return cls(regressor, features, each)

    def __call__(self, data: Data, places: Rows) -> np.ndarray:
        parts = np.array_split(places, len(places) * data.inputs.shape[1] // (_CELLS_AT_ONCE // 4) + 1)
        with _one_thread():
            batches = (self.features(self.regressor, data, some) for some in parts if len(some))
            return np.vstack([np.column_stack([one.predict(x) for one in self.each]) for x in batches])


def fit_boosting(regressor: Regressor, data: Data, places: Rows, most: int, classes: int = 0) -> Baselines:
    """Of numbers, or of so many `classes`. There is none where the rows are too few or the outputs too many."""
    trees = classes if classes > 2 else data.actual.shape[1]  # in a round
    each = [places[~np.isnan(column)] for column in data.actual[places].T]
    if min(map(len, each)) < _MIN_BOOSTED_ROWS or trees > _MAX_TREES / 10:
        return {}
    from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor

    cells = trees * statistics(regressor, data, places[:1]).shape[1]
    rows = int(np.clip(most * _CELLS_A_ROW // cells, most // 25, most))
    estimator = (HistGradientBoostingClassifier if classes else HistGradientBoostingRegressor)(
        max_iter=min(_ROUNDS, _MAX_TREES // trees),
        max_leaf_nodes=15,
        max_bins=63,
        l2_regularization=1.0,
        early_stopping=False,  # it would hold out single rows, whose neighbours give them away
        random_state=0,
    )
    chosen = [thinned(some, rows) for some in each]
    return {BOOSTING: Estimators.fit(regressor, statistics, estimator, data, chosen)}


def _one_thread() -> Any:
    """scikit-learn's threads spin at every node of a tree, which takes minutes where cores are shared."""
    from threadpoolctl import threadpool_limits

    return threadpool_limits(1, "openmp")
