"""Reads whole sequences in both directions."""

from __future__ import annotations

import numpy as np
import torch
from torch import Tensor, nn

from elman.bundle.stack import Array, LinearLayer, RecurrentLayer
from elman.errors import CellError
from elman.graph.trace import Cell
from elman.models.backbone import count_weights
from elman.models.dropout import Dropout
from elman.models.shape import Shape
from elman.nn import Recurrent
from elman.nn.saving import to_layers


class Encoder(nn.Module):
    """Maps [B, T, D] to [B, T, output_size]: each step's forward output, then its reverse one."""

    def __init__(self, cell: Cell, input_size: int, shape: Shape) -> None:
        super().__init__()
        self.layers = nn.ModuleList()
        self.dropout = Dropout(shape.dropout)
        for _ in range(shape.layers):
            try:
                count_weights(cell, input_size, Shape(shape.hidden, 1))
            except CellError:  # the cell meets its input element-wise, so the two must be as wide
                self.layers.append(nn.Linear(input_size, shape.hidden))
                input_size = shape.hidden
            layer = Recurrent(cell, input_size, shape.hidden, bidirectional=True)
            self.layers.append(layer)
            input_size = layer.output_size
        self.output_size = input_size

    def forward(self, x: Tensor, lengths: Tensor) -> Tensor:
        for layer in self.layers:
            if isinstance(layer, Recurrent):
                x = layer(x, lengths=lengths)[0]
                x = x if layer is self.layers[-1] else self.dropout(x)
            else:
                x = layer(x)
        return x

    def to_layers(self) -> tuple[RecurrentLayer | LinearLayer, ...]:
        return tuple(
            to_linear(layer) if isinstance(layer, nn.Linear) else to_layers(layer)[0] for layer in self.layers
        )


def to_linear(layer: nn.Linear, scale: float = 1.0) -> LinearLayer:
    return LinearLayer(to_array(layer.weight * scale), to_array(layer.bias * scale))


def to_array(tensor: Tensor) -> Array:
    return tensor.detach().to("cpu", torch.float32, copy=True).numpy()


def to_tensor(array: np.ndarray, module: nn.Module) -> Tensor:
    """The array on the module's device, with whole numbers as torch indexes by them."""
    dtype = torch.int64 if array.dtype.kind in "iu" else None
    return torch.as_tensor(array, dtype=dtype, device=next(module.parameters()).device)
