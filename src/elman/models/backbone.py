"""The part of a model that carries the past. Tasks, decoders and probes know only `Backbone`."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, Protocol

from torch import Tensor

from elman.compiler.trace import Cell
from elman.errors import CellError
from elman.models.config import BackboneConfig, BaselineBackbone, Core
from elman.models.feedforward import Feedforward
from elman.models.residual import as_layer
from elman.models.transformer import Transformer
from elman.models.windowed import State as State
from elman.models.windowed import Windowed
from elman.nn import Recurrent
from elman.runtime.architectures import Design

_MODULES: dict[str, Callable[[Any, float], Windowed]] = {
    "transformer": Transformer,
    "feedforward": Feedforward,
}


class Backbone(Protocol):
    """Maps inputs [B, T, D] to outputs [B, T, output_size]. The state is whatever the next call needs.

    Each tensor of a state is [layers, B, ...]. One may hold whole numbers, or widen from call to call.
    """

    @property
    def output_size(self) -> int: ...

    @property
    def state_sizes(self) -> dict[str, int]:
        """The sizes of the states whose initial value a caller may set. A baseline backbone has none."""

    def __call__(
        self,
        x: Tensor,
        state: State | None = None,
        lengths: Tensor | None = None,
        resets: Tensor | None = None,
    ) -> tuple[Tensor, State]: ...


def build_backbone(cell: Core, input_size: int, shape: BackboneConfig) -> Backbone:
    if isinstance(cell, BaselineBackbone):
        return build_baseline(cell.design(input_size, shape), shape.dropout)
    return build_recurrent(as_layer(cell, input_size, shape.hidden), input_size, shape)


def build_recurrent(cell: Cell, input_size: int, shape: BackboneConfig) -> Recurrent:
    """Layers of the cell as it is, with those of the config's dropouts that they have a place for."""
    between = shape.dropout if shape.layers > 1 else 0.0
    weight_drop = shape.weight_drop if any(cell.sized(input_size, shape.hidden).recurrent_weights()) else 0.0
    return Recurrent(cell, input_size, shape.hidden, shape.layers, dropout=between, weight_drop=weight_drop)


def build_baseline(design: Design, dropout: float = 0.0) -> Windowed:
    return _MODULES[design.kind](design, dropout)


def count_weights(cell: Core, input_size: int, shape: BackboneConfig) -> int:
    """The weights of a backbone, without building it."""
    if isinstance(cell, BaselineBackbone):
        return cell.design(input_size, shape).parameter_count
    count = 0
    for _ in range(shape.layers):
        graph = as_layer(cell, input_size, shape.hidden).sized(input_size, shape.hidden)
        count += sum(math.prod(dims) for dims in graph.shapes.values())
        input_size = graph.output_widths["y"]
    return count


def accepts(cell: Core, input_size: int, shape: BackboneConfig) -> bool:
    """Whether the cell can have these sizes. One that adds its input to its state or its output needs equal ones."""
    try:
        count_weights(cell, input_size, shape)
    except CellError:
        return False
    return True
