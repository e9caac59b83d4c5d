import json
import math
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from browser import open_page
from commands import command
from images import COLOURS, draw
from tiny_tasks import tiny

import elman
from elman.errors import DivergedError, ElmanError
from elman.runtime import container
from elman.tasks import TASKS
from elman.training import files, measured
from elman.training.checkpoint import identify
from elman.training.trainer import Trainer

VERSION1 = Path(__file__).parent / "version1"


@pytest.mark.parametrize(
    ("task", "more", "stop"),
    [
        *((task, {}, 8) for task in TASKS),
        ("text", {"average": 0.5, "weight_drop": 0.3, "tokens": "word"}, 8),
        ("text", {"cell": "transformer"}, 8),
        ("classify", {"folds": 2}, 12 + 8),
        ("forecast", {"folds": 2}, 24 + 8),
    ],
)
def test_a_resumed_run_writes_the_file_of_an_unbroken_one(task, more, stop, tmp_path, crash, updates):
    data, options = tiny(task, tmp_path)
    options |= {"steps": 12, "dropout": 0.3, "seed": 3} | more
    whole, broken = tmp_path / "whole.elman", tmp_path / "broken.elman"
    unbroken = elman.train(task, data, output=whole, progress=False, **options)
    all_steps = updates.copy()
    crash(stop, task, data, output=broken, **options)
    assert not broken.exists()
    updates.clear()
    resumed = elman.train(task, data, output=broken, resume=True, progress=False, **options)
    assert updates == all_steps[stop - 1 :]
    assert broken.read_bytes() == whole.read_bytes()
    assert [row | {"seconds": 0} for row in resumed.curve] == [row | {"seconds": 0} for row in unbroken.curve]
    assert not list(tmp_path.glob("*.checkpoint*"))


@pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals")
def test_after_a_kill_and_a_termination_the_run_ends_as_an_unbroken_one(tmp_path):
    data, options = tiny("text", tmp_path)
    options |= {"steps": 600, "threads": 1}
    output, log = tmp_path / "model.elman", tmp_path / "log.jsonl"
    output.write_bytes(b"an earlier model")
    line = [sys.executable, "-m", "elman", "train", "text", data, "-o", output, "--log", log]
    line += [f"--{name}={value}" for name, value in options.items()]
    for stop, rows, more in (("SIGKILL", 5, []), ("SIGTERM", 40, ["--resume"])):
        log.write_text("")
        with subprocess.Popen(line + more, stderr=subprocess.PIPE, text=True) as process:
            while log.read_text().count("\n") < rows and process.poll() is None:
                time.sleep(0.002)
            process.send_signal(getattr(signal, stop))
            said = process.stderr.read()
        assert process.returncode == -getattr(signal, stop), said
        assert output.read_bytes() == b"an earlier model"
        assert bool(list(tmp_path.glob(".*"))) == (stop == "SIGKILL")
    assert "Resuming after step 1," in said
    assert "Add --resume" in said
    elman.train("text", data, output=output, resume=True, log=log, progress=False, **options)
    elman.train("text", data, output=tmp_path / "whole.elman", progress=False, **options)
    assert output.read_bytes() == (tmp_path / "whole.elman").read_bytes()
    steps = [json.loads(row)["step"] for row in log.read_text().splitlines()]
    assert steps == sorted(set(steps))
    assert (steps[0], steps[-1]) == (3, 600)


def test_ctrl_c_saves_the_model_and_keeps_the_checkpoint(tmp_path, at_step):
    data, options = tiny("text", tmp_path)
    options |= {"steps": 12, "progress": False}
    whole = elman.train("text", data, output=tmp_path / "whole.elman", **options)
    output = tmp_path / "model.elman"
    at_step(3, signal.SIGINT)
    assert elman.train("text", data, output=output, **options).training["ended"] == "interrupted"
    assert elman.load(output).training["steps"] == 4
    elman.train("text", data, output=output, resume=True, **options)
    assert output.read_bytes() == whole.path.read_bytes()


