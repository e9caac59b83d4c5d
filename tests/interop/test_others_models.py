"""Imports what other programs wrote: torch's exporter, public models, and the onnx package's node cases."""

import warnings
from importlib import import_module
from pathlib import Path

import numpy as np
import onnx
import pytest
import torch
from numpy.testing import assert_allclose
from onnx import numpy_helper
from onnx.backend.test.case import node as node_cases
from onnx_models import batch_first, make_model, run, saved
from random_networks import normal, run_compiled
from torch import nn
from whole_networks import CAUSAL, LOOKING_AHEAD, gru
from whole_networks import Net as Whole

import elman
from elman import ElmanError
from elman.interop.onnx.importer import from_onnx


class Net(nn.Module):
    def __init__(self, rnn, body):
        super().__init__()
        self.rnn, self.body = rnn, body
        self.embed, self.first = nn.Embedding(11, 3), nn.Linear(3, 3)
        self.head, self.score = nn.Linear(6 * (1 + rnn.bidirectional), 4), nn.Linear(4, 1)
        self.start, self.drop = nn.Parameter(torch.randn(1, 1, 6)), nn.Dropout(0.5)
        self.norm = nn.BatchNorm1d(6)
        for tensor in (*self.norm.parameters(), self.norm.running_mean, self.norm.running_var):
            nn.init.uniform_(tensor, 0.5, 2)

    def forward(self, x):
        return self.body(self, x)


def flattened(net, x):
    y = net.rnn(x)[0]
    return net.head(y.reshape(-1, y.shape[2])).view(y.shape[0], y.shape[1], -1)


def scaled(net, x):
    y = net.rnn(net.first((x - torch.tensor([1.0, 2, 3])) / 2).relu())[0]
    return 1 - net.score(net.head(net.drop(y).tanh()).relu()).squeeze(-1).sigmoid() * 3


def both_ends(net, x):
    h = net.rnn(x)[1][0]
    return net.head(torch.cat([h[-2], h[-1]], 1).relu())


def normalised(net, x):
    return net.head(net.norm(net.rnn(x)[0].transpose(1, 2)).relu().transpose(1, 2))


def learned_start(net, x):
    return net.rnn(x, net.start.expand(1, x.shape[0], 6).contiguous())[0]


# name: (layer, its options, forward, what the input is)
TORCH = {
    "tagger": (
        nn.LSTM,
        {"bidirectional": True},
        lambda n, x: n.head(n.rnn(n.embed(x))[0]).log_softmax(-1),
        "tokens",
    ),
    "last state": (nn.GRU, {}, lambda n, x: n.head(n.rnn(n.embed(x) * 2)[1][-1]).softmax(-1), "tokens"),
    "last output": (nn.RNN, {"nonlinearity": "relu"}, lambda n, x: n.head(n.rnn(x)[0][:, -1]), "rows"),
    "last states both ways": (nn.LSTM, {"bidirectional": True}, both_ends, "rows"),
    "with states": (nn.LSTM, {"bias": False}, lambda n, x: n.rnn(x), "rows"),
    "flattened": (nn.GRU, {}, flattened, "rows"),
    "scaled": (nn.LSTM, {}, scaled, "rows"),
    "batch norm": (nn.RNN, {}, normalised, "rows"),
    "channels first": (nn.GRU, {}, lambda n, x: n.rnn(x.transpose(1, 2))[0], "channels"),
    "learned start": (nn.GRU, {"num_layers": 1}, learned_start, "rows"),
}


def exported(net, example, path, *, free=True, **options):
    axes = {"x": {0: "batch", 2 if example.shape[1:] == (3, 5) else 1: "time"}} if free else None
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(
            net, (example,), path, dynamo=False, input_names=["x"], dynamic_axes=axes, **options
        )
    return path


OLDER = [{"free": False, "opset_version": 11}, {"do_constant_folding": False, "opset_version": 13}]


@pytest.mark.parametrize(
    ("name", "options"),
    [(name, one) for at, name in enumerate(TORCH) for one in ({}, OLDER[at % 2])],
    ids=str,
)
def test_torch_exports_import_whole(name, options, tmp_path):
    kind, settings, body, inputs = TORCH[name]
    torch.manual_seed(0)
    net = Net(kind(3, 6, **{"num_layers": 2, "batch_first": True} | settings), body).eval()
    xs = torch.randint(11, (4, 9)) if inputs == "tokens" else torch.randn(4, 9, 3)
    arranged = (lambda x: x.transpose(1, 2)) if inputs == "channels" else (lambda x: x)
    imported = from_onnx(exported(net, arranged(xs[:2, :5]), tmp_path / "net.onnx", **options))
    ours, expected = run_compiled(imported.bundle.network, xs.numpy()), net(arranged(xs))
    expected = expected[0] if isinstance(expected, tuple) else expected
    last = name.startswith("last")
    assert_allclose((ours[:, -1] if last else ours).squeeze(), expected.detach(), atol=1e-5)
    assert [("last step" in notice) for notice in imported.notices] == [True] * last


