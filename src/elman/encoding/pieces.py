"""Texts as a classifier reads them. Each step is a bag of pieces, so that an unseen word still means something."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from elman.encoding.ragged import Places, Ragged
from elman.encoding.side import tidy
from elman.encoding.vocabulary import MAX_TOKENS

_WORD = re.compile(r"[\w\u0300-\u036f\u0900-\u0963\u0966-\u0dff]+(?:'\w+)?|\S")
_REACH = 4  # characters in the longest piece that ends at a character
_LONGEST_WORD = 30
_FITTED_CHARACTERS = 10_000_000  # the commonest pieces are plain well before this


@dataclass(frozen=True)
class Steps:
    """Sequences for a classifier: rows of numbers or, if there are `bags`, places among those."""

    sequences: Ragged
    bags: Ragged | None = None  # of pieces' numbers

    def take(self, rows: Places) -> Steps:
        return self.using(self.sequences.take(rows))

    def using(self, sequences: Ragged) -> Steps:
        """Parts of these sequences, with only the bags that they use."""
        if self.bags is None:
            return Steps(sequences)
        sequences, used = sequences.renumbered()
        return Steps(sequences, self.bags.take(used))


@dataclass(frozen=True)
class Pieces:
    """A word's pieces are itself and its runs of 3 to 5 characters. A character's are the runs that end in it."""

    tokens: str  # "word" or "char"
    pieces: list[str]  # the first is "", which every bag holds so that none is empty

    @classmethod
    def of(cls, texts: Sequence[str], tokens: str | None) -> Pieces:
        sample = texts[:: sum(map(len, texts)) // _FITTED_CHARACTERS + 1]
        # Names, codes, DNA and Chinese have too few blanks to be read by the word.
        tokens = tokens or ("word" if np.median([len(text.split()) for text in sample]) > 2 else "char")
        forms = Counter(form for text in sample for form in _forms(text, tokens))
        counts: Counter[str] = Counter()
        for form, count in forms.items():
            counts.update(dict.fromkeys(_pieces(form, tokens), count))
        # A piece seen once can only be memorised.
        return cls(tokens, ["", *(piece for piece, count in counts.most_common(MAX_TOKENS) if count > 1)])

    def encode(self, texts: Sequence[str]) -> Steps:
        forms: dict[str, int] = {}
        places = Ragged.of(
            [forms.setdefault(form, len(forms)) for form in _forms(text, self.tokens)] for text in texts
        )
        known = self._numbers
        bags = ([0, *(known[one] for one in _pieces(form, self.tokens) if one in known)] for form in forms)
        return Steps(places, Ragged.of(bags))

    @cached_property
    def _numbers(self) -> dict[str, int]:
        return {piece: number for number, piece in enumerate(self.pieces)}


def plain(text: str) -> str:
    """One spelling for what looks the same: composed accents, straight apostrophes, single blanks."""
    return tidy(text).replace("\u2019", "'")


def words_of(text: str) -> list[str]:
    return _WORD.findall(plain(text).lower())


def _forms(text: str, tokens: str) -> list[str]:
    if tokens == "word":
        return words_of(text) or [" "]
    text = f" {plain(text)} "
    return [text[max(0, end - _REACH) : end] for end in range(2, len(text) + 1)]


def _pieces(form: str, tokens: str) -> list[str]:
    if tokens == "char":
        return list(dict.fromkeys([form[-1], *(form[at:].lower() for at in range(len(form)))]))
    word = f" {form[:_LONGEST_WORD]} "
    runs = (word[at : at + size] for size in (3, 4, 5) for at in range(len(word) - size + 1))
    return list(dict.fromkeys([word, *runs]))
