"""What a caller may give as a file, and what messages call it."""

from __future__ import annotations

import io
import os
import zipfile
from contextlib import suppress
from pathlib import Path
from typing import Any, TextIO, TypeGuard

from elman.errors import ElmanError

FilePath = str | os.PathLike[str]
Source = FilePath | TextIO
COMPRESSED = {
    ".gz": "gzip",
    ".bz2": "bz2",
    ".xz": "lzma",
    ".zip": "zipfile",
}  # and the module that reads each


def is_path(data: object) -> TypeGuard[FilePath]:
    return isinstance(data, str | os.PathLike)


def is_file(data: object) -> TypeGuard[Source]:
    """Whether it is a path or an open text file, and not the data itself."""
    return is_path(data) or isinstance(data, io.TextIOBase)


def is_folder(data: object) -> bool:
    return is_path(data) and os.path.isdir(data)


def each_source(data: Any) -> list[Any]:
    """The files or DataFrames in a list of them. Any other list is itself the data."""
    several = isinstance(data, list | tuple) and all(is_file(one) or hasattr(one, "columns") for one in data)
    return list(data) if several and data else [data]


def name_of(source: Source) -> str:
    name = source if is_path(source) else getattr(source, "name", None)
    return str(name) if is_path(name) else "the open file"


def reopened(text: str, source: Source) -> TextIO:
    """The text that was read from `source`, as a file of the same name. A pipe cannot be read twice."""
    file = io.StringIO(text)
    file.name = name_of(source)
    return file


def suffix(data: object) -> str:
    """That of a path, in lower case, or that of the file inside if it is compressed."""
    return unpacked_name(data).suffix.lower() if is_path(data) else ""


def unpacked_name(path: FilePath) -> Path:
    name = Path(path)
    if name.suffix.lower() == ".zip":
        with suppress(OSError, ValueError, zipfile.BadZipFile), zipfile.ZipFile(path) as archive:
            (only,) = zip_members(archive)
            return Path(only)
    return name.with_suffix("") if name.suffix.lower() in COMPRESSED else name


def zip_members(archive: zipfile.ZipFile) -> list[str]:
    """Its files, without the hidden ones that macOS adds."""
    return [
        name for name in archive.namelist() if not name.endswith("/") and not Path(name).name.startswith(".")
    ]


def files_under(folder: Path) -> list[Path]:
    """At any depth and in order, without the hidden ones."""
    return [
        path
        for path in sorted(folder.rglob("*"))
        if path.is_file() and not any(part.startswith(".") for part in path.relative_to(folder).parts)
    ]


def come_apart(data: Any) -> bool:
    """Whether two sequences are (inputs, answers). Where each has two items, they may be two pairs instead."""
    if set(map(len, data)) != {2}:
        return True
    return isinstance(data, tuple) and not any(isinstance(one, tuple) for one in data)


def check_not_text(given: object, advice: str = "put it in a list") -> None:
    """Refuses a text that was given for a path."""
    if not isinstance(given, str) or os.path.exists(given):
        return
    if "\n" in given or len(given) > 255 or (os.sep not in given and (" " in given or not suffix(given))):
        raise ElmanError(f"There is no file {given!r:.60}. If that is the text itself, {advice}.")
