"""Texts, series and sound as a classifier's input features."""

from __future__ import annotations

import math
import re
import zlib
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain
from typing import ClassVar

import numpy as np

from elman.data.audio import MAX_RATE, MIN_RATE
from elman.data.line_tokenizer import tidy
from elman.data.ragged import Places, Ragged
from elman.data.tables import mean_and_scale
from elman.data.tokenizers import Selection
from elman.data.vocabulary import MAX_TOKENS

_WORD = re.compile(r"[\w\u0300-\u036f\u0900-\u0963\u0966-\u0dff]+(?:'\w+)?|\S")
MAX_CHAR_NGRAM = 4  # characters in the longest piece that ends at a character
_LONGEST_WORD = 30
_FITTED_CHARACTERS = 10_000_000  # the commonest pieces are clear well before this
_MAX_STEPS = 50  # that a series of the median length is cut into
_MAX_CAUSAL_STEPS = 500  # a stream answers once a step, so these are longer only where training needs it
_MAX_OFFSET = 1e5  # standard deviations from zero, where float32 still tells a hundredth of one
_MAX_FLOAT = 1e37
_FITTED_CLIPS = 500
_KEPT_VECTORS = 4096
_MAX_PAIRS = 20_000
# So few that a fifth or more of all possible pairs fall in a bucket that is in use, and the file gives none away.
_BUCKETS_A_PAIR = 4
_PAIR, PRETRAINED = "\n", "\t"  # these start the names of pieces that are no part of a text
CLIP = 20.0  # standard deviations; one outlier must not drown the rest


@dataclass(frozen=True)
class EncodedExamples:
    """Sequences for a classifier: rows of numbers or, if there are `bags`, of indices into those."""

    sequences: Ragged
    bags: Ragged | None = None  # of pieces' numbers

    @classmethod
    def of(cls, sequences: Sequence[np.ndarray]) -> EncodedExamples:
        return cls(Ragged(np.concatenate(sequences), np.array([len(one) for one in sequences])))

    def take(self, rows: Places) -> EncodedExamples:
        return self.using(self.sequences.take(rows))

    def vectors(self, table: np.ndarray) -> np.ndarray:
        """[B, T, D], from a row for each piece."""
        assert self.bags is not None
        sums = np.add.reduceat(table[self.bags.values], self.bags.starts)
        return (sums / np.sqrt(self.bags.lengths, dtype="f4")[:, None])[self.sequences.padded()].sum(2)

    def using(self, sequences: Ragged) -> EncodedExamples:
        """Parts of these sequences, with only the bags that they use."""
        if self.bags is None:
            return EncodedExamples(sequences)
        sequences, used = sequences.renumbered()
        return EncodedExamples(sequences, self.bags.take(used))


