"""Replaces a file all at once, so that a failed or interrupted write leaves the earlier one."""

from __future__ import annotations

import hashlib
import os
import re
import shutil
import stat
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from elman.errors import ElmanError

# How `runtime.container` starts a file: safetensors' header length, and then our one metadata key.
_CONTAINER = re.compile(rb'(?s).{8}\{"__metadata__":\{"elman(-checkpoint)?":')


def replace_file(
    path: str | os.PathLike[str], contents: bytes | Callable[[Path], object], *, sync: bool = True
) -> None:
    """Write a file in a temporary folder beside `path`, and rename it into place.

    A model is replaced only by a model, and a checkpoint only by a checkpoint.

    Args:
        path: The file to write. A symbolic link is followed, as an ordinary write would follow it.
        contents: The bytes, or a function that writes them at the path that it is given.
        sync: Wait until the bytes are on the disk. A cache that checks what it reads need not.
    """
    target = Path(os.path.realpath(path))
    # A folder, so that it also catches the temporary files of whatever library writes the contents.
    folder = scratch_path(target, f"{os.urandom(8).hex()}.tmp")
    draft = folder / "draft"
    try:
        replaces = target.exists()
        if replaces and not target.is_file():
            raise ElmanError(f"Cannot write {path}: it is a folder or a device. Give a file's name.")
        folder.mkdir()
        draft.touch(0o600 if replaces else 0o666, exist_ok=False)
        mode = (target if replaces else draft).stat().st_mode  # as an ordinary write would leave it
        if callable(contents):
            contents(draft)
        else:
            draft.write_bytes(contents)
        if (kind := saved_kind(target)) and kind != saved_kind(draft):
            raise ElmanError(f"That would overwrite the {kind} in {path}. Give another name.")
        if sync:
            with draft.open("r+b") as file:
                os.fsync(file.fileno())
        if draft.stat().st_mode != mode:
            draft.chmod(stat.S_IMODE(mode))
        draft.replace(target)
    except OSError as error:
        raise ElmanError(f"Cannot write {path}: {error.strerror}.") from error
    finally:
        shutil.rmtree(folder, ignore_errors=True)


def remove_drafts(path: Path) -> None:
    """Delete what killed writers of `path` left behind. Only call it where no other writer can be at work."""
    pattern = scratch_path(path, "*.tmp")
    for folder in pattern.parent.glob(pattern.name):
        shutil.rmtree(folder, ignore_errors=True)


def scratch_path(path: Path, ending: str) -> Path:
    """A hidden name beside `path` that is the same for all its spellings, and short however long its name is."""
    target = Path(os.path.realpath(path))
    digest = hashlib.sha256(os.fsencode(os.path.normcase(target.name))).hexdigest()
    return target.parent / f".elman-{digest[:16]}.{ending}"


def saved_kind(path: Path) -> str | None:
    """What a regular file holds, judged by its first bytes: "model", "checkpoint", or None for anything else."""
    with suppress(OSError), path.open("rb") as file:
        if found := _CONTAINER.match(file.read(64)):
            return "checkpoint" if found[1] else "model"
    return None
