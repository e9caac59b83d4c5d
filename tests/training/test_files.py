"""No run costs the user earlier work."""

import os
import signal
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from commands import command
from tiny_tasks import WORDS, tiny

import elman
from elman.atomic import scratch_path
from elman.cli import main
from elman.errors import ElmanError
from elman.tasks import TASKS
from elman.training.files import DefaultName

TEXT = ["train", "text", "text.txt", "--hidden=8", "--batch=5", "--window=8"]
posix = pytest.mark.skipif(os.name != "posix", reason="needs POSIX signals and pipes")


@pytest.fixture
def options(tmp_path, monkeypatch):
    """For text.txt, in the working folder."""
    monkeypatch.chdir(tmp_path)
    return tiny("text", tmp_path)[1] | {"progress": False}


def contents():
    return {str(path): path.is_file() and path.read_bytes() for path in Path().rglob("*")}


def test_a_model_at_a_default_name_is_never_replaced(options, capsys):
    command(capsys, *TEXT, "--steps=1")
    first = Path("text.elman").read_bytes()
    assert "text-2.elman" in command(capsys, *TEXT, "--steps=2").out
    command(capsys, "train", "text", "text.txt", "--init=text.elman", "--steps=3")
    assert "has finished" in command(capsys, *TEXT, "--steps=1", "--resume", status=2).err
    assert Path("text.elman").read_bytes() == first
    assert [elman.load(f"text-{n}.elman").training["steps"] for n in (2, 3)] == [2, 3]


def test_stopped_runs_at_default_names_each_resume_their_own(options, at_step, capsys):
    at_step(1, signal.SIGINT)
    for steps in (4, 5):
        command(capsys, *TEXT, f"--steps={steps}", status=130)
    for steps, name in ((5, "text-2.elman"), (4, "text.elman")):
        assert "Resuming after step 2" in command(capsys, *TEXT, f"--steps={steps}", "--resume").err
        assert elman.load(name).training["steps"] == steps
    assert contents().keys() == {"text.txt", "text.elman", "text-2.elman"}


def test_a_model_that_appears_at_the_default_name_during_the_run_stays(options, at_step):
    at_step(1, lambda: Path("text.elman").write_text("copied in"))
    model = elman.train("text", "text.txt", steps=2, output=DefaultName(Path("text.elman")), **options)
    assert (model.path.name, Path("text.elman").read_text()) == ("text-2.elman", "copied in")


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("typo.txt --log curve.jsonl", "typo.txt"),
        ("text.txt --hidden 4096 --layers 64 --log curve.jsonl -o base.elman", "cannot fit"),
        ("text.txt --init base.elman --log base.elman", "is an input"),
        ("text.txt --log base.elman", "the model in base.elman"),
        ("text.txt --cell cell.py:own --log cell.py", "is an input"),
        ("text.txt --valid cell.py -o cell.py", "is an input"),
        ("text.txt -o curve.jsonl", "not a model file"),
        ("text.txt -o m.elman --log m.elman.checkpoint", "the run's checkpoint"),
        ("text.txt -o base.elman --log curve.jsonl --resume", "has finished"),
    ],
)
def test_a_refused_run_changes_nothing(line, message, options, capsys, monkeypatch):
    monkeypatch.setattr("elman.training.memory_budget.memory_limit", lambda: 2**28)
    elman.train("text", "text.txt", steps=1, output="base.elman", log="curve.jsonl", **options)
    Path("cell.py").write_text("from elman.cells import gru as own\n")
    before = contents()
    assert message in command(capsys, "train", "text", *line.split(), "--steps=1", status=2).err
    assert contents() == before


