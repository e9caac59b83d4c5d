"""The graph that every form of a cell is derived from, and the builder that makes one from arithmetic."""

from __future__ import annotations

import math
import numbers
import operator
from collections.abc import Callable, Container, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple, NoReturn, TypeAlias

from elman.compiler.shapes import Shape, ShapeMismatchError, broadcast_shapes, check_shape, result_shape
from elman.errors import CellError

SCALAR = 0  # the `width` of a value that has no axes
_LEAST_BLOCK = 256  # weights in each block of a block-diagonal matrix that are worth a matmul of their own
_MOST_BLOCKS = 32

# How a weight is initialised: uniformly in a range, to these numbers, or to a function of uniform numbers.
Start: TypeAlias = "tuple[float, float] | Constant | Callable[[Any], Any]"
Operand: TypeAlias = "Value | float"
Axes: TypeAlias = "int | Sequence[int] | None"


@dataclass(frozen=True)
class Constant:
    """An array that can be compared and hashed."""

    shape: Shape
    numbers: tuple[float, ...]


class Node(NamedTuple):
    """One primitive. `shapes.ARITY` lists them, and says what `attrs` holds for each."""

    op: str
    args: tuple[int, ...] = ()  # positions of earlier nodes
    name: str = ""  # of an input, a state or a weight
    value: float = 0.0  # of a scalar constant
    shape: Shape = ()
    attrs: tuple[Any, ...] = ()

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def width(self) -> int:
        """The length of the last axis."""
        return self.shape[-1] if self.shape else SCALAR


@dataclass(frozen=True)
class Graph:
    """One step. `nodes` is in evaluation order, and the mappings point into it."""

    nodes: tuple[Node, ...]
    updates: dict[str, int]  # each state's next value
    outputs: dict[str, int]  # what the step gives out; a cell has one, "y"
    named: dict[str, int] = field(default_factory=dict)  # what else may be read out
    starts: dict[str, Start] = field(default_factory=dict)  # the weights that have their own initialisation

    def find(self, op: str) -> dict[str, int]:
        """The positions of the inputs, states or weights, by name."""
        return {node.name: at for at, node in enumerate(self.nodes) if node.op == op}

    def widths(self, op: str) -> dict[str, int]:
        """The sizes of the inputs, states or weights when flattened, by name."""
        return {node.name: node.size for node in self.nodes if node.op == op}

    @property
    def output_widths(self) -> dict[str, int]:
        return {name: self.nodes[at].size for name, at in self.outputs.items()}

    @property
    def state_shapes(self) -> dict[str, Shape]:
        return {node.name: node.shape for node in self.nodes if node.op == "state"}

    @property
    def shapes(self) -> dict[str, Shape]:
        """Every weight's shape. A linear layer's is [out, in], as in torch."""
        return {node.name: node.shape for node in self.nodes if node.op == "weight"}

    @cached_property
    def matrices(self) -> dict[str, int]:
        """The weights that a matmul takes as they are, each with the position of that matmul."""
        taken = ((self.nodes[node.args[1]], at) for at, node in enumerate(self.nodes) if node.op == "matmul")
        return {matrix.name: at for matrix, at in taken if matrix.op == "weight"}

    @cached_property
    def vectors(self) -> dict[str, int]:
        """The positions of the other weights, whatever their shapes."""
        return {name: at for name, at in self.find("weight").items() if name not in self.matrices}

    @cached_property
    def varying(self) -> set[int]:
        """The nodes that depend on an input or a state, and so differ between rows and steps."""
        return self.dependents([*self.find("input").values(), *self.find("state").values()])

    @cached_property
    def largest_vector(self) -> int:
        """The size of the largest input, output, or argument or result of a matmul."""
        matmuls = [at for at in self.varying if self.nodes[at].op == "matmul"]
        vectors = [*self.find("input").values(), *self.outputs.values(), *matmuls]
        return max(
            (self.nodes[at].size for at in vectors + [self.nodes[at].args[0] for at in matmuls]), default=0
        )

    @cached_property
    def large(self) -> set[int]:
        """The varying nodes that have several axes and are larger than that: matrix states and their like.

        They cost too much memory to store for many steps.
        """
        nodes, limit = self.nodes, self.largest_vector
        return {
            at for at in self.varying if nodes[at].size > limit and sum(n > 1 for n in nodes[at].shape) > 1
        }

    @property
    def output_is_state(self) -> bool:
        """Whether the output is the first state's new value, as in an LSTM."""
        return self.outputs["y"] == next(iter(self.updates.values()), None)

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
        """The matrices that lie on the way from a state to a new state."""
        between = self.dependents(self.find("state").values()) & self.sources(self.updates.values())
        matrices = self.sources(self.nodes[at].args[1] for at in between if self.nodes[at].op == "matmul")
        weights = self.find("weight").items()
        return (name for name, at in weights if at in matrices and len(self.nodes[at].shape) == 2)


