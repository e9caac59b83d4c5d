"""Sampling and beam search, over any step function."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from numbers import Integral, Real

import numpy as np
from numpy.typing import NDArray

from elman.data.ragged import Places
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


BatchScores = NDArray[np.floating]  # [N, V]: for each hypothesis, the log probability of every next token
# step(parents, tokens): row i carries on row `parents[i]` of the scores before, with `tokens[i]`.
Step = Callable[[Places, Places], BatchScores]
MAX_WIDTH = 1000


@dataclass(frozen=True)
class Hypothesis:
    tokens: list[int]  # without the end token
    log_probability: float  # with the end token's
    score: float  # what it is ranked by: log_probability / length ** length_penalty
    ended: bool  # if not, it was cut at the limit, and ranks below all that ended


@dataclass(frozen=True)
class Beam:
    """Keeps each example's `width` likeliest continuations at every step. A width of 1 is greedy.

        found = Beam(5, n_best=2).search(step, first_scores, limits=[20, 35], end=1)
        found[0][0].tokens    # the best for the first example

    No example's search looks at another's scores, length or progress.
    """

    width: int = 5
    n_best: int = 1
    length_penalty: float = 1.0  # 0 ranks by probability, which favours the short; 1 by its mean a token

    def __post_init__(self) -> None:
        for flag, value in (("--n-best", self.n_best), ("--beam", self.width)):
            if not (isinstance(value, Integral) and 1 <= value <= MAX_WIDTH):
                raise ElmanError(f"{flag} must be a whole number from 1 to {MAX_WIDTH:,}, not {value!r}.")
        if self.n_best > self.width:
            raise ElmanError(f"--n-best {self.n_best} needs a --beam at least as wide, not {self.width}.")
        if not (isinstance(self.length_penalty, Real) and 0 <= self.length_penalty <= 10):
            raise ElmanError(f"--length-penalty must be from 0 to 10, not {self.length_penalty!r}.")

    @classmethod
    def asked_for(cls, width: int | None, n_best: int | None, length_penalty: float | None) -> Beam:
        """From a user's options, any of which may be unset. The default width grows to hold the n best."""
        if width is None:
            width = max(cls.width, n_best) if isinstance(n_best, Integral) else cls.width
        penalty = cls.length_penalty if length_penalty is None else length_penalty
        return cls(width, cls.n_best if n_best is None else n_best, penalty)

    def search(
        self,
        step: Step,
        scores: BatchScores,
        limits: Sequence[int] | Places,
        end: int | None = None,
        banned: Sequence[int] = (),
    ) -> list[list[Hypothesis]]:
        """For each example, its `n_best` hypotheses from the best down, or as many as there are.

        `scores` [B, V] are for the first token. An example takes at most its limit of tokens, `end` included.
        """
        max_lengths = np.asarray(limits, np.int64)
        found = [[] if limit > 0 else [Hypothesis([], 0.0, 0.0, False)] for limit in max_lengths]
        to_beat = np.full(len(max_lengths), -math.inf)  # each example's nth best score so far
        owners, totals = np.arange(len(max_lengths)), np.where(max_lengths > 0, 0.0, -math.inf)
        trail: list[tuple[Places, Places]] = []  # the parents and tokens of the rows that went on
        while len(owners):
            parents, tokens, totals = self._best(scores, owners, totals, banned)
            owners, length = owners[parents], len(trail) + 1
            ended = tokens == end
            done = ended | (length >= max_lengths[owners])
            for row in np.flatnonzero(done):
                total, kept = float(totals[row]), found[owners[row]]
                path = _path(trail, parents[row]) + ([] if ended[row] else [int(tokens[row])])
                kept.append(Hypothesis(path, total, total / length**self.length_penalty, bool(ended[row])))
                kept.sort(key=lambda one: (not one.ended, -one.score))
                del kept[self.n_best :]
                if len(kept) == self.n_best and kept[-1].ended:
                    to_beat[owners[row]] = kept[-1].score
            # A total only falls, so a row does best by losing nothing more and running to the limit.
            going = ~done & (totals / max_lengths[owners] ** float(self.length_penalty) > to_beat[owners])
            owners, totals = owners[going], totals[going]
            trail.append((parents[going], tokens[going]))
            if len(owners):
                scores = step(*trail[-1])
        if not all(found):
            raise DivergedError("The model gives every token that may be written a probability of zero.")
        return found

    def _best(
        self, scores: BatchScores, owners: Places, totals: NDArray[np.float64], banned: Sequence[int]
    ) -> tuple[Places, Places, NDArray[np.float64]]:
        """The row, token and total of each owner's likeliest continuations, owner after owner."""
        if not scores.max() < math.inf:
            raise DivergedError("The model's scores are not finite: its state or its weights have blown up.")
        costs = -scores
        costs[:, list(banned)] = math.inf
        count = min(self.width, costs.shape[1])
        tokens = costs.argmin(1)[:, None] if count == 1 else np.argpartition(costs, count - 1)[:, :count]
        rows, tokens = np.arange(len(costs)).repeat(count), tokens.ravel()
        totals, owners = totals[rows] - costs[rows, tokens], owners[rows]
        order = np.lexsort((tokens, rows, -totals, owners))
        ranks = np.arange(len(order)) - np.searchsorted(owners, owners)
        order = order[(ranks < self.width) & (totals[order] > -math.inf)]
        return rows[order], tokens[order], totals[order]


def _path(trail: list[tuple[Places, Places]], row: int) -> list[int]:
    """The tokens that led to a row of the latest scores."""
    path = []
    for parents, tokens in reversed(trail):
        path.append(int(tokens[row]))
        row = parents[row]
    return path[::-1]
