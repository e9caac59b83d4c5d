"""The translation of torch's operators. The graph runs on the reference loop, so nothing is compiled here."""

import math

import pytest
import torch
from layer_checks import assert_all_close, with_gradients
from random_steps import RandomStep, Step
from torch import nn
from torch.nn import functional as fn

import elman
from elman.compiler.planner import is_vector_step
from elman.errors import UntraceableError
from elman.nn.tracer import Snapshot, trace


def traced(step, x, state, **options):
    """The program of a step whose state is a dict."""

    def function(inputs, states):
        y, new = step(inputs[0], dict(zip(state, states, strict=True)))
        return [y], [new[name] for name in state]

    return trace(function, {"x": x}, state, Snapshot(step), **options)


def assert_traces(step, x, state):
    """Traced on other numbers than it is then run on."""
    program = traced(step, torch.rand_like(x), {name: torch.rand_like(one) for name, one in state.items()})
    leaves = [x.requires_grad_(), *(one.requires_grad_() for one in state.values()), *step.parameters()]
    torch.manual_seed(1)
    expected = with_gradients(step(x, state), leaves)
    torch.manual_seed(1)
    with elman.backend("reference"):
        (y,), new = program.run([x[:, None]], list(state.values()), None)
    assert_all_close(with_gradients([y[:, 0], new], leaves), expected)
    return program


def of(function, **parts):
    return Step(lambda self, x, state: (function(self, x, state["h"]), state), w=(6,), W=(6, 6), **parts)


def in_place(self, x, h):
    out = torch.zeros(len(x), 2, 6)
    out[:, 0] = x
    view = out[:, 1]
    view += h
    view.mul_(2).neg_()
    out[:, :, 1] = 3
    return out.masked_fill(torch.tensor([True, False] * 3), 0.5)


def without_gradient(self, x, h):
    with torch.no_grad():
        scale, shift = h * x, self.w.exp()
    return h * scale + shift * self.w + x.data * x + fn.linear(h, self.W.detach()) + h.detach().clone()


def built_weight(self, x, h):
    matrix = torch.zeros(6, 6)
    matrix[:3] = self.W[3:].exp()
    matrix[3:, :2] += self.w[:2]
    return h @ torch.linalg.solve(torch.eye(6) * 9 + matrix, self.W)


