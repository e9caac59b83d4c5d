"""A saved network back as torch modules, to differentiate or to train further."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from elman.compiler.trace import Cell
from elman.errors import ElmanError
from elman.models.arrays import to_linear
from elman.models.backbone import Backbone, State, build_baseline, build_recurrent, to_layers
from elman.models.config import BackboneConfig, BaselineBackbone, Core
from elman.models.windowed import Windowed, without_padding
from elman.nn import Recurrent, saving
from elman.nn.layers import parameter_name
from elman.runtime.stack import BaselineLayer, Direction, Layer, LinearLayer, RecurrentLayer, Stack


class Restored(nn.Module):
    """A whole stack: its embedding or scaler, its layers as `body`, and its log-softmax.

    network = Restored(bundle.stack)
    y, state = network(inputs)                      # as the runtime computes them
    y, state = network.body(network.embed(inputs))  # the same in two parts, before any log-softmax
    """

    mean: Tensor | None
    scale: Tensor | None

    def __init__(self, stack: Stack) -> None:
        super().__init__()
        self.body = Chain(stack.layers)
        self.output_size, self.state_sizes = self.body.output_size, self.body.state_sizes
        self.log_softmax = stack.log_softmax
        self.embedding = None
        if stack.embedding is not None:
            self.embedding = nn.Embedding.from_pretrained(torch.tensor(stack.embedding), freeze=False)
            if stack.tied:
                self.body.layers[-1].weight = self.embedding.weight
        for name in ("mean", "scale"):
            self.register_buffer(name, torch.tensor(getattr(stack.scaler, name)) if stack.scaler else None)
        self.eval()

    def embed(self, inputs: Tensor, lengths: Tensor | None = None) -> Tensor:
        """Token numbers [B, T] or rows [B, T, D], as the vectors that `body` reads."""
        inputs = without_padding(inputs, lengths)
        if self.embedding is not None:
            return self.embedding(inputs)
        return inputs if self.mean is None or self.scale is None else (inputs - self.mean) / self.scale

    def forward(
        self, x: Tensor, state: State | None = None, lengths: Tensor | None = None, resets: Any = None
    ) -> tuple[Tensor, State]:
        lengths = None if lengths is None else torch.as_tensor(lengths)
        y, state = self.body(self.embed(x, lengths), state, lengths, resets)
        return (without_padding(y.log_softmax(-1), lengths) if self.log_softmax else y), state


class Chain(nn.Module):
    """Saved layers as one backbone over vectors. Layer 1's state h is "1.h", [directions, B, H].

    `layers` holds a module for each: `Recurrent`, `Linear`, `MixedDirections`, `Transformer` or `Feedforward`.
    """

    def __init__(self, layers: Sequence[Layer]) -> None:
        super().__init__()
        with torch.random.fork_rng([]):  # the weights drawn are replaced, and must not disturb a seeded run
            self.layers = nn.ModuleList(map(_module, layers))
        self.input_size, self.output_size = layers[0].input_size, layers[-1].output_size
        self.state_sizes: dict[str, int] = {}
        for at, layer in enumerate(self.layers):
            self.state_sizes |= _under(at, getattr(layer, "state_sizes", {}))
        self.eval()

    def forward(
        self, x: Tensor, state: State | None = None, lengths: Tensor | None = None, resets: Any = None
    ) -> tuple[Tensor, State]:
        lengths = None if lengths is None else torch.as_tensor(lengths)
        after: State = {}
        for at, layer in enumerate(self.layers):
            if isinstance(layer, Linear):
                x = without_padding(layer(without_padding(x, lengths)), lengths)
            else:
                x, own = layer(x, _within(at, state), lengths, resets)
                after |= _under(at, own)
        return x, after

    def to_layers(self) -> tuple[Layer, ...]:
        return tuple(layer for module in self.layers for layer in to_layers(module))


class Linear(nn.Linear):
    def __init__(self, layer: LinearLayer) -> None:
        super().__init__(layer.input_size, layer.output_size)
        self.activation = layer.activation
        self.load_state_dict({name: torch.tensor(weight) for name, weight in layer.weights.items()})

    def forward(self, input: Tensor) -> Tensor:
        y = super().forward(input)
        if self.activation == "softmax":
            return y.softmax(-1)
        return getattr(functional, self.activation)(y) if self.activation else y

    def to_layers(self) -> tuple[LinearLayer]:
        return (to_linear(self, activation=self.activation),)


class MixedDirections(nn.Module):
    """A layer that one `Recurrent` cannot be: it reads only backwards, or with a different cell each way.

    Its states are "forward.NAME" and "reverse.NAME".
    """

    def __init__(self, layer: RecurrentLayer) -> None:
        super().__init__()
        self.names = ["reverse" if one.reverse else "forward" for one in layer.directions]
        self.layers = nn.ModuleList(_recurrent(one) for one in layer.directions)
        self.state_sizes: dict[str, int] = {}
        for name, one in zip(self.names, layer.directions, strict=True):
            self.state_sizes |= _under(name, one.graph.widths("state"))

    def forward(
        self, x: Tensor, state: State | None = None, lengths: Tensor | None = None, resets: Any = None
    ) -> tuple[Tensor, State]:
        B, T = x.shape[:2]
        steps, rows = torch.arange(T, device=x.device), torch.arange(B, device=x.device)[:, None]
        ends = T if lengths is None else lengths.to(x.device)[:, None]
        mirror = torch.where(steps < ends, ends - 1 - steps, steps)  # padding stays where it is
        outputs: list[Tensor] = []
        after: State = {}
        for name, layer in zip(self.names, self.layers, strict=True):
            assert isinstance(layer, Recurrent)
            order, cuts = (mirror if name == "reverse" else steps), resets
            if name == "reverse" and resets is not None:  # backwards, the cut comes after the step above it
                cuts = functional.pad(torch.as_tensor(resets, device=x.device)[rows, order], (1, -1))
            y, own = layer(x[rows, order], _within(name, state), lengths, cuts)
            outputs.append(y[rows, order])
            after |= _under(name, own)
        return torch.cat(outputs, -1), after

    def to_layers(self) -> tuple[RecurrentLayer]:
        ways = zip(
            (saving.to_layers(layer)[0].directions[0] for layer in self.layers), self.names, strict=True
        )
        return (RecurrentLayer(tuple(replace(one, reverse=name == "reverse") for one, name in ways)),)


def rebuilt(
    layers: Sequence[Layer], dropout: float = 0.0, weight_drop: float = 0.0
) -> tuple[Backbone, Core, BackboneConfig]:
    """The backbone that `build_backbone` made and `to_layers` saved, with new dropout rates; and its cell and size."""
    first = layers[0]
    if isinstance(first, BaselineLayer) and len(layers) == 1:
        design = first.design
        shape = BackboneConfig(design.hidden_size, design.layers, dropout, weight_drop)
        return _baseline(first, dropout), BaselineBackbone.of(design), shape
    directions = Stack(tuple(layers)).directions
    graphs = {one.input_size: one.graph for one in directions}  # a saved cell has a graph for each input size
    name, hidden = directions[0].cell.name, directions[0].hidden_size
    if not all(isinstance(layer, RecurrentLayer) for layer in layers) or any(
        one.reverse or (one.cell.name, one.hidden_size, one.graph) != (name, hidden, graphs[one.input_size])
        for one in directions
    ):
        raise ElmanError("Fine-tuning needs layers of one cell and one hidden size that read forwards.")
    cell, shape = Cell.of(name, *graphs.values()), BackboneConfig(hidden, len(layers), dropout, weight_drop)
    backbone = build_recurrent(cell, first.input_size, shape)
    _load(backbone, [(one, at, False) for at, one in enumerate(directions)])
    return backbone, cell, shape


def _module(layer: Layer) -> nn.Module:
    if isinstance(layer, LinearLayer):
        return Linear(layer)
    if isinstance(layer, BaselineLayer):
        return _baseline(layer)
    first, last = layer.directions[0], layer.directions[-1]
    alike = first.graph == last.graph
    return _recurrent(*layer.directions) if alike and not first.reverse else MixedDirections(layer)


def _baseline(layer: BaselineLayer, dropout: float = 0.0) -> Windowed:
    backbone = build_baseline(layer.design, dropout)
    backbone.load_state_dict({name: torch.tensor(weight) for name, weight in layer.weights.items()})
    return backbone


def _recurrent(*directions: Direction) -> Recurrent:
    first = directions[0]
    module = Recurrent(first.cell, first.input_size, first.hidden_size, bidirectional=len(directions) > 1)
    _load(module, [(one, 0, at > 0) for at, one in enumerate(directions)])
    return module


def _load(module: Recurrent, passes: list[tuple[Direction, int, bool]]) -> None:
    module.load_state_dict(
        {
            parameter_name(name, layer, reverse): torch.tensor(weight)
            for direction, layer, reverse in passes
            for name, weight in direction.weights.items()
        }
    )


def _under(owner: int | str, values: dict[str, Any]) -> dict[str, Any]:
    return {f"{owner}.{name}": value for name, value in values.items()}


def _within(owner: int | str, state: State | None) -> State | None:
    prefix = f"{owner}."
    own = {name.removeprefix(prefix): one for name, one in (state or {}).items() if name.startswith(prefix)}
    return own or None
