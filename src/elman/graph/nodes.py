"""The graph that every form of a cell is derived from."""

from __future__ import annotations

from collections.abc import Container, Iterable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

# A node's width is a number of units, or one of these.
SCALAR = 0  # one number a row, broadcast against any width
HIDDEN = -1  # this and the next two stand only in a graph that `size` has not seen yet
INPUT = -2
INFERRED = -3

UNARY = ("neg", "sigmoid", "tanh", "relu", "exp", "log", "sqrt", "abs", "softplus")
COMPARISONS = ("lt", "le", "eq", "ne")  # give 1.0 or 0.0
BINARY = ("add", "sub", "mul", "div", "maximum", "minimum", *COMPARISONS)

# The operations that a cell may hold, with the number of arguments of each.
ARITY = {
    "input": 0,  # a value given at every step
    "state": 0,  # a value carried from the step before
    "const": 0,
    "vector": 0,  # a learned value a unit
    "product": 1,  # a learned matrix [width, argument's width] times the argument
    "mean": 1,  # over the units: a scalar
    "peak": 1,  # the largest unit: a scalar that passes no gradient
    "spread": 1,  # a scalar repeated to the node's width
    "where": 3,  # the second argument where the first is not zero, else the third
    **dict.fromkeys(UNARY, 1),
    **dict.fromkeys(BINARY, 2),
}
REDUCTIONS = ("mean", "peak")
# Differentiation adds "pullback": the sum of its arguments, each times one matrix's transpose.
# Its name lists those matrices, joined by commas.
PRODUCTS = ("product", "pullback")


class Node(NamedTuple):
    op: str
    args: tuple[int, ...] = ()  # positions of earlier nodes
    name: str = ""  # of an input, a state or a weight
    value: float = 0.0  # of a constant
    width: int = SCALAR


@dataclass(frozen=True)
class Graph:
    """One step. `nodes` is in evaluation order, and the mappings point into it."""

    nodes: tuple[Node, ...]
    updates: dict[str, int]  # each state's next value
    outputs: dict[str, int]  # what the step gives out; a cell has one, "y"
    named: dict[str, int] = field(default_factory=dict)  # what else may be read out
    starts: dict[str, tuple[float, float]] = field(default_factory=dict)  # each vector's initial range

    def find(self, op: str) -> dict[str, int]:
        """The positions of the inputs, states, vectors or products, by name."""
        return {node.name: at for at, node in enumerate(self.nodes) if node.op == op}

    def widths(self, op: str) -> dict[str, int]:
        """The widths of the inputs, states, vectors or products, by name."""
        return {node.name: node.width for node in self.nodes if node.op == op}

    @property
    def output_widths(self) -> dict[str, int]:
        return {name: self.nodes[at].width for name, at in self.outputs.items()}

    @property
    def shapes(self) -> dict[str, tuple[int, ...]]:
        """Every weight's shape, in a sized graph. Matrices are [out, in], as torch's are."""
        return {
            node.name: (node.width, *(self.nodes[arg].width for arg in node.args))
            for node in self.nodes
            if node.op in ("product", "vector")
        }

    def sources(self, roots: Iterable[int], stops: Container[int] = ()) -> set[int]:
        """The roots and every node that they are computed from, looking no further back than `stops`."""
        found: set[int] = set()
        waiting = list(roots)
        while waiting:
            at = waiting.pop()
            if at not in found:
                found.add(at)
                waiting += () if at in stops else self.nodes[at].args
        return found

    def dependents(self, roots: Iterable[int]) -> set[int]:
        """The roots and every node that is computed from them."""
        found = set(roots)
        for at, node in enumerate(self.nodes):
            if not found.isdisjoint(node.args):
                found.add(at)
        return found

    def recurrent_weights(self) -> Iterator[str]:
        """The matrices whose argument depends on a state."""
        carried = self.dependents(self.find("state").values())
        return (name for name, at in self.find("product").items() if at in carried)
