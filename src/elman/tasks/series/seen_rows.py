"""Marks where training stopped in each series, so that a score on the same file, grown longer, stays honest."""

from __future__ import annotations

import logging
from typing import Protocol

import numpy as np

from elman.data.series import Rows, Timeline
from elman.tasks.series.recorded import recorded_until
from elman.wording import counted

log = logging.getLogger("elman")
Marks = dict[str, list[float]]  # for each series' id: a tick, and the sum of the targets at that tick


class Series(Protocol):
    """Either task's `Data`."""

    @property
    def line(self) -> Timeline: ...

    @property
    def actual(self) -> np.ndarray: ...


def mark(data: Series, stops: Rows | None = None) -> Marks:
    """Of each series' last place before its stop. The values tell it from another series with the same times."""
    line, ends = data.line, recorded_until(data.line, data.actual)
    return {
        _key(line, series): [float(line.ticks[stop - 1]), float(np.nansum(data.actual[stop - 1]))]
        for series, stop in enumerate(ends if stops is None else np.minimum(stops, ends))
        if stop > line.starts[series]
    }


def first_to_score(data: Series, seen: dict[str, Marks], needed: int) -> Rows:
    """[S] where scoring starts: after all that training saw or, failing that, after what it learned from."""
    starts, ends = data.line.starts, recorded_until(data.line, data.actual)
    untrained = _first_unseen(data, seen["train"])
    unseen = np.maximum(untrained, _first_unseen(data, seen["valid"]))
    for firsts, note in (
        (unseen, "was trained or validated on. Only those after them are scored"),
        (untrained, "was trained on. Only those after them are scored; they were its validation data"),
    ):
        if (ends - firsts >= needed).any():
            if skipped := int((firsts - starts).sum()):
                log.warning(f"The data has {counted(skipped, 'row')} that the model {note}.")
            return firsts
    if (untrained > starts).any():
        log.warning("The model was trained on these rows, so the scores flatter it.")
    return starts


def first_to_validate(valid: Series, train: Series) -> Rows:
    """[S] where a table of its own starts to validate: after any training rows that it repeats."""
    firsts = _first_unseen(valid, mark(train))
    overlap = "The validation data overlaps the training data in"
    if left_out := int((firsts - valid.line.starts).sum()):
        log.warning(f"{overlap} {counted(left_out, 'row')}, which are not scored.")
    # A few rows are alike by chance, where series share their times and have few distinct values.
    elif (alike := _count_alike(valid, train)) > 0.5 * len(valid.actual):
        log.warning(f"{overlap} {counted(alike, 'row')}, so it flatters the model.")
    return firsts


def _first_unseen(data: Series, marks: Marks) -> Rows:
    """[S] the place after each series' mark, or its start if the mark is not in it."""
    line, firsts = data.line, data.line.starts.copy()
    for series, (start, stop) in enumerate(zip(line.starts, line.bounds[1:], strict=True)):
        if found := marks.get(_key(line, series)):
            tick, total = found
            places = start + np.flatnonzero(line.ticks[start:stop] == tick)  # several, where a time repeats
            places = places[np.isclose(np.nansum(data.actual[places], 1), total, rtol=1e-6, atol=0)]
            if len(places):
                firsts[series] = places[-1] + 1
    return firsts


def _count_alike(valid: Series, train: Series) -> int:
    """The rows that have the same time and the same targets, other than zero, as a training row."""
    # A complex number is a pair that `isin` can look up.
    own, trained = (data.line.ticks + 1j * data.actual.sum(1) for data in (valid, train))
    return int(np.isin(own, trained[trained.imag != 0]).sum())


def _key(line: Timeline, series: int) -> str:
    return "\t".join(line.ids[series])
