import io
import itertools
import json
import random
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from commands import command
from exported import run_c, run_onnx
from numpy.testing import assert_allclose

import elman
from elman.data.options import ReadOptions
from elman.data.sentences import tagged_sentences
from elman.ops import sigmoid, vector
from elman.tasks.tag.saved import SavedTagger
from elman.tasks.tag.schemes import Scheme
from elman.tasks.tag.scores import marks_spans, score_tags, spans

QUICK = {"hidden": 16, "threads": 1, "progress": False}


def sentences(count, seed):
    """A name shows by its capital, and its kind only by a later word. No name comes twice."""
    draw = random.Random(seed)
    for _ in range(count):
        verb, kind = draw.choice([("sings", "PER"), ("floods", "LOC")])
        words = ["".join(draw.choices("abcdefgh", k=6)) for _ in range(4)]
        name = [
            (word.title(), f"{mark}-{kind}")
            for word, mark in zip(words, "BI"[: draw.randint(1, 2)], strict=False)
        ]
        yield [*((word, "O") for word in words[2 : draw.randint(2, 4)]), *name, (verb, "O")]


def conll(count, seed):
    return "".join("".join(f"{word}\t{tag}\n" for word, tag in one) + "\n" for one in sentences(count, seed))


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    path = tmp_path_factory.mktemp("tag") / "names.elman"
    elman.train("tag", io.StringIO(conll(300, 0)), output=path, steps=150, learning_rate=0.01, **QUICK)
    return path


def test_unseen_words_are_tagged_by_spelling_and_by_what_follows(saved):
    figures = elman.load(saved).evaluate(io.StringIO(conll(100, 1)), train=io.StringIO(conll(300, 0)))
    assert figures["span_f1"] > 0.95
    assert figures["baseline"]["span_f1"] == 0


def test_frames_and_lists_score_as_files_do(saved):
    model, listed = elman.load(saved), list(sentences(20, 1))
    frame = pd.DataFrame(
        [(at, *pair) for at, one in enumerate(listed) for pair in one], columns=["sentence", "word", "tag"]
    )
    assert model.evaluate(frame) == model.evaluate(listed) == model.evaluate(io.StringIO(conll(20, 1)))
    words, tags = ([[pair[at] for pair in one] for one in listed] for at in (0, 1))
    assert model.evaluate((words, tags)) == model.evaluate(listed)
    with pytest.raises(elman.ElmanError, match="a tag for each word"):
        model.evaluate((words, tags[1:]))
    assert model.predict(frame).equals(model.predict([[word for word, _ in one] for one in listed]))
    found = model.predict(["", "Abcdef floods"])
    assert found.iloc[:, :3].to_numpy().tolist() == [[1, "Abcdef", "B-LOC"], [1, "floods", "O"]]
    assert model.predict([""]).empty


def test_predict_keeps_the_form_of_its_input(saved, tmp_path, capsys):
    (tmp_path / "a.txt").write_text("one two\n\nthree\n")
    lines = command(capsys, "predict", saved, tmp_path / "a.txt").out.splitlines()
    assert [[pair.split("/")[0] for pair in line.split()] for line in lines] == [
        ["one", "two"],
        [],
        ["three"],
    ]
    (tmp_path / "a.txt").write_text("Abcdef\t_\nsings\t_\n\n")
    assert command(capsys, "predict", saved, tmp_path / "a.txt").out == "Abcdef\tB-PER\nsings\tO\n\n"


def test_an_accent_may_be_combining_and_an_empty_word_gets_no_tag():
    sentences = [[("caf\xe9", "A"), (word, "B")] for word in ("th\xe9", "the", "tea")]
    model = elman.train("tag", sentences, steps=1, **QUICK)
    found = model.predict([["caf\xe9"], ["cafe\u0301"], ["cafe"], ["tea", ""]])
    assert found["probability"][0] == pytest.approx(found["probability"][1], abs=1e-6)
    assert found["probability"][0] != pytest.approx(found["probability"][2], abs=1e-6)
    assert (found["tag"] == "").tolist() == [False] * 4 + [True]


