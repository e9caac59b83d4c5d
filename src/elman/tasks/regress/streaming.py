"""The targets at each row, as it arrives."""

from __future__ import annotations

from typing import Any

import numpy as np

from elman.data.series import filled
from elman.runtime import Runtime
from elman.runtime.model_file import Bundle
from elman.tasks.regress.regressor import Regressor, typical_errors
from elman.tasks.series.row_encoder import by_name
from elman.tasks.series.stream import State, TableStream


class RegressStream(TableStream):
    """A row that is a mapping may hold the targets too. They reach `surprise`, and never the network.

    stream.step({"rain": 0.4, "wind": "NW"})     # [outputs]
    stream.feed(frame)                           # [T, outputs]
    """

    def __init__(self, bundle: Bundle, runtime: Runtime) -> None:
        self.regressor = Regressor.of(bundle)
        super().__init__(bundle, runtime, self.regressor.columns, typical_errors(bundle))
        self.inputs, self.outputs = self.columns.inputs, self.columns.targets
        self._stream = runtime.stream()
        self.reset()

    def step(self, row: Any) -> np.ndarray:
        inputs = self._encoder.row(row, self.inputs)[None]
        # Among all the columns, or a time "t" would pass for an absent target "T".
        given = by_name(row, self.columns.file) if hasattr(row, "keys") else {}
        actual = self._encoder.row([given.get(name) for name in self.outputs], self.outputs)
        output = self._advance(inputs)[0]
        self._set_surprise(output, actual)
        return output

    def feed(self, rows: Any) -> np.ndarray:
        """The output at each row. If any row is refused, none is read."""
        outputs = self._advance(self._encoder.rows(rows, self.inputs))
        self.surprise = None
        return outputs

    def __copy__(self) -> RegressStream:
        twin = RegressStream(self.bundle, self.runtime)
        twin._state, twin.surprise = self._state, self.surprise
        return twin

    def _empty_state(self) -> State:
        return _arrays(self._fresh) | {"latest": self.regressor.mean[len(self.outputs) :]}

    def _advance(self, new: np.ndarray) -> np.ndarray:
        values = filled(np.concatenate([self._state["latest"][None], new]))
        self._stream.state = {name: self._state.get(name, fresh) for name, fresh in self._fresh.items()}
        outputs = self._stream.feed(values[1:].astype(np.float32))
        self._state = _arrays(self._stream.state) | {"latest": values[-1].copy()}
        return outputs


def _arrays(state: State) -> State:
    return {name: array for name, array in state.items() if name != "model"}
