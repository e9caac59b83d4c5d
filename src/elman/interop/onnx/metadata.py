"""What goes along with the network in an ONNX file's metadata, as JSON."""

from __future__ import annotations

import json
from collections.abc import Mapping
from typing import Any

from onnx import ModelProto

from elman.errors import ElmanError
from elman.runtime.json_values import entry, parse_json
from elman.runtime.model_file import Bundle
from elman.runtime.network import Network

_PREFIX = "elman."
# What a caller needs to tokenize. Other settings can hold training data, such as the ids of a table's series.
_SETTINGS = ("tokens", "merges")


def entries_of(bundle: Bundle) -> dict[str, Any]:
    return {
        "task": bundle.task,
        "settings": {key: bundle.settings[key] for key in _SETTINGS if key in bundle.settings},
        "vocabulary": bundle.vocabulary,
    }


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


def restore(entries: dict[str, Any], network: Network) -> Bundle:
    """Only a text model comes back as one: other tasks need arrays that an ONNX file does not hold."""
    task = "text" if entries.get("task") == "text" else "layer"
    vocabulary = tuple(entry(entries, "vocabulary", list)) if "vocabulary" in entries else None
    settings = entry(entries, "settings", dict) if "settings" in entries else {}
    return Bundle(task, network, vocabulary, settings)
