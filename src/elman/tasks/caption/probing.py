"""A captioner, for the memory probes: its decoder's memory of a caption, whose first step is the picture."""

from __future__ import annotations

import os
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import cross_entropy

from elman.data.captions import read_captioned
from elman.data.ragged import Ragged
from elman.data.vocabulary import Vocabulary
from elman.runtime.model_file import Bundle
from elman.tasks.caption.examples import Captioned
from elman.tasks.caption.saved import Captioner
from elman.tasks.subject import Subject, WindowBatch

_MAX_PICTURES = 400  # each may have to pass through the encoder
_PICTURE = "\N{WHITE SQUARE CONTAINING BLACK SMALL SQUARE}"


class Caption(Subject):
    loss_name = "nats a token"
    output_name = "the prediction"
    gives_scores = True
    lead = 1

    def __init__(
        self, bundle: Bundle, data: Any, encoding: str, *, encoder: str | os.PathLike[str] | None = None
    ) -> None:
        captioner, pictures = Captioner.of(bundle), read_captioned(data, encoding)
        captioned = Captioned.of(pictures[:: -(-len(pictures) // _MAX_PICTURES)], captioner.features(encoder))
        captioner.check(captioned.grids)
        side = captioner.writer.side
        examples = captioned.examples(side)
        self.wanted, self.owners, self.picture = examples.targets.values, examples.owners, len(side)
        read = np.roll(self.wanted, 1)
        read[examples.targets.starts] = self.picture
        super().__init__(bundle.stack, Ragged(read, examples.targets.lengths))
        self.network = self.decoder = captioner.writer.decoder.requires_grad_(False)
        self.context = self.decoder.context(captioner.reader.requires_grad_(False)(captioned.grids))
        assert bundle.stack.embedding is not None
        tokens = Vocabulary([*side.vocabulary.tokens, _PICTURE], side.vocabulary.tokenizer)
        self.use_vocabulary(tokens, np.pad(bundle.stack.embedding, ((0, 1), (0, 0))), side.split)

    def run(self, values: np.ndarray, cut: WindowBatch) -> Tensor:
        context = self.context.take(torch.as_tensor(self.owners[self.sequence_of(cut.asked)]))
        words = self.decoder.embed(values % self.picture, context)
        x = torch.where(torch.as_tensor(values == self.picture)[..., None], context.start, words)
        y, _, _ = self.decoder.run(
            x, [None] * len(self.decoder.blocks), torch.as_tensor(cut.lengths), context
        )
        return y

    def outputs(self, y: Tensor) -> Tensor:
        return self.decoder.head(self.decoder.norm(y))

    def loss(self, y: Tensor, cut: WindowBatch) -> Tensor:
        return cross_entropy(
            self.outputs(cut.at_now(y)), torch.as_tensor(self.wanted[cut.asked]).long(), reduction="none"
        )
