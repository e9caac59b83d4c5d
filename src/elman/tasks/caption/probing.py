"""A captioner, for the memory probes: its decoder's memory of a caption, whose first step is the image."""

from __future__ import annotations

import os
from typing import Any

import numpy as np
import torch
from torch import Tensor

from elman.data.captions import read_captioned
from elman.data.options import ReadOptions
from elman.data.ragged import Ragged
from elman.data.vocabulary import Vocabulary
from elman.runtime.model_file import Bundle
from elman.tasks.caption.examples import Captioned
from elman.tasks.caption.saved import Captioner
from elman.tasks.subject import Subject, WindowBatch

_MAX_IMAGES = 400  # each may have to pass through the encoder
_IMAGE_TOKEN = "\N{WHITE SQUARE CONTAINING BLACK SMALL SQUARE}"


class Caption(Subject):
    loss_name = "nats a token"
    output_name = "the prediction"
    outputs_logits = True
    prefix = 1

    def __init__(
        self,
        bundle: Bundle,
        data: Any,
        options: ReadOptions,
        *,
        encoder: str | os.PathLike[str] | None = None,
    ) -> None:
        captioner, images = Captioner.of(bundle), read_captioned(data, options)
        captioned = Captioned.of(images[:: -(-len(images) // _MAX_IMAGES)], captioner.features(encoder))
        captioner.check(captioned.grids)
        tokenizer = captioner.seq2seq.tokenizer
        examples = captioned.examples(tokenizer)
        self.owners, self.image_token = examples.owners, len(tokenizer)
        inputs = np.roll(examples.targets.values, 1)
        inputs[examples.targets.starts] = self.image_token
        super().__init__(bundle.network, Ragged(inputs, examples.targets.lengths))
        self.use_targets(examples.targets.values.astype(np.int64))
        self.network = self.decoder = captioner.seq2seq.decoder.requires_grad_(False)
        self.context = self.decoder.context(captioner.reader.requires_grad_(False)(captioned.grids))
        assert bundle.network.embedding is not None
        tokens = Vocabulary([*tokenizer.vocabulary.tokens, _IMAGE_TOKEN], tokenizer.vocabulary.tokenizer)
        self.use_vocabulary(tokens, np.pad(bundle.network.embedding, ((0, 1), (0, 0))), tokenizer.split)

    def run(self, values: np.ndarray, batch: WindowBatch) -> Tensor:
        context = self.context.take(torch.as_tensor(self.owners[self.sequence_of(batch.scored)]))
        words = self.decoder.embed(values % self.image_token, context)
        x = torch.where(torch.as_tensor(values == self.image_token)[..., None], context.start, words)
        y, _, _ = self.decoder.run(
            x, [None] * len(self.decoder.blocks), torch.as_tensor(batch.lengths), context
        )
        return y

    def outputs(self, y: Tensor) -> Tensor:
        return self.decoder.head(self.decoder.norm(y))
