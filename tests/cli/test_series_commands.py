import io
import json
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest
from numpy.testing import assert_allclose

import elman
from elman.cli import main

FOLDER = Path(__file__).parents[1] / "tasks" / "version1"
SERIES, FORECAST, REGRESS = (FOLDER / name for name in ("series.csv", "forecast.elman", "regress.elman"))
LINES = SERIES.read_text().splitlines(keepends=True)


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)

    def run(*arguments, status=0, lines=()):
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO("".join(lines).encode())))
        with pytest.raises(SystemExit) as ended:
            main(list(map(str, arguments)))
        captured = capsys.readouterr()
        assert ended.value.code == status, captured.err
        return captured

    return run


def answers(captured):
    return [json.loads(line) for line in captured.out.splitlines()]


@pytest.mark.parametrize("task", [["forecast", "--horizon", 2], ["regress"]])
def test_train_says_what_it_read_and_that_the_baseline_wins(run, task):
    trained = run(
        "train", task[0], SERIES, *task[1:], "--target", "sold", "--steps", 1, "--hidden", 4, "--threads", 1
    )
    for said in (
        "Read 60 rows in 2 series",
        "a row each day",
        "id       'shop'",
        "baseline beats this model",
    ):
        assert said in trained.err
    assert "ridge" in trained.out
    figures = json.loads(run("eval", "series.elman", SERIES, "--json").out)
    assert f"{figures['mae']:.4f}" in trained.out
    assert f"{figures['baseline']['rmse']:.4f}" in run("eval", "series.elman", SERIES).out
    assert "sold" in run("info", "series.elman").out


@pytest.mark.parametrize("task", [["forecast", "--horizon", 2], ["regress"]])
def test_train_with_folds_says_what_it_read_first_and_ends_in_their_mean(run, task):
    quick = ["--steps", 1, "--hidden", 4, "--threads", 1, "--report", "run.html"]
    trained = run("train", task[0], SERIES, *task[1:], "--target", "sold", "--folds", 2, *quick)
    assert trained.err.index("Read 60 rows") < trained.err.index("Fold 1 of 2: ")
    assert "The mean of 2 folds" in trained.out


def test_predict_prints_csv_and_draws(run):
    Path("odd.csv").write_text("".join(LINES).replace("north", "=$north^$"))
    printed = run("predict", FORECAST, "odd.csv", "--plot", "f.svg").out
    assert printed.startswith("shop,day,sold,sold_q0.1,sold_q0.9\n'=$north^$,2024-01-31,")
    assert all(text in Path("f.svg").read_text() for text in ("=$north^$, sold", "history", "10% to 90%"))
    assert ".png" in run("predict", FORECAST, SERIES, "--plot", "f.txt", status=2).err
    run("predict", REGRESS, SERIES, "--plot", "f.png")
    assert Path("f.png").read_bytes().startswith(b"\x89PNG")


def test_a_forecast_stream_keeps_series_apart_and_passes_over_absent_rows(run):
    lines = [line for line in LINES if "01-27" not in line]
    Path("gap.csv").write_text("".join(lines))
    streamed = answers(run("stream", FORECAST, lines=lines))
    for answer, (shop, rows) in zip(
        streamed[-2:], elman.load(FORECAST).predict("gap.csv").groupby("shop"), strict=True
    ):
        assert (answer["input"]["shop"], answer["times"]) == (shop, rows.day.astype(str).tolist())
        assert_allclose(pd.DataFrame(answer["output"]), rows.iloc[:, 2:], rtol=1e-4)
    usual = elman.load(FORECAST).training["figures"]["next_row_rmse"]["sold"]
    miss = abs(streamed[-1]["input"]["sold"] - streamed[-3]["output"]["sold"][0])
    assert streamed[-1]["surprise"] == pytest.approx(miss / usual, rel=1e-3)
    assert streamed[0]["surprise"] is streamed[52]["surprise"] is None


@pytest.mark.parametrize("model", [FORECAST, REGRESS])
def test_a_stream_reads_any_form_skips_bad_rows_and_resumes(run, model):
    whole = answers(run("stream", model, lines=LINES[:12]))
    assert len(whole) == 11
    european = [line.replace(",", ";").replace(".", ",") for line in LINES[:12]]
    objects = pd.read_csv(SERIES)[:11].to_json(orient="records", lines=True)
    for lines in (LINES[1:12], ["Sales report\n", *european], [objects]):
        assert answers(run("stream", model, lines=lines)) == whole
    first = run(
        "stream", model, "--state", "s", lines=[*european[:6], "north;2024-01-04;1;oops;sun\n"], status=2
    )
    assert "Line 7 is skipped: expected a number in 'price'" in first.err
    assert answers(first) + answers(run("stream", model, "--state", "s", lines=european[6:])) == whole


def test_a_time_that_goes_back_is_a_bad_row(run):
    assert "at least one day after" in run("stream", FORECAST, lines=[*LINES[:5], LINES[1]], status=2).err


def test_predicting_and_scoring_import_no_torch():
    code = """import sys, elman
for model in map(elman.load, sys.argv[2:]):
    model.predict(sys.argv[1]), model.evaluate(sys.argv[1])
assert "torch" not in sys.modules"""
    subprocess.run([sys.executable, "-c", code, SERIES, FORECAST, REGRESS], check=True)
