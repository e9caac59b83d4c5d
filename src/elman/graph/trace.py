"""Turns a step function into a `Cell`."""

from __future__ import annotations

import inspect
import traceback
from collections.abc import Callable
from contextvars import ContextVar
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from elman.errors import CellError
from elman.graph.build import Builder, Value
from elman.graph.nodes import INFERRED, INPUT, Graph
from elman.graph.serial import check_graph, check_name

_PACKAGE = Path(__file__).parents[1]
_tracing: ContextVar[Builder] = ContextVar("tracing")


@dataclass(frozen=True)
class Cell:
    """A traced step. It holds no function, so it pickles and saves without its source."""

    name: str
    graph: Graph = field(repr=False, hash=False)

    @property
    def states(self) -> tuple[str, ...]:
        return tuple(self.graph.updates)


def cell(step: Callable[..., Any]) -> Cell:
    """Trace a step function.

        @elman.cell
        def mgu(x, h):
            f = sigmoid(linear("f", x, h))
            n = tanh(linear("n", x, f * h))
            return (1 - f) * h + f * n

    The first argument is the input and the other positional ones are the states, zero at the start.
    The function returns the new states in that order; the first is also the output.
    """
    name = getattr(step, "__name__", "cell")
    states = _state_names(step, name)
    builder = Builder()
    x = builder.add("input", name="x", width=INPUT)
    previous = [builder.add("state", name=state, width=INFERRED) for state in states]
    token = _tracing.set(builder)
    try:
        result = step(x, *previous)
    except (CellError, TypeError, AttributeError) as error:
        advice = "" if isinstance(error, CellError) else "\nA step may use + - * / and elman.ops."
        raise CellError(f"In cell {name}{_place(error)}\n{error}{advice}") from error
    finally:
        _tracing.reset(token)

    results = list(result) if isinstance(result, tuple | list) else [result]
    if len(results) != len(states) or not all(isinstance(value, Value | int | float) for value in results):
        kinds = ", ".join("a value" if isinstance(value, Value) else repr(value) for value in results)
        raise CellError(f"Cell {name} must return its new states ({', '.join(states)}) but returned {kinds}.")
    updates = {state: builder.lift(value) for state, value in zip(states, results, strict=True)}
    graph = builder.finish(updates, {"y": updates[states[0]]})
    check_graph(graph)
    return Cell(name, graph)


def tracing() -> Builder:
    """The builder of the cell that is being traced."""
    try:
        return _tracing.get()
    except LookupError:
        raise CellError("elman.ops work only inside a function decorated with @elman.cell.") from None


def _state_names(step: Callable[..., Any], name: str) -> list[str]:
    positional = [
        parameter.name
        for parameter in inspect.signature(step).parameters.values()
        if parameter.kind in (parameter.POSITIONAL_ONLY, parameter.POSITIONAL_OR_KEYWORD)
        and parameter.default is parameter.empty
    ]
    if len(positional) < 2:
        raise CellError(f"Cell {name} needs an input and at least one state, as in `def {name}(x, h)`.")
    return [check_name(state) for state in positional[1:]]


def _place(error: Exception) -> str:
    """The innermost line of the user's own code that the error passed through."""
    frames = traceback.extract_tb(error.__traceback__)
    own = [frame for frame in frames if not Path(frame.filename).is_relative_to(_PACKAGE)]
    return f", {own[-1].filename}, line {own[-1].lineno}:\n    {own[-1].line}" if own else ":"
