"""A classifier, for the memory probes. It answers once, at a sequence's last step."""

from __future__ import annotations

from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import cross_entropy

from elman.data.features import TextFeatures, plain, words_of
from elman.data.options import ReadOptions
from elman.models.classifier import pooled
from elman.models.restore import LayerList
from elman.runtime.model_file import Bundle
from elman.tasks.classify.saved import SavedClassifier
from elman.tasks.subject import Subject, Tokens, WindowBatch

_NGRAM_OVERLAP = 3  # a character's step embeds the n-grams, up to 4 long, that end in it


class Classify(Subject):
    loss_name = "nats a label"
    output_name = "the last layer's output"

    def __init__(self, bundle: Bundle, data: Any, options: ReadOptions) -> None:
        saved = SavedClassifier.of(bundle)
        examples = saved.read(data, options)
        steps, extractor = saved.features.encode(examples.inputs), saved.features
        self.rows_a_step = 1 if isinstance(extractor, TextFeatures) else extractor.segment
        super().__init__(saved.backbone, steps.sequences)
        self.classifier = LayerList(saved.head.layers).requires_grad_(False)
        numbers = {label: number for number, label in enumerate(saved.classes)}
        self.labels = np.array([numbers.get(label, -1) for label in examples.labels])
        self.scored = (self.steps.starts + self.steps.lengths - 1)[self.labels >= 0]
        if isinstance(extractor, TextFeatures):
            by_word = extractor.tokens == "word"
            split = words_of if by_word else lambda text: list(plain(text))
            # A text's steps are these names in order; a character model's end with a blank.
            names = [
                name
                for text in examples.inputs
                for name in (words_of(text) or [" "] if by_word else plain(text) + " ")
            ]
            firsts = np.unique(self.steps.values, return_index=True)[1]
            self.tokens = Tokens([names[at] for at in firsts], saved.vectors(steps), split, " " * by_word)
            self.unit = "word" if by_word else "character"
            self.overlap = 0 if by_word else _NGRAM_OVERLAP
        else:
            count = saved.channels
            names = saved.schema.inputs if saved.schema and len(saved.schema.inputs) == count else []
            names = names or [f"channel {at + 1}" for at in range(count)]
            self.columns = {name: list(range(at, extractor.width, count)) for at, name in enumerate(names)}

    def loss(self, y: Tensor, batch: WindowBatch) -> Tensor:
        logits = self.classifier(pooled(self.head(y), torch.as_tensor(batch.lengths))[None])[0][0]
        labels = torch.as_tensor(self.labels[self.sequence_of(batch.scored)])
        return cross_entropy(logits, labels, reduction="none")
