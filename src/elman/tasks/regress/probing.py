"""A regression model, for the memory probes."""

from __future__ import annotations

from typing import Any

from elman.data.options import ReadOptions
from elman.data.ragged import Ragged
from elman.runtime.model_file import Bundle
from elman.tasks.regress.regressor import Regressor
from elman.tasks.subject import Subject


class Regress(Subject):
    loss_name = "scaled mean square error"
    output_name = "the prediction"

    def __init__(self, bundle: Bundle, data: Any, options: ReadOptions) -> None:
        regressor = Regressor.of(bundle)
        series, schema = regressor.read(data, options)[1], regressor.schema
        super().__init__(bundle.network, Ragged(series.inputs, series.line.lengths))
        self.columns = {name: [at] for at, name in enumerate(schema.features(schema.inputs))}
        self.use_targets(series.actual, regressor.target_scale)
