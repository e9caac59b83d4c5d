import json

import numpy as np
import pytest
from browser import open_page
from commands import command
from known_cells import bare, memoryless, noise, rotation

import elman
from elman.runtime.model_file import write

TYPED = "<script>$a^$&amp;"


@pytest.fixture
def run(capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.savetxt("rows.csv", noise(300), delimiter=",", header="a,b,c,d", comments="")
    write("layer.elman", bare(rotation(0.95)))
    return lambda *arguments, status=0: command(capsys, *arguments, status=status)


def test_a_bare_layer_and_a_table_give_a_verdict_and_json(run):
    assert "The effective context is 90 steps" in run("probe", "layer.elman", "rows.csv").out
    result = json.loads(run("probe", "layer.elman", "rows.csv", "rows.csv", "--json").out)
    assert (result["effective_context"], round(result["gamma"], 4)) == (90, 0.95)


@pytest.mark.parametrize("layer", [rotation(8.0), memoryless(4)], ids=["explodes", "memoryless"])
def test_a_page_is_written_for_the_extremes(run, tmp_path, layer):
    write("odd.elman", bare(layer))
    result = json.loads(run("probe", "odd.elman", "rows.csv", "--json", "--report", "a.html").out)
    assert result["verdict"][:20] in (tmp_path / "a.html").read_text("utf-8")


def test_the_page_shows_the_verdict_and_the_users_text_as_text(run, tmp_path):
    (tmp_path / "a.txt").write_text(f"the {TYPED} fox ran\n" * 60)
    elman.train("text", "a.txt", tokens="word", steps=3, hidden=8, output="a.elman", progress=False)
    done = run(
        "probe", "a.elman", "a.txt", "--item", TYPED, "--to", "fox", "--window", 8, "--report", "a.html"
    )
    seen = open_page(tmp_path / "a.html", width=390)
    assert seen.problems == []
    assert seen.charts == 11
    assert f"Changing {TYPED!r} to 'fox' at step 2" in seen.text
    assert " ".join(done.out.split("- ")[1].split()) in seen.text
    assert "Found no such 'hen'" in run("probe", "a.elman", "a.txt", "--item", "hen", status=2).err
    assert "--to must be" in run("probe", "a.elman", "a.txt", "--to", "hen", status=2).err


def test_a_report_cannot_replace_the_model(run):
    assert "ends in .html" in run("probe", "layer.elman", "rows.csv", "--report", "layer.elman", status=2).err


def test_a_report_cannot_replace_the_data(run, tmp_path):
    rows = (tmp_path / "rows.csv").rename("rows.html").read_text()
    assert (
        "overwrite the data"
        in run("probe", "layer.elman", "rows.html", "--report", "rows.html", status=2).err
    )
    assert (tmp_path / "rows.html").read_text() == rows
