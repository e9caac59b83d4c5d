"""The buffers of one pass."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from elman.compiler.plan import Slot
from elman.compiler.triton.schedule import Schedule


class RowOrder(NamedTuple):
    """How the rows of a buffer map to sequences and steps, and which way the pass goes."""

    batch: int
    steps: int
    time_major: bool
    descending: bool

    @property
    def rows(self) -> int:
        return self.batch * self.steps

    @property
    def strides(self) -> tuple[int, int]:
        """The rows from one sequence to the next, and from one step to the next."""
        return (1, self.batch) if self.time_major else (self.steps, 1)

    @property
    def walk(self) -> tuple[int, int, int, int]:
        """The steps, the row that the first sequence starts at, and the strides in the pass's direction."""
        across, along = self.strides
        first = (self.steps - 1) * along if self.descending else 0
        return self.steps, first, across, -along if self.descending else along


class Results(NamedTuple):
    outputs: dict[str, Tensor]
    finals: dict[str, Tensor]
    gradients: dict[str, Tensor]  # of the weights


class Memory(dict[str, Tensor]):
    """Buffers by name. One that was not bound is allocated when it is first used."""

    def __init__(self, schedule: Schedule, layout: RowOrder, device: torch.device) -> None:
        self.schedule, self.layout, self.device = schedule, layout, device

    def __missing__(self, name: str) -> Tensor:
        rows = self.layout.rows if name in self.schedule.timed else self.layout.batch
        self[name] = self.new(rows, self.schedule.widths[name])
        return self[name]

    def new(self, *shape: int) -> Tensor:
        return torch.empty(shape, dtype=torch.float32, device=self.device)

    def bind(self, slot: Slot, rows: Tensor) -> None:
        self[self.schedule.places[slot].buffer] = rows

    def columns(self, slots: Sequence[Slot]) -> Tensor:
        """Slots that lie side by side, as a view."""
        buffer, first = self.schedule.places[slots[0]]
        width = sum(max(slot.width, 1) for slot in slots)
        return self[buffer] if width == self.schedule.widths[buffer] else self[buffer].narrow(1, first, width)
