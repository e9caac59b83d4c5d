"""Words as a tagger reads them: by a number, and by their spelling."""

from __future__ import annotations

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from elman.data.ragged import Ragged
from elman.data.tokenizers import Selection
from elman.data.vocabulary import MAX_TOKENS, UNKNOWN, Numbers

_ENDS = 12  # characters read from each end of a long word, such as an address
_DIGITS = re.compile(r"\d")


@dataclass(frozen=True)
class EncodedSentences:
    """Sentences, with each different word encoded once."""

    sentences: Ragged  # of indices into the two below
    numbers: Numbers
    spellings: Ragged

    def take(self, rows: np.ndarray) -> EncodedSentences:
        """These sentences, with only the words that they use."""
        sentences, used = self.sentences.take(rows).renumbered()
        return EncodedSentences(sentences, self.numbers[used], self.spellings.take(used))


@dataclass(frozen=True)
class WordVocabulary:
    """The words and characters of the training text. Each list is numbered from 1, after the unknown one."""

    words: list[str]
    characters: list[str]
    composed: bool = False  # whether words are read in Unicode's NFC, as they were not in format 1

    @classmethod
    def of(cls, sentences: Iterable[Sequence[str]], format_1: bool = False) -> WordVocabulary:
        """A word of only one sentence is left out: it could be anyone's name, and its spelling still counts."""
        each = (one if format_1 else set(map(_composed, one)) for one in sentences)
        forms = Counter(word for sentence in each for word in sentence)
        words: Counter[str] = Counter()
        for form, count in forms.items():
            words[_plain(form)] += count
        # Characters seen once are left to stand for those that new text will bring.
        characters = [character for character, count in Counter("".join(forms)).items() if count > 1]
        selection = Selection(min_count=1 if format_1 else 2, format_1=format_1)
        return cls(selection.choose(words, MAX_TOKENS), sorted(characters), composed=not format_1)

    def encode(self, sentences: Iterable[Sequence[str]]) -> EncodedSentences:
        forms: dict[str, int] = {}
        indices = Ragged.of([forms.setdefault(word, len(forms)) for word in one] for one in sentences)
        words, characters = self._numbers
        spelled = list(map(_composed, forms) if self.composed else forms)
        numbers = np.array([words.get(_plain(form), UNKNOWN) for form in spelled], np.int32)
        ends = (form if len(form) <= 2 * _ENDS else form[:_ENDS] + form[-_ENDS:] for form in spelled)
        spellings = Ragged.of([characters.get(c, UNKNOWN) for c in end or " "] for end in ends)
        return EncodedSentences(indices, numbers, spellings)

    @cached_property
    def _numbers(self) -> list[dict[str, int]]:
        return [{one: number for number, one in enumerate(some, 1)} for some in (self.words, self.characters)]


def _composed(word: str) -> str:
    return unicodedata.normalize("NFC", word)


def _plain(word: str) -> str:
    """Case and digits are the spelling's business."""
    return _DIGITS.sub("0", word.lower())
