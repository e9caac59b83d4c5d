"""A first layer that looks its input matmuls up, against the same layer on embedded tokens in float64."""

from copy import deepcopy
from unittest.mock import Mock

import pytest
import torch

import elman
from elman.compiler.kernel import Kernel, Partition
from elman.nn import layers, native
from elman.ops import linear, tanh


@elman.cell
def skipping(x, h):
    return tanh(linear("h", x, h)) + x


@pytest.fixture
def looked_up(monkeypatch):
    torch.manual_seed(0)
    monkeypatch.setattr(layers, "run_looked_up", Mock(wraps=layers.run_looked_up))
    return layers.run_looked_up


def check(layer):
    table, tokens = torch.randn(7, layer.input_size, requires_grad=True), torch.randint(6, (40, 9)).T
    state = {
        name: torch.randn(layer.num_layers, 9, layer.hidden_size, requires_grad=True)
        for name in layer.state_sizes
    }
    exact, found = deepcopy(layer).double(), []
    for one, (y, final) in (
        (layer, layer._embedded(tokens, table, state)),
        (exact, exact(table.double()[tokens], {name: value.double() for name, value in state.items()})),
    ):
        loss = y.square().sum() + final["h"].sum()
        found.append([y, *torch.autograd.grad(loss, [table, *state.values(), *one.parameters()])])
    torch.testing.assert_close(*found, rtol=1e-4, atol=1e-4, check_dtype=False)


@pytest.mark.parametrize("split", [Partition(), Partition(2, 4), Partition(2, 1, team=True)], ids=str)
def test_results_and_gradients_however_the_batch_is_shared(split, looked_up, monkeypatch):
    monkeypatch.setattr(Kernel, "split", lambda *_: split)
    check(elman.nn.Recurrent(elman.cells.gru, 5, 32, 2))
    assert looked_up.call_count == 1


def test_a_tape_that_is_made_again_in_segments(looked_up, monkeypatch):
    monkeypatch.setattr(native, "TAPE_LIMIT", 0)
    monkeypatch.setattr(native, "SEGMENT", 1)
    check(elman.nn.Recurrent(elman.cells.gru, 5, 19))
    assert looked_up.called


def test_a_product_that_a_matmul_or_the_backward_pass_reads(looked_up):
    @elman.cell
    def twice(x, h):
        return tanh(linear("h", linear("a", x, bias=False), h) * linear("b", x, bias=False))

    check(elman.nn.Recurrent(twice, 5, 16))
    assert looked_up.called


def test_a_cell_that_reads_its_input_directly_is_given_it(looked_up):
    check(elman.nn.Recurrent(skipping, 19, 19))
    assert not looked_up.called


@pytest.mark.parametrize("token", [-1, 7])
def test_native_code_never_gets_a_token_outside_the_table(token):
    layer, table = elman.nn.Recurrent(elman.cells.gru, 5, 19), torch.randn(7, 5, requires_grad=True)
    with pytest.raises(IndexError):
        layer._embedded(torch.full((9, 40), token), table, None)
