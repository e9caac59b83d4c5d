"""The primitives, and the shape that each gives. Shapes follow NumPy's rules, and have no batch or time axis."""

from __future__ import annotations

import math
from collections.abc import Sequence

from elman.errors import CellError

Shape = tuple[int, ...]

MAX_WIDTH = 1 << 20  # of one axis
MAX_AXES = 8

LEAVES = ("input", "state", "weight")  # which have names
UNARY = (
    "neg",
    "sigmoid",
    "tanh",
    "relu",
    "exp",
    "log",
    "sqrt",
    "abs",
    "softplus",
    "sin",
    "cos",
    "erf",
    "detach",
)
COMPARISONS = ("lt", "le", "eq", "ne")  # give 1.0 or 0.0
BINARY = ("add", "sub", "mul", "div", "maximum", "minimum", *COMPARISONS)
ELEMENTWISE = (*UNARY, *BINARY, "where")
REDUCTIONS = ("sum", "max")
VIEWS = ("broadcast", "reshape", "transpose", "slice")

# Every primitive, with its number of arguments.
ARITY = {
    "input": 0,  # a value given at every step
    "state": 0,  # a value carried from the step before
    "weight": 0,  # an array that is the same at every step
    "const": 0,  # the scalar `value`
    "array": 0,  # the constant numbers in `attrs`, in row-major order
    **dict.fromkeys(UNARY, 1),
    **dict.fromkeys(BINARY, 2),
    "where": 3,  # the second argument where the first is not zero, else the third
    "matmul": 2,  # a [..., K] times the transpose of w [N, K], which depends on no input or state
    "sum": 1,  # over the axes in `attrs`, which are dropped
    "max": 1,  # likewise; it passes no gradient
    "broadcast": 1,  # to the node's shape
    "reshape": 1,  # to the node's shape
    "transpose": 1,  # `attrs` is the new order of the axes
    "slice": 1,  # `attrs` is the axis, the start and the step; the node's shape has the length
    "concat": None,  # any number, along the one axis in `attrs`
}


class ShapeMismatchError(CellError):
    """An operation was given shapes that it cannot take."""


def result_shape(op: str, shapes: Sequence[Shape], attrs: tuple, stated: Shape | None) -> Shape:
    """The shape of `op` on arguments of these shapes. Leaves, arrays and most views state their own."""
    if op not in ARITY or not (len(shapes) == ARITY[op] or (op == "concat" and shapes)):
        raise CellError(f"{op!r:.40} is not an operation on {len(shapes)} values.")
    if op in ELEMENTWISE and not attrs:
        return broadcast_shapes(*shapes)
    if op == "const" and not attrs:
        return ()
    if op == "matmul" and not attrs:
        a, w = shapes
        if not a or len(w) != 2 or a[-1] != w[1]:
            raise ShapeMismatchError(
                f"A matrix of shape {list(w)} cannot multiply a value of shape {list(a)}."
            )
        return (*a[:-1], w[0])
    axes = range(len(shapes[0]) if shapes else 0)
    if op in REDUCTIONS and attrs and list(attrs) == [axis for axis in axes if axis in attrs]:
        return tuple(shapes[0][axis] for axis in axes if axis not in attrs)
    if op == "transpose" and sorted(attrs) == list(axes):
        return tuple(shapes[0][axis] for axis in attrs)
    if op == "concat" and len(attrs) == 1 and attrs[0] in axes:
        return _concat_shape(shapes, attrs[0])
    if stated is not None and _fits(op, shapes[0] if shapes else (), attrs, check_shape(stated)):
        return stated
    given = " and ".join(str(list(shape)) for shape in shapes) or "nothing"
    wanted = (
        f"give the shape {list(stated)}" if stated is not None else f"be taken over the axes {list(attrs)}"
    )
    raise ShapeMismatchError(f"A {op} of {given} cannot {wanted}.")


def broadcast_shapes(*shapes: Shape) -> Shape:
    rank = max(map(len, shapes))
    result = tuple(map(max, zip(*(with_rank(shape, rank) for shape in shapes), strict=True)))
    if not all(_broadcasts(shape, result) for shape in shapes):
        listed = " and ".join(str(list(shape)) for shape in shapes if shape)
        raise ShapeMismatchError(f"The shapes {listed} cannot be combined element-wise.")
    return result


def with_rank(shape: Shape, rank: int) -> Shape:
    """The shape with leading axes of length 1, as broadcasting adds them."""
    return (1,) * (rank - len(shape)) + shape


def check_shape(shape: Shape) -> Shape:
    if len(shape) > MAX_AXES or not all(type(n) is int and 1 <= n <= MAX_WIDTH for n in shape):
        raise ShapeMismatchError(
            f"A shape may have {MAX_AXES} axes of 1 to {MAX_WIDTH} units each, and one is {list(shape)!r:.200}."
        )
    return shape


def _broadcasts(shape: Shape, target: Shape) -> bool:
    return len(shape) <= len(target) and all(
        n in (1, m) for n, m in zip(shape[::-1], target[::-1], strict=False)
    )


def _concat_shape(shapes: Sequence[Shape], axis: int) -> Shape:
    first = shapes[0]
    for shape in shapes:
        if len(shape) != len(first) or _without(shape, axis) != _without(first, axis):
            raise ShapeMismatchError(
                f"The shapes {list(first)} and {list(shape)} cannot be joined along axis {axis}."
            )
    return (*first[:axis], sum(shape[axis] for shape in shapes), *first[axis + 1 :])


def _fits(op: str, source: Shape, attrs: tuple, stated: Shape) -> bool:
    if op == "array":
        return len(attrs) == math.prod(stated)
    if op == "slice" and len(attrs) == 3 and len(source) == len(stated) and 0 <= attrs[0] < len(source):
        axis, start, step = attrs
        inside = start >= 0 and 0 < step <= MAX_WIDTH and start + (stated[axis] - 1) * step < source[axis]
        return inside and _without(source, axis) == _without(stated, axis)
    if op == "reshape":
        return not attrs and math.prod(source) == math.prod(stated)
    return not attrs and (op in LEAVES or (op == "broadcast" and _broadcasts(source, stated)))


def _without(shape: Shape, axis: int) -> Shape:
    return shape[:axis] + shape[axis + 1 :]
