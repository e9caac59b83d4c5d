"""Trains a tagger of a table's rows, as regression trains a model of their numbers."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor

from elman.data.labels import given_column, label_type
from elman.data.tables import Roles, Rows, list_columns, read_series
from elman.errors import ElmanError
from elman.models.rows import probabilities
from elman.runtime.model_file import Bundle
from elman.tasks.regress.arrays import from_arrays
from elman.tasks.regress.job import RegressJob
from elman.tasks.regress.regressor import Data
from elman.tasks.tag.labeller import Labeller
from elman.tasks.tag.options import TagOptions
from elman.tasks.tag.scores import class_weights


def rows_job(data: Any, options: TagOptions, deadline: float) -> RowTagJob:
    if options.resample:
        raise ElmanError(
            "--resample joins a period's numbers, and cannot join its labels. Resample the table first."
        )
    roles = Roles.of(options)
    if arrays := from_arrays(data, labels=True):
        data, roles = arrays.frame, arrays.roles(roles)
    if len(roles.target) != 1:
        raise ElmanError(
            "To give a table a label at every row, name the one column of labels with --target. "
            "A table of words needs the columns sentence, word and tag."
        )
    series = read_series(data, options.reading, roles, one_target=True)
    job = RowTagJob(series, options, deadline)
    job.label_type = label_type(given_column(data, series.schema.targets[0]) or [])
    return job


class RowTagJob(RegressJob):
    kind = Labeller
    regressor: Labeller
    options: TagOptions
    label_type = "str"

    def bundle(self) -> Bundle:
        bundle = super().bundle()
        return replace(bundle, settings=bundle.settings | {"label_type": self.label_type})

    def describe(self) -> list[str]:
        lines, classes = super().describe(), self.regressor.classes
        if not self.fold_name:
            lines.insert(len(self.table_lines), f"  classes  {list_columns(classes, 8)}")
        return lines

    @cached_property
    def _weights(self) -> np.ndarray:
        labels = self.split.train.actual[self.split.places, 0]
        return class_weights(labels, len(self.regressor.classes), self.options.class_weight)

    def _answer(self) -> Callable[[list[Tensor]], Tensor]:
        return probabilities

    def _wanted(self, data: Data, places: Rows) -> tuple[np.ndarray, np.ndarray]:
        known = data.actual[places] < len(self.regressor.classes)
        wanted = np.where(known, data.actual[places], 0).astype(np.int64)
        return wanted, self._weights[wanted] * known

    def _errors(self, outputs: list[Tensor], wanted: np.ndarray) -> Tensor:
        right = torch.stack([y.log_softmax(-1).gather(-1, self._tensor(wanted)) for y in outputs])
        return np.log(len(outputs)) - right.logsumexp(0)

    def _noise(self, loss: Tensor, shares: Tensor) -> Tensor:
        return shares.sum()

    def _independent_rows(self, actual: np.ndarray) -> float:
        return 1 + int(np.count_nonzero(np.diff(actual[:, 0])))
