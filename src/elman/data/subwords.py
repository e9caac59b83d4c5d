"""Byte-pair encoding (Sennrich et al., 2016), by the `tokenizers` library.

A token is its own text, blanks included, so tokens join without a rule. A character that has no token is
spelled by its UTF-8 bytes, as `<0xC3>`, `<0xA9>`: no text is unknown, and none is lost.
"""

from __future__ import annotations

import codecs
import json
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from itertools import chain
from typing import Any

from elman.data.tokenizers import Selection
from elman.errors import ElmanError

_ASCII = [chr(code) for code in range(128)]
BYTES = {f"<0x{byte:02X}>": bytes([byte]) for byte in range(128, 256)}
MIN_SIZE = 1 + len(BYTES) + len(_ASCII)
_USUAL_SIZES = 512, 8192
_SAMPLE_BYTES = 1 << 23  # learning takes up to a hundred times as much memory
_CACHED = 1 << 24  # characters, of the words whose tokens are cached
# Neither pattern looks ahead, so only a text's last word can change as more of it arrives.
_WORD = re.compile(r" ?[^ \t\n\ud800-\udfff]{1,64}|[ \t]{1,32}|\n|.")
# No token crosses these. So none that is learned can look like `<unk>` or a byte.
_PART = r" ?[\p{L}\p{M}]+| ?\p{N}{1,3}| ?[^ \t\n\p{L}\p{M}\p{N}]+"
_SURROGATE = re.compile("[\ud800-\udfff]")  # Python's mark for a byte that did not decode; not text


class Subwords:
    """`merges` are the pairs of `tokens` that join into another, the first first."""

    unit = "subword"
    unknown = "<unk>"

    def __init__(self, tokens: Sequence[str], merges: object) -> None:
        self.tokens = tuple(tokens)
        known = set(tokens)
        if not isinstance(merges, list) or not all(_is_merge(pair, known) for pair in merges):
            raise ElmanError("The model's subwords are damaged: its merges do not fit its vocabulary.")
        if not known.issuperset([*BYTES, *_ASCII]) or _SURROGATE.search("".join(tokens)):
            raise ElmanError("The model's subwords are damaged: they cannot spell every text.")
        self.merges: list[list[str]] = merges
        self._cache = _WordCache(self)

    @classmethod
    def learn(cls, texts: Iterable[str], selection: Selection) -> Subwords:
        """From evenly spaced texts of those given. By default, there are more tokens for more text.

        Every learned token occurs at least twice. The merges follow counts and spelling, and never position.
        """
        from tokenizers import models, trainers

        size = selection.size
        if size is not None and size < MIN_SIZE:
            raise ElmanError(f"--vocab must be {MIN_SIZE} or more for bpe, to spell any text, not {size}.")
        sample = [_SURROGATE.sub("\n", text) for text in _evenly(texts)]
        characters = Counter("".join(sample))
        size = size or min(max(round(2 * characters.total() ** 0.5), _USUAL_SIZES[0]), _USUAL_SIZES[1])
        # Chosen here, since the library breaks ties at random. Half the vocabulary is left for merges.
        others = {c: count for c, count in characters.items() if count > 1 and not c.isascii()}
        alphabet = _ASCII + selection.choose(others, (size - MIN_SIZE) // 2)
        trainer = trainers.BpeTrainer(
            vocab_size=size - 1 - len(BYTES),
            min_frequency=2,
            initial_alphabet=alphabet,
            limit_alphabet=len(alphabet),
            show_progress=False,
        )
        learner = _library(models.BPE())
        learner.train_from_iterator((_WORD.findall(text) for text in sample), trainer)
        learned = json.loads(learner.to_str())["model"]
        tokens = sorted(learned["vocab"], key=learned["vocab"].get)
        return cls([cls.unknown, *BYTES, *tokens], learned["merges"])

    @property
    def settings(self) -> dict[str, Any]:
        return {"tokens": "bpe", "merges": self.merges}

    def split(self, text: str) -> Sequence[str]:
        return list(chain.from_iterable(map(self._cache.__getitem__, self.words(text))))

    def words(self, text: str) -> Sequence[str]:
        return _WORD.findall(text)

    def join(self, tokens: Iterable[str], after: str = "") -> Iterator[str]:
        """A character that is spelled in bytes comes with the last of them."""
        decoder = codecs.getincrementaldecoder("utf-8")("replace")
        for token in tokens:
            yield decoder.decode(BYTES.get(token) or token.encode())
        if rest := decoder.decode(b"", final=True):
            yield rest

    def boundary(self, text: str, place: int) -> int:
        word = _WORD.match(text, place)
        return word.end() if word else place

    def complete_length(self, text: str) -> int:
        last_line = self.words(text[text.rfind("\n") + 1 :])
        return len(text) - (len(last_line[-1]) if last_line else 0)

    @cached_property
    def encoder(self) -> Any:
        """The library's tokenizer, for one word at a time."""
        from tokenizers import models

        numbers = {token: number for number, token in enumerate(self.tokens)}
        return _library(models.BPE(numbers, [(a, b) for a, b in self.merges], byte_fallback=True))


class _WordCache(dict[str, list[str]]):
    """The tokens of the words met lately. Most words recur, and a look-up is far quicker than the library."""

    def __init__(self, subwords: Subwords) -> None:
        self.subwords, self.characters = subwords, 0

    def __missing__(self, word: str) -> list[str]:
        if _SURROGATE.match(word):
            return [word]
        self.characters += len(word) + 16  # an entry itself takes as much memory as that many
        if self.characters > _CACHED:
            self.clear()
            self.characters = 0
        self[word] = tokens = [self.subwords.tokens[at] for at in self.subwords.encoder.encode(word).ids]
        return tokens


def _library(model: Any) -> Any:
    from tokenizers import Regex, Tokenizer, pre_tokenizers

    tokenizer = Tokenizer(model)
    tokenizer.pre_tokenizer = pre_tokenizers.Split(Regex(_PART), "isolated")
    return tokenizer


def _is_merge(pair: object, known: set[str]) -> bool:
    return (
        isinstance(pair, list)
        and len(pair) == 2
        and all(isinstance(token, str) and token and token in known for token in pair)
        and "".join(pair) in known
    )


def _evenly(texts: Iterable[str]) -> list[str]:
    """Every text, or every second, or fourth: as many as fit in the sample."""
    sample: list[str] = []
    stride, size = 1, 0
    for at, text in enumerate(texts):
        if at % stride == 0:
            sample.append(text)
            size += len(text.encode(errors="replace"))
        if size > _SAMPLE_BYTES:
            sample, stride, size = sample[::2], 2 * stride, size // 2
    return sample
