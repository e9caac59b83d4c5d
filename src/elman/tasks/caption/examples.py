"""Captioned images as examples, and captions as they are learned and as they are scored."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass

from elman.data.captions import ListedImage
from elman.data.line_tokenizer import LineTokenizer, tidy
from elman.data.ragged import Places
from elman.tasks.caption.features import Features, Grids
from elman.tasks.overlap import Hashes, example_hashes
from elman.tasks.seq2seq.examples import Examples

_QUOTED = re.compile(r'(?<!\S)" ([^"]+) "(?!\S)')
_LOOSE = re.compile(r" (?=(?:[.,)]|'s|'re|n't)(?!\w))|(?<=\() ")
_JOINERS = "'\N{RIGHT SINGLE QUOTATION MARK}-"


@dataclass(frozen=True, eq=False)
class Captioned:
    grids: Grids
    captions: list[list[str]]

    @classmethod
    def of(cls, images: Sequence[ListedImage], features: Features) -> Captioned:
        """Copies of a file become one image, so that no split can put them in both parts."""
        captions: dict[str, list[str]] = {}
        for image, key in zip(images, features.add(images, len(images) // 10), strict=True):
            if key:
                captions.setdefault(key, []).extend(map(natural, image.captions))
        return cls(Grids(features, list(captions)), list(captions.values()))

    def __len__(self) -> int:
        return len(self.captions)

    @property
    def hashes(self) -> Hashes:
        return example_hashes(self.grids.keys)

    def take(self, rows: Places) -> Captioned:
        return Captioned(self.grids.take(rows), [self.captions[row] for row in rows])

    def examples(self, tokenizer: LineTokenizer) -> Examples:
        return Examples.of(self.grids, self.captions, tokenizer)


def natural(caption: str) -> str:
    """Undoes the tokenising of sets such as Flickr's: "a dog 's ball ." becomes "a dog's ball."."""
    return _LOOSE.sub("", _QUOTED.sub(r'"\1"', tidy(caption)))


def bare(caption: str) -> str:
    """In lower case and without punctuation, as published scores have it. A full stop is no word got right."""
    marks = {ord(c): " " for c in set(caption) if unicodedata.category(c)[0] == "P" and c not in _JOINERS}
    return tidy(" ".join(word.strip(_JOINERS) for word in caption.lower().translate(marks).split()))
