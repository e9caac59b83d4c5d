import io
import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import elman
from elman.cells import BUILT_IN
from elman.errors import ElmanError
from elman.tasks.forecast.options import ForecastOptions
from elman.tasks.forecast.traits import find_season

QUICK = {"steps": 3, "hidden": 8, "threads": 1, "progress": False}


def daily(rows, seed=0):
    """A week's pattern, a promotion worth 8 that is known ahead, and noise of deviation 1."""
    random = np.random.default_rng(seed)
    promotion = random.random(rows) < 0.3
    sold = (
        100
        + np.array([0, 2, 4, 9, 3, -6, -12])[np.arange(rows) % 7]
        + 8 * promotion
        + random.normal(size=rows)
    )
    return pd.DataFrame(
        {
            "day": pd.date_range("2015-01-05", periods=rows),
            "sold": sold,
            "offer": np.where(promotion, "yes", "no"),
        }
    )


@pytest.fixture(scope="module")
def shop():
    options = {"horizon": 3, "known": "offer", "quantiles": [0.1, 0.9], "window": 28}
    return elman.train("forecast", daily(3000)[:2400], **options, **QUICK | {"steps": 300, "hidden": 16})


@pytest.fixture(scope="module")
def gappy():
    frame = daily(80).assign(rain=np.sin(np.arange(80)), late=np.arange(80.0) % 5)
    frame.loc[[0, 30, 31, 70], "sold"] = frame.loc[[0, 1, 50], "rain"] = frame.loc[:8, "late"] = np.nan
    return frame, elman.train("forecast", frame, horizon=4, target="sold,late", quantiles="0.2,0.8", **QUICK)


def test_it_comes_near_the_noise_and_its_intervals_hold(shop):
    figures = shop.evaluate(daily(3000))
    assert figures["count"] == 600 - 2
    assert 0.75 < figures["mae"] < 1.15  # the noise alone gives 0.8
    assert figures["quantiles"] == pytest.approx({"0.1": 0.1, "0.5": 0.5, "0.9": 0.9}, abs=0.08)
    facts = shop.info()
    assert (facts["season"], facts["frequency"], facts["quantiles"]) == (7, "day", [0.1, 0.9])


def test_the_backtest_is_what_predict_gives_from_each_row(shop):
    frame = daily(3000)[:2406]
    errors, naive = [], []
    for origin in range(2400, 2404):
        known = frame[: origin + 3].assign(sold=frame.sold[:origin])
        forecast = shop.predict(known)
        assert_array_equal(forecast.day, frame.day[origin : origin + 3])
        errors += [*(forecast.sold - frame.sold.to_numpy()[origin : origin + 3])]
        naive += [*frame.sold.diff(7)[origin : origin + 3]]
    figures = shop.evaluate(frame)
    baselines = {one["name"]: one for one in (figures["baseline"], *figures["other_baselines"])}
    assert figures["mae"] == pytest.approx(np.abs(errors).mean(), rel=1e-4)
    assert figures["scaled_mse"] == pytest.approx(
        np.square(errors).mean() / frame.sold[:2160].var(ddof=0), rel=1e-3
    )
    assert baselines["seasonal naive"]["mae"] == pytest.approx(np.abs(naive).mean(), rel=1e-4)
    assert baselines["ridge"]["mae"] < baselines["seasonal naive"]["mae"]


def test_rows_that_training_saw_are_not_scored_as_new(shop, caplog):
    assert shop.evaluate(daily(3000)[:2400])["count"] == 240 - 2
    assert "they were its validation data" in caplog.text
    assert shop.evaluate(daily(2400, seed=1))["count"] == 2400 - 28 - 2  # another shop, on the same days


def test_the_known_future_is_asked_for_and_used(shop):
    with pytest.raises(ElmanError, match=r"needs 'offer' for the 3 rows.*has it for 0"):
        shop.predict(daily(100))
    with pytest.raises(ElmanError, match="needs the column 'offer'"):
        shop.predict(daily(100)[["day", "sold"]])
    rows = daily(100)
    with_offer, without = (
        shop.stream().feed(rows, ahead=offers)[-1] for offers in (["no", "yes", "no"], ["no"] * 3)
    )
    assert_allclose((with_offer - without)[:, 0], [0, 8, 0], atol=2)


