"""Recognises the rows that training saw, so that `eval` never passes them off as a test.

A model file may hold no id, time or value of its training data. So it holds fingerprints: hashes of blocks of
consecutive rows. No id goes into a hash, so guessing ids reveals nothing, and a block is made long enough that its
values are too many to guess. A series that is too short or too flat for such a block gets no fingerprint. It gets
a mark, its id with its last time and target, which stays in the bundle's private part and so in memory.
"""

from __future__ import annotations

import logging
from collections.abc import Iterator
from hashlib import blake2b
from itertools import islice
from typing import Any, NamedTuple, Protocol

import numpy as np

from elman.data.ragged import places_between
from elman.data.tables import Rows, Timeline
from elman.runtime.model_file import Bundle, array, expect, setting
from elman.runtime.serialize import Arrays
from elman.tasks.series.preprocessing import has_target, recorded_until
from elman.wording import counted

log = logging.getLogger("elman")
Marks = dict[str, list[float]]  # for each series' id: a tick, and the sum of the targets at that tick

# Saved fingerprints depend on the first three, and on `_Blocks`: change none of them.
_MIN_BITS = 64  # of change from row to row, in a block
_MIN_ROWS = 12
_MULTIPLIER = 0x9E3779B97F4A7C15
_MAX_BLOCKS = 2_048  # in a long table they are spread out, to keep the file small


class Series(Protocol):
    """Either task's `Data`."""

    @property
    def line(self) -> Timeline: ...

    @property
    def actual(self) -> np.ndarray: ...

    def identity(self) -> tuple[np.ndarray, np.ndarray | None]:
        """What makes two rows the same: their values [N, C], and perhaps their times [N]."""


class SeenRows(NamedTuple):
    """Which of a table's places training saw."""

    trained: np.ndarray  # [N] bool
    validated: np.ndarray  # [N] bool, and never trained on
    complete: bool  # whether the others are known to be new

    def first_to_score(self, data: Series, needed: int) -> Rows:
        """[S] where scoring starts: after all that training saw or, failing that, after what it learned from."""
        line, ends = data.line, recorded_until(data.line, data.actual)
        for seen, note in (
            (self.trained | self.validated, "was trained or validated on. Only those after them are scored"),
            (self.trained, "was trained on. Only those after them are scored; they were its validation data"),
        ):
            firsts = _after_last(line, seen)
            if (ends - firsts >= needed).any():
                if seen.any():
                    log.warning(f"The data has {counted(int(seen.sum()), 'row')} that the model {note}.")
                return firsts
        if trained := int(self.trained.sum()):
            log.warning(f"The model was trained on {trained:,} of these rows, so the scores flatter it.")
        return line.starts

    def figures(self, firsts: Rows, length: int) -> dict[str, int]:
        """How many of the scored runs of rows, each of this `length`, training saw. Empty where that is unknown."""

        def touched(mask: np.ndarray) -> np.ndarray:
            before = np.concatenate([[0], np.cumsum(mask)])
            return before[firsts + length] > before[firsts]

        trained = touched(self.trained)
        counts = {
            "trained_on": int(trained.sum()),
            "validated_on": int((touched(self.validated) & ~trained).sum()),
        }
        return counts if self.complete or any(counts.values()) else {}


def record_seen(
    train: Series, stops: Rows, valid: Series, refit: bool = False
) -> tuple[dict[str, Any], Arrays]:
    """The settings and arrays by which `find_seen` knows these rows. Each series trained up to its stop.

    After a `refit`, all of `valid` was trained on too.
    """
    fingerprints, trained_marks, marks = _record(train, stops)
    if valid is not train:
        more, refitted, valid_marks = _record(valid, valid.line.bounds[1:] if refit else valid.line.starts)
        trained_marks |= refitted
        fingerprints, marks = fingerprints + more, marks | valid_marks
    settings = {
        "series_without_fingerprint": len(marks),
        "private": {"seen": {"train": trained_marks, "valid": marks}},
    }
    # Sorted, so that they do not show which blocks belong together.
    return settings, {"fingerprints": np.array(sorted(fingerprints), np.int64)} if fingerprints else {}


