"""A trained regression model."""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any, Unpack

from elman.data.options import ReadKeywords, ReadOptions
from elman.data.tables import Roles, read_series
from elman.outputs import reserve
from elman.runtime.inputs import RowEncoder
from elman.runtime.model_file import Bundle, setting
from elman.runtime.stream import TableStream
from elman.runtime.watching import TableWatcher, Watcher
from elman.tasks.model import Figures, PathLike, check_path, reads_data
from elman.tasks.regress.arrays import from_arrays
from elman.tasks.regress.options import RegressOptions
from elman.tasks.regress.regressor import RANKED_BY
from elman.tasks.regress.rows import Draw, RowsModel
from elman.tasks.regress.sounds import has_sound

if TYPE_CHECKING:
    import pandas as pd

    from elman.tasks.subject import Subject
    from elman.training.job import Job


@dataclass(frozen=True)
class _Scores:
    rmse: float


class RegressModel(RowsModel):
    """A regression model: a number at every row, from the other columns up to that row; or an audio effect.

    model = elman.train("regress", "engines.csv", target="rul")
    model.predict("new.csv")
    """

    training_options = RegressOptions
    ranked_by = RANKED_BY

    def __new__(cls, bundle: Bundle | None = None, path: Any = None) -> RegressModel:
        """The model of a sound is of a subclass."""
        from elman.tasks.regress.effect import EffectModel

        return super().__new__(EffectModel if bundle and "sample_rate" in bundle.settings else cls)

    @classmethod
    def prepare(cls, data: Any, options: RegressOptions, deadline: float) -> Job:
        if has_sound(data):
            from elman.tasks.regress.effect_job import EffectJob

            return EffectJob(data, options, deadline)
        from elman.tasks.classify.numbers import opened, text_job
        from elman.tasks.regress.job import RegressJob

        if job := text_job(data := opened(data, options), options, deadline):
            return job
        roles = Roles.of(options)
        if arrays := from_arrays(data):
            data, roles = arrays.frame, arrays.roles(roles)
        return RegressJob(read_series(data, options.reading, roles, one_target=True), options, deadline)

    @reads_data
    def predict(
        self, data: Any, *, plot: PathLike | None = None, **reading: Unpack[ReadKeywords]
    ) -> pd.DataFrame:
        """Return a DataFrame with a row for each of the table's, in its order: the id, the time and the targets.

            model.predict("new.csv")

        The model of an audio effect returns the sound's samples, as an array [samples, channels].

        Args:
            data: A table with the input columns of training: a path, a DataFrame or an array. A batch
                [B, T, D] gives a row for each step, or for each series if training had one target a series.
            plot: Where to draw the predictions, with the true values if the table has them: a .png, .svg or .pdf.
            reading: How to read the data, such as `encoding` or `decimal`. Default: as in training.
        """
        options, draw = self._read_options(reading), self._plotter(plot)
        with reserve(plot, self.path, data, flag="--plot"):
            found = self._predict(data, options, draw)
        return found.frame(found.names | dict(zip(self.regressor.outputs, found.outputs.T, strict=True)))

    @reads_data
    def evaluate(
        self, data: Any, *, train: Any = None, plot: PathLike | None = None, **reading: Unpack[ReadKeywords]
    ) -> Figures:
        """Score the model on a table that has the targets: MAE, RMSE and their scaled forms.

            model.evaluate("test.csv", train="train.csv")["rmse"]

        Args:
            data: A table with the columns of training; for an audio effect, an input's path and its target's.
            train: The training data, to fit the baselines on. A model fresh from `train` has them already.
            plot: Where to draw the scored rows and their predictions: a .png, .svg or .pdf.
            reading: How to read the data, such as `encoding` or `decimal`. Default: as in training.
        """
        options, draw = self._read_options(reading), self._plotter(plot)
        with reserve(plot, self.path, data, train, flag="--plot"):
            return self._evaluate(data, train, options, draw)

    def watcher(self, **reading: Unpack[ReadKeywords]) -> Watcher:
        options = self._read_options(reading)
        return TableWatcher(self._stream(None, options), options)

    def subject(self, data: Any, **reading: Unpack[ReadKeywords]) -> Subject:
        from elman.tasks.regress.probing import Regress

        series = self.regressor.read(data, self._read_options(reading))[1]
        return Regress(self.bundle.network, self.regressor, series)

    def _plotter(self, plot: PathLike | None) -> Draw | None:
        if plot is None:
            return None
        from elman.analysis.report.regress import series_plotter

        return partial(series_plotter(check_path("plot", plot)), self.regressor.outputs)

    def _stream(self, count: int | None, options: ReadOptions) -> TableStream:
        schema = self.regressor.schema
        encoder = RowEncoder(schema, options, schema.inputs, optional=schema.targets)
        scores = setting(self.bundle, "training.figures.targets", dict[str, _Scores])
        rmse = {name: own.rmse for name, own in scores.items()}
        mean = self.regressor.mean[len(schema.targets) :]
        return TableStream(self.runtime.engine, encoder, count, mean, rmse)
