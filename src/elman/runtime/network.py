"""A whole network as plain data: what is saved, streamed and exported.

A network is a list of layers, each of which runs a graph over time on the outputs of earlier ones. A convolution
is delayed inputs, a skip connection is an addition, and pooling is a running sum or maximum. So a network is
causal if no graph runs in reverse.

Each part checks itself when it is made, so native code may trust any `Network`: its widths fit, and its arrays are
contiguous float32 of the shapes that its graphs state.
"""

from __future__ import annotations

import hashlib
import json
import math
from collections.abc import Iterator
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from elman.compiler.graph import Builder, Graph
from elman.compiler.serialize import check_graph, to_json
from elman.compiler.shapes import MAX_AXES, MAX_WIDTH
from elman.errors import CellError, ElmanError
from elman.ops import softmax
from elman.runtime.architectures import Design, check_windows

Array = NDArray[np.float32]

TIME = -1  # in an output's shape
ACTIVATIONS = ("sigmoid", "tanh", "relu", "softplus", "softmax", "log_softmax")  # that `linear` takes
MAX_LAYERS = 1024
# A small file can state a huge graph without weights. These bound the time to compile it and its memory.
MAX_OPERATIONS = 1 << 15
MAX_UNITS = 1 << 26
_SHOWN = ("window", "heads", "positions")


@dataclass(frozen=True, eq=False)
class Step:
    """A graph from a flat `x` to a flat `y`, with its weights. It runs over time, forwards or in reverse."""

    name: str  # of the cell or the operation, for messages
    graph: Graph
    weights: dict[str, Array]  # named and shaped as `graph.shapes` says
    hidden_size: int = 0  # of a recurrent cell; zero for any other step, though it may have a state
    reverse: bool = False
    constants: tuple[str, ...] = ()  # the weights that are not learned, such as a scaler's

    def __post_init__(self) -> None:
        graph, name = self.graph, self.name
        check_graph(graph)
        if not isinstance(name, str) or not name.isprintable() or len(name) > 200:
            raise CellError(f"A step's name must be a short line of text, but is {name!r:.80}.")
        if list(graph.widths("input")) != ["x"] or list(graph.outputs) != ["y"]:
            raise CellError(f"Step {name} must have one input, x, and one output, y.")
        if not 0 <= self.hidden_size <= MAX_WIDTH or (
            not graph.updates and (self.hidden_size or self.reverse)
        ):
            raise CellError(f"Step {name} must have a state, and a hidden size of at most {MAX_WIDTH:,}.")
        object.__setattr__(self, "weights", fitted(name, self.weights, graph.shapes))

    @property
    def input_size(self) -> int:
        return self.graph.widths("input")["x"]

    @property
    def output_size(self) -> int:
        return self.graph.output_widths["y"]


@dataclass(frozen=True, eq=False)
class Layer:
    """One step, or the two directions of a cell with their outputs side by side."""

    steps: tuple[Step, ...]
    reads: tuple[int, ...] = (
        1,
    )  # the outputs that are joined into its input, by how many layers back each is

    def __post_init__(self) -> None:
        reverses = [step.reverse for step in self.steps]
        if reverses not in ([False], [True], [False, True]) or (reverses[-1] and not self.has_state):
            raise ElmanError("A layer has one step, or a forward one and then a reverse one.")
        if self.steps[-1].input_size != self.input_size:
            raise ElmanError("The two directions of a layer must have the same input size.")

    @property
    def input_size(self) -> int:
        return self.steps[0].input_size

    @property
    def output_size(self) -> int:
        return sum(step.output_size for step in self.steps)

    @property
    def has_state(self) -> bool:
        return bool(self.steps[0].graph.updates)


@dataclass(frozen=True, eq=False)
class BaselineLayer:
    """A whole transformer or feed-forward backbone. It has no graph, and only torch runs it."""

    design: Design
    weights: dict[str, Array]  # named and shaped as `design.shapes` says
    reads: tuple[int, ...] = (1,)
    has_state = True

    def __post_init__(self) -> None:
        design = self.design
        object.__setattr__(self, "weights", fitted(f"the {design.kind}", self.weights, design.shapes))

    @property
    def input_size(self) -> int:
        return self.design.input_size

    @property
    def output_size(self) -> int:
        return self.design.hidden_size


AnyLayer = Layer | BaselineLayer


