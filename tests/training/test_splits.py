import numpy as np
import pytest

from elman.errors import ElmanError
from elman.training.batches import MIN_STEPS, Batches
from elman.training.options import Options
from elman.training.run import mean_of_folds
from elman.training.splits import stratified_fold, stratified_split

SORTED = np.repeat([0, 1, 2], [100, 50, 10])


def test_every_class_has_its_share():
    train, valid = stratified_split(SORTED, 0.2, 0)
    assert np.bincount(SORTED[valid]).tolist() == [20, 10, 2]
    assert sorted([*train, *valid]) == list(range(160))
    assert valid.tolist() != stratified_split(SORTED, 0.2, 1)[1].tolist()


@pytest.mark.parametrize("fraction", [0.01, 0.5, 0.99])
def test_every_class_keeps_an_example_to_train_on(fraction):
    classes = np.array([0, 1, 1, 2, 3, 3, 3])
    train, valid = stratified_split(classes, fraction, 0)
    assert set(classes[train]) == {0, 1, 2, 3}
    assert len(set(valid)) == len(valid) == 7 - len(train) > 0


def test_each_example_is_in_one_fold():
    folds = [stratified_fold(SORTED, number, 5, 0) for number in range(5)]
    assert sorted(row for _, valid in folds for row in valid) == list(range(160))
    for train, valid in folds:
        assert np.bincount(SORTED[valid]).tolist() == [20, 10, 2]
        assert not set(train) & set(valid)


def test_the_mean_baseline_is_named_for_each_that_is_in_it():
    best = [("ridge", 1.0), ("last value", 2.0), ("ridge", 6.0)]
    scores = [{"count": 5, "unit": "rows", "baseline": {"name": name, "mae": mae}} for name, mae in best]
    assert mean_of_folds(scores)["baseline"] == {"name": "ridge or last value", "mae": 3.0}


def test_too_little_to_split():
    with pytest.raises(ElmanError, match="nothing to validate on"):
        stratified_split(np.arange(3), None, 0)
    with pytest.raises(ElmanError, match="only 3 different examples"):
        stratified_fold(np.arange(3), 0, 4, 0)


@pytest.mark.parametrize("count", [1, 33, 1000])
def test_an_epoch_of_batches_holds_each_example_once(count):
    batches = Batches(np.arange(count) % 17, 8, 0)
    for epoch in range(2):
        rows = np.concatenate([batches[epoch * batches.count + at] for at in range(batches.count)])
        assert sorted(rows) == list(range(count))


def test_a_tiny_set_gets_a_floor_on_its_updates_unless_a_budget_is_given():
    batches = Batches(np.ones(20, int), 10, 0)
    steps = [
        batches.plan(options, np.inf, "", 5, 0.1, 2).budget.steps
        for options in (Options(), Options(epochs=3))
    ]
    assert steps == [MIN_STEPS, 6]


def test_copies_stay_together_even_under_different_labels():
    keys = np.random.default_rng(0).integers(0, 60, 160)
    folds = [stratified_fold(SORTED, number, 5, 0, keys) for number in range(5)]
    assert sorted(row for _, valid in folds for row in valid) == list(range(160))
    for train, valid in [*folds, stratified_split(SORTED, None, 0, keys)]:
        assert len(valid) > 0
        assert len(train) + len(valid) == 160
        assert not set(keys[train]) & set(keys[valid])


def test_a_handful_of_examples_repeated_is_all_trained_on_and_that_is_said(caplog):
    keys = np.arange(80) % 4
    train, valid = stratified_split(keys % 2, None, 0, keys)
    assert train.tolist() == valid.tolist() == list(range(80))
    assert "only 4 different examples" in caplog.text
    train, valid = stratified_split(keys % 2, 0.5, 0, keys)  # unless a split is asked for
    assert len(set(keys[train])) == len(set(keys[valid])) == 2