def test_a_learned_start_is_lifted_with_its_node(tmp_path):
    net = Net(nn.GRU(3, 6, batch_first=True), learned_start)
    xs = torch.randn(4, 9, 3, generator=torch.Generator().manual_seed(0))
    network = from_onnx(exported(net, xs, tmp_path / "net.onnx"), "/rnn/GRU").bundle.network
    assert_allclose(run_compiled(network, xs.numpy()), net(xs).detach(), atol=1e-5)


def keras_style_head(m, x):
    y = m.rnn(x)[0]
    return torch.stack([m.head(y[:, t]).tanh() for t in range(y.shape[1])], 1)


WHOLE = {
    name: (CAUSAL | LOOKING_AHEAD)[name]
    for name in (
        "a TCN",
        "mean and max pooling",
        "a convolution without padding",
        "each channel alone",
        "reverse",
        "pooled over time",
        "pooled over time: a decoder",
    )
}
WHOLE["a skip connection"] = lambda: Whole(
    lambda m, x: m.norm(x + m.head(m.act(torch.add(*m.rnn(x)[0].split(5, -1))))),
    rnn=gru(bidirectional=True),
    act=nn.Sequential(nn.GELU(), nn.PReLU(), nn.ELU(), nn.SELU(), nn.Hardswish(), nn.Softsign(), nn.ReLU6()),
    head=nn.Linear(5, 3),
    norm=nn.LayerNorm(3),
)


@pytest.mark.parametrize(
    ("name", "free"), [*((name, True) for name in WHOLE), ("a TCN", False), ("a head", False)]
)
def test_whole_torch_networks_import_and_run_at_another_length(name, free, tmp_path):
    torch.manual_seed(0)
    net = WHOLE.get(name, lambda: Whole(keras_style_head, rnn=gru(), head=nn.Linear(5, 2)))().eval()
    path = exported(net, net.inputs(2 if free else 1, 12), tmp_path / "net.onnx", free=free)
    model, xs = elman.import_onnx(path), net.inputs(4, 30)
    ours, expected = model.predict(xs.numpy()), net(xs).detach().numpy()
    if name == "each channel alone":  # which only takes its last step
        ours = ours[:, -1].reshape(expected.shape)
    assert_allclose(ours, expected.swapaxes(1, 2) if name == "a TCN" else expected, atol=1e-4)


@pytest.mark.parametrize(
    ("file", "expected"), [("head_per_step", [0.38645, 0.46592, 0.50820]), ("gru_loop", [-0.34799, -0.40503])]
)
def test_two_forms_that_keras_writes(file, expected):
    model = elman.import_onnx(Path(__file__).with_name("onnx_files") / f"{file}.onnx")
    ys = model.stream().feed(np.ones((3, 2), np.float32))
    assert_allclose(ys.ravel()[-len(expected) :], expected, atol=1e-5)


class SecondStage(nn.Module):
    """DTLN's second network: one frame a call, with every state in one tensor."""

    def __init__(self):
        super().__init__()
        self.encode, self.decode = nn.Conv1d(8, 6, 1, bias=False), nn.Conv1d(6, 8, 1, bias=False)
        self.norm, self.rnn, self.mask = nn.LayerNorm(6), nn.LSTM(6, 5, 2, batch_first=True), nn.Linear(5, 6)

    def forward(self, x, state):
        encoded = self.encode(x.transpose(1, 2)).transpose(1, 2)
        y, ends = self.rnn(self.norm(encoded), tuple(state.permute(3, 1, 0, 2)[at] for at in range(2)))
        y = self.decode((encoded * self.mask(y).sigmoid()).transpose(1, 2)).transpose(1, 2)
        return y, torch.stack(ends, -1).transpose(0, 1)


def test_a_file_for_one_frame_becomes_a_stream(tmp_path):
    net, state, xs = SecondStage().eval(), torch.zeros(1, 2, 5, 2), torch.tensor(normal(1, 20, 8))
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(net, (xs[:, :1], state), tmp_path / "net.onnx", dynamo=False, opset_version=11)
    stream = elman.import_onnx(tmp_path / "net.onnx").stream()
    assert_allclose(stream.feed(xs[0].numpy()), net(xs, state)[0][0].detach(), atol=1e-5)


