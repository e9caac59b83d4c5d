"""Splits matrix recurrences into blocks, chooses each nest's vector axis, and gives every slot its memory."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import groupby
from typing import get_args

from elman.compiler.plan import (
    Access,
    Blocks,
    Bulk,
    Checkpoint,
    Matmul,
    Nest,
    Nests,
    Outer,
    Phase,
    Slot,
    Space,
    Stage,
    Steps,
    Store,
    padded,
    row_pitch,
)
from elman.compiler.shaped.phases import BLOCKS, BULK, When

_BLOCK_FLOATS = 1024  # a block is split further while it is larger, so that its partial sums stay in L1 too
_MOST_BLOCKS = 1024


class Layout:
    """Turns each phase's nests and matmuls into the phases of a plan."""

    def __init__(self, lanes: int, inputs: list[Slot], outputs: list[Slot], carried: list[Slot]) -> None:
        self.lanes, self.inputs, self.outputs, self.carried = lanes, inputs, outputs, carried
        self.row_floats: dict[Space, int] = {}
        self.saved = 0  # floats in a checkpoint
        self._checkpoints: dict[When, list[tuple[Slot, Slot, int]]] = defaultdict(list)

    def checkpoint(self, when: When, state: Slot, update: Slot) -> None:
        """Keep this state at intervals, or replay it from there."""
        self._checkpoints[when._replace(replay=0)].append((state, update, self.saved))
        self.saved += padded(state.width, self.lanes)

    def finish(self, stages: Mapping[When, Sequence[Nest | Matmul | Outer]]) -> tuple[Phase, ...]:
        users: dict[Slot, set[When]] = defaultdict(set)
        for when, own in stages.items():
            for slot in _slots(own):
                users[slot].add(when)
        self._shared = {*self.inputs, *self.outputs, *self.carried}
        self._shared |= {
            slot
            for slot, phases in users.items()
            if slot.space == "tape" or (len(phases) > 1 and slot.space == "step")
        }

        phases: list[Phase] = []
        waiting: list[Nest | Matmul | Outer] = []  # for the next bulk phase
        for when in sorted({when._replace(replay=0) for when in stages}):
            if when.kind == BULK:
                waiting += stages[when]
                continue
            phases.append(Bulk(self._fused(waiting)))
            waiting = []
            if when.kind == BLOCKS:
                replay = stages.get(when._replace(replay=-1), ())
                blocks, after = self._blocks(when, replay, stages.get(when, ()))
                waiting += after
                phases.append(blocks)
            else:
                phases.append(Steps(self._fused(stages[when])))
        phases.append(Bulk(self._fused(waiting)))
        phases = [phase for phase in phases if phase.stages]
        self._place(phases)
        return tuple(phases)

    def _fused(self, stages: Iterable[Nest | Matmul | Outer]) -> tuple[Stage, ...]:
        fused: list[Stage] = []
        for _, run in groupby(stages, lambda stage: isinstance(stage, Nest)):
            own = list(run)
            nests = tuple(vectorised(stage, self.lanes) for stage in own if isinstance(stage, Nest))
            fused += [Nests(nests)] if nests else [stage for stage in own if not isinstance(stage, Nest)]
        return tuple(fused)

    # Blocks.

    def _blocks(self, when: When, replay: Sequence, step: Sequence) -> tuple[Blocks, list[Nest]]:
        """The phase, and the nests that afterwards add up what was summed within each block."""
        nests: list[Nest] = [*replay, *step]
        read = {access.memory for nest in nests for access in nest.loads.values()}
        written = {store.target.memory for nest in nests for store in nest.stores}
        passed = {slot for slot in read & written if isinstance(slot, Slot)}  # between the nests
        states = self._checkpoints[when]
        count = _count_blocks(nests, passed)
        private = (passed - self._shared) | {
            slot for one in states for slot in one[:2] if slot not in self._shared
        }
        checkpoints = tuple(Checkpoint(state, offset, state.width // count) for state, _, offset in states)
        totals: list[Nest] = []

        def block_of(nest: Nest) -> Nest:
            if count == 1:
                return vectorised(nest, self.lanes)
            length = nest.shape[0] // count

            def split(access: Access) -> Access:
                return access._replace(
                    block_stride=0 if access.memory in private else length * access.strides[0]
                )

            stores = []
            for node, target, reduction in nest.stores:
                if reduction and not target.strides[0]:
                    assert isinstance(target.memory, Slot)
                    size, parts = target.memory.width, Slot(count * target.memory.width)
                    whole = Store(node, Access(target.memory, 0, (0, 1)), reduction)
                    totals.append(Nest((count, size), {node: Access(parts, 0, (size, 1))}, (whole,)))
                    stores.append(Store(node, Access(parts, 0, target.strides, size), reduction))
                else:
                    stores.append(Store(node, split(target), reduction))
            loads = {at: split(access) for at, access in nest.loads.items()}
            return vectorised(Nest((length, *nest.shape[1:]), loads, tuple(stores)), self.lanes)

        stepped, replayed = (_back_and_forth(map(block_of, part)) for part in (step, replay))
        phase = Blocks(count, stepped, replayed, checkpoints)
        for slot in private:
            slot.width //= count
        return phase, totals

    # Memory.

    def _place(self, phases: Sequence[Phase]) -> None:
        """A slot gets a row for each step only if it passes between phases, or between stages outside a loop."""
        # Each slot's first and last stage. A loop counts as one, since its stages take turns.
        spans: dict[Slot, list[int]] = {slot: [0, 0] for slot in self.inputs}
        stages: dict[Slot, int] = defaultdict(int)
        looped, time = set(), 0
        for phase in phases:
            for at, stage in enumerate(phase.stages):
                time += isinstance(phase, Bulk) or not at
                for slot in dict.fromkeys(_slots([stage])):
                    spans.setdefault(slot, [time, time])[1] = time
                    stages[slot] += 1
                    if isinstance(phase, Steps):
                        looped.add(slot)
        for slot in self.outputs:
            spans[slot][1] = time + 1
        spans |= {slot: [0, time] for slot in self.carried}
        for state, update, _ in (one for states in self._checkpoints.values() for one in states):
            spans |= {state: [0, time]} if update is not state else {}

        taken: dict[Space, list[Slot]] = defaultdict(list)
        ports = {*self.inputs, *self.outputs}
        for slot, (first, last) in spans.items():
            if slot.space == "step" and slot not in self.carried:
                alone = stages[slot] == 1 and slot not in ports
                slot.space = "local" if alone else "step" if first == last and slot in looped else "chunk"
            if slot.space not in ("tape", "next"):
                alive = [
                    other
                    for other in taken[slot.space]
                    if spans[other][0] <= last and first <= spans[other][1]
                ]
                slot.offset = _first_gap(alive, slot, self.lanes)
                taken[slot.space].append(slot)
        for state, update, _ in (one for states in self._checkpoints.values() for one in states):
            update.offset = state.offset
        for space in get_args(Space):
            end = max((slot.offset + padded(slot.width, self.lanes) for slot in taken[space]), default=0)
            self.row_floats[space] = row_pitch(end and end + self.lanes)  # a load may read a register too far


def vectorised(nest: Nest, lanes: int) -> Nest:
    """The nest with as few axes as its strides allow, and last the axis that is best to take a register at a time."""
    accesses = nest.accesses
    axes: list[tuple[int, tuple[int, ...]]] = []  # each one's length, and its stride in each access
    for axis, n in enumerate(nest.shape):
        strides = tuple(access.strides[axis] for access in accesses)
        if n > 1:
            joins = axes and axes[-1][1] == tuple(n * stride for stride in strides)
            axes.append((axes.pop()[0] * n if joins else n, strides))

    def cost(axis: int) -> float:
        n, strides = axes[axis]
        return (len(strides) + sum(lanes for stride in strides if stride > 1)) * padded(n, lanes) / n

    axes.append(axes.pop(min(reversed(range(len(axes))), key=cost)) if axes else (1, (1,) * len(accesses)))
    moved = (
        access._replace(strides=tuple(axis[1][at] for axis in axes)) for at, access in enumerate(accesses)
    )
    loads = {at: next(moved) for at in nest.loads}
    return Nest(
        tuple(n for n, _ in axes), loads, tuple(store._replace(target=next(moved)) for store in nest.stores)
    )


def _back_and_forth(nests: Iterable[Nest]) -> Nests:
    """Each pass over a matrix starts where the last one ended, with the rows that are still in the L1 cache."""
    turned, descending = [], False
    for nest in nests:
        turned.append(replace(nest, descending=descending))
        descending ^= len(nest.shape) > 1
    return Nests(tuple(turned))


def _count_blocks(nests: Sequence[Nest], passed: set[Slot]) -> int:
    """How many parts the nests' first axis can be cut into, such that no part reads what another writes."""

    def independent(count: int) -> bool:
        for nest in nests:
            shape = (nest.shape[0] // count, *nest.shape[1:])
            for memory, offset, strides, _ in (access for access in nest.accesses if access.memory in passed):
                assert isinstance(memory, Slot)
                end = offset + sum((n - 1) * stride for n, stride in zip(shape, strides, strict=True))
                if nest.shape[0] * strides[0] != memory.width or end >= memory.width // count:
                    return False
        return True

    common = math.gcd(*(nest.shape[0] if nest.shape else 1 for nest in nests))
    largest, best = max(math.prod(nest.shape) for nest in nests), 1
    for count in range(2, min(common, _MOST_BLOCKS) + 1):
        if largest // best > _BLOCK_FLOATS and common % count == 0 and independent(count):
            best = count
    return best


def _first_gap(alive: Sequence[Slot], slot: Slot, lanes: int) -> int:
    offset = 0
    for other in sorted(alive, key=lambda other: other.offset):
        if offset + padded(slot.width, lanes) <= other.offset:
            break
        offset = max(offset, other.offset + padded(other.width, lanes))
    return offset


def _slots(stages: Iterable[Nest | Stage]) -> Iterator[Slot]:
    for stage in stages:
        if isinstance(stage, Matmul | Outer):
            yield from (stage.narrow, *stage.stacked)
        elif isinstance(stage, Nests):
            yield from _slots(stage.nests)
        elif isinstance(stage, Nest):
            yield from (access.memory for access in stage.accesses if isinstance(access.memory, Slot))
