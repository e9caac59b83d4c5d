"""A forecaster's inputs and outputs, and how their sizes are chosen.

Training, backtests, predictions and streams all go through here.
Each target is forecast on its own, by the same network. A step of the network is a segment of rows: first
those of the history, then those of the future, in which only the known columns are filled. Targets are
relative to the last value, so a level never seen in training is no harder.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from elman.data.tables import Rows
from elman.runtime.network import Array

FUTURE_STEPS = 24  # at most, unless --window is shorter than the segment that this takes
MAX_FLAT = 1000  # numbers that ridge reads of the other columns
_PAST_STEPS = 30
_WIDEST_SEGMENT = 64  # a longer season is cut into parts
_MAX_NAMED_TARGETS = 64
_SEASON_ROWS = 20_000  # of a series, in which its season is looked for
_MAX_SEASON = 2_000
_CELLS_AT_ONCE = 1 << 18  # of the windows in one batch
_CLIP = 20.0  # standard deviations: one outlier must not throw the state out of its range


@dataclass(frozen=True)
class Geometry:
    """Plain data, kept in the model file. Lengths are in rows."""

    horizon: int
    season: int  # 1 where there is none
    segment: int
    lookback: int  # a whole number of segments
    levels: list[float]  # the quantiles that the network gives, in order; 0.5 is one of them
    units: list[
        float
    ]  # what each target is divided by; if there are none, it is each history's own deviation
    widths: list[float] = field(default_factory=list)  # stretch each level's distance from the median

    @property
    def past_steps(self) -> int:
        return self.lookback // self.segment

    @property
    def future_steps(self) -> int:
        return -(-self.horizon // self.segment)

    def step_width(self, targets: int, inputs: int, known: int) -> int:
        """D of `Windows.steps`, for rows with so many numbers of each kind."""
        return self.segment * (1 + inputs + known) + 1 + self.future_steps + named_targets(targets)

    def flat_width(self, inputs: int, known: int) -> int:
        """D of `Windows.flat`."""
        return self.lookback + min(MAX_FLAT, self.segment * inputs + (self.horizon + 1) * known)


def named_targets(targets: int) -> int:
    """The width of the one-hot code that tells the network which target it reads. Very many get none."""
    return targets if 1 < targets <= _MAX_NAMED_TARGETS else 0


def steady_units(series: Sequence[np.ndarray]) -> list[float]:
    """The deviation of each of one series' targets [T], unless they trend and so will outgrow it."""
    if not all(np.ptp(one) for one in series):
        return []
    trends = [np.corrcoef(one, np.arange(len(one)))[0, 1] ** 2 for one in series]
    return [float(one.std()) for one in series] if np.median(trends) < 0.5 else []


