import pytest
import torch

from elman.nn.dropout import Dropout, drop


@pytest.mark.parametrize("rate", [0.05, 0.5, 0.9])
@pytest.mark.parametrize("wide", [False, True])
def test_every_unit_is_dropped_at_the_rate_and_the_mean_is_kept(rate, wide):
    torch.manual_seed(0)
    x = torch.ones(20_001, 1, 8, requires_grad=True)  # a column for each byte of a draw
    y = drop(x, rate, torch.int16) if wide else Dropout(rate)(x)
    torch.testing.assert_close((y == 0).float().mean(0), torch.full((1, 8), rate), atol=0.015, rtol=0)
    assert y.mean().item() == pytest.approx(1, abs=0.03)
    y.sum().backward()
    assert torch.equal(x.grad, y)


def test_nothing_is_dropped_in_evaluation():
    x = torch.randn(3, 5)
    assert torch.equal(Dropout(0.5).eval()(x), x)
