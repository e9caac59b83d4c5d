"""Training data as batches: separate examples shuffled, or one long sequence in windows."""

from __future__ import annotations

import math
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from elman.data.ragged import Places
from elman.training.job import Budget, TrainingPlan
from elman.training.options import Options

MIN_STEPS = 400  # a tiny set is repeated until it has had this many updates
_POOL = 8  # batches sorted by length together: less padding, and still a mix that changes every epoch
_PAIR_POOL = 100  # attention, unlike the time loop, pays for padding
_FEW_TO_CHOOSE_BY = (
    200  # with fewer answers to validate on, the best score is luck and the last weights are better
)


class Batches:
    """`batches[step]` are the examples for that step. Each comes once an epoch."""

    def __init__(self, lengths: Places, size: int, seed: int) -> None:
        self.lengths, self.seed = lengths, seed
        self.count = math.ceil(len(lengths) / size)  # in an epoch
        self._epoch = -1
        self._batches: list[Places] = []

    def __getitem__(self, step: int) -> Places:
        epoch, at = divmod(step, self.count)
        if epoch != self._epoch:
            random = np.random.default_rng([self.seed, epoch])
            batches = self._cut(random.permutation(len(self.lengths)))
            self._epoch, self._batches = epoch, [batches[n] for n in random.permutation(self.count)]
        return self._batches[at]

    def plan(
        self, options: Options, deadline: float, unit: str, epochs: float, rate: float, answers: int
    ) -> TrainingPlan:
        """`epochs` and `rate` are the task's defaults. `answers` is how many validation scores."""
        steps = options.steps or math.ceil((options.epochs or epochs) * self.count)
        if not (options.steps or options.epochs):
            steps = max(steps, MIN_STEPS)
        checks = 10 if answers >= _FEW_TO_CHOOSE_BY else 1
        size = len(self.lengths) / self.count
        budget, rate = Budget(steps, deadline), options.learning_rate or rate
        return TrainingPlan(budget, rate, 0.05, checks, unit, round(size), round(size) * self.count)

    def _cut(self, order: Places) -> list[Places]:
        # Sorting a small set would put the same examples together every time.
        if self.count >= 4 * _POOL:
            pools = np.arange(len(order)) * (self.count // _POOL) // len(order)
            order = order[np.lexsort((self.lengths[order], pools))]
        return np.array_split(order, self.count)


class EvenBatches(Batches):
    """For pairs: bucketed by source length and then by target length (`written`), and cut to equal numbers of tokens.

    So a batch has `size` examples on average, and fewer where they are long.
    """

    def __init__(self, lengths: Places, written: Places, size: int, seed: int) -> None:
        super().__init__(lengths, size, seed)
        self.written = written

    def _cut(self, order: Places) -> list[Places]:
        if self.count >= _POOL:
            pools = np.arange(len(order)) * max(2, self.count // _PAIR_POOL) // len(order)
            # Up and down in turn, so that a batch across two pools or two lengths is not of both extremes.
            read = self.lengths[order] * (-1) ** pools
            order = order[np.lexsort((self.written[order] * (-1) ** self.lengths[order], read, pools))]
        running, before = np.cumsum((self.lengths + self.written)[order]), np.arange(1, self.count)
        cuts = np.searchsorted(running, before * running[-1] / self.count, side="right")
        # However long one example is, no batch is empty.
        return np.split(
            order, before + np.maximum.accumulate((cuts - before).clip(0, len(order) - self.count))
        )


# One long sequence as batches of windows, for backpropagation through time with the state carried.

Tokens = NDArray[np.int32]


class Sliced(Protocol):
    """Tokens in an array, or in a file."""

    def __len__(self) -> int: ...

    def __getitem__(self, places: slice, /) -> Tokens: ...


def training_window(tokens: Sliced, batch: int, window: int, step: int) -> Tokens:
    """[B, T + 1] tokens, of more than T. Each row continues from where it stopped at the previous step.

    The rows start evenly spaced and go round the sequence as a ring, so nothing is dropped at its end and
    the cuts between windows move from one epoch to the next.
    """
    rows = []
    for row in range(batch):
        start = (row * len(tokens) // batch + step * window) % len(tokens)
        run = tokens[start : start + window + 1]
        rows.append(run if len(run) > window else np.concatenate([run, tokens[: window + 1 - len(run)]]))
    return np.stack(rows)


def scoring_places(length: int, most: int, shortest: int = 2000, rows: int = 32) -> NDArray[np.int64]:
    """[B, T] positions in a sequence, to score as one batch; those from `length` on are padding.

    They cover every position but the first, or about `most` of them in evenly spaced runs. Each row starts
    from an empty state, so rows are no shorter than `shortest` where there is a choice.
    """
    wanted = min(length - 1, most)
    rows = max(1, min(rows, wanted // shortest))
    stride = -(-(length - 1) // rows)
    return 1 + stride * np.arange(rows)[:, None] + np.arange(-(-wanted // rows))
