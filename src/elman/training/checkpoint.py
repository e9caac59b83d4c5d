"""Checkpoints: what one holds, which run it belongs to, and its file. See docs/file-format.md.

A checkpoint holds no training data. It knows the data by a digest, and its place in the data by the step.
"""

from __future__ import annotations

import glob
import hashlib
import io
import json
import logging
import os
import re
from collections.abc import Iterator
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any

import numpy as np

from elman.atomic import remove_drafts
from elman.compiler.trace import Cell
from elman.errors import ElmanError
from elman.options import as_flag
from elman.outputs import unused_name
from elman.runtime import container
from elman.runtime.json_values import entry, typed
from elman.runtime.serialize import Arrays
from elman.training.options import Options
from elman.training.ranks import ranks

Identity = dict[str, Any]  # what tells one run from another

log = logging.getLogger("elman")
_KIND = container.Kind(
    "checkpoint", "elman-checkpoint", container.FORMAT, "Leave out --resume to start again."
)
_NUMBERS = {
    "measured": dict[str, list[float]],
    "curve": list[dict[str, float]],
    "seconds": float,
    "run": dict[str, float | None],
}
_BY_CONTENTS = ("valid", "init", "embeddings")  # these options are known by a digest, as the data is
_OUR_FILES = re.compile(r"\.elman(\.checkpoint.*)?$")


@dataclass
class Checkpoint:
    """A run so far. It trains in stages: any folds, and then the model itself."""

    identity: Identity
    measured: dict[str, list[float]] = field(default_factory=dict)  # for each stage; see `training.measured`
    folds: list[dict[str, Any]] = field(default_factory=list)  # the scores of those that are finished
    curve: list[dict[str, Any]] = field(default_factory=list)
    seconds: float = 0.0  # of training, in all stages
    run: dict[str, Any] = field(default_factory=dict)  # the current stage's `Counters`,
    arrays: Arrays = field(default_factory=dict)  # and its tensors
    before_refit: dict[str, Any] = field(default_factory=dict)  # the model's outcome, once a refit has begun
    began_in_format: int = container.FORMAT


class CheckpointFile:
    """One run's checkpoint: MODEL.checkpoint, or MODEL.checkpoint-2 and so on where other runs have left theirs."""

    def __init__(self, model: Path, path: Path | None = None) -> None:
        """`path` is the file that the run resumed from. Hold the model's lock: this clears killed runs' drafts."""
        others = checkpoints_of(model)
        self.path = path or unused_name(model, _numbered)
        for one in {*others, unused_name(model, _numbered)}:
            remove_drafts(one)
        self._unfinished = None if path else next(iter(others), None)

    def write(self, checkpoint: Checkpoint) -> None:
        description = {name: value for name, value in vars(checkpoint).items() if name != "arrays"}
        container.write(self.path, _KIND, description, checkpoint.arrays)
        if self._unfinished:
            log.warning(
                f"An unfinished run left {self._unfinished}, and --resume was not given. That file is kept: "
                f"to continue its run, repeat that command with --resume. This run uses {self.path.name}."
            )
            self._unfinished = None

    def remove(self) -> None:
        self.path.unlink(missing_ok=True)


def checkpoints_of(model: Path) -> list[Path]:
    """Of all the unfinished runs that had this output."""
    return sorted(model.parent.glob(glob.escape(model.name) + ".checkpoint*"))


def _numbered(model: Path, number: int) -> Path:
    return model.with_name(f"{model.name}.checkpoint{'' if number == 1 else f'-{number}'}")


