import pytest
import torch

import elman
from elman.compiler import autodiff
from elman.ops import Output, detach, linear, log, relu, sqrt, tanh, vector, where, with_shape
from elman.testing import check_cell


def test_a_cell_that_adds_its_input_passes_and_the_random_state_is_kept():
    before = torch.get_rng_state()
    errors = check_cell(elman.cell(lambda x, h: tanh(x + vector("u", 0.5) * h)))
    assert 0 < errors["gradients"] < 1e-5
    assert torch.equal(torch.get_rng_state(), before)


@pytest.mark.parametrize(
    ("step", "message"),
    [
        (lambda x, h: linear("a", x) + log(h), "output is not finite"),
        (
            lambda x, h: tanh(linear("a", x) + sqrt(linear("b", h, bias=None) ** 2)),
            "gradient of b_weight0 is not finite",
        ),
        (lambda x, h: (linear("a", x), linear("b", h))[0], "never uses b_weight0, b_bias"),
        (lambda x, h: h * tanh(linear("a", x, h)), "zero at every step"),
        (lambda x, h: (linear("a", x, h) + 1e6) - 1e6, "check of values"),
        (lambda x, spike, v: (v > 1, 0.9 * v + linear("a", x, spike)), "No gradient reaches a weight"),
        (lambda x, h: where(linear("a", x, h), 1, -1), "No gradient reaches a weight"),
        (lambda x, h: (Output(detach(h)), tanh(linear("a", x, h))), "No gradient reaches a weight"),
    ],
)
def test_faults_are_named(step, message):
    with pytest.raises(AssertionError, match=message):
        check_cell(elman.cell(step))


@pytest.mark.parametrize(
    "step",
    [
        lambda x, h: h + vector("gain") * tanh(linear("a", x, h)),
        lambda x, spike, v: (relu(v - 1), 0.9 * v + 0.1 * linear("a", x, spike)),
    ],
    ids=["gain", "threshold"],
)
def test_a_sound_cell_whose_output_starts_at_zero_passes(step):
    check_cell(elman.cell(step))


def test_a_state_that_never_reaches_the_output_is_warned_of():
    with pytest.warns(UserWarning, match="never depends on its state idle"):
        check_cell(elman.cell(lambda x, h, late, later, idle: (late, later, linear("a", x), h)))


def test_a_weight_behind_a_comparison_is_warned_of():
    with pytest.warns(UserWarning, match="No gradient reaches b_weight0, b_bias from"):
        check_cell(elman.cell(lambda x, h: tanh(linear("a", x, h)) * (linear("b", x) > 0)))


@pytest.mark.filterwarnings("error")
def test_a_matrix_cell_is_checked_at_a_size_that_it_can_have():
    @elman.cell
    def four_heads(x, S):
        k = linear("k", x).reshape(4, -1)
        S = 0.5 * with_shape(S, (4, k.shape[1], 2)) + k[..., None] * linear("v", x, width=2)
        return Output(linear("out", S.sum(-1).reshape(-1))), S

    assert 0 < check_cell(four_heads)["gradients"] < 1e-5
    with pytest.raises(elman.ElmanError, match="cannot be reshaped"):
        check_cell(four_heads, hidden_size=19)


def test_a_cell_with_two_inputs_is_checked():
    assert 0 < check_cell(elman.cells.timed_cfc, (3, 1))["gradients"] < 1e-5


def test_a_wrong_derivative_is_caught(monkeypatch, tmp_path):
    monkeypatch.setenv("ELMAN_CACHE", str(tmp_path))
    monkeypatch.setitem(autodiff.RULES, "tanh", lambda g, y, a: (g * (1 - y),))
    with pytest.raises(AssertionError, match="check of gradients"):
        check_cell(elman.cell(lambda x, h: tanh(linear("wrong", x, h))))
