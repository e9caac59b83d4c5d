"""A vocabulary: the tokens that a model knows, and their numbers."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from itertools import repeat
from typing import Any

import numpy as np
from numpy.typing import NDArray

from elman.data.subwords import Subwords
from elman.data.tokenizers import ALL_TOKENS, TOKENIZERS, Characters, Selection, Tokenizer, check_kind
from elman.errors import ElmanError

Numbers = NDArray[np.int32]
UNKNOWN = 0  # the number of the tokenizer's unknown token
MAX_TOKENS = 50_000  # rarer ones are unknown: each costs a row of the output layer at every step
Texts = str | Iterable[str]  # one text, or several that are each cut on their own
_MAX_COUNTED = 2_000_000  # different tokens at once, at about 100 bytes each
_MAX_WORD = 1 << 22  # characters
_BLOCK = 1 << 16  # characters: a list of all the words of a text is ten times the text


class Vocabulary:
    """The tokens that a model knows, the unknown one first.

    vocabulary = Vocabulary.of("to be or not to be", TOKENIZERS["word"])    # <unk> be not or to
    vocabulary.encode("to see")    # [4, 0]
    """

    def __init__(self, tokens: Sequence[str], tokenizer: Tokenizer) -> None:
        self.tokens = tuple(tokens)
        self.tokenizer = tokenizer
        self.numbers = {token: number for number, token in enumerate(self.tokens)}

    @classmethod
    def of(cls, text: Texts, tokenizer: Tokenizer, selection: Selection = ALL_TOKENS) -> Vocabulary:
        return cls([tokenizer.unknown], tokenizer).grown(text, selection)

    @classmethod
    def learn(cls, text: Texts, kind: str, selection: Selection = ALL_TOKENS) -> Vocabulary:
        """As `of`, for any kind that `--tokens` names."""
        check_kind(kind)
        if kind in TOKENIZERS:
            return cls.of(text, TOKENIZERS[kind], selection)
        subwords = Subwords.learn(_blocks(text, TOKENIZERS["char"]), selection)
        return cls(subwords.tokens, subwords)

    @classmethod
    def saved(cls, tokens: Sequence[str] | None, settings: Mapping[str, Any]) -> Vocabulary:
        """From a model file, which holds `tokens` and `tokenizer.settings`."""
        kind, tokens = settings.get("tokens"), tokens or ()
        check_kind(kind, "The model's kind of token")
        return cls(tokens, TOKENIZERS.get(str(kind)) or Subwords(tokens, settings.get("merges")))

    def grown(self, text: Texts, selection: Selection = ALL_TOKENS) -> Vocabulary:
        """With the text's new tokens after the old, which keep their numbers. Subwords gain characters."""
        tokenizer = self.tokenizer
        counts = _count(text, Characters() if isinstance(tokenizer, Subwords) else tokenizer)
        new = {token: count for token, count in counts.items() if token not in self.numbers}
        tokens = [*self.tokens, *selection.choose(new, (selection.size or MAX_TOKENS) - len(self))]
        if isinstance(tokenizer, Subwords):
            tokenizer = Subwords(tokens, tokenizer.merges)
        return Vocabulary(tokens, tokenizer)

    def __len__(self) -> int:
        return len(self.tokens)

    @property
    def opening(self) -> int:
        """What a model reads when there is no prompt: a line end, or else the first known token."""
        return self.numbers.get("\n", min(1, len(self) - 1))

    def number(self, tokens: Iterable[str]) -> Numbers:
        return np.fromiter(map(self.numbers.get, tokens, repeat(UNKNOWN)), np.int32)

    def encode(self, text: str) -> Numbers:
        if isinstance(self.tokenizer, Characters):
            return self._by_code_point[code_points(text)]
        blocks = [self.number(self.tokenizer.split(block)) for block in _blocks(text, self.tokenizer)]
        return np.concatenate(blocks)

    def decode(self, numbers: Iterable[int], after: str = "") -> Iterator[str]:
        """The text of each token as it arrives, spaced to follow the text `after`."""
        return self.tokenizer.join((self.tokens[number] for number in numbers), after)

    def unseen(self, text: str) -> Counter[str]:
        """The tokens of `text` that are outside the vocabulary, with their counts."""
        tokens = (token for block in _blocks(text, self.tokenizer) for token in self.tokenizer.split(block))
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

    @cached_property
    def _by_code_point(self) -> Numbers:
        table = np.full(0x110000, UNKNOWN, np.int32)
        single = {ord(token): number for token, number in self.numbers.items() if len(token) == 1}
        table[list(single)] = list(single.values())
        return table


def whole_blocks(pieces: Iterable[str], tokenizer: Tokenizer) -> Iterator[str]:
    """The pieces of one text, cut again so that each block has the tokens that it has within the whole."""
    held = ""
    for piece in pieces:
        text = held + piece
        cut = tokenizer.complete_length(text)
        held = text[cut:]
        if len(held) > _MAX_WORD:
            raise ElmanError(
                f"The text has a word of over {_MAX_WORD:,} characters, the limit: {held[:20]!r}... "
                "For text without blanks, use --tokens char or bpe."
            )
        yield text[:cut]
    yield held


def _blocks(texts: Texts, tokenizer: Tokenizer) -> Iterator[str]:
    for text in [texts] if isinstance(texts, str) else texts:
        if len(text) <= 2 * _BLOCK:
            yield text
        else:
            yield from whole_blocks((text[at : at + _BLOCK] for at in range(0, len(text), _BLOCK)), tokenizer)


def _count(texts: Texts, tokenizer: Tokenizer) -> Counter[str]:
    """In the order of first appearance. Where there are millions, the rarest so far are forgotten."""
    counts: Counter[str] = Counter()
    for block in _blocks(texts, tokenizer):
        if isinstance(tokenizer, Characters) and len(block) > 4096:  # ten times as fast, for a corpus
            each = np.bincount(code_points(block))
            found = {chr(code): int(each[code]) for code in np.flatnonzero(each).tolist()}
            counts.update(dict.fromkeys(sorted((c for c in found if c not in counts), key=block.find), 0))
            counts.update(found)
        else:
            counts.update(tokenizer.split(block))
        if len(counts) > _MAX_COUNTED:
            middle = np.median(np.fromiter(counts.values(), np.int64))
            counts = Counter({token: count for token, count in counts.items() if count > middle})
    return counts


def code_points(text: str) -> NDArray[np.uint32]:
    return np.frombuffer(text.encode("utf-32-le", "surrogatepass"), "<u4")
