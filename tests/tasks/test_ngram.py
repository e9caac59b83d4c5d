from collections import Counter

import numpy as np
import pytest

from elman.tasks.text import baseline as module
from elman.tasks.text.baseline import NGram

V = 7  # the last token never occurs in training


def markov_text(seed, length):
    random = np.random.default_rng(seed)
    return (np.cumsum(random.choice(4, length, p=[0.1, 0.6, 0.2, 0.1])) % (V - 1)).astype(np.int32)


def textbook(text, order):
    """Chen and Goodman's recursion, over dictionaries."""
    grams = {n: Counter(zip(*(text[k:] for k in range(n)), strict=False)) for n in range(1, order + 1)}
    counts = {n: Counter(gram[1:] for gram in grams[n + 1]) for n in range(1, order)} | {order: grams[order]}

    def discounts(level):
        n1, n2, n3, n4 = (list(level.values()).count(k) for k in (1, 2, 3, 4))
        if not (n1 and n2 and n3 and n4):
            return [0, 0.5, 1, 1.5]
        y = n1 / (n1 + 2 * n2)
        d = [0, 1 - 2 * y * n2 / n1, 2 - 3 * y * n3 / n2, 3 - 4 * y * n4 / n3]
        return d if min(d[1:]) > 0 else [0, 0.5, 1, 1.5]

    def probability(gram):
        if not gram:
            return 1 / V
        level, lower = counts[len(gram)], probability(gram[1:])
        d, siblings = discounts(level), [level[(*gram[:-1], token)] for token in range(V)]
        if not sum(siblings):
            return lower
        spare = sum(d[min(count, 3)] for count in siblings)
        return (level[gram] - d[min(level[gram], 3)] + spare * lower) / sum(siblings)

    return probability


@pytest.mark.parametrize("length", [10, 1500])
def test_it_is_kneser_ney(length):
    train, test = markov_text(0, length), [*markov_text(1, 40).tolist(), V - 1, 2, 3]
    ngram = NGram.fit(train, V)
    probability = textbook(train.tolist(), 6)
    expected = [probability(tuple(test[max(0, at - 5) : at + 1])) for at in range(len(test))]
    np.testing.assert_allclose(np.exp(ngram.log_probabilities(np.array(test))), expected, rtol=1e-9)


@pytest.mark.parametrize("context", [[], [1, 2, 3, 4, 5], [5, 5, 5, 5, 5, 5], [1, V - 1]])
def test_probabilities_sum_to_one(context):
    ngram = NGram.fit(markov_text(0, 1500), V)
    last = [ngram.log_probabilities(np.array([*context, token]))[-1] for token in range(V)]
    assert np.exp(last).sum() == pytest.approx(1)


def test_the_order_stops_growing_when_the_counts_are_many(monkeypatch):
    monkeypatch.setattr(module, "_ENOUGH_GRAMS", 200)
    assert NGram.fit(markov_text(0, 1500), V).name == "4-gram"


def test_scoring_in_blocks_loses_no_context(monkeypatch):
    monkeypatch.setattr(module, "_TOKENS_AT_ONCE", 4)
    ngram, text = NGram.fit(markov_text(0, 1500), V), markov_text(1, 50)
    assert ngram.total_loss(text) == pytest.approx(-ngram.log_probabilities(text)[1:].sum())
