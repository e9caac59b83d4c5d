"""Compiled code on disk, so that a cell compiles once on each machine. ELMAN_CACHE names another folder."""

from __future__ import annotations

import hashlib
import os
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path

import llvmlite
from platformdirs import user_cache_path

from elman.atomic import replace_file
from elman.errors import ElmanError

_DIGEST = hashlib.sha256().digest_size


def cache_folder() -> Path:
    try:
        return Path(os.environ.get("ELMAN_CACHE") or user_cache_path("elman").expanduser())
    except RuntimeError:  # a user without a home, as in some containers, gets a folder that cannot be made
        return Path(os.devnull, "elman")


def cached(key: str, build: Callable[[], bytes]) -> bytes:
    """The bytes stored for `key`, built and stored first if they are absent or damaged."""
    name = hashlib.sha256(_compiler() + key.encode()).hexdigest()
    path = cache_folder() / f"{name}.o"
    with suppress(OSError):
        stored = path.read_bytes()
        # LLVM crashes on a cut object file, so nothing is loaded unchecked.
        if stored[:_DIGEST] == _checksum(name, stored[_DIGEST:]):
            return stored[_DIGEST:]
    code = build()
    with suppress(OSError):  # a cache that cannot be written costs only time
        store(path, _checksum(name, code) + code)
    return code


def store(path: Path, data: bytes) -> None:
    """Write a file under the cache folder, atomically, so that no reader sees part of it. May raise OSError."""
    cache_folder().mkdir(parents=True, exist_ok=True, mode=0o700)
    path.parent.mkdir(parents=True, exist_ok=True)
    try:
        replace_file(path, data, sync=False)
    except (
        ElmanError
    ) as error:  # a cache's failure is no mistake of the user's, so callers get the system's error
        raise error.__cause__ or OSError(str(error)) from None


def _checksum(name: str, code: bytes) -> bytes:
    return hashlib.sha256(name.encode() + code).digest()


@cache
def _compiler() -> bytes:
    """A digest of the code that generates kernels, so that no release or edit meets another's output."""
    package = Path(__file__).parent
    digest = hashlib.sha256(llvmlite.__version__.encode())
    for source in sorted(package.rglob("*.py")):
        digest.update(source.read_bytes())
    return digest.digest()
