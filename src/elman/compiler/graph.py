"""The graph that every form of a cell is derived from, and the builder that makes one from arithmetic."""

from __future__ import annotations

import numbers
from collections.abc import Container, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple, NoReturn, TypeAlias

from elman.errors import CellError

# The graph that every form of a cell is derived from.

# A node's width is a number of units, or one of these.
SCALAR = 0  # one number a row, broadcast against any width
HIDDEN = -1  # this and the next two stand only in a graph that `size` has not seen yet
INPUT = -2
INFERRED = -3

UNARY = ("neg", "sigmoid", "tanh", "relu", "exp", "log", "sqrt", "abs", "softplus")
COMPARISONS = ("lt", "le", "eq", "ne")  # give 1.0 or 0.0
BINARY = ("add", "sub", "mul", "div", "maximum", "minimum", *COMPARISONS)

# The operations that a cell may hold, with the number of arguments of each.
ARITY = {
    "input": 0,  # a value given at every step
    "state": 0,  # a value carried from the step before
    "const": 0,
    "vector": 0,  # a learned value a unit
    "product": 1,  # a learned matrix [width, argument's width] times the argument
    "mean": 1,  # over the units: a scalar
    "peak": 1,  # the largest unit: a scalar that passes no gradient
    "spread": 1,  # a scalar repeated to the node's width
    "where": 3,  # the second argument where the first is not zero, else the third
    **dict.fromkeys(UNARY, 1),
    **dict.fromkeys(BINARY, 2),
}
REDUCTIONS = ("mean", "peak")
# Differentiation adds "pullback": the sum of its arguments, each times one matrix's transpose.
# Its name lists those matrices, joined by commas.
PRODUCTS = ("product", "pullback")


class Node(NamedTuple):
    op: str
    args: tuple[int, ...] = ()  # positions of earlier nodes
    name: str = ""  # of an input, a state or a weight
    value: float = 0.0  # of a constant
    width: int = SCALAR


@dataclass(frozen=True)
class Graph:
    """One step. `nodes` is in evaluation order, and the mappings point into it."""

    nodes: tuple[Node, ...]
    updates: dict[str, int]  # each state's next value
    outputs: dict[str, int]  # what the step gives out; a cell has one, "y"
    named: dict[str, int] = field(default_factory=dict)  # what else may be read out
    starts: dict[str, tuple[float, float]] = field(default_factory=dict)  # each vector's initial range

    def find(self, op: str) -> dict[str, int]:
        """The positions of the inputs, states, vectors or products, by name."""
        return {node.name: at for at, node in enumerate(self.nodes) if node.op == op}

    def widths(self, op: str) -> dict[str, int]:
        """The widths of the inputs, states, vectors or products, by name."""
        return {node.name: node.width for node in self.nodes if node.op == op}

    @property
    def output_widths(self) -> dict[str, int]:
        return {name: self.nodes[at].width for name, at in self.outputs.items()}

    @property
    def shapes(self) -> dict[str, tuple[int, ...]]:
        """Every weight's shape, in a sized graph. Matrices are [out, in], as torch's are."""
        return {
            node.name: (node.width, *(self.nodes[arg].width for arg in node.args))
            for node in self.nodes
            if node.op in ("product", "vector")
        }

    def sources(self, roots: Iterable[int], stops: Container[int] = ()) -> set[int]:
        """The roots and every node that they are computed from, looking no further back than `stops`."""
        found: set[int] = set()
        waiting = list(roots)
        while waiting:
            at = waiting.pop()
            if at not in found:
                found.add(at)
                waiting += () if at in stops else self.nodes[at].args
        return found

    def dependents(self, roots: Iterable[int]) -> set[int]:
        """The roots and every node that is computed from them."""
        found = set(roots)
        for at, node in enumerate(self.nodes):
            if not found.isdisjoint(node.args):
                found.add(at)
        return found

    def recurrent_weights(self) -> Iterator[str]:
        """The matrices whose argument depends on a state."""
        carried = self.dependents(self.find("state").values())
        return (name for name, at in self.find("product").items() if at in carried)


# Builds graphs from ordinary arithmetic on `Value`s.

Operand: TypeAlias = "Value | float"


