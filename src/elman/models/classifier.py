"""One answer for a whole sequence, from the mean and the max of a backbone's outputs over time."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import embedding, embedding_bag, layer_norm, pad

from elman.data.features import CLIP, EncodedExamples, Features, SeriesFeatures, SoundFeatures, TextFeatures
from elman.models.arrays import to_tensor
from elman.models.config import BackboneConfig, Core
from elman.models.encoder import Encoder
from elman.models.ensemble import mean
from elman.nn.dropout import Dropout

_TAPS = 3  # spectra that the first layer of a sound model sees at once


class Classifier(nn.Module):
    """Reads steps of `width` numbers: a text's embedded pieces, a series' scaled rows, or log-mel spectra.

    Its `shortcut` pools the inputs too. Without it, a run spends most of its epochs on learning to pass them through
    the cell. For a series it adds the first and the last step. Format 1 had no shortcut, and no norms.
    """

    def __init__(
        self,
        cell: Core,
        features: Features,
        width: int,
        outputs: int,
        shape: BackboneConfig,
        causal: bool,
        shortcut: bool,
    ) -> None:
        super().__init__()
        self.width, self.shortcut = width, shortcut
        self.sees_ends = shortcut and isinstance(features, SeriesFeatures)
        self.pieces = Pieces(len(features.pieces), width) if isinstance(features, TextFeatures) else None
        self.conv = nn.Linear(_TAPS * width, shape.hidden) if isinstance(features, SoundFeatures) else None
        width = shape.hidden if self.conv else width
        self.backbone = Encoder(cell, width, shape, causal)
        self.dropout = Dropout(shape.dropout)
        self.head = nn.Linear(
            (4 if self.sees_ends else 2) * (self.backbone.output_size + shortcut * width), outputs
        )

    def inputs(self, steps: EncodedExamples) -> Tensor:
        """[B, T, width]."""
        if self.pieces is None:
            return to_tensor(steps.sequences.padded(), self)
        return self.dropout(self.pieces.of(steps))

    def forward(self, x: Tensor, lengths: Tensor | None = None) -> Tensor:
        """Logits [B, outputs]."""
        if self.conv:
            x = self.conv(torch.cat([delayed(x, steps) for steps in range(_TAPS)], -1)).relu()
        y = self.backbone(x, lengths)
        summary = pooled(y, lengths)
        if (
            self.sees_ends
        ):  # a series' few channels get no norm or dropout, and a gain to match the cell's many
            summary = self.dropout(torch.cat([_normed(summary), ends(y, lengths)], -1))
            direct = torch.cat([pooled(x, lengths), ends(x, lengths)], -1)
            return self.head(
                torch.cat([summary, direct * max(1, (summary.shape[1] / direct.shape[1]) ** 0.5)], -1)
            )
        if self.shortcut:
            summary = torch.cat([_normed(summary), _normed(pooled(x, lengths))], -1)
        return self.head(self.dropout(summary))


class Pieces(nn.Embedding):
    """A vector for each piece of text. The last ones may be fixed, pretrained vectors under a learned projection."""

    fixed: Tensor

    def __init__(self, count: int, width: int) -> None:
        super().__init__(count, width)
        nn.init.normal_(self.weight, std=0.02)  # so that a piece means only what it has learned
        self.projection: nn.Linear | None = None

    def use_pretrained(self, vectors: np.ndarray) -> None:
        self.weight = nn.Parameter(self.weight.data[: -len(vectors)].clone())
        self.register_buffer("fixed", torch.as_tensor(vectors), persistent=False)
        self.projection = nn.Linear(vectors.shape[1], self.embedding_dim, bias=False)

    def table(self) -> Tensor:
        return torch.cat([self.weight, self.projection(self.fixed)]) if self.projection else self.weight

    def of(self, steps: EncodedExamples) -> Tensor:
        assert steps.bags is not None
        pieces, starts, sizes = (
            to_tensor(one, self) for one in (steps.bags.values, steps.bags.starts, steps.bags.lengths)
        )
        fixed = pieces >= len(self.weight)
        sums = embedding_bag(
            pieces.masked_fill(fixed, 0),
            self.weight,
            starts,
            mode="sum",
            per_sample_weights=(~fixed).float() if self.projection else None,
        )
        if self.projection:
            bags = torch.arange(len(sizes), device=sizes.device).repeat_interleave(sizes)[fixed]
            sums = sums.index_add(
                0, bags, self.projection(self.fixed[pieces[fixed] - len(self.weight)]).to(sums.dtype)
            )
        vectors, bags = sums / sizes.sqrt()[:, None], to_tensor(steps.sequences.padded(), self)
        first, *others = (embedding(column, vectors) for column in bags.unbind(-1))
        return sum(others, first)


class Scaler(nn.Module):
    shift: Tensor
    factor: Tensor

    def __init__(self, features: SeriesFeatures) -> None:
        super().__init__()
        for name, values in zip(("shift", "factor"), features.scaler(), strict=True):
            self.register_buffer(name, torch.as_tensor(values))

    def forward(self, x: Tensor) -> Tensor:
        return ((x - self.shift) * self.factor).clamp(-CLIP, CLIP)


class LogMel(nn.Module):
    """From hops of samples [B, T, hop] to `features.standardised` spectra, as two fixed matmuls."""

    dft: Tensor
    filters: Tensor
    mean: Tensor
    balance: Tensor

    def __init__(self, features: SoundFeatures) -> None:
        super().__init__()
        size, self.bins, self.floor = len(features.window), len(features.filters), features.floor
        angles = 2 * np.pi * np.outer(np.arange(size), np.arange(self.bins)) / size
        dft = features.window[:, None] * np.hstack([np.cos(angles), np.sin(angles)])
        arrays = {"dft": dft, "filters": features.filters, "mean": features.mean, "balance": features.balance}
        for name, values in arrays.items():
            self.register_buffer(name, torch.tensor(values, dtype=torch.float32))

    def forward(self, hops: Tensor) -> Tensor:
        squares = (torch.cat([delayed(hops, 1), hops], -1) @ self.dft) ** 2
        power = squares[..., : self.bins] + squares[..., self.bins :]
        return ((power @ self.filters + self.floor).log() - self.mean) @ self.balance


@dataclass(frozen=True)
class Output:
    """How logits become answers: `scale` and `shift` them, and apply the target's activation."""

    target: str
    scale: float
    shift: float = 0.0

    def __call__(self, logits: Tensor) -> Tensor:
        y = logits * self.scale + self.shift
        return y.softmax(-1) if self.target == "class" else y.sigmoid() if self.target == "labels" else y


