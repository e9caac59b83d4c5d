"""Which steps the probes look at, and the kinds into which they sort tokens."""

from __future__ import annotations

from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple

import numpy as np

from elman.data.ragged import Places
from elman.errors import ElmanError
from elman.tasks.subject import Subject, WindowBatch

# Which steps the probes look at, and how many: a larger model gets fewer, so that each takes about as long.

_WORK = 5e10  # steps times weights, in one run over a sample
_MAX_STEPS = 1 << 17
_STEPS_AT_ONCE, _ROWS_AT_ONCE = 1 << 13, 256


class Symbols(NamedTuple):
    """The tokens by name, since several may have the same."""

    names: list[str]
    of_token: Places  # each token's place among the names
    counts: Places  # of each name in the data


class Sampler:
    def __init__(self, subject: Subject, seed: int, window: int | None, max_window: int) -> None:
        self.subject, self.seed, self.given_window = subject, seed, window
        self.histories = subject.steps_before(subject.scored)
        if not len(self.histories):
            raise ElmanError(
                "There is nothing to probe: the data has no answer that the model was trained to give."
            )
        # Far enough back, there would be a handful of cases to judge by.
        longest = int(np.quantile(self.histories, 0.9, method="higher"))
        if longest < 1:
            raise ElmanError(
                f"Probing needs sequences of several {subject.unit}s, but nearly all of these have just one. "
                "Give longer data: a few thousand steps serve well."
            )
        self.farthest = min(longest, window or max_window)
        self.weights = max(_WORK / _MAX_STEPS, sum(weight.numel() for weight in subject.network.parameters()))
        self.steps = int(_WORK / self.weights)

    def random(self) -> np.random.Generator:
        """The same for each probe, so that none depends on what another drew."""
        return np.random.default_rng(self.seed)

    def window(self, wanted: int) -> int:
        """How far back a probe may look, if it would like to look so far."""
        return self.farthest if self.given_window else min(wanted, self.farthest)

    def batch(self, back: int, most: int, share: float = 1.0) -> WindowBatch:
        """Up to `most` answers with the steps before them, for this share of the work of one run."""
        asked = self.subject.scored[with_history(self.histories, back)]
        length = (
            min(back, self.histories.mean()) + 1 + min(self.subject.lookahead, self.subject.observed.mean())
        )
        affordable = int(share * _WORK / (length * self.weights + self.subject.head_cost))
        chosen = self.random().choice(asked, min(len(asked), most, max(16, affordable)), replace=False)
        return self.subject.batch(chosen[np.argsort(self.subject.steps_before(chosen), kind="stable")], back)

    @cached_property
    def symbols(self) -> Symbols:
        assert self.subject.tokens
        numbers: dict[str, int] = {}
        indices = np.array([numbers.setdefault(name, len(numbers)) for name in self.subject.tokens.names])
        counts = np.bincount(indices[self.subject.steps.values], minlength=len(numbers))
        return Symbols(list(numbers), indices, counts)


def with_history(histories: Places, back: int) -> np.ndarray:
    """A mask of the cases that can look so far back or, where those are the few, of all."""
    full = histories >= back
    return full if full.mean() >= 0.5 else np.ones_like(full)


def batches(batch: WindowBatch, steps: int = _STEPS_AT_ONCE) -> Iterator[WindowBatch]:
    rows = min(_ROWS_AT_ONCE, max(4, steps // batch.indices.shape[1]))
    return (batch.take(slice(start, start + rows)) for start in range(0, len(batch.query), rows))


# Sorts tokens into kinds that a person would name, and into classes few enough for a read-out to learn.

_OWN_CLASSES = 64
_COMMON_WORDS = 100
_SIDES = 3  # rarer tokens of a kind share 2 ** _SIDES classes


def kinds_of(sampler: Sampler) -> list[str]:
    """The kind of each of `sample.symbols`."""
    names, _, counts = sampler.symbols
    ranks = (-counts).argsort(kind="stable").argsort()
    unit = sampler.subject.unit
    return [_kind(name, unit, rank < _COMMON_WORDS) for name, rank in zip(names, ranks, strict=True)]


def classes_of(sampler: Sampler) -> Places:
    """The class of each token. Rare ones share a class with those of their kind that the model finds alike."""
    assert sampler.subject.tokens
    _, symbols, counts = sampler.symbols
    common = np.argsort(-counts, kind="stable")[:_OWN_CLASSES]
    kinds = np.unique(kinds_of(sampler), return_inverse=True)[1][symbols]
    classes = symbols.copy()
    for kind in np.unique(kinds):
        rare = np.flatnonzero((kinds == kind) & ~np.isin(symbols, common))
        classes[rare] = -1 - (kind << _SIDES)
        if (counts[symbols[rare]] > 0).sum() > 1 << _SIDES:
            vectors = np.nan_to_num(sampler.subject.tokens.embedding[rare].astype(np.float64))
            vectors -= vectors.mean(0)
            sides = vectors @ np.linalg.eigh(vectors.T @ vectors)[1][:, -_SIDES:] > 0
            classes[rare] -= sides @ (1 << np.arange(sides.shape[1]))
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
