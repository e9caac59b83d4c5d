"""Emits a whole pass over time from a plan.

Sequences are sorted longest first, so the ones still running at a step are always the first few, and no work is
spent on padding. A reversed sequence starts from its own last step, which keeps that true.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import nullcontext
from functools import partial

from llvmlite import ir

from elman.compiler.abi import Arg, Offsets, Work
from elman.compiler.llvm.builder import I64, Code, Int, Number, Pointer, Variable
from elman.compiler.llvm.maps import add_row, clear, emit_map_row, read_row, write_row
from elman.compiler.llvm.nests import Row, emit_nest
from elman.compiler.llvm.worker import Worker, emit_clearing, emit_collecting, emit_packing
from elman.compiler.plan import (
    CHECKPOINT_STEPS,
    LINE,
    Access,
    Blocks,
    Bulk,
    Map,
    Matmul,
    Nests,
    Outer,
    Slot,
    Space,
    Stage,
    padded,
)
from elman.compiler.rewrite import is_lookup

ENTRY = "run"
_FEW_ROWS, _PANELS = 4, 16  # few rows take the columns this many panels at a time
Rows = dict[Space, Pointer]  # the first row to work on, in each space


def emit_pass(module: ir.Module, layout: Offsets) -> None:
    """The function `run(arguments)`, which every thread of the pool calls."""
    code = Code(module, ENTRY, "p", layout.plan.lanes)
    worker = Worker(code, layout)
    with worker.flushing_denormals():
        with worker.job(Work.PACK):
            emit_packing(worker)
        if layout.gradients:
            with worker.job(Work.CLEAR):
                emit_clearing(worker)
        worker.wait(among=worker.threads)
        with worker.job(Work.RUN), code.loop(worker.index, worker[Arg.GROUPS], worker.count) as group:
            worker.take(group)
            _Group(worker, group).emit()
        if layout.gradients:
            with worker.job(Work.COLLECT):
                worker.wait(among=worker.threads)
                emit_collecting(worker)
    code.finish()


class _Group:
    """One group of sequences, from its initial states to its final ones."""

    def __init__(self, worker: Worker, group: Int) -> None:
        self.worker, self.group = worker, group
        self.code, self.layout, self.plan = worker.code, worker.layout, worker.layout.plan
        self.size = self._size(group)
        # A look-up that only maps read stays in its table, and its slot holds its address.
        products = [stage for stage in self.plan.stages if isinstance(stage, Matmul | Outer)]
        copied = {
            *self.plan.outputs.values(),
            *(slot for one in products for slot in (one.narrow, *one.stacked)),
        }
        self.in_table = [
            slot
            for name, slot in self.plan.inputs.items()
            if is_lookup(name) and slot not in copied and not slot.width % self.plan.lanes
        ]

    def emit(self) -> None:
        code, worker, plan = self.code, self.worker, self.plan
        first, span = worker[Arg.FIRST], worker[Arg.CHUNK_STEPS]
        last = self._entry(Arg.LENGTHS, 0).at_most(worker[Arg.LAST]).at_least(first)
        chunks = (last - first + span - 1) // span
        taped = self._sum(self.group, lambda group: self._count(first, worker[Arg.LAST], group))
        rows = self._checkpoint(worker[Arg.BATCH], 0)

        self._move_states("initial")
        with code.loop(0, chunks) as turn:
            start = first + (chunks - 1 - turn if plan.backward else turn) * span
            tape = rows + (taped + self._count(first, start)) * plan.row_floats["tape"]
            self._chunk(start, (start + span).at_most(last), tape)
        self._move_states("final")

    def _chunk(self, start: Int, stop: Int, tape: Pointer) -> None:
        code, worker, plan = self.code, self.worker, self.plan
        rows: Rows = {"step": worker.step_space, "chunk": worker.chunk_space, "tape": tape}
        total = self._count(start, stop)

        for row, step, at_step in self._each_row(rows, start, stop):
            for name, slot in plan.inputs.items():
                table = worker.field("input", name, 3)
                given = self._address("input", name, row, step, code.choose(table > 0, 2, 1))
                source = Variable(code, given.value)
                with code.when(table > 0):
                    source.set((table.pointer() + given[0] * slot.width).value)
                if slot in self.in_table:
                    self._place(at_step, row, slot).store(source.get())
                else:
                    read_row(code, Pointer(code, source.get()), self._place(at_step, row, slot), slot.width)
        for at, phase in enumerate(plan.phases):
            if isinstance(phase, Bulk):
                self._stages(phase.stages, rows, total)
                continue
            if not at or not isinstance(plan.phases[at - 1], Bulk):
                worker.wait()
            if isinstance(phase, Blocks):
                with worker.each_part():
                    self._blocks(phase, rows, start, stop)
            else:
                for step, at_step, running in self._steps(rows, start, stop, plan.backward):
                    self._stages(phase.stages, at_step, running, step)
        if not plan.phases or not isinstance(plan.phases[-1], Bulk):
            worker.wait()
        with worker.each_part(any(map(is_lookup, plan.outputs))):
            for row, step, at_step in self._each_row(rows, start, stop):
                for name, slot in plan.outputs.items():
                    result = self._place(at_step, row, slot)
                    if is_lookup(name):
                        copy = (
                            self._address("output", name, row, step, 2)[0] * worker[Arg.PARTS] + worker.part
                        )
                        add_row(
                            code,
                            result,
                            worker.field("output", name, 3).pointer() + copy * slot.width,
                            slot.width,
                        )
                    else:
                        write_row(
                            code, partial(_load, result), self._address("output", name, row, step), slot.width
                        )
        worker.wait()

    def _steps(
        self, rows: Rows, start: Int, stop: Int, backward: bool = False
    ) -> Iterator[tuple[Int, Rows, Int]]:
        """A loop over a chunk's steps, giving each step, its first row, and the sequences that it has."""
        code = self.code
        done = Variable(code, self._count(start, stop).value if backward else I64(0))
        with code.loop(start, stop) as turn:
            step = start + stop - 1 - turn if backward else turn
            running = self._count(step, step + 1)
            row = Int(code, done.get()) - running if backward else Int(code, done.get())
            done.set((row if backward else row + running).value)
            yield step, self._moved(rows, row), running

    def _stages(self, stages: Sequence[Stage], rows: Rows, count: Int, step: Int | None = None) -> None:
        """A team splits maps by row and matmuls by column, so it waits wherever the two meet.

        From one step to the next each member keeps its rows, so the loop needs no fence of its own.
        """
        previous: type | None = Map if step else None
        maps = [stage for stage in stages if isinstance(stage, Map)]
        busiest = max(maps, key=lambda stage: stage.width * len(stage.loads), default=None)
        later = count * (-1 if self.plan.backward else 1) if step else 2  # rows to the one worth prefetching
        for stage in stages:
            kind = Map if isinstance(stage, Nests) else type(stage)
            if not (kind is previous and previous in (Map, Outer)):
                self.worker.wait()
            previous = kind
            if isinstance(stage, Map):
                with self.worker.each_part(stage.sums):
                    self._map(stage, rows, count, step if stage is busiest else None)
            elif isinstance(stage, Nests):
                with (
                    self.worker.each_part(stage.sums),
                    self.code.loop(self.worker.member, count, self.worker.members) as row,
                ):
                    self._nests(stage, rows, row, later)
            else:
                with self.code.loop(0, stage.repeats) if stage.repeats > 1 else nullcontext(0) as repeat:
                    if isinstance(stage, Matmul):
                        with self.worker.each_part():
                            self._matmul(stage, rows, count, step, repeat)
                    else:
                        self._outer(stage, rows, count, repeat)
        if not step or previous is not Map:
            self.worker.wait()

    def _map(self, stage: Map, rows: Rows, count: Int, step: Int | None) -> None:
        worker, layout = self.worker, self.layout
        graph = self.plan.graph
        vectors = {name: worker.packed + layout.vectors[name] for name in stage.weights(graph)}
        sums = {name: worker.thread_sums(worker.part) + layout.vector_sums[name] for _, name in stage.sums}
        with self.code.loop(worker.member, count, worker.members) as row:
            ahead = self._ahead(rows, row, count, step) if step else []
            places = {
                slot: self._place(rows, row, slot)
                for slot in (*stage.loads.values(), *(slot for _, slot in stage.stores))
            }
            places |= {slot: places[slot][0].pointer() for slot in self.in_table if slot in places}
            emit_map_row(self.code, graph, stage, places.__getitem__, vectors, sums, ahead)

    def _ahead(self, rows: Rows, row: Int, count: Int, step: Int) -> list[tuple[Pointer, int]]:
        """What this sequence will next want from main memory: the tape of its next step, the inputs of its next
        chunk, and the outputs of this one. The strides between them defeat the processor's own prefetcher.
        """
        plan, sign = self.plan, -1 if self.plan.backward else 1
        later = (step + sign * self.worker[Arg.CHUNK_STEPS]).at_least(0)
        later = later.at_most(self._entry(Arg.LENGTHS, row) - 1)
        taped = plan.row_floats["tape"]
        ports = ("input", plan.inputs, later), ("output", plan.outputs, step)
        return [
            *([(rows["tape"] + (row + sign * count) * taped, taped)] if taped else []),
            *(
                (self._address(kind, name, row, when), slot.width)
                for kind, slots, when in ports
                for name, slot in slots.items()
                if not is_lookup(name)
            ),
        ]

    def _matmul(self, stage: Matmul, rows: Rows, count: Int, step: Int | None, repeat: Number) -> None:
        worker = self.worker
        source, target = (
            (stage.stacked[0], stage.narrow) if stage.transposed else (stage.narrow, stage.stacked[0])
        )
        depth, panels = self.layout.extent(stage)
        weights = worker.packed + self.layout.matrices[stage]
        operand, result = (self._operand(rows, slot, stage.repeats, repeat) for slot in (source, target))
        pointers = (operand, weights, result)
        strides = (self.plan.row_floats[slot.space] for slot in (source, target))
        matmul = partial(self.code.call, worker[Arg.MATMUL], *pointers, *strides, count, depth, panels)
        first, last = worker.share(panels)
        if not step or panels <= _PANELS:
            matmul(first, last)
            return
        # With few rows the time goes in fetching weights. Odd steps take the columns from the other end, and so
        # start with those that are still in cache. Each column's sum keeps its order.
        span = self.code.choose(count < _FEW_ROWS, _PANELS, panels)
        parts = (last - first + span - 1) // span
        with self.code.loop(0, parts) as turn:
            start = first + self.code.choose((step % 2).equals(0), turn, parts - 1 - turn) * span
            matmul(start, (start + span).at_most(last))

    def _outer(self, stage: Outer, rows: Rows, count: Int, repeat: Number) -> None:
        worker, layout, lanes = self.worker, self.layout, self.plan.lanes
        slots = (stage.stacked[0], stage.narrow)
        target = worker.matrix_sums(worker.copy) + layout.matrix_sums[stage.matrix]
        pointers = (*(self._operand(rows, slot, stage.repeats, repeat) for slot in slots), target)
        space = worker.own_space("outer")
        strides = (self.plan.row_floats[slot.space] for slot in slots)
        panels = padded(stage.matrix.width, lanes) // lanes
        part = worker.share(layout.height(stage.matrix), lanes)
        self.code.call(worker[Arg.OUTER], *pointers, space, *strides, count, panels, *part)

    def _operand(self, rows: Rows, slot: Slot, repeats: int, repeat: Number) -> Pointer:
        return self._place(rows, 0, slot) + repeat * (slot.width // repeats)

    def _nests(self, stage: Nests, rows: Rows, row: Int, later: Number, block: Number = 0) -> None:
        """One row of the nests. The row that they will take next is `later` rows on."""
        worker, layout = self.worker, self.layout
        starts = {
            space: start + row * self.plan.row_floats[space] if space in ("step", "chunk", "tape") else start
            for space, start in ({"local": worker.own_space("local")} | rows).items()
        }
        sums = worker.thread_sums(worker.part)

        def place(access: Access, writing: bool) -> Pointer:
            memory = access.memory
            if isinstance(memory, Slot):
                start, offset = starts[memory.space], memory.offset
            else:
                start, offset = (
                    (sums, layout.vector_sums[memory]) if writing else (worker.packed, layout.vectors[memory])
                )
            return (
                start + (offset + access.offset) + (block * access.block_stride if access.block_stride else 0)
            )

        ahead: dict[Space, Number] = {
            space: later * self.plan.row_floats[space] for space in ("chunk", "tape")
        }
        for nest in stage.nests:
            emit_nest(self.code, self.plan.graph, nest, Row(place, ahead, worker.own_space("lanes")))

    def _blocks(self, phase: Blocks, rows: Rows, start: Int, stop: Int) -> None:
        """Each block of each sequence runs through the chunk, from one checkpoint to the next."""
        code, worker, plan = self.code, self.worker, self.plan
        with code.loop(worker.member, self.size * phase.count, worker.members) as item:
            row, block = item // phase.count, item % phase.count
            end = self._entry(Arg.LENGTHS, row).at_most(stop).at_least(start)
            segments = (end - start + (CHECKPOINT_STEPS - 1)) // CHECKPOINT_STEPS

            def run(stage: Nests, first: Int, step: Int) -> None:
                moved = self._moved(rows, self._count(start, step))
                moved["replay"] = worker.own_space("replay") + (step - first) * plan.row_floats["replay"]
                moved["next"] = moved["replay"] + plan.row_floats["replay"]
                later = self.size * (-1 if plan.backward and stage is phase.step else 1)
                self._nests(stage, moved, row, later, block)

            with code.loop(0, segments) as turn:
                first = start + (segments - 1 - turn if plan.backward else turn) * CHECKPOINT_STEPS
                last = (first + CHECKPOINT_STEPS).at_most(end)
                saved = self._checkpoint(self.group + worker[Arg.GROUPS] * row, first - worker[Arg.FIRST])
                for slot, offset, floats in phase.checkpoints:
                    kept = saved + offset + block * floats
                    if plan.backward:
                        read_row(code, kept, worker.own_space("replay") + slot.offset, floats)
                    else:
                        write_row(
                            code, partial(_load, self._place(rows, row, slot) + block * floats), kept, floats
                        )
                if phase.replay.nests:
                    with code.loop(first, last - 1) as step:
                        run(phase.replay, first, step)
                with code.loop(first, last) as step:
                    run(phase.step, first, first + last - 1 - step if plan.backward else step)
                    # Each step fetches a part of the next checkpoint from main memory.
                    following = saved + (-1 if plan.backward else 1) * plan.checkpoint_floats
                    for _, offset, floats in phase.checkpoints:
                        part = padded(-(-floats // CHECKPOINT_STEPS), LINE)
                        with code.loop(0, part, LINE) as line:
                            (following + offset + block * floats + (step - first) * part + line).prefetch(
                                level=2
                            )

    def _checkpoint(self, sequence: Int, steps: Number) -> Pointer:
        """Where a sequence's states are kept, this many steps into the call. The tape's rows follow the last's."""
        worker = self.worker
        each = (worker[Arg.LAST] - worker[Arg.FIRST] + (CHECKPOINT_STEPS - 1)) // CHECKPOINT_STEPS
        return (
            worker[Arg.TAPE].pointer()
            + (sequence * each + steps // CHECKPOINT_STEPS) * self.plan.checkpoint_floats
        )

    def _moved(self, rows: Rows, count: Int) -> Rows:
        """The same spaces, this many rows later in time."""
        floats = self.plan.row_floats
        return {
            space: start if space == "step" else start + count * floats[space]
            for space, start in rows.items()
        }

    def _each_row(self, rows: Rows, start: Int, stop: Int) -> Iterator[tuple[Int, Int, Rows]]:
        """A loop over this member's rows in a chunk, giving each one's sequence and step, and that step's rows."""
        for step, at_step, running in self._steps(rows, start, stop):
            with self.code.loop(self.worker.member, running, self.worker.members) as row:
                yield row, step, at_step

    def _address(self, kind: str, name: str, row: Int, step: Int, floats: Number = 1) -> Pointer:
        """Where a sequence's step lies in the caller's array, whose elements are `floats` long."""
        worker = self.worker
        address, row_stride, step_stride = (worker.field(kind, name, part) for part in range(3))
        time = self.code.choose(worker[Arg.REVERSE] > 0, self._entry(Arg.LENGTHS, row) - 1 - step, step)
        offset = self._entry(Arg.ORDER, row) * row_stride + worker[Arg.TIMES].pointer()[time] * step_stride
        return address.pointer() + offset * floats

    def _move_states(self, kind: str) -> None:
        """Read the initial states, where an address of zero means zeros, or write the final ones."""
        code, worker = self.code, self.worker
        for name, slot in self.plan.carried.items():
            address = worker.field(kind, name)
            with code.loop(worker.member, self.size, worker.members) as row:
                theirs = address.pointer() + self._entry(Arg.ORDER, row) * slot.width
                ours = self._place({"step": worker.step_space}, row, slot)
                if kind == "final":
                    write_row(code, partial(_load, ours), theirs, slot.width)
                    continue
                with code.builder.if_else(address > 0) as (given, absent):
                    with given:
                        read_row(code, theirs, ours, slot.width)
                    with absent:
                        clear(code, ours, slot.width)

    def _place(self, rows: Rows, row: Number, slot: Slot) -> Pointer:
        return rows[slot.space] + row * self.plan.row_floats[slot.space] + slot.offset

    def _size(self, group: Int) -> Int:
        groups = self.worker[Arg.GROUPS]
        return (self.worker[Arg.BATCH] - group + groups - 1) // groups

    def _entry(self, array: Arg, row: Number, group: Int | None = None) -> Int:
        return self.worker[array].pointer()[(group or self.group) + self.worker[Arg.GROUPS] * row]

    def _count(self, start: Int, stop: Int, group: Int | None = None) -> Int:
        """The rows that a group has from one step up to another."""
        size = self._size(group) if group else self.size
        return self._sum(
            size, lambda row: (self._entry(Arg.LENGTHS, row, group).at_most(stop) - start).at_least(0)
        )

    def _sum(self, count: Int, term: Callable[[Int], Int]) -> Int:
        total = Variable(self.code, I64(0))
        with self.code.loop(0, count) as at:
            total.set((term(at) + Int(self.code, total.get())).value)
        return Int(self.code, total.get())


def _load(row: Pointer, column: Number) -> ir.Value:
    return (row + column).load()


# One native function that runs several compiled passes in turn, so that Python pays for a single call.

CHAIN = "chain"


def emit_chain(module: ir.Module, lanes: int) -> None:
    """`chain(table)`. The table is 64-bit integers: a count, then each pass's address and its arguments'."""
    code = Code(module, CHAIN, "p", lanes)
    table = code.pointers[0]
    with code.loop(0, table[0]) as at:
        code.call(table[2 * at + 1], table[2 * at + 2].pointer())
    code.finish()
