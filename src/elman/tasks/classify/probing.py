"""A classifier, for the memory probes. It answers once, at a sequence's last step."""

from __future__ import annotations

from typing import Any

import numpy as np

from elman.data.features import MAX_CHAR_NGRAM, EncodedExamples, SoundFeatures, TextFeatures, plain, words_of
from elman.data.options import ReadOptions
from elman.data.ragged import Ragged
from elman.tasks.classify.saved import SavedClassifier
from elman.tasks.subject import Subject, Tokens


class Classify(Subject):
    def __init__(self, saved: SavedClassifier, data: Any, options: ReadOptions) -> None:
        examples, features, target = saved.read(data, options), saved.features, saved.recipe.target
        self.rows_a_step, self.gives_probabilities = features.segment, target == "class"
        self.loss_name = "nats a label" if target == "class" else "squared error"
        self.output_name = "the log-probabilities" if target == "class" else "the output"
        if isinstance(features, TextFeatures):
            assert saved.embedding is not None
            encoded, by_word = features.encode(examples.inputs), features.tokens == "word"
            bags, firsts, tokens = np.unique(encoded.sequences.values, True, True, axis=0)
            super().__init__(saved.network, Ragged(tokens.ravel(), encoded.sequences.lengths))
            names = [
                unit if by_word else unit[-1] for text in examples.inputs for unit in features.units(text)
            ]
            vectors = EncodedExamples(Ragged(bags, np.array([len(bags)])), encoded.bags).vectors(
                saved.embedding
            )[0]
            split = words_of if by_word else lambda text: list(plain(text))
            self.tokens = Tokens([names[at] for at in firsts], vectors, split, " " * by_word)
            self.unit = "word" if by_word else "character"
            self.overlap = int(features.pairs) if by_word else MAX_CHAR_NGRAM - 1
        else:
            count, width = features.channels, saved.network.widths[0]
            steps = [features.rows(one).reshape(-1, width) for one in examples.inputs]
            super().__init__(saved.network, EncodedExamples.of(steps).sequences)
            names = saved.schema.inputs if saved.schema and len(saved.schema.inputs) == count else []
            names = ["sound"] if isinstance(features, SoundFeatures) else names
            names = names or [f"channel {at + 1}" for at in range(count)]
            self.columns = {name: list(range(at, width, count)) for at, name in enumerate(names)}
        wanted = examples.wanted(saved.classes)
        targets = np.full((len(self.steps.values), *wanted.shape[1:]), -1 if target == "class" else np.nan)
        targets[self.steps.starts + self.steps.lengths - 1] = wanted
        self.use_targets(targets if target == "class" else targets.astype(np.float32), saved.recipe.scale)
