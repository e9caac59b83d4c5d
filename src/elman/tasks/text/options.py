"""The options of the text task."""

from __future__ import annotations

import os
from dataclasses import dataclass

from elman.data.tokenizers import check_kind
from elman.errors import ElmanError
from elman.models.config import Core
from elman.options import option
from elman.training.options import MAX_VOCAB, Options


@dataclass(frozen=True, kw_only=True)
class TextOptions(Options):
    cell: str | Core | None = None  # type: ignore[assignment]  # lstm, or that of `init`
    tokens: str | None = option(
        "Text", "KIND", "char, word or bpe. Default: char for text; other tasks choose."
    )
    window: int | None = None
    vocab: int | None = option("Text", "N", "The most tokens in a vocabulary.")
    tie: bool | None = option("Text", "", "One table for the embedding and the output. Default: for words.")
    embedding_dropout: float | None = option("Tuning", "P", "Share of the vocabulary to drop at each step.")
    weight_drop: float | None = option("Tuning", "P", "Share of the recurrent weights to drop.")
    average: float | None = option("Tuning", "F", "Share of the run over which to average the weights.")
    init: str | os.PathLike[str] | None = option("Text", "MODEL", "Fine-tune this text model or classifier.")

    def __post_init__(self) -> None:
        if self.init is None:
            object.__setattr__(self, "cell", Options.cell if self.cell is None else self.cell)
            object.__setattr__(self, "tokens", "char" if self.tokens is None else self.tokens)
        elif not isinstance(self.init, str | os.PathLike):
            raise ElmanError(
                f"--init must be the path of a model file, not a {type(self.init).__name__}. "
                "If you hold the model, save it first."
            )
        super().__post_init__()
        if self.tokens is not None:
            check_kind(self.tokens)
        self.check_whole("vocab", 2, MAX_VOCAB)
        if self.tie not in (None, True, False):
            raise ElmanError(f"tie must be True or False, not {self.tie!r}.")
        for name in ("embedding_dropout", "weight_drop", "average"):
            self.check_share(name)
