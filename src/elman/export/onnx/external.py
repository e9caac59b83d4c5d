"""Weights that an ONNX file keeps in other files. Its word alone must not open the user's own."""

from __future__ import annotations

import math
import os
import re
from collections import defaultdict
from pathlib import Path

import onnx
from onnx import TensorProto, helper
from onnx.external_data_helper import load_external_data_for_tensor

from elman.errors import ElmanError

_NAMED_AS_WEIGHTS = re.compile(r"[._](data|weights?|bin)$", re.IGNORECASE)
_UNREADABLE = OSError, KeyError, ValueError, OverflowError, MemoryError, onnx.checker.ValidationError


def load_external(tensors: list[TensorProto], folder: Path, room: int) -> None:
    """Puts each tensor's data inside it, if all of that takes no more than `room` bytes."""
    files = defaultdict(list)
    for tensor in tensors:
        if tensor.data_location == TensorProto.EXTERNAL:
            entries = {entry.key: entry.value for entry in tensor.external_data}
            files[entries.get("location", "")].append(tensor)
    for location, held in files.items():
        where = f"Its weights are in {location!r:.200}"
        try:
            if fault := _fault(Path(os.path.realpath(folder)), location, held, room):
                raise ElmanError(f"{where}, which {fault}.")
            for tensor in held:
                load_external_data_for_tensor(tensor, os.fspath(folder))
                tensor.data_location = TensorProto.DEFAULT
                del tensor.external_data[:]
                if (room := room - len(tensor.raw_data)) < 0:
                    raise ElmanError("With its weights it is larger than 2 GiB.")
        except ElmanError:
            raise
        except _UNREADABLE as error:
            raise ElmanError(f"{where}, which cannot be read ({str(error)!r:.300}).") from error


def _fault(folder: Path, location: str, tensors: list[TensorProto], room: int) -> str | None:
    file = Path(os.path.realpath(folder / location))
    if not file.is_relative_to(folder):
        return "is outside the model's folder and so is not read"
    if any(part.startswith(".") for part in file.relative_to(folder).parts):
        return "is hidden and so is not read"
    if not file.is_file():
        return "is missing. Copy it to the model's folder"
    size = file.stat().st_size
    if size > room:
        return "makes it larger than 2 GiB"
    wanted = sum(
        math.prod(one.dims) * helper.tensor_dtype_to_np_dtype(one.data_type).itemsize for one in tensors
    )
    if size != wanted and not _NAMED_AS_WEIGHTS.search(file.name):
        return (
            "is neither named as weights are (.data, .bin) nor of their size, and so is not read. "
            "If you trust the model, put them inside it: onnx.save(onnx.load(path), path)"
        )
    return None
