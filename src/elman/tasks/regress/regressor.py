"""A trained regression model, without torch: it reads tables, predicts and scores."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from elman.data.ragged import places_between
from elman.data.series import Rows, Timeline, order_rows
from elman.data.table import Table
from elman.runtime import Runtime
from elman.runtime.model_file import Bundle, array, expect, network, setting
from elman.runtime.stack import Array
from elman.tasks.series.reading import empty_cells, note_gaps, read_for_model
from elman.tasks.series.recorded import has_target
from elman.tasks.series.ridge import apply_ridge
from elman.tasks.series.schema import Schema, saved_schema
from elman.tasks.series.scores import MODEL, Errors

RANKED_BY = "scaled_mse", min
_CELLS_AT_ONCE = 1 << 21
_WARM_UP = 5_000  # rows before the first that is scored; a state holds little of what came earlier


@dataclass(frozen=True)
class _Errors:
    rmse: float


def typical_errors(bundle: Bundle) -> dict[str, float]:
    """Each target's root mean square error in validation."""
    figures = setting(bundle, "training.figures.targets", dict[str, _Errors])
    return {name: own.rmse for name, own in figures.items()}


class Data(NamedTuple):
    """A table's rows in time order."""

    line: Timeline
    inputs: Array  # [N, D] filled, in their own units
    actual: np.ndarray  # [N, targets], with NaN where nothing was recorded


class Regressor(Schema):
    """All of a model but its network."""

    @classmethod
    def of(cls, bundle: Bundle) -> Regressor:
        schema = saved_schema(bundle)
        columns = schema.columns
        expect(bundle, not columns.known, "only a forecast has known columns")
        D, O = len(columns.features(columns.inputs)), len(columns.targets)
        network(bundle, "main", rows=D, gives=O)
        weights = len(array(bundle, "ridge", None, O))
        expect(bundle, weights > D and (weights - 1) % D == 0, "its baseline does not fit its inputs")
        typical_errors(bundle)  # checks them
        return cls(**vars(schema))

    def read(
        self, data: Any, encoding: str, decimal: str | None, date_format: str | None, scored: bool = True
    ) -> tuple[Table, Data]:
        """Only a table that is `scored` needs the targets."""
        columns = self.columns
        needed = columns.id + columns.inputs + (columns.targets if scored else [])
        table = read_for_model(data, encoding, columns, needed, decimal)
        return table, self.lay_out(table, order_rows(table, columns, date_format, self.frequency), scored)

    def lay_out(self, table: Table, line: Timeline, scored: bool = True) -> Data:
        columns, targets = self.columns, self.columns.targets if scored else []
        actual = line.arrange(columns.encode(table, targets, np.float64))
        inputs = line.arrange(columns.encode(table, columns.inputs))
        cells = empty_cells(columns, targets, actual) | empty_cells(columns, columns.inputs, inputs)
        treatment = "An empty input takes the latest earlier value; an empty target does not count."
        note_gaps(table, line, cells, treatment)
        return Data(line, line.fill(inputs, self.other_mean), actual)

    def run(self, runtime: Runtime, data: Data, starts: Rows, stops: Rows) -> np.ndarray:
        """[N, targets], with each run of places read from an empty state. The other places are NaN."""
        outputs = np.full((len(data.inputs), len(self.columns.targets)), np.nan, np.float32)
        stream = runtime.stream()
        for start, stop in zip(starts, stops, strict=True):
            if stop > start:
                stream.reset()
                outputs[start:stop] = stream.feed(data.inputs[start:stop])
        return outputs

    def score(self, runtime: Runtime, ridge: Array, data: Data, firsts: Rows) -> dict[str, Any]:
        """Of each series from its place in `firsts` on."""
        mean, scale, stops = self.target_mean, self.target_scale, data.line.bounds[1:]
        starts = np.where(firsts < stops, np.maximum(data.line.starts, firsts - _WARM_UP), stops)
        outputs, errors = self.run(runtime, data, starts, stops), Errors(self.columns.targets, scale)
        places = places_between(firsts, stops)
        places = places[has_target(data.actual[places])]
        window = (len(ridge) - 1) // data.inputs.shape[1]
        for some, windows in self.windows(data, places, window):
            actual = data.actual[some]
            errors.add(MODEL, outputs[some], actual)
            errors.add(f"{window}-row ridge", apply_ridge(ridge, windows) * scale + mean, actual)
            errors.add("training mean", np.broadcast_to(mean, actual.shape), actual)
        return errors.figures(RANKED_BY[0]) | {"count": len(places), "unit": "rows"}

    def windows(self, data: Data, places: Rows, window: int) -> Iterator[tuple[Rows, Array]]:
        """Batches of places, with the standardised inputs up to each, [B, window * D], for the baseline."""
        size = max(1, _CELLS_AT_ONCE // (window * data.inputs.shape[1]))
        for start in range(0, len(places), size):
            some = places[start : start + size]
            earliest = data.line.starts[data.line.series_of(some)]
            rows = data.inputs[np.maximum(some[:, None] + np.arange(1 - window, 1), earliest[:, None])]
            yield some, self.standardise(rows).reshape(len(some), -1)

    def scaled_targets(self, data: Data, places: Rows) -> Array:
        return ((data.actual[places] - self.target_mean) / self.target_scale).astype(np.float32)
