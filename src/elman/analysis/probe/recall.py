"""What the state holds: how much a linear read-out recovers of the input from k steps back.

Neighbouring inputs are correlated, so the current one reveals some of the past even to a model with no memory.
Each read-out is therefore compared with a control, which gets the state that the current input alone produces.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from itertools import dropwhile, islice, takewhile
from typing import Any

import numpy as np
import torch
from torch import Tensor

from elman.analysis.probe.readout import Readout, Splits
from elman.analysis.probe.sampling import Sampler, classes_of, kinds_of, minibatches, with_history
from elman.analysis.probe.tracing import Trace, traces_of
from elman.data.ragged import places_between
from elman.tasks.subject import Subject, WindowBatch

SURVIVES, HELD = 0.1, 0.5  # shares of what there is to recover
_MAX_ROWS, _MIN_ROWS = 40_000, 100
_MAX_FEATURES = 1024
_MAX_COLUMNS = 64
_MIN_OF_A_KIND = 100  # among the test rows
# The split of each consecutive tenth of the rows: 0 is training, 1 validation and 2 test. Whole stretches go
# together, so that no test row lies among its neighbours in training.
_TENTHS = np.array([0, 0, 1, 0, 2, 0, 0, 1, 0, 2])

Recovered = dict[str, Any]  # at one distance: "bits" and "share", and the same for each of "kinds"


def measure_recall(sampler: Sampler, reach: int) -> dict[str, Any] | None:
    """None if there are too few steps to fit and test a read-out, or they are all equal."""
    lengths, values = sampler.subject.observed, sampler.subject.steps.values
    if (values == values[0]).all():
        return None
    back = sampler.window(reach)
    if len(lengths) < 20:  # with few sequences, half of the steps must be left to fit on
        back = min(back, max(1, int(lengths.max()) // 2))
    states = _StateSample(sampler, back)
    found: dict[int, Recovered] = {}
    for distance in _distances(back):
        if (one := states.recover(distance)) is None:
            break
        found[distance] = one
        # A state cannot regain what it has lost. An output can, where the model caches its inputs.
        if states.of == "state" and len(found) > 4 and all(map(_is_lost, [*found.values()][-2:])):
            break
    if not found:
        return None
    near = _farthest(found, SURVIVES)
    far = min((distance for distance in found if distance > near), default=near)
    while near and far - near > max(1, near // 10):
        middle = (near + far) // 2
        found[middle] = states.recover(middle) or found[far]
        near, far = (middle, far) if found[middle]["share"] >= SURVIVES else (near, middle)
    found = dict(sorted(found.items()))
    kinds = {
        kind: {distance: one["kinds"][kind] for distance, one in found.items() if kind in one["kinds"]}
        for kind in found[1]["kinds"]
    }
    return {
        "of": states.of,
        "bits_of": "token" if sampler.subject.tokens else "value",
        "rows": len(states.indices),
        "features": states.feature_count,
        **_curve(found),
        "kinds": {kind: _curve(curve) for kind, curve in kinds.items()},
    }


def _is_lost(one: Recovered) -> bool:
    return all(part["share"] < SURVIVES / 2 for part in (one, *one["kinds"].values()))


def _distances(back: int) -> list[int]:
    """1 to 6, and then 8, 12, 16, 24 and so on."""
    distances = (*range(1, 7), *(size << power for power in range(10) for size in (8, 12)))
    return [distance for distance in distances if distance <= back]


def _farthest(found: dict[int, Recovered], share: float) -> int:
    """The last distance before the share first falls below this one. A later return is a cycle in the data."""
    after = dropwhile(lambda distance: found[distance]["share"] < share, sorted(found))
    return max(takewhile(lambda distance: found[distance]["share"] >= share, after), default=0)


def _curve(found: dict[int, Recovered]) -> dict[str, Any]:
    return {
        "held": _farthest(found, HELD),
        "survives": _farthest(found, SURVIVES),
        "distances": list(found),
        **{name: [one[name] for one in found.values()] for name in ("bits", "share")},
    }


class _Readouts:
    """Splits the rows by `_TENTHS`, repeated `rounds` times, and holds a read-out for each set of features."""

    def __init__(self, rows: np.ndarray, rounds: int, *features: Tensor) -> None:
        self.split_of = _TENTHS[np.arange(len(rows)) * 10 * rounds // len(rows) % 10]
        self.readouts = [Readout(tuple(one[split] for split in self.split(rows))) for one in features]

    def split(self, values: np.ndarray) -> Splits:
        return tuple(torch.as_tensor(values[self.split_of == split]) for split in range(3))


class _StateSample:
    """Steps of the data, each with the state after it and the control's state."""

    def __init__(self, sampler: Sampler, back: int) -> None:
        subject = sampler.subject
        self.subject, self.back = subject, back - subject.prefix
        batch, first = _stretches(sampler, back)
        steps = np.arange(batch.indices.shape[1])
        wanted = (steps >= first[:, None]) & (steps <= batch.query[:, None])
        wanted[wanted] = with_history(subject.steps_before(batch.indices[wanted]), back)
        self.indices, self.states = batch.indices[wanted], self._features(subject, batch, wanted)
        alone = subject.batch(self.indices, 0, 0)
        self.controls = self._features(subject, alone, alone.mask)
        finite = (self.states.abs().amax(1) < 1e15).numpy()
        self.histories = np.where(finite, subject.steps_before(self.indices) - subject.prefix, -1)
        self.fitted: _Readouts | None = None
        if subject.tokens:
            self.classes = classes_of(sampler)
            self.kinds = np.array(kinds_of(sampler))[sampler.symbols.of_token]

    def recover(self, distance: int) -> Recovered | None:
        """None if too few rows have so much history."""
        # Distances up to the next power of two share their rows, and so the eigendecompositions.
        needed = max(distance, min(self.back, 1 << (distance - 1).bit_length()))
        rows = np.flatnonzero(self.histories >= needed)
        if len(rows) < _MIN_ROWS:
            return None
        if self.fitted is None or len(self.fitted.split_of) != len(rows):
            # A text changes its style, so each split gets many stretches of it. A series drifts too slowly for that.
            rounds = max(1, len(rows) // 4000) if self.subject.tokens else 1
            self.fitted = _Readouts(rows, rounds, self.states, self.controls)
        earlier, current = (self.subject.steps.values[self.indices[rows] - back] for back in (distance, 0))
        if self.subject.tokens:
            return self._recover_tokens(self.fitted, earlier, current)
        return self._recover_numbers(self.fitted, earlier)

    def _recover_tokens(self, fitted: _Readouts, earlier: np.ndarray, current: np.ndarray) -> Recovered:
        classes, labels = np.unique(self.classes[earlier], return_inverse=True)
        ours, control = (
            one.negative_log_likelihoods(fitted.split(labels), len(classes)).numpy()
            for one in fitted.readouts
        )
        current_labels, test = np.unique(self.classes[current], return_inverse=True)[1], fitted.split_of == 2
        controls = np.stack([control, *_bigram_controls(current_labels, labels, test)])
        kinds = self.kinds[earlier[test]]
        names, counts = np.unique(kinds, return_counts=True)
        common = [str(names[at]) for at in np.argsort(-counts) if counts[at] >= _MIN_OF_A_KIND]
        by_kind = {kind: _token_gain(ours[kinds == kind], controls[:, kinds == kind]) for kind in common}
        return _token_gain(ours, controls) | {"kinds": by_kind}

    def _recover_numbers(self, fitted: _Readouts, earlier: np.ndarray) -> Recovered:
        columns = dict(islice(self.subject.columns.items(), _MAX_COLUMNS))
        chosen = earlier[:, [at for features in columns.values() for at in features]].astype(np.float64)
        chosen = (chosen - chosen.mean(0)) / np.where(np.ptp(chosen, axis=0) > 0, chosen.std(0), np.inf)
        targets = fitted.split(chosen.astype(np.float32))
        ours, control = (one.squared_errors(targets).numpy() for one in fitted.readouts)
        column_of = np.repeat(np.arange(len(columns)), [len(features) for features in columns.values()])
        by_kind = {
            name: _number_gain(ours[:, column_of == at], control[:, column_of == at])
            for at, name in enumerate(columns)
            if chosen[:, column_of == at].any()  # a constant column has nothing to recover
        }
        return _number_gain(ours, control) | {"kinds": by_kind}

    def _features(self, subject: Subject, batch: WindowBatch, wanted: np.ndarray) -> Tensor:
        """The current input and the states, at the wanted steps."""
        features, done = [], 0
        for part in minibatches(batch, 1 << 14):
            traces, (B, T) = traces_of(subject, part), part.indices.shape
            mask = wanted[done : done + B, :T]
            done += B
            units = zip(traces, _sampled_units(traces), strict=True)
            states = [state for trace, own in units for state in trace.states_at(mask, own).values()]
            self.of = "state" if any(trace.cell for trace in traces) else "output"
            self.feature_count = sum(state.shape[1] for state in states)
            features.append(torch.cat([traces[0].x[mask], *states], 1))
        return torch.cat(features)


def _sampled_units(traces: list[Trace]) -> list[dict[str, np.ndarray]]:
    """Up to `_MAX_FEATURES` units in all, by layer and state.

    A state's share goes by the root of its size, so that a matrix does not crowd out the vectors.
    """
    sizes = [size for trace in traces for size in trace.state_sizes.values()]
    scale = _MAX_FEATURES / sum(map(math.sqrt, sizes))
    random = np.random.default_rng(0)

    def units(size: int) -> np.ndarray:
        count = size if sum(sizes) <= _MAX_FEATURES else int(scale * math.sqrt(size))
        return np.sort(random.permutation(size)[:count])

    return [{name: units(size) for name, size in trace.state_sizes.items()} for trace in traces]


def _stretches(sampler: Sampler, back: int) -> tuple[WindowBatch, np.ndarray]:
    """Windows from all over the data, and the first position in each that has `back` steps of history in it."""
    subject, length = sampler.subject, max(512, 4 * back)
    pieces = -(-subject.observed // length)
    sequences = np.repeat(np.arange(len(pieces)), pieces)
    firsts = places_between(np.zeros_like(pieces), pieces) * length
    sizes = np.minimum(length, subject.observed[sequences] - firsts)
    order = sampler.random().permutation(len(sizes))
    chosen = np.sort(order[: 1 + np.searchsorted(sizes[order].cumsum(), min(_MAX_ROWS, sampler.steps // 2))])
    batch = subject.batch((subject.steps.starts[sequences] + firsts + sizes - 1)[chosen], length + back - 1)
    return batch, batch.query + 1 - sizes[chosen]


def _bigram_controls(current: np.ndarray, labels: np.ndarray, test: np.ndarray) -> Iterator[np.ndarray]:
    """Negative log-likelihoods from counts of pairs, at several smoothings. A read-out fits zero counts badly."""
    pairs = np.zeros((current.max() + 1, labels.max() + 1))
    np.add.at(pairs, (current[~test], labels[~test]), 1)
    unigram = (pairs.sum(0) + 0.5) / (pairs.sum(0) + 0.5).sum()
    for smoothing in (1, 10, 100):
        table = (pairs + smoothing * unigram) / (pairs.sum(1, keepdims=True) + smoothing)
        yield -np.log(table[current[test], labels[test]])


def _token_gain(ours: np.ndarray, controls: np.ndarray) -> Recovered:
    """Over the control that does best on these very tokens, so that a bias towards their kind earns nothing."""
    control = controls[controls.mean(1).argmin()]
    gain = float((control - ours).mean()) if _is_significant(control - ours) else 0.0
    entropy = float(control.mean())
    # Where the current token determines the answer, a share would be a ratio of two rounding errors.
    return {"bits": gain / math.log(2), "share": gain / entropy if entropy > 0.02 else 0.0}


def _number_gain(ours: np.ndarray, control: np.ndarray) -> Recovered:
    """Bits per value, as for Gaussian errors: halving them is one bit. The epsilon caps the result near 10."""
    if not _is_significant((control - ours).mean(1)):
        return {"bits": 0.0, "share": 0.0}
    after, before = (errors.mean(0, dtype=np.float64) + 1e-6 for errors in (ours, control))
    return {
        "bits": max(0.0, float(np.log2(before / after).mean() / 2)),
        "share": float(1 - after.sum() / before.sum()),
    }


def _is_significant(gains: np.ndarray) -> bool:
    """Whether the mean is two standard errors above zero. Neighbours are correlated, so it uses block means."""
    means = np.array([block.mean() for block in np.array_split(gains, min(len(gains), 20))])
    return bool(gains.mean() > 1e-5 + 2 * means.std(ddof=1) / math.sqrt(len(means)))
