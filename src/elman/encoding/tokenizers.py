"""Ways to cut text into tokens, and to join them again. `--tokens` names an entry of `TOKENIZERS`."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import Protocol

from elman.errors import ElmanError


class Tokenizer(Protocol):
    unit: str  # what messages call a token
    unknown: str  # the token that stands for all those outside the vocabulary

    def split(self, text: str) -> Sequence[str]: ...

    def gap(self, before: str, token: str) -> str:
        """What to write between some text and the token that follows it."""

    def boundary(self, text: str, place: int) -> int:
        """The first place from `place` on where the text can be cut without cutting a token."""


class Characters:
    unit = "character"
    unknown = "\N{REPLACEMENT CHARACTER}"

    def split(self, text: str) -> Sequence[str]:
        return text

    def gap(self, before: str, token: str) -> str:
        return ""

    def boundary(self, text: str, place: int) -> int:
        return place


class Words:
    """Whatever stands between blanks, and the end of each line."""

    unit = "word"
    unknown = "<unk>"

    def split(self, text: str) -> Sequence[str]:
        return re.findall(r"\S+|\n", text)

    def gap(self, before: str, token: str) -> str:
        return "" if not before or before[-1].isspace() or token == "\n" else " "

    def boundary(self, text: str, place: int) -> int:
        blank = re.compile(r"\s").search(text, place)
        return blank.start() if blank else len(text)


TOKENIZERS: dict[str, Tokenizer] = {"char": Characters(), "word": Words()}


def find_tokenizer(name: object) -> Tokenizer:
    if not isinstance(name, str) or name not in TOKENIZERS:
        raise ElmanError(f"--tokens must be {' or '.join(TOKENIZERS)}, not {name!r}.")
    return TOKENIZERS[name]
