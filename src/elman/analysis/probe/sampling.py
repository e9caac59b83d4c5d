"""Which steps the probes look at, and the kinds and classes into which they sort tokens."""

from __future__ import annotations

from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple

import numpy as np

from elman.data.ragged import Places
from elman.errors import ElmanError
from elman.nn import Recurrent
from elman.tasks.subject import Subject, WindowBatch

# The multiply-adds of one pass over a sample. A larger model gets fewer steps, so that each takes about as long.
_BUDGET = 5e10
_STATE_COST = 16  # a step's element-wise work on one number of the state, in a matmul's multiply-adds
_MAX_STEPS = 1 << 17
_MIN_CASES = 16
_MINIBATCH_STEPS, _MINIBATCH_ROWS = 1 << 13, 256

_OWN_CLASSES = 64  # the commonest tokens are each a class of the read-out
_HASH_BITS = 3  # rarer tokens of one kind share 2 ** _HASH_BITS classes
_COMMON_WORDS = 100


class Symbols(NamedTuple):
    """The distinct names of the tokens. Several token ids may share one."""

    names: list[str]
    of_token: Places  # each token id's index in `names`
    counts: Places  # of each name in the data


class Sampler:
    def __init__(self, subject: Subject, seed: int, window: int | None, max_window: int) -> None:
        self.subject, self.seed, self.given_window = subject, seed, window
        self.histories = subject.steps_before(subject.scored)
        if not len(self.histories):
            raise ElmanError("There is nothing to probe: the data has no target that the model can predict.")
        # Further back than this quantile, there would be only a handful of cases to judge by.
        self.longest = min(max_window, int(np.quantile(self.histories, 0.9, method="higher")))
        if self.longest < 1:
            raise ElmanError(
                f"Probing needs sequences of several {subject.unit}s, but nearly all of these have just one. "
                "Give longer data: a few thousand steps are enough."
            )
        self.farthest = min(self.longest, window or max_window)
        layers = [module for module in subject.network.modules() if isinstance(module, Recurrent)]
        self.state_size = sum(size for layer in layers for size in layer.state_sizes.values())
        weights = sum(weight.numel() for weight in subject.network.parameters())
        self.step_cost = max(_BUDGET / _MAX_STEPS, weights + _STATE_COST * self.state_size)
        self.steps = int(_BUDGET / self.step_cost)  # in one pass

    @property
    def affordable_window(self) -> int:
        """The longest window at which the smallest sample is still within the budget."""
        return self.steps // _MIN_CASES

    def stop_at(self, back: int) -> None:
        """Keeps every later probe from looking further back."""
        self.longest = self.farthest = back

    def random(self) -> np.random.Generator:
        """A fresh generator, so that no probe's sample depends on what another drew."""
        return np.random.default_rng(self.seed)

    def window(self, wanted: int) -> int:
        """The user's window, or else as much of the wanted one as the data allows."""
        return self.farthest if self.given_window else min(wanted, self.farthest)

    def batch(self, back: int, cases: int, share: float = 1.0) -> WindowBatch:
        """Up to `cases` scored steps, each with `back` steps of history, for this share of one pass's budget."""
        subject = self.subject
        scored = subject.scored[with_history(self.histories, back)]
        length = min(back, self.histories.mean()) + 1 + min(subject.lookahead, subject.observed.mean())
        affordable = int(share * _BUDGET / (length * self.step_cost + subject.head_cost))
        count = min(len(scored), cases, max(_MIN_CASES, affordable))
        chosen = self.random().choice(scored, count, replace=False)
        return subject.batch(chosen[np.argsort(subject.steps_before(chosen), kind="stable")], back)

    @cached_property
    def symbols(self) -> Symbols:
        assert self.subject.tokens
        numbers: dict[str, int] = {}
        of_token = np.array([numbers.setdefault(name, len(numbers)) for name in self.subject.tokens.names])
        counts = np.bincount(of_token[self.subject.steps.values], minlength=len(numbers))
        return Symbols(list(numbers), of_token, counts)


def with_history(histories: Places, back: int) -> np.ndarray:
    """A mask of the cases with at least this much history, or of all cases if under half have it."""
    full = histories >= back
    return full if full.mean() >= 0.5 else np.ones_like(full)


def minibatches(batch: WindowBatch, steps: int = _MINIBATCH_STEPS) -> Iterator[WindowBatch]:
    rows = min(_MINIBATCH_ROWS, max(4, steps // batch.indices.shape[1]))
    return (batch.take(slice(start, start + rows)) for start in range(0, len(batch.query), rows))


def kinds_of(sampler: Sampler) -> list[str]:
    """The kind of each of `sampler.symbols`, such as "capitals" or "rarer words"."""
    names, _, counts = sampler.symbols
    ranks = (-counts).argsort(kind="stable").argsort()
    unit = sampler.subject.unit
    return [_kind(name, unit, rank < _COMMON_WORDS) for name, rank in zip(names, ranks, strict=True)]


def classes_of(sampler: Sampler) -> Places:
    """The read-out's class for each token id.

    Rare tokens of one kind are grouped by the signs of their embeddings' top principal components.
    """
    assert sampler.subject.tokens
    _, symbols, counts = sampler.symbols
    common = np.argsort(-counts, kind="stable")[:_OWN_CLASSES]
    kinds = np.unique(kinds_of(sampler), return_inverse=True)[1][symbols]
    classes = symbols.copy()
    for kind in np.unique(kinds):
        rare = np.flatnonzero((kinds == kind) & ~np.isin(symbols, common))
        classes[rare] = -1 - (kind << _HASH_BITS)
        if (counts[symbols[rare]] > 0).sum() > 1 << _HASH_BITS:
            vectors = np.nan_to_num(sampler.subject.tokens.embedding[rare].astype(np.float64))
            vectors -= vectors.mean(0)
            signs = vectors @ np.linalg.eigh(vectors.T @ vectors)[1][:, -_HASH_BITS:] > 0
            classes[rare] -= signs @ (1 << np.arange(signs.shape[1]))
    return classes


def _kind(name: str, unit: str, common: bool) -> str:
    text = name.strip()
    if not text:
        return "line ends" if "\n" in name else "spaces"
    if not any(map(str.isalnum, text)):
        return "punctuation marks"
    if unit == "character":
        return _kind_of_character(text)
    if not any(map(str.isalpha, text)):
        return "numbers"
    if common:
        return f"common {unit}s"
    return f"capitalised {unit}s" if text[0].isupper() else f"rarer {unit}s"


def _kind_of_character(character: str) -> str:
    if character.isnumeric():
        return "digits"
    if character.isupper():
        return "capitals"
    return "small letters" if character.islower() else "letters"
