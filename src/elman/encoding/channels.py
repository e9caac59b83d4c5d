"""Whole series as a classifier reads them: filled, scaled, and several rows to a step if they are long."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from elman.encoding.pieces import Steps
from elman.encoding.ragged import Ragged
from elman.encoding.series import mean_and_scale

_STEPS = 50  # that a series of the usual length is cut into, at the most
_FARTHEST = 20.0  # standard deviations; one wild value must not drown the rest


@dataclass(frozen=True)
class Channels:
    mean: list[float]
    scale: list[float]
    segment: int  # rows to a step

    @classmethod
    def of(cls, series: Sequence[np.ndarray]) -> Channels:
        """From series [T, D], with NaN where a value is missing."""
        # What did not vary in training says nothing, whatever it does later.
        mean, scale = mean_and_scale(np.concatenate(series), slice(None), constant=math.inf)
        segment = math.ceil(np.median([len(one) for one in series]) / _STEPS)
        return cls(mean.tolist(), scale.tolist(), segment)

    @property
    def width(self) -> int:
        return len(self.mean) * self.segment

    def scaled(self, series: np.ndarray) -> np.ndarray:
        """A gap is bridged by a line, since the whole series is at hand. An absent channel is at its mean."""
        scaled = ((series - self.mean) / self.scale).clip(-_FARTHEST, _FARTHEST).astype(np.float32)
        missing = np.isnan(scaled)
        for at in np.flatnonzero(missing.any(0)):
            known = np.flatnonzero(~missing[:, at])
            scaled[:, at] = np.interp(np.arange(len(scaled)), known, scaled[known, at]) if len(known) else 0
        return scaled

    def encode(self, series: Sequence[np.ndarray]) -> Steps:
        parts = []
        for one in series:
            rows = np.arange(math.ceil(len(one) / self.segment) * self.segment)
            parts.append(self.scaled(one).take(rows, 0, mode="clip").reshape(-1, self.width))
        return Steps(Ragged(np.concatenate(parts), np.array([len(part) for part in parts])))
