import numpy as np
import pytest
from linear_cells import LINEAR

import elman
from elman.cells import BUILT_IN
from elman.compiler.affine import Linear, as_linear
from elman.compiler.autodiff import differentiate
from elman.compiler.interpreter import NUMPY, evaluate
from elman.compiler.rewrite import with_resets, with_zoneout
from elman.ops import layer_norm, linear, where


@pytest.mark.parametrize("name", LINEAR)
@pytest.mark.parametrize("rewrite", [lambda g: g, with_resets, lambda g: with_resets(with_zoneout(g, None))])
def test_the_lines_give_the_next_state_from_any_state(name, rewrite):
    graph, rng = rewrite(LINEAR[name].sized(3, 4)), np.random.default_rng(0)
    form = as_linear(graph)
    inputs = {
        name: rng.integers(-1, 2, (20, max(width, 1))) * 0.7 for name, width in graph.widths("input").items()
    }
    weights = {name: rng.normal(size=shape) for name, shape in graph.shapes.items()}
    states = {name: rng.normal(size=(20, 4)) for name in graph.updates}
    step = evaluate(graph, NUMPY, inputs, states, weights)

    known = dict.fromkeys(states, np.full((20, 4), np.nan))  # a line may read only the states before it
    for name, line in form.lines.items():
        values = evaluate(form.graph, NUMPY, inputs, known, weights)
        np.testing.assert_allclose(
            values[line.slope] * states[name] + values[line.offset], step[graph.updates[name]]
        )
        known[name] = states[name]


@pytest.mark.parametrize("name", LINEAR)
def test_the_backward_step_is_linear_too(name):
    assert isinstance(as_linear(differentiate(LINEAR[name].sized(3, 4)).graph), Linear)


@pytest.mark.parametrize(
    ("cell", "reason"),
    [
        (BUILT_IN["gru"], "the matrix r_weight1 mixes the units of the state h"),
        (BUILT_IN["indrnn"], "the state h passes through relu"),
        (elman.cell(lambda x, h: h * h + linear("b", x)), "the state h is multiplied by itself"),
        (elman.cell(lambda x, h: linear("b", x) / (1 + h)), "the state h is a divisor"),
        (elman.cell(lambda x, h: where(h, h, linear("b", x))), "the state h is a condition"),
        (
            elman.cell(lambda x, h: layer_norm("n", h + linear("b", x))),
            "a sum over the units mixes those of the state h",
        ),
        (elman.cell(lambda x, h, c: (c + linear("b", x), -h)), "the states c and h feed each other"),
    ],
)
def test_the_reason_why_not(cell, reason):
    assert as_linear(cell.sized(3, 4)) == reason
