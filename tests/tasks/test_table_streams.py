"""Streams of forecast and regress models: known columns, many series, and lines as spreadsheets save them."""

import io
import json
import pickle
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import elman
from elman.data.tables import BadRow
from elman.errors import ElmanError
from elman.runtime.watching import resume_from, save_progress
from elman.tasks import as_model

QUICK = {"steps": 2, "hidden": 8, "threads": 1, "progress": False}
KNOWN = {"target": "sold", "known": "price,holiday", "horizon": 3}
FOLDER = Path(__file__).parent / "version1"
LINES = (FOLDER / "series.csv").read_text().splitlines(keepends=True)


def watcher(model, **options):
    return model.watcher(**options)


def answers(watcher, lines):
    return [answer for number, line in enumerate(lines, 1) if (answer := watcher.answer(line, number))]


def csv(frame):
    return frame.to_csv(index=False).splitlines(keepends=True)


@pytest.fixture(scope="module")
def shop():
    random = np.random.default_rng(0)
    frame = pd.DataFrame(random.normal(size=(60, 3)).round(2), columns=["sold", "rain", "price"])
    frame.insert(0, "day", pd.date_range("2024-01-01", periods=60))
    frame["holiday"] = np.where(np.arange(60) % 9 == 2, "fair", None)
    return frame, elman.train("forecast", frame, **KNOWN, **QUICK)


def up_to(frame, rows):
    """A file to predict on: so much history, and the three rows that follow without their targets."""
    return frame[: rows + 3].assign(sold=frame.sold[:rows])


@pytest.mark.parametrize("dated", [True, False])
def test_the_file_that_predict_takes_ends_in_the_same_forecast(shop, dated, caplog):
    frame, model = shop
    given = up_to(frame, 30)
    if dated:
        given = given.drop(12)
        given.loc[[20, 21], "sold"] = np.nan
    else:
        given = given.drop(columns="day")
        model = elman.train("forecast", frame.drop(columns="day"), **KNOWN, **QUICK)
    streamed, expected = answers(watcher(model), csv(given)), model.predict(given)
    assert len(streamed) == len(given)
    assert [answer["output"] for answer in streamed[:-1]] == [None] * (len(given) - 1)
    assert caplog.text.count("The output is null until 'price', 'holiday'") == 1
    assert_allclose(streamed[-1]["output"]["sold"], expected.sold, atol=1e-4)
    assert streamed[-1].get("times") == (expected.day.astype(str).tolist() if dated else None)
    if not dated:
        assert_allclose(model.stream().feed(given)[-1, :, 0], expected.sold, atol=1e-4)


def test_a_plan_sent_first_gives_a_forecast_after_each_row_and_can_be_revised(shop, tmp_path):
    frame, model = shop
    first = watcher(model)
    answers(first, csv(frame[["day", "price", "holiday"]]))
    save_progress(tmp_path / "state", first.progress)
    resume_from(tmp_path / "state", later := watcher(model))
    rows = frame[["day", "sold", "rain"]].astype({"day": str}).to_dict("records")
    streamed = answers(later, map(json.dumps, rows[:20]))
    for count in (1, 12, 20):
        expected = model.predict(up_to(frame, count))
        assert_allclose(streamed[count - 1]["output"]["sold"], expected.sold, atol=1e-4)
        assert streamed[count - 1]["times"] == expected.day.astype(str).tolist()
    (revised,) = answers(later, ['{"day": "2024-01-22", "price": 9}'])
    dearer = frame.assign(price=frame.price.mask(frame.index == 21, 9))
    assert_allclose(revised["output"]["sold"], model.predict(up_to(dearer, 20)).sold, atol=1e-4)
    assert revised["times"] == streamed[-1]["times"]
    assert revised["output"] != streamed[-1]["output"]
    with pytest.raises(BadRow, match="at least one day after"):
        answers(later, ['{"day": "2024-01-02", "price": 9, "holiday": ""}'])
    usual = model.training["figures"]["next_row_rmse"]["sold"]
    miss = abs(frame.sold[20] - revised["output"]["sold"][0])
    assert answers(later, [json.dumps(rows[20])])[0]["surprise"] == pytest.approx(miss / usual, rel=1e-3)


def test_a_column_that_is_mostly_empty_is_not_filled_from_the_past(shop):
    frame, model = shop
    assert model.bundle.settings["columns"]["categories"] == {"holiday": ["", "fair"]}
    stream = model.stream()
    stream.read(frame[:30])
    ordinary, fair = (stream.forecast(frame[30:33].assign(holiday=name)) for name in (None, "fair"))
    assert frame.holiday[29] == "fair"
    assert not np.allclose(ordinary, fair)
    assert_allclose(ordinary[:, 0], model.predict(up_to(frame, 30)).sold, atol=1e-4)


