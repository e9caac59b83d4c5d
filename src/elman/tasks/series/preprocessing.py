"""How a table of series becomes arrays: its scaling, fitted on the training rows alone, and where it has targets.

A *place* is a row's index once the table is sorted by series and time. `actual` is always the targets by place,
[N, targets], with NaN where none was recorded.
"""

from __future__ import annotations

from dataclasses import asdict, dataclass
from itertools import compress
from typing import Any

import numpy as np

from elman.data.tables import Frequency, Rows, Schema, Table, Timeline, mean_and_scale
from elman.errors import ElmanError
from elman.runtime.model_file import Bundle, array, expect, setting
from elman.runtime.network import Array, Network
from elman.runtime.serialize import Arrays
from elman.training.measured import resuming_format_1


@dataclass(frozen=True, eq=False)
class Preprocessor:
    """What a model knows of its table. A row's features are its targets, and then its covariates.

    The covariates are the input columns and the known ones, with a feature for each category.
    """

    schema: Schema
    frequency: Frequency
    mean: np.ndarray  # of each feature
    scale: np.ndarray
    nonnegative: np.ndarray  # [targets] whether each was never negative in the training table

    @staticmethod
    def fit(table: Table, schema: Schema, line: Timeline, actual: np.ndarray, places: Rows) -> Preprocessor:
        """`places` are those of the training rows."""
        rows = line.rows[places]
        if (empty := np.isnan(actual[places]).all(0)).any():
            raise ElmanError(
                f"The target {schema.targets[empty.argmax()]!r:.80} is empty in every training row. "
                "Name the columns to predict with --target."
            )
        schema = schema.fit(table, rows, format_1=resuming_format_1())
        covariates = schema.encode(table, schema.inputs + schema.known, quiet=True)
        mean, scale = np.hstack([mean_and_scale(actual, places, 0.0), mean_and_scale(covariates, rows, 0.0)])
        for at in np.flatnonzero(scale == 0):
            scale[at] = 1
            if at >= len(schema.targets) and not resuming_format_1():
                # The mean of a constant column, such as a serial number, would put its value in the model file.
                mean[at] = float(f"{mean[at]:.1g}")
                scale[at] = max(1, abs(mean[at]))
        return Preprocessor(schema, line.frequency, mean, scale, np.nanmin(actual, 0) >= 0)

    @staticmethod
    def saved_in(bundle: Bundle) -> Preprocessor:
        schema, frequency = setting(bundle, "columns", Schema), setting(bundle, "frequency", Frequency)
        names = schema.targets + schema.inputs + schema.known
        expect(bundle, schema.targets and schema.is_sound(), "its columns do not fit together")
        expect(bundle, frequency.is_sound(), "its frequency is not one that a table can have")
        width = sum(len(schema.categories.get(name, [name])) for name in names)
        mean, scale = (array(bundle, name, width).astype(np.float64) for name in ("mean", "scale"))
        expect(bundle, np.isfinite([mean, scale]).all() and (scale > 0).all(), "its scales are not finite")
        nonnegative = {
            *(setting(bundle, "nonnegative", list[str] | None) or ())
        }  # format 1 did not record them
        return Preprocessor(
            schema, frequency, mean, scale, np.array([name in nonnegative for name in schema.targets])
        )

    def bundle(self, task: str, network: Network, settings: dict[str, Any], arrays: Arrays) -> Bundle:
        own = {
            "columns": asdict(self.schema),
            "frequency": asdict(self.frequency),
            "nonnegative": list(compress(self.schema.targets, self.nonnegative)),
        }
        return Bundle(task, network, None, own | settings, {"mean": self.mean, "scale": self.scale} | arrays)

    @property
    def target_mean(self) -> np.ndarray:
        return self.mean[: len(self.schema.targets)]

    @property
    def target_scale(self) -> np.ndarray:
        return self.scale[: len(self.schema.targets)]

    @property
    def covariate_mean(self) -> Array:
        return self.mean[len(self.schema.targets) :].astype(np.float32)

    @property
    def covariate_scale(self) -> Array:
        return self.scale[len(self.schema.targets) :].astype(np.float32)

    def standardise(self, covariates: Array) -> Array:
        """In place, since they may be a whole table's."""
        covariates -= self.covariate_mean
        covariates /= self.covariate_scale
        return covariates


def has_target(actual: np.ndarray) -> np.ndarray:
    """[N] whether a row has any."""
    return ~np.isnan(actual).all(1)


def first_recorded(line: Timeline, actual: np.ndarray) -> Rows:
    """[S, targets] the place of each target's first value in each series, or N if it has none."""
    places = (np.where(np.isnan(column), len(actual), np.arange(len(actual))) for column in actual.T)
    return np.column_stack([np.minimum.reduceat(column, line.starts) for column in places])


def recorded_until(line: Timeline, actual: np.ndarray) -> Rows:
    """[S] the place after each series' last row with a target, or its start if it has none."""
    after = np.where(has_target(actual), np.arange(1, len(actual) + 1), 0)
    return np.maximum(np.maximum.reduceat(after, line.starts), line.starts)


def is_past(line: Timeline, actual: np.ndarray) -> np.ndarray:
    """[N] false after a series' last target: those rows are its future, and not gaps in it."""
    return np.arange(len(actual)) < recorded_until(line, actual).repeat(line.lengths)


def count_marked(line: Timeline, marked: np.ndarray) -> Rows:
    """[S] how many of each series' places are true in `marked` [N]."""
    return np.add.reduceat(marked, line.starts, dtype=np.int64)


def after_marked(line: Timeline, marked: np.ndarray, counts: np.ndarray) -> Rows:
    """[S] the place by which each series has had so many of those that are true in `marked` [N]."""
    before = np.concatenate([[0], np.cumsum(marked)])
    return np.maximum(np.searchsorted(before, before[line.starts] + counts), line.starts)
