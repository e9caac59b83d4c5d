"""A forecaster's network: a backbone over segments of rows, and a head that decodes each future row.

The segments are SegRNN's (Lin et al. 2023), and the head is like TiDE's temporal decoder (Das et al. 2023).
"""

from __future__ import annotations

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from elman.models.backbone import build_backbone
from elman.models.config import BackboneConfig, Core
from elman.nn.dropout import Dropout

_ROW_STATE = 8  # the numbers that the backbone hands to each row
_MAX_ROW_HIDDEN = 64


class Sizes(NamedTuple):
    step: int  # the features of a step
    segment: int  # its rows
    row: int  # the features of each of those; 0 for a linear head
    candidates: int  # how many of those come first, and are weighed and summed
    outputs: int  # for each row


class RowHead(nn.Module):
    """Gives each candidate a weight, and each output an offset from their weighted sum."""

    def __init__(self, sizes: Sizes, hidden: int, dropout: float) -> None:
        super().__init__()
        self.features, self.state = nn.Linear(sizes.row, hidden), nn.Linear(_ROW_STATE, hidden, bias=False)
        self.middle, self.dropout = nn.Linear(hidden, hidden), Dropout(dropout)
        self.gates, self.offsets = nn.Linear(hidden, sizes.candidates), nn.Linear(hidden, sizes.outputs)
        for weight in (*self.gates.parameters(), *self.offsets.parameters()):
            nn.init.zeros_(weight)

    def forward(self, state: Tensor, rows: Tensor) -> Tensor:
        h = (self.features(torch.tanh(rows * 0.25) * 4) + self.state(state)).relu()
        h = self.dropout(h + self.middle(h).relu()) * 0.25  # or Adam's steps would jolt the forecast
        weighted = (self.gates(h) * rows[..., : self.gates.out_features]).sum(-1, keepdim=True)
        return weighted + self.offsets(h) + state[..., :1]


class ForecastNetwork(nn.Module):
    """Maps [B, T, step + segment * row] to [B, T, segment * outputs], of which only the future's steps are used."""

    def __init__(self, cell: Core, sizes: Sizes, shape: BackboneConfig) -> None:
        super().__init__()
        self.sizes = sizes
        self.entry = nn.Linear(sizes.step + 1, shape.hidden)  # one more, for the sign-flip flag
        self.backbone = build_backbone(cell, shape.hidden, shape)
        self.dropout = Dropout(shape.dropout)
        self.head = nn.Linear(
            self.backbone.output_size, sizes.segment * (_ROW_STATE if sizes.row else sizes.outputs)
        )
        self.rows = (
            RowHead(sizes, min(2 * shape.hidden, _MAX_ROW_HIDDEN), shape.dropout) if sizes.row else None
        )
        if self.rows:  # so that training starts from the candidates alone
            nn.init.zeros_(self.head.weight[::_ROW_STATE])
            nn.init.zeros_(self.head.bias)

    def forward(self, x: Tensor) -> Tensor:
        sizes = self.sizes
        rows = x[..., sizes.step :].unflatten(-1, (sizes.segment, -1)) if self.rows else None
        y = self._states(x[..., : sizes.step])
        return (self.rows(y, rows) if self.rows else y).flatten(2)

    def decode(
        self, steps: Tensor, rows: Tensor | None, first: int, chosen: Tensor, flipped: Tensor | None
    ) -> Tensor:
        """[B, n, outputs] at the `chosen` [n] of the rows from step `first` on, whose features are `rows` [B, n, row].

        `flipped` [B] marks the windows that are negated.
        """
        y = self._states(steps, first, flipped).flatten(1, 2)[:, chosen]
        return self.rows(y, rows) if self.rows else y

    def _states(self, steps: Tensor, first: int = 0, flipped: Tensor | None = None) -> Tensor:
        x = functional.linear(steps, self.entry.weight[:, :-1], self.entry.bias)
        if flipped is not None:
            x = x + flipped[:, None, None] * self.entry.weight[:, -1]
        y = self.backbone(x.relu())[0]
        return self.head(self.dropout(y[:, first:] if first else y)).unflatten(-1, (self.sizes.segment, -1))
