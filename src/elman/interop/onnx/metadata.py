"""What goes along with the network in an ONNX file's metadata, as JSON."""

from __future__ import annotations

import json
from collections.abc import Mapping
from typing import Any

import numpy as np
from onnx import ModelProto

from elman.compiler.interpreter import NUMPY, evaluate
from elman.errors import ElmanError
from elman.runtime.json_values import entry, parse_json, typed
from elman.runtime.model_file import Bundle
from elman.runtime.network import Array, Layer, Network

_PREFIX = "elman."
# What a caller needs to tokenize. Other settings can hold training data, such as the ids of a table's series.
_SETTINGS = ("tokens", "merges")


def entries_of(bundle: Bundle) -> dict[str, Any]:
    network, scaler = bundle.network, scaler_of(bundle.network)
    return {
        "task": bundle.task,
        "scaler": scaler and {"mean": scaler[0].tolist(), "scale": scaler[1].tolist()},
        "layout": (network.frame > 1 or network.output_shape is not None)
        and {"frame": network.frame, "output_shape": network.output_shape},
        "settings": {key: bundle.settings[key] for key in _SETTINGS if key in bundle.settings},
        "vocabulary": bundle.vocabulary,
    }


def scaler_of(network: Network) -> tuple[Array, Array] | None:
    """The mean and the scale of each of a step's inputs, if the network starts with `(x - mean) / scale`."""
    layer = network.layers[0]
    if network.embedding is not None or not isinstance(layer, Layer):
        return None
    step = layer.steps[0]
    nodes, varying = step.graph.nodes, step.graph.varying
    for node in nodes:
        if node.op in ("div", "mul") and (centred := nodes[node.args[0]]).op == "sub":
            x, constants = nodes[centred.args[0]], (centred.args[1], node.args[1])
            x = nodes[x.args[0]] if x.op == "reshape" else x
            if x.op == "input" and node.size == x.size and varying.isdisjoint(constants):
                with np.errstate(all="ignore"):
                    unknown: dict[int, Any] = dict.fromkeys(varying, 0.0)
                    values: list[Any] = evaluate(step.graph, NUMPY, {}, {}, step.weights, unknown)
                    mean, scale = (
                        (np.asarray(values[at]) * np.ones(node.shape)).astype("f4").ravel()
                        for at in constants
                    )
                    scale = scale if node.op == "div" else 1 / scale
                return (mean, scale) if np.isfinite([mean, scale]).all() else None
    return None


def attach(model: ModelProto, entries: Mapping[str, Any]) -> None:
    for key, value in entries.items():
        if value:
            model.metadata_props.add(key=_PREFIX + key, value=json.dumps(value))


def attached(model: ModelProto) -> dict[str, Any]:
    """The entries that `attach` wrote. Other programs' files have none."""
    ours = [prop for prop in model.metadata_props if prop.key.startswith(_PREFIX)]
    try:
        return {prop.key.removeprefix(_PREFIX): parse_json(prop.value) for prop in ours}
    except ValueError as error:
        raise ElmanError(f"Its elman metadata is not JSON ({error}).") from error


def layout(entries: dict[str, Any]) -> dict[str, Any]:
    """The `frame` and `output_shape` of a network that has either."""
    if "layout" not in entries:
        return {}
    given = entry(entries, "layout", dict)
    try:
        shape = typed(given.get("output_shape"), tuple[int, ...] | None)
    except ElmanError as error:
        raise ElmanError(f"Its output_shape has {error}.") from None
    return {"frame": entry(given, "frame", int), "output_shape": shape}


def restore(entries: dict[str, Any], network: Network) -> Bundle:
    """Only a text model comes back as one: other tasks need arrays that an ONNX file does not hold."""
    task = "text" if entries.get("task") == "text" else "layer"
    vocabulary = tuple(entry(entries, "vocabulary", list)) if "vocabulary" in entries else None
    settings = entry(entries, "settings", dict) if "settings" in entries else {}
    return Bundle(task, network, vocabulary, settings)
