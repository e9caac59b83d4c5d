"""elman-runtime: models of each task give the same answers where only its dependencies can be imported."""

import io
import pickle
import subprocess
import sys
import tomllib
from importlib import metadata
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from commands import command
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from tiny_tasks import tiny

import elman
from elman.optional import LEFT_OUT

ROOT = Path(__file__).parents[1]
FULL, SMALL = (
    tomllib.loads((ROOT / name / "pyproject.toml").read_text())["project"] for name in (".", "elman-runtime")
)
KEPT = ROOT / "tests" / "tasks" / "version1"
X = np.random.default_rng(0).normal(size=(12, 9, 3)).astype(np.float32)

# Each is evaluated here and in the small environment, with `model` loaded from the file of that name.
CASES = [
    ("layer", "model.predict(X)"),
    ("layer", "model.stream().feed(X[0])"),
    ("text", "model.generate('the ', 20, seed=1)"),
    ("text", "model.streams(2).step(['a', 'e'])"),
    ("classify", "model.predict(['red fox', 'the hill'], n_best=2)"),
    ("series", "model.predict(X)"),
    ("series", "model.predict(list(X))"),
    ("series", "model.predict_proba(X)"),
    ("series", "model.stream().feed(X[0])"),
    ("layer", "model.quantize().predict(X)"),
    ("tag", "model.predict([['red', 'fox']])"),
    ("regress", "model.predict({'x': X[0, :, 0]})"),
    ("regress", "model.stream().step({'x': 0.5})"),
    ("arrays", "model.predict(X)"),
    ("forecast", "model.predict({'x': X[..., 0].ravel(), 'y': X[..., 1].ravel()})"),
    ("forecast", "model.stream().feed(X.reshape(-1, 3)[:, :2])"),
    ("dated", "model.stream().step({'time': '2024-01-03 04:00:00', 'y': 0.5})"),
]
EXPORTED = ["layer", "text", "series", "regress", "forecast"]
REFUSED = [
    ("elman.nn", "torch"),
    ("elman.train('text', 'text.txt')", "torch"),
    ("elman.load('text.elman').probe('text.txt')", "torch"),
    (f"elman.load({str(KEPT / 'translate.elman')!r}).predict(['red'])", "torch|tokenizers"),
    (f"elman.load({str(KEPT / 'rival_rotary.elman')!r}).stream()", "torch"),
    (f"elman.load({str(KEPT / 'subwords.elman')!r}).generate('red')", "tokenizers"),
    ("elman.load('forecast.elman').predict('forecast.csv', plot='a.png')", "matplotlib"),
]
SCRIPT = """
import contextlib, io, pickle, sys
allowed, codes, X = pickle.load(sys.stdin.buffer)

class Absent:
    def find_spec(name, *_):
        top = name.partition(".")[0]
        if top not in allowed and top not in sys.stdlib_module_names and not top.startswith("_sysconfig"):
            raise ModuleNotFoundError(f"No module named {top!r}", name=top)

sys.meta_path.insert(0, Absent)
import elman, elman.cli

def run(*words):
    sys.stdin = open("dated.csv")
    out, err = io.TextIOWrapper(io.BytesIO(), write_through=True), io.StringIO()
    with contextlib.redirect_stdout(out), contextlib.redirect_stderr(err):
        try:
            elman.cli.main(list(words))
        except SystemExit as end:
            return end.code, out.buffer.getvalue().decode(), err.getvalue()

results = {}
for name, code in codes:
    try:
        results[name, code] = eval(code, globals() | {"model": name and elman.load(f"{name}.elman")})
    except Exception as error:
        results[name, code] = error
pickle.dump(results, sys.stdout.buffer)
"""
COMMANDS = [
    ("info", "regress.elman"),
    ("predict", "regress.elman", "regress.csv"),
    ("predict", "dated.elman", "dated.csv"),
    ("stream", "dated.elman"),
]
TRAIN = "run('train', 'text', 'text.txt')"