def test_the_stethoscope_model_whole(models_dir):
    path = models_dir / "stethoscope" / "rnn.onnx"
    network = from_onnx(path).bundle.network
    assert [one.name for one in network.cells] == ["lstm", "lstm"]
    xs = normal(1, 4001, 128, seed=1)
    assert_allclose(run_compiled(network, xs)[:, -1], run(path, Sentence=xs)["yhat"], atol=1e-5, rtol=1e-5)


def test_dtln_whole_against_its_own_frame_by_frame_loop(models_dir):
    path = models_dir / "dtln" / "model_1.onnx"
    frames = np.abs(normal(1, 20, 257))
    state, masks = np.zeros((1, 2, 128, 2), np.float32), []
    for t in range(20):
        mask, state = run(path, input_2=frames[:, t : t + 1], input_3=state).values()
        masks.append(mask)
    assert_allclose(run_compiled(from_onnx(path).bundle.network, frames), np.concatenate(masks, 1), atol=1e-5)


@pytest.mark.parametrize(("file", "count"), [("dtln/model_1.onnx", 2), ("gtcrn/gtcrn_simple.onnx", 14)])
def test_every_recurrent_node_of_the_denoisers(file, count, models_dir):
    graph = onnx.load(models_dir / file).graph
    stored = {tensor.name: numpy_helper.to_array(tensor) for tensor in graph.initializer}
    nodes = [node for node in graph.node if node.op_type in ("GRU", "LSTM")]
    assert len(nodes) == count
    for node in nodes:
        network = from_onnx(models_dir / file, node.name).bundle.network
        alone = onnx.helper.make_node(node.op_type, ["X", *node.input[1:4]], ["Y"])
        alone.attribute.extend(node.attribute)
        model = make_model(
            [alone], {"X": [25, 3, network.input_size]}, ["Y"], {k: stored[k] for k in node.input[1:4]}
        )
        xs = normal(3, 25, network.input_size)
        expected = batch_first(run(model, X=xs.transpose(1, 0, 2))["Y"])
        assert_allclose(run_compiled(network, xs), expected, atol=1e-5, err_msg=node.name)


def test_gtcrn_whole_is_refused_with_its_nodes(models_dir):
    with pytest.raises(ElmanError, match="first unsupported node") as refusal:
        from_onnx(models_dir / "gtcrn" / "gtcrn_simple.onnx")
    assert str(refusal.value).count("(GRU)") == 14


def _node_cases():
    # Importing a module registers its cases. collect_testcases would import every operator's, for seconds.
    for name in ("rnn", "gru", "lstm"):
        import_module(f"{node_cases.__name__}.{name}")
    cases = [
        case
        for case in node_cases._NodeTestCases
        if case.model.graph.node[0].op_type in ("RNN", "GRU", "LSTM")
    ]
    assert len(cases) >= 12
    return cases


@pytest.mark.parametrize("case", _node_cases(), ids=lambda case: case.name)
def test_the_onnx_packages_node_cases(case, tmp_path):
    model = onnx.ModelProto.FromString(case.model.SerializeToString())
    (node,), ((inputs, outputs),) = model.graph.node, case.data_sets
    given = dict(zip([one.name for one in model.graph.input], inputs, strict=True))
    xs = given.pop("X")
    if "sequence_lens" in given:
        assert (given["sequence_lens"] == len(xs)).all()
    model.graph.initializer.extend(numpy_helper.from_array(array, name) for name, array in given.items())
    network = from_onnx(saved(model, tmp_path)).bundle.network

    batchwise = any(attribute.name == "layout" and attribute.i for attribute in node.attribute)
    ys = run_compiled(network, xs if batchwise else xs.transpose(1, 0, 2))
    ys = ys.reshape(*ys.shape[:2], len(network.cells), -1)  # [B, T, directions, H]
    last = np.stack([ys[:, 0 if one.reverse else -1, side] for side, one in enumerate(network.cells)], 1)
    ours = {
        "Y": ys if batchwise else ys.transpose(1, 2, 0, 3),
        "Y_h": last if batchwise else last.transpose(1, 0, 2),
    }
    expected = dict(zip([one.name for one in model.graph.output], outputs, strict=True))
    for name in {"Y_h"} | (expected.keys() & {"Y"}):
        assert_allclose(ours[name], expected[name], atol=1e-5)
