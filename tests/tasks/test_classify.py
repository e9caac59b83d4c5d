import csv
import io
import json
import random
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from commands import command
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import confusion_matrix, f1_score
from sklearn.pipeline import make_pipeline

import elman
from elman.data.features import SeriesFeatures
from elman.runtime import Runtime
from elman.tasks.classify.saved import SavedClassifier

QUICK = {"hidden": 16, "threads": 1, "progress": False}


def texts(count, seed):
    """The class is the order of two words, which no bag of words or of pairs can tell."""
    draw = random.Random(seed)
    for _ in range(count):
        a, b, label = draw.choice([("cat", "dog", "=cat"), ("dog", "cat", "007")])
        filler = draw.choices(["one", "two", "red", "old", "big"], k=4)
        yield " ".join([filler[0], a, *filler[1 : draw.randint(2, 3)], b, filler[3]]), label


def waves(count, seed):
    draw = np.random.default_rng(seed)
    for at in range(count):
        t = np.arange(draw.integers(8, 16))
        yield np.column_stack([np.sin(t * (0.3, 2)[at % 2] + draw.random()), 500 + 0 * t]), "sf"[at % 2]


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    path = tmp_path_factory.mktemp("classify") / "order.elman"
    frame = pd.DataFrame(texts(300, 0), columns=["review", "first"])
    elman.train("classify", frame, output=path, steps=150, learning_rate=0.01, **QUICK)
    return path


def test_it_learns_word_order_where_the_baseline_cannot(saved):
    figures = elman.load(saved).evaluate(list(texts(200, 1)), train=list(texts(300, 0)))
    assert figures["accuracy"] > 0.95
    assert figures["baseline"]["accuracy"] < 0.75
    assert "tf-idf" in figures["baseline"]["name"]


def test_scores_agree_with_scikit_learn_and_unseen_labels_are_errors(saved, caplog):
    model = elman.load(saved)
    inputs = [text for text, _ in texts(40, 1)]
    labels = random.Random(0).choices(["007", "=cat", "new"], k=40)
    figures = model.evaluate(list(zip(inputs, labels, strict=True)))
    given = model.predict(inputs)["label"]
    assert figures["macro_f1"] == pytest.approx(f1_score(labels, given, average="macro"))
    assert figures["confusion"] == confusion_matrix(labels, given, labels=figures["classes"]).tolist()
    assert "'new'" in caplog.text


@pytest.mark.parametrize("classes", [2, 3])
def test_the_baseline_is_scikit_learns(classes):
    inputs = [text for text, _ in texts(120, 0)]
    labels = random.Random(0).choices("abc"[:classes], k=120)
    pairs = list(zip(inputs, labels, strict=True))
    model = elman.train("classify", pairs[:80], valid=pairs[80:], steps=1, **QUICK)
    peer = make_pipeline(TfidfVectorizer(ngram_range=(1, 2), sublinear_tf=True), LogisticRegression(C=10))
    theirs = peer.fit(inputs[:80], labels[:80]).predict(inputs[80:]).tolist()
    assert model.evaluate(list(zip(inputs[80:], theirs, strict=True)))["baseline"]["accuracy"] >= 0.95


def test_predict_gives_a_row_for_each_line(saved, tmp_path, capsys):
    (tmp_path / "a.txt").write_text("one two\n\nthree\n")
    header, *rows = csv.reader(io.StringIO(command(capsys, "predict", saved, tmp_path / "a.txt").out))
    assert (header, len(rows)) == (["label", "probability"], 3)
    assert all(0.5 <= float(row[1]) <= 1 for row in rows[::2])
    assert rows[1] == ["", ""]
    assert elman.load(saved).predict(pd.DataFrame({"review": [None, None]}))["label"].tolist() == ["", ""]


def test_predict_finds_its_column_and_writes_labels_as_text(saved, tmp_path, capsys):
    (tmp_path / "a.csv").write_text("n;review\n1;one cat two dog red\n2;one dog two cat unseen\n")
    rows = command(capsys, "predict", saved, tmp_path / "a.csv").out.splitlines()[1:]
    assert [row.split(",")[0] for row in rows] == ["'=cat", "007"]
    (tmp_path / "a.csv").write_text("n;words\n1;one cat\n")
    assert "needs the column 'review'" in command(capsys, "predict", saved, tmp_path / "a.csv", status=2).err
    frame = pd.DataFrame({"review": ["one cat two dog red"]}, index=[41])
    assert elman.load(saved).predict(frame)["label"].to_dict() == {41: "=cat"}


