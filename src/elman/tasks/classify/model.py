"""A trained classifier, and a model that gives a text a number."""

from __future__ import annotations

import json
import logging
from functools import cached_property
from typing import TYPE_CHECKING, Any, Unpack

import numpy as np

from elman.data.examples import Examples
from elman.data.features import SeriesFeatures, SoundFeatures, TextFeatures
from elman.data.frames import as_frame, is_pandas, matrix_frame
from elman.data.options import ReadKeywords
from elman.data.tables import frame_to_csv, list_columns
from elman.errors import ElmanError
from elman.options import check_whole
from elman.runtime import Runtime
from elman.runtime.network import Array
from elman.runtime.stream import Stream, checked_count
from elman.tasks.classify.baseline import Linear
from elman.tasks.classify.options import MAX_CLASSES, ClassifyOptions
from elman.tasks.classify.saved import SavedClassifier
from elman.tasks.classify.scores import THRESHOLD
from elman.tasks.classify.stream import RowStream, SampleEncoder, SeriesWatcher, TextStream, TextWatcher
from elman.tasks.model import Figures, Model, PathLike, reads_data
from elman.tasks.overlap import DataRecord, Seen, example_hashes, with_example_overlap

if TYPE_CHECKING:
    import pandas as pd

    from elman.runtime.watching import Watcher
    from elman.tasks.subject import Subject
    from elman.training.job import Job

log = logging.getLogger("elman")
_LARGEST_MATRIX = 20  # classes


class ExampleModel(Model):
    """What the models that give one answer for a whole text, series or clip share."""

    training_options = ClassifyOptions
    learned_arrays = ("embedding",)

    @cached_property
    def saved(self) -> SavedClassifier:
        """The file's parts, checked."""
        return SavedClassifier.of(self.bundle)

    @reads_data
    def embed(self, data: Any, **reading: Unpack[ReadKeywords]) -> Array:
        """Return a row for each input: the features that the last layer reads, for search or clustering.

            vectors = model.embed(["Works well.", "Broke in a week."])

        Args:
            data: As for `predict`.
            reading: How to read the data, such as `encoding` or `decimal`. Default: as in training.
        """
        return self._run(data, reading, self.saved.embedder)[1]

    def encode(self, text: str) -> Array:
        """Return [T, D], a vector for each word or character: what the network and its exports read.

            x = model.encode("Works well.")

        Args:
            text: One text.
        """
        if not (isinstance(text, str) and isinstance(self.saved.features, TextFeatures)):
            raise ElmanError(
                "encode() takes a string, and is for a model of texts. The others read raw rows."
            )
        return self.saved.rows(text)

    @reads_data
    def evaluate(self, data: Any, *, train: Any = None, **reading: Unpack[ReadKeywords]) -> Figures:
        """Score the model on labelled examples: accuracy, F1 and the confusion matrix, or a number's errors.

            model.evaluate("test.csv", train="train.csv")["accuracy"]

        Args:
            data: Labelled examples, in any form that training takes.
            train: The training data, to fit the baselines on. A model fresh from `train` has them already.
            reading: How to read the data, such as `encoding` or `decimal`. Default: as in training.
        """
        options, saved = self._read_options(reading), self.saved
        examples = saved.read(data, options)
        if examples.target != "number" and (unseen := examples.classes() - set(saved.classes)):
            log.warning(f"Labels unseen in training count as errors: {list_columns(sorted(unseen))}.")
        if train is None:
            baseline, seen = Linear.of(self.bundle, saved.features, len(saved.classes)), None
        else:
            baseline, seen = self._fit_baseline(saved.read(train, options))
        if baseline is None:
            self._note_missing_baselines()
        figures = saved.score(examples, baseline, self.runtime)
        return with_example_overlap(figures, self.bundle, example_hashes(examples.inputs), seen)

    def export(self, path: PathLike, *, prefix: str | None = None) -> str:
        features, summary = self.saved.features, super().export(path, prefix=prefix)
        if isinstance(features, TextFeatures):
            return f"{summary}; its input is a text's vectors, as model.encode(text) gives them"
        if isinstance(features, SoundFeatures):
            return f"{summary}; its input is mono sound at {features.rate:,} Hz, from -1 to 1"
        if features.offset.any():
            log.warning(
                f"float32 cannot hold this model's inputs exactly enough. Subtract {features.offset.tolist()} "
                "from each row before the export reads it."
            )
        return summary

    def subject(self, data: Any, **reading: Unpack[ReadKeywords]) -> Subject:
        from elman.tasks.classify.probing import Classify

        return Classify(self.saved, data, self._read_options(reading))

    def _run(self, data: Any, reading: Any, runtime: Runtime) -> tuple[Examples, Array]:
        examples = self.saved.read(data, self._read_options(reading), labelled=False)
        return examples, self.saved.run(examples.inputs, runtime)

    def _answers(self, data: Any, reading: Any) -> tuple[Examples, Array]:
        """An empty text's are NaN."""
        examples, outputs = self._run(data, reading, self.runtime)
        outputs[[isinstance(one, str) and not one.strip() for one in examples.inputs]] = np.nan
        return examples, outputs

    def _fit_baseline(self, examples: Examples) -> tuple[Linear, Seen]:
        hashes, saved = example_hashes(examples.inputs), self.saved
        train, valid = DataRecord.of(self.bundle).split(examples.numbered(), hashes)
        wanted = examples.wanted(saved.classes)
        known = train[wanted[train] >= 0] if examples.target == "class" else train
        if examples.target == "class" and len(set(wanted[known])) < 2:
            raise ElmanError("--train needs examples of two of the model's classes, to fit the baseline on.")
        baseline = Linear.fit(
            examples.take(known).inputs, wanted[known], saved.features, saved.recipe.balanced
        )
        return baseline, Seen.of(hashes[train], hashes[valid])

    def _facts(self) -> dict[str, Any]:
        saved = self.saved
        features, members = saved.features, saved.recipe.members
        found = {
            "parameters": saved.network.parameter_count
            + (0 if saved.embedding is None else saved.embedding.size),
            "input_size": features.channels or "text",
            "targets" if saved.recipe.target == "number" else "classes": saved.classes,
        } | ({"ensemble": members} if members > 1 else {})
        if not isinstance(features, SeriesFeatures):
            found |= (
                {"tokens": features.tokens}
                if isinstance(features, TextFeatures)
                else {"sample_rate": features.rate}
            )
        if schema := saved.schema:
            inputs = schema.features(schema.inputs)
            found |= {"inputs": inputs} | ({"id": schema.id} if schema.id else {})
        return found


