"""Captioned pictures, with their features, as a writer's examples."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from elman.data.captions import Picture
from elman.data.line_tokenizer import LineTokenizer
from elman.data.ragged import Places
from elman.tasks.caption.features import Features, Grids
from elman.tasks.caption.wording import natural
from elman.tasks.seq2seq.examples import Examples


@dataclass(frozen=True, eq=False)
class Captioned:
    grids: Grids
    captions: list[list[str]]

    @classmethod
    def of(cls, pictures: Sequence[Picture], features: Features) -> Captioned:
        """Copies of a file become one picture, so that no split can put them on both sides."""
        captions: dict[str, list[str]] = {}
        for picture, key in zip(pictures, features.add(pictures, len(pictures) // 10), strict=True):
            if key:
                captions.setdefault(key, []).extend(map(natural, picture.captions))
        return cls(Grids(features, list(captions)), list(captions.values()))

    def __len__(self) -> int:
        return len(self.captions)

    def take(self, rows: Places) -> Captioned:
        return Captioned(self.grids.take(rows), [self.captions[row] for row in rows])

    def examples(self, side: LineTokenizer) -> Examples:
        return Examples.of(self.grids, self.captions, side)
