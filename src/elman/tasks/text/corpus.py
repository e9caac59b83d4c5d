"""Text of any length as token numbers, split for training and validation. What is large lies in temporary files."""

from __future__ import annotations

import hashlib
import logging
import tempfile
import weakref
from collections import Counter
from collections.abc import Iterable, Iterator
from functools import cached_property
from itertools import pairwise
from typing import IO, Any

import numpy as np

from elman.data.ragged import Places
from elman.data.tokenizers import TOKENIZERS, Tokenizer
from elman.data.vocabulary import UNKNOWN, Numbers, Vocabulary, code_points, whole_blocks
from elman.errors import ElmanError
from elman.tasks.overlap import Hashes, Seen, Shares, contains

log = logging.getLogger("elman")
_IN_MEMORY = 1 << 27  # bytes of each file, past which it moves to disk
_MAX_NAMED = 100_000  # different unknown tokens

# In characters:
_BLOCK = 1 << 16
_HELD_OUT = 20_000, 500_000  # enough to rank a run's checkpoints, and more than that ever needs
_PASSAGE = 2000  # held out in one piece: long enough for the state to fill
_CHUNK = 128  # texts are compared in chunks so long that a shared one is a copy, and no coincidence
_MAX_COMPARED = 1 << 22  # of validation text, at 8 bytes each
_MAX_PASSAGES = 32
_HASH_BASE = 0x9E3779B97F4A7C15


class Text:
    """A copy of a text that can be read again, as a pipe or an open file cannot."""

    def __init__(self, pieces: Iterable[str]) -> None:
        self._file = _temporary(self, "w+", encoding="utf-8", errors="surrogatepass", newline="")
        self.length, digest = 0, hashlib.sha256()
        for piece in pieces:
            self.length += _write(self._file, piece)
            digest.update(piece.encode(errors="surrogatepass"))
        self.fingerprint = digest.hexdigest()[:32]

    def blocks(self) -> Iterator[str]:
        self._file.seek(0)
        while block := self._file.read(_BLOCK):
            yield block

    def select(self, spans: Places, tokenizer: Tokenizer, inside: bool) -> Iterator[str]:
        """What is inside, or outside, the sorted spans [N, 2]. Their ends move on to the end of a token."""
        edges, offset = spans.ravel(), 0
        for block in whole_blocks(self.blocks(), tokenizer):
            first, last = np.searchsorted(edges, [offset, offset + len(block)]).tolist()
            cuts = [tokenizer.boundary(block, edge - offset) for edge in edges[first:last].tolist()]
            for passed, (start, stop) in enumerate(pairwise([0, *cuts, len(block)]), first):
                if passed % 2 == inside:
                    yield block[start:stop]
            offset += len(block)


