"""The interpreter that specifies what a graph means. It runs on NumPy, on torch, or on any other table."""

from __future__ import annotations

import operator
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

import numpy as np

from elman.compiler.graph import Graph

T = TypeVar("T")
Table = Mapping[str, Callable[..., Any]]

ARITHMETIC: Table = {
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "div": operator.truediv,
    "neg": operator.neg,
}

# In float64. The units are the last axis, which has length 1 in a scalar.
NUMPY: Table = {
    **ARITHMETIC,
    "const": lambda value: np.array([value]),
    "product": lambda value, weight: value @ weight.T,
    "spread": lambda value, width: value * np.ones(width, value.dtype),
    "mean": lambda value: value.mean(-1, keepdims=True),
    "peak": lambda value: value.max(-1, keepdims=True),
    "sigmoid": lambda value: np.exp(-np.logaddexp(0, -value)),
    "softplus": lambda value: np.logaddexp(0, value),
    "relu": lambda value: np.maximum(value, 0),
    "tanh": np.tanh,
    "exp": np.exp,
    "log": np.log,
    "sqrt": np.sqrt,
    "abs": np.abs,
    "maximum": np.maximum,
    "minimum": np.minimum,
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
    """Every node's value for one step of a sized graph. Nodes in `known` are taken as given."""
    leaves = {"input": inputs, "state": states, "vector": weights}
    values: list[T] = []
    for at, node in enumerate(graph.nodes):
        args = [values[arg] for arg in node.args]
        if known and at in known:
            values.append(known[at])
        elif node.op in leaves:
            values.append(leaves[node.op][node.name])
        elif node.op == "const":
            values.append(table["const"](node.value))
        elif node.op == "product":
            values.append(table["product"](*args, weights[node.name]))
        elif node.op == "spread":
            values.append(table["spread"](*args, node.width))
        else:
            values.append(table[node.op](*args))
    return values
