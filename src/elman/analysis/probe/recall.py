"""What the state holds: how far back a linear read-out recovers the input."""

from __future__ import annotations

import math
from collections.abc import Iterator
from itertools import dropwhile, islice, takewhile
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import cross_entropy, one_hot

from elman.analysis.probe.sampling import Sampler, batches, classes_of, kinds_of, with_history
from elman.analysis.probe.tracing import has_state, traces_of
from elman.data.ragged import places_between
from elman.tasks.subject import Subject, WindowBatch

# Linear read-outs, fitted on one part of the rows, tuned on a second and scored on the third.

Parts = tuple[Tensor, ...]  # of the rows: to fit on, to tune on, and to score on
_PENALTIES = torch.logspace(-7, 3, 11, dtype=torch.float64)  # for features of variance 1
_PULL = 0.3


class Readout:
    """Ridge regression from these features. What depends on them alone is computed once, for any targets."""

    def __init__(self, features: Parts) -> None:
        mean, spread = features[0].mean(0), features[0].std(0)
        # A unit that hardly moved where the fit was made must not rule where it is scored.
        scale = torch.where(spread > 1e-6 * mean.abs(), spread, torch.inf)
        self.parts = [((part - mean) / scale).clamp(-30, 30) for part in features]
        fit, tune = ((part.T @ part).double() / len(part) for part in self.parts[:2])
        variances, axes = torch.linalg.eigh(fit)
        kept = variances > 1e-7 * variances[-1]
        self.variances, self.axes = variances[kept, None], axes[:, kept]
        self.tuning = self.axes.T @ tune @ self.axes

    def predict(self, targets: Parts) -> tuple[Tensor, Tensor]:
        """Each target less its mean, on the rows to tune and to score on. Each gets the penalty that suits it."""
        mean = targets[0].mean(0)
        fit, tune = (
            self.axes.T @ (part.T @ (wanted - mean)).double() / len(part)
            for part, wanted in zip(self.parts[:2], targets, strict=False)
        )
        weights = fit / (self.variances + _PENALTIES[:, None, None])  # [penalties, axes, targets]
        errors = (weights * (self.tuning @ weights - 2 * tune)).sum(1)
        best = weights[errors.argmin(0), :, torch.arange(len(mean))]
        matrix = (self.axes @ best.T).float()
        return self.parts[1] @ matrix, self.parts[2] @ matrix

    def squared_errors(self, targets: Parts) -> Tensor:
        """[rows to score on, targets]."""
        return (targets[2] - targets[0].mean(0) - self.predict(targets)[1]).square()

    def surprises(self, labels: Parts, classes: int) -> Tensor:
        """The nats spent on each label to score on, by a softmax over a scale and a shift of each class's fit."""
        marks = tuple(one_hot(part, classes).float() for part in labels[:2])
        shares = (marks[0].sum(0) + 0.5) / (len(marks[0]) + 0.5 * classes)
        tune, score = (part / shares for part in self.predict(marks))
        scale, shift = _calibrate(tune, labels[1], shares.log())
        return cross_entropy(score * scale + shift, labels[2], reduction="none")


def _calibrate(fits: Tensor, labels: Tensor, start: Tensor) -> tuple[Tensor, Tensor]:
    """Newton's method, with a weak pull towards the classes' plain frequencies."""
    spread = fits.std(0) + 1e-3
    fits, marks = fits / spread, one_hot(labels, fits.shape[1])

    def scores(both: Tensor) -> Tensor:
        return fits * both[0] + both[1] + start

    def cost(both: Tensor) -> float:
        return float(cross_entropy(scores(both), labels, reduction="sum") + _PULL * both.square().sum() / 2)

    both = torch.zeros(2, fits.shape[1])  # the scales and the shifts
    least = cost(both)
    for _ in range(25):
        shares = scores(both).softmax(1).clamp(min=1e-12)  # denormals are slow
        slope = torch.stack([((shares - marks) * fits).sum(0), (shares - marks).sum(0)]) + _PULL * both
        step = torch.linalg.solve(_hessian(fits, shares), slope.flatten().double()).float().view(2, -1)
        size = next((size for size in 0.5 ** torch.arange(12) if cost(both - size * step) < least), 0.0)
        both, before = both - size * step, least
        least = cost(both)
        if before - least < 5e-4 * len(labels):
            break
    return both[0] / spread, both[1] + start


def _hessian(fits: Tensor, shares: Tensor) -> Tensor:
    """Of that cost, over all the scales and then all the shifts."""
    classes = fits.shape[1]
    moved = torch.cat([shares * fits, shares], 1)
    square, (mixed, plain) = (moved[:, :classes] * fits).sum(0), moved.sum(0).view(2, -1)
    own = torch.diag(torch.cat([square, plain]) + _PULL) + mixed.diag(classes) + mixed.diag(-classes)
    return (own - moved.T @ moved).double()


