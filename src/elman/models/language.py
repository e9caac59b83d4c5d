"""A model of the next token."""

from __future__ import annotations

import math

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn.functional import cross_entropy

from elman.bundle.stack import LinearLayer, Stack
from elman.errors import CellError
from elman.graph.trace import Cell
from elman.models.backbone import Backbone, State, build_backbone, count_weights
from elman.models.cell_choice import find_cell
from elman.models.dropout import Dropout
from elman.models.shape import Shape
from elman.nn.saving import to_layers

Tokens = NDArray[np.integer]
# Tokens times vocabulary. Larger arrays get fresh pages from the system at every step, which is slow.
_SCORES_AT_ONCE = 1 << 21


class LanguageModel(nn.Module):
    """An embedding, a backbone and a linear head. `counts` [V] says how common each token is."""

    PADDING = -1  # a target that is not scored

    def __init__(self, counts: Tokens, input_size: int, backbone: Backbone, dropout: float) -> None:
        super().__init__()
        self.embedding = nn.Embedding(len(counts), input_size)
        self.backbone = backbone
        self.dropout = Dropout(dropout)
        self.head = nn.Linear(backbone.output_size, len(counts))
        # Starting from the tokens' frequencies spares the state from having to learn them.
        log_counts = torch.tensor(np.log1p(counts))
        self.head.bias.data.copy_(log_counts - log_counts.mean())

    def forward(self, tokens: Tensor, state: State | None = None) -> tuple[Tensor, State]:
        """What the head reads, [B, T, H]."""
        y, state = self.backbone(self.embedding(tokens), state)
        return self.dropout(y), state

    def total_loss(self, inputs: Tokens, targets: Tokens, state: State | None) -> tuple[Tensor, State]:
        """The nats spent on all the targets [B, T], each predicted from the inputs up to its place."""
        y, state = self(self._tensor(inputs), state)
        rows = max(1, _SCORES_AT_ONCE // self.head.out_features)
        parts = zip(y.flatten(0, 1).split(rows), self._tensor(targets).flatten().split(rows), strict=True)
        losses = [
            cross_entropy(self.head(part), wanted, ignore_index=self.PADDING, reduction="sum")
            for part, wanted in parts
        ]
        return torch.stack(losses).sum(), state

    def next_scores(self, token: int, state: State | None) -> tuple[NDArray[np.float32], State]:
        y, state = self(self._tensor(np.array([[token]])), state)
        return _array(self.head(y[0, 0])), state

    def to_stack(self) -> Stack:
        assert isinstance(self.backbone, nn.Module)
        head = LinearLayer(_array(self.head.weight), _array(self.head.bias))
        return Stack((*to_layers(self.backbone), head), _array(self.embedding.weight), log_softmax=True)

    def _tensor(self, tokens: Tokens) -> Tensor:
        return torch.as_tensor(tokens, dtype=torch.int64, device=self.head.weight.device)


class LanguageModels:
    """The models of every shape for one cell and one vocabulary."""

    def __init__(self, cell: str | Cell, counts: Tokens, device: torch.device) -> None:
        self.cell, self.counts, self.device = find_cell(cell), counts, device

    def build(self, shape: Shape) -> LanguageModel:
        width = self._embedding_width(shape)
        backbone = build_backbone(self.cell, width, shape)
        return LanguageModel(self.counts, width, backbone, shape.dropout).to(self.device)

    def weights(self, shape: Shape) -> int:
        """Those that every token passes through, which an embedding's are not."""
        return count_weights(self.cell, self._embedding_width(shape), shape) + shape.hidden * len(self.counts)

    def _embedding_width(self, shape: Shape) -> int:
        """Narrow for a small vocabulary: the first layer pays for every column at every step."""
        try:
            count_weights(self.cell, shape.hidden + 1, shape)
        except CellError:  # the cell meets its input element-wise, so the two must be as wide
            return shape.hidden
        return min(shape.hidden, 16 * max(2, round(math.sqrt(len(self.counts)) / 4)))


def _array(tensor: Tensor) -> NDArray[np.float32]:
    return tensor.detach().to("cpu", torch.float32, copy=True).numpy()
