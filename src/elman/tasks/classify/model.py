"""A trained classifier."""

from __future__ import annotations

import logging
from typing import TYPE_CHECKING, Any, Unpack

import numpy as np

from elman.data.examples import Examples
from elman.data.features import TextFeatures
from elman.data.options import ReadKeywords
from elman.data.tables import list_columns
from elman.errors import ElmanError
from elman.options import check_whole
from elman.tasks.classify.baseline import Logistic
from elman.tasks.classify.options import MAX_CLASSES, ClassifyOptions
from elman.tasks.classify.saved import SavedClassifier
from elman.tasks.model import Figures, Model, reads_data
from elman.tasks.overlap import DataRecord, Seen, example_hashes, with_example_overlap

if TYPE_CHECKING:
    import pandas as pd

    from elman.tasks.subject import Subject
    from elman.training.job import Job

log = logging.getLogger("elman")
_LARGEST_MATRIX = 20  # classes


class ClassifyModel(Model):
    """A classifier: one label for a whole text or series.

    model = elman.train("classify", "reviews.csv")
    model.predict(["Broke in a day."])
    """

    training_options = ClassifyOptions
    ranked_by = "accuracy", max

    @classmethod
    def prepare(cls, data: Any, options: ClassifyOptions, deadline: float) -> Job:
        from elman.tasks.classify.job import ClassifyJob, read_split

        return ClassifyJob(*read_split(data, options), options, deadline)

    @reads_data
    def predict(
        self, data: Any, *, n_best: int | None = None, **reading: Unpack[ReadKeywords]
    ) -> pd.DataFrame:
        """Return a DataFrame with each input's label and probability, after its id or file if it has one.

            model.predict("new.csv", n_best=3)

        Args:
            data: A file or folder like that of training, a DataFrame, or a list of texts or series.
            n_best: Give each input a row for each of its `n_best` likeliest labels, ranked from 1.
            reading: How to read the data, such as `encoding` or `decimal`. Default: as in training.
        """
        options = self._read_options(reading)
        import pandas as pd

        saved, wanted = SavedClassifier.of(self.bundle), check_whole("n_best", n_best, 1, MAX_CLASSES)
        examples = saved.read(data, options, labelled=False)
        scores = saved.log_probabilities(examples.inputs, self.runtime)
        best = np.argsort(-scores, kind="stable")[:, :wanted] if wanted else scores.argmax(1)[:, None]
        rows, ranks = np.indices(best.shape).reshape(2, -1)
        results: dict[str, Any] = {"input": rows + 1, "rank": ranks + 1} if wanted else {}
        blank = np.array([isinstance(one, str) and not one.strip() for one in examples.inputs])[rows]
        results["label"] = np.where(blank, "", np.array(saved.classes, object)[best.ravel()]).tolist()
        results["probability"] = np.where(blank, np.nan, np.exp(scores[rows, best.ravel()]))
        names = {
            f"{name}_id" if name in results else name: [cells[row] for row in rows]
            for name, cells in examples.names.items()
        }
        index = None
        if isinstance(data, pd.DataFrame | pd.Series) and not names and len(data) == len(examples):
            index = data.index[rows] if wanted else data.index
        return pd.DataFrame(names | results, index=index)

    @reads_data
    def evaluate(self, data: Any, *, train: Any = None, **reading: Unpack[ReadKeywords]) -> Figures:
        """Score the model on labelled examples: accuracy, macro F1 and the confusion matrix.

            model.evaluate("test.csv", train="train.csv")["accuracy"]

        Args:
            data: Labelled examples, in any form that training takes.
            train: The training data, to fit the baselines on. A model fresh from `train` has them already.
            reading: How to read the data, such as `encoding` or `decimal`. Default: as in training.
        """
        options = self._read_options(reading)
        saved = SavedClassifier.of(self.bundle)
        examples = saved.read(data, options)
        if unseen := set(examples.labels) - set(saved.classes):
            log.warning(f"Labels unseen in training count as errors: {list_columns(sorted(unseen))}.")
        if train is None:
            baseline, seen = Logistic.of(self.bundle, saved.features, len(saved.classes)), None
        else:
            given = saved.read(train, options)
            baseline, seen = self._fit_baseline(saved, given)
        if baseline is None:
            self._note_missing_baselines()
        figures = saved.score(examples, baseline)
        return with_example_overlap(figures, self.bundle, example_hashes(examples.inputs), seen)

    def subject(self, data: Any, **reading: Unpack[ReadKeywords]) -> Subject:
        from elman.tasks.classify.probing import Classify

        options = self._read_options(reading)
        return Classify(self.bundle, data, options)

    @classmethod
    def detail_rows(cls, figures: Figures) -> list[Any]:
        return _confusion_rows(figures)

    def _fit_baseline(self, saved: SavedClassifier, examples: Examples) -> tuple[Logistic, Seen]:
        hashes = example_hashes(examples.inputs)
        train, valid = DataRecord.of(self.bundle).split(examples.numbered(), hashes)
        numbers = {label: number for number, label in enumerate(saved.classes)}
        known = examples.take(row for row in train if examples.labels[row] in numbers)
        if len(set(known.labels)) < 2:
            raise ElmanError("--train needs examples of two of the model's classes, to fit the baseline on.")
        labels = np.array([numbers[label] for label in known.labels])
        return Logistic.fit(known.inputs, labels, saved.features), Seen.of(hashes[train], hashes[valid])

    def _facts(self) -> dict[str, Any]:
        saved = SavedClassifier.of(self.bundle)
        parameters = saved.backbone.parameter_count + saved.head.parameter_count
        parameters += 0 if saved.embedding is None else saved.embedding.size
        found = {
            "parameters": parameters,
            "input_size": saved.channels or "text",
            "output_size": len(saved.classes),
            "classes": saved.classes,
        }
        if isinstance(saved.features, TextFeatures):
            found["tokens"] = saved.features.tokens
        if schema := saved.schema:
            found |= {"inputs": schema.inputs} | ({"id": schema.id} if schema.id else {})
        return found


def _confusion_rows(figures: Figures) -> list[list[str]]:
    """The matrix or, where that is too wide to read, the commonest mistakes."""
    if "confusion" not in figures:
        return []
    # A label can hold line ends and escape codes, which must not reach the terminal.
    names = [(name if name.isprintable() else repr(name))[:30] for name in figures["classes"]]
    matrix = np.array(figures["confusion"])
    if len(names) > _LARGEST_MATRIX:
        np.fill_diagonal(matrix, 0)
        worst = [divmod(int(at), len(names)) for at in np.argsort(-matrix, None, "stable")[:10]]
        rows = [[names[true], names[given], str(matrix[true, given])] for true, given in worst]
        return [["true class", "taken for", "times"], *(row for row in rows if row[2] != "0")]
    heads = names
    if sum(map(len, names)) + 2 * len(names) > 80:
        heads = [str(number) for number in range(1, len(names) + 1)]
        names = [f"{head} {name}" for head, name in zip(heads, names, strict=True)]
    rows = [[name, *map(str, row)] for name, row in zip(names, matrix, strict=True)]
    return [["true \\ predicted", *heads], *rows]
