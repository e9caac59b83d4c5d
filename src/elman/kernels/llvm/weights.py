"""Emits the work on weights that surrounds the time loop: packing them, and gathering their gradients."""

from __future__ import annotations

from functools import partial

from llvmlite import ir

from elman.kernels.layout import Arg
from elman.kernels.llvm.code import Code, Int, Pointer, Variable
from elman.kernels.llvm.maps import clear, read_row, write_row
from elman.kernels.llvm.worker import Worker
from elman.kernels.stages import padded


def emit_packing(worker: Worker) -> None:
    code, layout = worker.code, worker.layout
    widths = layout.plan.graph.widths("vector")
    with code.when(worker.thread.equals(0)):
        for name, offset in layout.vectors.items():
            read_row(code, worker.field("weight", name).pointer(), worker.packed + offset, widths[name])
    for stage, offset in layout.matrices.items():
        (depth, panels), matrix, start = layout.extent(stage), stage.matrix, 0
        for name, height in zip(matrix.names, matrix.heights, strict=True):
            span = padded(height, code.lanes)
            # Weights are [out, in], and a packed matrix [K, N]: so it is the forward product that transposes.
            region = (start, span, 0) if stage.transposed else (0, depth, start // code.lanes)
            shape = (height, matrix.width, int(not stage.transposed), depth, panels)
            weight, target = worker.field("weight", name).pointer(), worker.packed + offset
            code.call(worker[Arg.PACK], weight, target, *shape, *region, worker.thread, worker.threads)
            start += span


def emit_clearing(worker: Worker) -> None:
    code, layout = worker.code, worker.layout
    clear(code, worker.thread_sums(worker.thread), layout.outer_space)
    first, last = worker.share(layout.worker_floats, code.lanes)
    clear(code, worker.matrix_sums(worker.index) + first, last - first)


def emit_collecting(worker: Worker) -> None:
    """Add up the threads' sums, in a fixed order, into the caller's gradients."""
    code, layout = worker.code, worker.layout
    widths = layout.plan.graph.widths("vector")
    with code.when(worker.thread.equals(0)):
        for name, offset in layout.vector_sums.items():
            source = worker.thread_sums(code.int(0)) + offset
            total = partial(_total, code, source, worker.threads, layout.thread_floats)
            write_row(code, total, worker.field("gradient", name).pointer(), widths[name])
    for matrix, offset in layout.matrix_sums.items():
        stride = padded(matrix.width, code.lanes)
        for name, height in zip(matrix.names, matrix.heights, strict=True):
            first, last = ((worker.thread + end) * height // worker.threads for end in (0, 1))
            target = worker.field("gradient", name).pointer()
            with code.loop(first, last) as row:
                source = worker.matrix_sums(code.int(0)) + offset + row * stride
                total = partial(_total, code, source, worker.count, layout.worker_floats)
                write_row(code, total, target + row * matrix.width, matrix.width)
            offset += padded(height, code.lanes) * stride


def _total(code: Code, source: Pointer, copies: Int, stride: int, column: Int | int) -> ir.Value:
    total = Variable(code, (source + column).load())
    with code.loop(1, copies) as copy:
        total.set(code.builder.fadd(total.get(), (source + copy * stride + column).load()))
    return total.get()
