"""A causal tagger on words as they arrive."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from elman.data.arriving import unreadable, whole_items
from elman.data.conll import split_words
from elman.errors import ElmanError
from elman.runtime.inputs import RaggedEncoder, one_each
from elman.runtime.stream import Stream
from elman.runtime.watching import Answer, Progress
from elman.tasks.tag.saved import SavedTagger

_PIECE = re.compile(r"\S+|\n")


class WordEncoder(RaggedEncoder):
    """Takes a word as a string, and a sequence as text to split or as a list of words."""

    noun = "sentence"

    def __init__(self, tagger: SavedTagger) -> None:
        self.tagger = tagger

    def step(self, given: Any, axes: tuple[int, ...]) -> np.ndarray:
        return self.sequence(one_each(given, axes[0], "word")) if axes else self.sequence([given])[0]

    def sequence(self, given: Any) -> np.ndarray:
        words = split_words(given) if isinstance(given, str) else [*given] if np.iterable(given) else [given]
        if strays := [word for word in words if not isinstance(word, str)]:
            raise ElmanError(f"Expected a word, but got {strays[0]!r:.60}.")
        encoded = self.tagger.vocabulary.encode([words])
        return self.tagger.vectors(encoded)[encoded.sentences.values]


class WordWatcher:
    """Each line is a sentence. `progress.output` marks the last tag, which decides what may follow."""

    def __init__(self, stream: Stream, tagger: SavedTagger) -> None:
        self.stream, self.tagger, self.width = stream, tagger, len(tagger.tags)
        self.progress = Progress(0, stream.state)

    def resume(self, progress: Progress) -> None:
        self.stream.state, self.progress = progress.state, progress

    def items(self, pieces: Iterable[str]) -> Iterator[tuple[int, str]]:
        for line, piece in whole_items(pieces, _PIECE.findall, lambda text: text[-1].isspace()):
            yield from ((line, word) for word in split_words(piece) or [piece])

    def answer(self, word: str, line: int) -> Answer | None:
        if problem := unreadable(word):
            raise ElmanError(f"Line {line} of the input is not text: {problem}.")
        if word == "\n":
            self.stream.reset()
            self.progress = Progress(self.progress.steps, self.stream.state)
            return None
        output, before = self.stream.step(word), self.progress.output
        if not np.isfinite(output).all():
            raise ElmanError(f"Line {line} takes the model out of the range of finite numbers.")
        scheme, last = self.tagger.scheme, -1 if before is None else before.argmax()
        best = int((output + (scheme.costs[last, :-1] if scheme else 0)).argmax())
        chosen = (np.arange(self.width) == best).astype(np.float32)
        self.progress = Progress(self.progress.steps + 1, self.stream.state, chosen)
        probabilities = dict(zip(self.tagger.tags, map(float, output.astype(str)), strict=True))
        tag = self.tagger.tags[best]
        return {
            "step": self.progress.steps,
            "input": word,
            "output": probabilities,
            "label": tag,
            "probability": probabilities[tag],
        }
