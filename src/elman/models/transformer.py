"""Self-attention over a sliding window, with a key-value cache for its state."""

from __future__ import annotations

from typing import NamedTuple, cast

import torch
from torch import Tensor, nn
from torch.nn.functional import scaled_dot_product_attention

from elman.bundle.rivals import TransformerDesign
from elman.errors import ShapeError
from elman.models.dropout import Dropout
from elman.models.positions import look_nearby, rotated, sinusoids
from elman.models.windowed import State, Windowed, age_after, ages, latest

_QUERIES_AT_ONCE = 128  # each group meets only the keys within its reach, so time and memory grow with T


class Reach(NamedTuple):
    """Some steps, the keys that any of them may see, and which sees which. No mask means plainly causal."""

    queries: slice
    keys: slice
    mask: Tensor | None  # [B, 1, queries, keys]


class Block(nn.Module):
    """Attention, then a perceptron, each added to what it read through a layer norm."""

    def __init__(self, design: TransformerDesign, dropout: float) -> None:
        super().__init__()
        H, A = design.hidden_size, design.heads * design.head_size
        self.heads, self.rotary = design.heads, design.positions == "rotary"
        self.attention_norm, self.qkv, self.mix = nn.LayerNorm(H), nn.Linear(H, 3 * A), nn.Linear(A, H)
        self.inner_norm = nn.LayerNorm(H)
        self.expand, self.contract = nn.Linear(H, design.inner_size), nn.Linear(design.inner_size, H)
        self.dropout = Dropout(dropout)

    def forward(self, x: Tensor, cache: list[Tensor], reaches: list[Reach]) -> tuple[Tensor, list[Tensor]]:
        """The output, and the keys and values [B, S + T, A] of the cached steps and then these."""
        queries, *seen = self.qkv(self.attention_norm(x)).chunk(3, -1)
        if cache:
            seen = [torch.cat([old.to(new.dtype), new], 1) for old, new in zip(cache, seen, strict=True)]
        q, k, v = (part.unflatten(-1, (self.heads, -1)) for part in (queries, *seen))
        if self.rotary:  # only distances count, so keys are cached unturned and no angle grows with a stream
            q, k = rotated(q, k.shape[1] - q.shape[1]), rotated(k, 0)
        q, k, v = (part.transpose(1, 2) for part in (q, k, v))  # [B, heads, steps, size]
        read = [
            scaled_dot_product_attention(
                q[:, :, steps], k[:, :, keys], v[:, :, keys], mask, is_causal=mask is None
            ).transpose(1, 2)
            for steps, keys, mask in reaches
        ]
        x = x + self.dropout(self.mix((torch.cat(read, 1) if read[1:] else read[0]).flatten(2)))
        return x + self.dropout(self.contract(self.expand(self.inner_norm(x)).relu())), seen


class Transformer(Windowed):
    """In each layer a step attends to itself and the `window - 1` steps before it.

    The state holds each layer's latest "keys" and "values", oldest first. They grow until the window is full.
    Its "clock" counts the steps read, less whole windows once it is past two.
    """

    design: TransformerDesign

    def __init__(self, design: TransformerDesign, dropout: float = 0.0) -> None:
        super().__init__(design, dropout)
        self.arrays_kept = 14 * design.layers
        H = design.hidden_size
        self.entry = nn.Linear(design.input_size, H)
        if design.positions == "learned":
            self.places = nn.Embedding(design.window, H)
            self.places.weight.data = sinusoids(torch.arange(design.window), design.window, H, torch.float32)
        self.blocks = nn.ModuleList(Block(design, dropout) for _ in range(design.layers))
        self.norm = nn.LayerNorm(H)
        look_nearby(design, self.entry, [cast(Block, block).qkv for block in self.blocks])

    def _run(
        self, x: Tensor, state: State | None, lengths: Tensor | None, resets: Tensor | None
    ) -> tuple[Tensor, State]:
        (B, T, _), W = x.shape, self.design.window
        caches = self._caches(state)
        S = caches[0][0].shape[1] if state else 0
        clock = state["clock"].view(B).long() if state else torch.zeros(B, dtype=torch.int64, device=x.device)
        clock = clock.clamp(0, 2 * W)  # a saved state may hold anything
        age = ages(clock, T, resets)

        x = self.entry(x)
        # Absolute positions go round with the window. No two steps that meet share one, and none is new.
        if self.design.positions == "learned":
            x = x + self.places(age % W)
        elif self.design.positions == "sinusoidal":
            x = x + sinusoids(age % W, W, self.hidden_size, x.dtype)
        plain = not (S or self.bidirectional) and resets is None and T <= W
        reaches = [Reach(slice(T), slice(T), None)] if plain else self._reaches(age, S, lengths)
        seen = []
        for block, cache in zip(self.blocks, caches, strict=True):
            x, pair = block(x, cache, reaches)
            seen.append(pair)
        if self.bidirectional:
            return self.norm(x), {}

        clock = age_after(clock, age, lengths)
        padding = None if lengths is None else T - lengths
        real = None if lengths is None and resets is None else clock
        keys, values = (
            torch.stack([latest(rows, min(S + T, W - 1), padding, real) for rows in part]).flatten(2)
            for part in zip(*seen, strict=True)
        )
        clock = torch.minimum(clock, W + clock % W)
        return self.norm(x), {"keys": keys, "values": values, "clock": clock.view(1, B, 1)}

    def _caches(self, state: State | None) -> list[list[Tensor]]:
        """For each layer, its keys and its values [B, S, A], or nothing."""
        L, A = self.design.layers, self.design.heads * self.design.head_size
        if state is None:
            return [[]] * L
        keys, values = state["keys"], state["values"]
        if keys.shape != values.shape or len(keys) != L or keys.shape[2] % A:
            raise ShapeError(
                f"Expected keys and values of shape [{L}, B, steps * {A}], "
                f"but got {list(keys.shape)} and {list(values.shape)}."
            )
        shape = (*keys.shape[:2], keys.shape[2] // A, A)
        return [list(pair) for pair in zip(keys.reshape(shape), values.reshape(shape), strict=True)]

    def _reaches(self, age: Tensor, cached: int, lengths: Tensor | None) -> list[Reach]:
        T, far = age.shape[1], self.design.window - 1
        places = torch.arange(-cached, T, device=age.device)  # of the keys
        reaches = []
        for start in range(0, T, _QUERIES_AT_ONCE):
            steps = slice(start, min(start + _QUERIES_AT_ONCE, T))
            keys = slice(max(0, cached + start - far), cached + steps.stop + far * self.bidirectional)
            back = places[cached:][steps, None] - places[keys]  # [queries, keys]
            mask = (back >= -far * self.bidirectional) & (back <= age[:, steps, None].clamp(max=far))
            if self.bidirectional and lengths is not None:
                # Padding sees itself, since attending to nothing is NaN on some devices.
                mask &= (places[keys] < lengths[:, None, None]) | (back == 0)
            reaches.append(Reach(steps, keys, mask[:, None]))
        return reaches
