"""Times the layers beside torch.nn's on this machine."""

from __future__ import annotations

import statistics
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import torch
from torch.nn.utils.rnn import PackedSequence

from elman.nn.paths import backend
from elman.nn.swap import accelerate

Shape = tuple[int, int, int, int]  # B, T, D, H
Work = Callable[[], object]

# From one slow sensor stream to a word model.
SHAPES: tuple[Shape, ...] = (
    (1, 1000, 16, 32),
    (8, 500, 16, 64),
    (4, 4000, 32, 64),
    (32, 200, 64, 128),
    (32, 128, 128, 256),
    (16, 35, 512, 512),
)
LAYERS = ("RNN", "GRU", "LSTM")
_TURN_SECONDS = 0.03


def compare(
    layers: Sequence[str] = LAYERS, shapes: Sequence[Shape] = SHAPES, rounds: int = 5, train: bool = True
) -> Iterator[dict[str, Any]]:
    """A row for each layer and shape: milliseconds for elman's and for torch.nn's, with the same weights."""
    for name in layers:
        for B, T, D, H in shapes:
            theirs, x = getattr(torch.nn, name)(D, H), torch.randn(T, B, D)
            work = training_pass if train else inference_pass
            with backend("compiled"):
                seconds = interleave({"elman": work(accelerate(theirs), x), "torch": work(theirs, x)}, rounds)
            yield {
                **{"layer": name, "batch": B, "time": T, "input": D, "hidden": H},
                **{f"{who}_ms": 1000 * value for who, value in seconds.items()},
                "speedup": seconds["torch"] / seconds["elman"],
            }


def training_pass(layer: torch.nn.Module, x: torch.Tensor | PackedSequence) -> Work:
    """Forward and backward, with the gradients of the input and of every weight."""
    data = x.data.detach().requires_grad_()
    given = x._replace(data=data) if isinstance(x, PackedSequence) else data

    def output() -> torch.Tensor:
        y = layer(given)[0]
        return y.data if isinstance(y, PackedSequence) else y

    gradient, leaves = torch.randn_like(output()), [data, *layer.parameters()]
    return lambda: torch.autograd.grad(output(), leaves, gradient)


def inference_pass(layer: torch.nn.Module, x: torch.Tensor) -> Work:
    return torch.no_grad()(lambda: layer(x))


def interleave(contenders: Mapping[str, Work], rounds: int, pause: float = 0.0) -> dict[str, float]:
    """Each one's median seconds. They take turns, so that a change in the machine's speed affects all alike.

    A turn is one call, or as many as fit in 30 ms. `pause` lets another library's threads stop spinning.
    """
    turns: dict[str, list[float]] = {name: [] for name in contenders}
    for work in contenders.values():
        work()
    for _ in range(rounds):
        for name, work in contenders.items():
            time.sleep(pause)
            calls: list[float] = []
            while sum(calls) < _TURN_SECONDS:
                start = time.perf_counter()
                work()
                calls.append(time.perf_counter() - start)
            turns[name].append(statistics.median(calls))
    return {name: statistics.median(seconds) for name, seconds in turns.items()}
