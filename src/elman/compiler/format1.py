"""Converts a graph from a format 1 model file.

There a node is [op, args, name, value, width]. A matrix is a name on a "product" node, and most widths are left to
be inferred from the layer's sizes.
"""

from __future__ import annotations

from typing import Any, NamedTuple

from elman.compiler.graph import Builder, Graph, Value
from elman.compiler.serialize import check_graph, check_node_count, read_positions, read_starts, well_formed
from elman.errors import CellError

_SCALAR, _HIDDEN, _INPUT, _INFERRED = 0, -1, -2, -3
_LEAVES = {"input": "input", "state": "state", "vector": "weight"}
_REDUCTIONS = ("mean", "peak")


class _Node(NamedTuple):
    op: str
    args: tuple[int, ...]
    name: str
    value: float
    width: int


def from_format1(data: Any, input_size: int, hidden_size: int) -> Graph:
    with well_formed():
        check_node_count(len(data["nodes"]))
        nodes = [
            _Node(str(op), tuple(map(int, args)), str(name), float(value), int(width))
            for op, args, name, value, width in data["nodes"]
        ]
        for at, node in enumerate(nodes):
            if not all(0 <= arg < at for arg in node.args):
                raise CellError(f"Node {at} of the graph is not a known operation on earlier nodes.")
        updates, outputs, named = (read_positions(data, key) for key in ("updates", "outputs", "named"))
        widths = _widths(nodes, updates, input_size, hidden_size)

        builder = Builder()
        values: dict[int, Value] = {}
        for at, node in enumerate(nodes):
            values[at] = _converted(
                builder, node, [values[arg] for arg in node.args], widths.get(at, hidden_size)
            )
        shapes = {node.name: node.shape for node in builder.nodes if node.op == "state"}
        if list(shapes) != list(updates):
            raise CellError("The graph's updates do not match its states.")

        def with_axis(roots: dict[str, int], widths: dict[str, Any]) -> dict[str, Value]:
            return {
                name: builder.broadcast(values[at], values[at].shape or widths.get(name, (hidden_size,)))
                for name, at in roots.items()
            }

        builder.named, builder.starts = with_axis(named, {}), read_starts(data)
        first = dict(zip(["y"], shapes.values(), strict=False))
        graph = builder.finish(with_axis(updates, shapes), with_axis(outputs, first))
    check_graph(graph)
    return graph


def _converted(builder: Builder, node: _Node, args: list[Value], width: int) -> Value:
    if node.op in _LEAVES and not args:
        return builder.leaf(_LEAVES[node.op], node.name, (node.width and width,))
    if node.op not in ("product", "spread", *_REDUCTIONS):
        return builder.add(node.op, *args, name=node.name, value=node.value)
    (value,) = args
    if node.op == "product":
        return builder.add(
            "matmul", value, builder.leaf("weight", node.name, (node.width and width, *value.shape))
        )
    if node.op == "spread":
        return builder.broadcast(value, (width,))
    return value.mean(-1) if node.op == "mean" else value.reduce("max", -1)


def _widths(nodes: list[_Node], updates: dict[str, int], input_size: int, hidden_size: int) -> dict[int, int]:
    """Inputs and products state their widths. What meets them element-wise, or at the next step, is as wide."""
    parents: dict[int, int] = {}

    def root(at: int) -> int:
        while parents[at] != at:
            at = parents[at]
        return at

    for at, node in enumerate(nodes):
        wide = [arg for arg in node.args if arg in parents and node.op not in ("product", *_REDUCTIONS)]
        if wide or node.op in (*_LEAVES, "product", "spread"):
            parents[at] = at
            for arg in wide:
                parents[root(at)] = root(arg)
    for at, node in enumerate(nodes):
        if node.op == "state" and updates[node.name] in parents:
            parents[root(at)] = root(updates[node.name])

    stated: dict[int, int] = {}
    for at, node in enumerate(nodes):
        if node.op in (*_LEAVES, "product") and node.width not in (_INFERRED, _SCALAR):
            width = {_INPUT: input_size, _HIDDEN: hidden_size}.get(node.width, node.width)
            if stated.setdefault(root(at), width) != width:
                raise CellError(f"The cell combines values {stated[root(at)]} and {width} wide element-wise.")
    return {at: stated.get(root(at), hidden_size) for at in parents}
