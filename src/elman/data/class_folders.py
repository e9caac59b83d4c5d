"""A folder whose entries are named after classes."""

from __future__ import annotations

import codecs
import logging
from pathlib import Path

from elman.data.sources import files_under
from elman.data.table import list_columns
from elman.errors import ElmanError

log = logging.getLogger("elman")
_PARTS = {"train", "test", "val", "valid", "validation", "dev"}
_NOTICES = ("LICENSE", "LICENCE", "COPYING")


def class_files(folder: Path) -> tuple[list[tuple[Path, str]], bool]:
    """Each file with its class, and whether the classes are subfolders rather than files."""
    entries = [path for path in sorted(folder.iterdir()) if not path.name.startswith(".")]
    skipped = [path for path in entries if _is_about(path)]
    entries = [path for path in entries if path not in skipped]
    folders = [path for path in entries if path.is_dir()]
    if folders:
        skipped += [path for path in entries if not path.is_dir()]
        files = [(path, one.name) for one in folders for path in files_under(one) if not _is_about(path)]
    else:
        files = [(path, path.stem) for path in entries]
    empty = {path for path, _ in files if _is_empty(path)}
    files = [(path, label) for path, label in files if path not in empty]
    for why, paths in (("no class", skipped), ("empty", sorted(empty))):
        if paths:
            names = list_columns([str(path.relative_to(folder)) for path in paths], 10)
            log.warning(f"Skipped in {folder}, as {why}: {names}.")
    if not files:
        raise ElmanError(f"Expected a file or a subfolder for each class in {folder}, but found none.")
    return files, bool(folders)


def check_not_parts(labels: set[str], where: object) -> None:
    if "train" in (names := {label.casefold() for label in labels}) and len(names) > 1 and names <= _PARTS:
        raise ElmanError(
            f"Expected classes in {where}, but {list_columns(sorted(labels))} look like the parts of a data set. "
            "Name the part to use, and give another to --valid."
        )


def _is_empty(path: Path) -> bool:
    """An editor or a shell leaves a line end, or a byte-order mark, in a file with nothing in it."""
    return path.stat().st_size < 100 and not path.read_bytes().removeprefix(codecs.BOM_UTF8).strip()


def _is_about(path: Path) -> bool:
    """Whether it describes the folder. A subfolder named "desktop" or "license" may well be a class."""
    name = path.name.lower()
    if path.is_dir():
        return name == "__macosx"
    return name in ("thumbs.db", "desktop.ini") or path.stem.lower() == "readme" or path.stem in _NOTICES
