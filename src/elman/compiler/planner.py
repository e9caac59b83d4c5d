"""Splits a step of vectors into stages, and moves out of the time loop every matmul that does not have to be in it."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any, get_args

from elman.compiler.autodiff import MATMULS, Gradient, differentiate
from elman.compiler.graph import SCALAR, Graph, Node
from elman.compiler.plan import (
    Bulk,
    Map,
    Matmul,
    Matrix,
    Outer,
    Plan,
    Slot,
    Space,
    Stage,
    Steps,
    padded,
    row_pitch,
)
from elman.compiler.rewrite import RESET
from elman.compiler.shapes import COMPARISONS, ELEMENTWISE, REDUCTIONS

# Computing these again costs less than storing them.
CHEAP = {"add", "sub", "mul", "neg", "abs", "relu", "maximum", "minimum", "where", "broadcast", *COMPARISONS}


def is_vector_step(graph: Graph) -> bool:
    """Whether this planner can take the graph: its values are vectors or scalars, and each matrix has one use."""
    nodes = graph.nodes
    matrices = [node.args[1] for node in nodes if node.op == "matmul"]
    if len(graph.matrices) != len(matrices):
        return False
    others = set(range(len(nodes))) - set(matrices)
    for node in (nodes[at] for at in others):
        shapes = {nodes[arg].shape for arg in node.args}
        if node.op in (*ELEMENTWISE, "broadcast"):
            fits = shapes <= {(), node.shape}
        elif node.op in ("input", "state", "weight"):
            fits = bool(node.shape) or (node.op, node.name) == ("input", RESET)
        else:
            fits = node.op in ("const", "matmul") or (node.op in REDUCTIONS and node.args[0] in others)
        # The maps compute cheap values again, which may then round otherwise and no longer equal their maximum.
        finds_maximum = node.op == "eq" and any(nodes[arg].op == "max" for arg in node.args)
        if not fits or finds_maximum or len(node.shape) > 1:
            return False
    return all(len(nodes[at].shape) == 1 for at in graph.outputs.values())


def tape_nodes(graph: Graph, gradient: Gradient) -> list[int]:
    """The nodes that the forward pass must keep for the backward pass."""
    backward, first = gradient.graph, len(graph.nodes)
    roots = gradient.roots()
    read = {arg for at in backward.sources(roots) if at >= first for arg in backward.nodes[at].args}
    read.update(roots)
    # The backward pass reads the inputs from where the caller keeps them.
    return worth_storing(graph, (at for at in read if at < first), graph.find("input").values())


def worth_storing(graph: Graph, wanted: Iterable[int], stored: Iterable[int]) -> list[int]:
    """The nodes to store so that each wanted one is stored, or cheap to compute from what is."""
    varying = graph.dependents(
        at for at, node in enumerate(graph.nodes) if node.op in ("input", "state", "matmul")
    )
    wanted, at_hand, chosen = set(wanted), set(stored), []
    for at, node in enumerate(graph.nodes):
        free = at not in varying and node.op not in REDUCTIONS
        if free or (node.op in CHEAP and at_hand.issuperset(node.args)):
            at_hand.add(at)
        waiting = [at] if at in wanted else []
        while waiting:
            if (needed := waiting.pop()) in at_hand:
                continue
            at_hand.add(needed)
            if is_scalar_arithmetic(graph.nodes[needed]):
                waiting += reversed(graph.nodes[needed].args)
            else:
                chosen.append(needed)
    return chosen


def by_argument(graph: Graph, matmuls: Iterable[int]) -> dict[int, list[int]]:
    """The matmuls that multiply each value. They run as one."""
    groups = defaultdict(list)
    for at in sorted(matmuls):
        groups[graph.nodes[at].args[0]].append(at)
    return groups


def is_scalar_arithmetic(node: Node) -> bool:
    return node.width == SCALAR and bool(node.args) and node.op not in REDUCTIONS


BEFORE, LOOP, AFTER = range(3)
Moment = tuple[int, int]  # a phase, and a position in it: its maps run first, then its matmuls

# Past this many nodes nothing is computed twice, or the code could grow with the square of the graph.
LARGE = 256


def plan_forward(graph: Graph, lanes: int) -> Plan:
    """The forward pass of a graph, keeping nothing."""
    return _Planner(graph, lanes).plan()


def plan_training(graph: Graph, lanes: int, inputs: Collection[str], weights: bool) -> tuple[Plan, Plan]:
    """A forward pass that writes a tape, and the backward pass that reads it."""
    gradient = differentiate(graph, inputs, weights)
    forward = _Planner(graph, lanes).plan(keep=tape_nodes(graph, gradient))
    return forward, _Planner(gradient.graph, lanes, forward).plan(gradient=gradient)


def plan_gradient(gradient: Gradient, lanes: int) -> Plan:
    """One pass for the gradients of a step without states, which so needs no tape."""
    return _Planner(gradient.graph, lanes).plan(gradient=gradient)


@dataclass
class _Work:
    """What one `Map` must produce."""

    stores: list[tuple[int, Slot]] = field(default_factory=list)
    sums: list[tuple[int, str]] = field(default_factory=list)

    @property
    def roots(self) -> list[int]:
        return [at for at, _ in (*self.stores, *self.sums)]


@dataclass
class _Known:
    """The nodes that a map need not compute at this moment: those in memory, and those `computed` earlier."""

    planner: _Planner
    moment: Moment
    computed: dict[int, Moment]

    def __contains__(self, at: Any) -> bool:
        home, written = self.planner.homes.get(at), self.planner.written
        in_memory = home is not None and (home not in written or written[home] < self.moment)
        return in_memory or self.computed.get(at, self.moment) < self.moment


class _Planner:
    def __init__(self, graph: Graph, lanes: int, forward: Plan | None = None) -> None:
        self.graph, self.lanes, self.forward = graph, lanes, forward
        self.large = len((forward.graph if forward else graph).nodes) > LARGE
        self.matrix_nodes = graph.matrices
        self.homes = dict(forward.tape) if forward else {}  # where stored nodes are read from
        self.ready = dict.fromkeys(self.homes, (BEFORE, 0))  # when a map can first use a node
        self.written: dict[Slot, Moment] = {}  # the slots that maps write
        self.blocks: list[tuple[Slot, ...]] = []  # slots that must lie side by side
        self.stacks: dict[tuple[int, ...], tuple[Slot, ...]] = {}
        self.work: dict[tuple[Moment, int], _Work] = defaultdict(_Work)  # by moment and width
        self.matmuls: dict[Moment, list[Stage]] = defaultdict(list)

    def plan(self, keep: Collection[int] = (), gradient: Gradient | None = None) -> Plan:
        graph = self.graph
        vectors, matrices = (gradient.vectors, gradient.matrices) if gradient else ({}, {})
        outers = by_argument(graph, (self.matrix_nodes[name] for name in matrices))
        roots = [at for part in (graph.updates, graph.outputs, vectors, matrices) for at in part.values()]
        self._schedule(graph.sources([*roots, *keep, *outers], self.homes), keep)

        tape = {at: self._taped(at) for at in keep}
        carried = {name: self._slot(graph.nodes[at].width) for name, at in graph.updates.items()}
        for name, at in graph.updates.items():
            self._store(at, carried[name], max(self.ready[at], (LOOP, 1)))
        outputs = {name: self._home(at) for name, at in graph.outputs.items()}
        for name, at in vectors.items():
            self.work[self.ready[at], graph.nodes[at].width].sums.append((at, name))
        last = max((AFTER, 0), *self.ready.values())
        for argument, matmuls in outers.items():
            stacked = self._stack([matrices[name] for name in self._matrix(matmuls).names])
            self.matmuls[last].append(Outer(self._matrix(matmuls), self._home(argument), stacked))
        self._store_what_crosses_maps()

        phases = self._phases(carried)
        inputs = {name: self.homes[at] for name, at in graph.find("input").items() if at in self.homes}
        floats = self._lay_out([*inputs.values(), *outputs.values()], phases[BEFORE] + phases[AFTER])
        tape = self.forward.tape if self.forward else tape
        before, inside, after = map(tuple, phases)
        ordered = Bulk(before), Steps(inside), Bulk(after)
        backward = self.forward is not None
        return Plan(graph, self.lanes, backward, inputs, carried, outputs, ordered, tape, floats)

    def _schedule(self, live: set[int], keep: Collection[int]) -> None:
        """Give every node its earliest moment, and place the matmuls and reductions that set those."""
        nodes = self.graph.nodes
        recurrent = self.graph.sources(self.graph.updates.values())
        groups = by_argument(self.graph, (at for at in live if nodes[at].op == "matmul"))
        # Maps of every width may want a scalar at the same moment, and each would compute it again.
        broadcast = {arg for at in live if self.large and nodes[at].width != SCALAR for arg in nodes[at].args}
        for at in sorted(live):
            node = nodes[at]
            if at in self.ready:
                continue
            self.ready[at] = moment = max((self.ready[arg] for arg in node.args), default=(BEFORE, 0))
            if node.op in ("input", "state"):
                self.homes[at] = self._slot(node.width)
                self.ready[at] = (LOOP, 1) if node.op == "state" else moment
            elif node.op in REDUCTIONS or (at in broadcast and is_scalar_arithmetic(node)):
                self.homes[at] = self._slot(SCALAR)
                self._store(at, self.homes[at], moment)
                self.ready[at] = (moment[0], moment[1] + 1)
            elif node.op in MATMULS:
                members = groups[node.args[0]] if node.op == "matmul" else [at]
                self._place_matmul(members, in_loop=not recurrent.isdisjoint(members), keep=keep)

    def _place_matmul(self, members: list[int], in_loop: bool, keep: Collection[int]) -> None:
        node = self.graph.nodes[members[0]]
        results = self._block([self.graph.nodes[at].width for at in members])
        if node.op == "matmul":
            if node.args[0] in keep:
                self._taped(node.args[0])  # so that one copy serves the matmul and the tape
            sources: tuple[Slot, ...] = (self._home(node.args[0]),)
            stage = Matmul(self._matrix(members), sources[0], results, transposed=False)
        else:
            matrix = self._matrix([self.matrix_nodes[self.graph.nodes[at].name] for at in node.args[1::2]])
            sources = self._stack(list(node.args[::2]))
            stage = Matmul(matrix, results[0], sources, transposed=True)
        # A value that no map writes is there one moment before a map could use it.
        phase, position = moment = max(
            self.written.get(slot, (self.ready[arg][0], max(self.ready[arg][1] - 1, 0)))
            for arg, slot in zip(node.args[::2], sources, strict=True)
        )
        if phase == LOOP and not in_loop:
            phase, position = moment = (AFTER, 0)
        self.matmuls[moment].append(stage)
        self.homes.update(zip(members, results, strict=True))
        self.ready.update(dict.fromkeys(members, (phase, position + 1)))

    def _store_what_crosses_maps(self) -> None:
        """A node that several moments need is computed at the first, and stored unless it is cheap."""
        first: dict[int, Moment] = {}
        crossing = set()
        for (moment, _), work in sorted(self.work.items()):
            there = _Known(self, moment, first)
            for at in self.graph.sources(work.roots, there):
                if at in there:
                    crossing.add(at)
                else:
                    first[at] = moment
        # A home that is written later than a node is first needed does not help the moments between.
        homed = crossing & first.keys() & self.homes.keys()
        late = {at for at in homed if self.written[self.homes[at]] > first[at]}
        stored = self.homes.keys() - late
        computed = [at for at in sorted(crossing - stored) if self.graph.nodes[at].args]
        for at in computed if self.large else worth_storing(self.graph, crossing, stored):
            self.homes[at] = self._slot(self.graph.nodes[at].width)
            self._store(at, self.homes[at], first[at])

    def _phases(self, carried: dict[str, Slot]) -> list[list[Stage]]:
        phases: list[list[Stage]] = [[], [], []]
        for name, at in self.graph.find("state").items():
            if name in carried and at in self.homes:
                phases[LOOP].append(Map(carried[name].width, {at: carried[name]}, ((at, self.homes[at]),)))
        maps = defaultdict(list)
        for (moment, width), work in sorted(self.work.items()):
            there = _Known(self, moment, {})
            loads = {
                at: self.homes[at] for at in sorted(self.graph.sources(work.roots, there)) if at in there
            }
            maps[moment].append(Map(width, loads, tuple(work.stores), tuple(work.sums)))
        for moment in sorted({*maps, *self.matmuls}):
            phases[moment[0]] += maps[moment] + self.matmuls[moment]
        return phases

    def _lay_out(self, ports: list[Slot], outside_loop: list[Stage]) -> dict[Space, int]:
        """Give each slot its space and columns. Only what is used outside the loop needs a row for each step."""
        wide_use = {*ports, *(slot for stage in outside_loop for slot in _slots(stage))}
        ends: dict[Space, int] = dict.fromkeys(get_args(Space), 0)
        for block in self.blocks:
            space = "chunk" if block[0].space == "step" and wide_use.intersection(block) else block[0].space
            for slot in block:
                slot.space, slot.offset = space, ends[space]
                ends[space] += padded(slot.width, self.lanes)
        floats = {space: row_pitch(end) for space, end in ends.items()}
        return floats | {"tape": self.forward.row_floats["tape"]} if self.forward else floats

    def _matrix(self, matmuls: list[int]) -> Matrix:
        nodes = [self.graph.nodes[at] for at in matmuls]
        width = self.graph.nodes[nodes[0].args[0]].width
        return Matrix(
            tuple(self.graph.nodes[node.args[1]].name for node in nodes),
            tuple(node.width for node in nodes),
            width,
        )

    def _block(self, widths: list[int]) -> tuple[Slot, ...]:
        self.blocks.append(tuple(Slot(width) for width in widths))
        return self.blocks[-1]

    def _slot(self, width: int) -> Slot:
        return self._block([width])[0]

    def _store(self, at: int, slot: Slot, moment: Moment) -> None:
        node = self.graph.nodes[at]
        width = self.graph.nodes[node.args[0]].width if node.op in REDUCTIONS else node.width
        self.work[moment, width].stores.append((at, slot))
        self.written[slot] = moment

    def _home(self, at: int) -> Slot:
        return self.homes[at] if at in self.homes else self._stack([at])[0]

    def _stack(self, nodes: list[int]) -> tuple[Slot, ...]:
        """Slots side by side that hold these nodes."""
        key = tuple(nodes)
        if len(key) == 1 and key[0] in self.homes:
            return (self.homes[key[0]],)
        if key not in self.stacks:
            self.stacks[key] = self._block([self.graph.nodes[at].width for at in nodes])
            for at, slot in zip(nodes, self.stacks[key], strict=True):
                self._store(at, slot, self.ready[at])
                self.homes.setdefault(at, slot)
        return self.stacks[key]

    def _taped(self, at: int) -> Slot:
        slot = self._home(at)
        if (slot,) not in self.blocks:  # one part of a stacked matmul: copy it rather than keep them all
            slot = self._slot(slot.width)
            self._store(at, slot, self.ready[at])
        slot.space = "tape"
        return slot


def _slots(stage: Stage) -> Iterator[Slot]:
    if isinstance(stage, Map):
        yield from stage.loads.values()
        yield from (slot for _, slot in stage.stores)
    elif isinstance(stage, Matmul | Outer):
        yield from (stage.narrow, *stage.stacked)
