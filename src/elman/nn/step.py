"""One direction of one layer, as every back end receives it."""

from __future__ import annotations

import json
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cached_property, lru_cache
from typing import NamedTuple, TypeVar

from torch import Tensor

from elman.compiler import rewrite
from elman.compiler.folding import share_rows, split_weights
from elman.compiler.graph import Graph
from elman.compiler.kernel import has_one_vector_loop
from elman.compiler.serialize import from_json, to_json

F = TypeVar("F", bound=Callable)


class Step:
    """A graph, and for each of its weights the tensor that holds it and its first row there.

    Layers pass a step around as its text, which torch.compile and torch.export treat as a constant.
    """

    def __init__(self, text: str) -> None:
        data = json.loads(text)
        self.text, self.graph = text, from_json(data["graph"])
        self.sources: dict[str, tuple[int, int]] = {name: (at, row) for name, at, row in data["sources"]}
        self.precision: str = data.get("precision", "ieee")  # of the matmuls
        self.places = tuple((name, *place) for name, place in self.sources.items())
        self.shapes, self.sizes = self.graph.shapes, self.graph.widths("weight")
        self.inputs = tuple(self.graph.find("input"))
        self.states = self.graph.widths("state")
        self.outputs = self.graph.output_widths
        self.is_shaped = not has_one_vector_loop(self.graph)  # if so, it is compiled as `folded`

    @property
    def compiled(self) -> Step:
        """The step that the kernels run."""
        return self.folded[1] if self.is_shaped else self

    @cached_property
    def folded(self) -> tuple[Graph, Step]:
        """What is computed from the weights once a call, and the step that takes the results as its weights."""
        prelude, graph = split_weights(self.graph)
        prelude, sources = share_rows(prelude)
        return prelude, Step.of(Step.describe(graph, sources))

    @staticmethod
    @lru_cache(maxsize=256)
    def of(text: str) -> Step:
        return Step(text)

    @staticmethod
    def describe(graph: Graph, sources: Mapping[str, tuple[int, int]]) -> str:
        return json.dumps({"graph": to_json(graph), "sources": [[name, *at] for name, at in sources.items()]})

    def covered(self, names: Iterable[str], tensors: Sequence[Tensor]) -> list[bool]:
        """For each tensor, whether the named weights fill all its rows."""
        filled = [0] * len(tensors)
        for name in names:
            filled[self.sources[name][0]] += self.sizes[name]
        return [count == tensor.numel() for tensor, count in zip(tensors, filled, strict=True)]

    def weights(self, tensors: Sequence[Tensor]) -> dict[str, Tensor]:
        """Each of the graph's weights, as a view."""
        views = {}
        for name, (at, row) in self.sources.items():
            whole = tensors[at].numel() == self.sizes[name]
            views[name] = tensors[at] if whole else tensors[at].narrow(0, row, self.shapes[name][0])
        return views


@lru_cache(maxsize=256)
def with_precision(step: Step, precision: str) -> Step:
    """The precision travels in the step's text, since neither backward passes nor compiled graphs see autocast."""
    return Step.of(json.dumps(json.loads(step.text) | {"precision": precision}))


class StepCall(NamedTuple):
    """A step, and the tensors to run it on. Every back end returns the step's outputs, then its final states.

    Inputs, states and outputs are flat, whatever their shapes in the graph.
    """

    step: Step
    inputs: Sequence[Tensor]  # as in `step.inputs`: [B, T, width], [T, B, width] or packed [N, width]
    states: Sequence[Tensor]  # [B, width]
    weights: Sequence[Tensor]
    lengths: Tensor | None  # int64 [B]
    batch_sizes: Tensor | None  # of packed inputs
    time_major: bool
    reverse: bool

    @property
    def tensors(self) -> list[Tensor]:
        return [*self.inputs, *self.states, *self.weights]

    def with_tensors(self, tensors: Sequence[Tensor]) -> StepCall:
        inputs, weights = len(self.inputs), len(self.inputs) + len(self.states)
        return StepCall(self.step, tensors[:inputs], tensors[inputs:weights], tensors[weights:], *self[4:])


def _constant_when_compiled(function: F) -> F:
    # What torch.compiler.assume_constant_result does, without its seconds of importing Dynamo.
    function._dynamo_marked_constant = True  # type: ignore[attr-defined]
    return function


@_constant_when_compiled
def variant(text: str, resets: bool, dropout: bool, zoneout: bool, read: tuple[str, ...]) -> str:
    """The step with these features added. Its inputs are then x, the zoneout shares and the resets, in that order."""
    return _variant(text, resets, dropout, zoneout, read)


@lru_cache(maxsize=256)
def _variant(text: str, resets: bool, dropout: bool, zoneout: bool, read: tuple[str, ...]) -> str:
    step = Step.of(text)
    graph = step.graph
    if zoneout:
        graph = rewrite.with_zoneout(graph)
    if dropout:
        graph = rewrite.with_recurrent_dropout(graph)
    if resets:
        graph = rewrite.with_resets(graph)
    return Step.describe(rewrite.with_readout(graph, read), step.sources)
