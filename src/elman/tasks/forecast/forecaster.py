"""A trained forecaster, without torch: it reads tables, forecasts and backtests."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from elman.data.options import ReadOptions
from elman.data.tables import Rows, Table, Timeline, evenly_spaced, note_gaps, read_series_for, thinned
from elman.runtime import Runtime
from elman.runtime.model_file import Bundle, array, expect, network, setting
from elman.runtime.network import Array
from elman.tasks.forecast.windows import Geometry, Rowset, Windows, every_target
from elman.tasks.series.preprocessing import Preprocessor, first_recorded, is_past
from elman.tasks.series.scores import MODEL, Errors, apply_ridge, fit_ridge

RANKED_BY = "scaled_mae", min
MAX_HORIZON = 10_000
RIDGE_WINDOWS = 30_000  # that the baseline is fitted on, at most; each of one target
_LARGEST_SIZE = 100_000  # rows; above any that training chooses
_MAX_CELLS = 1 << 28  # in one window: a small file could otherwise ask for a huge one


class Data(NamedTuple):
    """A table on its even grid."""

    line: Timeline
    rows: Rowset
    actual: np.ndarray  # [N, targets], with NaN where nothing was recorded
    has_known: np.ndarray  # [N] whether the row gives every known column
    firsts: Rows  # [S, targets] the place of each target's first value, where its history begins

    def identity(self) -> tuple[np.ndarray, np.ndarray | None]:
        return self.actual, self.line.ticks if self.line.times else None

    def windows(self, geometry: Geometry, origins: Rows, channels: Rows) -> Windows:
        return Windows(
            geometry, self.rows, origins, self.firsts[self.line.series_of(origins - 1), channels], channels
        )

    def batches(self, geometry: Geometry, origins: Rows) -> Iterator[Windows]:
        return every_target(geometry, self.rows, origins, self.firsts[self.line.series_of(origins - 1)])

    def outcomes(self, windows: Windows) -> np.ndarray:
        return self.actual[windows.future, windows.channels[:, None]]


@dataclass(frozen=True, eq=False)
class Forecaster(Preprocessor):
    """All of a model but its network."""

    geometry: Geometry
    quantiles: list[float]  # those that the user asked for

    @classmethod
    def of(cls, bundle: Bundle) -> Forecaster:
        saved, geometry = Preprocessor.saved_in(bundle), setting(bundle, "geometry", Geometry)
        schema, targets = saved.schema, len(saved.schema.targets)
        sizes, levels = (geometry.season, geometry.segment, geometry.lookback), geometry.levels
        expect(
            bundle,
            1 <= min(sizes) <= max(sizes) <= _LARGEST_SIZE
            and 1 <= geometry.horizon <= MAX_HORIZON
            and geometry.lookback % geometry.segment == 0
            and len(geometry.units) in (0, targets),
            "the sizes of its window do not fit together",
        )
        quantiles = setting(bundle, "quantiles", list[float])
        expect(
            bundle,
            {0.5, *quantiles} <= {*levels}
            and len({*quantiles}) == len(quantiles)
            and len(geometry.widths) in (0, len(levels)),
            "its quantiles do not fit together",
        )
        covariates = [len(schema.features(names)) for names in (schema.inputs, schema.known)]
        D = geometry.step_width(targets, *covariates)
        cells = (geometry.past_steps + geometry.future_steps) * D + geometry.lookback * len(saved.mean)
        expect(bundle, cells <= _MAX_CELLS, f"a window may hold {_MAX_CELLS:,} numbers, not {cells:,}")
        network(bundle, "main", rows=D, gives=geometry.segment * len(levels))
        if "private.ridge" in bundle.arrays:
            array(bundle, "private.ridge", geometry.flat_width(*covariates) + 1, geometry.horizon)
        return cls(**vars(saved), geometry=geometry, quantiles=quantiles)

    @property
    def names(self) -> list[str]:
        return self.schema.targets + self.schema.inputs + self.schema.known

    @property
    def output_names(self) -> list[str]:
        suffixes = ["", *(f"_q{level:g}" for level in self.quantiles)]
        return [target + suffix for target in self.schema.targets for suffix in suffixes]

    def as_outputs(self, forecasts: np.ndarray) -> np.ndarray:
        """[N, horizon, targets, levels] as [N, horizon, outputs], in the order of `output_names`."""
        levels = [self.geometry.levels.index(level) for level in (0.5, *self.quantiles)]
        return forecasts[..., levels].reshape(*forecasts.shape[:2], -1)

    def read(self, data: Any, options: ReadOptions) -> Data:
        schema = self.schema
        needed = schema.id + schema.time + self.names
        table, _, line = read_series_for(data, options, schema, self.frequency, needed)
        return self.lay_out(table, evenly_spaced(line, table))

    def lay_out(self, table: Table, line: Timeline) -> Data:
        schema = self.schema
        actual = line.arrange(schema.encode(table, schema.targets, np.float64))
        covariates = line.arrange(schema.encode(table, schema.inputs + schema.known))
        past = (line.rows >= 0) & is_past(line, actual)
        cells = schema.empty_cells(schema.targets, actual[past])
        cells |= schema.empty_cells(schema.inputs + schema.known, covariates[past])
        note_gaps(
            table, line, cells, "As inputs they take the latest earlier value; as targets they do not count."
        )
        has_known = ~np.isnan(covariates[:, len(schema.features(schema.inputs)) :]).any(1)
        targets = line.fill(actual.copy(), self.target_mean) if np.isnan(actual).any() else actual
        signed = ~self.nonnegative | (np.arange(len(actual))[:, None] >= _first_negative(line, actual))
        rows = self.rowset(targets, line.fill(covariates, self.covariate_mean), signed)
        return Data(line, rows, actual, has_known, first_recorded(line, actual))

    def rowset(self, targets: np.ndarray, covariates: np.ndarray, signed: np.ndarray) -> Rowset:
        """`covariates` are float32, filled, and standardised in place."""
        covariates, inputs = self.standardise(covariates), len(self.schema.features(self.schema.inputs))
        return Rowset(targets, covariates[:, :inputs], covariates[:, inputs:], signed)

    def run(self, network: Callable[[Array], Array], windows: Windows) -> np.ndarray:
        """[origins, horizon, targets, levels], for windows in the order of `every_target`."""
        return self._by_origin(windows.bounded(windows.forecasts(network(windows.steps()))))

    def backtest(self, runtime: Runtime, ridge: Array | None, data: Data, origins: Rows) -> dict[str, Any]:
        """The figures of a forecast from each origin. "quantiles" has the share of outcomes at or below each."""
        geometry, targets = self.geometry, self.schema.targets
        errors, first_errors = Errors(targets, self.target_scale), Errors(targets, self.target_scale)
        below, scored = np.zeros(len(geometry.levels)), 0
        naive = "seasonal naive" if 1 < geometry.season <= geometry.lookback else "last value"
        for windows in data.batches(geometry, origins):
            actual, quantiles = self._by_origin(data.outcomes(windows)), self.run(runtime.run, windows)
            baselines = {naive: windows.seasonal_naive()}
            if ridge is not None:
                baselines["ridge"] = windows.restore(apply_ridge(ridge, windows.flat()))
            forecasts = {name: self._by_origin(windows.bounded(one)) for name, one in baselines.items()}
            for scorer, forecast in ({MODEL: quantiles[..., geometry.levels.index(0.5)]} | forecasts).items():
                errors.add(scorer, forecast, actual)
                first_errors.add(scorer, forecast[:, 0], actual[:, 0])
            below += (actual[..., None] <= quantiles).sum((0, 1, 2))
            scored += int((~np.isnan(actual)).sum())
        figures = errors.figures(RANKED_BY[0]) | {"count": len(origins), "unit": "windows"}
        if len(geometry.levels) > 1:
            shares = zip(geometry.levels, below / scored, strict=True)
            figures["quantiles"] = {f"{level:g}": float(share) for level, share in shares}
        return figures | {"next_row_rmse": first_errors.rmse()}

    def fit_baseline(
        self, train: Data, origins: Rows, valid: Data, held_out: Rows, most: int = RIDGE_WINDOWS
    ) -> Array:
        """The weights of ridge regression from a history to its future, with the penalty that validates best."""

        def examples(data: Data, origins: Rows) -> Iterator[tuple[Array, Array]]:
            for windows in data.batches(self.geometry, origins):
                change = data.rows.targets[windows.future, windows.channels[:, None]] - windows.last
                relative = change / np.where(windows.std > 0, windows.std, np.inf)
                # A history that barely moves makes an enormous ratio, which least squares would chase.
                yield windows.flat(), relative.clip(-10, 10)

        origins = thinned(origins, most // len(self.schema.targets))
        return fit_ridge(examples(train, origins), examples(valid, held_out))[0]

    def _by_origin(self, values: np.ndarray) -> np.ndarray:
        return values.reshape(-1, len(self.schema.targets), *values.shape[1:]).swapaxes(1, 2)


def _first_negative(line: Timeline, actual: np.ndarray) -> Rows:
    """[N, targets] for each place, that of its series' first negative value, or N if it has none."""
    return first_recorded(line, np.where(actual < 0, actual, np.nan)).repeat(line.lengths, 0)
