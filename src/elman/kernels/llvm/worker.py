"""What one thread of a compiled pass knows: its arguments, its place in the pool, and its buffers."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from llvmlite import ir

from elman.kernels.layout import Arg, Job, Layout
from elman.kernels.llvm.code import I32, I64, VOID, Code, Int, Pointer, Variable


class Worker:
    """Threads either take a group of sequences each, or work on every group as one team.

    `index` of `count` says which groups are this thread's; `member` of `members` says which part of each.
    One of the two counts is 1.
    """

    def __init__(self, code: Code, layout: Layout) -> None:
        self.code, self.layout = code, layout
        self.arguments = code.pointers[0]
        self._header = [self.arguments[arg] for arg in Arg]
        self.thread, self.threads = self._ask_pool(Arg.THREAD, 0), self._ask_pool(Arg.THREADS, 1)
        team = self[Arg.TEAM] > 0
        self.member, self.members = code.choose(team, self.thread, 0), code.choose(team, self.threads, 1)
        self.index, self.count = code.choose(team, 0, self.thread), code.choose(team, 1, self.threads)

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

    def matrix_sums(self, index: Int) -> Pointer:
        return self.thread_sums(self.threads) + index * self.layout.worker_floats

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
    def job(self, job: Job) -> Iterator[None]:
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
