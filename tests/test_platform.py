"""What differs between operating systems. `.ci/emulate` runs these on Windows and AArch64 too."""

import ctypes
import json
import os
import platform
import socket
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest
import torch
from commands import command
from layer_checks import assert_matches_reference

import elman
from elman.cli import main, usage
from elman.compiler.llvm.jit import host
from elman.nn import pool
from elman.outputs import reserve
from elman.runtime.memory_budget import is_out_of_memory

TEXT = Path(__file__).parent / "runtime" / "version1" / "text.elman"
CLASSIFIER = Path(__file__).parent / "tasks" / "version1" / "classify_text.elman"
ELMAN = [sys.executable, "-m", "elman"]


def test_a_prompt_is_never_expanded():
    prompts = ["*", "~/50%% of $PATH %PATH%"]
    for prompt in prompts[: None if sys.platform == "win32" else 1]:
        done = subprocess.run(
            [*ELMAN, "generate", TEXT, "--prompt", prompt, "--length=1"], capture_output=True
        )
        assert done.stdout.startswith(prompt.encode()), done.stderr


def test_paths_are_expanded_where_no_shell_does_it(tmp_path, monkeypatch):
    for name in ("b.txt", "a.txt", "[a].txt"):
        (tmp_path / name).touch()
    for name in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(name, str(tmp_path))
    given = {}
    monkeypatch.setattr(usage, "sys", type("sys", (), {"platform": "win32"}))
    monkeypatch.setattr(usage.TyperCommand, "invoke", lambda _, ctx: given.update(ctx.params))
    with pytest.raises(SystemExit):
        main(["predict", "~/m.elman", "~/?.txt", "~/[a].txt", "*.none", "--missing=*"])
    assert Path(given["model"]) == tmp_path / "m.elman"
    names = ["a.txt", "b.txt", "[a].txt"]
    assert [*map(Path, given["data"])] == [*(tmp_path / name for name in names), Path("*.none")]
    assert "*" in given["missing"]


@pytest.mark.parametrize("way", ["pipe", "socket"][: 1 if sys.platform == "win32" else 2])
def test_a_dash_is_standard_input(way, tmp_path, capsys):
    (lines := tmp_path / "new.txt").write_bytes("red fox\r\ncafé \x1a au lait\n".encode())
    arguments = [*ELMAN, "predict", CLASSIFIER, "-"]
    if way == "pipe":
        piped = subprocess.run(arguments, input=lines.read_bytes(), capture_output=True)
    else:
        ours, theirs = socket.socketpair()
        with ours, theirs:
            ours.sendall(lines.read_bytes())
            ours.shutdown(socket.SHUT_WR)
            piped = subprocess.run(arguments, stdin=theirs, capture_output=True)
    expected = command(capsys, "predict", CLASSIFIER, lines).out.splitlines()
    assert len(expected) == 3
    assert piped.stdout.decode().splitlines() == expected, piped.stderr


@pytest.mark.parametrize(
    ("arguments", "status"),
    [(["generate", TEXT, "--length=1000000"], 1), (["stream", TEXT], 0)],
    ids=["generate", "stream"],
)
def test_a_reader_that_leaves_ends_the_command_quietly(arguments, status, tmp_path):
    (tmp_path / "long.txt").write_text("a" * 100_000)
    with (
        open(tmp_path / "long.txt") as text,
        subprocess.Popen(
            [*ELMAN, *arguments], stdin=text, stdout=subprocess.PIPE, stderr=subprocess.PIPE
        ) as run,
    ):
        assert run.stdout.read(1)
        run.stdout.close()
        assert (run.stderr.read(), run.wait()) == (b"", status)


@pytest.mark.parametrize("allocate", [torch.empty, np.empty])
def test_this_systems_words_for_no_memory_are_known(allocate):
    with pytest.raises((MemoryError, RuntimeError)) as caught:
        allocate(2**56)
    assert is_out_of_memory(caught.value)


def test_a_folder_that_cannot_be_written_is_refused(tmp_path, request):
    model = elman.load(TEXT)
    model.export(tmp_path / "first.c")  # imports all that it needs, while it may
    tmp_path.chmod(0o500)
    if hasattr(os, "geteuid") and os.geteuid() == 0:
        os.seteuid(65534)
        request.addfinalizer(lambda: os.seteuid(0))
    folder = Path(os.environ.get("LOCKED_FOLDER", tmp_path))  # Windows' chmod locks no folder
    with suppress(PermissionError):
        (folder / "probe").touch()
        pytest.skip("needs a folder that cannot be written: set LOCKED_FOLDER")
    with pytest.raises(elman.ElmanError, match="Cannot write"):
        model.export(folder / "text.c")


