"""What the answers depend on: the loss when older inputs are dropped, and when they are shuffled."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from elman.analysis.probe.sampling import Sampler, batches
from elman.tasks.subject import Subject, WindowBatch

LITTLE = 0.05  # of the largest rise in loss that dropping, or shuffling, inputs causes
# A state that has latched passes no gradient, so this looks well beyond where the gradient ends.
_LEAST_WINDOW = 127
_MAX_CASES = 4096
Rise = tuple[float, float]  # of the mean loss, and its standard error


def measure_use(sampler: Sampler, context: int) -> dict[str, Any]:
    """Counts include the current input. Each loss is paired with the whole window's on the same answer."""
    # The current input is one of those in a --window, as it is in training.
    farthest = min(sampler.farthest, sampler.given_window - 1) if sampler.given_window else sampler.farthest
    back = min(farthest, sampler.window(max(_LEAST_WINDOW, context) if farthest > 512 else 512))
    while True:
        trial, half = _Trial(sampler, back), (back + 1) // 2
        kept = {1: trial.keep(1), half: trial.keep(half)}
        if back == farthest or not _matters(kept[half], LITTLE * kept[1][0]):
            break
        back = min(farthest, 4 * back + 3)
    counts = [1 << power for power in range(back.bit_length())]
    kept |= {count: trial.keep(count) for count in counts if count not in kept}
    shuffled = {count: trial.shuffle(count) for count in counts if count < back}

    def little(rises: dict[int, Rise]) -> float:
        """Less than this is rounding, or of no use to anyone."""
        return max(LITTLE * max((rise for rise, _ in rises.values()), default=0), 1e-3 * trial.loss, 1e-9)

    used = _enough(kept, little(kept), back + 1, trial.keep)
    return {
        "loss_name": sampler.subject.loss_name or "share of the output's variance",
        "cases": len(trial.batch.query),
        "window": back + 1,
        "loss": trial.loss,
        "context": used,
        "order_context": _enough(shuffled, little(shuffled), back + 1),
        "kept": trial.points(kept),
        "shuffled": trial.points(shuffled),
    }


class _Trial:
    def __init__(self, sampler: Sampler, back: int) -> None:
        self.sampler, self.subject, self.batch = sampler, sampler.subject, sampler.batch(back, _MAX_CASES)
        self.whole = self._answers(self.subject, self.batch)
        self.loss = float(self.whole.mean()) if self.subject.loss_name else 0.0

    def keep(self, count: int) -> Rise:
        return self._rise(self._answers(*self.subject.truncated(self.batch, count)))

    def shuffle(self, count: int) -> Rise:
        batch, steps = self.batch, np.arange(self.batch.indices.shape[1])
        older = steps <= batch.query[:, None] - count
        keys = np.where(older, -self.sampler.random().random(batch.indices.shape), steps)
        indices = np.take_along_axis(batch.indices, keys.argsort(1), 1)
        return self._rise(self._answers(self.subject, WindowBatch(indices, batch.lengths, batch.query)))

    def points(self, rises: dict[int, Rise]) -> list[dict[str, float]]:
        return [
            {"last": count, "loss": self.loss + rise, "error": error}
            for count, (rise, error) in sorted(rises.items())
        ]

    def _rise(self, answers: np.ndarray) -> Rise:
        with np.errstate(all="ignore"):  # a state that explodes gives NaN, which matters nowhere
            if self.subject.loss_name:
                rises = answers - self.whole
            else:
                rises = np.square(answers - self.whole).sum(1) / (self.whole.var(0).sum() or 1.0)
            return float(rises.mean()), float(rises.std() / math.sqrt(len(rises)))

    @staticmethod
    def _answers(subject: Subject, batch: WindowBatch) -> np.ndarray:
        """The losses [B] or, where there are none, the outputs [B, O]."""
        answers = []
        for part in batches(batch):
            y = subject.read(part)
            answers.append(subject.loss(y, part) if subject.loss_name else subject.outputs(part.at_query(y)))
        return torch.cat(answers).double().numpy()


def _matters(rise: Rise, little: float) -> bool:
    return rise[0] > max(little, 2 * rise[1], 1e-9)


def _enough(
    rises: dict[int, Rise], little: float, window: int, measure: Callable[[int], Rise] | None = None
) -> int:
    """The fewest inputs from which on the rise is little. With `measure` it closes in on that, to a tenth."""
    short = max((count for count, rise in rises.items() if _matters(rise, little)), default=0)
    enough = min((count for count in rises if count > short), default=window)
    while measure and enough - short > max(1, enough // 10):
        count = (short + enough) // 2
        rises[count] = measure(count)
        short, enough = (count, enough) if _matters(rises[count], little) else (short, count)
    return enough
