import numpy as np
import pytest
import torch
from random_networks import CELLS, bare, direction, mgu, mixed_network, normal, run_float64, text_network

from elman.cells import BUILT_IN
from elman.errors import ElmanError
from elman.models.backbone import build_backbone
from elman.models.config import BackboneConfig, BaselineBackbone
from elman.models.restore import NetworkModule, rebuilt
from elman.nn import Recurrent
from elman.nn.paths import backend
from elman.nn.saved_layers import to_layers
from elman.nn.saving import trace
from elman.runtime.network import Layer, Network
from elman.runtime.network import linear as linear_layer

GRU = BUILT_IN["gru"]
NETWORKS = {
    "text": text_network(7),
    "softmax": mixed_network("softmax"),
    "softplus": mixed_network("softplus"),
    "both ways": bare(mgu, sides=(False, True)),
    "backwards": bare(BUILT_IN["lstm"], sides=(True,)),
    "unlike directions": Network((Layer((direction(GRU, 3, 4), direction(mgu, 3, 6, reverse=True))),)),
    "odd states": bare(CELLS["odd_states"]),
    "no weights used": bare(CELLS["delay"], 3, 3),
}


@pytest.fixture(autouse=True)
def no_compiling():
    with backend("reference"):
        yield


@pytest.mark.parametrize("name", NETWORKS)
def test_a_restored_network_computes_and_saves_the_same(name):
    network, lengths = NETWORKS[name], [4, 0, 6]
    tokens = network.embedding is not None
    xs = np.random.default_rng(0).integers(7, size=(3, 6)) if tokens else normal(3, 6, 3)
    for row, length in enumerate(lengths):
        xs[row, length:] = -5 if tokens else np.nan
    module = NetworkModule(network)
    y = module(torch.tensor(xs), lengths)
    for row, length in enumerate(lengths):
        wanted = run_float64(network, xs[row : row + 1, :length])[0]
        np.testing.assert_allclose(y[row, :length].detach(), wanted, atol=2e-5)
        assert not y[row, length:].any()
    again = trace(module, xs[2:])
    np.testing.assert_allclose(run_float64(again, xs[2:]), run_float64(network, xs[2:]), atol=1e-6)
    if name != "no weights used":
        y.square().sum().backward()
        assert all(one.grad.isfinite().all() and one.grad.any() for one in module.parameters())


def test_the_state_carries_on():
    module, tokens = NetworkModule(text_network(7)), torch.arange(12).view(2, 6) % 7
    first, state = module.steps(tokens[:, :2])
    torch.testing.assert_close(torch.cat([first, module.steps(tokens[:, 2:], state)[0]], 1), module(tokens))


def test_resets_cut_a_reversed_layer_where_they_cut_a_bidirectional_one():
    both = bare(GRU, sides=(False, True))
    backwards = Network((Layer(both.cells[1:]),))
    x, resets = torch.tensor(normal(2, 6, 3)), torch.tensor([[0, 0, 1, 0, 0, 1], [1, 0, 0, 1, 0, 1]]) > 0
    wanted = NetworkModule(both).steps(x, None, [6, 5], resets)[0][..., 5:]
    torch.testing.assert_close(NetworkModule(backwards).steps(x, None, [6, 5], resets)[0], wanted)


def test_restoring_draws_no_random_numbers_and_keeps_a_tie():
    network = text_network(7)
    table = normal(7, 6)
    tied = Network((network.layers[1], linear_layer(table, normal(7))), table)
    before = torch.get_rng_state()
    network = NetworkModule(tied)
    assert torch.equal(before, torch.get_rng_state())
    assert sum(weight.numel() for weight in network.parameters()) == tied.parameter_count


@pytest.mark.parametrize(
    "cell", [GRU, BaselineBackbone("transformer", "learned", 5), BaselineBackbone("feedforward", None, 3)]
)
def test_a_backbone_is_rebuilt_with_new_dropout(cell):
    backbone, x = build_backbone(cell, 3, BackboneConfig(8, 2)), torch.randn(2, 9, 3)
    again, found, shape = rebuilt(to_layers(backbone), dropout=0.5)
    assert (found.name, shape) == (cell.name, BackboneConfig(8, 2, 0.5))
    assert not torch.allclose(again(x)[0], backbone(x)[0])
    torch.testing.assert_close(again.eval()(x)[0], backbone(x)[0])


def test_unlike_layers_are_not_one_backbone():
    with pytest.raises(ElmanError, match="one cell and one hidden size"):
        rebuilt((*to_layers(Recurrent(GRU, 3, 4)), *to_layers(Recurrent(GRU, 4, 5))))
