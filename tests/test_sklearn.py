import pickle

import numpy as np
import pytest
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer
from sklearn.utils.estimator_checks import parametrize_with_checks

from elman.sklearn import RecurrentClassifier, RecurrentRegressor

QUICK = {"hidden": 16, "threads": 1}
RANDOM = np.random.default_rng(0)
X = RANDOM.standard_normal((120, 6, 2))


@parametrize_with_checks(
    [RecurrentClassifier(steps=30, **QUICK), RecurrentRegressor(steps=20, **QUICK)],
    expected_failed_checks=lambda _: {
        "check_class_weight_classifiers": 'class_weight is "balanced" or None, and no dict'
    },
    xfail_strict=True,
)
def test_scikit_learn_s_checks(estimator, check):
    check(estimator)


def test_a_classifier_in_a_pipeline_and_a_grid_search():
    y = np.where(X[:, -1, 0] > 0, "up", "down")
    pipeline = make_pipeline(FunctionTransformer(np.negative), RecurrentClassifier(**QUICK))
    search = GridSearchCV(pipeline, {"recurrentclassifier__steps": [1, 150]}, cv=2).fit(X, y)
    assert search.best_params_ == {"recurrentclassifier__steps": 150}
    assert search.best_score_ > 0.75
    ragged = [X[0, 2:], X[1]]
    assert pickle.loads(pickle.dumps(search.best_estimator_[-1])).predict_proba(ragged).shape == (2, 2)


@pytest.mark.slow
def test_a_regressor_in_several_processes_with_as_many_targets_as_steps():
    y = X[:, -1, :1] * np.arange(1, 7)
    assert cross_val_score(RecurrentRegressor(steps=150, **QUICK), X, y, cv=2, n_jobs=2).min() > 0.7


def test_other_channels_are_refused():
    with pytest.raises(ValueError, match="has 1 channels"):
        RecurrentRegressor(steps=1, **QUICK).fit(X, X[:, 0, 0]).predict(X[..., :1])
