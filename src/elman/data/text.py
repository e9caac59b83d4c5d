"""Plain text, from one file, several, or a folder."""

from __future__ import annotations

import codecs
import io
import logging
import re
import zipfile
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Any, TextIO, cast

from elman.data.sources import (
    COMPRESSED,
    Source,
    check_not_text,
    files_under,
    is_file,
    is_folder,
    is_path,
    name_of,
    zip_members,
)
from elman.errors import ElmanError

log = logging.getLogger("elman")
MAX_LINE = 1 << 26  # characters, where a line is a row or an example
_PIECE = 1 << 20  # characters read at a time
_LINE_END = re.compile(r"[\r\n]")


class _NoText(ElmanError):
    """An empty or binary file, which a folder may well hold beside its texts."""


def read_text(
    sources: Source | Sequence[Source], encoding: str = "utf-8", *, as_written: bool = False
) -> str:
    """All the text, in the order given, with every line end as "\\n". Each file starts on a new line.

    `as_written` leaves carriage returns as they are.
    """
    return "".join(read_in_pieces(sources, encoding, as_written=as_written))


def read_records(
    source: Source, encoding: str, *, as_written: bool = False, one_value: re.Pattern[str] | None = None
) -> str:
    """As `read_text`, where each line is a record and so has a limit.

    A text that opens with `one_value` has none: JSON documents are often written on one line.
    """
    pieces: list[str] = []
    length = 0  # of the last line so far
    for piece in read_in_pieces(source, encoding, as_written=as_written):
        last_end = max(piece.rfind("\n"), piece.rfind("\r"))
        first_end = _LINE_END.search(piece) if last_end >= 0 else None
        length += first_end.start() if first_end else len(piece)
        if length > MAX_LINE and not (one_value and one_value.match(pieces[0])):
            line = plain_line_ends("".join(pieces)).count("\n") + 1
            raise ElmanError(
                f"{name_of(source)}, line {line}: expected a row or an example on each line, but this one has "
                f"over {MAX_LINE:,} characters, the limit. Check that this is the file you meant."
            )
        if first_end:
            length = len(piece) - last_end - 1
        pieces.append(piece)
    return "".join(pieces)


def read_in_pieces(
    sources: Source | Sequence[Source], encoding: str = "utf-8", *, as_written: bool = False
) -> Iterator[str]:
    """What `read_text` gives, a little at a time."""
    last = ""
    for text in _texts(sources, encoding):
        if last not in ("", "\n"):
            yield "\n"
        for piece in text if as_written else _plain(text):
            last = piece[-1]
            yield piece
    if not last:
        raise ElmanError("Expected at least one file or folder of text, but got none.")


def plain_line_ends(text: str) -> str:
    return text.replace("\r\n", "\n").replace("\r", "\n")


def check_encoding(encoding: str) -> None:
    try:
        "".encode(encoding)  # unlike codecs.lookup, refuses codecs that are not for text
    except (LookupError, UnicodeError) as error:
        raise ElmanError(f"--encoding must be a name such as utf-8 or cp1252, not {encoding!r}.") from error


def _texts(sources: Source | Sequence[Source], encoding: str) -> Iterator[Iterator[str]]:
    for source in sources if isinstance(sources, list | tuple) else [sources]:
        if not is_file(source):
            raise ElmanError(f"Expected a path or an open text file, but got a {type(source).__name__}.")
        check_not_text(source, "pass io.StringIO(text)")
        if is_path(source):
            paths = _text_files(Path(source), encoding) if is_folder(source) else [Path(source)]
            yield from (_read_file(path, encoding) for path in paths)
        else:
            yield _pieces(cast(TextIO, source), name_of(source))


def _text_files(folder: Path, encoding: str) -> list[Path]:
    paths, skipped = [], []
    for path in files_under(folder):
        try:
            deque(_read_file(path, encoding), 0)  # only its end can show that a file is all text
            paths.append(path)
        except _NoText:
            skipped.append(str(path.relative_to(folder)))
    if skipped:
        names = ", ".join(skipped[:10]) + (f" and {len(skipped) - 10} more" if len(skipped) > 10 else "")
        log.warning(f"Skipped in {folder}, as empty, binary or UTF-16 (see --encoding): {names}.")
    if not paths:
        raise ElmanError(f"The folder {folder} holds no text files.")
    return paths