@dataclass(frozen=True, eq=False)
class Network:
    """Layers in order. The last one's output is the network's.

    Its *values* are numbered: 0 is the input after any embedding, and n is the output of the nth layer. Weights
    that are the same array are tied.
    """

    layers: tuple[AnyLayer, ...]
    embedding: Array | None = None  # [V, D]; with one, the inputs are token numbers
    # Of one sequence's output, by default (TIME, output_size). Without TIME it is pooled: it is the last step's.
    output_shape: tuple[int, ...] | None = None
    frame: int = 1  # the rows of input that are joined into one step

    def __post_init__(self) -> None:
        if not 1 <= len(self.layers) <= MAX_LAYERS:
            raise ElmanError(
                f"A model may have 1 to {MAX_LAYERS:,} layers, and this one has {len(self.layers):,}."
            )
        widths = self.widths
        for at, layer in enumerate(self.layers):
            if not 0 < len(layer.reads) <= MAX_LAYERS or not all(1 <= back <= at + 1 for back in layer.reads):
                raise ElmanError(f"Layer {at} must read the input or the outputs of earlier layers.")
            if (given := sum(widths[value] for value in self.sources(at))) != layer.input_size:
                raise ElmanError(f"Layer {at} takes {layer.input_size} values, but is given {given}.")
        if self.frame < 1 or widths[0] % self.frame or (self.frame > 1 and self.embedding is not None):
            raise ElmanError(f"A step of {widths[0]} numbers cannot be made of {self.frame} rows.")
        if self.embedding is not None:
            object.__setattr__(self, "embedding", checked("The embedding", self.embedding, None, widths[0]))
        sizes = [n for n in self.output_shape or () if n != TIME]
        if self.output_shape is not None and not (
            len(self.output_shape) <= min(MAX_AXES, len(sizes) + 1)
            and min(sizes, default=1) > 0
            and math.prod(sizes) == self.output_size
        ):
            raise ElmanError(f"{self.output_size} outputs cannot have the shape {self.output_shape!r:.80}.")
        # The matrices are in the file, and so bounded already.
        sizes = [
            node.size
            for step in self.steps()
            for node in step.graph.nodes
            if node.op != "weight" or len(node.shape) != 2
        ]
        if len(sizes) > MAX_OPERATIONS or sum(sizes) > MAX_UNITS:
            raise ElmanError(
                f"One step of a model may take {MAX_OPERATIONS:,} operations on {MAX_UNITS:,} units in all, "
                f"and this one takes {len(sizes):,} on {sum(sizes):,}."
            )
        check_windows(*(layer.design for layer in self.baselines))

    @cached_property
    def widths(self) -> list[int]:
        """Of each value."""
        first = self.layers[0]
        return [first.input_size // max(len(first.reads), 1), *(layer.output_size for layer in self.layers)]

    def sources(self, layer: int) -> tuple[int, ...]:
        """The values that the layer at this place reads."""
        return tuple(layer + 1 - back for back in self.layers[layer].reads)

    def steps(self) -> Iterator[Step]:
        return (step for layer in self.layers if isinstance(layer, Layer) for step in layer.steps)

    @property
    def cells(self) -> tuple[Step, ...]:
        return tuple(step for step in self.steps() if step.hidden_size)

    @property
    def baselines(self) -> tuple[BaselineLayer, ...]:
        return tuple(layer for layer in self.layers if isinstance(layer, BaselineLayer))

    @property
    def input_size(self) -> int:
        """The width of a row of numbers, or of a row of the embedding."""
        return self.widths[0] // self.frame

    @property
    def output_size(self) -> int:
        return self.widths[-1]

    @property
    def pooled(self) -> bool:
        """Whether it has one output for a whole sequence. Each step then gives that of the sequence so far."""
        return self.output_shape is not None and TIME not in self.output_shape

    @cached_property
    def look_ahead(self) -> str | None:
        """The first operation that makes an output depend on a later input, if any does."""
        found = [
            f"a bidirectional or reverse {step.name} layer" if step.hidden_size else step.name
            for step in self.steps()
            if step.reverse
        ]
        found += [f"a bidirectional {one.design.kind}" for one in self.baselines if one.design.bidirectional]
        return found[0] if found else None

    @property
    def causal(self) -> bool:
        return self.look_ahead is None

    @property
    def tied(self) -> bool:
        """Whether a layer uses the embedding as a weight."""
        return any(weight is self.embedding for step in self.steps() for weight in step.weights.values())

    @property
    def log_softmax(self) -> bool:
        """Whether the outputs are log-probabilities."""
        if not isinstance(last := self.layers[-1], Layer):
            return False
        graph = last.steps[0].graph
        node = y = graph.nodes[graph.outputs["y"]]
        for op in ("sub", "log", "sum", "exp"):
            if node.op != op:
                return False
            node = graph.nodes[node.args[-1]]
        return node is graph.nodes[y.args[0]]

    @property
    def parameter_count(self) -> int:
        """The learned numbers held."""
        arrays = [
            w for step in self.steps() for name, w in step.weights.items() if name not in step.constants
        ]
        arrays += [] if self.embedding is None else [self.embedding]
        count = sum({id(array): array.size for array in arrays}.values())
        return count + sum(layer.design.parameter_count for layer in self.baselines)

    @cached_property
    def fingerprint(self) -> str:
        """Tells this network from any other. Saved stream states hold it, so what goes into it must never change."""
        parts: list[Any] = [[layer.reads for layer in self.layers], self.frame]
        parts += [to_json(step.graph)["nodes"] for step in self.steps()]
        parts += [sorted(asdict(layer.design).items()) for layer in self.baselines]
        weights = [*(step.weights for step in self.steps()), *(layer.weights for layer in self.baselines)]
        arrays = [named[name] for named in weights for name in sorted(named)]
        return digest(parts, arrays + ([] if self.embedding is None else [self.embedding]))

    def split(self) -> tuple[Network, Network | None]:
        """The layers up to the last with a state, and the head, which can then run at chosen steps alone."""
        layers, count = self.layers, len(self.layers)
        first = max((at + 1 for at, layer in enumerate(layers) if layer.has_state), default=1)
        for cut in range(first, count):
            if all(min(self.sources(at)) > cut for at in range(cut + 1, count)):
                entry = layers[cut]
                joined = (
                    () if entry.reads == (1,) else (replace(identity(entry.input_size), reads=entry.reads),)
                )
                head = Network((replace(entry, reads=(1,)), *layers[cut + 1 :]))
                return replace(self, layers=(*layers[:cut], *joined), output_shape=None), head
        return replace(self, output_shape=None), None

    def backbone_facts(self) -> dict[str, Any]:
        """What carries the past, and its size, as plain data."""
        cells, designs = self.cells, [layer.design for layer in self.baselines]
        names = [cell.name for cell in cells] + [design.kind for design in designs]
        depths = [0]  # along the longest path, since an ensemble's members lie side by side
        for at, layer in enumerate(self.layers):
            own = layer.design.layers if isinstance(layer, BaselineLayer) else layer.steps[0].hidden_size > 0
            depths.append(own + max(depths[value] for value in self.sources(at)))
        widths = [cell.hidden_size for cell in cells] + [design.hidden_size for design in designs]
        facts = {
            "cell": ", ".join(dict.fromkeys(names)),
            "layers": depths[-1],
            "hidden": max(widths, default=0),
            "bidirectional": not self.causal,
        }
        for design in designs:
            facts |= {key: value for key, value in vars(design).items() if key in _SHOWN}
        return facts


def linear(weight: Array, bias: Array, activation: str | None = None) -> Layer:
    """`activation(weight @ x + bias)` at every step."""
    if activation not in (None, *ACTIVATIONS):
        raise ElmanError(f"An activation is one of {', '.join(ACTIVATIONS)}, not {activation!r:.80}.")
    builder, (O, D) = Builder(), checked("A linear layer's weight", weight, None, None).shape
    x = builder.leaf("input", "x", (D,))
    y = builder.leaf("weight", "weight", (O, D)) @ x + builder.leaf("weight", "bias", (O,))
    graph = builder.finish({}, {"y": activated(y, activation)})
    return Layer((Step("linear", graph, {"weight": weight, "bias": bias}),))


def identity(width: int, activation: str | None = None) -> Layer:
    builder = Builder()
    y = activated(builder.leaf("input", "x", (width,)), activation)
    return Layer((Step(activation or "copy", builder.finish({}, {"y": y}), {}),))


def activated(y: Any, activation: str | None) -> Any:
    if activation == "log_softmax":
        y = y - y.reduce("max")
        return y - y.builder.add("log", y.builder.add("exp", y).sum())
    return softmax(y) if activation == "softmax" else y.builder.add(activation, y) if activation else y


def digest(description: Any, arrays: list[Array]) -> str:
    total = hashlib.sha256(json.dumps(description).encode())
    for array in arrays:
        total.update(array.astype("<f4", copy=False).data)
    return total.hexdigest()[:16]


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
