"""`elman stream`, as a process on real pipes."""

import json
import os
import signal
import subprocess
import sys
import threading
from contextlib import contextmanager
from functools import partial

import numpy as np
import pytest
from numpy.testing import assert_allclose
from random_networks import bare, mgu, normal, run_float64, text_network

from elman.cells import gru, mingru
from elman.runtime.model_file import Bundle
from elman.tasks import as_model

ELMAN = [sys.executable, "-m", "elman"]
BUFFERED = {"PYTHONUNBUFFERED": ""}  # so that a missing flush shows
MODELS = {
    "chars": Bundle("text", text_network(5, mgu), ("\ufffd", "a", "é", '"', "\n"), {"tokens": "char"}),
    "words": Bundle("text", text_network(5, mgu), ("<unk>", "to", "be", "or", "\n"), {"tokens": "word"}),
    "rows": Bundle("layer", bare(gru, 2, 2)),
    "wide": Bundle("layer", bare(mingru, 2, 30)),
    "numbered": Bundle("layer", text_network(5, mgu)),
    "both_ways": Bundle("layer", bare(gru, 2, 2, sides=(False, True))),
}


@pytest.fixture(scope="module", autouse=True)
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("models")
    for name, bundle in MODELS.items():
        as_model(bundle).save(folder / name)
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        yield folder


@contextmanager
def started(*arguments, **pipes):
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE) | pipes
    with subprocess.Popen([*ELMAN, "stream", *arguments], env=os.environ | BUFFERED, **pipes) as process:
        watchdog = threading.Timer(60, process.kill)  # a hang fails rather than blocks
        watchdog.start()
        try:
            yield process
        finally:
            watchdog.cancel()
            process.kill()


def run(*arguments, data, status=0):
    with started(*arguments) as process:
        output, errors = process.communicate(data)
    assert process.returncode == status, errors
    assert b"Traceback" not in errors
    return [json.loads(line, parse_constant=pytest.fail) for line in output.splitlines()], errors.decode()


def send(process, data):
    process.stdin.write(data)
    process.stdin.flush()
    return json.loads(process.stdout.readline())


def column(lines, key):
    return [line[key] for line in lines]


def test_characters_with_their_surprise_and_prediction():
    lines, errors = run("chars", data='\ufeffaé"\r\nza'.encode())
    tokens = [1, 2, 3, 4, 0, 1]
    scores = run_float64(MODELS["chars"].network, [tokens])[0]
    assert column(lines, "input") == [*'aé"\nza']
    assert column(lines, "known") == [token != 0 for token in tokens]
    assert lines[0]["surprise"] is None
    assert_allclose(column(lines, "surprise")[1:], -scores[range(5), tokens[1:]], atol=1e-5)
    assert column(lines, "prediction") == ['aé"\n'[at] for at in scores[:, 1:].argmax(1)]
    assert_allclose(column(lines, "probability"), np.exp(scores[:, 1:].max(1)), atol=1e-5)
    assert "'z'" in errors


@pytest.mark.parametrize(
    ("model", "exchanges"),
    [
        ("chars", [(b"a\xc3", "a"), (b"\xa9", "é"), (b"\r", "\n"), (b"\na", "a")]),
        ("words", [(b"to b", "to"), (b"e ", "be"), (b"\n", "\n")]),
        ("rows", [(b"1,2\r", [1, 2]), (b"\n3,4\n5,", [3, 4]), (b"6\n", [5, 6])]),
    ],
)
def test_each_item_is_answered_while_the_pipe_stays_open(model, exchanges):
    with started(model) as process:
        for data, item in exchanges:
            assert send(process, data)["input"] == item


def test_a_wrong_encoding_is_named_after_what_came_before_it():
    lines, errors = run("chars", data=b"a\na\xe9a", status=2)
    assert column(lines, "input") == [*"a\na"]
    assert all(part in errors for part in ("Line 2", "0xe9", "--encoding"))
    assert column(run("chars", "--encoding", "cp1252", data=b"a\xe9")[0], "input") == [*"aé"]


def test_bad_rows_are_named_and_leave_no_trace():
    data = b"a,b\n1,2\n\noops,1\n1,2,3\nnan,1\n3,-4\n0.5,0"
    lines, errors = run("rows", "--predicts-next", data=data, status=2)
    xs = np.array([[1, 2], [3, -4], [0.5, 0]])
    ys = run_float64(MODELS["rows"].network, xs[None])[0]
    assert_allclose(column(lines, "output"), ys, atol=1e-5)
    assert_allclose(column(lines, "surprise")[1:], np.sqrt(((xs[1:] - ys[:-1]) ** 2).mean(1)), atol=1e-5)
    assert [line.split()[1] for line in errors.splitlines() if "is skipped" in line] == ["4", "5", "6"]


def test_a_finite_row_that_overflows_the_model_leaves_no_trace():
    lines, errors = run("wide", data=b"1,2\n3.4e38,3.4e38\n3,4\n", status=2)
    assert_allclose(
        lines[1]["output"], run_float64(MODELS["wide"].network, np.array([[[1, 2], [3, 4]]]))[0, 1], atol=1e-5
    )
    assert "Line 2" in errors


def test_a_model_without_a_vocabulary_reads_token_numbers():
    lines, errors = run("numbered", data=b"1\n5\n1.5\n4\n", status=2)
    assert_allclose(column(lines, "output"), run_float64(MODELS["numbered"].network, [[1, 4]])[0], atol=1e-5)
    assert "from 0 to 4" in errors


