"""Texts and series as a classifier's input features."""

from __future__ import annotations

import math
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from elman.data.line_tokenizer import tidy
from elman.data.ragged import Places, Ragged
from elman.data.tables import mean_and_scale
from elman.data.tokenizers import Selection
from elman.data.vocabulary import MAX_TOKENS

_WORD = re.compile(r"[\w\u0300-\u036f\u0900-\u0963\u0966-\u0dff]+(?:'\w+)?|\S")
_MAX_CHAR_NGRAM = 4  # characters in the longest piece that ends at a character
_LONGEST_WORD = 30
_FITTED_CHARACTERS = 10_000_000  # the commonest pieces are clear well before this
_MAX_STEPS = 50  # that a series of the median length is cut into
_CLIP = 20.0  # standard deviations; one outlier must not drown the rest


@dataclass(frozen=True)
class EncodedExamples:
    """Sequences for a classifier: rows of numbers or, if there are `bags`, indices into those."""

    sequences: Ragged
    bags: Ragged | None = None  # of pieces' numbers

    def take(self, rows: Places) -> EncodedExamples:
        return self.using(self.sequences.take(rows))

    def using(self, sequences: Ragged) -> EncodedExamples:
        """Parts of these sequences, with only the bags that they use."""
        if self.bags is None:
            return EncodedExamples(sequences)
        sequences, used = sequences.renumbered()
        return EncodedExamples(sequences, self.bags.take(used))


@dataclass(frozen=True)
class TextFeatures:
    """Each step of a text is a bag of character n-grams, or pieces, so that an unseen word still means something.

    A word's pieces are itself and its 3- to 5-grams. A character's are the n-grams that end in it.
    """

    tokens: str  # "word" or "char"
    pieces: list[str]  # the first is "", which every bag holds so that none is empty

    @classmethod
    def of(cls, texts: Sequence[str], tokens: str | None, format_1: bool = False) -> TextFeatures:
        sample = texts[:: sum(map(len, texts)) // _FITTED_CHARACTERS + 1]
        # Names, codes, DNA and Chinese have too few blanks to be read by the word.
        tokens = tokens or ("word" if np.median([len(text.split()) for text in sample]) > 2 else "char")
        each = (_forms(text, tokens) for text in sample)
        forms = Counter(form for found in each for form in (found if format_1 else set(found)))
        counts: Counter[str] = Counter()
        for form, count in forms.items():
            counts.update(dict.fromkeys(_pieces(form, tokens), count))
        # A piece seen once can only be memorised, and would give its text away.
        return cls(tokens, ["", *Selection(min_count=2, format_1=format_1).choose(counts, MAX_TOKENS)])

    def encode(self, texts: Sequence[str]) -> EncodedExamples:
        forms: dict[str, int] = {}
        indices = Ragged.of(
            [forms.setdefault(form, len(forms)) for form in _forms(text, self.tokens)] for text in texts
        )
        known = self._numbers
        bags = ([0, *(known[one] for one in _pieces(form, self.tokens) if one in known)] for form in forms)
        return EncodedExamples(indices, Ragged.of(bags))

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
    return [text[max(0, end - _MAX_CHAR_NGRAM) : end] for end in range(2, len(text) + 1)]


def _pieces(form: str, tokens: str) -> list[str]:
    if tokens == "char":
        return list(dict.fromkeys([form[-1], *(form[at:].lower() for at in range(len(form)))]))
    word = f" {form[:_LONGEST_WORD]} "
    runs = (word[at : at + size] for size in (3, 4, 5) for at in range(len(word) - size + 1))
    return list(dict.fromkeys([word, *runs]))


@dataclass(frozen=True)
class SeriesFeatures:
    """Whole series: interpolated, standardised, and with several rows to a step if they are long."""

    mean: list[float]
    scale: list[float]
    segment: int  # rows to a step

    @classmethod
    def of(cls, series: Sequence[np.ndarray]) -> SeriesFeatures:
        """From series [T, D], with NaN where a value is missing."""
        # What did not vary in training says nothing, whatever it does later.
        mean, scale = mean_and_scale(np.concatenate(series), slice(None), constant=math.inf)
        segment = math.ceil(np.median([len(one) for one in series]) / _MAX_STEPS)
        return cls(mean.tolist(), scale.tolist(), segment)

    @property
    def width(self) -> int:
        return len(self.mean) * self.segment

    def scaled(self, series: np.ndarray) -> np.ndarray:
        """A gap is interpolated linearly, since the whole series is at hand. An absent channel is at its mean."""
        scaled = ((series - self.mean) / self.scale).clip(-_CLIP, _CLIP).astype(np.float32)
        missing = np.isnan(scaled)
        for at in np.flatnonzero(missing.any(0)):
            known = np.flatnonzero(~missing[:, at])
            scaled[:, at] = np.interp(np.arange(len(scaled)), known, scaled[known, at]) if len(known) else 0
        return scaled

    def encode(self, series: Sequence[np.ndarray]) -> EncodedExamples:
        parts = []
        for one in series:
            rows = np.arange(math.ceil(len(one) / self.segment) * self.segment)
            parts.append(self.scaled(one).take(rows, 0, mode="clip").reshape(-1, self.width))
        return EncodedExamples(Ragged(np.concatenate(parts), np.array([len(part) for part in parts])))
