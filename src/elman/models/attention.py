"""A decoder's attention over an encoder's outputs."""

from __future__ import annotations

import math
from typing import NamedTuple

import torch
from torch import Tensor, nn


class Memory(NamedTuple):
    """What an encoder gives: of a sentence's tokens, or of an image's regions."""

    values: Tensor  # [B, S, M]
    lengths: Tensor  # [B], each at least 1
    summary: Tensor  # [B, M]: the whole input in one vector


class KeyValues(NamedTuple):
    """A memory's keys and values for one attention layer, computed once for all steps."""

    keys: Tensor  # [B, heads, S, width / heads]
    values: Tensor  # [B, heads, S, M / heads]
    bias: Tensor  # [B, 1, 1, S]: minus infinity past each length

    def take(self, rows: Tensor) -> KeyValues:
        return KeyValues(*(part.index_select(0, rows) for part in self))


class Attention(nn.Module):
    """Scaled dot products (Luong et al., 2015). Each head reads its own share of the memory's units."""

    def __init__(self, width: int, memory_size: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        self.query = nn.Linear(width, width)
        self.key = nn.Linear(memory_size, width, bias=False)

    def project(self, memory: Memory) -> KeyValues:
        values, lengths, _ = memory
        padding = torch.arange(values.shape[1], device=values.device) >= lengths[:, None, None, None]
        bias = values.new_zeros(padding.shape).masked_fill(padding, -math.inf)
        return KeyValues(self._split(self.key(values)), self._split(values), bias)

    def forward(self, y: Tensor, cached: KeyValues) -> tuple[Tensor, Tensor]:
        """For y [B, T, width], what each step reads [B, T, M], and where [B, heads, T, S]."""
        queries = self._split(self.query(y))
        # Divided by the head's size, not its root: otherwise the layers' learning rate makes attention unstable.
        weights = (queries @ cached.keys.mT / queries.shape[-1] + cached.bias).softmax(-1)
        return (weights @ cached.values).transpose(1, 2).flatten(2), weights

    def _split(self, x: Tensor) -> Tensor:
        return x.unflatten(-1, (self.heads, -1)).transpose(1, 2).contiguous()
