"""Tensors that know where their batch and time axes are, and the operations on them.

An axis is a product of *factors*: the batch, time, and numbers. So a reshape that merges the batch with time is
followed exactly. A symbol has a graph value for one step of one sequence, with an axis for each of its own that
has more than one element. A symbol without time is *pooled*: its value is right at a sequence's last step, and
before that it is the result for the sequence so far.
"""

from __future__ import annotations

import builtins
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import Any, TypeAlias

import numpy as np

from elman.compiler.graph import Graph, Value
from elman.compiler.interpreter import NUMPY
from elman.errors import UntraceableError
from elman.runtime import network
from elman.runtime.symbolic import running
from elman.runtime.symbolic.assembly import Assembly, Boundary

BATCH, TIME = "B", "T"
Axis: TypeAlias = tuple[int | str, ...]
Operand: TypeAlias = "Symbol | float"


class NetworkBuilder:
    """Follows operations on a batch of these sizes. They should be primes that no feature's size equals.

    With a batch of one, only the output need have a batch axis. `limit` bounds the operations, for a stranger's graph.
    """

    def __init__(self, batch: int, steps: int, limit: float = math.inf) -> None:
        self.batch, self.steps, self.assembly = batch, steps, Assembly(limit)
        self.graph = self.assembly.graph
        self.operation = "an operation"  # the one being followed, which names any look-ahead that it needs
        self._input = self.assembly.boundary(None, lambda keys: network.identity(1))
        self._tables: list[network.Array] = []
        self._tokens: Value | None = None
        self._shared: dict[Any, Boundary] = {}

    def input(self, axes: Sequence[int | str], tokens: bool = False) -> Symbol:
        """The network's one input, such as (BATCH, TIME, 8). Tokens have no axis but those two."""
        factors = tuple(_normal([axis]) for axis in axes)
        value = self.assembly.port(self._input, -1, math.prod(map(_own, factors)))
        self._tokens = value.reshape(()) if tokens else None
        return Symbol.of(self, factors, value)

    def array(self, numbers: Any, name: str = "", learned: bool = False) -> Symbol:
        """A constant, or a weight."""
        numbers = np.asarray(numbers)

        def value(shift: int) -> Value:
            if not learned and (numbers == numbers.flat[0]).all():
                return self.graph.broadcast(float(numbers.flat[0]), _squeezed(numbers.shape))
            return self.assembly.weight(np.atleast_1d(numbers.squeeze()), name, learned).reshape(
                _squeezed(numbers.shape)
            )

        axes = tuple(_normal([n]) for n in numbers.shape)
        return Symbol(self, axes, value, early=True, numbers=numbers, name=name, learned=learned)

    def lift(self, operand: Operand) -> Symbol:
        return operand if isinstance(operand, Symbol) else self.array(float(operand))

    def apply(self, op: str, *operands: Operand) -> Symbol:
        """An element-wise primitive, with NumPy's broadcasting."""
        symbols = [*map(self.lift, operands)]
        if all(one.numbers is not None for one in symbols):
            with np.errstate(all="ignore"):
                numbers = NUMPY[op](*(np.asarray(one.numbers, np.float64) for one in symbols))
            return self._derived(numbers, symbols)
        like, symbols = self.aligned(symbols)
        own = np.broadcast_shapes(*(one.own for one in symbols))

        def value(shift: int) -> Value:
            args = []
            for one in symbols:
                sizes = [n for n, whole in zip(one.own, own, strict=True) if whole > 1]
                args.append(
                    one.at(shift).reshape(
                        sizes[next((k for k, n in enumerate(sizes) if n > 1), len(sizes)) :]
                    )
                )
            return self.graph.add(op, *args)

        axes = (axis if _is_marked(axis) else _normal([n]) for axis, n in zip(like.axes, own, strict=True))
        return like.derived(tuple(axes), value)

    def aligned(self, symbols: Sequence[Symbol], apart: int | None = None) -> tuple[Symbol, list[Symbol]]:
        """The symbols at one rank, with constants cut to one step and pooled values held over time.

        With them comes one that says where their batch and time lie. The axis `apart` is not compared.
        """
        rank = max(one.ndim for one in symbols)
        symbols = [one.reshape(*[1] * (rank - one.ndim), *one.shape) for one in symbols]
        varying = [one for one in symbols if one.numbers is None]
        like = max(varying, key=lambda one: one.timed)
        axes = [max((one.axes[at] for one in varying), key=_is_marked) for at in range(rank)]
        like = replace(like, axes=tuple(axes), early=all(one.early for one in symbols))
        results = []
        for one in symbols:
            for at, axis in enumerate(axes):
                if at == apart or not _is_marked(axis) or not one.axes[at] or one.axes[at] == axis:
                    continue
                if one.numbers is None:
                    raise UntraceableError("it mixes the batch or time with another axis")
                one = one.for_one_step(at, axis, like)
            if one.timed and (one.extra, one.flipped) != (like.extra, like.flipped):
                raise UntraceableError("it combines sequences of different lengths or directions")
            results.append(one.held() if like.timed and not one.timed else one)
        return like, results

    def reduce(self, op: str, x: Symbol, axes: Sequence[int]) -> Symbol:
        return x.reduce(op, axes)

    def matmul(self, a: Symbol, b: Symbol) -> Symbol:
        """[..., M, K] @ [..., K, N]."""
        if a.numbers is not None and b.numbers is not None:
            return self._derived(a.numbers @ b.numbers, [a, b])
        if a.numbers is not None:
            return self.matmul(b.transposed(), a.transposed()).transposed()
        if b.numbers is not None and not _is_marked(a.axes[-1]) and b.ndim <= a.ndim:
            matrix = b.numbers[(0,) * (b.ndim - 2)]
            if b.ndim == 2 or (b.numbers == matrix).all():
                weight, rows = self.assembly.weight(matrix.T, b.name, b.learned), _squeezed(a.own[:-1])
                return a.derived(
                    (*a.axes[:-1], _normal(matrix.shape[1:])),
                    lambda shift: self.graph.add("matmul", a.at(shift).reshape(*rows, len(matrix)), weight),
                )
        return (a.unsqueeze(-1) * b.unsqueeze(-3)).reduce("sum", [-2]).squeeze([-2])

    def concat(self, symbols: Sequence[Symbol], axis: int) -> Symbol:
        """Along an axis that is not the batch or time."""
        symbols, axis = [one for one in symbols if all(one.shape)], axis % symbols[0].ndim
        if len(symbols) == 1:
            return symbols[0]
        if all(one.numbers is not None for one in symbols):
            return self._derived(np.concatenate([np.asarray(one.numbers) for one in symbols], axis), symbols)
        if any(_is_marked(one.axes[axis]) for one in symbols):
            raise UntraceableError("it joins tensors along the batch, or several sequences along time")
        like, parts = self.aligned(symbols, axis)
        axes = (*like.axes[:axis], _normal([sum(one.shape[axis] for one in parts)]), *like.axes[axis + 1 :])
        kept = [at for at, one in enumerate(axes) if _own(one) > 1]

        def value(shift: int) -> Value:
            values = [one.at(shift).reshape([one.own[at] for at in kept]) for one in parts]
            return self.graph.concat(values, kept.index(axis))

        return replace(like.derived(axes, value), parts=(axis, tuple(symbols)))

    def embed(self, tokens: Symbol, table: np.ndarray) -> Symbol:
        if self._tokens is None or tokens.numbers is not None or tokens.at(0).at != self._tokens.at:
            raise UntraceableError("it looks up tokens that are not the input itself")
        self._tables.append(self.assembly.owned(table))
        port = self.assembly.port(self._input, len(self._tables) - 1, table.shape[1])
        return Symbol.of(self, (*tokens.axes, _normal(table.shape[1:])), port, tokens.flipped)

    def delayed(self, value: Value, lag: int) -> Value:
        """The value so many steps before, or after if `lag` is negative. It is zero outside the sequence."""
        if not lag:
            return value

        def graph(keys: list[int]) -> Graph:
            return running.delays(value.size, [-key for key in keys])

        return self._port("delay", value, lag < 0, graph, -abs(lag), value.size).reshape(value.shape)

    def pooled(self, kind: str, value: Value, reverse: bool = False) -> Value:
        """The running "sum", "max" or "first"."""
        port = self._port(kind, value, reverse, lambda keys: running.pooling(kind, value.size), 0, value.size)
        return port.reshape(value.shape)

    def count(self, reverse: bool = False) -> Value:
        """The steps from the start, or from the end, this one included."""
        return self._port("count", None, reverse, lambda keys: running.counter(self._width), 0, 1).reshape(())

    def finish(self, output: Symbol, frame: int = 1) -> network.Network:
        """The network that computes this output, whose first axis is the batch."""
        if output.numbers is not None:
            raise UntraceableError("its output does not depend on its input")
        if output.axes[:1] != ((BATCH,),) or any(
            _is_marked(one) and one != (TIME,) for one in output.axes[1:]
        ):
            raise UntraceableError(
                "its output must have the batch as its first axis, and any time on one of its own"
            )
        if output.extra or output.flipped:
            raise UntraceableError(
                "its output must have one step for each step of the input, in order, or be pooled"
            )
        value, embedding = output.at(0), None
        keys = [-1] if self._tokens is None else self.assembly.live_ports(value).get(self._input, [-1])
        if self._tokens is not None:
            if not self._tables:
                raise UntraceableError("it has no embedding for its tokens. If they are numbers, give floats")
            count = min(map(len, self._tables))
            tables = [self._tables[at] if at >= 0 else np.arange(count, dtype="f4")[:, None] for at in keys]
            embedding = tables[0] if len(keys) == 1 else np.hstack([table[:count] for table in tables])
        inputs = [self._input.ports[key] for key in keys]
        self._width = sum(port.size for port in inputs)
        shape = tuple(network.TIME if axis == (TIME,) else _own(axis) for axis in output.axes[1:])
        usual = shape == (network.TIME, value.size)
        return network.Network(
            self.assembly.layers(value, inputs), embedding, None if usual else shape, frame
        )

    def _port(
        self,
        kind: str,
        source: Value | None,
        reverse: bool,
        graph: Callable[[Any], Graph],
        key: int,
        size: int,
    ) -> Value:
        name, identity = (
            self.operation if reverse else kind,
            (kind, None if source is None else source.at, reverse),
        )
        if identity not in self._shared:
            self._shared[identity] = self.assembly.boundary(
                source, lambda keys: network.Layer((network.Step(name, graph(keys), {}, reverse=reverse),))
            )
        return self.assembly.port(self._shared[identity], key, size)

    def _derived(self, numbers: np.ndarray, sources: Sequence[Symbol]) -> Symbol:
        named = max(sources, key=lambda one: one.learned)
        return self.array(numbers, named.name, named.learned)


