"""The whole time loop in one kernel. A program takes one sequence, so programs never wait for each other.

The states stay in registers. So do the matrices, as far as they fit; the rest stay in the multiprocessor's cache.
"""

from __future__ import annotations

from elman.compiler.plan import Matmul, Slot
from elman.compiler.triton.builder import Code, Kernel, power_of_two
from elman.compiler.triton.schedule import Schedule, matrix_buffer, operands, read, results, written

NUMBERS = ("steps", "first", "sequence_stride", "step_stride")
MAX_WEIGHTS = 80 << 10  # floats
REGISTER_WEIGHTS = 32 << 10  # half of a multiprocessor's registers
WARPS = 8
_STRIP = 64
_AHEAD = 8  # steps loaded early where no matmul hides the wait for memory


def final(buffer: str) -> str:
    """The name of the buffer for a state after the last step."""
    return f"final_{buffer}"


def weight_floats(schedule: Schedule) -> int:
    """The room that the loop's matrices take on a multiprocessor."""
    return sum(
        power_of_two(height) * power_of_two(matmul.matrix.width)
        for matmul in schedule.matmuls
        for height in matmul.matrix.heights
    )


def whole_kernel(schedule: Schedule) -> Kernel:
    """`kernel(*buffers, *NUMBERS)`: step t of sequence b is row `first + b * sequence_stride + t * step_stride`."""
    widest = power_of_two(max(stage.width for stage in schedule.maps))
    strip = None if schedule.matmuls or schedule.reduces(schedule.maps) else min(widest, _STRIP)
    code, ahead = Code(schedule, strip, tiled=False), 1 if strip is None else _AHEAD
    code.line("sequence = tl.program_id(0).to(tl.int64)")
    code.line("start = first + sequence * sequence_stride")
    loop = _Loop(code)

    def fetch(step: str) -> dict[Slot, str]:
        row, there = code.let(f"start + ({step}).to(tl.int64) * step_stride"), code.let(f"{step} < steps")
        return {slot: code.let(code.load(slot, row, there)) for slot in loop.given}

    current = [fetch(f"steps * 0 + {k}") for k in range(ahead)]
    code.line("t = steps * 0")
    with code.block(f"for _ in range(0, steps, {ahead}):"):
        coming = [fetch(f"t + {ahead + k}") for k in range(ahead)]
        for k, given in enumerate(current):
            loop.step(given, code.let(f"start + (t + {k}).to(tl.int64) * step_stride"), f"(t + {k} < steps)")
        for old, new in zip(current, coming, strict=True):
            for slot in old:
                code.line(f"{old[slot]} = {new[slot]}")
        code.line(f"t += {ahead}")

    for slot, state in loop.states.items():
        code.line(code.store(slot, "sequence", None, state, final(schedule.places[slot].buffer)))
    for name, total in loop.sums.items():
        pointers, inside = code.sums(name, "sequence")
        code.line(f"tl.store({pointers}, {total}, {inside})")
    floats = max(weight_floats(schedule) // 32, strip or widest // 4)
    return code.finish(NUMBERS, min(power_of_two(-(-floats // 32)), WARPS))


class _Loop:
    def __init__(self, code: Code) -> None:
        self.code, self.schedule = code, code.schedule
        schedule, carried = code.schedule, code.schedule.plan.carried.values()
        own = written(schedule.loop)
        self.given = [
            slot for slot in dict.fromkeys([schedule.real, *read(schedule.loop)]) if slot not in own
        ]
        self.leaving = schedule.leaving(schedule.loop).difference(carried)
        self.states = {slot: code.let(code.load(slot, "sequence", None)) for slot in carried}
        self.sums = {name: code.let(code.zeros(s.width)) for s in schedule.maps for _, name in s.sums}
        self.room = REGISTER_WEIGHTS

    def step(self, given: dict[Slot, str], row: str, there: str) -> None:
        code, held = self.code, given | self.states
        real = code.let(f"{given[self.schedule.real]} != 0.0")
        values: dict[int, str] = {}
        for launch in self.schedule.loop:
            if isinstance(launch, Matmul):
                self._multiply(launch, held)
            for stage in launch if isinstance(launch, tuple) else ():
                code.run(stage, held, values)
                for at, name in stage.sums:
                    code.line(f"{self.sums[name]} += tl.where({real}, {values[at]}, 0.0)")
        for slot, value in held.items():
            if slot in self.leaving:
                code.line(code.store(slot, row, there, f"tl.where({real}, {value}, 0.0)"))
        # All at once, since one state's next value may be another's last.
        new = [code.let(f"tl.where({real}, {held[slot]}, {state})") for slot, state in self.states.items()]
        for state, value in zip(self.states.values(), new, strict=True):
            code.line(f"{state} = {value}")

    def _multiply(self, matmul: Matmul, held: dict[Slot, str]) -> None:
        """The matrix is [operands, results]."""
        code, number = self.code, self.schedule.matmuls.index(matmul)
        stride, top = sum(slot.width for slot in results(matmul)), 0
        terms: dict[Slot, list[str]] = {slot: [] for slot in results(matmul)}
        for operand in operands(matmul):
            column = code.let(f"tl.where({code.inside(operand.width)}, {held[operand]}, 0.0)[:, None]")
            left = 0
            for result in terms:
                start = f"{code.buffer(matrix_buffer(number))} + {top * stride + left:d}"
                tile = f"{self._weights(start, stride, operand.width, result.width)} * {column}"
                terms[result].append(code.let(f"tl.sum({tile}, 0)"))
                left += result.width
            top += operand.width
        held.update({result: code.let(" + ".join(parts)) for result, parts in terms.items()})

    def _weights(self, start: str, stride: int, height: int, width: int) -> str:
        """A tile of a matrix, loaded once if there are registers left for it, and else at every step."""
        code, lanes = self.code, (power_of_two(height), power_of_two(width))
        rows, columns = (
            code.once(f"tl.arange(0, {lanes[0]})[:, None]"),
            code.once(f"tl.arange(0, {lanes[1]})[None, :]"),
        )
        mask = "" if lanes == (height, width) else f", ({rows} < {height:d}) & ({columns} < {width:d}), 0.0"
        # Told that the rows are not aligned, Triton gives each thread one result. Given four, a thread would
        # repeat its neighbours' element-wise work, which was measured to take four times as long.
        pointers = f"tl.multiple_of({start} + {rows} * {stride:d} + {columns}, [4, 4])"
        load = f"tl.load({pointers}{mask}, eviction_policy='evict_last')"
        if lanes[0] * lanes[1] > self.room:
            return code.let(load)
        self.room -= lanes[0] * lanes[1]
        return code.once(load)
