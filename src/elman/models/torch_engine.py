"""Runs a network that holds a baseline backbone with torch, behind the same streams as a compiled one."""

from __future__ import annotations

import math
from collections.abc import Mapping

import numpy as np
import torch

from elman.errors import ElmanError
from elman.models.restore import NetworkModule
from elman.runtime.engine import Engine, States
from elman.runtime.memory_budget import check_memory
from elman.runtime.network import BaselineLayer, Network

_MAX_KEPT = 1 << 30  # numbers, by all the streams of one batch


class TorchEngine(Engine):
    """A stream's state has one size from its first step: a window that is not yet full starts with zeros."""

    def __init__(self, network: Network) -> None:
        super().__init__(network)
        self.module = NetworkModule(network).requires_grad_(False)
        self.row_floats = sum(network.widths)
        self.shapes: dict[str, tuple[int, ...]] = {}  # of each state as torch holds it, less its batch axis
        for at, layer in enumerate(network.layers if network.causal else ()):
            shapes: Mapping[str, tuple[int, ...]]
            if isinstance(layer, BaselineLayer):
                shapes = layer.design.state_shapes
            else:
                shapes = {name: (1, *shape) for name, shape in layer.steps[0].graph.state_shapes.items()}
            for name, shape in shapes.items():
                self.shapes[f"{at}.{name}"], self.state_widths[f"{at}.{name}"] = shape, math.prod(shape)

    def zero_states(self, batch: int) -> States:
        if batch * (each := sum(self.state_widths.values())) > _MAX_KEPT:
            raise ElmanError(
                f"Each stream of this model keeps {each:,} numbers, so a batch may have "
                f"{_MAX_KEPT // each:,} streams, not {batch:,}."
            )
        return super().zero_states(batch)

    def program(
        self, shape: tuple[int, int], lengths: np.ndarray | None, states: States | None
    ) -> TorchProgram:
        steps = shape[0] * shape[1]
        check_memory(steps * self.row_floats, steps)
        return TorchProgram(self, shape, lengths, states)


class TorchProgram:
    def __init__(
        self, engine: TorchEngine, shape: tuple[int, ...], lengths: np.ndarray | None, states: States | None
    ) -> None:
        network = engine.network
        tokens = network.embedding is not None
        self.inputs = (
            np.zeros(shape, np.int64) if tokens else np.zeros((*shape, network.widths[0]), np.float32)
        )
        self.outputs = np.zeros((*shape, network.output_size), np.float32)
        self._module, self._steps = engine.module, shape[1]
        self._lengths = None if lengths is None or (lengths == shape[1]).all() else torch.tensor(lengths)
        self._shapes = engine.shapes
        self.bind(states or States())

    def advance(self) -> None:
        self.run()

    def bind(self, states: States) -> None:
        self.states = states
        self._state = {  # views of the streams' own rows, as [layers, B, ...]
            name: torch.from_numpy(rows).view(len(rows), *self._shapes[name]).transpose(0, 1)
            for name, rows in states.items()
            if name in self._shapes
        }

    def stop_after(self, steps: int) -> None:
        self._steps = steps

    def run(self) -> None:
        with torch.no_grad(), torch.autocast("cpu", enabled=False):
            x = torch.from_numpy(self.inputs[:, : self._steps])
            y, state = self._module.steps(x, self._state, self._lengths)
            self.outputs[:, : self._steps] = y.numpy()
            for name, kept in self._state.items():
                kept.copy_(state[name])