def with_earlier(seen: tuple[dict[str, Any], Arrays], earlier: Bundle) -> tuple[dict[str, Any], Arrays]:
    """What `record_seen` gave, with the rows added that a model saw before it was trained further."""
    (settings, arrays), without = seen, setting(earlier, "series_without_fingerprint", int | None)
    count = None if without is None else without + settings["series_without_fingerprint"]
    if "fingerprints" in earlier.arrays:
        both = [array(earlier, "fingerprints", None, 4, whole=True), *arrays.values()]
        arrays = {"fingerprints": np.unique(np.concatenate(both), axis=0)}
    return settings | {"series_without_fingerprint": count}, arrays


def find_seen(bundle: Bundle, data: Series, train: Series | None) -> SeenRows:
    """The places of `data` that the bundle's training saw. `train` is its training table, if the user gave that."""
    without = setting(bundle, "series_without_fingerprint", int | None)  # None in a model of format 1
    marks = setting(bundle, "private.seen", dict[str, Marks] | None) or {}
    expect(
        bundle,
        all(len(one) == 2 for each in marks.values() for one in each.values()),
        "its marks are not pairs",
    )
    fingerprints = (
        array(bundle, "fingerprints", None, 4, whole=True).tolist() if "fingerprints" in bundle.arrays else []
    )
    if train is not None and without != 0:
        stops = _after_marks(train, marks["train"]) if "train" in marks else train.line.bounds[1:]
        refitted, trained_marks, _ = _record(train, stops)
        fingerprints, marks = fingerprints or refitted, marks or {"train": trained_marks}
    elif without and not marks:
        log.warning(
            f"Of the training data, {without:,} series had too few distinct rows for the model file to identify "
            "them safely. To have those rows left out of the scores, add --train DATA (train= in Python)."
        )

    line, blocks = data.line, _Blocks(data)
    trained, seen = np.zeros((2, len(data.actual)), bool)
    offsets = {digest: rest for digest, *rest in fingerprints}
    for at, series in enumerate(blocks.series.tolist() if offsets else ()):
        if found := offsets.get(blocks.digest(at)):
            lowest, highest, origin = line.bounds[series], blocks.ends[series], int(blocks.starts[at])
            first, trained_until, until = (min(max(origin + one, lowest), highest) for one in found)
            trained[first:trained_until] = seen[first:until] = True
    for mask, name in ((trained, "train"), (seen, "valid")):
        mask[places_between(line.starts, _after_marks(data, marks.get(name, {})))] = True
    # Marks miss a table that stops short of them, so only fingerprints can show that rows are new.
    return SeenRows(trained, seen & ~trained, complete=without == 0 and blocks.would_find_any())


def first_to_validate(valid: Series, train: Series) -> Rows:
    """[S] where a table of its own starts to validate: after any training rows that it repeats."""
    firsts = _after_marks(valid, _marks(train, train.line.bounds[1:], np.arange(len(train.line.ids))))
    overlap = "The validation data overlaps the training data in"
    if left_out := int((firsts - valid.line.starts).sum()):
        log.warning(f"{overlap} {counted(left_out, 'row')}, which are not scored.")
    # A few rows are alike by chance, where series share their times and have few distinct values.
    elif (alike := _count_alike(valid, train)) > 0.5 * len(valid.actual):
        log.warning(f"{overlap} {counted(alike, 'row')}, so it flatters the model.")
    return firsts


class _Blocks:
    """Every block of a table. Its rows alone decide where a block ends, so any table that holds them has it too."""

    def __init__(self, data: Series) -> None:
        values, times = data.identity()
        self.line, self.ends = data.line, recorded_until(data.line, data.actual)
        rows = np.zeros(len(values), np.uint64) if times is None else (times.round(6) + 0.0).view(np.uint64)
        bits = np.zeros(len(values))
        for column in values.T:
            cells = column.astype(np.float32) + np.float32(0)  # one spelling for a number, and for zero
            cells[np.isnan(cells)] = np.finfo(np.float32).max
            rows = rows * np.uint64(_MULTIPLIER) + cells.view(np.uint32)
            bits[1:] += _bits_of_change(cells)
        self._rows = rows.astype("<u8")

        total, starts = np.cumsum(bits), np.flatnonzero(bits[1:])
        stops = np.maximum(np.searchsorted(total, total[starts] + _MIN_BITS) + 1, starts + _MIN_ROWS)
        series = self.line.series_of(starts)
        whole = stops <= self.ends[series]
        self.starts, self.stops, self.series = starts[whole], stops[whole], series[whole]

    def digest(self, at: int) -> int:
        rows = self._rows[self.starts[at] : self.stops[at]]
        return int.from_bytes(blake2b(rows.data, digest_size=8).digest(), "little", signed=True)

    def apart(self, series: int, spacing: int) -> Iterator[int]:
        """Blocks of a series that do not overlap, and that start at least so many rows apart."""
        at = int(np.searchsorted(self.starts, self.line.bounds[series]))
        while at < len(self.starts) and self.series[at] == series:
            yield at
            at = int(np.searchsorted(self.starts, max(self.stops[at], self.starts[at] + spacing)))

    def would_find_any(self) -> bool:
        """Whether each series is long enough to hold a whole fingerprinted block, had it been trained on."""
        return all(len([*islice(self.apart(one, 0), 2)]) == 2 for one in range(len(self.ends)))


