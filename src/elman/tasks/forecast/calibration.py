"""Fits the width of the intervals. Training leaves them too wide where dropout's noise was most of the error."""

from __future__ import annotations

import numpy as np

from elman.encoding.series import Rows
from elman.runtime import Runtime
from elman.tasks.forecast.forecaster import Data
from elman.tasks.forecast.geometry import Geometry

_WIDEST = 4.0
_HALF_TRUST = 30  # values held out; with so few, a width moves only halfway from 1


def fit_widths(runtime: Runtime, geometry: Geometry, data: Data, origins: Rows) -> list[float]:
    """For each level, the factor on its distance from the median that puts the right share of outcomes below it."""
    misses, distances, middle = [], [], geometry.levels.index(0.5)
    for windows in data.batches(geometry, origins):
        forecasts, actual = windows.forecasts(runtime.run(windows.steps())), data.outcomes(windows)
        real = ~np.isnan(actual)
        misses.append((actual - forecasts[..., middle])[real])
        distances.append((forecasts - forecasts[..., middle, None])[real])
    miss, distance = np.concatenate(misses), np.concatenate(distances)
    values = (len(origins) + geometry.horizon - 1) * data.actual.shape[1]  # windows overlap
    widths = [1.0] * len(geometry.levels)
    for at, level in enumerate(geometry.levels):
        if (apart := distance[:, at] != 0).any():
            fitted = np.quantile(miss[apart] / distance[apart, at], max(level, 1 - level))
            widths[at] = float(np.clip(fitted, 1 / _WIDEST, _WIDEST) ** (values / (values + _HALF_TRUST)))
    return widths
