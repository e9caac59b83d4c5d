"""Kernels for the element-wise work between two matrix products."""

from __future__ import annotations

from collections.abc import Collection, Sequence

from elman.kernels.stages import Slot
from elman.kernels.triton.code import Code, Kernel, power_of_two
from elman.kernels.triton.schedule import Fused, Schedule

# Values a program. One step has few rows, and ends soonest when they are spread thinly over the whole chip.
STEP_TILE, BULK_TILE = 256, 2048
_STRIP = 256


def low(buffer: str) -> str:
    """The name of a buffer's copy in the products' 16-bit type, with one step's rows."""
    return f"low_{buffer}"


def map_kernel(schedule: Schedule, steps: Sequence[Fused], tile: int, copied: Collection[str] = ()) -> Kernel:
    """`kernel(*buffers, rows, first, stride)` runs `steps[k]` on `rows` rows from row `first + k * stride`.

    So the end of one step and the start of the next can share a launch. What goes to a `copied` buffer goes to
    its 16-bit copy too. Padding rows get zeros, and keep their states.
    """
    maps = [stage for fused in steps for stage in fused]
    widest = power_of_two(max(stage.width for stage in maps))
    strip = None if schedule.reduces(maps) else min(widest, _STRIP)
    rows = max(tile // (strip or widest), 1)
    code = Code(schedule, strip, tiled=True)
    code.line("program = tl.program_id(0).to(tl.int64)")
    code.line(f"row = program * {rows} + tl.arange(0, {rows})[:, None]")
    code.line("there = row < rows")

    stores: list[str] = []
    states: dict[Slot, str] = {}
    for k, fused in enumerate(steps):
        states = _step(code, fused, code.let(f"row + first + {k} * stride"), states, stores, copied)
    # A slot may be read and then written, and not by the same threads.
    code.line("tl.debug_barrier()")
    for store in stores:
        code.line(store)
    warps = min(max(rows * (strip or widest) // 256, 4), 16)
    return code.finish(("rows", "first", "stride"), warps, rows)


def _step(
    code: Code, fused: Fused, now: str, states: dict[Slot, str], stores: list[str], copied: Collection[str]
) -> dict[Slot, str]:
    """Compute one step's maps, and add their stores to the list. Returns the states that they have changed."""
    schedule = code.schedule

    def row(slot: Slot) -> str:
        return now if schedule.places[slot].buffer in schedule.timed else "row"

    real = code.let(f"{code.load(schedule.real, now, 'there')} != 0.0")
    held, changed, leaving = dict(states), {}, schedule.leaving([fused])
    values: dict[int, str] = {}
    for stage in fused:
        for slot in stage.loads.values():
            if slot not in held:
                held[slot] = code.let(code.load(slot, row(slot), "there"))
        code.run(stage, held, values)
        for at, slot in stage.stores:
            if slot in schedule.plan.carried.values():
                changed[slot] = code.let(f"tl.where({real}, {values[at]}, {code.load(slot, 'row', 'there')})")
                stores.append(code.store(slot, "row", "there", changed[slot]))
            elif slot in leaving:
                value, buffer = code.let(f"tl.where({real}, {values[at]}, 0.0)"), schedule.places[slot].buffer
                stores.append(code.store(slot, row(slot), "there", value))
                if buffer in copied:
                    stores.append(code.store(slot, "row", "there", value, low(buffer)))
        for at, name in stage.sums:
            pointers, inside = code.sums(name, "program")
            part = f"tl.sum(tl.where({real}, {values[at]}, 0.0), 0, keep_dims=True)"
            total = code.let(f"tl.load({pointers}, {inside}, 0.0) + {part}")
            stores.append(f"tl.store({pointers}, {total}, {inside})")
    return changed
