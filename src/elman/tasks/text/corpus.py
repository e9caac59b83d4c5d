"""Text of any length as token numbers. What is large lies in temporary files, so memory does not grow."""

from __future__ import annotations

import logging
import math
import tempfile
import weakref
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import IO, Any

import numpy as np

from elman.data.text import read_in_pieces
from elman.data.tokenizers import TOKENIZERS, Tokenizer
from elman.data.vocabulary import UNKNOWN, Numbers, Vocabulary, whole_blocks
from elman.errors import ElmanError
from elman.tasks.text.options import TextOptions

log = logging.getLogger("elman")
_MIN_TOKENS = 10
_MAX_HELD_OUT = 500_000  # characters; a tenth of a large corpus is more than validation needs
_IN_MEMORY = 1 << 27  # bytes of each file, past which it moves to disk
_BLOCK = 1 << 16  # characters
_MAX_NAMED = 100_000  # different unknown tokens


class TokenFile:
    """Token numbers, stored as narrowly as the vocabulary allows, and read by slices.

    With a `place`, such as "The text", a notice names the tokens that the vocabulary lacks.
    """

    def __init__(self, pieces: Iterable[str], vocabulary: Vocabulary, place: str = "") -> None:
        self._file, self._type = _temporary(self, "w+b"), np.min_scalar_type(len(vocabulary) - 1)
        self.vocabulary = vocabulary
        self.counts = np.zeros(len(vocabulary), np.int64)
        self.unseen = 0  # unlike counts[UNKNOWN], without the text's own marks for an unknown token
        names: Counter[str] = Counter()
        for block in whole_blocks(pieces, vocabulary.tokenizer):
            numbers = vocabulary.encode(block)
            self.counts += np.bincount(numbers, minlength=len(vocabulary))
            _write(self._file, numbers.astype(self._type).tobytes())
            if UNKNOWN in numbers:
                mark = vocabulary.tokenizer.unknown
                marks = vocabulary.tokenizer.split(block).count(mark) if mark in block else 0
                self.unseen += int(np.count_nonzero(numbers == UNKNOWN)) - marks
                names.update(vocabulary.unseen(block) if place and len(names) < _MAX_NAMED else ())
        self._length = int(self.counts.sum())
        if names:
            log.warning(vocabulary.describe_unseen(names, place))

    def __len__(self) -> int:
        return self._length

    def __getitem__(self, places: slice) -> Numbers:
        start, stop, _ = places.indices(self._length)
        self._file.seek(start * self._type.itemsize)
        data = self._file.read(max(0, stop - start) * self._type.itemsize)
        return np.frombuffer(data, self._type).astype(np.int32)


def read_corpus(data: Any, options: TextOptions, known: Vocabulary | None) -> tuple[TokenFile, TokenFile]:
    """The tokens to train on and to validate on, in the training part's vocabulary, which extends `known`."""
    kind = str(known.tokenizer.settings["tokens"] if known else options.tokens)
    text = _Text(read_in_pieces(data, options.encoding))
    cutter = TOKENIZERS.get(kind, TOKENIZERS["char"])  # subwords can end anywhere
    if options.valid is not None:
        cut, held_out = text.length, _Text(read_in_pieces(options.valid, options.encoding)).pieces()
    else:
        size = (options.valid_fraction or 0) * text.length or min(text.length / 10, _MAX_HELD_OUT)
        cut = text.boundary(int(text.length - size), cutter)
        held_out = text.pieces(cut)
    blocks = whole_blocks(text.pieces(0, cut), cutter)
    if known:
        vocabulary = known.grown(blocks, size=options.vocab)
    else:
        vocabulary = Vocabulary.learn(blocks, kind, size=options.vocab)
    train = TokenFile(text.pieces(0, cut), vocabulary)
    valid = TokenFile(held_out, vocabulary, "The validation text")
    if len(train) < _MIN_TOKENS or len(valid) < 2 or len(vocabulary) < 2:
        raise ElmanError(
            f"Training needs at least {_MIN_TOKENS} {vocabulary.tokenizer.unit}s and validation 2, but they "
            f"have {len(train):,} and {len(valid):,}. Give more text, or see --valid and --valid-fraction."
        )
    return train, valid


class _Text:
    """A copy that can be read again, as a pipe or an open file cannot."""

    def __init__(self, pieces: Iterable[str]) -> None:
        self._file = _temporary(self, "w+", encoding="utf-8", errors="surrogatepass", newline="")
        self.length = sum(_write(self._file, piece) for piece in pieces)

    def pieces(self, start: int = 0, stop: float = math.inf) -> Iterator[str]:
        self._file.seek(0)
        place = 0
        while piece := self._file.read(int(min(_BLOCK, stop - place))):
            if place + len(piece) > start:
                yield piece[max(0, start - place) :]
            place += len(piece)

    def boundary(self, place: int, tokenizer: Tokenizer) -> int:
        for piece in self.pieces(place):
            ahead = tokenizer.boundary(piece, 0)
            place += ahead
            if ahead < len(piece):
                break
        return place


def _temporary(owner: object, mode: str, **text: Any) -> IO[Any]:
    file = tempfile.SpooledTemporaryFile(_IN_MEMORY, mode, **text)  # noqa: SIM115 (it goes with its owner)
    weakref.finalize(owner, file.close)
    return file


def _write(file: IO[Any], data: str | bytes) -> int:
    try:
        file.write(data)
        file.flush()
    except OSError as error:
        raise ElmanError(
            f"Cannot keep a working copy of the text in {tempfile.gettempdir()}: {error.strerror}. "
            "Set TMPDIR to a folder with room for three times the text."
        ) from error
    return len(data)
