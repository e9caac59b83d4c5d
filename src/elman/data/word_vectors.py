"""Pretrained word vectors, from the files that GloVe, fastText and word2vec publish."""

from __future__ import annotations

import gzip
import re
import zlib
from collections.abc import Container, Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

from elman.data.arriving import whole_lines
from elman.data.features import words_of
from elman.data.sources import FilePath, suffix
from elman.data.text import read_in_pieces
from elman.errors import ElmanError

COMMON_WORDS = 20_000  # kept though training lacks them; the files list the commonest first
MAX_WIDTH = 4096
_HEADER = re.compile(r"\s*(\d+) (\d+)\s*")


class WordVectors(NamedTuple):
    words: list[str]
    vectors: np.ndarray  # [words, D]: centred, and scaled to a mean square of 1


def read_vectors(path: FilePath, wanted: Container[str], encoding: str = "utf-8") -> WordVectors:
    """The file's first words, and any `wanted` among the rest. They are put in lower case, and the first wins."""
    found: dict[str, np.ndarray] = {}
    width = 0
    for line, word, values in _binary(path) if suffix(path) == ".bin" else _text(path, encoding):
        word = word.lower()
        if word in found or not (word in wanted or (len(found) < COMMON_WORDS and words_of(word) == [word])):
            continue
        try:
            vector = (
                np.array(values.split(), "f4") if isinstance(values, str) else np.frombuffer(values, "<f4")
            )
        except ValueError:
            if width and len(values.split()) > width:  # a phrase with blanks in it, as GloVe has a few
                continue
            vector = np.empty(0)
        width = width or len(vector)
        if not (0 < len(vector) == width <= MAX_WIDTH and (np.abs(vector) < 1e15).all()):
            raise ElmanError(
                f"{path}, line {line}: expected a word and then {width or 'some'} finite numbers, at most "
                f"{MAX_WIDTH:,}, with blanks between them."
            )
        found[word] = vector
    if len(found) < 2:
        raise ElmanError(f"Expected a word and its numbers on each line of {path}, but found no two words.")
    vectors = np.stack(list(found.values()))
    vectors -= vectors.mean(0)
    return WordVectors(list(found), vectors / max(vectors.std(), 1e-12))


def _text(path: FilePath, encoding: str) -> Iterator[tuple[int, str, str | bytes]]:
    for line, text in whole_lines(read_in_pieces(path, encoding)):
        if (parts := text.split(None, 1)) and not (line == 1 and _HEADER.fullmatch(text)):
            yield line, parts[0], "".join(parts[1:])


def _binary(path: FilePath) -> Iterator[tuple[int, str, str | bytes]]:
    """word2vec's: the count and the width on a line, and then each word, a blank and its float32 values."""
    try:
        with (gzip.open if Path(path).suffix.lower() == ".gz" else open)(path, "rb") as file:
            header = _HEADER.fullmatch(file.readline(100).decode("latin-1"))
            if not header or int(header[2]) > MAX_WIDTH:
                raise ElmanError(
                    f"{path} is not in word2vec's binary format. For fastText, give the .vec file."
                )
            size = 4 * int(header[2])
            for number in range(int(header[1])):
                word = bytearray()
                while (byte := file.read(1)) not in b" " and len(word) < 1000:
                    word += byte
                if byte != b" " or len(values := file.read(size)) < size:
                    raise EOFError
                yield number + 2, word.decode(errors="replace").strip(), values
    except (OSError, EOFError, zlib.error) as error:
        reason = getattr(error, "strerror", None) or "it is cut short or damaged"
        raise ElmanError(f"Cannot read {path}: {reason}.") from error
