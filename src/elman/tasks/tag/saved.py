"""A tagger as its model file holds it, run without torch."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from functools import cached_property
from typing import Any

import numpy as np

from elman.data.conll import BLANK, Sentence
from elman.data.ragged import Places, Ragged
from elman.data.words import EncodedSentences, WordVocabulary
from elman.models.running import runtime_for
from elman.runtime import Runtime
from elman.runtime.model_file import Bundle, array, network, setting
from elman.runtime.network import Array, Network
from elman.tasks.overlap import Hashes, example_hashes
from elman.tasks.tag.baseline import FrequentTag
from elman.tasks.tag.scores import marks_spans, score_tags

HELD_OUT = 2_000  # sentences, by default at most: they measure an accuracy to a tenth of a point


@dataclass(frozen=True, eq=False)
class SavedTagger:
    backbone: Network  # over a sentence's words
    speller: Network  # over a word's characters
    embedding: Array  # of the vocabulary's words
    vocabulary: WordVocabulary
    tags: list[str]
    target: str | None

    @classmethod
    def of(cls, bundle: Bundle) -> SavedTagger:
        vocabulary, tags = (
            setting(bundle, "lexicon", WordVocabulary, any_text=True),
            setting(bundle, "tags", list[str]),
        )
        embedding = array(bundle, "embedding", len(vocabulary.words) + 1, None).astype(np.float32, copy=False)
        speller = network(bundle, "speller", tokens=len(vocabulary.characters) + 1)
        backbone = network(bundle, "main", rows=embedding.shape[1] + speller.output_size, gives=len(tags))
        return cls(backbone, speller, embedding, vocabulary, tags, setting(bundle, "target", str | None))

    def bundle(self, training: dict[str, Any]) -> Bundle:
        settings = {
            "tags": self.tags,
            "target": self.target,
            "lexicon": asdict(self.vocabulary),
            "training": training,
        }
        arrays, networks = {"embedding": self.embedding}, {"speller": self.speller}
        return Bundle("tag", self.backbone, None, settings, arrays, networks)

    def vectors(self, words: EncodedSentences) -> Array:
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
        backbone = self._runtimes[1]
        words = self.vocabulary.encode(sentences)
        table = self.vectors(words)
        scores = np.empty((len(words.sentences.values), len(self.tags)), np.float32)
        for rows in words.sentences.groups() if len(table) else ():
            group = words.sentences.take(rows)
            y = backbone.run(table[group.padded()], group.lengths)
            scores[words.sentences.places(rows)] = y[group.mask]
        return Ragged(scores, words.sentences.lengths)

    def best_tags(self, words: Sequence[str], scores: Ragged) -> list[str]:
        """The likeliest tag of each word that `scores` are for. An empty word gets an empty tag."""
        best = scores.values.argmax(-1)
        return [self.tags[at] if word.strip() else "" for word, at in zip(words, best, strict=True)]

    def tag(self, sentences: Sequence[Sequence[str]]) -> list[list[str]]:
        scores = self.log_probabilities(sentences)
        tags = self.best_tags([word for one in sentences for word in one], scores)
        return [tags[at : at + count] for at, count in zip(scores.starts, scores.lengths, strict=True)]

    def score(self, sentences: Sequence[Sentence], baseline: FrequentTag | None) -> dict[str, Any]:
        words, wanted = [one.words for one in sentences], [one.tags for one in sentences]
        by_span = marks_spans(self.tags)
        baseline = baseline or FrequentTag.constant(sentences)
        return {
            **score_tags(wanted, self.tag(words), by_span),
            "count": int(tag_counts(sentences).sum()),
            "unit": "words",
            "baseline": {
                "name": baseline.name,
                **score_tags(wanted, list(map(baseline.tag, words)), by_span),
            },
        }

    @cached_property
    def _runtimes(self) -> tuple[Runtime, Runtime]:
        return runtime_for(self.speller), runtime_for(self.backbone)


def sentence_hashes(sentences: Sequence[Sentence]) -> Hashes:
    return example_hashes(" ".join(one.words) for one in sentences)


def tag_counts(sentences: Sequence[Sentence]) -> Places:
    """How many words of each sentence are scored."""
    return np.array([len(one.tags) - one.tags.count(BLANK) for one in sentences], np.int64)
