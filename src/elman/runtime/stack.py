"""A trained network as plain data: what is saved, streamed and exported.

Each part checks itself when it is made, so native code may trust any `Stack`: its layers chain, and its
arrays are contiguous float32 of the shapes that its graphs state.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from elman.compiler.graph import Builder, Graph
from elman.compiler.serialize import check_graph
from elman.compiler.shapes import MAX_WIDTH
from elman.compiler.trace import Cell
from elman.errors import CellError, ElmanError
from elman.ops import softmax
from elman.runtime.architectures import Design, check_windows

# Checks the arrays that a network is made of.

Array = NDArray[np.float32]


def list_names(names: set[str] | list[str]) -> str:
    """Names for a message. They may come from a stranger's file, so they are quoted and cut short."""
    shown = ", ".join(f"{name!r:.120}" for name in sorted(names)[:40])
    return shown if len(names) <= 40 else f"{shown} and {len(names) - 40} more"


def fitted(owner: str, weights: dict[str, Array], shapes: dict[str, tuple[int, ...]]) -> dict[str, Array]:
    faults = {"missing": shapes.keys() - weights, "unused": weights.keys() - shapes}
    if listed := "; ".join(f"{kind}: {list_names(names)}" for kind, names in faults.items() if names):
        raise ElmanError(f"The weights do not fit {owner} ({listed}).")
    return {key: checked(f"{key} of {owner}", weights[key], *shapes[key]) for key in shapes}


def checked(label: str, array: object, *shape: int | None) -> Array:
    """The array, contiguous. None in `shape` stands for any width."""
    if not isinstance(array, np.ndarray) or array.dtype != np.float32:
        raise ElmanError(f"{label} must be a float32 array, but is {getattr(array, 'dtype', type(array))}.")
    if array.ndim != len(shape) or any(
        n not in (None, got) for n, got in zip(shape, array.shape, strict=True)
    ):
        wanted = ", ".join("any" if n is None else str(n) for n in shape)
        raise ElmanError(f"{label} must have the shape [{wanted}], but has {list(array.shape)}.")
    if not all(1 <= n <= MAX_WIDTH for n in array.shape):
        raise ElmanError(
            f"{label} may have 1 to {MAX_WIDTH:,} rows and columns, but has {list(array.shape)}."
        )
    return np.require(array, requirements=("C", "A", "E"))


ACTIVATIONS = ("sigmoid", "tanh", "relu", "softplus", "softmax")  # that may follow a linear layer
_SHOWN = ("window", "heads", "positions")
MAX_LAYERS = 256
# A small file can state a huge graph without weights. These bound the time to compile it and its memory.
MAX_OPERATIONS = 1 << 15
MAX_UNITS = 1 << 26


@dataclass(frozen=True, eq=False)
class Direction:
    """One cell with its weights, run over time forwards or in reverse."""

    cell: Cell
    input_size: int
    hidden_size: int
    weights: dict[str, Array]  # named and shaped as `graph.shapes` says
    reverse: bool = False
    format1_nodes: Any = None  # if it was read from such a file; saved stream states hold a digest of them

    def __post_init__(self) -> None:
        graph, name = self.graph, self.cell.name
        check_graph(graph)
        if not isinstance(name, str) or not name.isprintable() or len(name) > 200:
            raise CellError(f"A cell's name must be a short line of text, but is {name!r:.80}.")
        if graph.widths("input") != {"x": self.input_size}:
            raise CellError(
                f"Cell {name} must have one input, x, but has the widths {graph.widths('input')}."
            )
        if not graph.updates or list(graph.outputs) != ["y"]:
            raise CellError(f"Cell {name} must have a state, and one output, y.")
        object.__setattr__(self, "weights", fitted(f"cell {name}", self.weights, graph.shapes))

    @cached_property
    def graph(self) -> Graph:
        return self.cell.sized(self.input_size, self.hidden_size)

    @property
    def output_size(self) -> int:
        return self.graph.output_widths["y"]


