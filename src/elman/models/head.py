"""The output layer over a vocabulary, with an exact and a sampled loss that never hold all the logits."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.autograd.function import once_differentiable

from elman.nn.cross_entropy import loss_and_gradients
from elman.nn.paths import runs_natively

PADDING = -1  # a target that is not scored
# Tokens times vocabulary. On a CPU, larger arrays leave the cache and get fresh pages at every step.
_LOGITS_AT_ONCE = {"cpu": 1 << 21}
_LOGITS_ON_A_GPU = 1 << 26
_WORTH_COMPILING = 1 << 22  # multiply-adds
_MIN_ROWS = 128  # with fewer, a chunk's time goes on reading the weights


class Head(nn.Linear):
    """Gives a logit for every token. `counts` [V] says how common each is.

    head = Head(256, counts)
    logits = head(y)    # [..., V], for decoding
    nats = head.total_loss(y, targets)
    """

    def __init__(self, width: int, counts: NDArray[np.integer]) -> None:
        super().__init__(width, len(counts))
        # Starting from the tokens' frequencies spares the state from having to learn them.
        log_counts = torch.tensor(np.log1p(counts))
        self.bias.data.copy_(log_counts - log_counts.mean())

    def total_loss(self, y: Tensor, targets: Tensor, smoothing: float = 0.0) -> Tensor:
        """The cross-entropy of y [..., H] against targets [...], summed over those that are not PADDING."""
        y, targets = y.reshape(-1, self.in_features), targets.flatten()
        if not (real := targets != PADDING).all():
            y, targets = y[real], targets[real]
        return chunked_loss(y, self.weight, self.bias, targets, smoothing)


def chunked_loss(
    y: Tensor,
    weight: Tensor,
    bias: Tensor,
    targets: Tensor,
    smoothing: float = 0.0,
    own: Tensor | None = None,
) -> Tensor:
    """`cross_entropy(linear(y, weight, bias), targets, reduction="sum")`, a few rows of y [N, H] at a time.

    `own` [N], if given, replaces the logit of each row's target.
    """
    kind = y.device.type
    dtype = torch.get_autocast_dtype(kind) if torch.is_autocast_enabled(kind) else weight.dtype
    worth_it = torch.is_grad_enabled() and len(y) * weight.numel() >= _WORTH_COMPILING
    if worth_it and runs_natively([weight, bias]) and y.is_cpu:
        return _CompiledLoss.apply(y.float(), weight, bias, own, targets, smoothing)
    with torch.autocast(kind, enabled=False):
        return _ChunkedLoss.apply(y, weight, bias, own, targets, smoothing, dtype, torch.is_grad_enabled())


class _ChunkedLoss(torch.autograd.Function):
    """The gradients are worked out while each chunk's logits are at hand, so the backward pass needs none."""

    @staticmethod
    def forward(
        ctx: Any,
        y: Tensor,
        weight: Tensor,
        bias: Tensor,
        own: Tensor | None,
        targets: Tensor,
        smoothing: float,
        dtype: torch.dtype,  # of the matmuls; all else is in the weights' own type
        needs_grad: bool,
    ) -> Tensor:
        N, V = len(y), len(weight)
        rows = max(_MIN_ROWS, _LOGITS_AT_ONCE.get(y.device.type, _LOGITS_ON_A_GPU) // V)
        needs_grad = needs_grad and any(ctx.needs_input_grad)
        table, total = weight.to(dtype), bias.new_zeros(())
        if needs_grad:
            dy, dweight, dbias = torch.empty_like(y), torch.zeros_like(weight), torch.zeros_like(bias)
            down = None if own is None else torch.empty_like(own)
        for start in range(0, N, rows):
            chunk = slice(start, start + rows)
            x, wanted = y[chunk].to(dtype), targets[chunk, None]
            logits = (x @ table.T).to(bias.dtype).add_(bias)
            if own is not None:
                logits.scatter_(1, wanted, own[chunk, None].to(bias.dtype))
            log_probabilities = torch.log_softmax(logits, 1, out=logits)
            total -= (1 - smoothing) * log_probabilities.gather(1, wanted).sum()
            if smoothing:
                total -= smoothing / V * log_probabilities.sum()
            if not needs_grad:
                continue
            errors = log_probabilities.exp_()
            errors.scatter_add_(1, wanted, errors.new_full(wanted.shape, smoothing - 1))
            if smoothing:
                errors -= smoothing / V
            if down is not None:
                down[chunk] = errors.gather(1, wanted)[:, 0]
                errors.scatter_(1, wanted, 0.0)
            dbias += errors.sum(0)
            errors = errors.to(dtype)
            dy[chunk] = errors @ table
            if dtype == dweight.dtype:
                dweight.addmm_(errors.T, x)
            else:
                dweight += errors.T @ x
        if needs_grad:
            ctx.save_for_backward(dy, dweight, dbias, down)
        return total

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, dtotal: Tensor) -> tuple[Tensor | None, ...]:
        scaled = (None if one is None else one * dtotal for one in ctx.saved_tensors)
        return *scaled, *[None] * (len(ctx.needs_input_grad) - 4)


