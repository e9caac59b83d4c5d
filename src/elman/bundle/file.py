"""The `.elman` file: safetensors, with a JSON description and a checksum. See docs/file-format.md."""

from __future__ import annotations

import hashlib
import json
import os
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import safetensors.numpy

from elman.bundle.atomic import replace_file
from elman.bundle.layout import Arrays, entry, pack, unpack
from elman.bundle.stack import Stack, list_names
from elman.errors import ElmanError

FORMAT = 1
_KEY = "elman"  # of the description, in safetensors' metadata
# An array, not a second metadata entry: those are written in any order, and equal models must be equal files.
_CHECKSUM = "sha256"
_MAX_HEADER = 100_000_000  # safetensors' own limit
_STACK = "stacks.{}."
_MAX_STACKS = 16
_EXTRA = "arrays."


@dataclass(frozen=True, eq=False)
class Bundle:
    """All that a model file holds."""

    task: str  # "layer" for a bare or imported stack
    stack: Stack
    vocabulary: tuple[str, ...] | None = None  # the token of each row of the embedding
    settings: dict[str, Any] = field(default_factory=dict)  # any JSON
    arrays: Arrays = field(default_factory=dict)  # a task's own
    stacks: dict[str, Stack] = field(default_factory=dict)  # further networks that the task joins to `stack`

    def __post_init__(self) -> None:
        if not (self.task.isascii() and self.task.isidentifier() and len(self.task) <= 100):
            raise ElmanError(f'A task has a name such as "text", not {self.task!r:.80}.')
        if self.vocabulary is None:
            if self.task == "text":
                raise ElmanError("A text model needs a vocabulary.")
            return
        tokens = len(self.vocabulary)
        if (
            not all(isinstance(token, str) for token in self.vocabulary)
            or len(set(self.vocabulary)) != tokens
        ):
            raise ElmanError("A vocabulary must hold strings, each of them once.")
        rows = 0 if self.stack.embedding is None else len(self.stack.embedding)
        if not 0 < tokens == rows:
            raise ElmanError(f"The vocabulary has {tokens} tokens, but the embedding has {rows} rows.")
        if self.task == "text" and tokens != self.stack.output_size:
            raise ElmanError(
                f"The vocabulary has {tokens} tokens, but the head scores {self.stack.output_size}."
            )


def write(path: str | os.PathLike[str], bundle: Bundle) -> None:
    """Save the bundle. If this fails or is cut short, any earlier file at `path` is left as it was."""
    stacks: dict[str, Any] = {}
    arrays: Arrays = {}
    for name, stack in (bundle.stacks | {"main": bundle.stack}).items():
        stacks[name], weights = pack(stack, _STACK.format(name))
        arrays |= weights
    # safetensors writes an array's memory as it lies, which would scramble a transposed one.
    arrays |= {_EXTRA + name: np.require(array, requirements="C") for name, array in bundle.arrays.items()}
    arrays = {name: a.astype(a.dtype.newbyteorder("<"), copy=False) for name, a in arrays.items()}
    description = {
        "format": FORMAT,
        "task": bundle.task,
        "stacks": stacks,
        "vocabulary": bundle.vocabulary,
        "settings": bundle.settings,
    }
    try:
        text = json.dumps(description, separators=(",", ":"))
        data = safetensors.numpy.save(arrays | {_CHECKSUM: _checksum(text, arrays)}, {_KEY: text})
    except (TypeError, ValueError, safetensors.SafetensorError) as error:
        raise ElmanError(
            f"Cannot write {path}: a model holds only JSON and numeric arrays ({error})."
        ) from error
    replace_file(path, data)


def read(path: str | os.PathLike[str]) -> Bundle:
    """Load a bundle, and check all of it. Nothing in the file is run."""
    description, arrays = _open(path)
    try:
        described = entry(description, "stacks", dict)
        if len(described) > _MAX_STACKS:
            raise ElmanError(f"A model may have {_MAX_STACKS} networks, and this one has {len(described):,}.")
        stacks = {
            name: unpack(entry(described, name, dict), arrays, _STACK.format(name))
            for name in dict.fromkeys(["main", *described])
        }
        if unused := [name for name in arrays if not name.startswith(_EXTRA)]:
            raise ElmanError(f"It has the unused weights {list_names(unused)}.")
        has_tokens = description.get("vocabulary") is not None
        vocabulary = tuple(entry(description, "vocabulary", list)) if has_tokens else None
        extra = {name.removeprefix(_EXTRA): arrays[name] for name in sorted(arrays)}
        task, settings = entry(description, "task", str), entry(description, "settings", dict)
        return Bundle(task, stacks.pop("main"), vocabulary, settings, extra, stacks)
    except ElmanError as error:
        raise ElmanError(f"{path} is not a usable elman model. {error}") from error


def _open(path: str | os.PathLike[str]) -> tuple[dict[str, Any], Arrays]:
    """The description and arrays of a file that is whole, and in a format that we know."""
    damaged = (
        f"{path} is a damaged file: it was cut short or altered after it was saved. Copy or save it again."
    )
    header, data = _contents(path)
    try:
        text = json.loads(header)["__metadata__"][_KEY]
        description = json.loads(text)
        version = entry(description, "format", int)
    except (ValueError, KeyError, TypeError, RecursionError) as error:
        raise ElmanError(damaged) from error
    if version > FORMAT:
        raise ElmanError(
            f"{path} is in format {version}, from a newer elman; this one reads up to format {FORMAT}. "
            "Run `pip install --upgrade elman`. If there is no newer one, this is a damaged file."
        )
    try:
        arrays = safetensors.numpy.load(data)
        stored = arrays.pop(_CHECKSUM).tobytes()
    except (safetensors.SafetensorError, KeyError, ValueError) as error:
        raise ElmanError(damaged) from error
    if version < 1 or stored != _checksum(text, arrays).tobytes():
        raise ElmanError(damaged)
    return description, arrays


def _contents(path: str | os.PathLike[str]) -> tuple[bytes, bytes]:
    """The header and the whole file. It is read, not mapped: cutting a mapped file kills its reader."""
    try:
        with open(path, "rb") as file:
            start = file.read(9)
            if len(start) < 9:
                raise ElmanError(f"{path} is a damaged file, or no model: it has only {len(start)} bytes.")
            length = int.from_bytes(start[:8], "little")
            # Enough to recognise one of ours even if its length is what was damaged.
            start += file.read(min(max(length, 64), _MAX_HEADER) if start[8:] == b"{" else 64)
            if start[8:9] != b"{" or f'"{_KEY}":'.encode() not in start:
                raise ElmanError(
                    f"{path} is not an elman model, or is a damaged file. Models come from `elman train`, "
                    "`elman.save(layer, path)`, or `elman import` for an ONNX file."
                )
            return start[8 : 8 + length], start + file.read()
    except OSError as error:
        raise ElmanError(f"Cannot read the model {path}: {error.strerror}.") from error


def _checksum(text: str, arrays: Arrays) -> np.ndarray:
    digest = hashlib.sha256(text.encode(errors="surrogatepass"))
    for name in sorted(arrays):
        array = arrays[name]
        digest.update(json.dumps([name, array.dtype.name, array.shape], separators=(",", ":")).encode())
        digest.update(array.reshape(-1).view(np.uint8).data)
    return np.frombuffer(digest.digest(), np.uint8)
