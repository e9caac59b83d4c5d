"""The tag task: a label for each word of a sentence.

DATA is CoNLL or CoNLL-U files: a word and its tag on each line, and an empty line after each sentence.
"""

from __future__ import annotations

import logging
from typing import Any

import numpy as np

from elman.data.conll import BLANK, read_untagged
from elman.data.table import list_columns
from elman.data.table_writer import frame_to_csv
from elman.runtime import Runtime
from elman.runtime.model_file import Bundle
from elman.tasks.tag.options import TagOptions
from elman.tasks.tag.saved import SavedTagger
from elman.tasks.tag.sentences import is_table, tagged_sentences, untagged_sentences
from elman.training.job import Job
from elman.training.splits import stratified_split

log = logging.getLogger("elman")
OPTIONS = TagOptions
RANKED_BY = "accuracy", max


def prepare(data: Any, options: TagOptions, deadline: float) -> Job:
    sentences = tagged_sentences(data, options.encoding, options.target)
    if options.valid is not None:
        train, valid = sentences, tagged_sentences(options.valid, options.encoding, options.target)
    else:
        sides = stratified_split(np.zeros(len(sentences), np.int64), options.valid_fraction, options.seed)
        train, valid = ([sentences[row] for row in rows] for rows in sides)

    from elman.tasks.tag.job import TagJob

    return TagJob(train, valid, options, deadline)


def evaluate(bundle: Bundle, data: Any, encoding: str) -> dict[str, Any]:
    tagger = SavedTagger.of(bundle)
    sentences = tagged_sentences(data, encoding, tagger.target)
    if unseen := {tag for one in sentences for tag in one.tags} - {BLANK, *tagger.tags}:
        log.warning(f"Tags unseen in training count as errors: {list_columns(sorted(unseen))}.")
    return tagger.score(sentences)


def facts(bundle: Bundle) -> dict[str, Any]:
    tagger = SavedTagger.of(bundle)
    parameters = tagger.sentences.parameter_count + tagger.speller.parameter_count + tagger.embedding.size
    return {
        "parameters": parameters,
        "tags": len(tagger.tags),
        "classes": tagger.tags,
        "vocabulary_size": len(tagger.lexicon.words),
    }


def predict(bundle: Bundle, runtime: Runtime, data: Any, encoding: str) -> Any:
    """A DataFrame with a row for each word: its sentence's place from 0, the word, its tag and probability."""
    import pandas as pd

    tagger = SavedTagger.of(bundle)
    sentences = [one.words for one in untagged_sentences(data, encoding, tagger.target, tagger.tags)]
    scores = tagger.log_probabilities(sentences)
    return pd.DataFrame(
        {
            "sentence": np.repeat(np.arange(len(scores)), scores.lengths),
            "word": [word for sentence in sentences for word in sentence],
            "tag": [tagger.tags[best] for best in scores.values.argmax(-1)],
            "probability": np.exp(scores.values.max(-1)),
        }
    )


def predict_text(bundle: Bundle, runtime: Runtime, data: Any, encoding: str) -> str:
    if is_table(data, encoding):
        return frame_to_csv(predict(bundle, runtime, data, encoding))
    tagger = SavedTagger.of(bundle)
    document = read_untagged(data, encoding, tagger.target, tagger.tags)
    return document.with_tags(tagger.tag([one.words for one in document.sentences]))
