"""Finds an image encoder's files, in a folder or on the Hugging Face hub, and fingerprints them."""

from __future__ import annotations

import hashlib
import json
import logging
import os
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from elman.compiler.cache import cache_folder, store
from elman.errors import ElmanError

log = logging.getLogger("elman")
DEFAULT_ENCODER = "microsoft/resnet-50"
HUB = "hf://"  # `owner/name` alone could be a mistyped folder, so only this asks for a download
_CONFIG = "config.json"
_PROCESSOR_CONFIGS = ("preprocessor_config.json", "processor_config.json")
_WEIGHTS = ("model.safetensors", "model-*.safetensors")  # no pickles, which can run code
_INDEX = "model.safetensors.index.json"
_HUB_NAME = re.compile(r"(\w[\w.-]*/)?\w[\w.-]*", re.ASCII)
_COMMIT = re.compile(r"[0-9a-f]{40}")
_MAX_SIZE = 2048


@dataclass(frozen=True)
class EncoderRecord:
    """What a model file says of its encoder. Of one in a folder, that is only the fingerprint."""

    fingerprint: str  # of the weights and settings
    name: str = ""  # on the hub
    revision: str = ""  # the hub's commit
    own_processor: bool = False  # models of format 1 applied only its image_mean and image_std


@dataclass(frozen=True)
class EncoderFiles:
    record: EncoderRecord
    folder: Path
    size: int  # of the square that it sees, in pixels
    processor: dict[str, Any]  # the image processor's settings

    @property
    def name(self) -> str:
        """For messages."""
        return self.record.name or str(self.folder)


def find_encoder(given: str | os.PathLike[str]) -> EncoderFiles:
    """The encoder that the user names: a folder, `hf://OWNER/NAME[@REVISION]`, or a hub name already at hand."""
    if os.path.isdir(given):
        files = _read(Path(os.path.abspath(given)))
        with suppress(OSError):  # then the user has to name it again
            store(_folders(files.record.fingerprint) / _digest(str(files.folder)), os.fsencode(files.folder))
        return files
    name, _, revision = os.fspath(given).removeprefix(HUB).partition("@")
    download = os.fspath(given).startswith(HUB) or name == DEFAULT_ENCODER
    if _HUB_NAME.fullmatch(name) and (cached := _from_hub(name, revision, download)):
        return cached
    raise ElmanError(
        f"--encoder: there is no folder {os.fspath(given)!r:.200}. "
        f"To download a model from the Hugging Face hub, write {HUB}OWNER/NAME."
    )


def find_recorded_encoder(
    record: EncoderRecord, given: str | os.PathLike[str] | None = None, folder: str | None = None
) -> EncoderFiles:
    """The encoder that a model was trained with: where the user says, or else where it is known to be.

    A model may be a stranger's, so its word alone downloads only the default, and its `folder` is opened only
    if the user has named that before.
    """
    from_hub = _HUB_NAME.fullmatch(record.name)
    revision = record.revision if _COMMIT.fullmatch(record.revision) else ""
    if given is None:
        found = _known_copies(record, revision, folder)
    elif from_hub and revision and given in (record.name, HUB + record.name) and not os.path.isdir(given):
        found = iter([find_encoder(f"{given}@{revision}")])
    else:
        found = iter([find_encoder(given)])
    name = f"{record.name!r:.200} " if record.name else ""
    wanted, files = f"the image encoder {name}with the fingerprint {record.fingerprint[:12]}", None
    for files in found:
        if files.record.fingerprint == record.fingerprint:
            return replace(files, record=record)
    if files:
        raise ElmanError(
            f"This model was trained with {wanted}, but {files.name} has other weights or settings "
            f"({files.record.fingerprint[:12]}). Give --encoder a copy of the original, or train again."
        )
    raise ElmanError(
        f"This model needs {wanted}, which has not been used on this machine, or is gone. "
        f"Give --encoder its folder{f', or {HUB}{record.name:.200} to download it' if from_hub else ''}."
    )