class ClassifyModel(ExampleModel):
    """A classifier: one label, or several, for a whole text, series or clip of sound.

    model = elman.train("classify", "reviews.csv")
    model.predict(["Broke in a day."])
    """

    ranked_by = "accuracy", max

    @classmethod
    def prepare(cls, data: Any, options: ClassifyOptions, deadline: float) -> Job:
        from elman.tasks.classify.job import prepare

        return prepare(data, options, deadline)

    @property
    def classes(self) -> list[Any]:
        """The labels, in the type that training was given and in the order of the probabilities."""
        return list(self.saved.labels)

    @reads_data
    def predict(
        self, data: Any, *, n_best: int | None = None, **reading: Unpack[ReadKeywords]
    ) -> pd.DataFrame:
        """Return a DataFrame with each input's label and probability, after its id or file if it has one.

            model.predict("new.csv", n_best=3)

        Where an example may have several labels, both are lists, of those with a probability of 0.5 or more.

        Args:
            data: A file or folder like that of training, a DataFrame, or a list of texts, series or clips.
            n_best: Give each input a row for each of its `n_best` likeliest labels, ranked from 1.
            reading: How to read the data, such as `encoding` or `decimal`. Default: as in training.
        """
        wanted, classes = check_whole("n_best", n_best, 1, MAX_CLASSES), self.classes
        examples, shares = self._answers(data, reading)
        if self.saved.recipe.target == "labels" and not wanted:
            found = [np.flatnonzero(row >= THRESHOLD) for row in shares]
            sets = [[classes[at] for at in own] for own in found]
            chosen = [row[own].tolist() for row, own in zip(shares, found, strict=True)]
            return _frame(data, examples, {"label": _objects(sets), "probability": _objects(chosen)})
        best = np.argsort(-shares, kind="stable")[:, :wanted] if wanted else shares.argmax(1)[:, None]
        rows, ranks = np.indices(best.shape).reshape(2, -1)
        chosen, none = shares[rows, best.ravel()], "" if isinstance(classes[0], str) else None
        best_labels = [
            classes[at] if share == share else none for at, share in zip(best.flat, chosen, strict=True)
        ]
        results: dict[str, Any] = {"input": rows + 1, "rank": ranks + 1} if wanted else {}
        results |= {
            "label": _objects(best_labels) if None in best_labels else best_labels,
            "probability": chosen,
        }
        return _frame(data, examples, results, rows if wanted else None)

    @reads_data
    def predict_proba(self, data: Any, **reading: Unpack[ReadKeywords]) -> pd.DataFrame:
        """Return a DataFrame with a row for each input, as `predict` has, and a column for each of `classes`.

            model.predict_proba(["Broke in a day."])

        Args:
            data: As for `predict`.
            reading: How to read the data, such as `encoding` or `decimal`. Default: as in training.
        """
        examples, shares = self._answers(data, reading)
        return matrix_frame(shares, self.saved.labels, _index(data, examples))

    @property
    def predicts_several_files(self) -> bool:  # type: ignore[override]
        return isinstance(self.saved.features, SoundFeatures)

    def stream(self) -> Stream:
        return self._stream(None)

    def streams(self, count: int) -> Stream:
        return self._stream(checked_count(count))

    def watcher(self, **reading: Unpack[ReadKeywords]) -> Watcher:
        options = self._read_options(reading)
        if isinstance(stream := self._stream(None), TextStream):
            return TextWatcher(stream, self.saved)
        return SeriesWatcher(RowStream(self.runtime.engine, self.saved, options, None), options, self.saved)

    def format_predictions(self, data: Any, **options: Any) -> str:
        frame = self.predict(data, **options)
        if self.saved.recipe.target == "labels" and not options.get("n_best"):
            lists = {
                "label": frame["label"],
                "probability": (np.round(one, 6).tolist() for one in frame["probability"]),
            }
            cells = {
                name: [json.dumps(one, ensure_ascii=False) for one in own] for name, own in lists.items()
            }
            frame = as_frame({name: cells.get(name, frame[name]) for name in frame})
        return frame_to_csv(frame)

    @classmethod
    def detail_rows(cls, figures: Figures) -> list[Any]:
        return _confusion_rows(figures)

    def _stream(self, count: int | None) -> Stream:
        saved = self.saved
        if not saved.network.causal:
            raise ElmanError(
                "This classifier reads both ways, so it cannot stream. It can predict and evaluate. "
                "To stream, train one with --causal."
            )
        if isinstance(saved.features, TextFeatures):
            return TextStream(self.runtime.engine, saved.vectors, count)
        if isinstance(saved.features, SoundFeatures):
            return Stream(self.runtime.engine, SampleEncoder(saved.network), count)
        return RowStream(self.runtime.engine, saved, self._read_options({}), count)


