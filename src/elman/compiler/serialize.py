"""Graphs to and from JSON values. A graph may come from a stranger's file, so reading checks all of it."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from elman.compiler.graph import Graph, Node
from elman.compiler.shapes import LEAVES, ShapeMismatchError, check_shape, result_shape
from elman.errors import CellError

MAX_NODES = 4096
MAX_ELEMENTS = 1 << 24  # of a value that depends on an input or a state
_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_]{0,99}")


def check_name(name: object) -> str:
    if not isinstance(name, str) or not _NAME.fullmatch(name):
        shown = f"{name!r:.120}" if isinstance(name, str) else "a traced value or a number"
        raise CellError(
            f'Expected a name such as "gate" (ASCII letters, digits and _, not starting with a digit), but got {shown}.'
        )
    return name


def check_graph(graph: Graph) -> None:
    """Raise a CellError unless the graph is well formed. Native code trusts its shapes."""
    nodes = graph.nodes
    check_node_count(sum(node.op != "weight" or len(node.shape) != 2 for node in nodes))
    for at, node in enumerate(nodes):
        if not all(0 <= arg < at for arg in node.args):
            raise CellError(f"Node {at} of the graph is not a known operation on earlier nodes.")
        shapes = [nodes[arg].shape for arg in node.args]
        if result_shape(node.op, shapes, node.attrs, check_shape(node.shape)) != node.shape:
            raise CellError(f"Node {at} of the graph does not have the shape that it states.")
        if node.op in LEAVES:
            check_name(node.name)
        elif node.name:
            raise CellError(f"Node {at} of the graph may not have a name.")
    for at in sorted(graph.varying):
        if nodes[at].size > MAX_ELEMENTS:
            raise ShapeMismatchError(
                f"A value may have {MAX_ELEMENTS} elements, and one is {list(nodes[at].shape)}."
            )
        if nodes[at].op == "matmul" and nodes[at].args[1] in graph.varying:
            raise CellError(f"The matrix of node {at} depends on an input or a state.")
    for (_, name), count in Counter((node.op, node.name) for node in nodes if node.op in LEAVES).items():
        if count > 1:
            raise CellError(f"The name {name} is used twice in one cell.")
    for mapping in (graph.updates, graph.outputs, graph.named):
        for name, at in mapping.items():
            check_name(name)
            if not 0 <= at < len(nodes):
                raise CellError(f"{name} points outside the graph.")
    if [(name, nodes[at].shape) for name, at in graph.updates.items()] != list(graph.state_shapes.items()):
        raise CellError("The graph's updates do not match its states.")


def check_node_count(count: int) -> None:
    if count > MAX_NODES:
        raise CellError(f"A cell may have {MAX_NODES} operations, and this one has {count}.")


def to_json(graph: Graph) -> dict[str, Any]:
    """Of the initialisations, only uniform ranges are kept."""
    # Constants go as text because JSON has no infinity, and mappings as pairs because their order matters.
    return {
        "nodes": [
            [op, list(args), name, repr(value), list(shape), [repr(n) if op == "array" else n for n in attrs]]
            for op, args, name, value, shape, attrs in graph.nodes
        ],
        "updates": [[*item] for item in graph.updates.items()],
        "outputs": [[*item] for item in graph.outputs.items()],
        "named": [[*item] for item in graph.named.items()],
        "starts": [[name, *start] for name, start in graph.starts.items() if isinstance(start, tuple)],
    }


def from_json(data: Any) -> Graph:
    with well_formed():
        if len(data["nodes"]) > 2 * MAX_NODES:
            check_node_count(len(data["nodes"]))
        nodes = tuple(
            Node(
                str(op),
                tuple(map(int, args)),
                str(name),
                float(value),
                tuple(map(int, shape)),
                tuple(map(float if op == "array" else int, attrs)),
            )
            for op, args, name, value, shape, attrs in data["nodes"]
        )
        updates, outputs, named = (read_positions(data, key) for key in ("updates", "outputs", "named"))
        graph = Graph(nodes, updates, outputs, named, read_starts(data))
    check_graph(graph)
    return graph


def read_positions(data: Any, key: str) -> dict[str, int]:
    return {check_name(name): int(at) for name, at in data[key]}


def read_starts(data: Any) -> dict[str, Any]:
    return {check_name(name): (float(low), float(high)) for name, low, high in data["starts"]}


@contextmanager
def well_formed() -> Iterator[None]:
    """Reports JSON of the wrong structure as a CellError."""
    try:
        yield
    except CellError:
        raise
    except (LookupError, TypeError, ValueError, OverflowError) as error:
        raise CellError(f"The cell's graph is not well formed ({error!r:.200}).") from error
