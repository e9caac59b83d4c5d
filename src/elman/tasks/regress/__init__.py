"""The regress task: a number at every row, from the other columns up to that row.

DATA is a table whose rows are in order of time, and --target names the column to predict.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from elman.data.table_writer import as_csv
from elman.models.running import runtime_for
from elman.runtime import Runtime
from elman.runtime.model_file import Bundle
from elman.tasks.regress.regressor import RANKED_BY as RANKED_BY
from elman.tasks.regress.regressor import Regressor
from elman.tasks.regress.streaming import RegressStream
from elman.tasks.series.options import SeriesOptions
from elman.tasks.series.reading import read_for_training
from elman.tasks.series.scores import details as details
from elman.tasks.series.seen_rows import first_to_score
from elman.tasks.series.stream import TableStreams
from elman.tasks.series.watcher import TableWatcher
from elman.training.job import Job


@dataclass(frozen=True, kw_only=True)
class RegressOptions(SeriesOptions):
    window: int | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        self.check_whole("window", 1, 100_000)


OPTIONS = RegressOptions


def prepare(data: Any, options: RegressOptions, deadline: float) -> Job:
    from elman.tasks.regress.job import RegressJob

    return RegressJob(read_for_training(data, options, one_target=True), options, deadline)


def evaluate(
    bundle: Bundle, data: Any, encoding: str, *, decimal: str | None = None, date_format: str | None = None
) -> dict[str, Any]:
    regressor = Regressor.of(bundle)
    series = regressor.read(data, encoding, decimal, date_format)[1]
    firsts = first_to_score(series, bundle.settings["seen"], 1)
    return regressor.score(runtime_for(bundle.stack), bundle.arrays["ridge"], series, firsts)


def predict(
    bundle: Bundle,
    runtime: Runtime,
    data: Any,
    encoding: str,
    *,
    decimal: str | None = None,
    date_format: str | None = None,
) -> Any:
    """A DataFrame with a row for each of the table's, in the table's order: its id, its time and the targets."""
    import pandas as pd

    regressor = Regressor.of(bundle)
    table, series = regressor.read(data, encoding, decimal, date_format, scored=False)
    line, columns = series.line, regressor.columns
    outputs = regressor.run(runtime, series, line.starts, line.bounds[1:])[np.argsort(line.rows)]
    labels = {name: table.texts(name).tolist() for name in columns.id + columns.time if name in table.columns}
    index = data.index if isinstance(data, pd.DataFrame) else None
    return pd.DataFrame(labels | dict(zip(columns.targets, outputs.T, strict=True)), index)


predict_text = as_csv(predict)


def stream(bundle: Bundle, runtime: Runtime) -> RegressStream:
    return RegressStream(bundle, runtime)


def streams(bundle: Bundle, runtime: Runtime, count: int) -> TableStreams:
    return TableStreams(stream(bundle, runtime), count)


def watcher(bundle: Bundle, runtime: Runtime, *, decimal: str | None = None) -> TableWatcher:
    return TableWatcher(stream(bundle, runtime), decimal)


def facts(bundle: Bundle) -> dict[str, Any]:
    """The network's inputs, in the order in which an exported model takes them."""
    columns = Regressor.of(bundle).columns
    return {"targets": columns.targets, "inputs": columns.features(columns.inputs)}