class _CompiledLoss(_ChunkedLoss):
    @staticmethod
    def forward(ctx: Any, *arguments: Any) -> Tensor:
        total, gradients = loss_and_gradients(*arguments)
        ctx.save_for_backward(*gradients)
        return total


_MIN_VOCABULARY = 4000  # below it, too little is saved
# A rare word is seldom likely, but then very likely, so it is drawn more often than it occurs.
_FLATTENING = 0.6


def sample_size(vocabulary: int) -> int:
    """How many tokens a step should score: all of a small vocabulary."""
    return vocabulary if vocabulary < _MIN_VOCABULARY else 16 * round(math.sqrt(vocabulary) * 10 / 16)


class SampledLoss:
    """A sampled softmax (Jean et al., 2015): training scores each target against a part of the vocabulary.

    All the rows of a batch share one sample of `size` tokens, in which the commonest are sure to be.

    A sampled token's logit is raised by minus the log of its probability, so that the sample's exponentials add
    up, on average, to those of the whole vocabulary. It runs on the CPU.
    """

    def __init__(self, counts: NDArray[np.integer], size: int) -> None:
        self.size, self.probabilities = size, torch.tensor(_probabilities(counts, size))
        self._ends = self.probabilities.cumsum(0)[:-1]

    def __call__(self, head: Head, y: Tensor, targets: Tensor) -> Tensor:
        """An estimate of `head.total_loss(y, targets)`, for y [N, H] and targets [N] without padding."""
        drawn = self.draw()
        # One look-up, since each makes a gradient as large as the table.
        tokens = torch.cat([drawn, targets])
        weight, bias = head.weight.index_select(0, tokens), head.bias.index_select(0, tokens)
        (weight, own_weight), (bias, own_bias) = (x.split([self.size, len(y)]) for x in (weight, bias))
        own = torch.linalg.vecdot(y, own_weight) + own_bias
        # A target's own logit takes its column if it was drawn, and otherwise one that is spare.
        columns = torch.full([len(self.probabilities)], self.size)
        columns[drawn] = torch.arange(self.size)
        weight = nn.functional.pad(weight, (0, 0, 0, 1))
        bias = nn.functional.pad(
            bias - self.probabilities[drawn].log().to(bias.dtype), (0, 1), value=-math.inf
        )
        return chunked_loss(y, weight, bias, columns[targets], own=own)

    def draw(self) -> Tensor:
        """Systematic sampling: the probabilities are laid end to end, and a comb of unit spacing falls on them."""
        comb = torch.arange(self.size, dtype=torch.float64) + torch.rand((), dtype=torch.float64)
        return torch.searchsorted(self._ends, comb, right=True)


def _probabilities(counts: NDArray[np.integer], size: int) -> NDArray[np.float64]:
    """Each token's probability of being in a sample. They add up to `size`, and none is above 1."""
    weights = (counts + 1.0) ** _FLATTENING
    ranked = np.sort(weights)[::-1]
    # With the k commonest certain, the others share what is left. The best k is the first that fits.
    scales = (size - np.arange(size)) / np.cumsum(ranked[::-1])[::-1][:size]
    return np.minimum(1.0, weights * scales[np.argmax(scales * ranked[:size] <= 1)])
