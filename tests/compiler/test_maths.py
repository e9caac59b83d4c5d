"""The generated approximations against torch in float64, over the whole range of float32."""

import math

import pytest
import torch
from torch.nn import functional

import elman
from elman import ops

FUNCTIONS = {
    **{name: getattr(torch, name) for name in ("sigmoid", "tanh", "exp", "log", "sqrt", "abs", "relu")},
    "softplus": lambda x: functional.softplus(x, threshold=50),
    "silu": lambda x: x * x.sigmoid(),
}
MAGNITUDES = torch.cat(
    [torch.logspace(-30, 38, 4001), torch.linspace(0, 100, 20_001), torch.tensor([math.inf, math.nan])]
)


def compiled(step, x):
    x = x.clone().requires_grad_()
    with elman.backend("compiled"):
        y = elman.nn.Recurrent(elman.cell(step), x.shape[-1], 1)(x[None])[0][0]
    return y.detach().double(), torch.autograd.grad(y.sum(), x)[0].double()


@pytest.mark.parametrize("name", FUNCTIONS)
def test_values_are_right_to_a_few_units_in_the_last_place(name):
    x = torch.cat([MAGNITUDES, -MAGNITUDES])
    y, slope = compiled(lambda x, h: getattr(ops, name)(x), x)
    exact = x.double().requires_grad_()
    expected = FUNCTIONS[name](exact)
    torch.testing.assert_close(y, expected.float().double(), rtol=6e-7, atol=1e-35, equal_nan=True)
    usual = (x.abs() < 80) & expected.isfinite() & (x != 0)
    expected_slope = torch.autograd.grad(expected.sum(), exact)[0]
    torch.testing.assert_close(slope[usual], expected_slope[usual], rtol=2e-6, atol=2e-6)


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        (lambda x: ops.maximum(x, -x), lambda x: torch.maximum(x, -x)),
        (lambda x: ops.maximum(1, x), lambda x: torch.maximum(x.new_ones(1), x)),
        (lambda x: ops.minimum(x, 1), lambda x: torch.minimum(x, x.new_ones(1))),
        (lambda x: ops.clip(x, -1, 1), lambda x: x.clamp(-1, 1)),
        (lambda x: ops.relu(x) + 2 * abs(x), lambda x: x.relu() + 2 * x.abs()),
        (lambda x: ops.where(x >= 1, x, 2 * x), lambda x: torch.where(x >= 1, x, 2 * x)),
        (lambda x: x * (x != 1) + (x == 0) + (x <= -1), lambda x: x * (x != 1) + (x == 0) + (x <= -1)),
    ],
)
def test_kinks_and_nan_follow_torch(ours, theirs):
    x = torch.tensor([-2, -1, -0.5, 0, 0.5, 1, 2, math.nan], requires_grad=True)
    y, slope = compiled(lambda x, h: ours(x), x.detach())
    torch.testing.assert_close(y, theirs(x).double(), equal_nan=True)
    torch.testing.assert_close(slope[:-1], torch.autograd.grad(theirs(x).sum(), x)[0].double()[:-1])
