"""The options of the classify task."""

from __future__ import annotations

import os
from dataclasses import dataclass
from typing import Any

from elman.data.sources import is_path
from elman.data.tokenizers import TOKENIZERS, check_kind
from elman.errors import ElmanError
from elman.models.config import Core
from elman.options import option
from elman.tasks.model import Model
from elman.training.options import (
    CausalOptions,
    ClassWeightOptions,
    EnsembleOptions,
    FoldOptions,
    TableOptions,
)

MAX_CLASSES = 2000


@dataclass(frozen=True, kw_only=True)
class ClassifyOptions(TableOptions, FoldOptions, EnsembleOptions, CausalOptions, ClassWeightOptions):
    cell: str | Core | None = None  # type: ignore[assignment]  # lstm, or that of `init`
    tokens: str | None = None
    init: Any = None  # a path or a `Model`
    embeddings: str | os.PathLike[str] | None = option(
        "Text", "FILE", "Pretrained word vectors for a classifier, from GloVe, fastText or word2vec."
    )

    def __post_init__(self) -> None:
        if self.init is None:
            object.__setattr__(self, "cell", self.cell or "lstm")
        elif not (is_path(self.init) or isinstance(self.init, Model)):
            raise ElmanError(f"--init takes a model or the path of its file, not {self.init!r:.40}.")
        super().__post_init__()
        if self.tokens is not None:
            check_kind(self.tokens, kinds=tuple(TOKENIZERS))
        if self.embeddings is not None and not is_path(self.embeddings):
            raise ElmanError(f"--embeddings takes the path of a file, not {self.embeddings!r:.40}.")
        if self.embeddings and (self.tokens == "char" or self.init is not None):
            raise ElmanError("--embeddings is for a new model of words, so not with --tokens char or --init.")
        if self.resample is not None:
            raise ElmanError(
                "--resample is for forecast and regress. A classifier uses only the order of the rows."
            )
