"""Turns a step function into a `Cell`."""

from __future__ import annotations

import inspect
import traceback
import warnings
from collections.abc import Callable
from contextvars import ContextVar
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from elman.compiler.graph import INFERRED, INPUT, Builder, Graph, Value
from elman.compiler.serialize import check_graph, check_name
from elman.errors import CellError

_PACKAGE = Path(__file__).parents[1]
_ADVICE = (
    "\nA step may use + - * / and elman.ops, but no torch or NumPy. Values cannot be joined or split: "
    "write linear(name, x, h) for cat, give each gate a linear of its own, and each state an argument."
)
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
        advice = "" if isinstance(error, CellError) else _ADVICE
        raise CellError(f"In cell {name}{_place(error)}\n{error}{advice}") from error
    finally:
        _tracing.reset(token)

    results = list(result) if isinstance(result, tuple | list) else [result]
    if len(results) != len(states) or not all(isinstance(value, Value | int | float) for value in results):
        raise CellError(
            f"Cell {name} must return its new states ({', '.join(states)}) but returned {_shown(result)}. "
            "Return one value a state, in that order, and no separate output: the first state is the output."
        )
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
    if positional[0] in ("h", "state", "carry") and "x" in positional:
        warnings.warn(
            f"Cell {name} takes {positional[0]} as its input and x as a state. The input comes first.",
            stacklevel=3,
        )
    return [check_name(state) for state in positional[1:]]


def _shown(result: object) -> str:
    if isinstance(result, tuple | list):
        return f"({', '.join(map(_shown, result))})"
    return "a value" if isinstance(result, Value) else f"{result!r:.80}"


def _place(error: Exception) -> str:
    """The innermost line of the user's own code that the error passed through."""
    frames = traceback.extract_tb(error.__traceback__)
    outside = [frame for frame in frames if not Path(frame.filename).is_relative_to(_PACKAGE)]
    # A step that is itself installed cannot be told from the libraries that it calls, but it comes first.
    own = [frame for frame in outside if "site-packages" not in frame.filename] or outside[:1]
    return f", {own[-1].filename}, line {own[-1].lineno}:\n    {own[-1].line}" if own else ":"
