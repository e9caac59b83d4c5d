"""An RNN, GRU or LSTM node as a layer: with a built-in cell where it is one, else with a cell made for it."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from elman import cells, ops
from elman.compiler.graph import Value
from elman.compiler.trace import Cell, cell
from elman.errors import ElmanError
from elman.ops import linear, named, vector
from elman.runtime.network import Array, Layer, Step
from elman.runtime.symbolic import Symbol


def _map(op: str, v: Any, *others: Any) -> Any:
    return v.map(op, *others) if isinstance(v, Symbol) else getattr(ops, op)(v, *others)


# Of a cell's values or of symbols. Each parameter has its default, or None where runtimes differ.
ACTIVATIONS: dict[str, tuple[Callable[..., Any], dict[str, float | None]]] = {
    **{op: (partial(_map, op.lower()), {}) for op in ("Sigmoid", "Tanh", "Relu", "Softplus")},
    "Softsign": (lambda v: v / (1 + _map("maximum", v, -v)), {}),
    "Affine": (lambda v, alpha, beta: alpha * v + beta, {"alpha": None, "beta": None}),
    "ScaledTanh": (lambda v, alpha, beta: alpha * _map("tanh", beta * v), {"alpha": None, "beta": None}),
    "HardSigmoid": (
        lambda v, alpha, beta: _map("minimum", _map("relu", alpha * v + beta), 1),
        {"alpha": 0.2, "beta": 0.5},
    ),
    "LeakyRelu": (lambda v, alpha: _map("where", v < 0, alpha * v, v), {"alpha": 0.01}),
    "ThresholdedRelu": (lambda v, alpha: _map("where", v <= alpha, 0, v), {"alpha": None}),
    "Elu": (
        lambda v, alpha: _map("relu", v) + alpha * (_map("exp", _map("minimum", v, 0)) - 1),
        {"alpha": 1.0},
    ),
}
_ACTIVATIONS = {name.lower(): one for name, one in ACTIVATIONS.items()}
_DEFAULTS = {"RNN": ["tanh"], "GRU": ["sigmoid", "tanh"], "LSTM": ["sigmoid", "tanh", "tanh"]}
_GATES = {"RNN": "h", "GRU": "zrn", "LSTM": "iofg"}  # in ONNX's order, by the built-in cells' names


@dataclass(frozen=True)
class _Form:
    """What sets one direction's equations apart."""

    activations: list[Callable[[Value], Value]]
    clip: float | None
    reset_after: bool
    peepholes: bool
    coupled: bool

    def squash(self, which: int, name: str, value: Value) -> Value:
        clipped = value if self.clip is None else ops.clip(value, -self.clip, self.clip)
        return named(name, self.activations[which](clipped))


def to_layer(op: str, options: dict[str, Any], arrays: dict[str, Array]) -> Layer:
    """`arrays` has W, R and perhaps B and P."""
    reverses = {b"forward": [False], b"reverse": [True], b"bidirectional": [False, True]}.get(
        options.get("direction", b"forward")
    )
    if reverses is None:
        raise ElmanError(f"its direction is {options['direction']!r:.40}")
    if arrays["W"].ndim != 3 or arrays["R"].ndim != 3:
        raise ElmanError("its W and R must have three axes")
    N, G, D = len(reverses), len(_GATES[op]), arrays["W"].shape[2]
    H = int(options.get("hidden_size") or arrays["R"].shape[2])
    shapes = {"W": (N, G * H, D), "R": (N, G * H, H), "B": (N, 2 * G * H), "P": (N, 3 * H)}
    for key, array in arrays.items():
        if array.shape != shapes[key]:
            raise ElmanError(
                f"its {key} must have the shape {list(shapes[key])}, but has {list(array.shape)}"
            )
    if not options.get("clip", 1) > 0:
        raise ElmanError(f"its clip must be above zero, but is {options['clip']}")
    names, functions = _activations(op, options, N)
    directions = []
    for at, reverse in enumerate(reverses):
        part = slice(at * len(_DEFAULTS[op]), (at + 1) * len(_DEFAULTS[op]))
        form = _Form(
            functions[part],
            options.get("clip"),
            reset_after=bool(options.get("linear_before_reset")),
            peepholes="P" in arrays and bool(arrays["P"].any()),
            coupled=bool(options.get("input_forget")),
        )
        chosen = _built_in(op, names[part], form) or replace(_variant(op, form), name=f"onnx_{op.lower()}")
        weights = _weights(op, H, {key: array[at] for key, array in arrays.items()})
        used = {name: weights[name] for name in chosen.sized(D, H).shapes}
        directions.append(Step(chosen.name, chosen.sized(D, H), used, H, reverse))
    return Layer(tuple(directions))


