"""From a window of history to the network's inputs, and from its outputs to a forecast.

Training, predictions, streams and exports all run this code: see `arrays`. Each target is forecast on its own, by
the same network. A step of the network is a segment of rows: first those of the history, then those of the future.
Each future row has features of its own, too. The first are *candidates*, such as the value two seasons earlier,
which the network weighs and adds to the *base*, the last season repeated. Targets are relative to the last value, so
a level never seen in training is no harder.
"""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np

from elman.tasks.forecast.arrays import Arrays
from elman.tasks.forecast.calendar import calendar_features
from elman.tasks.forecast.geometry import Geometry, latest_rows

_CLIP = 20.0  # standard deviations: one outlier must not throw the state out of its range
_CLIP_CANDIDATE = 100.0
_KNEE = 0.05  # of a history's mean size. Below it the logarithm turns linear, and so takes zero and less.
_TINY = 1e-30
_ENOUGH_ROWS = 16  # to show how much a series moves


class Window(NamedTuple):
    """Time is the last axis, and a history that is short repeats its first row. What a model lacks is None."""

    own: Any  # [lookback] the target, in its own units
    real: Any  # [lookback] 0 where the history has not begun
    traits: Any  # the target's row of `Geometry.traits`
    floor: Any  # [1] 0 for a target that has never been negative, and else far below any value
    inputs: Any  # [P, recent] standardised
    known: Any  # [K, lookback + horizon] standardised
    peers: Any  # [targets, recent] in their own units
    calendar: Any  # [fields, horizon]


class Scaling(NamedTuple):
    """What turns the network's outputs into a forecast. `base` is [horizon], and the rest are [1]."""

    base: Any
    unit: Any
    last: Any
    knee: Any  # 0 unless the target is in logarithms
    last_log: Any
    floor: Any
    count: Any  # of the history's rows


class Features(NamedTuple):
    steps: Any  # [past_steps + future_steps, D]
    rows: Any  # [future_steps * segment, F], or None without a row head
    candidates: int  # how many of those F
    scaling: Scaling


