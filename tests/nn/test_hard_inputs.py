"""Inputs that trip other sequence tools."""

import copy

import numpy as np
import pytest
import torch
from layer_checks import assert_all_close, flat, with_gradients
from torch.nn.utils.rnn import PackedSequence, pack_sequence

import elman
from elman.cells import gru, lnlstm, lstm, mingru, rnn
from elman.errors import ShapeError
from elman.nn import Recurrent
from elman.ops import linear, log

pytestmark = pytest.mark.usefixtures("each_backend")


def test_an_empty_row_gives_zeros_keeps_its_state_and_adds_no_gradient():
    layer, x = Recurrent(lstm, 2, 5), torch.randn(3, 4, 2)
    start = {name: torch.randn(1, 3, 5, requires_grad=True) for name in "hc"}

    def run(rows):
        y, state = layer(
            x[rows], {name: value[:, rows] for name, value in start.items()}, torch.tensor([4, 0, 2])[rows]
        )
        return y, state, torch.autograd.grad(y.sum() + state["c"].sum(), [*layer.parameters(), start["c"]])

    y, state, (*gradients, of_start) = run([0, 1, 2])
    assert not y[1].any()
    assert all(torch.equal(state[name][:, 1], start[name][:, 1]) for name in start)
    assert (of_start[:, 1] == 1).all()
    assert_all_close(gradients, run([0, 2])[2][:-1])


def test_each_row_equals_that_row_alone():
    layer, x, lengths = Recurrent(lstm, 3, 5, 2, bidirectional=True), torch.randn(4, 6, 3), [2, 6, 1, 6]
    y, state = layer(x, lengths=np.array(lengths[::-1])[::-1])
    for row, length in enumerate(lengths):
        assert_all_close([y[row, :length], state["h"][:, row], state["c"][:, row]], layer(x[row, :length]))
        assert not y[row, length:].any()


@pytest.mark.parametrize("padding", [999.0, float("nan"), float("inf")])
def test_padding_reaches_neither_results_nor_gradients(padding):
    theirs = torch.nn.GRU(3, 5, 2, batch_first=True, bidirectional=True)
    layer, x = elman.accelerate(theirs), torch.randn(2, 5, 3)
    dirty = x.clone()
    dirty[1, 2:] = padding
    clean, found = (
        with_gradients(layer(given.requires_grad_(), lengths=[5, 2]), [given, *layer.parameters()])
        for given in (x, dirty)
    )
    assert_all_close(found, clean, 0)
    assert_all_close(found[1], theirs(pack_sequence([x[0], x[1, :2]]))[1])


def test_padding_is_harmless_to_a_cell_that_is_undefined_at_zero():
    layer = Recurrent(elman.cell(lambda x, h: h + linear("a", log(x))), 2, 3)
    x = torch.rand(2, 4, 2) + 1
    x[0, 1:] = 0
    assert all(t.isfinite().all() for t in with_gradients(layer(x, lengths=[1, 4]), list(layer.parameters())))


X = torch.zeros(2, 4, 3)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"state": {"h": torch.zeros(1, 3, 5)}}, r"\[1, 2, 5\].*\[1, 3, 5\]"),
        ({"state": {"h": torch.zeros(2, 5)}}, r"\[1, 2, 5\].*\[2, 5\]"),
        ({"state": {"z": torch.zeros(1, 2, 5)}}, "h, c.*'z'"),
        ({"state": torch.zeros(1, 2, 5)}, "2 state tensors"),
        ({"state": {"c": torch.zeros(1, 2, 5).double()}}, "float32.*float64"),
        ({"state": ("a", "b")}, "got str"),
        ({"lengths": [4, -1]}, "row 1 has length -1"),
        ({"lengths": [5, 1]}, "0 to 4, but row 0 has length 5"),
        ({"lengths": [2**62, 2**62]}, "row 0"),
        ({"lengths": [2**70, 1]}, "list of integers"),
        ({"lengths": [1, 2, 3]}, r"\[2\].*\[3\]"),
        ({"lengths": [1.5, 2]}, "integers"),
        ({"lengths": "ab"}, "list of integers"),
        ({"resets": torch.tensor([1])}, r"\[2, 4\].*\[1\]"),
        ({"x": torch.zeros(2, 4, 7)}, r"\[B, T, 3\].*\[2, 4, 7\]"),
        ({"x": torch.zeros(3)}, r"got \[3\]"),
        ({"x": X.long()}, "int64"),
        ({"x": X.numpy()}, "ndarray"),
        ({"x": X.to("meta")}, "meta"),
        ({"x": X.to_sparse()}, "sparse"),
        ({"x": PackedSequence(X[0], torch.tensor([2, 2, 2]))}, "add up to 6, but it holds 4"),
        ({"x": PackedSequence(X[0], torch.tensor([1, 3]))}, "never grow"),
        ({"x": PackedSequence(X[0], torch.tensor([3, 2, -1]))}, "positive"),
        ({"x": PackedSequence(X[0], torch.tensor([10**12]))}, "holds 4 rows"),
        ({"x": PackedSequence(X[0], torch.tensor([2, 2])), "lengths": [2, 2]}, "its own lengths"),
    ],
)
def test_wrong_arguments_are_named(arguments, message):
    with pytest.raises(ShapeError, match=message):
        Recurrent(lstm, 3, 5)(**{"x": X} | arguments)


