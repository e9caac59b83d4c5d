"""A model from rows of numbers to rows of numbers."""

from __future__ import annotations

import torch
from torch import Tensor, nn

from elman.models.backbone import State, build_backbone
from elman.models.config import BackboneConfig, Core
from elman.nn.dropout import Dropout


class SeriesModel(nn.Module):
    """A linear layer with a ReLU, a backbone and a linear head. The first is as wide as the cell, so any cell fits."""

    def __init__(self, cell: Core, input_size: int, output_size: int, shape: BackboneConfig) -> None:
        super().__init__()
        self.entry = nn.Linear(input_size, shape.hidden)
        self.backbone = build_backbone(cell, shape.hidden, shape)
        self.dropout = Dropout(shape.dropout)
        self.head = nn.Linear(self.backbone.output_size, output_size)

    def forward(
        self, x: Tensor, state: State | None = None, resets: Tensor | None = None, first: int = 0
    ) -> tuple[Tensor, State]:
        """The outputs [B, T - first, O] from step `first` on."""
        y, state = self.backbone(self.entry(x).relu(), state, resets=resets)
        return self.head(self.dropout(y[:, first:])).float(), state

    def tensor(self, array: object) -> Tensor:
        return torch.as_tensor(array, device=self.head.weight.device)
