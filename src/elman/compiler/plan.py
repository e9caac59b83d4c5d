"""What a plan is made of: places in memory, and the stages that read and write them."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal, NamedTuple

from elman.compiler.graph import Graph
from elman.compiler.shapes import Shape

LINE = 16  # floats in a cache line
CHECKPOINT_STEPS = 16  # between the copies of a matrix state that the forward pass keeps

# Each space is a table with one row of floats...
Space = Literal[
    "step",  # ...for each sequence, overwritten at every step
    "chunk",  # ...for each step of each sequence in the stretch of time being worked on
    "tape",  # ...for each step of each sequence, kept for the backward pass
    "local",  # ...for each thread, used by one row at a time
    "replay",  # ...for each step since a checkpoint, for each thread: one block of the matrix states before it
    "next",  # the row of "replay" that is one step later
]


def padded(width: int, lanes: int) -> int:
    """The floats that a value takes up: whole vectors, and one for a scalar."""
    return max(-(-width // lanes), 1) * lanes


def row_pitch(floats: int) -> int:
    """An odd number of cache lines a row keeps the rows of one column out of each other's cache sets."""
    return (-(-floats // LINE) | 1) * LINE if floats else 0


@dataclass(eq=False)
class Slot:
    """A range of columns in one space. It is followed by padding, up to a whole vector."""

    width: int
    space: Space = "step"
    offset: int = 0


@dataclass(frozen=True)
class Matrix:
    """Weights that multiply the same value, stacked so that one matmul serves them all."""

    names: tuple[str, ...]
    heights: tuple[int, ...]  # each weight's output width
    width: int  # the width of their argument


@dataclass(frozen=True)
class Map:
    """One fused element-wise pass over values that are `width` wide."""

    width: int
    loads: dict[int, Slot]  # nodes that are read; the others are computed from these and the vectors
    stores: tuple[tuple[int, Slot], ...]  # a reduction node here is reduced over the pass
    sums: tuple[tuple[int, str], ...] = ()  # nodes to add to the named vector's gradient

    @property
    def roots(self) -> list[int]:
        return [at for at, _ in (*self.stores, *self.sums)]

    def weights(self, graph: Graph) -> list[str]:
        used = (graph.nodes[at] for at in sorted(graph.sources(self.roots, self.loads)))
        return [node.name for node in used if node.op == "weight"]


class Access(NamedTuple):
    """Where each element of a loop nest lies: at `offset`, plus each of its indices times a stride."""

    memory: Slot | str  # a name is a weight to read, or the sum of its gradient to add to
    offset: int
    strides: tuple[int, ...]
    block_stride: int = 0  # in a `Blocks` phase


class Store(NamedTuple):
    node: int
    target: Access
    reduction: str | None = None  # "sum" or "max", over the axes along which the target's stride is zero


@dataclass(frozen=True)
class Nest:
    """One fused element-wise pass over values of any shape. The last axis is the one that is vectorised."""

    shape: Shape
    loads: dict[int, Access]  # nodes that are read; the others are computed from these
    stores: tuple[Store, ...]
    descending: bool = False  # whether the first of several axes is taken from its end

    @property
    def accesses(self) -> list[Access]:
        return [*self.loads.values(), *(store.target for store in self.stores)]


@dataclass(frozen=True)
class Nests:
    """Loop nests that run one after another on each row, so that what passes between them stays in cache."""

    nests: tuple[Nest, ...]

    def weights(self, graph: Graph) -> list[str]:
        loads = (access for nest in self.nests for access in nest.loads.values())
        return [access.memory for access in loads if isinstance(access.memory, str)]

    @property
    def sums(self) -> list[tuple[int, str]]:
        stores = (store for nest in self.nests for store in nest.stores)
        return [(store.node, store.target.memory) for store in stores if isinstance(store.target.memory, str)]


@dataclass(frozen=True)
class Matmul:
    """`narrow @ matrix.T` into `stacked`, which lie side by side; or, transposed, `stacked @ matrix` into `narrow`."""

    matrix: Matrix
    narrow: Slot
    stacked: tuple[Slot, ...]
    transposed: bool
    repeats: int = 1  # the operand and the result each hold this many padded vectors


@dataclass(frozen=True)
class Outer:
    """Adds `stacked.T @ narrow` to the matrix's gradient."""

    matrix: Matrix
    narrow: Slot
    stacked: tuple[Slot, ...]
    repeats: int = 1


Stage = Map | Nests | Matmul | Outer


@dataclass(frozen=True)
class Bulk:
    """Stages that run on all the rows of a chunk at once."""

    stages: tuple[Stage, ...]


@dataclass(frozen=True)
class Steps:
    """Stages that run once a step, on all the sequences."""

    stages: tuple[Stage, ...]


class Checkpoint(NamedTuple):
    slot: Slot  # a block is copied from here in the forward pass, and to here in the backward pass
    offset: int  # of the state in a checkpoint
    floats: int  # in a block


@dataclass(frozen=True)
class Blocks:
    """A recurrence of matrix states that has no matmul, and so falls into independent blocks, such as heads.

    One block of one sequence runs through all the steps of a chunk, with its state in the L1 cache. The forward pass
    keeps checkpoints. From each, the backward pass computes the next few states again with `replay`.
    """

    count: int
    step: Nests
    replay: Nests
    checkpoints: tuple[Checkpoint, ...]

    @property
    def stages(self) -> tuple[Stage, ...]:
        return self.replay, self.step


Phase = Bulk | Steps | Blocks


@dataclass(frozen=True)
class Plan:
    """One pass over time. For each chunk of steps: read the inputs, run the phases, and write the outputs."""

    graph: Graph
    lanes: int
    backward: bool  # whether time runs from the last step to the first
    inputs: dict[str, Slot]
    carried: dict[str, Slot]  # the states between steps
    outputs: dict[str, Slot]
    phases: tuple[Phase, ...]  # for a vector step: Bulk, Steps, Bulk
    tape: dict[int, Slot]  # the forward nodes that the backward pass reads
    row_floats: dict[Space, int]
    checkpoint_floats: int = 0

    @property
    def stages(self) -> tuple[Stage, ...]:
        return tuple(stage for phase in self.phases for stage in phase.stages)

    def tape_floats(self, rows: int, batch: int, steps: int) -> int:
        """The checkpoints of each sequence, followed by a row for each step of each."""
        checkpoints = batch * ((steps + CHECKPOINT_STEPS - 1) // CHECKPOINT_STEPS)
        return checkpoints * self.checkpoint_floats + rows * self.row_floats["tape"]
