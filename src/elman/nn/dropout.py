"""Dropout that costs little on a CPU."""

from __future__ import annotations

import torch
from torch import Tensor, nn

from elman.nn import internals


def drop(x: Tensor, rate: float, draw: torch.dtype) -> Tensor:
    """As torch's dropout in training, with the rate rounded to what the signed integer type `draw` can tell.

    torch draws a number for every unit, on one thread. This draws 64 bits at a time, and cuts them up.
    """
    levels = 256**draw.itemsize
    dropped = round(rate * levels)
    traced = torch.compiler.is_compiling() or internals.transforms_active()
    if traced or not x.is_cpu or dropped == levels:
        return torch.nn.functional.dropout(x, rate)
    words = torch.empty(x.numel() * draw.itemsize // 8 + 1, dtype=torch.int64).random_(-(2**63), None)
    kept = words.view(draw)[: x.numel()].view(x.shape).ge_(dropped - levels // 2)
    return x * kept.to(x.dtype).mul_(levels / (levels - dropped))


class Dropout(nn.Module):
    """As torch.nn.Dropout, with the rate rounded to a 256th."""

    def __init__(self, rate: float) -> None:
        super().__init__()
        self.rate = min(rate, 255 / 256)

    def forward(self, x: Tensor) -> Tensor:
        return drop(x, self.rate, torch.int8) if self.training and self.rate else x
