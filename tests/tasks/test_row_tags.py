import io
import json
import pickle

import numpy as np
import pandas as pd
import pytest
from commands import command
from exported import run_c, run_onnx
from numpy.testing import assert_allclose
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import confusion_matrix, f1_score

import elman
from elman.data.options import ReadOptions
from elman.data.sentences import holds_words

QUICK = {"steps": 2, "hidden": 8, "threads": 1, "progress": False}


def latch(rows):
    """A rare pulse sets the mode, and another clears it."""
    random = np.random.default_rng(0)
    pulse = random.choice([0, 1, -1], rows, p=[0.9, 0.05, 0.05])
    mode = pd.Series(pulse).replace(0, np.nan).ffill().map({1: 10, -1: 2}).fillna(2).astype(int)
    return pd.DataFrame(
        {"pulse": pulse + random.normal(0, 0.05, rows), "hum": random.random(rows), "mode": mode}
    )


@pytest.fixture(scope="module")
def model():
    options = QUICK | {"steps": 150, "hidden": 12, "ensemble": 2, "learning_rate": 0.03, "batch": 8}
    return elman.train("tag", latch(1500)[:1000], target="mode", **options)


def test_its_scores_are_scikit_learn_s(model):
    frame = latch(1500)
    figures, given, wanted = model.evaluate(frame), model.predict(frame)["mode"][1000:], frame["mode"][1000:]
    assert figures["count"] == 500
    assert figures["accuracy"] == pytest.approx((given == wanted).mean())
    assert figures["accuracy"] > 0.95
    assert figures["macro_f1"] == pytest.approx(f1_score(wanted, given, average="macro"))
    assert figures["confusion"] == confusion_matrix(wanted, given).tolist()
    theirs = {one["name"]: one["accuracy"] for one in (figures["baseline"], *figures["other_baselines"])}
    x = frame[["pulse", "hum"]]
    x = (x - x[:900].mean()) / x[:900].std(ddof=0)
    logistic = LogisticRegression().fit(x[:900], frame["mode"][:900])
    assert theirs["logistic regression"] == pytest.approx(logistic.score(x[1000:], wanted), abs=0.003)
    assert theirs["gradient boosting"] > theirs["logistic regression"] + 0.1


def test_predict_a_stream_and_both_exports_agree(model, tmp_path):
    frame = latch(60)
    wanted = model.predict_proba(frame.drop(columns="mode"))
    assert list(wanted.columns) == model.classes == [2, 10]
    assert model.predict(frame).probability.tolist() == wanted.max(axis=1).tolist()
    stream = pickle.loads(pickle.dumps(model.stream()))
    assert_allclose(
        [*stream.feed(frame[:20]), *map(stream.step, frame[20:].to_dict("records"))], wanted, atol=1e-5
    )
    assert stream.surprise == pytest.approx(-np.log(wanted[frame["mode"][59]][59]), abs=1e-5)
    x = frame[["pulse", "hum"]].to_numpy(np.float32)
    assert_allclose(run_onnx(model, x, tmp_path), wanted, atol=1e-4)
    assert_allclose(run_c(model, x, tmp_path), wanted, atol=1e-4)


def test_the_commands(model, tmp_path, capsys, monkeypatch):
    model.save(saved := tmp_path / "latch.elman")
    latch(1000).to_csv(table := tmp_path / "latch.txt", index=False, sep="\t")
    printed = pd.read_csv(io.StringIO(command(capsys, "predict", saved, table).out))
    assert printed["mode"].tolist() == model.predict(table)["mode"].tolist()
    assert "gradient boosting" in command(capsys, "eval", saved, table, "--train", table).out
    rows = "pulse,hum,mode\n1,0.5,10\n0,0.5,\n-1,0.5,7\n"
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(rows.encode())))
    answers = [json.loads(line) for line in command(capsys, "stream", saved).out.splitlines()]
    assert [one["label"] for one in answers] == [10, 10, 2]
    assert [one["surprise"] is None for one in answers] == [False, True, True]


