"""The part of a model that carries the past. Tasks, decoders and probes know only `Backbone`."""

from __future__ import annotations

import math
from typing import Protocol

from torch import Tensor

from elman.graph.sizing import size
from elman.graph.trace import Cell
from elman.models.shape import Shape
from elman.nn import Recurrent

State = dict[str, Tensor]


class Backbone(Protocol):
    """Maps inputs [B, T, D] to outputs [B, T, output_size]. The state is whatever the next call needs."""

    @property
    def output_size(self) -> int: ...

    def __call__(
        self, x: Tensor, state: State | None = None, lengths: Tensor | None = None
    ) -> tuple[Tensor, State]: ...


def build_backbone(cell: Cell, input_size: int, shape: Shape) -> Backbone:
    between = shape.dropout if shape.layers > 1 else 0.0
    weight_drop = shape.weight_drop if any(cell.graph.recurrent_weights()) else 0.0
    return Recurrent(cell, input_size, shape.hidden, shape.layers, dropout=between, weight_drop=weight_drop)


def count_weights(cell: Cell, input_size: int, shape: Shape) -> int:
    """The weights of a backbone, without building it."""
    count = 0
    for _ in range(shape.layers):
        graph = size(cell.graph, input_size, shape.hidden)
        count += sum(math.prod(sides) for sides in graph.shapes.values())
        input_size = graph.output_widths["y"]
    return count
