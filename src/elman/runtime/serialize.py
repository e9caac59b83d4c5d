"""A `Network` to and from a JSON value and named arrays."""

from __future__ import annotations

from dataclasses import asdict
from typing import Any, get_type_hints

import numpy as np

from elman.compiler.serialize import from_json, to_json
from elman.errors import ElmanError
from elman.runtime.architectures import DESIGNS
from elman.runtime.json_values import entry, typed
from elman.runtime.network import MAX_LAYERS, AnyLayer, BaselineLayer, Layer, Network, Step, list_names

Arrays = dict[str, np.ndarray]


def pack(network: Network, prefix: str) -> tuple[dict[str, Any], Arrays]:
    """The network's description, and its arrays under names that start with `prefix`."""
    arrays: Arrays = {} if network.embedding is None else {"embedding": network.embedding}
    layers: list[dict[str, Any]] = []
    for at, layer in enumerate(network.layers):
        if isinstance(layer, BaselineLayer):
            layers.append({"reads": layer.reads, "kind": layer.design.kind, **asdict(layer.design)})
            arrays |= {f"layers.{at}.{name}": weight for name, weight in layer.weights.items()}
            continue
        layers.append({"reads": layer.reads, "steps": [describe(step) for step in layer.steps]})
        for side, step in enumerate(layer.steps):
            arrays |= {f"layers.{at}.{side}.{name}": weight for name, weight in step.weights.items()}
    firsts: dict[int, str] = {}
    tied = {name: firsts[id(one)] for name, one in arrays.items() if firsts.setdefault(id(one), name) != name}
    description = {
        "embedding": network.embedding is not None,
        "layers": layers,
        "output_shape": network.output_shape,
        "frame": network.frame,
        "tied": tied,
    }
    return description, {prefix + name: array for name, array in arrays.items() if name not in tied}


def unpack(description: Any, arrays: Arrays, prefix: str) -> Network:
    """The network that `pack` described. The arrays that it uses are removed from `arrays`."""
    only(description, "embedding", "layers", "output_shape", "frame", "tied")
    for name, first in _field(description, "tied", dict[str, str]).items():
        if prefix + name in arrays or prefix + first not in arrays:
            raise ElmanError(
                f"Its weight {name!r:.120} must be tied to one that it holds, and have no array."
            )
        arrays[prefix + name] = arrays[prefix + first]
    embedding = (
        take(arrays, prefix, "embedding")["embedding"] if entry(description, "embedding", bool) else None
    )
    layers = (_layer(one, arrays, f"{prefix}layers.{at}.") for at, one in enumerate(layers_of(description)))
    shape = _field(description, "output_shape", tuple[int, ...] | None)
    return Network(tuple(layers), embedding, shape, entry(description, "frame", int))


def describe(step: Step) -> dict[str, Any]:
    return {
        "name": step.name,
        "graph": to_json(step.graph),
        "hidden_size": int(step.hidden_size),
        "reverse": bool(step.reverse),
        "constants": step.constants,
    }


def unpack_step(description: Any, arrays: Arrays, prefix: str) -> Step:
    only(description, "name", "graph", "hidden_size", "reverse", "constants")
    graph = from_json(entry(description, "graph", dict))
    return Step(
        entry(description, "name", str),
        graph,
        take(arrays, prefix, *graph.shapes),
        entry(description, "hidden_size", int),
        entry(description, "reverse", bool),
        _field(description, "constants", tuple[str, ...]),
    )


def unpack_baseline(description: Any, arrays: Arrays, prefix: str, reads: tuple[int, ...]) -> BaselineLayer:
    if (kind := entry(description, "kind", str)) not in DESIGNS:
        raise ElmanError(f"It has a layer of the unknown kind {kind!r:.80}. A newer elman may know it.")
    types = get_type_hints(DESIGNS[kind])
    only(description, "reads", *types)
    design = DESIGNS[kind](
        **{name: entry(description, name, types[name]) for name in types if name != "kind"}
    )
    return BaselineLayer(design, take(arrays, prefix, *design.shapes), reads)


def layers_of(description: Any) -> list[Any]:
    if len(layers := entry(description, "layers", list)) > MAX_LAYERS:
        raise ElmanError(f"A model may have {MAX_LAYERS:,} layers, and this one has {len(layers):,}.")
    return layers


def take(arrays: Arrays, prefix: str, *names: str) -> Arrays:
    if missing := [prefix + name for name in names if prefix + name not in arrays]:
        raise ElmanError(f"It lacks the weights {list_names(missing)}.")
    return {name: arrays.pop(prefix + name) for name in names}


def only(description: Any, *keys: str) -> None:
    """A key that we do not know might change the arithmetic, so here it cannot be passed over."""
    if isinstance(description, dict) and (unknown := description.keys() - keys):
        raise ElmanError(
            f"Its network has the unknown option {list_names(unknown)}. A newer elman may know it."
        )


def _layer(description: Any, arrays: Arrays, prefix: str) -> AnyLayer:
    reads = _field(description, "reads", tuple[int, ...])
    if "kind" in description:
        return unpack_baseline(description, arrays, prefix, reads)
    only(description, "reads", "steps")
    steps = entry(description, "steps", list)[:3]  # a third is refused
    return Layer(tuple(unpack_step(one, arrays, f"{prefix}{at}.") for at, one in enumerate(steps)), reads)


def _field(description: Any, key: str, kind: Any) -> Any:
    try:
        return typed(description.get(key) if isinstance(description, dict) else None, kind)
    except ElmanError as error:
        raise ElmanError(f"Its {key} has {error}.") from None
