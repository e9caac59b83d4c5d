"""The operations that a cell is written with.

    from elman.ops import linear, tanh

    @elman.cell
    def rnn(x, h):
        return tanh(linear("h", x, h))

Traced values follow NumPy's rules, without a batch axis. They take `+ - * / ** @`, comparisons and slices, and have
`shape`, `reshape`, `transpose`, `swapaxes`, `T`, `sum`, `mean` and `max`.
"""

from __future__ import annotations

import math
import numbers
from collections.abc import Callable, Iterable, Sequence
from functools import reduce
from typing import Any, Literal, TypeAlias

import numpy as np

from elman.compiler.graph import Builder, Constant, Operand, Start, Value, as_shape
from elman.compiler.rewrite import again
from elman.compiler.serialize import check_name
from elman.compiler.shapes import MAX_WIDTH, ShapeMismatchError, result_shape
from elman.compiler.trace import Cell, as_constant, recorded, replaying
from elman.compiler.trace import Output as Output
from elman.errors import CellError

__all__ = [
    *("linear", "vector", "weight", "layer_norm", "rms_norm", "conv"),
    *("Output", "with_shape", "delay", "inline", "named", "hidden_size", "head_size"),
    *("constant", "arange", "concat", "stack", "broadcast_to"),
    *("outer", "vecmat", "matvec", "softmax", "l2_norm"),
    *("sigmoid", "tanh", "relu", "softplus", "silu", "gelu"),
    *("exp", "log", "sqrt", "abs", "sin", "cos", "erf"),
    *("maximum", "minimum", "clip", "where", "detach"),
]

# A number, the ends of a uniform range, an array, or a function of an array of uniform numbers in [0, 1).
Initial: TypeAlias = "float | tuple[float, float] | np.ndarray | Callable[[np.ndarray], np.ndarray]"


# Learned weights.


@recorded
def linear(
    name: str,
    *values: Value,
    bias: Initial | bool | None = 0.0,
    width: int | Literal["hidden", "input"] = "hidden",
    start: Initial | None = None,
) -> Value:
    """One learned matrix for each value, applied to its last axis; the results are summed with a learned bias.

        f = sigmoid(linear("f", x, h, bias=1.0))

    Args:
        name: The weights are called `NAME_weight0`, `NAME_weight1`, ... and `NAME_bias`.
        values: What the matrices multiply.
        bias: The bias's initial value, as for `weight`. `False` or `None` leaves the bias out.
        width: The number of outputs, or the layer's "hidden" or "input" size.
        start: The matrices' initial values. By default they are uniform within 1 / sqrt(hidden_size) of zero.
    """
    check_name(name)
    if not values or not all(isinstance(value, Value) and value.shape for value in values):
        raise CellError(
            f'linear("{name}", ...) takes one or more traced values with an axis, after its name.'
        )
    builder = replaying()
    units = {"hidden": builder.hidden_size, "input": builder.nodes[0].size}.get(str(width), width)
    if not (isinstance(units, numbers.Integral) and 1 <= units <= MAX_WIDTH):
        raise ShapeMismatchError(
            f'width must be "hidden", "input" or from 1 to {MAX_WIDTH}, but is {width!r}.'
        )
    terms = [
        builder.add("matmul", value, _weight(f"{name}_weight{at}", (units, value.shape[-1]), start))
        for at, value in enumerate(values)
    ]
    if bias is not None and bias is not False:
        # Second, so that the term which waits for the state is added last.
        terms.insert(1, _weight(f"{name}_bias", (units,), 0.0 if bias is True else bias))
    return reduce(Value.__add__, terms)


@recorded
def vector(name: str, start: Initial = 0.0) -> Value:
    """A learned number for each unit. It takes the shape of the value that it meets.

        h = vector("decay", (0.5, 1.0)) * h + linear("b", x)

    Args:
        name: The weight's name.
        start: Its initial value, as for `weight`.
    """
    return _weight(name, None, start)


@recorded
def weight(name: str, shape: int | Sequence[int], start: Initial | None = None) -> Value:
    """A learned array. To tie weights, use the result more than once.

        W = weight("W", (hidden_size(), x.shape[-1]))
        h = tanh(W @ (x - h @ W))

    Args:
        name: The weight's name.
        shape: Its shape.
        start: Its initial value: a number, a uniform range `(low, high)`, a NumPy array, or a function that is
            given uniform numbers in [0, 1) in the weight's shape. By default it is uniform within 1 / sqrt(n)
            of zero, where n is the length of the last axis.
    """
    bound = max((1, *as_shape(shape)[-1:])) ** -0.5
    return _weight(name, shape, (-bound, bound) if start is None else start)