# Those with a kink are tried on it too: the inputs hold zeros, ones and ties.
ELEMENTWISE = [
    *(fn.relu, fn.relu6, fn.elu, fn.selu, fn.celu, fn.gelu, fn.silu, fn.mish, fn.leaky_relu, fn.softplus),
    *(fn.hardtanh, fn.hardsigmoid, fn.hardswish, fn.softsign, fn.logsigmoid, fn.tanhshrink, fn.softshrink),
    *(torch.abs, torch.sign, torch.cos, torch.erf, torch.expm1, torch.round, torch.floor, torch.ceil),
    *(torch.sinh, torch.exp2, torch.square),
]
OPERATORS = {
    **{function.__name__: lambda self, x, h, function=function: function(h) for function in ELEMENTWISE},
    "tanh gelu": lambda self, x, h: fn.gelu(h, approximate="tanh") + fn.softplus(x, 2, 1),
    "small numbers": lambda self, x, h: (torch.expm1(x * 1e-6) + torch.log1p(h.abs() * 1e-6)) * 1e6,
    "powers": lambda self, x, h: h**3 + h.abs() ** 1.5 + 2**x + (x * x + 1) ** -0.5 + (x * x + 1).rsqrt(),
    "tensor powers": lambda self, x, h: h ** torch.arange(6.0) + self.w.sigmoid() ** x,
    "clamp": lambda self, x, h: h.clamp(0, 1) + h.clamp(min=self.w) + h.clamp_max(0) + torch.max(h, h * 0),
    "logic": lambda self, x, h: ((h > 0) & ~(x <= 0) | (h == 1)).float() * x + (h >= 0).bool() * 2.0,
    "arithmetic": lambda self, x, h: torch.addcmul(1 - h, x, h, value=2) + torch.sub(x, h, alpha=3) / 7,
    "reductions": lambda self, x, h: (
        h.sum(1) + h.mean(-1) + h.var(1) + h.std(1, correction=0) + x.logsumexp(1)
    ),
    "maxima": lambda self, x, h: h.amax(1) + 2 * h.max(1).values + 3 * h.min(1)[0] + 4 * h.amin(1),
    "norms": lambda self, x, h: fn.normalize(x) * h.norm(dim=1, keepdim=True) + h.norm(1, 1, True),
    "softmax": lambda self, x, h: (
        h.softmax(1) + x.view(-1, 2, 3).log_softmax(1).flatten(1) + fn.glu(torch.cat([x, h], 1))
    ),
    "layer norms": lambda self, x, h: fn.layer_norm(x, (6,), self.w) + fn.rms_norm(x, (6,), self.w),
    "group norm": lambda self, x, h: fn.group_norm(x, 2, self.w, self.w),
    "batch norm": lambda self, x, h: fn.batch_norm(x, torch.ones(6), torch.full((6,), 2.0), self.w, self.w),
    "cumsum": lambda self, x, h: h.cumsum(1) + x.view(-1, 3, 2).cumsum(1).flatten(1),
    "convolution": lambda self, x, h: fn.conv1d(x.view(-1, 1, 6), self.W[:, None, :2], self.w, 2, 0, 2),
    "grouped convolution": lambda self, x, h: fn.conv1d(x.view(-1, 2, 3), self.W[:, None, :2], groups=2),
    "logaddexp": lambda self, x, h: (
        torch.logaddexp(h, torch.zeros(6)) + fn.threshold(x, 0.1, 2) + h.nan_to_num()
    ),
    "prelu": lambda self, x, h: fn.prelu(h, self.w),
    "similarity": lambda self, x, h: fn.cosine_similarity(x[:, None], self.W[None], -1),
    "bilinear": lambda self, x, h: fn.bilinear(x, h, self.W[:2, :, None] * self.w),
    "matrix times vector": lambda self, x, h: h @ self.w + (self.W @ h[..., None]).sum((1, 2)),
    "weights for each row": lambda self, x, h: torch.bmm(h[:, None], self.W.repeat(len(h), 1, 1)),
    "attention": lambda self, x, h: fn.scaled_dot_product_attention(
        *(t.view(-1, 1, 3, 2) for t in (x, h, x * h))
    ),
    "triangle": lambda self, x, h: (x[:, None] * h[..., None]).tril(-1) + torch.diag_embed(h),
    "moves": lambda self, x, h: (
        fn.pad(h.flip(1)[:, [0, 3, 3, 1]], (3, -1), value=2) + x.unfold(1, 3, 3).flatten(1)
    ),
    "batch last": lambda self, x, h: (self.W @ h.T + self.w[:, None]).softmax(0).T,
    "constants": lambda self, x, h: (
        h.new_full((len(h), 6), 2) * torch.ones_like(x) + x * torch.tensor(math.e)
    ),
    "a value for each row": lambda self, x, h: (
        h * torch.arange(len(h))[:, None] + (torch.ones_like(h) - self.w)
    ),
    "noise": lambda self, x, h: (
        torch.randn_like(h) * torch.rand(len(h), 1) + fn.dropout(x) + fn.gumbel_softmax(h)
    ),
    "zoneout": lambda self, x, h: h * torch.bernoulli(torch.full_like(h, 0.5)),
    "in place": in_place,
    "without gradient": without_gradient,
    "built weight": built_weight,
}


@pytest.mark.parametrize("name", OPERATORS)
def test_operators_and_their_gradients(name):
    h = torch.tensor([[0.0] * 6, [1, 1, -1, 0, 0.4, -2], [2.5, -0.7, 1.5, 2.5, -4, 0.2]])
    assert_traces(of(OPERATORS[name]), torch.randn(3, 6), {"h": h})


