"""The `.elman` file: safetensors, with a JSON description and a checksum. See docs/file-format.md."""

from __future__ import annotations

import os
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from elman.errors import ElmanError
from elman.runtime import container, format1
from elman.runtime.json_values import entry, typed
from elman.runtime.network import Network, list_names
from elman.runtime.quantize import from_bytes, to_bytes
from elman.runtime.serialize import Arrays, pack, unpack

_MODEL = container.Kind(
    "model",
    "elman",
    container.FORMAT,
    "Models come from `elman train`, `elman.save(layer, path)`, or `elman import` for an ONNX file.",
    {
        "elman-checkpoint": "the checkpoint of a run that has not finished, not a model. "
        "Repeat that `elman train` command with --resume to finish it."
    },
)
_MAX_NETWORKS = 16
_EXTRA = "arrays."


@dataclass(frozen=True, eq=False)
class Bundle:
    """All that a model file holds, and a private part that is never written.

    Whatever is made of the training data, such as a baseline's counts, belongs in `settings["private"]` or in an
    array whose name starts with "private.".
    """

    task: str  # "layer" for a bare or imported network
    network: Network
    vocabulary: tuple[str, ...] | None = None  # the token of each row of the embedding
    settings: dict[str, Any] = field(default_factory=dict)  # any JSON
    arrays: Arrays = field(default_factory=dict)  # a task's own
    networks: dict[str, Network] = field(
        default_factory=dict
    )  # further networks that the task joins to `network`

    def __post_init__(self) -> None:
        if not (self.task.isascii() and self.task.isidentifier() and len(self.task) <= 100):
            raise ElmanError(f'A task has a name such as "text", not {self.task!r:.80}.')
        if self.vocabulary is None:
            if self.task == "text":
                raise ElmanError("A text model needs a vocabulary.")
            return
        tokens = len(self.vocabulary)
        strings = all(isinstance(token, str) for token in self.vocabulary)
        if not strings or len(set(self.vocabulary)) != tokens:
            raise ElmanError("A vocabulary must hold strings, each of them once.")
        rows = 0 if self.network.embedding is None else len(self.network.embedding)
        if not 0 < tokens == rows:
            raise ElmanError(f"The vocabulary has {tokens} tokens, but the embedding has {rows} rows.")
        if self.task == "text" and tokens != self.network.output_size:
            raise ElmanError(
                f"The vocabulary has {tokens} tokens, but the head scores {self.network.output_size}."
            )

    def public(self) -> Bundle:
        """The bundle without its private part: all that a file or an export may hold."""
        settings = {name: value for name, value in self.settings.items() if name != "private"}
        arrays = {name: array for name, array in self.arrays.items() if not name.startswith("private.")}
        return replace(self, settings=settings, arrays=arrays)


def write(path: str | os.PathLike[str], bundle: Bundle) -> None:
    """Save the bundle's public part. If this fails or is cut short, any earlier file at `path` is left as it was."""
    bundle = bundle.public()
    networks: dict[str, Any] = {}
    arrays: Arrays = {}
    for name, network in (bundle.networks | {"main": bundle.network}).items():
        networks[name], weights = pack(network, f"networks.{name}.")
        arrays |= weights
    arrays |= {_EXTRA + name: array for name, array in bundle.arrays.items()}
    description = {
        "task": bundle.task,
        "networks": networks,
        "vocabulary": bundle.vocabulary,
        "settings": bundle.settings,
    }
    container.write(path, _MODEL, description, to_bytes(arrays))


