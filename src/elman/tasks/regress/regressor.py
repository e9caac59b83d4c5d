"""Regression without torch: a table as arrays, its split, the predictions, the baselines and the scores."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from elman.data.options import ReadOptions
from elman.data.ragged import places_between
from elman.data.tables import Rows, Table, Timeline, note_gaps, read_series_for, thinned
from elman.errors import ElmanError
from elman.runtime import Runtime
from elman.runtime.model_file import Bundle, array, expect, network
from elman.runtime.network import Array
from elman.tasks.regress.arrays import from_arrays
from elman.tasks.series.preprocessing import Preprocessor, after_marked, count_marked, has_target
from elman.tasks.series.scores import MODEL, Errors, apply_ridge, fit_ridge

RANKED_BY = "scaled_mse", min
RIDGE_ROWS = 50_000  # that the baseline is fitted on, at most
_RIDGE_WINDOWS = (1, 6, 24, 72)
_MAX_RIDGE_FEATURES = 1_000  # in a window of several rows
_MANY_SERIES = 10  # with so many, whole series are held out: a run to failure has its answers at its end
_CELLS_AT_ONCE = 1 << 21
_WARM_UP = 5_000  # rows before the first that is scored; a state holds little of what came earlier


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


class Regressor(Preprocessor):
    """All of a model but its network."""

    @classmethod
    def of(cls, bundle: Bundle) -> Regressor:
        regressor = cls(**vars(Preprocessor.saved_in(bundle)))
        schema = regressor.schema
        expect(bundle, not schema.known, "only a forecast has known columns")
        D, O = len(schema.features(schema.inputs)), len(schema.targets)
        network(bundle, "main", rows=D, gives=O)
        if "private.ridge" in bundle.arrays:
            weights = len(array(bundle, "private.ridge", None, O))
            expect(bundle, weights > D and (weights - 1) % D == 0, "its baseline does not fit its inputs")
        return regressor

    def read(self, data: Any, options: ReadOptions, scored: bool = True) -> tuple[Table, Data]:
        """Only a table that is `scored` needs the targets."""
        schema = self.schema
        if arrays := from_arrays(data, schema):
            data, schema = arrays.frame, replace(schema, id=arrays.id, has_header=True)
        needed = schema.id + schema.inputs + (schema.targets if scored else [])
        table, _, line = read_series_for(data, options, schema, self.frequency, needed)
        return table, self.lay_out(table, line, scored)

    def lay_out(self, table: Table, line: Timeline, scored: bool = True) -> Data:
        schema, targets = self.schema, self.schema.targets if scored else []
        actual = line.arrange(schema.encode(table, targets, np.float64))
        inputs = line.arrange(schema.encode(table, schema.inputs))
        cells = {} if is_sequence_to_one(line, actual) else schema.empty_cells(targets, actual)
        cells |= schema.empty_cells(schema.inputs, inputs)
        treatment = "An empty input takes the latest earlier value; an empty target does not count."
        note_gaps(table, line, cells, treatment)
        return Data(line, line.fill(inputs, self.covariate_mean), actual, self.target_scale)

    def run(self, runtime: Runtime, data: Data, starts: Rows, stops: Rows) -> np.ndarray:
        """[N, targets], with each run of places read from an empty state. The other places are NaN."""
        outputs = np.full((len(data.inputs), len(self.schema.targets)), np.nan, np.float32)
        stream = runtime.stream()
        for start, stop in zip(starts, stops, strict=True):
            if stop > start:
                stream.reset()
                outputs[start:stop] = stream.feed(data.inputs[start:stop])
        return outputs

    def score(self, runtime: Runtime, ridge: Array | None, data: Data, firsts: Rows) -> dict[str, Any]:
        """The figures of each series from its place in `firsts` on."""
        mean, scale, stops = self.target_mean, self.target_scale, data.line.bounds[1:]
        starts = np.where(firsts < stops, np.maximum(data.line.starts, firsts - _WARM_UP), stops)
        places, errors = data.with_target(firsts, stops), Errors(self.schema.targets, scale)
        errors.add(MODEL, self.run(runtime, data, starts, stops)[places], data.actual[places])
        if ridge is not None:
            window, floor = (len(ridge) - 1) // data.inputs.shape[1], np.where(self.nonnegative, 0, -np.inf)
            for some, windows in self._windows(data, places, window):
                predicted = np.maximum(apply_ridge(ridge, windows) * scale + mean, floor)
                errors.add(f"{window}-row ridge", predicted, data.actual[some])
        errors.add("training mean", mean, data.actual[places])
        return errors.figures(RANKED_BY[0]) | {"count": len(places), "unit": "rows"}

    def scaled_targets(self, data: Data, places: Rows) -> Array:
        return ((data.actual[places] - self.target_mean) / self.target_scale).astype(np.float32)

    def fit_baseline(
        self, train: Data, places: Rows, valid: Data, held_out: Rows, most: int = RIDGE_ROWS
    ) -> Array:
        """Ridge regression on the last few rows: the weights [window * D + 1, targets] that validate best."""

        def examples(
            data: Data, places: Rows, window: int, targets: list[int]
        ) -> Iterator[tuple[Array, Array]]:
            for some, inputs in self._windows(data, places, window):
                yield inputs, self.scaled_targets(data, some)[:, targets]

        def fit(window: int, targets: list[int]) -> tuple[Array, float]:
            fitted, checked = (
                (data, thinned(rows[has_target(data.actual[rows][:, targets])], most))
                for data, rows in ((train, places), (valid, held_out))
            )
            if not len(fitted[1]):
                raise ElmanError(
                    f"--train has no value of {self.schema.targets[targets[0]]!r:.80} to fit on."
                )
            checked = checked if len(checked[1]) else fitted
            return fit_ridge(examples(*fitted, window, targets), examples(*checked, window, targets))

        D, targets = train.inputs.shape[1], list(range(train.actual.shape[1]))
        windows = [rows for rows in _RIDGE_WINDOWS if rows == 1 or rows * D <= _MAX_RIDGE_FEATURES]
        # Targets that are recorded in different rows are fitted apart, so that none learns from its gaps.
        missing = np.concatenate([np.isnan(data.actual) for data in (train, valid)])
        groups = [targets] if (missing == missing[:, :1]).all() else [[target] for target in targets]
        tried = [[fit(window, group) for group in groups] for window in windows]
        best = min(tried, key=lambda fits: sum(error for _, error in fits))
        return np.hstack([weights for weights, _ in best])

    def refit_baseline(self, data: Data, fraction: float) -> Array:
        """The baseline of a training table, which is split as training splits it."""
        line = data.line
        stops = training_stops(line, data.actual, fraction, has_many_series(line, data.actual))
        places, held_out = data.with_target(line.starts, stops), data.with_target(stops, line.bounds[1:])
        return self.fit_baseline(data, places, data, held_out)

    def _windows(self, data: Data, places: Rows, window: int) -> Iterator[tuple[Rows, Array]]:
        """Batches of places, with the standardised inputs up to each, [B, window * D]."""
        size = max(1, _CELLS_AT_ONCE // (window * data.inputs.shape[1]))
        for start in range(0, len(places), size):
            some = places[start : start + size]
            earliest = data.line.starts[data.line.series_of(some)]
            rows = data.inputs[np.maximum(some[:, None] + np.arange(1 - window, 1), earliest[:, None])]
            yield some, self.standardise(rows).reshape(len(some), -1)


def has_many_series(line: Timeline, actual: np.ndarray) -> bool:
    """Whether there are enough to hold out whole series, and not the end of each."""
    return bool(np.count_nonzero(count_marked(line, has_target(actual))) >= _MANY_SERIES)


def training_stops(line: Timeline, actual: np.ndarray, fraction: float, whole_series: bool) -> Rows:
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


def is_sequence_to_one(line: Timeline, actual: np.ndarray) -> bool:
    """Whether each series has a target at its last row, and nowhere else."""
    return np.array_equal(np.flatnonzero(has_target(actual)), line.bounds[1:] - 1)