def test_predicting_and_scoring_import_no_torch(saved):
    code = (
        "import sys, elman; model = elman.load(sys.argv[1]); model.predict(['a b']);"
        "model.evaluate([[('a', 'O')]]); assert 'torch' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", code, saved], check=True)


@elman.cell
def leaky(x, h):
    keep = sigmoid(vector("keep", 0.0))
    return keep * h + (1 - keep) * x


@pytest.mark.parametrize("cell", ["lstm", leaky])
def test_the_model_file_computes_what_torch_did(cell):
    job = elman.TagModel.prepare(
        list(sentences(30, 0)), elman.TagModel.training_options(cell=cell, hidden=16, layers=2), np.inf
    )
    with torch.no_grad(), elman.backend("reference"):
        wanted = job.network.eval().logits(job.valid_words).softmax(-1)
    got = SavedTagger.of(job.bundle()).probabilities([one.words for one in job.valid])
    np.testing.assert_allclose(got.values, wanted, atol=1e-5)


def test_the_vocabulary_and_the_baseline_know_training_words_only():
    train = [[("can", "AUX"), ("go", "VERB"), ("can", "NOUN"), ("can", "AUX"), ("run", "VERB"), ("x", None)]]
    train.append([("Go", "VERB")])
    model = elman.train("tag", train, valid=[[("can", "NOUN"), ("swim", "VERB")]], steps=1, **QUICK)
    tagger = SavedTagger.of(model.bundle)
    assert tagger.vocabulary.words == ["go"]  # the only one in two sentences
    assert model.evaluate([[("can", "AUX"), ("swim", "VERB")]])["baseline"]["accuracy"] == 1
    assert model.training["figures"]["baseline"]["accuracy"] == 0.5
    assert model.evaluate(train)["count"] == 6


def test_the_command_cross_validates_and_says_what_it_read(tmp_path, capsys):
    (tmp_path / "a.conll").write_text(conll(15, 0) * 2)
    options = ["-o", tmp_path / "a.elman", "--steps", 1, "--hidden", 16, "--folds", 3]
    said = command(capsys, "train", "tag", tmp_path / "a.conll", *options)
    assert "Read 26 sentences" in said.err
    assert "13 training sentences repeat another. Of the validation sentences, 0 are in" in said.err
    assert "The most frequent tag baseline beats this model" in said.err
    assert "The mean of 3 folds" in said.out
    folds = json.loads(command(capsys, "info", tmp_path / "a.elman", "--json").out)["training"]["folds"]
    assert folds["count"] == 2 * sum(map(len, sentences(15, 0)))
    assert folds["accuracy"] == pytest.approx(np.mean([fold["accuracy"] for fold in folds["each"]]))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a X\n\nb X\n", "needs 2 to"),
        ("a _\n\nb _\n", "every tag is _"),
        ("a X\nb Y\n", "nothing to validate"),
    ],
)
def test_data_that_cannot_train_a_tagger(text, message):
    with pytest.raises(elman.ElmanError, match=message):
        elman.train("tag", io.StringIO(text), steps=1, **QUICK)


def test_a_tagger_that_reads_both_ways_exports_but_does_not_stream(saved, tmp_path):
    model, text = elman.load(saved), "abc Defg Hab floods"
    assert_allclose(
        run_onnx(model, model.word_vectors(text), tmp_path), model.predict_proba([text]), atol=1e-4
    )
    with pytest.raises(elman.ElmanError, match="--causal"):
        model.stream()


