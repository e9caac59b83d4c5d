"""Finds a cell's gates by what they do, whatever they are called."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from elman.compiler.graph import Graph
from elman.compiler.interpreter import NUMPY, evaluate

_OPEN = 8.0  # a bias that saturates a gate


class Gates(NamedTuple):
    """Biases by name, each with the sign that opens its gate."""

    keep: dict[str, int]  # open, a state carries over from one step to the next
    write: dict[str, int]  # shut, nothing new enters such a state


def find_gates(graph: Graph) -> Gates:
    """Try each bias of a graph at both extremes, with the matrices at zero so that only direct paths count."""
    keep: dict[str, int] = {}
    write: dict[str, int] = {}
    biases = find_biases(graph)
    for state in graph.updates:
        keepers = {}
        for bias in biases:
            low, high = (_kept(graph, state, {bias: value}) for value in (-_OPEN, _OPEN))
            # A gate saturates. A ReLU's bias also switches a state on, but goes on to drive it.
            far, further = (_next(graph, state, 0.5, {bias: np.sign(high - low) * _OPEN * k}) for k in (1, 2))
            if abs(high - low) > 0.5 and 0.5 < max(low, high) < 1.001 and abs(further - far) < 0.01:
                keepers[bias] = 1 if high > low else -1
        keep |= keepers
        for bias in biases if keepers else ():
            low, high = (abs(_next(graph, state, 0.0, {bias: value})) for value in (-_OPEN, _OPEN))
            if min(low, high) < 0.01 * max(low, high):
                write[bias] = 1 if high > low else -1
    return Gates(keep, {name: sign for name, sign in write.items() if name not in keep})


def opening_for(graph: Graph, gates: Gates, lags: NDArray[np.float64]) -> NDArray[np.float64]:
    """How far to open the keeping gates for a state to lose 1 / lag of itself at a step."""
    levels = np.arange(-4.0, 20.0, 0.5)
    for state in graph.updates:
        openings = ({name: sign * level for name, sign in gates.keep.items()} for level in levels)
        lost = 1 - np.array([_kept(graph, state, biases) for biases in openings])
        clear = (lost > 1e-10) & (lost < 0.999)
        if clear[levels == 4] and (np.diff(lost[clear]) < 0).all() and lost[clear][-1] < 0.001:
            return np.interp(np.log(lags - 1), np.log(1 / lost[clear] - 1), levels[clear])
    return np.log(lags - 1)  # a stabilised gate shows no curve of its own: take it for a sigmoid


def _kept(graph: Graph, state: str, biases: dict[str, float]) -> float:
    """The share of a change in the state that is still there a step later."""
    return (_next(graph, state, 0.51, biases) - _next(graph, state, 0.5, biases)) / 0.01


def find_biases(graph: Graph) -> list[str]:
    """The weights that are only ever added to something."""
    readers: dict[int, set[str]] = {at: set() for at in graph.vectors.values()}
    for node in graph.nodes:
        for arg in readers.keys() & node.args:
            readers[arg].add(node.op)
    return [name for name, at in graph.vectors.items() if readers[at] == {"add"}]


def _next(graph: Graph, state: str, value: float, biases: dict[str, float]) -> float:
    """The state's next value from this one. Other states are at one half, and so are the other biases."""
    values = dict.fromkeys(find_biases(graph), 0.5) | biases
    weights = {
        name: np.broadcast_to(values[name] if name in values else _typical(graph, name), shape)
        for name, shape in graph.shapes.items()
    }
    states = {
        name: np.full(width, value if name == state else 0.5) for name, width in graph.widths("state").items()
    }
    zeros = {
        at: np.zeros(node.shape or 1) for at, node in enumerate(graph.nodes) if node.op in ("input", "matmul")
    }
    with np.errstate(all="ignore"):
        return float(evaluate(graph, NUMPY, {}, states, weights, zeros)[graph.updates[state]].mean())


def _typical(graph: Graph, weight: str) -> float:
    """The middle of a weight's initial values."""
    start = graph.starts.get(weight, (0.0, 0.0))
    if callable(start):
        return float(np.mean(start(np.full(graph.shapes[weight], 0.5))))
    return float(np.mean(start if isinstance(start, tuple) else start.numbers))
