"""What the runtime computes, against torch.nn, a float64 interpreter, and RTNeural's recorded outputs."""

import json

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from random_networks import CELLS, bare, dense, mixed_network, normal, recurrent, run_float64, text_network

import elman
from elman.cells import BUILT_IN
from elman.nn.saved_layers import to_layers
from elman.runtime import Runtime
from elman.runtime.model_file import Bundle
from elman.runtime.network import ACTIVATIONS, Network
from elman.runtime.network import linear as linear_layer
from elman.tasks import as_model


def close(ours, theirs):
    assert ours.dtype == np.float32
    assert ours.shape == theirs.shape
    assert_allclose(ours, theirs, atol=1e-5, rtol=1e-5)


@pytest.mark.parametrize("name", CELLS)
def test_every_cell_stepped_chunked_and_whole(name):
    network, xs = bare(CELLS[name], 5, 5), normal(3, 12, 5)
    runtime, expected = Runtime(network), run_float64(network, xs)
    close(runtime.run(xs), expected)
    stream = runtime.stream()
    close(np.stack([stream.step(x) for x in xs[0]]), expected[0])
    stream.reset()
    close(np.concatenate([stream.feed(part) for part in np.split(xs[1], [5, 6])]), expected[1])
    streams = runtime.streams(3)
    parts = streams.feed(xs[:, :5]), streams.step(xs[:, 5])[:, None], streams.feed(xs[:, 6:])
    close(np.concatenate(parts, 1), expected)


@pytest.mark.parametrize("activation", [None, *ACTIVATIONS])
def test_scaler_linear_layers_and_activations(activation):
    network, xs = mixed_network(activation), normal(2, 7, 3, scale=3) + np.float32([10, -3, 0])
    close(Runtime(network).run(xs), run_float64(network, xs))


@pytest.mark.parametrize("V", [1, 19, 5000])
def test_embedding_and_log_softmax(V):
    network, tokens = text_network(V), np.random.default_rng(0).integers(V, size=(2, 70))
    runtime, expected = Runtime(network), run_float64(network, tokens)
    close(runtime.run(tokens), expected)
    close(runtime.streams(2).feed(tokens.astype(np.uint16)), expected)
    stream = runtime.stream()
    close(np.stack([stream.step(tokens[0, 0]), stream.step(int(tokens[0, 1]))]), expected[0, :2])
    close(stream.feed(tokens[0, 2:].tolist()), expected[0, 2:])


@pytest.mark.parametrize("lengths", [[2, 6, 1, 6], [4, 0, 2, 0], [0, 0, 0, 0]])
def test_bidirectional_rows_equal_each_row_alone(lengths):
    both = (False, True)
    lstm, gru = recurrent(BUILT_IN["lstm"], 3, 5, sides=both), recurrent(BUILT_IN["gru"], 10, 19, sides=both)
    network, xs = Network((lstm, gru, dense(38, 2, "log_softmax"))), normal(4, 6, 3)
    xs[np.arange(6) >= np.array(lengths)[:, None]] = np.nan
    for x, y, length in zip(xs, Runtime(network).run(xs, lengths), lengths, strict=True):
        close(y[:length], run_float64(network, x[None, :length])[0])
        assert_array_equal(y[length:], 0)


def torch_layer(kind, **options):
    torch.manual_seed(0)
    return getattr(torch.nn, kind)(3, 19, 2, batch_first=True, **options)


@pytest.mark.parametrize(
    ("kind", "options"),
    [
        ("RNN", {"nonlinearity": "relu"}),
        ("GRU", {"bias": False}),
        ("GRU", {"bidirectional": True}),
        ("LSTM", {}),
        ("LSTM", {"proj_size": 4}),
    ],
)
@pytest.mark.filterwarnings("ignore:LSTM with projections")
def test_saved_layers_of_torch(kind, options, tmp_path):
    layer, xs = torch_layer(kind, **options), normal(2, 9, 3)
    expected = layer(torch.from_numpy(xs))[0].detach().numpy()
    elman.save(layer, tmp_path / "layer.elman")
    model = elman.load(tmp_path / "layer.elman")
    close(model.predict(xs), expected)
    close(model.predict(xs[1].tolist()), expected[1])
    if not layer.bidirectional:
        close(model.streams(2).feed(xs), expected)