@pytest.mark.parametrize("seed", range(24))
def test_random_steps(seed):
    step, B = RandomStep(seed, length=2 + seed % 4), [3, 1, 2, 12][seed % 4]
    state = {name: torch.randn(B, *shape) for name, shape in step.shapes.items()}
    assert_traces(step, torch.randn(B, step.D), state)


def joined_state(self, x, state):
    h, c = state["h"].chunk(2, 1)
    gates = fn.layer_norm(self.linear(torch.cat([x[:, :2], h], 1)), (9,), self.gain)
    f, o = gates[:, :6].sigmoid().chunk(2, 1)
    c = f * c + gates[:, 6:] * x[:, 2:3] * self.gain[0]
    return torch.cat([o, c], 1), {"h": torch.cat([o * c, c], 1)}


def delay_line(self, x, state):
    taps = torch.cat([state["h"], x[..., None]], -1)
    return (taps * self.kernel).sum(-1), {"h": taps[..., 1:]}


def torch_layer(self, x, state):
    y, (h, c) = self.rnn(x[None], tuple(state["h"].permute(1, 2, 0, 3).contiguous()))
    return y[0], {"h": torch.stack([h, c]).permute(2, 0, 1, 3)}


@pytest.mark.parametrize(
    ("make", "shape"),
    [
        (lambda: Step(joined_state, linear=nn.Linear(5, 9), gain=(9,)), (6,)),
        (lambda: Step(delay_line, kernel=(6, 4)), (6, 3)),
        (lambda: Step(torch_layer, rnn=nn.LSTM(6, 4, 2)), (2, 2, 4)),
        (lambda: of(lambda self, x, h: self.cell(x, h), cell=elman.nn.GRUCell(6, 6)), (6,)),
    ],
)
def test_slices_and_cats_of_vectors_leave_a_graph_of_vectors(make, shape):
    assert is_vector_step(assert_traces(make(), torch.randn(3, 6), {"h": torch.randn(3, *shape)}).graph)


def test_what_comes_from_parameters_alone_is_not_in_the_graph():
    graph = assert_traces(of(built_weight), torch.randn(3, 6), {"h": torch.randn(3, 6)}).graph
    assert sorted(node.op for node in graph.nodes) == ["input", "matmul", "state", "weight"]


@pytest.mark.parametrize(
    ("function", "cause"),
    [
        (lambda self, x, h: h - h.mean(0), "mixes the rows"),
        (lambda self, x, h: h.flip(0) + x, "mixes the rows"),
        (lambda self, x, h: h.roll(1, 0), "mixes the rows"),
        (lambda self, x, h: h * x[0], "mixes the rows"),
        (lambda self, x, h: h @ x.T @ x, "mixes the rows"),
        (lambda self, x, h: h.T + x, "mixes the rows"),
        (lambda self, x, h: h + torch.randn(6), "mixes the rows"),
        (lambda self, x, h: h @ fn.dropout(self.W), "mixes the rows"),
        (lambda self, x, h: h.sort(1).values, "no operator sort"),
        (lambda self, x, h: h.gather(1, x.max(1, keepdim=True).indices), "depends on the data"),
        (lambda self, x, h: h[h > 0].view(6, -1), "depends on the data"),
        (lambda self, x, h: h.double().float(), "float64"),
        (lambda self, x, h: h * float(self.w[0].detach()), "number into Python"),
        (lambda self, x, h: torch.tensor(h.tolist()), "numbers into Python"),
        (lambda self, x, h: torch.bernoulli(h), "random numbers"),
        (lambda self, x, h: (y := h * 2, y.data.clamp_(0, 1))[0], "without telling autograd"),
        (lambda self, x, h: (w := self.w * 2, h * w + w.add_(1))[1], "after using it"),
        (lambda self, x, h: h.add_(1), "side effect"),
    ],
)
def test_what_a_graph_cannot_mean_is_refused(function, cause):
    with pytest.raises(UntraceableError, match=cause):
        traced(of(function), torch.rand(6, 6), {"h": torch.rand(6, 6)})