@recorded
def layer_norm(name: str, value: Value, *, bias: Initial = 0.0, eps: float = 1e-5) -> Value:
    """Normalise over the last axis, then apply a learned gain and bias.

        h = tanh(layer_norm("norm", linear("h", x, h, bias=False)))

    Args:
        name: The weights are called `NAME_gain`, which starts at 1, and `NAME_bias`.
        value: What to normalise.
        bias: The bias's initial value.
        eps: Added to the variance.
    """
    centred = value - _over_last(Value.mean, value)
    return rms_norm(name, centred, eps=eps) + _per_unit(f"{name}_bias", value, bias)


@recorded
def rms_norm(name: str, value: Value, *, eps: float = 1e-6) -> Value:
    """Divide by the root mean square of the last axis, then apply a learned gain.

        y = rms_norm("norm", vecmat(q, S))

    Args:
        name: The gain is called `NAME_gain`, and starts at 1.
        value: What to normalise.
        eps: Added to the mean square.
    """
    normal = value * (1 / sqrt(_over_last(Value.mean, value * value) + eps))
    return normal * _per_unit(f"{check_name(name)}_gain", value, 1.0)


@recorded
def conv(name: str, value: Value, taps: int = 4, *, bias: Initial | bool | None = False) -> Value:
    """A causal convolution over time, with a filter of its own for each unit.

        q = silu(conv("q_conv", linear("q", x), taps=4))

    Args:
        name: The filters are `NAME_weight` [units, taps], whose last column multiplies the present step, as in
            torch's Conv1d. The states `NAME_1`, `NAME_2`, ... hold the sums so far for the coming steps.
        value: What to filter.
        taps: The number of steps that it sees, this one included.
        bias: The initial value of `NAME_bias`. `False` or `None` leaves it out.
    """
    filters = weight(f"{check_name(name)}_weight", (*value.shape, taps))
    by_tap, n = filters.reshape(-1, taps).T.reshape(-1), value.size
    terms = [by_tap[tap * n : (tap + 1) * n].reshape(value.shape) * value for tap in range(taps)]
    # Delaying sums rather than inputs leaves the backward pass with no state to store.
    total = terms[0]
    for tap in range(1, taps):
        total = delay(f"{name}_{taps - tap}", total) + terms[tap]
    if bias is None or bias is False:
        return total
    return total + _weight(f"{name}_bias", value.shape, 0.0 if bias is True else bias)


# States, names and sizes.


@recorded
def with_shape(state: Value, shape: int | Sequence[int]) -> Value:
    """Declare a state's shape, before its first use.

        S = with_shape(S, (heads, 64, 64))

    Args:
        state: One of the step function's states.
        shape: Its shape. A matrix state runs fastest with its independent axis, such as heads, first.
    """
    builder = replaying()
    if not isinstance(state, Value) or state.node.op != "state":
        raise CellError("with_shape takes one of the step's own states. Other values have reshape.")
    builder.declared.add(state.node.name)
    builder.infer(state, as_shape(shape))
    return state


@recorded
def delay(name: str, value: Value) -> Value:
    """The value as it was one step ago, or zero at the first step.

        change = x - delay("last_x", x)

    Args:
        name: The name of the state that this adds.
        value: What to delay.
    """
    builder = replaying()
    builder.updates[_unused_for_values(name)] = value = builder.lift(value)
    return builder.leaf("state", name, value.shape)


@recorded
def inline(cell: Cell, x: Value) -> Value:
    """Another cell's output. Its states, weights and named values become this cell's, under the same names.

        @elman.cell
        def residual(x):
            return Output(x + inline(elman.cells.gru, rms_norm("norm", x)))

    Args:
        cell: The cell to run. It gets this layer's hidden size.
        x: Its input.
    """
    builder = replaying()
    graph = cell.sized(x.size, builder.hidden_size)
    values: list[Value] = []
    for node in graph.nodes:
        if node.op == "weight":
            values.append(_weight(node.name, node.shape, graph.starts.get(node.name)))
        elif node.op == "state":
            values.append(builder.leaf("state", _unused_for_values(node.name), node.shape))
        else:
            values.append(x.reshape(node.shape) if node.op == "input" else again(builder, node, values))
    builder.updates |= {name: values[at] for name, at in graph.updates.items()}
    builder.named |= {_unused_for_values(name): values[at] for name, at in graph.named.items()}
    return values[graph.outputs["y"]]


