"""What a forecaster is compared with: the last season again, ridge regression, and gradient boosting on lags."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np

from elman.data.tables import Rows, thinned
from elman.runtime.network import Array
from elman.tasks.forecast.forecaster import Data
from elman.tasks.forecast.geometry import Geometry
from elman.tasks.forecast.windows import Windows
from elman.tasks.series.scores import apply_ridge, fit_ridge

Baseline = Callable[[Windows], np.ndarray]  # gives [B, horizon]
RIDGE_WINDOWS = 30_000  # that it is fitted on, at most; each of one target
_BOOSTING_ROWS = 80_000
_MAX_FLAT = 1000  # numbers that ridge reads of the other columns
_CLIP = 20.0


def naive(geometry: Geometry) -> dict[str, Baseline]:
    period = geometry.periods[0]
    places = np.arange(geometry.horizon) % period - period
    return {"seasonal naive" if period > 1 else "last value": lambda windows: windows.window.own[:, places]}


def ridge(weights: Array) -> dict[str, Baseline]:
    def forecast(windows: Windows) -> np.ndarray:
        inputs, last, deviation = _flat(windows)
        return apply_ridge(weights, inputs) * deviation + last

    return {"ridge": forecast}


def ridge_width(geometry: Geometry, inputs: int, known: int) -> int:
    return geometry.recent + min(_MAX_FLAT, geometry.segment * inputs + (geometry.horizon + 1) * known) + 1


def ridge_weights(
    geometry: Geometry, train: Data, origins: Rows, valid: Data, held_out: Rows, most: int = RIDGE_WINDOWS
) -> Array:
    """From a history to its future, with the penalty that validates best."""

    def examples(data: Data, origins: Rows) -> Iterator[tuple[Array, Array]]:
        for windows in data.batches(geometry, origins):
            inputs, last, deviation = _flat(windows)
            change = data.rows.targets[windows.future, windows.channels[:, None]] - last
            # A history that barely moves makes an enormous ratio, which least squares would chase.
            yield inputs, (change / np.where(deviation > 0, deviation, np.inf)).clip(-10, 10)

    origins = thinned(origins, most // train.actual.shape[1])
    return fit_ridge(examples(train, origins), examples(valid, held_out))[0]


def boosting_examples(geometry: Geometry, data: Data, origins: Rows) -> Array:
    """[N, features + 1]: future rows, each with its outcome last. The trees are grown only when `eval` needs them."""
    kept = min(geometry.horizon, 8)  # of each window's rows, which are much alike
    random, examples = np.random.default_rng(0), []
    origins = thinned(origins, _BOOSTING_ROWS // kept // data.actual.shape[1])
    for windows in data.batches(_for_boosting(geometry), origins):
        features, base, unit = _lag_features(windows)
        outcomes = (data.outcomes(windows) - base) / np.where(unit > 0, unit, np.inf)
        chosen = np.arange(len(base))[:, None], random.integers(geometry.horizon, size=(len(base), kept))
        rows = np.dstack([features[chosen], outcomes[chosen].clip(-100, 100)]).astype(np.float32)
        examples.append(rows[~np.isnan(rows[..., -1])])
    return np.concatenate(examples)


def boosting(geometry: Geometry, examples: Array) -> dict[str, Baseline]:
    """One model for all series and steps, on the very features that the network's rows have."""
    from sklearn.ensemble import HistGradientBoostingRegressor

    if not len(examples):
        return {}
    trees = HistGradientBoostingRegressor(
        loss="squared_error" if geometry.mean else "absolute_error",
        max_iter=int(np.clip(len(examples) ** 0.5 / 2, 10, 150)),
        learning_rate=0.15,
        early_stopping=False,
        random_state=0,
    ).fit(examples[:, :-1], examples[:, -1])
    plain = _for_boosting(geometry)

    def forecast(windows: Windows) -> np.ndarray:
        features, base, unit = _lag_features(
            Windows(plain, windows.rows, windows.origins, windows.starts, windows.channels)
        )
        return base + unit * trees.predict(features.reshape(-1, features.shape[2])).reshape(base.shape)

    return {"boosting": forecast}


def _for_boosting(geometry: Geometry) -> Geometry:
    return replace(geometry, row_head=True, proportional=[], peers=False)


def _lag_features(windows: Windows) -> tuple[Array, np.ndarray, np.ndarray]:
    """[B, horizon, F], with the inputs' latest values; and the base and the unit of what the trees predict."""
    features, inputs, horizon = windows.features, windows.window.inputs, windows.geometry.horizon
    parts = [features.rows[:, :horizon]]
    if inputs is not None:
        parts.append((inputs[:, :, -1] - inputs.mean(2))[:, None].repeat(horizon, 1))
    return np.concatenate(parts, 2), features.scaling.base + features.scaling.last, features.scaling.unit


def _flat(windows: Windows) -> tuple[Array, np.ndarray, np.ndarray]:
    """[B, D]: the history, the latest segment of the inputs and the known future; and how the history was scaled."""
    geometry, window = windows.geometry, windows.window
    last, recent = window.own[:, -1:], geometry.recent
    history = window.own[:, -recent:] - last
    deviation = history.std(1, keepdims=True, where=window.real[:, -recent:] > 0)
    parts = [np.zeros((len(last), 0))]
    for columns, first in ((window.inputs, -geometry.segment), (window.known, recent - 1)):
        if columns is not None:
            columns = columns[..., -recent - geometry.horizon :]
            centred = columns[..., first:] - columns[..., :recent].mean(2, keepdims=True)
            parts.append(centred.swapaxes(1, 2).reshape(len(last), -1).clip(-_CLIP, _CLIP))
    scaled = history / np.where(deviation > 0, deviation, 1)
    return np.hstack([scaled, np.hstack(parts)[:, -_MAX_FLAT:]]).astype(np.float32), last, deviation
