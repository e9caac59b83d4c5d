"""The figures of `eval`: the errors of forecasts from many origins, pooled, by series and by step ahead."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from elman.data.tables import Rows
from elman.runtime.network import Array
from elman.tasks.forecast.baselines import Baseline
from elman.tasks.forecast.forecaster import Data, Forecaster
from elman.tasks.series.scores import MODEL, Errors

RANKED_BY = "scaled_mae", min
Terms = dict[str, np.ndarray]  # each is [B, horizon], and NaN where it does not count; a figure is its mean


def score(
    forecaster: Forecaster,
    network: Callable[[Array], Array],
    baselines: dict[str, Baseline],
    data: Data,
    origins: Rows,
) -> dict[str, Any]:
    """The figures of a forecast from each origin. "quantiles" has the share of outcomes at or below each."""
    geometry, targets, line = forecaster.geometry, forecaster.schema.targets, data.line
    errors, first_errors = (Errors(targets, forecaster.target_scale) for _ in range(2))
    levels, naive_errors = np.array(geometry.levels), naive_errors_before(data, geometry.season)
    pooled = {scorer: _Means(1) for scorer in (MODEL, *baselines)}
    by_series, by_step, below = _Means(len(line.ids)), _Means(geometry.horizon), np.zeros(len(levels) + 1)
    for windows in data.batches(geometry, origins):
        actual, outputs = data.outcomes(windows), windows.forecasts(network)
        points = {name: np.maximum(one(windows), windows.window.floor) for name, one in baselines.items()}
        for scorer, point in ({MODEL: outputs[..., geometry.point]} | points).items():
            errors.add(scorer, *map(forecaster.by_origin, (point, actual)))
            first_errors.add(scorer, *(forecaster.by_origin(one)[:, 0] for one in (point, actual)))
            terms = _terms(point, actual, naive_errors[windows.origins - 1, windows.channels, None])
            if scorer == MODEL:
                terms |= _quantile_terms(outputs[..., : len(levels)], actual, levels)
                by_series.add(terms, line.series_of(windows.origins - 1)[:, None])
                by_step.add(terms, np.arange(geometry.horizon))
            pooled[scorer].add(terms, np.zeros(1, int))
        below += [*(actual[..., None] <= outputs[..., : len(levels)]).sum((0, 1)), np.isfinite(actual).sum()]

    figures = errors.figures("scaled_mse" if geometry.mean else RANKED_BY[0])
    for scores in (figures, figures["baseline"], *figures["other_baselines"]):
        (means,) = pooled[scores.get("name", MODEL)].result()
        scores.update({name: value for name, value in means.items() if name not in ("mae", "coverage")})
    figures |= {"count": len(origins), "unit": "windows", "next_row_rmse": first_errors.rmse()}
    figures["point"] = "mean" if geometry.mean else "median"
    if len(levels) > 1:
        figures["quantiles"] = {f"{level:g}": float(below[at] / below[-1]) for at, level in enumerate(levels)}
    each_series = {", ".join(key): one for key, one in zip(line.ids, by_series.result(), strict=True) if one}
    each_step = {str(step): one for step, one in enumerate(by_step.result(), 1) if one}
    return figures | {"by_series": each_series, "by_step": each_step}


def naive_errors_before(data: Data, season: int) -> np.ndarray:
    """[N, targets]: the mean error of the seasonal naive forecast up to each place, which MASE divides by."""
    line, actual = data.line, data.actual
    errors = np.full(actual.shape, np.nan)
    errors[season:] = np.abs(actual[season:] - actual[:-season])
    errors[np.arange(len(actual)) - line.starts.repeat(line.lengths) < season] = np.nan
    for start, stop in zip(line.starts, line.bounds[1:], strict=True):
        total, count = np.nancumsum(errors[start:stop], 0), np.isfinite(errors[start:stop]).cumsum(0)
        errors[start:stop] = total / np.where(total > 0, count, np.nan)
    return errors


def _terms(point: np.ndarray, actual: np.ndarray, naive_error: np.ndarray) -> Terms:
    error, size = np.abs(point - actual), np.abs(point) + np.abs(actual)
    return {"mae": error, "mase": error / naive_error, "smape": 200 * error / np.where(size > 0, size, 1)}


def _quantile_terms(quantiles: np.ndarray, actual: np.ndarray, levels: np.ndarray) -> Terms:
    """Coverage is that of the widest interval."""
    misses = actual[..., None] - quantiles
    terms = {"quantile_loss": np.maximum(levels * misses, (levels - 1) * misses).mean(2)}
    if len(levels) > 1:
        terms["coverage"] = ((misses[..., 0] >= 0) & (misses[..., -1] <= 0)) + 0 * actual
    return terms


class _Means:
    """Of terms, within each of some groups."""

    def __init__(self, groups: int) -> None:
        self.groups = groups
        self.sums: dict[str, np.ndarray] = {}  # [2, groups]: the count and the total

    def add(self, terms: Terms, group: Rows) -> None:
        for name, values in terms.items():
            real = ~np.isnan(values)
            groups = np.broadcast_to(group, values.shape)[real]
            sums = [np.bincount(groups, weights, self.groups) for weights in (None, values[real])]
            self.sums[name] = self.sums.get(name, 0) + np.stack(sums)

    def result(self) -> list[dict[str, float]]:
        return [
            {name: float(sums[1, at] / sums[0, at]) for name, sums in self.sums.items() if sums[0, at]}
            for at in range(self.groups)
        ]