def test_ctrl_c_keeps_a_copy_of_an_earlier_model_but_not_of_its_own(tmp_path, at_step, caplog):
    data, options = tiny("text", tmp_path)
    options |= {"steps": 12, "progress": False, "output": tmp_path / "m.elman"}
    good = elman.train("text", data, **options).path.read_bytes()
    at_step(0, signal.SIGINT)
    at_step(3, signal.SIGINT)
    for resume, steps in ((False, 1), (True, 4)):
        elman.train("text", data, resume=resume, **options)
        assert elman.load(tmp_path / "m.elman").training["steps"] == steps
    assert [path.read_bytes() for path in tmp_path.glob("m.old*")] == [good]
    assert "kept as m.old.elman" in caplog.text


def test_a_name_that_promises_another_format_gets_a_notice(tmp_path, caplog):
    data, options = tiny("text", tmp_path)
    elman.train("text", data, steps=1, output=tmp_path / "m.onnx", progress=False, **options)
    assert "`elman export`" in caplog.text


def test_a_run_by_the_clock_gets_the_time_that_it_had_left(tmp_path, crash, updates, monkeypatch):
    data, options = tiny("text", tmp_path)
    options |= {"minutes": 1, "output": tmp_path / "model.elman"}
    monkeypatch.setattr(time, "monotonic", lambda: 2.0 * len(updates))  # a step takes two seconds
    whole = elman.train("text", data, progress=False, **options).training["steps"]
    crash(20, "text", data, **options)
    assert 25 < elman.train("text", data, resume=True, progress=False, **options).training["steps"] == whole


def test_what_was_measured_is_given_again_and_then_added_to():
    values = [1.5]
    with measured.recording(values):
        assert [measured.broadcast_measurement(9.0), measured.broadcast_measurement(4)] == [1.5, 4]
    assert values == [1.5, 4]


def test_resuming_another_run_is_refused_and_loses_nothing(tmp_path, crash, capsys):
    data, options = tiny("text", tmp_path)
    output, checkpoint = tmp_path / "model.elman", tmp_path / "model.elman.checkpoint"
    crash(4, "text", data, output=output, steps=12, **options)
    saved = checkpoint.read_bytes()
    line = ["train", "text", data, "-o", output, "--resume", *(f"--{k}={v}" for k, v in options.items())]
    assert "--steps was 12, and is now 13" in command(capsys, *line, "--steps=13", status=2).err
    assert "--valid is not the same" in command(capsys, *line, "--steps=12", "--valid", data, status=2).err
    text = data.read_text()
    data.write_text(text.replace("fox", "xof", 1))
    assert "other data" in command(capsys, *line, "--steps=12", status=2).err
    assert checkpoint.read_bytes() == saved

    data.write_text(text)
    checkpoint.write_bytes(saved[:-9] + bytes([saved[-9] ^ 1]) + saved[-8:])
    assert "damaged file" in command(capsys, *line, "--steps=12", status=2).err
    assert "not a model" in command(capsys, "info", checkpoint, status=2).err
    checkpoint.write_bytes(saved)
    assert "Resuming after step 3" in command(capsys, *line, "--steps=12", "--threads=1").err
    assert "has finished" in command(capsys, *line, "--steps=12", status=2).err


def test_resuming_with_another_image_under_the_same_name_is_refused(tmp_path, crash):
    data, options = tiny("caption", tmp_path)
    options |= {"steps": 4, "output": tmp_path / "model.elman"}
    crash(2, "caption", data, **options)
    draw(tmp_path / "0.png", next(iter(COLOURS)), 99)
    with pytest.raises(ElmanError, match="images and the encoder are not those"):
        elman.train("caption", data, resume=True, progress=False, **options)


def test_another_runs_checkpoint_is_kept_and_each_run_resumes_its_own(tmp_path, crash, updates, caplog):
    data, options = tiny("text", tmp_path)
    options |= {"output": tmp_path / "model.elman"}
    crash(9, "text", data, steps=12, resume=True, **options)
    assert "starts from the beginning" in caplog.text
    checkpoint = tmp_path / "model.elman.checkpoint"
    saved = checkpoint.read_bytes()
    crash(4, "text", data, steps=6, **options)
    assert "--resume was not given" in caplog.text
    crash(3, "text", data, steps=12, **options)  # the first command again, but not as far
    options |= {"progress": False}
    elman.train("text", data, steps=1, **options)
    with pytest.raises(DivergedError):
        elman.train("text", data, steps=12, learning_rate=1e20, **options)
    assert checkpoint.read_bytes() == saved
    for steps, resumed_at in ((6, 3), (12, 8)):
        updates.clear()
        elman.train("text", data, steps=steps, resume=True, **options)
        assert updates == list(range(resumed_at, steps))
    assert [path.name for path in tmp_path.glob("*.checkpoint*")] == ["model.elman.checkpoint-3"]