def test_a_stream_gives_what_predict_would(gappy):
    frame, model = gappy
    stream = model.stream()
    fed = model.stream().feed(frame)
    for at, row in enumerate(frame.to_dict("records")):
        if at == 40:
            stream, state = model.stream(), json.dumps(stream.state, default=np.ndarray.tolist)
            stream.state = json.loads(state)
            stream.copy().step([1e6, 0, "yes", 0])
        assert_allclose(stream.step(row), fed[at], rtol=1e-5, atol=1e-5)
    for rows in (2, 11, 31, 80):
        assert_allclose(model.predict(frame[:rows])[stream.outputs], fed[rows - 1], rtol=1e-4, atol=1e-4)
    assert (fed[..., 1] <= fed[..., 0]).all()
    assert (fed[..., 0] <= fed[..., 2]).all()
    with pytest.raises(ElmanError, match="needs the column 'late'"):
        stream.step({"sold": 1})


def test_a_series_that_grows_is_followed_into_any_units():
    frame = daily(80).assign(sold=lambda rows: rows.sold * np.linspace(1, 9, 80))
    model = elman.train("forecast", frame, horizon=4, **QUICK)
    assert_allclose(
        model.predict(frame.assign(sold=frame.sold * 1e9)).sold / 1e9, model.predict(frame).sold, rtol=1e-4
    )
    frame = daily(80).assign(sold=lambda rows: rows.sold + 20 * np.arange(80))
    model = elman.train("forecast", frame, horizon=4, **QUICK)
    moved = model.predict(frame.assign(sold=frame.sold * 1e3 + 1e9))
    assert_allclose((moved.sold - 1e9) / 1e3, model.predict(frame).sold, atol=1e-2)


def test_held_out_rows_reach_no_scaler_category_or_weight():
    frame = daily(100)
    altered = frame.copy()
    altered.loc[90:, "sold"], altered.loc[90:, "offer"] = frame.sold[90:] + 3, "new"
    one, other = (
        elman.train("forecast", rows, horizon=2, **QUICK | {"steps": 1}) for rows in (frame, altered)
    )
    assert_array_equal(one.predict(frame), other.predict(frame))
    assert other.bundle.settings["columns"]["categories"] == {"offer": ["no", "yes"]}


def test_an_empty_cell_and_an_absent_day(caplog):
    text = "date,units\n2024-04-01,7\n2024-04-02,\n2024-04-04,9\n"
    text += "".join(f"2024-04-{day:02},{day % 4}\n" for day in range(5, 25))
    model = elman.train("forecast", io.StringIO(text), horizon=1, **QUICK)
    assert "1 empty cell (in 'units') and 1 absent day" in caplog.text
    forecast = model.predict(io.StringIO(text))
    from_the_past = text.replace("02,\n", "02,7\n2024-04-03,7\n")
    short, filled = (model.predict(io.StringIO(t[: t.index("2024-04-05")])) for t in (text, from_the_past))
    assert_array_equal(short, filled)
    assert np.isfinite([*forecast.units, *short.units]).all()
    counts = [
        model.evaluate(io.StringIO(t.replace("2024", "2025")[: t.index("2024-04-06")]))["count"]
        for t in (text, from_the_past)
    ]
    assert counts == [2, 3]


def test_a_missing_target_is_left_out_of_the_loss():
    values = np.tile([0.0, 5.0], 300)
    values[np.random.default_rng(0).random(600) < 0.1] = np.nan
    job = elman.ForecastModel.prepare(
        values, ForecastOptions(horizon=4, hidden=8, steps=1, dropout=0), np.inf
    )
    origin = np.flatnonzero(np.isnan(values[50:]))[:1] + 50
    job.split.origins = origin
    before = job.loss(0, None)[0].item()
    job.split.train.rows.targets[origin] = 1e6
    assert job.loss(0, None)[0].item() == before
    job.split.train.actual[origin] = 1e6
    assert job.loss(0, None)[0].item() > 1000