class Corpus:
    """A text, split into the part to train on and the part to validate on.

    By default a few short passages from across the text are held out. Its end, which is most like the text that
    will come next, is trained on. A `fraction` is taken from the end instead, and `valid` is a text of its own.
    A run that a `format_1` checkpoint began keeps its last tenth for validation.
    """

    def __init__(
        self,
        text: Text,
        kind: str,
        valid: Text | None = None,
        fraction: float | None = None,
        format_1: bool = False,
    ) -> None:
        self.text = text
        self.tokenizer = tokenizer = TOKENIZERS.get(kind, TOKENIZERS["char"])  # subwords can end anywhere
        self.copied = 0  # characters left out of training, since they repeat the validation text
        self._left_out = np.empty((0, 2), np.int64)
        if valid is None:
            held_out, copies = self._hold_out(fraction, format_1)
            valid = Text(text.select(held_out, tokenizer, inside=True))
            self._left_out = _merged(np.vstack([held_out, copies]))
            self.copied = _size(self._left_out) - _size(held_out)
        self.valid = valid
        self.seen = Seen.of(_chunk_hashes(self.train()), _chunk_hashes(valid.blocks()))

    def train(self) -> Iterator[str]:
        return self.text.select(self._left_out, self.tokenizer, inside=False)

    @cached_property
    def overlap(self) -> float:
        """The share of the validation text that is in the training part too."""
        return text_overlap(self.valid, self.seen)[0]

    def fingerprints(self) -> dict[str, Shares]:
        """Of the whole text and of the validation text, each with the shares of it that the run saw."""
        validated = _size(self._left_out) / self.text.length
        known = {self.text.fingerprint: [1 - validated, validated]}
        if (
            validated and self.valid.length < _PASSAGE
        ):  # so short a passage could be guessed from its fingerprint
            return known
        return {self.valid.fingerprint: [self.overlap, 1 - self.overlap]} | known

    def _hold_out(self, fraction: float | None, format_1: bool) -> tuple[Places, Places]:
        """The spans to validate on, and their copies elsewhere. A text that is mostly such copies keeps them."""
        length, none = self.text.length, self._left_out
        if fraction or format_1:
            size = (fraction or 0) * length or min(length / 10, _HELD_OUT[1])
            wanted = spans = np.array([[int(length - size), length]])
            copies = none if format_1 or size > _MAX_COMPARED else self._copies(spans)
        else:
            size = min(length / 10, np.clip(length / 50, *_HELD_OUT))
            wanted = spans = _passages(length, size)
            copies = self._copies(spans)
            if _size(copies) > size / 2:  # fewer passages, so that with their copies they cost about as much
                spans = _passages(length, max(size * size / (size + _size(copies)), min(size, 2 * _CHUNK)))
                copies = self._copies(spans)
        return (wanted, none) if _size(copies) > length / 2 else (spans, copies)

    def _copies(self, spans: Places) -> Places:
        """The other spans of the text that repeat these, with a chunk to spare at each end."""
        held_out = "".join(self.text.select(spans, self.tokenizer, inside=True))
        found = contains(np.sort(_window_hashes(held_out)), _chunk_hashes(self.text.blocks()))
        for start, stop in spans.tolist():
            found[start // _CHUNK : stop // _CHUNK + 1] = False
        around = _CHUNK * (np.flatnonzero(found)[:, None] + [-1, 2])
        return _merged(around.clip(0, self.text.length))


def text_overlap(text: Text, seen: Seen) -> Shares:
    """The shares of the text that lie in chunks that were trained on, and only validated on."""
    counts = np.zeros(2)
    for block in text.blocks():
        hashes = _window_hashes(block)
        trained, validated = (_covered(contains(table, hashes)) for table in (seen.train, seen.valid))
        counts += trained.sum(), (validated & ~trained).sum()
    return (counts / max(1, text.length)).tolist()


def _covered(starts: np.ndarray) -> np.ndarray:
    """Which characters lie in a chunk that starts where `starts` is true."""
    running = np.cumsum(np.pad(starts, (_CHUNK, _CHUNK - 1)))
    return running[_CHUNK:] > running[:-_CHUNK]


def _window_hashes(text: str) -> Hashes:
    """A polynomial hash of the chunk that starts at each character, by doubling the chunks' length."""
    hashes, span = code_points(text).astype(np.uint64), 1
    while span < _CHUNK:
        hashes = hashes[:-span] * np.uint64(pow(_HASH_BASE, span, 2**64)) + hashes[span:]
        span *= 2
    return hashes


def _chunk_hashes(pieces: Iterable[str]) -> Hashes:
    """Of the chunks that the text is cut into. It equals `_window_hashes(text)[::_CHUNK]`, at far less cost."""
    powers = np.array([pow(_HASH_BASE, power, 2**64) for power in reversed(range(_CHUNK))], np.uint64)
    parts, rest = [np.empty(0, np.uint64)], ""
    for piece in pieces:
        text = rest + piece
        whole = len(text) - len(text) % _CHUNK
        parts.append(code_points(text[:whole]).reshape(-1, _CHUNK) @ powers)
        rest = text[whole:]
    return np.concatenate(parts)


def _passages(length: int, size: float) -> Places:
    """Evenly spaced spans that add up to `size`."""
    count = int(np.clip(size // _PASSAGE, 1, _MAX_PASSAGES))
    starts = ((np.arange(count) + 0.5) * length / count - size / count / 2).astype(np.int64)
    return np.stack([starts, starts + int(np.ceil(size / count))], 1)


def _merged(spans: Places) -> Places:
    """The union of spans, as sorted ones that do not touch."""
    if not len(spans):
        return spans
    starts, stops = np.sort(spans, axis=0).T
    gaps = starts[1:] > stops[:-1]
    return np.stack([starts[np.append(True, gaps)], stops[np.append(gaps, True)]], 1)


def _size(spans: Places) -> int:
    return int(np.diff(spans).sum())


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

    @property
    def rare(self) -> np.ndarray:
        """[V], true for the tokens that occur once. Subwords have none, since no text is unknown to them."""
        return (self.counts == 1) & (self.vocabulary.tokenizer.settings["tokens"] != "bpe")

    def __getitem__(self, span: slice) -> Numbers:
        start, stop, _ = span.indices(self._length)
        self._file.seek(start * self._type.itemsize)
        data = self._file.read(max(0, stop - start) * self._type.itemsize)
        return np.frombuffer(data, self._type).astype(np.int32)


def hide_rare(tokens: Numbers, rare: np.ndarray, seed: int, step: int) -> Numbers:
    """Half the time a rare token stands in for the unknown ones that new text will bring."""
    if not (is_rare := rare[tokens]).any():
        return tokens
    hidden = np.random.default_rng([seed, step]).random(tokens.shape) < 0.5
    return np.where(hidden & is_rare, UNKNOWN, tokens)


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
            "Set TMPDIR to a folder with space for three times the text."
        ) from error
    return len(data)