@pytest.mark.parametrize("H", [1, 16, 19])
@pytest.mark.parametrize("name", ["lstm", "gru", "mingru"])
def test_chunks_agree_from_a_negative_state_and_huge_inputs_saturate(name, H):
    network, xs = bare(BUILT_IN[name], 1, H), normal(12, 1)
    whole = Runtime(network).stream()
    whole.state = {key: value if key == "model" else value - 0.7 for key, value in whole.state.items()}
    single, uneven = whole.copy(), whole.copy()
    expected = whole.feed(xs)
    close(np.stack([single.step(x) for x in xs]), expected)
    close(np.concatenate([uneven.feed(part) for part in np.split(xs, [5, 6])]), expected)
    whole.reset()
    assert abs(whole.feed(xs) - expected).max() > 0.01

    huge = np.float32([90, -90, 1e4, -1e4, 1e30, -1e30])[:, None, None]
    close(Runtime(network).run(huge), run_float64(network, huge))


def test_a_long_feed_crosses_blocks_with_and_without_lengths():
    network, xs = bare(BUILT_IN["lstm"]), normal(3, 2500, 3)
    expected, lengths = run_float64(network, xs), [2500, 0, 1500]
    stream, streams = Runtime(network).stream(), Runtime(network).streams(3)
    close(np.concatenate([stream.feed(part) for part in np.split(xs[0], [3, 2400])]), expected[0])
    real = (np.arange(2500) < np.array(lengths)[:, None])[..., None]
    close(streams.feed(np.where(real, xs, np.nan), lengths), expected * real)
    close(streams.step(xs[[0, 1, 2], [0, 0, 1500]])[1:], expected[[1, 2], [0, 1500]])


def test_more_streams_than_a_kernel_takes_at_once():
    network, xs = bare(BUILT_IN["gru"]), normal(2100, 3, 3)
    streams = Runtime(network).streams(2100)
    outputs = streams.step(xs[:, 0])[:, None], streams.feed(xs[:, 1:])
    close(np.concatenate(outputs, 1), run_float64(network, xs))


def test_nan_comes_out_in_its_own_stream_only():
    xs = normal(3, 4, 3)
    xs[1, 2, 0] = np.nan
    outputs = Runtime(bare(BUILT_IN["gru"])).streams(3).feed(xs)
    assert np.argwhere(np.isnan(outputs).any(-1)).tolist() == [[1, 2], [1, 3]]


@pytest.mark.parametrize("name", ["gru", "lstm"])
def test_rtneural_recordings(name, models_dir):
    folder = models_dir / "rtneural"
    weights = json.loads((folder / f"{name}_torch.json").read_text())
    kind = getattr(torch.nn, name.upper())
    modules = torch.nn.ModuleDict(
        {name: kind(1, 8), f"{name}2": kind(8, 8, 3), "dense": torch.nn.Linear(8, 1)}
    )
    modules.load_state_dict({key: torch.tensor(value) for key, value in weights.items()})
    head = linear_layer(np.float32(weights["dense.weight"]), np.float32(weights["dense.bias"]))
    network = Network((*to_layers(modules[name]), *to_layers(modules[f"{name}2"]), head))
    model = as_model(Bundle("layer", network))
    xs, ys = (np.loadtxt(folder / f"{name}_torch_{side}_python.csv") for side in "xy")
    stream = model.stream()
    stepped = np.stack([stream.step(x) for x in xs])
    for outputs in (stepped, model.stream().feed(xs), model.predict(folder / f"{name}_torch_x_python.csv")):
        assert_allclose(outputs[:, 0], ys, atol=1e-6)
