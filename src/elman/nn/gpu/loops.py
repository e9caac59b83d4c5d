"""The three ways to run a schedule's time loop, and the choice between them."""

from __future__ import annotations

from collections.abc import Mapping
from functools import cache, cached_property
from typing import Literal

import torch
from torch import Tensor

from elman.compiler.plan import Matrix, Plan
from elman.compiler.triton import persistent, scan
from elman.compiler.triton.builder import Kernel
from elman.compiler.triton.maps import BULK_TILE, map_kernel
from elman.compiler.triton.schedule import SUMS, Fused, Schedule, matrix_buffer
from elman.compiler.triton.steps import Tile, choose_tile
from elman.nn.gpu.launch import launch
from elman.nn.gpu.memory import Memory, RowOrder
from elman.nn.gpu.stepped import Stepper

Way = Literal["scan", "whole", "stepped"]
_WAVES = 4  # of programs, beyond which sharing each weight among the sequences is faster


@cache
def processors(device: torch.device) -> int:
    return torch.cuda.get_device_properties(device).multi_processor_count if device.type == "cuda" else 4


class Pass:
    """One plan's kernels, each generated when it is first needed."""

    def __init__(self, plan: Plan, precision: str) -> None:
        self.plan, self.schedule, self.precision = plan, Schedule(plan), precision
        self._steppers: dict[Tile | None, Stepper] = {}
        self._bulk: dict[int, Kernel] = {}

    @cached_property
    def scans(self) -> tuple[Kernel, ...]:
        return scan.scan_kernels(self.schedule)

    @cached_property
    def whole(self) -> Kernel:
        return persistent.whole_kernel(self.schedule)

    @cached_property
    def weights(self) -> int:
        return persistent.weight_floats(self.schedule)

    def way(self, batch: int, steps: int, device: torch.device) -> Way:
        if steps > scan.TILE and self.scans:
            return "scan"
        return "whole" if not self.weights or batch <= self.most_rows(device) else "stepped"

    def most_rows(self, device: torch.device) -> int:
        """The largest batch for the whole-loop kernel, if the loop has matmuls."""
        if self.weights > persistent.MAX_WEIGHTS:
            return 0
        return int(_WAVES * processors(device) / max(self.weights / persistent.REGISTER_WEIGHTS, 0.25))

    def run_maps(self, maps: Fused, memory: Memory) -> Tensor | None:
        """Run maps on all rows. This and `run_loop` return rows that add up to the vectors' gradient, if any."""
        if id(maps) not in self._bulk:
            self._bulk[id(maps)] = map_kernel(self.schedule, [maps], BULK_TILE)
        kernel, rows = self._bulk[id(maps)], memory.layout.rows
        programs = -(-rows // kernel.rows)
        sums = self._new_sums(memory, programs, SUMS in kernel.buffers)
        launch(kernel, memory, programs, rows, 0, 0)
        return sums

    def run_loop(
        self, memory: Memory, matrices: Mapping[Matrix, Tensor], states: Mapping[str, Tensor]
    ) -> tuple[dict[str, Tensor], Tensor | None]:
        """From these states to those after the last step."""
        schedule, layout, carried = self.schedule, memory.layout, self.plan.carried
        way = self.way(layout.batch, layout.steps, memory.device)
        if way == "stepped":
            tile = choose_tile(schedule, self.precision, layout.batch, processors(memory.device))
            if tile not in self._steppers:
                self._steppers[tile] = Stepper(schedule, self.precision, tile)
            return self._steppers[tile].run(memory, matrices, states)
        spans = self._spans(layout, memory.device) if way == "scan" else 1
        sums, finals = self._new_sums(memory, layout.batch * spans, schedule.loop_sums), {}
        for name, slot in carried.items():
            buffer = schedule.places[slot].buffer
            memory[buffer] = states[name].resolve_neg().contiguous()
            memory[persistent.final(buffer)] = finals[name] = memory.new(layout.batch, slot.width)
            if way == "scan":
                memory[scan.summary(buffer)] = memory.new(layout.batch, spans, 3, slot.width)
        if way == "whole":
            for number, matmul in enumerate(schedule.matmuls):
                matrix = matrices[matmul.matrix]
                memory[matrix_buffer(number)] = (matrix if matmul.transposed else matrix.T).contiguous()
            launch(self.whole, memory, layout.batch, *layout.walk)
        else:
            span = -(-layout.steps // (spans * scan.TILE)) * scan.TILE
            for kernel in self.scans if spans > 1 else self.scans[-1:]:
                launch(kernel, memory, layout.batch, *layout.walk, span, spans=spans)
        return finals, sums

    def _spans(self, layout: RowOrder, device: torch.device) -> int:
        """Cutting time costs a second reading of the inputs, so it waits until the chip would be mostly idle."""
        spare = 8 * processors(device) // (layout.batch * self.scans[-1].strips)
        spans = min(spare, layout.steps // (4 * scan.TILE), scan.MAX_SPANS)
        return spans if spans > 2 else 1

    def _new_sums(self, memory: Memory, rows: int, wanted: bool) -> Tensor | None:
        if not wanted:
            return None
        memory[SUMS] = memory.new(rows, self.schedule.vector_floats).zero_()
        return memory[SUMS]
