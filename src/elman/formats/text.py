"""Plain text, from one file, several, or a folder."""

from __future__ import annotations

import io
import logging
import os
from collections.abc import Sequence
from pathlib import Path
from typing import TextIO

from elman.errors import ElmanError

Source = str | os.PathLike[str] | TextIO
log = logging.getLogger("elman")


class _NoText(ElmanError):
    """An empty or binary file, which a folder may well hold beside its texts."""


def read_text(sources: Source | Sequence[Source], encoding: str = "utf-8") -> str:
    """All the text, in the order given, with every line end as "\\n". Each file starts on a new line."""
    texts: list[str] = []
    for source in sources if isinstance(sources, list | tuple) else [sources]:
        if isinstance(source, io.TextIOBase):
            texts.append(_checked(source.read(), "The open file"))
        elif not isinstance(source, str | os.PathLike):
            raise ElmanError(f"Expected a path or an open text file, but got a {type(source).__name__}.")
        elif os.path.isdir(source):
            texts += _read_folder(Path(source), encoding)
        else:
            texts.append(_read_file(Path(source), encoding))
    if not texts:
        raise ElmanError("Expected at least one file or folder of text, but got none.")
    return "".join([text.removesuffix("\n") + "\n" for text in texts[:-1]] + texts[-1:])


def plain_line_ends(text: str) -> str:
    return text.replace("\r\n", "\n").replace("\r", "\n")


def _read_folder(folder: Path, encoding: str) -> list[str]:
    texts, skipped = [], []
    for path in sorted(folder.rglob("*")):
        inside = path.relative_to(folder)
        if path.is_file() and not any(part.startswith(".") for part in inside.parts):
            try:
                texts.append(_read_file(path, encoding))
            except _NoText:
                skipped.append(str(inside))
    names = ", ".join(skipped[:10]) + (f" and {len(skipped) - 10} more" if len(skipped) > 10 else "")
    if skipped:
        log.warning(f"Skipped in {folder}, as empty, binary or UTF-16 (see --encoding): {names}.")
    if not texts:
        raise ElmanError(f"The folder {folder} holds no text files.")
    return texts


def _read_file(path: Path, encoding: str) -> str:
    try:
        data = path.read_bytes()
        return _checked(data.decode(encoding), path)
    except OSError as error:
        if "\n" in str(path) or len(str(path)) > 255:
            raise ElmanError("Expected a path, but this looks like text. Pass io.StringIO(text).") from error
        raise ElmanError(f"Cannot read {path}: {error.strerror}.") from error
    except LookupError as error:
        raise ElmanError(f"--encoding must be a name such as utf-8 or cp1252, not {encoding!r}.") from error
    except UnicodeDecodeError as error:
        if b"\0" in data:
            raise _binary(path) from error
        lines = plain_line_ends(data[: error.start].decode(encoding, "replace")).split("\n")
        raise ElmanError(
            f"{path} is not {encoding} text: line {len(lines)}, column {len(lines[-1]) + 1} "
            f"(byte {error.start}) holds 0x{data[error.start]:02x}. "
            "Name its encoding with --encoding; files from Windows are often cp1252."
        ) from error


def _checked(text: str, name: object) -> str:
    text = plain_line_ends(text.removeprefix("\ufeff"))
    if "\0" in text:
        raise _binary(name)
    if not text or text.isspace():
        raise _NoText(f"{name} is empty{' but for blanks' if text else ''}: there is no text to read.")
    return text


def _binary(name: object) -> _NoText:
    return _NoText(
        f"{name} looks like a binary file, not text: it holds NUL bytes. "
        "If it is UTF-16 text, pass --encoding utf-16."
    )
