import csv
import io
import json
import random
import subprocess
import sys
import time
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
from sklearn.preprocessing import MultiLabelBinarizer

import elman
from elman.data.features import SeriesFeatures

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
    ("make", "options"), [(texts, {"ensemble": 2}), (texts, {"tokens": "char"}), (waves, {"layers": 2})]
)
def test_the_model_file_computes_what_training_did(make, options):
    job = elman.ClassifyModel.prepare(
        list(make(60, 0)), elman.ClassifyModel.training_options(hidden=16, **options), np.inf
    )
    predictor, steps = job.predictor(), job.valid_steps
    with torch.no_grad():
        lengths = torch.as_tensor(steps.sequences.lengths)
        each = [predictor.output(member(member.inputs(steps), lengths)) for member in predictor.members]
    model = elman.ClassifyModel(job.bundle())
    np.testing.assert_allclose(model.predict_proba(job.valid.inputs), np.mean(each, 0), atol=1e-5)
    np.testing.assert_allclose(model.predict_proba(job.valid.inputs[:1]), np.mean(each, 0)[:1], atol=1e-5)
    assert (model.info().get("ensemble"), model.info()["layers"]) == (
        options.get("ensemble"),
        options.get("layers", 1),
    )


def test_one_example_gives_the_row_that_it_has_in_a_batch(saved):
    """Alone, it takes a program that is kept from call to call, and a quicker way to its DataFrame."""
    model, inputs = (
        elman.load(saved),
        ["red cat one two big dog old", "dog cat", "cat " * 1100, "one cat two dog"],
    )
    for method in (model.predict, model.predict_proba):
        alone = [method([text]) for text in inputs]
        pd.testing.assert_frame_equal(pd.concat(alone, ignore_index=True), method(inputs), atol=1e-5)
    edited = model.predict(inputs[:1])
    edited.loc[0, "label"], edited.columns.name = "mine", "mine"
    assert "mine" not in str(model.predict(inputs[:1]))


def test_embed_gives_what_the_head_reads(saved):
    model, inputs = elman.load(saved), [text for text, _ in texts(9, 1)]
    weights = model.bundle.network.layers[-1].steps[0].weights
    logits = model.embed(inputs) @ weights["members_0_head_weight"].T + weights["members_0_head_bias"]
    odds = np.diff(np.log(model.predict_proba(inputs)))[:, 0]
    assert np.corrcoef(np.diff(logits)[:, 0], odds)[0, 1] > 0.99999  # they differ by the temperature


def test_a_label_may_lie_in_the_first_or_the_last_rows():
    x = np.random.default_rng(0).normal(size=(1300, 20, 3))
    flags = np.column_stack([x[:, 0, 0], x[:, -1, 1], x[:, -5:, 2].sum(1)]) > 0
    model = elman.train("classify", (x[300:], flags[300:]), steps=300, **QUICK)
    right = ((model.predict_proba(x[:300]).to_numpy() > 0.5) == flags[:300]).mean(0)
    assert (right > [0.92, 0.92, 0.8]).all(), right


