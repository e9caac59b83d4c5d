"""A trained forecasting model."""

from __future__ import annotations

import logging
from collections.abc import Callable
from functools import cached_property
from itertools import compress
from typing import TYPE_CHECKING, Any, Unpack

import numpy as np

from elman.data.options import ReadKeywords, ReadOptions
from elman.data.tables import Roles, read_series
from elman.errors import OptionError
from elman.options import check_whole
from elman.outputs import check_output
from elman.runtime.model_file import array, setting
from elman.runtime.stream import checked_count
from elman.runtime.window import Windowing
from elman.tasks.forecast import baselines
from elman.tasks.forecast.forecaster import Data, Forecaster
from elman.tasks.forecast.options import ForecastOptions
from elman.tasks.forecast.prediction import Chart, Prediction, last_origins, spaced_origins
from elman.tasks.forecast.scoring import RANKED_BY, score
from elman.tasks.forecast.split import scoring_origins, split_again
from elman.tasks.forecast.stream import ForecastStream, ForecastWatcher, PlanWatcher
from elman.tasks.model import Figures, PathLike, check_path, reads_data
from elman.tasks.series.model import TableModel
from elman.tasks.series.seen_rows import find_seen

if TYPE_CHECKING:
    import pandas as pd

    from elman.tasks.subject import Subject
    from elman.training.job import Job

log = logging.getLogger("elman")
_LISTED = 8  # steps or series, where `eval` prints them