# How much a linear read-out recovers of the input from k steps back.
#
# Neighbouring inputs are alike, so the current one tells something of the past to a model with no memory at all.
# Each read-out is therefore measured against a control, which gets the state that the current input alone leaves.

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

    def __init__(self, sampler: Sampler, back: int) -> None:
        self.sampler, self.back, subject = sampler, back - sampler.subject.prefix, sampler.subject
        batch, first = _runs(sampler, back)
        steps = np.arange(batch.indices.shape[1])
        wanted = (steps >= first[:, None]) & (steps <= batch.query[:, None])
        wanted[wanted] = with_history(subject.steps_before(batch.indices[wanted]), back)
        self.indices, self.states = batch.indices[wanted], self._features(subject, batch, wanted)
        alone = subject.batch(self.indices, 0, 0)
        self.controls = self._features(subject, alone, alone.mask)
        finite = (self.states.abs().amax(1) < 1e15).numpy()
        self.histories = np.where(finite, subject.steps_before(self.indices) - subject.prefix, -1)
        self.fit: _Fit | None = None
        if subject.tokens:
            self.classes = classes_of(sampler)
            self.kinds = np.array(kinds_of(sampler))[sampler.symbols.of_token]

    def recover(self, distance: int) -> dict[str, Any] | None:
        """Its "bits" and "share", and the same for each of "kinds". None if too few rows reach so far back."""
        # Distances up to the next power of two share their rows, and so the costly half of a read-out.
        needed = max(distance, min(self.back, 1 << (distance - 1).bit_length()))
        rows = np.flatnonzero(self.histories >= needed)
        if len(rows) < _LEAST_ROWS:
            return None
        subject = self.sampler.subject
        if self.fit is None or len(self.fit.uses) != len(rows):
            # A text changes its style, so each use gets many stretches of it. A series drifts too slowly for that.
            rounds = max(1, len(rows) // 4000) if subject.tokens else 1
            self.fit = _Fit(rows, rounds, self.states, self.controls)
        earlier, current = (subject.steps.values[self.indices[rows] - back] for back in (distance, 0))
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
        groups = dict(islice(self.sampler.subject.columns.items(), _MAX_COLUMNS))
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

    def _features(self, subject: Subject, batch: WindowBatch, wanted: np.ndarray) -> Tensor:
        """The current input and all the states, at the wanted steps."""
        features, done = [], 0
        for part in batches(batch, 1 << 14):
            traces, (B, T) = traces_of(subject, part), part.indices.shape
            mask = wanted[done : done + B, :T]
            done += B
            held = torch.cat([state[mask] for trace in traces for state in trace.held.values()], 1)
            self.of = "state" if has_state(traces) else "output"
            self.features = min(held.shape[1], _MAX_FEATURES)
            units = np.sort(np.random.default_rng(0).permutation(held.shape[1])[: self.features])
            features.append(torch.cat([traces[0].x[mask], held[:, units]], 1))
        return torch.cat(features)


def _runs(sampler: Sampler, back: int) -> tuple[WindowBatch, np.ndarray]:
    """Stretches spread over the data, and the first step of each that has been given its past."""
    subject, length = sampler.subject, max(512, 4 * back)
    pieces = -(-subject.observed // length)
    owners = np.repeat(np.arange(len(pieces)), pieces)
    firsts = places_between(np.zeros_like(pieces), pieces) * length
    sizes = np.minimum(length, subject.observed[owners] - firsts)
    order = sampler.random().permutation(len(sizes))
    chosen = np.sort(order[: 1 + np.searchsorted(sizes[order].cumsum(), min(_MAX_ROWS, sampler.steps // 2))])
    batch = subject.batch((subject.steps.starts[owners] + firsts + sizes - 1)[chosen], length + back - 1)
    return batch, batch.query + 1 - sizes[chosen]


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


SURVIVES, HELD = 0.1, 0.5  # shares of what there is to recover


def measure_recall(sampler: Sampler, reach: int) -> dict[str, Any] | None:
    """None if there are too few steps to fit and score a read-out, or they are all alike."""
    given, values = sampler.subject.observed, sampler.subject.steps.values
    if (values == values[0]).all():
        return None
    back = sampler.window(reach)
    if len(given) < 20:  # of a few sequences, half the steps must be left to fit on
        back = min(back, max(1, int(given.max()) // 2))
    rows = Rows(sampler, back)
    found: dict[int, dict[str, Any]] = {}
    for distance in _distances(back):
        if (one := rows.recover(distance)) is None:
            break
        found[distance] = one
        # A state cannot regain what it has lost. An output can, where the model keeps its inputs.
        if rows.of == "state" and len(found) > 4 and all(_is_lost(one) for one in [*found.values()][-2:]):
            break
    if not found:
        return None
    near = _farthest(found, SURVIVES)
    far = min((distance for distance in found if distance > near), default=near)
    while near and far - near > max(1, near // 10):
        middle = (near + far) // 2
        found[middle] = rows.recover(middle) or found[far]
        near, far = (middle, far) if found[middle]["share"] >= SURVIVES else (near, middle)
    found = dict(sorted(found.items()))
    kinds = {
        kind: {distance: one["kinds"][kind] for distance, one in found.items() if kind in one["kinds"]}
        for kind in found[1]["kinds"]
    }
    return {
        "of": rows.of,
        "bits_of": "token" if sampler.subject.tokens else "value",
        "rows": len(rows.indices),
        "features": rows.features,
        **_curve(found),
        "kinds": {kind: _curve(curve) for kind, curve in kinds.items()},
    }


def _is_lost(one: dict[str, Any]) -> bool:
    return all(part["share"] < SURVIVES / 2 for part in (one, *one["kinds"].values()))


def _distances(back: int) -> list[int]:
    """1 to 6, and then 8, 12, 16, 24 and so on."""
    distances = (*range(1, 7), *(size << power for power in range(10) for size in (8, 12)))
    return [distance for distance in distances if distance <= back]


def _farthest(found: dict[int, dict[str, Any]], share: float) -> int:
    """Where the share first falls below this. What comes back later, as in a daily cycle, is not remembered."""
    after = dropwhile(lambda distance: found[distance]["share"] < share, sorted(found))
    return max(takewhile(lambda distance: found[distance]["share"] >= share, after), default=0)


def _curve(found: dict[int, dict[str, Any]]) -> dict[str, Any]:
    return {
        "held": _farthest(found, HELD),
        "survives": _farthest(found, SURVIVES),
        "distances": list(found),
        **{name: [one[name] for one in found.values()] for name in ("bits", "share")},
    }
