import inspect
import json
import math

import numpy as np
import pytest
import torch

import elman
from elman.compiler.serialize import from_json, to_json
from elman.errors import CellError
from elman.ops import linear, named, tanh, vector, where


def test_branching_names_the_line_and_suggests_where():
    def step(x, h):
        h = linear("a", x, h)
        if h > 0:
            return h
        return -h

    with pytest.raises(CellError, match=r"where\(condition") as error:
        elman.cell(step)
    line = inspect.getsourcelines(step)[1] + 2
    assert f"test_trace.py, line {line}:\n    if h > 0:" in str(error.value)


@pytest.mark.parametrize(
    ("step", "message"),
    [
        (lambda x: x, "at least one state"),
        (lambda x, h: None, r"return its new states \(h\) but returned None"),
        (lambda x, h, c: h, r"\(h, c\) but returned a value"),
        (lambda x, h, c: (h, (h, c)), r"returned \(a value, \(a value, a value\)\).*unless Output"),
        (lambda x, h: torch.cat([x, h]), "elman.nn.Scan"),
        (lambda x, h: torch.nn.Linear(3, 3)(x), r"test_trace\.py, line"),
        (lambda x, h: max(h, 0), "maximum or minimum"),
        (lambda x, h: math.tanh(h), "not math's"),
        (lambda x, h: torch.tanh(h), "may use"),
        (lambda x, h: np.tanh(h), "may use"),
        (lambda x, h: h[h > 0], "whole numbers, slices"),
        (lambda x, h: h.relu(), "has no relu"),
        (lambda x, h: h * torch.ones(3), "got Tensor"),
        (lambda x, h: sum(h), "cannot be unpacked"),
        (lambda x, h: [h for _ in range(x.shape[0])], "cannot count a loop"),
        (lambda x, h: h.reshape(h.shape[0] / 2, 2), "with //"),
        (lambda x, h: linear("9z", x), "not starting with a digit"),
        (lambda x, h: linear(x, h), "Expected a name"),
        (lambda x, h: linear("a b", x), "'a b'"),
        (lambda x, h: linear("a"), "one or more traced values"),
        (lambda x, h: linear("a", x) + linear("a", h), "Two weights would be called a_weight0"),
        (lambda x, h: linear("a", x, width=0), "width must be"),
        (lambda x, h: h * vector("v", math.nan), "finite number"),
        (lambda x, h: named("h", h), "already names a state"),
    ],
)
def test_mistakes_in_a_step_are_explained(step, message):
    with pytest.raises(CellError, match=message):
        elman.cell(step).sized(4, 4)


def test_the_argument_order_of_jax_is_warned_of():
    with pytest.warns(UserWarning, match="input comes first"):
        elman.cell(lambda h, x: linear("a", x, h))


def test_operations_outside_a_cell_are_explained():
    with pytest.raises(CellError, match=r"@elman\.cell"):
        tanh(1.0)
    with pytest.raises(CellError, match=r"@elman\.cell"):
        elman.nn.Recurrent(lambda x, h: h, 3, 4)


def test_widths_follow_from_what_values_meet():
    @elman.cell
    def step(x, h, last, narrow, counter, gain=2.0):
        narrow = linear("down", h, x - last, width=2) * vector("v")
        return tanh(gain * linear("up", narrow, bias=False)), x, narrow, counter + np.float32(1)

    graph = step.sized(3, 7)
    assert graph.widths("state") == {"h": 7, "last": 3, "narrow": 2, "counter": 7}
    assert graph.shapes == {
        "down_weight0": (2, 7),
        "down_weight1": (2, 3),
        "down_bias": (2,),
        "v": (2,),
        "up_weight0": (7, 2),
    }


def test_unequal_widths_are_named():
    with pytest.raises(CellError, match=r"(?s)test_trace.py, line.*shapes \[3\] and \[7\]"):
        elman.cell(lambda x, h: x + linear("a", h)).sized(3, 7)


def test_a_graph_survives_strict_json():
    graph = elman.cell(lambda x, h: named("n", where(h == 0, -math.inf, linear("a", x, bias=(0, 1))))).sized(
        3, 4
    )
    assert from_json(json.loads(json.dumps(to_json(graph), allow_nan=False))) == graph


@pytest.mark.parametrize(
    "node",
    [
        ["system", [0], "", "0", [3], []],
        ["tanh", [7], "", "0", [3], []],
        ["tanh", [-1], "", "0", [3], []],
        ["tanh", [0, 1], "", "0", [3], []],
        ["weight", [], 'w"; call', "0", [4, 3], []],
        ["weight", [], "w", "0", [1 << 40, 3], []],
        ["weight", [], "w", "0", [4, 2], []],
        ["input", [], "w", "0", [4, 3], []],
        ["slice", [0], "", "0", [3], [0, 1, 1]],
        ["broadcast", [1], "", "0", [4, 3], []],
        ["array", [], "", "0", [4, 3], ["1.0"]],
        ["const", [], "", "one", [], []],
        ["state", [], "h", "0", [4, 3], []],
        None,
    ],
)
def test_a_graph_from_outside_is_checked(node):
    data = to_json(elman.cells.rnn.sized(3, 4))
    data["nodes"][2] = node
    with pytest.raises(CellError):
        from_json(data)