class ForecastModel(TableModel):
    """A forecaster: the next rows of one series or of many, from their history.

    model = elman.train("forecast", "load.csv", target="kw", horizon=24)
    model.predict("load.csv", plot="load.png")
    """

    training_options = ForecastOptions
    ranked_by = RANKED_BY

    @classmethod
    def prepare(cls, data: Any, options: ForecastOptions, deadline: float) -> Job:
        from elman.tasks.forecast.job import ForecastJob
        from elman.tasks.forecast.update import UpdateJob

        if options.init:
            return UpdateJob.of(data, options, deadline)
        table = read_series(
            data, options.reading, Roles.of(options), one_target=False, more_inputs=options.static
        )
        return ForecastJob(table, options, deadline)

    @reads_data
    def predict(
        self, data: Any, *, plot: PathLike | None = None, series: Any = None, **reading: Unpack[ReadKeywords]
    ) -> pd.DataFrame:
        """Return a DataFrame of the rows that follow each series' last target.

            model.predict("load.csv", plot="load.png")

        Args:
            data: The history, with the future of any known columns: a path or a DataFrame.
            plot: Where to draw the forecast: FILE.png, .svg or .pdf.
            series: The ids or targets to draw, as "a,b" or a list. Default: the first 12.
            reading: How to read the data, such as `encoding` or `decimal`. Default: as in training.
        """
        options, draw, forecaster = (
            self._read_options(reading),
            self._plotter(plot, series, data),
            self._forecaster,
        )
        rows = forecaster.read(data, options)
        prediction = Prediction(forecaster, self.runtime.run, rows, last_origins(forecaster, rows))
        if draw:
            draw(prediction.charts(series))
        return prediction.frame(data)

    @reads_data
    def backtest(
        self,
        data: Any,
        every: int | None = None,
        *,
        plot: PathLike | None = None,
        series: Any = None,
        **reading: Unpack[ReadKeywords],
    ) -> pd.DataFrame:
        """Return what `predict` would have said at past cutoffs, beside what happened.

            model.backtest("load.csv", every=24)

        Its columns are id, cutoff (the time of the last row of history), time, target, step, actual, forecast, and one
        such as q0.1 for each quantile. As in `evaluate`, rows that training saw serve only as history.

        Args:
            data: A table with the columns of training.
            every: The rows from one cutoff to the next. Default: the horizon.
            plot: Where to draw each series' last 12 forecasts: FILE.png, .svg or .pdf.
            series: The ids or targets to draw, as "a,b" or a list. Default: the first 12.
            reading: How to read the data, such as `encoding` or `decimal`. Default: as in training.
        """
        options, draw, forecaster = (
            self._read_options(reading),
            self._plotter(plot, series, data),
            self._forecaster,
        )
        horizon = forecaster.geometry.horizon
        every, rows = check_whole("every", every, 1, 10**9) or horizon, forecaster.read(data, options)
        firsts = find_seen(self.bundle, rows, None).first_to_score(rows, horizon)
        origins = spaced_origins(rows, scoring_origins(rows, forecaster.geometry, firsts), every, horizon)
        prediction = Prediction(forecaster, self.runtime.run, rows, origins)
        if draw:
            draw(prediction.charts(series, backtest=True))
        return prediction.backtest_frame(data)

    @reads_data
    def evaluate(self, data: Any, *, train: Any = None, **reading: Unpack[ReadKeywords]) -> Figures:
        """Score a forecast from every row that has a whole horizon after it.

            model.evaluate("load.csv")["mase"]

        Args:
            data: A table with the columns of training.
            train: The training data, to fit the baselines on. A model fresh from `train` has them already.
            reading: How to read the data, such as `encoding` or `decimal`. Default: as in training.
        """
        options, forecaster = self._read_options(reading), self._forecaster
        rows, geometry = forecaster.read(data, options), forecaster.geometry
        train = None if train is None else forecaster.read(train, options)
        seen = find_seen(self.bundle, rows, train)
        origins = scoring_origins(rows, geometry, seen.first_to_score(rows, geometry.horizon))
        others = baselines.naive(geometry) | self._fitted_baselines(train)
        figures: Figures = score(forecaster, self.runtime.run, others, rows, origins) | seen.figures(
            origins, geometry.horizon
        )
        if (figures.get("trained_on") or figures.get("validated_on")) and figures.pop("quantiles", None):
            for scores in (*figures["by_series"].values(), *figures["by_step"].values()):
                del scores["coverage"]
            log.warning(
                "The intervals were fitted on these rows, so their coverage is left out. Give later rows."
            )
        return figures

    @classmethod
    def detail_rows(cls, figures: Figures) -> list[Any]:
        """Adds some of the steps ahead, and the series with the largest scaled errors."""
        rows, steps = super().detail_rows(figures), [*figures.get("by_step", {}).items()]
        series = sorted(figures.get("by_series", {}).items(), key=lambda item: -item[1].get("mase", 0))
        spread = np.unique(np.linspace(0, len(steps) - 1, min(len(steps), _LISTED)).round().astype(int))
        worst = "series" if len(series) <= _LISTED else f"worst {_LISTED} of {len(series):,} series"
        for title, items in (("step", [steps[at] for at in spread]), (worst, series[:_LISTED])):
            if len(items) > 1:
                names = [*max((scores for _, scores in items), key=len)]
                rows += [()] * bool(rows) + [(title, *names)]
                rows += [(name[:60], *map(scores.get, names)) for name, scores in items]
        return rows

    @classmethod
    def baseline_wins(cls, figures: Figures) -> bool:
        """A mean is judged by its squared error: on sparse demand, a forecast of zero has the least absolute one."""
        if figures.get("point") == "mean":
            return bool(figures["baseline"]["scaled_mse"] < figures["scaled_mse"])
        return super().baseline_wins(figures)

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

    @cached_property
    def _forecaster(self) -> Forecaster:
        return Forecaster.of(self.bundle)

    @cached_property
    def _own_boosting(self) -> dict[str, baselines.Baseline]:
        """Only a model fresh from training has the examples."""
        examples = self.bundle.arrays.get("private.boosting")
        return {} if examples is None else baselines.boosting(self._forecaster.geometry, examples)

    def _fitted_baselines(self, train: Data | None) -> dict[str, baselines.Baseline]:
        geometry, schema = self._forecaster.geometry, self._forecaster.schema
        if train is None:
            if self._saved_ridge() is None:
                return {}
            width = baselines.ridge_width(
                geometry, *(len(schema.features(one)) for one in (schema.inputs, schema.known))
            )
            return (
                baselines.ridge(array(self.bundle, "private.ridge", width, geometry.horizon))
                | self._own_boosting
            )
        origins, held_out = split_again(self._forecaster, train, self._valid_fraction())
        ridge = baselines.ridge(baselines.ridge_weights(geometry, train, origins, train, held_out))
        return ridge | baselines.boosting(geometry, baselines.boosting_examples(geometry, train, origins))

    def _plotter(self, plot: PathLike | None, series: Any, data: Any) -> Callable[[list[Chart]], None] | None:
        if not plot:
            if series is not None:
                raise OptionError("--series chooses what --plot draws, so give that too.")
            return None
        from elman.analysis.report.forecast import forecast_plotter

        draw = forecast_plotter(check_path("plot", plot))
        check_output(plot, self.path, data, flag="--plot")
        return draw

    def _windowing(self) -> Windowing:
        from elman.tasks.forecast.export import windowing

        return windowing(self._forecaster)

    def _stream(self, count: int | None, options: ReadOptions) -> ForecastStream:
        rmse = setting(self.bundle, "training.figures.next_row_rmse", dict[str, float])
        return ForecastStream(self.runtime.engine, self._forecaster, options, rmse, count)

    def _facts(self) -> dict[str, Any]:
        forecaster = self._forecaster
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
            "point": "mean" if geometry.mean else "median",
            "absent": forecaster.absent == "zero" and "zero",
            "season": geometry.seasons if geometry.longer_seasons else geometry.season,
            "calendar": geometry.calendar,
            "proportional": list(compress(schema.targets, geometry.proportional)),
            "static": [schema.features(schema.inputs)[at] for at in geometry.static],
            "targets_see_one_another": geometry.peers,
            "lookback": geometry.lookback,
        }
        return {name: value for name, value in found.items() if value}
