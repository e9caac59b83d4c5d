"""How streams behave: their state, their independence, their memory, and what they refuse."""

import copy
import ctypes
import json
import pickle
import subprocess
import sys
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from random_networks import bare, mgu, normal, text_network

import elman
from elman.cells import lstm, rnn
from elman.errors import ElmanError
from elman.runtime import Runtime, format1
from elman.runtime.compiled import _chain
from elman.runtime.model_file import Bundle
from elman.tasks import as_model

XS = normal(10, 3)


@pytest.fixture(scope="module")
def rows():
    return Runtime(bare(lstm))


@pytest.fixture(scope="module")
def tokens():
    return Runtime(text_network(7))


def same_state(a, b):
    return a.keys() == b.keys() and all(np.array_equal(a[key], b[key]) for key in a)


def test_results_and_states_are_the_callers_own(rows):
    stream = rows.stream()
    given = [stream.step(XS[0]), stream.feed(XS[1:3]), stream.state["0.h"]]
    copies = copy.deepcopy(given)
    stream.step(XS[3]), stream.feed(XS[4:6])
    for array, kept in zip(given, copies, strict=True):
        assert_array_equal(array, kept)
        array[...] = np.nan
    assert_allclose(stream.feed(XS[6:]), rows.stream().feed(XS)[6:], atol=1e-6)


@pytest.mark.parametrize(
    "duplicate", [lambda s: s.copy(), copy.copy, copy.deepcopy, lambda s: pickle.loads(pickle.dumps(s))]
)
def test_a_copy_goes_on_independently(rows, duplicate):
    stream = rows.stream()
    stream.feed(XS[:4])
    twin = duplicate(stream)
    expected = stream.feed(XS[4:])
    del stream
    assert_array_equal(twin.feed(XS[4:]), expected)


def test_a_state_survives_json_and_npz(rows, tmp_path):
    stream = rows.stream()
    stream.feed(XS)
    np.savez(tmp_path / "state.npz", **stream.state)
    with np.load(tmp_path / "state.npz") as file:
        for saved in (file, json.loads(json.dumps(stream.state, default=np.ndarray.tolist))):
            other = rows.stream()
            other.state = saved
            assert same_state(other.state, stream.state)


def test_the_fingerprint_never_changes():
    """Users' saved states hold it. The description is the one that a format 1 file has."""
    described = json.loads((Path(__file__).parent / "version1" / "mgu_direction.json").read_text())
    shapes = bare(mgu).cells[0].graph.shapes
    weights = {name: np.ones(shape, np.float32) for name, shape in shapes.items()}
    layers = [{"kind": "recurrent", "directions": [described]}]
    chain = {"embedding": False, "scaler": False, "log_softmax": False, "layers": layers}
    network = format1.unpack(chain, {f"layers.0.0.{name}": one for name, one in weights.items()}, "")
    assert Runtime(network).stream().state["model"] == "24faaf386d3560c0"


def test_another_process_goes_on_from_a_state_without_torch(tmp_path):
    model = as_model(Bundle("text", text_network(4, mgu), ("?", "a", "b", "\n"), {"tokens": "char"}))
    model.save(tmp_path / "m.elman")
    stream = model.stream()
    stream.feed("abba")
    script = """
import pickle, sys, elman
model = elman.load(sys.argv[1])
stream = model.stream()
stream.state = pickle.load(sys.stdin.buffer)
result = stream.step("a"), model.streams(2).feed(["a", "bb"]).shape, len(model.generate(length=9))
assert "torch" not in sys.modules
pickle.dump(result, sys.stdout.buffer)
"""
    command = [sys.executable, "-c", script, tmp_path / "m.elman"]
    output, shape, length = pickle.loads(subprocess.check_output(command, input=pickle.dumps(stream.state)))
    assert_array_equal(output, stream.step("a"))
    assert (shape, length) == ((2, 2, 4), 9)
    assert_array_equal(pickle.loads(pickle.dumps(model)).stream().feed("abbaa")[-1], output)


