"""What `Model` says when it is used in a way that it cannot follow."""

import io
from pathlib import Path

import pytest

import elman

TESTS = Path(__file__).parent
TEXT, FORECAST = (
    TESTS / "runtime" / "version1" / "text.elman",
    TESTS / "tasks" / "version1" / "forecast.elman",
)


def test_saving_under_an_exports_name_says_what_the_file_is(tmp_path, caplog):
    model = elman.load(TEXT)
    model.save(tmp_path / "a.elman")
    assert not caplog.text
    model.save(tmp_path / "a.onnx")
    assert "elman export" in caplog.text


def test_an_option_of_training_is_sent_back_there():
    with pytest.raises(elman.ElmanError, match=r"--horizon .* Give it in training"):
        elman.load(FORECAST).predict(FORECAST.with_suffix(".csv"), horizon=6)


def test_the_data_in_the_tasks_place_is_refused():
    with pytest.raises(elman.ElmanError, match="The task comes first"):
        elman.train([("a b", "x")], "classify")


def test_a_probe_names_unseen_tokens_as_scoring_does(caplog):
    model = elman.load(TEXT)
    model.probe(io.StringIO("".join(model.vocabulary[1:]) * 20 + "☃"), window=4)
    assert "☃" in caplog.text
