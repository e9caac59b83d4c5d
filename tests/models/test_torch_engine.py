"""Saved baseline backbones, run and streamed as a user meets them."""

import pickle
import subprocess
import sys

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from random_networks import baseline, dense, mgu, normal, recurrent

import elman
from elman.models.config import BaselineBackbone
from elman.models.restore import NetworkModule
from elman.models.running import runtime_for
from elman.runtime import Runtime
from elman.runtime.model_file import Bundle, write
from elman.runtime.network import Network

KINDS = [BaselineBackbone("transformer", kind, 5) for kind in ("rotary", "sinusoidal", "learned")]
KINDS += [
    BaselineBackbone("feedforward", None, 5),
    BaselineBackbone("transformer", None, 1),
    BaselineBackbone("feedforward", None, 1),
]
each_kind = pytest.mark.parametrize("kind", KINDS, ids=repr)
TOKENS = np.random.default_rng(0).integers(7, size=(3, 40))


def network_of(kind):
    return Network((baseline(kind, 4, 8, layers=2), dense(8, 7, "log_softmax")), normal(7, 4))


@each_kind
def test_steps_blocks_and_whole_runs_agree_after_saving(kind, tmp_path):
    write(tmp_path / "m.elman", Bundle("layer", network_of(kind)))
    model = elman.load(tmp_path / "m.elman")
    wanted = NetworkModule(network_of(kind))(torch.tensor(TOKENS)).detach().numpy()
    assert_allclose(model.runtime.run(TOKENS), wanted, atol=1e-5)
    stream, row = model.stream(), TOKENS[0].tolist()
    sizes = {name: np.shape(values) for name, values in stream.state.items()}
    got = [stream.step(row[0]), *stream.feed(row[1:3]), *map(stream.step, row[3:20]), *stream.feed(row[20:])]
    assert_allclose(got, wanted[0], atol=1e-5)
    assert {name: np.shape(values) for name, values in stream.state.items()} == sizes


@each_kind
def test_a_stream_is_copied_moved_and_reset(kind):
    runtime = runtime_for(network_of(kind))
    stream, other = runtime.stream(), runtime_for(network_of(kind)).stream()
    first = stream.feed(TOKENS[0, :13])
    other.state = {name: np.asarray(values).tolist() for name, values in stream.state.items()}  # as in JSON
    twins = [stream.copy(), pickle.loads(pickle.dumps(stream)), other]
    wanted = stream.feed(TOKENS[1])
    for twin in twins:
        assert_array_equal(twin.feed(TOKENS[1]), wanted)
    stream.reset()
    assert_array_equal(stream.feed(TOKENS[0, :13]), first)


@each_kind
def test_streams_in_a_batch_keep_to_themselves(kind):
    runtime = runtime_for(network_of(kind))
    streams, padded = runtime.streams(3), TOKENS[:, :12].copy()
    padded[1], padded[2, 2:] = -9, 99
    assert not streams.feed(padded, [12, 0, 2])[1].any()
    streams.reset(0)
    got = streams.feed(TOKENS[:, 12:])
    assert_allclose(got[:2], runtime.run(TOKENS[:2, 12:]), atol=1e-5)
    assert_allclose(got[2], runtime.run(np.delete(TOKENS[2:], range(2, 12), 1))[0, 2:], atol=1e-5)


def test_a_cell_and_a_baseline_backbone_stream_in_one_network():
    runtime, xs = runtime_for(Network((recurrent(mgu, 3, 4), baseline(KINDS[0], 4, 8)))), normal(9, 3)
    with elman.backend("reference"):
        assert_allclose(list(map(runtime.stream().step, xs)), runtime.run(xs[None])[0], atol=1e-5)


def test_a_state_fits_only_its_own_positions():
    ours, theirs = (runtime_for(network_of(kind)).stream() for kind in KINDS[:2])  # the same weights
    with pytest.raises(elman.ElmanError, match="another model's"):
        ours.state = theirs.state


@pytest.mark.parametrize("clock", [-7, np.nan, 1e30])
def test_a_spoilt_clock_is_no_crash(clock):
    stream = runtime_for(network_of(KINDS[2])).stream()
    stream.state = stream.state | {"0.clock": [clock]}
    assert np.isfinite(stream.feed(TOKENS[0])).all()


def test_what_a_baseline_backbone_cannot_do_is_refused(tmp_path):
    with pytest.raises(elman.ElmanError, match="cannot stream"):
        runtime_for(Network((baseline(KINDS[3], 4, 8, bidirectional=True),))).stream()
    with pytest.raises(elman.ElmanError, match="no compiled form"):
        Runtime(network_of(KINDS[0])).stream()
    with pytest.raises(elman.ElmanError, match="a batch may have"):
        runtime_for(network_of(BaselineBackbone("transformer", None, 4096))).streams(100_000)
    for name in ("m.onnx", "m.c"):
        with pytest.raises(elman.ElmanError, match="A transformer cannot be exported"):
            elman.Model(Bundle("layer", network_of(KINDS[0]))).export(tmp_path / name)
    assert not list(tmp_path.iterdir())


def test_no_steps_and_no_rows_give_empty_outputs():
    runtime = runtime_for(network_of(KINDS[0]))
    assert runtime.stream().feed([]).shape == (0, 7)
    assert runtime.run(TOKENS[:0]).shape == (0, 40, 7)
    assert runtime.run(TOKENS[:, :0]).shape == (3, 0, 7)


def test_loading_and_describing_a_baseline_backbone_imports_no_torch(tmp_path):
    write(tmp_path / "m.elman", Bundle("layer", network_of(KINDS[0])))
    code = "import sys, elman; print(elman.load('m.elman').info(), 'torch' in sys.modules)"
    said = subprocess.run([sys.executable, "-c", code], cwd=tmp_path, capture_output=True, text=True).stdout
    assert "'cell': 'transformer', 'layers': 2, 'hidden': 8" in said
    assert "'window': 5" in said
    assert said.endswith("False\n")