class Builder:
    """Collects nodes. Equal nodes are stored once, so a repeated expression is computed once.

    builder = Builder()
    x, w = builder.leaf("input", "x", (3,)), builder.leaf("weight", "w", (8, 3))
    graph = builder.finish(updates={}, outputs={"y": builder.add("tanh", w @ x)})
    """

    def __init__(self, nodes: Iterable[Node] = ()) -> None:
        self.nodes: list[Node] = []
        self.named: dict[str, Value] = {}
        self.starts: dict[str, Start] = {}
        self.varying: set[int] = set()
        self._positions: dict[Node, int] = {}
        for node in nodes:
            self._append(node)

    def leaf(self, op: str, name: str, shape: Sequence[int]) -> Value:
        """An "input", a "state" or a "weight"."""
        return self.add(op, name=name, shape=as_shape(shape))

    def add(
        self,
        op: str,
        *args: Operand,
        name: str = "",
        value: float = 0.0,
        shape: Shape | None = None,
        attrs: tuple[Any, ...] = (),
    ) -> Value:
        """The value of the primitive `op(*args)`. Leaves, arrays, broadcasts, reshapes and slices need `shape`."""
        values = [self.lift(arg) for arg in args]
        shape = check_shape(result_shape(op, [arg.shape for arg in values], attrs, shape))
        return self.insert(Node(op, tuple(arg.at for arg in values), name, value, shape, attrs))

    def insert(self, node: Node) -> Value:
        """The node as it is, unchecked."""
        return Value(self, self._positions[node] if node in self._positions else self._append(node))

    def lift(self, operand: Operand | Constant) -> Value:
        """A number or an array as a constant; a value as itself."""
        if isinstance(operand, Value):
            if operand.builder is not self:
                raise CellError("This value was traced in another cell. Compute it again inside this one.")
            return operand
        if isinstance(operand, Constant):
            return self.add("array", shape=operand.shape, attrs=operand.numbers)
        if not isinstance(operand, numbers.Real):
            raise CellError(
                f"A step works on traced values, numbers and NumPy arrays, but got {type(operand).__name__}. "
                "Use the operations in elman.ops; weight(name, shape) gives a learned array."
            )
        return self.add("const", value=float(operand))

    def broadcast(self, operand: Operand, shape: Shape) -> Value:
        value = self.lift(operand)
        return value if value.shape == shape else self.add("broadcast", value, shape=shape)

    def concat(self, operands: Iterable[Operand], axis: int = -1) -> Value:
        values = [self.lift(operand) for operand in operands]
        if len(values) == 1:
            return values[0]
        return self.add("concat", *values, attrs=values[0].axes(axis) if values else ())

    def finish(self, updates: Mapping[str, Value], outputs: Mapping[str, Value]) -> Graph:
        """The graph. Each update is broadcast to its state's shape."""

        def positions(values: Mapping[str, Value]) -> dict[str, int]:
            return {name: value.at for name, value in values.items()}

        shapes = {node.name: node.shape for node in self.nodes if node.op == "state"}
        updates = {
            name: self.broadcast(updates[name], shape) for name, shape in shapes.items() if name in updates
        }
        nodes = tuple(self.nodes)
        return Graph(nodes, positions(updates), positions(outputs), positions(self.named), self.starts)

    def _append(self, node: Node) -> int:
        at = self._positions[node] = len(self.nodes)
        self.nodes.append(node)
        if node.op in ("input", "state") or not self.varying.isdisjoint(node.args):
            self.varying.add(at)
        return at


def as_shape(sizes: Any) -> Shape:
    """A size or a sequence of sizes, as a tuple of Python's integers."""
    try:
        return tuple(map(operator.index, sizes if isinstance(sizes, Sequence) else (sizes,)))
    except TypeError:
        raise CellError(
            f"Expected whole numbers, but got {sizes!r:.80}. Divide sizes with //, not /."
        ) from None


