"""Steps in plain PyTorch, seeded random ones among them, and the loop that says what they compute."""

import random

import torch
from layer_checks import assert_all_close, flat, with_gradients
from torch import nn
from torch.nn import functional as fn
from torch.utils._pytree import tree_map


class Step(nn.Module):
    """`function(self, x, state)`, with these modules and parameters. A tuple stands for a parameter's shape."""

    def __init__(self, function, **parts):
        super().__init__()
        self.function = function
        for name, part in parts.items():
            setattr(self, name, nn.Parameter(torch.randn(part) / 2) if isinstance(part, tuple) else part)

    def forward(self, x, state):
        return self.function(self, x, state)


def loop(step, xs, state):
    """For a step that returns (y, state)."""
    ys = []
    for t in range(flat(xs)[0].shape[1]):
        y, state = step(tree_map(lambda x, t=t: x[:, t], xs), state)
        ys.append(y)
    return tree_map(lambda *y: torch.stack(y, 1), *ys), state


def assert_matches_loop(layer, xs, state=None, tolerance=5e-5):
    """The outputs, the final state and every gradient, from one seed."""
    B = len(flat(xs)[0])
    given = [tensor for tensor in flat([xs, [] if state is None else state]) if tensor.is_floating_point()]
    leaves = [tensor.requires_grad_() for tensor in given] + [
        w for w in layer.parameters() if w.requires_grad
    ]
    first = tree_map(lambda one: one.expand(B, *one.shape).clone(), layer.initial) if state is None else state
    results = []
    for run in (lambda: layer(xs, state), lambda: loop(layer.step, xs, first)):
        torch.manual_seed(5)
        results.append([*with_gradients(run(), leaves), torch.rand(1)])
    assert_all_close(*results, tolerance)


class RandomStep(nn.Module):
    """A few random operations on the input and two states, one of them a matrix."""

    D = 5

    def __init__(self, seed, length=7):
        super().__init__()
        self.seed, self.length, self.weights = seed, length, nn.ParameterList()
        self.shapes = {"h": (12,), "m": random.Random(seed).choice([(6,), (2, 3), (2, 3, 2), ()])}
        self.building = True
        self(torch.zeros(2, self.D), {name: torch.zeros(2, *shape) for name, shape in self.shapes.items()})
        self.building = False

    def initial(self):
        return {name: torch.randn(shape) for name, shape in self.shapes.items()}

    def forward(self, x, state):
        rng, weights, B = random.Random(self.seed), iter(self.weights), len(x)

        def weight(*shape):
            if self.building:
                self.weights.append(nn.Parameter(torch.randn(shape) / 2))
            return self.weights[-1] if self.building else next(weights)

        def wide(value, width=12):
            value = value.reshape(B, -1)
            if value.shape[1] == width and rng.random() < 0.7:
                return value
            return rng.choice(
                [
                    lambda: fn.linear(value, weight(width, value.shape[1]), weight(width)),
                    lambda: value @ weight(value.shape[1], width),
                    lambda: (weight(width, value.shape[1]).tanh() @ value.T).T,
                ]
            )()

        def written(a, b):
            result = a.clone()
            result[:, 2:7] = b[:, :5]
            result[:, ::3] *= 2
            return result

        operations = [
            lambda a, b: a * b.sigmoid(),
            lambda a, b: torch.where(a > 0.1, a, b.sin()),
            lambda a, b: torch.lerp(a, b.detach(), weight(12).sigmoid()),
            lambda a, b: torch.cat([a, b[:, 3:], x], 1),
            lambda a, b: torch.mul(*wide(torch.cat([a, b], 1), 24).tanh().chunk(2, 1)),
            lambda a, b: torch.sub(*wide(a, 24).view(B, 12, 2).unbind(2)),
            lambda a, b: fn.layer_norm(torch.cat([a, b], 1), (24,), weight(24))[:, 6:18],
            lambda a, b: fn.gelu(a) * b.mean(1, keepdim=True),
            lambda a, b: a.view(B, 3, 4).softmax(rng.choice([1, 2])) * b.view(B, 4, 3).mT,
            lambda a, b: torch.einsum("bhk,bhv->bhkv", a.view(B, 4, 3), b.view(B, 4, 3)).amax(2),
            lambda a, b: torch.einsum("bhk,hkv->bhv", a.view(B, 3, 4), weight(3, 4, 4)),
            lambda a, b: torch.bmm(a.view(B, 3, 4), b.view(B, 4, 3)).tanh(),
            lambda a, b: torch.stack([a, b]).mul(weight(2, 1, 12)).sum(0),
            lambda a, b: a.roll(1, 1) + b[:, :3].repeat_interleave(4, 1) + b[:, 4:6].repeat(1, 6),
            lambda a, b: fn.dropout(a, 0.3, self.training) + fn.normalize(b),
            lambda a, b: wide(a, 1).sigmoid() * b + weight(),
            written,
        ]
        values = [x, *state.values()]
        for _ in range(self.length):
            a, b = (wide(value).contiguous() for value in (values[-1], rng.choice(values)))
            values.append(rng.choice(operations)(a, b))
        new = {
            name: wide(value, state[name][0].numel()).tanh().reshape(B, *shape) + state[name] / 2
            for (name, shape), value in zip(
                self.shapes.items(), (values[-1], rng.choice(values)), strict=True
            )
        }
        return rng.choice(values[2:]), new