def _activations(
    op: str, options: dict[str, Any], n_directions: int
) -> tuple[list[str], list[Callable[[Value], Value]]]:
    count = len(_DEFAULTS[op]) * n_directions
    names = [name.decode(errors="replace").lower() for name in options.get("activations", [])]
    names = names or _DEFAULTS[op] * n_directions
    if op == "RNN" and len(names) == 2:  # the operator's own default lists two, even for one direction
        names = names[:count]
    if len(names) != count:
        raise ElmanError(f"it needs {count} activations, but lists {len(names)}")
    # Each activation takes the next alpha and beta if it has a use for them.
    given = {key: iter(options.get(f"activation_{key}", [])) for key in ("alpha", "beta")}
    functions: list[Callable[[Value], Value]] = []
    for name in names:
        if name not in _ACTIVATIONS:
            raise ElmanError(f"its activation {name!r:.40} is not one of ONNX's")
        function, defaults = _ACTIVATIONS[name]
        values = {key: next(given[key], default) for key, default in defaults.items()}
        if None in values.values():
            raise ElmanError(f"its activation {name} lacks its {' or '.join(values)}")
        functions.append(partial(function, **values))
    return names, functions


def _built_in(op: str, activations: list[str], form: _Form) -> Cell | None:
    if form.clip is not None or form.coupled:
        return None
    if op == "RNN":
        return {"tanh": cells.BUILT_IN["rnn"], "relu": cells.BUILT_IN["relu_rnn"]}.get(activations[0])
    if activations != _DEFAULTS[op] or (op == "GRU" and not form.reset_after):
        return None
    return cells.BUILT_IN["peephole" if form.peepholes else op.lower()]


def _variant(op: str, form: _Form) -> Cell:
    def rnn(x: Value, h: Value) -> tuple[Value, ...]:
        return (form.squash(0, "a", linear("h", x, h)),)

    def gru(x: Value, h: Value) -> tuple[Value, ...]:
        r = form.squash(0, "r", linear("r", x, h))
        z = form.squash(0, "z", linear("z", x, h))
        inner = linear("nx", x) + r * linear("nh", h) if form.reset_after else linear("n", x, r * h)
        return ((1 - z) * form.squash(1, "n", inner) + z * h,)

    def lstm(x: Value, h: Value, c: Value) -> tuple[Value, ...]:
        def gate(name: str, c: Value) -> Value:
            value = linear(name, x, h)
            return form.squash(0, name, value + vector(f"{name}_peep") * c if form.peepholes else value)

        i = gate("i", c)
        f = 1 - i if form.coupled else gate("f", c)
        c = f * c + i * form.squash(1, "g", linear("g", x, h))
        return gate("o", c) * form.activations[2](c), c  # onnxruntime does not clip c

    return cell(lstm) if op == "LSTM" else cell(rnn if op == "RNN" else gru)


def _weights(op: str, H: int, arrays: dict[str, Array]) -> dict[str, Array]:
    """One direction's weights, under every name that one of its cells may ask for."""
    G = len(_GATES[op])
    sizes = {"B": 2 * G * H, "P": 3 * H}
    arrays = {key: np.zeros(size, np.float32) for key, size in sizes.items()} | arrays
    W, R = arrays["W"].reshape(G, H, -1), arrays["R"].reshape(G, H, H)
    input_bias, hidden_bias = arrays["B"].reshape(2, G, H)
    weights = dict(zip(("i_peep", "o_peep", "f_peep"), arrays["P"].reshape(3, H), strict=True))
    for k, gate in enumerate(_GATES[op]):
        weights |= {f"{gate}_weight0": W[k], f"{gate}_weight1": R[k]}
        weights[f"{gate}_bias"] = input_bias[k] + hidden_bias[k]
    # A GRU that resets after the matmul keeps its last two biases apart.
    return weights | {
        "nx_weight0": W[-1],
        "nx_bias": input_bias[-1],
        "nh_weight0": R[-1],
        "nh_bias": hidden_bias[-1],
    }