def read_checkpoint(path: Path, identity: Identity, options: Options) -> Checkpoint:
    """Refuses a checkpoint that is damaged, or that is another run's."""
    description, arrays = container.read(path, _KIND)
    try:
        for name, kind in _NUMBERS.items():
            typed(description[name], kind)  # only a check: its result has floats for whole numbers
        entry(description, "folds", list)
        began = 1 if description["format"] == 1 else entry(description, "began_in_format", int)
        given = description["identity"]["options"]
        if description["format"] == 1 and isinstance(options.cell, Cell):
            # That release digested a cell in another way, so its name and its weights' shapes must do.
            given["cell"] = re.sub(r"\(\w+\)$", f"({options.cell.digest})", given.get("cell", ""))
        changed = differences(description["identity"], identity, options)
        refit = description.get("before_refit") or {}
        if refit and not (refit["outcome"]["ended"] == "finished" and refit["validated"]["figures"]):
            raise KeyError("before_refit")
    except (ElmanError, KeyError, TypeError, AttributeError) as error:
        raise ElmanError(f"{path} is not a usable checkpoint. {_KIND.origin}") from error
    if changed:
        raise ElmanError(
            f"{path} is from another run: {'; '.join(changed)}. "
            "Repeat that run's command with --resume, or leave out --resume to start again."
        )
    saved = {name: description[name] for name in ("folds", *_NUMBERS)}
    return Checkpoint(identity, **saved, arrays=arrays, before_refit=refit, began_in_format=began)


def identify(task: str, data: Any, keywords: dict[str, Any], output: Path | None) -> Identity:
    """What a resumed run, and every rank of a run, must share. The number of threads may differ.

    `keywords` are the options as given. The run's `output`, and its checkpoints, may lie in a folder of data.
    """
    given = {name: value for name, value in keywords.items() if value is not None and name != "threads"}
    contents = {"data": data} | {name: given.pop(name) for name in _BY_CONTENTS if name in given}
    return {
        "task": task,
        "processes": ranks().count,
        "contents": {name: _digest(_sources(value, output)) for name, value in contents.items()},
        "options": _comparable({"encoding": "utf-8"} | given),
    }


def differences(before: Identity, now: Identity, options: Options) -> list[str]:
    """Each way in which the second run is not the first, in words. An option that is left out has its default."""
    found = [
        f"the {label} was {before[key]}, and is now {now[key]}"
        for key, label in (("task", "task"), ("processes", "number of processes"))
        if before[key] != now[key]
    ]
    for name in sorted(before["contents"] | now["contents"]):
        if before["contents"].get(name) != now["contents"].get(name):
            found.append("the data is other data" if name == "data" else f"--{name} is not the same")
    defaults = {one.name: one.default for one in fields(options) if one.default not in (None, ())}
    old_options, new_options = (_comparable(defaults | one["options"]) for one in (before, now))
    for name in sorted(old_options | new_options):
        old, new = (one.get(name, "not given") for one in (old_options, new_options))
        if old != new:
            found.append(f"{as_flag(name)} was {old!s:.80}, and is now {new!s:.80}")
    return found


def _comparable(options: dict[str, Any]) -> dict[str, Any]:
    """As JSON, and without the folders above an image encoder, which the caption task knows by its contents."""
    plain = json.loads(json.dumps(options, default=_plain))
    return plain | {name: Path(plain[name]).name for name in plain.keys() & {"encoder"}}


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
        yield from _file_digests(Path(item), output) if is_path else _parts(item)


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
    elif hasattr(data, "bundle"):  # a model to fine-tune
        yield data.bundle.network.fingerprint.encode()
    elif hasattr(data, "iloc"):
        from pandas.util import hash_pandas_object

        yield hash_pandas_object(data.astype(str) if _nested(data) else data).to_numpy().tobytes()


def _nested(frame: Any) -> bool:
    """Whether a DataFrame or Series may hold lists or arrays, which pandas cannot hash."""
    return any(kind == np.dtype(object) for kind in (frame.dtypes if frame.ndim == 2 else [frame.dtype]))


def _file_digests(path: Path, output: Path | None) -> Iterator[bytes]:
    if path.is_dir():
        holds_output = output is not None and output.parent.resolve() == path.resolve()
        own = (output.name,) if output and holds_output else ()
        for inner in sorted(path.iterdir()):
            if not inner.name.startswith((".", *own)) and not _OUR_FILES.search(inner.name):
                yield os.fsencode(inner.name)
                yield from () if inner.is_symlink() and inner.is_dir() else _file_digests(inner, output)
    elif path.is_file() and os.access(path, os.R_OK):
        with path.open("rb") as file:
            yield hashlib.file_digest(file, "sha256").digest()
