"""Turns a step function into a `Cell`.

The function runs once, on symbols, and its calls are recorded. `Cell.sized` replays the record on values with real
shapes. So shapes can follow the layer's sizes, and yet a cell holds no function.
"""

from __future__ import annotations

import hashlib
import inspect
import linecache
import numbers
import operator
import re
import sys
import traceback
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import partial, wraps
from pathlib import Path
from typing import Any, NoReturn, TypeVar, overload

import numpy as np

from elman.compiler.graph import Builder, Constant, Graph, Operand, Value
from elman.compiler.serialize import check_graph, check_name
from elman.compiler.shapes import ELEMENTWISE, MAX_WIDTH, Shape, ShapeMismatchError
from elman.errors import CellError

F = TypeVar("F", bound=Callable[..., Any])

_PACKAGE = Path(__file__).parents[1]
_ADVICE = (
    "\nA step may use arithmetic, indexing and elman.ops, but no torch or NumPy functions. "
    "To compile a step that is written in PyTorch, use elman.nn.Scan."
)
_TRIAL_SIZE = 64
_active: ContextVar[list[Call] | Replay] = ContextVar("active")  # the record being made, or its replay


@dataclass(frozen=True)
class Output:
    """Marks a step's output, where that is not its first state.

        return Output(linear("out", h)), h

    Args:
        value: What the layer gives out at this step. It is flattened.
    """

    value: Value


@dataclass(frozen=True)
class Call:
    """One recorded operation. Its arguments are plain data, with a `_Result` for each symbol."""

    function: Callable[..., Any]
    args: tuple[Any, ...]
    options: tuple[tuple[str, Any], ...]
    line: tuple[str, int] = field(compare=False, repr=False)


@dataclass(frozen=True)
class Record:
    """What a step function did. The inputs and the states are its first results, and each call adds one."""

    inputs: int
    states: tuple[str, ...]
    calls: tuple[Call, ...]
    updates: tuple[Any, ...]
    output: Any  # None if it is the first state


@dataclass(frozen=True)
class Cell:
    """A traced step. It holds no function, so it pickles and saves without its source."""

    name: str
    source: Record | tuple[Graph, ...] = field(repr=False, hash=False)
    _sized: dict[Any, Graph] = field(default_factory=dict, init=False, repr=False, compare=False)

    @staticmethod
    def of(name: str, *graphs: Graph) -> Cell:
        """A cell whose sizes are fixed already, with a graph for each input size that it takes."""
        return Cell(name, graphs)

    @property
    def states(self) -> tuple[str, ...]:
        """The step function's states, then those that `delay`, `conv` and `inline` add."""
        if not isinstance(self.source, Record):
            return tuple(self.source[0].updates)
        try:
            return tuple(self.sized((_TRIAL_SIZE,) * self.source.inputs, _TRIAL_SIZE).updates)
        except ShapeMismatchError:
            return self.source.states

    @property
    def digest(self) -> str:
        """A few characters that tell this cell's arithmetic from another's, in any process."""
        # Functions show their addresses, which differ between processes.
        text = re.sub(r" at 0x\w+", "", repr(self.source))
        return hashlib.sha256(text.encode()).hexdigest()[:8]

    def sized(self, input_size: int | tuple[int, ...], hidden_size: int) -> Graph:
        """The step's graph for these sizes. Several inputs become the columns of one, `x`."""
        sizes = input_size if isinstance(input_size, tuple) else (input_size,)
        for label, size in (*(("input_size", size) for size in sizes), ("hidden_size", hidden_size)):
            if not 1 <= size <= MAX_WIDTH:
                raise CellError(f"{label} must be from 1 to {MAX_WIDTH}, but is {size}.")
        if not isinstance(self.source, Record):
            by_size = {next(iter(graph.widths("input").values()), 0): graph for graph in self.source}
            if sum(sizes) not in by_size:
                raise CellError(
                    f"Cell {self.name} takes {' or '.join(map(str, by_size))} inputs, not {input_size}."
                )
            return by_size[sum(sizes)]
        if len(sizes) != self.source.inputs:
            raise CellError(
                f"Cell {self.name} takes {self.source.inputs} inputs, and input_size must give the size of each, "
                f"but is {input_size}."
            )
        if (sizes, hidden_size) not in self._sized:
            self._sized[sizes, hidden_size] = _replay(self.name, self.source, sizes, hidden_size)
        return self._sized[sizes, hidden_size]


