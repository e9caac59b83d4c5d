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
from elman.runtime.model_file import Bundle, array, expect, network, setting
from elman.runtime.network import Array, Network
from elman.tasks.overlap import Hashes, example_hashes
from elman.tasks.tag.baseline import FrequentTag
from elman.tasks.tag.schemes import MAX_SPAN_TAGS, Scheme
from elman.tasks.tag.scores import marks_spans, score_tags

HELD_OUT = 2_000  # sentences, by default at most: they measure an accuracy to a tenth of a point


@dataclass(frozen=True, eq=False)
class SavedTagger:
    backbone: Network  # from the vectors of a sentence's words to their tags' probabilities
    speller: Network  # from a word's characters to a vector
    embedding: Array  # of the vocabulary's words
    vocabulary: WordVocabulary
    tags: list[str]
    target: str | None
    legal_spans: bool  # whether the tags must come in an order that BIO or its kin allows

    @classmethod
    def of(cls, bundle: Bundle) -> SavedTagger:
        vocabulary, tags = (
            setting(bundle, "lexicon", WordVocabulary, any_text=True),
            setting(bundle, "tags", list[str]),
        )
        embedding = array(bundle, "embedding", len(vocabulary.words) + 1, None).astype(np.float32, copy=False)
        speller = network(bundle, "speller", tokens=len(vocabulary.characters) + 1)
        backbone = network(bundle, "main", rows=embedding.shape[1] + speller.output_size, gives=len(tags))
        expect(bundle, speller.pooled and not backbone.pooled, "it needs a vector and a tag for each word")
        target, legal = setting(bundle, "target", str | None), setting(bundle, "legal_spans", bool | None)
        expect(bundle, len(set(tags)) == len(tags), "a tag comes twice")
        expect(bundle, not legal or len(tags) <= MAX_SPAN_TAGS, "it has too many kinds of span")
        return cls(backbone, speller, embedding, vocabulary, tags, target, bool(legal))

    def bundle(self, more: dict[str, Any]) -> Bundle:
        settings = {
            "tags": self.tags,
            "target": self.target,
            "lexicon": asdict(self.vocabulary),
            "legal_spans": self.legal_spans,
        }
        arrays, networks = {"embedding": self.embedding}, {"speller": self.speller}
        return Bundle("tag", self.backbone, None, settings | more, arrays, networks)

    def vectors(self, words: EncodedSentences) -> Array:
        """[different words, D]: each word's own vector, and then its spelling's."""
        spelled = np.empty((len(words.numbers), self.speller.output_size), np.float32)
        for rows in words.spellings.groups():
            group = words.spellings.take(rows)
            spelled[rows] = self._runtimes[0].run(group.padded(), group.lengths)
        return np.hstack([self.embedding[words.numbers], spelled])

    def probabilities(self, sentences: Sequence[Sequence[str]]) -> Ragged:
        """[words, tags] for each sentence."""
        words = self.vocabulary.encode(sentences)
        table = self.vectors(words)
        found = np.empty((len(words.sentences.values), len(self.tags)), np.float32)
        for rows in words.sentences.groups() if len(table) else ():
            group = words.sentences.take(rows)
            y = self._runtimes[1].run(table[group.padded()], group.lengths)
            found[words.sentences.places(rows)] = y[group.mask]
        return Ragged(found, words.sentences.lengths)

    def best(self, found: Ragged) -> Places:
        """[words] the numbers of the likeliest tags that are legal."""
        best = found.values.argmax(-1)
        if self.scheme:
            for at, count in zip(found.starts, found.lengths, strict=True):
                best[at : at + count] = self.scheme.best(found.values[at : at + count], self.backbone.causal)
        return best

    def tag(self, sentences: Sequence[Sequence[str]]) -> list[list[str]]:
        """An empty word gets an empty tag."""
        tags = (self.tags[at] for at in self.best(self.probabilities(sentences)))
        return [[next(tags) * bool(word.strip()) for word in one] for one in sentences]

    @cached_property
    def scheme(self) -> Scheme | None:
        return Scheme(self.tags) if self.legal_spans else None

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
