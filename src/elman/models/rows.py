"""Networks that give an output at every row of a table, or at every sample of a sound."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor, nn

from elman.models.backbone import State, accepts, build_backbone
from elman.models.config import BackboneConfig, Core
from elman.models.ensemble import Ensemble, mean, members
from elman.nn.dropout import Dropout


class Features(nn.Module):
    """Standardised inputs [B, T, D]. Given `early`, a series' drift and its age follow them: [B, T, 2D + 1].

    The drift is from the mean of the first `early` rows. The age stops at `longest`, past which nothing was learned.
    """

    def __init__(self, centre: np.ndarray, scale: np.ndarray, early: int = 0, longest: int = 1) -> None:
        super().__init__()
        self.centre, self.scale = nn.Buffer(torch.tensor(centre)), nn.Buffer(torch.tensor(scale))
        self.early, self.longest = early, longest
        self.output_size = 2 * len(centre) + 1 if early else len(centre)

    def forward(self, x: Tensor) -> Tensor:
        x = (x - self.centre) / self.scale
        if not self.early:
            return x
        age = (0 * x[..., :1] + 1).cumsum(1)
        start = (x * (self.early + 1 - age).clamp(0, 1)).cumsum(1) / age.clamp(max=self.early)
        return torch.cat([x, x - start, age.clamp(max=self.longest) * (5 / self.longest) - 1.5], -1)


class RowNetwork(nn.Module):
    """A linear layer with a ReLU, a backbone and a linear head. The first is as wide as the cell, so any cell fits."""

    def __init__(self, cell: Core, input_size: int, output_size: int, shape: BackboneConfig) -> None:
        super().__init__()
        self.entry = nn.Linear(input_size, shape.hidden)
        self.backbone = build_backbone(cell, shape.hidden, shape)
        self.dropout = Dropout(shape.dropout)
        self.head = nn.Linear(self.backbone.output_size, output_size)

    def forward(
        self, x: Tensor, state: State | None = None, resets: Tensor | None = None
    ) -> tuple[Tensor, State]:
        y, state = self.backbone(self.entry(x).relu(), state, resets=resets)
        return self.head(self.dropout(y)).float(), state

    def group_lasso(self) -> Tensor:
        """A penalty that drops whole inputs."""
        return self.entry.weight.norm(dim=0).sum()


class EffectNetwork(nn.Module):
    """A backbone on the samples, whose head corrects a gain (Wright, Damskägg and Välimäki 2019)."""

    def __init__(self, cell: Core, input_size: int, output_size: int, shape: BackboneConfig) -> None:
        super().__init__()
        fits = accepts(cell, input_size, shape)
        self.entry = nn.Identity() if fits else nn.Linear(input_size, shape.hidden)
        self.backbone = build_backbone(cell, input_size if fits else shape.hidden, shape)
        self.head = nn.Linear(self.backbone.output_size, output_size)
        self.skip = nn.Linear(input_size, output_size, bias=False)
        nn.init.zeros_(self.skip.weight)

    def forward(
        self, x: Tensor, state: State | None = None, resets: Tensor | None = None
    ) -> tuple[Tensor, State]:
        y, state = self.backbone(self.entry(x), state, resets=resets)
        return (self.head(y) + self.skip(x)).float(), state


class Numbers(nn.Module):
    """The mean of the members' outputs in the targets' units, with the `nonnegative` ones clipped at zero."""

    def __init__(self, centre: np.ndarray, scale: np.ndarray, nonnegative: np.ndarray) -> None:
        super().__init__()
        self.centre, self.scale, self.clipped = (
            nn.Buffer(torch.tensor(one, dtype=torch.float32)) for one in (centre, scale, nonnegative)
        )
        self.clips = bool(nonnegative.any())

    def forward(self, outputs: list[Tensor]) -> Tensor:
        y = mean(outputs) * self.scale + self.centre
        return y + self.clipped * (-y).relu() if self.clips else y


def probabilities(logits: list[Tensor]) -> Tensor:
    return mean([one.softmax(-1) for one in logits])


class RowModel(nn.Module):
    """All that is saved: from rows in their own units to the answers at each."""

    def __init__(
        self, features: Features, network: nn.Module | Ensemble, answer: Callable[[list[Tensor]], Tensor]
    ) -> None:
        super().__init__()
        self.features, self.network, self.answer = features, network, answer

    def forward(self, x: Tensor) -> Tensor:
        return self.answer(run_members(self.network, self.features(x))[0])


def run_members(
    network: nn.Module, x: Tensor, state: State | None = None, resets: Tensor | None = None
) -> tuple[list[Tensor], State]:
    """Each member's outputs, and all their states. Those after the first's are named as "2:h"."""
    outputs, after = [], dict[str, Tensor]()
    for number, member in enumerate(members(network), 1):
        own = f"{number}:" if number > 1 else ""
        before = {
            name.removeprefix(own): value
            for name, value in (state or {}).items()
            if name.startswith(own) and ":" not in name.removeprefix(own)
        }
        y, last = member(x, before or None, resets)
        outputs.append(y)
        after |= {own + name: value for name, value in last.items()}
    return outputs, after
