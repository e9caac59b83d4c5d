"""The nine newer cells against other people's implementations, with the same weights."""

import cell_peers as peers
import pytest
import torch
from layer_checks import assert_all_close, with_gradients
from torch.nn.functional import softplus

import elman
from elman.cells import BUILT_IN, MIXING_LAYERS

H = 128  # two heads of 64


def perturbed(cell, input_size):
    """No weight keeps a start of 0 or 1, which could hide its being in the wrong place."""
    torch.manual_seed(0)
    layer = elman.nn.Recurrent(cell, input_size, H)
    for weight in layer.parameters():
        weight.data += (0.03 if weight.numel() > 4 * H else 0.2) * torch.randn_like(weight)
    return layer


def assert_relatively_close(found, expected):
    """Each tensor on its own scale, since some gradients are small. One that is all zero fails."""
    for at, (a, b) in enumerate(zip(found, expected, strict=True)):
        assert (a - b).abs().max() < 1e-4 * b.abs().max(), f"tensor {at}"


@pytest.mark.parametrize("name", peers.PEERS)
def test_values_and_gradients_match_a_peer(name):
    layer, x = perturbed(BUILT_IN[name], H), torch.randn(2, 24, H, requires_grad=True)
    leaves = [x, *layer.parameters()]
    expected = with_gradients(peers.run(*peers.PEERS[name](layer.cell_weights(), H, 8), x), leaves)
    with elman.backend("compiled"):
        assert_relatively_close(with_gradients(layer(x)[0], leaves), expected)


def test_cfc_takes_the_elapsed_time():
    layer, x = perturbed(elman.cells.timed_cfc, (H, 1)), torch.randn(2, 6, H, requires_grad=True)
    elapsed = (3 * torch.rand(2, 6, 1)).requires_grad_()
    leaves = [x, elapsed, *layer.parameters()]
    expected = peers.run(*peers.cfc(layer.cell_weights(), H, 8, elapsed), x)
    assert_relatively_close(with_gradients(layer((x, elapsed))[0], leaves), with_gradients(expected, leaves))


@pytest.fixture
def compiled():
    with elman.backend("compiled"):
        yield


@pytest.mark.parametrize("name", MIXING_LAYERS)
def test_rows_are_independent_and_chunks_agree(name, compiled):
    layer, x, lengths = perturbed(BUILT_IN[name], H), torch.randn(4, 12, H), [5, 12, 0, 1]
    start = {key: value.detach() for key, value in layer(torch.randn(4, 3, H))[1].items()}
    for row, length in enumerate(lengths):
        x[row, length:] = torch.nan
    y, state = layer(x.requires_grad_(), start, lengths)
    assert all(one.isfinite().all() for one in with_gradients((y, state), [x, *layer.parameters()]))
    for row, length in enumerate(lengths):
        own = {key: value[:, row : row + 1] for key, value in start.items()}
        for steps in torch.arange(length).tensor_split([5, 6]):
            if len(steps):
                part, own = layer(x[row : row + 1, steps], own)
                assert_all_close(y[row, steps], part[0])
        assert not y[row, length:].any()
        assert_all_close({key: value[:, row : row + 1] for key, value in state.items()}, own)


@pytest.mark.parametrize("name", MIXING_LAYERS)
def test_large_inputs_stay_finite_and_a_nan_stays_in_its_row(name, compiled):
    layer = perturbed(BUILT_IN[name], H)
    x = torch.randn(3, 6, H).sign() * torch.tensor([90, 1e4, 1])[:, None, None]
    assert all(
        one.isfinite().all() for one in with_gradients(layer(x.requires_grad_())[0], [x, *layer.parameters()])
    )
    x.data[2, 3, 0] = torch.nan
    assert layer(x)[0].isnan().any(-1).tolist() == [[False] * 6] * 2 + [[False] * 3 + [True] * 3]


def test_the_papers_initialisations():
    torch.manual_seed(0)
    w = {name: elman.nn.Recurrent(cell, 8, 256).cell_weights() for name, cell in MIXING_LAYERS.items()}

    def spans(values, low, high):
        return 0.999 * low <= values.min() < low + 0.05 * (high - low) < values.max() <= 1.001 * high

    assert spans(softplus(w["mamba"]["dt_bias"]), 0.001, 0.1)
    assert_all_close(w["mamba"]["A_log"].exp().view(512, 16), torch.arange(1.0, 17).expand(512, 16))
    assert w["mlstm"]["f_bias"].tolist() == [3, 4, 5, 6]
    assert spans(torch.exp(-8 * softplus(w["rglru"]["rate"])), 0.9, 0.999)
    radius = torch.exp(-w["lru"]["nu_log"].exp())
    assert spans(radius, 0.9, 0.999)
    assert_all_close(radius**2 + w["lru"]["gamma_log"].exp() ** 2, torch.ones(256))
