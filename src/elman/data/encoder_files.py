"""Finds a picture encoder's files, in a folder or on the Hugging Face hub, and fingerprints them."""

from __future__ import annotations

import hashlib
import json
import logging
import os
import re
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from elman.compiler.cache import cache_folder
from elman.errors import ElmanError

log = logging.getLogger("elman")
DEFAULT_ENCODER = "microsoft/resnet-50"
_SETTINGS = ("config.json", "preprocessor_config.json")
_WEIGHTS = ("model.safetensors", "model-*.safetensors")  # no pickles, which can run code
_INDEX = "model.safetensors.index.json"
_HUB_NAME = re.compile(r"(\w[\w.-]*/)?\w[\w.-]*", re.ASCII)
_LARGEST_SIDE = 2048


@dataclass(frozen=True)
class EncoderFiles:
    name: str  # on the hub, or the folder's absolute path
    folder: Path
    fingerprint: str  # of the weights and settings
    side: int  # of the square that it sees, in pixels
    mean: list[float]  # of red, green and blue
    std: list[float]


def find_encoder(name: str | os.PathLike[str]) -> EncoderFiles:
    """The encoder that the user names. One from the hub is downloaded once, and then needs no network."""
    name = os.fspath(name)
    if os.path.isdir(name):
        files = _read(os.path.abspath(name), Path(name))
        with suppress(OSError):  # then the user has to name it again
            cache_folder().mkdir(parents=True, exist_ok=True, mode=0o700)
            _mark(files.name).parent.mkdir(exist_ok=True)
            _mark(files.name).touch()
        return files
    if not _HUB_NAME.fullmatch(name):
        raise ElmanError(
            f"--encoder takes a folder, or a hub name such as {DEFAULT_ENCODER}, but {name!r:.200} is neither."
        )
    return _read(name, _downloaded(name) or _download(name))


def find_recorded_encoder(name: str, fingerprint: str, given: str | os.PathLike[str] | None) -> EncoderFiles:
    """The encoder that a model was trained with: where the user says, or else where the model does.

    A model may be a stranger's, so its word alone downloads only the default, and opens only a folder that the
    user has named before.
    """
    if given is not None or name == DEFAULT_ENCODER:
        files = find_encoder(name if given is None else given)
    elif _HUB_NAME.fullmatch(name) and (folder := _downloaded(name)):
        files = _read(name, folder)
    elif os.path.exists(_mark(name)) and os.path.isdir(name):
        files = _read(name, Path(name))
    else:
        raise ElmanError(
            f"This model needs the picture encoder {name!r:.200}, which has not been used on this machine, or is gone. "
            "Give --encoder its folder, or its hub name to have it downloaded."
        )
    if files.fingerprint != fingerprint:
        raise ElmanError(
            f"This model was trained with the encoder {name!r:.200} (fingerprint {fingerprint[:12]}), but "
            f"{files.name} has other weights or settings ({files.fingerprint[:12]}). "
            "Give --encoder a copy of the original, or train again."
        )
    return files


def _mark(folder: str) -> Path:
    """An empty file that says that the user has given this folder to --encoder."""
    return cache_folder() / "encoders" / hashlib.sha256(folder.encode(errors="surrogatepass")).hexdigest()


def _snapshot(name: str, download: bool) -> Path:
    try:
        from huggingface_hub import snapshot_download
    except ImportError:
        raise ElmanError("A picture encoder needs transformers. Run: pip install 'elman[vision]'") from None
    wanted = [*_SETTINGS, *_WEIGHTS, _INDEX]
    return Path(str(snapshot_download(name, allow_patterns=wanted, local_files_only=not download)))


def _downloaded(name: str) -> Path | None:
    with suppress(OSError, ValueError):
        folder = _snapshot(name, download=False)
        return None if _lacking(folder) else folder
    return None


def _download(name: str) -> Path:
    log.warning(f"Downloading the picture encoder {name}, once.")
    try:
        return _snapshot(name, download=True)
    except ElmanError:
        raise
    except Exception as error:  # the hub's errors and its HTTP client's share no base class
        reason = str(error.__cause__ or error).strip().partition("\n")[0] or type(error).__name__
        raise ElmanError(
            f"The encoder {name} is not a folder here, and could not be downloaded: {reason}\n"
            f"Check the name. Without a network, run `hf download {name} --local-dir encoder` on a machine "
            "that has one, copy that folder here, and pass --encoder encoder."
        ) from error


def _lacking(folder: Path) -> list[str]:
    weights = [] if _files(folder, _WEIGHTS) else [_WEIGHTS[0]]
    return [name for name in _SETTINGS if not (folder / name).is_file()] + weights


def _files(folder: Path, patterns: tuple[str, ...]) -> list[Path]:
    return [path for pattern in patterns for path in sorted(folder.glob(pattern)) if path.is_file()]


def _read(name: str, folder: Path) -> EncoderFiles:
    if lacking := _lacking(folder):
        raise ElmanError(
            f"The encoder {name} has no {' or '.join(lacking)}. It must be a transformers model for pictures, "
            "with safetensors weights: save the model and its image processor with save_pretrained."
        )
    try:
        digest = hashlib.sha256()
        for path in _files(folder, _SETTINGS + _WEIGHTS):
            with path.open("rb") as file:
                digest.update(hashlib.file_digest(file, "sha256").digest())
        settings = json.loads((folder / _SETTINGS[1]).read_bytes())
        size = (settings.get("do_center_crop") and settings.get("crop_size")) or settings["size"]
        side = int(size.get("height") or size["shortest_edge"] if isinstance(size, dict) else size)
        scaled = settings.get("do_normalize", True)
        mean, std = (settings["image_mean"], settings["image_std"]) if scaled else (0, 1)
        mean, std = (np.broadcast_to(np.array(values, float), 3).tolist() for values in (mean, std))
        if not (1 <= side <= _LARGEST_SIDE and min(std) > 0):
            raise ValueError(f"size {side}, image_std {std}")
    except OSError as error:
        raise ElmanError(f"Cannot read the encoder {name}: {error.strerror}.") from error
    except (ValueError, KeyError, TypeError, AttributeError, OverflowError) as error:
        raise ElmanError(
            f"{folder / _SETTINGS[1]} must give a size up to {_LARGEST_SIDE}, an image_mean and an image_std "
            f"({type(error).__name__}: {error})."
        ) from error
    return EncoderFiles(name, folder, digest.hexdigest(), side, mean, std)
