import errno
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from elman.compiler.cache import cached


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("ELMAN_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.mark.parametrize("damage", [lambda data: data[:-1], lambda data: b"", lambda data: data[:-1] + b"!"])
def test_a_damaged_entry_is_built_again(folder, damage):
    assert cached("key", lambda: b"first") == cached("key", lambda: b"second") == b"first"
    (entry,) = folder.iterdir()
    entry.write_bytes(damage(entry.read_bytes()))
    assert cached("key", lambda: b"third") == cached("key", lambda: b"fourth") == b"third"


def test_a_folder_that_cannot_be_written_is_no_error(folder):
    folder.write_text("a file stands in its way")
    assert cached("key", lambda: b"code") == b"code"


@pytest.mark.parametrize("has_home", [True, False])
def test_a_home_that_cannot_be_written_is_no_error(has_home, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    for name in ("ELMAN_CACHE", "XDG_CACHE_HOME", "HOME"):
        monkeypatch.delenv(name, raising=False)
    (tmp_path / "file").touch()
    if has_home:
        monkeypatch.setenv("HOME", str(tmp_path / "file" / "home"))  # not even root can write below a file
    else:
        monkeypatch.setattr("pwd.getpwuid", {}.__getitem__)
    assert [cached("key", word.encode) for word in ("first", "second")] == [b"first", b"second"]


def test_a_full_disk_leaves_no_part_of_an_entry(folder, monkeypatch):
    def write_half(path, data):
        path.write_text("half")
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(Path, "write_bytes", write_half)
    assert cached("key", lambda: b"code") == b"code"
    assert not list(folder.iterdir())


def test_an_entry_under_another_name_is_not_used(folder):
    for key in "ab":
        cached(key, key.encode)
    one, other = sorted(folder.iterdir())
    contents = one.read_bytes(), other.read_bytes()
    other.write_bytes(contents[0])
    one.write_bytes(contents[1])
    assert [cached(key, lambda: b"new") for key in "ab"] == [b"new", b"new"]


def test_a_model_runs_alike_from_a_damaged_cache_and_from_none(folder, monkeypatch):
    def run():
        return subprocess.run([sys.executable, "-c", GENERATE, MODEL], capture_output=True, check=True).stdout

    wanted, whole = run(), {entry: entry.read_bytes() for entry in folder.iterdir()}
    assert len(whole) > 2
    for entry, data in whole.items():
        entry.write_bytes(data[: len(data) // 2])
    assert run() == wanted
    assert all(len(entry.read_bytes()) == len(data) for entry, data in whole.items())
    monkeypatch.setenv("ELMAN_CACHE", str(next(iter(whole)) / "below a file"))
    assert run() == wanted


def test_writers_that_overlap_leave_one_whole_entry(folder):
    barrier, codes = threading.Barrier(4), [bytes([n]) * 500_000 for n in range(4)]

    def build(code):
        barrier.wait(60)  # so each has found the cache empty
        return code

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(lambda code: cached("key", lambda: build(code)), codes)) == codes
    assert len(list(folder.iterdir())) == 1
    assert cached("key", lambda: b"") in codes


MODEL = Path(__file__).parents[1] / "runtime" / "version1" / "text.elman"
GENERATE = "import sys, elman; print(ascii(elman.load(sys.argv[1]).generate(length=20, seed=0)))"
PROGRAM = """
import sys
from dataclasses import replace
import elman
from elman.compiler import kernel
if sys.argv[1] != "build":
    kernel.compile_module = lambda *_: sys.exit(7)
target = replace(kernel.host(), **{sys.argv[1]: "other"}) if sys.argv[1] in ("cpu", "features") else None
kernel.compile_forward(elman.cells.gru.sized(3, 5), target)
"""


def test_two_processes_fill_the_cache_at_once_for_one_processor_only():
    def start(mode):
        return subprocess.Popen([sys.executable, "-c", PROGRAM, mode])

    assert [process.wait() for process in [start("build"), start("build")]] == [0, 0]
    assert [process.wait() for process in map(start, ["load", "cpu", "features"])] == [0, 7, 7]
