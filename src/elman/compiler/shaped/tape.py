"""Chooses the values that the forward pass keeps: the fewest floats from which the rest can be computed again."""

from __future__ import annotations

import math
from collections import defaultdict, deque
from collections.abc import Collection

from elman.compiler.autodiff import Gradient
from elman.compiler.graph import Graph
from elman.compiler.shapes import VIEWS

_Vertex = tuple[int, bool]  # a node, and whether this is its way out rather than its way in
_SOURCE, _SINK = (-1, True), (-1, False)


def choose_tape(graph: Graph, gradient: Gradient, replayed: Collection[int]) -> tuple[list[int], list[int]]:
    """The nodes to keep, and those of the `replayed` states that the backward pass needs.

    Element-wise work is cheaper to do again than to fetch from main memory. Matmuls are not, and nor is a pass
    over a matrix state; and other states cannot be had without their whole recurrence.
    """
    nodes, first = graph.nodes, len(graph.nodes)
    matrices = set(replayed)
    for at in sorted(graph.large):
        if not matrices.isdisjoint(nodes[at].args):
            matrices.add(at)
    # A maximum's gradient finds the elements that equal it. Those may round otherwise when they are computed again,
    # so the maximum is computed again with them.
    maxima: set[int] = set()
    for at, node in enumerate(nodes):
        if node.op == "max" or (node.op in VIEWS and node.args[0] in maxima):
            maxima.add(at)
    unkept = matrices | maxima
    costly = {
        at
        for at, node in enumerate(nodes)
        if at not in unkept and (node.op in ("matmul", "state") or not matrices.isdisjoint(node.args))
    }
    wanted = {at for at in gradient.graph.sources(gradient.roots(), stops=range(first)) if at < first}
    states: list[int] = []
    while more := sorted(graph.sources(wanted, costly).intersection(replayed).difference(states)):
        states += more
        wanted.update(graph.updates[nodes[at].name] for at in more)

    capacity: dict[_Vertex, dict[_Vertex, float]] = defaultdict(lambda: defaultdict(float))
    for at in sorted(graph.sources(wanted, costly) & graph.varying):
        capacity[at, False][at, True] = math.inf if at in unkept else nodes[at].size
        for before in [_SOURCE] if at in costly else [(arg, True) for arg in nodes[at].args]:
            capacity[before][at, False] = math.inf
        if at in wanted:
            capacity[at, True][_SINK] = math.inf
    beyond = _minimum_cut(capacity)
    return sorted(
        at for at, out in beyond if out and (at, False) not in beyond and at in graph.varying
    ), states


def _minimum_cut(capacity: dict[_Vertex, dict[_Vertex, float]]) -> set[_Vertex]:
    """The sink's side of the cut that is nearest to it, by Edmonds and Karp's method. It uses up the capacities."""
    for tail, heads in list(capacity.items()):
        for head in list(heads):
            capacity[head].setdefault(tail, 0.0)
    while True:
        onward, waiting = {_SINK: _SINK}, deque([_SINK])
        while waiting and _SOURCE not in onward:
            head = waiting.popleft()
            for tail in capacity[head]:
                if tail not in onward and capacity[tail][head] > 0:
                    onward[tail] = head
                    waiting.append(tail)
        if _SOURCE not in onward:
            return set(onward)
        path = [_SOURCE]
        while path[-1] != _SINK:
            path.append(onward[path[-1]])
        flow = min(capacity[tail][onward[tail]] for tail in path[:-1])
        for tail in path[:-1]:
            capacity[tail][onward[tail]] -= flow
            capacity[onward[tail]][tail] += flow
