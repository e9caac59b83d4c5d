"""Self-attention over a sliding window, with a key-value cache for its state."""

from __future__ import annotations

from functools import lru_cache
from typing import NamedTuple, cast

import torch
from torch import Tensor, nn
from torch.nn.functional import scaled_dot_product_attention

from elman.errors import ShapeError
from elman.models.windowed import State, Windowed, age_after, ages, latest
from elman.nn.dropout import Dropout
from elman.runtime.architectures import TransformerDesign

_BASE = 10_000.0
_NEARBY = 3.0  # how large the queries and keys start, in the heads that look nearby


def sinusoids(places: Tensor, count: int, width: int, dtype: torch.dtype) -> Tensor:
    """[..., width] for positions below `count`: the sinusoidal embedding (Vaswani et al., 2017)."""
    return _waves(count, width, places.device, dtype)[places].flip(-1).flatten(-2)[..., :width]


def rotated(x: Tensor, first: int) -> Tensor:
    """[B, T, heads, size] with the rotary embedding, from position `first` on (Su et al., 2021)."""
    B, T, heads, size = x.shape
    pairs = x.to(torch.promote_types(x.dtype, torch.float32)).view(B, T, heads, size // 2, 2)
    waves = _waves(1 << (first + T).bit_length(), size, x.device, pairs.dtype)[first : first + T, None]
    result = torch.view_as_complex(pairs) * torch.view_as_complex(waves)
    return torch.view_as_real(result).flatten(-2).to(x.dtype)


@torch.no_grad()
def look_nearby(design: TransformerDesign, entry: nn.Linear, projections: list[nn.Linear]) -> None:
    """Initialises half the heads to attend to one neighbour each, which they are slow to learn.

    Such a head's key is its position embedding, rotated to the position of the query that should attend to it.
    """
    rotary, size = design.positions == "rotary", min(design.head_size, design.hidden_size // 4 * 2)
    if not rotary:  # the highest frequencies get their units to themselves
        entry.weight[:size] = entry.bias[:size] = 0
    for head in range(design.heads - design.heads // 2):
        back = (head // 2 + 1) * (-1) ** head if design.bidirectional else head + 1
        width = design.head_size if rotary else design.hidden_size
        cos, sin = _waves(abs(back) + 1, width, entry.weight.device, torch.float32)[abs(back)].unbind(-1)
        sin = sin if back > 0 else -sin
        for qkv in projections:
            if rotary:
                queries, keys, _ = qkv.bias.view(3, design.heads, -1, 2)[:, head]
                queries[:], keys[:] = torch.tensor([_NEARBY, 0]), _NEARBY * torch.stack([cos, sin], -1)
            elif size:
                by_head = qkv.weight.view(3, design.heads, design.head_size, -1)
                queries, keys, _ = by_head[:, head, :size, :size]
                turns = torch.stack([cos, sin, -sin, cos], -1).view(-1, 2, 2)[: size // 2]
                queries[:], keys[:] = _NEARBY * torch.eye(size), _NEARBY * torch.block_diag(*turns)


@lru_cache(maxsize=32)
def _waves(count: int, width: int, device: torch.device, dtype: torch.dtype) -> Tensor:
    """[count, width / 2, 2]: cosines and sines. Far angles need float64, which only the CPU is sure to have."""
    with torch.inference_mode(False):  # or training could not use what inference had cached
        rates = _BASE ** -(torch.arange(0, width, 2, dtype=torch.float64, device="cpu") / width)
        angles = torch.arange(count, dtype=torch.float64, device="cpu")[:, None] * rates
        return torch.stack([angles.cos(), angles.sin()], -1).to(dtype).to(device)


_QUERIES_AT_ONCE = 128  # each group meets only the keys within its reach, so time and memory grow with T


class Reach(NamedTuple):
    """Some steps, the keys that any of them may see, and which sees which. No mask means plainly causal."""

    queries: slice
    keys: slice
    mask: Tensor | None  # [B, 1, queries, keys]


class Block(nn.Module):
    """A pre-norm residual block: attention, then an MLP."""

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
        if self.rotary:  # only distances count, so keys are cached unrotated and no angle grows with a stream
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
    Its "clock" counts the steps read, and past two windows wraps around by one.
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
        # Absolute positions wrap around with the window, so a stream never reaches an untrained one.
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
