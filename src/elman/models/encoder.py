"""Encoders: of vectors, and of a line of tokens for the decoder."""

from __future__ import annotations

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor, nn

from elman.data.ragged import Ragged
from elman.models.arrays import to_tensor
from elman.models.attention import Memory
from elman.models.backbone import accepts, build_baseline
from elman.models.config import BackboneConfig, BaselineBackbone, Core
from elman.models.residual import as_layer
from elman.models.restore import LayerList
from elman.nn import Recurrent
from elman.nn.dropout import Dropout
from elman.nn.saving import trace
from elman.runtime.network import Network


class Encoder(nn.Module):
    """Maps [B, T, D] to [B, T, output_size].

    A cell gives each step's forward output, then its reverse one. A baseline backbone looks both ways at once.
    A `causal` encoder reads forwards only.
    """

    def __init__(self, cell: Core, input_size: int, shape: BackboneConfig, causal: bool = False) -> None:
        super().__init__()
        self.layers = nn.ModuleList()
        self.dropout = Dropout(shape.dropout)
        if isinstance(cell, BaselineBackbone):
            self.layers.append(
                build_baseline(cell.design(input_size, shape, bidirectional=not causal), shape.dropout)
            )
            self.output_size = shape.hidden
            return
        for _ in range(shape.layers):
            if not accepts(cell, input_size, BackboneConfig(shape.hidden, 1)):
                self.layers.append(nn.Linear(input_size, shape.hidden))
                input_size = shape.hidden
            layer = Recurrent(
                as_layer(cell, input_size, shape.hidden), input_size, shape.hidden, bidirectional=not causal
            )
            self.layers.append(layer)
            input_size = layer.output_size
        self.output_size = input_size

    def forward(self, x: Tensor, lengths: Tensor | None = None) -> Tensor:
        for layer in self.layers:
            if isinstance(layer, nn.Linear):
                x = layer(x)
            else:
                x = layer(x, lengths=lengths)[0]
                x = x if layer is self.layers[-1] else self.dropout(x)
        return x


class TokenEncoder(nn.Module):
    """An embedding, and an encoder over it in both directions."""

    def __init__(self, table: Tensor, backbone: Encoder | LayerList, dropout: float = 0.0) -> None:
        super().__init__()
        self.embedding = nn.Embedding.from_pretrained(table, freeze=False)
        self.backbone, self.output_size = backbone, backbone.output_size
        self.norm = nn.LayerNorm(self.output_size, elementwise_affine=False)
        self.dropout = Dropout(dropout)

    @classmethod
    def build(cls, cell: Core, tokens: int, shape: BackboneConfig, width: int | None = None) -> TokenEncoder:
        """Its memory is `shape.hidden` wide: where each direction has units of its own, they get half each."""
        hidden, width = shape.hidden, width or shape.hidden
        directions = min(2, max(1, Encoder(cell, hidden, BackboneConfig(hidden, 1)).output_size // hidden))
        backbone = Encoder(cell, width, replace(shape, hidden=-(-hidden // directions)))
        return cls(torch.randn(tokens, width) / (3 * width) ** 0.5, backbone, shape.dropout)

    @classmethod
    def restore(cls, network: Network) -> TokenEncoder:
        return cls(torch.tensor(network.embedding), LayerList(network.layers)).eval()

    def to_network(self) -> Network:
        """Without the scaling of the embedding, which `forward` applies to a restored one too."""
        tokens = to_tensor(np.zeros((1, 1), np.int64), self)
        return trace(self, tokens, lambda tokens: self.backbone(self.embedding(tokens)))

    def forward(self, lines: Ragged) -> Memory:
        lengths = to_tensor(lines.lengths, self)
        # A small table, scaled up here, lets a rare token's few updates outweigh its initialisation.
        x = self.embedding(to_tensor(lines.padded(), self)) * self.embedding.embedding_dim**0.5
        y = self.backbone(self.dropout(x), lengths=lengths)
        return self.memory(y[0] if isinstance(self.backbone, LayerList) else y, lengths)

    def memory(self, y: Tensor, lengths: Tensor) -> Memory:
        """From the encoder's outputs. The summary is each direction's last."""
        y, half = self.norm(y), self.output_size // 2
        last = y[torch.arange(len(y), device=y.device), lengths - 1, :half]
        return Memory(y, lengths, torch.cat([last, y[:, 0, half:]], -1))
