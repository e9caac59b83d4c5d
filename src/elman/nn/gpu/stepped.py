"""The time loop as a few launches a step, replayed as a CUDA graph for each segment of steps."""

from __future__ import annotations

import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial

import torch
from torch import Tensor

from elman.compiler.plan import Matmul, Matrix
from elman.compiler.triton.maps import low
from elman.compiler.triton.schedule import (
    SUMS,
    VECTORS,
    Schedule,
    matrix_buffer,
    operands,
    results,
    used,
    written,
)
from elman.compiler.triton.steps import Steps, Tile, copy_kernel, outer
from elman.nn.gpu.launch import launch
from elman.nn.gpu.memory import Memory, RowOrder
from elman.nn.gpu.precision import OPERANDS, multiply, to_tf32

# Replays launches as CUDA graphs. A graph holds addresses, so all of a stream's graphs work in one fixed arena.

_SMALLEST = 32 << 20  # floats
_KEPT_GRAPHS = 256
_KEPT_ARENAS = 8


class Arena:
    """Scratch memory whose contents last for one call."""

    def __init__(self, floats: int, device: torch.device, graphed: bool) -> None:
        with torch.inference_mode(False):  # it outlives the mode
            self.floats = torch.empty(floats, dtype=torch.float32, device=device)
        self._graphs: OrderedDict[Hashable, torch.cuda.CUDAGraph | None] = OrderedDict()
        self._capture = (torch.cuda.Stream(device), torch.cuda.graph_pool_handle()) if graphed else None
        self._first: torch.cuda.CUDAGraph | None = None

    def run(self, key: Hashable, launches: Callable[[], None]) -> None:
        """Do `launches`, which touch only the arena and are the same for the same key.

        The first time compiles the kernels, and a shape that never comes again is not worth a capture.
        """
        graph = self._graphs.get(key)
        if graph is not None:
            graph.replay()
        else:
            launches()
            graph = self._record(launches) if key in self._graphs else None
        self._graphs[key] = graph
        self._graphs.move_to_end(key)
        if len(self._graphs) > _KEPT_GRAPHS:
            self._graphs.popitem(last=False)

    def _record(self, launches: Callable[[], None]) -> torch.cuda.CUDAGraph | None:
        if self._capture is None:
            return None
        # Not `torch.cuda.graph`, which waits for the device and empties the allocator's cache.
        (stream, pool), graph = self._capture, torch.cuda.CUDAGraph()
        with torch.cuda.stream(stream):
            with torch.inference_mode(False):  # it makes tensors that every later capture changes
                graph.capture_begin(pool, capture_error_mode="thread_local")
            try:
                launches()
            finally:
                graph.capture_end()
        self._first = self._first or graph  # the pool, and cuBLAS's workspace in it, ends with its last graph
        return graph


_arenas: OrderedDict[torch.cuda.Stream, Arena] = OrderedDict()
_lock = threading.Lock()


