from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from exported import run_c, run_onnx
from numpy.testing import assert_allclose, assert_array_equal

import elman
from elman.errors import ElmanError
from elman.models.rows import Features
from elman.tasks.regress.model import RegressModel
from elman.tasks.regress.options import RegressOptions
from elman.tasks.series.scores import apply_ridge, fit_ridge

QUICK = {"steps": 3, "hidden": 8, "threads": 1, "progress": False}


def tank(rows):
    """Rain fills a tank, which is emptied when the valve opens: no linear model of a window can follow it."""
    random = np.random.default_rng(0)
    rain, valve = random.random(rows), np.where(random.random(rows) < 0.15, "open", "shut")
    level = 500 + pd.Series(rain * (valve == "shut")).groupby((valve == "open").cumsum()).cumsum() * 10
    return pd.DataFrame(
        {
            "at": pd.date_range("2024-01-01", periods=rows, freq="h"),
            "rain": rain,
            "valve": valve,
            "level": level,
        }
    )


@pytest.fixture(scope="module")
def model():
    return elman.train("regress", tank(4000)[:3000], target="level", **QUICK | {"steps": 400, "hidden": 24})


def test_it_learns_what_ridge_cannot(model):
    frame = tank(4000)
    figures, errors = model.evaluate(frame), (model.predict(frame).level - frame.level)[3000:]
    assert figures["count"] == 1000
    assert figures["rmse"] == pytest.approx(np.sqrt(np.square(errors).mean()), rel=1e-4)
    assert figures["rmse"] < 0.4 * figures["baseline"]["rmse"]
    assert figures["baseline"]["name"] == "gradient boosting"
    _, mean = figures["other_baselines"]
    assert mean["mae"] == pytest.approx((frame.level[3000:] - frame.level[:2700].mean()).abs().mean())
    assert model.training["valid_loss"] == pytest.approx(model.training["figures"]["scaled_mse"], rel=0.01)


def test_it_is_causal_and_never_reads_the_target(model):
    frame = tank(50)
    whole = model.predict(frame).level
    assert_allclose(model.predict(frame[:20].drop(columns=["level", "at"])).level, whole[:20], rtol=1e-6)
    shuffled = frame.sample(frac=1, random_state=0)
    assert_array_equal(model.predict(shuffled).level, whole[shuffled.index])


def test_a_stream_gives_what_predict_does_with_gaps_and_new_categories(model, caplog):
    frame = tank(40)
    frame.loc[[0, 7], "rain"], frame.loc[3, "valve"], frame.loc[9, "valve"] = np.nan, None, "stuck"
    expected = model.predict(frame)[["level"]].to_numpy()
    assert "'stuck', unseen in training" in caplog.text
    stream = model.stream()
    first = stream.feed(frame[:7])
    stream.copy().step([1, "open"])
    assert_allclose([*first, *map(stream.step, frame[7:].to_dict("records"))], expected, rtol=1e-6)
    usual = model.training["figures"]["rmse"]
    assert stream.surprise == pytest.approx(abs(frame.level[39] - expected[39, 0]) / usual, rel=1e-2)


def test_the_exported_model_works_in_the_table_s_units(model, tmp_path):
    import onnxruntime

    frame = tank(30)
    assert model.info()["inputs"] == ["rain", "valve=open", "valve=shut"]
    model.export(tmp_path / "tank.onnx")
    session = onnxruntime.InferenceSession(tmp_path / "tank.onnx")
    x = np.column_stack([frame.rain, frame.valve == "open", frame.valve == "shut"]).astype(np.float32)[None]
    feeds = {
        one.name: np.zeros([n if isinstance(n, int) else 1 for n in one.shape], np.float32)
        for one in session.get_inputs()
    }
    feeds[session.get_inputs()[0].name] = x
    assert_allclose(session.run(None, feeds)[0][0, :, 0], model.predict(frame).level, rtol=1e-5)


def test_many_series_are_held_out_whole_and_start_afresh():
    frame = pd.concat([tank(20).assign(unit=unit) for unit in range(20)], ignore_index=True)
    model = elman.train("regress", frame, target="level", id="unit", folds=2, **QUICK)
    assert model.training["folds"]["count"] == 10 * 20
    assert model.training["figures"]["count"] == 2 * 20
    levels = model.predict(frame).level.to_numpy().reshape(20, 20)
    assert_array_equal(levels, levels[:1].repeat(20, 0))