@pytest.mark.parametrize("name", ["forecast", "regress"])
def test_many_streams_are_each_their_own(name):
    model = elman.load(FOLDER / f"{name}.elman")
    north, south = (rows for _, rows in pd.read_csv(FOLDER / "series.csv").groupby("shop"))
    alone = [model.stream().feed(rows) for rows in (north, south)]
    streams = model.streams(2)
    fed = streams.feed([north[:5], south[:2]])
    assert_allclose(fed[0], alone[0][:5], rtol=1e-5)
    assert_array_equal(fed[1, 2:], 0)
    with pytest.raises(ElmanError, match="'oops'"):
        streams.step([north.iloc[5], dict(south.iloc[2]) | {"price": "oops"}])
    streams.copy().reset()
    other = pickle.loads(pickle.dumps(model.streams(2)))
    other.state = streams.state
    assert_allclose(other.step(pd.concat([north[5:6], south[2:3]])), [alone[0][5], alone[1][2]], rtol=1e-5)
    assert None not in other.surprise
    streams.reset([0, 1])
    assert_allclose(streams.step([north.iloc[5], south.iloc[0]]), [alone[0][5], alone[1][0]], rtol=1e-5)
    for mistake in (
        lambda: streams.step([north.iloc[0]]),
        lambda: streams.reset(2),
        lambda: model.streams(0),
    ):
        with pytest.raises(ElmanError, match=r"Expected .*stream"):
            mistake()


def test_each_stream_of_a_batch_has_its_own_known_future(shop):
    frame, model = shop
    streams, sizes = model.streams(3), (30, 1, 12)
    fed = streams.feed([up_to(frame, rows) for rows in sizes])
    stepped = streams.step(frame.iloc[list(sizes)], ahead=[frame[rows + 1 : rows + 4] for rows in sizes])
    for at, rows in enumerate(sizes):
        assert_allclose(fed[at, rows - 1, :, 0], model.predict(up_to(frame, rows)).sold, atol=1e-4)
        assert_allclose(stepped[at, :, 0], model.predict(up_to(frame, rows + 1)).sold, atol=1e-4)
    with pytest.raises(ElmanError, match="a table for each of 3 streams"):
        streams.forecast(ahead=frame[:3])


@pytest.mark.parametrize("name", ["forecast", "regress"])
def test_titles_and_totals_are_passed_over(name, caplog):
    model = elman.load(FOLDER / f"{name}.elman")
    saved = [
        "Sales report,,,,\n",
        "# Exported: 2024-02-01\n",
        "Where,,What,,\n",
        *LINES[:6],
        "Total,,99,9,\n",
    ]
    assert answers(watcher(model), saved) == answers(watcher(model), LINES[:6])
    assert "Line 10 is read as a summary" in caplog.text
    assert len(answers(watcher(model), [line.replace("north", "Total") for line in LINES[:6]])) == 5
    answers(watcher(model), [LINES[1].rsplit(",", 1)[0] + ",fog\n"])
    assert "'fog', unseen in training" in caplog.text
    with pytest.raises(ElmanError, match="needs 'price', but the header has") as caught:
        answers(watcher(model), [LINES[0].replace("price", "cost"), LINES[1]])
    assert not isinstance(caught.value, BadRow)


def test_dates_in_doubt_take_the_option_that_the_message_names():
    model, lines = elman.load(FOLDER / "forecast.elman"), [LINES[1].replace("2024-01-01", "02/01/2024")]
    with pytest.raises(BadRow, match="--date-format day-first"):
        answers(watcher(model), lines)
    assert answers(watcher(model, date_format="day-first"), lines)[0]["times"][0] == "2024-01-03"


def test_rows_without_a_header_are_read_as_predict_reads_them(shop):
    model = elman.train(
        "regress", shop[0][["rain", "price", "sold"]], target="sold", inputs="price,rain", **QUICK
    )
    lines = ["1.5,-2.5\n", "0.5,3.5\n"]
    streamed = answers(watcher(model), lines)
    assert streamed[0]["input"] == {"rain": 1.5, "price": -2.5}
    expected = model.predict(io.StringIO("".join(lines))).sold
    assert_allclose([answer["output"]["sold"] for answer in streamed], expected, rtol=1e-6)