def test_a_causal_tagger_streams_and_exports(tmp_path, capsys, monkeypatch):
    model = elman.train(
        "tag", list(sentences(30, 0)), causal=True, steps=2, output=tmp_path / "a.elman", **QUICK
    )
    words = ["abc", "Defg", "Hab", "floods", ",", "and", "sings"]
    wanted, stream = model.predict_proba([words]), model.stream()
    assert list(wanted.columns) == model.classes
    assert_allclose([*stream.feed(words[:2]), *map(stream.step, words[2:])], wanted, atol=1e-5)
    assert_allclose(model.streams(2).feed(["sings", " ".join(words)])[1], wanted, atol=1e-5)
    for run in (run_onnx, run_c):
        assert_allclose(run(model, model.word_vectors(words), tmp_path), wanted, atol=1e-4)
    lines = ["abc Defg, floods", "Hab sings"]
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO("\n".join(lines).encode())))
    answers = pd.DataFrame(map(json.loads, command(capsys, "stream", model.path).out.splitlines()))
    predicted = model.predict(lines)
    assert answers[["input", "label"]].to_numpy().tolist() == predicted[["word", "tag"]].to_numpy().tolist()
    assert_allclose(answers.probability, predicted.probability, atol=1e-5)


def test_tags_keep_their_type():
    model = elman.train("tag", ([["a", "b", "c"], ["b"], ["c"]], [[0, 1, 0], [1], [0]]), steps=1, **QUICK)
    assert model.classes == [0, 1]
    assert model.predict(["a b"]).tag.dtype == np.int64


@pytest.mark.parametrize("marks", ["BI", "BIES"])
def test_the_best_legal_tags_against_brute_force(marks):
    tags = ["O", *(f"{mark}-{kind}" for mark in marks for kind in "XY")]
    span = "B-X( I-X)*" if marks == "BI" else "S-X|B-X( I-X)* E-X"
    legal = re.compile(f"((O|{span}|{span.replace('X', 'Y')}) )*")
    paths = itertools.product(range(len(tags)), repeat=4)
    paths = np.array([path for path in paths if legal.fullmatch("".join(f"{tags[at]} " for at in path))])
    for found in np.random.default_rng(0).dirichlet(np.ones(len(tags)), (30, 4)):
        assert Scheme(tags).best(found, False) == paths[found[range(4), paths].prod(1).argmax()].tolist()
        assert Scheme(tags).best(found, True) in paths.tolist()


def test_tags_are_made_legal_only_where_training_s_were():
    text = [" ".join(word for word, _ in one) for one in sentences(40, 1)]
    for opening, legal in (("B-", True), ("I-", False)):  # BIO, and IO
        train = [[(word, tag.replace("B-", opening)) for word, tag in one] for one in sentences(30, 0)]
        job = elman.TagModel.prepare(train, elman.TagModel.training_options(hidden=16), np.inf)
        job.network.head.bias.data[job.tags.index("I-PER")] = 3
        model = elman.TagModel(job.bundle())
        likeliest = model.predict_proba(text).idxmax(axis=1).tolist()
        found = model.predict(text).tag.tolist()
        assert (found == likeliest) != legal
        assert legal == all(a[2:] == b[2:] for a, b in itertools.pairwise(["O", *found]) if b[0] == "I")


def test_spans():
    tags = ["B-A", "I-A", "B-A", "I-B", "O", "I-A", "E-A", "I-A", "S-B"]
    assert spans(tags) == {(0, 2, "A"), (2, 3, "A"), (3, 4, "B"), (5, 7, "A"), (7, 8, "A"), (8, 9, "B")}
    figures = score_tags([["B-A", "I-A", "O", "B-B"]], [["B-A", "O", "B-A", "B-B"]], by_span=True)
    assert figures == {"accuracy": 0.5, "span_precision": 1 / 3, "span_recall": 0.5, "span_f1": 0.4}
    assert [marks_spans(tags) for tags in (["O", "B-X"], "BIO", ["NOUN", "B-X"], "O")] == [
        True,
        True,
        False,
        False,
    ]


