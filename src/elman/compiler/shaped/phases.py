"""Finds a step's recurrences, and puts each node in the earliest phase that can compute it.

Only what lies on a cycle through a state has to run step by step. So the matmuls after a causal convolution, or
between two recurrences, still run on many steps at once.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from elman.compiler.autodiff import MATMULS
from elman.compiler.graph import Graph
from elman.compiler.shaped.lowering import FUSED

BULK, STEPS, BLOCKS = "bulk", "steps", "blocks"
_KINDS = (BULK, STEPS, BULK, BLOCKS)


class When(NamedTuple):
    """Names a phase. Phases run in the order of these."""

    level: int = 0  # the levels take the kinds in turn
    loop: int = 0  # a level of blocks has a phase for each recurrence
    replay: int = 0  # -1 for the phase that computes such a recurrence's forward states again

    @property
    def kind(self) -> str:
        return _KINDS[self.level % len(_KINDS)]

    def next(self, kind: str) -> When:
        """The first phase of this kind, from this level on."""
        return next(when for when in map(When, range(self.level, self.level + 4)) if when.kind == kind)


def assign_phases(
    graph: Graph, live: set[int], matrices: set[int], twins: Mapping[int, int]
) -> dict[int, When]:
    """Each live node's phase, in a lowered graph.

    Whatever reads one of `matrices`, the matrix states and the large values made from them, joins their loop,
    since they are too large to pass to another phase. So does the replayed twin of a state in `twins`.
    """
    nodes = graph.nodes
    needs = {at: list(nodes[at].args) for at in sorted(live)}
    for name, at in graph.find("state").items():
        if at in live:
            needs[at].append(twins[at] if at in twins else graph.updates[name])
    for at, args in [(at, tuple(args)) for at, args in needs.items()]:
        for arg in matrices.intersection(args):
            needs[arg].append(at)

    phases: dict[int, When] = {}
    for number, members in enumerate(components(needs)):
        given = [phases[arg] for at in members for arg in needs[at] if arg in phases]
        when = max((one.next(BULK) if one.kind == BLOCKS else one for one in given), default=When())
        ops = {nodes[at].op for at in members}
        if "state" in ops and ops.isdisjoint(MATMULS) and not matrices.isdisjoint(members):
            when = when.next(BLOCKS)._replace(loop=number)
        elif "state" in ops:
            when = when.next(STEPS)
        elif not ops.issubset(FUSED):
            when = when.next(BULK)
        phases.update(dict.fromkeys(members, when))
    return phases


def needs_several_loops(graph: Graph) -> bool:
    """Whether some matmul stands between two recurrences, so that a single time loop would have to include it."""
    needs = {at: list(node.args) for at, node in enumerate(graph.nodes)}
    for name, at in graph.find("state").items():
        needs[at].append(graph.updates[name])
    between = graph.dependents(graph.find("state").values()) & graph.sources(graph.updates.values())
    alone = (members[0] for members in components(needs) if len(members) == 1)
    return any(at in between and graph.nodes[at].op == "matmul" for at in alone)


def components(needs: Mapping[int, Sequence[int]]) -> Iterator[list[int]]:
    """The strongly connected components, each after those that it needs, by Kosaraju's method."""
    feeds = defaultdict(list)
    for at, args in needs.items():
        for arg in args:
            feeds[arg].append(at)
    finished = _postorder(needs, feeds, set())
    seen: set[int] = set()
    for at in reversed(finished):
        if members := _postorder([at], needs, seen):
            yield members


def _postorder(starts: Iterable[int], edges: Mapping[int, Sequence[int]], seen: set[int]) -> list[int]:
    order, path = [], [(-1, iter(starts))]
    while path:
        at = next((at for at in path[-1][1] if at not in seen), None)
        if at is None:
            order.append(path.pop()[0])
        else:
            seen.add(at)
            path.append((at, iter(edges[at])))
    return order[:-1]
