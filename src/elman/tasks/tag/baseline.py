"""The baseline for tagging: each word gets the tag that it had most often in training."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass

from elman.data.conll import BLANK, Sentence
from elman.runtime.model_file import Bundle, setting
from elman.tasks.overlap import in_memory


@dataclass(frozen=True)
class FrequentTag:
    words: dict[str, str]  # leaving out those that `otherwise` covers
    otherwise: str
    name: str = "most frequent tag"

    @classmethod
    def fit(cls, sentences: Iterable[Sentence]) -> FrequentTag:
        pairs = Counter(
            pair for one in sentences for pair in zip(one.words, one.tags, strict=True) if pair[1] != BLANK
        )
        words: dict[str, str] = {}
        for (word, tag), _ in pairs.most_common():
            words.setdefault(word, tag)
        # Counted over different words, since an unseen word is likelier a noun than "the".
        otherwise = Counter(words.values()).most_common(1)[0][0]
        return cls({word: tag for word, tag in words.items() if tag != otherwise}, otherwise)

    @classmethod
    def of(cls, bundle: Bundle) -> FrequentTag | None:
        """The one that training fitted, or that a file of format 1 holds."""
        if in_memory(bundle, "baseline", dict):
            return setting(bundle, "private.baseline", cls, any_text=True)
        return in_memory(bundle, "baseline", cls)

    @classmethod
    def constant(cls, sentences: Iterable[Sentence]) -> FrequentTag:
        """The one that needs no training data: every word gets the commonest tag of these sentences."""
        counts = Counter(tag for one in sentences for tag in one.tags if tag != BLANK)
        return cls({}, counts.most_common(1)[0][0], "majority tag")

    def tag(self, words: Iterable[str]) -> list[str]:
        return [self.words.get(word, self.otherwise) for word in words]
