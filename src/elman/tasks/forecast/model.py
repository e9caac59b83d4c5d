"""A trained forecasting model."""

from __future__ import annotations

import logging
from typing import TYPE_CHECKING, Any, Unpack

from elman.data.options import ReadKeywords, ReadOptions
from elman.data.tables import Roles, read_series
from elman.outputs import check_output
from elman.runtime.model_file import setting
from elman.runtime.stream import checked_count
from elman.tasks.forecast.forecaster import RANKED_BY, Forecaster
from elman.tasks.forecast.options import ForecastOptions
from elman.tasks.forecast.prediction import Prediction
from elman.tasks.forecast.split import refit_baseline, scoring_origins
from elman.tasks.forecast.stream import ForecastStream, ForecastWatcher, PlanWatcher
from elman.tasks.model import Figures, PathLike, check_path, reads_data
from elman.tasks.series.model import TableModel
from elman.tasks.series.seen_rows import find_seen

if TYPE_CHECKING:
    import pandas as pd

    from elman.tasks.subject import Subject
    from elman.training.job import Job

log = logging.getLogger("elman")


class ForecastModel(TableModel):
    """A forecaster: the next rows of one series or of many, from their history.

    model = elman.train("forecast", "load.csv", target="kw", horizon=24)
    model.predict("load.csv", plot="load.png")
    """

    training_options = ForecastOptions
    ranked_by = RANKED_BY
    why_not_exported = "its history is cut into segments and scaled outside its network"

    @classmethod
    def prepare(cls, data: Any, options: ForecastOptions, deadline: float) -> Job:
        from elman.tasks.forecast.job import ForecastJob

        table = read_series(data, options.reading, Roles.of(options), one_target=False)
        return ForecastJob(table, options, deadline)

    @reads_data
    def predict(
        self, data: Any, *, plot: PathLike | None = None, **reading: Unpack[ReadKeywords]
    ) -> pd.DataFrame:
        """Return a DataFrame of the rows that follow each series' last target.

            model.predict("load.csv", plot="load.png")

        Args:
            data: The history, with the future of any known columns: a path or a DataFrame.
            plot: Where to draw the forecast: FILE.png, .svg or .pdf.
            reading: How to read the data, such as `encoding` or `decimal`. Default: as in training.
        """
        options, draw = self._read_options(reading), None
        if plot:
            from elman.analysis.report.forecast import forecast_plotter

            draw = forecast_plotter(check_path("plot", plot))
            check_output(plot, self.path, data, flag="--plot")
        forecaster = Forecaster.of(self.bundle)
        series = forecaster.read(data, options)
        prediction = Prediction(forecaster, self.runtime, series)
        if draw:
            draw(prediction.charts())
        return prediction.frame()

    @reads_data
    def evaluate(self, data: Any, *, train: Any = None, **reading: Unpack[ReadKeywords]) -> Figures:
        """Backtest the model: score a forecast from every row that has a whole horizon after it.

            model.evaluate("load.csv")["mae"]

        Args:
            data: A table with the columns of training.
            train: The training data, to fit the baselines on. A model fresh from `train` has them already.
            reading: How to read the data, such as `encoding` or `decimal`. Default: as in training.
        """
        options = self._read_options(reading)
        forecaster = Forecaster.of(self.bundle)
        series, horizon = forecaster.read(data, options), forecaster.geometry.horizon
        if train is None:
            ridge = self._saved_ridge()
        else:
            train = forecaster.read(train, options)
            ridge = refit_baseline(forecaster, train, self._valid_fraction())
        seen = find_seen(self.bundle, series, train)
        origins = scoring_origins(series, forecaster.geometry, seen.first_to_score(series, horizon))
        figures = forecaster.backtest(self.runtime, ridge, series, origins) | seen.figures(origins, horizon)
        if (figures.get("trained_on") or figures.get("validated_on")) and figures.pop("quantiles", None):
            log.warning(
                "The intervals were fitted on these rows, so their coverage is left out. Give later rows."
            )
        return figures

    def stream(self) -> ForecastStream:
        return self._stream(None, self._read_options({}))

    def streams(self, count: int) -> ForecastStream:
        return self._stream(checked_count(count), self._read_options({}))

    def watcher(self, **reading: Unpack[ReadKeywords]) -> ForecastWatcher:
        options = self._read_options(reading)
        stream = self._stream(None, options)
        return (PlanWatcher if stream.schema.known else ForecastWatcher)(stream, options)

    def subject(self, data: Any, **reading: Unpack[ReadKeywords]) -> Subject:
        from elman.tasks.forecast.probing import Forecast

        return Forecast(self.bundle, data, self._read_options(reading))

    def _stream(self, count: int | None, options: ReadOptions) -> ForecastStream:
        rmse = setting(self.bundle, "training.figures.next_row_rmse", dict[str, float])
        return ForecastStream(self.runtime.engine, Forecaster.of(self.bundle), options, rmse, count)

    def _facts(self) -> dict[str, Any]:
        forecaster = Forecaster.of(self.bundle)
        schema, geometry = forecaster.schema, forecaster.geometry
        found = {
            "targets": schema.targets,
            "inputs": schema.inputs,
            "known": schema.known,
            "id": schema.id,
            "time": schema.time,
            "frequency": forecaster.frequency.noun if schema.time else None,
            "horizon": geometry.horizon,
            "quantiles": self.bundle.settings["quantiles"],
            "season": geometry.season,
            "lookback": geometry.lookback,
        }
        return {name: value for name, value in found.items() if value}