def test_an_output_in_use_is_refused_and_then_replaced(tmp_path):
    (output := tmp_path / "text.c").write_text("earlier")
    with reserve(output):
        refused = subprocess.run([*ELMAN, "export", TEXT, "-o", output], capture_output=True, text=True)
    assert "in use by another run" in refused.stderr
    elman.load(TEXT).export(output)
    assert "text_step" in output.read_text()
    assert os.listdir(tmp_path) == ["text.c"]


@pytest.mark.skipif(sys.platform != "linux", reason="prctl is Linux's")
def test_a_process_that_may_not_execute_memory_is_told_so():
    script = (
        "import ctypes, sys; from elman.cli import main\n"
        "PR_SET_MDWE = 65; ctypes.CDLL(None).prctl(PR_SET_MDWE, *map(ctypes.c_ulong, (1, 0, 0, 0))) and sys.exit(77)\n"
        "main(sys.argv[1:])"
    )
    done = subprocess.run([sys.executable, "-c", script, "generate", TEXT], capture_output=True, text=True)
    if done.returncode == 77:
        pytest.skip("needs PR_SET_MDWE, which came with Linux 6.3")
    assert done.returncode == 2
    assert "may not make memory executable" in done.stderr


@pytest.mark.skipif(sys.platform == "darwin", reason="nothing is known of the runtime that torch links there")
def test_torchs_pool_runs_a_function_on_several_threads_that_meet_at_a_barrier():
    number, count, wait = (ctypes.CFUNCTYPE(ctypes.c_int)(address) for address in pool.pool().addresses)
    arrived, seen = [], []

    @ctypes.CFUNCTYPE(None, ctypes.c_void_p)
    def work(data):
        arrived.append(number())
        wait()
        seen.append((data, count(), sorted(arrived)))

    pool.pool().parallel(ctypes.cast(work, ctypes.c_void_p).value, 1234, 3)
    assert seen == [(1234, 3, [0, 1, 2])] * 3


@pytest.mark.skipif((sys.platform, platform.machine()) != ("linux", "aarch64"), reason="needs Linux on Arm")
def test_arms_dot_products_are_found_where_numpy_finds_them():
    assert bool(host().int8_dot) == np._core._multiarray_umath.__cpu_features__["ASIMDDP"]
    assert host().bfloat16_dot or not os.environ.get("QEMU_CPU", "").startswith("max")


@pytest.mark.parametrize("cell", ["lnlstm", "deltanet"])
def test_compiled_layers_give_the_references_values_and_gradients(cell):
    torch.manual_seed(0)
    layer = elman.nn.Recurrent(getattr(elman.cells, cell), 5, 19 if cell == "lnlstm" else 16)
    assert_matches_reference(layer, torch.randn(3, 6, 5), lengths=[6, 1, 4], names=[])


def test_a_torch_step_is_traced_and_compiled():
    torch.manual_seed(0)
    cell, x = torch.nn.RNNCell(3, 4), torch.randn(2, 2, 3)
    with elman.backend("compiled"):
        y, _ = elman.nn.Scan(cell, torch.zeros(4))(x)
    assert torch.allclose(y[:, 1], cell(x[:, 1], cell(x[:, 0])), atol=1e-6)

    class Rounded(torch.autograd.Function):
        forward, backward = staticmethod(lambda _, x: x.floor()), staticmethod(lambda _, grad: grad)

    cell.forward = lambda x, h: Rounded.apply(h) + x.sum(-1, keepdim=True)
    with elman.backend("compiled"), pytest.raises(elman.ElmanError, match="Rounded, a custom autograd"):
        elman.nn.Scan(cell, torch.zeros(4))(x)


def test_a_model_is_trained_saved_and_streamed(tmp_path, capsys):
    (tmp_path / "é.txt").write_text("abcé" * 500, encoding="utf-8")
    model, options = (
        tmp_path / "é.elman",
        ["--steps=40", "--hidden=8", "--window=8", "--batch=4", "--learning-rate=0.05"],
    )
    command(capsys, "train", "text", tmp_path / "é.txt", "-o", model, "--threads=1", *options)
    assert json.loads(command(capsys, "info", model, "--json").out)["training"]["steps"] == 40
    assert elman.load(model).generate("ab", 6, temperature=0) == "céabcé"
    assert sorted(os.listdir(tmp_path)) == ["é.elman", "é.txt"]
