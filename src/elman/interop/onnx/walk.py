"""Finds the way around an ONNX graph and its subgraphs."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from onnx import GraphProto, ModelProto, NodeProto

RECURRENT = ("RNN", "GRU", "LSTM")
Scope = tuple[GraphProto, ...]  # a graph, after the graphs that enclose it


def subgraphs(node: NodeProto) -> list[GraphProto]:
    single = [attribute.g for attribute in node.attribute if attribute.HasField("g")]
    return single + [graph for attribute in node.attribute for graph in attribute.graphs]


def scopes(graph: GraphProto, *outer: GraphProto) -> Iterator[Scope]:
    """Of the graph and all its subgraphs."""
    yield (*outer, graph)
    for node in graph.node:
        for inner in subgraphs(node):
            yield from scopes(inner, *outer, graph)


def all_nodes(nodes: Iterable[NodeProto]) -> Iterator[NodeProto]:
    """The nodes, each followed by those of its subgraphs."""
    for node in nodes:
        yield node
        for graph in subgraphs(node):
            yield from all_nodes(graph.node)


def recurrent_nodes(model: ModelProto) -> list[tuple[NodeProto, Scope]]:
    """Each RNN, GRU and LSTM node, with the graphs that enclose it."""
    found = [(node, scope) for scope in scopes(model.graph) for node in scope[-1].node]
    return [(node, scope) for node, scope in found if node.op_type in RECURRENT and not node.domain]


def needed(nodes: Iterable[NodeProto], outputs: Iterable[str]) -> list[NodeProto]:
    """The nodes that the outputs are computed from, in order."""
    wanted, kept = set(outputs) - {""}, []
    for node in reversed(list(nodes)):
        if not wanted.isdisjoint(node.output):
            kept.append(node)
            wanted |= reads(node)
    return kept[::-1]


def reads(node: NodeProto) -> set[str]:
    """The node's inputs, and the names that its subgraphs take from outside."""
    names = set(node.input)
    for graph in subgraphs(node):
        used = {output.name for output in graph.output}.union(*map(reads, graph.node))
        own = {one.name for part in (graph.input, graph.initializer) for one in part}
        names |= used.difference(own, *(one.output for one in graph.node))
    return names - {""}
