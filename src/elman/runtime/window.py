"""How a network that reads a whole window of rows is run from raw ones, as plain data for the exporters."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from elman.compiler.graph import Graph
from elman.compiler.interpreter import NUMPY, run_step
from elman.runtime.network import Array, Step
from elman.runtime.stream import forward_filled


@dataclass(frozen=True)
class Windowing:
    """Raw rows `x` [B, time, columns] go in, and `y` [B, horizon, outputs] comes out.

    Each NaN takes its column's latest value. The last `history` rows are kept, and too few are led by rows of NaN.
    Then, for each channel:

    1. `before` reads those rows, each of `ahead`, and the channel's one-hot code, flattened and joined.
    2. The network runs from an empty state over the start of its result, which is [steps, step_inputs].
    3. `after` reads the network's outputs at the last `answering` steps, and then the rest of that result. It gives
       the channel's share of the outputs, [horizon, outputs / channels].
    """

    history: int
    horizon: int
    columns: list[str]
    ahead: dict[str, list[str]]  # the columns of each further input, which is [B, horizon, columns]
    outputs: list[str]
    channels: int
    steps: int
    step_inputs: int
    answering: int
    before: Graph  # both go from x to y, without weights or states
    after: Graph
    usual: np.ndarray  # [2, columns] the mean and the deviation of each, to make rows for a check

    def scaling_steps(self) -> tuple[Step, Step]:
        return Step("scaling", self.before, {}), Step("scaling back", self.after, {})

    def example(self, batch: int, rows: int) -> dict[str, Array]:
        """Random inputs, by name."""
        random, (mean, deviation) = np.random.default_rng(0), self.usual
        inputs = {"x": mean + deviation * random.random((batch, rows, len(mean)))}
        inputs |= {
            name: random.integers(2, size=(batch, self.horizon, len(one))) for name, one in self.ahead.items()
        }
        return {name: one.astype(np.float32) for name, one in inputs.items()}

    def run(self, network: Callable[[Array], Array], inputs: dict[str, Array]) -> np.ndarray:
        """What an export must give."""
        B, C = len(inputs["x"]), self.channels
        x = forward_filled(np.pad(inputs["x"], ((0, 0), (self.history, 0), (0, 0)), constant_values=np.nan))
        parts = [x[:, -self.history :], *map(inputs.__getitem__, self.ahead)]
        given = np.hstack([*(one.reshape(B, -1).repeat(C, 0) for one in parts), np.tile(np.eye(C), (B, 1))])
        scaled = run_step(self.before, NUMPY, {"x": given}, {}, {})[0]["y"]
        steps, rest = np.split(scaled, [self.steps * self.step_inputs], 1)
        answers = network(steps.reshape(B * C, self.steps, -1).astype(np.float32))[:, -self.answering :]
        y = run_step(self.after, NUMPY, {"x": np.hstack([answers.reshape(B * C, -1), rest])}, {}, {})[0]["y"]
        return y.reshape(B, C, self.horizon, -1).swapaxes(1, 2).reshape(B, self.horizon, -1)