class Builder:
    """Collects nodes. Equal nodes are stored once, so a repeated expression is computed once."""

    def __init__(self, nodes: tuple[Node, ...] = ()) -> None:
        self.nodes = list(nodes)
        self.named: dict[str, Value] = {}
        self.starts: dict[str, tuple[float, float]] = {}
        self._positions = {node: at for at, node in enumerate(nodes)}

    def add(
        self, op: str, *args: Operand, name: str = "", value: float = 0.0, width: int | None = None
    ) -> Value:
        """The value of `op(*args)`. It is as wide as its widest argument unless told otherwise."""
        values = [self.lift(arg) for arg in args]
        if width is None:
            wide = [arg.width for arg in values if arg.width != SCALAR and op not in REDUCTIONS]
            width = max(wide, default=SCALAR)
        node = Node(op, tuple(arg.at for arg in values), name, value, width)
        if node not in self._positions:
            self._positions[node] = len(self.nodes)
            self.nodes.append(node)
        return Value(self, self._positions[node])

    def lift(self, operand: Operand) -> Value:
        """A number as a constant; a value as itself."""
        if isinstance(operand, Value):
            if operand.builder is not self:
                raise CellError("This value was traced in another cell. Compute it again inside this one.")
            return operand
        if not isinstance(operand, numbers.Real):
            raise CellError(
                f"A step works on traced values and plain numbers, but got {type(operand).__name__}. "
                "Use the operations in elman.ops; vector(name, start) gives a learned value a unit."
            )
        return self.add("const", value=float(operand))

    def spread(self, operand: Operand, width: int) -> Value:
        """The operand, repeated to `width` if it is a scalar."""
        value = self.lift(operand)
        return self.add("spread", value, width=width) if value.width == SCALAR != width else value

    def finish(self, updates: Mapping[str, Value], outputs: Mapping[str, Value]) -> Graph:
        def positions(values: Mapping[str, Value]) -> dict[str, int]:
            return {name: value.at for name, value in values.items()}

        nodes = tuple(self.nodes)
        return Graph(nodes, positions(updates), positions(outputs), positions(self.named), self.starts)


class Value:
    """A row of numbers that is not known yet. Arithmetic on it adds nodes to a graph."""

    __array_ufunc__ = None  # so that `numpy.float32(2) * h` comes to `__rmul__`

    def __init__(self, builder: Builder, at: int) -> None:
        self.builder = builder
        self.at = at

    @property
    def width(self) -> int:
        return self.builder.nodes[self.at].width

    def __add__(self, other: Operand) -> Value:
        return self.builder.add("add", self, other)

    def __radd__(self, other: Operand) -> Value:
        return self.builder.add("add", other, self)

    def __sub__(self, other: Operand) -> Value:
        return self.builder.add("sub", self, other)

    def __rsub__(self, other: Operand) -> Value:
        return self.builder.add("sub", other, self)

    def __mul__(self, other: Operand) -> Value:
        return self.builder.add("mul", self, other)

    def __rmul__(self, other: Operand) -> Value:
        return self.builder.add("mul", other, self)

    def __truediv__(self, other: Operand) -> Value:
        return self.builder.add("div", self, other)

    def __rtruediv__(self, other: Operand) -> Value:
        return self.builder.add("div", other, self)

    def __neg__(self) -> Value:
        return self.builder.add("neg", self)

    def __pos__(self) -> Value:
        return self

    def __abs__(self) -> Value:
        return self.builder.add("abs", self)

    def __pow__(self, power: float) -> Value:
        if not isinstance(power, numbers.Real) or power not in range(1, 17):
            raise CellError("** takes a whole power from 1 to 16. For another p, write exp(p * log(value)).")
        return self if power == 1 else self ** (power - 1) * self

    def __lt__(self, other: Operand) -> Value:
        return self.builder.add("lt", self, other)

    def __le__(self, other: Operand) -> Value:
        return self.builder.add("le", self, other)

    def __gt__(self, other: Operand) -> Value:
        return self.builder.add("lt", other, self)

    def __ge__(self, other: Operand) -> Value:
        return self.builder.add("le", other, self)

    def __eq__(self, other: Operand) -> Value:  # type: ignore[override]
        return self.builder.add("eq", self, other)

    def __ne__(self, other: Operand) -> Value:  # type: ignore[override]
        return self.builder.add("ne", self, other)

    def __bool__(self) -> NoReturn:
        raise CellError(
            "A step cannot branch on a traced value: it is traced once, before any numbers are known. "
            "Write where(condition, a, b) in place of `if`, and maximum or minimum in place of max or min."
        )

    def __float__(self) -> NoReturn:
        raise CellError("A traced value is not a number yet. Use the functions in elman.ops, not math's.")
