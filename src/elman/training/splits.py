"""Which separate examples to hold out, so that every class has its share on both sides."""

from __future__ import annotations

import numpy as np

from elman.data.ragged import Places
from elman.errors import ElmanError

_MOST_HELD_OUT = 10_000  # by default; a tenth of a large set is more than validation needs


def stratified_split(classes: Places, fraction: float | None, seed: int) -> tuple[Places, Places]:
    """The examples to train on, and those to validate on. Every class keeps at least one to train on."""
    order = _by_class(classes, seed)
    spare = order[1:][np.diff(classes[order]) == 0]
    if not len(spare):
        raise ElmanError(
            "There is nothing to validate on: that takes two sentences, or two examples of one class. "
            "Give more data, or --valid."
        )
    wanted = fraction * len(classes) if fraction else min(len(classes) / 10, _MOST_HELD_OUT)
    count = min(max(1, round(wanted)), len(spare))
    # Those of a class are together, so evenly spaced picks give each class its share.
    picks = order[((np.arange(count) + 0.5) * len(order) / count).astype(np.int64)]
    if not np.isin(picks, spare).all():
        others = np.random.default_rng(seed).permutation(np.setdiff1d(spare, picks))
        picks = np.concatenate([picks[np.isin(picks, spare)], others])[:count]
    return _sides(picks, len(classes))


def stratified_fold(classes: Places, number: int, folds: int, seed: int) -> tuple[Places, Places]:
    """As `stratified_split`, for fold `number` from 0. Each example is held out in exactly one fold."""
    if folds > len(classes):
        raise ElmanError(f"--folds is {folds}, but there are only {len(classes)} examples to share out.")
    return _sides(_by_class(classes, seed)[number::folds], len(classes))


def _by_class(classes: Places, seed: int) -> Places:
    shuffled = np.random.default_rng(seed).permutation(len(classes))
    return shuffled[np.argsort(classes[shuffled], kind="stable")]


def _sides(held_out: Places, count: int) -> tuple[Places, Places]:
    return np.setdiff1d(np.arange(count), held_out), np.sort(held_out)
