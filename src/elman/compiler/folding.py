"""Takes out of a step whatever depends on the weights alone, so that it is computed once a call."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping

import numpy as np
from numpy.typing import NDArray

from elman.compiler.graph import Builder, Graph, Value
from elman.compiler.interpreter import NUMPY, evaluate
from elman.compiler.rewrite import again
from elman.compiler.shapes import MAX_WIDTH


def split_weights(graph: Graph) -> tuple[Graph, Graph]:
    """A graph whose outputs are computed from the weights, and the step that takes those as its own weights.

    In that step each matmul has a weight to itself, and there are no arrays and no unused weights. A weight
    that is used as it is keeps its name.
    """
    roots = [*graph.updates.values(), *graph.outputs.values(), *graph.named.values()]
    live = graph.sources(roots)
    arrays = (at for at, node in enumerate(graph.nodes) if node.op in ("weight", "array", "matmul"))
    fixed = graph.dependents(arrays) - graph.varying
    step, taken = Builder(), set(graph.shapes)
    computed: dict[str, int] = {}
    uses: Counter[int] = Counter()

    def as_weight(at: int) -> Value:
        node = graph.nodes[at]
        name = node.name if node.op == "weight" and not uses[at] else f"folded{len(computed)}"
        while name in taken and name != node.name:
            name += "_"
        computed[name] = at
        uses[at] += 1
        return step.leaf("weight", name, node.shape)

    values: dict[int, Value] = {}

    def value(at: int) -> Value:
        if at not in values:
            node = graph.nodes[at]
            # A broadcast costs nothing inside the step, and a whole array outside it.
            values[at] = (
                step.broadcast(value(node.args[0]), node.shape) if node.op == "broadcast" else as_weight(at)
            )
        return values[at]

    for at, node in enumerate(graph.nodes):
        if node.op == "matmul" and at in live and at not in fixed:
            values[at] = step.add("matmul", value(node.args[0]), as_weight(node.args[1]))
        elif node.op in ("input", "state") or (at in live and at not in fixed):
            values[at] = again(step, node, {arg: value(arg) for arg in node.args})
    step.named, updates, outputs = (
        {name: value(at) for name, at in part.items()} for part in (graph.named, graph.updates, graph.outputs)
    )

    return _computing(graph, computed), step.finish(updates, outputs)


def share_rows(prelude: Graph) -> tuple[Graph, dict[str, tuple[int, int]]]:
    """A prelude that leaves out slices along the first axis, which kernels can read in place.

    With it comes, for each of the old outputs, the number of the new one that holds it and its first row there.
    """
    wholes: list[tuple[int, list[range]]] = []  # each new output's node, and the rows of it that are taken
    places = {}
    for name, at in prelude.outputs.items():
        node, rows = prelude.nodes[at], range(MAX_WIDTH)
        if node.op == "slice" and node.attrs[::2] == (0, 1):
            at, rows = node.args[0], range(node.attrs[1], node.attrs[1] + node.shape[0])
        # Kernels write gradients rather than add to them, so weights that overlap need separate tensors.
        free = (
            number
            for number, (whole, taken) in enumerate(wholes)
            if whole == at and all(other.stop <= rows.start or rows.stop <= other.start for other in taken)
        )
        if (number := next(free, len(wholes))) == len(wholes):
            wholes.append((at, []))
        wholes[number][1].append(rows)
        places[name] = number, rows.start
    return _computing(prelude, {f"tensor{number}": at for number, (at, _) in enumerate(wholes)}), places


def fold_weights(
    graph: Graph, weights: Mapping[str, NDArray[np.float32]]
) -> tuple[Graph, dict[str, NDArray[np.float32]]]:
    """The step that `split_weights` gives, with the values of its weights."""
    prelude, step = split_weights(graph)
    with np.errstate(all="ignore"):
        values = evaluate(prelude, NUMPY, {}, {}, weights)
        return step, {
            name: np.ascontiguousarray(values[at], np.float32).reshape(prelude.nodes[at].shape)
            for name, at in prelude.outputs.items()
        }


def _computing(graph: Graph, outputs: Mapping[str, int]) -> Graph:
    """The part of a graph that computes these nodes."""
    builder = Builder()
    copies: dict[int, Value] = {}
    for at in sorted(graph.sources(outputs.values())):
        copies[at] = again(builder, graph.nodes[at], copies)
    return builder.finish({}, {name: copies[at] for name, at in outputs.items()})
