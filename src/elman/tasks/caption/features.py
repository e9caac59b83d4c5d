"""Images' features: computed once, kept on disk, and read a batch at a time."""

from __future__ import annotations

import hashlib
import logging
import os
import time
import zlib
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import torch

from elman.compiler.cache import cache_folder, store
from elman.data.captions import ListedImage
from elman.data.encoder_files import EncoderFiles, EncoderRecord
from elman.data.images import square_pixels
from elman.data.ragged import Places
from elman.errors import ElmanError
from elman.models.image_encoder import REGIONS, ImageEncoder
from elman.training.ranks import ranks

log = logging.getLogger("elman")
_NAMED = 10  # images that cannot be read


def content_key(path: Path) -> str:
    if not os.path.isfile(path):
        raise ElmanError(f"There is no image at {path}.")
    try:
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()[:32]
    except OSError as error:
        raise ElmanError(f"Cannot read the image {path}: {error.strerror}.") from error


class FeatureCache:
    """One small file for each image's content, in a folder for each encoder.

    A file appears by a rename and carries a checksum, so a run may be killed, and two may share the cache.
    """

    def __init__(self, encoder: EncoderRecord, regions: int) -> None:
        version = 2 if encoder.own_processor else 1  # of how an image becomes features
        self.folder = cache_folder() / "pictures" / f"{encoder.fingerprint[:32]}-{regions}-{version}"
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


class Features:
    """One encoder's features, by a key of each image's content.

    keys = features.add(images, max_unreadable=0)
    grids = features[keys]  # [B, regions, D] float16
    """

    def __init__(self, files: EncoderFiles, device: torch.device) -> None:
        self.files, self.device = files, device
        self._cache = FeatureCache(files.record, REGIONS)
        # What the cache would not take. A full or read-only disk then costs memory, and not the run.
        self._unsaved: dict[str, np.ndarray] = {}

    def add(self, images: Sequence[ListedImage], max_unreadable: int) -> list[str | None]:
        """Each image's key, which is of its content, or None for up to `max_unreadable` that cannot be read."""
        keys: dict[Path, str] = {}
        unreadable = _Unreadable(max_unreadable, len(images))
        for image in images:
            try:
                keys[image.path] = content_key(image.path)
            except ElmanError as error:
                unreadable.add(error)
        absent: dict[str, list[Path]] = {}
        for path, key in keys.items():
            if self._get(key) is None:
                absent.setdefault(key, []).append(path)
        unread = self._compute(absent, unreadable) if absent else set()
        unreadable.report()
        usable = {path: key for path, key in keys.items() if key not in unread}
        return [usable.get(image.path) for image in images]

    def __getitem__(self, keys: Sequence[str]) -> torch.Tensor:
        grids = [grid for key in keys if (grid := self._get(key)) is not None]
        if len(grids) < len(keys):
            raise ElmanError(f"Features were removed from {self._cache.folder} while in use. Run this again.")
        return torch.from_numpy(np.stack(grids))

    def _get(self, key: str) -> np.ndarray | None:
        return self._unsaved[key] if key in self._unsaved else self._cache.get(key)

    def _compute(self, paths: dict[str, list[Path]], unreadable: _Unreadable) -> set[str]:
        """Returns the keys of those that could not be read."""
        encoder, todo, unread = ImageEncoder(self.files, self.device), list(paths), set()
        progress = _Progress(len(todo), self._cache.folder)
        # Each process starts somewhere else, and passes over what another has done meanwhile.
        first = len(todo) * ranks().rank // ranks().count
        todo = todo[first:] + todo[:first]
        size = 4 if self.device.type == "cpu" else 64  # on a CPU, larger batches only fall out of its cache
        for start in range(0, len(todo), size):
            pixels = {}
            for key in todo[start : start + size]:
                for path in paths[key]:  # each copy of a damaged file is named
                    try:
                        if key not in pixels and self._get(key) is None:
                            pixels[key] = square_pixels(path, self.files.size, encoder.resample)
                    except ElmanError as error:
                        unreadable.add(error)
                        unread.add(key)
            if not pixels:
                continue
            for key, grid in zip(pixels, encoder(np.stack(list(pixels.values()))), strict=True):
                self._put(key, grid)
            progress.show(start + size)
        return unread

    def _put(self, key: str, grid: np.ndarray) -> None:
        try:
            self._cache.put(key, grid)
        except OSError as error:
            if not self._unsaved:
                log.warning(
                    f"Cannot write features to {self._cache.folder}: {error.strerror}. They are held in memory, "
                    "and the next run computes them again. ELMAN_CACHE names another folder."
                )
            self._unsaved[key] = grid


@dataclass(frozen=True, eq=False)
class Grids:
    """Images as a decoder's inputs."""

    features: Features
    keys: list[str]

    @property
    def lengths(self) -> Places:
        return np.full(len(self.keys), REGIONS)

    def take(self, rows: Places) -> Grids:
        return replace(self, keys=[self.keys[row] for row in rows])

    def grids(self) -> torch.Tensor:
        return self.features[self.keys]

    def means(self) -> np.ndarray:
        """[images, D], over the regions."""
        return np.stack([self.features[[key]][0].float().mean(0).numpy() for key in self.keys])


class _Unreadable:
    """Images that cannot be read. Large sets always have a few, and those must not end an hour's work."""

    def __init__(self, allowed: int, count: int) -> None:
        self._allowed, self._count = allowed, count
        self._reasons: list[str] = []

    def add(self, error: ElmanError) -> None:
        self._reasons.append(str(error))
        if len(self._reasons) > self._allowed:
            raise error if len(self._reasons) == 1 else ElmanError(self._describe("Stopped, since"))

    def report(self) -> None:
        if self._reasons:
            log.warning(self._describe("Going on, though"))

    def _describe(self, opening: str) -> str:
        lines = [f"{opening} {len(self._reasons):,} of {self._count:,} images could not be read:"]
        lines += self._reasons[:_NAMED]
        if len(self._reasons) > _NAMED:
            lines.append(f"... and {len(self._reasons) - _NAMED:,} more.")
        return "\n  ".join(lines)


class _Progress:
    """Says how far the features have got, if they take long enough for anyone to wonder."""

    def __init__(self, count: int, folder: Path) -> None:
        self._count, self._folder = count, folder
        self._began = time.monotonic()
        self._shown = 0.0

    def show(self, done: int) -> None:
        seconds = time.monotonic() - self._began
        if done >= self._count or seconds < self._shown + (30 if self._shown else 5):
            return
        if not self._shown:
            log.warning(f"Computing features, once, into {self._folder}. If stopped, it goes on from there.")
        left = round(seconds * (self._count - done) / done)
        log.warning(f"{done:,} of {self._count:,} images  {left // 60}:{left % 60:02} left")
        self._shown = seconds
