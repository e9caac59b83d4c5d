"""Writes out an ONNX model's own functions. Twenty that each call the next twice make a million nodes."""

from __future__ import annotations

from functools import cache

import onnx.inliner
from onnx import ModelProto, NodeProto

from elman.errors import ElmanError
from elman.export.onnx.walk import all_nodes


def inlined(model: ModelProto, most_nodes: int, most_bytes: int) -> ModelProto:
    functions = {(_domain(one.domain), one.name, one.overload): one for one in model.functions}
    everywhere = all_nodes([*model.graph.node, *(node for one in model.functions for node in one.node)])
    given = [a for node in everywhere if _key(node) in functions for a in node.attribute]
    given += [a for one in model.functions for a in one.attribute_proto]
    if len(functions) < len(model.functions) or any(a.HasField("g") or a.graphs for a in given):
        raise ElmanError("Its functions must differ in name, and take no graphs.")
    largest = max((a.ByteSize() for a in given), default=0)

    @cache
    def cost(key: tuple[str, str, str] | None) -> tuple[int, int]:
        """The most nodes and bytes that a call, or the whole graph, can become."""
        count = size = 0
        for node in all_nodes(model.graph.node if key is None else functions[key].node):
            inner_count, inner_size = cost(_key(node)) if _key(node) in functions else (0, 0)
            passed = largest * sum(bool(a.ref_attr_name) for a in node.attribute)
            count += 1 + inner_count
            size += node.ByteSize() + passed + inner_size
        return count, size

    try:
        count, size = cost(None)
    except RecursionError:
        raise ElmanError("Its functions call one another without end.") from None
    if count > most_nodes or size > most_bytes:
        raise ElmanError(f"With its functions written out it has more than {most_nodes:,} nodes, or 2 GiB.")
    try:
        return onnx.inliner.inline_local_functions(model)
    except Exception as error:  # its C++ errors share no base class
        raise ElmanError(f"Its functions are not well formed ({str(error)!r:.300}).") from error


def _key(node: NodeProto) -> tuple[str, str, str]:
    return _domain(node.domain), node.op_type, node.overload


def _domain(name: str) -> str:
    return "" if name == "ai.onnx" else name