@pytest.mark.parametrize(
    "weight", [torch.zeros(19, 5), torch.zeros(20, 4), torch.zeros(20), torch.zeros(20, 5).double()]
)
def test_a_parameter_replaced_by_a_wrong_one_raises(weight):
    layer = elman.nn.LSTM(3, 5)
    layer.weight_hh_l0 = torch.nn.Parameter(weight)
    with pytest.raises(RuntimeError):
        layer(X)


@pytest.mark.parametrize(("B", "T"), [(1, 1), (1, 3), (0, 3), (2, 0)])
def test_the_number_of_axes_never_depends_on_their_sizes(B, T):
    layer, x, h = Recurrent(gru, 1, 1), torch.randn(B, T, 1, requires_grad=True), torch.randn(1, B, 1)
    y, state = layer(x, h, lengths=[T] * B)
    assert (y.shape, state["h"].shape, layer.summary(state).shape) == ((B, T, 1), (1, B, 1), (B, 1))
    gradients = with_gradients((y, state), [x, *layer.parameters()])[2:]
    assert any(gradient.any() for gradient in gradients) == bool(B * T)
    assert T or torch.equal(state["h"], h)


@pytest.mark.parametrize("H", [1, 16, 19])
@pytest.mark.parametrize("kind", ["RNN", "GRU", "LSTM"])
def test_huge_inputs_saturate(kind, H):
    theirs = getattr(torch.nn, kind)(1, H, batch_first=True)
    layer = elman.accelerate(copy.deepcopy(theirs))
    x = torch.tensor([90, -90, 1e4, -1e4, 1e30, -1e30]).repeat(2, 1)[..., None].requires_grad_()
    y, _, values = layer.read(x)
    assert_all_close(y, theirs.double()(x.double())[0])
    assert all(tensor.isfinite().all() for tensor in with_gradients(y, [x, *layer.parameters()]))
    for gate in set(values) & set("ifoz"):
        assert set(values[gate][:, :, 4:].unique().tolist()) <= {0.0, 1.0}


@pytest.mark.parametrize("cell", elman.cells.BUILT_IN.values(), ids=elman.cells.BUILT_IN)
def test_a_nan_comes_out_in_its_row_only(cell):
    layer, x = Recurrent(cell, 3, 19), torch.randn(6, 4, 3)
    with torch.no_grad():
        clean = layer(x)[0]
        x[2, 1, 0] = float("nan")
        y = layer(x)[0]
    assert y[2, 1:].isnan().all()
    y[2, 1:] = clean[2, 1:]
    assert torch.equal(y, clean)


def test_fading_values_are_flushed_and_the_callers_mode_is_kept():
    layer = elman.nn.RNN(1, 64, bias=False, batch_first=True)
    x = torch.zeros(8, 3001, 1)
    x[:, 0] = 1
    y, _ = layer(x.requires_grad_())
    y[:, -1].sum().backward()
    # On every thread of the pool, which a large tensor is shared among.
    assert (torch.full((1 << 20,), 1e-30) * 1e-10).view(torch.int32).all()
    assert np.float32(1e-30) * np.float32(1e-10) > 0
    if "compiled" in layer.explain():
        for values in (y.detach().abs(), x.grad.abs()):
            assert values[values > 0].min() >= torch.finfo(torch.float32).tiny
            assert values[values > 0].min() < 1e-36


def test_an_integer_mask_is_a_mask():
    layer, x = Recurrent(gru, 3, 5), torch.randn(2, 4, 3)
    mask = torch.tensor([[0, 0, 1, 0], [0, 0, 0, 0]])
    y, _ = layer(x, resets=mask)
    assert torch.equal(y, layer(x, resets=mask.bool())[0])
    assert_all_close([y[0, 2:], y[1]], [layer(x[0, 2:])[0], layer(x[1])[0]])


@pytest.mark.parametrize("cell", [rnn, gru, lstm, lnlstm, mingru], ids=lambda cell: cell.name)
@pytest.mark.parametrize("start", [0.0, -0.7])
def test_chunks_agree_with_the_whole(cell, start):
    layer, x = Recurrent(cell, 3, 19), torch.randn(2, 12, 3)
    results = []
    for sizes in ([12], [1] * 12, [5, 1, 6]):
        state, outputs = {name: torch.full((1, 2, 19), start) for name in cell.states}, []
        for chunk in x.split(sizes, 1):
            y, state = layer(chunk, state)
            outputs.append(y)
        results.append(with_gradients([torch.cat(outputs, 1), *flat(state)], list(layer.parameters())))
    assert_all_close(results[1:], [results[0]] * 2, 1e-5)
