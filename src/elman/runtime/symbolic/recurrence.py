"""Runs a recurrent layer, or a baseline backbone, on a symbol."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace

from elman.compiler.graph import Builder, Graph, Value
from elman.compiler.rewrite import again, over_rows
from elman.errors import UntraceableError
from elman.runtime.network import AnyLayer, BaselineLayer, Layer, Step
from elman.runtime.symbolic.symbols import BATCH, TIME, Symbol

States = Mapping[str, Symbol]  # each [N, size]


def recur(layer: AnyLayer, x: Symbol, initial: Sequence[States] = ()) -> tuple[Symbol, list[States]]:
    """The outputs [N, T, O] for x [N, T, D], and each direction's last states.

    N is the batch, perhaps merged with features, which then run side by side. `initial` has each direction's
    first states. One that is left out is zeros.
    """
    if x.ndim != 3 or x.axes[1] != (TIME,) or (BATCH not in x.axes[0] and x.terms.batch > 1):
        raise UntraceableError(
            "a recurrent layer does not run over the input's time axis. The input is [batch, time, ...]: "
            "is batch_first=True missing?"
        )
    if x.shape[2] != layer.input_size:
        raise UntraceableError(f"a layer takes {layer.input_size} values, but is given {x.shape[2]}")
    terms, rows = x.terms, x.own[0]
    if isinstance(layer, BaselineLayer):
        if rows > 1 or x.extra or x.flipped:
            raise UntraceableError(f"a {layer.design.kind} must read each sequence whole and in order")
        y = terms.assembly.port(terms.assembly.boundary(x.at(0), lambda keys: layer), 0, layer.output_size)
        return Symbol.of(terms, (*x.axes[:2], (layer.output_size,) * (layer.output_size > 1)), y), []

    steps = [replace(step, reverse=step.reverse != x.flipped) for step in layer.steps]
    starts = [
        {name: one for name, one in given.items() if one.numbers is None or one.learned or one.numbers.any()}
        for given in initial or [{}] * len(steps)
    ]
    source = x
    if any(starts) or x.extra:
        source, steps = _with_starts(x, steps, starts)
    order = sorted(range(len(steps)), key=lambda at: steps[at].reverse)

    def make(keys: list[tuple[int, str]]) -> Layer:
        read = [[name for side, name in keys if side == place] for place in range(len(steps))]
        return Layer(tuple(_giving(steps[at], read[place], rows) for place, at in enumerate(order)))

    boundary = terms.assembly.boundary(source.to_end()[0], make, tuple((at, "") for at in order))

    def port(at: int, name: str, size: int) -> Symbol:
        value = terms.assembly.port(boundary, (order.index(at), name), rows * size)
        return x.ending_with((*x.axes[:2], (size,) * (size > 1)), value)

    finals: list[States] = []
    for at, step in enumerate(layer.steps):
        graph, last = step.graph, 0 if step.reverse else -1
        names = {name: "" if node == graph.outputs["y"] else name for name, node in graph.updates.items()}
        finals.append(
            {name: port(at, names[name], size)[:, last] for name, size in graph.widths("state").items()}
        )
    return terms.concat([port(at, "", step.output_size) for at, step in enumerate(steps)], 2), finals


def _giving(step: Step, names: list[str], rows: int) -> Step:
    """The step for so many rows at once, whose output is its own (named "") and then these states."""
    if names == [""] and rows == 1:
        return step
    graph = over_rows(step.graph, rows) if rows > 1 else step.graph
    builder = Builder(graph.nodes)
    y = builder.concat(
        Value(builder, graph.updates.get(name, graph.outputs["y"])).reshape(-1) for name in names
    )
    return replace(step, graph=replace(graph, nodes=tuple(builder.nodes), outputs={"y": y.at}))


def _with_starts(x: Symbol, steps: list[Step], starts: list[dict[str, Symbol]]) -> tuple[Symbol, list[Step]]:
    """The input with further columns: for each direction, whether it has started, and its initial states."""
    terms, columns, places = x.terms, [x], []
    for step, given in zip(steps, starts, strict=True):
        started = terms.count(step.reverse) > (1 if step.reverse else 1 - x.extra)
        flag = x.ending_with((x.axes[0], (TIME,), ()), terms.graph.broadcast(started, x.own[:1]))
        place = {}
        for name, one in {"": flag, **{name: one.unsqueeze(1) for name, one in given.items()}}.items():
            place[name] = sum(column.shape[2] for column in columns)
            columns.append(flag.where(one, one) if name else one)
        places.append(place)
    source = terms.concat(columns, 2)
    graphs = (_started(step.graph, source.shape[2], place) for step, place in zip(steps, places, strict=True))
    return source, [replace(step, graph=graph) for step, graph in zip(steps, graphs, strict=True)]


def _started(graph: Graph, width: int, places: dict[str, int]) -> Graph:
    builder, values = Builder(), list[Value]()
    x = builder.leaf("input", "x", (width,))

    def columns(start: int, shape: tuple[int, ...]) -> Value:
        return x[start : start + math.prod(shape)].reshape(shape)

    for node in graph.nodes:
        value = columns(0, node.shape) if node.op == "input" else again(builder, node, values)
        if node.op == "state":
            start = columns(places[node.name], node.shape) if node.name in places else 0
            value = builder.add("where", x[places[""]], value, start)
        values.append(value)
    builder.named = {name: values[at] for name, at in graph.named.items()}
    return builder.finish(
        {name: values[at] for name, at in graph.updates.items()}, {"y": values[graph.outputs["y"]]}
    )
