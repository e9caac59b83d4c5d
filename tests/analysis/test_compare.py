import json

import pytest
import torch
from browser import open_page
from commands import command

import elman
from elman.analysis import comparison
from elman.analysis.comparison import costs
from elman.analysis.comparison.candidates import read_candidates
from elman.analysis.comparison.report import verdict
from elman.analysis.comparison.sizing import Sized, nearest_width
from elman.compiler.trace import Cell
from elman.errors import DivergedError, ElmanError
from elman.models.config import BackboneConfig, BaselineBackbone

TEXT = "the cat sat. the dog ran.\n" * 60
QUICK = {"batch": 2, "window": 8, "lengths": [4], "progress": False}
OWN = """
import elman
from elman.ops import linear, tanh

@elman.cell
def mine(x, h):
    return tanh(linear("h", x, h))
"""


@pytest.fixture
def text(tmp_path, monkeypatch):
    monkeypatch.setattr(costs, "_TOKENS", 16)
    (tmp_path / "a.txt").write_text(TEXT)
    return tmp_path / "a.txt"


def test_the_command_reports_the_models_that_it_keeps(capsys, text, tmp_path):
    (tmp_path / "cells.py").write_text(OWN)
    (tmp_path / "kept").mkdir()
    (tmp_path / "kept" / "mine.elman").write_text("earlier work")
    (valid := tmp_path / "b.txt").write_text(TEXT[5:200])
    cells, flags = (
        f"{tmp_path}/cells.py:mine, transformer",
        "--hidden 70 --steps 4 --batch 2 --window 8 --json",
    )
    said = command(
        capsys, "compare", "text", text, "--valid", valid, "--cell", cells, "--cell", "feedforward",
        "--positions", "learned", "--lengths", 16, "--lengths", 4, "--keep", tmp_path / "kept", *flags.split(),
    )  # fmt: skip
    result = json.loads(said.out)
    rows = result["backbones"]
    assert [row["name"] for row in rows] == ["mine", "transformer", "feedforward"]
    assert (rows[0]["hidden"], rows[0]["parameters"]) == (70, result["parameters"])
    for row in rows:
        model = elman.load(row["model"])
        figures = model.evaluate(valid, train=text)
        assert (
            model.info()["parameters"] == row["parameters"] == pytest.approx(result["parameters"], rel=0.06)
        )
        assert (model.info()["layers"], row["steps"]) == (row["layers"], 4)
        assert row["scores"]["loss"] == pytest.approx(figures["loss"])
        assert [cost["length"] for cost in row["costs"]] == [4, 16]
        assert row["speed"] * row["seconds"] == pytest.approx(64)  # 4 steps of 2 windows of 8 characters
    assert result["baseline"]["scores"]["loss"] == pytest.approx(figures["baseline"]["loss"])
    assert elman.load(rows[1]["model"]).info()["positions"] == "learned"
    assert (tmp_path / "kept" / "mine.elman").read_text() == "earlier work"
    assert "same number of updates" in result["verdict"][-1]


def test_time_is_shared_equally_and_a_failure_costs_only_its_own_row(text, tmp_path, monkeypatch):
    given = []

    def train(task, data, minutes, **options):
        given.append(minutes)
        if len(given) == 2:
            raise DivergedError("Training diverged.")
        return elman.train(task, data, steps=2, **options)

    monkeypatch.setattr(comparison, "train", train)
    cells = [
        BaselineBackbone("feedforward"),
        BaselineBackbone("transformer"),
        Cell("<b>$x$", elman.cells.rnn.source),
    ]
    page = tmp_path / "r.html"
    result = elman.compare("text", text, cell=cells, parameters="4k", minutes=60, report=page, **QUICK)
    assert given[0] == given[1] == given[2] == result["seconds_each"] / 60
    assert 30 <= sum(given) < 60
    assert [row["ended"] for row in result["backbones"]] == ["finished", "diverged", "finished"]
    assert [row["parameters"] for row in result["backbones"]] == pytest.approx([4000] * 3, rel=0.1)
    seen = open_page(page, width=390)
    assert (seen.problems, seen.charts) == ([], 7)
    assert "transformer diverged." in seen.text
    assert "<b>$x$" in seen.text