def spans_by_definition(tags):
    """Every stretch is tried: all of one kind, with no break inside it and a break at both ends."""

    def joined(at):  # whether the words at `at - 1` and `at` are in one span
        if not 0 < at < len(tags):
            return False
        return tags[at - 1][0] in "BI" and tags[at][0] in "IE" and tags[at - 1][2:] == tags[at][2:]

    return {
        (start, end, tags[start][2:])
        for start, end in itertools.combinations(range(len(tags) + 1), 2)
        if tags[start] != "O"
        and all(map(joined, range(start + 1, end)))
        and not (joined(start) or joined(end))
    }


def test_spans_and_their_scores_against_brute_force_and_scikit_learn():
    from sklearn.metrics import precision_recall_fscore_support

    kinds = ["O", *(f"{place}-{kind}" for place in "BIES" for kind in "XY")]
    for tags in itertools.product(kinds, repeat=4):
        assert spans(tags) == spans_by_definition(tags)
        assert spans([tag.replace("E-", "L-").replace("S-", "U-") for tag in tags]) == spans(tags)
    chance = random.Random(0)
    wanted = [chance.choices(kinds, k=chance.randint(1, 9)) for _ in range(200)]
    given = [[tag if chance.random() < 0.7 else chance.choice(kinds[:3]) for tag in one] for one in wanted]
    true, found = (
        {(at, *span) for at, one in enumerate(part) for span in spans_by_definition(one)}
        for part in (wanted, given)
    )
    marks = ([span in part for span in sorted(true | found)] for part in (true, found))
    figures = score_tags(wanted, given, by_span=True)
    assert [figures[f"span_{name}"] for name in ("precision", "recall", "f1")] == pytest.approx(
        precision_recall_fscore_support(*marks, average="binary")[:3]
    )


def test_a_csv_table_of_words(saved, tmp_path, capsys):
    rows = [
        (number if at == 0 else None, *pair)
        for number, one in enumerate(sentences(20, 5))
        for at, pair in enumerate(one)
    ]
    pd.DataFrame(rows, columns=["Sentence", "Word", "Tag"]).to_csv(tmp_path / "words.csv", index=False)
    model = elman.load(saved)
    assert model.evaluate(tmp_path / "words.csv") == model.evaluate(list(sentences(20, 5)))
    printed = pd.read_csv(io.StringIO(command(capsys, "predict", saved, tmp_path / "words.csv").out))
    (tmp_path / "ids.csv").write_text("sentence,word\n1,a\n1,b\n2,c\n7,d\n")
    assert model.predict(tmp_path / "ids.csv")["sentence"].tolist() == [1, 1, 2, 7]
    assert (
        printed.tag.tolist()
        == model.predict([[word for word, _ in one] for one in sentences(20, 5)]).tag.tolist()
    )


@pytest.mark.parametrize(("name", "gap"), [("a.csv", ","), ("a.tsv", "\t")])
def test_a_table_s_tags_are_those_of_the_target(tmp_path, name, gap):
    (tmp_path / name).write_text(
        "sentence word pos tag\n1 Ann N PER\n1 ran V O\n2 Go V O\n".replace(" ", gap)
    )
    for target, wanted in [(None, ["PER O", "O"]), ("POS", ["N V", "V"]), ("xpos", ["PER O", "O"])]:
        assert [
            " ".join(one.tags)
            for one in tagged_sentences(tmp_path / name, ReadOptions(), target, trained=True)
        ] == wanted
    with pytest.raises(elman.ElmanError, match="xpos"):  # in training, it would be a typing mistake
        elman.train("tag", tmp_path / name, target="xpos", steps=1, **QUICK)


def test_a_file_of_format_1_still_gives_its_answers():
    folder = Path(__file__).parent / "version1"
    wanted = json.loads((folder / "tag.json").read_text())
    got = elman.load(folder / "tag.elman").predict(wanted["inputs"])
    assert got["tag"].tolist() == wanted["tag"]
    np.testing.assert_allclose(got["probability"], wanted["probability"], atol=1e-4)
