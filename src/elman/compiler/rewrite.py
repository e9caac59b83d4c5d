"""Resets, regularisers and read-outs, as changes to a sized graph: so every back end has them for any cell."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace

from elman.compiler.graph import SCALAR, Builder, Graph, Node, Value
from elman.errors import CellError

RESET = "reset"  # the input that `with_resets` adds
DROPOUT = "_elman_dropout_mask"  # the state that `with_recurrent_dropout` adds, beside the user's own


def with_readout(graph: Graph, names: Sequence[str]) -> Graph:
    """Also give out these states and named values, as the outputs `read_NAME`."""
    readable = graph.named | graph.updates
    if unknown := [name for name in names if name not in readable]:
        raise CellError(f"The cell has no {unknown[0]!r} to read out. It has: {', '.join(readable)}.")
    return replace(graph, outputs=graph.outputs | {f"read_{name}": readable[name] for name in names})


def with_resets(graph: Graph) -> Graph:
    """Zero every state before each step at which the scalar input `reset` is not zero."""

    def reset(builder: Builder, node: Node, value: Value) -> Value:
        if node.op != "state" or node.name == DROPOUT:
            return value
        return builder.add("where", builder.add("input", name=RESET, width=SCALAR), 0, value)

    builder, values = _copy(graph, reset)
    return _finish(graph, builder, values)


def with_zoneout(graph: Graph, rate: float | None = None) -> Graph:
    """Keep a share of each state's old value: the rate, or without one what the input `zoneout_STATE` says."""
    builder, values = _copy(graph)
    updates = {}
    for name, at in graph.find("state").items():
        old, new = values[at], values[graph.updates[name]]
        kept = builder.add("input", name=f"zoneout_{name}", width=old.width) if rate is None else rate
        updates[name] = kept * old + (1 - kept) * new
    builder.named = {name: values[at] for name, at in graph.named.items()}
    return builder.finish(updates, {"y": next(iter(updates.values()))})


def with_recurrent_dropout(graph: Graph) -> Graph:
    """Multiply the first state by a mask wherever it flows into a matrix. The mask is a constant last state."""
    builder = _with_leaves(graph)
    first = next(iter(graph.find("state").values()))
    width = graph.nodes[first].width
    mask = builder.add("state", name=DROPOUT, width=width)
    plain: list[Value] = []
    masked: list[Value] = []  # each node again, as it is with the masked state
    for at, node in enumerate(graph.nodes):
        plain.append(_again(builder, node, masked if node.op == "product" else plain))
        masked.append(plain[at] * mask if at == first else _again(builder, node, masked))
    result = _finish(graph, builder, plain)
    if mask.at not in result.sources(result.updates.values()):
        raise CellError(
            "recurrent_dropout masks the output state where it enters linear(...), which in this cell it never "
            "does. Use zoneout."
        )
    return replace(result, updates=result.updates | {DROPOUT: mask.at})


def _with_leaves(graph: Graph) -> Builder:
    """A builder that starts with the graph's inputs and states, so that any new ones come after them."""
    return Builder(tuple(node for node in graph.nodes if node.op in ("input", "state")))


def _again(builder: Builder, node: Node, values: Sequence[Value]) -> Value:
    args = [values[arg] for arg in node.args]
    return builder.add(node.op, *args, name=node.name, value=node.value, width=node.width)


def _copy(
    graph: Graph, change: Callable[[Builder, Node, Value], Value] = lambda builder, node, value: value
) -> tuple[Builder, list[Value]]:
    builder = _with_leaves(graph)
    values: list[Value] = []
    for node in graph.nodes:
        values.append(change(builder, node, _again(builder, node, values)))
    return builder, values


def _finish(graph: Graph, builder: Builder, values: Sequence[Value]) -> Graph:
    def moved(roots: dict[str, int]) -> dict[str, Value]:
        return {name: values[at] for name, at in roots.items()}

    builder.named = moved(graph.named)
    return builder.finish(moved(graph.updates), moved(graph.outputs))