@pytest.mark.parametrize("in_the_loop", [True, False])
def test_an_interrupt_ends_the_comparison_with_what_there_is(in_the_loop, capsys, text, monkeypatch):
    def train(*arguments, **options):
        if options["cell"].name == "transformer" and not in_the_loop:
            raise KeyboardInterrupt
        model = elman.train(*arguments, **options)
        model.training["ended"] = "interrupted" if options["cell"].name == "transformer" else "finished"
        return model

    monkeypatch.setattr(comparison, "train", train)
    flags = "--cell feedforward,transformer,rnn --hidden 30 --steps 2 --batch 2 --lengths 4"
    said = command(capsys, "compare", "text", text, *flags.split(), status=130).out
    assert "Validation scores on" in said
    assert all(
        line in said for line in ("Only feedforward has", "transformer was interrupted", "rnn was not run")
    )


def test_memory_follows_the_formulas(text):
    def measured(cell, lengths):
        candidate = read_candidates("text", [cell, "gru"], {})[0]
        return costs.costs(Sized(candidate, {}, 0, 3, BackboneConfig(8, 2)), lengths)

    assert [row["state_bytes"] for row in measured("rnn", [4, 32])] == [4 * 2 * 8] * 2
    assert [row["state_bytes"] for row in measured("transformer", [4, 32])] == [
        4 * (2 * 2 * 8 * (length - 1) + 1) for length in (4, 32)
    ]
    wide = read_candidates("text", "feedforward,gru", {})[0]
    short, long = costs.costs(Sized(wide, {}, 0, 64, BackboneConfig(64, 1)), [4, 4096])
    assert short["state_bytes"] == 4 * 3 * 64
    assert long == {"length": 4096, "weights": 4096 * 64 * 64 + 64}

    layers = torch.nn.Sequential(torch.nn.Linear(3, 5), torch.nn.Tanh(), torch.nn.Linear(5, 2))
    assert costs.saved_bytes(layers, torch.ones(7, 3, requires_grad=True)) == 4 * 7 * (3 + 5)


@pytest.mark.parametrize("fixed", [0, 5_000, 3_000_000])
@pytest.mark.parametrize(("start", "wanted"), [(64, 40), (64, 66), (100, 300), (500, 420), (3, 1), (2, 9)])
def test_the_width_is_found_in_a_few_tries(start, wanted, fixed):
    def count(hidden):
        return fixed + 200 * hidden + 12 * hidden**2

    assert nearest_width(count, count(wanted) + 1, start) == wanted


@pytest.mark.parametrize(
    ("better", "scores", "baseline", "words"),
    [
        (
            "lower",
            [2.0, 1.5],
            3.0,
            ["b is best: validation loss 1.500, against 2.000 for a.", "All beat the"],
        ),
        ("higher", [2.0, 1.5], 1.7, ["a is best", "Only a beats the"]),
        ("lower", [1.5, 1.501], 1.0, ["a and b are within 1%", "None beats the"]),
        ("lower", [float("nan"), 1.5], 2.0, ["Only b has a score", "b beats the"]),
    ],
)
def test_the_verdict_follows_the_scores(better, scores, baseline, words):
    shared = {"ended": "finished", "parameters": 9, "speed": 1.0, "costs": [{"length": 4, "weights": 9}]}
    rows = [
        {"name": name, "scores": {"loss": score}} | shared for name, score in zip("ab", scores, strict=True)
    ]
    result = {"ranked_by": "loss", "better": better, "unit": "rows", "parameters": 9, "seconds_each": 1}
    lines = verdict(result | {"backbones": rows, "baseline": {"name": "mean", "scores": {"loss": baseline}}})
    assert [line[: len(start)] for line, start in zip(lines[:2], words, strict=True)] == words
    assert all("validation loss" in line for line in lines[:2])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"cell": "lstm"}, "2 to 8 different backbones"),
        ({"cell": ["gru", 5]}, "A cell is a name"),
        ({"cell": ["lstm", elman.cells.lstm]}, "2 to 8 different backbones"),
        ({"cell": "lstm,tranformer"}, "must be one of"),
        ({"cell": "lstm,gru", "positions": "learned"}, "only to --cell transformer"),
        ({"lengths": "64,long"}, "whole number"),
        ({"lengths": range(1, 10)}, "at most 8"),
        ({"parameters": "11b"}, "from 1 to 10,000,000,000"),
        ({"lengths": [10**6]}, "from 1 to 16,384"),
        ({"parameters": 1000, "hidden": 8}, "only one of"),
        ({"report": "a.txt"}, r"ends in \.html"),
        ({"minuts": 1}, "Did you mean --minutes"),
    ],
)
def test_mistakes_are_refused_before_any_reading(options, message):
    with pytest.raises(elman.ElmanError, match=message):
        elman.compare("text", "absent.txt", **options)


def test_data_that_can_be_read_only_once_is_refused(text):
    with open(text) as file, pytest.raises(ElmanError, match="Give a path"):
        elman.compare("text", file, steps=1)
