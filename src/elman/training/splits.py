"""Stratified splits and folds of separate examples, which keep the copies of an example together."""

from __future__ import annotations

import logging
from collections.abc import Hashable, Iterable

import numpy as np

from elman.data.ragged import Places
from elman.errors import ElmanError
from elman.training.measured import resuming_format_1
from elman.wording import counted

log = logging.getLogger("elman")
MAX_HELD_OUT = 10_000  # by default; a tenth of a large set is more than validation needs
_MIN_DISTINCT = 10  # with fewer, one example is more than the tenth that validation may take

Keys = Iterable[Hashable]  # one for each example, and equal for copies


def stratified_split(
    classes: Places, fraction: float | None, seed: int, keys: Keys | None = None, limit: int = MAX_HELD_OUT
) -> tuple[Places, Places]:
    """The indices to train on, and those to validate on. Every class keeps at least one example to train on.

    Without a `fraction`, a tenth is held out, up to about `limit` examples. Data that is a handful of examples,
    repeated, has none to spare. Then both parts are all of it.
    """
    groups, group_classes = _groups(classes, keys)
    order = _by_class(group_classes, seed)
    spare = order[1:][np.diff(group_classes[order]) == 0]
    if len(order) < len(classes) and (not len(spare) or (len(order) < _MIN_DISTINCT and not fraction)):
        log.warning(
            f"The data is only {counted(len(order), 'different example')}, repeated, so none is held out. "
            "The validation scores are of the training data, and say nothing of new data."
        )
        return np.arange(len(classes)), np.arange(len(classes))
    if not len(spare):
        raise ElmanError(
            "There is nothing to validate on: that takes two sentences, or two examples of one class. "
            "Give more data, or --valid."
        )
    wanted = fraction * len(order) if fraction else min(len(order) / 10, limit * len(order) / len(classes))
    count = min(max(1, round(wanted)), len(spare))
    # Those of a class are together, so evenly spaced picks give each class its share.
    picks = order[((np.arange(count) + 0.5) * len(order) / count).astype(np.int64)]
    if not np.isin(picks, spare).all():
        others = np.random.default_rng(seed).permutation(np.setdiff1d(spare, picks))
        picks = np.concatenate([picks[np.isin(picks, spare)], others])[:count]
    return _parts(groups, picks)


def stratified_fold(
    classes: Places, number: int, folds: int, seed: int, keys: Keys | None = None
) -> tuple[Places, Places]:
    """As `stratified_split`, for fold `number` from 0. Each example is held out in exactly one fold."""
    groups, group_classes = _groups(classes, keys)
    if folds > len(group_classes):
        raise ElmanError(
            f"--folds is {folds}, but there are only {len(group_classes)} different examples to share out."
        )
    return _parts(groups, _by_class(group_classes, seed)[number::folds])


def _groups(classes: Places, keys: Keys | None) -> tuple[Places, Places]:
    """Each example's group of copies, and each group's class: its rarest, where the copies disagree."""
    if keys is None or resuming_format_1():  # such a run goes on with the split that it began with
        return np.arange(len(classes)), classes
    numbers: dict[Hashable, int] = {}
    groups = np.array([numbers.setdefault(key, len(numbers)) for key in keys], np.int64)
    order = np.lexsort((np.bincount(classes)[classes], groups))
    return groups, classes[order[np.unique(groups[order], return_index=True)[1]]]


def _by_class(classes: Places, seed: int) -> Places:
    shuffled = np.random.default_rng(seed).permutation(len(classes))
    return shuffled[np.argsort(classes[shuffled], kind="stable")]


def _parts(groups: Places, held_out: Places) -> tuple[Places, Places]:
    is_held_out = np.isin(groups, held_out)
    return np.flatnonzero(~is_held_out), np.flatnonzero(is_held_out)
