"""A model of the next token."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from elman.models.arrays import to_array, to_tensor
from elman.models.backbone import Backbone, State, accepts, build_backbone, count_weights
from elman.models.config import BackboneConfig, Core, find_cell, saved_graph
from elman.models.head import PADDING, Head, SampledLoss, sample_size
from elman.nn import Recurrent
from elman.nn.dropout import Dropout
from elman.nn.saving import trace
from elman.runtime.network import Network

Tokens = NDArray[np.integer]


@dataclass(frozen=True)
class Noise:
    """Dropout before the backbone."""

    inputs: float = 0.0  # of the embedding's units
    embedding: float = 0.0  # of the vocabulary: a dropped token reads as zeros throughout a step


class LanguageModel(nn.Module):
    """An embedding, a backbone and a linear head. `counts` [V] says how common each token is."""

    PADDING = PADDING

    def __init__(
        self,
        counts: Tokens,
        input_size: int,
        backbone: Backbone,
        dropout: float,
        noise: Noise = Noise(),
        tied: bool = False,
    ) -> None:
        super().__init__()
        # A tied table is the head's: every row gets a gradient, so it is decayed as an embedding is not.
        self.embedding = None if tied else nn.Embedding(len(counts), input_size)
        self.embedding_dropout, self.input_dropout = Dropout(noise.embedding), Dropout(noise.inputs)
        self.backbone = backbone
        self.dropout = Dropout(dropout)
        self.head = Head(backbone.output_size, counts)
        if tied:  # as an embedding, a linear layer's usual initialisation is too small
            nn.init.normal_(self.head.weight, std=1.7 / math.sqrt(input_size))

    @property
    def table(self) -> Tensor:
        """The embedding, [V, D]."""
        return (self.head if self.embedding is None else self.embedding).weight

    def forward(self, tokens: Tensor, state: State | None = None) -> tuple[Tensor, State]:
        """What the head reads, [B, T, H]."""
        table, drops = self.table, self.training and self.embedding_dropout.rate
        if isinstance(self.backbone, Recurrent) and self.training and not (drops or self.input_dropout.rate):
            y, state = self.backbone._embedded(tokens, table, state)
            return self.dropout(y), state
        x = nn.functional.embedding(tokens, table)
        if drops:
            x = x * self.embedding_dropout(x.new_ones(len(table), 1))[tokens]
        y, state = self.backbone(self.input_dropout(x), state)
        return self.dropout(y), state

    def total_loss(
        self, inputs: Tokens, targets: Tokens, state: State | None, sampled: SampledLoss | None = None
    ) -> tuple[Tensor, State]:
        """The summed negative log-likelihood of the targets [B, T], each given the inputs up to its position."""
        y, state = self(to_tensor(inputs, self), state)
        y, wanted = y.flatten(0, 1), to_tensor(targets, self).flatten()
        total = sampled(self.head, y, wanted) if sampled else self.head.total_loss(y, wanted)
        return total, state

    def next_scores(self, token: int, state: State | None) -> tuple[NDArray[np.float32], State]:
        y, state = self(to_tensor(np.array([[token]]), self), state)
        return to_array(self.head(y[0, 0])), state

    def log_probabilities(self, tokens: Tensor) -> Tensor:
        """Of each next token, [B, T, V]."""
        return self.head(self(tokens)[0]).log_softmax(-1)

    def to_network(self) -> Network:
        return trace(self, to_tensor(np.zeros((1, 1), np.int64), self), self.log_probabilities)


class LanguageModels:
    """The models of every shape for one cell and one vocabulary."""

    def __init__(self, cell: str | Core, counts: Tokens, device: torch.device, tied: bool = False) -> None:
        self.cell, self.counts, self.device, self.tied = find_cell(cell), counts, device, tied
        # The tokens that a training step scores. A GPU scores them all in little time.
        self.scored = sample_size(len(counts)) if device.type == "cpu" else len(counts)

    def build(self, shape: BackboneConfig, noise: Noise = Noise()) -> LanguageModel:
        width = self._embedding_width(shape)
        backbone = build_backbone(self.cell, width, shape)
        if self.tied and backbone.output_size != width:  # as for a cell with a projection
            width = backbone.output_size
            backbone = build_backbone(self.cell, width, shape)
        return LanguageModel(self.counts, width, backbone, shape.dropout, noise, self.tied).to(self.device)

    def weights(self, shape: BackboneConfig) -> int:
        """Those that every token passes through in training, which an embedding's are not."""
        return count_weights(self.cell, self._embedding_width(shape), shape) + shape.hidden * self.scored

    def _embedding_width(self, shape: BackboneConfig) -> int:
        """Narrow for a small vocabulary: the first layer pays for every column at every step."""
        if graph := saved_graph(self.cell):
            return graph.widths("input")["x"]
        if self.tied or not accepts(self.cell, shape.hidden + 1, shape):
            return shape.hidden
        return min(shape.hidden, 16 * max(2, round(math.sqrt(len(self.counts)) / 4)))
