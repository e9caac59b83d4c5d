"""Takes out of a step whatever depends on the weights alone, so that it is computed once a call."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping

import numpy as np
from numpy.typing import NDArray

from elman.compiler.graph import Builder, Graph, Value
from elman.compiler.interpreter import NUMPY, evaluate
from elman.compiler.rewrite import again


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

    prelude = Builder()
    copies: dict[int, Value] = {}
    for at in sorted(graph.sources(computed.values())):
        copies[at] = again(prelude, graph.nodes[at], copies)
    return prelude.finish({}, {name: copies[at] for name, at in computed.items()}), step.finish(
        updates, outputs
    )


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
