"""Regression without torch: a table as arrays, its split, the predictions and the scores."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np

from elman.data.options import ReadOptions
from elman.data.ragged import places_between
from elman.data.tables import Rows, SeriesTable, Table, Timeline, note_gaps, read_series_for
from elman.runtime import Runtime
from elman.runtime.model_file import Bundle, array, expect, network, setting
from elman.runtime.network import Array
from elman.tasks.overlap import in_memory
from elman.tasks.regress.arrays import from_arrays
from elman.tasks.regress.baselines import BASELINE_ROWS, Baselines, Ridge, fit_boosting
from elman.tasks.series.preprocessing import Preprocessor, after_marked, count_marked, has_target
from elman.tasks.series.scores import MODEL, Errors
from elman.training.measured import resuming_format_1

RANKED_BY = "scaled_mse", min
_MANY_SERIES = 10  # with so many, whole series are held out: a run to failure has its answers at its end
_MAX_EARLY = 20  # rows, whose mean a drift is measured from
_WARM_UP = 5_000  # rows before the first that is scored; a cell holds little of what came earlier


class Data(NamedTuple):
    """A table's rows in time order."""

    line: Timeline
    inputs: Array  # [N, D] forward-filled, in their own units
    actual: np.ndarray  # [N, targets], with NaN where nothing was recorded
    target_scale: np.ndarray

    def identity(self) -> tuple[np.ndarray, None]:
        # Inputs are often public, such as the weather. With the targets in coarse bins, whoever knows the
        # inputs still cannot search a fingerprint for a target's value.
        return np.hstack(
            [self.inputs, np.floor(2 * self.actual / self.target_scale).astype(np.float32)]
        ), None

    def with_target(self, starts: Rows, stops: Rows) -> Rows:
        """The places that have a target, in each series from its start to its stop."""
        places = places_between(starts, stops)
        return places[has_target(self.actual[places])]


