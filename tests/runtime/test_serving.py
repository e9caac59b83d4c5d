"""Slots, last outputs, states as JSON, and what an idle stream holds."""

import json
import pickle
import tracemalloc
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from random_networks import CELLS, bare, mixed_network, normal, run_float64

import elman
from elman.runtime import Runtime

NETWORK = mixed_network("tanh")


def test_slots_advance_alone():
    streams, xs = Runtime(NETWORK).streams(5), normal(5, 6, 3)
    expected, read = run_float64(NETWORK, xs), np.zeros(5, int)
    for slots in ([3, 0], [0], slice(1, 4), np.array([True, False, False, True, True]), [4, 3, 2, 1, 0]):
        rows = np.arange(5)[slots]
        assert_allclose(streams[slots].step(xs[rows, read[rows]]), expected[rows, read[rows]], atol=1e-5)
        read[rows] += 1
    assert_allclose(streams[2].feed(xs[2, 2:]), expected[2, 2:], atol=1e-5)


def test_a_slot_is_read_set_and_freed():
    runtime, xs = Runtime(NETWORK), normal(4, 3)
    streams, single = runtime.streams(3), runtime.stream()
    streams[1].feed(xs[:3])
    single.state = streams[1].state
    streams[2].state = json.loads(json.dumps(single.state))
    streams[1].reset()
    ys = streams.step(xs[[3, 3, 3]])
    assert_allclose(ys[2], single.step(xs[3]), atol=1e-6)
    assert_array_equal(ys[0], ys[1])
    assert not np.allclose(ys[1], ys[2])


def test_slots_of_a_table_s_streams():
    model = elman.load(Path(__file__).parents[1] / "tasks" / "version1" / "regress.elman")
    streams, single = model.streams(3), model.stream()
    row = dict.fromkeys([*single.inputs, *single.outputs], 1.0)
    assert_allclose(streams[[2]].step([row])[0], single.step(row), atol=1e-5)
    assert streams.surprise == [None, None, pytest.approx(single.surprise, abs=1e-4)]
    assert json.loads(json.dumps(streams.state))[2] == json.loads(json.dumps(streams[2].state))


@pytest.mark.parametrize("slots", [3, -1, [0, 0], [], [[0]], 0.5, "a", [True, False]])
def test_wrong_slots(slots):
    with pytest.raises(elman.ElmanError, match="slots from 0 to 2"):
        Runtime(NETWORK).streams(3)[slots]


def test_the_last_output_alone():
    streams, xs, lengths = Runtime(NETWORK).streams(3), normal(3, 1500, 3), [1500, 0, 700]
    whole = streams.copy()
    ys = whole.feed(xs, lengths)
    assert_allclose(streams.feed(xs, lengths, last=True), [ys[0, -1], np.zeros(4), ys[2, 699]], atol=1e-6)
    assert_allclose(streams.step(xs[:, 0]), whole.step(xs[:, 0]), atol=1e-6)


def test_a_state_is_a_dict_of_arrays_to_everything_but_json(tmp_path):
    state = Runtime(NETWORK).stream().state
    assert {type(value) for _, value in state.items()} == {str, np.ndarray}
    assert type(pickle.loads(pickle.dumps(state))) is dict
    with open(tmp_path / "state.json", "w") as file:
        json.dump({"session": state}, file, indent=1)
    assert json.loads((tmp_path / "state.json").read_text())["session"] == state.tolist()


def test_an_idle_stream_holds_little_more_than_its_state():
    runtime, xs = Runtime(bare(CELLS["lstm"], 3, 160)), normal(50, 3)

    def used():
        stream = runtime.stream()
        stream.feed(xs), stream.step(xs[0])
        return stream

    used()
    tracemalloc.start()
    streams = [used() for _ in range(50)]
    held = tracemalloc.get_traced_memory()[0] / len(streams)
    tracemalloc.stop()
    assert held < 2 * 160 * 4 + 2500


def test_slots_of_a_row_tagger():
    frame = pd.DataFrame({"x": np.sin(np.arange(200.0)), "state": ["up", "down", "idle", "up"] * 50})
    model = elman.train("tag", frame, target="state", steps=1, hidden=4, threads=1, progress=False)
    assert_allclose(model.streams(4)[[0, 2]].step([[0.5], [0.5]])[1], model.stream().step([0.5]), atol=1e-6)


def test_a_state_with_nan_is_strict_json():
    model = elman.load(Path(__file__).parents[1] / "tasks" / "version1" / "forecast.elman")
    stream = model.stream()
    stream.state = json.loads(json.dumps(stream.state, allow_nan=False))
    assert np.isnan(stream.state["expected"]).all()
