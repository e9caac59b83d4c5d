"""Scan and the Cells beside what PyTorch offers for the same step. Run nothing else meanwhile.

python benchmarks/scan.py [PART...]
"""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import time

import torch
from torch import nn
from torch.nn import functional as fn

import elman
from elman.analysis.bench import interleave

B, T, D, H = 8, 150, 16, 48
ROUNDS = 5


class LSTM(nn.Module):
    states = (H,), (H,)

    def __init__(self):
        super().__init__()
        self.input, self.hidden = nn.Linear(D, 4 * H), nn.Linear(H, 4 * H)

    def forward(self, x, state):
        h, c = state
        i, f, g, o = (self.input(x) + self.hidden(h)).chunk(4, -1)
        c = f.sigmoid() * c + i.sigmoid() * g.tanh()
        return o.sigmoid() * c.tanh(), c


class LayerNormLSTM(nn.Module):
    """Ba et al. (2016)."""

    states = (H,), (H,)

    def __init__(self):
        super().__init__()
        self.input, self.hidden = nn.Linear(D, 4 * H, bias=False), nn.Linear(H, 4 * H, bias=False)
        self.input_norm, self.hidden_norm, self.cell_norm = map(nn.LayerNorm, (4 * H, 4 * H, H))

    def forward(self, x, state):
        h, c = state
        i, f, g, o = (self.input_norm(self.input(x)) + self.hidden_norm(self.hidden(h))).chunk(4, -1)
        c = f.sigmoid() * c + i.sigmoid() * g.tanh()
        return o.sigmoid() * self.cell_norm(c).tanh(), c


class Mogrifier(nn.Module):
    """Melis et al. (2020), with four rounds."""

    states = (H,), (H,)

    def __init__(self):
        super().__init__()
        self.rounds = nn.ModuleList(nn.Linear(*sizes, bias=False) for sizes in [(H, D), (D, H)] * 2)
        self.cell = nn.LSTMCell(D, H)

    def forward(self, x, state):
        h, c = state
        for at in (0, 2):
            x = 2 * self.rounds[at](h).sigmoid() * x
            h = 2 * self.rounds[at + 1](x).sigmoid() * h
        return self.cell(x, (h, c))


class CoRNN(nn.Module):
    """Coupled oscillators (Rusch and Mishra, 2021)."""

    states = (H,), (H,)

    def __init__(self):
        super().__init__()
        self.linear, self.dt, self.gamma, self.epsilon = nn.Linear(D + 2 * H, H), 0.05, 1.7, 4.0

    def forward(self, x, state):
        y, z = state
        z = z + self.dt * (self.linear(torch.cat([x, z, y], -1)).tanh() - self.gamma * y - self.epsilon * z)
        return y + self.dt * z, z


class LEM(nn.Module):
    """Long expressive memory (Rusch et al., 2022)."""

    states = (H,), (H,)

    def __init__(self):
        super().__init__()
        self.input, self.hidden, self.transform = nn.Linear(D, 4 * H), nn.Linear(H, 3 * H), nn.Linear(H, H)

    def forward(self, x, state):
        y, z = state
        x_bar, x_dt, x_z, x_y = self.input(x).chunk(4, -1)
        y_bar, y_dt, y_z = self.hidden(y).chunk(3, -1)
        z = torch.lerp(z, (x_z + y_z).tanh(), (x_dt + y_dt).sigmoid())
        return torch.lerp(y, (self.transform(z) + x_y).tanh(), (x_bar + y_bar).sigmoid()), z


class FastGRNN(nn.Module):
    """Kusupati et al. (2018), with low-rank weights."""

    states = ((H,),)

    def __init__(self, rank=16):
        super().__init__()
        shapes = (D, rank), (rank, H), (H, rank), (rank, H)
        self.w1, self.w2, self.u1, self.u2 = (nn.Parameter(0.1 * torch.randn(shape)) for shape in shapes)
        self.gate_bias, self.update_bias = nn.Parameter(torch.ones(H)), nn.Parameter(torch.ones(H))
        self.zeta, self.nu = nn.Parameter(torch.tensor(1.0)), nn.Parameter(torch.tensor(-4.0))

    def forward(self, x, state):
        (h,) = state
        shared = x @ self.w1 @ self.w2 + h @ self.u1 @ self.u2
        z = (shared + self.gate_bias).sigmoid()
        return (
            z * h + (self.zeta.sigmoid() * (1 - z) + self.nu.sigmoid()) * (shared + self.update_bias).tanh(),
        )


