"""A plan as a GPU runs it: neighbouring maps share a launch, and slots live in buffers of their own."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from itertools import accumulate, groupby
from typing import NamedTuple

from elman.compiler.graph import SCALAR
from elman.compiler.plan import Map, Matmul, Outer, Plan, Slot, Stage
from elman.compiler.shapes import REDUCTIONS

Fused = tuple[Map, ...]
Launch = Fused | Matmul | Outer

# Buffers that every pass has.
REAL = "flags"  # one number a row: zero in the padding
VECTORS = "vectors"  # the learned vectors, end to end
SUMS = "sums"  # rows like that, which add up to the vectors' gradient


def matrix_buffer(number: int) -> str:
    """The name of the buffer for the matrix of `schedule.matmuls[number]`."""
    return f"w{number}"


class Place(NamedTuple):
    buffer: str
    column: int


class Schedule:
    """The plan must have `lanes=1`. Buffers are float32 tables, named by number."""

    def __init__(self, plan: Plan) -> None:
        self.plan, self.graph = plan, plan.graph
        before, loop, after = (list(phase.stages) for phase in plan.phases)
        # In the loop's own kernel, these maps' results stay in registers.
        while before and isinstance(before[-1], Map) and not self.reduces([before[-1]]):
            loop.insert(0, before.pop())
        self.before, self.loop, self.after = map(_launches, (before, loop, after))
        self.launches = (*self.before, *self.loop, *self.after)
        self.matmuls = [launch for launch in self.loop if isinstance(launch, Matmul)]
        self.maps = [stage for stage in loop if isinstance(stage, Map)]

        self.real = Slot(SCALAR)
        self.places, self.widths = {self.real: Place(REAL, 0)}, {REAL: 1}
        ports = [self.real, *plan.inputs.values(), *plan.outputs.values(), *plan.tape.values()]
        stacks = [launch.stacked for launch in self.launches if not isinstance(launch, tuple)]
        singles = [(slot,) for slot in (*ports, *plan.carried.values(), *used(self.launches))]
        for slots in sorted(stacks + singles, key=len, reverse=True):
            if slots[0] not in self.places:
                self._add_buffer(slots)
        # These have a row for each step of each sequence; the rest, a row for each sequence.
        self.timed = self.buffers([*ports, *used(self.before + self.after)])
        # A kernel may write the next step's operand while its neighbours still read this step's.
        self.stepwise = {*self.timed, *self.buffers(read(self.matmuls))}
        self.loop_sums = any(stage.sums for stage in self.maps)
        self._kept = {*ports, *plan.carried.values()}

        widths = {name: self.graph.nodes[at].size for name, at in self.graph.vectors.items()}
        self.vectors = dict(zip(widths, accumulate(widths.values(), initial=0), strict=False))
        self.vector_floats = sum(widths.values())

    def buffers(self, slots: Iterable[Slot]) -> list[str]:
        return list(dict.fromkeys(self.places[slot].buffer for slot in slots))

    def leaving(self, launches: Sequence[Launch]) -> set[Slot]:
        """The slots that a kernel made of these launches must write to memory."""
        others = (launch for launch in self.launches if all(launch is not own for own in launches))
        return written(launches) & {*self._kept, *used(others)}

    def reduces(self, maps: Iterable[Map]) -> bool:
        """Whether the maps need whole rows."""
        return any(self.graph.nodes[at].op in REDUCTIONS for stage in maps for at, _ in stage.stores)

    def _add_buffer(self, slots: Sequence[Slot]) -> None:
        name, column = f"b{len(self.widths)}", 0
        for slot in slots:
            self.places[slot] = Place(name, column)
            column += max(slot.width, 1)
        self.widths[name] = column


def read(launches: Iterable[Launch]) -> Iterator[Slot]:
    for launch in launches:
        if isinstance(launch, tuple):
            yield from (slot for stage in launch for slot in stage.loads.values())
        elif isinstance(launch, Outer):
            yield from (launch.narrow, *launch.stacked)
        else:
            yield from operands(launch)


def written(launches: Iterable[Launch]) -> set[Slot]:
    return set(_written(launches))


def used(launches: Iterable[Launch]) -> Iterator[Slot]:
    for launch in launches:
        yield from read([launch])
        yield from _written([launch])


def operands(matmul: Matmul) -> tuple[Slot, ...]:
    return matmul.stacked if matmul.transposed else (matmul.narrow,)


def results(matmul: Matmul) -> tuple[Slot, ...]:
    return (matmul.narrow,) if matmul.transposed else matmul.stacked


def _written(launches: Iterable[Launch]) -> Iterator[Slot]:
    for launch in launches:
        if isinstance(launch, tuple):
            yield from (slot for stage in launch for _, slot in stage.stores)
        elif isinstance(launch, Matmul):
            yield from results(launch)


def _launches(stages: Iterable[Stage]) -> tuple[Launch, ...]:
    launches: list[Launch] = []
    for _, run in groupby(stages, lambda stage: isinstance(stage, Map)):
        group = list(run)
        maps = tuple(stage for stage in group if isinstance(stage, Map))
        launches += [maps] if maps else [stage for stage in group if isinstance(stage, Matmul | Outer)]
    return tuple(launches)
