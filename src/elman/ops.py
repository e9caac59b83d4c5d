"""The operations that a cell is written with.

    from elman.ops import linear, tanh

    @elman.cell
    def rnn(x, h):
        return tanh(linear("h", x, h))

Traced values also take `+ - * /`, unary minus, whole powers and comparisons, with each other and with numbers.
"""

from __future__ import annotations

import math
import numbers
from functools import reduce
from typing import Literal

from elman.compiler.graph import HIDDEN, INFERRED, INPUT, Operand, Value
from elman.compiler.serialize import MAX_WIDTH, check_name
from elman.compiler.trace import tracing
from elman.errors import CellError

__all__ = [
    *("linear", "vector", "layer_norm", "named"),
    *("sigmoid", "tanh", "relu", "exp", "log", "sqrt", "abs", "softplus", "silu"),
    *("maximum", "minimum", "clip", "where"),
]

Start = float | tuple[float, float]  # one number, or the ends of a uniform range


def linear(
    name: str,
    *values: Value,
    bias: Start | bool | None = 0.0,
    width: int | Literal["hidden", "input"] = "hidden",
) -> Value:
    """One learned matrix a value, summed, plus one learned bias.

        f = sigmoid(linear("f", x, h, bias=1.0))

    `bias` is where the bias starts; `False` or `None` drops it. `width` is a number of units, or the layer's
    "hidden" or "input" size. The weights are called `NAME_weight0`, `NAME_weight1`, ... and `NAME_bias`.
    """
    check_name(name)
    if not values or not all(isinstance(value, Value) for value in values):
        raise CellError(f'linear("{name}", ...) takes one or more traced values after its name.')
    if width not in ("hidden", "input") and not (isinstance(width, int) and 1 <= width <= MAX_WIDTH):
        raise CellError(f'width must be "hidden", "input" or from 1 to {MAX_WIDTH} units, but is {width!r}.')
    units = width if isinstance(width, int) else {"hidden": HIDDEN, "input": INPUT}[width]
    terms = [
        tracing().add("product", value, name=_unused(f"{name}_weight{i}"), width=units)
        for i, value in enumerate(values)
    ]
    if bias is not None and bias is not False:
        # Second, so that the term which waits for the state is added last.
        terms.insert(1, vector(f"{name}_bias", 0.0 if bias is True else bias))
    return reduce(Value.__add__, terms)


def vector(name: str, start: Start = 0.0) -> Value:
    """A learned value a unit.

        h = vector("decay", (0.5, 1.0)) * h + linear("b", x)

    It starts at a number, or uniformly in a range `(low, high)`.
    """
    ends = start if isinstance(start, tuple) else (start, start)
    if len(ends) != 2 or not all(isinstance(end, numbers.Real) and math.isfinite(end) for end in ends):
        raise CellError(f"{name} must start at a finite number or in a range (low, high), not {start!r}.")
    value = tracing().add("vector", name=_unused(name), width=INFERRED)
    tracing().starts[name] = (float(min(ends)), float(max(ends)))
    return value


def layer_norm(name: str, value: Value, *, bias: Start = 0.0, eps: float = 1e-5) -> Value:
    """Normalise over the units, then apply a learned gain and bias.

        h = tanh(layer_norm("norm", linear("h", x, h, bias=False)))

    They are called `NAME_gain` and `NAME_bias`, and start at 1 and at `bias`.
    """
    centred = value - tracing().add("mean", value)
    normal = centred * (1 / sqrt(tracing().add("mean", centred * centred) + eps))
    return normal * vector(f"{check_name(name)}_gain", 1.0) + vector(f"{name}_bias", bias)


def named(name: str, value: Value) -> Value:
    """The same value, with a name.

        f = named("f", sigmoid(linear("f", x, h)))

    `layer.read` and the memory probes can then give it at every step.
    """
    builder = tracing()
    if check_name(name) in builder.named or any(n.op == "state" and n.name == name for n in builder.nodes):
        raise CellError(f"{name} already names a state or a value in this cell. Choose another name.")
    builder.named[name] = builder.lift(value)
    return builder.named[name]


def sigmoid(value: Operand) -> Value:
    return tracing().add("sigmoid", value)


def tanh(value: Operand) -> Value:
    return tracing().add("tanh", value)


def relu(value: Operand) -> Value:
    return tracing().add("relu", value)


def exp(value: Operand) -> Value:
    return tracing().add("exp", value)


def log(value: Operand) -> Value:
    return tracing().add("log", value)


def sqrt(value: Operand) -> Value:
    return tracing().add("sqrt", value)


def abs(value: Operand) -> Value:
    return tracing().add("abs", value)


def softplus(value: Operand) -> Value:
    """log(1 + exp(value)), without overflow."""
    return tracing().add("softplus", value)


def silu(value: Operand) -> Value:
    return value * sigmoid(value)


def maximum(a: Operand, b: Operand) -> Value:
    return tracing().add("maximum", a, b)


def minimum(a: Operand, b: Operand) -> Value:
    return tracing().add("minimum", a, b)


def clip(value: Operand, low: Operand, high: Operand) -> Value:
    """Limit to [low, high]. As in torch.clamp, NaN stays NaN and a value on a limit passes its gradient."""
    value = tracing().lift(value)
    raised = where(value < low, low, value)
    return where(raised > high, high, raised)


def where(condition: Operand, a: Operand, b: Operand) -> Value:
    """`a` where the condition, such as `h > 0`, holds, and `b` elsewhere."""
    return tracing().add("where", condition, a, b)


def _unused(name: str) -> str:
    check_name(name)
    if any(node.name == name and node.op in ("product", "vector") for node in tracing().nodes):
        raise CellError(f"Two weights would be called {name}. Give each linear and vector its own name.")
    return name
