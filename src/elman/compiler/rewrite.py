"""Resets, regularisers and read-outs, as changes to a graph: so every back end has them for any cell."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

from elman.compiler.graph import Builder, Graph, Node, Value
from elman.compiler.shapes import ELEMENTWISE, with_rank
from elman.errors import CellError

RESET = "reset"  # the input that `with_resets` adds
DROPOUT = "_elman_dropout_mask"  # the state that `with_recurrent_dropout` adds, beside the user's own
_LOOKUP = "_elman_lookup_"  # starts the names of the inputs that `with_lookups` adds

Change = Callable[[Builder, Node, Value], Value]


def rebuild(graph: Graph, change: Change) -> Graph:
    """A copy in which each node's readers see `change(builder, node, value)`. New inputs and states come last."""
    builder = _with_leaves(graph)
    return _finish(graph, builder, _copy(graph, builder, change))


def with_readout(graph: Graph, names: Sequence[str]) -> Graph:
    """Also give out these states and named values, as the outputs `read_NAME`."""
    readable = graph.named | graph.updates
    if unknown := [name for name in names if name not in readable]:
        raise CellError(f"The cell has no {unknown[0]!r} to read out. It has: {', '.join(readable)}.")
    return replace(graph, outputs=graph.outputs | {f"read_{name}": readable[name] for name in names})


def with_resets(graph: Graph, initial: Mapping[str, str] | None = None) -> Graph:
    """Zero every state before each step at which the scalar input `reset` is not zero.

    A state that is in `initial` goes back to the weight of that name instead.
    """

    def reset(builder: Builder, node: Node, value: Value) -> Value:
        if node.op != "state" or node.name == DROPOUT:
            return value
        start = (
            builder.leaf("weight", initial[node.name], node.shape) if initial and node.name in initial else 0
        )
        return builder.add("where", builder.leaf("input", RESET, ()), start, value)

    return rebuild(graph, reset)


def with_lookups(graph: Graph) -> Graph | None:
    """In place of the input `x`, an input for its product with each matrix, in order. None if `x` has any other use."""
    x = graph.find("input")["x"]
    readers = [at for at, node in enumerate(graph.nodes) if x in node.args]
    if x in (*graph.updates.values(), *graph.outputs.values()) or not set(readers) <= {
        *graph.matrices.values()
    }:
        return None
    builder, lost = Builder(), {arg for at in readers for arg in graph.nodes[at].args}
    values = {at: builder.leaf("input", f"{_LOOKUP}{at}", graph.nodes[at].shape) for at in readers}
    for at, node in enumerate(graph.nodes):
        if at not in lost and at not in values:
            values[at] = again(builder, node, values)
    return _finish(replace(graph, named={}, starts={}), builder, values)


def is_lookup(name: str) -> bool:
    """Whether `with_lookups` made this input, or the one whose gradient it is."""
    return name.startswith(_LOOKUP)


def with_zoneout(graph: Graph, rate: float | None = None) -> Graph:
    """Keep a share of each state's old value: the rate, or without one what the input `zoneout_STATE` says."""
    builder = _with_leaves(graph)
    values = _copy(graph, builder)
    updates = {}
    for name, at in graph.find("state").items():
        old, new = values[at], values[graph.updates[name]]
        kept = builder.leaf("input", f"zoneout_{name}", old.shape) if rate is None else rate
        updates[name] = kept * old + (1 - kept) * new
    builder.named = {name: values[at] for name, at in graph.named.items()}
    y = next(iter(updates.values())) if graph.output_is_state else values[graph.outputs["y"]]
    return builder.finish(updates, {"y": y})


def with_recurrent_dropout(graph: Graph) -> Graph:
    """Multiply the first state by a mask wherever it flows into a recurrent matmul. The mask is a last state."""
    builder = _with_leaves(graph)
    first, recurrent = next(iter(graph.find("state").values())), graph.sources(graph.updates.values())
    mask = builder.leaf("state", DROPOUT, graph.nodes[first].shape)
    plain: list[Value] = []
    masked: list[Value] = []  # each node again, as it is with the masked state
    for at, node in enumerate(graph.nodes):
        plain.append(again(builder, node, masked if node.op == "matmul" and at in recurrent else plain))
        masked.append(plain[at] * mask if at == first else again(builder, node, masked))
    result = _finish(graph, builder, plain)
    if mask.at not in result.sources(result.updates.values()):
        raise CellError(
            "recurrent_dropout masks the first state where linear(...) feeds it back, which this cell never does. "
            "Use zoneout."
        )
    return replace(result, updates=result.updates | {DROPOUT: mask.at})


def over_rows(graph: Graph, rows: int) -> Graph:
    """The step for several independent rows at once. Each state gains a first axis, and x and y hold row after row."""
    builder, values, varying = Builder(), list[Value](), graph.varying

    def of_rows(at: int) -> Value:
        return builder.broadcast(values[at], (rows, *graph.nodes[at].shape))

    for at, node in enumerate(graph.nodes):
        args, shape, attrs = [values[arg] for arg in node.args], (rows, *node.shape), node.attrs
        if at not in varying:
            values.append(again(builder, node, values))
            continue
        if node.op in (*ELEMENTWISE, "broadcast"):
            ranked = [(rows, *with_rank(graph.nodes[arg].shape, len(node.shape))) for arg in node.args]
            args = [
                one.reshape(ranked[k]) if one.at in builder.varying else one for k, one in enumerate(args)
            ]
        elif node.op == "concat":
            args = [*map(of_rows, node.args)]
        axes = 1 if node.op == "slice" else len(attrs)
        attrs = (*[0] * (node.op == "transpose"), *(axis + 1 for axis in attrs[:axes]), *attrs[axes:])
        if node.op == "input":
            values.append(builder.leaf("input", node.name, (rows * node.size,)).reshape(shape))
        else:
            values.append(builder.add(node.op, *args, name=node.name, shape=shape, attrs=attrs))
    builder.named = {name: of_rows(at) for name, at in graph.named.items()}
    outputs = {name: of_rows(at).reshape(-1) for name, at in graph.outputs.items()}
    return builder.finish({name: values[at] for name, at in graph.updates.items()}, outputs)


def again(builder: Builder, node: Node, values: Sequence[Value] | Mapping[int, Value]) -> Value:
    """Another graph's node in this builder, given where that graph's earlier nodes are."""
    return builder.insert(node._replace(args=tuple(values[arg].at for arg in node.args)))


def _with_leaves(graph: Graph) -> Builder:
    """A builder that starts with the graph's inputs and states, so that any new ones come after them."""
    return Builder(node for node in graph.nodes if node.op in ("input", "state"))


def _copy(graph: Graph, builder: Builder, change: Change = lambda builder, node, value: value) -> list[Value]:
    values: list[Value] = []
    for node in graph.nodes:
        values.append(change(builder, node, again(builder, node, values)))
    return values


def _finish(graph: Graph, builder: Builder, values: Sequence[Value] | Mapping[int, Value]) -> Graph:
    def moved(roots: dict[str, int]) -> dict[str, Value]:
        return {name: values[at] for name, at in roots.items()}

    builder.named, builder.starts = moved(graph.named), graph.starts
    return builder.finish(moved(graph.updates), moved(graph.outputs))
