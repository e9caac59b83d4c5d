"""Reads whole sequences in both directions."""

from __future__ import annotations

from torch import Tensor, nn

from elman.bundle.stack import Layer
from elman.models.arrays import to_linear
from elman.models.backbone import accepts, build_rival, to_layers
from elman.models.dropout import Dropout
from elman.models.rivals import Core, Rival
from elman.models.shape import Shape
from elman.nn import Recurrent


class Encoder(nn.Module):
    """Maps [B, T, D] to [B, T, output_size].

    A cell gives each step's forward output, then its reverse one. A rival looks both ways at once.
    """

    def __init__(self, cell: Core, input_size: int, shape: Shape) -> None:
        super().__init__()
        self.layers = nn.ModuleList()
        self.dropout = Dropout(shape.dropout)
        if isinstance(cell, Rival):
            self.layers.append(build_rival(cell.design(input_size, shape, bidirectional=True), shape.dropout))
            self.output_size = shape.hidden
            return
        for _ in range(shape.layers):
            if not accepts(
                cell, input_size, Shape(shape.hidden, 1)
            ):  # it needs an input as wide as its state
                self.layers.append(nn.Linear(input_size, shape.hidden))
                input_size = shape.hidden
            layer = Recurrent(cell, input_size, shape.hidden, bidirectional=True)
            self.layers.append(layer)
            input_size = layer.output_size
        self.output_size = input_size

    def forward(self, x: Tensor, lengths: Tensor) -> Tensor:
        for layer in self.layers:
            if isinstance(layer, nn.Linear):
                x = layer(x)
            else:
                x = layer(x, lengths=lengths)[0]
                x = x if layer is self.layers[-1] else self.dropout(x)
        return x

    def to_layers(self) -> tuple[Layer, ...]:
        return tuple(
            to_linear(layer) if isinstance(layer, nn.Linear) else to_layers(layer)[0] for layer in self.layers
        )
