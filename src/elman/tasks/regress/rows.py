"""What the models of every row share, whether they give numbers or labels."""

from __future__ import annotations

from collections.abc import Callable
from functools import cached_property
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple

import numpy as np

from elman.data.frames import as_frame, is_pandas
from elman.data.labels import as_given
from elman.data.options import ReadOptions
from elman.data.tables import Rows
from elman.runtime.model_file import setting
from elman.runtime.stream import TableStream, checked_count
from elman.tasks.model import Figures
from elman.tasks.regress.arrays import SERIES, is_batch
from elman.tasks.regress.regressor import Data, Regressor
from elman.tasks.series.model import TableModel
from elman.tasks.series.seen_rows import find_seen

if TYPE_CHECKING:
    import pandas as pd


class Predictions(NamedTuple):
    outputs: np.ndarray  # [rows, outputs] in the table's order
    names: dict[str, Any]  # the id and time of each
    index: Any  # the DataFrame's, if the data was one

    def frame(self, columns: dict[Any, Any]) -> pd.DataFrame:
        return as_frame(columns, self.index)


Draw = Callable[[Data, np.ndarray, Rows], None]  # given the outputs by place, and each series' first to show


class RowsModel(TableModel):
    kind: ClassVar[type[Regressor]] = Regressor

    def stream(self) -> TableStream:
        return self._stream(None, self._read_options({}))

    def streams(self, count: int) -> TableStream:
        return self._stream(checked_count(count), self._read_options({}))

    @cached_property
    def regressor(self) -> Any:
        return self.kind.of(self.bundle)

    def _predict(self, data: Any, options: ReadOptions, draw: Draw | None = None) -> Predictions:
        regressor: Regressor = self.regressor
        table, series = regressor.read(data, options, scored=None if draw else False)
        line, schema = series.line, regressor.schema
        outputs = regressor.run(self.runtime, series, line.starts)
        if draw:
            draw(series, outputs, line.starts)
        if is_batch(data):
            one_each = setting(self.bundle, "sequence_to_one", bool | None)
            places = line.bounds[1:] - 1 if one_each else np.arange(len(outputs))
            return Predictions(outputs[places], {SERIES: line.series_of(places)}, None)
        shown = (name for name in schema.id + schema.time if name in table.columns)
        names = {name: as_given(table.texts(name).tolist(), data, table, name) for name in shown}
        index = data.index if is_pandas(data) and len(data) == len(table) else None
        return Predictions(outputs[np.argsort(line.rows)], names, index)

    def _evaluate(self, data: Any, train: Any, options: ReadOptions, draw: Draw | None = None) -> Figures:
        regressor: Regressor = self.regressor
        series = regressor.read(data, options)[1]
        if train is not None:
            train = regressor.read(train, options)[1]
            baselines = regressor.refit_baselines(train, self._valid_fraction())
        elif not (baselines := regressor.kept_baselines(self.bundle)):
            self._note_missing_baselines()
        seen = find_seen(self.bundle, regressor.recognisable(series), train and regressor.recognisable(train))
        firsts = seen.first_to_score(series, 1)
        places = series.with_target(firsts, series.line.bounds[1:])
        outputs = regressor.run(self.runtime, series, firsts)
        figures = regressor.score(outputs, baselines, series, places) | seen.figures(places, 1)
        if draw:
            draw(series, outputs, firsts)
        return figures

    def _stream(self, count: int | None, options: ReadOptions) -> TableStream:
        raise NotImplementedError

    def _facts(self) -> dict[str, Any]:
        schema = self.regressor.schema
        facts = {"targets": schema.targets, "inputs": schema.features(schema.inputs)}
        members = setting(self.bundle, "training.ensemble", int | None) or 1
        return facts | ({"ensemble": members} if members > 1 else {})