class TextRegressModel(ExampleModel):
    """A model that gives a whole text a number.

    model = elman.train("regress", "reviews.csv", target="stars")
    model.predict(["Broke in a day."])["stars"]
    """

    ranked_by = "scaled_mse", min

    @reads_data
    def predict(self, data: Any, **reading: Unpack[ReadKeywords]) -> pd.DataFrame:
        """Return a DataFrame with each text's number, under the target's name and after any id.

            model.predict("new.csv")

        Args:
            data: A file like that of training, a DataFrame, or a list of texts.
            reading: How to read the data, such as `encoding` or `decimal`. Default: as in training.
        """
        examples, outputs = self._answers(data, reading)
        return _frame(data, examples, dict(zip(self.saved.classes, outputs.T, strict=True)))


def _frame(data: Any, examples: Examples, results: dict[str, Any], rows: np.ndarray | None = None) -> Any:
    """The results after their inputs' names. `rows` gives each result's input, unless there is one for each."""
    names = {
        f"{name}_id" if name in results else name: cells if rows is None else [cells[row] for row in rows]
        for name, cells in examples.names.items()
    }
    index = _index(data, examples)
    return as_frame(names | results, index if index is None or rows is None else index[rows])


def _index(data: Any, examples: Examples) -> Any:
    return data.index if is_pandas(data) and not examples.names and len(data) == len(examples) else None


def _objects(values: list[Any]) -> np.ndarray:
    return np.fromiter(values, object, len(values))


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