@recorded
def named(name: str, value: Value) -> Value:
    """The same value, with a name by which `layer.read` and the memory probes can give it at every step.

        f = named("f", sigmoid(linear("f", x, h)))

    Args:
        name: A name that no state or other value has.
        value: What to name.
    """
    builder = replaying()
    builder.named[_unused_for_values(name)] = value = builder.lift(value)
    return value


@recorded
def hidden_size() -> int:
    """The layer's hidden size. Like the sizes in a `shape`, it takes arithmetic but cannot decide an `if`."""
    return replaying().hidden_size


@recorded
def head_size(width: int, near: int = 64) -> int:
    """The size of a head, for heads that fill a width.

        K = head_size(hidden_size())    # 64 for 256 units, and 48 for 96

    Args:
        width: What the result divides.
        near: The size to come nearest to, as a ratio.
    """
    small = [n for n in range(1, math.isqrt(width) + 1) if width % n == 0]
    return min(small + [width // n for n in small], key=lambda n: (max(n / near, near / n), n))


# Arrays.


@recorded
def constant(array: Any) -> Value:
    """Fixed numbers, from a NumPy array or nested lists: `constant([1.0, -1.0])`."""
    return replaying().lift(as_constant(array))


@recorded
def arange(count: int) -> Value:
    """The constant 0, 1, ... `count - 1`."""
    return constant(np.arange(count))


@recorded
def concat(values: Iterable[Value], axis: int = -1) -> Value:
    """The values joined along an axis that they have: `concat([x, h])`."""
    values = list(values)
    return _builder(*values).concat(values, axis)


@recorded
def stack(values: Iterable[Operand], axis: int = 0) -> Value:
    """The values joined along a new axis: `stack([real, imaginary])`."""
    values = list(values)
    lifted = [_builder(*values).lift(value) for value in values]
    before = (slice(None),) * (axis if axis >= 0 else axis + lifted[0].ndim + 1)
    return concat([value[(*before, None)] for value in lifted], axis)


@recorded
def broadcast_to(value: Operand, shape: int | Sequence[int]) -> Value:
    """The value repeated to a shape, as in NumPy."""
    return _builder(value).broadcast(value, as_shape(shape))


@recorded
def outer(a: Value, b: Value) -> Value:
    """The outer product over the last axes: a [..., K] and b [..., V] give [..., K, V]."""
    return a[..., :, None] * b[..., None, :]


@recorded
def vecmat(vector: Value, matrix: Value) -> Value:
    """Each vector times its matrix: vector [..., K] and matrix [..., K, V] give [..., V]."""
    _check_contraction("vecmat", vector, matrix, -2)
    if matrix.at in matrix.builder.varying:
        return (vector[..., None] * matrix).sum(-2)
    return (vector[..., None, :] @ matrix)[..., 0, :]


@recorded
def matvec(matrix: Value, vector: Value) -> Value:
    """Each matrix times its vector: matrix [..., V, K] and vector [..., K] give [..., V]."""
    _check_contraction("matvec", vector, matrix, -1)
    if matrix.at in matrix.builder.varying:
        return (matrix * vector[..., None, :]).sum(-1)
    return vecmat(vector, matrix.swapaxes(-1, -2))


@recorded
def softmax(value: Value, axis: int = -1) -> Value:
    """exp(value), scaled to sum to 1 along the axis."""
    powers = exp(value - value.reduce("max", axis, keepdims=value.ndim > 1))
    return powers / powers.sum(axis, keepdims=value.ndim > 1)


@recorded
def l2_norm(value: Value, eps: float = 1e-6) -> Value:
    """The value divided by sqrt(sum of its squares + eps), over the last axis."""
    return value * (1 / sqrt(_over_last(Value.sum, value * value) + eps))


# Element-wise functions.


def _elementwise(op: str, meaning: str) -> Callable[..., Value]:
    def function(*operands: Operand) -> Value:
        return _builder(*operands).add(op, *operands)

    function.__name__ = function.__qualname__ = op
    function.__doc__ = meaning
    return recorded(function)


sigmoid = _elementwise("sigmoid", "`sigmoid(a)` is 1 / (1 + exp(-a)).")
tanh = _elementwise("tanh", "`tanh(a)` is the hyperbolic tangent.")
relu = _elementwise("relu", "`relu(a)` is max(a, 0).")
exp = _elementwise("exp", "`exp(a)` is e to the power a.")
log = _elementwise("log", "`log(a)` is the natural logarithm.")
sqrt = _elementwise("sqrt", "`sqrt(a)` is the square root.")
abs = _elementwise("abs", "`abs(a)` is the absolute value.")
softplus = _elementwise("softplus", "`softplus(a)` is log(1 + exp(a)), without overflow.")
sin = _elementwise("sin", "`sin(a)` is the sine of an angle in radians.")
cos = _elementwise("cos", "`cos(a)` is the cosine of an angle in radians.")
erf = _elementwise("erf", "`erf(a)` is the error function.")
detach = _elementwise("detach", "`detach(a)` is a, through which no gradient passes.")
maximum = _elementwise(
    "maximum", "`maximum(a, b)` is the larger. NaN stays NaN, and a tie shares the gradient."
)
minimum = _elementwise(
    "minimum", "`minimum(a, b)` is the smaller. NaN stays NaN, and a tie shares the gradient."
)
where = _elementwise(
    "where", "`where(condition, a, b)` is a where the condition, such as `h > 0`, holds; else b."
)


def silu(value: Value) -> Value:
    """value * sigmoid(value)."""
    return value * sigmoid(value)


def gelu(value: Value) -> Value:
    """The exact Gaussian error linear unit, as torch's default."""
    return value * (0.5 + 0.5 * erf(value * 0.5**0.5))


@recorded
def clip(value: Operand, low: Operand, high: Operand) -> Value:
    """Limit to [low, high]. As in torch.clamp, NaN stays NaN and a value on a limit passes its gradient."""
    value = _builder(value, low, high).lift(value)
    raised = where(value < low, low, value)
    return where(raised > high, high, raised)


def _builder(*operands: Any) -> Builder:
    return next((operand.builder for operand in operands if isinstance(operand, Value)), None) or replaying()


def _over_last(reduction: Callable[..., Value], value: Value) -> Value:
    return reduction(value, -1, keepdims=value.ndim > 1)


def _per_unit(name: str, value: Value, start: Initial) -> Value:
    return _weight(name, value.shape[-1:] if value.ndim > 1 else None, start)


def _weight(name: str, shape: Any, start: Any) -> Value:
    """Without a shape, the weight takes that of the value that it meets."""
    builder = replaying()
    if any(node.name == name and node.op == "weight" for node in builder.nodes):
        raise CellError(
            f"Two weights would be called {name}. To share one, use the value of weight(...) twice."
        )
    check_name(name)
    value = builder.inferred_leaf("weight", name) if shape is None else builder.leaf("weight", name, shape)
    if start is not None:
        builder.starts[name] = _start(name, start)
    if isinstance(start, Constant) and shape is not None:
        result_shape("broadcast", [start.shape], (), value.shape)
    return value


def _start(name: str, start: Any) -> Start:
    if isinstance(start, Constant) or callable(start):
        return start
    ends = start if isinstance(start, tuple) else (start, start)
    if len(ends) != 2 or not all(isinstance(end, numbers.Real) and math.isfinite(end) for end in ends):
        raise CellError(f"{name} must start at a finite number or in a range (low, high), not {start!r}.")
    return float(min(ends)), float(max(ends))


def _unused_for_values(name: str) -> str:
    builder = replaying()
    if check_name(name) in builder.named or any(n.op == "state" and n.name == name for n in builder.nodes):
        raise CellError(f"{name} already names a state or a value in this cell. Choose another name.")
    return name


def _check_contraction(function: str, vector: Value, matrix: Value, axis: int) -> None:
    if not vector.ndim or matrix.ndim < 2 or vector.shape[-1] != matrix.shape[axis]:
        advice = " Declare a matrix state's shape with with_shape." if matrix.ndim < 2 else ""
        raise ShapeMismatchError(
            f"{function} cannot take a vector {list(vector.shape)} and a matrix {list(matrix.shape)}.{advice}"
        )
