import math
import time

import pytest

from elman.cells import lstm
from elman.tasks.text.recipe import CHARACTERS, WORDS, TextWorkload, choose, fit_batch
from elman.training.options import Options


def lstm_weights(shape):
    return 4 * shape.hidden * (32 + (2 * shape.layers - 1) * shape.hidden) + 80 * shape.hidden


def recipe(tokens, minutes=3, flops=1e11, weights=lstm_weights, rule=CHARACTERS, **options):
    batch, window = fit_batch(tokens, None, None, 32)

    def step_seconds(shape):
        return 6 * weights(shape) * batch * window / flops

    work = TextWorkload(tokens, tokens // 9, "characters", batch, window, weights, step_seconds, rule, lstm)
    return choose(work, Options(**options), time.monotonic() + 60 * minutes)


def test_size_grows_with_data_budget_and_speed():
    def size(*arguments):
        return lstm_weights(recipe(*arguments).shape)

    assert size(10**3) <= size(10**4) < size(10**5) < size(10**6) <= size(10**8)
    assert size(10**8, 1) < size(10**8, 10) < size(10**8, 10, 1e12)
    assert 128 <= recipe(10**4).shape.hidden <= recipe(10**5).shape.hidden <= 256


def test_only_data_that_comes_round_often_is_regularised():
    small, large = recipe(10**5).shape, recipe(10**8).shape
    assert min(small.dropout, small.weight_drop) > 0.2
    assert large.dropout == large.weight_drop == 0


@pytest.mark.parametrize("tokens", [10, 10**3, 10**6, 10**9])
@pytest.mark.parametrize("minutes", [-1, 0.1, 3, 1000])
def test_every_plan_is_sane(tokens, minutes):
    chosen = recipe(tokens, minutes)
    assert 128 <= chosen.shape.hidden <= 2048
    assert 0 < chosen.plan.learning_rate * chosen.plan.weight_decay < 0.01
    assert chosen.plan.budget.steps >= 300
    assert chosen.plan.units_per_step <= tokens


def test_a_cell_with_no_recurrent_matrix_gets_depth_rather_than_great_width():
    shape = recipe(10**6, weights=lambda s: 2 * s.hidden * (72 + (s.layers - 1) * s.hidden)).shape
    assert shape.layers == 2
    assert shape.hidden <= 640


def test_what_is_given_is_kept_and_steps_do_not_depend_on_the_machine():
    chosen = recipe(10**5, hidden=19, layers=3, dropout=0, learning_rate=0.5)
    assert (chosen.shape.hidden, chosen.shape.layers, chosen.plan.learning_rate) == (19, 3, 0.5)
    assert chosen.shape.dropout == chosen.shape.weight_drop == 0
    assert recipe(10**6, math.inf, 1e9, steps=5000) == recipe(10**6, math.inf, 1e13, steps=5000)


def test_the_defaults_for_a_megabyte_of_characters_stay_as_they_were_tuned():
    chosen = recipe(10**6, math.inf, steps=8000)
    assert (chosen.shape.hidden, chosen.shape.layers, chosen.shape.weight_drop) == (480, 1, 0)
    assert chosen.shape.dropout == pytest.approx(0.12 * math.log2(8.192 / 4))
    assert chosen.input_dropout == chosen.embedding_dropout == 0


def test_words_get_more_of_every_kind_of_noise_as_the_budget_grows():
    def noise(*arguments, **options):
        chosen = recipe(*arguments, rule=WORDS, **options)
        return chosen.shape.dropout, chosen.shape.weight_drop, chosen.input_dropout, chosen.embedding_dropout

    assert all(less < more for less, more in zip(noise(10**6, 3), noise(10**6, 60), strict=True))
    assert noise(10**9, 60) == noise(10**6, 60, dropout=0) == (0, 0, 0, 0)
