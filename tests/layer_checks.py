"""What the tests of the layers share."""

import copy

import torch
from torch.nn.utils.rnn import PackedSequence

import elman
from elman.ops import linear, sigmoid, tanh


@elman.cell
def mgu(x, h):
    f = sigmoid(linear("f", x, h))
    n = tanh(linear("n", x, f * h))
    return (1 - f) * h + f * n


def flat(result):
    """Every tensor in a layer's result."""
    if isinstance(result, PackedSequence):
        return [result.data]
    if isinstance(result, torch.Tensor):
        return [result]
    return [
        tensor for part in (result.values() if isinstance(result, dict) else result) for tensor in flat(part)
    ]


def with_gradients(result, leaves):
    """A result's tensors, then the gradients of a fixed random mix of them."""
    tensors, generator = flat(result), torch.Generator().manual_seed(0)
    loss = sum((tensor * torch.randn(tensor.shape, generator=generator)).sum() for tensor in tensors)
    return [*tensors, *torch.autograd.grad(loss, leaves, materialize_grads=True)]


def assert_all_close(found, expected, tolerance=2e-5):
    for at, (a, b) in enumerate(zip(flat(found), flat(expected), strict=True)):
        scale = max(b.abs().max().item(), 1) if b.numel() else 1
        torch.testing.assert_close(
            a.double(),
            b.double(),
            rtol=0,
            atol=tolerance * scale,
            msg=lambda text, at=at: f"tensor {at}: {text}",
        )


def assert_matches_reference(layer, x, tolerance=2e-5, **options):
    """Compiled in float32 against the reference loop in float64: every state, named value and gradient."""
    results = []
    for name, dtype in (("compiled", torch.float32), ("reference", torch.float64)):
        twin, leaf = copy.deepcopy(layer).to(dtype), x.to(dtype, copy=True).requires_grad_()
        with elman.backend(name):
            results.append(with_gradients(twin.read(leaf, **options), [leaf, *twin.parameters()]))
    assert_all_close(*results, tolerance)
