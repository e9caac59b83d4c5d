"""Where a table's targets were recorded. `actual` is always [N, targets] by place, with NaN where they were not."""

from __future__ import annotations

import numpy as np

from elman.data.series import Rows, Timeline


def has_target(actual: np.ndarray) -> np.ndarray:
    """[N] whether a row has any."""
    return ~np.isnan(actual).all(1)


def first_recorded(line: Timeline, actual: np.ndarray) -> Rows:
    """[S, targets] the place of each target's first value in each series, or N if it has none."""
    places = (np.where(np.isnan(column), len(actual), np.arange(len(actual))) for column in actual.T)
    return np.column_stack([np.minimum.reduceat(column, line.starts) for column in places])


def recorded_until(line: Timeline, actual: np.ndarray) -> Rows:
    """[S] the place after each series' last row with a target, or its start if it has none."""
    after = np.where(has_target(actual), np.arange(1, len(actual) + 1), 0)
    return np.maximum(np.maximum.reduceat(after, line.starts), line.starts)


def is_past(line: Timeline, actual: np.ndarray) -> np.ndarray:
    """[N] false after a series' last target: those rows are its future, and not gaps in it."""
    return np.arange(len(actual)) < recorded_until(line, actual).repeat(line.lengths)


def count_marked(line: Timeline, marked: np.ndarray) -> Rows:
    """[S] how many of each series' places are true in `marked` [N]."""
    return np.add.reduceat(marked, line.starts, dtype=np.int64)


def after_marked(line: Timeline, marked: np.ndarray, counts: np.ndarray) -> Rows:
    """[S] the place by which each series has had so many of those that are true in `marked` [N]."""
    before = np.concatenate([[0], np.cumsum(marked)])
    return np.maximum(np.searchsorted(before, before[line.starts] + counts), line.starts)
