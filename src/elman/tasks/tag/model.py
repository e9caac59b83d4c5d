"""A trained tagger."""

from __future__ import annotations

import logging
from typing import TYPE_CHECKING, Any, Unpack

import numpy as np

from elman.data.conll import BLANK, read_untagged
from elman.data.options import ReadKeywords
from elman.data.table import list_columns
from elman.tasks.model import Figures, Model, reads_data
from elman.tasks.tag.options import TagOptions
from elman.tasks.tag.saved import SavedTagger
from elman.tasks.tag.sentences import is_table, tagged_sentences, untagged_sentences
from elman.training.splits import stratified_split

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
        sentences = tagged_sentences(data, options.encoding, options.target)
        if options.valid is not None:
            train, valid = sentences, tagged_sentences(options.valid, options.encoding, options.target)
        else:
            sides = stratified_split(np.zeros(len(sentences), np.int64), options.valid_fraction, options.seed)
            train, valid = ([sentences[row] for row in rows] for rows in sides)

        from elman.tasks.tag.job import TagJob

        return TagJob(train, valid, options, deadline)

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
        sentences = [
            one.words for one in untagged_sentences(data, options.encoding, tagger.target, tagger.tags)
        ]
        scores = tagger.log_probabilities(sentences)
        return pd.DataFrame(
            {
                "sentence": np.repeat(np.arange(len(scores)), scores.lengths),
                "word": [word for sentence in sentences for word in sentence],
                "tag": [tagger.tags[best] for best in scores.values.argmax(-1)],
                "probability": np.exp(scores.values.max(-1)),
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
        sentences = tagged_sentences(data, options.encoding, tagger.target)
        if unseen := {tag for one in sentences for tag in one.tags} - {BLANK, *tagger.tags}:
            log.warning(f"Tags unseen in training count as errors: {list_columns(sorted(unseen))}.")
        return tagger.score(sentences)

    def format_predictions(self, data: Any, **options: Any) -> str:
        encoding = self._read_options(options).encoding
        if is_table(data, encoding):
            return super().format_predictions(data, **options)
        tagger = SavedTagger.of(self.bundle)
        document = read_untagged(data, encoding, tagger.target, tagger.tags)
        return document.with_tags(tagger.tag([one.words for one in document.sentences]))

    def subject(self, data: Any, **reading: Unpack[ReadKeywords]) -> Subject:
        from elman.tasks.tag.probing import Tag

        options = self._read_options(reading)
        return Tag(self.bundle, data, options.encoding)

    def _facts(self) -> dict[str, Any]:
        tagger = SavedTagger.of(self.bundle)
        parameters = tagger.sentences.parameter_count + tagger.speller.parameter_count + tagger.embedding.size
        return {
            "parameters": parameters,
            "tags": len(tagger.tags),
            "classes": tagger.tags,
            "vocabulary_size": len(tagger.lexicon.words),
        }
