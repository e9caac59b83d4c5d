"""Marks where training stopped in each series, so that a score on the same file, grown longer, stays honest."""

from __future__ import annotations

import logging
from typing import Any

import numpy as np

from elman.encoding.series import Rows, Timeline

log = logging.getLogger("elman")
Marks = dict[str, list[float]]  # for each series' id: a tick, and the sum of the targets at that tick


def mark(line: Timeline, targets: np.ndarray, stops: Rows) -> Marks:
    """Of each series' last place before its stop. The values tell it from another series with the same times."""
    return {
        _key(line, series): [float(line.ticks[stop - 1]), float(np.nansum(targets[stop - 1]))]
        for series, stop in enumerate(stops)
        if stop > line.starts[series]
    }


def first_unseen(line: Timeline, targets: np.ndarray, marks: Marks) -> Rows:
    """[S] the place after each series' mark, or its start if the mark is not in it."""
    firsts = line.starts.copy()
    for series, (start, stop) in enumerate(zip(line.starts, line.bounds[1:], strict=True)):
        if found := marks.get(_key(line, series)):
            place = start + np.searchsorted(line.ticks[start:stop], found[0], "right") - 1
            same = place >= start and line.ticks[place] == found[0]
            if same and np.isclose(np.nansum(targets[place]), found[1], rtol=1e-6, atol=0):
                firsts[series] = place + 1
    return firsts


def first_to_score(line: Timeline, targets: np.ndarray, seen: dict[str, Any], needed: int) -> Rows:
    """[S] where scoring starts: after all that training saw or, failing that, after what it learned from."""
    unseen = first_unseen(line, targets, seen["valid"])
    untrained = first_unseen(line, targets, seen["train"])
    for firsts, note in (
        (np.maximum(unseen, untrained), "was trained or validated on. Only those after them are scored"),
        (untrained, "was trained on. Only those after them are scored; they were its validation data"),
    ):
        if (line.bounds[1:] - firsts >= needed).any():
            if skipped := int((firsts - line.starts).sum()):
                log.warning(f"The data has {skipped:,} rows that the model {note}.")
            return firsts
    if (untrained > line.starts).any():
        log.warning("The model was trained on these rows, so the scores flatter it.")
    return line.starts


def note_overlap(
    train: Timeline, targets: np.ndarray, valid: Timeline, valid_targets: np.ndarray, left_out: int
) -> None:
    """Says how many validation rows are training rows too: the same targets at the same time."""
    if left_out:
        log.warning(
            f"The validation data overlaps the training data in {left_out:,} rows, which are not scored."
        )
        return
    own, other = (
        line.ticks + 1j * values.sum(1) for line, values in ((train, targets), (valid, valid_targets))
    )
    # A few rows are alike by chance, where series share their times and have few distinct values.
    if (count := int(np.isin(other, own[own.imag != 0]).sum())) > 0.5 * len(other):
        log.warning(
            f"The validation data overlaps the training data in {count:,} rows, so it flatters the model."
        )


def _key(line: Timeline, series: int) -> str:
    return "\t".join(line.ids[series])
