"""The baseline for text: an n-gram model with interpolated, modified Kneser-Ney smoothing (Chen and Goodman, 1998)."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from elman.runtime.model_file import Bundle, array, expect
from elman.tasks.overlap import in_memory
from elman.tasks.text.corpus import TokenFile, hide_rare
from elman.training.batches import Sliced

Integers = NDArray[np.integer]
_MAX_FITTED = 2_000_000  # tokens
# Fitting takes from the run's time, so the order stops growing once there are this many counts.
_ENOUGH_GRAMS = 150_000
_MIN_ORDER, _MAX_ORDER = 3, 6
_TOKENS_AT_ONCE = 1 << 20  # scoring takes about a hundred bytes a token


@dataclass(frozen=True, eq=False)
class NGram:
    """A trie of n-grams, with a level for each order.

    An n-gram's key is V times the index of its context in the level above, plus its last token.
    """

    tokens: int  # V
    keys: list[Integers]  # sorted
    counts: list[Integers]  # occurrences at the top order; below it, distinct tokens seen just before

    @classmethod
    def fit(cls, text: Integers, tokens: int) -> NGram:
        keys: list[Integers] = []
        counts: list[Integers] = []
        # In the last level, of the gram that starts at each token.
        indices = np.zeros(len(text) + 1, np.int64)
        for order in range(1, min(_MAX_ORDER, len(text)) + 1):
            if order > _MIN_ORDER and sum(map(len, keys)) > _ENOUGH_GRAMS:
                break
            level, inverse, count = np.unique(
                indices[:-1] * tokens + text[order - 1 :], return_inverse=True, return_counts=True
            )
            if keys:
                suffixes = np.empty(len(level), np.int64)
                suffixes[inverse] = indices[1:]
                counts[-1] = np.bincount(suffixes, minlength=len(keys[-1]))
            keys.append(level)
            counts.append(count)
            indices = inverse
        return cls(tokens, keys, counts)

    @classmethod
    def of_text(cls, text: TokenFile, seed: int) -> NGram:
        """Fitted to the text's latest tokens, with rare ones hidden as they are from the network."""
        return cls.fit(hide_rare(text[-_MAX_FITTED:], text.rare, seed, 0), len(text.vocabulary))

    @classmethod
    def of(cls, bundle: Bundle) -> NGram | None:
        """The one that training fitted, or that a file of format 1 holds."""
        keys: list[Integers] = []
        counts: list[Integers] = []
        while f"private.ngram.{(order := len(keys) + 1)}.keys" in bundle.arrays and order <= _MAX_ORDER:
            keys.append(array(bundle, f"private.ngram.{order}.keys", None, whole=True))
            counts.append(array(bundle, f"private.ngram.{order}.counts", len(keys[-1]), whole=True))
        sound = all(int(one.min()) >= 0 and int(one.max()) < 2**63 for one in keys + counts)
        expect(bundle, sound, "its baseline has a count or a key out of range")
        return cls(len(bundle.vocabulary or ()), keys, counts) if keys else in_memory(bundle, "baseline", cls)

    @property
    def name(self) -> str:
        return f"{len(self.keys)}-gram"

    def total_loss(self, text: Sliced) -> float:
        """The negative log-likelihood, in nats, summed over every token after the first."""
        total = 0.0
        for start in range(1, len(text), _TOKENS_AT_ONCE):
            context = min(start, _MAX_ORDER)
            total -= self.log_probabilities(text[start - context : start + _TOKENS_AT_ONCE])[context:].sum()
        return float(total)

    def log_probabilities(self, text: Integers) -> NDArray[np.float64]:
        """Of each token, given those before it."""
        probability = np.full(len(text), 1 / self.tokens)
        # The index of each token's context, or -1 for one never seen.
        contexts = np.zeros(len(text), np.int64)
        for level, count in zip(self.keys, self.counts, strict=True):
            level, count = level.astype(np.int64), count.astype(np.int64)
            discount = _discounts(count)[np.minimum(count, 3)]
            wanted = contexts * self.tokens + text
            indices = np.searchsorted(level, wanted).clip(max=len(level) - 1)
            found = level[indices] == wanted
            # The grams that share a context are adjacent.
            first, last = np.searchsorted(level, [contexts * self.tokens, (contexts + 1) * self.tokens])
            total, spare = (_sums_between(values, first, last) for values in (count, discount))
            own = np.where(found, (count - discount)[indices], 0)
            probability = np.where(total > 0, (own + spare * probability) / total.clip(min=1), probability)
            contexts = np.concatenate([[-1], np.where(found, indices, -1)[:-1]])
        return np.log(probability)


def _sums_between(values: np.ndarray, first: Integers, last: Integers) -> NDArray[np.float64]:
    running = np.concatenate([[0.0], np.cumsum(values)])
    return running[last] - running[first]


def _discounts(counts: Integers) -> NDArray[np.float64]:
    """What is taken from a count of 0, 1, 2, and 3 or more."""
    n = np.bincount(np.minimum(counts, 5), minlength=6)[1:5]  # how many grams have a count of 1, 2, 3, 4
    if n.all():
        k = np.arange(1, 4)
        estimate = k - (k + 1) * n[0] / (n[0] + 2 * n[1]) * n[1:] / n[:-1]
        if (estimate > 0).all():
            return np.concatenate([[0.0], estimate])
    return np.array([0.0, 0.5, 1.0, 1.5])  # too few grams to estimate from
