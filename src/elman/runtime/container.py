"""Safetensors with a JSON description and a checksum over both: the container of models and checkpoints."""

from __future__ import annotations

import hashlib
import json
import os
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import safetensors.numpy

from elman.atomic import replace_file
from elman.errors import ElmanError
from elman.runtime.json_values import entry, parse_json
from elman.runtime.serialize import Arrays

FORMAT = 2  # of models and checkpoints. Format 1 files also held data of their baselines, and are still read
# An array, not a second metadata entry: those are written in any order, and equal models must be equal files.
_CHECKSUM = "sha256"
_MAX_HEADER = 100_000_000  # safetensors' own limit


@dataclass(frozen=True)
class Kind:
    name: str  # for messages
    key: str  # of the description, in safetensors' metadata
    format: int  # the version that is written, and the newest that is read
    origin: str  # a sentence that says where such files come from
    mistaken: dict[str, str] = field(default_factory=dict)  # by their keys, what other containers are


def write(path: str | os.PathLike[str], kind: Kind, description: dict[str, Any], arrays: Arrays) -> None:
    """If this fails or is cut short, any earlier file at `path` is left as it was."""
    # safetensors writes an array's memory as it lies, which would scramble a transposed one.
    arrays = {name: np.require(a, a.dtype.newbyteorder("<"), "C") for name, a in arrays.items()}
    try:
        text = json.dumps({"format": kind.format} | description, separators=(",", ":"))
        arrays[_CHECKSUM] = _checksum(text, arrays)
    except (TypeError, ValueError) as error:
        raise ElmanError(
            f"Cannot write {path}: a {kind.name} holds only JSON and numeric arrays ({error})."
        ) from error
    try:  # straight to the disk: a copy in memory would raise a training run's peak memory
        replace_file(path, lambda draft: safetensors.numpy.save_file(arrays, draft, {kind.key: text}))
    except safetensors.SafetensorError as error:
        raise ElmanError(f"Cannot write {path}. {error}.") from error


def read(path: str | os.PathLike[str], kind: Kind) -> tuple[dict[str, Any], Arrays]:
    """The description and arrays of a file that is whole, and in a format that we know."""
    damaged = (
        f"{path} is a damaged file: it was cut short or altered after it was saved. Copy or save it again."
    )
    header, data = _contents(path, kind)
    try:
        text = json.loads(header)["__metadata__"][kind.key]
        description = parse_json(text)
        version = entry(description, "format", int)
    except (ValueError, KeyError, TypeError, RecursionError) as error:
        raise ElmanError(damaged) from error
    if version > kind.format:
        raise ElmanError(
            f"{path} is in format {version}, from a newer elman; this one reads up to format {kind.format}. "
            "Upgrade elman. If there is no newer one, this is a damaged file."
        )
    try:
        arrays = safetensors.numpy.load(data)
        stored = arrays.pop(_CHECKSUM).tobytes()
    except (safetensors.SafetensorError, KeyError, ValueError) as error:
        raise ElmanError(damaged) from error
    if version < 1 or stored != _checksum(text, arrays).tobytes():
        raise ElmanError(damaged)
    return description, arrays


def _contents(path: str | os.PathLike[str], kind: Kind) -> tuple[bytes, bytes]:
    """The header and the whole file. It is read, not mapped: cutting a mapped file kills its reader."""
    try:
        with open(path, "rb") as file:
            start = file.read(9)
            if len(start) < 9:
                raise ElmanError(
                    f"{path} is a damaged file, or no {kind.name}: it has only {len(start)} bytes."
                )
            length = int.from_bytes(start[:8], "little")
            # Enough to recognise one of ours even if its length is what was damaged.
            start += file.read(min(max(length, 64), _MAX_HEADER) if start[8:] == b"{" else 64)
            _check_kind(path, start, kind)
            return start[8 : 8 + length], start + file.read()
    except OSError as error:
        raise ElmanError(f"Cannot read the {kind.name} {path}: {error.strerror}.") from error


def _check_kind(path: str | os.PathLike[str], start: bytes, kind: Kind) -> None:
    keys = [key for key in (kind.key, *kind.mistaken) if f'"{key}":'.encode() in start]
    if start[8:9] != b"{" or not keys:
        raise ElmanError(f"{path} is not an elman {kind.name}, or is a damaged file. {kind.origin}")
    if keys[0] != kind.key:
        raise ElmanError(f"{path} is {kind.mistaken[keys[0]]}")


def _checksum(text: str, arrays: Arrays) -> np.ndarray:
    digest = hashlib.sha256(text.encode(errors="surrogatepass"))
    for name in sorted(arrays):
        array = arrays[name]
        digest.update(json.dumps([name, array.dtype.name, array.shape], separators=(",", ":")).encode())
        digest.update(array.reshape(-1).view(np.uint8).data)
    return np.frombuffer(digest.digest(), np.uint8)
