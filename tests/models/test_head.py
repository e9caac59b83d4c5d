from unittest.mock import Mock

import numpy as np
import pytest
import torch
from torch.nn.functional import cross_entropy
from torch.utils._python_dispatch import TorchDispatchMode

from elman.models import head as module
from elman.models.head import PADDING, Head


@pytest.fixture(autouse=True)
def _four_rows_at_a_time(monkeypatch):
    monkeypatch.setattr(module, "_LOGITS_AT_ONCE", {"cpu": 1})
    monkeypatch.setattr(module, "_MIN_ROWS", 4)
    torch.manual_seed(0)


def expected_loss(head, y, targets, smoothing=0.0):
    scores = head(y).flatten(0, -2)
    return cross_entropy(
        scores, targets.flatten(), ignore_index=PADDING, reduction="sum", label_smoothing=smoothing
    )


@pytest.mark.parametrize("smoothing", [0.0, 0.1])
@pytest.mark.parametrize("tied", [False, True])
def test_the_loss_and_its_gradients_are_those_of_cross_entropy(smoothing, tied):
    head, embedding = Head(6, np.arange(11)).double(), torch.nn.Embedding(11, 6).double()
    if tied:
        embedding.weight = head.weight
    inputs, targets = torch.randint(11, (2, 3, 7))
    targets[1, 3:] = PADDING
    weights = [embedding.weight, head.weight, head.bias]
    ours = head.total_loss(embedding(inputs), targets, smoothing)
    theirs = expected_loss(head, embedding(inputs), targets, smoothing)
    torch.testing.assert_close(ours, theirs)
    torch.testing.assert_close(
        torch.autograd.grad(ours / 3, weights), torch.autograd.grad(theirs / 3, weights)
    )
    with torch.no_grad():
        torch.testing.assert_close(head.total_loss(embedding(inputs), targets, smoothing), theirs)


@pytest.mark.parametrize(
    ("smoothing", "has_own", "threads"), [(0.0, False, 1), (0.1, False, 2), (0.0, True, 2)]
)
def test_the_compiled_loss_is_cross_entropy_too(smoothing, has_own, threads, monkeypatch):
    compiled = Mock(wraps=module.loss_and_gradients)
    monkeypatch.setattr(module, "loss_and_gradients", compiled)
    monkeypatch.setattr("elman.nn.cross_entropy.threads", lambda: threads)
    y, weight, bias, own = (
        torch.randn(shape, requires_grad=True) for shape in [(1701, 37), (70, 37), 70, 1701]
    )
    targets, ruled_out = torch.randint(70, (1701,)), torch.zeros(70)
    ruled_out[-1] = -torch.inf if has_own else 100  # which would overflow
    ours = module.chunked_loss(y, weight, bias + ruled_out, targets, smoothing, own if has_own else None)
    logits = y.double() @ weight.double().T + bias + ruled_out
    logits = logits.scatter(1, targets[:, None], own[:, None].double()) if has_own else logits
    theirs = cross_entropy(logits, targets, reduction="sum", label_smoothing=smoothing).float()
    assert compiled.called
    leaves = [y, weight, bias, own][: 3 + has_own]
    results = [[loss, *torch.autograd.grad(loss / 3, leaves)] for loss in (ours, theirs)]
    torch.testing.assert_close(*results, rtol=1e-4, atol=1e-4)


def test_padding_alone_costs_nothing_even_where_it_is_nan():
    head, y = Head(6, np.arange(11)), torch.full((2, 6), torch.nan, requires_grad=True)
    loss = head.total_loss(y, torch.full((2,), PADDING))
    loss.backward()
    assert loss == y.grad.abs().sum() == head.weight.grad.abs().sum() == 0


def test_under_autocast_only_the_matmuls_lose_precision():
    head, y, targets = Head(16, np.arange(50)), torch.randn(30, 16).bfloat16(), torch.randint(50, (30,))
    with torch.autocast("cpu", torch.bfloat16):
        ours = head.total_loss(y.requires_grad_(), targets)
    theirs = expected_loss(head, y.float(), targets)
    torch.testing.assert_close(ours, theirs, rtol=2e-3, atol=0)
    gradients = [torch.autograd.grad(loss, [y, head.weight]) for loss in (ours, theirs)]
    torch.testing.assert_close(*gradients, rtol=0.02, atol=0.03)


def test_neither_pass_makes_or_keeps_all_the_logits():
    made, kept = [], []

    class Sizes(TorchDispatchMode):
        def __torch_dispatch__(self, function, types, args=(), kwargs=None):
            result = function(*args, **kwargs or {})
            made.append(result.numel() if isinstance(result, torch.Tensor) else 0)
            return result

    head, y = Head(2, np.arange(500)), torch.randn(400, 2, requires_grad=True)
    with (
        Sizes(),
        torch.autograd.graph.saved_tensors_hooks(lambda t: kept.append(t.numel()) or t, lambda t: t),
    ):
        head.total_loss(y, torch.randint(500, (400,))).backward()
    assert max(made) == 4 * 500
    assert sum(kept) == y.numel() + head.weight.numel() + head.bias.numel()
