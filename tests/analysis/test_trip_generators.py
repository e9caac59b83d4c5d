"""Each built-in task against a solver that sees only the inputs, and was typed from the manual's description."""

import numpy as np
import pytest

from elman.analysis.trip.generators import BUILT_IN
from elman.analysis.trip.samples import Scorer, find_generator

# A solver gives the answers, and the last step that it needed before any question.


def symbols_in(inputs):
    places = [at for at, token in enumerate(inputs) if token < 8]
    return [inputs[at] for at in places], places[-1]


def solve_recall(inputs):
    symbols, last = symbols_in(inputs)
    return [symbols[inputs[-1] - 16]], last


def solve_adding(inputs):
    marked = [at for at, (_, mark) in enumerate(inputs) if mark]
    return [sum(inputs[at][0] for at in marked)], marked[-1]


def solve_pairs(inputs):
    table = {key: inputs[at + 1] for at, key in enumerate(inputs[:-1]) if key >= 16}
    return [table[inputs[-1]]], symbols_in(inputs)[1]


def solve_brackets(inputs):
    stack = []
    for at, token in enumerate(inputs):
        if token < 4:
            stack.append((token, at))
        elif token < 8:
            assert stack.pop()[0] == token - 4
    return [kind for kind, _ in reversed(stack)], stack[-1][1]


SOLVERS = {
    "recall": solve_recall,
    "copy": symbols_in,
    "selective_copy": symbols_in,
    "adding": solve_adding,
    "associative_recall": solve_pairs,
    "brackets": solve_brackets,
}


def test_every_task_has_a_solver():
    assert {*SOLVERS, "parity"} == set(BUILT_IN)


@pytest.mark.parametrize("name", SOLVERS)
@pytest.mark.parametrize(("distance", "items"), [(1, 1), (2, 3), (7, 2), (40, 20)])
def test_the_answers_are_right_and_exactly_the_distance_away(name, distance, items):
    samples = find_generator(name).draw(50, np.random.default_rng(0), distance, items)
    for inputs, length, answers in zip(samples.inputs, samples.lengths, samples.answers, strict=True):
        solved, needed = SOLVERS[name](inputs[:length].tolist())
        assert answers.tolist() == pytest.approx(solved)
        assert length - len(answers) - needed == distance
        assert len(answers) == (items if name in ("copy", "selective_copy", "brackets") else 1)


@pytest.mark.parametrize("distance", [1, 6, 300])
def test_parity_needs_its_first_bit_and_has_dense_samples_too(distance):
    samples = find_generator("parity").draw(2000, np.random.default_rng(0), distance, None, start=3)
    bits, answers = samples.inputs, samples.answers[:, 0]
    assert bits.shape[1] == 3 + 1 + distance
    assert (np.bitwise_xor.reduce(bits, 1) == answers).all()
    assert not bits[:, :3].any()
    assert (np.bitwise_xor.reduce(bits[:, 4:], 1) == answers).mean() == pytest.approx(0.5, abs=0.04)
    assert (bits[:, 4:].mean(1) > 0.3).mean() > 0.2


def best_table(keys, scorer, answers):
    """The held-out accuracy of a table from each key to its best answer: no function of the keys does better."""
    half, rows = len(keys) // 2, {}
    for key, answer in zip(keys[:half], answers[:half], strict=True):
        rows.setdefault(key, []).append(answer)
    table = {
        key: max(seen[:30], key=lambda one: scorer.correct(one, np.array(seen)).sum())
        for key, seen in rows.items()
    }
    return scorer.correct(np.array([table.get(key, 0) for key in keys[half:]]), answers[half:]).mean()


@pytest.mark.parametrize("name", BUILT_IN)
def test_nothing_nearer_than_the_distance_tells_the_answer(name):
    task, distance = find_generator(name), 2
    samples = task.draw(6000, np.random.default_rng(1), distance, task.default_items)
    scorer, K = Scorer.of(task, samples), samples.answers.shape[1]
    steps = np.round(samples.inputs * 5) if name == "adding" else samples.inputs

    def accuracy(reach, column):
        keys = [
            row[end - K + 1 - reach : end].tobytes() for row, end in zip(steps, samples.lengths, strict=True)
        ]
        return best_table(keys, scorer, samples.answers[:, column])

    chance = scorer.scores(samples.answers[:2000], samples.take(slice(2000)))["per_answer_chance"]
    assert max(accuracy(distance, column) for column in range(K)) < chance + 0.035
    if name != "adding":  # where one of two numbers hardly helps
        assert max(accuracy(distance + 1, column) for column in range(K)) > chance + 0.1
    assert best_table(samples.lengths.tolist(), scorer, samples.answers[:, 0]) < chance + 0.035


@pytest.mark.parametrize("name", BUILT_IN)
def test_a_later_start_only_moves_a_sample(name):
    task = find_generator(name)
    early, late = (
        task.draw(300, np.random.default_rng(0), 5, task.default_items, start) for start in (0, 500)
    )
    assert late.lengths.min() - early.lengths.max() > 485
    assert Scorer.of(task, early).checked(late) is late


def test_selective_copy_scatters_and_copy_does_not():
    def spreads(name):
        inputs = find_generator(name).draw(100, np.random.default_rng(0), 5, 3, start=0).inputs
        return {int(np.ptp(np.flatnonzero(row < 8)[:3])) for row in inputs}

    assert spreads("copy") == {2}
    assert len(spreads("selective-copy")) > 5


def test_measured_chance_is_that_of_the_best_constant_guess():
    def chance(generator):
        task = find_generator(generator)
        samples = task.draw(3000, np.random.default_rng(0), 1, None)
        return Scorer.of(task, samples).scores(samples.answers, samples)

    skewed = chance(lambda distance, rng: ([0, 1], rng.random(2) < [0.8, 0.3]))
    assert skewed["chance"] == pytest.approx(0.8 * 0.7, abs=0.03)
    assert skewed["per_answer_chance"] == pytest.approx(0.75, abs=0.03)
    # Within 0.2 standard deviations of the mean of a normal variable.
    assert chance(lambda distance, rng: ([0.5], 7 + 3 * rng.normal()))["chance"] == pytest.approx(
        0.1585, abs=0.03
    )
