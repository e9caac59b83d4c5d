"""Reverse-mode differentiation of one step."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Callable, Collection
from dataclasses import dataclass
from functools import reduce

from elman.compiler.graph import Builder, Graph, Node, Value
from elman.compiler.shapes import COMPARISONS, Shape, with_rank

# Differentiation adds one operation, which only the planners see: for the arguments (g0, W0, g1, W1, ...),
# the sum of each g times its matrix.
MATMUL_BACKWARD = "matmul_backward"
MATMULS = ("matmul", MATMUL_BACKWARD)


def _apply(op: str, first: Value, *rest: Value | float) -> Value:
    return first.builder.add(op, first, *rest)


def _share(g: Value, wins: Value, ties: Value) -> Value:
    return _apply("where", ties, 0.5 * g, _apply("where", wins, g, 0))


def _sum_backward(g: Value, y: Value, a: Value) -> tuple[Value]:
    kept = [1 if axis in y.node.attrs else n for axis, n in enumerate(a.shape)]
    return (g.builder.broadcast(g.reshape(kept) if g.shape else g, a.shape),)


def _concat_backward(g: Value, y: Value, *parts: Value) -> list[Value]:
    (axis,), start, gradients = y.node.attrs, 0, []
    for part in parts:
        gradients.append(g[(*[slice(None)] * axis, slice(start, start + part.shape[axis]))])
        start += part.shape[axis]
    return gradients


# For each operation, given the result's gradient g, the result y and the arguments: each argument's gradient,
# which is then summed over any axes that the argument was broadcast along. Kinks follow torch.
# Matmuls and slices are not here, because all those of one value are differentiated together.
RULES: dict[str, Callable[..., Collection[Value | None]]] = {
    "add": lambda g, y, a, b: (g, g),
    "sub": lambda g, y, a, b: (g, -g),
    "mul": lambda g, y, a, b: (g * b, g * a),
    "div": lambda g, y, a, b: (g / b, -(g / b) * y),
    "neg": lambda g, y, a: (-g,),
    "sigmoid": lambda g, y, a: (g * (y * (1 - y)),),
    "tanh": lambda g, y, a: (g * (1 - y * y),),
    "relu": lambda g, y, a: (_apply("where", y <= 0, 0, g),),
    "exp": lambda g, y, a: (g * y,),
    "log": lambda g, y, a: (g / a,),
    "sqrt": lambda g, y, a: (g / (y + y),),
    "abs": lambda g, y, a: (g * ((a > 0) - (a < 0)),),
    "softplus": lambda g, y, a: (g * _apply("sigmoid", a),),
    "sin": lambda g, y, a: (g * _apply("cos", a),),
    "cos": lambda g, y, a: (-(g * _apply("sin", a)),),
    "erf": lambda g, y, a: (g * (2 / math.sqrt(math.pi) * _apply("exp", -(a * a))),),
    "maximum": lambda g, y, a, b: (_share(g, a > b, a == b), _share(g, b > a, a == b)),
    "minimum": lambda g, y, a, b: (_share(g, a < b, a == b), _share(g, b < a, a == b)),
    "where": lambda g, y, c, a, b: (None, _apply("where", c, g, 0), _apply("where", c, 0, g)),
    "sum": _sum_backward,
    "broadcast": lambda g, y, a: (g,),
    "reshape": lambda g, y, a: (g.reshape(a.shape),),
    "transpose": lambda g, y, a: (g.transpose([y.node.attrs.index(axis) for axis in range(a.ndim)]),),
    "concat": _concat_backward,
    **dict.fromkeys((*COMPARISONS, "max", "detach"), lambda g, y, *args: [None] * len(args)),
}


@dataclass(frozen=True)
class Gradient:
    """The backward step. Its graph starts with the forward graph's nodes, at the same positions.

    Each forward output `y` has an input `y'`, each state `h` a state `h'` that is carried back through time,
    and each input `x` whose gradient is wanted an output `x'`.
    """

    graph: Graph
    vectors: dict[str, int]  # summed over rows and steps, these nodes give the gradients of `graph.vectors`
    matrices: dict[str, int]  # and these, in an outer product with the matmul's argument, each matrix's

    def roots(self) -> list[int]:
        """Every node whose value the backward pass needs."""
        graph = self.graph
        arguments = [graph.nodes[graph.matrices[name]].args[0] for name in self.matrices]
        parts = (graph.updates, graph.outputs, self.vectors, self.matrices)
        return [at for part in parts for at in part.values()] + arguments


def differentiate(graph: Graph, inputs: Collection[str] = ("x",), weights: bool = True) -> Gradient:
    """The gradient with respect to the states, the named inputs and, if asked, the weights.

    Each matmul must have a weight of its own for its matrix, as after `folding.split_weights`.
    """
    builder = Builder(graph.nodes)
    wanted = graph.dependents(
        at
        for at, node in enumerate(graph.nodes)
        if node.op == "state"
        or (node.op == "weight" and weights)
        or (node.op == "input" and node.name in inputs)
    )
    terms: dict[int, list[Value]] = defaultdict(list)
    for op, roots in (("input", graph.outputs), ("state", graph.updates)):
        for name, at in roots.items():
            terms[at].append(builder.leaf(op, f"{name}'", graph.nodes[at].shape))

    gradients: dict[int, Value] = {}
    matmuls: dict[int, list[int]] = defaultdict(list)  # those that read each node
    slices: dict[int, list[tuple[Node, Value]]] = defaultdict(list)  # likewise, with their gradients
    for at, node in reversed(list(enumerate(graph.nodes))):
        if at not in wanted:
            continue
        if readers := sorted(matmuls[at]):
            pairs = tuple(arg for one in readers for arg in (gradients[one].at, graph.nodes[one].args[1]))
            terms[at].append(builder.insert(Node(MATMUL_BACKWARD, pairs, shape=node.shape)))
        terms[at] += _slices_backward(node.shape, slices[at])
        if not terms[at]:
            continue
        gradients[at] = g = builder.broadcast(reduce(Value.__add__, terms[at]), node.shape)
        if node.op == "matmul":
            matmuls[node.args[0]].append(at)
        elif node.op == "slice":
            slices[node.args[0]].append((node, g))
        elif node.args:
            args = [Value(builder, arg) for arg in node.args]
            for arg, term in zip(args, RULES[node.op](g, Value(builder, at), *args), strict=True):
                if term is not None and arg.at in wanted:
                    terms[arg.at].append(_sum_to(term, arg.shape))

    def total(at: int) -> Value:
        return gradients[at] if at in gradients else builder.broadcast(0, graph.nodes[at].shape)

    def reached(positions: dict[str, int]) -> dict[str, int]:
        return {name: gradients[at].at for name, at in positions.items() if weights and at in gradients}

    updates = {f"{name}'": total(at) for name, at in graph.find("state").items()}
    outputs = {f"{name}'": total(at) for name, at in graph.find("input").items() if name in inputs}
    return Gradient(builder.finish(updates, outputs), reached(graph.vectors), reached(graph.matrices))


def _sum_to(term: Value, shape: Shape) -> Value:
    if not shape:
        return term.sum()
    sizes = zip(term.shape, with_rank(shape, term.ndim), strict=True)
    return term.sum([axis for axis, (have, want) in enumerate(sizes) if have != want]).reshape(shape)


def _slices_backward(shape: Shape, slices: list[tuple[Node, Value]]) -> list[Value]:
    """Terms of the gradient of a value that was sliced. Slices that do not overlap share one concat."""
    layers: list[tuple[int, list[tuple[int, Value]]]] = []  # each is an axis, and parts with their starts
    for node, g in sorted(slices, key=lambda item: item[0].attrs):
        axis, start, step = node.attrs
        free = (
            parts for own, parts in layers if own == axis and parts[-1][0] + parts[-1][1].shape[axis] <= start
        )
        if (parts := next(free, None)) is None:
            layers.append((axis, parts := []))
        parts.append((start, _interleave_zeros(g, axis, step)))

    terms = []
    for axis, parts in layers:
        builder, pieces, end = parts[0][1].builder, [], 0
        for start, part in [*parts, (shape[axis], None)]:
            if start > end:
                pieces.append(builder.broadcast(0, (*shape[:axis], start - end, *shape[axis + 1 :])))
            if part is not None:
                pieces.append(part)
                end = start + part.shape[axis]
        terms.append(builder.concat(pieces, axis))
    return terms


def _interleave_zeros(g: Value, axis: int, step: int) -> Value:
    """The value with `step - 1` zeros between its elements along an axis."""
    if step == 1:
        return g
    before, length, after = math.prod(g.shape[:axis]), g.shape[axis], math.prod(g.shape[axis + 1 :])
    zeros = g.builder.broadcast(0, (before, length, step - 1, after))
    spaced = g.builder.concat([g.reshape(before, length, 1, after), zeros], 2).reshape(before, -1, after)
    return spaced[:, : (length - 1) * step + 1].reshape(*g.shape[:axis], -1, *g.shape[axis + 1 :])
