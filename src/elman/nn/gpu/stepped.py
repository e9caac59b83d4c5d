"""The time loop as torch's matrix products and fused kernels between them, a segment of steps to a CUDA graph."""

from __future__ import annotations

from collections.abc import Mapping
from functools import partial

import torch
from torch import Tensor

from elman.kernels.stages import Matrix, Product
from elman.kernels.triton.code import Kernel
from elman.kernels.triton.maps import STEP_TILE, low, map_kernel
from elman.kernels.triton.schedule import (
    SUMS,
    VECTORS,
    Fused,
    Schedule,
    operands,
    results,
    used,
    written,
)
from elman.kernels.triton.whole import matrix_buffer
from elman.nn.gpu.launch import launch
from elman.nn.gpu.memory import Layout, Memory
from elman.nn.gpu.precision import OPERANDS, multiply
from elman.nn.gpu.replay import arena

SEGMENT = 64  # steps
_SEGMENT_FLOATS = 24 << 20
_ALIGN = 64  # floats


class Stepper:
    """Copies a segment's rows into the arena, replays its steps there, and copies what they wrote back."""

    def __init__(self, schedule: Schedule, precision: str) -> None:
        self.schedule, self.precision, self.dtype = schedule, precision, OPERANDS[precision]
        slots, own = [schedule.real, *used(schedule.loop)], written(schedule.loop)
        self.buffers = schedule.buffers(slots)
        self.timed = [name for name in self.buffers if name in schedule.timed]
        earlier = schedule.buffers(schedule.places.keys() - own - written(schedule.after))
        self.given = [name for name in self.timed if name in earlier]
        self.made = [
            name for name in schedule.buffers(s for s in slots if s in own) if name in schedule.timed
        ]
        self.has_sums = any(stage.sums for stage in schedule.maps)

        mapped = written([tuple(schedule.maps)])
        self.copied = schedule.buffers(
            slot
            for product in schedule.products
            for slot in operands(product)
            if self.dtype != torch.float32 and mapped.issuperset(operands(product))
        )
        self.kernels = {
            at: self._kernel(maps) for at, maps in enumerate(schedule.loop) if isinstance(maps, tuple)
        }
        first, last = schedule.loop[0], schedule.loop[-1]
        self.turn = (
            self._kernel(last, first) if isinstance(first, tuple) and isinstance(last, tuple) else None
        )

    def run(
        self, memory: Memory, matrices: Mapping[Matrix, Tensor], states: Mapping[str, Tensor]
    ) -> tuple[dict[str, Tensor], Tensor | None]:
        schedule, layout, carried = self.schedule, memory.layout, self.schedule.plan.carried
        row = sum(schedule.widths[name] for name in self.timed)
        span = min(max(_SEGMENT_FLOATS // (layout.batch * row), 1), SEGMENT)
        shapes = self._shapes(layout.batch, span)
        sizes = [-(-rows * width // _ALIGN) * _ALIGN for rows, width, _ in shapes.values()]
        outside = {name: layout.by_step(memory[name]) for name in self.timed}

        with arena(sum(sizes), memory.device) as scratch:
            inside = Memory(schedule, Layout(layout.batch, span, True, layout.descending), memory.device)
            parts = scratch.floats[: sum(sizes)].split(sizes)
            for part, (name, (rows, width, dtype)) in zip(parts, shapes.items(), strict=True):
                inside[name] = part.view(dtype)[: rows * width].view(rows, width)
            for number, product in enumerate(schedule.products):
                inside[matrix_buffer(number)].copy_(self._oriented(product, matrices[product.matrix]))
            for name, slot in carried.items():
                inside.columns([slot]).copy_(states[name])
            inside[VECTORS].copy_(memory[VECTORS])
            if self.has_sums:
                inside[SUMS].zero_()

            segments = {name: inside.layout.by_step(inside[name]) for name in self.timed}
            starts = range(0, layout.steps, span)
            for start in reversed(starts) if layout.descending else starts:
                steps = min(span, layout.steps - start)
                for name in self.given:
                    segments[name][:steps].copy_(outside[name][start : start + steps])
                scratch.run(
                    (self, layout.batch, steps, layout.descending), partial(self._steps, inside, steps)
                )
                for name in self.made:
                    outside[name][start : start + steps].copy_(segments[name][:steps])
            finals = {name: inside.columns([slot]).clone() for name, slot in carried.items()}
            return finals, inside[SUMS].clone() if self.has_sums else None

    def _steps(self, memory: Memory, steps: int) -> None:
        B, loop, descending = memory.layout.batch, self.schedule.loop, memory.layout.descending
        for done in range(steps):
            first, number = B * (steps - 1 - done if descending else done), 0
            for at, stage in enumerate(loop):
                if isinstance(stage, Product):
                    self._multiply(stage, memory[matrix_buffer(number)], memory, first)
                    number += 1
                elif not (self.turn and at == 0 and done):
                    turning = self.turn if at == len(loop) - 1 and done < steps - 1 else None
                    kernel = turning or self.kernels[at]
                    launch(kernel, memory, -(-B // kernel.rows), B, first, -B if descending else B)

    def _multiply(self, product: Product, matrix: Tensor, memory: Memory, first: int) -> None:
        schedule, B = self.schedule, memory.layout.batch
        (source, column), (target, _) = (schedule.places[side(product)[0]] for side in (operands, results))
        operand, result = memory.columns(operands(product)), memory.columns(results(product))
        if source in self.copied:
            operand = memory[low(source)].narrow(1, column, operand.shape[1])
        elif source in schedule.timed:
            operand = operand[first : first + B]
        result = result[first : first + B] if target in schedule.timed else result
        multiply(operand.to(self.dtype), matrix.T, result, self.precision)

    def _shapes(self, batch: int, span: int) -> dict[str, tuple[int, int, torch.dtype]]:
        schedule, single = self.schedule, torch.float32
        shapes = {
            name: (batch * span if name in self.timed else batch, schedule.widths[name], single)
            for name in self.buffers
        }
        shapes |= {low(name): (batch, schedule.widths[name], self.dtype) for name in self.copied}
        for number, product in enumerate(schedule.products):
            height, width = (sum(slot.width for slot in side(product)) for side in (results, operands))
            shapes[matrix_buffer(number)] = (height, width, self.dtype)
        floats = schedule.vector_floats
        return shapes | {VECTORS: (1, floats, single), SUMS: (batch, floats, single)}

    def _kernel(self, *steps: Fused) -> Kernel:
        return map_kernel(self.schedule, steps, STEP_TILE, self.copied)

    @staticmethod
    def _oriented(product: Product, matrix: Tensor) -> Tensor:
        """[results, operands], the order that tensor cores read without transposing."""
        return matrix.T if product.transposed else matrix
