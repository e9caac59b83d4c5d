"""A model file, or an export, holds no training data. Each test plants some, and searches for it."""

import io
import json
import random
import struct

import numpy as np
import pandas as pd
import pytest
from images import COLOURS, draw, save_encoder, tiny_resnet
from safetensors import safe_open

import elman

QUICK = {"hidden": 4, "layers": 1, "steps": 1, "threads": 1, "progress": False}
WORDS = ["red", "fox", "ran", "over", "the", "hill", "and", "slept"]
SECRETS = ["qzxjkvw", "4155550142"]  # each is in one example
FOLDER = "patients-of-dr-wu"
chance = random.Random(0)
LINES = [" ".join(chance.choices(WORDS, k=6)) for _ in range(80)]
PLANTED = [*LINES[:40], f"the {SECRETS[0]} ran {SECRETS[1]}", *LINES[40:]]


@pytest.fixture
def folder(tmp_path):
    (tmp_path / FOLDER).mkdir()
    return tmp_path / FOLDER


def saved(task, data, folder, exports=(), **options):
    """The paths of the model and its exports. All the data is trained on."""
    model = elman.train(task, data, valid=data, output=folder / "m.elman", **QUICK | options)
    for suffix in exports:
        model.export(folder / f"m.{suffix}")
    return [model.path, *(folder / f"m.{suffix}" for suffix in exports)]


def numbers_in(value):
    if isinstance(value, dict | list):
        for one in value.values() if isinstance(value, dict) else value:
            yield from numbers_in(one)
    elif isinstance(value, int | float):
        yield value


def contents(path):
    """A model file's arrays and its description, read without elman."""
    with safe_open(path, "numpy") as file:
        arrays = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118 (it is no dict)
        return arrays, json.loads(file.metadata()["elman"])


def found(paths, strings=(), values=()):
    """Which of them any file holds: as text in any case, as bytes, or as a number in an array or in JSON."""
    raw = b"".join(path.read_bytes() for path in paths)
    arrays, description = contents(paths[0])
    numbers = np.concatenate([list(numbers_in(description)), *(one.ravel() for one in arrays.values())])
    hits = [text for text in [*strings, FOLDER] if text.lower().encode() in raw.lower()]
    for value in values:
        forms = [struct.pack("<d", value), repr(value).encode()]
        if any(form in raw for form in forms) or np.isclose(numbers, value, rtol=2e-7, atol=0).any():
            hits.append(value)
    return hits


def assert_only_weights(path):
    """Token numbers, counts and hashes are all whole numbers, and a weight is not."""
    arrays, description = contents(path)
    assert [name for name, one in arrays.items() if one.dtype.kind != "f" or "baseline" in name] == ["sha256"]
    assert not {"baseline", "private"} & description["settings"].keys()


def test_the_search_finds_what_is_there(folder):
    paths = saved("classify", [(line, SECRETS[at % 2]) for at, line in enumerate(LINES)], folder)
    weight = float(max(contents(paths[0])[0].values(), key=np.size).flat[0])
    assert found(paths, SECRETS, [weight]) == [*SECRETS, weight]


@pytest.mark.parametrize("tokens", ["char", "word", "bpe"])
def test_text(tokens, folder):
    (folder / "a.txt").write_text("\n".join(PLANTED))
    paths = saved("text", folder / "a.txt", folder, ["onnx", "c"], tokens=tokens)
    assert_only_weights(paths[0])
    assert found(paths, [*LINES, *([] if tokens == "word" else SECRETS)]) == []


def test_a_word_model_s_vocabulary_does_not_spell_out_its_text(folder):
    words = ["".join(chance.choices("abcdefgh", k=8)) for _ in range(547)]
    models = [
        elman.train("text", io.StringIO(" ".join(text)), valid=io.StringIO("a b"), tokens="word", **QUICK)
        for text in (words, words[::-1])
    ]
    assert list(models[0].vocabulary[1:]) == list(models[1].vocabulary[1:]) == sorted(words)


@pytest.mark.parametrize("tokens", ["word", "char"])
def test_classify(tokens, folder):
    texts = [*PLANTED, "call jjwwqq or jjwwqq"]  # twice, but in one example
    pd.DataFrame({"text": texts, "label": [*"ab" * 41]}).to_csv(folder / "a.csv", index=False)
    paths = saved("classify", folder / "a.csv", folder, tokens=tokens)
    assert_only_weights(paths[0])
    pairs = [f"{a} {b}" for a in WORDS for b in WORDS]
    assert found(paths, [*pairs, *SECRETS, "zxjk", "jjww"]) == []


def test_classify_series(folder):
    rows = [
        (
            f"{SECRETS[0]}{run}",
            step,
            chance.uniform(1000, 2000),
            SECRETS[1] + "x" if run == 3 else "ward",
            "ab"[run % 2],
        )
        for run in range(10)
        for step in range(4)
    ]
    frame = pd.DataFrame(rows, columns=["patient", "step", "pulse", "place", "label"])
    assert found(saved("classify", frame, folder, id="patient"), SECRETS, frame["pulse"].tolist()) == []


def test_tag(folder):
    sentences = [[(word, "AB"[len(word) % 2]) for word in line.split()] for line in PLANTED]
    paths = saved("tag", sentences, folder)
    assert_only_weights(paths[0])
    assert found(paths, [*SECRETS, "0" * 10 + '"', '"red":']) == []
    assert contents(paths[0])[1]["settings"]["lexicon"]["words"] == sorted(WORDS)


@pytest.mark.parametrize("tokens", [None, "bpe"])
def test_translate(tokens, folder):
    paths = saved("translate", [(line, line.upper()) for line in PLANTED], folder, tokens=tokens)
    assert_only_weights(paths[0])
    assert found(paths, [*LINES, *SECRETS]) == []


@pytest.mark.parametrize("tokens", ["word", "bpe"])
def test_caption(tokens, folder):
    names = [draw(folder / f"portrait{n}.png", [*COLOURS][n % 4], n).name for n in range(9)]
    pd.DataFrame({"image": names * 9, "caption": PLANTED}).to_csv(folder / "a.csv", index=False)
    encoder = save_encoder(folder / "my-encoder", tiny_resnet())
    paths = saved("caption", folder / "a.csv", folder, tokens=tokens, encoder=encoder)
    assert_only_weights(paths[0])
    assert found(paths, [*LINES, *SECRETS, "portrait", "my-encoder"]) == []
    assert len(elman.load(paths[0]).predict(folder / names[0])) == 1


@pytest.mark.parametrize(("task", "options"), [("regress", {"window": 4}), ("forecast", {"horizon": 2})])
def test_tables(task, options, folder):
    days, patients = pd.date_range("1987-06-05", periods=60), [f"{SECRETS[0]}{n}" for n in range(3)]
    rows = [(one, day, chance.random(), chance.uniform(1000, 2000)) for one in patients for day in days]
    frame = pd.DataFrame(rows, columns=["patient", "day", "dose", "pulse"])
    frame.to_csv(folder / "a.csv", index=False)
    model = elman.train(task, folder / "a.csv", id="patient", target="pulse", **QUICK | options)
    model.save(folder / "m.elman")
    for suffix in ["onnx", "c"] if task == "regress" else []:
        model.export(folder / f"m.{suffix}")
    paths = [model.path, *folder.glob("m.[oc]*")]
    assert found(paths, [SECRETS[0], *days.strftime("%Y-%m-%d")], frame["pulse"].tolist()) == []
