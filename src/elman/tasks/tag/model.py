"""A trained tagger."""

from __future__ import annotations

import logging
import re
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, Unpack

import numpy as np

from elman.data.conll import BLANK, Sentence, read_untagged
from elman.data.frames import as_frame
from elman.data.labels import typed_labels
from elman.data.options import ReadKeywords
from elman.data.ragged import Ragged
from elman.data.sentences import holds_words, is_table, tagged_sentences, untagged_sentences
from elman.data.tables import list_columns
from elman.errors import ElmanError
from elman.runtime import Runtime
from elman.runtime.model_file import Bundle, setting
from elman.runtime.network import Array
from elman.runtime.stream import Stream
from elman.runtime.watching import Watcher
from elman.tasks.model import Figures, Model, PathLike, reads_data
from elman.tasks.overlap import DataRecord, Seen, with_example_overlap
from elman.tasks.tag.baseline import FrequentTag
from elman.tasks.tag.options import TagOptions
from elman.tasks.tag.saved import HELD_OUT, SavedTagger, sentence_hashes, tag_counts
from elman.tasks.tag.streaming import WordEncoder, WordWatcher

if TYPE_CHECKING:
    import pandas as pd

    from elman.tasks.subject import Subject
    from elman.training.job import Job

log = logging.getLogger("elman")


class TagModel(Model):
    """A tagger: a label for each word of a sentence, or at every row of a table.

    model = elman.train("tag", "train.conllu")
    model.predict([["The", "kettle", "boils"]])
    """

    training_options = TagOptions
    ranked_by = "accuracy", max
    learned_arrays = ("embedding",)

    def __new__(cls, bundle: Bundle | None = None, path: Any = None) -> TagModel:
        """The tagger of a table's rows is of a subclass."""
        from elman.tasks.tag.rows import RowTagModel

        return super().__new__(RowTagModel if bundle and "columns" in bundle.settings else cls)

    @classmethod
    def prepare(cls, data: Any, options: TagOptions, deadline: float) -> Job:
        from elman.tasks.tag.job import words_job
        from elman.tasks.tag.row_job import rows_job

        words = False
        if not (options.inputs or options.id or options.time):
            words, data = holds_words(data, options.reading)
        return (words_job if words else rows_job)(data, options, deadline)

    @property
    def classes(self) -> list[Any]:
        """The labels, in the order of `predict_proba`'s columns and of a stream's outputs."""
        kind = setting(self.bundle, "label_type", str | None)
        return typed_labels(setting(self.bundle, "tags", list[str]), kind or "str")

    @reads_data
    def predict(self, data: Any, **reading: Unpack[ReadKeywords]) -> pd.DataFrame:
        """Return a DataFrame with a row for each word: its sentence, the word, its tag and the probability.

            model.predict("new.conllu")

        The tagger of a table gives a row for each of the table's, with the label under its column's name.

        Args:
            data: A CoNLL or text file, a table, or a list of sentences.
            reading: How to read the data, such as `encoding`.
        """
        sentences, found = self._probabilities(data, reading)
        words, classes = [word for one in sentences for word in one.words], self.classes
        best, real = self._tagger.best(found), [bool(word.strip()) for word in words]
        return as_frame(
            {
                "sentence": np.repeat(_sentence_names(sentences), found.lengths),
                "word": words,
                "tag": [classes[at] if one else "" for at, one in zip(best, real, strict=True)],
                "probability": np.where(real, found.values[np.arange(len(best)), best], np.nan),
            }
        )

    @reads_data
    def predict_proba(self, data: Any, **reading: Unpack[ReadKeywords]) -> pd.DataFrame:
        """Return a DataFrame with the rows of `predict`, and a column of probabilities for each of `classes`.

            model.predict_proba(["The kettle boils"])

        Args:
            data: As for `predict`.
            reading: How to read the data, such as `encoding`.
        """
        return as_frame(dict(zip(self.classes, self._probabilities(data, reading)[1].values.T, strict=True)))

    def word_vectors(self, words: str | Sequence[str]) -> Array:
        """Return what an exported word tagger reads, as an array [words, inputs]. A word's vector has no context.

            x = model.word_vectors("The kettle boils")[None]

        Args:
            words: A list of words, or a text to split into them.
        """
        if "columns" in self.bundle.settings:
            raise ElmanError("This model tags a table's rows, and has no words.")
        return WordEncoder(self._tagger).sequence(words)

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
        tagger = self._tagger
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
        tagger = self._tagger
        document = read_untagged(data, reading.encoding, tagger.target, tagger.tags)
        return document.with_tags(tagger.tag([one.words for one in document.sentences]))

    def export(self, path: PathLike, *, prefix: str | None = None) -> str:
        """Write the network as ONNX or C, and return a line that says what the file holds.

            model.export("tagger.onnx")

        It gives `predict_proba`'s rows. That of a tagger of words reads `word_vectors`.

        Args:
            path: FILE.onnx, FILE.c or FILE.h.
            prefix: What every name in the C file starts with. Default: the file's name.
        """
        if not self.bundle.networks:
            return super().export(path, prefix=prefix)
        sentences = Model(replace(self.bundle, networks={}, arrays={}), self.path)
        return (
            f"{sentences.export(path, prefix=prefix)}. It reads each word's vector, from model.word_vectors"
        )

    def stream(self) -> Stream:
        return self._causal_runtime().stream(WordEncoder(self._tagger))

    def streams(self, count: int) -> Stream:
        return self._causal_runtime().streams(count, WordEncoder(self._tagger))

    def watcher(self, **reading: Unpack[ReadKeywords]) -> Watcher:
        self._read_options(reading)
        return WordWatcher(self.stream(), self._tagger)

    def subject(self, data: Any, **reading: Unpack[ReadKeywords]) -> Subject:
        from elman.tasks.tag.probing import Tag

        options = self._read_options(reading)
        return Tag(self.bundle, data, options)

    @cached_property
    def _tagger(self) -> SavedTagger:
        return SavedTagger.of(self.bundle)

    def _probabilities(self, data: Any, reading: Any) -> tuple[list[Sentence], Ragged]:
        options, tagger = self._read_options(reading), self._tagger
        sentences = untagged_sentences(data, options, tagger.target, tagger.tags)
        return sentences, tagger.probabilities([one.words for one in sentences])

    def _causal_runtime(self) -> Runtime:
        if not self._tagger.backbone.causal:
            raise ElmanError(
                "This tagger reads a sentence both ways, so it cannot stream. Train it with --causal, or give "
                "it whole sentences with `elman predict`."
            )
        return self.runtime

    def _fit_baseline(self, sentences: list[Sentence]) -> tuple[FrequentTag, Seen]:
        hashes = sentence_hashes(sentences)
        train, valid = DataRecord.of(self.bundle).split(np.zeros(len(sentences), np.int64), hashes, HELD_OUT)
        return FrequentTag.fit(sentences[row] for row in train), Seen.of(hashes[train], hashes[valid])

    def _facts(self) -> dict[str, Any]:
        tagger = self._tagger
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