def test_n_best_gives_each_class_s_probability(saved):
    model = elman.load(saved)
    inputs = pd.Series(["one cat two dog red", "one dog two cat red"], index=[41, 7])
    every = model.predict(inputs, n_best=5)
    assert every.reset_index().iloc[:, :4].to_numpy().tolist() == [
        [41, 1, 1, "=cat"],
        [41, 1, 2, "007"],
        [7, 2, 1, "007"],
        [7, 2, 2, "=cat"],
    ]
    np.testing.assert_allclose(every.groupby("input")["probability"].sum(), 1, atol=1e-5)
    assert every[every["rank"] == 1][["label", "probability"]].equals(model.predict(inputs))
    assert [model.info()[name] for name in ("classes", "tokens", "inputs")] == [
        ["007", "=cat"],
        "word",
        ["review"],
    ]


def test_predicting_and_scoring_import_no_torch(saved):
    code = (
        "import sys, elman; model = elman.load(sys.argv[1]); model.predict(['a b']);"
        "model.evaluate([('a', '007')]); assert 'torch' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", code, saved], check=True)


@pytest.mark.parametrize(
    ("make", "options"), [(texts, {}), (texts, {"tokens": "char"}), (waves, {"layers": 2})]
)
def test_the_model_file_computes_what_torch_did(make, options):
    job = elman.ClassifyModel.prepare(
        list(make(60, 0)), elman.ClassifyModel.training_options(hidden=16, **options), np.inf
    )
    stored = SavedClassifier.of(job.bundle())
    factor = stored.head.layers[0].steps[0].weights["bias"][0] / job.network.head.bias[0].item()
    with torch.no_grad(), elman.backend("reference"):
        alone = [job.valid_steps.take(np.array([row])) for row in range(len(job.valid))]
        wanted = torch.cat([job.network(job.network.inputs(one), one) for one in alone]) * float(factor)
    got = stored.log_probabilities(job.valid.inputs, Runtime(stored.backbone))
    np.testing.assert_allclose(got, wanted.log_softmax(-1), atol=1e-5)


def test_series_from_a_long_table_through_the_commands(tmp_path, capsys):
    rows = [
        f"r{at},{t},{a},{b},{label}"
        for at, (x, label) in enumerate(waves(40, 0))
        for t, (a, b) in enumerate(x)
    ]
    random.Random(0).shuffle(rows)
    data, model = tmp_path / "a.csv", tmp_path / "a.elman"
    data.write_text("run,time,a,b,speed\n" + "\n".join(rows))
    options = ["--id", "run", "--steps", 40, "--hidden", 16, "--threads", 1, "--learning-rate", 0.02]
    said = command(capsys, "train", "classify", data, "-o", model, *options)
    assert "Columns: label 'speed'; inputs 'a', 'b'; id 'run'; time 'time'." in said.err
    assert "'f' 18" in said.err
    table = [line.split() for line in command(capsys, "eval", model, data).out.splitlines()]
    assert table[-2:] == [["f", "20", "0"], ["s", "0", "20"]]
    found = pd.read_csv(io.StringIO(command(capsys, "predict", model, data).out), index_col="run")
    assert found["label"].to_dict() == {f"r{at}": "sf"[at % 2] for at in range(40)}
    with pytest.raises(elman.ElmanError, match="Expected series of 2 channels, but the data has texts"):
        elman.load(model).predict(["a"])


def test_scalers_see_training_rows_only_and_folds_cover_every_example():
    train, valid = [([1, 3], "a"), ([1, 3, None], "b")], [([900], "a")]
    channels = elman.train("classify", train, valid=valid, steps=1, **QUICK).bundle.settings["channels"]
    assert (channels["mean"], channels["scale"]) == ([2], [1])
    folds = elman.train("classify", list(waves(20, 0)), folds=4, steps=1, **QUICK).training["folds"]
    assert (folds["count"], len(folds["each"]), folds["baseline"]["accuracy"]) == (20, 4, 1)


def test_gaps_are_bridged_and_long_series_are_read_in_segments():
    gappy = np.array([[0, np.nan], [np.nan, np.nan], [4, np.nan]])
    steps = SeriesFeatures([0, 7], [2, 1], segment=2).encode([gappy])
    assert steps.sequences.values.tolist() == [[0, 0, 1, 0], [2, 0, 2, 0]]
    assert SeriesFeatures.of([np.zeros((1000, 1))]).segment == 20


def test_a_file_of_format_1_still_gives_its_answers():
    folder = Path(__file__).parent / "version1"
    for name, wanted in json.loads((folder / "classify.json").read_text()).items():
        model = elman.load(folder / name)
        got = model.predict(wanted["inputs"])
        assert got["label"].tolist() == wanted["label"]
        np.testing.assert_allclose(got["probability"], wanted["probability"], atol=1e-4)
        assert model.evaluate(wanted["trained_on"])["baseline"]["accuracy"] == 1
