"""The file that `elman stream --state` keeps: JSON, replaced whole."""

from __future__ import annotations

import json
from pathlib import Path

import numpy as np

from elman.atomic import replace_file
from elman.errors import ElmanError
from elman.runtime.json_values import entry
from elman.runtime.watching import Progress, Watcher

_FORMAT = "elman stream 1"
_OTHER = "Name another file with --state"


def save_progress(path: Path, progress: Progress) -> None:
    text = json.dumps({"format": _FORMAT, **progress._asdict()}, default=np.ndarray.tolist)
    replace_file(path, text.encode() + b"\n")


def resume_from(path: Path, watcher: Watcher) -> None:
    """Go on from the file, if there is one. An empty one, as mktemp makes, is a fresh start too."""
    if not path.is_file() or not (data := path.read_bytes()):
        return
    try:
        saved = json.loads(data)
        if saved["format"] != _FORMAT:
            raise ValueError(saved["format"])
        output = None if saved["output"] is None else np.array(entry(saved, "output", list), np.float32)
        progress = Progress(
            entry(saved, "steps", int),
            entry(saved, "state", dict),
            output,
            entry(saved, "header", str),
            entry(saved, "decimal_commas", bool),
        )
    except (ValueError, KeyError, TypeError, RecursionError, OverflowError) as error:
        raise ElmanError(f"{path} is not a state from `elman stream`, or is damaged. {_OTHER}.") from error
    try:
        watcher.resume(progress)
        if output is not None and output.shape != (watcher.width,):
            raise ElmanError(
                f"Expected a last output of {watcher.width} values, but got {list(output.shape)}."
            )
    except ElmanError as error:
        raise ElmanError(
            f"Cannot go on from {path}. {error} {_OTHER}, or delete this one to start afresh."
        ) from error
