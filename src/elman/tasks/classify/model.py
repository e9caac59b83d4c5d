"""A trained classifier."""

from __future__ import annotations

import logging
from typing import TYPE_CHECKING, Any, Unpack

import numpy as np

from elman.data.features import Pieces, plain
from elman.data.options import ReadKeywords
from elman.data.table import list_columns
from elman.errors import ElmanError
from elman.options import check_whole
from elman.tasks.classify.describe import confusion_rows
from elman.tasks.classify.examples import Examples
from elman.tasks.classify.options import ClassifyOptions
from elman.tasks.classify.reading import Reader
from elman.tasks.classify.saved import SavedClassifier
from elman.tasks.model import Figures, Model, reads_data
from elman.training.splits import stratified_split

if TYPE_CHECKING:
    import pandas as pd

    from elman.tasks.subject import Subject
    from elman.training.job import Job

log = logging.getLogger("elman")
_MAX_CLASSES = 2000


class ClassifyModel(Model):
    """A classifier: one label for a whole text or series.

    model = elman.train("classify", "reviews.csv")
    model.predict(["Broke in a day."])
    """

    training_options = ClassifyOptions
    ranked_by = "accuracy", max

    @classmethod
    def prepare(cls, data: Any, options: ClassifyOptions, deadline: float) -> Job:
        examples = Reader(options).labelled(data)
        _check_classes(examples)
        if options.tokens and examples.channels:
            raise ElmanError("--tokens is for texts, but the data holds series.")
        if options.valid is not None:
            train, valid = examples, Reader(options, examples.columns).labelled(options.valid)
            valid.check_like(train.channels, "the validation data")
        else:
            sides = stratified_split(examples.numbered(), options.valid_fraction, options.seed)
            train, valid = map(examples.take, sides)

        from elman.tasks.classify.job import ClassifyJob

        return ClassifyJob(train, valid, options, deadline)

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

        saved, wanted = SavedClassifier.of(self.bundle), check_whole("n_best", n_best, 1, _MAX_CLASSES)
        examples = saved.read(data, options.encoding, options.decimal, options.date_format, labelled=False)
        scores = saved.log_probabilities(examples.inputs, self.runtime)
        best = np.argsort(-scores, kind="stable")[:, :wanted] if wanted else scores.argmax(1)[:, None]
        rows, ranks = np.indices(best.shape).reshape(2, -1)
        answers: dict[str, Any] = {"input": rows + 1, "rank": ranks + 1} if wanted else {}
        answers["label"] = [saved.classes[at] for at in best.ravel()]
        answers["probability"] = np.exp(scores[rows, best.ravel()])
        names = {
            f"{name}_id" if name in answers else name: [cells[row] for row in rows]
            for name, cells in examples.names.items()
        }
        index = None
        if isinstance(data, pd.DataFrame | pd.Series) and not names and len(data) == len(examples):
            index = data.index[rows] if wanted else data.index
        return pd.DataFrame(names | answers, index=index)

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
        examples = saved.read(data, options.encoding, options.decimal, options.date_format)
        if unseen := set(examples.labels) - set(saved.classes):
            log.warning(f"Labels unseen in training count as errors: {list_columns(sorted(unseen))}.")
        return saved.score(examples)

    def subject(self, data: Any, **reading: Unpack[ReadKeywords]) -> Subject:
        from elman.tasks.classify.probing import Classify

        options = self._read_options(reading)
        return Classify(
            self.bundle, data, options.encoding, decimal=options.decimal, date_format=options.date_format
        )

    @classmethod
    def detail_rows(cls, figures: Figures) -> list[Any]:
        return confusion_rows(figures)

    def _facts(self) -> dict[str, Any]:
        saved = SavedClassifier.of(self.bundle)
        parameters = saved.reader.parameter_count + saved.head.parameter_count
        parameters += 0 if saved.embedding is None else saved.embedding.size
        found = {
            "parameters": parameters,
            "input_size": saved.channels or "text",
            "output_size": len(saved.classes),
            "classes": saved.classes,
        }
        if isinstance(saved.encoder, Pieces):
            found["tokens"] = saved.encoder.tokens
        if columns := saved.columns:
            found |= {"inputs": columns.inputs} | ({"id": columns.id} if columns.id else {})
        return found


def _check_classes(examples: Examples) -> None:
    labels = set(examples.labels)
    if len(labels) > _MAX_CLASSES or len(labels) > max(20, 0.9 * len(examples)):
        raise ElmanError(
            f"There are {len(labels):,} different labels among {len(examples):,} examples, but a classifier takes "
            f"up to {_MAX_CLASSES:,} that come more than once. See --target; to predict a number, use regress."
        )
    spellings: dict[str, list[str]] = {}
    for label in sorted(labels):
        spellings.setdefault(plain(label).casefold(), []).append(label)
    if alike := [label for group in spellings.values() if len(group) > 1 for label in group]:
        log.warning(
            "These labels differ only in case, blanks or Unicode form, and stay separate classes: "
            f"{list_columns(alike)}."
        )
