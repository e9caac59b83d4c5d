"""A classifier's size and regularisation, by what it reads."""

from __future__ import annotations

from dataclasses import dataclass

from elman.encoding.channels import Channels
from elman.encoding.pieces import Pieces


@dataclass(frozen=True)
class Recipe:
    hidden: int = 64
    width: int = 64  # of a piece's vector
    dropout: float = 0.3
    piece_drop: float = 0.2  # the share of a step's pieces that is hidden
    push: float = 0.15  # how far an input is moved towards the wrong answer, as a share of its size
    epochs: float = 8
    rate: float = 0.003
    batch: int = 32


def choose(encoder: Pieces | Channels) -> Recipe:
    if isinstance(encoder, Channels):
        return Recipe(width=encoder.width, epochs=30)
    if encoder.tokens == "word":
        return Recipe()
    # One character can decide the class, so they bear less noise than words do.
    return Recipe(dropout=0.2, piece_drop=0.1, push=0.09, epochs=10, rate=0.01, batch=64)
