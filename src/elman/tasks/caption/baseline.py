"""The baseline for captions: copy the most typical caption of the training images that look alike."""

from __future__ import annotations

import re
from collections import Counter
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from elman.runtime.model_file import Bundle, array, setting
from elman.tasks.caption.examples import Captioned
from elman.tasks.overlap import in_memory
from elman.tasks.seq2seq.examples import evenly

_MAX_GROUPS = 256
_MAX_IMAGES = 8000
_ROUNDS = 3  # of k-means; more change little
_CANDIDATES = 300  # captions of one group


@dataclass(frozen=True, eq=False)
class SimilarImages:
    centres: np.ndarray  # [groups, D], each of length 1
    captions: list[str]
    name: str = "similar images"

    @classmethod
    def fit(cls, images: Captioned, centre: np.ndarray) -> SimilarImages:
        """Spherical k-means on the images' mean features, less the `centre` [D]."""
        sample = images.take(evenly(len(images), _MAX_IMAGES))
        vectors, captions = _unit(sample.grids.means() - centre), sample.captions
        count = min(_MAX_GROUPS, max(len(vectors) // 4, min(len(vectors), 16)))
        centres = vectors[np.linspace(0, len(vectors) - 1, count).astype(int)]
        for _ in range(_ROUNDS):
            nearest = (vectors @ centres.T).argmax(1)
            groups = [np.flatnonzero(nearest == number) for number in np.unique(nearest)]
            centres = _unit(np.stack([vectors[rows].mean(0) for rows in groups]))
        typical = [
            _most_typical([one for row in rows.tolist() for one in captions[row]][:_CANDIDATES])
            for rows in groups
        ]
        return cls(centres.astype(np.float16), typical)

    @classmethod
    def of(cls, bundle: Bundle, features: int) -> SimilarImages | None:
        """The one that training fitted, or that a file of format 1 holds."""
        if not in_memory(bundle, "baseline", dict):
            return in_memory(bundle, "baseline", cls)
        captions = setting(bundle, "private.baseline.captions", list[str], any_text=True)
        return cls(array(bundle, "private.baseline.centres", len(captions), features), captions)

    @classmethod
    def constant(cls, references: list[list[str]], features: int) -> SimilarImages:
        """The one that needs no training data: every image gets the most typical of these captions."""
        lines = [line for row in evenly(len(references), _CANDIDATES) for line in references[row]]
        return cls(np.zeros((1, features)), [_most_typical(lines)], "typical caption")

    def predict(self, vectors: np.ndarray) -> list[str]:
        return [self.captions[best] for best in (vectors @ self.centres.T.astype(np.float32)).argmax(1)]


def _unit(vectors: np.ndarray) -> np.ndarray:
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True).clip(1e-12)


def _most_typical(captions: list[str]) -> str:
    """The one whose pairs of words the others use most, with no credit for being shorter than usual."""
    pairs = [set(pairwise(re.findall(r"\w+", caption.lower()))) for caption in captions]
    counts = Counter(pair for own in pairs for pair in own)
    usual = max(float(np.median([len(own) for own in pairs])), 1)
    shared = [sum(counts[pair] - 1 for pair in own) / max(len(own), usual) for own in pairs]
    return captions[int(np.argmax(shared))]
