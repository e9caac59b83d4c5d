"""Sorts tokens into kinds that a person would name, and into classes few enough for a read-out to learn."""

from __future__ import annotations

import numpy as np

from elman.encoding.ragged import Places
from elman.memory.probe.sampling import Sample

_OWN_CLASSES = 64
_COMMON_WORDS = 100
_SIDES = 3  # rarer tokens of a kind share 2 ** _SIDES classes


def kinds_of(sample: Sample) -> list[str]:
    """The kind of each of `sample.symbols`."""
    names, _, counts = sample.symbols
    ranks = (-counts).argsort(kind="stable").argsort()
    unit = sample.subject.unit
    return [_kind(name, unit, rank < _COMMON_WORDS) for name, rank in zip(names, ranks, strict=True)]


def classes_of(sample: Sample) -> Places:
    """The class of each token. Rare ones share a class with those of their kind that the model finds alike."""
    assert sample.subject.tokens
    _, symbols, counts = sample.symbols
    common = np.argsort(-counts, kind="stable")[:_OWN_CLASSES]
    kinds = np.unique(kinds_of(sample), return_inverse=True)[1][symbols]
    classes = symbols.copy()
    for kind in np.unique(kinds):
        rare = np.flatnonzero((kinds == kind) & ~np.isin(symbols, common))
        classes[rare] = -1 - (kind << _SIDES)
        if (counts[symbols[rare]] > 0).sum() > 1 << _SIDES:
            vectors = np.nan_to_num(sample.subject.tokens.vectors[rare].astype(np.float64))
            vectors -= vectors.mean(0)
            sides = vectors @ np.linalg.eigh(vectors.T @ vectors)[1][:, -_SIDES:] > 0
            classes[rare] -= sides @ (1 << np.arange(sides.shape[1]))
    return classes


def _kind(name: str, unit: str, common: bool) -> str:
    text = name.strip()
    if not text:
        return "line ends" if "\n" in name else "spaces"
    if not any(map(str.isalnum, text)):
        return "punctuation marks"
    if unit == "character":
        return _kind_of_character(text)
    if not any(map(str.isalpha, text)):
        return "numbers"
    if common:
        return f"common {unit}s"
    return f"capitalised {unit}s" if text[0].isupper() else f"rarer {unit}s"


def _kind_of_character(character: str) -> str:
    if character.isnumeric():
        return "digits"
    if character.isupper():
        return "capitals"
    return "small letters" if character.islower() else "letters"
