"""Stretches a forecaster's intervals until they hold on the validation rows, at each step and on short histories.

Training leaves them too narrow where it has memorised the outcomes, and too wide where dropout was most of the error.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from elman.data.tables import Rows, thinned
from elman.runtime.network import Array
from elman.tasks.forecast.forecaster import Data
from elman.tasks.forecast.geometry import Geometry

_MAX_WIDTH = 4.0  # the factor by which an interval may be widened or narrowed
_HALF_TRUST = 30  # validation values; with so few, a width moves only halfway
_KNOTS = 4
_SHORT_WINDOWS = 400


def calibrated(network: Callable[[Array], Array], geometry: Geometry, data: Data, origins: Rows) -> Geometry:
    """With its `widths` and `short_widths` fitted."""
    levels, horizon = np.array(geometry.levels), geometry.horizon
    if len(levels) == 1:
        return geometry
    # Windows overlap, so they hold fewer values than they seem to.
    places = np.unique(origins[:, None] + np.arange(horizon))
    values, series = (
        len(places) * data.actual.shape[1],
        len(np.unique(data.line.series_of(places))) * data.actual.shape[1],
    )
    # Split conformal prediction takes a quantile a little further out, the fewer the independent outcomes. A
    # window's errors go together, and so in part do those of all series.
    outcomes = max(values / horizon / series**0.5, 10)

    def ratios(geometry: Geometry, origins: Rows, rows: int = 0) -> np.ndarray:
        """[N, horizon, levels]: the width at which each quantile just reaches its outcome, from under `rows`."""
        found, random = [], np.random.default_rng(0)
        for whole in data.batches(geometry, origins):
            windows = whole
            if rows:
                lengths = random.integers(max(rows // 4, 1), rows, len(whole.origins))
                windows = data.windows(geometry, whole.origins, whole.channels, lengths)
            quantiles = windows.forecasts(network, bounded=False)[..., : len(levels)]
            median, actual = quantiles[..., levels == 0.5], data.outcomes(windows)[..., None]
            ratio = (actual - median) / np.where(quantiles != median, quantiles - median, np.nan)
            # A lower bound that is clipped at zero already holds an outcome of zero.
            found.append(
                np.where(
                    (actual <= windows.window.floor[..., None]) & (levels < 0.5), np.minimum(ratio, 1), ratio
                )
            )
        return np.concatenate(found)

    def fitted(ratio: np.ndarray, prior: np.ndarray, values: float) -> np.ndarray:
        widths, trust = prior.copy(), values / (values + _HALF_TRUST)
        for at, level in enumerate(levels):
            if len(own := ratio[..., at][np.isfinite(ratio[..., at])]):
                tail = min(level, 1 - level)
                best = np.clip(
                    np.quantile(own, 1 - max(tail - (1 - tail) / outcomes, 0.7 * tail)),
                    1 / _MAX_WIDTH,
                    _MAX_WIDTH,
                )
                widths[at] *= (best / prior[at]) ** trust
        return widths

    geometry, ones = replace(geometry, widths=[], short_widths=[]), np.ones(len(levels))
    ratio = ratios(geometry, origins)
    overall, knots = fitted(ratio, ones, values), min(_KNOTS, horizon)
    nearest = np.round(np.linspace(0, knots - 1, horizon))
    widths = [fitted(ratio[:, nearest == knot], overall, values / knots / 4) for knot in range(knots)]
    geometry = replace(geometry, widths=np.ravel(widths).tolist())
    some = thinned(origins, _SHORT_WINDOWS // data.actual.shape[1])
    lengths = [min(4**n, geometry.recent) for n in range(1, 5) if 4 ** (n - 1) < geometry.recent]
    short = [float(fitted(ratios(geometry, some, rows), ones, 4 * values)[[0, -1]].max()) for rows in lengths]
    return replace(geometry, short_widths=[max(1.0, *short[at:]) for at in range(len(short))])
