"""Builds graphs from ordinary arithmetic on `Value`s."""

from __future__ import annotations

import numbers
from collections.abc import Mapping
from typing import NoReturn, TypeAlias

from elman.errors import CellError
from elman.graph.nodes import REDUCTIONS, SCALAR, Graph, Node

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