def encode(xp: Arrays, geometry: Geometry, window: Window) -> Features:
    recent, real = geometry.recent, window.real[..., geometry.distant :]
    steady, proportional, least, usual = (window.traits[..., at : at + 1] for at in range(4))
    values, last = window.own, window.own[..., -1:]
    size, knee = _mean(xp, abs(values[..., -recent:]), real), 0 * last
    if any(geometry.proportional):
        knee = proportional * (_KNEE * size + _TINY)
        ratio = xp.where(knee > 0, values, 0) / xp.where(knee > 0, knee, 1)
        logarithm = xp.log(abs(ratio) + xp.sqrt(ratio * ratio + 1))  # the inverse hyperbolic sine
        values, size = (
            xp.where(knee > 0, xp.where(ratio < 0, -logarithm, logarithm), values),
            xp.where(knee > 0, 1, size),
        )
    last_log, values = values[..., -1:], values - values[..., -1:]
    history, count = values[..., -recent:], xp.sum(window.real)
    deviation = _deviation(xp, history, real)
    if not geometry.row_head:
        unit = xp.where(steady > 0, steady, deviation)
        steps = _steps(xp, geometry, window, [history * _inverse(xp, unit)])
        return Features(
            steps,
            None,
            0,
            Scaling(xp.tile(0 * last, geometry.horizon), unit, last, knee, last_log, window.floor, count),
        )

    # The unit is the usual error of a naive forecast, which for a regular series is far below its deviation.
    period = geometry.periods[0]
    lag = min(period if period > 1 else min(geometry.horizon, recent // 2 + 1), geometry.lookback)
    paired = _delayed(xp, window.real, lag)[..., -recent:]
    changes = (values - _delayed(xp, values, lag))[..., -recent:] * paired
    unit = (xp.sum(abs(changes)) + deviation) / (xp.sum(paired) + 1) + 0.05 * deviation
    unit = xp.maximum(
        unit, xp.maximum(least, usual * size * (1 - count / min(_ENOUGH_ROWS, geometry.lookback)))
    )
    unit, deviation = (xp.where(steady > 0, steady, one) for one in (unit, xp.maximum(deviation, unit)))
    inverse, changes = _inverse(xp, unit), changes * _inverse(xp, unit)
    steps = _steps(xp, geometry, window, [history * _inverse(xp, deviation), xp.clip(changes, _CLIP)])

    base = _lagged(xp, geometry, values, period, period)
    candidates, context = _lags(xp, geometry, values * inverse, window.real)
    drift = _mean(xp, changes, paired) * (period / lag)
    candidates.append(drift * xp.constant(np.arange(geometry.horizon) // period + 1))
    if any(geometry.least_units):
        candidates.append(xp.where(least > 0, -(base + last_log) * inverse, 0))  # it leads to zero
    latest, ahead = min(latest_rows(period), recent), np.arange(geometry.horizon)
    context += [
        *map(xp.constant, (ahead / geometry.horizon, 1 / (1 + ahead))),
        xp.log(count / geometry.lookback) / 3,
        xp.log(xp.maximum(deviation * inverse, 1)),
        xp.where(knee > 0, xp.log(unit + 1e-3) + 2, 0),
    ]
    # How much it has moved of late. The roots are barely touched by an outlier, such as a holiday.
    moved = abs(changes)
    context.append(xp.log(_mean(xp, moved[..., -latest:], paired[..., -latest:]) + 0.1))
    moved = xp.sqrt(moved)
    context += [
        2 * xp.log(_mean(xp, moved[..., -n:], paired[..., -n:]) + 0.1)
        for n in (2 * latest, 8 * latest, recent)
    ]
    rows, gated = _rows(xp, geometry, window, candidates, context)
    return Features(steps, rows, gated, Scaling(base, unit, last, knee, last_log, window.floor, count))


def network_inputs(xp: Arrays, geometry: Geometry, features: Features) -> Any:
    """[T, D]: each step's own features, and then those of its rows, which are zero in the past."""
    if features.rows is None:
        return features.steps
    future = xp.reshape(features.rows, geometry.future_steps, -1)
    rows = xp.join([xp.constant(np.zeros((geometry.past_steps, 1))), future], -2, single=True)
    return xp.join([features.steps, rows], -1, single=True)


def changes_from_last(xp: Arrays, geometry: Geometry, outputs: Any, scaling: Scaling) -> Any:
    """The network's outputs [horizon, O] in the target's units, less its last value. The loss is taken on these."""
    base, unit, last, knee, last_log = (one[..., None] for one in scaling[:5])
    changes = base + unit * outputs
    if not any(geometry.proportional):
        return changes
    exponent = xp.where(knee > 0, changes + last_log, 0 * changes)
    power = xp.exp(xp.where(abs(exponent) < 15, exponent, 15 * exponent / (abs(exponent) + (exponent == 0))))
    return xp.where(knee > 0, knee * (power - 1 / power) / 2 - last, changes)


def decode(xp: Arrays, geometry: Geometry, outputs: Any, scaling: Scaling, bounded: bool = True) -> Any:
    """The forecast [horizon, O]. Its quantiles are sorted, so that they never cross, and calibrated."""
    changes, levels = changes_from_last(xp, geometry, outputs, scaling), geometry.levels
    if len(levels) > 1:
        quantiles, middle = xp.sort(changes[..., : len(levels)]), levels.index(0.5)
        median, stretch = quantiles[..., middle : middle + 1], xp.constant(geometry.stretch)
        short: Any = 1.0
        for number, width in reversed([*enumerate(geometry.short_widths)]):
            short = xp.where(scaling.count[..., None] < min(4 ** (number + 1), geometry.recent), width, short)
        quantiles = xp.sort(median + (quantiles - median) * stretch * short)
        changes = xp.join([quantiles, changes[..., -1:]], -1) if geometry.mean else quantiles
    forecast = changes + scaling.last[..., None]
    return xp.maximum(forecast, scaling.floor[..., None]) if bounded else forecast


def _steps(xp: Arrays, geometry: Geometry, window: Window, own: list[Any]) -> Any:
    """[T, D]: each step's rows, its share of padding, and one-hot codes of the future step and the target."""
    past, future, segment = geometry.past_steps, geometry.future_steps, geometry.segment
    real, length = window.real[..., geometry.distant :], (past + future) * segment
    columns = [one[..., None, :] for one in own]
    if window.peers is not None:
        peers, mask = window.peers - window.peers[..., -1:], real[..., None, :]
        columns.append((peers - _mean(xp, peers, mask)) * _inverse(xp, _deviation(xp, peers, mask)))
    if window.inputs is not None:
        columns.append(_centred(xp, window.inputs, geometry.recent))
    columns = [_padded(xp, one, length) for one in columns]
    if window.known is not None:
        columns.append(
            _padded(xp, _centred(xp, window.known[..., geometry.distant :], geometry.recent), length)
        )
    rows = xp.reshape(xp.join(columns, -2, single=True).swapaxes(-1, -2), past + future, -1)
    padding = 1 - xp.sum(xp.reshape(real, past, segment)) / segment
    parts = [rows, _padded(xp, padding.swapaxes(-1, -2), past + future).swapaxes(-1, -2)]
    parts.append(xp.constant(np.eye(past + future, future, -past)))
    return xp.join(parts + [one.swapaxes(-1, -2) for one in _identity(geometry, window)], -1, single=True)


def _lags(xp: Arrays, geometry: Geometry, values: Any, real: Any) -> tuple[list[Any], list[Any]]:
    """The candidates that the target's own past gives, and how far to trust them. Each is [horizon] or [1]."""
    length, first = geometry.lookback, geometry.periods[0]
    base, latest = _lagged(xp, geometry, values, first, first), min(latest_rows(first), length)

    def lagged(lag: int, period: int) -> Any:
        """As a change from the base, or none where the history does not reach back so far."""
        return (_lagged(xp, geometry, values, lag, period) - base) * _lagged(xp, geometry, real, lag, period)

    def level(rows: int, back: int = 0) -> Any:
        span = slice(max(length - back - rows, 0), length - back)
        return _mean(xp, values[..., span], real[..., span])

    now = level(latest)
    candidates, context = [now - base, -base], []
    candidates += [level(rows) - now for rows in sorted({min(n * latest, length) for n in (2, 4, 8, 30)})]
    candidates.append(-xp.max(-values[..., -latest:]) - base)  # a holiday is much like the week's lowest day
    for period in geometry.periods:
        count = min(length // period, 30)
        seasons = [lagged(n * period, period) for n in range(1, min(count, 4 if period == first else 3) + 1)]
        candidates += seasons[period == first :]
        context += [_lagged(xp, geometry, real, n * period, period) for n in sorted({1, len(seasons)})]
        if count >= 3:
            a, b, c = seasons[:3]
            candidates.append(xp.maximum(xp.minimum(a, b), xp.minimum(xp.maximum(a, b), c)))  # the median
        for n in sorted({min(count, 8), count} - {1, 2, 3}):
            each, mask = (xp.reshape(one[..., -n * period :], n, period) for one in (values, real))
            mean = _mean(xp, each, mask, -2)
            candidates.append(
                (xp.tile(mean[..., 0, :], geometry.horizon) - base)
                * _lagged(xp, geometry, real, period, period)
            )
            spread = xp.tile(_mean(xp, abs(each - mean), mask, -2)[..., 0, :], geometry.horizon)
            context.append(xp.log(spread + 0.1))
        if period + latest <= length:
            there = real[..., -period - latest : 1 - period - latest]
            since = -values[..., -period - 1 : -period] * there
            decay = xp.constant(0.8 ** np.arange(geometry.horizon))
            candidates += [since, since * decay, (now - level(latest, period)) * there]
        # What stood out a year ago, such as a holiday, shows against its neighbours.
        if period > 48 and period + (near := 1 if period == first else first) <= length:
            candidates += [lagged(period - near, period - near), lagged(period + near, period)]
    # A year of days, whose dates fall on other weekdays.
    exact = (
        season for season in geometry.longer_seasons if season <= length and season not in geometry.periods
    )
    return candidates + [lagged(season, season) for season in exact], context


def _rows(
    xp: Arrays, geometry: Geometry, window: Window, candidates: list[Any], context: list[Any]
) -> tuple[Any, int]:
    """[future rows, F], with the known columns, the calendar and the identity added; and the count of candidates."""
    gated, rest = ([one[..., None, :] for one in each] for each in (candidates, context))
    if window.known is not None:
        length, first = geometry.lookback, geometry.periods[0]
        past = window.known[..., geometry.distant : length]
        known = xp.clip(window.known - xp.sum(past) / geometry.recent, _CLIP)
        lags = [(n * first, first) for n in (1, 2) if n * first <= length]
        lags += [(period, period) for period in geometry.periods[1:]]
        gated += [known[..., length:], *(_lagged(xp, geometry, known[..., :length], *one) for one in lags)]
        latest = min(latest_rows(first), length)
        gated += [known[..., length - 1 : -1], xp.sum(known[..., length - latest : length]) / latest]
        rest += [known[..., length - 1 : length], xp.clip(window.known[..., length:], _CLIP) / 3]
    if window.calendar is not None:
        gated += calendar_features(xp, geometry.calendar, window.calendar)
    rows = xp.clip(xp.join(gated + rest + _identity(geometry, window), -2, single=True), _CLIP_CANDIDATE)
    rows = _padded(xp, rows, geometry.future_steps * geometry.segment)
    return rows.swapaxes(-1, -2), sum(one.shape[-2] for one in gated)


def _identity(geometry: Geometry, window: Window) -> list[Any]:
    """[n, 1] each: the target's one-hot code, and the static columns."""
    named = [window.traits[..., 4:, None]] if window.traits.shape[-1] > 4 else []
    return named + [window.inputs[..., at : at + 1, -1:] for at in geometry.static]


def _lagged(xp: Arrays, geometry: Geometry, past: Any, lag: int, period: int) -> Any:
    """For each future row, the value `lag` rows earlier; or whole periods before that, where it is not yet known."""
    start = past.shape[-1] - lag
    return xp.tile(past[..., start : start + min(period, geometry.horizon)], geometry.horizon)


def _delayed(xp: Arrays, values: Any, lag: int) -> Any:
    if lag >= values.shape[-1]:
        return 0 * values
    return xp.join([xp.constant(np.zeros(lag)), values[..., :-lag]], -1)


def _padded(xp: Arrays, values: Any, length: int) -> Any:
    missing = length - values.shape[-1]
    return xp.join([values, xp.constant(np.zeros(missing))], -1, single=True) if missing else values


def _centred(xp: Arrays, columns: Any, rows: int) -> Any:
    """Less their means over the first so many rows."""
    return xp.clip(columns - xp.sum(columns[..., :rows]) / rows, _CLIP)


def _mean(xp: Arrays, values: Any, mask: Any, axis: int = -1) -> Any:
    return xp.sum(values * mask, axis) / xp.maximum(xp.sum(mask, axis), 1)


def _deviation(xp: Arrays, values: Any, mask: Any) -> Any:
    apart = values - _mean(xp, values, mask)
    return xp.sqrt(_mean(xp, apart * apart, mask))


def _inverse(xp: Arrays, unit: Any) -> Any:
    return 1 / xp.where(unit > 0, unit, math.inf)
