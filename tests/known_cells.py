"""Saved layers whose memory is known exactly."""

import numpy as np

import elman
from elman.ops import linear, sigmoid, tanh
from elman.runtime.model_file import Bundle
from elman.runtime.network import Layer, Network, Step
from elman.runtime.network import linear as linear_layer


@elman.cell
def linear_cell(x, h):
    return linear("a", x, h, bias=False)


@elman.cell
def forgetful(x, h):
    return tanh(linear("a", x, bias=False))


@elman.cell
def leaky(x, h):
    f = sigmoid(linear("keep", x))
    return f * h + (1 - f) * x


def layer(cell, input_size, hidden, **weights):
    arrays = {name: np.asarray(weight, np.float32) for name, weight in weights.items()}
    return Layer((Step(cell.name, cell.sized(input_size, hidden), arrays, hidden),))


def bare(*layers, **more):
    return Bundle("layer", Network(layers, **more))


def rotation(gamma, width=4):
    """h' = gamma R h + x."""
    turn = np.linalg.qr(np.random.default_rng(0).standard_normal((width, width)))[0]
    return layer(linear_cell, width, width, a_weight0=np.eye(width), a_weight1=gamma * turn)


def delay_line(delay, width=1, columns=None):
    """The state is the last `delay + 1` inputs, and the output the oldest. Only `columns` are handed on."""
    size = (delay + 1) * width
    shift = np.eye(size, k=-width) * np.tile(np.ones(width) if columns is None else columns, delay + 1)
    line = layer(linear_cell, width, size, a_weight0=np.eye(size, width), a_weight1=shift)
    return line, linear_layer(np.eye(size, dtype="f4")[-width:], np.zeros(width, "f4"))


def memoryless(width=2, hidden=16):
    return layer(
        forgetful, width, hidden, a_weight0=np.random.default_rng(0).standard_normal((hidden, width))
    )


def noise(rows=2000, width=4):
    return np.random.default_rng(1).standard_normal((rows, width))
