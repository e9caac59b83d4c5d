"""Kernels that run maps on a tile of rows: all steps' rows outside the loop, or one step's inside it.

Each is `kernel(*buffers, rows, first, stride)`, for `rows` rows from row `first`. The next step's lie `stride` on.
Padding rows get zeros, and keep their states.
"""

from __future__ import annotations

from collections.abc import Collection, Sequence

from elman.compiler.plan import Matmul, Slot
from elman.compiler.triton import dots
from elman.compiler.triton.builder import Code, Kernel, power_of_two
from elman.compiler.triton.schedule import Fused, Schedule

NUMBERS = ("rows", "first", "stride")
# Values a program. One step has few rows, and ends soonest when they are spread thinly over the whole chip.
STEP_TILE, BULK_TILE = 256, 2048
_STRIP = 256


def low(buffer: str) -> str:
    """The name of a buffer's copy in the matmuls' 16-bit type, with one step's rows."""
    return f"low_{buffer}"


def map_kernel(schedule: Schedule, steps: Sequence[Fused], tile: int, copied: Collection[str] = ()) -> Kernel:
    """`steps[k]` runs k steps on, so that the end of one step and the start of the next can share a launch.

    What goes to a `copied` buffer goes to its 16-bit copy too.
    """
    maps = [stage for fused in steps for stage in fused]
    widest = power_of_two(max(stage.width for stage in maps))
    strip = None if schedule.reduces(maps) else min(widest, _STRIP)
    rows = max(tile // (strip or widest), 1)
    writer = _Tile(schedule, rows, strip, copied)
    writer.run(steps, (), {})
    return writer.code.finish(NUMBERS, min(max(rows * (strip or widest) // 256, 4), 16), rows)


def matmul_kernel(
    schedule: Schedule,
    matmuls: Sequence[Matmul],
    steps: Sequence[Fused],
    tile: tuple[int, int],
    precision: str,
) -> Kernel:
    """The matmuls that come just before `steps[0]`, and then the maps, which must not reduce."""
    writer = _Tile(schedule, *tile, ())
    held: dict[Slot, str] = {}
    for matmul in matmuls:
        held |= dots.multiply(writer.code, matmul, writer.now(0), tile[0], precision)
    writer.run(steps, matmuls, held)
    return writer.code.finish(NUMBERS, dots.WARPS, tile[0], dots.HELPERS)


class _Tile:
    """Every load is at the top of the kernel and every store at its end, so memory is waited for once."""

    def __init__(self, schedule: Schedule, rows: int, strip: int | None, copied: Collection[str]) -> None:
        self.schedule, self.copied = schedule, copied
        self.code = Code(schedule, strip, tiled=True)
        self.program = self.code.once("tl.program_id(0).to(tl.int64)")
        self.row = self.code.once(f"{self.program} * {rows} + tl.arange(0, {rows})[:, None]")
        self.there = self.code.once(f"{self.row} < rows")
        self.code.line(f"there = {self.there}")
        self.stores: list[str] = []

    def now(self, step: int) -> str:
        return self.code.once(f"{self.row} + first + {step} * stride")

    def run(self, steps: Sequence[Fused], matmuls: Sequence[Matmul], held: dict[Slot, str]) -> None:
        for step, fused in enumerate(steps):
            held = self._step(step, fused, held, self.schedule.leaving([*(() if step else matmuls), fused]))
        # A slot may be read and then written, and not by the same threads.
        self.code.line("tl.debug_barrier()")
        for store in self.stores:
            self.code.line(store)

    def _step(self, step: int, fused: Fused, held: dict[Slot, str], leaving: set[Slot]) -> dict[Slot, str]:
        """Returns the states that the maps have changed."""
        code, schedule = self.code, self.schedule

        def row(slot: Slot) -> str:
            return self.now(step) if schedule.places[slot].buffer in schedule.stepwise else self.row

        def load(slot: Slot) -> str:
            return code.once(code.load(slot, row(slot), self.there))

        real, changed, made = code.once(f"{load(schedule.real)} != 0.0"), {}, [] if step else list(held)
        values: dict[int, str] = {}
        for stage in fused:
            held |= {slot: load(slot) for slot in stage.loads.values() if slot not in held}
            code.run(stage, held, values)
            made += [slot for _, slot in stage.stores]
            for at, name in stage.sums:
                pointers, inside = code.sums(name, self.program)
                part = f"tl.sum(tl.where({real}, {values[at]}, 0.0), 0, keep_dims=True)"
                total = code.let(f"{code.once(f'tl.load({pointers}, {inside}, 0.0)')} + {part}")
                self.stores.append(f"tl.store({pointers}, {total}, {inside})")
        for slot in (slot for slot in made if slot in leaving):
            is_state, buffer = slot in schedule.plan.carried.values(), schedule.places[slot].buffer
            value = code.let(f"tl.where({real}, {held[slot]}, {load(slot) if is_state else 0.0})")
            self.stores.append(code.store(slot, row(slot), self.there, value))
            if buffer in self.copied:
                self.stores.append(code.store(slot, self.row, self.there, value, low(buffer)))
            if is_state:
                changed[slot] = value
        return changed
