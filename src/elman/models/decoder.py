"""A recurrent decoder: it generates a sequence from an encoder's memory of a sentence or an image.

Attention follows each layer and feeds only the layers above it. No layer's input waits for its own output at
the step before, so training runs each over the whole target in one call of the compiled time loop.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple, cast

import numpy as np
import torch
from torch import Tensor, nn

from elman.data.ragged import Places, Ragged
from elman.data.vocabulary import UNKNOWN
from elman.models.arrays import to_array, to_tensor
from elman.models.attention import Attention, KeyValues, Memory
from elman.models.backbone import Backbone, State, accepts, build_backbone
from elman.models.config import BackboneConfig, Core
from elman.models.head import Head
from elman.nn.dropout import Dropout
from elman.runtime.search import Beam, Hypothesis, Scores

_HEADS = 4
_LOGITS_AT_ONCE = 1 << 22


class Block(nn.Module):
    """One layer over time, then attention over the memory."""

    def __init__(self, backbone: Backbone, width: int, attention: Attention | None, dropout: float) -> None:
        super().__init__()
        self.backbone, self.attention = backbone, attention
        self.norm = nn.LayerNorm(backbone.output_size)
        self.mix = nn.Linear(backbone.output_size + (attention.key.in_features if attention else 0), width)
        self.dropout = Dropout(dropout)

    def forward(
        self, x: Tensor, state: State | None, lengths: Tensor | None, cached: KeyValues | None
    ) -> tuple[Tensor, State, Tensor | None]:
        y, state = self.backbone(x, state, lengths)
        y, weights = self.norm(y), None
        if self.attention:
            read, weights = self.attention(y, cached)
            y = torch.cat([y, read], -1)
        return self.dropout(nn.functional.silu(self.mix(y))), state, weights


class Context(NamedTuple):
    """All that the steps need of a memory."""

    start: Tensor  # [B, 1, H]
    key_values: list[KeyValues | None]  # for each block

    def take(self, rows: Tensor) -> Context:
        return Context(self.start.index_select(0, rows), [one and one.take(rows) for one in self.key_values])


class Decoder(nn.Module):
    """`counts` [V] says how common each token is. Every target closes with the end token.

    `owners` [N] says which row of the memory each of N targets belongs to, where some rows have several.
    """

    def __init__(
        self,
        backbones: Sequence[Backbone],
        width: int,
        counts: Places,
        memory_size: int,
        condition: str,
        dropout: float = 0.0,
    ) -> None:
        super().__init__()
        self.condition = condition
        self.start = nn.Linear(memory_size, width)
        self.blocks = nn.ModuleList()
        for backbone in backbones:
            heads = math.gcd(_HEADS, backbone.output_size, memory_size)
            attention = Attention(backbone.output_size, memory_size, heads) if condition == "attend" else None
            self.blocks.append(Block(backbone, width, attention, dropout))
        self.norm = nn.LayerNorm(width)
        self.head = Head(width, counts)  # its table is the embedding too
        self.dropout = Dropout(dropout)

    @classmethod
    def build(
        cls,
        cell: Core,
        counts: Places,
        memory_size: int,
        shape: BackboneConfig,
        condition: str,
        width: int | None = None,
    ) -> Decoder:
        """`width` is the embedding's, and that of what passes between layers. By default it is the layers' own."""
        one = BackboneConfig(shape.hidden, 1, shape.dropout, shape.weight_drop)
        if not (width and accepts(cell, width, one)):
            width = shape.hidden
        backbones = [build_backbone(cell, width, one) for _ in range(shape.layers)]
        return cls(backbones, width, counts, memory_size, condition, shape.dropout)

    def forward(
        self, memory: Memory, targets: Ragged, owners: Places | None = None
    ) -> tuple[Tensor, Tensor | None]:
        """Under teacher forcing: what the head reads for each token [tokens, H], and the last attention."""
        context = self.context(memory)
        if owners is not None and not np.array_equal(owners, np.arange(len(context.start))):
            context = context.take(to_tensor(owners, self))
        # The summary is read in place of a start token. That sets the state of any cell, or a transformer's cache.
        x = torch.cat([context.start, self.embed(targets.padded()[:, :-1], context)], 1)
        y, _, weights = self.run(x, [None] * len(self.blocks), to_tensor(targets.lengths, self), context)
        real = to_tensor(np.flatnonzero(targets.mask), self)
        return self.norm(y.flatten(0, 1).index_select(0, real)), weights

    def total_loss(
        self, memory: Memory, targets: Ragged, owners: Places | None = None, smoothing: float = 0.0
    ) -> Tensor:
        y, _ = self(memory, targets, owners)
        return self.head.total_loss(y, to_tensor(targets.values, self), smoothing)

    @torch.no_grad()
    def teacher_forced(self, memory: Memory, targets: Ragged, owners: Places | None = None) -> np.ndarray:
        """[2, N]: each target's negative log-likelihood, and how many of its tokens were the likeliest."""
        y, _ = self(memory, targets, owners)
        rows, parts = max(1, _LOGITS_AT_ONCE // self.head.out_features), []
        for part, wanted in zip(y.split(rows), to_tensor(targets.values, self).split(rows), strict=True):
            log_probs = self.head(part).float().log_softmax(-1)
            own = log_probs.gather(1, wanted[:, None])[:, 0]
            parts.append(to_array(torch.stack([-own, (own >= log_probs.amax(-1)) & (wanted != UNKNOWN)])))
        return np.add.reduceat(np.hstack(parts).astype(np.float64), targets.starts, axis=1)

    @torch.no_grad()
    def search(self, memory: Memory, beam: Beam, limits: Places, end: int) -> list[list[Hypothesis]]:
        """Free-running. No output is empty or holds the unknown token."""
        context = self.context(memory)
        states: list[State | None] = [None] * len(self.blocks)

        def advance(x: Tensor) -> Scores:
            y, states[:], _ = self.run(x, states, None, context)
            return self.head(self.norm(y[:, 0])).float().log_softmax(-1).cpu().numpy()

        def step(parents: Places, tokens: Places) -> Scores:
            nonlocal context
            rows = to_tensor(parents, self)
            context = context.take(rows)
            states[:] = [state and {name: part[:, rows] for name, part in state.items()} for state in states]
            return advance(self.embed(tokens[:, None], context))

        first = advance(context.start)
        first[:, end] = -math.inf
        return beam.search(step, first, limits, end, (UNKNOWN,))

    def context(self, memory: Memory) -> Context:
        attentions = [cast(Block, block).attention for block in self.blocks]
        key_values = [attention.project(memory) if attention else None for attention in attentions]
        return Context(self.start(memory.summary)[:, None], key_values)

    def embed(self, tokens: np.ndarray, context: Context) -> Tensor:
        x = nn.functional.embedding(to_tensor(tokens, self), self.head.weight) * self.head.in_features**0.5
        x = self.dropout(x)
        return x + context.start if self.condition == "step" else x

    def run(
        self, x: Tensor, states: list[State | None], lengths: Tensor | None, context: Context
    ) -> tuple[Tensor, list[State | None], Tensor | None]:
        after, weights = [], None
        for at, (block, state, cached) in enumerate(
            zip(self.blocks, states, context.key_values, strict=True)
        ):
            y, state, weights = block(x, state, lengths, cached)
            x = x + y if at else y
            after.append(state)
        return x, after, weights
