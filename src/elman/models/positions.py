"""The waves that tell a transformer where a step is."""

from __future__ import annotations

from functools import lru_cache

import torch
from torch import Tensor, nn

from elman.bundle.rivals import TransformerDesign

_BASE = 10_000.0
_NEARBY = 3.0  # how large the queries and keys start, in the heads that look nearby


def sinusoids(places: Tensor, count: int, width: int, dtype: torch.dtype) -> Tensor:
    """[..., width] for places below `count`: sine and cosine in turn (Vaswani et al., 2017)."""
    return _waves(count, width, places.device, dtype)[places].flip(-1).flatten(-2)[..., :width]


def rotated(x: Tensor, first: int) -> Tensor:
    """[B, T, heads, size] with each pair of numbers turned by its step's place (Su et al., 2021)."""
    B, T, heads, size = x.shape
    pairs = x.to(torch.promote_types(x.dtype, torch.float32)).view(B, T, heads, size // 2, 2)
    waves = _waves(1 << (first + T).bit_length(), size, x.device, pairs.dtype)[first : first + T, None]
    turned = torch.view_as_complex(pairs) * torch.view_as_complex(waves)
    return torch.view_as_real(turned).flatten(-2).to(x.dtype)


@torch.no_grad()
def look_nearby(design: TransformerDesign, entry: nn.Linear, projections: list[nn.Linear]) -> None:
    """Starts half the heads each on one neighbour, which they are slow to find alone. The rest see all.

    Such a head's key is the wave of its own place moved on to the place of the query that should find it.
    """
    rotary, size = design.positions == "rotary", min(design.head_size, design.hidden_size // 4 * 2)
    if not rotary:  # the quickest waves start alone in their units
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
