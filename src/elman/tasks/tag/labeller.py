"""A label at every row, without torch. It is regression's machinery, with a class's number as the target."""

from __future__ import annotations

import logging
import math
import unicodedata
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np

from elman.data.labels import typed_labels
from elman.data.options import ReadOptions
from elman.data.tables import MISSING, Rows, Schema, SeriesTable, Table, Timeline, list_columns, thinned
from elman.data.tables.schema import canonical
from elman.data.tables.table import factorize
from elman.errors import ElmanError
from elman.runtime.model_file import Bundle, expect, setting
from elman.runtime.stream import TableStream
from elman.runtime.watching import Answer, Outcome, Row, TableWatcher
from elman.tasks.regress.baselines import Baselines, Estimators, fit_boosting, present
from elman.tasks.regress.regressor import Data, Regressor, early_rows
from elman.tasks.series.preprocessing import Preprocessor, count_marked, has_target
from elman.tasks.tag.scores import score_labels

log = logging.getLogger("elman")
MAX_CLASSES = 1_000
_MAX_FRACTIONS = 20  # a column with more different numbers that are not whole is a measurement
_UNLABELLED = MISSING & {"", "na", "n/a", "#n/a", "<na>", "nan", "null", "?"}  # "none" may well be a class


@dataclass(frozen=True, eq=False)
class Labeller(Regressor):
    task = "tag"
    classes: list[str] = field(default_factory=list)

    @classmethod
    def targets_of(cls, series: SeriesTable) -> np.ndarray:
        table, schema, line = series
        classes = _find_classes(table, schema.targets[0])
        plain = [unicodedata.normalize("NFKC", label).casefold().rstrip(".") for label in classes]
        if alike := [label for label, key in zip(classes, plain, strict=True) if plain.count(key) > 1]:
            log.warning(f"The labels {list_columns(alike, 8)} look alike, but are kept as different classes.")
        return line.arrange(_numbered(table, schema, classes)[0])

    @classmethod
    def learn(cls, series: SeriesTable, actual: np.ndarray, places: Rows) -> Self:
        table, schema, line = series
        inputs = Preprocessor.fit(table, replace(schema, targets=[]), line, actual[:, :0], places)
        # Trials often follow one script, whose timing a model must not learn unless the age is among its inputs.
        aged = not {*schema.time}.isdisjoint(schema.inputs)
        return cls(
            replace(inputs.schema, targets=schema.targets),
            inputs.frequency,
            np.append(0, inputs.mean),
            np.append(1, inputs.scale),
            np.zeros(1, bool),
            early_rows(line, actual) if aged else 0,
            _find_classes(table, schema.targets[0]),
        )

    @classmethod
    def training_stops(cls, line: Timeline, actual: np.ndarray, fraction: float, whole_series: bool) -> Rows:
        """Tables are often sorted by label. So series are taken from all over, and each class keeps half its rows."""
        usual = super().training_stops(line, actual, fraction, whole_series)
        stops, ends = usual.copy(), line.bounds[1:]
        if whole_series:
            usable, count = np.flatnonzero(count_marked(line, has_target(actual))), int((usual < ends).sum())
            held_out = usable[np.arange(1, count + 1) * len(usable) // count - 1]
            stops[:], stops[held_out] = ends, line.starts[held_out]
        labelled = np.flatnonzero(has_target(actual))
        labels, series = actual[labelled, 0].astype(np.int64), line.series_of(labelled)
        counts = np.bincount(labels)
        for label in np.flatnonzero(2 * np.bincount(labels, labelled < stops[series]) < counts):
            held = labelled[(labels == label) & (labelled >= stops[series])]
            wider, back = stops.copy(), held[: max(0, len(held) - counts[label] // 2)]
            own = line.series_of(back)
            np.maximum.at(wider, own, ends[own] if whole_series else back + 1)
            if (labelled >= wider[series]).any():
                stops = wider
        return stops

    @property
    def outputs(self) -> list[str]:
        return self.classes

    @property
    def stream_schema(self) -> Schema:
        return _with_classes(self.schema, self.classes)

    def settings(self) -> dict[str, Any]:
        return super().settings() | {"tags": self.classes}

    def recognisable(self, data: Data) -> Data:
        """Labels coincide too often to tell rows apart without the inputs, and are too few to hide in a fingerprint."""
        with_inputs = data.actual + data.inputs.sum(1, np.float64, keepdims=True)
        return data._replace(actual=with_inputs, target_scale=np.full(1, np.inf))

    def score(self, outputs: np.ndarray, baselines: Baselines, data: Data, places: Rows) -> dict[str, Any]:
        if not len(places):
            raise ElmanError("There is nothing to score: the labels are empty in all the rows that count.")
        wanted = data.actual[places, 0].astype(np.int64)
        guesses = {name: baseline(data, places)[:, 0] for name, baseline in baselines.items()}
        guesses["majority class"] = np.full(len(wanted), np.bincount(wanted).argmax())
        scored = [{"name": name, **score_labels(wanted, one)} for name, one in guesses.items()]
        best, *others = sorted(scored, key=lambda scores: -scores["accuracy"])
        given = outputs[places].argmax(1)
        classes = self.classes + ["(unseen)"] * bool(wanted.max() == len(self.classes))
        confusion = np.bincount(wanted * len(classes) + given, minlength=len(classes) ** 2)
        return score_labels(wanted, given) | {
            "count": len(places),
            "unit": "rows",
            "classes": classes,
            "confusion": confusion.reshape(len(classes), -1).tolist(),
            "baseline": best,
            "other_baselines": others,
        }

    def fit_baselines(self, train: Data, places: Rows, valid: Data, held_out: Rows, most: int) -> Baselines:
        from sklearn.linear_model import LogisticRegression

        places = places[train.actual[places, 0] < len(self.classes)]
        some = thinned(places, most * 10 // max(10, len(self.classes)))
        if len(np.unique(train.actual[some])) < 2:
            return {}
        logistic = Estimators.fit(self, present, LogisticRegression(), train, [some])
        return {"logistic regression": logistic, **fit_boosting(self, train, places, most, len(self.classes))}

    @classmethod
    def _saved_fields(cls, bundle: Bundle) -> dict[str, Any]:
        classes = setting(bundle, "tags", list[str])
        expect(bundle, 2 <= len(set(classes)) == len(classes) <= MAX_CLASSES, "its classes do not differ")
        expect(bundle, len(setting(bundle, "columns", Schema).targets) == 1, "it needs one column of labels")
        return {"classes": classes}

    def _targets(self, table: Table) -> np.ndarray:
        numbers, unseen = _numbered(table, self.schema, self.classes)
        if unseen:
            log.warning(f"Labels unseen in training count as errors: {list_columns(unseen)}.")
        return numbers


def _labels(table: Table, name: str) -> tuple[Rows, list[str]]:
    """Each row's place among the different cells, and those. One that stands for no label is empty."""
    rows, cells = factorize(table.texts(name))
    codes, labels = table.options.missing, [cell.strip() for cell in cells]
    return rows, [
        "" if (one.casefold() in _UNLABELLED if codes is None else one in codes) else one for one in labels
    ]


def _find_classes(table: Table, name: str) -> list[str]:
    """In order, by value if they are numbers. 1 and 1.0 are one class."""
    spellings = {canonical(label): label for label in sorted(_labels(table, name)[1], reverse=True) if label}
    classes = sorted(spellings.values())
    values = [one for one in typed_labels(classes, "float") if isinstance(one, float)]
    if len(classes) > MAX_CLASSES or sum(value % 1 > 0 for value in values) > _MAX_FRACTIONS:
        raise ElmanError(
            f"The column {name!r:.80} has {len(classes):,} different values, too many for labels. To predict a "
            "number, use `elman train regress`."
        )
    if len(classes) < 2:
        raise ElmanError(
            f"Training needs two different labels, but the column {name!r:.80} has {list_columns(classes) or 'none'}. "
            "An empty cell is a row whose label is not known, so give ordinary rows a label too."
        )
    return [label for _, label in sorted(zip(values, classes, strict=True))] if values else classes


def _with_classes(schema: Schema, classes: list[str]) -> Schema:
    return replace(schema, categories=schema.categories | {schema.targets[0]: classes})


def _numbered(table: Table, schema: Schema, classes: list[str]) -> tuple[np.ndarray, list[str]]:
    """[rows, 1] each row's class, NaN without a label, or one past the last for an unseen one; and those."""
    name, schema = schema.targets[0], _with_classes(schema, classes)
    rows, labels = _labels(table, name)
    numbers = np.array([schema.category(name, label) for label in labels], np.float64)
    unseen = sorted({labels[at] for at in np.flatnonzero(numbers < 0)})
    return np.where(numbers < 0, len(classes), numbers)[rows, None], unseen


class LabelStream(TableStream):
    """A stream of a table's rows, which gives the probability of each class in `outputs` at each."""

    @property
    def surprise(self) -> Any:
        """Minus the log of the probability of the last row's label, or None if it had none. A batch has a list."""
        # The row's label is 1 or 0 for each class, less its probability.
        missed = self._errors.max(1).tolist()
        known = (self._errors.sum(1) > -0.5).tolist()
        values = [
            -math.log(max(1 - one, 1e-15)) if ok else None for one, ok in zip(missed, known, strict=True)
        ]
        return values if self._axes else values[0]

    def _error_count(self) -> int:
        return self._network.output_size


class LabelWatcher(TableWatcher):
    def __init__(self, stream: LabelStream, options: ReadOptions, classes: list[Any]) -> None:
        super().__init__(stream, options)
        self.classes = classes

    def _as_answer(self, row: Row, outcome: Outcome) -> Answer:
        assert outcome.output is not None
        answer, best = super()._as_answer(row, outcome), int(outcome.output.argmax())
        return answer | {"label": self.classes[best], "probability": [*answer["output"].values()][best]}