def _bits_of_change(cells: np.ndarray) -> np.ndarray:
    """[N - 1] a low estimate of how hard each cell is to guess from the one before it."""
    missing = cells == np.finfo(np.float32).max
    change = np.abs(np.diff(cells.astype(np.float64)))
    whole = np.minimum(1 + np.frexp(change)[1], 6)  # a step of 1 counts for 2, and one of 16 or more for 6
    bits = np.where(missing[1:] | missing[:-1], 2, np.where(change % 1 == 0, whole, 5))
    return bits * (change > 0)


def _record(data: Series, stops: Rows) -> tuple[list[tuple[int, ...]], Marks, Marks]:
    """The fingerprints; and for the series that have none, the marks of their stops and of their ends.

    A fingerprint is a block's hash, and three offsets from its start: of the first row that it vouches for, of the
    end of those that were trained on, and of the end of them all. It vouches for its neighbours too, since a table
    may hold only a part of one, or a corrected value.
    """
    blocks, spacing = _Blocks(data), len(data.actual) // _MAX_BLOCKS
    fingerprints, plain = [], []
    for series, (start, stop, end) in enumerate(zip(data.line.starts, stops, blocks.ends, strict=True)):
        chosen = list(blocks.apart(series, spacing))
        edges = [start, *blocks.starts[chosen], end, end]
        for number, at in enumerate(chosen):
            first, origin, until = edges[number], edges[number + 1], edges[number + 3]
            offsets = (int(place - origin) for place in (first, np.clip(stop, first, until), until))
            fingerprints.append((blocks.digest(at), *offsets))
        if not chosen:
            plain.append(series)
    return (
        fingerprints,
        _marks(data, stops, np.array(plain, int)),
        _marks(data, blocks.ends, np.array(plain, int)),
    )


def _marks(data: Series, stops: Rows, which: Rows) -> Marks:
    """Of each series' last target before its stop. The values tell it from another series with the same times."""
    line, marks = data.line, {}
    recorded = np.flatnonzero(has_target(data.actual))
    for series, count in zip(which, np.searchsorted(recorded, stops[which]), strict=True):
        if count and (last := recorded[count - 1]) >= line.bounds[series]:
            marks[_key(line, series)] = [float(line.ticks[last]), float(np.nansum(data.actual[last]))]
    return marks


def _after_marks(data: Series, marks: Marks) -> Rows:
    """[S] the place after each series' mark, or its start if the mark is not in it."""
    line, firsts = data.line, data.line.starts.copy()
    for series, (start, stop) in enumerate(zip(line.starts, line.bounds[1:], strict=True)):
        if found := marks.get(_key(line, series)):
            tick, total = found
            places = start + np.flatnonzero(line.ticks[start:stop] == tick)  # several, where a time repeats
            actual = data.actual[places]
            places = places[has_target(actual) & np.isclose(np.nansum(actual, 1), total, rtol=1e-6, atol=0)]
            if len(places):
                firsts[series] = places[-1] + 1
    return firsts


def _after_last(line: Timeline, mask: np.ndarray) -> Rows:
    """[S] the place after each series' last that is true in `mask`, or its start if it has none."""
    return np.maximum(np.maximum.reduceat(mask * np.arange(1, len(mask) + 1), line.starts), line.starts)


def _count_alike(valid: Series, train: Series) -> int:
    """The rows that have the same time and the same targets, other than zero, as a training row."""
    # A complex number is a pair that `isin` can look up.
    own, trained = (data.line.ticks + 1j * data.actual.sum(1) for data in (valid, train))
    return int(np.isin(own, trained[trained.imag != 0]).sum())


def _key(line: Timeline, series: int) -> str:
    return "\t".join(line.ids[series])
