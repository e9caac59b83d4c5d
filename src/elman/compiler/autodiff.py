"""Reverse-mode differentiation of one step."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Collection
from dataclasses import dataclass
from functools import reduce

from elman.compiler.graph import SCALAR, Builder, Graph, Value


def _where(condition: Value, a: Value | float, b: Value | float) -> Value:
    return condition.builder.add("where", condition, a, b)


def _share(g: Value, wins: Value, ties: Value) -> Value:
    return _where(ties, 0.5 * g, _where(wins, g, 0))


# For each operation, given the result's gradient g, the result y and the arguments: each argument's gradient.
# Kinks follow torch. Operations that are not listed pass no gradient.
RULES: dict[str, Callable[..., tuple[Value | None, ...]]] = {
    "add": lambda g, y, a, b: (g, g),
    "sub": lambda g, y, a, b: (g, -g),
    "mul": lambda g, y, a, b: (g * b, g * a),
    "div": lambda g, y, a, b: (g / b, -(g / b) * y),
    "neg": lambda g, y, a: (-g,),
    "sigmoid": lambda g, y, a: (g * (y * (1 - y)),),
    "tanh": lambda g, y, a: (g * (1 - y * y),),
    "relu": lambda g, y, a: (_where(y <= 0, 0, g),),
    "exp": lambda g, y, a: (g * y,),
    "log": lambda g, y, a: (g / a,),
    "sqrt": lambda g, y, a: (g / (y + y),),
    "abs": lambda g, y, a: (g * ((a > 0) - (a < 0)),),
    "softplus": lambda g, y, a: (g * a.builder.add("sigmoid", a),),
    "maximum": lambda g, y, a, b: (_share(g, a > b, a == b), _share(g, b > a, a == b)),
    "minimum": lambda g, y, a, b: (_share(g, a < b, a == b), _share(g, b < a, a == b)),
    "where": lambda g, y, c, a, b: (None, _where(c, g, 0), _where(c, 0, g)),
    "mean": lambda g, y, a: (g * (1 / a.width),),
    "spread": lambda g, y, a: (g,),
}


@dataclass(frozen=True)
class Gradient:
    """The backward step. Its graph starts with the forward graph's nodes, at the same positions.

    Each forward output `y` has an input `y'`, each state `h` a state `h'` that is carried back through time,
    and each input `x` whose gradient is wanted an output `x'`.
    """

    graph: Graph
    vectors: dict[str, int]  # summed over rows and steps, these nodes give each vector's gradient
    matrices: dict[str, int]  # and these, in an outer product with the matrix's argument, each matrix's


def differentiate(graph: Graph, inputs: Collection[str] = ("x",), weights: bool = True) -> Gradient:
    """The gradient of a sized graph with respect to its states, the named inputs and, if asked, its weights."""
    builder = Builder(graph.nodes)
    ops = ("state", "vector", "product") if weights else ("state",)
    wanted = graph.dependents(
        at
        for at, node in enumerate(graph.nodes)
        if node.op in ops or (node.op == "input" and node.name in inputs)
    )
    terms: dict[int, list[Value]] = defaultdict(list)
    for op, roots in (("input", graph.outputs), ("state", graph.updates)):
        for name, at in roots.items():
            terms[at].append(builder.add(op, name=f"{name}'", width=graph.nodes[at].width))

    gradients: dict[int, Value] = {}
    pullbacks: dict[int, list[int]] = defaultdict(list)  # the products that read each node
    for at, node in reversed(list(enumerate(graph.nodes))):
        if at in wanted and (readers := sorted(pullbacks[at])):
            names = ",".join(graph.nodes[reader].name for reader in readers)
            parts = [gradients[reader] for reader in readers]
            terms[at].append(builder.add("pullback", *parts, name=names, width=node.width))
        if at not in wanted or not terms[at]:
            continue
        gradients[at] = g = builder.spread(reduce(Value.__add__, terms[at]), node.width)
        if node.op == "product":
            pullbacks[node.args[0]].append(at)
        elif node.op in RULES:
            args = [Value(builder, arg) for arg in node.args]
            for arg, term in zip(args, RULES[node.op](g, Value(builder, at), *args), strict=True):
                if term is not None:
                    broadcast = arg.width == SCALAR != node.width
                    terms[arg.at].append(builder.add("mean", term) * node.width if broadcast else term)

    def total(at: int) -> Value:
        return gradients[at] if at in gradients else builder.spread(0, graph.nodes[at].width)

    def reached(op: str) -> dict[str, int]:
        return {name: gradients[at].at for name, at in graph.find(op).items() if weights and at in gradients}

    updates = {f"{name}'": total(at) for name, at in graph.find("state").items()}
    outputs = {f"{name}'": total(at) for name, at in graph.find("input").items() if name in inputs}
    return Gradient(builder.finish(updates, outputs), reached("vector"), reached("product"))
