from dataclasses import replace

import numpy as np
import pytest
from random_networks import CELLS, dense, direction, normal, recurrent, text_network

from elman import ElmanError
from elman.runtime.model_file import Bundle
from elman.runtime.network import Layer, Network, Step
from elman.runtime.network import linear as linear_layer

RNN = direction(CELLS["rnn"], 3, 5)
WEIGHTLESS = Step("delay", CELLS["delay"].sized(2**20, 1), {"never_read": normal(1)}, 1)


def test_sizes():
    network = Network(
        (recurrent(CELLS["projected_lstm"], 2, 5, sides=(False, True)), dense(6, 7)), normal(9, 2)
    )
    assert (network.input_size, network.output_size) == (2, 7)
    assert network.parameter_count == 9 * 2 + 2 * (4 * 5 * (2 + 3 + 1) + 3 * 5) + 7 * (6 + 1)


def test_arrays_are_made_contiguous():
    turned = normal(3, 5).T
    held = replace(RNN, weights=RNN.weights | {"h_weight0": turned}).weights["h_weight0"]
    assert held.flags.c_contiguous
    np.testing.assert_array_equal(held, turned)


FAULTS = {
    "missing: 'h_bias', 'h_weight0', 'h_weight1'; unused: 'w'": lambda: replace(
        RNN, weights={"w": normal(1)}
    ),
    r"h_weight0 of rnn must have the shape \[5, 4\]": lambda: replace(RNN, graph=CELLS["rnn"].sized(4, 5)),
    "forward one and then a reverse one": lambda: Layer((RNN, RNN)),
    "same input size": lambda: Layer((RNN, direction(CELLS["rnn"], 4, 5, reverse=True))),
    "Layer 1 takes 4 values, but is given 5": lambda: Network((Layer((RNN,)), dense(4, 2))),
    "1 to 1,024 layers": lambda: Network(()),
    "rows and columns": lambda: linear_layer(normal(0, 3), normal(0)),
    "An activation is one of": lambda: dense(2, 2, "gelu"),
    r"embedding must have the shape \[any, 3\]": lambda: Network((dense(3, 2),), normal(9, 2)),
    "units in all": lambda: Network((Layer((WEIGHTLESS,)),) * 64),
    "the head scores 2": lambda: Bundle(
        "text", replace(text_network(2), embedding=normal(3, 4)), tuple("abc")
    ),
}


@pytest.mark.parametrize("message", FAULTS)
def test_parts_that_do_not_fit(message):
    with pytest.raises(ElmanError, match=message):
        FAULTS[message]()
