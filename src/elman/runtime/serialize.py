"""A `Stack` to and from a JSON value and named arrays."""

from __future__ import annotations

from dataclasses import asdict
from typing import Any, get_type_hints

import numpy as np

from elman.compiler.format1 import from_format1
from elman.compiler.serialize import from_json, to_json
from elman.compiler.trace import Cell
from elman.errors import ElmanError
from elman.runtime.architectures import DESIGNS, Design
from elman.runtime.json_values import entry
from elman.runtime.stack import (
    MAX_LAYERS,
    BaselineLayer,
    Direction,
    Layer,
    LinearLayer,
    RecurrentLayer,
    Scaler,
    Stack,
    list_names,
)

Arrays = dict[str, np.ndarray]


def pack(stack: Stack, prefix: str) -> tuple[dict[str, Any], Arrays]:
    """The stack's description, and its arrays under names that start with `prefix`."""
    arrays: Arrays = {}
    layers: list[dict[str, Any]] = []
    for at, layer in enumerate(stack.layers):
        if not isinstance(layer, RecurrentLayer):
            layers.append(
                {"kind": "linear", "activation": layer.activation}
                if isinstance(layer, LinearLayer)
                else {"kind": layer.design.kind, **asdict(layer.design)}
            )
            arrays |= {f"layers.{at}.{name}": weight for name, weight in layer.weights.items()}
            continue
        layers.append({"kind": "recurrent", "directions": [describe(one) for one in layer.directions]})
        for side, direction in enumerate(layer.directions):
            arrays |= {f"layers.{at}.{side}.{name}": weight for name, weight in direction.weights.items()}
    if stack.embedding is not None:
        arrays["embedding"] = stack.embedding
    if stack.scaler is not None:
        arrays |= {"scaler.mean": stack.scaler.mean, "scaler.scale": stack.scaler.scale}
    description = {
        "embedding": stack.embedding is not None,
        "scaler": stack.scaler is not None,
        "layers": layers,
        "log_softmax": bool(stack.log_softmax),
        "tied": stack.tied,
    }
    if stack.tied:
        del arrays[f"layers.{len(layers) - 1}.weight"]
    return description, {prefix + name: array for name, array in arrays.items()}


def unpack(description: Any, arrays: Arrays, prefix: str) -> Stack:
    """The stack that `pack` described. The arrays that it uses are removed from `arrays`."""
    _only(description, "embedding", "scaler", "layers", "log_softmax", "tied")
    layers = entry(description, "layers", list)
    if len(layers) > MAX_LAYERS:
        raise ElmanError(f"A model may have {MAX_LAYERS} layers, and this one has {len(layers)}.")
    embedding = scaler = None
    if entry(description, "embedding", bool):
        (embedding,) = _take(arrays, prefix, "embedding")
    if "tied" in description and entry(description, "tied", bool):
        head = f"{prefix}layers.{len(layers) - 1}.weight"
        if embedding is None or head in arrays:
            raise ElmanError("A tied network has an embedding, and no weight of its own in its last layer.")
        arrays[head] = embedding
    if entry(description, "scaler", bool):
        scaler = Scaler(*_take(arrays, prefix, "scaler.mean", "scaler.scale"))
    built = tuple(_layer(layer, arrays, f"{prefix}layers.{at}.") for at, layer in enumerate(layers))
    return Stack(built, embedding, scaler, entry(description, "log_softmax", bool))


def describe(direction: Direction) -> dict[str, Any]:
    return {
        "cell": direction.cell.name,
        "step": to_json(direction.graph),
        "input_size": int(direction.input_size),
        "hidden_size": int(direction.hidden_size),
        "reverse": bool(direction.reverse),
    }


def _layer(description: Any, arrays: Arrays, prefix: str) -> Layer:
    kind = entry(description, "kind", str)
    if kind == "linear":
        _only(description, "kind", "activation")
        weight, bias = _take(arrays, prefix, "weight", "bias")
        return LinearLayer(weight, bias, description.get("activation"))
    if kind in DESIGNS:
        design = _design(description, DESIGNS[kind])
        names = list(design.shapes)
        return BaselineLayer(design, dict(zip(names, _take(arrays, prefix, *names), strict=True)))
    if kind != "recurrent":
        raise ElmanError(f"It has a layer of the unknown kind {kind!r:.80}. A newer elman may know it.")
    _only(description, "kind", "directions")
    sides = entry(description, "directions", list)
    if len(sides) > 2:
        raise ElmanError(f"A layer has one or two directions, and one has {len(sides)}.")
    return RecurrentLayer(
        tuple(unpack_direction(one, arrays, f"{prefix}{at}.") for at, one in enumerate(sides))
    )


def _design(description: Any, kind: type[Design]) -> Design:
    types = get_type_hints(kind)
    _only(description, *types)
    return kind(**{name: entry(description, name, types[name]) for name in types if name != "kind"})


def unpack_direction(description: Any, arrays: Arrays, prefix: str) -> Direction:
    format1 = isinstance(description, dict) and "graph" in description
    _only(description, "cell", "graph" if format1 else "step", "input_size", "hidden_size", "reverse")
    sizes = entry(description, "input_size", int), entry(description, "hidden_size", int)
    data = entry(description, "graph" if format1 else "step", dict)
    graph = from_format1(data, *sizes) if format1 else from_json(data)
    names = list(graph.shapes)
    weights = dict(zip(names, _take(arrays, prefix, *names), strict=True))
    cell, reverse = Cell.of(entry(description, "cell", str), graph), entry(description, "reverse", bool)
    return Direction(cell, *sizes, weights, reverse, data["nodes"] if format1 else None)


def _take(arrays: Arrays, prefix: str, *names: str) -> list[np.ndarray]:
    if missing := [prefix + name for name in names if prefix + name not in arrays]:
        raise ElmanError(f"It lacks the weights {list_names(missing)}.")
    return [arrays.pop(prefix + name) for name in names]


def _only(description: Any, *keys: str) -> None:
    """A key that we do not know might change the arithmetic, so here it cannot be passed over."""
    if isinstance(description, dict) and (unknown := description.keys() - keys):
        raise ElmanError(
            f"Its network has the unknown option {list_names(unknown)}. A newer elman may know it."
        )
