"""Finds a cell's gates by what they do, whatever they are called."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from elman.graph.evaluate import NUMPY, evaluate
from elman.graph.nodes import Graph

_OPEN = 8.0  # a bias that saturates a gate


class Gates(NamedTuple):
    """Biases by name, each with the sign that opens its gate."""

    keep: dict[str, int]  # open, a state carries over from one step to the next
    write: dict[str, int]  # shut, nothing new enters such a state


def find_gates(graph: Graph) -> Gates:
    """Try each bias of a sized graph at both extremes, with the matrices at zero so that only direct paths count."""
    keep: dict[str, int] = {}
    write: dict[str, int] = {}
    biases = [name for name in graph.find("vector") if name.endswith("_bias")]
    for state in graph.updates:
        keepers = {}
        for bias in biases:
            low, high = (_kept(graph, state, {bias: value}) for value in (-_OPEN, _OPEN))
            if abs(high - low) > 0.5 and 0.5 < max(low, high) < 1.001:
                keepers[bias] = 1 if high > low else -1
        keep |= keepers
        for bias in biases if keepers else ():
            low, high = (abs(_next(graph, state, 0.0, {bias: value})) for value in (-_OPEN, _OPEN))
            if min(low, high) < 0.01 * max(low, high):
                write[bias] = 1 if high > low else -1
    return Gates(keep, {name: sign for name, sign in write.items() if name not in keep})


def _kept(graph: Graph, state: str, biases: dict[str, float]) -> float:
    """The share of a change in the state that is still there a step later."""
    return (_next(graph, state, 0.51, biases) - _next(graph, state, 0.5, biases)) / 0.01


def _next(graph: Graph, state: str, value: float, biases: dict[str, float]) -> float:
    """The state's next value from this one. Other states are at one half, and so are the other biases."""
    weights = {
        name: np.full(
            width, biases.get(name, 0.5 if name.endswith("_bias") else np.mean(graph.starts.get(name, 0)))
        )
        for name, width in graph.widths("vector").items()
    }
    states = {
        name: np.full(width, value if name == state else 0.5) for name, width in graph.widths("state").items()
    }
    zeros = {
        at: np.zeros(max(node.width, 1))
        for at, node in enumerate(graph.nodes)
        if node.op in ("input", "product")
    }
    with np.errstate(all="ignore"):
        return float(evaluate(graph, NUMPY, {}, states, weights, zeros)[graph.updates[state]].mean())
