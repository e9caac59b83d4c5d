import subprocess
import sys

import pytest

from elman.kernels.cache import cached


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


PROGRAM = """
import sys
from dataclasses import replace
import elman
from elman.graph.sizing import size
from elman.kernels import kernel
if sys.argv[1] != "build":
    kernel.compile_module = lambda *_: sys.exit(7)
target = replace(kernel.host(), cpu="another") if sys.argv[1] == "moved" else None
kernel.compile_forward(size(elman.cells.gru.graph, 3, 5), target)
"""


def test_two_processes_fill_the_cache_at_once_for_one_processor_only():
    def start(mode):
        return subprocess.Popen([sys.executable, "-c", PROGRAM, mode])

    assert [process.wait() for process in [start("build"), start("build")]] == [0, 0]
    assert [process.wait() for process in [start("load"), start("moved")]] == [0, 7]
