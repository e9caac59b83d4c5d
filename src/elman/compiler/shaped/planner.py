"""Fuses a lowered step into loop nests, and decides which values are stored and which are computed again."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import NamedTuple

from elman.compiler.autodiff import MATMULS, Gradient, differentiate
from elman.compiler.graph import Graph, Value
from elman.compiler.plan import Access, Matmul, Nest, Outer, Plan, Slot, Store, padded, row_pitch
from elman.compiler.planner import CHEAP, by_argument
from elman.compiler.rewrite import again
from elman.compiler.shaped.layout import Layout
from elman.compiler.shaped.lowering import FUSED, Lowering, contiguous
from elman.compiler.shaped.phases import BLOCKS, BULK, When, assign_phases
from elman.compiler.shaped.tape import choose_tape
from elman.compiler.shapes import REDUCTIONS, Shape

_MOST_REPEATED = (
    3  # cheap operations that several nests may each compute, in place of one store and their loads
)
_TWIN = "~"  # ends the name of a state that is replayed


class _Moment(NamedTuple):
    phase: When = When()
    position: int = 0  # what runs at one position reads only what earlier ones wrote

    @property
    def after(self) -> _Moment:
        return _Moment(self.phase, self.position + 1)


class _NoReplayError(Exception):
    """A matrix state shares its loop with a matmul, so its blocks cannot be computed again on their own."""


def plan_forward(graph: Graph, lanes: int) -> Plan:
    """The forward pass, keeping nothing. The graph's weights must have been folded."""
    return _Planner(graph, lanes, {}, []).plan()


def plan_training(graph: Graph, lanes: int, inputs: Collection[str], weights: bool) -> tuple[Plan, Plan]:
    """A forward pass that writes a tape, and the backward pass that reads it."""
    gradient = differentiate(graph, inputs, weights)

    def plans(replayed: set[int]) -> tuple[Plan, Plan]:
        kept, states = choose_tape(graph, gradient, replayed)
        tape, end = {}, 0
        for at in _with_stacks(graph, kept):
            tape[at] = Slot(graph.nodes[at].size, "tape", end)
            end += padded(tape[at].width, lanes)
        names = [graph.nodes[at].name for at in states]
        passes = (_Planner(graph, lanes, tape, names, one).plan() for one in (None, gradient))
        floats = row_pitch(end and end + lanes)  # a load may read up to a register past its value
        forward, backward = (replace(plan, row_floats=plan.row_floats | {"tape": floats}) for plan in passes)
        return forward, backward

    try:
        return plans(graph.large.intersection(graph.find("state").values()))
    except _NoReplayError:
        return plans(set())


def _with_stacks(graph: Graph, kept: list[int]) -> list[int]:
    """Where most of a stacked matmul is kept, all of it is, side by side, so that it can write to the tape itself."""
    nodes, stacks = graph.nodes, []
    for members in by_argument(graph, graph.matrices.values()).values():
        if 4 * sum(nodes[at].size for at in members if at in kept) >= 3 * sum(
            nodes[at].size for at in members
        ):
            stacks += members
    return list(dict.fromkeys(stacks + kept))


