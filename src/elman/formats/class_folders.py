"""A folder whose entries are named after classes."""

from __future__ import annotations

import logging
from pathlib import Path

from elman.errors import ElmanError

log = logging.getLogger("elman")
_NOTICES = ("LICENSE", "LICENCE", "COPYING")


def class_files(folder: Path) -> tuple[list[tuple[Path, str]], bool]:
    """Each file with its class, and whether the classes are subfolders rather than files."""
    entries = [path for path in sorted(folder.iterdir()) if not path.name.startswith(".")]
    skipped = [path for path in entries if _is_about(path)]
    entries = [path for path in entries if path not in skipped]
    folders = [path for path in entries if path.is_dir()]
    if folders:
        skipped += [path for path in entries if not path.is_dir()]
        files = [(path, one.name) for one in folders for path in _files_under(one)]
    else:
        skipped += [path for path in entries if not path.stat().st_size]
        files = [(path, path.stem) for path in entries if path.stat().st_size]
    if skipped:
        names = ", ".join(repr(path.name) for path in skipped[:10]) + ", ..." * (len(skipped) > 10)
        log.warning(f"Skipped in {folder}, as no class: {names}.")
    if not files:
        raise ElmanError(f"Expected a file or a subfolder for each class in {folder}, but found none.")
    return files, bool(folders)


def _is_about(path: Path) -> bool:
    """Whether it describes the folder. A subfolder named "desktop" or "license" may well be a class."""
    name = path.name.lower()
    if path.is_dir():
        return name == "__macosx"
    return name in ("thumbs.db", "desktop.ini") or path.stem.lower() == "readme" or path.stem in _NOTICES


def _files_under(folder: Path) -> list[Path]:
    return [
        path
        for path in sorted(folder.rglob("*"))
        if path.is_file()
        and path.stat().st_size
        and not (_is_about(path) or any(part.startswith(".") for part in path.relative_to(folder).parts))
    ]
