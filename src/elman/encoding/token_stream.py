"""A stream of token numbers, dressed to take strings."""

from __future__ import annotations

import logging
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from elman.encoding.vocabulary import UNKNOWN, Vocabulary
from elman.errors import ElmanError
from elman.formats.text import plain_line_ends

log = logging.getLogger("elman")
_MAX_NOTICES = 20  # unknown tokens named by one stream, which may run for ever


class TokenStream:
    """Takes tokens, and gives natural-log probabilities over the vocabulary for the one that follows.

    stream = model.stream()
    stream.feed("To be or not to b")    # [T, V]
    stream.step("e")                    # [V]
    """

    def __init__(self, stream: Any, vocabulary: Vocabulary) -> None:
        self._stream = stream
        self._vocabulary = vocabulary
        self._named: set[str] = set()

    def step(self, token: str) -> NDArray[np.float32]:
        number = self._vocabulary.numbers.get(token) if isinstance(token, str) else None
        if number is None:
            self._note_unknown([token])
            number = UNKNOWN
        return self._stream.step(number)

    def feed(self, text: str | Sequence[str]) -> NDArray[np.float32]:
        """Takes text, which is cut as in training, or a list of tokens."""
        tokens = self._vocabulary.tokenizer.split(plain_line_ends(text)) if isinstance(text, str) else text
        numbers = self._vocabulary.number(tokens)
        self._note_unknown([tokens[at] for at in np.flatnonzero(numbers == UNKNOWN).tolist()])
        return self._stream.feed(numbers)

    def reset(self) -> None:
        self._stream.reset()

    def copy(self) -> TokenStream:
        return TokenStream(self._stream.copy(), self._vocabulary)

    @property
    def state(self) -> Any:
        return self._stream.state

    @state.setter
    def state(self, state: Any) -> None:
        self._stream.state = state

    def _note_unknown(self, tokens: list[str]) -> None:
        tokenizer = self._vocabulary.tokenizer
        for token in tokens:
            if not isinstance(token, str) or list(tokenizer.split(token)) != [token]:
                raise ElmanError(
                    f"A step takes one {tokenizer.unit}, not {token!r:.40}. Pass longer text to feed()."
                )
        new = [token for token in dict.fromkeys(tokens) if token not in {*self._named, tokenizer.unknown}]
        if new and len(self._named) < _MAX_NOTICES:
            self._named.update(new[:_MAX_NOTICES])
            log.warning(self._vocabulary.describe_unseen(new, "The stream"))
