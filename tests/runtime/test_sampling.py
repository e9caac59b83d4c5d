from itertools import islice

import numpy as np
import pytest

from elman.errors import ElmanError
from elman.runtime.search import Sampler

SCORES = np.log(np.array([0.1, 0.4, 0.2, 0.3], np.float32))


@pytest.mark.parametrize(
    ("options", "weights"),
    [
        ({}, [1, 4, 2, 3]),
        ({"temperature": 0.5}, [1, 16, 4, 9]),
        ({"temperature": 0}, [0, 1, 0, 0]),
        ({"temperature": 1e-6}, [0, 1, 0, 0]),
        ({"temperature": 1e-320}, [0, 1, 0, 0]),
        ({"top_k": 2}, [0, 4, 0, 3]),
        ({"top_k": 99}, [1, 4, 2, 3]),
        ({"top_p": 0.75}, [0, 4, 2, 3]),
        ({"top_p": 1e-9}, [0, 1, 0, 0]),
        ({"top_p": 1.0}, [1, 4, 2, 3]),
        ({"top_k": 2, "top_p": 0.5}, [0, 1, 0, 0]),
        ({"banned": (1,), "top_k": 2}, [0, 0, 2, 3]),
        ({"banned": (1,), "temperature": 0}, [0, 0, 0, 1]),
    ],
)
def test_options_reshape_the_distribution(options, weights):
    expected = np.array(weights) / sum(weights)
    np.testing.assert_allclose(Sampler(**options).probabilities(SCORES), expected, atol=1e-6)


def test_each_draw_follows_the_scores_after_the_one_before():
    tokens = Sampler().sample(lambda token: np.roll(SCORES, token), SCORES, np.random.default_rng(0))
    moves = np.diff(list(islice(tokens, 4000))) % 4
    np.testing.assert_allclose(np.bincount(moves) / len(moves), np.exp(SCORES), atol=0.03)


@pytest.mark.parametrize(
    "options", [{"temperature": -1}, {"temperature": np.nan}, {"top_k": 0}, {"top_p": 0}, {"top_p": 1.5}]
)
def test_an_impossible_option_is_named(options):
    with pytest.raises(ElmanError, match="--" + next(iter(options)).replace("_", "-")):
        Sampler(**options)


def test_scores_that_blew_up_are_an_error_rather_than_text():
    with pytest.raises(ElmanError, match="not finite"):
        Sampler(temperature=0).probabilities(np.array([0.0, np.nan]))