class _Planner:
    """Plans the forward pass of `step`, or with `gradient` its backward pass. `replayed` states are checkpointed."""

    def __init__(
        self,
        step: Graph,
        lanes: int,
        tape: dict[int, Slot],
        replayed: list[str],
        gradient: Gradient | None = None,
    ) -> None:
        self.step, self.lanes, self.tape, self.replayed, self.gradient = step, lanes, tape, replayed, gradient
        self.homes: dict[int, Slot | str] = {}  # the nodes that are in memory
        self.ready: dict[int, _Moment] = {}  # when a nest can first have each node
        self.computed: dict[int, _Moment] = {}  # when a fused node that has a home is written there
        self.stores: dict[tuple[_Moment, Shape], list[Store]] = defaultdict(list)  # of each nest
        self.matmuls: dict[_Moment, list[Matmul | Outer]] = defaultdict(list)

    def plan(self) -> Plan:
        self._lower()
        graph, nodes = self.graph, self.graph.nodes
        states = {name: at for name, at in graph.find("state").items() if name in graph.updates}
        roots = [*states.values(), *graph.updates.values(), *graph.outputs.values(), *self.kept.values()]
        roots += [*self.sums.values(), *(at for outer in self.outers for at in outer[1:3]), *self.twins]
        self.live = sorted(graph.sources(roots))
        self._assign_phases()

        carried = {name: Slot(nodes[at].size) for name, at in states.items()}
        self.homes |= {at: carried[name] for name, at in states.items()}
        targets = dict(carried)  # where each state's update goes
        for at, twin in self.twins.items():
            name = nodes[twin].name
            self.homes[at] = self.homes[twin] = carried.pop(name)
            carried_slot = targets[name]
            carried_slot.space, targets[name] = "replay", Slot(carried_slot.width, "next")
        self._schedule()
        self._store_results(states, targets)
        self._store_what_nests_share()

        inputs = {name: self._slot(at) for name, at in graph.find("input").items() if at in self.homes}
        outputs = {name: self._slot(at) for name, at in graph.outputs.items()}
        layout = Layout(self.lanes, [*inputs.values()], [*outputs.values()], [*carried.values()])
        for name in self.replayed:
            own = name + _TWIN if self.gradient else name
            layout.checkpoint(self.phases[states[own]], self._slot(states[own]), targets[own])
        phases = layout.finish(self._stages())
        backward = self.gradient is not None
        floats = layout.row_floats
        return Plan(
            graph, self.lanes, backward, inputs, carried, outputs, phases, self.tape, floats, layout.saved
        )

    def _lower(self) -> None:
        step, gradient = self.step, self.gradient
        source = gradient.graph if gradient else step
        states = {name: at for name, at in source.find("state").items() if name in source.updates}
        roots = [*states.values(), *source.updates.values(), *source.outputs.values(), *self.tape]
        replayed = {name: step.find("state")[name] for name in self.replayed} if gradient else {}
        roots += [
            *(gradient.roots() if gradient else ()),
            *replayed.values(),
            *(step.updates[name] for name in replayed),
        ]
        lowering = Lowering(source, roots, self.lanes, self.tape if gradient else ())
        builder = lowering.builder

        updates = {name: lowering.value(at) for name, at in source.updates.items()}
        outputs = {name: lowering.stored(at) for name, at in source.outputs.items()}
        self.kept: dict[Slot, int] = {}
        if not gradient:
            tape = dict(self.tape)
            for members in by_argument(step, step.matrices.values()).values():
                first = tape.get(members[0])
                if first and len(step.nodes[members[0]].shape) == 1 and all(at in tape for at in members):
                    stacked = lowering.base(members[0])
                    self.kept[Slot(builder.nodes[stacked].size, "tape", first.offset)] = stacked
                    tape = {at: slot for at, slot in tape.items() if at not in members}
            self.kept |= {slot: lowering.stored(at) for at, slot in tape.items()}
        self.sums = {name: lowering.stored(at) for name, at in gradient.vectors.items()} if gradient else {}
        self.outers = []  # a matrix, its argument, the gradient of its results, and their repeats
        matrices = gradient.matrices if gradient else {}
        for argument, members in by_argument(step, (step.matrices[name] for name in matrices)).items():
            matrix = lowering.matrix(step.nodes[at].args[1] for at in members)
            operands = (
                lowering.operand([argument]),
                lowering.operand([matrices[name] for name in matrix.names]),
            )
            self.outers.append((matrix, *operands, step.nodes[argument].size // matrix.width))

        # The replay gets its own copy of all that it computes from the states, which have twins there.
        forward = {name: lowering.value(step.updates[name]) for name in replayed}
        graph = Graph(tuple(builder.nodes), {}, {})
        copies = {at: Value(builder, at) for at in range(len(graph.nodes))}
        self.twins = {}
        leaves = [graph.find("state")[name] for name in replayed]
        for at in sorted({*leaves, *graph.dependents(leaves) & graph.sources(forward.values())}):
            node = graph.nodes[at]
            copies[at] = again(builder, node._replace(name=node.name and node.name + _TWIN), copies)
            if at in leaves:
                self.twins[at] = copies[at].at
        updates |= {name + _TWIN: copies[at].at for name, at in forward.items()}
        self.graph = Graph(tuple(builder.nodes), updates, outputs)

    def _assign_phases(self) -> None:
        graph, limit = self.graph, self.step.largest_vector
        self.large = {
            at for at in self.live if graph.nodes[at].size > limit and len(graph.nodes[at].shape) > 1
        }
        matrices: set[int] = set()
        for at in sorted(self.large):
            if graph.nodes[at].op == "state" or not matrices.isdisjoint(graph.nodes[at].args):
                matrices.add(at)
        self.phases = assign_phases(graph, set(self.live), matrices, self.twins)
        if any(self.phases[graph.find("state")[name]].kind != BLOCKS for name in self.replayed):
            raise _NoReplayError
        for at in graph.dependents(self.twins.values()):
            self.phases[at] = self.phases[at]._replace(replay=-1)

    def _schedule(self) -> None:
        """Give each node its earliest moment, and place what must be in memory: views', reductions' and matmuls'."""
        nodes, self.taped = self.graph.nodes, {at: slot for slot, at in self.kept.items()}
        for at in self.live:
            node, start = nodes[at], _Moment(self.phases[at])
            # A maximum is compared with its argument, which must not be computed twice and round in two ways.
            if node.op in ("view", "max", *MATMULS) and nodes[node.args[0]].op != "view":
                moment = max(start, self._in_memory(node.args[0]))
            else:
                moment = max([start, *(self.ready[arg] for arg in node.args)])
            self.ready[at] = moment if node.op in ("view", *FUSED) or not node.args else moment.after
            if node.op in ("weight", "taped", "input"):
                self.homes[at] = node.name if node.op == "weight" else self._leaf_slot(at)
            elif node.op in MATMULS:
                (matrix, repeats), source, result = node.attrs, self._slot(node.args[0]), self._new_home(at)
                narrow, stacked = (source, result) if node.op == "matmul" else (result, source)
                self.matmuls[moment].append(Matmul(matrix, narrow, (stacked,), node.op != "matmul", repeats))
            elif node.op in REDUCTIONS:
                kept = iter(contiguous(node.shape))
                shape = nodes[node.args[0]].shape
                strides = tuple(0 if axis in node.attrs else next(kept) for axis in range(len(shape)))
                target = Access(self._new_home(at), 0, strides)
                self.stores[moment, shape].append(Store(node.args[0], target, node.op))
            elif node.op == "concat":
                slot = self._new_home(at)
                for arg, place in zip(node.args, node.attrs, strict=True):
                    when = min(moment, self._soonest(arg)) if self.ready[arg] > _Moment() else moment
                    self.stores[when, nodes[arg].shape].append(Store(arg, Access(slot, *place)))

    def _store_results(self, states: Mapping[str, int], targets: Mapping[str, Slot]) -> None:
        graph, nodes = self.graph, self.graph.nodes
        for at in graph.outputs.values():
            self._in_memory(at)
        for slot, at in self.kept.items():
            self._in_memory(at)
            if self.homes[at] is not slot:
                self._store(at, slot, self._soonest(at))
        for name, at in self.sums.items():
            self._store(at, name, self._soonest(at))
        for matrix, argument, results, repeats in self.outers:
            moment = max(self._in_memory(argument), self._in_memory(results))
            moment = max(moment, _Moment(moment.phase.next(BULK)))
            self.matmuls[moment].append(Outer(matrix, self._slot(argument), (self._slot(results),), repeats))

        # A state is overwritten in place, so not before the last nest that reads it. Those all have its shape.
        reading: set[int] = set()
        for at in self.live:
            args = [arg for arg in nodes[at].args if nodes[at].op in FUSED and arg not in self.computed]
            if nodes[at].op == "state" or not reading.isdisjoint(args):
                reading.add(at)
        last: dict[tuple[When, Shape], _Moment] = {}
        wanted = [
            key for key, stores in self.stores.items() if any(store.node in reading for store in stores)
        ]
        wanted += [(self.ready[at], nodes[at].shape) for at in reading]
        for name, at in states.items():
            wanted.append((max(self.ready[at], self.ready[graph.updates[name]]), nodes[at].shape))
        for moment, shape in sorted(wanted):
            last[moment.phase, shape] = moment
        for name, at in states.items():
            shape = nodes[at].shape
            target = Access(targets[name], 0, contiguous(shape))
            self.stores[last[self.phases[at], shape], shape].append(Store(graph.updates[name], target))

    def _store_what_nests_share(self) -> None:
        """A node is computed in each nest that needs it, unless that costs much or takes it out of its loop."""
        nodes, cost = self.graph.nodes, defaultdict[int, int](int)
        for at in self.live:
            if nodes[at].op in FUSED and at not in self.homes:
                own = 0 if nodes[at].op == "copy" else 1 if nodes[at].op in CHEAP else _MOST_REPEATED + 1
                cost[at] = min(own + sum(cost[arg] for arg in nodes[at].args), _MOST_REPEATED + 1)
        wanted: dict[int, set[_Moment]] = defaultdict(set)
        for (moment, _), stores in self.stores.items():
            for store in stores:
                wanted[store.node].add(moment)
        for at in reversed(self.live):
            if nodes[at].op not in FUSED or not wanted[at]:
                continue
            phase, moments = self.phases[at], wanted[at]
            if at not in self.homes:
                leaves = phase.kind != BULK and any(moment.phase != phase for moment in moments)
                if leaves and (
                    at not in self.large or any(nodes[arg].op == "state" for arg in nodes[at].args)
                ):
                    self._give_home(at, min(moments) if min(moments).phase == phase else self.ready[at])
                elif len(moments) > 1 and cost[at] > _MOST_REPEATED and at not in self.large:
                    # A replay leaves out the last step before each checkpoint.
                    self._give_home(at, self.ready[at] if min(moments).phase.replay else min(moments))
            for arg in nodes[at].args:
                wanted[arg] |= {self.computed[at]} if at in self.homes else moments

    def _stages(self) -> dict[When, list[Nest | Matmul | Outer]]:
        stages: dict[_Moment, list[Nest | Matmul | Outer]] = defaultdict(list)
        for (moment, shape), stores in sorted(self.stores.items()):
            stages[moment].append(Nest(shape, self._loads(moment, stores), tuple(stores)))
        phases: dict[When, list[Nest | Matmul | Outer]] = defaultdict(list)
        for moment in sorted({*stages, *self.matmuls}):
            phases[moment.phase] += [*self.matmuls[moment], *stages[moment]]
        return phases

    def _loads(self, moment: _Moment, stores: list[Store]) -> dict[int, Access]:
        nodes, loads, seen = self.graph.nodes, {}, set()
        waiting = [store.node for store in stores]
        while waiting:
            if (at := waiting.pop()) in seen:
                continue
            seen.add(at)
            if nodes[at].op == "view":
                loads[at] = Access(self.homes[nodes[at].args[0]], *nodes[at].attrs)
            elif at in self.homes and self.computed.get(at) != moment:
                loads[at] = Access(self.homes[at], 0, contiguous(nodes[at].shape))
            else:
                waiting += nodes[at].args
        return loads

    def _in_memory(self, at: int) -> _Moment:
        """Makes sure that the node has a home, and says from when it can be read there."""
        if at not in self.homes:
            self._give_home(at, self.ready[at])
        return self.computed[at].after if at in self.computed else self.ready[at]

    def _soonest(self, at: int) -> _Moment:
        """When to copy a node. A sum over blocks is not whole until their loop has ended."""
        moment = self.ready[at]
        whole = moment.phase.kind != BLOCKS or self.graph.nodes[at].op not in REDUCTIONS
        return moment if whole else _Moment(moment.phase.next(BULK))

    def _give_home(self, at: int, moment: _Moment) -> None:
        self.computed[at] = moment
        self._store(at, self._new_home(at), moment)

    def _store(self, at: int, memory: Slot | str, moment: _Moment) -> None:
        shape = self.graph.nodes[at].shape
        self.stores[moment, shape].append(Store(at, Access(memory, 0, contiguous(shape))))

    def _new_home(self, at: int) -> Slot:
        self.homes[at] = slot = self.taped.get(at) or Slot(self.graph.nodes[at].size)
        return slot

    def _leaf_slot(self, at: int) -> Slot:
        node = self.graph.nodes[at]
        return self.tape[node.attrs[0]] if node.op == "taped" else Slot(node.size)

    def _slot(self, at: int) -> Slot:
        slot = self.homes[at]
        assert isinstance(slot, Slot)
        return slot
