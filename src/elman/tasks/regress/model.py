"""A trained regression model."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Unpack

import numpy as np

from elman.data.options import ReadKeywords, ReadOptions
from elman.data.tables import Roles, read_series
from elman.runtime.inputs import RowEncoder
from elman.runtime.model_file import setting
from elman.runtime.stream import TableStream, checked_count
from elman.runtime.watching import TableWatcher
from elman.tasks.model import Figures, reads_data
from elman.tasks.regress.arrays import SERIES, from_arrays, is_batch
from elman.tasks.regress.options import RegressOptions
from elman.tasks.regress.regressor import RANKED_BY, Regressor
from elman.tasks.series.model import TableModel
from elman.tasks.series.seen_rows import find_seen

if TYPE_CHECKING:
    import pandas as pd

    from elman.tasks.subject import Subject
    from elman.training.job import Job


@dataclass(frozen=True)
class _Scores:
    rmse: float


class RegressModel(TableModel):
    """A regression model: a number at every row, from the other columns up to that row.

    model = elman.train("regress", "engines.csv", target="rul")
    model.predict("new.csv")
    """

    training_options = RegressOptions
    ranked_by = RANKED_BY

    @classmethod
    def prepare(cls, data: Any, options: RegressOptions, deadline: float) -> Job:
        from elman.tasks.regress.job import RegressJob

        roles = Roles.of(options)
        if arrays := from_arrays(data):
            data, roles = arrays.frame, arrays.roles(roles)
        return RegressJob(read_series(data, options.reading, roles, one_target=True), options, deadline)

    @reads_data
    def predict(self, data: Any, **reading: Unpack[ReadKeywords]) -> pd.DataFrame:
        """Return a DataFrame with a row for each of the table's, in its order: the id, the time and the targets.

            model.predict("new.csv")

        Args:
            data: A table with the input columns of training: a path, a DataFrame or an array. A batch
                [B, T, D] gives a row for each step, or for each series if training had one target a series.
            reading: How to read the data, such as `encoding` or `decimal`. Default: as in training.
        """
        options = self._read_options(reading)
        import pandas as pd

        regressor = Regressor.of(self.bundle)
        table, series = regressor.read(data, options, scored=False)
        line, schema = series.line, regressor.schema
        outputs = regressor.run(self.runtime, series, line.starts, line.bounds[1:])[np.argsort(line.rows)]
        names = [SERIES] if is_batch(data) else schema.id + schema.time
        labels = {name: table.texts(name).tolist() for name in names if name in table.columns}
        index = data.index if isinstance(data, pd.DataFrame) else None
        frame = pd.DataFrame(labels | dict(zip(schema.targets, outputs.T, strict=True)), index)
        if is_batch(data) and setting(self.bundle, "sequence_to_one", bool | None):
            return frame.groupby(SERIES).tail(1).reset_index(drop=True)
        return frame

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
        series = regressor.read(data, options)[1]
        if train is None:
            ridge = self._saved_ridge()
        else:
            train = regressor.read(train, options)[1]
            ridge = regressor.refit_baseline(train, self._valid_fraction())
        seen = find_seen(self.bundle, series, train)
        firsts = seen.first_to_score(series, 1)
        figures = regressor.score(self.runtime, ridge, series, firsts)
        return figures | seen.figures(series.with_target(firsts, series.line.bounds[1:]), 1)

    def stream(self) -> TableStream:
        return self._stream(None, self._read_options({}))

    def streams(self, count: int) -> TableStream:
        return self._stream(checked_count(count), self._read_options({}))

    def watcher(self, **reading: Unpack[ReadKeywords]) -> TableWatcher:
        options = self._read_options(reading)
        return TableWatcher(self._stream(None, options), options)

    def subject(self, data: Any, **reading: Unpack[ReadKeywords]) -> Subject:
        from elman.tasks.regress.probing import Regress

        return Regress(self.bundle, data, self._read_options(reading))

    def _stream(self, count: int | None, options: ReadOptions) -> TableStream:
        regressor = Regressor.of(self.bundle)
        schema, mean = regressor.schema, regressor.mean[len(regressor.schema.targets) :]
        encoder = RowEncoder(schema, options, schema.inputs, optional=schema.targets)
        scores = setting(self.bundle, "training.figures.targets", dict[str, _Scores])
        rmse = {name: own.rmse for name, own in scores.items()}
        return TableStream(self.runtime.engine, encoder, count, mean, rmse)

    def _facts(self) -> dict[str, Any]:
        schema = Regressor.of(self.bundle).schema
        return {"targets": schema.targets, "inputs": schema.features(schema.inputs)}
