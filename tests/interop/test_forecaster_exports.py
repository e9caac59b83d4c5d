import ctypes
from pathlib import Path

import numpy as np
import onnxruntime
import pandas as pd
import pytest
from c_models import compile_in, pointer
from numpy.testing import assert_allclose

import elman

QUICK = {"steps": 8, "hidden": 8, "learning_rate": 0.02, "progress": False}
VERSION1 = Path(__file__).parents[1] / "tasks" / "version1"


def exported(model, folder):
    """ONNX and C, each as a function of the inputs by name."""
    model.export(folder / "net.onnx")
    model.export(folder / "net.c")
    compile_in(folder, "-O0", "-shared", "-fPIC", "net.c", "-o", "net.so")
    session, library = onnxruntime.InferenceSession(folder / "net.onnx"), ctypes.CDLL(str(folder / "net.so"))

    def both(x, **ahead):
        x, ahead = (
            np.array(x, np.float32, order="C"),
            {name: np.array(one, np.float32, order="C") for name, one in ahead.items()},
        )
        assert [one.name for one in session.get_inputs()] == ["x", *ahead]
        (y,) = session.run(["y"], {name: np.stack([one] * 2) for name, one in {"x": x, **ahead}.items()})
        state, from_c = np.zeros(10_000, np.float32), np.zeros_like(y[0])
        library.net_reset(pointer(state))
        library.net_read(pointer(state), pointer(x), len(x) - 1)
        library.net_step(pointer(state), pointer(x[-1]), *map(pointer, ahead.values()), pointer(from_c))
        return [*y, from_c]

    return both


def test_all_that_a_forecaster_can_read(tmp_path):
    random, days = np.random.default_rng(0), pd.date_range("2020-01-01", periods=300)
    lead = random.normal(size=303)
    frame = pd.DataFrame(
        {"day": days, "lead": lead[3:], "rain": random.random(300), "price": random.random(300)}
    )
    frame["sold"] = (20 + lead[:-3] + 9 * (days.day == 1)) * 1.01 ** np.arange(300)
    frame["follows"] = lead[:-3]
    frame.loc[[0, 1, 2, 280], "lead"] = frame.loc[[0, 285], "rain"] = np.nan
    options = {"target": "sold,lead,follows", "known": "price", "season": "7,56", "quantiles": "0.1,0.9"}
    model = elman.train("forecast", frame, horizon=3, point="mean", ensemble=2, **options, **QUICK)
    facts, stream = model.info(), model.stream()
    assert (facts["proportional"], facts["targets_see_one_another"], facts["calendar"]) == (
        ["sold"],
        True,
        ["week", "month"],
    )
    both = exported(model, tmp_path)
    for rows in (2, 20, 290):
        future, times = frame[rows : rows + 3], days[rows : rows + 3]
        expected = model.predict(pd.concat([frame[:rows], future[["day", "price"]]]))[stream.outputs]
        calendar = np.transpose(
            [times.hour, times.day_of_week, times.day, times.days_in_month, times.day_of_year]
        )
        streamed = model.stream().feed(frame[:rows], ahead=future.price)[-1]
        for y in (streamed, *both(frame[:rows][stream.inputs], known=future[["price"]], calendar=calendar)):
            assert_allclose(y, expected, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize(
    "series", [np.sin(np.arange(60.0)), np.arange(60) % 5 // 4 * 3], ids=["wave", "counts"]
)
def test_a_plain_one_takes_only_its_history(series, tmp_path):
    model = elman.train("forecast", series, horizon=1, **QUICK)
    both = exported(model, tmp_path)
    for history in (series, series[:1], np.zeros(40)):
        assert_allclose(both(history[:, None]), [model.predict(history)[["1"]]] * 3, atol=1e-4)


def test_one_of_format_1(tmp_path):
    model, frame = (
        elman.load(VERSION1 / "forecast.elman"),
        pd.read_csv(VERSION1 / "series.csv").query("shop == 'north'"),
    )
    x = np.transpose([frame.sold, frame.price, frame.sky == "rain", frame.sky == "sun"])
    expected = pd.read_csv(VERSION1 / "forecast.csv").query("shop == 'north'").iloc[:, 2:]
    assert_allclose(exported(model, tmp_path)(x), [expected] * 3, rtol=1e-4)
