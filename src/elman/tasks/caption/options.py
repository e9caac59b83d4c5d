"""The options of `elman train caption`."""

from __future__ import annotations

import os
from dataclasses import dataclass

from elman.data.encoder_files import DEFAULT_ENCODER
from elman.data.tokenizers import check_kind
from elman.errors import ElmanError
from elman.models.config import CONDITIONS, MAX_DECODER_LAYERS
from elman.options import option
from elman.training.options import MAX_VOCAB, Options

Encoder = str | os.PathLike[str]  # a hub name or a folder


@dataclass(frozen=True, kw_only=True)
class CaptionOptions(Options):
    condition: str = option(
        "Translate and caption", "HOW", "How the image enters the decoder: init, step or attend.", "attend"
    )
    encoder: Encoder = option(
        "Translate and caption",
        "NAME",
        "The pretrained image encoder: a folder, or hf://OWNER/NAME.",
        DEFAULT_ENCODER,
    )
    tokens: str | None = None
    vocab: int | None = None
    average: float = 0.0
    sheet: str | None = None

    def __post_init__(self) -> None:
        self.check_whole("layers", 1, MAX_DECODER_LAYERS)
        super().__post_init__()
        self.check_whole("vocab", 3, MAX_VOCAB)
        self.check_share("average")
        if self.tokens is not None:
            check_kind(self.tokens)
        if self.condition not in CONDITIONS:
            raise ElmanError(
                f"--condition must be one of {', '.join(CONDITIONS)}, not {self.condition!r:.40}."
            )
        if not isinstance(self.encoder, str | os.PathLike):
            raise ElmanError(f"--encoder takes a hub name or a folder, not a {type(self.encoder).__name__}.")
