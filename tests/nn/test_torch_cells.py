"""RNNCell, LSTMCell and GRUCell against torch.nn's."""

import copy

import pytest
import torch
from layer_checks import assert_all_close, flat, with_gradients
from torch.nn.utils import parametrizations

import elman

KINDS = ["RNNCell", "LSTMCell", "GRUCell"]


def pair(kind, *args, **options):
    cells = []
    for package in (elman.nn, torch.nn):
        torch.manual_seed(1)
        cells.append(getattr(package, kind)(*args, **options))
    return cells


def state_for(cell, *batch):
    h = torch.randn(*batch, cell.hidden_size)
    return (h, torch.randn_like(h)) if isinstance(cell, torch.nn.LSTMCell) else h


@pytest.mark.parametrize(
    ("kind", "D", "H", "options"),
    [
        *((kind, 7, 7, {}) for kind in KINDS),
        ("RNNCell", 1, 1, {"nonlinearity": "relu"}),
        ("GRUCell", 32, 16, {"bias": False}),
        ("LSTMCell", 70, 131, {}),
    ],
)
@torch.no_grad()
def test_the_compiled_step_matches_torch(kind, D, H, options, monkeypatch):
    ours, theirs = pair(kind, D, H, **options)
    calls = [
        (torch.randn(*batch, D), state_for(ours, *batch))
        for batch in ([], [1], [2], [3], [5], [8], [37], [64])
    ]
    x = torch.randn(5, D) * 1e4
    x[1, 0] = torch.nan
    calls += [(torch.randn(D, 5).T, None), (x[[0, 2]].sign() * 90, state_for(ours, 2))]
    expected = [theirs(*call) for call in calls]
    monkeypatch.delattr(type(theirs), "forward")
    assert_all_close([ours(*call) for call in calls], expected)
    assert flat(ours(x))[0].isnan().any(1).tolist() == [False, True, False, False, False]


@pytest.mark.parametrize("kind", KINDS)
def test_gradients_reach_whatever_asks_for_them(kind):
    cells, x = pair(kind, 7, 7), torch.randn(3, 7)
    assert_all_close(*(with_gradients(cell(x, cell(x)), list(cell.parameters())) for cell in cells), 0)
    x.requires_grad_()
    assert_all_close(*(with_gradients(cell.requires_grad_(False)(x), [x]) for cell in cells), 0)


@torch.no_grad()
def test_every_change_to_the_weights_is_seen():
    cells, x, h = pair("GRUCell", 7, 7), torch.randn(3, 7), torch.randn(3, 7)
    for change in (
        lambda cell: cell.weight_hh.data.mul_(2),
        lambda cell: setattr(cell.weight_ih, "data", cell.weight_ih.data.T.contiguous().T * 3),
        lambda cell: setattr(cell, "bias_hh", None),
        lambda cell: parametrizations.weight_norm(cell, "weight_hh"),
    ):
        cells[0](x, h)
        for cell in cells:
            change(cell)
        assert_all_close(*(cell(x, h) for cell in cells))


@torch.no_grad()
def test_what_native_code_cannot_take_is_torchs():
    (ours, theirs), x = pair("LSTMCell", 7, 7), torch.randn(3, 7)
    ours(x, state_for(ours, 3))
    for arguments in ((x, state_for(ours, 2)), (x[:, :4],), (x.double(),), (x, (x,))):
        with pytest.raises((RuntimeError, IndexError)):
            ours(*arguments)
    assert ours(x[:0])[0].shape == (0, 7)
    assert_all_close(copy.deepcopy(ours).double()(x.double()), theirs(x))
    assert_all_close(torch.func.jvp(ours, (x,), (x,)), torch.func.jvp(theirs, (x,), (x,)))
    with torch.autocast("cpu"):
        assert torch.equal(ours(x)[0], theirs(x)[0])
