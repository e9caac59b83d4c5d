"""A tagger as its model file holds it, run without torch."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from functools import cached_property
from typing import Any

import numpy as np

from elman.data.conll import BLANK, Sentence
from elman.data.lexicon import Lexicon, Words
from elman.data.ragged import Ragged
from elman.models.running import runtime_for
from elman.runtime import Runtime
from elman.runtime.model_file import Bundle, array, network, setting
from elman.runtime.stack import Array, Stack
from elman.tasks.tag.baseline import FrequentTag
from elman.tasks.tag.scores import marks_spans, score_tags


@dataclass(frozen=True, eq=False)
class SavedTagger:
    sentences: Stack
    speller: Stack
    embedding: Array  # of the lexicon's words
    lexicon: Lexicon
    tags: list[str]
    target: str | None
    baseline: FrequentTag

    @classmethod
    def of(cls, bundle: Bundle) -> SavedTagger:
        lexicon, tags = setting(bundle, "lexicon", Lexicon, any_text=True), setting(bundle, "tags", list[str])
        embedding = array(bundle, "embedding", len(lexicon.words) + 1, None).astype(np.float32, copy=False)
        speller = network(bundle, "speller", tokens=len(lexicon.characters) + 1)
        sentences = network(bundle, "main", rows=embedding.shape[1] + speller.output_size, gives=len(tags))
        baseline = setting(bundle, "baseline", FrequentTag, any_text=True)
        return cls(
            sentences, speller, embedding, lexicon, tags, setting(bundle, "target", str | None), baseline
        )

    def bundle(self, training: dict[str, Any]) -> Bundle:
        settings = {
            "tags": self.tags,
            "target": self.target,
            "lexicon": asdict(self.lexicon),
            "baseline": asdict(self.baseline),
            "training": training,
        }
        arrays, stacks = {"embedding": self.embedding}, {"speller": self.speller}
        return Bundle("tag", self.sentences, None, settings, arrays, stacks)

    def vectors(self, words: Words) -> Array:
        """[different words, D]: each word's own vector, and then its spelling's."""
        speller = self._runtimes[0]
        half = self.speller.output_size // 2
        spelled = np.empty((len(words.numbers), self.speller.output_size), np.float32)
        for rows in words.spellings.groups():
            group = words.spellings.take(rows)
            y = speller.run(group.padded(), group.lengths)
            spelled[rows] = np.hstack([y[np.arange(len(y)), group.lengths - 1, :half], y[:, 0, half:]])
        return np.hstack([self.embedding[words.numbers], spelled])

    def log_probabilities(self, sentences: Sequence[Sequence[str]]) -> Ragged:
        """[words, tags] for each sentence."""
        reader = self._runtimes[1]
        words = self.lexicon.encode(sentences)
        table = self.vectors(words)
        scores = np.empty((len(words.sentences.values), len(self.tags)), np.float32)
        for rows in words.sentences.groups() if len(table) else ():
            group = words.sentences.take(rows)
            y = reader.run(table[group.padded()], group.lengths)
            scores[words.sentences.places(rows)] = y[group.mask]
        return Ragged(scores, words.sentences.lengths)

    def tag(self, sentences: Sequence[Sequence[str]]) -> list[list[str]]:
        scores = self.log_probabilities(sentences)
        tags = [self.tags[best] for best in scores.values.argmax(-1)]
        return [tags[at : at + count] for at, count in zip(scores.starts, scores.lengths, strict=True)]

    def score(self, sentences: Sequence[Sentence]) -> dict[str, Any]:
        words, wanted = [one.words for one in sentences], [one.tags for one in sentences]
        by_span = marks_spans(self.tags)
        baseline = score_tags(wanted, list(map(self.baseline.tag, words)), by_span)
        return {
            **score_tags(wanted, self.tag(words), by_span),
            "count": sum(tag != BLANK for tags in wanted for tag in tags),
            "unit": "words",
            "baseline": {"name": self.baseline.name, **baseline},
        }

    @cached_property
    def _runtimes(self) -> tuple[Runtime, Runtime]:
        return runtime_for(self.speller), runtime_for(self.sentences)
