"""The interpreter that specifies what a graph means. It runs on NumPy, on torch, or on any other table.

A node's value is an array [..., *shape], where `...` is any batch axes, and none for a node that depends on weights
alone. A scalar has one axis of length 1.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar

import numpy as np

from elman.compiler.graph import Graph, Node
from elman.compiler.shapes import ELEMENTWISE, LEAVES, REDUCTIONS, Shape, with_rank

T = TypeVar("T")
Table = Mapping[str, Callable[..., Any]]  # axes are given counting from the end

ARITHMETIC: Table = {
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "div": operator.truediv,
    "neg": operator.neg,
}

# In float64.
NUMPY: Table = {
    **ARITHMETIC,
    **{
        op: getattr(np, op)
        for op in ("tanh", "exp", "log", "sqrt", "abs", "sin", "cos", "maximum", "minimum")
    },
    "array": np.array,
    "matmul": lambda value, weight: value @ weight.T,
    "sum": np.sum,
    "max": np.max,
    "broadcast": np.broadcast_to,
    "transpose": np.transpose,
    "concat": np.concatenate,
    "sigmoid": lambda value: np.exp(-np.logaddexp(0, -value)),
    "softplus": lambda value: np.logaddexp(0, value),
    "relu": lambda value: np.maximum(value, 0),
    "erf": np.vectorize(math.erf, otypes=[float]),
    "detach": lambda value: value,
    "lt": lambda a, b: (a < b).astype(a.dtype),
    "le": lambda a, b: (a <= b).astype(a.dtype),
    "eq": lambda a, b: (a == b).astype(a.dtype),
    "ne": lambda a, b: (a != b).astype(a.dtype),
    "where": lambda condition, a, b: np.where(condition != 0, a, b),
}


def evaluate(
    graph: Graph,
    table: Table,
    inputs: Mapping[str, T],
    states: Mapping[str, T],
    weights: Mapping[str, T],
    known: Mapping[int, T] | None = None,
) -> list[T]:
    """Every node's value for one step. Inputs and states are flat, [..., size]. Nodes in `known` are taken as given."""
    leaves: dict[str, Mapping[str, Any]] = {"input": inputs, "state": states, "weight": weights}
    values: list[T] = []
    for at, node in enumerate(graph.nodes):
        if known and at in known:
            values.append(known[at])
        elif node.op in LEAVES:
            given = leaves[node.op][node.name]
            values.append(_reshape(given, given.shape[:-1] if node.op != "weight" else (), node.shape))
        else:
            shapes = [graph.nodes[arg].shape for arg in node.args]
            values.append(_apply(table, node, [values[arg] for arg in node.args], shapes))
    return values


def run_step(
    graph: Graph, table: Table, inputs: Mapping[str, T], states: Mapping[str, T], weights: Mapping[str, T]
) -> tuple[dict[str, T], dict[str, T]]:
    """One step's outputs and new states. They are flat, as the inputs and the states are, and have their batch axes."""
    values = evaluate(graph, table, inputs, states, weights)
    like: Any = next(iter({**inputs, **states}.values()))

    def flat(roots: dict[str, int]) -> dict[str, T]:
        return {
            name: flatten(table, values[at], graph.nodes[at], like.shape[:-1]) for name, at in roots.items()
        }

    return flat(graph.outputs), flat(graph.updates)


def flatten(table: Table, value: Any, node: Node, batch: Sequence[int]) -> Any:
    """A node's value as [*batch, size]."""
    value = _reshape(value, _batch(value, node.shape), (node.size,))
    return value if value.shape[:-1] == tuple(batch) else table["broadcast"](value, (*batch, node.size))


def _apply(table: Table, node: Node, args: list[Any], shapes: list[Shape]) -> Any:
    op, rank = node.op, len(node.shape)
    if op in ("const", "array"):
        return _reshape(table["array"](node.attrs or (node.value,)), (), node.shape)
    if op == "matmul":
        return table[op](*args)
    batches = [_batch(value, shape) for value, shape in zip(args, shapes, strict=True)]
    batch, value = max(batches, key=len), args[0]
    if op in (*ELEMENTWISE, "broadcast"):
        # Broadcasting would line a batch axis up with one of the value's own.
        args = [
            _reshape(*one[:2], with_rank(one[2], rank)) for one in zip(args, batches, shapes, strict=True)
        ]
        return table[op](*args) if op != "broadcast" else table[op](*args, (*batch, *(node.shape or (1,))))
    if op in REDUCTIONS:
        return _reshape(
            table[op](value, tuple(axis - len(shapes[0]) for axis in node.attrs)), batch, node.shape
        )
    if op == "reshape" or not rank:
        return _reshape(value, batch, node.shape)
    if op == "transpose":
        return table[op](value, (*range(len(batch)), *(len(batch) + axis for axis in node.attrs)))
    if op == "concat":
        parts = [table["broadcast"](part, (*batch, *shape)) for part, shape in zip(args, shapes, strict=True)]
        return table[op](parts, node.attrs[0] - rank)
    axis, start, step = node.attrs
    chosen = slice(start, start + (node.shape[axis] - 1) * step + 1, step)
    return value[(..., chosen, *[slice(None)] * (rank - axis - 1))]


def _batch(value: Any, shape: Shape) -> tuple[int, ...]:
    return tuple(value.shape[: value.ndim - max(len(shape), 1)])


def _reshape(value: Any, batch: Sequence[int], shape: Shape) -> Any:
    wanted = (*batch, *(shape or (1,)))
    return value if tuple(value.shape) == wanted else value.reshape(wanted)