@dataclass(frozen=True, eq=False)
class Regressor(Preprocessor):
    """All of a model but its network. A subclass learns labels in place of numbers."""

    task: ClassVar[str] = "regress"
    early: int = 0  # if the network reads a series' age and drift, the first rows that the drift is from

    @classmethod
    def of(cls, bundle: Bundle) -> Self:
        early = setting(bundle, "early_rows", int | None) or 0
        regressor = cls(**vars(Preprocessor.saved_in(bundle)), early=early, **cls._saved_fields(bundle))
        expect(bundle, not regressor.schema.known, "only a forecast has known columns")
        expect(bundle, 0 <= early <= _MAX_EARLY, "its drift is from too many rows")
        network(bundle, "main", rows=len(regressor.covariate_mean), gives=len(regressor.outputs))
        return regressor

    @classmethod
    def targets_of(cls, series: SeriesTable) -> np.ndarray:
        """[N, targets] by place, for a table to train on."""
        return series.line.arrange(series.schema.encode(series.table, series.schema.targets, np.float64))

    @classmethod
    def learn(cls, series: SeriesTable, actual: np.ndarray, places: Rows) -> Self:
        """From the training rows, which are at `places`."""
        return cls(**vars(Preprocessor.fit(*series, actual, places)), early=early_rows(series.line, actual))

    @classmethod
    def training_stops(cls, line: Timeline, actual: np.ndarray, fraction: float, whole_series: bool) -> Rows:
        """[S] where training stops in each series. `fraction` is of the rows with a target, which may be few."""
        stops, recorded = line.bounds[1:].copy(), has_target(actual)
        counts = count_marked(line, recorded)
        if whole_series:
            usable = np.flatnonzero(counts)
            held_out = usable[-int(np.clip(round(fraction * len(usable)), 1, len(usable) - 1)) :]
            stops[held_out] = line.starts[held_out]
            return stops
        kept = np.maximum(1, counts - np.maximum(1, np.round(fraction * counts)))
        return np.where(counts > 1, after_marked(line, recorded, kept), stops)

    @property
    def outputs(self) -> list[str]:
        return self.schema.targets

    def settings(self) -> dict[str, Any]:
        return {"early_rows": self.early}

    def read(self, data: Any, options: ReadOptions, scored: bool | None = True) -> tuple[Table, Data]:
        """Only a table that is `scored` needs the targets. With None, they are read if it has them."""
        schema = self.schema
        if arrays := from_arrays(data, schema, labels=self.task == "tag"):
            data, schema = arrays.frame, replace(schema, id=arrays.id, has_header=True)
        needed = schema.id + schema.inputs + (schema.targets if scored else [])
        table, _, line = read_series_for(data, options, schema, self.frequency, needed)
        scored = {*schema.targets} <= {*table.names} if scored is None else scored
        return table, self.lay_out(table, line, scored)

    def lay_out(self, table: Table, line: Timeline, scored: bool = True) -> Data:
        schema = self.schema
        actual = line.arrange(self._targets(table) if scored else np.empty((len(table), 0)))
        inputs = line.arrange(schema.encode(table, schema.inputs))
        expected = scored and not is_sequence_to_one(line, actual)
        cells = schema.empty_cells(schema.targets if expected else [], actual)
        cells |= schema.empty_cells(schema.inputs, inputs)
        treatment = "An empty input takes the latest earlier value; an empty target does not count."
        note_gaps(table, line, cells, treatment)
        return Data(line, line.fill(inputs, self.covariate_mean), actual, self.target_scale)

    def recognisable(self, data: Data) -> Data:
        """The rows as `seen_rows` should compare them with those of another table."""
        return data

    def run(self, runtime: Runtime, data: Data, firsts: Rows) -> np.ndarray:
        """[N, outputs], for each series from its place in `firsts` on. Earlier places may be NaN."""
        outputs = np.full((len(data.inputs), len(self.outputs)), np.nan, np.float32)
        stream, line = runtime.stream(), data.line
        starts = line.starts if self.early else np.maximum(line.starts, firsts - _WARM_UP)
        for start, first, stop in zip(starts, firsts, line.bounds[1:], strict=True):
            if stop > first:
                stream.reset()
                outputs[start:stop] = stream.feed(data.inputs[start:stop])
        return outputs

    def score(self, outputs: np.ndarray, baselines: Baselines, data: Data, places: Rows) -> dict[str, Any]:
        """The figures of what `run` gave, at these places."""
        errors, actual = Errors(self.schema.targets, self.target_scale), data.actual[places]
        errors.add(MODEL, outputs[places], actual)
        for name, baseline in baselines.items() if len(places) else ():
            errors.add(name, baseline(data, places).clip(np.where(self.nonnegative, 0, -np.inf)), actual)
        errors.add("training mean", self.target_mean, actual)
        return errors.figures(RANKED_BY[0]) | {"count": len(places), "unit": "rows"}

    def scaled_targets(self, data: Data, places: Rows) -> Array:
        return ((data.actual[places] - self.target_mean) / self.target_scale).astype(np.float32)

    def fit_baselines(self, train: Data, places: Rows, valid: Data, held_out: Rows, most: int) -> Baselines:
        ridge = Ridge.fit(self, train, places, valid, held_out, most)
        return {ridge.name: ridge, **fit_boosting(self, train, places, most)}

    def refit_baselines(self, data: Data, fraction: float) -> Baselines:
        """Those of a training table, which is split as training splits it."""
        line = data.line
        stops = self.training_stops(line, data.actual, fraction, has_many_series(line, data.actual))
        places, held_out = data.with_target(line.starts, stops), data.with_target(stops, line.bounds[1:])
        return self.fit_baselines(data, places, data, held_out, BASELINE_ROWS)

    def kept_baselines(self, bundle: Bundle) -> Baselines:
        """Those of a model that is fresh from training, or the ridge that a file of format 1 holds."""
        if "private.ridge" not in bundle.arrays:
            kept = in_memory(bundle, "baselines", dict) or {}
            return {name: one for name, one in kept.items() if callable(one)}
        weights, D = array(bundle, "private.ridge", None, len(self.outputs)), len(self.covariate_mean)
        expect(bundle, len(weights) > D and len(weights) % D == 1 % D, "its baseline does not fit its inputs")
        ridge = Ridge(self, weights)
        return {ridge.name: ridge}

    @classmethod
    def _saved_fields(cls, bundle: Bundle) -> dict[str, Any]:
        return {}

    def _targets(self, table: Table) -> np.ndarray:
        return self.schema.encode(table, self.schema.targets, np.float64)


def has_many_series(line: Timeline, actual: np.ndarray) -> bool:
    """Whether there are enough to hold out whole series, and not the end of each."""
    return bool(np.count_nonzero(count_marked(line, has_target(actual))) >= _MANY_SERIES)


def early_rows(line: Timeline, actual: np.ndarray) -> int:
    """The first rows that a drift is measured from, if the series are many runs, each from its own start. Else 0.

    Series that share a calendar, as shops do, start wherever the table was cut. Their age would stand for the date,
    and be wrong in the next table.
    """
    if resuming_format_1() or not has_many_series(line, actual):
        return 0
    if line.times:
        firsts, counts = np.unique(line.times.instants[line.rows[line.starts]], return_counts=True)
        from_zero = not line.times.dated and 0 <= firsts[counts.argmax()] <= 1
        if counts.max() > len(line.ids) / 4 and not from_zero:
            return 0
    return int(np.clip(np.median(line.lengths) // 10, 1, _MAX_EARLY))


def is_sequence_to_one(line: Timeline, actual: np.ndarray) -> bool:
    """Whether each series has a target at its last row, and nowhere else."""
    return np.array_equal(np.flatnonzero(has_target(actual)), line.bounds[1:] - 1)
