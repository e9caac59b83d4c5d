"""Which values a pass stores, and which it computes again where they are needed."""

from __future__ import annotations

from collections.abc import Iterable

from elman.graph.differentiate import Gradient
from elman.graph.nodes import COMPARISONS, REDUCTIONS, SCALAR, Graph, Node

# Computing these again costs less than storing them.
_CHEAP = {"add", "sub", "mul", "neg", "abs", "relu", "maximum", "minimum", "where", "spread", *COMPARISONS}


def tape_nodes(graph: Graph, gradient: Gradient) -> list[int]:
    """The nodes that the forward pass must keep for the backward pass."""
    backward, first = gradient.graph, len(graph.nodes)
    roots = [*backward.updates.values(), *backward.outputs.values()]
    roots += [*gradient.vectors.values(), *gradient.matrices.values()]
    read = {arg for at in backward.sources(roots) if at >= first for arg in backward.nodes[at].args}
    read |= {
        graph.nodes[at].args[0] for name, at in graph.find("product").items() if name in gradient.matrices
    }
    # The backward pass reads the inputs from where the caller keeps them.
    return worth_storing(graph, (at for at in read if at < first), graph.find("input").values())


def worth_storing(graph: Graph, wanted: Iterable[int], stored: Iterable[int]) -> list[int]:
    """The nodes to store so that each wanted one is stored, or cheap to compute from what is."""
    varying = graph.dependents(
        at for at, node in enumerate(graph.nodes) if node.op in ("input", "state", "product")
    )
    wanted, at_hand, chosen = set(wanted), set(stored), []
    for at, node in enumerate(graph.nodes):
        free = at not in varying and node.op not in REDUCTIONS
        if free or (node.op in _CHEAP and at_hand.issuperset(node.args)):
            at_hand.add(at)
        waiting = [at] if at in wanted else []
        while waiting:
            if (needed := waiting.pop()) in at_hand:
                continue
            at_hand.add(needed)
            if is_scalar_arithmetic(graph.nodes[needed]):
                waiting += reversed(graph.nodes[needed].args)
            else:
                chosen.append(needed)
    return chosen


def is_scalar_arithmetic(node: Node) -> bool:
    return node.width == SCALAR and bool(node.args) and node.op not in REDUCTIONS