def test_an_option_given_its_default_is_no_other_run(tmp_path, crash, updates):
    data, options = tiny("text", tmp_path)
    options |= {"steps": 3, "output": tmp_path / "model.elman"}
    crash(3, "text", data, **options)
    updates.clear()
    elman.train("text", data, seed=0, resume=True, progress=False, **options)
    assert updates == [2]


def test_fine_tuning_in_place_keeps_what_it_needs_to_resume(tmp_path, at_step):
    data, options = tiny("text", tmp_path)
    path = elman.train("text", data, output=tmp_path / "m.elman", steps=3, progress=False, **options).path
    origin = path.read_bytes()
    options = {"init": path, "output": path, "steps": 9, "progress": False}
    at_step(0, signal.SIGINT)
    assert elman.train("text", data, **options).path.name == "m.interrupted.elman"
    assert elman.train("text", data, resume=True, **options).training["ended"] == "finished"
    assert elman.load(path).training["steps"] == 9
    assert (tmp_path / "m.old.elman").read_bytes() == origin


def test_a_search_that_blows_up_costs_no_good_weights(tmp_path, monkeypatch):
    data, options = tiny("translate", tmp_path)
    update = Trainer.update

    def spike(trainer, loss, rate, spent):
        if trainer.counters.steps == 6:
            trainer.validate()
        return update(trainer, loss, 1e20 if trainer.counters.steps == 6 else rate, spent)

    monkeypatch.setattr(Trainer, "update", spike)
    model = elman.train("translate", data, steps=12, **options)
    assert (model.training["ended"], model.training["best_step"]) == ("diverged", 6)


def test_a_full_disk_is_found_at_the_first_step_and_later_costs_no_work(
    tmp_path, monkeypatch, updates, caplog
):
    data, options = tiny("text", tmp_path)
    options |= {"steps": 12, "output": tmp_path / "model.elman", "progress": False}
    replace_file, full = container.replace_file, [0]

    def write(path, contents):
        if updates[-1] in full:
            raise ElmanError(f"Cannot write {path}: No space left on device.")
        replace_file(path, contents)

    monkeypatch.setattr(container, "replace_file", write)
    with pytest.raises(ElmanError, match="No space left"):
        elman.train("text", data, **options)
    assert updates == [0]
    full[:] = range(3, 9)
    monkeypatch.setattr(files.Recorder, "checkpoint_is_due", lambda _: True)
    assert elman.train("text", data, **options).training["ended"] == "finished"
    assert "earlier checkpoint is intact" in caplog.text


@pytest.mark.skipif(sys.platform != "linux", reason="needs /dev/full")
def test_a_full_log_costs_no_work(tmp_path, caplog):
    data, options = tiny("text", tmp_path)
    assert len(elman.train("text", data, steps=6, log="/dev/full", progress=False, **options).curve) == 6
    assert caplog.text.count("No space left") == 1


def test_a_model_that_cannot_be_saved_is_had_by_resuming(tmp_path, monkeypatch):
    data, options = tiny("text", tmp_path)
    output, replace_file = tmp_path / "model.elman", container.replace_file
    options |= {"steps": 4, "output": output, "progress": False}

    def write(path, contents):
        if path == output:
            raise ElmanError(f"Cannot write {path}: No space left on device.")
        replace_file(path, contents)

    monkeypatch.setattr(container, "replace_file", write)
    with pytest.raises(ElmanError, match=r"No space left.* --resume"):
        elman.train("text", data, **options)
    monkeypatch.undo()
    assert elman.train("text", data, resume=True, **options).training["steps"] == 4


