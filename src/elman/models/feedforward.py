"""The wide model: a window of inputs side by side, with separate weights for each position in it."""

from __future__ import annotations

import torch
from torch import Tensor, nn
from torch.nn.functional import linear, pad

from elman.errors import ShapeError
from elman.models.windowed import State, Windowed, age_after, ages, latest
from elman.runtime.architectures import FeedforwardDesign

_SHORT = 16  # steps: up to here, copying each window for one matmul beats a convolution


class Feedforward(Windowed):
    """Its state is its "window": the inputs before this one, oldest first, and zeros before the first."""

    design: FeedforwardDesign

    def __init__(self, design: FeedforwardDesign, dropout: float = 0.0) -> None:
        super().__init__(design, dropout)
        H = design.hidden_size
        self.wide = nn.Conv1d(design.input_size, H, design.span)
        self.deep = nn.ModuleList(nn.Linear(H, H) for _ in range(design.layers - 1))

    def _run(
        self, x: Tensor, state: State | None, lengths: Tensor | None, resets: Tensor | None
    ) -> tuple[Tensor, State]:
        (B, T, D), kept = x.shape, self.design.window - 1
        if state is None:
            rows = pad(x, (0, 0, kept, kept * self.bidirectional))
        elif list(state["window"].shape) == [1, B, kept * D]:
            rows = torch.cat([state["window"].reshape(B, kept, D), x], 1)
        else:
            raise ShapeError(
                f"Expected a window of shape {[1, B, kept * D]}, got {list(state['window'].shape)}."
            )

        joined, real = rows.unfold(1, self.design.span, 1), None  # [B, T, D, span], a view
        if resets is not None:
            first = torch.full((B,), kept, device=x.device)
            age = ages(first, T, resets)
            joined = joined.masked_fill(torch.arange(kept, -1, -1, device=x.device) > age[..., None, None], 0)
            real = age_after(first, age, lengths)
        if resets is None and min(T, self.design.span) > _SHORT:
            y = self.wide(rows.mT).mT
        else:
            y = linear(joined.flatten(2), self.wide.weight.flatten(1), self.wide.bias)
        y = y.relu()
        for layer in self.deep:
            y = y + layer(self.dropout(y)).relu()
        if self.bidirectional:
            return y, {}
        window = latest(rows, kept, None if lengths is None else T - lengths, real)
        return y, {"window": window.flatten(1)[None]}
