"""A trained tagger of a table's rows."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, Unpack

from elman.data.options import ReadKeywords, ReadOptions
from elman.runtime.inputs import RowEncoder
from elman.runtime.watching import Watcher
from elman.tasks.model import Figures, Model, reads_data
from elman.tasks.regress.rows import RowsModel
from elman.tasks.tag.labeller import Labeller, LabelStream, LabelWatcher
from elman.tasks.tag.model import TagModel

if TYPE_CHECKING:
    import pandas as pd

    from elman.tasks.subject import Subject


class RowTagModel(RowsModel, TagModel):
    """A tagger of a table: a label at every row, from the other columns up to that row.

    model = elman.train("tag", "office.csv", target="occupied")
    model.predict("today.csv")
    """

    kind = Labeller
    format_predictions = Model.format_predictions

    @reads_data
    def predict(self, data: Any, **reading: Unpack[ReadKeywords]) -> pd.DataFrame:
        """Return a DataFrame with a row for each of the table's: the id, the time, the label and its probability.

            model.predict("today.csv")["occupied"]

        Args:
            data: A table with the input columns of training: a path, a DataFrame or an array.
            reading: How to read the data, such as `encoding` or `decimal`. Default: as in training.
        """
        found, (target,) = self._predict(data, self._read_options(reading)), self.regressor.schema.targets
        classes, columns = self.classes, found.names
        columns[target] = [classes[at] for at in found.outputs.argmax(1)]
        columns["probability" + "_" * ("probability" in columns)] = found.outputs.max(1)
        return found.frame(columns)

    @reads_data
    def predict_proba(self, data: Any, **reading: Unpack[ReadKeywords]) -> pd.DataFrame:
        """Return a DataFrame with a row for each of the table's, and a column for each of `classes`.

            model.predict_proba("today.csv")

        Args:
            data: As for `predict`.
            reading: How to read the data, such as `encoding` or `decimal`. Default: as in training.
        """
        found = self._predict(data, self._read_options(reading))
        return found.frame(dict(zip(self.classes, found.outputs.T, strict=True)))

    @reads_data
    def evaluate(self, data: Any, *, train: Any = None, **reading: Unpack[ReadKeywords]) -> Figures:
        """Score the model on a table that has the labels: accuracy, macro F1 and the confusion matrix.

            model.evaluate("test.csv", train="train.csv")["accuracy"]

        Args:
            data: A table with the columns of training.
            train: The training data, to fit the baselines on. A model fresh from `train` has them already.
            reading: How to read the data, such as `encoding` or `decimal`. Default: as in training.
        """
        return self._evaluate(data, train, self._read_options(reading))

    def watcher(self, **reading: Unpack[ReadKeywords]) -> Watcher:
        options = self._read_options(reading)
        return LabelWatcher(self._stream(None, options), options, self.classes)

    def subject(self, data: Any, **reading: Unpack[ReadKeywords]) -> Subject:
        from elman.tasks.tag.probing import RowTag

        series = self.regressor.read(data, self._read_options(reading))[1]
        return RowTag(self.bundle.network, self.regressor, series)

    @classmethod
    def detail_rows(cls, figures: Figures) -> list[Any]:
        from elman.tasks.classify.model import ClassifyModel

        return ClassifyModel.detail_rows(figures)

    def _stream(self, count: int | None, options: ReadOptions) -> LabelStream:
        labeller: Labeller = self.regressor
        schema = labeller.stream_schema
        encoder = RowEncoder(schema, options, schema.inputs, optional=schema.targets)
        stream = LabelStream(self.runtime.engine, encoder, count, labeller.mean[1:], {})
        stream.outputs = labeller.classes
        return stream

    def _facts(self) -> dict[str, Any]:
        facts = super()._facts()
        (target,) = facts.pop("targets")  # exports name their outputs by "targets", and these are the classes
        return {"target": target} | facts | {"classes": self.regressor.classes}
