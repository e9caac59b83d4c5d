from pathlib import Path

import pytest
from commands import command

KEPT = Path(__file__).parents[1] / "tasks" / "version1"
MODEL = KEPT / "classify_text.elman"
LINES = "red fox\ncafé au lait\n"


@pytest.fixture
def lines(tmp_path):
    (tmp_path / "new.txt").write_text(LINES, encoding="utf-8")
    return tmp_path / "new.txt"


def test_the_output_file_holds_what_would_be_printed(lines, tmp_path, capsys):
    printed = command(capsys, "predict", MODEL, lines).out
    assert len(printed.splitlines()) == 3
    assert command(capsys, "predict", MODEL, lines, "-o", tmp_path / "out.csv").out == ""
    assert (tmp_path / "out.csv").read_text(encoding="utf-8") == printed


def test_the_output_cannot_be_the_data(lines, capsys):
    assert "overwrite" in command(capsys, "predict", MODEL, lines, "-o", lines, status=2).err
    assert lines.read_text(encoding="utf-8") == LINES


def test_a_model_that_cannot_stream_says_what_it_can_do(capsys):
    refusal = command(capsys, "stream", MODEL, status=2).err
    assert "cannot stream. It can predict and evaluate." in refusal