def modules_of(requirements):
    """The top-level modules that installing these would bring."""
    names, waiting = set(), list(requirements)
    while waiting:
        wanted = Requirement(waiting.pop())
        if (not wanted.marker or wanted.marker.evaluate({"extra": ""})) and wanted.name not in names:
            names.add(canonicalize_name(wanted.name))
            waiting += metadata.requires(wanted.name) or []
    owners = metadata.packages_distributions()
    return {"elman", *(module for module in owners if names & {*map(canonicalize_name, owners[module])})}


@pytest.fixture(scope="module")
def small(tmp_path_factory):
    """What each piece of code gives in the small environment. The models are in the working folder."""
    folder, quick = tmp_path_factory.mktemp("small"), {"steps": 1, "threads": 1, "progress": False}
    with pytest.MonkeyPatch.context() as patch, elman.backend("reference"):  # compiling outlasts one step
        patch.chdir(folder)
        for task in ("text", "classify", "tag", "regress", "forecast"):
            data, options = tiny(task, folder)
            elman.train(task, data, output=f"{task}.elman", **options, **quick)
        elman.train("classify", (X, ["a", "b"] * 6), output="series.elman", causal=True, hidden=8, **quick)
        elman.train("regress", (X, X[..., 0]), output="arrays.elman", hidden=8, **quick)
        hours = (np.datetime64("2024-01-01T00:00:00") + 3600 * np.arange(108)).astype(str)
        pd.DataFrame({"time": hours, "y": X[..., 0].ravel()}).to_csv("dated.csv", index=False)
        elman.train("forecast", "dated.csv", output="dated.elman", horizon=2, hidden=8, **quick)
        elman.save(torch.nn.GRU(3, 4), "layer.elman")

        codes = [*CASES, *((name, f"model.export('{name}.c')") for name in EXPORTED)]
        codes += [("", code) for code in (*dict(REFUSED), *(f"run{words}" for words in COMMANDS), TRAIN)]
        given = pickle.dumps((modules_of(SMALL["dependencies"]), codes, X))
        done = subprocess.run([sys.executable, "-c", SCRIPT], input=given, capture_output=True)
        assert done.returncode == 0, done.stderr.decode()
        yield pickle.loads(done.stdout)


def test_it_asks_for_a_part_of_what_elman_does_and_knows_the_rest():
    assert set(SMALL["dependencies"]) < set(FULL["dependencies"])
    left = {Requirement(one).name for one in {*FULL["dependencies"]} - {*SMALL["dependencies"]}}
    assert left - {"rich"} == set(LEFT_OUT.values())  # rich comes with Typer
    assert not modules_of(SMALL["dependencies"]) & {"torch", "pandas", "matplotlib"}
    assert (ROOT / "elman-runtime" / "LICENSE").read_bytes() == (ROOT / "LICENSE").read_bytes()


@pytest.mark.parametrize(("name", "code"), CASES)
def test_the_answers_are_the_same(name, code, small):
    expected, found = eval(code, {"X": X, "model": elman.load(f"{name}.elman")}), small[name, code]
    assert not isinstance(found, Exception), repr(found)
    if hasattr(expected, "columns"):
        expected, found = ({key: list(frame[key]) for key in frame} for frame in (expected, found))
    np.testing.assert_equal(found, expected)


@pytest.mark.parametrize("name", EXPORTED)
def test_the_c_is_the_same(name, small):
    found = Path(f"{name}.c").read_bytes()
    elman.load(f"{name}.elman").export(f"{name}.c")
    assert Path(f"{name}.c").read_bytes() == found


@pytest.mark.parametrize("words", COMMANDS, ids=" ".join)
def test_the_commands_print_the_same(words, small, capsys, monkeypatch):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(Path("dated.csv").read_bytes())))
    status, printed, notices = small["", f"run{words}"]
    assert status == 0, notices
    assert printed == command(capsys, *words).out


@pytest.mark.parametrize(("code", "package"), REFUSED, ids=range(len(REFUSED)))
def test_what_needs_more_says_what_to_install(code, package, small):
    with pytest.raises(elman.ElmanError, match=f"pip install ({package})"):
        raise small["", code]


def test_a_command_that_needs_more_says_what_to_install(small):
    status, _, notices = small["", TRAIN]
    assert status == 2
    assert "pip install elman" in notices
