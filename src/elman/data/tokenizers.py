"""Ways to cut text into tokens, and to join them again. `--tokens` names one of `KINDS`."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, Protocol

from elman.errors import ElmanError


class Selection(NamedTuple):
    """Which tokens enter a vocabulary, and in what order."""

    size: int | None = None  # of the vocabulary, at most
    min_count: int = 1
    # A run that a format 1 checkpoint began must get the vocabulary that its weights are for.
    format_1: bool = False

    def choose(self, counts: Mapping[str, int], limit: int) -> list[str]:
        """The commonest tokens, sorted. In order of first appearance, the rare ones would spell out the text."""
        tokens = [token for token, count in counts.items() if count >= self.min_count]
        ranked = sorted(tokens if self.format_1 else sorted(tokens), key=lambda token: -counts[token])
        return ranked[: max(0, limit)] if self.format_1 else sorted(ranked[: max(0, limit)])


ALL_TOKENS = Selection()


class Tokenizer(Protocol):
    unit: str  # what messages call a token
    unknown: str  # the token that stands for all those outside the vocabulary

    @property
    def settings(self) -> dict[str, Any]:
        """What a model file holds of it, as JSON."""

    def split(self, text: str) -> Sequence[str]: ...

    def words(self, text: str) -> Sequence[str]:
        """The runs of text that are each cut into tokens without regard to the others."""

    def join(self, tokens: Iterable[str], after: str = "") -> Iterator[str]:
        """The text of each token as it arrives, spaced to follow the text `after`."""

    def boundary(self, text: str, place: int) -> int:
        """The first place from `place` on where the text can be cut without cutting a token."""

    def complete_length(self, text: str) -> int:
        """How much of the text keeps its tokens whatever follows it."""


class Characters:
    unit = "character"
    unknown = "\N{REPLACEMENT CHARACTER}"

    @property
    def settings(self) -> dict[str, Any]:
        return {"tokens": "char"}

    def split(self, text: str) -> Sequence[str]:
        return text

    words = split

    def join(self, tokens: Iterable[str], after: str = "") -> Iterator[str]:
        return iter(tokens)

    def boundary(self, text: str, place: int) -> int:
        return place

    def complete_length(self, text: str) -> int:
        return len(text)


class Words:
    """Whatever stands between blanks, and the end of each line."""

    unit = "word"
    unknown = "<unk>"

    @property
    def settings(self) -> dict[str, Any]:
        return {"tokens": "word"}

    def split(self, text: str) -> Sequence[str]:
        words: list[str] = []
        for line in text.split("\n"):  # three times as fast as a regular expression
            words += line.split()
            words.append("\n")
        words.pop()
        return words

    words = split

    def join(self, tokens: Iterable[str], after: str = "") -> Iterator[str]:
        for token in tokens:
            spaced = not after or after[-1].isspace() or token == "\n"
            yield token if spaced else " " + token
            after = token

    def boundary(self, text: str, place: int) -> int:
        blank = re.compile(r"\s").search(text, place)
        return blank.start() if blank else len(text)

    def complete_length(self, text: str) -> int:
        return len(text) - (len(text.rsplit(None, 1)[-1]) if text[-1:].strip() else 0)


TOKENIZERS: dict[str, Tokenizer] = {"char": Characters(), "word": Words()}  # those with nothing to learn
KINDS = (*TOKENIZERS, "bpe")


def check_kind(name: object, flag: str = "--tokens", kinds: tuple[str, ...] = KINDS) -> None:
    if name not in kinds:
        raise ElmanError(f"{flag} must be {', '.join(kinds[:-1])} or {kinds[-1]}, not {name!r:.40}.")
