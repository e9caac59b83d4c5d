"""Streams of a causal classifier. Each step gives the probabilities for all that has been read so far."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from elman.data.arriving import unreadable, whole_items
from elman.data.audio import check_samples
from elman.data.features import MAX_CHAR_NGRAM, SeriesFeatures, TextVectors, ngrams, word_hash, words_of
from elman.data.options import ReadOptions
from elman.data.tables import Schema
from elman.errors import ElmanError, ShapeError
from elman.runtime.engine import Engine
from elman.runtime.inputs import ArrayEncoder, Batch, RowEncoder, one_each, padded
from elman.runtime.network import Array
from elman.runtime.stream import Stream, TableStream, forward_filled
from elman.runtime.watching import Answer, Outcome, Progress, Row, TableWatcher
from elman.tasks.classify.saved import SavedClassifier
from elman.tasks.classify.scores import THRESHOLD


class SampleEncoder(ArrayEncoder):
    def step(self, given: Any, axes: tuple[int, ...]) -> np.ndarray:
        return check_samples(super().step(given, axes))

    def feed(self, given: Any, axes: tuple[int, ...], lengths: Any) -> Batch:
        xs, lengths = super().feed(given, axes, lengths)
        check_samples(xs if lengths is None else xs[np.arange(xs.shape[1]) < lengths[:, None]])
        return xs, lengths


class RowStream(TableStream):
    """Takes a series' rows, as arrays or by column name. A missing number takes its channel's latest value."""

    def __init__(
        self, engine: Engine, saved: SavedClassifier, options: ReadOptions, count: int | None
    ) -> None:
        schema, features = _row_schema(saved), saved.features
        mean = np.array(features.mean) if isinstance(features, SeriesFeatures) else np.zeros(1)
        self._offset = getattr(features, "offset", 0)
        self._is_sound = not isinstance(features, SeriesFeatures)
        self._categorical = [
            name in schema.categories for name in schema.inputs for _ in schema.features([name])
        ]
        super().__init__(engine, RowEncoder(schema, options, schema.inputs), count, mean, {})
        self.outputs = saved.classes

    def step(self, x: Any) -> Array:
        """Read one row, or one for each stream of a batch, and return the probabilities after it."""
        row = self._known(self._encoder.step(x, self._axes))
        with self._lock:
            latest = self._states["latest"]
            np.copyto(latest, row, where=~np.isnan(row))
            return self._step(self._unbatched(latest) - self._offset)

    def _skip(self, count: int) -> None:
        self._advance(np.full((len(self), count, len(self._mean)), np.nan), None)

    def _advance(self, xs: np.ndarray, lengths: np.ndarray | None, last: bool = False) -> Array:
        latest = self._states["latest"]
        rows = forward_filled(np.concatenate([latest[:, None], self._known(xs)], 1))
        outputs = Stream._advance(self, rows[:, 1:] - self._offset, lengths, last)
        latest[:] = rows[np.arange(len(rows)), -1 if lengths is None else lengths]
        return outputs

    def _known(self, rows: np.ndarray) -> np.ndarray:
        """A missing category is none of the known ones, as in training."""
        if self._is_sound:
            check_samples(np.nan_to_num(rows))
        return np.where(np.isnan(rows) & self._categorical, 0, rows) if self.schema.categories else rows


class TextStream(Stream):
    """Takes whole words or, for a model of characters, any piece of a text.

    stream.feed("Broke in a")        # [3, classes]
    stream.step("day")               # [classes]
    """

    def __init__(self, engine: Engine, vectors: TextVectors, count: int | None) -> None:
        self._vectors, self.by_word = vectors, vectors.features.tokens == "word"
        super().__init__(engine, ArrayEncoder(engine.network), count)

    def step(self, x: Any) -> Array:
        """Read one word or character, or one for each stream of a batch, and return the probabilities after it."""
        texts = self._texts(x)
        if not all(texts):
            raise ShapeError(f"A step takes a {'word' if self.by_word else 'character'}, not {x!r:.40}.")
        return self._unbatched(self._read(texts, True))

    def feed(self, xs: Any, lengths: Any = None, *, last: bool = False) -> Array:
        """Read a text, or one for each stream of a batch, and return the probabilities after each of its steps.

        Args:
            xs: A string, or a list of its words.
            lengths: Not for texts, each of which has its own.
            last: Return only the probabilities after the last step.
        """
        if lengths is not None:
            raise ShapeError("lengths= is for padded arrays. Give each stream a text of its own length.")
        return self._unbatched(self._read(self._texts(xs), last))

    def _initial_states(self) -> dict[str, np.ndarray]:
        """The last word's hash, or the last characters' code points, where 0 is none."""
        return {"context": np.array([0.0] if self.by_word else [0.0] * (MAX_CHAR_NGRAM - 2) + [ord(" ")])}

    def _texts(self, given: Any) -> list[Any]:
        texts = []
        for text in one_each(given, len(self), "text") if self._axes else [given]:
            if isinstance(text, list | tuple) and all(isinstance(part, str) for part in text):
                text = (" " * self.by_word).join(text)
            if not isinstance(text, str):
                raise ShapeError(f"Expected a string or a list of words, but got {text!r:.40}.")
            spelled = re.sub(r"\s", " ", unicodedata.normalize("NFC", text)).replace("\u2019", "'")
            texts.append(words_of(text) if self.by_word else spelled)
        return texts

    def _read(self, texts: list[Any], last: bool) -> Array:
        with self._lock:
            contexts = self._states["context"]
            # A state may come from anywhere.
            numbers = (
                np.nan_to_num(contexts).clip(0, 2**32 - 1 if self.by_word else 0x10FFFF).astype(np.int64)
            )
            rows = []
            for at, (text, before) in enumerate(zip(texts, numbers.tolist(), strict=True)):
                if self.by_word:
                    rows.append(self._vectors(text, before[0]))
                    contexts[at] = word_hash(text[-1]) if text else before
                else:
                    text = re.sub(" +", " ", chr(before[-1]) + text)[1:]  # as in `predict`, blanks count once
                    rows.append(self._vectors(ngrams("".join(map(chr, filter(None, before))), text)))
                    contexts[at] = [*before, *map(ord, text[-len(before) :])][-len(before) :]
            return self._advance(*padded(rows), last)


class SeriesWatcher(TableWatcher):
    """Each id is a series of its own."""

    def __init__(self, stream: RowStream, options: ReadOptions, saved: SavedClassifier) -> None:
        super().__init__(stream, options)
        self.saved = saved

    def _as_answer(self, row: Row, outcome: Outcome) -> Answer:
        assert outcome.output is not None
        return _answer(self.progress.steps, row, outcome.output, self.saved)


class TextWatcher:
    """Each line is a text of its own."""

    width = 0

    def __init__(self, stream: TextStream, saved: SavedClassifier) -> None:
        self.stream, self.saved = stream, saved
        self.progress = Progress(0, stream.state)

    def resume(self, progress: Progress) -> None:
        self.stream.state, self.progress = progress.state, progress

    def items(self, pieces: Iterable[str]) -> Iterator[tuple[int, str]]:
        if self.stream.by_word:
            return whole_items(pieces, re.compile(r"\S+|\s").findall, lambda text: text[-1].isspace())
        return whole_items(pieces, list, lambda text: True)

    def answer(self, item: str, line: int) -> Answer | None:
        if problem := unreadable(item):
            raise ElmanError(f"Line {line} of the input is not text: {problem}.")
        if item == "\n":
            self.stream.reset()
        outputs = self.stream.feed(item.strip("\n"))
        self.progress = Progress(self.progress.steps + bool(len(outputs)), self.stream.state)
        return _answer(self.progress.steps, item, outputs[-1], self.saved) if len(outputs) else None


def _answer(step: int, given: Any, output: np.ndarray, saved: SavedClassifier) -> Answer:
    shares = [float(f"{value:.7g}") if np.isfinite(value) else None for value in output]
    label: Any = (
        saved.labels[output.argmax()] if output.any() else None
    )  # zeros come before the first whole step
    if saved.recipe.target == "labels":
        label = [saved.labels[at] for at in np.flatnonzero(output >= THRESHOLD)]
    return {
        "step": step,
        "input": given,
        "label": label,
        "output": dict(zip(saved.classes, shares, strict=True)),
    }


def _row_schema(saved: SavedClassifier) -> Schema:
    """Of a table with a row for each step. Channels that training gave no names are numbered."""
    schema, count = saved.schema, saved.features.channels
    if schema and schema.layout in ("long", "file"):
        # A row may hold its label, which is no number.
        return replace(schema, categories=schema.categories | {name: [] for name in schema.targets})
    named = schema.inputs if schema and schema.layout == "lists" and len(schema.inputs) == count else []
    names = named or [str(at + 1) for at in range(count)]
    return Schema([], names, file=names, has_header=bool(named))
