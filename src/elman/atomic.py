"""Replaces a file all at once, so that a failed or interrupted write leaves the earlier one."""

from __future__ import annotations

import os
import stat
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from elman.errors import ElmanError


def replace_file(path: str | os.PathLike[str], contents: bytes | Callable[[Path], None]) -> None:
    """`contents` are the bytes, or a function that writes them at the path that it is given."""
    target = Path(os.path.realpath(path))  # through a link, as an ordinary write goes
    draft = target.parent / f".elman-{os.urandom(8).hex()}.tmp"
    try:
        replaces = target.exists()
        if replaces and not target.is_file():
            raise ElmanError(f"Cannot write {path}: it is a folder or a device. Give a file's name.")
        draft.touch(0o600 if replaces else 0o666, exist_ok=False)
        mode = (target if replaces else draft).stat().st_mode  # as an ordinary write would leave it
        if callable(contents):
            contents(draft)
        else:
            draft.write_bytes(contents)
        with draft.open("r+b") as file:
            os.fsync(file.fileno())
        if draft.stat().st_mode != mode:
            draft.chmod(stat.S_IMODE(mode))
        draft.replace(target)
    except OSError as error:
        raise ElmanError(f"Cannot write {path}: {error.strerror}.") from error
    finally:
        with suppress(OSError):
            draft.unlink()