def runs(count):
    """Each machine's sensor has an offset of its own, so only its drift shows the wear."""
    random = np.random.default_rng(0)
    wear = random.random((count, 1)) * np.arange(40).clip(4) / 40
    columns = {"unit": np.arange(count).repeat(40), "sensor": (wear + random.normal(size=(count, 1))).ravel()}
    return pd.DataFrame(columns | {"y": wear.ravel()})


def test_runs_have_their_age_and_drift_in_every_form(tmp_path):
    frame = runs(40)
    model = elman.train("regress", frame[:1200], id="unit", ensemble=2, **QUICK | {"steps": 80, "batch": 8})
    figures = model.evaluate(frame[1200:])
    assert max(figures["scaled_mse"], figures["baseline"]["scaled_mse"]) < 0.5
    wanted, x = model.predict(frame), frame[["sensor"]].to_numpy(np.float32)[40:80]
    assert wanted.unit.equals(frame.unit)
    for found in (model.stream().feed(x), run_onnx(model, x, tmp_path), run_c(model, x, tmp_path)):
        assert_allclose(found[:, 0], wanted.y[40:80], atol=1e-4)
    assert model.training["valid_loss"] == pytest.approx(model.training["figures"]["scaled_mse"], rel=0.05)


def test_the_drift_is_from_the_first_rows_and_series_on_one_calendar_have_none():
    x = np.array([1.0, 3, 8, 2, 5], np.float32)
    found = Features(np.zeros(1, "f4"), np.ones(1, "f4"), early=2, longest=4)(torch.tensor(x)[None, :, None])[
        0
    ]
    assert found[:, 1].tolist() == [0, 1, 6, 0, 3]
    assert np.sign(np.diff(found[:, 2])).tolist() == [1, 1, 1, 0]
    frame, step = runs(12), np.tile(np.arange(40), 12)
    days = pd.Timestamp("2024-01-01") + pd.to_timedelta(step, "D")
    times = {4: [step + 1, days + pd.to_timedelta(frame.unit, "D")], 0: [days, step + 1980]}
    for early, each in times.items():
        for time in each:
            options = RegressOptions(id="unit", time="at", hidden=4)
            assert RegressModel.prepare(frame.assign(at=time), options, np.inf).regressor.early == early


def test_time_that_is_left_goes_to_more_networks():
    def members(deadline, **given):
        return RegressModel.prepare(tank(30), RegressOptions(target="level", **given), deadline).members

    assert [members(1e15), members(0), members(1e15, hidden=8), members(0, ensemble=3)] == [5, 1, 1, 3]


def test_predictions_are_drawn_over_the_true_values(model, tmp_path):
    for data, labels in ((tank(30), 2), (tank(30).drop(columns="level"), 1)):
        model.predict(data, plot=tmp_path / "level.svg")
        drawn = (tmp_path / "level.svg").read_text()
        assert drawn.count(">actual<") + drawn.count(">predicted<") == labels


def test_a_target_measured_now_and_then():
    frame = tank(400)
    frame.loc[(frame.index % 10 > 0) | (frame.index >= 300), "level"] = np.nan
    assert elman.train("regress", frame, target="level", **QUICK).training["figures"]["count"] == 3


def test_the_baseline_learns_nothing_from_the_gaps_of_one_target():
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(400, 2)), columns=["a", "b"])
    frame = frame.assign(y=frame.a, z=frame.b[::5], early=frame.b[:100])
    baseline = elman.train("regress", frame, target="y,z,early", **QUICK).training["figures"]["baseline"]
    assert baseline["targets"]["z"]["rmse"] < 0.01


def test_a_target_that_is_never_negative_is_never_predicted_so():
    x = np.random.default_rng(0).normal(size=300)
    frame = pd.DataFrame({"x": x, "flow": x.clip(-1, 1) + 1, "drift": x})
    wild = pd.DataFrame({"x": 30 * x})
    for targets in ("flow", "flow,drift"):
        model = elman.train("regress", frame, target=targets, inputs="x", **QUICK | {"steps": 60})
        predicted = model.predict(wild)
        assert predicted.flow.min() == 0 < predicted.flow.max()
        assert_allclose(model.stream().feed(wild), predicted, rtol=1e-5)
    assert np.corrcoef(model.predict(frame).drift, x)[0, 1] > 0.9
    assert predicted.drift.min() < 0


