"""A tag for each word, from the sentence around it and from the word's spelling."""

from __future__ import annotations

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import embedding

from elman.data.words import EncodedSentences, WordVocabulary
from elman.models.arrays import to_tensor
from elman.models.config import BackboneConfig, Core
from elman.models.encoder import Encoder
from elman.nn.dropout import Dropout
from elman.nn.saving import trace
from elman.runtime.network import Network

_WORD_WIDTH = 64
_CHARACTER_WIDTH = 32
_SPELLING_UNITS = 64


class Tagger(nn.Module):
    def __init__(self, cell: Core, vocabulary: WordVocabulary, tags: int, shape: BackboneConfig) -> None:
        super().__init__()
        self.words = nn.Embedding(len(vocabulary.words) + 1, _WORD_WIDTH)
        # A rare word gets a few updates, which must outweigh its initialisation.
        nn.init.normal_(self.words.weight, std=0.02)
        self.characters = nn.Embedding(len(vocabulary.characters) + 1, _CHARACTER_WIDTH)
        self.speller = Encoder(cell, _CHARACTER_WIDTH, BackboneConfig(min(_SPELLING_UNITS, shape.hidden), 1))
        self.width = _WORD_WIDTH + self.speller.output_size
        self.backbone = Encoder(cell, self.width, shape)
        self.dropout = Dropout(shape.dropout)
        self.head = nn.Linear(self.backbone.output_size, tags)

    def forward(self, words: EncodedSentences) -> Tensor:
        """Logits [words, tags], sentence after sentence."""
        lengths = to_tensor(words.spellings.lengths, self)
        y = self.speller(self.characters(to_tensor(words.spellings.padded(), self)), lengths)
        half = y.shape[-1] // 2  # each direction's last output: the forward one's, then the reverse one's
        last = y[torch.arange(len(y), device=y.device), lengths - 1, :half]
        table = torch.cat([self.words(to_tensor(words.numbers, self)), last, y[:, 0, half:]], -1)
        x = self.dropout(embedding(to_tensor(words.sentences.padded(), self), table))
        y = self.backbone(x, to_tensor(words.sentences.lengths, self))
        return self.head(self.dropout(y[to_tensor(words.sentences.mask, self)]))

    def to_networks(self) -> tuple[Network, Network]:
        """The network over a sentence, and the one over a word's characters."""
        tokens, rows = (
            to_tensor(np.zeros((1, 1), np.int64), self),
            self.head.weight.new_zeros(1, 1, self.width),
        )
        sentences = trace(self, rows, lambda x: self.head(self.backbone(x)).log_softmax(-1))
        return sentences, trace(self, tokens, lambda x: self.speller(self.characters(x)))
