"""`elman export` and `elman import`, and the same from Python."""

import subprocess
import sys

import pytest
from numpy.testing import assert_allclose
from onnx_models import batch_first, one_node, run, saved
from random_networks import normal, text_network

import elman
from elman.cli import main
from elman.runtime.model_file import Bundle


@pytest.fixture(autouse=True)
def _folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    elman.Model(Bundle("text", text_network(3), ("\ufffd", "a", "\n"), {"tokens": "char"})).save("text.elman")
    saved(one_node("GRU", direction="bidirectional"), tmp_path)


def status(line):
    with pytest.raises(SystemExit) as stop:
        main(line.split())
    return stop.value.code


def test_a_text_model_goes_to_onnx_and_back(capsys):
    assert status("export text.elman -o text.onnx") == 0
    assert status("import text.onnx -o back.elman") == 0
    out, err = capsys.readouterr()
    assert not out
    assert "Wrote text.onnx: ONNX with LSTM, LSTM;" in err
    assert "Wrote back.elman: 3 tokens, lstm 6, lstm 6, linear 3;" in err
    first, back = (elman.load(name).generate("a", 40, seed=1) for name in ("text.elman", "back.elman"))
    assert first == back


def test_a_node_is_imported_by_command_and_from_python():
    assert status("import model.onnx -o node.elman --node rnn") == 0
    xs = normal(2, 6, 3)
    expected = batch_first(run("model.onnx", X=xs.transpose(1, 0, 2))["Y"])
    for model in (elman.load("node.elman"), elman.import_onnx("model.onnx", node="rnn")):
        assert_allclose(model.predict(xs), expected, atol=1e-5)


@pytest.mark.parametrize(
    ("name", "prefix"), [("Plays v2.c", "Plays_v2"), ("8-bit.h", "model_8_bit"), ("模型.c", "model")]
)
def test_c_names_come_from_the_file(name, prefix, tmp_path):
    elman.load("text.elman").export(name)
    assert f"int {prefix}_step({prefix}_state *state" in (tmp_path / name).read_text()


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("export text.elman -o text.c --prefix 2x", "A prefix is a letter"),
        ("export text.elman -o absent/text.c", "Cannot write"),
        ("export model.onnx -o text.c", "not an elman model"),
        ("import text.elman -o new.elman", "not an ONNX model"),
        ("import absent.onnx -o new.elman", "No such file"),
        ("import model.onnx -o model.onnx", "would overwrite"),
        ("import model.onnx -o text.elman --node gru", "Its recurrent nodes are 'rnn' (GRU)"),
    ],
)
def test_a_mistake_exits_with_2_and_changes_nothing(line, message, tmp_path, capsys):
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    assert status(line) == 2
    assert message in capsys.readouterr().err
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


def without(module, line):
    code = f"import sys; sys.modules[{module!r}] = None; from elman.cli import main; main()"
    return subprocess.run([sys.executable, "-c", code, *line.split()], capture_output=True, text=True)


def test_only_onnx_needs_the_extra_and_nothing_needs_torch():
    assert without("onnx", "export text.elman -o text.c").returncode == 0
    refused = without("onnx", "import model.onnx -o new.elman")
    assert refused.returncode == 2
    assert 'pip install "elman[onnx]"' in refused.stderr
    assert without("torch", "export text.elman -o text.onnx").returncode == 0
    assert without("torch", "import text.onnx -o new.elman").returncode == 0
