"""Numbers for tokens."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import repeat

import numpy as np
from numpy.typing import NDArray

from elman.encoding.tokenizers import Tokenizer

Numbers = NDArray[np.int32]
UNKNOWN = 0  # the number of the tokenizer's unknown token
MAX_TOKENS = 50_000  # rarer ones are unknown: each costs a row of the output layer at every step


class Vocabulary:
    """The tokens that a model knows, the unknown one first.

    vocabulary = Vocabulary.of("to be or not to be", TOKENIZERS["word"])
    vocabulary.encode("to see")    # [1, 0]
    """

    def __init__(self, tokens: Sequence[str], tokenizer: Tokenizer) -> None:
        self.tokens = tuple(tokens)
        self.tokenizer = tokenizer
        self.numbers = {token: number for number, token in enumerate(self.tokens)}

    @classmethod
    def of(cls, text: str, tokenizer: Tokenizer) -> Vocabulary:
        """The tokens of `text`, commonest first."""
        counts: Counter[str] = Counter()
        for block in _blocks(text):
            counts.update(tokenizer.split(block))
        del counts[tokenizer.unknown]
        return cls([tokenizer.unknown, *dict(counts.most_common(MAX_TOKENS - 1))], tokenizer)

    def __len__(self) -> int:
        return len(self.tokens)

    @property
    def opening(self) -> int:
        """What a model reads when there is no prompt: a line end, or else its commonest token."""
        return self.numbers.get("\n", min(1, len(self) - 1))

    def number(self, tokens: Iterable[str]) -> Numbers:
        return np.fromiter(map(self.numbers.get, tokens, repeat(UNKNOWN)), np.int32)

    def encode(self, text: str) -> Numbers:
        return np.concatenate([self.number(self.tokenizer.split(block)) for block in _blocks(text)])

    def decode(self, numbers: Iterable[int], after: str = "") -> Iterator[str]:
        """The text of each token as it arrives, spaced to follow the text `after`."""
        for number in numbers:
            token = self.tokens[number]
            yield self.tokenizer.gap(after, token) + token
            after = token

    def unseen(self, text: str) -> Counter[str]:
        """The tokens of `text` that are outside the vocabulary, with their counts."""
        tokens = (token for block in _blocks(text) for token in self.tokenizer.split(block))
        return Counter(token for token in tokens if token not in self.numbers)

    def describe_unseen(self, unseen: Iterable[str], place: str) -> str:
        tokens = list(unseen)
        listed = ", ".join(f"{token!r:.40}" for token in tokens[:20])
        more = f" and {len(tokens) - 20:,} more" if len(tokens) > 20 else ""
        unit = self.tokenizer.unit
        return (
            f"{place} has {unit}s unseen in training: {listed}{more}. "
            f"Each is read as the unknown {unit}, {self.tokens[UNKNOWN]}."
        )


def _blocks(text: str, size: int = 1 << 20) -> Iterator[str]:
    """Whole lines, about `size` characters at a time: a list of all the words is ten times the text."""
    start = 0
    while end := text.find("\n", start + size) + 1:
        yield text[start:end]
        start = end
    yield text[start:]
