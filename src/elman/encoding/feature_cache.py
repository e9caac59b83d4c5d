"""Pictures' features on disk: one small file for each picture's content, in a folder for each encoder.

A file appears by a rename and carries a checksum, so a run may be killed, and two may share the cache.
"""

from __future__ import annotations

import hashlib
import os
import zlib
from contextlib import suppress
from pathlib import Path

import numpy as np

from elman.errors import ElmanError
from elman.kernels.cache import cache_folder, store

_VERSION = 1  # of how a picture becomes features


def content_key(path: Path) -> str:
    if not os.path.isfile(path):
        raise ElmanError(f"There is no picture at {path}.")
    try:
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()[:32]
    except OSError as error:
        raise ElmanError(f"Cannot read the picture {path}: {error.strerror}.") from error


class FeatureCache:
    def __init__(self, fingerprint: str, regions: int) -> None:
        self.folder = cache_folder() / "pictures" / f"{fingerprint[:32]}-{regions}-{_VERSION}"
        self._regions = regions

    def get(self, key: str) -> np.ndarray | None:
        """[regions, D] float16, or nothing if the file is absent or damaged."""
        with suppress(OSError):
            stored = memoryview(self._path(key).read_bytes())
            if stored[:4] == _checksum(key, stored[4:]):
                return np.frombuffer(stored[4:], "<f2").reshape(self._regions, -1)
        return None

    def put(self, key: str, features: np.ndarray) -> None:
        """Raises OSError if the cache cannot be written."""
        data = features.astype("<f2").tobytes()
        store(self._path(key), _checksum(key, data) + data)

    def _path(self, key: str) -> Path:
        return self.folder / key[:2] / f"{key[2:]}.f16"


def _checksum(key: str, data: bytes | memoryview) -> bytes:
    return zlib.crc32(data, zlib.crc32(key.encode())).to_bytes(4, "little")