def _known_copies(record: EncoderRecord, revision: str, folder: str | None) -> Iterator[EncoderFiles]:
    """Local ones first."""
    named = []
    with suppress(OSError):
        named = [os.fsdecode(entry.read_bytes()) for entry in sorted(_folders(record.fingerprint).iterdir())]
    if folder and os.path.exists(cache_folder() / "encoders" / _digest(folder)):  # as format 1 noted it
        named.append(folder)
    for path in named:
        with suppress(ElmanError):
            yield _read(Path(path))
    if _HUB_NAME.fullmatch(record.name):
        yield from filter(None, [_from_hub(record.name, revision, download=record.name == DEFAULT_ENCODER)])


def _folders(fingerprint: str) -> Path:
    """Holds a file for each folder with this encoder that the user has named. The file holds its path."""
    return cache_folder() / "encoders" / _digest(fingerprint)


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode(errors="surrogatepass")).hexdigest()


def _from_hub(name: str, revision: str, download: bool) -> EncoderFiles | None:
    """From the hub's local cache, with no request. Only if it is not there, and `download` is set, from the hub."""
    try:
        from huggingface_hub import snapshot_download
    except ImportError:
        raise ElmanError("An image encoder needs transformers. Run: pip install 'elman[vision]'") from None

    def snapshot(local: bool) -> Path:
        wanted = [_CONFIG, *_PROCESSOR_CONFIGS, *_WEIGHTS, _INDEX]
        found = snapshot_download(
            name, revision=revision or None, allow_patterns=wanted, local_files_only=local
        )
        return Path(str(found))

    with suppress(OSError, ValueError):
        if not _lacking(folder := snapshot(local=True)):
            return _read(folder, name)
    if not download:
        return None
    log.warning(f"Downloading the image encoder {name}, once.")
    try:
        folder = snapshot(local=False)
    except Exception as error:  # the hub's errors and its HTTP client's share no base class
        reason = str(error.__cause__ or error).strip().partition("\n")[0] or type(error).__name__
        command = f"hf download {name}{f' --revision {revision}' if revision else ''} --local-dir encoder"
        raise ElmanError(
            f"The encoder {name} could not be downloaded: {reason}\nCheck the name. Without a network, run "
            f"`{command}` on a machine that has one, copy that folder here, and pass --encoder encoder."
        ) from error
    return _read(folder, name)


def _lacking(folder: Path) -> list[str]:
    return [names[0] for names in ((_CONFIG,), _PROCESSOR_CONFIGS, _WEIGHTS) if not _files(folder, names)]


def _files(folder: Path, patterns: tuple[str, ...]) -> list[Path]:
    return [path for pattern in patterns for path in sorted(folder.glob(pattern)) if path.is_file()]


def _read(folder: Path, hub_name: str = "") -> EncoderFiles:
    if lacking := _lacking(folder):
        raise ElmanError(
            f"The encoder {hub_name or folder} has no {' or '.join(lacking)}. It must be a transformers vision "
            "model with safetensors weights: save the model and its image processor with save_pretrained."
        )
    processor_config = _files(folder, _PROCESSOR_CONFIGS)[0]
    try:
        digest = hashlib.sha256()
        for path in [folder / _CONFIG, processor_config, *_files(folder, _WEIGHTS)]:
            with path.open("rb") as file:
                digest.update(hashlib.file_digest(file, "sha256").digest())
        settings = json.loads(processor_config.read_bytes())
        settings = settings.get("image_processor", settings)
        size = (settings.get("do_center_crop") and settings.get("crop_size")) or settings["size"]
        size = int(size.get("height") or size["shortest_edge"] if isinstance(size, dict) else size)
        if not 1 <= size <= _MAX_SIZE:
            raise ValueError(f"size {size}")
    except OSError as error:
        raise ElmanError(f"Cannot read the encoder {hub_name or folder}: {error.strerror}.") from error
    except (ValueError, KeyError, TypeError, AttributeError, OverflowError) as error:
        raise ElmanError(
            f"{processor_config} must give a size up to {_MAX_SIZE} ({type(error).__name__}: {error})."
        ) from error
    revision = folder.name if hub_name else ""  # the hub's cache names a snapshot after its commit
    return EncoderFiles(EncoderRecord(digest.hexdigest(), hub_name, revision, True), folder, size, settings)
