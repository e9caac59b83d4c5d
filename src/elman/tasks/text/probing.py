"""A text model, for the memory probes: the loss is of the next token."""

from __future__ import annotations

from typing import Any

import numpy as np

from elman.data.ragged import Ragged
from elman.data.text import read_in_pieces
from elman.data.vocabulary import Vocabulary
from elman.runtime.model_file import Bundle
from elman.tasks.subject import Subject
from elman.tasks.text.corpus import TokenFile

_MAX_CHARACTERS = 5_000_000  # the probes sample far fewer


class Text(Subject):
    loss_name = "nats a token"
    output_name = "the prediction"
    outputs_logits = True

    def __init__(self, bundle: Bundle, data: Any, encoding: str) -> None:
        vocabulary = Vocabulary.saved(bundle.vocabulary, bundle.settings)
        text = ""
        for piece in read_in_pieces(data, encoding):
            if len(text := text + piece) >= _MAX_CHARACTERS:
                break
        ids = TokenFile([text[:_MAX_CHARACTERS]], vocabulary, "The text")[:]
        super().__init__(bundle.network, Ragged(ids, np.array([len(ids)])))
        assert bundle.network.embedding is not None
        self.use_vocabulary(vocabulary, bundle.network.embedding, vocabulary.tokenizer.split)
        self.use_targets(np.append(ids[1:].astype(np.int64), -1))