def test_a_flipped_window_is_the_negated_table_s_and_its_flag_stays_out_of_the_model():
    frame = daily(200).drop(columns="offer")
    options = ForecastOptions(horizon=4, target="sold", hidden=8, dropout=0)
    job, negated = (
        elman.ForecastModel.prepare(rows, options, np.inf) for rows in (frame, frame.set_index("day") * -1)
    )
    assert job.flips
    assert not elman.ForecastModel.prepare(daily(200), options, np.inf).flips
    assert job.validate() == pytest.approx(
        job.bundle().settings["training"]["figures"]["scaled_mae"], rel=1e-4
    )

    def loss(job, flipped):
        flipped = np.full(50, flipped)
        split = job.split
        windows = split.train.windows(job.geometry, split.origins[:50], np.zeros(50, np.int64))
        return job._total_loss(split.train, windows, split.train_scales, flipped).item()

    negated.network = job.network
    job.network.head.weight.data += 0.1  # which starts at zero
    assert loss(job, True) != pytest.approx(loss(negated, False), rel=1e-5)
    job.network.entry.weight.data[:, -1] = 0
    assert loss(job, True) == pytest.approx(loss(negated, False), rel=1e-5)


def test_series_too_short_to_train_on_are_named(caplog):
    frame = pd.concat(
        daily(rows).assign(shop=name) for name, rows in {"big": 200, "=small": 5, "tiny": 1}.items()
    )
    model = elman.train("forecast", frame, horizon=6, id="shop", **QUICK)
    assert "Skipped '=small' (5 rows), 'tiny' (1 row): with --horizon 6, a series needs 8 rows" in caplog.text
    forecast = model.predict(frame.replace({"tiny": "unseen"}))
    assert forecast.shop.tolist() == ["big"] * 6 + ["=small"] * 6 + ["unseen"] * 6
    assert forecast.day[12] == pd.Timestamp("2015-01-06")
    assert np.isfinite(forecast.sold).all()


def test_a_validation_table_goes_on_from_training_and_overlap_is_left_out(caplog):
    frame = daily(200)
    after, overlapping = (
        elman.train("forecast", frame[:150], valid=frame[first:], horizon=5, **QUICK).training
        for first in (150, 100)
    )
    assert after["figures"]["count"] == overlapping["figures"]["count"] == 46
    assert after["figures"]["mae"] == pytest.approx(overlapping["figures"]["mae"], rel=1e-3)
    assert "overlaps the training data in 50 rows" in caplog.text


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "--horizon"),
        ({"horizon": 20}, "at least 42 rows, but the table has 30"),
        ({"horizon": 12, "folds": 2}, "Fold 1 of 2 has only the first 23 rows.*at least 26"),
        ({"horizon": 2, "valid": daily(30)}, "rows after those of training, but has 0"),
        ({"horizon": 2, "quantiles": "10,90"}, "between 0 and 1"),
        ({"horizon": 2, "target": "offer"}, "row 1: the column 'offer' holds"),
        ({"horizon": 2, "target": "sales"}, "--target needs the column 'sales'"),
    ],
)
def test_mistakes(options, message):
    with pytest.raises(ElmanError, match=message):
        elman.train("forecast", daily(30), **options, **QUICK)


def test_folds_go_forward_in_time():
    frame = daily(200)
    folds = elman.train("forecast", frame, horizon=2, folds=2, **QUICK | {"steps": 1}).training["folds"]
    first = elman.train("forecast", frame[:150], horizon=2, valid_fraction=1 / 3, **QUICK).training["figures"]
    last = elman.train("forecast", frame, horizon=2, valid_fraction=1 / 4, **QUICK).training["figures"]
    assert (folds["count"], len(folds["each"])) == (2 * 49, 2)
    assert folds["baseline"]["mae"] == pytest.approx((first["baseline"]["mae"] + last["baseline"]["mae"]) / 2)


