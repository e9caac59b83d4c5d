"""Checks for authors of cells."""

from __future__ import annotations

import copy
import warnings
from collections.abc import Sequence

import torch
from torch import Tensor

from elman.compiler.graph import Graph
from elman.compiler.shapes import COMPARISONS
from elman.compiler.trace import Cell
from elman.errors import CellError
from elman.nn import Recurrent
from elman.nn.paths import backend

_LENGTHS = (9, 4, 0, 9, 1, 7)
_NO_GRADIENT = (*COMPARISONS, "detach", "max")
_SURROGATE = (
    "Comparisons and detach pass none. For a threshold with a surrogate gradient, "
    "write s + detach((v > 1) - s), where s = sigmoid(v - 1)."
)
_NUDGE = 1e-7  # small enough that a kink is hardly ever crossed


def check_cell(
    cell: Cell,
    input_size: int | tuple[int, ...] | None = None,
    hidden_size: int | None = None,
    *,
    seed: int = 0,
    tolerance: float = 1e-3,
) -> dict[str, float]:
    """Run a cell on random data, and raise an AssertionError that says what is wrong with it, if anything is.

        def test_my_cell():
            elman.testing.check_cell(my_cell)

    Its values and gradients must be finite from a zero state and not all zero, every weight must be used, and
    the output must pass a gradient to the weights. Compiled in float32, it must agree with the reference loop and
    with finite differences, both in float64, and give the same in chunks as whole. It warns of a state that never
    reaches the output, and of a weight that the output passes no gradient to.

    Args:
        cell: The cell to check.
        input_size: By default 5, or the hidden size if the cell needs that. Several inputs need a size each.
        hidden_size: By default 19, or 64 if the cell cannot have 19 units.
        seed: For the weights and the data. The caller's random state is left as it was.
        tolerance: The largest error allowed, relative to the largest value.

    Returns:
        Each comparison's relative error.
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


def _layer(cell: Cell, input_size: int | tuple[int, ...] | None, hidden_size: int | None) -> Recurrent:
    """A layer at the first sizes that the cell can have. It takes several inputs as the columns of one."""
    errors = []
    for H in (19, 64) if hidden_size is None else (hidden_size,):
        for D in (5, H) if input_size is None else (input_size,):
            try:
                graph = cell.sized(D, H)
            except CellError as error:
                errors.append(error)
            else:
                return Recurrent(Cell.of(cell.name, graph), graph.widths("input")["x"], H)
    raise errors[0]


def _results(layer: Recurrent, x: Tensor) -> list[Tensor]:
    y, state = layer(x, lengths=_LENGTHS)
    return [y, *state.values()]


def _loss(layer: Recurrent, x: Tensor, directions: Sequence[Tensor]) -> Tensor:
    return torch.stack([(a * b).sum() for a, b in zip(_results(layer, x), directions, strict=True)]).sum()


def _gradients(layer: Recurrent, x: Tensor, directions: Sequence[Tensor]) -> tuple[Tensor, ...]:
    x = x.clone().requires_grad_()
    loss = _loss(layer, x, directions).requires_grad_()  # it does not yet if no gradient passes at all
    return torch.autograd.grad(loss, [x, *layer.parameters()], materialize_grads=True)


def _check_alone(layer: Recurrent, values: Sequence[Tensor], gradients: Sequence[Tensor]) -> None:
    weights = list(layer.cell_weights())
    labels = ["output", *(f"state {name}" for name in layer.state_sizes)]
    labels += [f"gradient of {name}" for name in ("the input", *weights)]
    for label, tensor in zip(labels, [*values, *gradients], strict=True):
        if not tensor.float().isfinite().all():
            raise AssertionError(
                f"{layer.cell.name}'s {label} is not finite. States start at zero: look for a log, a sqrt or a "
                "division that meets zero, or an exp without a bound."
            )
    graph = layer.graph()
    used = {graph.nodes[at].name for at in graph.sources([*graph.updates.values(), graph.outputs["y"]])}
    if unused := [name for name in weights if name not in used]:
        raise AssertionError(f"{layer.cell.name} never uses {', '.join(unused)} in what it returns.")
    # A gain that starts at zero, or a threshold that is not reached yet, still leaves something to learn from.
    if not any(tensor.any() for tensor in (*values, *gradients)):
        raise AssertionError(
            f"{layer.cell.name}'s output is zero at every step. States start at zero, so a step must add "
            "something to them, and not only multiply them."
        )
    _check_paths(layer.cell.name, graph)


def _check_paths(name: str, graph: Graph) -> None:
    reached, trained = _behind_output(graph, gradient=False), _behind_output(graph, gradient=True)
    untrained = [weight for weight, at in graph.find("weight").items() if at not in trained]
    idle = [
        state for state, at in graph.find("state").items() if reached.isdisjoint((at, graph.updates[state]))
    ]
    if untrained and len(untrained) == len(graph.shapes):
        raise AssertionError(
            f"No gradient reaches a weight from {name}'s output, so it cannot learn. {_SURROGATE}"
        )
    if idle:
        warnings.warn(f"{name}'s output never depends on its state {idle[0]}.", stacklevel=4)
    elif untrained:
        warnings.warn(
            f"No gradient reaches {', '.join(untrained)} from {name}'s output. {_SURROGATE}", stacklevel=4
        )


def _behind_output(graph: Graph, gradient: bool) -> set[int]:
    """The nodes that the output depends on at any later step, or only those that its gradient reaches."""
    found: set[int] = set()
    waiting = [graph.outputs["y"]]
    while waiting:
        if (at := waiting.pop()) in found:
            continue
        found.add(at)
        node = graph.nodes[at]
        if node.op == "state":
            waiting.append(graph.updates[node.name])
        elif not (gradient and node.op in _NO_GRADIENT):
            waiting += node.args[1:] if gradient and node.op == "where" else node.args
    return found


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
