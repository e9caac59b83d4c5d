"""A trained forecaster, without torch: it reads tables, and forecasts from their windows."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from elman.data.options import ReadOptions
from elman.data.tables import Rows, Schema, Table, Timeline, evenly_spaced, note_gaps, read_series_for
from elman.runtime.model_file import Bundle, expect, network, setting
from elman.runtime.network import Array
from elman.tasks.forecast.calendar import clock_by_place
from elman.tasks.forecast.geometry import Geometry
from elman.tasks.forecast.windows import Rowset, Windows, every_target
from elman.tasks.series.preprocessing import Preprocessor, first_recorded, has_target, is_past

ABSENT = ("zero", "missing")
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

    def windows(self, geometry: Geometry, origins: Rows, channels: Rows, lengths: Rows | int = 0) -> Windows:
        """With `lengths`, each has only so many rows of history."""
        starts = self.firsts[self.line.series_of(origins - 1), channels]
        starts = np.maximum(starts, origins - lengths) if np.any(lengths) else starts
        return Windows(geometry, self.rows, origins, starts, channels)

    def batches(self, geometry: Geometry, origins: Rows) -> Iterator[Windows]:
        return every_target(geometry, self.rows, origins, self.firsts[self.line.series_of(origins - 1)])

    def outcomes(self, windows: Windows) -> np.ndarray:
        return self.actual[windows.future, windows.channels[:, None]]


@dataclass(frozen=True, eq=False)
class Forecaster(Preprocessor):
    """All of a model but its network."""

    geometry: Geometry
    quantiles: list[float]  # those that the user asked for
    absent: str  # what a row that is absent stands for: one of ABSENT

    @classmethod
    def of(cls, bundle: Bundle) -> Forecaster:
        saved, geometry = Preprocessor.saved_in(bundle), setting(bundle, "geometry", Geometry)
        schema, dated = saved.schema, saved.frequency.unit != "numbers"
        sound = geometry.is_sound(len(schema.targets), len(schema.features(schema.inputs)))
        expect(
            bundle, sound and (dated or not geometry.calendar), "the sizes of its window do not fit together"
        )
        quantiles, absent = setting(bundle, "quantiles", list[float]), setting(bundle, "absent", str | None)
        expect(
            bundle,
            {*quantiles} <= {*geometry.levels} and len({*quantiles}) == len(quantiles),
            "its quantiles do not fit together",
        )
        steps = geometry.past_steps + geometry.future_steps
        # An upper bound, since the features cannot be counted without making them.
        row = (
            len(saved.mean)
            + 150 * geometry.row_head
            + 10 * len(schema.features(schema.known)) * geometry.row_head
        )
        cells = (steps * geometry.segment + geometry.lookback) * row + steps * geometry.future_steps
        expect(bundle, cells <= _MAX_CELLS, f"a window may hold {_MAX_CELLS:,} numbers, not {cells:,}")
        forecaster = cls(**vars(saved), geometry=geometry, quantiles=quantiles, absent=absent or "missing")
        width = forecaster.example().inputs().shape[2]
        network(bundle, "main", rows=width, gives=geometry.segment * geometry.outputs)
        return forecaster

    @property
    def names(self) -> list[str]:
        return self.schema.targets + self.schema.inputs + self.schema.known

    @property
    def output_names(self) -> list[str]:
        suffixes = ["", *(f"_q{level:g}" for level in self.quantiles)]
        return [target + suffix for target in self.schema.targets for suffix in suffixes]

    @property
    def shown(self) -> list[int]:
        """Which of the network's outputs the user gets for each target: the point forecast, and their quantiles."""
        return [self.geometry.point, *map(self.geometry.levels.index, self.quantiles)]

    def as_outputs(self, forecasts: np.ndarray) -> np.ndarray:
        """[N, horizon, targets, outputs] as [N, horizon, names], in the order of `output_names`."""
        return forecasts[..., self.shown].reshape(*forecasts.shape[:2], -1)

    def read(self, data: Any, options: ReadOptions) -> Data:
        schema = self.schema
        needed = schema.id + schema.time + self.names
        table, _, line = read_series_for(data, options, schema, self.frequency, needed)
        return self.lay_out(table, on_grid(table, schema, line, self.absent))

    def lay_out(self, table: Table, line: Timeline) -> Data:
        schema = self.schema
        actual = targets_by_place(table, schema, line, self.absent)
        covariates = line.arrange(schema.encode(table, schema.inputs + schema.known))
        past = (line.rows >= 0) & is_past(line, actual)
        cells = schema.empty_cells(schema.targets, actual[past])
        cells |= schema.empty_cells(schema.inputs + schema.known, covariates[past])
        treatment = "As inputs they take the latest earlier value; as targets they do not count."
        note_gaps(table, line, cells, treatment, absent_too=self.absent != "zero")
        has_known = ~np.isnan(covariates[:, len(schema.features(schema.inputs)) :]).any(1)
        targets = line.fill(actual.copy(), self.target_mean) if np.isnan(actual).any() else actual
        signed = ~self.nonnegative | (np.arange(len(actual))[:, None] >= _first_negative(line, actual))
        clock = clock_by_place(line) if self.geometry.calendar else np.broadcast_to(np.nan, len(actual))
        rows = self.rowset(targets, line.fill(covariates, self.covariate_mean), signed, clock)
        return Data(line, rows, actual, has_known, first_recorded(line, actual))

    def rowset(
        self, targets: np.ndarray, covariates: np.ndarray, signed: np.ndarray, clock: np.ndarray
    ) -> Rowset:
        """`covariates` are float32, filled, and standardised in place."""
        covariates, inputs = self.standardise(covariates), len(self.schema.features(self.schema.inputs))
        return Rowset(targets, covariates[:, :inputs], covariates[:, inputs:], signed, clock, self.frequency)

    def run(self, network: Callable[[Array], Array], batches: Iterable[Windows]) -> np.ndarray:
        """[origins, horizon, targets, outputs], for windows in the order of `every_target`."""
        return np.concatenate([self.by_origin(windows.forecasts(network)) for windows in batches])

    def by_origin(self, values: np.ndarray) -> np.ndarray:
        """[origins * targets, horizon, ...] as [origins, horizon, targets, ...]."""
        return values.reshape(-1, len(self.schema.targets), *values.shape[1:]).swapaxes(1, 2)

    def example(self) -> Windows:
        """A window of nothing, whose features have the sizes of any."""
        targets = np.zeros((1, len(self.schema.targets)))
        rows = self.rowset(targets, self.covariate_mean[None].copy(), targets > 0, np.zeros(1))
        return Windows(self.geometry, rows, *np.array([[1], [0], [0]]))


def targets_by_place(table: Table, schema: Schema, line: Timeline, absent: str) -> np.ndarray:
    """[N, targets], with NaN where nothing was recorded."""
    actual = line.arrange(schema.encode(table, schema.targets, np.float64))
    if absent == "zero":  # but not among the rows that only give the known future
        actual[
            (line.rows < 0) & (line.ticks <= line.ticks.max(where=has_target(actual), initial=-np.inf))
        ] = 0
    return actual


def on_grid(table: Table, schema: Schema, line: Timeline, absent: str) -> Timeline:
    """Where an absent row is a zero, a series goes on to the table's last target, though its own sales stopped."""
    if absent != "zero":
        return evenly_spaced(line, table)
    recorded = has_target(line.arrange(schema.encode(table, schema.targets, quiet=True)))
    return evenly_spaced(line, table, zeros_until=line.ticks.max(where=recorded, initial=-np.inf))


def _first_negative(line: Timeline, actual: np.ndarray) -> Rows:
    """[N, targets] for each place, that of its series' first negative value, or N if it has none."""
    return first_recorded(line, np.where(actual < 0, actual, np.nan)).repeat(line.lengths, 0)
