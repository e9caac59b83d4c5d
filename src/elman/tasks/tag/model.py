"""A trained tagger."""

from __future__ import annotations

import logging
import re
from typing import TYPE_CHECKING, Any, Unpack

import numpy as np

from elman.data.conll import BLANK, Sentence, read_untagged
from elman.data.options import ReadKeywords
from elman.data.sentences import is_table, tagged_sentences, untagged_sentences
from elman.data.tables import list_columns
from elman.tasks.model import Figures, Model, reads_data
from elman.tasks.overlap import DataRecord, Seen, with_example_overlap
from elman.tasks.tag.baseline import FrequentTag
from elman.tasks.tag.options import TagOptions
from elman.tasks.tag.saved import HELD_OUT, SavedTagger, sentence_hashes, tag_counts

if TYPE_CHECKING:
    import pandas as pd

    from elman.tasks.subject import Subject
    from elman.training.job import Job

log = logging.getLogger("elman")


class TagModel(Model):
    """A tagger: a label for each word of a sentence.

    model = elman.train("tag", "train.conllu")
    model.predict([["The", "kettle", "boils"]])
    """

    training_options = TagOptions
    ranked_by = "accuracy", max

    @classmethod
    def prepare(cls, data: Any, options: TagOptions, deadline: float) -> Job:
        from elman.tasks.tag.job import TagJob, read_split

        return TagJob(*read_split(data, options), options, deadline)

    @reads_data
    def predict(self, data: Any, **reading: Unpack[ReadKeywords]) -> pd.DataFrame:
        """Return a DataFrame with a row for each word: its sentence, the word, its tag and the probability.

            model.predict("new.conllu")

        Args:
            data: A CoNLL or text file, a table, or a list of sentences.
            reading: How to read the data, such as `encoding`.
        """
        options = self._read_options(reading)
        import pandas as pd

        tagger = SavedTagger.of(self.bundle)
        sentences = untagged_sentences(data, options, tagger.target, tagger.tags)
        scores = tagger.log_probabilities([one.words for one in sentences])
        words = [word for one in sentences for word in one.words]
        return pd.DataFrame(
            {
                "sentence": np.repeat(_sentence_names(sentences), scores.lengths),
                "word": words,
                "tag": tagger.best_tags(words, scores),
                "probability": np.where(
                    [bool(word.strip()) for word in words], np.exp(scores.values.max(-1)), np.nan
                ),
            }
        )

    @reads_data
    def evaluate(self, data: Any, *, train: Any = None, **reading: Unpack[ReadKeywords]) -> Figures:
        """Score the model on tagged sentences: accuracy, and F1 where the tags mark spans.

            model.evaluate("test.conllu", train="train.conllu")["accuracy"]

        Args:
            data: Tagged sentences, in any form that training takes.
            train: The training data, to fit the baselines on. A model fresh from `train` has them already.
            reading: How to read the data, such as `encoding`.
        """
        options = self._read_options(reading)
        tagger = SavedTagger.of(self.bundle)
        sentences = tagged_sentences(data, options, tagger.target, trained=True)
        if unseen := {tag for one in sentences for tag in one.tags} - {BLANK, *tagger.tags}:
            log.warning(f"Tags unseen in training count as errors: {list_columns(sorted(unseen))}.")
        if train is None:
            baseline, seen = FrequentTag.of(self.bundle), None
        else:
            baseline, seen = self._fit_baseline(tagged_sentences(train, options, tagger.target, trained=True))
        if baseline is None:
            self._note_missing_baselines()
        figures = tagger.score(sentences, baseline)
        return with_example_overlap(
            figures, self.bundle, sentence_hashes(sentences), seen, tag_counts(sentences)
        )

    def format_predictions(self, data: Any, **options: Any) -> str:
        reading = self._read_options(options)
        if is_table(data, reading):
            return super().format_predictions(data, **options)
        tagger = SavedTagger.of(self.bundle)
        document = read_untagged(data, reading.encoding, tagger.target, tagger.tags)
        return document.with_tags(tagger.tag([one.words for one in document.sentences]))

    def subject(self, data: Any, **reading: Unpack[ReadKeywords]) -> Subject:
        from elman.tasks.tag.probing import Tag

        options = self._read_options(reading)
        return Tag(self.bundle, data, options)

    def _fit_baseline(self, sentences: list[Sentence]) -> tuple[FrequentTag, Seen]:
        hashes = sentence_hashes(sentences)
        train, valid = DataRecord.of(self.bundle).split(np.zeros(len(sentences), np.int64), hashes, HELD_OUT)
        return FrequentTag.fit(sentences[row] for row in train), Seen.of(hashes[train], hashes[valid])

    def _facts(self) -> dict[str, Any]:
        tagger = SavedTagger.of(self.bundle)
        parameters = tagger.backbone.parameter_count + tagger.speller.parameter_count + tagger.embedding.size
        return {
            "parameters": parameters,
            "tags": len(tagger.tags),
            "classes": tagger.tags,
            "vocabulary_size": len(tagger.vocabulary.words),
        }


def _sentence_names(sentences: list[Sentence]) -> np.ndarray:
    """Their positions from 0, or a table's own cells: as integers if that changes none of them."""
    names = [str(at) if one.name is None else one.name for at, one in enumerate(sentences)]
    whole = all(re.fullmatch(r"0|-?[1-9]\d{0,17}", name, re.ASCII) for name in names)
    return np.array(list(map(int, names)), np.int64) if whole else np.array(names, object)
