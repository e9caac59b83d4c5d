import numpy as np
import pytest

from elman.training.batches import EvenBatches, scoring_places, training_window


def epoch(batches, number=0):
    return [batches[number * batches.count + at] for at in range(batches.count)]


def test_pairs_are_bucketed_into_batches_of_like_size():
    random = np.random.default_rng(0)
    read = random.integers(3, 40, 10_000)
    written = read + random.integers(-2, 3, len(read))
    batches = EvenBatches(read, written, 32, seed=0)
    first = epoch(batches)
    assert sorted(np.concatenate(first)) == list(range(len(read)))
    for lengths in (read, written):
        assert sum(len(rows) * lengths[rows].max() for rows in first) < 1.05 * lengths.sum()
    tokens = np.array([(read + written)[rows].sum() for rows in first])
    assert tokens.std() < 0.05 * tokens.mean()
    assert not {frozenset(rows) for rows in first} & {frozenset(rows) for rows in epoch(batches, 1)}


@pytest.mark.parametrize("size", [1, 2, 7, 100])
def test_no_batch_is_empty_however_long_one_pair_is(size):
    lengths = np.array([1] * 19 + [5000])
    for number in range(5):
        batches = epoch(EvenBatches(lengths, lengths, size, seed=0), number)
        assert all(map(len, batches))
        assert sorted(np.concatenate(batches)) == list(range(20))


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
