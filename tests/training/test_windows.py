import numpy as np
import pytest

from elman.training.batches import scoring_places, training_window


def test_each_row_goes_on_where_it_stopped_and_an_epoch_covers_everything():
    tokens = np.arange(103)
    windows = [training_window(tokens, 4, 5, step) for step in range(6)]
    rows = np.concatenate([window[:, :-1] for window in windows], axis=1)
    assert (np.diff(rows) % 103 == 1).all()
    assert all((window[:, 1:] == (window[:, :-1] + 1) % 103).all() for window in windows)
    assert set(rows.flat) == set(tokens)


@pytest.mark.parametrize("length", [2, 17, 4001, 111_540])
def test_every_place_but_the_first_is_scored_once(length):
    places = scoring_places(length, most=10**6)
    assert places[places < length].tolist() == list(range(1, length))


def test_a_long_sequence_is_sampled_from_end_to_end():
    places = scoring_places(10**6, most=20_000)
    assert len(set(places.flat)) == 20_000
    assert places.min() == 1
    assert 900_000 < places.max() < 10**6
