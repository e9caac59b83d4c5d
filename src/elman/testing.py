"""Checks for authors of cells."""

from __future__ import annotations

import copy
import warnings
from collections.abc import Sequence

import torch
from torch import Tensor

from elman.compiler.graph import Graph
from elman.compiler.trace import Cell
from elman.errors import CellError
from elman.nn import Recurrent
from elman.nn.paths import backend

_LENGTHS = (9, 4, 0, 9, 1, 7)
_NUDGE = 1e-7  # small enough that a kink is hardly ever crossed


def check_cell(
    cell: Cell,
    input_size: int | None = None,
    hidden_size: int = 19,
    *,
    seed: int = 0,
    tolerance: float = 1e-3,
) -> dict[str, float]:
    """Run a cell on random data, and raise an AssertionError that says what is wrong with it, if anything is.

        def test_my_cell():
            elman.testing.check_cell(my_cell)

    Its values and gradients must be finite from a zero state, and not all zero, and every weight must
    affect a state. Compiled in float32, it must agree with the reference loop and with finite differences, both
    in float64, and give the same in chunks as whole. It warns of a state that never reaches the output.
    Returns each comparison's largest error, relative to the largest value.
    """
    with torch.random.fork_rng(devices=[]), torch.enable_grad():
        torch.manual_seed(seed)
        layer = _layer(cell, input_size, hidden_size)
        x = torch.randn(len(_LENGTHS), max(_LENGTHS), layer.input_size)
        exact = copy.deepcopy(layer).double()
        with backend("reference"):
            values = _results(exact, x.double())
            directions = [torch.randn_like(value) for value in values]
            gradients = _gradients(exact, x.double(), directions)
            _check_alone(exact, values, gradients)
            slope, moves = _finite_difference(exact, x.double(), directions)
        with backend("compiled"):
            found = _gradients(layer, x, directions)
            terms = torch.stack(
                [(gradient * move).sum() for gradient, move in zip(found, moves, strict=True)]
            )
            y, state = layer(x[:, :4])
            errors = {
                "values": _error(_results(layer, x), values),
                "gradients": _error(found, gradients),
                "finite differences": float((terms.sum() - slope).abs() / terms.abs().sum().clamp(min=1e-6)),
                "chunks": _error([torch.cat([y, layer(x[:, 4:], state)[0]], 1)], [layer(x)[0]]),
            }
    for name, error in errors.items():
        if not error <= tolerance:
            raise AssertionError(
                f"{cell.name} fails the check of {name}: the error is {error:.1e}, and {tolerance:.1e} is allowed. "
                "Look for a difference of nearly equal values, a division by a small one, or a state that explodes."
            )
    return errors


def _layer(cell: Cell, input_size: int | None, hidden_size: int) -> Recurrent:
    try:
        return Recurrent(cell, input_size or 5, hidden_size)
    except CellError:
        if input_size:
            raise
        return Recurrent(cell, hidden_size, hidden_size)  # a cell may add its input to its state


def _results(layer: Recurrent, x: Tensor) -> list[Tensor]:
    y, state = layer(x, lengths=_LENGTHS)
    return [y, *state.values()]


def _loss(layer: Recurrent, x: Tensor, directions: Sequence[Tensor]) -> Tensor:
    return torch.stack([(a * b).sum() for a, b in zip(_results(layer, x), directions, strict=True)]).sum()


def _gradients(layer: Recurrent, x: Tensor, directions: Sequence[Tensor]) -> tuple[Tensor, ...]:
    x = x.clone().requires_grad_()
    return torch.autograd.grad(_loss(layer, x, directions), [x, *layer.parameters()], materialize_grads=True)


def _check_alone(layer: Recurrent, values: Sequence[Tensor], gradients: Sequence[Tensor]) -> None:
    weights = list(layer.cell_weights())
    labels = ["output", *(f"state {name}" for name in layer.cell.states)]
    labels += [f"gradient of {name}" for name in ("the input", *weights)]
    for label, tensor in zip(labels, [*values, *gradients], strict=True):
        if not tensor.float().isfinite().all():
            raise AssertionError(
                f"{layer.cell.name}'s {label} is not finite. States start at zero: look for a log, a sqrt or a "
                "division that meets zero, or an exp without a bound."
            )
    graph = layer.graph()
    used = {graph.nodes[at].name for at in graph.sources(graph.updates.values())}
    if unused := [name for name in weights if name not in used]:
        raise AssertionError(f"{layer.cell.name} never uses {', '.join(unused)} in a state that it returns.")
    # A gain that starts at zero, or a threshold that is not reached yet, still leaves something to learn from.
    if not any(tensor.any() for tensor in (*values, *gradients)):
        raise AssertionError(
            f"{layer.cell.name}'s output is zero at every step. States start at zero, so a step must add "
            "something to them, and not only multiply them."
        )
    if idle := _idle_states(graph):
        warnings.warn(f"{layer.cell.name}'s output never depends on its state {idle[0]}.", stacklevel=3)


def _idle_states(graph: Graph) -> list[str]:
    """The states that do not reach the output, at any later step."""
    first, *idle = graph.updates
    states, reached = graph.find("state"), [first]
    while reached:
        read = graph.sources(graph.updates[name] for name in reached)
        reached = [name for name in idle if states[name] in read]
        idle = [name for name in idle if name not in reached]
    return idle


def _finite_difference(
    layer: Recurrent, x: Tensor, directions: Sequence[Tensor]
) -> tuple[Tensor, list[Tensor]]:
    """The loss's slope along one random move of the input and every weight, and that move."""
    moves = [torch.randn_like(tensor) for tensor in (x, *layer.parameters())]
    losses = []
    with torch.no_grad():
        for nudge in (_NUDGE, -_NUDGE):
            moved = copy.deepcopy(layer)
            for weight, move in zip(moved.parameters(), moves[1:], strict=True):
                weight.add_(move, alpha=nudge)
            losses.append(_loss(moved, x + nudge * moves[0], directions))
    return (losses[0] - losses[1]) / (2 * _NUDGE), moves


def _error(found: Sequence[Tensor], expected: Sequence[Tensor]) -> float:
    errors = [
        (a - b).abs().max() / b.abs().max().clamp(min=1e-2) for a, b in zip(found, expected, strict=True)
    ]
    return torch.stack(errors).max().item()
