"""Replaces a file all at once, so that a failed or interrupted write leaves the earlier one."""

from __future__ import annotations

import os
import stat
from contextlib import suppress
from pathlib import Path

from elman.errors import ElmanError


def replace_file(path: str | os.PathLike[str], data: bytes) -> None:
    target = Path(os.path.realpath(path))  # through a link, as an ordinary write goes
    draft = target.parent / f".elman-{os.urandom(8).hex()}.tmp"
    try:
        if target.exists() and not target.is_file():
            raise ElmanError(f"Cannot write {path}: it is a folder or a device. Give a file's name.")
        with draft.open("xb") as file:  # not tempfile's, which only their owner may read
            if target.exists():
                draft.chmod(stat.S_IMODE(target.stat().st_mode))
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(target)
    except OSError as error:
        raise ElmanError(f"Cannot write {path}: {error.strerror}.") from error
    finally:
        with suppress(OSError):
            draft.unlink()
