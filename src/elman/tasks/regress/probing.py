"""A model of every row or sample, for the memory probes."""

from __future__ import annotations

import numpy as np

from elman.data.ragged import Ragged
from elman.runtime.network import Network
from elman.tasks.regress.regressor import Data, Regressor
from elman.tasks.regress.sounds import Pair
from elman.tasks.subject import Subject


class Regress(Subject):
    loss_name = "scaled mean square error"
    output_name = "the prediction"

    def __init__(self, network: Network, regressor: Regressor, series: Data) -> None:
        super().__init__(network, Ragged(series.inputs, series.line.lengths))
        self.columns = {
            name: [at] for at, name in enumerate(regressor.schema.features(regressor.schema.inputs))
        }
        self.use_targets(series.actual, regressor.target_scale)


class Effect(Subject):
    loss_name = "error-to-signal ratio"

    def __init__(self, network: Network, pair: Pair) -> None:
        super().__init__(network, Ragged(pair.inputs, np.array([len(pair.inputs)])))
        self.unit, self.columns = "sample", {f"channel {at + 1}": [at] for at in range(network.input_size)}
        self.use_targets(pair.targets, np.sqrt(np.square(pair.targets).mean()))