class DeltaNet(nn.Module):
    """Fast weights with the delta rule (Schlag et al., 2021), in three heads."""

    states = (H,), (3, H // 3, H // 3)

    def __init__(self):
        super().__init__()
        self.qkv, self.beta = nn.Linear(D, 3 * H), nn.Linear(D, 3)

    def forward(self, x, state):
        q, k, v = self.qkv(x).view(len(x), 3, 3, -1).unbind(1)
        q, k, memory = q.softmax(-1), fn.normalize(k, dim=-1), state[1]
        error = self.beta(x).sigmoid()[..., None] * (v - torch.einsum("bhk,bhkv->bhv", k, memory))
        memory = memory + torch.einsum("bhk,bhv->bhkv", k, error)
        return torch.einsum("bhk,bhkv->bhv", q, memory).flatten(1), memory


PUBLISHED = (LayerNormLSTM, Mogrifier, CoRNN, LEM, FastGRNN, DeltaNet)


def scanned(step):
    layer = elman.nn.Scan(step, tuple(map(torch.zeros, step.states)))
    return lambda xs: layer(xs)[0]


def looped(step):
    def run(xs):
        state, ys = tuple(torch.zeros(B, *shape) for shape in step.states), []
        for x in xs.unbind(1):
            state = step(x, state)
            ys.append(state[0])
        return torch.stack(ys, 1)

    return run


def torch_scan(step):
    from torch._higher_order_ops.scan import scan

    def combine(state, x):
        new = tuple(part.contiguous() for part in step(x, state))
        return new, new[0].clone()

    def run(xs):
        return scan(combine, tuple(torch.zeros(B, *shape) for shape in step.states), xs.transpose(0, 1))[1]

    return run


def training(run, module):
    """Forward and backward, with the gradients of the input and of every weight."""
    xs = torch.randn(B, T, D, requires_grad=True)
    leaves, gradient = [xs, *module.parameters()], torch.randn_like(run(xs))
    return lambda: torch.autograd.grad(run(xs), leaves, gradient)


def race(label, contenders):
    """Prints each time, and gives the ratio of the fastest peer's to ours, which comes first."""
    for work in [*contenders.values()] * 4:
        work()
    seconds = interleave(contenders, ROUNDS)
    ours, *peers = seconds.values()
    times = ", ".join(f"{name} {1e3 * value:.3f} ms" for name, value in seconds.items())
    print(f"{label}: {times}: {min(peers) / ours:.2f}x", flush=True)
    return min(peers) / ours


def summary(ratios):
    print(f"mean {statistics.geometric_mean(ratios):.2f}x, least {min(ratios):.2f}x\n")


def against(peers):
    from torch._dynamo.exc import BackendCompilerFailed

    ratios = []
    for kind in PUBLISHED:
        step = kind()
        with elman.backend("compiled"):
            runs = {"Scan": scanned(step)} | {name: make(step) for name, make in peers.items()}
            work = {}
            for name, run in runs.items():
                try:
                    work[name] = training(run, step)
                except BackendCompilerFailed as error:
                    print(f"{kind.__name__}: {name} fails: {error.inner_exception!s:.100}")
            ratios.append(race(kind.__name__, work))
        torch.compiler.reset()
    summary(ratios)


def built_in():
    step, layer = LSTM(), elman.nn.LSTM(D, H, batch_first=True)
    with elman.backend("compiled"):
        race(
            "LSTM",
            {"Scan": training(scanned(step), step), "elman.nn.LSTM": training(lambda x: layer(x)[0], layer)},
        )


def first_call():
    for kind in PUBLISHED:
        with tempfile.TemporaryDirectory() as folder:
            command = [sys.executable, __file__, "--time-first-call", kind.__name__]
            runs = [
                subprocess.check_output(command, env=os.environ | {"ELMAN_CACHE": folder}) for _ in range(2)
            ]
        print(
            f"{kind.__name__}: {float(runs[0]):.2f} s, and {float(runs[1]):.2f} s from the cache", flush=True
        )


def time_first_call(name):
    run, xs = scanned(globals()[name]()), torch.randn(B, T, D, requires_grad=True)
    start = time.perf_counter()
    with elman.backend("compiled"):
        run(xs).sum().backward()
    print(time.perf_counter() - start)


@torch.no_grad()
def cells():
    ratios = []
    for kind in (nn.RNNCell, nn.GRUCell, nn.LSTMCell):
        for rows, inputs, units in (
            (1, 16, 32),
            (1, 64, 128),
            (1, 256, 256),
            (8, 64, 128),
            (32, 256, 256),
            (1, 512, 512),
        ):
            theirs, x, h = kind(inputs, units), torch.randn(rows, inputs), torch.randn(rows, units)
            state = (h, h.clone()) if kind is nn.LSTMCell else h
            both = {"elman": elman.accelerate(theirs), "torch": theirs}
            work = {name: lambda cell=cell, x=x, state=state: cell(x, state) for name, cell in both.items()}
            ratios.append(race(f"{kind.__name__} {rows, inputs, units}", work))
    summary(ratios)


def accelerated():
    """Calls on either side of where the layers change between torch's kernel and their own."""
    ratios = []
    for kind in (nn.RNN, nn.GRU, nn.LSTM):
        for rows, steps, units in (
            (1, 1, 256),
            (8, 1, 256),
            (8, 4, 64),
            (1, 12, 256),
            (8, 30, 128),
            (8, 90, 128),
            (1, 240, 128),
        ):
            theirs, x = kind(units, units), torch.randn(steps, rows, units)
            both = {"elman": elman.accelerate(theirs), "torch": theirs}
            for mode, call in (
                ("inference", torch.no_grad()(lambda y: y())),
                ("training", lambda y: y().sum().backward()),
            ):
                work = {
                    name: lambda one=one, x=x, call=call: call(lambda: one(x)[0])
                    for name, one in both.items()
                }
                ratios.append(race(f"{kind.__name__} {rows, steps, units} {mode}", work))
    summary(ratios)


PARTS = {
    "loop": lambda: against({"loop": looped}),
    "compile": lambda: against({"torch.compile": lambda step: looped(torch.compile(step))}),
    "torch-scan": lambda: against(
        {
            "torch's scan": torch_scan,
            "compiled scan": lambda step: torch.compile(torch_scan(step), fullgraph=True),
        }
    ),
    "built-in": built_in,
    "first-call": first_call,
    "cells": cells,
    "accelerate": accelerated,
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=", ".join(PARTS))
    parser.add_argument("--time-first-call", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    torch.manual_seed(0)
    torch.set_num_threads(2)
    if arguments.time_first_call:
        time_first_call(arguments.time_first_call)
    else:
        for part in arguments.parts or PARTS:
            PARTS[part]()
