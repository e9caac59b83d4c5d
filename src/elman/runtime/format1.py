"""Converts what a format 1 model file holds into today's layout.

A format 1 network is a chain: an embedding or a scaler, linear and recurrent layers, and perhaps a log-softmax.

The files also held their baselines and other traces of the training data. On loading, those move into the bundle's
private part: the model still evaluates with them, and saving it again leaves them out.
"""

from __future__ import annotations

from dataclasses import asdict, replace
from pathlib import PureWindowsPath
from typing import Any

import numpy as np

from elman.compiler.format1 import from_format1
from elman.compiler.graph import Builder, Value
from elman.compiler.rewrite import rebuild
from elman.data.tables import upgrade_schema
from elman.errors import ElmanError
from elman.runtime.json_values import entry
from elman.runtime.network import AnyLayer, Array, Layer, Network, Step, checked, digest, identity, linear
from elman.runtime.serialize import Arrays, layers_of, only, take, unpack_baseline

# By task: prefixes of array names, which gain "private."; and dotted paths of settings, which move under "private".
_PRIVATE_ARRAYS: dict[str, tuple[str, ...]] = {
    "text": ("ngram.",),
    "classify": ("baseline.",),
    "translate": ("partners",),
    "caption": ("baseline.",),
    "forecast": ("ridge",),
    "regress": ("ridge",),
}
_PRIVATE_SETTINGS: dict[str, tuple[str, ...]] = {
    "classify": ("baseline",),
    "tag": ("baseline",),
    "caption": ("baseline",),
    "forecast": ("seen",),
    "regress": ("seen",),
}


def upgrade(task: str, settings: dict[str, Any], arrays: Arrays) -> tuple[dict[str, Any], Arrays]:
    """The settings, which are changed in place, and the arrays. A part that the file lacks is passed over."""
    if "columns" in settings:
        settings["columns"] = upgrade_schema(settings["columns"])
    private = {}
    for path in _PRIVATE_SETTINGS.get(task, ()):
        *parents, key = path.split(".")
        holder: Any = settings
        for parent in parents:
            holder = holder.get(parent) if isinstance(holder, dict) else None
        if isinstance(holder, dict) and key in holder:
            private[key] = holder.pop(key)
    encoder = settings.get("encoder")
    if task == "caption" and isinstance(encoder, dict) and PureWindowsPath(str(encoder.get("name"))).root:
        private["encoder_folder"] = encoder.pop("name")  # an absolute path, of any system, and no hub name
    if private:
        settings["private"] = private
    prefixes = _PRIVATE_ARRAYS.get(task, ())
    return settings, {
        f"private.{name}" if name.startswith(prefixes) else name: a for name, a in arrays.items()
    }


def upgrade_tagger(networks: dict[str, Network]) -> dict[str, Network]:
    """Its speller gave an output at every character, and its main network log-probabilities."""
    from elman.runtime.symbolic import BATCH, TIME, NetworkBuilder

    main, speller = networks["main"], networks.get("speller")
    if speller is None or speller.output_size < 2:
        raise ElmanError("A tagger needs a network that spells.")
    builder, half = NetworkBuilder(3, 37), speller.output_size // 2
    y = builder.input((BATCH, TIME, speller.output_size))
    ends = builder.finish(builder.concat([y[:, -1, :half], y[:, 0, half:]], 1))
    return {
        "main": replace(main, layers=(*main.layers, identity(main.output_size, "exp"))),
        "speller": replace(ends, layers=speller.layers + ends.layers, embedding=speller.embedding),
    }


def unpack(description: Any, arrays: Arrays, prefix: str) -> Network:
    """A chain as a network. Its states keep their names and its fingerprint stays, so saved streams carry on."""
    only(description, "embedding", "scaler", "layers", "log_softmax", "tied")
    described, log_softmax = layers_of(description), entry(description, "log_softmax", bool)
    embedding = (
        take(arrays, prefix, "embedding")["embedding"] if entry(description, "embedding", bool) else None
    )
    if "tied" in description and entry(description, "tied", bool):
        head = f"{prefix}layers.{len(described) - 1}.weight"
        if embedding is None or head in arrays:
            raise ElmanError("A tied network has an embedding, and no weight of its own in its last layer.")
        arrays[head] = embedding
    layers = [_layer(one, arrays, f"{prefix}layers.{at}.") for at, one in enumerate(described)]
    plain = Network(tuple(layers), embedding)

    cells: list[Any] = [one["graph"]["nodes"] for layer in described for one in layer.get("directions", ())]
    cells += [sorted(asdict(layer.design).items()) for layer in plain.baselines]
    named = [*(step.weights for step in plain.steps()), *(layer.weights for layer in plain.baselines)]
    hashed = [weights[name] for weights in named for name in sorted(weights)]
    hashed += [] if plain.embedding is None else [plain.embedding]

    if log_softmax and described[-1] == {"kind": "linear", "activation": None}:
        layers[-1] = linear(**[*plain.steps()][-1].weights, activation="log_softmax")
    elif log_softmax:
        layers.append(identity(plain.output_size, "log_softmax"))
    if entry(description, "scaler", bool):
        scaler = take(arrays, prefix, "scaler.mean", "scaler.scale")
        mean, scale = (checked(name, array, plain.input_size) for name, array in scaler.items())
        if embedding is not None or not isinstance(layers[0], Layer):
            raise ElmanError("A scaler must come just before a linear or recurrent layer.")
        layers[0], hashed = _with_scaler(layers[0], mean, scale), [*hashed, mean, scale]
    network = Network(tuple(layers), embedding)
    vars(network)["fingerprint"] = digest(cells, hashed)
    return network


def unpack_direction(description: Any, arrays: Arrays, prefix: str) -> Step:
    """A cell as format 1 described it, in a model file or in an ONNX export."""
    only(description, "cell", "graph", "input_size", "hidden_size", "reverse")
    D, H = entry(description, "input_size", int), entry(description, "hidden_size", int)
    graph = from_format1(entry(description, "graph", dict), D, H)
    weights, reverse = take(arrays, prefix, *graph.shapes), entry(description, "reverse", bool)
    return Step(entry(description, "cell", str), graph, weights, H, reverse)


def _with_scaler(layer: Layer, mean: Array, scale: Array) -> Layer:
    """The layer on `(x - mean) / scale`."""
    if not (np.isfinite(mean).all() and np.isfinite(scale).all() and scale.all()):
        raise ElmanError("A scaler needs finite means, and finite scales that are not zero.")
    scaler = {"scaler_mean": mean, "scaler_scale": scale}

    def scaled(builder: Builder, node: Any, value: Value) -> Value:
        if node.op != "input":
            return value
        shift, unit = (builder.leaf("weight", name, node.shape) for name in scaler)
        return (value - shift) / unit

    return Layer(
        tuple(
            replace(
                step, graph=rebuild(step.graph, scaled), weights=step.weights | scaler, constants=(*scaler,)
            )
            for step in layer.steps
        )
    )


def _layer(description: Any, arrays: Arrays, prefix: str) -> AnyLayer:
    kind = entry(description, "kind", str)
    if kind == "linear":
        only(description, "kind", "activation")
        return linear(**take(arrays, prefix, "weight", "bias"), activation=description.get("activation"))
    if kind != "recurrent":
        return unpack_baseline(description, arrays, prefix, (1,))
    only(description, "kind", "directions")
    sides = entry(description, "directions", list)[:3]  # a third is refused
    return Layer(tuple(unpack_direction(one, arrays, f"{prefix}{at}.") for at, one in enumerate(sides)))
