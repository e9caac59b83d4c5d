"""The agreement between Python and a compiled pass: its arguments, and where things lie in its buffers."""

from __future__ import annotations

from collections.abc import Iterable
from enum import IntEnum, IntFlag, auto
from itertools import accumulate
from typing import TypeVar

from elman.compiler.llvm.nests import lane_floats
from elman.compiler.llvm.packing import UNROLL, outer_floats, packed_floats
from elman.compiler.plan import CHECKPOINT_STEPS, LINE, Map, Matmul, Matrix, Nests, Outer, Plan, padded

K = TypeVar("K")


class Work(IntFlag):
    """What one call does, in this order."""

    PACK = 1  # copy the weights into the packed buffer
    CLEAR = 2  # zero the sums of the weights' gradients
    RUN = 4
    COLLECT = 8  # write those sums out
    ALL = 15


class Arg(IntEnum):
    """A compiled pass takes one array of 64-bit integers, which starts with these."""

    JOB = 0
    FIRST = auto()  # the steps to run
    LAST = auto()
    TAPE = auto()
    BATCH = auto()
    LENGTHS = auto()  # int64 [B], longest first
    ORDER = auto()  # int64 [B]: the caller's row for each of those
    TIMES = auto()  # int64 [T]: the caller's index for each time
    REVERSE = auto()
    GROUPS = auto()  # group g holds every GROUPS-th sequence from the g-th, and runs start to finish alone
    TEAM = auto()  # whether all threads work on each group together, rather than on a group each
    GROUP_ROWS = auto()  # the most sequences in a group
    CHUNK_STEPS = auto()
    PACKED = auto()
    SCRATCH = auto()
    SUMS = auto()
    PARTS = auto()  # into which the work is cut: one a thread, or all for a thread that runs alone
    THREAD = auto()  # addresses of the thread pool's functions, or zero on one thread
    THREADS = auto()
    BARRIER = auto()
    MATMUL = auto()  # addresses of the matrix routines
    OUTER = auto()
    PACK = auto()


# An input or output is four arguments: an address, the strides of a row and of a step, and a table.
# With a table, the address is of int64 row numbers, and the rows of the table are the values.
PORT = 4


def _offsets(sizes: dict[K, int], start: int = 0) -> tuple[dict[K, int], int]:
    """Where each part starts when they lie end to end, and where the last one ends."""
    ends = list(accumulate(sizes.values(), initial=start))
    return dict(zip(sizes, ends, strict=False)), ends[-1]


def _lines(floats: int) -> int:
    return padded(floats, LINE)


class Offsets:
    """Offsets, in floats, that follow from a plan."""

    def __init__(self, plan: Plan) -> None:
        self.plan, lanes = plan, plan.lanes
        graph = plan.graph
        maps = [stage for stage in plan.stages if isinstance(stage, Map | Nests)]
        matmuls = [stage for stage in plan.stages if isinstance(stage, Matmul)]
        outers = [stage.matrix for stage in plan.stages if isinstance(stage, Outer)]

        widths = graph.widths("weight")
        vectors = {name: _lines(widths[name]) for stage in maps for name in stage.weights(graph)}
        self.vectors, end = _offsets(vectors)
        sizes = {stage: _lines(packed_floats(*self.extent(stage), lanes)) for stage in matmuls}
        self.matrices, self.packed_floats = _offsets(sizes, end + LINE)  # a load may read past a vector

        summed = {name: _lines(widths[name]) for stage in maps for _, name in stage.sums}
        self.vector_sums, end = _offsets(summed)
        nests = [nest for stage in maps if isinstance(stage, Nests) for nest in stage.nests]
        own = {
            "outer": _lines(outer_floats(lanes)) if outers else 0,
            "lanes": _lines(max((lane_floats(nest, lanes) for nest in nests), default=0)),
            "local": plan.row_floats["local"],
            "replay": plan.row_floats["replay"] * (CHECKPOINT_STEPS + 1),
            "overrun": LINE,
        }
        self.thread_spaces, self.thread_floats = _offsets(own, end)  # each thread has these, after its sums
        sums = {matrix: self.height(matrix) * padded(matrix.width, lanes) for matrix in outers}
        self.matrix_sums, self.worker_floats = _offsets(sums)  # and each worker, a thread or the team, these

        self.weights = [*self.vectors, *self._names(stage.matrix for stage in matmuls)]
        self.gradients = [*summed, *self._names(outers)]
        fields = {("input", name): PORT for name in plan.inputs}
        fields |= {("output", name): PORT for name in plan.outputs}
        fields |= {(kind, name): 1 for kind in ("initial", "final") for name in plan.carried}
        fields |= {("weight", name): 1 for name in self.weights}
        fields |= {("gradient", name): 1 for name in self.gradients}
        self.fields, self.argument_count = _offsets(fields, len(Arg))

    def height(self, matrix: Matrix) -> int:
        return sum(padded(height, self.plan.lanes) for height in matrix.heights)

    def extent(self, stage: Matmul) -> tuple[int, int]:
        """The depth of a matmul, and the panels of its result."""
        lanes, matrix = self.plan.lanes, stage.matrix
        if stage.transposed:
            return self.height(matrix), padded(matrix.width, lanes) // lanes
        return padded(matrix.width, UNROLL), self.height(matrix) // lanes

    def scratch_row_floats(self) -> tuple[int, int]:
        """A worker's scratch is these two, times the rows of a group and of a chunk."""
        return self.plan.row_floats["step"], self.plan.row_floats["chunk"]

    @staticmethod
    def _names(matrices: Iterable[Matrix]) -> list[str]:
        return [name for matrix in matrices for name in matrix.names]
