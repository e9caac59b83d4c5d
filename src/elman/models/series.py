"""A model from rows of numbers to rows of numbers."""

from __future__ import annotations

import torch
from torch import Tensor, nn

from elman.bundle.stack import LinearLayer, RecurrentLayer
from elman.graph.trace import Cell
from elman.models.backbone import State, build_backbone
from elman.models.dropout import Dropout
from elman.models.shape import Shape
from elman.nn import Recurrent
from elman.nn.saving import to_layers


class SeriesModel(nn.Module):
    """A rectified linear layer as wide as the cell, so that any cell fits; a backbone; a linear head."""

    def __init__(self, cell: Cell, input_size: int, output_size: int, shape: Shape) -> None:
        super().__init__()
        self.entry = nn.Linear(input_size, shape.hidden)
        backbone = build_backbone(cell, shape.hidden, shape)
        assert isinstance(backbone, Recurrent)
        self.backbone = backbone
        self.dropout = Dropout(shape.dropout)
        self.head = nn.Linear(backbone.output_size, output_size)

    def forward(
        self, x: Tensor, state: State | None = None, resets: Tensor | None = None, first: int = 0
    ) -> tuple[Tensor, State]:
        """The outputs [B, T - first, O] from step `first` on."""
        y, state = self.backbone(self.entry(x).relu(), state, resets=resets)
        return self.head(self.dropout(y[:, first:])).float(), state

    def tensor(self, array: object) -> Tensor:
        return torch.as_tensor(array, device=self.head.weight.device)

    def to_layers(self) -> tuple[LinearLayer, *tuple[RecurrentLayer, ...], LinearLayer]:
        return _linear(self.entry, "relu"), *to_layers(self.backbone), _linear(self.head, None)


def _linear(layer: nn.Linear, activation: str | None) -> LinearLayer:
    weight, bias = (
        part.detach().to("cpu", torch.float32, copy=True).numpy() for part in (layer.weight, layer.bias)
    )
    return LinearLayer(weight, bias, activation)