@pytest.mark.parametrize(
    ("arguments", "first", "second"),
    [
        (["words"], b"to be\nor ", b"not to be"),
        (["rows", "--predicts-next", "--inputs", "b,a"], b"t;a;b\n9:00;1,5;2\n", b"9:01;3;4\n9:02;5;6\n"),
    ],
)
def test_two_runs_give_the_lines_of_one(arguments, first, second, tmp_path):
    parts = [run(*arguments, "--state", tmp_path / "state", data=data)[0] for data in (first, second)]
    assert all(parts)
    assert parts[0] + parts[1] == run(*arguments, data=first + second)[0]
    assert os.listdir(tmp_path) == ["state"]
    if "--inputs" in arguments:
        assert (parts[0][0]["input"], parts[0][0]["rest"]) == ([2, 1.5], ["9:00"])


@pytest.mark.skipif(os.name != "posix", reason="sends signals")
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_while_waiting_saves_the_state(number, tmp_path):
    with started("words", "--state", tmp_path / "state") as process:
        send(process, b"to b")
        process.send_signal(number)
        assert process.wait() == 128 + number
        assert process.stdout.read() == process.stderr.read() == b""
    assert json.loads((tmp_path / "state").read_text())["steps"] == 1


@pytest.mark.skipif(os.name != "posix", reason="sends signals")
@pytest.mark.parametrize("ending", ["signal", "closed pipe"])
def test_a_busy_run_stops_quietly_with_the_state_of_its_last_line(ending, tmp_path):
    xs = normal(5000, 2)
    np.savetxt(tmp_path / "rows", xs)
    with (
        (tmp_path / "rows").open() as rows,
        started("rows", "--state", tmp_path / "state", stdin=rows) as process,
    ):
        lines = [process.stdout.readline()]
        if ending == "signal":
            process.terminate()
            assert process.wait() == 143  # though nobody is reading
            lines += process.stdout
        else:
            process.stdout.close()
            assert process.wait() == 0
        assert process.stderr.read() == b""
    saved = json.loads((tmp_path / "state").read_text())
    assert saved["steps"] == len(lines) if ending == "signal" else 0 < saved["steps"] < len(xs)
    expected = run_float64(MODELS["rows"].network, xs[None, : saved["steps"]])[0, -1]
    assert_allclose(saved["state"]["0.h"], expected, atol=1e-5)


@pytest.mark.skipif(os.name != "posix", reason="needs a limit on a file's size")
def test_a_line_that_was_written_in_part_does_not_count(tmp_path):
    import resource

    limit = partial(resource.setrlimit, resource.RLIMIT_FSIZE, (4096, 4096))
    command = [sys.executable, "-u", *ELMAN[1:], "stream", "rows", "--state", tmp_path / "state"]
    run("rows", data=b"1,2\n")  # so that the kernels are cached
    with (tmp_path / "out").open("wb") as output:
        result = subprocess.run(command, input=b"1,2\n" * 500, stdout=output, preexec_fn=limit)
    written = (tmp_path / "out").read_text()
    assert result.returncode
    assert not written.endswith("\n")
    assert json.loads((tmp_path / "state").read_text())["steps"] == written.count("\n")


def test_a_second_stream_on_the_same_state_is_refused(tmp_path):
    state = tmp_path / "state"
    with started("rows", "--state", state) as first:
        send(first, b"1,2\n")
        lines, errors = run("rows", "--state", state, data=b"3,4\n5,6\n", status=2)
        first.communicate()
    assert not lines
    assert str(state) in errors
    assert json.loads(state.read_text())["steps"] == 1


def test_a_file_that_is_not_this_models_state_is_left_alone(tmp_path):
    state = tmp_path / "state"
    run("rows", "--state", state, data=b"1,2\n")
    whole = state.read_bytes()
    for content, message in [(whole, "another model's"), (whole[:50], "damaged"), (b"[1]", "not a state")]:
        state.write_bytes(content)
        assert message in run("wide", "--state", state, data=b"1,2\n", status=2)[1]
        assert state.read_bytes() == content


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["both_ways"], "cannot stream"),
        (["wide", "--predicts-next"], "as wide as its input"),
        (["rows", "--state", "absent/state"], "Cannot write"),
        (["rows", "extra"], "MODEL < FILE"),
        ([], "Missing argument"),
    ],
)
def test_mistakes_are_refused_before_any_output(arguments, message):
    lines, errors = run(*arguments, data=b"1,2\n", status=2)
    assert not lines
    assert message in errors


def test_the_command_imports_nothing_slow():
    command = [sys.executable, "-X", "importtime", *ELMAN[1:], "stream", "chars"]
    result = subprocess.run(command, input="a", capture_output=True, text=True, check=True)
    imported = {line.split("|")[-1].strip() for line in result.stderr.splitlines()}
    assert "llvmlite.binding" in imported
    assert not imported & {"torch", "pydantic", "rich", "onnx"}


def test_info_describes_a_bare_layer():
    facts = json.loads(subprocess.check_output([*ELMAN, "info", "both_ways", "--json"]))
    assert (facts["task"], facts["cell"], facts["bidirectional"], facts["output_size"]) == (
        "layer",
        "gru",
        True,
        4,
    )
