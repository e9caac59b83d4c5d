"""A regression model, for the memory probes."""

from __future__ import annotations

from typing import Any

import numpy as np
import torch
from torch import Tensor

from elman.data.options import ReadOptions
from elman.data.ragged import Ragged
from elman.runtime.model_file import Bundle
from elman.tasks.regress.regressor import Regressor
from elman.tasks.series.preprocessing import has_target
from elman.tasks.subject import Subject, WindowBatch


class Regress(Subject):
    loss_name = "scaled mean square error"
    output_name = "the prediction"

    def __init__(self, bundle: Bundle, data: Any, options: ReadOptions) -> None:
        regressor = Regressor.of(bundle)
        series, schema = regressor.read(data, options)[1], regressor.schema
        super().__init__(bundle.stack, Ragged(series.inputs, series.line.lengths))
        self.columns = {name: [at] for at, name in enumerate(schema.features(schema.inputs))}
        self.actual = torch.tensor(series.actual)
        self.scale = torch.tensor(regressor.target_scale)
        self.scored = np.flatnonzero(has_target(series.actual))

    def outputs(self, y: Tensor) -> Tensor:
        return self.head(y) / self.scale

    def loss(self, y: Tensor, batch: WindowBatch) -> Tensor:
        actual = self.actual[batch.scored] / self.scale
        errors = self.outputs(batch.at_query(y)) - actual.nan_to_num()
        return (errors.square() * actual.isfinite()).sum(1) / actual.isfinite().sum(1)
