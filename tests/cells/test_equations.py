"""Each classic cell against its equations, typed again."""

import pytest
import torch
from layer_checks import assert_all_close, with_gradients
from torch import exp, sigmoid, tanh
from torch.nn.functional import layer_norm

import elman
from elman.cells import CLASSIC
from elman.testing import check_cell


def norm(w, name, value):
    return layer_norm(value, value.shape[-1:], w[f"{name}_gain"], w[f"{name}_bias"])


def rnn(w, a, x, h):
    return (tanh(a("h", x, h)),)


def relu_rnn(w, a, x, h):
    return (a("h", x, h).relu(),)


def lstm(w, a, x, h, c):
    c = sigmoid(a("f", x, h)) * c + sigmoid(a("i", x, h)) * tanh(a("g", x, h))
    return sigmoid(a("o", x, h)) * tanh(c), c


def gru(w, a, x, h):
    return (torch.lerp(tanh(a("nx", x) + sigmoid(a("r", x, h)) * a("nh", h)), h, sigmoid(a("z", x, h))),)


def mingru(w, a, x, h):
    return (torch.lerp(h, a("n", x), sigmoid(a("z", x))),)


def minlstm(w, a, x, h):
    f, i = sigmoid(a("f", x)), sigmoid(a("i", x))
    return ((f * h + i * a("n", x)) / (f + i),)


def lnlstm(w, a, x, h, c):
    i, f, g, o = (norm(w, gate, a(gate, x, h) - w[f"{gate}_bias"]) for gate in "ifgo")
    c = sigmoid(f) * c + sigmoid(i) * tanh(g)
    return sigmoid(o) * tanh(norm(w, "c", c)), c


def peephole(w, a, x, h, c):
    i, f = (sigmoid(a(gate, x, h) + w[f"{gate}_peep"] * c) for gate in "if")
    c = f * c + i * tanh(a("g", x, h))
    return sigmoid(a("o", x, h) + w["o_peep"] * c) * tanh(c), c


def slstm(w, a, x, h, c, n, m):
    """Without the stabiliser, which must change no output."""
    i, f = exp(a("i", x, h)), sigmoid(a("f", x, h))
    c, n = f * c + i * tanh(a("z", x, h)), f * n + i
    return sigmoid(a("o", x, h)) * c / n, c, n, m


def janet(w, a, x, h):
    s = a("f", x, h)
    return (sigmoid(s) * h + (1 - sigmoid(s - 1)) * tanh(a("g", x, h)),)


def indrnn(w, a, x, h):
    return ((a("h", x) + w["u"].clamp(-1, 1) * h).relu(),)


def diagonal(w, a, x, h):
    return (tanh(a("a", x)) * h + a("b", x),)


@pytest.mark.parametrize("name", sorted(CLASSIC.keys() - {"cfc"}))  # which has a peer
def test_a_cell_computes_its_equations(name):
    torch.manual_seed(0)
    layer, x = elman.nn.Recurrent(CLASSIC[name], 5, 19), torch.randn(6, 9, 5, requires_grad=True)
    for weight in layer.parameters():
        weight.data += 0.2 * torch.randn_like(weight)
    w = {key: value.double() for key, value in layer.cell_weights().items()}

    def affine(gate, *values):
        return sum(value @ w[f"{gate}_weight{at}"].T for at, value in enumerate(values)) + w[f"{gate}_bias"]

    states, outputs = [torch.zeros(6, 19, dtype=torch.float64) for _ in layer.cell.states], []
    for row in x.double().unbind(1):
        states = globals()[name](w, affine, row, *states)
        outputs.append(states[0])
    leaves = [x, *layer.parameters()]
    with elman.backend("compiled"):
        assert_all_close(with_gradients(layer(x)[0], leaves), with_gradients(torch.stack(outputs, 1), leaves))


@pytest.mark.parametrize("name", CLASSIC)
def test_a_cell_passes_the_authors_checks_and_survives_huge_inputs(name):
    assert max(check_cell(CLASSIC[name]).values()) < 1e-4
    x = torch.tensor([1e4, -1e4, 90, -1e4, -90, 1e4]).repeat(5, 1).T[None]
    assert elman.nn.Recurrent(CLASSIC[name], 5, 19)(x.requires_grad_())[0].isfinite().all()