@dataclass(frozen=True, eq=False)
class RecurrentLayer:
    """One or two directions over the same input, with their outputs side by side."""

    directions: tuple[Direction, ...]

    def __post_init__(self) -> None:
        reverses = [direction.reverse for direction in self.directions]
        if reverses not in ([False], [True], [False, True]):
            raise ElmanError("A layer has one direction, or a forward one and then a reverse one.")
        if self.directions[-1].input_size != self.input_size:
            raise ElmanError("The two directions of a layer must have the same input size.")

    @property
    def input_size(self) -> int:
        return self.directions[0].input_size

    @property
    def output_size(self) -> int:
        return sum(direction.output_size for direction in self.directions)


@dataclass(frozen=True, eq=False)
class LinearLayer:
    """`activation(weight @ x + bias)` at every step."""

    weight: Array  # [out, in]
    bias: Array  # [out]
    activation: str | None = None  # one of ACTIVATIONS

    def __post_init__(self) -> None:
        object.__setattr__(self, "weight", checked("A linear layer's weight", self.weight, None, None))
        object.__setattr__(self, "bias", checked("A linear layer's bias", self.bias, self.output_size))
        if self.activation not in (None, *ACTIVATIONS):
            raise ElmanError(
                f"An activation is one of {', '.join(ACTIVATIONS)}, not {self.activation!r:.80}."
            )

    @classmethod
    def identity(cls, width: int, activation: str | None = None) -> LinearLayer:
        return cls(np.eye(width, dtype=np.float32), np.zeros(width, np.float32), activation)

    @property
    def input_size(self) -> int:
        return self.weight.shape[1]

    @property
    def output_size(self) -> int:
        return self.weight.shape[0]

    @property
    def weights(self) -> dict[str, Array]:
        return {"weight": self.weight, "bias": self.bias}

    @cached_property
    def graph(self) -> Graph:
        """The layer, activation included, as a step from x to y without states. It uses `weights`."""
        builder = Builder()
        x = builder.leaf("input", "x", (self.input_size,))
        y = builder.leaf("weight", "weight", self.weight.shape) @ x + builder.leaf(
            "weight", "bias", self.bias.shape
        )
        if self.activation:
            y = softmax(y) if self.activation == "softmax" else builder.add(self.activation, y)
        return builder.finish({}, {"y": y})


@dataclass(frozen=True, eq=False)
class BaselineLayer:
    """A whole transformer or feed-forward backbone. It has no graph, and only torch runs it."""

    design: Design
    weights: dict[str, Array]  # named and shaped as `design.shapes` says

    def __post_init__(self) -> None:
        design = self.design
        object.__setattr__(self, "weights", fitted(f"the {design.kind}", self.weights, design.shapes))

    @property
    def input_size(self) -> int:
        return self.design.input_size

    @property
    def output_size(self) -> int:
        return self.design.hidden_size


Layer = RecurrentLayer | LinearLayer | BaselineLayer


@dataclass(frozen=True, eq=False)
class Scaler:
    """Maps a row to `(row - mean) / scale`."""

    mean: Array
    scale: Array

    def __post_init__(self) -> None:
        object.__setattr__(self, "mean", checked("A scaler's mean", self.mean, None))
        object.__setattr__(self, "scale", checked("A scaler's scale", self.scale, len(self.mean)))
        if not (np.isfinite(self.mean).all() and np.isfinite(self.scale).all() and self.scale.all()):
            raise ElmanError("A scaler needs finite means, and finite scales that are not zero.")