def _operator(op: str, reflected: bool = False) -> Callable[[Value, Operand], Value]:
    def apply(self: Value, other: Operand) -> Value:
        return self.builder.add(op, *((other, self) if reflected else (self, other)))

    return apply


class Value:
    """An array that is not known yet. NumPy's arithmetic and indexing on it add nodes to a graph."""

    __array_ufunc__ = None  # so that `numpy.float32(2) * h` comes to `__rmul__`

    def __init__(self, builder: Builder, at: int) -> None:
        self.builder = builder
        self.at = at

    __add__, __radd__ = _operator("add"), _operator("add", reflected=True)
    __sub__, __rsub__ = _operator("sub"), _operator("sub", reflected=True)
    __mul__, __rmul__ = _operator("mul"), _operator("mul", reflected=True)
    __truediv__, __rtruediv__ = _operator("div"), _operator("div", reflected=True)
    __lt__, __gt__ = _operator("lt"), _operator("lt", reflected=True)
    __le__, __ge__ = _operator("le"), _operator("le", reflected=True)
    __eq__, __ne__ = _operator("eq"), _operator("ne")  # type: ignore[assignment]

    @property
    def node(self) -> Node:
        return self.builder.nodes[self.at]

    @property
    def shape(self) -> Shape:
        return self.node.shape

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return self.node.size

    @property
    def T(self) -> Value:
        return self.transpose()

    def __neg__(self) -> Value:
        return self.builder.add("neg", self)

    def __pos__(self) -> Value:
        return self

    def __abs__(self) -> Value:
        return self.builder.add("abs", self)

    def __pow__(self, power: Operand) -> Value:
        add = self.builder.add
        if not isinstance(power, numbers.Real):
            return add("exp", power * add("log", self))
        if power < 0:
            return 1 / self**-power
        if power in (0, 0.5, 1):
            return (
                self if power == 1 else add("sqrt", self) if power else self.builder.broadcast(1, self.shape)
            )
        if power % 1 == 0:
            return self ** (power - 1) * self if power % 2 or power == 2 else (self * self) ** (power // 2)
        zero = self == 0  # where the logarithm would make the gradient NaN
        return add("where", zero, 0, add("exp", power * add("log", add("where", zero, 1, self))))

    def __rpow__(self, base: float) -> Value:
        return self.builder.lift(base) ** self

    def __matmul__(self, other: Operand) -> Value:
        a, b = self, self.builder.lift(other)
        if not a.ndim or not b.ndim or a.shape[-1] != b.shape[-min(b.ndim, 2)]:
            raise ShapeMismatchError(
                f"The shapes {list(a.shape)} and {list(b.shape)} cannot be multiplied with @."
            )
        varying = self.builder.varying
        if b.ndim == 2 and b.at not in varying:
            return self.builder.add("matmul", a, b.T)
        if b.ndim == 1:
            return (
                self.builder.add("matmul", b, a) if a.ndim == 2 and a.at not in varying else (a * b).sum(-1)
            )
        if a.ndim == 1:
            return (a[None] @ b)[..., 0, :]
        if a.at not in varying and b.at in varying:
            return (b.swapaxes(-1, -2) @ a.swapaxes(-1, -2)).swapaxes(-1, -2)
        batch = broadcast_shapes(a.shape[:-2], b.shape[:-2])
        blocks = math.prod(b.shape[:-2])
        if b.at not in varying and b.ndim >= a.ndim and blocks <= min(_MOST_BLOCKS, b.size // _LEAST_BLOCK):
            a, b = (self.builder.broadcast(one, (*batch, *one.shape[-2:])) for one in (a, b))
            return self.builder.concat([(a[at] @ b[at])[None] for at in range(batch[0])], 0)
        return (a[..., None] * b[..., None, :, :]).sum(-2)

    def __rmatmul__(self, other: Operand) -> Value:
        return self.builder.lift(other) @ self

    def __getitem__(self, index: Any) -> Value:
        items = list(index) if isinstance(index, tuple) else [index]
        if not all(
            item is None or item is ... or isinstance(item, slice | numbers.Integral) for item in items
        ):
            raise CellError("A traced value is indexed by whole numbers, slices, None and `...` only.")
        spare = self.ndim - sum(item is not None and item is not ... for item in items)
        if spare < 0 or items.count(...) > 1:
            raise ShapeMismatchError(f"A value of shape {list(self.shape)} has too few axes for {index!r}.")
        at = items.index(...) if ... in items else len(items)
        items[at : at + 1] = [slice(None)] * spare
        value, shape, axis = self, [], 0
        for item in items:
            if item is not None:
                value, axis = value._slice(axis, item), axis + 1
            if not isinstance(item, numbers.Integral):
                shape.append(1 if item is None else value.shape[axis - 1])
        return value.reshape(shape)

    def reshape(self, *sizes: int | Sequence[int]) -> Value:
        shape = as_shape(sizes[0] if len(sizes) == 1 else sizes)
        if shape.count(-1) == 1 and (rest := -math.prod(shape)) > 0 and self.size % rest == 0:
            shape = tuple(self.size // rest if n == -1 else n for n in shape)
        if min(shape, default=1) < 1 or math.prod(shape) != self.size:
            raise ShapeMismatchError(
                f"A value of shape {list(self.shape)} cannot be reshaped to {list(shape)}."
            )
        source = Value(self.builder, self.node.args[0]) if self.node.op == "reshape" else self
        return source if source.shape == shape else self.builder.add("reshape", source, shape=shape)

    def transpose(self, *axes: int | Sequence[int]) -> Value:
        order = self.axes(as_shape(axes[0] if len(axes) == 1 else axes)) or tuple(range(self.ndim))[::-1]
        shape = result_shape("transpose", [self.shape], order, None)
        if self.node.op == "transpose":
            return Value(self.builder, self.node.args[0]).transpose([self.node.attrs[axis] for axis in order])
        moved = [axis for axis in order if self.shape[axis] > 1]
        return (
            self.reshape(shape)
            if moved == sorted(moved)
            else self.builder.add("transpose", self, attrs=order)
        )

    def swapaxes(self, first: int, second: int) -> Value:
        first, second = self.axes((first, second))
        return self.transpose([{first: second, second: first}.get(axis, axis) for axis in range(self.ndim)])

    def sum(self, axis: Axes = None, keepdims: bool = False) -> Value:
        return self.reduce("sum", axis, keepdims)

    def mean(self, axis: Axes = None, keepdims: bool = False) -> Value:
        total = self.sum(axis, keepdims)
        return total * (total.size / self.size)

    def max(self, axis: Axes = None, keepdims: bool = False) -> Value:
        """As in torch.amax, equal maxima share the gradient."""
        chosen = self == self.reduce("max", axis, keepdims=True)
        return self.builder.add("where", chosen, self, 0).sum(axis, keepdims) / chosen.sum(axis, keepdims)

    def reduce(self, op: str, axis: Axes = None, keepdims: bool = False) -> Value:
        """The primitive "sum" or "max"."""
        axes = tuple(sorted(self.axes(axis)))
        result = self.builder.add(op, self, attrs=axes) if axes else self
        return (
            result.reshape([1 if at in axes else n for at, n in enumerate(self.shape)])
            if keepdims
            else result
        )

    def axes(self, axis: Axes) -> tuple[int, ...]:
        """These axes counted from the first, or all of them."""
        axes = as_shape(range(self.ndim) if axis is None else axis)
        if not all(-self.ndim <= axis < self.ndim for axis in axes):
            raise ShapeMismatchError(f"A value of shape {list(self.shape)} has no axis {axis}.")
        return tuple(axis % self.ndim for axis in axes)

    def _slice(self, axis: int, item: Any) -> Value:
        length = self.shape[axis]
        if isinstance(item, slice):
            chosen = range(length)[item]
        else:
            chosen = range(item % length, item % length + 1) if -length <= item < length else range(0)
        if not chosen or chosen.step < 0:
            raise ShapeMismatchError(
                f"{item!r} must pick at least one element, in order, from axis {axis} of {list(self.shape)}."
            )
        if len(chosen) == length:
            return self
        shape = (*self.shape[:axis], len(chosen), *self.shape[axis + 1 :])
        step = chosen.step if len(chosen) > 1 else 1
        return self.builder.add("slice", self, shape=shape, attrs=(axis, chosen.start, step))

    def __bool__(self) -> NoReturn:
        raise CellError(
            "A step cannot branch on a traced value or size: it is traced once, before any numbers are known. "
            "Write where(condition, a, b) in place of `if`, and maximum or minimum in place of max or min."
        )

    def __float__(self) -> NoReturn:
        raise CellError("A traced value is not a number yet. Use the functions in elman.ops, not math's.")

    def __iter__(self) -> NoReturn:
        raise CellError("A traced value or shape cannot be unpacked or looped over. Index it, as in v[0].")
