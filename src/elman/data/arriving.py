"""Text that is still arriving, as from a pipe. Nothing here waits for more than it must."""

from __future__ import annotations

import codecs
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from io import BufferedIOBase

from elman.data.text import check_encoding, nul_advice, plain_line_ends
from elman.errors import ElmanError

MAX_ITEM = 1 << 22  # characters in one word or row, which must be held until it ends
_UNREADABLE = re.compile("[\0\udc80-\udcff]")


def read_pieces(source: BufferedIOBase, encoding: str) -> Iterator[str]:
    """The text so far, each time more comes, with every line end as "\\n".

    A byte that does not decode stays in it, for `unreadable` to find, so that all before it can be used.
    """
    check_encoding(encoding)
    decoder = codecs.getincrementaldecoder(encoding)("surrogateescape")
    # io.TextIOWrapper would hold a carriage return back until it saw what follows.
    skipped, data = "\ufeff", b"."
    while data:
        data = source.read1(1 << 16)
        try:
            text = decoder.decode(data, final=not data)
        except UnicodeError as error:
            raise ElmanError(f"The input is not {encoding} text ({error}). Check --encoding.") from error
        if text:
            yield plain_line_ends(text.removeprefix(skipped))
            skipped = "\n" if text[-1] == "\r" else ""


def whole_items(
    pieces: Iterable[str], split: Callable[[str], Sequence[str]], ends: Callable[[str], bool]
) -> Iterator[tuple[int, str]]:
    """Each item with its line's number, once it is whole. `ends` says whether a text's last item is."""
    line, held = 1, ""
    for piece in pieces:
        text = held + piece
        items = list(split(text))
        held = items.pop() if items and not ends(text) else ""
        for item in items:
            yield line, item
            line += item.count("\n")
        if len(held) > MAX_ITEM:
            raise ElmanError(f"Line {line} has a word or row of over {MAX_ITEM:,} characters, the limit.")
    if held:
        yield line, held


def whole_lines(pieces: Iterable[str]) -> Iterator[tuple[int, str]]:
    return whole_items(pieces, re.compile(r".*\n|.+").findall, lambda text: text.endswith("\n"))


def unreadable(text: str) -> str | None:
    """What is wrong, if the text holds a byte that did not decode or the mark of a binary file."""
    found = _UNREADABLE.search(text)
    if found is None:
        return None
    if "\0" in text:
        return nul_advice(text)
    return (
        f"the byte 0x{ord(found[0]) - 0xDC00:02x} does not fit the encoding. "
        "Name the right one with --encoding; files from Windows are often cp1252"
    )
