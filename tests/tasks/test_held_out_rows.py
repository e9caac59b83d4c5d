"""Which rows of a table of series validate, make up a fold, and are scored afterwards."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

import elman
from elman.tasks import find_task

QUICK = {"steps": 1, "hidden": 8, "threads": 1, "progress": False}
VERSION1 = Path(__file__).parent / "version1"
TASKS = {"regress": {"target": "y"}, "forecast": {"target": "y", "horizon": 1}}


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


def reloaded(model, folder):
    model.save(folder / "model.elman")
    return elman.load(folder / "model.elman")


def counts(figures):
    return figures["count"], figures.get("trained_on"), figures.get("validated_on")


@pytest.mark.parametrize("task", TASKS)
def test_a_loaded_model_knows_its_rows_in_any_part_of_the_table(task, tmp_path, caplog):
    frame = pd.concat([table(260, unit).assign(unit=f"patient-{unit}") for unit in range(2)])
    model = reloaded(elman.train(task, frame[frame.index < 200], id="unit", **TASKS[task], **QUICK), tmp_path)
    assert b"patient" not in model.path.read_bytes()
    frame.to_csv(tmp_path / "grown.csv", index=False)
    assert counts(model.evaluate(tmp_path / "grown.csv")) == (120, 0, 0)
    assert "400 rows that the model was trained or validated on" in caplog.text
    assert counts(model.evaluate(frame[frame.index < 200])) == (40, 0, 40)
    for part in (frame[frame.index < 100], frame[57:131].assign(unit="renamed")):
        scored, trained, _ = counts(model.evaluate(part))
        assert scored == trained > 0
        assert f"trained on {len(part)} of these rows" in caplog.text
    corrected = frame.assign(y=frame.y.mask(frame.index == 195, 9))
    assert counts(model.evaluate(corrected)) == (120, 0, 0)
    caplog.clear()
    assert counts(model.evaluate(table(200, seed=7).assign(unit="patient-0")))[1:] == (0, 0)
    assert "model was trained" not in caplog.text


def test_every_label_of_a_new_table_is_scored(tmp_path):
    def engine(life):
        cycle = np.arange(1, life + 1)
        return pd.DataFrame({"cycle": cycle, "wear": table(life).a, "y": life - cycle})

    model, new = elman.train("regress", engine(205), **QUICK), engine(300).assign(y=engine(300).y[::10])
    assert counts(model.evaluate(new)) == counts(reloaded(model, tmp_path).evaluate(new)) == (30, 0, 0)


def test_a_series_whose_values_could_be_guessed_gets_no_fingerprint(tmp_path, caplog):
    frame = pd.DataFrame({"day": table(110).day, "y": (np.arange(110) % 19 == 0) * 1})
    fresh = elman.train("forecast", frame[:100], horizon=1, **QUICK)
    loaded = reloaded(fresh, tmp_path)
    assert "fingerprints" not in loaded.bundle.arrays
    assert fresh.evaluate(frame)["count"] == loaded.evaluate(frame, train=frame[:100])["count"] == 10
    assert "too few distinct rows" not in caplog.text
    assert "trained_on" not in loaded.evaluate(frame)
    assert "1 series had too few distinct rows" in caplog.text


def test_a_constant_column_leaves_no_value_in_the_file():
    model = elman.train("regress", table(40).assign(serial=7_654_321), inputs="a,serial", **QUICK)
    assert model.bundle.arrays["mean"][-1] == 8_000_000


@pytest.mark.parametrize("task", TASKS)
def test_a_loaded_model_fits_its_baseline_again_from_the_training_table(task, tmp_path, caplog):
    fresh = elman.train(task, table(200), valid_fraction=0.3, **TASKS[task], **QUICK)
    loaded, new = reloaded(fresh, tmp_path), table(100, seed=1)
    expected = fresh.evaluate(new)
    assert loaded.evaluate(new, train=table(200)) == expected
    assert "--train" not in caplog.text
    alone = loaded.evaluate(new)
    assert "--train" in caplog.text
    both = [expected["baseline"], *expected["other_baselines"]]
    assert [alone["baseline"], *alone["other_baselines"]] == [
        one for one in both if "ridge" not in one["name"] and "boosting" not in one["name"]
    ]
    assert len(both) == 3


@pytest.mark.parametrize("task", TASKS)
def test_a_file_of_format_1_keeps_its_baseline_until_it_is_saved_again(task, tmp_path):
    model, data = elman.load(VERSION1 / f"{task}.elman"), VERSION1 / "series.csv"
    figures, expected = model.evaluate(data), json.loads((VERSION1 / "series_scores.json").read_text())[task]
    assert figures["count"] == figures["validated_on"] == expected["count"]
    for ours, saved in zip(
        *([one, one["baseline"], *one["other_baselines"]] for one in (figures, expected)), strict=True
    ):
        assert (ours.get("name"), ours["mae"]) == (saved.get("name"), pytest.approx(saved["mae"], rel=1e-4))
    early = pd.read_csv(data)[:40]
    assert "trained_on" not in model.evaluate(early)
    assert model.evaluate(early, train=data)["trained_on"] > 0
    assert b"north" not in reloaded(model, tmp_path).path.read_bytes()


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