def test_a_bad_state_is_refused_whole(rows):
    stream = rows.stream()
    zeros = stream.state
    stream.feed(XS)
    before = stream.state
    for state, message in [
        (None, "a stream's state"),
        (Runtime(bare(lstm, seed=1)).stream().state, "another model's"),
        (rows.streams(2).state, r"shape \[5\], but got \[2, 5\]"),
        (zeros | {"0.c": np.zeros(1)}, r"0.c of shape \[5\], but got \[1\]"),
        (zeros | {"0.c": ["a"] * 5}, "numbers for state 0.c"),
        (zeros | {"1.h": 0}, "but got '0.c', '0.h', '1.h'"),
    ]:
        with pytest.raises(ElmanError, match=message):
            stream.state = state
    assert same_state(stream.state, before)


@pytest.mark.parametrize(
    ("which", "cleared"),
    [(None, [0, 1, 2]), (1, [1]), ([True, False, True], [0, 2]), ([0, 0, 1], [2]), (np.int8(0), [0])],
)
def test_streams_reset_alone_and_a_mask_is_never_row_numbers(rows, which, cleared):
    streams, xs = rows.streams(3), normal(3, 4, 3)
    streams.feed(xs[:, :2])
    streams.reset(which)
    for row, outputs in enumerate(streams.feed(xs[:, 2:])):
        assert_allclose(outputs, rows.stream().feed(xs[row, 2 * (row in cleared) :])[-2:], atol=1e-6)


@pytest.mark.parametrize("which", [3, -1, True, [0, 1], [0, 1, 2], "a", 1.0])
def test_an_unclear_reset_is_refused(rows, which):
    with pytest.raises(ElmanError, match="mask"):
        rows.streams(3).reset(which)


def test_any_array_of_numbers_serves(rows):
    whole = np.arange(12).reshape(4, 3) % 2
    expected = rows.stream().feed(whole.astype(np.float32))
    unaligned = np.frombuffer(b"\0" + whole.astype(np.float32).tobytes(), np.float32, offset=1).reshape(4, 3)
    for xs in (whole.tolist(), whole > 0, whole.astype(">f8"), np.asfortranarray(whole), unaligned):
        assert_array_equal(rows.stream().feed(xs), expected)
        assert_allclose(rows.stream().step(xs[0]), expected[0], atol=1e-6)


def test_empty_inputs_keep_their_axes(rows, tokens):
    assert rows.stream().feed([]).shape == (0, 5)
    assert tokens.stream().feed([]).shape == (0, 7)
    assert rows.streams(1).feed([[]]).shape == (1, 0, 5)
    assert rows.run(np.zeros((0, 4, 3))).shape == (0, 4, 5)
    assert rows.run(np.zeros((2, 0, 3))).shape == (2, 0, 5)
    assert Runtime(bare(rnn, 1, 1)).streams(1).step([0.5]).shape == (1, 1)


@pytest.mark.parametrize(
    "bad",
    [
        1.0,
        [1.0],
        XS[0, :1],
        XS[:1],
        np.zeros(4, np.float32),
        None,
        "abc",
        [1, [2], 3],
        [1j, 0, 0],
        [None] * 3,
    ],
)
def test_bad_rows_are_refused_and_harm_nothing(rows, bad):
    stream = rows.stream()
    with pytest.raises(ElmanError, match="Expected"):
        stream.step(bad)
    with pytest.raises(ElmanError, match="Expected"):
        stream.feed([XS[0], bad])
    assert same_state(stream.state, rows.stream().state)


@pytest.mark.parametrize("bad", [-1, 7, 2**40, 2**63, 2**80, np.uint8(200), 1.5, "a", None, [1]])
def test_bad_tokens_are_refused_and_harm_nothing(tokens, bad):
    stream, streams = tokens.stream(), tokens.streams(2)
    for call, given in [
        (stream.step, bad),
        (stream.feed, [1] * 3000 + [bad]),
        (streams.step, [1, bad]),
        (streams.feed, [[1], [bad]]),
        (tokens.run, [[1, bad]]),
    ]:
        with pytest.raises(ElmanError, match="token numbers"):
            call(given)
    assert same_state(stream.state, tokens.stream().state)


