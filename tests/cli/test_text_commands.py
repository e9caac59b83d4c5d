import json
import signal
import subprocess
import sys
import tempfile
from importlib import import_module

import pytest

import elman
from elman.cli import COMMANDS, main
from elman.nn.saved_layers import to_layers
from elman.runtime.model_file import Bundle
from elman.runtime.network import Network

FOX = "red fox ran\n" * 40
SMALL = ["--hidden", "16", "--threads", "1"]
CELLS = """
import elman
from elman.ops import linear, sigmoid, tanh

@elman.cell
def mgu(x, h):
    f = sigmoid(linear("f", x, h))
    return (1 - f) * h + f * tanh(linear("n", x, f * h))
"""


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "fox.txt").write_text(FOX)

    def run(*arguments, status=0):
        with pytest.raises(SystemExit) as ended:
            main(list(map(str, arguments)))
        captured = capsys.readouterr()
        assert ended.value.code == status, captured.err
        return captured

    return run


def modules_after(*arguments):
    code = "import sys, atexit; atexit.register(lambda: print(*sys.modules, file=sys.stderr))\n"
    code += "from elman.cli import main; main()"
    done = subprocess.run(
        [sys.executable, "-c", code, *arguments], capture_output=True, text=True, check=True
    )
    return set(done.stderr.split())


def test_train_info_eval_and_generate_with_a_user_s_cell(run, tmp_path):
    (tmp_path / "cells.py").write_text(CELLS)
    trained = run("train", "text", "fox.txt", "--cell", "cells.py:mgu", "--steps", 150, *SMALL, "--json")
    assert (
        json.loads(trained.out).items() >= {"model": "fox.elman", "steps": 150, "ended": "finished"}.items()
    )
    assert "100%" in trained.err
    (tmp_path / "cells.py").unlink()

    facts = json.loads(run("info", "fox.elman", "--json").out)
    weights = 11 * 16 + 2 * (16 * 16 + 16 * 16 + 16) + 16 * 11 + 11
    assert (
        facts.items() >= {"cell": "mgu", "hidden": 16, "vocabulary_size": 11, "parameters": weights}.items()
    )
    assert "150 steps" in run("info", "fox.elman").out

    scores = json.loads(run("eval", "fox.elman", "fox.txt", "--train", "fox.txt", "--json").out)
    assert scores == elman.load("fox.elman").evaluate("fox.txt", train="fox.txt")
    heading, *table = [
        line.split() for line in run("eval", "fox.elman", "fox.txt", "--train", "fox.txt").out.splitlines()
    ]
    assert heading[:3] == ["Not", "a", "test:"]
    assert table[0] == ["479", "characters", "loss", "bits", "perplexity"]
    assert [row[:2] for row in table[1:]] == [
        ["model", f"{scores['loss']:.4f}"],
        ["6-gram", f"{scores['baseline']['loss']:.4f}"],
    ]
    assert (
        run("generate", "fox.elman", "--prompt", "red f", "--length", 6, "--top-k", 1).out == "red fox ran\n"
    )

    for command in (["eval", "fox.elman", "fox.txt"], ["generate", "fox.elman"]):
        assert "torch" not in modules_after(*command)


def test_help_imports_nothing_heavy_and_every_command_has_some(run):
    assert not modules_after("--help") & {"numpy", "torch", "llvmlite"}
    for name, (module, _) in COMMANDS.items():
        assert name in run("--help").out
        assert import_module(f"elman.cli.{module}").command.__doc__.split()[0] in run(name, "--help").out


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("train text absent.txt", "absent.txt: No such file"),
        ("train poetry fox.txt", "one of: text"),
        ("train text fox.txt -o absent/m.elman", "Cannot write absent/m.elman"),
        ("train text fox.txt -o .", "it is a folder"),
        ("train text fox.txt -o fox.txt", "would overwrite the data"),
        ("train text fox.txt --cell ltsm", "--cell must be one of"),
        ("eval fox.txt fox.txt", "not an elman model"),
        ("generate absent.elman", "absent.elman: No such file"),
    ],
)
def test_a_mistake_exits_with_2_before_any_training(run, tmp_path, arguments, message):
    captured = run(*arguments.split(), status=2)
    assert message in captured.err
    assert "Training" not in captured.err
    assert captured.out == ""
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {"fox.txt": FOX}


def test_a_run_that_diverges_never_replaces_a_model(run, tmp_path, monkeypatch, caplog):
    from elman.tasks.text.job import TextJob

    (tmp_path / "fox.elman").write_bytes(b"earlier")
    arguments = ["train", "text", "fox.txt", "-o", "fox.elman", "--steps", 100, *SMALL]
    assert "diverged" in run(*arguments, "--learning-rate", 1e6, status=2).err

    sound = TextJob.loss

    def failing(job, step, state):
        loss, state = sound(job, step, state)
        return loss / (step < 30), state

    monkeypatch.setattr(TextJob, "loss", failing)
    run(*arguments, status=1)
    assert "diverged at step 31" in caplog.text
    assert (tmp_path / "fox.elman").read_bytes() == b"earlier"
    assert elman.load("fox.diverged.elman").training["best_step"] == 30


@pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals")
def test_ctrl_c_keeps_the_best_model_so_far(run):
    def hear_interrupts():  # a shell's background job starts with them ignored
        signal.signal(signal.SIGINT, signal.SIG_DFL)

    command = [sys.executable, "-m", "elman", "train", "text", "fox.txt", "--steps", str(10**9), *SMALL]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, preexec_fn=hear_interrupts) as process:
        try:
            assert any(line.startswith("Training") for line in process.stderr)
            process.send_signal(signal.SIGINT)
            assert process.wait(60) == 130
            said = process.stderr.read()
        finally:
            process.kill()
    assert "Interrupted" in said
    assert "Traceback" not in said
    model = elman.load("fox.elman")
    assert model.training["ended"] == "interrupted"
    assert len(model.generate(length=5)) == 5


@pytest.mark.slow
def test_the_demo_prints_samples_and_a_report_and_leaves_no_file_here(
    run, tmp_path, tmp_path_factory, monkeypatch
):
    monkeypatch.setattr(tempfile, "tempdir", str(elsewhere := tmp_path_factory.mktemp("temporary")))
    shown = run("demo", "--minutes", 0.03).out
    assert [len(sample) > 300 for sample in shown.split("--- after ")[1:]] == [True] * 3
    assert next(elsewhere.glob("*/memory.html")).as_uri() in shown
    assert [path.name for path in tmp_path.iterdir()] == ["fox.txt"]


def test_every_file_after_valid_is_held_out(run, tmp_path):
    (tmp_path / "a.txt").write_text("red fox\n")
    (tmp_path / "b.txt").write_text("fox ran\n")
    done = run("train", "text", "fox.txt", "--valid", "a.txt", "b.txt", "--steps", 1, *SMALL, "--json")
    assert json.loads(done.out).items() >= {"train_tokens": len(FOX), "valid_tokens": 15}.items()


@pytest.mark.parametrize("record", [5, {"a": 1}])
def test_info_bears_a_training_record_from_elsewhere(tmp_path, capsys, record):
    network = Network(to_layers(elman.nn.GRU(2, 3)))
    elman.Model(Bundle("layer", network, settings={"training": record})).save(tmp_path / "other.elman")
    with pytest.raises(SystemExit, match="0"):
        main(["info", str(tmp_path / "other.elman")])
    assert "gru" in capsys.readouterr().out
