"""A trained network as plain data: what is saved, streamed and exported."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from elman.graph.nodes import Graph
from elman.graph.sizing import size
from elman.graph.trace import Cell

Array = NDArray[np.float32]


@dataclass(frozen=True, eq=False)
class Direction:
    """One cell with its weights, run over time forwards or in reverse."""

    cell: Cell
    input_size: int
    hidden_size: int
    weights: dict[str, Array]  # named and shaped as `graph.shapes` says
    reverse: bool = False

    @cached_property
    def graph(self) -> Graph:
        return size(self.cell.graph, self.input_size, self.hidden_size)


@dataclass(frozen=True, eq=False)
class RecurrentLayer:
    """One or two directions over the same input, with their outputs side by side."""

    directions: tuple[Direction, ...]


@dataclass(frozen=True, eq=False)
class LinearLayer:
    weight: Array  # [out, in]
    bias: Array  # [out]


@dataclass(frozen=True, eq=False)
class Scaler:
    """Maps a row to `(row - mean) / scale`."""

    mean: Array
    scale: Array


@dataclass(frozen=True, eq=False)
class Stack:
    """At every step: an embedding or a scaler (or neither), then the layers in order, then an optional softmax."""

    layers: tuple[RecurrentLayer | LinearLayer, ...]
    embedding: Array | None = None  # [V, D]; with one, the inputs are token numbers
    scaler: Scaler | None = None
    log_softmax: bool = False
