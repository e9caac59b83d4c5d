"""The options of the classify task."""

from __future__ import annotations

from dataclasses import dataclass

from elman.data.tokenizers import TOKENIZERS, check_kind
from elman.errors import ElmanError
from elman.training.options import FoldOptions, TableOptions

MAX_CLASSES = 2000


@dataclass(frozen=True, kw_only=True)
class ClassifyOptions(TableOptions, FoldOptions):
    tokens: str | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.tokens is not None:
            check_kind(self.tokens, kinds=tuple(TOKENIZERS))
        if self.resample is not None:
            raise ElmanError(
                "--resample is for forecast and regress. A classifier uses only the order of the rows."
            )
        if len(self.target) > 1:
            raise ElmanError(f"A classifier has one --target, but {len(self.target)} were given.")
