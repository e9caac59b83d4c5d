"""A stack as compiled kernels with packed weights: all that its streams share, and never change."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from elman.bundle.stack import Array, LinearLayer, Scaler, Stack
from elman.graph.build import Builder
from elman.graph.nodes import Graph
from elman.graph.serial import to_json
from elman.kernels.call import Call
from elman.kernels.kernel import Kernel, compile_forward
from elman.kernels.layout import Job
from elman.kernels.sequences import Sequences, View

# Named "LAYER.STATE", such as "0.h", and each [B, width].
States = dict[str, Array]


@dataclass(frozen=True, eq=False)
class Part:
    """One step from x to y, compiled."""

    kernel: Kernel
    packed: np.ndarray
    width: int  # of y
    states: dict[str, str]  # the graph's name for each state, and the network's
    reverse: bool


class Network:
    """`levels` run in order. The parts of one level read the same rows, and write theirs side by side."""

    def __init__(self, stack: Stack) -> None:
        self.stack = stack
        self.state_widths: dict[str, int] = {}
        self._kernels: dict[str, Kernel] = {}  # the layers of a deep stack mostly have one graph
        self.levels = list(self._levels())
        self.widths = [sum(part.width for part in level) for level in self.levels]

    def zero_states(self, batch: int) -> States:
        return {name: np.zeros((batch, width), np.float32) for name, width in self.state_widths.items()}

    @cached_property
    def fingerprint(self) -> str:
        """Tells this model from any other. Saved states hold it, so what goes into it must never change."""
        stack = self.stack
        cells = [to_json(direction.cell.graph)["nodes"] for direction in stack.directions]
        arrays = [step.weights[name] for step in stack.steps() for name in sorted(step.weights)]
        arrays += [] if stack.embedding is None else [stack.embedding]
        arrays += [] if stack.scaler is None else [stack.scaler.mean, stack.scaler.scale]
        digest = hashlib.sha256(json.dumps(cells).encode())
        for array in arrays:
            digest.update(array.astype("<f4", copy=False).data)
        return digest.hexdigest()[:16]

    def __reduce__(self) -> tuple[Any, ...]:
        return Network, (self.stack,)  # addresses mean nothing in a copy, or in another process

    def _levels(self) -> Iterator[list[Part]]:
        stack = self.stack
        if stack.scaler is not None:
            yield [self._part(*_scaling(stack.scaler))]
        for at, layer in enumerate(stack.layers):
            if isinstance(layer, LinearLayer):
                yield [self._part(layer.graph, layer.weights)]
            else:
                yield [self._part(one.graph, one.weights, at, one.reverse) for one in layer.directions]
        if stack.log_softmax:
            yield [self._part(_log_softmax(stack.output_size), {})]

    def _part(self, graph: Graph, weights: dict[str, Array], layer: int = 0, reverse: bool = False) -> Part:
        key = json.dumps(to_json(graph))
        if key not in self._kernels:
            self._kernels[key] = compile_forward(graph)
        call = Call(self._kernels[key], Sequences.dense(1, 1))
        call.set_weights({name: View.of(weight) for name, weight in weights.items()})
        call.run(Job.PACK)
        widths = graph.widths("state")
        states = {name: f"{layer}.{name}{'.reverse' if reverse else ''}" for name in widths}
        self.state_widths |= {states[name]: width for name, width in widths.items()}
        return Part(call.kernel, call.packed, graph.output_widths["y"], states, reverse)


def _scaling(scaler: Scaler) -> tuple[Graph, dict[str, Array]]:
    builder, width = Builder(), len(scaler.mean)
    x = builder.add("input", name="x", width=width)
    mean, scale = (builder.add("vector", name=name, width=width) for name in ("mean", "scale"))
    return builder.finish({}, {"y": (x - mean) / scale}), {"mean": scaler.mean, "scale": scaler.scale}


def _log_softmax(width: int) -> Graph:
    builder = Builder()
    x = builder.add("input", name="x", width=width)
    shifted = x - builder.add("peak", x)
    total = builder.add("mean", builder.add("exp", shifted)) * width
    return builder.finish({}, {"y": shifted - builder.add("log", total)})
