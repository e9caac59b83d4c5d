"""A step of plain PyTorch in a plain Python loop, which defines what a `Scan` computes."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from elman.errors import ShapeError
from elman.nn import internals
from elman.nn import scan_trees as trees


@dataclass
class Loop:
    """A user's step, taking and giving flat lists of tensors."""

    step: Callable[..., Any]
    inputs: trees.Template
    state: trees.Template
    initial: list[Tensor]
    resets: bool = False  # whether the inputs are followed by a mask of them
    outputs: trees.Template = None  # known once a step has run

    def once(self, inputs: list[Tensor], states: list[Tensor]) -> tuple[list[Tensor], list[Tensor]]:
        """The outputs and the new states of one step."""
        if self.resets:
            states = [choose(inputs[-1], *pair) for pair in zip(self.initial, states, strict=True)]
        result = self.step(trees.rebuild(self.inputs, inputs), trees.rebuild(self.state, states))
        if (new := trees.matching(self.state, result)) is not None:
            self.outputs = 0
            return new[:1], new
        pair = isinstance(result, tuple | list) and len(result) == 2
        if not pair or (new := trees.matching(self.state, result[1])) is None:
            raise ShapeError(
                "Expected the step to return (y, state), or the state alone, with a state like "
                f"{trees.shown(trees.rebuild(self.state, states))}, but got {trees.shown(result)}."
            )
        self.outputs, outputs = trees.flatten(result[0], "the step's output")
        return outputs, new

    def run(
        self, inputs: list[Tensor], states: list[Tensor], lengths: Tensor | None
    ) -> tuple[list[Tensor], list[Tensor]]:
        """The outputs [B, T, ...] and the final states."""
        B, T = inputs[0].shape[:2]
        states = _copies(states)
        if not T:  # one step on made-up inputs shows the outputs' shapes
            outputs, _ = self.once([x.new_ones(B, *x.shape[2:]) for x in inputs], _copies(states))
            return [y[:, None][:, :0] for y in outputs], states
        real = None
        if lengths is not None and B:
            check_lengths(lengths, T)
            lengths = lengths.to(inputs[0].device)
            real = torch.arange(T, device=lengths.device) < lengths[:, None]
            inputs = [choose(real, x, first_real(x, lengths)[:, None]) for x in inputs]
        steps = []
        for t, row in enumerate(zip(*[x.unbind(1) for x in inputs], strict=True)):
            outputs, new = self.once(list(row), states if real is None else _copies(states))
            if real is not None:
                new = [choose(real[:, t], *pair) for pair in zip(new, states, strict=True)]
                outputs = [choose(real[:, t], y, y.new_zeros(())) for y in outputs]
            steps.append(outputs)
            states = new
        return [torch.stack(ys, min(ys[0].dim(), 1)) for ys in zip(*steps, strict=True)], states


def choose(mask: Tensor, a: Tensor, b: Tensor) -> Tensor:
    """torch.where, with a mask of the leading axes."""
    return torch.where(mask.reshape(*mask.shape, *[1] * (max(a.dim(), b.dim()) - mask.dim())), a, b)


def first_real(x: Tensor, lengths: Tensor) -> Tensor:
    """One input [1, ...] to stand in for padding. A step may be undefined at zero, and 0 * NaN spoils gradients."""
    return x[:, 0].detach().index_select(0, lengths.argmax()[None].to(x.device)).nan_to_num()


def check_lengths(lengths: Tensor, T: int) -> None:
    outside = (lengths < 0) | (lengths > T)
    if torch.compiler.is_compiling():
        internals.assert_async(~outside.any(), "Expected lengths from 0 to the number of steps.")
    elif not internals.is_wrapped(lengths) and outside.any():
        row = int(outside.int().argmax())
        raise ShapeError(f"Expected lengths from 0 to {T}, but row {row} has length {int(lengths[row])}.")


def _copies(states: list[Tensor]) -> list[Tensor]:
    """For a step that writes into its state."""
    return [state.clone(memory_format=torch.contiguous_format) for state in states]
