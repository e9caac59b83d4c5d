"""The classify task: one label for a whole text or series.

DATA is a table of texts or series with their labels, a folder with a file or a folder for each class, or a .ts file.
"""

from __future__ import annotations

import logging
from typing import Any

import numpy as np

from elman.data.features import Pieces, plain
from elman.data.table import list_columns
from elman.data.table_writer import as_csv
from elman.errors import ElmanError
from elman.options import check_whole
from elman.runtime import Runtime
from elman.runtime.model_file import Bundle
from elman.tasks.classify.describe import confusion_rows
from elman.tasks.classify.examples import Examples
from elman.tasks.classify.options import ClassifyOptions
from elman.tasks.classify.reading import Reader
from elman.tasks.classify.saved import SavedClassifier
from elman.training.job import Job
from elman.training.splits import stratified_split

log = logging.getLogger("elman")
OPTIONS = ClassifyOptions
RANKED_BY = "accuracy", max
details = confusion_rows
_MAX_CLASSES = 2000


def prepare(data: Any, options: ClassifyOptions, deadline: float) -> Job:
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


def evaluate(
    bundle: Bundle, data: Any, encoding: str, *, decimal: str | None = None, date_format: str | None = None
) -> dict[str, Any]:
    saved = SavedClassifier.of(bundle)
    examples = saved.read(data, encoding, decimal, date_format)
    if unseen := set(examples.labels) - set(saved.classes):
        log.warning(f"Labels unseen in training count as errors: {list_columns(sorted(unseen))}.")
    return saved.score(examples)


def predict(
    bundle: Bundle,
    runtime: Runtime,
    data: Any,
    encoding: str,
    *,
    decimal: str | None = None,
    date_format: str | None = None,
    n_best: int | None = None,
) -> Any:
    """A DataFrame with each input's label and probability, after its id or file if it has one.

    With `n_best`, an input has a row for each of its likeliest labels, with its number and their rank from 1.
    """
    import pandas as pd

    saved, wanted = SavedClassifier.of(bundle), check_whole("n_best", n_best, 1, _MAX_CLASSES)
    examples = saved.read(data, encoding, decimal, date_format, labelled=False)
    scores = saved.log_probabilities(examples.inputs, runtime)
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


predict_text = as_csv(predict)


def facts(bundle: Bundle) -> dict[str, Any]:
    saved = SavedClassifier.of(bundle)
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