def test_arrays_train_as_their_table_does():
    X = np.random.default_rng(0).normal(size=(120, 2))
    table = pd.DataFrame({"a": X[:, 0], "b": X[:, 1], "y": X.sum(1)})
    expected = elman.train("regress", table, **QUICK).predict(table).y
    for inputs, y in ((X, X.sum(1)), (X.tolist(), X.sum(1, keepdims=True)), (table[["a", "b"]], table.y)):
        model = elman.train("regress", (inputs, y), **QUICK)
        assert_array_equal(model.predict(inputs).y, expected)
        assert model.evaluate((inputs, y))["validated_on"] == 12
    with pytest.raises(ElmanError, match="X has 120 rows, but y has 7"):
        elman.train("regress", (X, np.ones(7)), **QUICK)


def test_a_batch_of_series_with_a_target_for_each_step_or_for_each_series(caplog):
    X = np.random.default_rng(0).normal(size=(300, 6, 2))
    each_step = elman.train("regress", (X, X[..., 0]), **QUICK)
    predicted = each_step.predict(X[:2]).y.to_numpy().reshape(2, 6)
    assert_allclose(predicted, each_step.streams(2).feed(X[:2])[..., 0], rtol=1e-5)
    ragged = [one[: 3 + at % 4] for at, one in enumerate(X)]
    y = np.array([one[:, 0].sum() for one in ragged])
    model = elman.train("regress", (ragged[:250], y[:250]), **QUICK | {"steps": 150, "hidden": 16})
    rmse = np.sqrt(np.square(model.predict(ragged[250:]).y - y[250:]).mean())
    assert model.evaluate((ragged[250:], y[250:]))["rmse"] == pytest.approx(rmse, rel=1e-4)
    assert rmse < 0.4 * y.std()
    assert "empty cell" not in caplog.text
    assert "channels come first" not in caplog.text
    elman.train("regress", (X.reshape(60, 2, 30), y[:60]), **QUICK)
    assert "channels come first" in caplog.text


def test_a_short_time_budget_validates_on_fewer_rows():
    x = np.random.default_rng(0).normal(size=100_000)
    options = (RegressOptions(hidden=4, minutes=minutes, valid_fraction=0.6) for minutes in (0.3, 3))
    short, usual = (RegressModel.prepare((x, x), one, np.inf).scored.sum() for one in options)
    assert 4_000 < short < 6_000 < 40_000 < usual


def test_mistakes(model):
    with pytest.raises(ElmanError, match=r"--target.*'rain'"):
        elman.train("regress", tank(50), **QUICK)
    with pytest.raises(ElmanError, match=r"at least 10 rows.*has 4"):
        elman.train("regress", tank(4), target="level", **QUICK)
    with pytest.raises(ElmanError, match="elman train forecast"):
        elman.train("regress", tank(50)[["at", "level"]], target="level", **QUICK)
    with pytest.raises(ElmanError, match="needs the column 'rain'"):
        model.predict(tank(5).drop(columns="rain"))


def test_ridge_from_sums_is_scikit_learn_s():
    from sklearn.linear_model import Ridge

    random = np.random.default_rng(0)
    x = random.normal(size=(80, 20))
    y = x[:, :2] + 5 + 2 * random.normal(size=(80, 2))
    weights, error = fit_ridge([(x[:15], y[:15]), (x[15:40], y[15:40])], [(x[40:], y[40:])])
    tried = [Ridge(40 * 10.0**power).fit(x[:40], y[:40]).predict(x[40:]) for power in range(-5, 2)]
    best = min(tried, key=lambda predicted: np.square(predicted - y[40:]).mean())
    assert_allclose(apply_ridge(weights, x[40:]), best, atol=1e-5)
    assert error == pytest.approx(np.square(best - y[40:]).mean())


def test_a_file_of_format_1_gives_the_same_numbers():
    folder = Path(__file__).parent / "version1"
    predicted = elman.load(folder / "regress.elman").predict(folder / "series.csv")
    pd.testing.assert_frame_equal(
        predicted, pd.read_csv(folder / "regress.csv"), check_dtype=False, rtol=1e-4
    )


def test_duplicate_times_are_counted(caplog):
    elman.train("regress", tank(30).iloc[[*range(30), 4, 5]], target="level", **QUICK)
    assert "Kept 2 rows with a duplicate time, as at the DataFrame, row 31" in caplog.text
