"""Compares a layer's results and gradients with those of the reference loop in float64 on the CPU."""

import copy

import torch

import elman


def everything(layer, x, state, read=False, **options):
    """The results, and the gradients of a fixed random mixture of them, by name."""
    like = next(layer.parameters())
    leaves = {name: tensor.detach().to(like).requires_grad_() for name, tensor in ({"x": x} | state).items()}
    given = leaves.pop("x")
    y, final, *values = (layer.read if read else layer)(given, leaves, **options)
    final = (
        final if isinstance(final, dict) else dict(enumerate(final if isinstance(final, tuple) else [final]))
    )
    results = {"y": y} | {f"final {name}": value for name, value in final.items()} | dict(*values)
    generator = torch.Generator().manual_seed(0)
    loss = sum(
        (value * torch.randn(value.shape, generator=generator).to(value)).sum() for value in results.values()
    )
    leaves |= {"x": given} | dict(layer.named_parameters())
    grads = torch.autograd.grad(loss, list(leaves.values()), allow_unused=True, materialize_grads=True)
    results |= {f"gradient of {name}": grad for name, grad in zip(leaves, grads, strict=True)}
    return {name: value.detach().to("cpu", torch.float64) for name, value in results.items()}


def random_state(layer, batch):
    count = layer.num_layers * layer.directions
    return {name: torch.rand(count, batch, *shape) - 0.3 for name, shape in layer.state_shapes.items()}


def errors(layer, x, state=None, **options):
    """For each result and gradient, the largest error as a share of the largest value or of one."""
    state = random_state(layer, x.shape[0 if layer.batch_first else 1]) if state is None else state
    with elman.backend("reference"):
        expected = everything(copy.deepcopy(layer).to("cpu", torch.float64), x, state, **options)
    found = everything(layer, x, state, **options)
    return {
        name: float((found[name] - y).abs().max() / y.abs().max().clamp(min=1))
        for name, y in expected.items()
    }


def check(layer, x, state=None, tolerance=2e-5, **options):
    assert {
        name: error for name, error in errors(layer, x, state, **options).items() if not error < tolerance
    } == {}
