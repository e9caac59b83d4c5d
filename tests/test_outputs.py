import errno
import os
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import portalocker
import pytest

from elman.atomic import replace_file
from elman.errors import ElmanError
from elman.outputs import check_output, has_lock_file, reserve, unused_name

TESTS = Path(__file__).parent
MODEL = TESTS / "runtime" / "version1" / "text.elman"
CHECKPOINT = TESTS / "training" / "version1" / "text.elman.checkpoint"


def contents(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


def in_another_run(function, *arguments):
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(function, *arguments).result()


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("data").mkdir()
    for name in ("input.txt", "other.txt", "data/one.txt"):
        Path(name).write_text("the user's")
    Path("image.png").write_bytes(b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR")
    Path("damaged.elman").write_bytes(MODEL.read_bytes()[:12])
    Path("empty").touch()
    shutil.copy(MODEL, "model.html")
    shutil.copy(CHECKPOINT, "run.elman")
    os.link("input.txt", "hard.txt")
    return tmp_path


@pytest.mark.parametrize(
    ("output", "kind", "message"),
    [
        ("input.txt", "text", "is an input"),
        ("data/../input.txt", None, "is an input"),
        ("hard.txt", "text", "is an input"),
        ("data/one.txt", "text", "part of the data in data"),
        ("model.html", None, "the model in"),
        ("model.html", "text", "the model in"),
        ("damaged.elman", "text", "the model in"),
        ("run.elman", "model", "the checkpoint in"),
        ("other.txt", "model", "not a model file"),
        ("image.png", "text", "not a text file"),
        ("data", "text", "a folder or a device"),
        ("absent/new.txt", "text", "Cannot write absent/new.txt: No such"),
    ],
)
def test_an_output_that_would_cost_earlier_work_is_refused(output, kind, message, folder):
    before = contents(folder)
    with pytest.raises(ElmanError, match=message):
        check_output(output, ["input.txt", "a text \0 and no path"], Path("data"), None, kind=kind)
    assert contents(folder) == before


@pytest.mark.parametrize(
    ("output", "kind"),
    [
        ("other.txt", "text"),
        ("data/new.txt", "text"),
        ("image.png", None),
        ("model.html", "model"),
        ("damaged.elman", "model"),
        ("empty", "model"),
        ("n" * 255, "text"),
    ],
)
def test_a_file_of_the_same_kind_may_be_replaced_and_is_not_touched_yet(output, kind, folder):
    before = contents(folder)
    check_output(output, "input.txt", "data", kind=kind)
    assert contents(folder) == before


def test_an_open_file_is_an_input_too(folder):
    with open("input.txt") as file, pytest.raises(ElmanError, match="is an input"):
        check_output("input.txt", file)


def test_no_writer_replaces_a_model_or_a_checkpoint_with_something_else(folder):
    before = contents(folder)
    for path, data in (("model.html", b"<html>"), ("run.elman", MODEL.read_bytes())):
        with pytest.raises(ElmanError, match="would overwrite the"):
            replace_file(path, data)
    assert contents(folder) == before
    replace_file("model.html", MODEL.read_bytes() + b"!")
    assert Path("model.html").read_bytes().endswith(b"!")


def test_an_output_in_use_is_refused_under_any_spelling_until_its_run_ends(folder):
    with reserve("out.txt", flag="-o"):
        check_output("out.txt")  # the run's own helpers may ask again
        with pytest.raises(ElmanError, match="-o and --log both name"):
            check_output("out.txt", flag="--log")
        for _ in range(2):  # a refused run must not take the lock away
            with pytest.raises(ElmanError, match="in use by another run"):
                in_another_run(check_output, folder / "data" / ".." / "out.txt")
        in_another_run(check_output, "new.txt")
    in_another_run(check_output, "out.txt")


def test_a_killed_run_blocks_nothing_and_the_next_clears_only_its_leftovers(tmp_path):
    program = (
        "import os, sys; from elman.outputs import reserve; from elman.atomic import replace_file\n"
        "def die(draft): draft.with_name('.tmp1').touch(); os._exit(9)\n"
        "with reserve(sys.argv[1]): replace_file(sys.argv[2], lambda _: replace_file(sys.argv[1], die))"
    )
    output, other = tmp_path / "out", tmp_path / "other"
    assert subprocess.run([sys.executable, "-c", program, output, other]).returncode == 9
    assert has_lock_file(output)
    assert len(list(tmp_path.iterdir())) == 3
    check_output(output)
    assert len(list(tmp_path.iterdir())) == 1
    check_output(other)
    assert not list(tmp_path.iterdir())


def test_a_file_system_without_locks_stops_no_work(tmp_path, monkeypatch):
    def unsupported(*_):
        raise OSError(errno.ENOLCK, "No locks available")

    monkeypatch.setattr(portalocker.portalocker, "lock", unsupported)
    with reserve(tmp_path / "out"):
        replace_file(tmp_path / "out", b"done")
    assert contents(tmp_path) == {tmp_path / "out": b"done"}


def test_an_unwritable_folder_is_tried_once(tmp_path, monkeypatch):
    """On Windows, tempfile takes "access denied" for a name that is taken, and tries billions of others."""
    tries = []

    def denied(path, *_, **__):
        tries.append(path)
        raise PermissionError(errno.EACCES, "Access is denied")

    with monkeypatch.context() as patch:
        patch.setattr("builtins.open", denied)
        patch.setattr(os, "open", denied)
        with pytest.raises(ElmanError, match="Access is denied"):
            check_output(tmp_path / "out")
    assert len(tries) == 1


def test_default_names_are_numbered(tmp_path):
    for _ in range(3):
        unused_name(tmp_path / "load.elman").touch()
    assert {path.name for path in tmp_path.iterdir()} == {"load.elman", "load-2.elman", "load-3.elman"}
