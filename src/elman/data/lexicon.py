"""Words as a tagger reads them: by a number, and by their spelling."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from elman.data.ragged import Ragged
from elman.data.vocabulary import MAX_TOKENS, UNKNOWN, Numbers

_ENDS = 12  # characters read from each end of a long word, such as an address
_DIGITS = re.compile(r"\d")


@dataclass(frozen=True)
class Words:
    """Sentences, with each different word encoded once."""

    sentences: Ragged  # of places in the two below
    numbers: Numbers
    spellings: Ragged

    def take(self, rows: np.ndarray) -> Words:
        """These sentences, with only the words that they use."""
        sentences, used = self.sentences.take(rows).renumbered()
        return Words(sentences, self.numbers[used], self.spellings.take(used))


@dataclass(frozen=True)
class Lexicon:
    """The words and characters of the training text. Each list is numbered from 1, after the unknown one."""

    words: list[str]
    characters: list[str]

    @classmethod
    def of(cls, sentences: Iterable[Sequence[str]]) -> Lexicon:
        forms = Counter(word for sentence in sentences for word in sentence)
        words: Counter[str] = Counter()
        for form, count in forms.items():
            words[_plain(form)] += count
        # Characters seen once are left to stand for those that new text will bring.
        characters = [character for character, count in Counter("".join(forms)).items() if count > 1]
        return cls([word for word, _ in words.most_common(MAX_TOKENS)], sorted(characters))

    def encode(self, sentences: Iterable[Sequence[str]]) -> Words:
        forms: dict[str, int] = {}
        places = Ragged.of([forms.setdefault(word, len(forms)) for word in one] for one in sentences)
        words = {word: number for number, word in enumerate(self.words, 1)}
        characters = {character: number for number, character in enumerate(self.characters, 1)}
        numbers = np.array([words.get(_plain(form), UNKNOWN) for form in forms], np.int32)
        ends = (form if len(form) <= 2 * _ENDS else form[:_ENDS] + form[-_ENDS:] for form in forms)
        spellings = Ragged.of([characters.get(c, UNKNOWN) for c in end or " "] for end in ends)
        return Words(places, numbers, spellings)


def _plain(word: str) -> str:
    """Case and digits are the spelling's business."""
    return _DIGITS.sub("0", word.lower())
