"""A translator, for the memory probes: its encoder's memory of the source, scored by the whole target's loss."""

from __future__ import annotations

from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import cross_entropy

from elman.data.options import ReadOptions
from elman.models.encoder import TokenEncoder
from elman.runtime.model_file import Bundle
from elman.tasks.seq2seq.examples import MAX_TOKENS
from elman.tasks.subject import Subject, WindowBatch
from elman.tasks.translate.corpus import complete_pairs
from elman.tasks.translate.translator import Translator


class Translate(Subject):
    loss_name = "nats a target token"
    output_name = "the encoder's output"

    def __init__(self, bundle: Bundle, data: Any, options: ReadOptions) -> None:
        translator, encoder = Translator.of(bundle), bundle.networks["encoder"]
        pairs = complete_pairs(data, options, schema=translator.schema)
        super().__init__(encoder, translator.source.encode(pairs.sources, MAX_TOKENS))
        self.seq2seq = translator.seq2seq.requires_grad_(False)
        self.translations = self.seq2seq.tokenizer.encode(pairs.targets, MAX_TOKENS)
        self.scored = self.steps.starts + self.steps.lengths - 1
        self.head_cost = self.translations.lengths.mean() * sum(
            one.numel() for one in self.seq2seq.decoder.parameters()
        )
        assert encoder.embedding is not None
        self.use_vocabulary(
            translator.source.vocabulary, encoder.embedding * encoder.input_size**0.5, translator.source.split
        )

    def loss(self, y: Tensor, batch: WindowBatch) -> Tensor:
        reader, decoder = self.seq2seq.reader, self.seq2seq.decoder
        assert isinstance(reader, TokenEncoder)
        targets = self.translations.take(self.sequence_of(batch.scored))
        hidden = decoder(reader.memory(self.head(y), torch.as_tensor(batch.lengths)), targets)[0]
        nll = cross_entropy(decoder.head(hidden), torch.as_tensor(targets.values).long(), reduction="none")
        owners = torch.as_tensor(np.arange(len(targets)).repeat(targets.lengths))
        return torch.zeros(len(targets)).index_add(0, owners, nll) / torch.as_tensor(targets.lengths)
