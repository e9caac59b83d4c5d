"""Recognises a step that is linear and diagonal in its states, and so can be run as a scan over time."""

from __future__ import annotations

from dataclasses import dataclass, replace
from graphlib import CycleError, TopologicalSorter
from typing import NamedTuple

from elman.compiler.graph import Builder, Graph, Value
from elman.compiler.shapes import REDUCTIONS


class AffineRecurrence(NamedTuple):
    """Nodes for which a state's next value is `slope * state + offset`, or `offset` alone where `link` is zero.

    A zero slope cannot stand for a cut link, because zero times NaN is NaN and a reset must clear that too.
    """

    slope: int
    offset: int
    link: int | None  # None if it is never cut


@dataclass(frozen=True)
class Linear:
    """`graph` starts with the step's nodes. Each state's line reads only the states listed before it."""

    graph: Graph
    lines: dict[str, AffineRecurrence]


class _Form(NamedTuple):
    slope: Value | float
    offset: Value | None
    link: Value | float | None


class _NotLinear(Exception):
    pass


def as_linear(graph: Graph) -> Linear | str:
    """Each state's update as a line, or the reason why one is not."""
    states = {name: at for name, at in graph.find("state").items() if name in graph.updates}
    reads = {name: graph.sources([at]) for name, at in graph.updates.items()}
    builder = Builder(graph.nodes)
    try:
        for name, at in states.items():
            _check_diagonal(graph, name, graph.dependents([at]) & graph.sources(graph.updates.values()))
        order = TopologicalSorter(
            {name: [s for s, at in states.items() if s != name and at in reads[name]] for name in states}
        ).static_order()
        lines = {name: _line(graph, builder, name, reads[name]) for name in order}
    except CycleError as error:
        return f"the states {' and '.join(sorted(set(error.args[1])))} feed each other"
    except _NotLinear as error:
        return str(error)
    return Linear(replace(graph, nodes=tuple(builder.nodes)), lines)


def _check_diagonal(graph: Graph, state: str, path: set[int]) -> None:
    if len(graph.state_shapes[state]) > 1:
        raise _NotLinear(f"the state {state} is a matrix, and a scan would store it at every step")
    for node in (graph.nodes[at] for at in sorted(path)):
        if node.op == "matmul":
            matrix = graph.nodes[node.args[1]].name or "computed from the weights"
            raise _NotLinear(f"the matrix {matrix} mixes the units of the state {state}")
        if node.op in REDUCTIONS:
            raise _NotLinear(f"a {node.op} over the units mixes those of the state {state}")


def _line(graph: Graph, builder: Builder, state: str, read: set[int]) -> AffineRecurrence:
    first = graph.find("state")[state]
    forms = {first: _Form(1.0, None, None)}

    def form(at: int) -> _Form:
        return forms.get(at, _Form(0.0, Value(builder, at), 0.0))

    for at in sorted(read & graph.dependents([first]) - {first}):
        op, args = graph.nodes[at].op, graph.nodes[at].args
        free = [Value(builder, arg) for arg in args if arg not in forms]
        if op in ("add", "sub"):
            forms[at] = _sum(builder, op, *map(form, args))
        elif op == "neg":
            forms[at] = _scaled(builder, "mul", form(args[0]), builder.lift(-1.0))
        elif (op == "mul" and free) or (op == "div" and args[1] not in forms):
            forms[at] = _scaled(builder, op, form(args[0] if args[0] in forms else args[1]), free[0])
        elif op == "where" and args[0] not in forms:
            forms[at] = _chosen(builder, free[0], form(args[1]), form(args[2]))
        else:
            how = {"mul": "is multiplied by itself", "div": "is a divisor", "where": "is a condition"}
            raise _NotLinear(f"the state {state} {how.get(op, f'passes through {op}')}")
    slope, offset, link = form(graph.updates[state])
    return AffineRecurrence(
        builder.lift(slope).at,
        builder.lift(0.0 if offset is None else offset).at,
        None if link is None else builder.lift(link).at,
    )


def _sum(builder: Builder, op: str, a: _Form, b: _Form) -> _Form:
    offset = a.offset
    if b.offset is not None:
        offset = builder.add(op, 0.0 if offset is None else offset, b.offset)
    link = None if a.link is None or b.link is None else builder.add("maximum", a.link, b.link)
    return _Form(builder.add(op, a.slope, b.slope), offset, link)


def _scaled(builder: Builder, op: str, a: _Form, by: Value) -> _Form:
    offset = None if a.offset is None else builder.add(op, a.offset, by)
    return _Form(builder.add(op, a.slope, by), offset, a.link)


def _chosen(builder: Builder, condition: Value, a: _Form, b: _Form) -> _Form:
    def either(x: Value | float | None, y: Value | float | None, absent: float) -> Value | None:
        if x is None and y is None:
            return None
        return builder.add("where", condition, absent if x is None else x, absent if y is None else y)

    slope = builder.add("where", condition, a.slope, b.slope)
    return _Form(slope, either(a.offset, b.offset, 0.0), either(a.link, b.link, 1.0))