def test_no_other_run_writes_an_output_that_is_in_use(options, at_step):
    model, refusals = elman.train("text", "text.txt", steps=1, **options), []

    def others():
        with ThreadPoolExecutor(1) as pool:
            for given in ({"output": "m.elman"}, {"log": "curve.jsonl"}):
                refusals.append(pool.submit(elman.train, "text", "text.txt", steps=1, **given).exception())
            refusals.append(pool.submit(model.save, "m.elman").exception())

    at_step(1, others)
    elman.train("text", "text.txt", steps=2, output="m.elman", log="curve.jsonl", **options)
    assert [isinstance(error, ElmanError) and "in use" in str(error) for error in refusals] == [True] * 3
    assert contents().keys() == {"text.txt", "m.elman", "curve.jsonl"}


@pytest.mark.parametrize(("more", "name"), [(["-o", "text.elman"], "text.elman"), ([], "text-2.elman")])
def test_a_run_killed_in_its_first_checkpoint_starts_again_and_tidies_up(more, name, options, capsys):
    command(capsys, *TEXT, "--steps=1")
    scratch_path(Path(name), "lock").touch()  # what such a kill leaves; see test_outputs.py
    scratch_path(Path(f"{name}.checkpoint"), "0123.tmp").mkdir()
    command(capsys, *TEXT, *more, "--steps=2", "--resume")
    assert elman.load(name).training["steps"] == 2
    assert contents().keys() == {"text.txt", "text.elman", name}


@posix
def test_a_hang_up_writes_a_checkpoint_and_then_has_its_usual_effect(options, at_step, updates):
    options |= {"steps": 6, "output": "m.elman"}
    at_step(2, signal.SIGHUP)
    seen = []
    before = signal.signal(signal.SIGHUP, lambda *_: seen.append(contents().keys()))
    try:
        with pytest.raises(SystemExit, match="129"):
            elman.train("text", "text.txt", **options)
        assert seen == [{"text.txt", "m.elman.checkpoint"}]
        elman.train("text", "text.txt", resume=True, **options)
        assert updates == list(range(6))
        signal.signal(signal.SIGHUP, signal.SIG_IGN)  # as under nohup
        assert elman.train("text", "text.txt", **options).training["ended"] == "finished"
    finally:
        signal.signal(signal.SIGHUP, before)


@pytest.mark.skipif(sys.platform != "linux", reason="needs /dev/full")
@pytest.mark.parametrize(
    ("broken", "terminal", "status"),
    [("pipe", False, 0), ("pipe", False, 130), ("disk", False, 0), ("disk", True, 0)],
)
def test_output_that_cannot_be_written_ends_no_run(broken, terminal, status, options, at_step, monkeypatch):
    def stream():
        if broken == "disk":
            return open("/dev/full", "w")
        reader, writer = os.pipe()
        os.close(reader)
        return open(writer, "w")

    if status:
        at_step(3, signal.SIGINT)
    monkeypatch.setenv("TTY_COMPATIBLE", str(int(terminal)))
    monkeypatch.setenv("TERM", "xterm")
    # Closing them fails if anything is left to flush, as Python's own exit would.
    with stream() as out, stream() as err, monkeypatch.context() as patch:
        patch.setattr(sys, "stdout", out)
        patch.setattr(sys, "stderr", err)
        with pytest.raises(SystemExit) as ended:
            main([*TEXT, "--steps=6"])
    assert ended.value.code == status
    assert elman.load("text.elman").training["steps"] == (4 if status else 6)


@pytest.mark.parametrize("task", TASKS)
def test_a_checkpoint_holds_no_training_data(task, tmp_path, crash):
    data, options = tiny(task, tmp_path)
    folds = {"folds": 2} if task in ("classify", "tag", "regress", "forecast") else {}
    crash(4, task, data, steps=2 if folds else 4, output=tmp_path / "m.elman", **options | folds)
    saved = (tmp_path / "m.elman.checkpoint").read_bytes()
    cells = [cell for cell in data.read_text().replace("\n", ",").split(",") if len(cell) > 7]
    assert cells
    secrets = [*cells, *(word for word in WORDS if len(word) > 3), tmp_path.name]
    assert [secret for secret in secrets if secret.encode() in saved] == []