def _operator(op: str, reflected: bool = False) -> Callable[[Symbol, Operand], Symbol]:
    def apply(self: Symbol, other: Operand) -> Symbol:
        return self.terms.apply(op, *((other, self) if reflected else (self, other)))

    return apply


@dataclass(frozen=True, eq=False)
class Symbol:
    """A tensor of the function being followed, batch and time included. Booleans are the numbers 0 and 1."""

    terms: NetworkBuilder
    axes: tuple[Axis, ...]
    at: Callable[[int], Value]  # `at(s)` is the value whose step t is the tensor's element t + s along time
    extra: int = 0  # by how much its time axis is longer than the input's
    flipped: bool = False  # whether that axis runs backwards; `at` still goes by the input's order
    early: bool = False  # for a pooled one, whether its value is right from the first step on
    numbers: np.ndarray | None = None  # of a constant or a weight
    name: str = ""
    learned: bool = False
    parts: tuple[int, tuple[Symbol, ...]] | None = None  # the axis and the tensors that were joined into it

    __add__, __radd__ = _operator("add"), _operator("add", reflected=True)
    __sub__, __rsub__ = _operator("sub"), _operator("sub", reflected=True)
    __mul__, __rmul__ = _operator("mul"), _operator("mul", reflected=True)
    __truediv__, __rtruediv__ = _operator("div"), _operator("div", reflected=True)
    __lt__, __gt__ = _operator("lt"), _operator("lt", reflected=True)
    __le__, __ge__ = _operator("le"), _operator("le", reflected=True)
    __eq__, __ne__ = _operator("eq"), _operator("ne")  # type: ignore[assignment]

    @staticmethod
    def of(terms: NetworkBuilder, axes: tuple[Axis, ...], value: Value, flipped: bool = False) -> Symbol:
        """The symbol with this value at each step."""
        return Symbol(terms, axes, lambda shift: value, flipped=flipped).derived(axes, lambda shift: value)

    def derived(self, axes: tuple[Axis, ...], value: Callable[[int], Value], **changes: Any) -> Symbol:
        """A symbol that is like this one in time. It is computed now unless its alignment is still open."""
        factors = [factor for axis in axes for factor in axis]
        if factors.count(TIME) > 1 or factors.count(BATCH) > 1:
            raise UntraceableError("it sets every step, or every sequence, against every other")
        terms, shape = self.terms, _squeezed([*map(_own, axes)])
        timing: dict[str, Any] = {"extra": self.extra, "flipped": self.flipped} if TIME in factors else {}
        timing |= {"early": self.early, **changes}
        result = Symbol(
            terms,
            axes,
            cache(lambda shift: value(shift).reshape(shape)),
            **timing,
        )
        if result.extra:
            return result
        now, timed = result.at(0), TIME in factors
        return replace(result, at=lambda shift: terms.delayed(now, -shift) if timed else now)

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(math.prod(map(self._size, axis)) for axis in self.axes)

    @property
    def own(self) -> tuple[int, ...]:
        """The shape for one step of one sequence."""
        return tuple(map(_own, self.axes))

    @property
    def ndim(self) -> int:
        return len(self.axes)

    @property
    def timed(self) -> bool:
        return any(TIME in axis for axis in self.axes)

    def is_time(self, axis: int) -> bool:
        """Whether the axis is time. It must not be the batch, or merged with either."""
        if _is_marked(self.axes[axis]) and self.axes[axis] != (TIME,):
            merged = self.axes[axis] != (BATCH,)
            raise UntraceableError(
                "it works across the batch" + ", or on time merged with another axis" * merged
            )
        return self.axes[axis] == (TIME,)

    def __neg__(self) -> Symbol:
        return self.map("neg")

    def map(self, op: str, *others: Operand) -> Symbol:
        return self.terms.apply(op, self, *others)

    def where(self, a: Operand, b: Operand) -> Symbol:
        """`a` where this is true, and `b` elsewhere."""
        return self.map("where", a, b)

    # Moving elements.

    def reshape(self, *shape: int) -> Symbol:
        shape = np.broadcast_to(0, self.shape).reshape(shape).shape
        if shape == self.shape:
            return self
        if self.numbers is not None:
            return self.terms.array(self.numbers.reshape(shape), self.name, self.learned)
        factors, axes = [*_normal([factor for axis in self.axes for factor in axis])], []
        for size in shape:
            axis: list[int | str] = []
            while size > 1:
                taken = self._size(first := factors.pop(0))
                if isinstance(first, int) and first % size == 0:
                    factors[:0], first, taken = _normal([first // size]), size, size
                if size % taken:
                    raise UntraceableError(
                        "it cuts the batch or time into pieces, or folds features into them"
                    )
                axis.append(first)
                size //= taken
            axes.append(tuple(axis))
        return self.derived(tuple(axes), self.at)

    def squeeze(self, axes: Sequence[int]) -> Symbol:
        dropped = {axis % self.ndim for axis in axes}
        return self.reshape(*(n for at, n in enumerate(self.shape) if at not in dropped))

    def unsqueeze(self, axis: int) -> Symbol:
        axis %= self.ndim + 1
        return self.reshape(*self.shape[:axis], 1, *self.shape[axis:])

    def permute(self, order: Sequence[int]) -> Symbol:
        order = [axis % self.ndim for axis in order]
        if self.numbers is not None:
            return self.terms.array(self.numbers.transpose(order), self.name, self.learned)
        kept = [axis for axis in order if self.own[axis] > 1]
        moved = [sorted(kept).index(axis) for axis in kept]
        return self.derived(
            tuple(self.axes[axis] for axis in order),
            lambda shift: self.at(shift).transpose(moved) if len(moved) > 1 else self.at(shift),
        )

    def transposed(self, first: int = -1, second: int = -2) -> Symbol:
        order = list(range(self.ndim))
        order[first], order[second] = order[second], order[first]
        return self.permute(order)

    def expand(self, shape: Sequence[int]) -> Symbol:
        """Broadcast. A pooled value that is repeated as often as there are steps is taken to be spread over time."""
        x = self.reshape(*[1] * (len(shape) - self.ndim), *self.shape)
        if x.numbers is not None:
            return self.terms.array(np.broadcast_to(x.numbers, shape), self.name, self.learned)
        axes = [
            axis if old == new else _normal([new])
            for axis, old, new in zip(x.axes, x.shape, shape, strict=True)
        ]
        if not x.timed and (self.terms.steps,) in (
            new := [a for a, b in zip(axes, x.axes, strict=True) if a != b]
        ):
            x, axes = (
                x.held(),
                [(TIME,) if axis == (self.terms.steps,) and axis in new else axis for axis in axes],
            )
        own = [*map(_own, axes)]
        kept = [n for n, whole in zip(x.own, own, strict=True) if whole > 1]
        return x.derived(
            tuple(axes), lambda shift: self.terms.graph.broadcast(x.at(shift).reshape(kept), _squeezed(own))
        )

    def slice(self, axis: int, start: int | None, stop: int | None, step: int = 1) -> Symbol:
        """As in Python, with a positive step. Along time, both ends are taken to move with the nearer end."""
        axis, length = axis % self.ndim, self.shape[axis]
        chosen = range(length)[start:stop:step]
        if len(chosen) == length:
            return self
        if self.numbers is not None or not chosen:
            numbers = np.zeros(self.shape, bool) if self.numbers is None else self.numbers
            index = (*[builtins.slice(None)] * axis, builtins.slice(start, stop, step))
            return self.terms.array(numbers[index], self.name, self.learned)
        if self.is_time(axis):
            if 2 * len(chosen) > self.terms.steps and step == 1:
                return self.window(chosen.start, len(chosen))
            if step != 1:
                raise UntraceableError("it takes every few steps, and a network has one rate throughout")
            return self.terms.concat([self._one_step(axis, index) for index in chosen], axis)
        if self.parts and self.parts[0] == axis:
            first = 0
            for part in self.parts[1]:
                if first <= chosen[0] and chosen[-1] < first + part.shape[axis] and part.numbers is None:
                    return part.slice(axis, chosen[0] - first, chosen[-1] + 1 - first, step)
                first += part.shape[axis]
        before = [builtins.slice(None)] * len(_squeezed(self.own[:axis]))
        return self.derived(
            (*self.axes[:axis], _normal([len(chosen)]), *self.axes[axis + 1 :]),
            lambda shift: self.at(shift)[(*before, builtins.slice(chosen.start, chosen.stop, step))],
        )

    def take(self, axis: int, indices: Sequence[int]) -> Symbol:
        """These elements along an axis, which stays."""
        indices, runs = [int(index) % self.shape[axis] for index in indices], list[list[int]]()
        if indices == [*range(self.shape[axis])][::-1] and self.axes[axis] == (TIME,):
            return self.flip(axis)
        for index in indices:
            if runs and runs[-1][1] == index:
                runs[-1][1] += 1
            else:
                runs.append([index, index + 1])
        pieces = [self.slice(axis, *run) for run in runs]
        if len(pieces) > 1 and any(piece.axes[axis] == (TIME,) for piece in pieces):
            raise UntraceableError("it puts the steps in another order")
        return self.terms.concat(pieces, axis)

    def flip(self, axis: int) -> Symbol:
        if not self.is_time(axis):
            return self.take(axis, range(self.shape[axis])[::-1])
        if self.extra:
            raise UntraceableError("it reverses a sequence that is padded or cut")
        return replace(self, flipped=not self.flipped, parts=None)

    def __getitem__(self, index: Any) -> Symbol:
        items = list(index) if isinstance(index, tuple) else [index]
        if ... in items:
            at = items.index(...)
            items[at : at + 1] = [builtins.slice(None)] * (
                self.ndim + 1 - sum(item is not None for item in items)
            )
        x, axis = self, 0
        for item in items:
            if item is None:
                x, axis = x.unsqueeze(axis), axis + 1
            elif isinstance(item, builtins.slice):
                x, axis = x.slice(axis, item.start, item.stop, item.step or 1), axis + 1
            else:
                x = x.take(axis, [item]).squeeze([axis])
        return x

    # Over time.

    def window(self, start: int, length: int) -> Symbol:
        """So many steps from `start` on. The length is taken to change with the input's."""
        if self.flipped:
            raise UntraceableError("it cuts or pads a reversed sequence")
        return self.derived(self.axes, lambda shift: self.at(shift + start), extra=length - self.terms.steps)

    def to_end(self) -> tuple[Value, Value | None]:
        """The value with the last element at the last step; and, if the first steps then have none, which do."""
        if self.extra > 0:
            raise UntraceableError("it runs over a sequence that is padded to be longer than the input")
        return self.at(self.extra), self.terms.count() > -self.extra if self.extra else None

    def held(self) -> Symbol:
        """A pooled symbol, with a value that is right at every step."""
        if self.early:
            return self
        operation, self.terms.operation = (
            self.terms.operation,
            f"{self.terms.operation} on a value pooled over time",
        )
        value, self.terms.operation = self.terms.pooled("first", self.at(0), reverse=True), operation
        return self.derived(self.axes, lambda shift: value, early=True)

    def count(self, axes: Sequence[int]) -> Any:
        """The number of elements along these axes: a symbol if time is among them."""
        count = math.prod(self.own[axis] for axis in axes)
        if not any(map(self.is_time, axes)):
            return count
        steps = Symbol.of(self.terms, (), self.terms.count())
        steps = (steps + self.extra).map("maximum", 1) if self.extra else steps
        return steps if count == 1 else steps * count

    def reduce(self, op: str, axes: Sequence[int]) -> Symbol:
        """The "sum" or "max" over some axes, which are kept with length 1."""
        axes = sorted({axis % self.ndim for axis in axes if self.shape[axis] > 1})
        if self.numbers is not None:
            return self.terms.array(
                NUMPY[op](self.numbers, tuple(axes), keepdims=True), self.name, self.learned
            )
        x, over_time = self, [axis for axis in axes if self.is_time(axis)]
        if within := [axis for axis in axes if axis not in over_time]:
            own = [len(_squeezed(self.own[:axis])) for axis in within]
            left = tuple(() if at in within else axis for at, axis in enumerate(self.axes))
            x = self.derived(left, lambda shift: self.at(shift).reduce(op, own))
        for axis in over_time:
            pooled = x.running(op).at(x.extra)
            x = Symbol.of(self.terms, (*x.axes[:axis], (), *x.axes[axis + 1 :]), pooled)
        return x

    def running(self, op: str, reverse: bool = False) -> Symbol:
        """The cumulative "sum" or "max" in the order of the input, or against it."""
        (value, real), terms = self.to_end(), self.terms
        if real is not None:
            value = terms.graph.add("where", real, value, 0 if op == "sum" else -math.inf)
        return self.ending_with(self.axes, terms.pooled(op, value, reverse))

    def ending_with(self, axes: tuple[Axis, ...], value: Value) -> Symbol:
        """A symbol that is as long as this one, from a value that is aligned as `to_end` gives one."""
        return self.derived(axes, lambda shift: self.terms.delayed(value, self.extra - shift))

    def for_one_step(self, at: int, axis: Axis, like: Symbol) -> Symbol:
        """A constant whose axis meets one with these factors, cut down to one step of one sequence."""
        assert self.numbers is not None
        numbers = self.numbers.reshape(*self.shape[:at], *map(like._size, axis), *self.shape[at + 1 :])
        index = [builtins.slice(None if isinstance(factor, int) else 1) for factor in axis]
        first = numbers[(*[builtins.slice(None)] * at, *index)]
        ramp = np.arange(self.shape[at]).reshape(-1, *[1] * (self.ndim - at - 1))
        if axis == (TIME,) and not (like.extra or like.flipped or self.learned):  # as `arange` gives
            slope = np.diff(numbers.take([0, 1], at), axis=at)
            if np.any(slope) and np.allclose(numbers, first + slope * ramp, 1e-5, 0):
                axes = tuple(axis if place == at else () for place in range(self.ndim))
                steps = Symbol.of(self.terms, axes, self.terms.count() - 1)
                return steps * self.terms.array(slope) + self.terms.array(first)
        if not np.array_equal(numbers, np.broadcast_to(first, numbers.shape), equal_nan=True):
            raise UntraceableError(
                "it uses a constant that differs between steps or sequences, such as positions"
            )
        return self.terms.array(
            first.reshape(*self.shape[:at], -1, *self.shape[at + 1 :]), self.name, self.learned
        )

    def _one_step(self, axis: int, index: int) -> Symbol:
        """The first element along time, or one near the end."""
        axes, length = (*self.axes[:axis], (), *self.axes[axis + 1 :]), self.shape[axis]
        index = length - 1 - index if self.flipped else index
        if not index:
            return replace(Symbol.of(self.terms, axes, self.terms.pooled("first", self.at(0))), early=True)
        if 2 * index < length:
            raise UntraceableError(
                "it picks out a step by its number. For a loop over time, use elman.nn.Scan"
            )
        return Symbol.of(self.terms, axes, self.at(index + 1 - self.terms.steps))

    def _size(self, factor: int | str) -> int:
        if isinstance(factor, int):
            return factor
        return self.terms.batch if factor == BATCH else self.terms.steps + self.extra


def _normal(factors: Sequence[int | str]) -> Axis:
    """Without ones, and with neighbouring numbers multiplied."""
    merged: list[Any] = []
    for factor in factors:
        if merged and not isinstance(factor, str) and not isinstance(merged[-1], str):
            merged[-1] *= int(factor)
        elif factor != 1:
            merged.append(factor if isinstance(factor, str) else int(factor))
    return tuple(merged)


def _own(axis: Axis) -> int:
    return math.prod(factor for factor in axis if isinstance(factor, int))


def _is_marked(axis: Axis) -> bool:
    return BATCH in axis or TIME in axis


def _squeezed(shape: Sequence[int]) -> tuple[int, ...]:
    return tuple(int(n) for n in shape if n != 1)