def test_labels_and_ids_keep_their_types(tmp_path):
    x = torch.randn(24, 5, 2)
    model = elman.train(
        "classify", (x, torch.arange(24) % 3 * 5), output=tmp_path / "a.elman", steps=1, **QUICK
    )
    model = elman.load(tmp_path / "a.elman")
    assert model.classes == model.predict_proba(x).columns.tolist() == [0, 5, 10]
    assert model.predict(x)["label"].dtype == np.int64
    frame = pd.DataFrame(
        {"run": np.arange(40) // 2, "a": np.arange(40.0), "b": 1.0, "label": np.arange(40) < 20}
    )
    found = elman.train("classify", frame, id="run", steps=1, **QUICK).predict(frame)
    assert (found["run"].tolist(), found["label"].dtype) == ([*range(20)], bool)


def test_several_labels(tmp_path, capsys):
    inputs = [text for text, _ in texts(200, 0)]
    labels = [sorted({"red", "old"} & set(text.split())) for text in inputs]
    path, train = tmp_path / "a.elman", (inputs[:150], labels[:150])
    model = elman.train("classify", train, output=path, steps=60, learning_rate=0.01, **QUICK)
    assert model.predict(inputs[150:])["label"].tolist() == labels[150:]
    wrong = [["red"], ["old", "new"]] * 25
    figures, binary = model.evaluate((inputs[150:], wrong)), MultiLabelBinarizer().fit(wrong).transform
    for mean in ("micro", "macro"):
        assert figures[f"{mean}_f1"] == pytest.approx(
            f1_score(binary(wrong), binary(labels[150:]), average=mean)
        )
    assert model.evaluate((inputs[150:], labels[150:]))["baseline"]["accuracy"] > 0.9
    (tmp_path / "a.txt").write_text("red cat old dog one\none cat two dog big\n")
    rows = csv.DictReader(io.StringIO(command(capsys, "predict", path, tmp_path / "a.txt").out))
    assert [json.loads(row["label"]) for row in rows] == [["old", "red"], []]


def test_a_number_from_a_text(tmp_path, capsys):
    frame = pd.DataFrame({"review": [text for text, _ in texts(200, 0)]})
    frame["stars"] = 1000 + 2.5 * frame["review"].str.contains("red")
    frame.to_csv(tmp_path / "a.csv", index=False, sep=";", decimal=",")
    options = ["--target", "stars", "--steps", 60, "--hidden", 16, "--learning-rate", 0.01]
    command(capsys, "train", "regress", tmp_path / "a.csv", "-o", tmp_path / "a.elman", *options)
    model = elman.load(tmp_path / "a.elman")
    errors = model.predict(frame)["stars"] - frame["stars"]
    figures = model.evaluate(frame, train=frame)
    assert figures["rmse"] == pytest.approx(np.sqrt(np.mean(errors**2)), abs=1e-4)
    assert max(figures["rmse"], figures["baseline"]["rmse"]) < 0.6 < frame["stars"].std()


def test_balanced_classes_forget_how_common_each_is():
    """Where the inputs say nothing, the probabilities are the classes' shares, or else equal."""
    data = ([f"x{at} y{at} z" for at in range(100)], ["rare"] * 10 + ["usual"] * 90)
    for weight, share in ((None, 0.1), ("balanced", 0.5)):
        model = elman.train("classify", data, class_weight=weight, steps=40, **QUICK)
        assert model.predict_proba(data[0])["rare"].mean() == pytest.approx(share, abs=0.12)


def test_fine_tuning_keeps_what_was_learned_and_adds_classes(saved):
    old, inputs = elman.load(saved), [text for text, _ in texts(30, 1)]
    new = [(f"a {colour} bird sang {at}", "bird") for at, colour in enumerate(["pink", "grey"] * 10)]
    still = {"steps": 1, "learning_rate": 1e-9, "progress": False}
    model = elman.train("classify", new + list(texts(20, 2)), init=old, **still)
    assert model.classes == ["007", "=cat", "bird"]
    np.testing.assert_allclose(model.embed(inputs), old.embed(inputs), atol=1e-4)
    assert model.predict(inputs)["label"].equals(old.predict(inputs)["label"])
    model = elman.train("classify", new + list(texts(40, 2)), init=saved, steps=30, progress=False)
    assert model.predict(["a grey bird sang"])["label"][0] == "bird"
    with pytest.raises(elman.ElmanError, match=r"--hidden conflicts with --init: .* hidden=16"):
        elman.train("classify", new, init=saved, hidden=8)
    with pytest.raises(elman.ElmanError, match="Expected texts"):
        elman.train("classify", list(waves(8, 0)), init=saved)


@pytest.mark.parametrize("options", [{"ensemble": 2, "layers": 2}, None])
def test_fine_tuning_starts_from_an_ensemble_or_a_file_of_format_1(options):
    data = list(waves(20, 0))
    if options:
        old = elman.train("classify", data, steps=2, **QUICK, **options)
    else:
        old = elman.load(Path(__file__).parent / "version1" / "classify_series.elman")
    new = elman.train("classify", data, init=old, steps=1, learning_rate=1e-9, progress=False)
    inputs = [x for x, _ in data]
    np.testing.assert_allclose(new.embed(inputs), old.embed(inputs), atol=1e-4)


def test_pretrained_vectors_reach_words_that_training_lacks(tmp_path):
    draw = np.random.default_rng(0)
    words = ["".join(draw.choice([*"abcdefghijklmnopqrstuvwxyz"], 6)) for _ in range(200)]
    rows = [f"{word} {at % 2} {draw.random() / 2} {1 - at % 2}\n" for at, word in enumerate(words)]
    (tmp_path / "glove.txt").write_text("".join(rows))
    pairs = [(f"it was {word}", at % 2) for at, word in enumerate(words)]
    model = elman.train("classify", pairs[:100], embeddings=tmp_path / "glove.txt", steps=30, **QUICK)
    figures = model.evaluate(pairs[100:])
    assert figures["accuracy"] > 0.95 > 0.7 > figures["baseline"]["accuracy"]


def test_spare_time_goes_into_an_ensemble(monkeypatch):
    monkeypatch.setattr("elman.tasks.classify.job.time_step", lambda *_: 1.0)
    for seconds, count in ((100, 1), (1400, 2), (10**6, 5), (np.inf, 1)):
        options = elman.ClassifyModel.training_options()
        job = elman.ClassifyModel.prepare(list(waves(20, 0)), options, time.monotonic() + seconds)
        assert len(job.predictor().members) == count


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
    assert [SeriesFeatures.of([np.zeros((rows, 1))]).segment for rows in (1000, 128)] == [20, 2]


def test_a_file_of_format_1_still_gives_its_answers():
    folder = Path(__file__).parent / "version1"
    for name, wanted in json.loads((folder / "classify.json").read_text()).items():
        model = elman.load(folder / name)
        got = model.predict(wanted["inputs"])
        assert got["label"].tolist() == wanted["label"]
        np.testing.assert_allclose(got["probability"], wanted["probability"], atol=1e-4)
        assert model.evaluate(wanted["trained_on"])["baseline"]["accuracy"] == 1
