"""A regression model, for the memory probes."""

from __future__ import annotations

from typing import Any

import numpy as np
import torch
from torch import Tensor

from elman.data.ragged import Ragged
from elman.runtime.model_file import Bundle
from elman.tasks.regress.regressor import Regressor
from elman.tasks.series.recorded import has_target
from elman.tasks.subject import Subject, WindowBatch


class Regress(Subject):
    loss_name = "scaled mean square error"
    output_name = "the prediction"

    def __init__(
        self,
        bundle: Bundle,
        data: Any,
        encoding: str,
        *,
        decimal: str | None = None,
        date_format: str | None = None,
    ) -> None:
        regressor = Regressor.of(bundle)
        series, columns = regressor.read(data, encoding, decimal, date_format)[1], regressor.columns
        super().__init__(bundle.stack, Ragged(series.inputs, series.line.lengths))
        self.columns = {name: [at] for at, name in enumerate(columns.features(columns.inputs))}
        self.actual = torch.tensor(series.actual)
        self.scale = torch.tensor(regressor.target_scale)
        self.scored = np.flatnonzero(has_target(series.actual))

    def outputs(self, y: Tensor) -> Tensor:
        return self.head(y) / self.scale

    def loss(self, y: Tensor, batch: WindowBatch) -> Tensor:
        actual = self.actual[batch.scored] / self.scale
        errors = self.outputs(batch.at_query(y)) - actual.nan_to_num()
        return (errors.square() * actual.isfinite()).sum(1) / actual.isfinite().sum(1)