def read(path: str | os.PathLike[str]) -> Bundle:
    """Load a bundle, and check all of it. Nothing in the file is run."""
    description, arrays = container.read(path, _MODEL)
    try:
        arrays = from_bytes(arrays)
        key, unpacked = ("stacks", format1.unpack) if description["format"] == 1 else ("networks", unpack)
        described = entry(description, key, dict)
        if len(described) > _MAX_NETWORKS:
            raise ElmanError(
                f"A model may have {_MAX_NETWORKS} networks, and this one has {len(described):,}."
            )
        networks = {
            name: unpacked(entry(described, name, dict), arrays, f"{key}.{name}.")
            for name in dict.fromkeys(["main", *described])
        }
        if unused := [name for name in arrays if not name.startswith(_EXTRA)]:
            raise ElmanError(f"It has the unused weights {list_names(unused)}.")
        has_tokens = description.get("vocabulary") is not None
        vocabulary = tuple(entry(description, "vocabulary", list)) if has_tokens else None
        extra = {name.removeprefix(_EXTRA): arrays[name] for name in sorted(arrays)}
        task, settings = entry(description, "task", str), entry(description, "settings", dict)
        if description["format"] == 1:
            settings, extra = format1.upgrade(task, settings, extra)
            networks = format1.upgrade_tagger(networks) if task == "tag" else networks
        bundle = Bundle(task, networks.pop("main"), vocabulary, settings, extra, networks)
    except ElmanError as error:
        raise ElmanError(f"{path} is not a usable elman model. {error}") from error
    if description["format"] == 1 and task == "classify":
        from elman.runtime.format1_classifier import joined  # which checks its parts as a task does

        return joined(bundle)
    return bundle


# A task takes its own parts of a bundle through the functions below, which check them: anyone can write a file with
# a true checksum.
#
#     tags = setting(bundle, "tags", list[str])
#     table = array(bundle, "embedding", len(words) + 1, None)


def unusable(bundle: Bundle, fault: str) -> ElmanError:
    return ElmanError(f"This is not a usable {bundle.task} model: {fault}. Copy or train it again.")


def expect(bundle: Bundle, holds: object, fault: str) -> None:
    if not holds:
        raise unusable(bundle, fault)


def setting(bundle: Bundle, path: str, kind: Any, *, any_text: bool = False) -> Any:
    """The setting at a dotted path, as `kind`: a dataclass or an annotation of JSON values, such as `list[str]`.

    Keys that a dataclass lacks are passed over. Only `any_text`, which is never shown, may hold lone surrogates.
    """
    value: Any = bundle.settings
    for key in path.split("."):
        value = value.get(key) if isinstance(value, dict) else None
    try:
        return typed(value, kind, any_text)
    except ElmanError as error:
        raise unusable(bundle, f"its setting {path} has {error}") from None


def array(bundle: Bundle, name: str, *shape: int | None, whole: bool = False) -> np.ndarray:
    """An array of floats, or of `whole` numbers. None in `shape` stands for any length but zero."""
    found = bundle.arrays.get(name)
    if (
        found is None
        or found.dtype.kind not in ("iu" if whole else "f")
        or found.ndim != len(shape)
        or not all(got and n in (None, got) for n, got in zip(shape, found.shape, strict=True))
    ):
        wanted = ", ".join("any" if n is None else str(n) for n in shape)
        has = "none" if found is None else f"{found.dtype} {list(found.shape)}"
        kind = "whole numbers" if whole else "floats"
        raise unusable(bundle, f"it needs the array {name}, of {kind} [{wanted}], but has {has}")
    return found


def network(
    bundle: Bundle, name: str, *, rows: int | None = None, tokens: int | None = None, gives: int | None = None
) -> Network:
    """The network of this name. It reads `rows` of so many numbers, or so many different `tokens`."""
    found = bundle.network if name == "main" else bundle.networks.get(name)
    if found is None:
        raise unusable(bundle, f"it lacks the network {name}")
    reads = f"rows of {found.input_size}" if found.embedding is None else f"{len(found.embedding)} tokens"
    wanted = f"rows of {rows}" if tokens is None else f"{tokens} tokens"
    expect(bundle, reads == wanted, f"its network {name} must read {wanted}, but reads {reads}")
    fault = f"its network {name} must give {gives} values, but gives {found.output_size}"
    expect(bundle, gives in (None, found.output_size), fault)
    return found
