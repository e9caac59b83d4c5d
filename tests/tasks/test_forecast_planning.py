"""Seasons, growth, sparse demand, backtests, refits and updates."""

import io
import json
from dataclasses import asdict

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.metrics import mean_pinball_loss

import elman
from elman.cli import main
from elman.errors import ElmanError
from elman.tasks.forecast.job import ForecastJob
from elman.tasks.forecast.options import ForecastOptions

QUICK = {"steps": 2, "hidden": 8, "threads": 1, "progress": False}


def days(sold, **more):
    return pd.DataFrame({"day": pd.date_range("2019-01-01", periods=len(sold)), "sold": sold, **more})


def geometry(frame, **options):
    options = ForecastOptions(**{"horizon": 7, "hidden": 8, "steps": 1} | options)
    return elman.ForecastModel.prepare(frame, options, np.inf).geometry


def shops(rows):
    """Two shops whose sales double on the first of the month, and rise with an offer."""
    random, parts = np.random.default_rng(0), []
    for name, size in (("north", 10), ("south", 300)):
        frame = days(np.zeros(400), shop=name, offer=(random.random(400) < 0.2) * 1, region=name[0])
        pattern = (
            (1 + 0.3 * (frame.day.dt.day_of_week > 4))
            * (1 + (frame.day.dt.day == 1))
            * (1 + 0.2 * frame.offer)
        )
        parts.append(frame.assign(sold=size * pattern * random.lognormal(0, 0.03, 400))[:rows])
    return pd.concat(parts, ignore_index=True)


@pytest.fixture(scope="module")
def chain():
    options = {"horizon": 3, "known": "offer", "static": "region", "id": "shop", "quantiles": "0.1,0.9"}
    return elman.train("forecast", shops(360), **options, window=21, **QUICK | {"steps": 150})


