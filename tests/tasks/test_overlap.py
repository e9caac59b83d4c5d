"""Copies stay in one part of a split, and `evaluate` says what training saw."""

import io
import math
import random

import numpy as np
import pytest
from repetitive_data import repetitive

import elman
from elman.tasks.overlap import example_hashes
from elman.tasks.text.corpus import Corpus, Text

QUICK = {"hidden": 4, "steps": 1, "threads": 1}
draw = random.Random(0)
LINES = [" ".join("".join(draw.choices("abcdefgh", k=4)) for _ in range(8)) for _ in range(6000)]
AS_EXAMPLE = {
    "classify": lambda line: (line, "xy"[line[0].lower() < "e"]),
    "tag": lambda line: [(word, "XY"[word[0].lower() < "e"]) for word in line.split()],
    "translate": lambda line: (line, line[:4]),
}


def examples(task, lines):
    return list(map(AS_EXAMPLE[task], lines))


def inputs(task, part):
    found = {"classify": lambda: part.inputs, "tag": lambda: [" ".join(one.words) for one in part]}[task]()
    return [text.lower() for text in found]


@pytest.mark.parametrize("task", ["classify", "tag"])
def test_copies_are_held_out_together_in_the_split_and_in_each_fold(task):
    kind, data = (
        elman.tasks.find_task(task),
        examples(task, LINES[:30] + [line.upper() for line in LINES[:30]]),
    )
    job = kind.prepare(data, kind.training_options(folds=3, **QUICK), math.inf)
    jobs = [job, *(job.fold(number, math.inf) for number in range(3))]
    assert [len(one.valid) for one in jobs] == [6, 20, 20, 20]
    assert not any(set(inputs(task, one.train)) & set(inputs(task, one.valid)) for one in jobs)


def test_folds_of_too_few_different_examples_are_refused():
    with pytest.raises(elman.ElmanError, match="copies of an example stay in one fold"):
        elman.train("classify", [("good", "a"), ("bad", "b")] * 9, folds=2, progress=False, **QUICK)


def test_equal_series_are_copies():
    same = example_hashes([np.array([[0.0], [np.nan]]), np.array([[-0.0], [-np.nan]], np.float32)])
    assert same[0] == same[1] != example_hashes([np.array([[0.0], [0.0]])])[0]


@pytest.mark.parametrize("task", AS_EXAMPLE)
def test_evaluate_says_what_training_saw(task, tmp_path, caplog):
    data, mixed, unit = examples(task, LINES[:20]), examples(task, LINES[15:25]), 8 if task == "tag" else 1
    fresh = elman.train(task, data, output=tmp_path / "m.elman", progress=False, **QUICK)
    loaded = elman.load(fresh.path)
    assert fresh.training["figures"]["trained_on"] == 0
    assert fresh.evaluate(examples(task, LINES[20:22]))["trained_on"] == 0
    assert "trained on" not in caplog.text
    figures = fresh.evaluate(mixed)
    assert figures["trained_on"] == 5 * unit
    assert "was trained on" in caplog.text
    assert loaded.evaluate(mixed, train=data) == figures  # the baseline too

    assert loaded.evaluate(mixed)["trained_on"] is None
    whole = loaded.evaluate(data[::-1])  # known by its fingerprint
    assert (whole["trained_on"], whole["validated_on"]) == (20 * unit, 2 * unit)
    loaded.evaluate(mixed, train=data[:10])
    assert "--train is not the data" in caplog.text


def test_a_captioner_knows_its_images(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    data, options = repetitive("caption")
    fresh = elman.train("caption", data, output="m.elman", progress=False, **options | QUICK)
    (tmp_path / "some.csv").write_text("image,caption\n0.ppm,a fox\n1.ppm,a hill\n")
    figures, loaded = fresh.evaluate("some.csv"), elman.load("m.elman")
    assert (figures["trained_on"], figures["baseline"]["name"]) == (2, "similar images")
    assert loaded.evaluate("some.csv", train=data) == figures
    figures = loaded.evaluate(data)
    assert (figures["trained_on"], figures["baseline"]["name"]) == (10, "typical caption")


def test_validation_data_that_is_in_the_training_data_is_counted():
    data = examples("classify", LINES[:20])
    model = elman.train("classify", data[:15], valid=data[12:], progress=False, **QUICK)
    assert model.training["figures"]["trained_on"] == 3


def parts(text, **options):
    corpus = Corpus(Text([text]), "word", **options)
    return "".join(corpus.train()), "".join(corpus.valid.blocks())


def test_the_end_of_a_text_is_trained_on_and_little_is_held_out():
    text = "\n".join(LINES)
    train, valid = parts(text)
    assert train.endswith(text[-10_000:])
    assert len(valid) == pytest.approx(20_000, abs=50)
    assert sorted(train.split() + valid.split()) == sorted(text.split())
    assert text.endswith(parts(text, fraction=0.1)[1])


@pytest.mark.parametrize(("copies", "fraction"), [(2, None), (5, None), (2, 0.1)])
def test_no_copy_of_a_held_out_passage_is_trained_on(copies, fraction):
    train, valid = (
        set(part.split("\n")) & set(LINES)
        for part in parts("\n".join(LINES[:700] * copies), fraction=fraction)
    )
    assert len(valid) > 30
    assert len(train) > 500
    assert not train & valid


def test_a_text_model_knows_its_passages(tmp_path):
    def text(start, stop):
        return io.StringIO("\n".join(LINES[start:stop]))

    fresh = elman.train("text", text(0, 300), output=tmp_path / "m.elman", progress=False, **QUICK)
    loaded, figures = elman.load(fresh.path), fresh.evaluate(text(200, 400))
    assert figures["trained_on"] == pytest.approx(figures["count"] / 2, abs=256)
    assert loaded.evaluate(text(200, 400), train=text(0, 300)) == figures
    assert fresh.evaluate(text(300, 400))["trained_on"] == fresh.training["trained_on"] == 0
    whole = loaded.evaluate(text(0, 300))
    assert (whole["trained_on"], whole["baseline"]["name"]) == (whole["count"], "uniform")
    tuned = elman.train("text", text(300, 400), init=fresh.path, steps=1, progress=False)
    assert tuned.evaluate(text(0, 300))["trained_on"] == whole["count"]


def test_a_text_that_is_all_copies_is_kept_and_its_validation_is_marked():
    record = elman.train("text", io.StringIO("red fox ran\n" * 500), progress=False, **QUICK).training
    assert record["train_tokens"] == 5400
    assert record["trained_on"] > 0.9 * record["valid_tokens"]