class Predictor(nn.Module):
    """All that a model file holds: the front end, the classifiers, and the mean of their answers.

    For a text it reads each classifier's embedded step, side by side.
    """

    def __init__(self, features: Features, members: list[Classifier], output: Output) -> None:
        super().__init__()
        self.members, self.output = nn.ModuleList(members), output
        self.front: nn.Module | None = None
        if not isinstance(features, TextFeatures):
            self.front = LogMel(features) if isinstance(features, SoundFeatures) else Scaler(features)

    def forward(self, x: Tensor) -> Tensor:
        count = len(self.members)
        inputs = [self.front(x)] * count if self.front else x.chunk(count, -1)
        return mean([self.output(member(one)) for member, one in zip(self.members, inputs, strict=True)])


def delayed(x: Tensor, steps: int) -> Tensor:
    return pad(x, (0, 0, steps, 0))[:, :-steps] if steps else x


def pooled(y: Tensor, lengths: Tensor | None) -> Tensor:
    """[B, 2H]: the mean and then the max of [B, T, H]."""
    if lengths is None:
        return torch.cat([y.mean(1), y.amax(1)], -1)
    real = (torch.arange(y.shape[1], device=y.device) < lengths[:, None])[..., None]
    # Adding a mask, and amax, take two thirds of the time of masked_fill and max.
    return torch.cat([(y * real).sum(1) / lengths[:, None], (y + real.float().log()).amax(1)], -1)


def ends(y: Tensor, lengths: Tensor | None) -> Tensor:
    """[B, 2H]: the first and then the last step of [B, T, H]."""
    last = y[:, -1] if lengths is None else y[torch.arange(len(y), device=y.device), lengths - 1]
    return torch.cat([y[:, 0], last], -1)


def _normed(x: Tensor) -> Tensor:
    return layer_norm(x, x.shape[-1:])
