"""Whole networks go to ONNX, and agree there with the modules that they were saved from."""

import json
import random

import numpy as np
import onnx
import pytest
import torch
from numpy.testing import assert_allclose
from onnx_models import run
from torch import nn
from whole_networks import CAUSAL, LOOKING_AHEAD, Net, gru, random_network

import elman
from elman.interop import export
from elman.nn.saving import trace
from elman.runtime.model_file import Bundle

NETWORKS = (
    CAUSAL | LOOKING_AHEAD | {f"random {n}": lambda n=n: random_network(random.Random(n)) for n in range(1)}
)
NETWORKS["a running maximum"] = lambda: Net(lambda m, x: x.cummax(1)[0] + x.flip(1).cumsum(1).flip(1))
NETWORKS["own cells both ways"] = lambda: Net(
    lambda m, x: m.rnn(x)[0], rnn=elman.nn.Recurrent(elman.cells.mingru, 3, 4, bidirectional=True)
)


def exported(make, folder, task="layer", frame=1):
    torch.manual_seed(0)
    net = make().eval()
    network = trace(net, net.inputs(2, 9), frame=frame, counts_steps=True)
    export(Bundle(task, network), folder / "net.onnx")
    onnx.checker.check_model(folder / "net.onnx", full_check=True)
    return torch.no_grad()(net), net.inputs, network, folder / "net.onnx"


def operators(path):
    return [node.op_type for node in onnx.load(path).graph.node]


@pytest.mark.parametrize("name", NETWORKS)
def test_an_export_agrees_with_its_module(name, tmp_path):
    net, inputs, network, path = exported(NETWORKS[name], tmp_path)
    xs = inputs(5, 23)
    assert_allclose(run(path, x=xs.numpy())["y"], net(xs), atol=1e-4)
    assert_allclose(elman.import_onnx(path).predict(xs.numpy()), net(xs), atol=1e-4)
    if network.pooled or not network.causal:
        ys = run(path, x=xs[:2].numpy(), lengths=np.array([23, 8]))["y"]
        short = net(xs[1:2, :8])[0]
        assert_allclose(ys[1] if network.pooled else ys[1, :8], short, atol=1e-4)
    if network.causal:
        first = run(path, x=xs[:, :1].numpy())
        state = {key.replace("next", "state"): value for key, value in first.items() if key != "y"}
        later = run(path, x=xs[:, 1:].numpy(), **state)["y"]
        time = None if network.pooled else 1 + (network.output_shape or (-1,)).index(-1)
        assert_allclose(
            later if network.pooled else np.concatenate([first["y"], later], time), net(xs), atol=1e-4
        )


def test_a_classifier_is_made_of_plain_operators_and_needs_only_x(tmp_path):
    *_, path = exported(CAUSAL["mean and max pooling"], tmp_path)
    found = operators(path)
    assert {"GRU", "ReduceSum", "ReduceMax", "MatMul", "Softmax"} <= set(found)
    assert not {"Scan", "CumSum", "Gemm", "Exp"} & set(found)
    graph = onnx.load(path).graph
    assert {one.name for one in graph.input} - {one.name for one in graph.initializer} == {"x"}


def test_a_convolution_needs_no_scan_and_a_tied_weight_is_stored_once(tmp_path):
    assert "Scan" not in operators(exported(CAUSAL["a TCN"], tmp_path)[-1])
    stored = onnx.load(exported(CAUSAL["tied embedding"], tmp_path)[-1]).graph.initializer
    assert [one.name for one in stored if sorted(one.dims) == [4, 7]] == ["embedding"]


def test_a_tagger_that_looks_ahead_has_no_states(tmp_path):
    *_, path = exported(NETWORKS["own cells both ways"], tmp_path, "tag")
    assert [one.name for one in onnx.load(path).graph.input] == ["x", "lengths"]


@pytest.mark.parametrize("pool", [lambda y: y, lambda y: y.mean(1)], ids=["steps", "pooled"])
def test_a_framed_network_takes_raw_rows(pool, tmp_path):
    net, inputs, _, path = exported(lambda: Net(lambda m, x: pool(m.rnn(x)[0]), rnn=gru()), tmp_path, frame=3)
    frames = inputs(2, 6)
    rows = torch.cat([frames.reshape(2, 18, 1), torch.ones(2, 2, 1)], 1).numpy()
    assert_allclose(run(path, x=rows)["y"], net(frames), atol=1e-5)
    assert_allclose(elman.import_onnx(path).predict(rows), net(frames), atol=1e-5)


def test_the_check_draws_inputs_of_the_scalers_scale(tmp_path):
    mean, scale = torch.tensor([1e6, -3, 0]), torch.tensor([2, 1e-6, 1e4])

    def forward(m, x):
        return m.rnn(m.entry((x - mean) / scale).sin())[0]

    net, inputs, _, path = exported(lambda: Net(forward, entry=nn.Linear(3, 3), rnn=gru()), tmp_path)
    xs = inputs(2, 5) * scale + mean
    assert_allclose(run(path, x=xs.numpy())["y"], net(xs), atol=1e-4)
    (scaler,) = (json.loads(one.value) for one in onnx.load(path).metadata_props if one.key == "elman.scaler")
    assert_allclose([scaler["mean"], scaler["scale"]], [mean, scale])
