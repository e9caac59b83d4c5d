from itertools import product

import numpy as np
import pytest

from elman.errors import ElmanError
from elman.runtime.search import Beam

END = 0


class Tree:
    """A model whose next token depends on the example and on everything written so far."""

    def __init__(self, examples, size=4, change=lambda scores: scores):
        self.size, self.change, self.paths, self.calls = size, change, [(one,) for one in examples], 0

    def after(self, path):
        scores = 2 * np.random.default_rng([len(path), *path]).standard_normal(self.size)
        return self.change(scores - np.logaddexp.reduce(scores))

    def step(self, parents, tokens):
        self.calls += 1
        self.paths = [(*self.paths[row], token) for row, token in zip(parents, tokens, strict=True)]
        return np.array([self.after(path) for path in self.paths])

    def search(self, beam, limits, end=END, banned=()):
        return beam.search(
            self.step, np.array([self.after(path) for path in self.paths]), limits, end, banned
        )

    def total(self, example, tokens):
        return sum(self.after((example, *tokens[:at]))[token] for at, token in enumerate(tokens))


@pytest.mark.parametrize("penalty", [0, 0.6, 1, 2])
def test_a_wide_beam_finds_what_exhaustive_search_does(penalty):
    limits = [4, 3, 4, 4]
    tree = Tree(range(4))
    for example, found in enumerate(tree.search(Beam(500, 6, penalty), limits)):
        every = [list(one) for n in range(limits[example]) for one in product((1, 2, 3), repeat=n)]
        scored = [(tree.total(example, [*one, END]) / (len(one) + 1) ** penalty, one) for one in every]
        best = sorted(scored, reverse=True)[:6]
        assert [one.tokens for one in found] == [tokens for _, tokens in best]
        assert [one.score for one in found] == pytest.approx([score for score, _ in best])
        assert found[0].log_probability == pytest.approx(tree.total(example, [*found[0].tokens, END]))


def test_a_width_of_one_is_greedy():
    tree = Tree(range(20))
    for example, (found,) in enumerate(tree.search(Beam(1), [6] * 20)):
        path = []
        while len(path) < 6 and (token := tree.after((example, *path)).argmax()) != END:
            path.append(token)
        assert (found.tokens, found.ended) == (path, len(path) < 6)


@pytest.mark.parametrize("change", [lambda scores: scores, np.floor], ids=["distinct", "ties"])
def test_results_do_not_depend_on_the_batch(change):
    beam, limits = Beam(3, 3), [9, 1, 5, 12, 0, 7]
    together = Tree(range(6), 6, change).search(beam, limits)
    assert together == [Tree([one], 6, change).search(beam, [limits[one]])[0] for one in range(6)]


def test_stopping_early_loses_nothing():
    early, late = Tree(range(10)), Tree(range(10))
    first = early.search(Beam(8, 1, 0.5), [30] * 10)
    assert first == [found[:1] for found in late.search(Beam(8, 8, 0.5), [30] * 10)]
    assert early.calls < late.calls


@pytest.mark.parametrize("end", [END, None])
def test_an_end_that_never_comes_gives_the_best_there_is(end):
    tree = Tree([7])
    ((found,),) = tree.search(Beam(100), [3], end, banned=[END])
    best = max(product((1, 2, 3), repeat=3), key=lambda tokens: tree.total(7, tokens))
    assert (found.tokens, found.ended) == (list(best), False)


def test_a_beam_wider_than_the_vocabulary_invents_nothing():
    (found,) = Tree([0], size=2).search(Beam(50, 50), [2])
    assert sorted((one.tokens, one.ended) for one in found) == [([], True), ([1], True), ([1, 1], False)]
    assert np.isfinite([one.score for one in found]).all()


@pytest.mark.parametrize(("value", "message"), [(np.nan, "not finite"), (-np.inf, "probability of zero")])
def test_broken_scores_are_reported(value, message):
    with pytest.raises(ElmanError, match=message):
        Tree([0], change=lambda scores: scores * 0 + value).search(Beam(), [3])


@pytest.mark.parametrize(
    ("asked", "flag"),
    [((0, None, None), "--beam"), ((2, 3, None), "--n-best"), ((None, None, np.nan), "--length-penalty")],
)
def test_bad_options_are_named(asked, flag):
    with pytest.raises(ElmanError, match=flag):
        Beam.asked_for(*asked)


def test_the_default_width_holds_the_n_best():
    assert Beam.asked_for(None, 9, 0) == Beam(9, 9, 0)