def _read_file(path: Path, encoding: str) -> Iterator[str]:
    check_encoding(encoding)
    try:
        with _unpacked(path) as raw:
            codec = codecs.lookup(encoding).name
            # Without a byte-order mark, `bytes.decode` takes these as little-endian, but a text file refuses.
            if codec in ("utf-16", "utf-32") and not re.match(b"\xff\xfe|(\0\0)?\xfe\xff", raw.peek(4)):
                codec += "-le"
            with io.TextIOWrapper(raw, codec, "surrogateescape", newline="") as file:
                yield from _wholly_decoded(_pieces(file, str(path)), path, encoding)
    except OSError as error:
        raise ElmanError(f"Cannot read {path}: {error.strerror}.") from error


@contextmanager
def _unpacked(path: Path) -> Iterator[Any]:
    """The bytes of a file, or of the one file inside it."""
    with path.open("rb") as raw:
        if not (module := COMPRESSED.get(path.suffix.lower())):
            yield raw
            return
        try:
            if module == "zipfile":
                archive = zipfile.ZipFile(raw)
                if len(members := zip_members(archive)) != 1:
                    raise _NoText(f"Expected one file in {path}, but it has {len(members):,}. Unpack it.")
                yield archive.open(members[0])
            else:
                yield import_module(module).open(raw)
        except ElmanError:
            raise
        except Exception as error:  # each module raises errors of its own
            raise ElmanError(f"Cannot unpack {path}: {error!s:.200}.") from error


def nul_advice(text: str) -> str:
    """What to say of a text with NUL bytes. UTF-16 has a byte-order mark, or a NUL in every other byte of ASCII."""
    marked = text.startswith(("\udcff\udcfe", "\udcfe\udcff", "\xff\xfe", "\xfe\xff"))
    if marked or re.match("\0?([\t-~]\0){4}|\0?([\t-~]\0)+$", text):
        return "it holds NUL bytes, as UTF-16 text does. Pass --encoding utf-16"
    return "it holds NUL bytes, as a binary file does"


def _pieces(file: TextIO, name: str) -> Iterator[str]:
    """None is empty, and the first has no byte-order mark."""
    empty = blank = True
    try:
        for at, piece in enumerate(iter(partial(file.read, _PIECE), "")):
            if "\0" in piece:
                raise _NoText(f"Cannot read {name} as text: {nul_advice(piece)}.")
            if text := piece if at else piece.removeprefix("\ufeff"):
                empty, blank = False, blank and text.isspace()
                yield text
    except UnicodeDecodeError as error:
        raise _NoText(
            f"Cannot read {name} as {error.encoding}: {error.reason}. Check its encoding."
        ) from error
    if blank:
        raise _NoText(f"Expected text, but {name} is empty{'' if empty else ' but for white space'}.")


def _wholly_decoded(pieces: Iterable[str], path: Path, encoding: str) -> Iterator[str]:
    """Gives the place of the first byte that did not decode, which the text holds as a surrogate."""
    line_ends = io.IncrementalNewlineDecoder(None, translate=True)
    line, column = 1, 0  # of the last character so far
    for piece in pieces:
        text, stray = line_ends.decode(piece), ""
        try:
            text.encode()
        except UnicodeEncodeError as error:
            text, stray = text[: error.start + 1], text[error.start]
        line += text.count("\n")
        column = len(text) - text.rfind("\n") - 1 if "\n" in text else column + len(text)
        if stray:
            raise ElmanError(
                f"{path} is not {encoding} text: line {line}, column {column} holds the byte {ord(stray) & 0xFF:#04x}. "
                "Name its encoding with --encoding; files from Windows are often cp1252."
            )
        yield piece


def _plain(pieces: Iterable[str]) -> Iterator[str]:
    line_ends = io.IncrementalNewlineDecoder(None, translate=True)  # a "\r\n" can fall across two pieces
    yield from filter(None, map(line_ends.decode, pieces))
    if last := line_ends.decode("", final=True):
        yield last
