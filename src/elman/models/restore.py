"""A saved network as a torch module, to differentiate or to train further."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from elman.compiler.interpreter import run_step
from elman.compiler.trace import Cell
from elman.errors import ElmanError
from elman.models.backbone import Backbone, State, build_baseline, build_recurrent
from elman.models.config import BackboneConfig, BaselineBackbone, Core
from elman.models.windowed import Windowed, without_padding
from elman.nn import Recurrent
from elman.nn.layers import parameter_name
from elman.nn.reference import torch_table
from elman.nn.saved_layers import to_layers
from elman.runtime.network import TIME, AnyLayer, BaselineLayer, Layer, Network, Step


class NetworkModule(nn.Module):
    """A saved network, with its trained weights as parameters.

    module = elman.load("net.elman").module()
    y = module(x)                    # what the model's network gives
    y, state = module.steps(x)       # its output at every step, and a state to carry on from
    """

    def __init__(self, network: Network) -> None:
        super().__init__()
        self.body, self.output_shape, self.frame = (
            LayerList(network.layers),
            network.output_shape,
            network.frame,
        )
        self.output_size, self.state_sizes = self.body.output_size, self.body.state_sizes
        self.embedding = None
        if network.embedding is not None:
            self.embedding = nn.Embedding.from_pretrained(torch.tensor(network.embedding), freeze=False)
        shared = {} if self.embedding is None else {id(network.embedding): self.embedding.weight}
        for module in (one for one in self.body.layers if isinstance(one, Stateless)):
            for name in module.step.weights.keys() - module.step.constants:
                key = f"w_{name}"
                module.weights[key] = shared.setdefault(id(module.step.weights[name]), module.weights[key])
        self.eval()

    def forward(self, x: Tensor, lengths: Any = None) -> Tensor:
        """The output for numbers [B, T, D] or tokens [B, T]. `lengths` [B] counts each row's real steps."""
        lengths = None if lengths is None else torch.as_tensor(lengths) // self.frame
        if self.frame > 1:
            x = x[:, : x.shape[1] // self.frame * self.frame].reshape(len(x), -1, self.body.input_size)
        return self.on_frames(x, lengths)

    def on_frames(self, x: Tensor, lengths: Tensor | None = None) -> Tensor:
        """As `forward`, with the rows of each frame joined already."""
        y, shape = self.steps(x, None, lengths)[0], self.output_shape
        if shape is None:
            return y
        if TIME not in shape:
            return (y[:, -1] if lengths is None else y[torch.arange(len(y)), lengths - 1]).reshape(
                len(y), *shape
            )
        return y.reshape(*y.shape[:2], *(n for n in shape if n != TIME)).movedim(1, 1 + shape.index(TIME))

    def steps(
        self, x: Tensor, state: State | None = None, lengths: Any = None, resets: Any = None
    ) -> tuple[Tensor, State]:
        """The outputs [B, T, O] and the last state. The arguments are those of `elman.nn.Recurrent`."""
        lengths = None if lengths is None else torch.as_tensor(lengths)
        x = without_padding(x, lengths)
        return self.body(x if self.embedding is None else self.embedding(x), state, lengths, resets)


class LayerList(nn.Module):
    """Saved layers as one backbone over vectors. Layer 1's state h is "1.h", [directions, B, H]."""

    def __init__(self, layers: Sequence[AnyLayer]) -> None:
        super().__init__()
        with torch.random.fork_rng([]):  # the weights drawn are replaced, and must not disturb a seeded run
            self.layers = nn.ModuleList(map(_module, layers))
        self.reads = [layer.reads for layer in layers]
        self.input_size, self.output_size = layers[0].input_size // len(self.reads[0]), layers[-1].output_size
        self.state_sizes: dict[str, int] = {}
        for at, layer in enumerate(self.layers):
            self.state_sizes |= _under(at, getattr(layer, "state_sizes", {}))
        self.eval()

    def forward(
        self, x: Tensor, state: State | None = None, lengths: Any = None, resets: Any = None
    ) -> tuple[Tensor, State]:
        lengths = None if lengths is None else torch.as_tensor(lengths)
        values, after = [x], State()
        for at, (layer, reads) in enumerate(zip(self.layers, self.reads, strict=True)):
            x = values[-reads[0]] if len(reads) == 1 else torch.cat([values[-back] for back in reads], -1)
            if isinstance(layer, Stateless):
                y = without_padding(layer(without_padding(x, lengths)), lengths)
            else:
                y, own = layer(x, _within(at, state), lengths, resets)
                after |= _under(at, own)
            values.append(y)
        return values[-1], after


class Stateless(nn.Module):
    """A step without a state, on inputs [..., D]."""

    def __init__(self, step: Step) -> None:
        super().__init__()
        self.step, self.weights = step, nn.ParameterDict()
        for name, array in step.weights.items():  # with a prefix, since a name may be one of a module's own
            if name in step.constants:
                self.weights.register_buffer(f"w_{name}", torch.tensor(array))
            else:
                self.weights[f"w_{name}"] = nn.Parameter(torch.tensor(array))

    def forward(self, x: Tensor) -> Tensor:
        weights = {name: getattr(self.weights, f"w_{name}") for name in self.step.weights}
        return run_step(self.step.graph, torch_table(x), {"x": x}, {}, weights)[0]["y"]


class Running(Recurrent):
    """A delay or a pooling step: it has a state, but is no cell."""

    def __init__(self, cell: Cell, input_size: int, hidden_size: int, bidirectional: bool) -> None:
        super().__init__(cell, input_size, 1, bidirectional=bidirectional)
        self.hidden_size = hidden_size


class MixedDirections(nn.Module):
    """A layer that one `Recurrent` cannot be: it reads only backwards, or with a different cell each way.

    Its states are "forward.NAME" and "reverse.NAME".
    """

    def __init__(self, layer: Layer) -> None:
        super().__init__()
        self.names = ["reverse" if one.reverse else "forward" for one in layer.steps]
        self.layers = nn.ModuleList(_recurrent(one) for one in layer.steps)
        self.state_sizes: dict[str, int] = {}
        for name, one in zip(self.names, layer.steps, strict=True):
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

    def to_layers(self) -> tuple[Layer]:
        steps = (Network(to_layers(layer)).steps() for layer in self.layers)
        ways = zip(map(next, steps), self.names, strict=True)
        return (Layer(tuple(replace(one, reverse=name == "reverse") for one, name in ways)),)


def rebuilt(
    layers: Sequence[AnyLayer], dropout: float = 0.0, weight_drop: float = 0.0
) -> tuple[Backbone, Core, BackboneConfig]:
    """The backbone that `build_backbone` made, from its layers, with new dropout rates; and its cell and size."""
    first = layers[0]
    if isinstance(first, BaselineLayer) and len(layers) == 1:
        design = first.design
        shape = BackboneConfig(design.hidden_size, design.layers, dropout, weight_drop)
        return _baseline(first, dropout), BaselineBackbone.of(design), shape
    cells = Network(tuple(layers)).cells
    graphs = {one.input_size: one.graph for one in cells}  # a saved cell has a graph for each input size
    kinds = {(one.name, one.hidden_size, one.reverse, one.graph == graphs[one.input_size]) for one in cells}
    plain = len(cells) == len(layers) and all(layer.reads == (1,) for layer in layers)
    if not plain or kinds != {(cells[0].name, cells[0].hidden_size, False, True)}:
        raise ElmanError("Fine-tuning needs layers of one cell and one hidden size that read forwards.")
    cell = Cell.of(cells[0].name, *graphs.values())
    shape = BackboneConfig(cells[0].hidden_size, len(layers), dropout, weight_drop)
    backbone = build_recurrent(cell, first.input_size, shape)
    _load(backbone, [(one, at, False) for at, one in enumerate(cells)])
    return backbone, cell, shape


def _module(layer: AnyLayer) -> nn.Module:
    if isinstance(layer, BaselineLayer):
        return _baseline(layer)
    first, last = layer.steps[0], layer.steps[-1]
    if not layer.has_state:
        return Stateless(first)
    return (
        _recurrent(*layer.steps)
        if first.graph == last.graph and not first.reverse
        else MixedDirections(layer)
    )


def _baseline(layer: BaselineLayer, dropout: float = 0.0) -> Windowed:
    backbone = build_baseline(layer.design, dropout)
    backbone.load_state_dict({name: torch.tensor(weight) for name, weight in layer.weights.items()})
    return backbone


def _recurrent(*steps: Step) -> Recurrent:
    first = steps[0]
    kind, cell = Recurrent if first.hidden_size else Running, Cell.of(first.name, first.graph)
    module = kind(cell, first.input_size, first.hidden_size, bidirectional=len(steps) > 1)
    _load(module, [(one, 0, at > 0) for at, one in enumerate(steps)])
    return module


def _load(module: Recurrent, passes: list[tuple[Step, int, bool]]) -> None:
    module.load_state_dict(
        {
            parameter_name(name, layer, reverse): torch.tensor(weight)
            for step, layer, reverse in passes
            for name, weight in step.weights.items()
        }
    )


def _under(owner: int | str, values: dict[str, Any]) -> dict[str, Any]:
    return {f"{owner}.{name}": value for name, value in values.items()}


def _within(owner: int | str, state: State | None) -> State | None:
    prefix = f"{owner}."
    own = {name.removeprefix(prefix): one for name, one in (state or {}).items() if name.startswith(prefix)}
    return own or None
