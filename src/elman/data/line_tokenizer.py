"""Whole lines, such as a translator's sources or a captioner's captions, to token numbers and back."""

from __future__ import annotations

import unicodedata
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from elman.data.ragged import Ragged
from elman.data.tokenizers import ALL_TOKENS, TOKENIZERS, Selection
from elman.data.vocabulary import Vocabulary
from elman.errors import ElmanError

END = "\n"  # the token that closes every line
_CASES: dict[str, Callable[[str], str]] = {"lower": str.lower, "upper": str.upper, "mixed": str}
_SAMPLE = 20_000  # lines
_FEW_SYMBOLS = 1000
_SHORT = 20  # characters: a name or a date


def tidy(text: str) -> str:
    """One line, with single blanks between words and each accented letter in one form."""
    return " ".join(unicodedata.normalize("NFC", text).split())


def default_kind(lines: Sequence[str]) -> str:
    """char for words, names and scripts without blanks; word for spaced symbols, such as phonemes; or bpe."""
    sample = lines[:: len(lines) // _SAMPLE + 1]
    words = Counter(word for line in sample for word in line.split())
    characters = sum(map(len, sample))
    if words.total() < 1.5 * len(sample) or characters > 15 * words.total():
        return "char"
    # The share of words seen only once is the chance that the next is new (Good, 1953).
    if len(words) <= _FEW_SYMBOLS and sum(count == 1 for count in words.values()) <= words.total() / 100:
        return "word"
    return "char" if characters < _SHORT * len(sample) else "bpe"


@dataclass(frozen=True, eq=False)
class LineTokenizer:
    """Encodes and decodes lines that `tidy` has normalised.

    tokenizer = LineTokenizer.learn(lines)
    numbers = tokenizer.encode(["A dog runs."])    # each line closes with tokenizer.end
    tokenizer.decode(numbers.values[:-1])
    """

    vocabulary: Vocabulary
    case: str  # where training had only lower or upper case, all text is read in it

    @classmethod
    def learn(
        cls, lines: Sequence[str], kind: str | None = None, selection: Selection = ALL_TOKENS
    ) -> LineTokenizer:
        """The selection's `min_count` is for words: a rare character gives nothing away."""
        kind = kind or default_kind(lines)
        fitting = [name for name, fold in _CASES.items() if all(fold(line) == line for line in lines)]
        case = fitting[0] if len(fitting) == 2 else "mixed"  # all three fit text that has no case
        if kind != "word" or selection.format_1:
            selection = selection._replace(min_count=1)
        if kind in TOKENIZERS:
            tokenizer = TOKENIZERS[kind]
            return cls(Vocabulary([tokenizer.unknown, END], tokenizer).grown(lines, selection), case)
        blocks = (" " + "\n ".join(lines[at : at + 100]) for at in range(0, len(lines), 100))
        return cls(Vocabulary.learn(blocks, kind, selection), case)

    @classmethod
    def saved(cls, tokens: Any, settings: Any) -> LineTokenizer:
        listed = isinstance(tokens, list | tuple) and all(isinstance(token, str) for token in tokens)
        if not (
            listed
            and END in tokens[1:]
            and isinstance(settings, dict)
            and str(settings.get("case")) in _CASES
        ):
            raise ElmanError("The model's vocabulary is damaged: it needs its tokens, a line end and a case.")
        return cls(Vocabulary.saved(tokens, settings), settings["case"])

    @property
    def settings(self) -> dict[str, Any]:
        """What a model file holds of it, beside `vocabulary.tokens`."""
        return self.vocabulary.tokenizer.settings | {"case": self.case}

    @cached_property
    def kind(self) -> str:
        return self.settings["tokens"]

    @property
    def end(self) -> int:
        return self.vocabulary.numbers[END]

    def __len__(self) -> int:
        return len(self.vocabulary)

    def split(self, line: str) -> Sequence[str]:
        # A subword holds the blank before it. With one in front, a line's first word is cut as any other is.
        line = _CASES[self.case](line)
        return self.vocabulary.tokenizer.split(" " + line if line and self.kind == "bpe" else line)

    def encode(self, lines: Iterable[str], limit: int | None = None) -> Ragged:
        """The first `limit` tokens of each line, or all, and then the end token."""
        numbers, end = self.vocabulary.numbers, self.end
        return Ragged.of(
            [*(numbers.get(token, 0) for token in self.split(line)[:limit]), end] for line in lines
        )

    def decode(self, numbers: Iterable[int]) -> str:
        return tidy("".join(self.vocabulary.decode(numbers)))