def test_a_table_that_is_sorted_by_label_trains_on_every_class():
    def counts(frame, **roles):
        options = elman.TagModel.training_options(target="y", hidden=4, **roles)
        split = elman.TagModel.prepare(frame, options, np.inf).split
        return [
            np.bincount(split.train.actual[part, 0].astype(int)).tolist()
            for part in (split.places, split.held_out)
        ]

    x = np.random.default_rng(0).random(30)
    assert counts(pd.DataFrame({"x": x, "y": ["ok"] * 26 + ["worn"] * 4}), valid_fraction=0.2) == [
        [26, 2],
        [0, 2],
    ]
    trials = pd.DataFrame({"trial": np.arange(30), "x": x, "y": np.arange(30) // 10})
    assert counts(trials, id="trial") == [[9, 9, 9], [1, 1, 1]]


def test_labels_keep_their_type_and_may_be_missing(caplog):
    X = np.random.default_rng(0).normal(size=(12, 3, 2))
    for y in (X[..., 0] > 0, np.where(X[..., 0] > 0, "up", "none"), (X[..., 0] > 0) * 5):
        model = elman.train("tag", (X, y), **QUICK)
        assert model.classes == np.unique(y).tolist()
        assert {*map(type, model.predict(X).y.tolist())} == {type(y.item(0))}
    frame = pd.DataFrame({"x": X.ravel()[:30], "y": ["a", "b", "NA", None, " a"] * 6})
    model = elman.train("tag", frame, target="y", **QUICK)
    assert model.classes == ["a", "b"]
    figures = model.evaluate(pd.DataFrame({"x": [9.0, 8.0], "y": ["c", None]}))
    assert (figures["count"], figures["accuracy"]) == (1, 0)
    assert "unseen in training count as errors: 'c'" in caplog.text
    elman.TagModel.prepare(frame.replace("NA", "B"), model.training_options(target="y", hidden=4), np.inf)
    assert "'B', 'b' look alike" in caplog.text


def test_new_series_with_the_same_ids_and_labels_are_not_taken_for_those_of_training(caplog):
    train, valid, test = np.random.default_rng(0).normal(size=(3, 12, 4, 2))
    y = np.tile([0, 0, 1, 1], (12, 1))
    model = elman.train("tag", (train, y), valid=(valid, y), **QUICK)
    assert model.training["figures"]["count"] == model.evaluate((test, y))["count"] == y.size
    assert "overlaps" not in caplog.text
    assert model.evaluate((train, y))["trained_on"] == y.size


def test_balanced_weights_lift_a_rare_class():
    random = np.random.default_rng(0)
    frame = pd.DataFrame({"x": random.random(600) * 1e-3 // 1, "y": random.random(600) < 0.1})
    options = QUICK | {"steps": 40, "learning_rate": 0.03, "batch": 4, "inputs": "x", "valid_fraction": 0.4}
    plain, balanced = (
        elman.train("tag", frame, target="y", class_weight=kind, **options).predict_proba(frame)[True].mean()
        for kind in (None, "balanced")
    )
    assert plain < 0.2 < 0.4 < balanced < 0.6


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("The DET\n1.5 NUM\n\nfox NOUN\n", True),
        ("1\tin\t0\n2\tLeith\t1\n\n1\t,\t0\n", True),
        ("Well\tINTJ\n,\tPUNCT\n1,000\tNUM\n", True),
        ("sentence,word,tag\n1,a,X\n", True),
        ('"date","Light","In"\n' + '"1","2015-02-04 17:51:00",426,1\n' * 9, False),
        ("who\tax\tdoing\n" + "ann\t0.25\twalk\n" * 9, False),
        ("1 1 0.2 0.3 ok\n" * 9, False),
        ("door;light\n" + "open;on\n" * 9, False),
    ],
)
def test_words_are_told_from_rows(text, words):
    found, again = holds_words([io.StringIO(text)], ReadOptions())
    assert (found, again[0].read()) == (words, text)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "name the one column of labels with --target"),
        ({"target": "hum"}, "elman train regress"),
        ({"target": "fault"}, "needs two different labels"),
        ({"target": "mode,hum"}, "one column"),
    ],
)
def test_mistakes(options, message):
    with pytest.raises(elman.ElmanError, match=message):
        elman.train("tag", latch(50).assign(fault=["yes", None] * 25), **options, **QUICK)
