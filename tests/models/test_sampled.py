import numpy as np
import pytest
import torch

from elman.models.head import Head, SampledLoss

COUNTS = np.random.default_rng(0).permutation(np.r_[5000 // np.arange(1, 39) ** 2, 0, 0])


def test_each_token_is_drawn_with_its_chance_and_the_commonest_always():
    torch.manual_seed(0)
    sampled = SampledLoss(COUNTS, 10)
    draws = torch.stack([sampled.draw() for _ in range(4000)])
    assert (draws.diff() > 0).all()
    shares = torch.bincount(draws.flatten(), minlength=40).double() / 4000
    torch.testing.assert_close(shares, sampled.probabilities, atol=0.03, rtol=0)
    assert shares[COUNTS.argmax()] == 1
    assert 0 < shares.min() < 0.1


def test_the_loss_and_its_gradients_are_those_of_the_equation():
    torch.manual_seed(0)
    sampled, head = SampledLoss(COUNTS, 10), Head(5, COUNTS).double()
    y, targets = torch.randn(40, 5, dtype=torch.float64, requires_grad=True), torch.arange(40)
    torch.manual_seed(1)
    ours = sampled(head, y, targets)
    torch.manual_seed(1)
    drawn, powers = sampled.draw().tolist(), head(y).exp()
    theirs = sum(
        (1 + sum(powers[n, j] / sampled.probabilities[j] for j in drawn if j != n) / powers[n, n]).log()
        for n in range(40)
    )
    torch.testing.assert_close(ours, theirs)
    weights = [y, head.weight, head.bias]
    torch.testing.assert_close(torch.autograd.grad(ours, weights), torch.autograd.grad(theirs, weights))


def test_the_sum_of_exponentials_is_right_on_average():
    torch.manual_seed(0)
    sampled, head = SampledLoss(COUNTS, 10), Head(5, np.ones(40, int))
    y, target = torch.randn(1, 5), torch.tensor([3])
    with torch.no_grad():
        mean = torch.stack([sampled(head, y, target).exp() for _ in range(500)]).mean()
        assert mean.item() == pytest.approx(head.total_loss(y, target).exp().item(), rel=0.05)