@dataclass(frozen=True, eq=False)
class Stack:
    """At every step: an embedding or a scaler (or neither), the layers in order, an optional log-softmax."""

    layers: tuple[Layer, ...]
    embedding: Array | None = None  # [V, D]; with one, the inputs are token numbers
    scaler: Scaler | None = None
    log_softmax: bool = False

    def __post_init__(self) -> None:
        if not 1 <= len(self.layers) <= MAX_LAYERS:
            raise ElmanError(
                f"A model may have 1 to {MAX_LAYERS} layers, and this one has {len(self.layers)}."
            )
        for at, (below, above) in enumerate(pairwise(self.layers)):
            if below.output_size != above.input_size:
                raise ElmanError(
                    f"Layer {at} gives {below.output_size} values; layer {at + 1} takes {above.input_size}."
                )
        if self.embedding is not None:
            if self.scaler is not None:
                raise ElmanError("A model has an embedding or a scaler, not both.")
            object.__setattr__(
                self, "embedding", checked("The embedding", self.embedding, None, self.input_size)
            )
        if self.scaler is not None:
            checked("The scaler's mean", self.scaler.mean, self.input_size)
        # The matrices are in the file, and so bounded already.
        widths = [
            node.size
            for step in self.steps()
            for node in step.graph.nodes
            if node.op != "weight" or len(node.shape) != 2
        ]
        if len(widths) > MAX_OPERATIONS or sum(widths) > MAX_UNITS:
            raise ElmanError(
                f"One step of a model may take {MAX_OPERATIONS:,} operations on {MAX_UNITS:,} units in all, "
                f"and this one takes {len(widths):,} on {sum(widths):,}."
            )
        check_windows(*(rival.design for rival in self.rivals))

    def steps(self) -> Iterator[Direction | LinearLayer]:
        """Every direction and linear layer, in order. Each has a `graph` and its `weights`."""
        for layer in self.layers:
            if not isinstance(layer, BaselineLayer):
                yield from layer.directions if isinstance(layer, RecurrentLayer) else (layer,)

    @property
    def rivals(self) -> tuple[BaselineLayer, ...]:
        return tuple(layer for layer in self.layers if isinstance(layer, BaselineLayer))

    @property
    def causal(self) -> bool:
        """Whether no output depends on a later input."""
        backwards = any(direction.reverse for direction in self.directions)
        return not (backwards or any(rival.design.bidirectional for rival in self.rivals))

    @cached_property
    def tied(self) -> bool:
        """Whether the last layer scores with the embedding itself, which is then stored and counted once."""
        head = self.layers[-1]
        if self.embedding is None or not isinstance(head, LinearLayer):
            return False
        return np.array_equal(head.weight, self.embedding)

    @property
    def directions(self) -> tuple[Direction, ...]:
        return tuple(step for step in self.steps() if isinstance(step, Direction))

    @property
    def input_size(self) -> int:
        """The width of the first layer's input: of a row of numbers, or of a row of the embedding."""
        return self.layers[0].input_size

    @property
    def output_size(self) -> int:
        return self.layers[-1].output_size

    @property
    def parameter_count(self) -> int:
        """The learned numbers held. A scaler is not learned."""
        count = sum(weight.size for step in self.steps() for weight in step.weights.values())
        count += sum(rival.design.parameter_count for rival in self.rivals)
        return count + (0 if self.embedding is None or self.tied else self.embedding.size)

    def backbone_facts(self) -> dict[str, Any]:
        """What carries the past, and its size, as plain data."""
        directions, designs = self.directions, [rival.design for rival in self.rivals]
        names = [direction.cell.name for direction in directions] + [design.kind for design in designs]
        recurrent = sum(isinstance(layer, RecurrentLayer) for layer in self.layers)
        widths = [one.hidden_size for one in directions] + [design.hidden_size for design in designs]
        facts = {
            "cell": ", ".join(dict.fromkeys(names)),
            "layers": recurrent + sum(design.layers for design in designs),
            "hidden": max(widths, default=0),
            "bidirectional": not self.causal,
        }
        for design in designs:
            facts |= {key: value for key, value in vars(design).items() if key in _SHOWN}
        return facts
