"""scikit-learn estimators over whole sequences.

from elman.sklearn import RecurrentClassifier

scores = cross_val_score(RecurrentClassifier(hidden=32, epochs=20), X, y)    # X [N, T, C]
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.utils import check_array, check_consistent_length, check_random_state, column_or_1d
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

from elman.errors import ElmanError
from elman.tasks.train import train

__all__ = ["RecurrentClassifier", "RecurrentRegressor"]

_AT_ONCE = 256  # sequences


@dataclass(eq=False, repr=False, kw_only=True)
class _Recurrent(BaseEstimator):
    _task: ClassVar[str]

    cell: Any = None
    hidden: int | None = None
    layers: int | None = None
    dropout: float | None = None
    learning_rate: float | None = None
    batch: int | None = None
    minutes: float | None = None
    epochs: float | None = None
    steps: int | None = None
    valid_fraction: float | None = None
    ensemble: int | None = None
    threads: int | None = None
    device: str | None = None
    precision: str | None = None
    progress: bool = False
    seed: int | None = None
    random_state: Any = None

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.three_d_array = tags.input_tags.allow_nan = True
        tags.non_deterministic = self.epochs is None and self.steps is None  # the clock then ends a run
        return tags

    def _sequences(self, X: Any, reset: bool) -> list[np.ndarray]:
        """Each example as [T, C]."""
        checks: dict[str, Any] = {"dtype": np.float64, "ensure_all_finite": "allow-nan"}
        if isinstance(X, list | tuple) and len({np.shape(one) for one in X}) > 1:
            examples = [check_array(one, ensure_2d=False, **checks) for one in X]
        elif getattr(X, "ndim", None) == 3 or (isinstance(X, list | tuple) and X and np.ndim(X[0]) == 2):
            examples = list(check_array(X, allow_nd=True, **checks))
        else:
            examples = list(validate_data(self, X, reset=reset, **checks))
        examples = [one.reshape(len(one), -1) for one in examples]
        if reset:
            self.n_channels_in_ = examples[0].shape[1]
        if wrong := {one.shape[1] for one in examples} - {self.n_channels_in_}:
            raise ElmanError(f"Expected X [N, T, {self.n_channels_in_}], but it has {wrong.pop()} channels.")
        return examples

    def _fit(self, examples: list[np.ndarray], y: Any) -> Self:
        check_consistent_length(examples, y)
        if len(examples) == 1:
            raise ElmanError("Training needs several examples, but X has 1 sample.")
        options = {name: value for name, value in self.get_params(deep=False).items() if value is not None}
        if "random_state" in options:
            options["seed"] = int(check_random_state(options.pop("random_state")).randint(2**31))
        self.model_: Any = train(self._task, (examples, y), **options)
        return self


@dataclass(eq=False, repr=False, kw_only=True)
class RecurrentClassifier(ClassifierMixin, _Recurrent):
    """Classifies whole sequences, as `elman.train("classify", ...)` does.

        RecurrentClassifier(cell="gru", epochs=30).fit(X, y).predict_proba(X_test)

    `X` is [N, T, C], or [N, T] for one channel, or a list of arrays [T, C] whose lengths differ. The arguments are
    the task's training options, and None leaves one at its default. `random_state`, if given, sets `seed`.

    Attributes:
        classes_: The labels, in the order of `predict_proba`'s columns.
        model_: The trained `elman.ClassifyModel`, which can be saved, exported and probed.
    """

    _task = "classify"

    class_weight: str | None = None
    causal: bool | None = None

    def fit(self, X: Any, y: Any) -> Self:
        """Train on the sequences `X`, with a label in `y` for each."""
        examples, y = self._sequences(X, reset=True), column_or_1d(_required(y), warn=True)
        check_classification_targets(y)
        self.classes_, numbers = np.unique(y, return_inverse=True)
        if len(self.classes_) == 1:
            raise ElmanError("A classifier needs two classes or more, but y has only one class.")
        return self._fit(examples, numbers.tolist())

    def predict_proba(self, X: Any) -> np.ndarray:
        """Return the probabilities [N, classes]."""
        check_is_fitted(self)
        probabilities = np.asarray(self.model_.predict_proba(self._sequences(X, reset=False)), np.float64)
        probabilities = probabilities[:, np.argsort([*map(int, self.model_.classes)])]
        return probabilities / probabilities.sum(1, keepdims=True)

    def predict(self, X: Any) -> np.ndarray:
        """Return the likeliest label of each sequence."""
        best = self.predict_proba(X).argmax(1)
        return self.classes_[best]


@dataclass(eq=False, repr=False, kw_only=True)
class RecurrentRegressor(RegressorMixin, _Recurrent):
    """Predicts one or several numbers for each whole sequence, as `elman.train("regress", ...)` does.

        RecurrentRegressor(epochs=30).fit(X, y).predict(X_test)

    `X` and the arguments are as for `RecurrentClassifier`. `y` is [N] or [N, targets].

    Attributes:
        model_: The trained `elman.RegressModel`, which can be saved, streamed, exported and probed.
    """

    _task = "regress"

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        tags.regressor_tags.poor_score = True  # on a table, whose columns are no sequence
        return tags

    def fit(self, X: Any, y: Any) -> Self:
        """Train on the sequences `X`, with the numbers in `y` for each."""
        examples, y = (
            self._sequences(X, reset=True),
            check_array(_required(y), ensure_2d=False, dtype=np.float64),
        )
        check_consistent_length(examples, y)
        self._target_shape = y.shape[1:]
        # Given at the last step, since [N, targets] could pass for a target at every step.
        targets = [np.full((len(one), y[0].size), np.nan) for one in examples]
        for rows, target in zip(targets, y, strict=True):
            rows[-1] = target
        return self._fit(examples, targets)

    def predict(self, X: Any) -> np.ndarray:
        """Return the predictions, shaped as `y` was."""
        check_is_fitted(self)
        examples = self._sequences(X, reset=False)
        parts = (examples[start : start + _AT_ONCE] for start in range(0, len(examples), _AT_ONCE))
        predictions = np.concatenate([self.model_.streams(len(part)).feed(part, last=True) for part in parts])
        return predictions.astype(np.float64).reshape(len(examples), *self._target_shape)


def _required(y: Any) -> Any:
    if y is None:
        raise ElmanError("This estimator requires y to be passed, but the target y is None.")
    return y
