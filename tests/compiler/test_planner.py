import pytest
from layer_checks import mgu

from elman import cells
from elman.compiler.plan import Matmul, Outer
from elman.compiler.planner import plan_forward, plan_training


def matmuls(stages, kind=Matmul):
    return [(sum(stage.matrix.heights), stage.matrix.width) for stage in stages if isinstance(stage, kind)]


@pytest.mark.parametrize(
    ("cell", "hoisted", "looped"),
    [
        (cells.lstm, [(64, 3)], [(64, 16)]),
        (cells.lnlstm, [(64, 3)], [(64, 16)]),
        (cells.mingru, [(32, 3)], []),
        (mgu, [(32, 3)], [(16, 16), (16, 16)]),
    ],
)
def test_only_matmuls_of_the_state_stay_in_the_loop(cell, hoisted, looped):
    forward, backward = plan_training(cell.sized(3, 16), 8, ["x"], True)
    assert (matmuls(forward.phases[0].stages), matmuls(forward.phases[1].stages)) == (hoisted, looped)
    assert (matmuls(backward.phases[2].stages), matmuls(backward.phases[1].stages)) == (hoisted, looped)
    assert sorted(matmuls(backward.phases[2].stages, Outer)) == sorted(hoisted + looped)


def test_the_tape_holds_only_what_is_costly_to_compute_again():
    graph = cells.lstm.sized(3, 16)
    forward, _ = plan_training(graph, 8, ["x"], True)
    assert sorted(graph.nodes[at].op for at in forward.tape) == ["sigmoid"] * 3 + ["state"] * 2 + ["tanh"] * 2
    assert plan_forward(graph, 8).row_floats["tape"] == 0


def test_gradients_that_are_not_wanted_cost_nothing():
    _, backward = plan_training(cells.gru.sized(3, 16), 8, [], False)
    assert not backward.phases[2].stages
