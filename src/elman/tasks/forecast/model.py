"""A trained forecasting model."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, Unpack

from elman.data.options import ReadKeywords
from elman.runtime.stream import checked_count
from elman.tasks.forecast.forecaster import RANKED_BY, Forecaster
from elman.tasks.forecast.options import ForecastOptions
from elman.tasks.forecast.origins import scoring_origins
from elman.tasks.forecast.prediction import Prediction
from elman.tasks.forecast.stream import ForecastStream, ForecastWatcher, PlanWatcher
from elman.tasks.model import Figures, Model, PathLike, check_path, reads_data
from elman.tasks.series.reading import read_for_training
from elman.tasks.series.scores import details
from elman.tasks.series.seen_rows import first_to_score

if TYPE_CHECKING:
    import pandas as pd

    from elman.tasks.subject import Subject
    from elman.training.job import Job


class ForecastModel(Model):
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

        return ForecastJob(read_for_training(data, options, one_target=False), options, deadline)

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
            from elman.analysis.report.forecast import drawing

            draw = drawing(check_path("plot", plot))
        forecaster = Forecaster.of(self.bundle)
        series = forecaster.read(data, options.encoding, options.decimal, options.date_format)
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
        series = forecaster.read(data, options.encoding, options.decimal, options.date_format)
        firsts = first_to_score(series, self.bundle.settings["seen"], forecaster.geometry.horizon)
        origins = scoring_origins(series, forecaster.geometry, firsts)
        return forecaster.backtest(self.runtime, self.bundle.arrays["ridge"], series, origins)

    def stream(self) -> ForecastStream:
        return self._stream(None)

    def streams(self, count: int) -> ForecastStream:
        return self._stream(checked_count(count))

    def _stream(self, count: int | None) -> ForecastStream:
        forecaster = Forecaster.of(self.bundle)
        return ForecastStream(self.runtime, forecaster, self.training["figures"]["next_row_rmse"], count)

    def watcher(self, **reading: Unpack[ReadKeywords]) -> ForecastWatcher:
        options = self._read_options(reading)
        first = self.stream()
        return (PlanWatcher if first.schema.known else ForecastWatcher)(
            first, options.decimal, options.date_format
        )

    def subject(self, data: Any, **reading: Unpack[ReadKeywords]) -> Subject:
        from elman.tasks.forecast.probing import Forecast

        options = self._read_options(reading)
        return Forecast(
            self.bundle, data, options.encoding, decimal=options.decimal, date_format=options.date_format
        )

    @classmethod
    def detail_rows(cls, figures: Figures) -> list[Any]:
        return details(figures)

    def _facts(self) -> dict[str, Any]:
        forecaster = Forecaster.of(self.bundle)
        columns, geometry = forecaster.columns, forecaster.geometry
        found = {
            "targets": columns.targets,
            "inputs": columns.inputs,
            "known": columns.known,
            "id": columns.id,
            "time": columns.time,
            "frequency": forecaster.frequency.noun if columns.time else None,
            "horizon": geometry.horizon,
            "quantiles": self.bundle.settings["quantiles"],
            "season": geometry.season,
            "lookback": geometry.lookback,
        }
        return {name: value for name, value in found.items() if value}
