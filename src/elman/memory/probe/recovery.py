"""How much a linear read-out recovers of the input from k steps back.

Neighbouring inputs are alike, so the current one tells something of the past to a model with no memory at all.
Each read-out is therefore measured against a control, which gets the state that the current input alone leaves.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from itertools import islice
from typing import Any

import numpy as np
import torch
from torch import Tensor

from elman.encoding.ragged import places_between
from elman.memory.probe.kinds import classes_of, kinds_of
from elman.memory.probe.readout import Parts, Readout
from elman.memory.probe.sampling import Sample, batches, with_history
from elman.memory.probe.tracing import has_state, traces_of
from elman.tasks.subject import Cut, Subject

_MAX_ROWS, _LEAST_ROWS = 40_000, 100
_MAX_FEATURES = 1024
_MAX_COLUMNS = 64
_LEAST_OF_A_KIND = 100  # among the rows that are scored
# What each tenth of the rows is for: 0 to fit, 1 to tune and 2 to score. They lie in order, so that a row is not
# scored beside its neighbours.
_TENTHS = np.array([0, 0, 1, 0, 2, 0, 0, 1, 0, 2])


class _Fit:
    """Some of the rows, dealt out by `_TENTHS` so many rounds over, and a read-out of each set of features."""

    def __init__(self, rows: np.ndarray, rounds: int, *features: Tensor) -> None:
        self.uses = _TENTHS[np.arange(len(rows)) * 10 * rounds // len(rows) % 10]
        self.readouts = [Readout(tuple(one[part] for part in self.split(rows))) for one in features]

    def split(self, values: np.ndarray) -> Parts:
        return tuple(torch.as_tensor(values[self.uses == use]) for use in range(3))


class Rows:
    """Steps of the data, each with the state after it and the control's."""

    def __init__(self, sample: Sample, back: int) -> None:
        self.sample, self.back, subject = sample, back - sample.subject.lead, sample.subject
        cut, first = _runs(sample, back)
        steps = np.arange(cut.places.shape[1])
        wanted = (steps >= first[:, None]) & (steps <= cut.now[:, None])
        wanted[wanted] = with_history(subject.history(cut.places[wanted]), back)
        self.places, self.states = cut.places[wanted], self._features(subject, cut, wanted)
        alone = subject.cut(self.places, 0, 0)
        self.controls = self._features(subject, alone, alone.real)
        finite = (self.states.abs().amax(1) < 1e15).numpy()
        self.histories = np.where(finite, subject.history(self.places) - subject.lead, -1)
        self.fit: _Fit | None = None
        if subject.tokens:
            self.classes = classes_of(sample)
            self.kinds = np.array(kinds_of(sample))[sample.symbols.of_token]

    def recover(self, distance: int) -> dict[str, Any] | None:
        """Its "bits" and "share", and the same for each of "kinds". None if too few rows reach so far back."""
        # Distances up to the next power of two share their rows, and so the costly half of a read-out.
        needed = max(distance, min(self.back, 1 << (distance - 1).bit_length()))
        rows = np.flatnonzero(self.histories >= needed)
        if len(rows) < _LEAST_ROWS:
            return None
        subject = self.sample.subject
        if self.fit is None or len(self.fit.uses) != len(rows):
            # A text changes its style, so each use gets many stretches of it. A series drifts too slowly for that.
            rounds = max(1, len(rows) // 4000) if subject.tokens else 1
            self.fit = _Fit(rows, rounds, self.states, self.controls)
        earlier, current = (subject.steps.values[self.places[rows] - back] for back in (distance, 0))
        if subject.tokens:
            return self._recover_tokens(self.fit, earlier, current)
        return self._recover_numbers(self.fit, earlier)

    def _recover_tokens(self, fit: _Fit, earlier: np.ndarray, current: np.ndarray) -> dict[str, Any]:
        classes, labels = np.unique(self.classes[earlier], return_inverse=True)
        ours, control = (one.surprises(fit.split(labels), len(classes)).numpy() for one in fit.readouts)
        current_labels, scored = np.unique(self.classes[current], return_inverse=True)[1], fit.uses == 2
        controls = np.stack([control, *_by_counting(current_labels, labels, scored)])
        kinds = self.kinds[earlier[scored]]
        names, counts = np.unique(kinds, return_counts=True)
        common = [str(names[at]) for at in np.argsort(-counts) if counts[at] >= _LEAST_OF_A_KIND]
        by_kind = {kind: _of_tokens(ours[kinds == kind], controls[:, kinds == kind]) for kind in common}
        return _of_tokens(ours, controls) | {"kinds": by_kind}

    def _recover_numbers(self, fit: _Fit, earlier: np.ndarray) -> dict[str, Any]:
        groups = dict(islice(self.sample.subject.columns.items(), _MAX_COLUMNS))
        chosen = earlier[:, [at for group in groups.values() for at in group]].astype(np.float64)
        chosen = (chosen - chosen.mean(0)) / np.where(np.ptp(chosen, axis=0) > 0, chosen.std(0), np.inf)
        targets = fit.split(chosen.astype(np.float32))
        ours, control = (one.squared_errors(targets).numpy() for one in fit.readouts)
        owners = np.repeat(np.arange(len(groups)), [len(group) for group in groups.values()])
        by_kind = {
            name: _of_numbers(ours[:, owners == at], control[:, owners == at])
            for at, name in enumerate(groups)
            if chosen[:, owners == at].any()  # a column that never moves has nothing to recover
        }
        return _of_numbers(ours, control) | {"kinds": by_kind}

    def _features(self, subject: Subject, cut: Cut, wanted: np.ndarray) -> Tensor:
        """The current input and all the states, at the wanted steps."""
        features, done = [], 0
        for part in batches(cut, 1 << 14):
            traces, (B, T) = traces_of(subject, part), part.places.shape
            mask = wanted[done : done + B, :T]
            done += B
            held = torch.cat([state[mask] for trace in traces for state in trace.held.values()], 1)
            self.of = "state" if has_state(traces) else "output"
            self.features = min(held.shape[1], _MAX_FEATURES)
            units = np.sort(np.random.default_rng(0).permutation(held.shape[1])[: self.features])
            features.append(torch.cat([traces[0].x[mask], held[:, units]], 1))
        return torch.cat(features)


def _runs(sample: Sample, back: int) -> tuple[Cut, np.ndarray]:
    """Stretches spread over the data, and the first step of each that has been given its past."""
    subject, length = sample.subject, max(512, 4 * back)
    pieces = -(-subject.given // length)
    owners = np.repeat(np.arange(len(pieces)), pieces)
    firsts = places_between(np.zeros_like(pieces), pieces) * length
    sizes = np.minimum(length, subject.given[owners] - firsts)
    order = sample.random().permutation(len(sizes))
    chosen = np.sort(order[: 1 + np.searchsorted(sizes[order].cumsum(), min(_MAX_ROWS, sample.steps // 2))])
    cut = subject.cut((subject.steps.starts[owners] + firsts + sizes - 1)[chosen], length + back - 1)
    return cut, cut.now + 1 - sizes[chosen]


def _by_counting(current: np.ndarray, labels: np.ndarray, scored: np.ndarray) -> Iterator[np.ndarray]:
    """Further controls: the nats spent by a table of pairs, at several smoothings. A line fits its zeros badly."""
    pairs = np.zeros((current.max() + 1, labels.max() + 1))
    np.add.at(pairs, (current[~scored], labels[~scored]), 1)
    usual = (pairs.sum(0) + 0.5) / (pairs.sum(0) + 0.5).sum()
    for smoothing in (1, 10, 100):
        table = (pairs + smoothing * usual) / (pairs.sum(1, keepdims=True) + smoothing)
        yield -np.log(table[current[scored], labels[scored]])


def _of_tokens(ours: np.ndarray, controls: np.ndarray) -> dict[str, Any]:
    """Against the control that does best on these very tokens, so that merely expecting a kind earns nothing."""
    control = controls[controls.mean(1).argmin()]
    gain = float((control - ours).mean()) if _is_clear(control - ours) else 0.0
    open_to_gain = float(control.mean())
    # Where the current token gives the answer away, a share would be a ratio of two roundings.
    return {"bits": gain / math.log(2), "share": gain / open_to_gain if open_to_gain > 0.02 else 0.0}


def _of_numbers(ours: np.ndarray, control: np.ndarray) -> dict[str, Any]:
    """Bits a value, as for Gaussian errors: halving their size is one bit. The floor ends them near 10."""
    if not _is_clear((control - ours).mean(1)):
        return {"bits": 0.0, "share": 0.0}
    left, before = (errors.mean(0, dtype=np.float64) + 1e-6 for errors in (ours, control))
    return {
        "bits": max(0.0, float(np.log2(before / left).mean() / 2)),
        "share": float(1 - left.sum() / before.sum()),
    }


def _is_clear(gains: np.ndarray) -> bool:
    """Whether the mean is two standard errors above zero. Neighbours' gains are alike, so it counts blocks."""
    means = np.array([block.mean() for block in np.array_split(gains, min(len(gains), 20))])
    return bool(gains.mean() > 1e-5 + 2 * means.std(ddof=1) / math.sqrt(len(means)))
