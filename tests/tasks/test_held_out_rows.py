"""Which rows of a table of series validate, make up a fold, and are scored afterwards."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

import elman
from elman.tasks import find_task

QUICK = {"steps": 1, "hidden": 8, "threads": 1, "progress": False}


def table(rows, seed=0):
    frame = pd.DataFrame(np.random.default_rng(seed).normal(size=(rows, 3)), columns=["a", "b", "y"])
    return frame.assign(day=pd.date_range("2024-01-01", periods=rows))


def folds(task, frame, **options):
    module = find_task(task)
    job = module.prepare(frame, module.training_options(hidden=8, steps=1, **options), np.inf)
    return [job.fold(number, np.inf) for number in range(options["folds"])]


@pytest.mark.parametrize(("task", "options"), [("forecast", {"known": "a", "horizon": 3}), ("regress", {})])
def test_rows_that_await_their_targets_are_not_new_rows_to_score(task, options):
    frame = table(103).assign(y=table(103).y[:100])
    model = elman.train(task, frame[:100], target="y", **options, **QUICK)
    assert model.evaluate(frame)["count"] == model.training["figures"]["count"]


def test_training_rows_are_not_scored_where_times_repeat():
    frame = table(100).assign(day=lambda rows: rows.day.to_numpy()[rows.index // 4])
    assert elman.train("regress", frame, **QUICK).evaluate(frame)["count"] == 10


def test_an_empty_target_does_not_make_another_table_look_like_that_of_training():
    first, other = (table(rows, seed=rows).drop(columns="day") for rows in (200, 300))
    first.y, other.y = first.y[::5], other.y[::5]
    assert elman.train("regress", first, **QUICK).evaluate(other)["count"] == 60


def test_held_out_rows_reach_no_part_of_a_regression_model():
    frame = table(100).assign(kind=["p", "q"] * 50)
    altered = frame.copy()
    altered.loc[90:, ["a", "y"]], altered.loc[90:, "kind"] = frame[["a", "y"]][90:] + 3, "new"
    one, other = (elman.train("regress", rows, **QUICK) for rows in (frame, altered))
    assert_array_equal(one.predict(frame), other.predict(frame))


@pytest.mark.parametrize(("series", "count", "first"), [(12, 3, 120), (21, 4, 200), (12, 10, None)])
def test_folds_of_many_series_share_no_row(series, count, first):
    frame = pd.concat([table(20, unit).assign(unit=unit) for unit in range(series)], ignore_index=True)
    splits = [job.split for job in folds("regress", frame, id="unit", folds=count)]
    held_out = np.concatenate([split.valid.actual[split.held_out, 0] for split in splits])
    wanted = frame.y[first:] if first else frame.y[frame.index % 20 >= 10]  # too few series to share out
    assert sorted(held_out) == sorted(wanted)


def test_folds_divide_the_rows_up_to_the_last_target():
    frame = table(200).assign(y=table(200).y[:100])
    assert [job.split.held_out[0] for job in folds("regress", frame, folds=2)] == [50, 75]
    jobs = folds("forecast", frame.drop([10, 11, 12, 13]), target="y", horizon=1, folds=2)
    assert [job.split.valid_origins.tolist() for job in jobs] == [[*range(50, 75)], [*range(75, 100)]]
    assert jobs[1].describe()[0].startswith("Fold 2 of 2: ")
