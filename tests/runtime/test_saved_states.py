"""States that the first release saved, of each kind of stream. They stand for users' own: never write them again."""

import io
import json
import sys
from pathlib import Path

import pytest
from numpy.testing import assert_allclose

import elman
from elman.cli import main

TESTS = Path(__file__).parents[1]
SAVED = json.loads((TESTS / "runtime/version1/states.json").read_text(encoding="utf-8"))


def roughly(value):
    """Any JSON value, with its floats to be compared within rounding."""
    if isinstance(value, dict):
        return {key: roughly(one) for key, one in value.items()}
    if isinstance(value, list):
        return [roughly(one) for one in value]
    return pytest.approx(value, rel=1e-4, abs=1e-6) if isinstance(value, float) else value


@pytest.mark.parametrize("kind", SAVED)
def test_a_state_file_carries_on(kind, tmp_path, monkeypatch, capsys):
    case, state = SAVED[kind], tmp_path / "state"
    state.write_text(json.dumps(case["file"]))
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(case["input"].encode())))
    with pytest.raises(SystemExit, match="0"):
        main(["stream", str(TESTS / case["model"]), *case["arguments"], "--state", str(state)])
    lines = [json.loads(line) for line in capsys.readouterr().out.splitlines()]
    assert lines == roughly(case["lines"])


@pytest.mark.parametrize("kind", SAVED)
def test_a_state_from_python_carries_on_and_needs_its_model_key(kind):
    case = SAVED[kind]
    stream = elman.load(TESTS / case["model"]).stream()
    stream.state = case["state"]
    with pytest.raises(elman.ElmanError, match='lacks the key "model"'):
        stream.state = {name: value for name, value in case["state"].items() if name != "model"}
    assert_allclose(stream.feed(case["fed"], **case["keywords"]), case["outputs"], rtol=1e-4, atol=1e-6)
    assert getattr(stream, "surprise", None) == roughly(case["surprise"])
