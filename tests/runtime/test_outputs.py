"""What the runtime computes, against torch.nn, a float64 interpreter, and RTNeural's recorded outputs."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from random_stacks import CELLS, bare, dense, mixed_stack, normal, recurrent, run_float64, text_stack

from elman.bundle.stack import ACTIVATIONS, Stack
from elman.cells import BUILT_IN
from elman.runtime import Runtime


def close(ours, theirs):
    assert ours.dtype == np.float32
    assert ours.shape == theirs.shape
    assert_allclose(ours, theirs, atol=1e-5, rtol=1e-5)


@pytest.mark.parametrize("name", CELLS)
def test_every_cell_stepped_chunked_and_whole(name):
    stack, xs = bare(CELLS[name], 5, 5), normal(3, 12, 5)
    runtime, expected = Runtime(stack), run_float64(stack, xs)
    close(runtime.run(xs), expected)
    stream = runtime.stream()
    close(np.stack([stream.step(x) for x in xs[0]]), expected[0])
    stream.reset()
    close(np.concatenate([stream.feed(part) for part in np.split(xs[1], [5, 6])]), expected[1])
    streams = runtime.streams(3)
    parts = streams.feed(xs[:, :5]), streams.step(xs[:, 5])[:, None], streams.feed(xs[:, 6:])
    close(np.concatenate(parts, 1), expected)


@pytest.mark.parametrize("activation", [None, *ACTIVATIONS])
def test_scaler_linear_layers_and_activations(activation):
    stack, xs = mixed_stack(activation), normal(2, 7, 3, scale=3) + np.float32([10, -3, 0])
    close(Runtime(stack).run(xs), run_float64(stack, xs))


@pytest.mark.parametrize("V", [1, 19, 5000])
def test_embedding_and_log_softmax(V):
    stack, tokens = text_stack(V), np.random.default_rng(0).integers(V, size=(2, 70))
    runtime, expected = Runtime(stack), run_float64(stack, tokens)
    close(runtime.run(tokens), expected)
    close(runtime.streams(2).feed(tokens.astype(np.uint16)), expected)
    stream = runtime.stream()
    close(np.stack([stream.step(tokens[0, 0]), stream.step(int(tokens[0, 1]))]), expected[0, :2])
    close(stream.feed(tokens[0, 2:].tolist()), expected[0, 2:])


@pytest.mark.parametrize("lengths", [[2, 6, 1, 6], [4, 0, 2, 0], [0, 0, 0, 0]])
def test_bidirectional_rows_equal_each_row_alone(lengths):
    both = (False, True)
    lstm, gru = recurrent(BUILT_IN["lstm"], 3, 5, sides=both), recurrent(BUILT_IN["gru"], 10, 19, sides=both)
    stack, xs = Stack((lstm, gru, dense(38, 2)), log_softmax=True), normal(4, 6, 3)
    xs[np.arange(6) >= np.array(lengths)[:, None]] = np.nan
    for x, y, length in zip(xs, Runtime(stack).run(xs, lengths), lengths, strict=True):
        close(y[:length], run_float64(stack, x[None, :length])[0])
        assert_array_equal(y[length:], 0)
