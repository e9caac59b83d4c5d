"""A tagger, for the memory probes. Of words, they measure its memory of a sentence and not of a spelling."""

from __future__ import annotations

from typing import Any

import numpy as np

from elman.data.conll import split_words
from elman.data.options import ReadOptions
from elman.data.sentences import tagged_sentences
from elman.runtime.model_file import Bundle
from elman.runtime.network import Network
from elman.tasks.regress.probing import Regress
from elman.tasks.regress.regressor import Data
from elman.tasks.subject import Subject, Tokens
from elman.tasks.tag.labeller import Labeller
from elman.tasks.tag.saved import SavedTagger


class Tag(Subject):
    loss_name = "nats a tag"
    output_name = "the tag"
    outputs_logits = gives_probabilities = True

    def __init__(self, bundle: Bundle, data: Any, options: ReadOptions) -> None:
        tagger = SavedTagger.of(bundle)
        sentences = tagged_sentences(data, options, tagger.target, trained=True)
        words = tagger.vocabulary.encode(one.words for one in sentences)
        super().__init__(tagger.backbone, words.sentences)
        names = list(dict.fromkeys(word for one in sentences for word in one.words))
        self.tokens = Tokens(names, tagger.vectors(words), split_words, " ")
        self.unit, self.lookahead = "word", 0 if tagger.backbone.causal else 16
        numbers = {tag: number for number, tag in enumerate(tagger.tags)}
        self.use_targets(np.array([numbers.get(tag, -1) for one in sentences for tag in one.tags]))


class RowTag(Regress):
    loss_name = "nats a label"
    output_name = "the label"
    outputs_logits = gives_probabilities = True

    def __init__(self, network: Network, labeller: Labeller, series: Data) -> None:
        super().__init__(network, labeller, series)
        labels = series.actual[:, 0]
        self.use_targets(np.where(labels < len(labeller.classes), labels, -1).astype(np.int64))
