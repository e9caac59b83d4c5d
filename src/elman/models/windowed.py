"""What the transformer and the feed-forward backbone share: their inputs, their windows and their saving."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor, nn

from elman.compiler.sequences import Sequences
from elman.errors import ElmanError, ShapeError
from elman.models.arrays import to_array
from elman.nn.batch import Batch, Lengths
from elman.nn.dropout import Dropout
from elman.runtime.architectures import Design, check_windows
from elman.runtime.network import BaselineLayer

State = dict[str, Tensor]


class Windowed(nn.Module):
    """A backbone whose state is a cache of its latest steps, where a cell's is a summary of them all.

    It is called as `elman.nn.Recurrent` is. Each tensor of its state is [layers, B, width].
    """

    def __init__(self, design: Design, dropout: float) -> None:
        super().__init__()
        check_windows(design)  # now, and not when the trained model is saved
        self.design, self.dropout = design, Dropout(dropout)
        self.input_size, self.hidden_size = design.input_size, design.hidden_size
        self.output_size, self.bidirectional = design.hidden_size, design.bidirectional
        self.arrays_kept = design.layers  # as wide as the output, for the backward pass; at the least
        self.state_sizes: dict[str, int] = {}  # the states whose initial value a caller may set

    def forward(
        self, x: Tensor, state: State | None = None, lengths: Lengths = None, resets: Any = None
    ) -> tuple[Tensor, State]:
        """The output at every step, zero past a row's length, and the state after each row's last real step."""
        if not isinstance(x, Tensor) or x.dim() != 3:
            got = list(x.shape) if isinstance(x, Tensor) else type(x).__name__
            raise ShapeError(f"Expected an input of shape [B, T, {self.input_size}], but got {got}.")
        batch = Batch(x, lengths, resets, self.input_size, True, next(self.parameters()))
        if self.bidirectional and (state or resets is not None):
            raise ElmanError(
                f"A bidirectional {self.design.kind} reads whole sequences: no state, no resets."
            )
        if state:
            self._check(state, len(x))
        x, ends = batch.x, None
        if not x.numel():
            return x.new_zeros(*x.shape[:2], self.output_size), state or {}
        if batch.lengths is not None:
            Sequences.padded(batch.lengths.cpu().numpy(), *x.shape[:2])  # checks their range
            ends = batch.lengths.to(x.device)
        y, state = self._run(without_padding(x, ends), state or None, ends, batch.resets)
        return without_padding(y, ends), state

    def to_layers(self) -> tuple[BaselineLayer]:
        return (
            BaselineLayer(self.design, {name: to_array(value) for name, value in self.state_dict().items()}),
        )

    def _run(
        self, x: Tensor, state: State | None, lengths: Tensor | None, resets: Tensor | None
    ) -> tuple[Tensor, State]:
        raise NotImplementedError

    def _check(self, state: State, rows: int) -> None:
        names = self.design.state_shapes
        if state.keys() != names.keys() or any(
            one.dim() != 3 or one.shape[1] != rows for one in state.values()
        ):
            got = {name: list(one.shape) for name, one in state.items()}
            raise ShapeError(
                f"Expected a state that this {self.design.kind} returned: {', '.join(names)}, each of shape "
                f"[layers, {rows}, width]. Got {got}."
            )


def without_padding(x: Tensor, lengths: Tensor | None) -> Tensor:
    """[B, T, ...] with zeros past each row's length, even where it held NaN."""
    if lengths is None:
        return x
    padding = torch.arange(x.shape[1], device=x.device) >= lengths.to(x.device)[:, None]
    return x.masked_fill(padding.view(*padding.shape, *[1] * (x.dim() - 2)), 0)


def ages(first: Tensor, steps: int, resets: Tensor | None) -> Tensor:
    """[B, T]: how many steps of its sequence come before each, given that `first` [B] come before the first."""
    places = torch.arange(steps, device=first.device)
    if resets is None:
        return first[:, None] + places
    return places - torch.where(resets, places, -first[:, None]).cummax(1).values


def age_after(first: Tensor, age: Tensor, lengths: Tensor | None) -> Tensor:
    """[B]: the age of the step that would follow each row's last."""
    if lengths is None:
        return age[:, -1] + 1
    return torch.cat([first[:, None], age + 1], 1).gather(1, lengths[:, None])[:, 0]


def latest(rows: Tensor, count: int, padding: Tensor | None, real: Tensor | None) -> Tensor:
    """The last `count` of [B, S, C] before each row's `padding` [B], with zeros for all but the last `real` [B]."""
    B, S, C = rows.shape
    back = torch.arange(count, 0, -1, device=rows.device)
    if padding is None:
        rows = rows[:, S - count :]
    else:
        rows = rows.gather(1, (S - padding[:, None] - back).clamp(min=0)[..., None].expand(B, count, C))
    return rows if real is None else rows.masked_fill((back > real[:, None])[..., None], 0)
