"""Graphs to and from JSON values. A graph may come from a stranger's file, so reading checks all of it."""

from __future__ import annotations

import re
from collections import Counter
from typing import Any

from elman.compiler.graph import ARITY, INFERRED, SCALAR, Graph, Node
from elman.errors import CellError

MAX_NODES = 4096
MAX_WIDTH = 1 << 20
_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_]{0,99}")
_HAS_NAME = ("input", "state", "vector", "product")


def check_name(name: object) -> str:
    if not isinstance(name, str) or not _NAME.fullmatch(name):
        shown = f"{name!r:.120}" if isinstance(name, str) else f"a {type(name).__name__}"
        raise CellError(f'Expected a name such as "gate" (ASCII letters, digits and _), but got {shown}.')
    return name


def check_graph(graph: Graph) -> None:
    """Raise a CellError unless the graph is well formed. Widths are matched up later, by `size`."""
    if len(graph.nodes) > MAX_NODES:
        raise CellError(f"A cell may have {MAX_NODES} operations, and this one has {len(graph.nodes)}.")
    for at, node in enumerate(graph.nodes):
        if ARITY.get(node.op) != len(node.args) or not all(0 <= arg < at for arg in node.args):
            raise CellError(f"Node {at} of the graph is not a known operation on earlier nodes.")
        if not INFERRED <= node.width <= MAX_WIDTH:
            raise CellError(f"A value may be 1 to {MAX_WIDTH} units wide, and one is {node.width}.")
        if node.op in _HAS_NAME:
            check_name(node.name)
        elif node.name:
            raise CellError(f"Node {at} of the graph may not have a name.")
        if node.op in ("product", "vector", "state") and node.width == SCALAR:
            raise CellError(f"{node.name} has no width.")
    for ops in (("input",), ("state",), ("vector", "product")):
        for name, count in Counter(node.name for node in graph.nodes if node.op in ops).items():
            if count > 1:
                raise CellError(f"The name {name} is used twice in one cell.")
    for mapping in (graph.updates, graph.outputs, graph.named):
        for name, at in mapping.items():
            if not 0 <= at < len(graph.nodes):
                raise CellError(f"{check_name(name)} points outside the graph.")
            check_name(name)
    if list(graph.updates) != list(graph.find("state")):
        raise CellError("The graph's updates do not match its states.")


def to_json(graph: Graph) -> dict[str, Any]:
    # Constants go as text because JSON has no infinity, and mappings as pairs because their order matters.
    return {
        "nodes": [
            [node.op, list(node.args), node.name, repr(node.value), node.width] for node in graph.nodes
        ],
        "updates": [[*item] for item in graph.updates.items()],
        "outputs": [[*item] for item in graph.outputs.items()],
        "named": [[*item] for item in graph.named.items()],
        "starts": [[name, *span] for name, span in graph.starts.items()],
    }


def from_json(data: Any) -> Graph:
    try:
        graph = Graph(
            tuple(
                Node(str(op), tuple(map(int, args)), str(name), float(value), int(width))
                for op, args, name, value, width in data["nodes"]
            ),
            updates={name: int(at) for name, at in data["updates"]},
            outputs={name: int(at) for name, at in data["outputs"]},
            named={name: int(at) for name, at in data["named"]},
            starts={name: (float(low), float(high)) for name, low, high in data["starts"]},
        )
    except (KeyError, TypeError, ValueError, OverflowError) as error:
        raise CellError(f"The cell's graph is not well formed ({error!r:.200}).") from error
    check_graph(graph)
    return graph