@pytest.mark.parametrize("missing", [None, "-5,off"])
def test_rows_in_any_form_are_read_with_the_missing_codes_of_training(shop, missing):
    frame = shop[0][["rain", "price", "sold"]]
    model = elman.train("regress", frame, target="sold", missing=missing, **QUICK)
    coded = frame[:6].assign(rain=frame.rain.mask(frame.index == 3, -5 if missing else -999))
    expected = model.predict(frame[:6].assign(rain=frame.rain.mask(frame.index == 3)))
    values = coded[["rain", "price"]].to_numpy()
    written = values.astype(str).tolist()
    written[3][0] = "off" if missing else "-999"
    for rows in (coded, coded.to_dict("records"), values, values.tolist(), written):
        assert_allclose(model.stream().feed(rows), expected, rtol=1e-5)
        streams = model.streams(2)
        streams.feed([coded[:2], coded[:3]])
        assert_allclose(streams.step(rows[2:4]), expected[2:4], rtol=1e-5)
    assert values[3, 0] < -4  # the caller's array is left alone
    for bad in ([[1, np.inf]], [[1, [2, 3]]], [[1, 10**400]], np.ones((1, 3))):
        with pytest.raises(ElmanError, match="Expected a"):
            model.stream().feed(bad)


def test_a_data_frame_without_names_is_read_as_predict_reads_it():
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(30, 3)))
    model = elman.train("regress", frame, target=3, **QUICK)
    assert_allclose(model.stream().feed(frame), model.predict(frame), rtol=1e-6)
    assert_allclose(model.streams(1).step(frame[:1]), model.predict(frame)[:1], rtol=1e-6)


def test_a_header_of_numbers_names_the_columns_of_a_data_frame():
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(30, 4)))
    model = elman.train("regress", frame[[0, 1, 2]].rename(columns=str), target="2", **QUICK)
    assert_array_equal(model.stream().feed(frame), model.stream().feed(frame.rename(columns=str)))


def test_another_column_is_not_taken_for_an_absent_target(shop):
    frame = pd.DataFrame({"t": range(60), "rain": shop[0].rain, "T": shop[0].sold})
    stream = elman.train("regress", frame, target="T", time="t", **QUICK).stream()
    stream.step({"t": 60, "rain": 1})
    assert stream.surprise is None


def test_rows_to_skip_may_be_a_whole_float(shop):
    one, other = shop[1].stream(), shop[1].stream()
    for stream, count in ((one, 2), (other, pd.Timedelta("48h") / pd.Timedelta("24h"))):
        stream.read(shop[0])
        stream.skip(count)
    assert_array_equal(one.state["history"], other.state["history"])
    with pytest.raises(ElmanError, match="rows to skip"):
        one.skip(1.5)


def test_names_and_truth_values_may_be_in_any_case(shop):
    frame = shop[0][["sold", "rain"]].assign(wet=lambda rows: rows.rain > 0)
    model = elman.train("regress", frame, target="sold", **QUICK)
    usual, other = model.stream(), model.stream()
    expected = usual.step({"sold": 1, "rain": 2, "wet": True})
    assert_array_equal(other.step({"Sold": 1, "RAIN": 2, "wet": "true"}), expected)
    assert other.surprise == usual.surprise is not None


def test_a_stream_says_once_that_its_history_is_short_and_writes_midnight_as_a_time(shop, caplog):
    frame = shop[0][["sold"]].assign(at=pd.date_range("2024-01-01", periods=60, freq="h"))
    model = elman.train("forecast", frame, horizon=1, window=10, **QUICK)
    assert answers(watcher(model), csv(frame[:24]))[-1]["times"] == ["2024-01-02 00:00:00"]
    assert caplog.text.count("The model reads the last 10 rows") == 1
    with pytest.raises(ElmanError, match="rows to skip"):
        model.stream().skip(-1)


@pytest.mark.parametrize("cell", ["transformer", "feedforward"])
def test_a_baseline_backbone_streams_what_it_predicts(shop, cell):
    frame = shop[0].drop(columns="holiday")
    for task, options in (("regress", {"window": 4}), ("forecast", {"horizon": 2})):
        model = elman.train(task, frame, target="sold", cell=cell, **options, **QUICK)
        expected = model.predict(frame).sold[-2:]
        last = [answer["output"]["sold"] for answer in answers(watcher(model), csv(frame))[-2:]]
        assert_allclose(last if task == "regress" else last[-1], expected, atol=1e-4)


@pytest.mark.parametrize(
    ("name", "part", "change"),
    [
        ("forecast", "geometry", {"lookback": 10**12}),
        ("forecast", "geometry", {"segment": 0}),
        ("forecast", "geometry", {"levels": [0.2]}),
        ("forecast", "frequency", {"step": 0}),
        ("regress", "columns", {"inputs": ["price"]}),
        ("regress", "columns", {"targets": 7}),
    ],
)
def test_a_model_file_with_wrong_settings_is_refused(name, part, change):
    bundle = elman.load(FOLDER / f"{name}.elman").bundle
    model = as_model(replace(bundle, settings=bundle.settings | {part: bundle.settings[part] | change}))
    for use in (model.stream, lambda: model.evaluate(io.StringIO("".join(LINES)))):
        with pytest.raises(ElmanError, match=f"not a usable {name} model"):
            use()