@overload
def cell(step: Callable[..., Any], *, inputs: int = 1) -> Cell: ...
@overload
def cell(*, inputs: int) -> Callable[[Callable[..., Any]], Cell]: ...
def cell(step: Callable[..., Any] | None = None, *, inputs: int = 1) -> Any:
    """Trace a step function.

        @elman.cell
        def mgu(x, h):
            f = sigmoid(linear("f", x, h))
            n = tanh(linear("n", x, f * h))
            return (1 - f) * h + f * n

    Args:
        step: Takes the input and then the states, which are zero at the start. It returns the new states in that
            order. The first is also the output, unless an `Output(y)` comes before them.
        inputs: How many of the first arguments are inputs, as in `@elman.cell(inputs=2)`.
    """
    if step is None:
        return partial(cell, inputs=inputs)
    name = getattr(step, "__name__", "cell")
    states = _state_names(step, name, inputs)
    calls: list[Call] = []
    token = _active.set(calls)
    try:
        result = step(*(Symbol(calls, at) for at in range(-inputs - len(states), 0)))
        results = list(result) if isinstance(result, tuple | list) else [result]
        output = _frozen(results.pop(0).value) if results and isinstance(results[0], Output) else None
        updates = _frozen(results)
    except (CellError, TypeError, AttributeError) as error:
        advice = "" if isinstance(error, CellError) else _ADVICE
        raise CellError(f"In cell {name}{_shown_line(*_users_line(error))}\n{error}{advice}") from error
    finally:
        _active.reset(token)
    numeric = all(isinstance(value, Symbol | int | float) for value in results)
    if (states or output) and (len(results) != len(states) or not numeric):
        raise CellError(
            f"Cell {name} must return its new states ({', '.join(states)}) but returned {_shown(result)}. "
            "Return one value a state, in that order. The first is the output, unless Output(y) comes before it."
        )
    traced = Cell(name, Record(inputs, states, tuple(calls), updates, output))
    stateless = not (states or output)
    with suppress(
        ShapeMismatchError
    ):  # other mistakes do not depend on the sizes, so they can be reported now
        stateless = stateless or not traced.sized((_TRIAL_SIZE,) * inputs, _TRIAL_SIZE).updates
    if stateless:
        raise CellError(f"Cell {name} needs an input and at least one state, as in `def {name}(x, h)`.")
    return traced


def recorded(function: F) -> F:
    """Makes an operation of `elman.ops`: inside a step function a call is recorded, and it runs at the replay."""

    @wraps(function)
    def operation(*args: Any, **options: Any) -> Any:
        if isinstance(_active.get(None), list):
            return _record(operation, *args, **options)
        return function(*args, **options)

    return operation  # type: ignore[return-value]


def replaying() -> Replay:
    """The builder of the cell that is being sized."""
    active = _active.get(None)
    if not isinstance(active, Replay):
        raise CellError("elman.ops work only inside a function decorated with @elman.cell.")
    return active


# Recording.


@dataclass(frozen=True)
class _Result:
    at: int  # of a call; negative for an argument of the step


@dataclass(frozen=True)
class _Slice:
    parts: tuple[Any, ...]


@dataclass(frozen=True)
class _Flag:
    value: bool  # wrapped, because bias=False must not equal bias=0.0


class Symbol:
    """Stands for a value, a shape or a size while a step function runs. It has `Value`'s operations."""

    __array_ufunc__ = None
    __bool__, __float__, __iter__ = Value.__bool__, Value.__float__, Value.__iter__

    def __init__(self, calls: list[Call], at: int) -> None:
        self._calls, self._at = calls, at

    def __getattr__(self, name: str) -> Any:
        if name in ("shape", "ndim", "size", "T"):
            return _record(getattr, self, name)
        if name in ("reshape", "transpose", "swapaxes", "sum", "mean", "max"):
            return partial(_record, getattr(Value, name), self)
        raise AttributeError(f"A traced value has no {name}.")

    def __index__(self) -> NoReturn:
        raise CellError(
            "A size is not a number yet, so it cannot count a loop. Give the value an axis instead."
        )