@dataclass(frozen=True)
class TextFeatures:
    """Each step of a text is a bag of character n-grams, or pieces, so that an unseen word still means something.

    A word's pieces are itself and its 3- to 5-grams. A character's are the n-grams that end in it. A word's step may
    add two more bags, of one piece each: the pair that it makes with the word before, and its pretrained vector.
    """

    tokens: str  # "word" or "char"
    pieces: list[str]  # the first is "", which every bag holds so that none is empty
    causal: bool = False  # then no step marks the end of a text, which a stream cannot know
    pairs: bool = False
    pretrained: bool = False
    buckets: int = 1 << 32  # into which pairs are hashed

    channels: ClassVar[int] = 0
    segment: ClassVar[int] = 1

    @classmethod
    def of(
        cls, texts: Sequence[str], tokens: str | None, causal: bool = False, format_1: bool = False
    ) -> TextFeatures:
        sample = _sample(texts)
        # Names, codes, DNA and Chinese have too few blanks to be read by the word.
        tokens = tokens or ("word" if np.median([len(text.split()) for text in sample]) > 2 else "char")
        features = cls(tokens, [""], causal, tokens == "word" and not format_1)
        if features.pairs:
            counts = Counter(
                pair for text in {*sample} for pair in {*features._pairs(0, features.units(text))}
            )
            repeated = min(sum(count > 1 for count in counts.values()), _MAX_PAIRS)
            features = replace(features, buckets=_BUCKETS_A_PAIR * max(repeated, 1))
        return features.grown(texts, format_1)

    def grown(self, texts: Sequence[str], format_1: bool = False) -> TextFeatures:
        """With the pieces of these texts after its own."""
        forms: Counter[str] = Counter()
        pairs: Counter[str] = Counter()
        for text, copies in Counter(_sample(texts)).items():
            units = self.units(text)
            forms.update((units if format_1 else [*{*units}]) * copies)
            pairs.update({*self._pairs(0, units)} if self.pairs else ())
        counts: Counter[str] = Counter()
        for form, count in forms.items():
            counts.update(dict.fromkeys(_pieces(form, self.tokens), count))
        # A piece seen once can only be memorised, and would give its text away.
        choose = Selection(min_count=2, format_1=format_1).choose
        new = [*choose(counts, MAX_TOKENS), *choose(pairs, _MAX_PAIRS)]
        return replace(self, pieces=list(dict.fromkeys(self.pieces + new)))

    def is_valid(self) -> bool:
        return self.tokens in ("word", "char") and self.buckets > 0

    def units(self, text: str) -> list[str]:
        """Its words, or each of its characters after those before it."""
        if self.tokens == "word":
            return words_of(text) or [" "]
        text = plain(text)
        return ngrams(" ", text if self.causal and text else text + " ")

    def encode(self, texts: Sequence[str]) -> EncodedExamples:
        forms: dict[str, int] = {}
        each = (self._forms(self.units(text), 0) for text in texts)
        flat = Ragged.of([forms.setdefault(form, len(forms)) for form in one] for one in each)
        steps = Ragged(flat.values.reshape(-1, self._bags), flat.lengths // self._bags)
        return EncodedExamples(steps, Ragged.of(map(self._bag, forms)))

    @property
    def _bags(self) -> int:
        return 1 + self.pairs + self.pretrained

    def _forms(self, units: list[str], before: int) -> Iterable[str]:
        """The names of each step's bags, one step after another."""
        columns = [units]
        if self.pairs:
            columns.append(self._pairs(before, units))
        if self.pretrained:
            columns.append([PRETRAINED + word for word in units])
        known = self._numbers  # the unknown ones share a bag, since most pairs are rare
        columns[1:] = ([name if name in known else "" for name in column] for column in columns[1:])
        return chain.from_iterable(zip(*columns, strict=True))

    def _pairs(self, before: int, words: list[str]) -> list[str]:
        firsts = [before, *map(word_hash, words)]
        return [
            f"{_PAIR}{word_hash(word, first) % self.buckets}"
            for first, word in zip(firsts, words, strict=False)
        ]

    def _bag(self, form: str) -> list[int]:
        pieces = [form] if form[:1] in ("", _PAIR, PRETRAINED) else _pieces(form, self.tokens)
        return [0, *filter(None, map(self._numbers.get, pieces))]

    @cached_property
    def _numbers(self) -> dict[str, int]:
        return {piece: number for number, piece in enumerate(self.pieces)}


class TextVectors:
    """What the saved network reads of one text. It keeps the latest words' vectors, since most come again."""

    def __init__(self, features: TextFeatures, table: np.ndarray) -> None:
        self.features, self.table = features, table
        self._kept: dict[str, np.ndarray] = {}

    def __call__(self, units: list[str], before: int = 0) -> np.ndarray:
        """[T, D]. `before` is the `word_hash` of the word before the first."""
        vectors = np.array([*map(self._vector, self.features._forms(units, before))], np.float32)
        return vectors.reshape(-1, self.features._bags, self.table.shape[1]).sum(1)

    def _vector(self, form: str) -> np.ndarray:
        if (vector := self._kept.get(form)) is None:
            if len(self._kept) >= _KEPT_VECTORS:
                self._kept.clear()
            bag = self.features._bag(form)
            vector = self._kept[form] = self.table.take(bag, 0).sum(0) / math.sqrt(len(bag))
        return vector


def word_hash(word: str, before: int = 0) -> int:
    return zlib.crc32(f"{word} ".encode(errors="surrogatepass"), before)


def _sample(texts: Sequence[str]) -> Sequence[str]:
    return texts[:: sum(map(len, texts)) // _FITTED_CHARACTERS + 1]


def plain(text: str) -> str:
    """One spelling for what looks the same: composed accents, straight apostrophes, single blanks."""
    return tidy(text).replace("\u2019", "'")


def words_of(text: str) -> list[str]:
    return _WORD.findall(plain(text).lower())


def ngrams(before: str, text: str) -> list[str]:
    """The longest piece that ends at each character of the text."""
    text = before + text
    return [text[max(0, end - MAX_CHAR_NGRAM) : end] for end in range(len(before) + 1, len(text) + 1)]


def _pieces(form: str, tokens: str) -> list[str]:
    if tokens == "char":
        return list(dict.fromkeys([form[-1], *(form[at:].lower() for at in range(len(form)))]))
    word = f" {form[:_LONGEST_WORD]} "
    runs = (word[at : at + size] for size in (3, 4, 5) for at in range(len(word) - size + 1))
    return list(dict.fromkeys([word, *runs]))


@dataclass(frozen=True)
class SeriesFeatures:
    """Whole series: without gaps, standardised, and with several rows to a step if they are long."""

    mean: list[float]
    scale: list[float]
    segment: int  # rows to a step
    causal: bool = False
    drops_rest: bool = False  # the rows past the last whole step; format 1 repeated the last row to fill one

    @classmethod
    def of(cls, series: Sequence[np.ndarray], causal: bool = False, format_1: bool = False) -> SeriesFeatures:
        """From series [T, D], with NaN where a value is missing."""
        # What did not vary in training says nothing, whatever it does later.
        mean, scale = mean_and_scale(np.concatenate(series), slice(None), constant=math.inf)
        lengths = [len(one) for one in series]
        segment = math.ceil(np.median(lengths) / (_MAX_CAUSAL_STEPS if causal else _MAX_STEPS))
        if not format_1 and len(set(lengths)) == 1:
            near = sorted(range((segment + 1) // 2, 2 * segment), key=lambda rows: abs(rows - segment))
            segment = min(near, key=lambda rows: lengths[0] % rows > 0)
        return cls(mean.tolist(), scale.tolist(), segment, causal, not format_1)

    def is_valid(self) -> bool:
        """Whether its parts fit together, as those from a damaged file need not."""
        return len(self.mean) == len(self.scale) and min(self.scale, default=0) > 0 and self.segment > 0

    @property
    def channels(self) -> int:
        return len(self.mean)

    @property
    def width(self) -> int:
        return self.channels * self.segment

    @cached_property
    def offset(self) -> np.ndarray:
        """What is subtracted before the network, from a channel that float32 would round away, such as a latitude."""
        return np.where(np.abs(self.mean) > _MAX_OFFSET * np.array(self.scale), self.mean, 0)

    def scaler(self) -> tuple[np.ndarray, np.ndarray]:
        """What the network subtracts from a step's values, and then multiplies them by."""
        parts = self.mean - self.offset, 1 / np.array(self.scale)
        shift, factor = (
            np.tile(one.clip(-_MAX_FLOAT, _MAX_FLOAT), self.segment).astype("f4") for one in parts
        )
        return shift, factor

    def filled(self, series: np.ndarray) -> np.ndarray:
        """A gap is interpolated or, for a causal model, takes the latest value. An absent channel is at its mean."""
        missing = np.isnan(series)
        series = series.copy() if missing.any() else series
        for at in np.flatnonzero(missing.any(0)):
            rows, known, mean = np.arange(len(series)), np.flatnonzero(~missing[:, at]), self.mean[at]
            values = series[known, at].clip(mean - CLIP * self.scale[at], mean + CLIP * self.scale[at])
            if self.causal or not len(known):
                series[:, at] = np.append(mean, values)[np.searchsorted(known, rows, "right")]
            else:
                series[:, at] = np.interp(rows, known, values)
        return series

    def scaled(self, series: np.ndarray) -> np.ndarray:
        return ((self.filled(series) - self.mean) / self.scale).clip(-CLIP, CLIP).astype(np.float32)

    def rows(self, series: np.ndarray) -> np.ndarray:
        """What the saved network reads."""
        return self._whole_steps(self.filled(series) - self.offset)

    def encode(self, series: Sequence[np.ndarray]) -> EncodedExamples:
        return EncodedExamples.of(
            [self._whole_steps(self.scaled(one)).reshape(-1, self.width) for one in series]
        )

    def _whole_steps(self, series: np.ndarray) -> np.ndarray:
        steps = len(series) / self.segment
        steps = max(1, math.floor(steps)) if self.drops_rest else math.ceil(steps)
        return series.take(np.arange(steps * self.segment), 0, mode="clip")


@dataclass(frozen=True)
class SoundFeatures:
    """Sound as log-mel spectra: of 32 ms under a Hann window, every 16 ms, in bands up to 8 kHz."""

    rate: int
    mean: list[float]  # of each band
    scale: float

    channels: ClassVar[int] = 1
    width: ClassVar[int] = 40  # bands
    floor: ClassVar[float] = 1e-10  # on a band's power: about the noise of 16-bit samples

    @classmethod
    def of(cls, clips: Sequence[np.ndarray], rate: int) -> SoundFeatures:
        spectra = cls(rate, [], 1).encode(clips[:: len(clips) // _FITTED_CLIPS + 1]).sequences.values
        return cls(rate, spectra.mean(0).tolist(), max(float(spectra.std()), 1.0))

    def is_valid(self) -> bool:
        return MIN_RATE <= self.rate <= MAX_RATE and len(self.mean) == self.width and self.scale > 0

    @property
    def segment(self) -> int:
        """The hop, in samples. A window is two of them."""
        return round(0.016 * self.rate)

    @cached_property
    def window(self) -> np.ndarray:
        return (np.hanning(2 * self.segment + 1)[:-1] / self.segment).astype(np.float32)

    @cached_property
    def filters(self) -> np.ndarray:
        """[bins, bands], for the DFT's first bins. They are triangles, evenly spaced in mels."""
        hertz, top = np.fft.rfftfreq(len(self.window), 1 / self.rate), min(0.475 * self.rate, 8000)
        mels = np.log1p(hertz[hertz <= top] / 700)
        edges, step = np.linspace(np.log1p(60 / 700), np.log1p(top / 700), self.width + 2, retstep=True)
        filters = np.maximum(0, 1 - np.abs(mels[:, None] - edges[1:-1]) / step)
        # The leak keeps a band above the rounding errors of a loud one, which differ from runtime to runtime.
        return (filters / np.maximum(filters.sum(0), 1e-9) + 1e-8).astype(np.float32)

    @cached_property
    def balance(self) -> np.ndarray:
        """[bands, bands]. It scales a spectrum's shape up and its loudness down, which would otherwise drown it."""
        return ((2 * np.eye(self.width) - 1.5 / self.width) / self.scale).astype(np.float32)

    def standardised(self, spectra: np.ndarray) -> np.ndarray:
        return (spectra - np.array(self.mean, np.float32)) @ self.balance

    def rows(self, clip: np.ndarray) -> np.ndarray:
        """What the saved network reads: whole hops, and at least one."""
        if len(clip) < self.segment:
            return np.pad(clip, ((0, self.segment - len(clip)), (0, 0)))
        return clip[: len(clip) - len(clip) % self.segment]

    def scaled(self, clip: np.ndarray) -> np.ndarray:
        """[hops, bands]. It is computed once for all of training, and by the FFT, which a saved network lacks."""
        hops = self.rows(clip).astype(np.float32).reshape(-1, self.segment)
        windows = np.hstack([np.vstack([0 * hops[:1], hops[:-1]]), hops]) * self.window
        power = np.abs(np.fft.rfft(windows)[:, : len(self.filters)]) ** 2
        return np.log(power @ self.filters + self.floor)

    def encode(self, clips: Sequence[np.ndarray]) -> EncodedExamples:
        return EncodedExamples.of(list(map(self.scaled, clips)))


Features = TextFeatures | SeriesFeatures | SoundFeatures