def test_data_is_known_by_its_contents_in_any_form(tmp_path):
    def digest(data):
        return identify("text", data, {}, tmp_path / "out.elman")["contents"]["data"]

    frame = pd.DataFrame({"a": [1, 2], "b": ["x", "y"]})
    forms = [
        frame,
        frame[::-1],
        frame.assign(b=[[1], [2]]),
        [("ab", "c")],
        [("a", "bc")],
        np.eye(2),
        np.eye(3),
    ]
    assert len(set(map(digest, forms))) == len(forms)
    assert digest(frame.copy()) == digest(frame)
    (tmp_path / "a.txt").write_text("one")
    before = digest(tmp_path)
    (tmp_path / "out.elman").write_text("the run's own")
    (tmp_path / "out.elman.checkpoint").write_text("the run's own")
    assert digest(tmp_path) == before
    word = digest([[(str(tmp_path), "NOUN")]])
    (tmp_path / "b.txt").write_text("two")
    assert digest([[(str(tmp_path), "NOUN")]]) == word
    assert digest(tmp_path) != before


@pytest.mark.parametrize("broken_again", [False, True])
def test_a_checkpoint_of_format_1_resumes(broken_again, tmp_path, crash, updates):
    output = tmp_path / "text.elman"
    shutil.copy(VERSION1 / "text.elman.checkpoint", tmp_path)
    options = {
        "hidden": 8,
        "layers": 1,
        "batch": 5,
        "window": 8,
        "steps": 12,
        "dropout": 0,
        "learning_rate": 0.01,
    }
    if broken_again:  # its later checkpoints are in format 2, and must still follow the old rules
        crash(3, "text", VERSION1 / "text.txt", device="cpu", output=output, resume=True, **options)
    model = elman.train(
        "text", VERSION1 / "text.txt", device="cpu", output=output, resume=True, progress=False, **options
    )
    assert updates == list(range(7, 12))
    assert model.training["valid_loss"] == pytest.approx(2.53817, abs=1e-4)  # that of the unbroken run


@pytest.mark.parametrize(
    ("task", "more", "valid_loss"),
    [("regress", "--window 8 --folds 2", 0.945398), ("forecast", "--horizon 3", 0.695770)],
)
def test_a_series_checkpoint_of_format_1_ends_as_the_unbroken_run_did(
    task, more, valid_loss, tmp_path, capsys
):
    shutil.copy(VERSION1 / f"{task}.elman.checkpoint", tmp_path)
    data, output = VERSION1.parents[1] / "tasks" / "version1" / "series.csv", tmp_path / f"{task}.elman"
    flags = f"--target sold --hidden 8 --batch 4 --steps 12 --device cpu --resume --json {more}"
    said = command(capsys, "train", task, data, "-o", output, *flags.split())
    assert "Resuming after step 7," in said.err
    assert json.loads(said.out)["valid_loss"] == pytest.approx(valid_loss, abs=1e-4)


def test_what_was_read_is_said_once_and_before_the_folds(tmp_path, capsys):
    data, options = tiny("classify", tmp_path)
    elman.train("classify", data, steps=1, folds=2, **options)
    said = capsys.readouterr().err
    assert said.index("Read ") == said.rindex("Read ") < said.index("Fold 1") < said.index("The model itself")


def test_the_curve_is_logged_and_drawn(tmp_path, capsys):
    data, _ = tiny("classify", tmp_path)
    log, page = tmp_path / "log.jsonl", tmp_path / "run.html"
    line = ["train", "classify", data, "--steps=12", "--hidden=8", "-o", tmp_path / "m.elman", "--log", log]
    result = json.loads(command(capsys, *line, "--report", page, "--json").out)
    rows = [json.loads(row) for row in log.read_text().splitlines()]
    assert [row["step"] for row in rows] == list(range(1, 13))
    assert min(row.get("valid_loss", math.inf) for row in rows) == result["valid_loss"]
    seen = open_page(page)
    assert seen.problems == []
    assert all(part in seen.text for part in ("from step 12 of 12", "accuracy", "tf-idf"))
    assert "overwrite the data" in command(capsys, *line[:-1], data, status=2).err
    assert "part of the data" in command(capsys, "train", "text", tmp_path, "--log", log, status=2).err
    assert "overwrite the model" in command(capsys, *line[:-1], tmp_path / "m.elman", status=2).err
    assert ".html" in command(capsys, *line, "--report", tmp_path / "run.png", status=2).err
