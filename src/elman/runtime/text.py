"""Streams of token numbers, dressed to take strings."""

from __future__ import annotations

import logging
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Generic, Self, TypeVar

import numpy as np
from numpy.typing import ArrayLike

from elman.data.text import plain_line_ends
from elman.data.vocabulary import UNKNOWN, Numbers, Vocabulary
from elman.errors import ElmanError
from elman.runtime.stack import Array
from elman.runtime.stream import Stream, Streams

S = TypeVar("S", bound=Stream)
Text = str | Iterable[str]  # a string is cut as in training; anything else is tokens already

log = logging.getLogger("elman")
_MAX_NOTICES = 20  # unknown tokens named by one stream, which may run for ever


class _Dressed(Generic[S]):
    def __init__(self, stream: S, vocabulary: Vocabulary) -> None:
        self._stream = stream
        self.vocabulary = vocabulary
        self._named: set[str] = set()

    def copy(self) -> Self:
        """A stream that goes on from the same state, independently."""
        return type(self)(self._stream.copy(), self.vocabulary)

    __copy__ = copy

    @property
    def state(self) -> dict[str, Any]:
        """A copy of all that the stream remembers. Assign it to any stream of the same model."""
        return self._stream.state

    @state.setter
    def state(self, state: Mapping[str, Any]) -> None:
        self._stream.state = state

    def _encode(self, text: Text) -> Numbers:
        if isinstance(text, str):
            return self._number(self.vocabulary.tokenizer.split(plain_line_ends(text)))
        if isinstance(text, bytes) or not isinstance(text, Iterable):
            raise ElmanError(f"Expected a string or a list of tokens, but got {text!r:.40}.")
        return self._number([self._checked(token) for token in text])

    def _checked(self, token: object) -> str:
        tokenizer = self.vocabulary.tokenizer
        if isinstance(token, str) and (
            token in self.vocabulary.numbers or [*tokenizer.split(token)] == [token]
        ):
            return token
        raise ElmanError(f"A step takes one {tokenizer.unit}, not {token!r:.40}. Pass longer text to feed().")

    def _number(self, tokens: Sequence[str]) -> Numbers:
        vocabulary = self.vocabulary
        numbers = vocabulary.number(tokens)
        if len(self._named) < _MAX_NOTICES:
            unknown = dict.fromkeys(tokens[at] for at in np.flatnonzero(numbers == UNKNOWN).tolist())
            new = [token for token in unknown if token not in self._named and token not in vocabulary.numbers]
            if new:
                self._named.update(new[:_MAX_NOTICES])
                log.warning(vocabulary.describe_unseen(new, "The stream"))
        return numbers


class TextStream(_Dressed[Stream]):
    """Takes tokens, and gives natural-log probabilities over the vocabulary for the one that follows.

    stream = model.stream()
    stream.feed("To be or not to b")    # [T, V]
    stream.step("e")                    # [V]
    """

    def step(self, token: str) -> Array:
        number = self.vocabulary.numbers.get(token) if isinstance(token, str) else None
        return self._stream.step(int(self._encode([token])[0]) if number is None else number)

    def feed(self, text: Text) -> Array:
        """Takes text, which is cut as in training, or a list of tokens."""
        return self._stream.feed(self._encode(text))

    def reset(self) -> None:
        self._stream.reset()


class TextStreams(_Dressed[Streams]):
    """Several texts that advance together.

    streams = model.streams(2)
    streams.feed(["To be", "Or"])    # [2, 5, V], with zeros past the end of the shorter text
    streams.step([",", " "])         # [2, V]
    """

    def __len__(self) -> int:
        return len(self._stream)

    def step(self, tokens: Iterable[str]) -> Array:
        return self._stream.step(self._encode(self._one_each(tokens, "token")))

    def feed(self, texts: Iterable[Text]) -> Array:
        rows = [self._encode(text) for text in self._one_each(texts, "text")]
        lengths = [len(row) for row in rows]
        numbers = np.zeros((len(rows), max(lengths)), np.int32)
        for padded, row in zip(numbers, rows, strict=True):
            padded[: len(row)] = row
        return self._stream.feed(numbers, lengths)

    def reset(self, which: ArrayLike | None = None) -> None:
        """Reset all the streams, the one with this number, or those that a mask marks with true or 1."""
        self._stream.reset(which)

    def _one_each(self, given: Iterable[Any], what: str) -> list[Any]:
        items = list(given) if isinstance(given, Iterable) and not isinstance(given, str) else []
        if len(items) != len(self):
            raise ElmanError(
                f"Expected a list with a {what} for each of {len(self)} streams, not {given!r:.60}."
            )
        return items
