"""What tells one run from another: a resumed run, and each process of a run, must be the same one."""

from __future__ import annotations

import hashlib
import io
import json
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from elman.compiler.trace import Cell
from elman.options import as_flag
from elman.training.ranks import ranks

Identity = dict[str, Any]
_READ = ("valid", "init")  # these are known by their contents, as the data is


def identify(task: str, data: Any, options: dict[str, Any], output: Path | None) -> Identity:
    """The threads may differ. The run's `output`, and its checkpoints, may lie in a folder of data."""
    given = {name: value for name, value in options.items() if value is not None and name != "threads"}
    contents = {"data": data} | {name: given.pop(name) for name in _READ if name in given}
    return {
        "task": task,
        "processes": ranks().count,
        "contents": {name: _digest(_sources(value, output)) for name, value in contents.items()},
        "options": json.loads(json.dumps({"encoding": "utf-8"} | given, default=_plain)),
    }


def differences(before: Identity, now: Identity) -> list[str]:
    """Each way in which the second run is not the first, in words."""
    found = [
        f"the {label} was {before[key]}, and is now {now[key]}"
        for key, label in (("task", "task"), ("processes", "number of processes"))
        if before[key] != now[key]
    ]
    for name in sorted(before["contents"] | now["contents"]):
        if before["contents"].get(name) != now["contents"].get(name):
            found.append("the data is other data" if name == "data" else f"--{name} is not the same")
    for name in sorted(before["options"] | now["options"]):
        old, new = (side["options"].get(name, "not given") for side in (before, now))
        if old != new:
            found.append(f"{as_flag(name)} was {old!s:.80}, and is now {new!s:.80}")
    return found


def _plain(value: Any) -> Any:
    if isinstance(value, Cell):
        return f"{value.name} ({value.digest})"
    return value.tolist() if isinstance(value, np.generic | np.ndarray) else str(value)


def _digest(parts: Iterator[bytes]) -> str:
    digest = hashlib.sha256()
    for part in parts:
        digest.update(len(part).to_bytes(8, "little") + part)
    return digest.hexdigest()


def _sources(data: Any, output: Path | None) -> Iterator[bytes]:
    """Only the data itself, or an item of its list, can be a path: a word such as "." deeper down is not."""
    for item in data if isinstance(data, list | tuple) else [data]:
        is_path = isinstance(item, str | os.PathLike) and os.path.exists(item)
        yield from _files(Path(item), output) if is_path else _parts(item)


def _parts(data: Any) -> Iterator[bytes]:
    """What can be read only once, such as a generator, is left for the task."""
    if isinstance(data, list | tuple):
        for item in data:
            yield from _parts(item)
    elif isinstance(data, str | int | float):
        yield repr(data).encode(errors="backslashreplace")
    elif isinstance(data, io.StringIO):
        yield data.getvalue().encode(errors="backslashreplace")
    elif isinstance(data, np.ndarray) and data.dtype != object:
        yield data.tobytes()
    elif isinstance(data, np.ndarray):
        yield from _parts(data.tolist())
    elif isinstance(data, dict):
        yield from _parts(list(data.items()))
    elif hasattr(data, "iloc"):
        from pandas.util import hash_pandas_object

        yield hash_pandas_object(data.astype(str) if _nested(data) else data).to_numpy().tobytes()


def _nested(frame: Any) -> bool:
    """Whether a DataFrame or Series may hold lists or arrays, which pandas cannot hash."""
    return any(kind == np.dtype(object) for kind in (frame.dtypes if frame.ndim == 2 else [frame.dtype]))


def _files(path: Path, output: Path | None) -> Iterator[bytes]:
    if path.is_dir():
        holds_output = output is not None and output.parent.resolve() == path.resolve()
        own = (output.name,) if output and holds_output else ()
        for inner in sorted(path.iterdir()):
            if not inner.name.startswith((".", *own)) and inner.suffix != ".elman":
                yield os.fsencode(inner.name)
                yield from () if inner.is_symlink() and inner.is_dir() else _files(inner, output)
    elif path.is_file() and os.access(path, os.R_OK):
        with path.open("rb") as file:
            yield hashlib.file_digest(file, "sha256").digest()
