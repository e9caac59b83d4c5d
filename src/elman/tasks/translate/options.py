"""The options of `elman train translate`."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from elman.data.tokenizers import check_kind
from elman.errors import ElmanError
from elman.models.config import MAX_DECODER_LAYERS
from elman.options import as_flag, option
from elman.training.options import MAX_VOCAB, Options

ATTENTIONS = ("dot", "none")


@dataclass(frozen=True, kw_only=True)
class TranslateOptions(Options):
    tokens: str | None = None  # for the source and the target
    source_tokens: str | None = option("Translate and caption", "KIND", "--tokens for the source alone.")
    target_tokens: str | None = option("Translate and caption", "KIND", "--tokens for the target alone.")
    vocab: int | None = None
    attention: str = option(
        "Translate and caption", "KIND", "none makes one state carry the whole source.", "dot"
    )
    average: float | None = None
    inputs: Any = None
    target: Any = None
    header: bool | None = None
    sheet: str | None = None

    def __post_init__(self) -> None:
        self.check_whole("layers", 1, MAX_DECODER_LAYERS)
        super().__post_init__()
        for name in ("tokens", "source_tokens", "target_tokens"):
            if getattr(self, name) is not None:
                check_kind(getattr(self, name), as_flag(name))
        self.check_whole("vocab", 3, MAX_VOCAB)
        self.check_share("average")
        if self.attention not in ATTENTIONS:
            raise ElmanError(f"--attention must be {' or '.join(ATTENTIONS)}, not {self.attention!r:.40}.")
        for name in ("inputs", "target"):
            given = getattr(self, name)
            names = list(given) if isinstance(given, list | tuple) else ["" if given is None else given]
            if len(names) != 1:
                raise ElmanError(f"--{name} takes one column for translate, but has {len(names)}.")
            object.__setattr__(self, name, str(names[0]))