@contextmanager
def arena(floats: int, device: torch.device) -> Iterator[Arena]:
    """The current stream's arena, for this thread alone."""
    if device.type != "cuda" or torch.cuda.is_current_stream_capturing():
        yield Arena(floats, device, graphed=False)  # the launches join the caller's own graph
        return
    with _lock:
        stream = torch.cuda.current_stream(device)
        found = _arenas.pop(stream, None)
        if found is None or len(found.floats) < floats:
            found = Arena(max(_SMALLEST, floats + floats // 4), device, graphed=True)
        _arenas[stream] = found
        if len(_arenas) > _KEPT_ARENAS:
            _arenas.popitem(last=False)
        yield found


SEGMENT = 64  # steps
_SEGMENT_FLOATS = 24 << 20
_ALIGN = 64  # floats


class Stepper:
    """Copies a segment's rows into the arena, replays its steps there, and copies what they wrote back."""

    def __init__(self, schedule: Schedule, precision: str, tile: Tile | None) -> None:
        self.schedule, self.precision, self.dtype = schedule, precision, OPERANDS[precision]
        self.steps = Steps(schedule, precision, tile)
        self.buffers, own = schedule.buffers([schedule.real, *used(schedule.loop)]), written(schedule.loop)
        self.timed = [name for name in self.buffers if name in schedule.timed]
        earlier = schedule.buffers(schedule.places.keys() - own - written(schedule.after))
        self.copy_in = copy_kernel(schedule, [name for name in self.timed if name in earlier], inward=True)
        made = [name for name in self.timed if name in schedule.buffers(own)]
        self.copy_out = copy_kernel(schedule, made, inward=False) if made else None

    def run(
        self, memory: Memory, matrices: Mapping[Matrix, Tensor], states: Mapping[str, Tensor]
    ) -> tuple[dict[str, Tensor], Tensor | None]:
        schedule, layout, carried = self.schedule, memory.layout, self.schedule.plan.carried
        row = sum(schedule.widths[name] for name in self.buffers if name in schedule.stepwise)
        span = min(max(_SEGMENT_FLOATS // (layout.batch * row), 1), SEGMENT)
        shapes = self._shapes(layout.batch, span)
        sizes = [-(-rows * width // _ALIGN) * _ALIGN for rows, width, _ in shapes.values()]

        with arena(sum(sizes), memory.device) as scratch:
            inside = Memory(schedule, RowOrder(layout.batch, span, True, layout.descending), memory.device)
            parts = scratch.floats[: sum(sizes)].split(sizes)
            for part, (name, (rows, width, dtype)) in zip(parts, shapes.items(), strict=True):
                part = part if dtype == part.dtype else part.view(dtype)
                inside[name] = part.as_strided((rows, width), (width, 1))
            self._fill(inside, memory[VECTORS], matrices, states)

            inside.update({outer(name): memory[name] for name in self.timed})
            starts, (across, along) = range(0, layout.steps, span), layout.strides
            for start in reversed(starts) if layout.descending else starts:
                steps = min(span, layout.steps - start)
                launch(self.copy_in, inside, layout.batch, start * along, across, along, spans=steps)
                key = (self, layout.batch, steps, layout.descending)
                scratch.run(key, partial(self._segment, inside, steps))
                if self.copy_out:
                    launch(self.copy_out, inside, layout.batch, start * along, across, along, spans=steps)
            finals = {name: inside.columns([slot]).clone() for name, slot in carried.items()}
            return finals, inside[SUMS].clone() if schedule.loop_sums else None

    def _fill(
        self, inside: Memory, vectors: Tensor, matrices: Mapping[Matrix, Tensor], states: Mapping[str, Tensor]
    ) -> None:
        for number, matmul in enumerate(self.schedule.matmuls):
            matrix = matrices[matmul.matrix]
            matrix = to_tf32(matrix) if self.steps.tile and self.precision == "tf32" else matrix
            # As [results, operands], the order that tensor cores read without transposing.
            inside[matrix_buffer(number)].copy_(matrix.T if matmul.transposed else matrix)
        for name, slot in self.schedule.plan.carried.items():
            inside.columns([slot]).copy_(states[name])
        inside[VECTORS].copy_(vectors)
        if self.schedule.loop_sums:
            inside[SUMS].zero_()

    def _segment(self, memory: Memory, steps: int) -> None:
        B, descending = memory.layout.batch, memory.layout.descending
        for step, work in self.steps.launches(steps):
            first = B * (steps - 1 - step if descending else step)
            if isinstance(work, Matmul):
                self._multiply(work, memory, first)
            else:
                launch(work, memory, -(-B // work.rows), B, first, -B if descending else B)

    def _multiply(self, matmul: Matmul, memory: Memory, first: int) -> None:
        schedule, now = self.schedule, slice(first, first + memory.layout.batch)
        (source, column), (target, _) = (schedule.places[side(matmul)[0]] for side in (operands, results))
        operand, result = memory.columns(operands(matmul))[now], memory.columns(results(matmul))
        if source in self.steps.copied:
            operand = memory[low(source)].narrow(1, column, operand.shape[1])
        matrix = memory[matrix_buffer(schedule.matmuls.index(matmul))]
        result = result[now] if target in schedule.stepwise else result
        multiply(operand.to(self.dtype), matrix.T, result, self.precision)

    def _shapes(self, batch: int, span: int) -> dict[str, tuple[int, int, torch.dtype]]:
        schedule, single = self.schedule, torch.float32
        shapes = {
            name: (batch * span if name in schedule.stepwise else batch, schedule.widths[name], single)
            for name in self.buffers
        }
        shapes |= {low(name): (batch, schedule.widths[name], self.dtype) for name in self.steps.copied}
        for number, matmul in enumerate(schedule.matmuls):
            height, width = (sum(slot.width for slot in side(matmul)) for side in (results, operands))
            shapes[matrix_buffer(number)] = (height, width, self.dtype)
        floats = schedule.vector_floats
        return shapes | {VECTORS: (1, floats, single), SUMS: (batch, floats, single)}