def choose_geometry(
    horizon: int, season: int, rows: int, window: int | None, levels: list[float], units: list[float]
) -> Geometry:
    """`rows` is the usual length of a series' training part. `window` is the user's lookback."""
    if season == 1:
        segment = max(1, min(horizon // 2, 24, rows // 20))
    else:
        parts = math.ceil(season / _WIDEST_SEGMENT)
        even_parts = (count for count in range(parts, 2 * parts) if season % count == 0)
        segment = math.ceil(season / next(even_parts, parts))
    segment *= math.ceil(horizon / segment / FUTURE_STEPS)
    if window:
        segment = min(segment, window)
        return Geometry(horizon, season, segment, math.ceil(window / segment) * segment, levels, units)
    # A third of a series at most, or few windows would be whole; but a season in any case.
    steps = max(min(_PAST_STEPS, max(2, rows // (3 * segment))), math.ceil(season / segment))
    return Geometry(horizon, season, segment, steps * segment, levels, units)


def find_season(series: Sequence[np.ndarray], by_calendar: Sequence[int]) -> int:
    """The lag at which the series [T] are most like themselves, or 1. The calendar's lags need less evidence."""
    rows = min(_SEASON_ROWS, max(map(len, series)))
    longest = min(_MAX_SEASON, rows * 2 // 5)
    # The autocorrelation at each lag: of the values, and of their changes from row to row.
    levels = _correlation([one[-rows:] for one in series], longest + 2)
    moves = _correlation([np.diff(one[-rows:]) for one in series], longest + 2)
    noise = 3 / math.sqrt(sum(min(len(one), rows) for one in series))
    for lag in by_calendar:
        if lag > longest:
            continue
        spikes = moves[lag] - max(0, min(moves[lag - 1], moves[lag + 1])) > max(0.05, noise)
        recovers = levels[lag] - levels[1:lag].min() > max(0.1, 2 * noise) and levels[lag] > levels[lag // 2]
        if spikes or recovers:
            return lag
    lags = np.arange(2, longest + 1)
    is_peak = levels[lags] >= np.maximum(levels[lags - 1], levels[lags + 1])
    rise = levels[lags] - np.minimum.accumulate(levels)[lags]
    peaks = lags[is_peak & (rise > max(0.3, 2 * noise)) & (levels[lags] > max(0.3, noise))]
    return int(peaks[levels[peaks].argmax()]) if len(peaks) else 1


def _correlation(series: Sequence[np.ndarray], lags: int) -> np.ndarray:
    """The mean autocorrelation, each series without its linear trend."""
    total = np.zeros(lags)
    for one in series:
        if len(one) < 4:
            continue
        time = np.linspace(-1, 1, len(one))
        rest = one - one.mean() - time * (time @ one) / (time @ time)
        if rest.std() > 1e-9 * np.abs(one).max():
            sums = np.fft.irfft(np.abs(np.fft.rfft(rest, 2 * len(one))) ** 2)[: min(lags, len(one))]
            total[: len(sums)] += len(one) * sums / sums[0]
    return total / total[0] if total[0] else total


class Rowset(NamedTuple):
    """Filled rows, of one series or of several end to end."""

    targets: np.ndarray  # [N, targets] float64, in their own units
    inputs: Array  # [N, P] standardised
    known: Array  # [N, K] standardised
    signed: np.ndarray  # [N, targets] whether a target has been negative: in training, or up to this row


class Windows:
    """A batch of histories. Each forecasts target `channels[b]` from the place `origins[b]` on,
    and reads nothing before `starts[b]`.

    Only these rows are gathered: a table's windows are never all in memory.
    """

    def __init__(self, geometry: Geometry, rows: Rowset, origins: Rows, starts: Rows, channels: Rows) -> None:
        self.geometry, self.rows, self.channels = geometry, rows, channels
        starts = np.minimum(starts, origins - 1)
        wanted = origins[:, None] + np.arange(-geometry.lookback, 0)
        self.real = wanted >= starts[:, None]  # [B, lookback]; a short history repeats its first row
        self.past = np.maximum(wanted, starts[:, None])
        self.future = origins[:, None] + np.arange(geometry.horizon)
        history = rows.targets[self.past, channels[:, None]]
        self.last = history[:, -1:]
        history = history - self.last
        self.std = history.std(1, keepdims=True, where=self.real)
        self.history = (history / np.where(self.std > 0, self.std, 1)).astype(np.float32)
        self.unit = np.array(geometry.units)[channels, None] if geometry.units else self.std

    def bounded(self, forecasts: np.ndarray) -> np.ndarray:
        """Forecasts [B, horizon, ...], clipped at zero where the target has never been negative."""
        floor = np.where(self.rows.signed[self.past[:, -1], self.channels], -np.inf, 0)
        return np.maximum(forecasts.T, floor).T

    def steps(self) -> Array:
        """[B, past_steps + future_steps, D]: each step's rows, and then its indicators.

        Those are the share of the step that is padding, and one-hot codes of the future step and of the target.
        """
        geometry, (B, lookback) = self.geometry, self.history.shape
        past, future = geometry.past_steps, geometry.future_steps
        names = named_targets(self.rows.targets.shape[1])
        inputs, known = self.covariates()
        values = np.zeros(
            (B, (past + future) * geometry.segment, 1 + inputs.shape[2] + known.shape[2]), np.float32
        )
        values[:, :lookback, 0] = self.history * (self.std / self.unit if geometry.units else 1)
        values[:, :lookback, 1 : 1 + inputs.shape[2]] = inputs
        values[:, : known.shape[1], 1 + inputs.shape[2] :] = known
        indicators = np.zeros((B, past + future, 1 + future + names), np.float32)
        indicators[:, :past, 0] = 1 - self.real.reshape(B, past, -1).mean(2)
        indicators[:, past:, 1 : 1 + future] = np.eye(future)
        if names:
            indicators[np.arange(B), :, 1 + future + self.channels] = 1
        return np.concatenate([values.reshape(B, past + future, -1), indicators], 2)

    def flat(self) -> Array:
        """[B, D] for ridge: the history, the latest segment of the inputs, and the known future."""
        inputs, known = self.covariates()
        parts = (inputs[:, -self.geometry.segment :], known[:, self.geometry.lookback - 1 :])
        extra = np.concatenate([part.reshape(len(part), part[0].size) for part in parts], 1)
        return np.concatenate([self.history, extra[:, -MAX_FLAT:]], 1)

    def covariates(self) -> tuple[Array, Array]:
        """[B, lookback, P] and [B, lookback + horizon, K], each less its mean in the history, as targets are."""
        inputs = self.rows.inputs[self.past]
        known = self.rows.known.take(np.concatenate([self.past, self.future], 1), 0, mode="clip")
        inputs -= inputs.mean(1, keepdims=True)
        known -= known[:, : self.geometry.lookback].mean(1, keepdims=True)
        return inputs.clip(-_CLIP, _CLIP), known.clip(-_CLIP, _CLIP)

    def restore(self, relative: np.ndarray) -> np.ndarray:
        """[B, horizon] from the units of `history` into the targets' own."""
        return relative * self.std + self.last

    def forecasts(self, outputs: Array) -> np.ndarray:
        """[B, horizon, levels] from the network's outputs at every step. Sorted, so that quantiles never cross."""
        geometry = self.geometry
        future = outputs[:, geometry.past_steps :].reshape(len(outputs), -1, len(geometry.levels))
        future = np.sort(future[:, : geometry.horizon], 2)
        if geometry.widths:
            median = future[..., geometry.levels.index(0.5), None]
            future = np.sort(median + (future - median) * np.array(geometry.widths), 2)
        return future * self.unit[..., None] + self.last[..., None]

    def seasonal_naive(self) -> np.ndarray:
        """[B, horizon]: the last season again, or the last value."""
        season = self.geometry.season if self.geometry.season <= self.geometry.lookback else 1
        return self.restore(self.history[:, np.arange(self.geometry.horizon) % season - season])


def every_target(geometry: Geometry, rows: Rowset, origins: Rows, starts: Rows) -> Iterator[Windows]:
    """Batches of every target at every origin, the targets of an origin side by side.

    `starts` [origins, targets] are where their histories begin.
    """
    targets = rows.targets.shape[1]
    # Where segments are short, a step's indicators outnumber its values.
    width = max(1 + rows.inputs.shape[1] + rows.known.shape[1], FUTURE_STEPS // geometry.segment)
    size = max(1, _CELLS_AT_ONCE // ((geometry.lookback + geometry.horizon) * targets * width))
    for first in range(0, len(origins), size):
        some = slice(first, first + size)
        channels = np.tile(np.arange(targets), len(origins[some]))
        yield Windows(geometry, rows, origins[some].repeat(targets), starts[some].ravel(), channels)
