"""Initialisation by name, for any cell."""

from __future__ import annotations

import inspect
from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from elman.compiler.gates import find_gates, opening_for
from elman.compiler.graph import Constant, Graph, Start
from elman.compiler.trace import Cell
from elman.errors import ElmanError


def fill_weight(weight: Tensor, start: Start) -> None:
    """Give a weight the initial value that its cell asks for."""
    if isinstance(start, tuple):
        torch.nn.init.uniform_(weight, *start)
        return
    if isinstance(start, Constant):
        values = np.reshape(start.numbers, start.shape)
    else:
        values = start(torch.rand(weight.shape, dtype=torch.float64, device="cpu").numpy())
    with torch.no_grad():
        weight.copy_(torch.tensor(np.array(values, np.float64), device="cpu"))


def initial_values(cell: Cell, graph: Graph, name: str, options: dict[str, float]) -> dict[str, Tensor]:
    """New values for the weights that the named scheme sets."""
    if name not in _SCHEMES:
        raise ElmanError(f"Expected an initialisation among {', '.join(_SCHEMES)}, but got {name!r}.")
    scheme, subject = _SCHEMES[name]
    try:
        inspect.signature(scheme).bind(graph, **options)
    except TypeError as error:
        raise ElmanError(f'Initialisation "{name}": {error}.') from None
    values = scheme(graph, **options)
    if not values:
        raise ElmanError(f'Initialisation "{name}" sets {subject}, and the cell {cell.name} has none.')
    return values


def _forget_bias(graph: Graph, value: float = 1.0) -> dict[str, Tensor]:
    """Jozefowicz et al. (2015): start by keeping the state."""
    return {
        name: torch.full(graph.shapes[name], sign * float(value))
        for name, sign in find_gates(graph).keep.items()
    }


def _chrono(graph: Graph, longest_lag: float) -> dict[str, Tensor]:
    """Tallec and Ollivier (2018): time constants spread evenly up to the longest lag that matters."""
    if not 2 <= longest_lag <= 1e8:
        raise ElmanError(
            f"longest_lag must be a number of steps from 2 up to 100 million, but is {longest_lag}."
        )
    gates = find_gates(graph)
    signs = gates.keep | {name: -sign for name, sign in gates.write.items()}
    widths = sorted({graph.shapes[name] for name in signs})
    lags = {
        width: torch.empty(width, dtype=torch.float64).uniform_(2, longest_lag).numpy() for width in widths
    }
    openings = {width: torch.from_numpy(opening_for(graph, gates, lag)) for width, lag in lags.items()}
    return {name: sign * openings[graph.shapes[name]] for name, sign in signs.items()}


def _orthogonal(graph: Graph, gain: float = 1.0) -> dict[str, Tensor]:
    """Saxe et al. (2014), for each matrix that multiplies a state."""
    shapes = graph.shapes
    return {
        name: torch.nn.init.orthogonal_(torch.empty(shapes[name]), gain) for name in graph.recurrent_weights()
    }


def _identity(graph: Graph, gain: float = 1.0) -> dict[str, Tensor]:
    """Le et al. (2015), for each matrix that multiplies a state."""
    return {name: gain * torch.eye(*graph.shapes[name]) for name in graph.recurrent_weights()}


_SCHEMES: dict[str, tuple[Callable[..., dict[str, Tensor]], str]] = {
    "forget_bias": (_forget_bias, "the bias of a forget gate"),
    "chrono": (_chrono, "the bias of a forget gate"),
    "orthogonal": (_orthogonal, "the matrices that multiply a state"),
    "identity": (_identity, "the matrices that multiply a state"),
}
