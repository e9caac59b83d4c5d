"""The forecast task: the next rows of one series or of many, from their history.

DATA is a table whose rows are in order of time, and --horizon says how many rows to forecast.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from elman.compiler.trace import Cell
from elman.data.table_writer import as_csv
from elman.errors import ElmanError
from elman.models.running import runtime_for
from elman.runtime import Runtime
from elman.runtime.model_file import Bundle
from elman.tasks.forecast.forecaster import MAX_HORIZON, Forecaster
from elman.tasks.forecast.forecaster import RANKED_BY as RANKED_BY
from elman.tasks.forecast.origins import scoring_origins
from elman.tasks.forecast.prediction import Chart, Prediction
from elman.tasks.forecast.streaming import ForecastStream
from elman.tasks.forecast.watcher import ForecastWatcher, PlanWatcher
from elman.tasks.series.options import SeriesOptions
from elman.tasks.series.reading import read_for_training
from elman.tasks.series.scores import details as details
from elman.tasks.series.seen_rows import first_to_score
from elman.tasks.series.stream import TableStreams
from elman.training.job import Job
from elman.training.table_options import Names


@dataclass(frozen=True, kw_only=True)
class ForecastOptions(SeriesOptions):
    cell: str | Cell = "gru"
    horizon: int | None = None
    known: Names = ()
    quantiles: Names = ()
    season: int | None = None
    window: int | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.horizon is None:
            raise ElmanError("Say how many rows ahead to forecast, with --horizon N.")
        self.check_whole("horizon", 1, MAX_HORIZON)
        self.check_whole("season", 1, 4_000)
        self.check_whole("window", 2, 4_000)
        self.split_list("known")
        self.split_list("quantiles")
        try:
            sound = all(0 < level < 1 for level in self.levels) and len(self.levels) < 100
        except ValueError:
            sound = False
        if not sound:
            raise ElmanError(
                "--quantiles takes up to 99 numbers between 0 and 1, such as 0.1,0.9, "
                f"not {','.join(self.quantiles)!r:.60}."
            )

    @property
    def levels(self) -> list[float]:
        return sorted({*map(float, self.quantiles)})


OPTIONS = ForecastOptions
NOT_EXPORTED = "its history is cut into segments and scaled outside its network"


def prepare(data: Any, options: ForecastOptions, deadline: float) -> Job:
    from elman.tasks.forecast.job import ForecastJob

    return ForecastJob(read_for_training(data, options, one_target=False), options, deadline)


def evaluate(
    bundle: Bundle, data: Any, encoding: str, *, decimal: str | None = None, date_format: str | None = None
) -> dict[str, Any]:
    """A backtest: a forecast from every row that has a whole horizon after it."""
    forecaster = Forecaster.of(bundle)
    series = forecaster.read(data, encoding, decimal, date_format)
    firsts = first_to_score(series, bundle.settings["seen"], forecaster.geometry.horizon)
    origins = scoring_origins(series, forecaster.geometry, firsts)
    return forecaster.backtest(runtime_for(bundle.stack), bundle.arrays["ridge"], series, origins)


def predict(
    bundle: Bundle,
    runtime: Runtime,
    data: Any,
    encoding: str,
    *,
    plot: Callable[[list[Chart]], None] | None = None,
    decimal: str | None = None,
    date_format: str | None = None,
) -> Any:
    """A DataFrame of the rows that follow each series' last target."""
    forecaster = Forecaster.of(bundle)
    series = forecaster.read(data, encoding, decimal, date_format)
    prediction = Prediction(forecaster, runtime, series, bundle.settings["quantiles"])
    if plot:
        plot(prediction.charts())
    return prediction.frame()


predict_text = as_csv(predict)


def stream(bundle: Bundle, runtime: Runtime) -> ForecastStream:
    return ForecastStream(bundle, runtime)


def streams(bundle: Bundle, runtime: Runtime, count: int) -> TableStreams:
    return TableStreams(stream(bundle, runtime), count)


def watcher(
    bundle: Bundle, runtime: Runtime, *, decimal: str | None = None, date_format: str | None = None
) -> ForecastWatcher:
    first = stream(bundle, runtime)
    return (PlanWatcher if first.columns.known else ForecastWatcher)(first, decimal, date_format)


def facts(bundle: Bundle) -> dict[str, Any]:
    forecaster = Forecaster.of(bundle)
    columns, geometry = forecaster.columns, forecaster.geometry
    found = {
        "targets": columns.targets,
        "inputs": columns.inputs,
        "known": columns.known,
        "id": columns.id,
        "time": columns.time,
        "frequency": forecaster.frequency.noun if columns.time else None,
        "horizon": geometry.horizon,
        "quantiles": bundle.settings["quantiles"],
        "season": geometry.season,
        "lookback": geometry.lookback,
    }
    return {name: value for name, value in found.items() if value}
