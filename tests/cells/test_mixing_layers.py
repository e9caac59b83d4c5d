"""The nine newer cells against other people's implementations, with the same weights."""

import cell_peers as peers
import pytest
import torch
from layer_checks import with_gradients

import elman
from elman.cells import BUILT_IN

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
