"""A time loop that has matmuls, as the launches that make up each step."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from elman.compiler.plan import Matmul
from elman.compiler.triton import dots
from elman.compiler.triton.builder import Code, Kernel, power_of_two
from elman.compiler.triton.maps import STEP_TILE, map_kernel, matmul_kernel
from elman.compiler.triton.schedule import Fused, Schedule, operands, read, results, written

# Moves a segment of steps between a pass's buffers and time-major ones, in one launch for them all.

_STRIP = 512


def outer(buffer: str) -> str:
    """The name of the buffer that has all the steps."""
    return f"outer_{buffer}"


def copy_kernel(schedule: Schedule, buffers: Sequence[str], inward: bool) -> Kernel:
    """`kernel(*buffers, first, sequence_stride, step_stride)`, on a grid of sequences, strips and steps."""
    widest = max(schedule.widths[name] for name in buffers)
    code = Code(schedule, min(power_of_two(widest), _STRIP), tiled=False)
    code.line("sequence, step = tl.program_id(0).to(tl.int64), tl.program_id(2).to(tl.int64)")
    near = code.let("step * tl.num_programs(0) + sequence")
    far = code.let("first + sequence * sequence_stride + step * step_stride")
    stores = []
    for name in buffers:
        width = schedule.widths[name]
        ends = [
            f"{code.buffer(buffer)} + {row} * {width:d} + {code.columns(width)}"
            for buffer, row in ((outer(name), far), (name, near))
        ]
        source, target = ends if inward else reversed(ends)
        value = code.let(f"tl.load({source}, {code.inside(width)})")
        stores.append(f"tl.store({target}, {value}, {code.inside(width)})")
    for store in stores:
        code.line(store)
    return code.finish(("first", "sequence_stride", "step_stride"), 4)


Tile = tuple[int, int]  # rows and columns
TILE = (16, 16)  # on an H100, a batch that needs taller tiles is as fast through cuBLAS
MAX_TRAFFIC = 8 << 20  # floats that a matmul's programs may read between them


class Steps:
    """With a tile, each matmul is part of the kernel after it. Without, it is left to the caller."""

    def __init__(self, schedule: Schedule, precision: str, tile: Tile | None) -> None:
        self.schedule, self.precision, self.tile = schedule, precision, tile
        mapped = written([tuple(schedule.maps)])
        # The buffers whose 16-bit copies the kernels write, to save the caller a launch for converting them.
        self.copied = schedule.buffers(
            slot
            for matmul in schedule.matmuls
            for slot in operands(matmul)
            if tile is None and "float16" in precision and mapped.issuperset(operands(matmul))
        )
        (_, head), *middle, (matmuls, tail) = _units(schedule)
        body = [launch for before, maps in middle for launch in self._launches(before, maps)]
        self._start = self._launches((), head)
        self._turn = body + self._launches(matmuls, tail, head)
        self._end = body + self._launches(matmuls, tail)

    def launches(self, steps: int) -> Iterator[tuple[int, Matmul | Kernel]]:
        """Each launch, after the number of the step that it begins in."""
        yield from ((0, launch) for launch in self._start)
        for step in range(steps):
            yield from ((step, launch) for launch in (self._turn if step < steps - 1 else self._end))

    def _launches(self, matmuls: tuple[Matmul, ...], *steps: Fused) -> list[Matmul | Kernel]:
        if self.tile and matmuls:
            return [matmul_kernel(self.schedule, matmuls, steps, self.tile, self.precision)]
        return [*matmuls, map_kernel(self.schedule, steps, STEP_TILE, self.copied)]


def choose_tile(schedule: Schedule, precision: str, batch: int, processors: int) -> Tile | None:
    """Small tiles save a launch for each matmul, but read the same operands many times over."""
    if precision == "ieee" or schedule.reduces(schedule.maps):
        return None
    for matmuls, _ in _units(schedule):
        if written(matmuls).intersection(read(matmuls)):
            return None
    if any(len(results(matmul)) > dots.MAX_RESULTS for matmul in schedule.matmuls):
        return None
    widest = max(slot.width for matmul in schedule.matmuls for slot in results(matmul))
    rows, columns = TILE
    programs = -(-batch // rows) * -(-widest // columns)
    each = max(
        (rows + columns * len(results(matmul))) * sum(slot.width for slot in operands(matmul))
        for matmul in schedule.matmuls
    )
    return TILE if programs <= processors and programs * each <= MAX_TRAFFIC else None


def _units(schedule: Schedule) -> Iterator[tuple[tuple[Matmul, ...], Fused]]:
    """Each run of maps, with the matmuls just before it. The loop starts and ends with maps."""
    matmuls: list[Matmul] = []
    for launch in schedule.loop:
        if isinstance(launch, Matmul):
            matmuls.append(launch)
        elif isinstance(launch, tuple):
            yield tuple(matmuls), launch
            matmuls.clear()