def _add_operators() -> None:
    def method(function: Callable[..., Any], order: int) -> Callable[..., Symbol]:
        return lambda *args: _record(function, *args[::order])

    for name in ("add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "matmul"):
        setattr(Symbol, f"__r{name}__", method(getattr(operator, name), -1))
        setattr(Symbol, f"__{name}__", method(getattr(operator, name), 1))
    for name in ("neg", "pos", "abs", "getitem", "lt", "le", "gt", "ge", "eq", "ne"):
        setattr(Symbol, f"__{name}__", method(getattr(operator, name), 1))


_add_operators()


def _record(function: Callable[..., Any], *args: Any, **options: Any) -> Symbol:
    calls = _active.get(None)
    if not isinstance(calls, list):
        raise CellError("A traced value can be used only inside its step function.")
    frame = sys._getframe(1)
    while frame.f_back and frame.f_code.co_filename == __file__:
        frame = frame.f_back
    calls.append(
        Call(
            function,
            _frozen(args),
            _frozen(list(options.items())),
            (frame.f_code.co_filename, frame.f_lineno),
        )
    )
    return Symbol(calls, len(calls) - 1)


def _frozen(given: Any) -> Any:
    """An argument as data that later changes cannot reach."""
    if isinstance(given, Symbol):
        if given._calls is not _active.get():
            raise CellError("This value was traced in another cell. Compute it again inside this one.")
        return _Result(given._at)
    if isinstance(given, np.ndarray):
        return as_constant(given)
    if isinstance(given, slice):
        return _Slice(_frozen((given.start, given.stop, given.step)))
    if isinstance(given, tuple | list | range | Iterator):
        return tuple(map(_frozen, given))
    if isinstance(given, bool):
        return _Flag(given)
    if given is None or given is ... or isinstance(given, str | numbers.Real | Cell) or callable(given):
        return given
    raise TypeError(
        f"A step works on traced values, numbers and NumPy arrays, but got {type(given).__name__}."
    )


def as_constant(array: Any) -> Constant:
    if isinstance(array, Constant):
        return array
    array = np.asarray(array, np.float64)
    return Constant(array.shape, tuple(array.ravel().tolist()))


def _state_names(step: Callable[..., Any], name: str, inputs: int) -> tuple[str, ...]:
    positional = [
        parameter.name
        for parameter in inspect.signature(step).parameters.values()
        if parameter.kind in (parameter.POSITIONAL_ONLY, parameter.POSITIONAL_OR_KEYWORD)
        and parameter.default is parameter.empty
    ]
    if not 1 <= inputs <= len(positional):
        raise CellError(f"Cell {name} needs an input and at least one state, as in `def {name}(x, h)`.")
    if positional[0] in ("h", "state", "carry") and "x" in positional:
        warnings.warn(
            f"Cell {name} takes {positional[0]} as its input and x as a state. The input comes first.",
            stacklevel=3,
        )
    return tuple(check_name(state) for state in positional[inputs:])


def _shown(result: object) -> str:
    if isinstance(result, tuple | list):
        return f"({', '.join(map(_shown, result))})"
    return {Symbol: "a value", Output: "an Output"}.get(type(result)) or f"{result!r:.80}"


def _users_line(error: Exception) -> tuple[str, int]:
    """The innermost line of the user's own code that the error passed through."""
    frames = traceback.extract_tb(error.__traceback__)
    outside = [frame for frame in frames if not Path(frame.filename).is_relative_to(_PACKAGE)]
    # A step that is itself installed cannot be told from the libraries that it calls, but it comes first.
    own = [frame for frame in outside if "site-packages" not in frame.filename] or outside[:1]
    return (own[-1].filename, own[-1].lineno or 0) if own else ("", 0)


def _shown_line(file: str, number: int) -> str:
    return f", {file}, line {number}:\n    {linecache.getline(file, number).strip()}" if file else ":"


# Replaying.


class _WrongGuessError(Exception):
    """A shape that was guessed has turned out to be another, so the replay must start again."""


class Replay(Builder):
    """Builds a cell's graph, and infers the shapes of its states and vectors.

    Each starts as `hidden_size` wide, and takes the shape of the first value that it meets element-wise.
    """

    def __init__(self, hidden_size: int, inferred: dict[tuple[str, str], Shape]) -> None:
        super().__init__()
        self.hidden_size, self.inferred = hidden_size, inferred
        self.updates: dict[str, Value] = {}  # of the states that `delay`, `conv` and `inline` add
        self.declared: set[str] = set()
        self._guesses: dict[int, set[tuple[str, str]]] = {}  # the leaves whose guessed shape a node has

    def inferred_leaf(self, op: str, name: str) -> Value:
        value = self.leaf(op, name, self.inferred.get((op, name), (self.hidden_size,)))
        self._guesses[value.at] = {(op, name)}
        return value

    def infer(self, value: Value, shape: Shape) -> None:
        """Give a state or a vector this shape."""
        self.inferred[value.node.op, value.node.name] = shape
        if value.shape != shape:
            raise _WrongGuessError

    def meet(self, values: Sequence[Value]) -> set[tuple[str, str]]:
        """Make guessed shapes match those that are known. Returns the leaves that are still guesses."""
        guesses = [self._guesses.get(value.at, set()) - self.inferred.keys() for value in values]
        leaves = set().union(*guesses)
        known = [
            value.shape for value, guess in zip(values, guesses, strict=True) if value.shape and not guess
        ]
        if not (leaves and known):
            return leaves
        self.inferred.update(dict.fromkeys(leaves, known[0]))
        if known[0] != (self.hidden_size,):
            raise _WrongGuessError
        return set()

    def add(self, op: str, *args: Operand, **fields: Any) -> Value:
        values = [self.lift(arg) for arg in args]
        guesses = self.meet(values) if op in ELEMENTWISE else None
        value = super().add(op, *values, **fields)
        if guesses:
            self._guesses[value.at] = guesses
        return value


def _replay(name: str, record: Record, sizes: tuple[int, ...], hidden_size: int) -> Graph:
    inferred: dict[tuple[str, str], Shape] = {}
    tried: list[dict[tuple[str, str], Shape]] = []
    while inferred not in tried:
        tried.append(dict(inferred))
        builder = Replay(hidden_size, inferred)
        token = _active.set(builder)
        try:
            with suppress(_WrongGuessError):
                graph = _build(name, record, sizes, builder)
                check_graph(graph)
                return graph
        finally:
            _active.reset(token)
        if len(tried) > 2 * len(inferred) + len(record.states):
            break
    raise ShapeMismatchError(
        f"The states of cell {name} come back in other shapes than they went in with. Declare each one's shape, "
        "as in S = with_shape(S, (heads, K, V))."
    )


def _build(name: str, record: Record, sizes: tuple[int, ...], builder: Replay) -> Graph:
    x = builder.leaf("input", "x", (sum(sizes),))
    states = {state: builder.inferred_leaf("state", state) for state in record.states}
    inputs = [x[sum(sizes[:at]) : sum(sizes[: at + 1])] for at in range(len(sizes))]
    results = dict(enumerate([*inputs, *states.values()], -len(inputs) - len(states)))

    def thawed(given: Any) -> Any:
        if isinstance(given, _Result):
            return results[given.at]
        if isinstance(given, _Slice):
            return slice(*thawed(given.parts))
        if isinstance(given, tuple):
            return tuple(map(thawed, given))
        return given.value if isinstance(given, _Flag) else given

    for at, call in enumerate(record.calls):
        try:
            results[at] = call.function(*thawed(call.args), **dict(thawed(call.options)))
        except (ValueError, TypeError, AttributeError, ArithmeticError, IndexError) as error:
            kind = (
                ShapeMismatchError if isinstance(error, ShapeMismatchError | ArithmeticError) else CellError
            )
            raise kind(f"In cell {name}{_shown_line(*call.line)}\n{error}") from error

    updates = {}
    for (state, old), result in zip(states.items(), record.updates, strict=True):
        new = builder.lift(thawed(result))
        builder.meet([old, new])
        if new.shape and state not in builder.declared:
            builder.infer(old, new.shape)
        if new.shape not in ((), old.shape):
            raise ShapeMismatchError(
                f"In cell {name}{_shown_line(*record.calls[result.at].line) if result.at >= 0 else ':'}\n"
                f"The state {state} has the shape {list(old.shape)}, but its new value has {list(new.shape)}."
            )
        updates[state] = builder.broadcast(new, old.shape)
    y = updates[record.states[0]] if record.output is None else builder.lift(thawed(record.output))
    return builder.finish(updates | builder.updates, {"y": y.reshape(-1)})
