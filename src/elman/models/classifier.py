"""A class for a whole sequence, from the mean and the max of a backbone's outputs over time."""

from __future__ import annotations

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import embedding, embedding_bag

from elman.data.features import EncodedExamples
from elman.models.arrays import to_tensor
from elman.models.config import BackboneConfig, Core
from elman.models.encoder import Encoder
from elman.nn.dropout import Dropout


class Classifier(nn.Module):
    """Embeds `pieces` different pieces of text at `width`, or with none, reads rows of `width` numbers."""

    def __init__(self, cell: Core, pieces: int, width: int, classes: int, shape: BackboneConfig) -> None:
        super().__init__()
        self.pieces = nn.Embedding(pieces, width) if pieces else None
        if self.pieces is not None:
            nn.init.normal_(self.pieces.weight, std=0.02)  # so that a piece means only what it has learned
        self.width = width
        self.backbone = Encoder(cell, width, shape)
        self.dropout = Dropout(shape.dropout)
        self.head = nn.Linear(2 * self.backbone.output_size, classes)

    def inputs(self, steps: EncodedExamples) -> Tensor:
        """[B, T, D]."""
        x = to_tensor(steps.sequences.padded(), self)
        if self.pieces is None or steps.bags is None:
            return x
        bags = steps.bags
        sums = embedding_bag(
            to_tensor(bags.values, self), self.pieces.weight, to_tensor(bags.starts, self), mode="sum"
        )
        return self.dropout(embedding(x, sums / to_tensor(np.sqrt(bags.lengths, dtype="f4"), self)[:, None]))

    def forward(self, x: Tensor, steps: EncodedExamples) -> Tensor:
        """Logits [B, classes] for the `inputs` of these steps."""
        lengths = to_tensor(steps.sequences.lengths, self)
        return self.head(self.dropout(pooled(self.backbone(x, lengths), lengths)))


def pooled(y: Tensor, lengths: Tensor) -> Tensor:
    """[B, 2H]: the mean and then the max of [B, T, H], which is zero past each row's length."""
    padding = torch.arange(y.shape[1], device=y.device) >= lengths[:, None]
    largest = y.masked_fill(padding[..., None], -torch.inf).max(1).values
    return torch.cat([y.sum(1) / lengths[:, None], largest], -1)
