"""Random continuation, over any step function."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from numbers import Integral

import numpy as np
from numpy.typing import NDArray

from elman.errors import DivergedError, ElmanError

Scores = NDArray[np.floating]  # [V]: log probabilities, up to a constant


@dataclass(frozen=True)
class Sampler:
    """Draws each token from the model's distribution, reshaped in the order of these fields."""

    banned: tuple[int, ...] = ()
    temperature: float = 1.0  # 0 takes the likeliest token
    top_k: int | None = None  # keep this many of the likeliest tokens
    top_p: float | None = None  # keep the fewest tokens that hold this share of the probability

    def __post_init__(self) -> None:
        if not 0 <= self.temperature < math.inf:
            raise ElmanError(f"--temperature must be 0 or more, but is {self.temperature}.")
        if self.top_k is not None and not (isinstance(self.top_k, Integral) and self.top_k >= 1):
            raise ElmanError(f"--top-k must be a whole number, 1 or more, but is {self.top_k!r}.")
        if self.top_p is not None and not 0 < self.top_p <= 1:
            raise ElmanError(f"--top-p must be above 0 and at most 1, but is {self.top_p}.")

    def probabilities(self, scores: Scores) -> NDArray[np.float64]:
        scores = scores.astype(np.float64)
        scores[list(self.banned)] = -np.inf
        if not np.isfinite(scores.max()):
            raise DivergedError("The model's scores are not finite: its state or its weights have blown up.")
        if self.temperature == 0:
            return (np.arange(len(scores)) == scores.argmax()).astype(np.float64)
        with np.errstate(over="ignore"):  # a tiny temperature sends all but the best to minus infinity
            weights = np.exp((scores - scores.max()) / self.temperature)
        if self.top_k is not None or self.top_p is not None:
            order = np.argsort(-weights, kind="stable")
            running = np.cumsum(weights[order[: self.top_k]])
            kept = np.searchsorted(running, (self.top_p or 1.0) * running[-1]) + 1
            weights[order[kept:]] = 0
        return weights / weights.sum()

    def sample(
        self, step: Callable[[int], Scores], scores: Scores, random: np.random.Generator
    ) -> Iterator[int]:
        """Tokens without end. The first is drawn from `scores`, and `step` scores what follows each."""
        while True:
            token = int(random.choice(len(scores), p=self.probabilities(scores)))
            yield token
            scores = step(token)
