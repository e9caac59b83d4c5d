"""One thread of a compiled pass: its place in the pool, its buffers, and its share of the work on the weights."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

from llvmlite import ir

from elman.compiler.abi import Arg, Offsets, Work
from elman.compiler.llvm.builder import I32, I64, VOID, Code, Int, Pointer, Variable
from elman.compiler.llvm.maps import clear, read_row, write_row
from elman.compiler.plan import (
    padded,
)


class Worker:
    """Threads either take a group of sequences each, or work on every group as one team.

    `index` of `count` says which groups are this thread's; `member` of `members` says which part of each.
    One of the two counts is 1. A thread that runs alone still rounds as `parts` threads would: it keeps their sums
    apart, and cuts matmuls where they would.
    """

    def __init__(self, code: Code, layout: Offsets) -> None:
        self.code, self.layout = code, layout
        self.arguments = code.pointers[0]
        self._header = [self.arguments[arg] for arg in Arg]
        self.thread, self.threads = self._ask_pool(Arg.THREAD, 0), self._ask_pool(Arg.THREADS, 1)
        team = self[Arg.TEAM] > 0
        self.member, self.members = code.choose(team, self.thread, 0), code.choose(team, self.threads, 1)
        self.index, self.count = code.choose(team, 0, self.thread), code.choose(team, 1, self.threads)

        self.parts = code.choose(self.threads > 1, self.threads, self[Arg.PARTS])
        self.copies = code.choose(team, 1, self.parts)  # of the matrices' sums
        self.copy = self.part = self.thread  # whose sums are added to; `take` and `each_part` set them

        self.packed = self[Arg.PACKED].pointer()
        step_floats, chunk_floats = (self[Arg.GROUP_ROWS] * row for row in layout.scratch_row_floats())
        self.step_space = self[Arg.SCRATCH].pointer() + self.index * (
            step_floats + chunk_floats * self[Arg.CHUNK_STEPS]
        )
        self.chunk_space = self.step_space + step_floats

    def __getitem__(self, arg: Arg) -> Int:
        return self._header[arg]

    def field(self, kind: str, name: str, part: int = 0) -> Int:
        return self.arguments[self.layout.fields[kind, name] + part]

    def thread_sums(self, thread: Int) -> Pointer:
        return self[Arg.SUMS].pointer() + thread * self.layout.thread_floats

    def own_space(self, name: str) -> Pointer:
        return self.thread_sums(self.thread) + self.layout.thread_spaces[name]

    def matrix_sums(self, index: Int) -> Pointer:
        return self.thread_sums(self.parts) + index * self.layout.worker_floats

    def take(self, group: Int) -> None:
        self.copy = self.part = group % self.copies

    @contextmanager
    def each_part(self, rounds: object = True) -> Iterator[None]:
        """A loop over the parts of a team that fall to this thread, for a stage whose rounding depends on them."""
        if not rounds:
            yield
            return
        before = self.member, self.members, self.part
        members = self.code.choose(self[Arg.TEAM] > 0, self.parts, 1)
        with self.code.loop(self.member, members, self.members) as member:
            self.member, self.members, self.part = member, members, self.part + member
            yield
        self.member, self.members, self.part = before

    def share(self, total: int, unit: int = 1) -> tuple[Int, Int]:
        """This member's part of `total`, cut at multiples of `unit`."""
        units = -(-total // unit)
        first, last = ((self.member + end) * units // self.members * unit for end in (0, 1))
        return first, last.at_most(total)

    def wait(self, among: Int | None = None) -> None:
        """A barrier, if there is more than one thread in the team (or `among`)."""
        with self.code.when((among or self.members) > 1):
            self.code.call(self[Arg.BARRIER])

    @contextmanager
    def job(self, job: Work) -> Iterator[None]:
        with self.code.when(((self[Arg.JOB] // int(job)) % 2).equals(1)):
            yield

    @contextmanager
    def flushing_denormals(self) -> Iterator[None]:
        """Fading states and gradients become denormal, which is many times slower. The mode is the thread's own."""
        code, builder = self.code, self.code.builder
        if code.module.triple.startswith("x86_64"):
            saved, wanted = code.reserve(I32), code.reserve(I32)
            code.intrinsic("llvm.x86.sse.stmxcsr", VOID, saved)
            builder.store(builder.or_(builder.load(saved, typ=I32), I32(0x8040)), wanted)
            code.intrinsic("llvm.x86.sse.ldmxcsr", VOID, wanted)
            yield
            code.intrinsic("llvm.x86.sse.ldmxcsr", VOID, saved)
        elif code.module.triple.startswith(("aarch64", "arm64")):
            mode: ir.Value = code.intrinsic("llvm.aarch64.get.fpcr", I64)
            code.intrinsic("llvm.aarch64.set.fpcr", VOID, builder.or_(mode, I64(1 << 24)))
            yield
            code.intrinsic("llvm.aarch64.set.fpcr", VOID, mode)
        else:
            yield

    def _ask_pool(self, function: Arg, alone: int) -> Int:
        answer = Variable(self.code, I64(alone))
        with self.code.when(self[function] > 0):
            answer.set(self.code.builder.sext(self.code.call(self[function], result=I32), I64))
        return Int(self.code, answer.get())


# Before the time loop the weights are packed, and after it their gradients are gathered.


def emit_packing(worker: Worker) -> None:
    code, layout = worker.code, worker.layout
    widths = layout.plan.graph.widths("weight")
    with code.when(worker.thread.equals(0)):
        for name, offset in layout.vectors.items():
            read_row(code, worker.field("weight", name).pointer(), worker.packed + offset, widths[name])
    for stage, offset in layout.matrices.items():
        (depth, panels), matrix, start = layout.extent(stage), stage.matrix, 0
        for name, height in zip(matrix.names, matrix.heights, strict=True):
            span = padded(height, code.lanes)
            # Weights are [out, in], and a packed matrix [K, N]: so it is the forward matmul that transposes.
            region = (start, span, 0) if stage.transposed else (0, depth, start // code.lanes)
            shape = (height, matrix.width, int(not stage.transposed), depth, panels)
            weight, target = worker.field("weight", name).pointer(), worker.packed + offset
            code.call(worker[Arg.PACK], weight, target, *shape, *region, worker.thread, worker.threads)
            start += span


def emit_clearing(worker: Worker) -> None:
    code, layout = worker.code, worker.layout
    with code.loop(worker.thread, worker.parts, worker.threads) as part:
        clear(code, worker.thread_sums(part), layout.thread_spaces["outer"])
    first, last = worker.share(layout.worker_floats, code.lanes)
    with code.loop(worker.index, worker.copies, worker.count) as copy:
        clear(code, worker.matrix_sums(copy) + first, last - first)


def emit_collecting(worker: Worker) -> None:
    """Add up the threads' sums, in a fixed order, into the caller's gradients."""
    code, layout = worker.code, worker.layout
    widths = layout.plan.graph.widths("weight")
    with code.when(worker.thread.equals(0)):
        for name, offset in layout.vector_sums.items():
            source = worker.thread_sums(code.int(0)) + offset
            total = partial(_total, code, source, worker.parts, layout.thread_floats)
            write_row(code, total, worker.field("gradient", name).pointer(), widths[name])
    for matrix, offset in layout.matrix_sums.items():
        stride = padded(matrix.width, code.lanes)
        for name, height in zip(matrix.names, matrix.heights, strict=True):
            first, last = ((worker.thread + end) * height // worker.threads for end in (0, 1))
            target = worker.field("gradient", name).pointer()
            with code.loop(first, last) as row:
                source = worker.matrix_sums(code.int(0)) + offset + row * stride
                total = partial(_total, code, source, worker.copies, layout.worker_floats)
                write_row(code, total, target + row * matrix.width, matrix.width)
            offset += padded(height, code.lanes) * stride


def _total(code: Code, source: Pointer, copies: Int, stride: int, column: Int | int) -> ir.Value:
    total = Variable(code, (source + column).load())
    with code.loop(1, copies) as copy:
        total.set(code.builder.fadd(total.get(), (source + copy * stride + column).load()))
    return total.get()
