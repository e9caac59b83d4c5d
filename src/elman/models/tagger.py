"""A tag for each word, from the sentence around it and from the word's spelling."""

from __future__ import annotations

import torch
from torch import Tensor, nn
from torch.nn.functional import embedding

from elman.data.words import EncodedSentences, WordVocabulary
from elman.models.arrays import to_tensor
from elman.models.config import BackboneConfig, Core
from elman.models.encoder import Encoder
from elman.nn.dropout import Dropout

_WORD_WIDTH = 64
_CHARACTER_WIDTH = 32
_SPELLING_UNITS = 64


class Tagger(nn.Module):
    """Two networks are saved: `spell` runs over a word's characters, and `forward` over a sentence's words."""

    def __init__(
        self, cell: Core, vocabulary: WordVocabulary, tags: int, shape: BackboneConfig, causal: bool = False
    ) -> None:
        super().__init__()
        self.words = nn.Embedding(len(vocabulary.words) + 1, _WORD_WIDTH)
        # A rare word gets a few updates, which must outweigh its initialisation.
        nn.init.normal_(self.words.weight, std=0.02)
        self.characters = nn.Embedding(len(vocabulary.characters) + 1, _CHARACTER_WIDTH)
        # A word arrives whole, so even a causal tagger spells it both ways.
        self.speller = Encoder(cell, _CHARACTER_WIDTH, BackboneConfig(min(_SPELLING_UNITS, shape.hidden), 1))
        self.input_size = _WORD_WIDTH + self.speller.output_size
        self.backbone = Encoder(cell, self.input_size, shape, causal)
        self.dropout = Dropout(shape.dropout)
        self.head = nn.Linear(self.backbone.output_size, tags)

    def spell(self, characters: Tensor, lengths: Tensor | None = None) -> Tensor:
        """[words, S] each direction's last output: the forward one's, then the reverse one's."""
        y, half = self.speller(self.characters(characters), lengths), self.speller.output_size // 2
        last = y[:, -1] if lengths is None else y[torch.arange(len(y), device=y.device), lengths - 1]
        return torch.cat([last[:, :half], y[:, 0, half:]], -1)

    def forward(self, vectors: Tensor) -> Tensor:
        """The tags' probabilities [B, T, tags], from each word's embedding joined to its spelling."""
        return self.head(self.backbone(vectors)).softmax(-1)

    def logits(self, words: EncodedSentences) -> Tensor:
        """[words, tags] for a batch in training, sentence after sentence."""
        spelled = self.spell(
            to_tensor(words.spellings.padded(), self), to_tensor(words.spellings.lengths, self)
        )
        table = torch.cat([self.words(to_tensor(words.numbers, self)), spelled], -1)
        x = self.dropout(embedding(to_tensor(words.sentences.padded(), self), table))
        y = self.backbone(x, to_tensor(words.sentences.lengths, self))
        return self.head(self.dropout(y[to_tensor(words.sentences.mask, self)]))