def test_coverage_is_given_only_on_rows_that_did_not_fit_the_intervals(shop):
    assert "quantiles" not in shop.training["figures"]
    for rows in (300, 2400):  # training rows, and then validation rows
        assert "quantiles" not in shop.evaluate(daily(3000)[:rows])
    assert "quantiles" in shop.evaluate(daily(3000)[:2420])


def test_a_target_is_forecast_negative_only_if_it_has_been_so():
    random = np.random.default_rng(0)
    sold = np.where(random.random(200) < 2 / 7, random.integers(20, 60, 200), random.integers(0, 2, 200))
    frame = pd.DataFrame({"sold": sold, "net": np.where(np.arange(200) == 3, -1, sold)})
    model = elman.train("forecast", frame, horizon=7, window=14, quantiles="0.1,0.9", **QUICK)
    later = frame[100:]  # in which neither is negative
    fed = model.stream().feed(later)
    assert fed[..., :3].min() == 0 > fed[..., 3:].min()
    at = fed[..., 1].min(1).argmin() + 1
    assert model.predict(later[:at])["sold_q0.1"].min() == 0
    figures = model.evaluate(frame.assign(sold=sold[::-1], net=np.nan))
    assert (
        figures["quantiles"]["0.1"] >= (sold[::-1][14:] == 0).mean() - 0.02
    )  # no bound is below an outcome of 0

    refunded = later.assign(sold=later.sold.mask(later.index == 100, -1))
    streams, restored = model.streams(2), model.streams(2)
    streams.read([later[:50], refunded[:50]])  # by when the refund has left the window
    restored.state = json.loads(json.dumps(streams.state, default=np.ndarray.tolist))
    kept, freed = restored.feed([later[50:]] * 2)
    assert kept[..., :3].min() == 0 > freed[..., :3].min()
    assert_allclose(model.predict(refunded)[streams.outputs], freed[-1], atol=1e-3)


def test_a_constant_series_stays_constant():
    model = elman.train("forecast", [4.5] * 30, horizon=2, **QUICK)
    assert model.predict([4.5] * 9).to_dict("list") == {"step": [1, 2], "1": [4.5, 4.5]}


def test_seasons():
    random, time = np.random.default_rng(0), np.arange(3000)
    noise = random.normal(size=3000)
    assert find_season([np.sin(time * 2 * np.pi / 37) + 0.3 * noise + time / 500], []) == 37
    assert find_season([np.sin(time * 2 * np.pi / 365) + 0.7 * noise], [7, 365]) == 365
    assert find_season([(time % 7 == 5) * 3 + noise.cumsum()], [7, 365]) == 7
    assert find_season([noise], [24, 168]) == 1
    assert [find_season([random.normal(size=500).cumsum()], [12]) for _ in range(20)] == [1] * 20


def test_a_cell_of_one_s_own():
    from elman.ops import tanh, vector

    @elman.cell
    def leaky(x, h):
        return tanh(x + vector("keep", 0.5) * h)

    assert "leaky" not in BUILT_IN
    model = elman.train("forecast", daily(40), horizon=2, cell=leaky, layers=2, **QUICK)
    assert (model.info()["cell"], len(model.predict(daily(40)))) == ("leaky", 2)


def test_a_file_of_format_1_gives_the_same_forecast():
    folder = Path(__file__).parent / "version1"
    forecast = elman.load(folder / "forecast.elman").predict(folder / "series.csv")
    expected = pd.read_csv(folder / "forecast.csv", parse_dates=["day"])
    pd.testing.assert_frame_equal(forecast, expected, check_dtype=False, rtol=1e-4)


def test_ids_come_back_in_their_type():
    frame = pd.DataFrame({"store": np.repeat([7, 12], 80), "sold": np.random.default_rng(0).random(160)})
    model = elman.train(
        "forecast", frame, id="store", horizon=2, steps=1, hidden=4, threads=1, progress=False
    )
    assert model.predict(frame)["store"].tolist() == [7, 7, 12, 12]
    assert set(model.backtest(frame)["id"]) == {7, 12}
