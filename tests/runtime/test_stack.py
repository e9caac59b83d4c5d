from dataclasses import replace

import numpy as np
import pytest
from random_stacks import CELLS, dense, direction, normal, recurrent, text_stack

from elman import ElmanError
from elman.runtime.model_file import Bundle
from elman.runtime.stack import Direction, LinearLayer, RecurrentLayer, Scaler, Stack

RNN = direction(CELLS["rnn"], 3, 5)
WEIGHTLESS = Direction(CELLS["delay"], 2**20, 1, {"never_read": normal(1)})


def test_sizes():
    stack = Stack((recurrent(CELLS["projected_lstm"], 2, 5, sides=(False, True)), dense(6, 7)), normal(9, 2))
    assert (stack.input_size, stack.output_size) == (2, 7)
    assert stack.parameter_count == 9 * 2 + 2 * (4 * 5 * (2 + 3 + 1) + 3 * 5) + 7 * (6 + 1)


def test_arrays_are_made_contiguous():
    turned = normal(3, 5).T
    held = replace(RNN, weights=RNN.weights | {"h_weight0": turned}).weights["h_weight0"]
    assert held.flags.c_contiguous
    np.testing.assert_array_equal(held, turned)


FAULTS = {
    "missing: 'h_bias', 'h_weight0', 'h_weight1'; unused: 'w'": lambda: replace(
        RNN, weights={"w": normal(1)}
    ),
    r"h_weight0 of cell rnn must have the shape \[5, 4\]": lambda: replace(RNN, input_size=4),
    "forward one and then a reverse one": lambda: RecurrentLayer((RNN, RNN)),
    "same input size": lambda: RecurrentLayer((RNN, direction(CELLS["rnn"], 4, 5, reverse=True))),
    "gives 5 values; layer 1 takes 4": lambda: Stack((RecurrentLayer((RNN,)), dense(4, 2))),
    "1 to 256 layers": lambda: Stack(()),
    "rows and columns": lambda: LinearLayer(normal(0, 3), normal(0)),
    "An activation is one of": lambda: dense(2, 2, "gelu"),
    r"embedding must have the shape \[any, 3\]": lambda: Stack((dense(3, 2),), normal(9, 2)),
    "not both": lambda: Stack((dense(3, 2),), normal(9, 3), Scaler(normal(3), normal(3))),
    r"mean must have the shape \[3\]": lambda: Stack((dense(3, 2),), scaler=Scaler(normal(2), normal(2))),
    "not zero": lambda: Scaler(normal(2), np.float32([1, 0])),
    "units in all": lambda: Stack((RecurrentLayer((WEIGHTLESS,)),) * 64),
    "the head scores 2": lambda: Bundle("text", replace(text_stack(2), embedding=normal(3, 4)), tuple("abc")),
}


@pytest.mark.parametrize("message", FAULTS)
def test_parts_that_do_not_fit(message):
    with pytest.raises(ElmanError, match=message):
        FAULTS[message]()
