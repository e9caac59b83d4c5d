"""A trained regression model."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, Unpack

import numpy as np

from elman.data.options import ReadKeywords
from elman.runtime.inputs import RowEncoder
from elman.runtime.stream import TableStream, checked_count
from elman.tasks.model import Figures, Model, reads_data
from elman.tasks.regress.options import RegressOptions
from elman.tasks.regress.regressor import RANKED_BY, Regressor, typical_errors
from elman.tasks.series.reading import read_for_training
from elman.tasks.series.scores import details
from elman.tasks.series.seen_rows import first_to_score
from elman.tasks.series.watcher import TableWatcher

if TYPE_CHECKING:
    import pandas as pd

    from elman.tasks.subject import Subject
    from elman.training.job import Job


class RegressModel(Model):
    """A regression model: a number at every row, from the other columns up to that row.

    model = elman.train("regress", "engines.csv", target="rul")
    model.predict("new.csv")
    """

    training_options = RegressOptions
    ranked_by = RANKED_BY

    @classmethod
    def prepare(cls, data: Any, options: RegressOptions, deadline: float) -> Job:
        from elman.tasks.regress.job import RegressJob

        return RegressJob(read_for_training(data, options, one_target=True), options, deadline)

    @reads_data
    def predict(self, data: Any, **reading: Unpack[ReadKeywords]) -> pd.DataFrame:
        """Return a DataFrame with a row for each of the table's, in its order: the id, the time and the targets.

            model.predict("new.csv")

        Args:
            data: A table with the input columns of training: a path or a DataFrame.
            reading: How to read the data, such as `encoding` or `decimal`. Default: as in training.
        """
        options = self._read_options(reading)
        import pandas as pd

        regressor = Regressor.of(self.bundle)
        table, series = regressor.read(
            data, options.encoding, options.decimal, options.date_format, scored=False
        )
        line, columns = series.line, regressor.columns
        outputs = regressor.run(self.runtime, series, line.starts, line.bounds[1:])[np.argsort(line.rows)]
        labels = {
            name: table.texts(name).tolist() for name in columns.id + columns.time if name in table.columns
        }
        index = data.index if isinstance(data, pd.DataFrame) else None
        return pd.DataFrame(labels | dict(zip(columns.targets, outputs.T, strict=True)), index)

    @reads_data
    def evaluate(self, data: Any, *, train: Any = None, **reading: Unpack[ReadKeywords]) -> Figures:
        """Score the model on a table that has the targets: MAE, RMSE and their scaled forms.

            model.evaluate("test.csv", train="train.csv")["rmse"]

        Args:
            data: A table with the columns of training.
            train: The training data, to fit the baselines on. A model fresh from `train` has them already.
            reading: How to read the data, such as `encoding` or `decimal`. Default: as in training.
        """
        options = self._read_options(reading)
        regressor = Regressor.of(self.bundle)
        series = regressor.read(data, options.encoding, options.decimal, options.date_format)[1]
        firsts = first_to_score(series, self.bundle.settings["seen"], 1)
        return regressor.score(self.runtime, self.bundle.arrays["ridge"], series, firsts)

    def stream(self) -> TableStream:
        return self._stream(None)

    def streams(self, count: int) -> TableStream:
        return self._stream(checked_count(count))

    def _stream(self, count: int | None) -> TableStream:
        regressor = Regressor.of(self.bundle)
        columns = regressor.columns
        encoder, mean = (
            RowEncoder(columns, columns.inputs, columns.targets),
            regressor.mean[len(columns.targets) :],
        )
        return TableStream(self.runtime.engine, encoder, count, mean, typical_errors(self.bundle))

    def watcher(self, **reading: Unpack[ReadKeywords]) -> TableWatcher:
        return TableWatcher(self.stream(), self._read_options(reading).decimal)

    def subject(self, data: Any, **reading: Unpack[ReadKeywords]) -> Subject:
        from elman.tasks.regress.probing import Regress

        options = self._read_options(reading)
        return Regress(
            self.bundle, data, options.encoding, decimal=options.decimal, date_format=options.date_format
        )

    @classmethod
    def detail_rows(cls, figures: Figures) -> list[Any]:
        return details(figures)

    def _facts(self) -> dict[str, Any]:
        columns = Regressor.of(self.bundle).columns
        return {"targets": columns.targets, "inputs": columns.features(columns.inputs)}