def test_padding_may_hold_any_token(tokens):
    xs, expected = [[1, 2], [3, -(2**60)]], tokens.run([[1, 2], [3, 0]], [2, 1])
    assert_array_equal(tokens.run(xs, [2, 1]), expected)
    assert_array_equal(tokens.streams(2).feed(xs, [2, 1]), expected)


@pytest.mark.parametrize("lengths", [[-1, 2], [2, 5], [2], [1.5, 2]])
def test_bad_lengths(rows, lengths):
    for call in (rows.run, rows.streams(2).feed):
        with pytest.raises(ElmanError, match="lengths"):
            call(normal(2, 4, 3), lengths)


@pytest.mark.parametrize("count", [0, -1, 2.0, 10**12, None])
def test_bad_counts(rows, count):
    with pytest.raises(ElmanError, match="number of streams"):
        rows.streams(count)


@pytest.mark.parametrize("sides", [(False, True), (True,)])
def test_a_model_that_reads_backwards_says_why_it_cannot_stream(sides):
    runtime = Runtime(bare(rnn, sides=sides))
    for start in (runtime.stream, lambda: runtime.streams(2)):
        with pytest.raises(ElmanError, match=r"cannot stream.*not arrived.*predict"):
            start()


@elman.cell
def counter(x, h):
    return h + x


def test_threads_take_turns_on_one_stream_and_do_not_meet_on_their_own():
    runtime, one = Runtime(bare(counter, 1, 1)), np.ones(1, np.float32)
    shared = runtime.stream()

    def count(stream):
        return [y for _ in range(300) for y in (*stream.step(one), *stream.feed([1] * 9)[:, 0])]

    with ThreadPoolExecutor(4) as pool:
        assert sorted(np.concatenate([*pool.map(count, [shared] * 4)])) == [*range(1, 12_001)]
        assert [*pool.map(count, [runtime.stream() for _ in range(4)])] == [[*range(1, 3001)]] * 4


def test_a_step_is_one_native_call_that_releases_the_gil(tokens, monkeypatch):
    library, function = _chain()
    assert not function._flags_ & ctypes._FUNCFLAG_PYTHONAPI
    calls = []
    counting = (library, lambda table: calls.append(function(table)))
    monkeypatch.setattr("elman.runtime.compiled._chain", lambda: counting)
    assert np.exp(tokens.stream().step(3)).sum() == pytest.approx(1)
    assert len(calls) == 1


def traced(work):
    """The bytes that the work leaves behind, and the most that it held."""
    tracemalloc.start()
    try:
        work()
        return tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()


def test_single_steps_from_a_worker_thread_keep_memory_flat(rows):
    stream, x = rows.stream(), XS[0]

    def work():
        for _ in range(200_000):
            stream.step(x)

    with ThreadPoolExecutor(1) as pool:
        assert traced(lambda: pool.submit(work).result())[1] < 50_000


def test_feed_holds_little_but_its_output(rows):
    xs = np.ones((500_000, 3), np.float64)
    kept, peak = traced(lambda: rows.stream().feed(xs))
    assert kept < 1 << 20
    assert peak < len(xs) * 5 * 4 + (1 << 20)


def test_streams_share_their_weights():
    runtime = Runtime(bare(lstm, 256, 256))
    runtime.stream()
    assert traced(runtime.stream)[1] < 4 * runtime.network.parameter_count / 20


@pytest.mark.parametrize("kind", ["float32", "float64", "strided", "tokens"])
def test_a_long_feed_is_read_in_place_and_leaves_the_program_as_it_was(kind):
    network = text_network(9) if kind == "tokens" else bare(lstm)
    xs = normal(7000, 6)[:, ::2]
    xs = {"strided": xs, "tokens": np.arange(7000) % 9}.get(
        kind, xs.astype(kind if "float" in kind else float)
    )
    runtime = Runtime(network)
    stream, expected = runtime.stream(), runtime.run(xs[None])[0]
    long = stream.feed(xs[:6990])
    assert_allclose(stream.feed(xs[6990:]), expected[6990:], atol=1e-6)
    assert_allclose(long, expected[:6990], atol=1e-6)
