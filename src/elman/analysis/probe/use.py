"""How much history the predictions use: an ablation that drops the older inputs, or shuffles them."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import torch

from elman.analysis.probe.sampling import Sampler, minibatches
from elman.tasks.subject import Subject, WindowBatch

TOLERANCE = 0.01  # of the loss with the whole window
# Where history lowers the loss only a little, the tolerance is this share of that gain, down to a floor.
_GAIN_TOLERANCE, _MIN_TOLERANCE = 0.05, 0.001
_VARIANCE_TOLERANCE = 1e-4  # for a network without a loss: 1% of its output's standard deviation
_WARM_UP = 0.005  # of the gain: a rise this small may come from starting at an empty state
_ROUNDING = 1e-9
_MIN_WINDOW = 127
_MAX_CASES = 4096


class Rise(NamedTuple):
    """How much an ablation raises the mean loss. Comparisons are false for NaN, which an exploding state gives."""

    mean: float
    error: float  # the standard error

    def may_exceed(self, limit: float) -> bool:
        return self.mean + 2 * self.error > max(limit, _ROUNDING)

    def clearly_exceeds(self, limit: float) -> bool:
        return self.mean > max(limit, 2 * self.error, _ROUNDING)


class Ablation:
    """Sampled predictions with `back` steps of history. Each ablated loss is paired with the intact one."""

    def __init__(self, sampler: Sampler, back: int, cases: int = _MAX_CASES, share: float = 1.0) -> None:
        self.sampler, self.subject, self.batch = sampler, sampler.subject, sampler.batch(back, cases, share)
        self.intact = predictions(self.subject, self.batch)
        self.loss = float(self.intact.mean()) if self.subject.loss_name else 0.0

    def keep(self, count: int) -> Rise:
        """With only the last `count` inputs."""
        return self._rise(predictions(*self.subject.truncated(self.batch, count)))

    def shuffle(self, count: int) -> Rise:
        """With all but the last `count` inputs in a random order."""
        batch, steps = self.batch, np.arange(self.batch.indices.shape[1])
        older = steps <= batch.query[:, None] - count
        keys = np.where(older, -self.sampler.random().random(batch.indices.shape), steps)
        indices = np.take_along_axis(batch.indices, keys.argsort(1), 1)
        return self._rise(predictions(self.subject, WindowBatch(indices, batch.lengths, batch.query)))

    def permute(self, features: list[int], back: int = 0) -> Rise:
        """With these features taken from other windows: all of them, or those from `back` steps before on."""
        subject, values = self.subject, self.subject.steps.values
        others = self.sampler.random().permutation(self.batch.scored)
        shifts = dict(zip(self.batch.scored.tolist(), (others - self.batch.scored).tolist(), strict=True))

        def swapped(part: WindowBatch) -> np.ndarray:
            inputs, shift = values[part.indices], np.array([shifts[index] for index in part.scored.tolist()])
            sequences = subject.sequence_of(part.scored + shift)
            first, count = (one[sequences, None] for one in (subject.steps.starts, subject.steps.lengths))
            other = values[
                (part.indices + shift[:, None]).clip(first, first + count - 1)[..., None], features
            ]
            old = (np.arange(part.indices.shape[1]) <= part.query[:, None] - back) | (not back)
            inputs[..., features] = np.where(old[..., None], other, inputs[..., features])
            return inputs

        return self._rise(predictions(subject, self.batch, swapped))

    def tolerance(self, gain: float) -> float:
        """The rise that counts as no harm, where all of the history lowers the loss by `gain`."""
        if not self.subject.loss_name:
            return _VARIANCE_TOLERANCE
        return max(_MIN_TOLERANCE * self.loss, min(TOLERANCE * self.loss, _GAIN_TOLERANCE * gain))

    def _rise(self, ablated: np.ndarray) -> Rise:
        with np.errstate(all="ignore"):
            if self.subject.loss_name:
                rises = ablated - self.intact
            else:
                rises = np.square(ablated - self.intact).sum(1) / (self.intact.var(0).sum() or 1.0)
            return Rise(float(rises.mean()), float(rises.std() / math.sqrt(len(rises))))


def predictions(
    subject: Subject, batch: WindowBatch, edit: Callable[[WindowBatch], np.ndarray] | None = None
) -> np.ndarray:
    """The scored steps' losses [B] or, without a loss, their outputs [B, O]. `edit` gives a batch's inputs."""
    results = []
    for part in minibatches(batch):
        y = subject.run(edit(part), part) if edit else subject.read(part)
        results.append(subject.loss(y, part) if subject.loss_name else subject.outputs(part.at_query(y)))
    return torch.cat(results).double().numpy()


def measure_use(sampler: Sampler, gradient_reach: int) -> dict[str, Any]:
    """Counts include the current input, as --window does in training."""
    ablation, kept, back, beyond = _widen(sampler, gradient_reach)
    counts, window = [1 << power for power in range(back.bit_length())], back + 1
    kept |= {count: ablation.keep(count) for count in counts if count not in kept}
    shuffled = {count: ablation.shuffle(count) for count in counts if count < back}
    gain = max(0.0, *(rise.mean for rise in kept.values()))
    tolerance = ablation.tolerance(gain)

    # The advice errs on the long side: a count is enough only if the rise is under the tolerance beyond doubt.
    needed = _fewest(kept, lambda rise: rise.may_exceed(tolerance), window, ablation.keep)
    order = _fewest(shuffled, lambda rise: rise.clearly_exceeds(tolerance), window, ablation.shuffle)
    # Older inputs that barely move the loss, and serve as well in any order, only warm the state up.
    informative = _fewest(kept, lambda rise: rise.may_exceed(_WARM_UP * gain), window, ablation.keep)
    context = min(needed, max(order, informative))
    if beyond:
        needed = context = window
    elif context < window and context not in kept:
        kept[context] = ablation.keep(context)

    def points(rises: dict[int, Rise]) -> list[dict[str, float]]:
        return [
            {"last": count, "loss": ablation.loss + rise.mean, "error": rise.error}
            for count, rise in sorted(rises.items())
        ]

    return {
        "loss_name": sampler.subject.loss_name or "share of the output's variance",
        "cases": len(ablation.batch.query),
        "window": window,
        "loss": ablation.loss,
        "context": context,
        "needed": needed,
        "order_context": order,
        "gain_beyond_window": beyond,
        "kept": points(kept),
        "shuffled": points(shuffled),
    }


def _widen(sampler: Sampler, gradient_reach: int) -> tuple[Ablation, dict[int, Rise], int, float]:
    """Widens the window until neither its older half nor anything before it lowers the loss.

    Returns the ablation, the rises measured on the way, its history, and the gain from a longer one.
    """
    limit = min(sampler.farthest, sampler.given_window - 1) if sampler.given_window else sampler.farthest
    back = min(limit, sampler.window(max(_MIN_WINDOW, gradient_reach) if limit > 512 else 512))
    # A latched state passes no gradient, and a long delay may have nothing that matters before it. So a few
    # predictions get as much history as there is, and as the budget allows.
    longest = min(sampler.longest, sampler.affordable_window)
    distant = Ablation(sampler, longest) if longest > back else None
    while True:
        ablation, half = Ablation(sampler, back), (back + 1) // 2
        kept = {count: ablation.keep(count) for count in {1, half}}
        tolerance = ablation.tolerance(kept[1].mean)
        older = distant.keep(back + 1) if distant and longest > back else Rise(0.0, 0.0)
        beyond = older.mean if older.clearly_exceeds(tolerance) else 0.0
        if back == limit or not (beyond or kept[half].clearly_exceeds(tolerance)):
            return ablation, kept, back, beyond
        back = min(limit, 4 * back + 3)


def _fewest(
    rises: dict[int, Rise], harmful: Callable[[Rise], bool], window: int, measure: Callable[[int], Rise]
) -> int:
    """The smallest count from which on no rise is harmful. Bisects to within 10%, and adds to `rises`."""
    short = max((count for count, rise in rises.items() if harmful(rise)), default=0)
    enough = min((count for count in rises if count > short), default=window)
    while short and enough - short > max(1, enough // 10):
        count = (short + enough) // 2
        rises[count] = measure(count)
        short, enough = (count, enough) if harmful(rises[count]) else (short, count)
    return min(enough, window)