def test_what_is_found_in_the_data():
    random, time = np.random.default_rng(0), np.arange(1200)
    week, noise = 5.0 * (time % 7 > 4), random.normal(size=1200)
    plain = geometry(days(50 + week + noise))
    assert (plain.seasons, plain.calendar, plain.proportional, plain.mean) == ([7], [], [False], False)
    yearly = geometry(days(week + noise + 4 * np.sin(time * 2 * np.pi / 365.25)))
    assert (yearly.seasons, yearly.periods, yearly.calendar) == ([7, 365], [7, 364], ["week", "year"])
    assert geometry(np.sin(time * np.pi / 12) * (1 + (time // 24 % 7 > 4)) + 0.1 * noise).seasons == [24, 168]
    assert geometry(days(noise), season="365,7").seasons == [7, 365]
    assert geometry(pd.DataFrame({"a": noise[7:], "b": noise[:-7]})).peers
    assert not geometry(pd.DataFrame({"a": noise[:600], "b": noise[600:]})).peers


def test_growth_and_its_swings_are_carried_on():
    time = np.arange(132)
    truth = 100 * 1.02**time * (1 + 0.3 * np.sin(time * np.pi / 6))
    seen = truth[:120] * np.random.default_rng(0).lognormal(0, 0.01, 120)
    model = elman.train("forecast", seen, horizon=12, learning_rate=1e-4, **QUICK)
    assert_allclose(model.predict(seen)["1"], truth[120:], rtol=0.04)


def test_the_calendar_is_read_by_predict_and_by_streams(chain, caplog, monkeypatch, capsys, tmp_path):
    assert chain.info()["calendar"] == ["week", "month"]
    rows = shops(400).query("shop == 'south'")[:367]  # up to 2 January
    planned = rows.assign(sold=rows.sold[:-3])
    forecast = chain.predict(planned)[chain.stream().outputs]
    assert forecast.sold[1] > 1.4 * max(forecast.sold[0], forecast.sold[2])
    stream, ahead = chain.stream(), rows.offer[-3:].tolist()
    stream.read(rows[:-5])
    stream.state = json.loads(json.dumps(stream.state, default=np.ndarray.tolist))
    stream.step(rows.iloc[-5].to_dict(), ahead)
    assert_allclose(stream.step(rows.iloc[-4][stream.inputs].tolist(), ahead), forecast, rtol=1e-4)
    assert_allclose(chain.stream().feed(planned)[-1], forecast, rtol=1e-4)
    watcher = chain.watcher()
    answers = [watcher.answer(line, 1) for line in planned[-26:].to_csv(index=False).splitlines()]
    assert_allclose(pd.DataFrame(answers[-1]["output"]), forecast, rtol=1e-4)
    assert "reads the calendar" not in caplog.text
    assert np.isfinite(chain.stream().feed(planned.drop(columns="day")[-9:])).all()
    assert "reads the calendar" in caplog.text


def test_a_short_history_widens_the_intervals(chain):
    rows = shops(400).query("shop == 'south'")[340:380].assign(offer=0)
    first, last = chain.stream().feed(rows, ahead=[0] * 3)[[0, -1]]
    assert (first[:, 2] - first[:, 1] > 2 * (last[:, 2] - last[:, 1])).all()


def test_a_backtest_is_what_predict_said_and_eval_scores_it(chain):
    frame = shops(372)
    rows, figures = chain.backtest(frame, every=1), chain.evaluate(frame)
    assert list(rows) == ["id", "cutoff", "time", "target", "step", "actual", "forecast", "q0.1", "q0.9"]
    assert (len(rows), len(chain.backtest(frame))) == (2 * 10 * 3, 2 * 4 * 3)
    for cutoff in rows.cutoff.unique()[::4]:
        said = chain.predict(frame.assign(sold=frame.sold.where(frame.day <= cutoff)))
        own = rows[rows.cutoff == cutoff]
        assert_array_equal(own[["id", "time"]], said[["shop", "day"]])
        assert_allclose(own[["forecast", "q0.1", "q0.9"]], said.iloc[:, 2:], rtol=1e-5)
    sold = frame.set_index(["shop", "day"]).sold
    assert_array_equal(rows.actual, sold[list(zip(rows.id, rows.time, strict=True))])
    errors = (rows.forecast - rows.actual).abs()
    naive = [
        sold[shop][:cutoff].diff(7).abs().mean() for shop, cutoff in zip(rows.id, rows.cutoff, strict=True)
    ]
    terms = pd.DataFrame({"mase": errors / naive, "smape": 200 * errors / (rows.forecast + rows.actual)})
    terms["coverage"] = rows.actual.between(rows["q0.1"], rows["q0.9"])
    for name in terms:
        assert figures["by_series"]["south"][name] == pytest.approx(
            terms[name][rows.id == "south"].mean(), 1e-3
        )
        assert figures["by_step"]["2"][name] == pytest.approx(terms[name][rows.step == 2].mean(), 1e-3)
    columns = {0.1: "q0.1", 0.5: "forecast", 0.9: "q0.9"}
    pinball = np.mean(
        [mean_pinball_loss(rows.actual, rows[name], alpha=level) for level, name in columns.items()]
    )
    assert (figures["mase"], figures["quantile_loss"]) == pytest.approx((terms.mase.mean(), pinball), 1e-3)
    others = {one["name"]: one["mase"] for one in (figures["baseline"], *figures["other_baselines"])}
    assert others["boosting"] < others["seasonal naive"]


def test_the_commands_and_their_plots(chain, tmp_path, capsys, monkeypatch):
    chain.save(model := tmp_path / "chain.elman")
    shops(372).to_csv(data := tmp_path / "shops.csv", index=False)

    def run(*line):
        with pytest.raises(SystemExit) as ended:
            main([*map(str, line)])
        return ended.value.code, *capsys.readouterr()

    status, out, _ = run(
        "backtest", model, data, "--every", 5, "--plot", tmp_path / "a.svg", "--series", "south"
    )
    assert (status, pd.read_csv(io.StringIO(out)).cutoff.unique().tolist()) == (
        0,
        ["2019-12-26", "2019-12-31"],
    )
    drawn = (tmp_path / "a.svg").read_text()
    assert ("south" in drawn, "north" in drawn, "offer" in drawn) == (True, False, True)
    assert (
        "but the data has 'north', 'south'"
        in run("backtest", model, data, "--plot", tmp_path / "a.svg", "--series", "east")[2]
    )
    assert run("backtest", model, data, "-o", data)[0] == 2
    assert all(
        word in run("eval", model, data)[1] for word in ("mase", "smape", "quantile_loss", "step", "south")
    )
    assert b"south" not in model.read_bytes()


def test_sparse_demand_is_forecast_by_its_mean():
    sold = np.random.default_rng(0).poisson(0.5, 700)
    frame = days(sold)[: np.flatnonzero(sold)[-1] + 1][np.flatnonzero(sold)[0] :]
    options = {"horizon": 7, **QUICK, "steps": 30}
    model, listed = elman.train("forecast", frame, **options), frame[frame.sold > 0]
    assert model.predict(frame).sold.mean() == pytest.approx(0.5, abs=0.15)
    assert not geometry(frame, point="median").mean
    with pytest.raises(ElmanError, match="--absent zero"):
        elman.train("forecast", listed, **options)
    assert not geometry(listed, absent="missing").mean
    filled = elman.train("forecast", listed, absent="zero", **options)
    pd.testing.assert_frame_equal(filled.predict(listed), model.predict(frame))
    watcher = filled.watcher()
    answers = [watcher.answer(line, 1) for line in listed[-20:].to_csv(index=False).splitlines()]
    assert_allclose(answers[-1]["output"]["sold"], filled.predict(listed[-20:]).sold, rtol=1e-4)


@pytest.mark.parametrize(
    ("frequency", "rows", "field", "busy", "part"),
    [
        ("h", 500, "hour", range(9, 17), "day"),
        ("D", 400, "day_of_week", [5, 6], "week"),
        ("MS", 72, "month", [11, 12], "year"),
    ],
)
def test_a_cycle_that_noise_hides_in_each_series_is_read_from_the_calendar(
    frequency, rows, field, busy, part
):
    random, times = np.random.default_rng(0), pd.date_range("2019-01-01", periods=rows, freq=frequency)

    def sales(lift):
        sold = random.poisson(0.5 * (1 + lift * getattr(times, field).isin(busy)), (100, rows))
        return pd.DataFrame(
            {"item": np.arange(100).repeat(rows), "time": np.tile(times, 100), "sold": sold.ravel()}
        )

    lifted = geometry(frame := sales(0.5), id="item")
    assert (lifted.seasons, lifted.calendar) == ([1], [part])
    assert geometry(frame, id="item", season=1).calendar == geometry(sales(0), id="item").calendar == []


def test_an_item_that_stopped_selling_is_forecast_from_the_table_s_end():
    frame = pd.concat([days([2] * 90, item="a")[::9], days([1] * 90, item="b")[5:40:4]])
    model = elman.train("forecast", frame, horizon=2, id="item", absent="zero", **QUICK)
    assert model.predict(frame).day.astype(str).tolist() == ["2019-03-24", "2019-03-25"] * 2


def test_static_columns_tell_new_series_apart():
    random = np.random.default_rng(0)

    def item(number, rows):
        rise = (1, -1)[number % 2] * np.arange(rows)
        return days(rise + random.normal(0, 0.1, rows), item=f"i{number}", kind="ab"[number % 2])

    frame = pd.concat(item(number, 12) for number in range(40))
    options = {"horizon": 2, "id": "item", "window": 2, "static": "kind", **QUICK, "steps": 120}
    forecast = elman.train("forecast", frame, **options).predict(
        pd.concat([item(100, 1), item(101, 1)]).assign(sold=5.0)
    )
    assert forecast.sold[1] > 5 > forecast.sold[3]
    with pytest.raises(ElmanError, match="'kind' changes within"):
        elman.train("forecast", frame.assign(kind=[*"ab"] * 240), **options)


def test_a_refit_learns_the_validation_rows_says_so_and_resumes(tmp_path, monkeypatch):
    frame, options = days(np.random.default_rng(0).normal(size=200)), {"horizon": 2, **QUICK, "steps": 15}
    plain, refitted = (elman.train("forecast", frame, refit=refit, **options) for refit in (False, True))
    assert refitted.training["figures"] == plain.training["figures"]
    assert not np.allclose(refitted.predict(frame).sold, plain.predict(frame).sold)
    figures = refitted.evaluate(frame)
    assert figures["trained_on"] == figures["count"]

    loss, path = ForecastJob.loss, tmp_path / "m.elman"

    def failing(job, step, state):
        if job.validated and step == 2:
            raise OSError("power cut")
        return loss(job, step, state)

    with monkeypatch.context() as patch:
        patch.setattr(ForecastJob, "loss", failing)
        patch.setattr("elman.training.files.Recorder.checkpoint_is_due", lambda recorder: True)
        with pytest.raises(OSError, match="power cut"):
            elman.train("forecast", frame, refit=True, output=path, **options)
    resumed = elman.train("forecast", frame, refit=True, output=path, resume=True, **options)
    assert_allclose(resumed.predict(frame).sold, refitted.predict(frame).sold, rtol=1e-4)


def test_init_goes_on_from_a_model_and_remembers_what_it_saw(chain, tmp_path):
    chain.save(path := tmp_path / "chain.elman")
    frame, quiet = shops(400), {"init": path, "progress": False}
    later = frame[frame.day > "2019-10-01"]
    still = elman.train("forecast", later, steps=1, learning_rate=1e-9, **quiet)
    planned = frame.assign(sold=frame.sold.where(frame.day < "2020-01-30"))
    assert_allclose(still.predict(planned).sold, chain.predict(planned).sold, rtol=1e-4)
    assert still.evaluate(shops(200))["trained_on"] > 0
    changed = later.assign(sold=later.sold * (1 + later.offer))
    before, after = (
        elman.train("forecast", changed, steps=steps, **quiet).training["valid_loss"] for steps in (1, 40)
    )
    assert after < 0.8 * before
    with pytest.raises(ElmanError, match="keeps the model's --horizon, which is 3"):
        elman.train("forecast", later, horizon=5, **quiet)


@pytest.mark.parametrize("proportional", [False, True])
def test_series_show_between_them_whether_they_swing_in_proportion(proportional):
    noise = np.random.default_rng(0).normal(size=(6, 40))
    sizes = 100 * 2 ** np.arange(6)
    frame = pd.concat(
        days(n + (0.01 * n if proportional else 1) * row, item=f"i{n}")
        for n, row in zip(sizes, noise, strict=True)
    )
    assert json.loads(json.dumps(asdict(geometry(frame, id="item"))))["proportional"] == [proportional]
