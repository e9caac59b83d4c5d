"""Every task trains a baseline backbone, and the saved file does what was learned."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from commands import command

import elman

VERSION1 = Path(__file__).parent / "version1"
BACKBONES = ["transformer", "feedforward"]
SMALL = {"hidden": 17, "layers": 1, "dropout": 0, "learning_rate": 0.015, "progress": False}
TEXT = "the cat sat. the dog ran.\n" * 60


def examples(task, folder, seed):
    """Data whose answers depend on other steps than their own; the task's options; and a score to reach."""
    random, path = np.random.default_rng(seed), folder / f"{seed}.txt"
    words = ["".join(random.choice(list("abc"), 3)) for _ in range(120)]
    if task == "text":
        path.write_text(TEXT)
        return path, {"batch": 4, "window": 12}, lambda figures: figures["loss"] < 0.4
    if task == "classify":
        texts = [(" ".join(random.permutation(["red", "fox"])), "") for _ in range(60)]
        return [(text, text[0]) for text, _ in texts], {}, lambda figures: figures["accuracy"] == 1
    if task == "tag":
        lines = ("\n".join(f"{a} {b}" for a, b in zip(word, "a" + word, strict=False)) for word in words)
        (path := path.with_suffix(".conll")).write_text("\n\n".join(lines))
        return path, {}, lambda figures: figures["accuracy"] > 0.9
    if task == "translate":
        (path := path.with_suffix(".tsv")).write_text("".join(f"{word}\t{word.upper()}\n" for word in words))
        return path, {"tokens": "char"}, lambda figures: figures["chrf"] > 60
    if task == "regress":
        x = random.normal(size=401)
        table = pd.DataFrame({"x": x[1:], "y": x[:-1]})
        return table, {"target": "y", "window": 4, "batch": 32}, lambda figures: figures["scaled_mse"] < 0.3
    table = pd.DataFrame({"y": np.tile([0, 3, 1, 5, 2, 2], 40) + random.normal(0, 0.05, 240)})
    return table, {"horizon": 6, "batch": 16}, lambda figures: figures["scaled_mae"] < 0.3


@pytest.mark.parametrize("cell", BACKBONES)
@pytest.mark.parametrize("task", ["text", "classify", "tag", "regress", "forecast", "translate"])
@pytest.mark.slow
def test_a_baseline_backbone_learns_what_needs_context(task, cell, tmp_path):
    data, options, good = examples(task, tmp_path, 0)
    elman.train(task, data, cell=cell, steps=90, **SMALL | options).save(tmp_path / "m.elman")
    model = elman.load(tmp_path / "m.elman")
    figures = model.evaluate(examples(task, tmp_path, 1)[0])
    assert good(figures), figures
    assert model.info()["cell"] == cell


def test_the_commands_take_a_transformer(capsys, tmp_path):
    (text := tmp_path / "a.txt").write_text(TEXT)
    model, flags = tmp_path / "m.elman", "--positions learned --window 6 --hidden 8 --steps 3 --batch 2"
    command(capsys, "train", "text", text, "-o", model, "--cell", "transformer", *flags.split())
    facts = json.loads(command(capsys, "info", model, "--json").out)
    assert (facts["positions"], facts["window"], facts["layers"]) == ("learned", 6, 2)
    assert len(command(capsys, "generate", model, "--length", 30).out) >= 30
    assert "cannot be exported" in command(capsys, "export", model, "-o", tmp_path / "m.c", status=2).err


@pytest.mark.parametrize(
    ("task", "options", "message"),
    [
        ("text", {"positions": "rotary"}, "only to --cell transformer"),
        ("text", {"cell": "feedforward", "positions": "learned"}, "only to --cell transformer"),
        ("text", {"cell": "transformer", "positions": "rope"}, "one of rotary, sinusoidal, learned"),
        ("text", {"cell": "transformer", "window": 100_000}, "from 1 to 65,536"),
        ("classify", {"window": 5}, "reads each sequence whole"),
    ],
)
def test_an_option_that_does_not_suit_is_refused_before_any_reading(task, options, message):
    with pytest.raises(elman.ElmanError, match=message):
        elman.train(task, "absent.txt", **options)


@pytest.mark.parametrize("name", ["rotary", "sinusoidal", "learned", "feedforward", "both_ways"])
def test_a_file_of_format_1_still_gives_its_answers(name):
    wanted = json.loads((VERSION1 / "rivals.json").read_text())
    got = elman.load(VERSION1 / f"rival_{name}.elman").predict(wanted["inputs"])
    np.testing.assert_allclose(got, wanted[name], atol=1e-4)
