"""What a plan is made of: places in memory, and the stages that read and write them."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

from elman.compiler.graph import Graph

LINE = 16  # floats in a cache line

# Each space is a table with one row of floats...
Space = Literal[
    "step",  # ...for each sequence, overwritten at every step
    "chunk",  # ...for each step of each sequence in the stretch of time being worked on
    "tape",  # ...for each step of each sequence, kept for the backward pass
]


def padded(width: int, lanes: int) -> int:
    """The floats that a value takes up: whole vectors, and one for a scalar."""
    return max(-(-width // lanes), 1) * lanes


@dataclass(eq=False)
class Slot:
    """A range of columns in one space. Columns past `width`, up to a whole vector, hold zeros."""

    width: int
    space: Space = "step"
    offset: int = 0


@dataclass(frozen=True)
class Matrix:
    """Weights that multiply the same value, stacked so that one product serves them all."""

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


@dataclass(frozen=True)
class Matmul:
    """`narrow @ matrix.T` into `stacked`, which lie side by side; or, transposed, `stacked @ matrix` into `narrow`."""

    matrix: Matrix
    narrow: Slot
    stacked: tuple[Slot, ...]
    transposed: bool


@dataclass(frozen=True)
class Outer:
    """Adds `stacked.T @ narrow` to the matrix's gradient."""

    matrix: Matrix
    narrow: Slot
    stacked: tuple[Slot, ...]


Stage = Map | Matmul | Outer


@dataclass(frozen=True)
class Plan:
    """One pass over time. For each chunk of steps: read the inputs, run `before` on all its rows at once,
    run `loop` once a step, run `after` on all its rows, and write the outputs.
    """

    graph: Graph
    lanes: int
    backward: bool  # whether time runs from the last step to the first
    inputs: dict[str, Slot]
    carried: dict[str, Slot]  # the states between steps
    outputs: dict[str, Slot]
    before: tuple[Stage, ...]
    loop: tuple[Stage, ...]
    after: tuple[Stage, ...]
    tape: dict[int, Slot]  # the forward nodes that the backward pass reads
    row_floats: dict[Space, int]

    @property
    def stages(self) -> tuple[Stage, ...]:
        return self.before + self.loop + self.after
