"""Gathers batches of windows from a table's rows, whose windows are never all in memory."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import cached_property
from typing import NamedTuple

import numpy as np

from elman.data.tables import Frequency, Rows
from elman.runtime.network import Array
from elman.tasks.forecast.arrays import NUMPY
from elman.tasks.forecast.calendar import calendar_fields, later
from elman.tasks.forecast.features import Features, Window, decode, encode, network_inputs
from elman.tasks.forecast.geometry import Geometry

NO_FLOOR = -3e38  # float32 holds it
_CELLS_AT_ONCE = 1 << 18  # of the windows in one batch


class Rowset(NamedTuple):
    """Filled rows, of one series or of several end to end."""

    targets: np.ndarray  # [N, targets] float64, in their own units
    inputs: Array  # [N, P] standardised
    known: Array  # [N, K] standardised
    signed: np.ndarray  # [N, targets] whether a target has been negative: in training, or up to this row
    clock: np.ndarray  # [N] as `calendar.clock_of` gives it; NaN where the model needs none
    frequency: Frequency


class Windows:
    """A batch of histories. Each forecasts target `channels[b]` from the place `origins[b]` on,
    and reads nothing before `starts[b]`.
    """

    def __init__(self, geometry: Geometry, rows: Rowset, origins: Rows, starts: Rows, channels: Rows) -> None:
        self.geometry, self.rows, self.origins, self.channels = geometry, rows, origins, channels
        self.starts = np.minimum(starts, origins - 1)
        wanted = origins[:, None] + np.arange(-geometry.lookback, 0)
        past = np.maximum(wanted, self.starts[:, None])
        recent, targets = past[:, geometry.distant :], rows.targets.shape[1]
        self.future = origins[:, None] + np.arange(geometry.horizon)

        def columns(values: np.ndarray, places: Rows) -> np.ndarray:
            return values.take(places, 0, mode="clip").swapaxes(1, 2)

        self.window = Window(
            own=rows.targets.take(past * targets + channels[:, None]),
            real=(wanted == past).astype(np.float64),
            traits=geometry.traits(targets)[channels],
            floor=np.where(rows.signed[origins - 1, channels], NO_FLOOR, 0)[:, None],
            inputs=columns(rows.inputs, recent) if rows.inputs.shape[1] else None,
            known=columns(rows.known, np.hstack([past, self.future])) if rows.known.shape[1] else None,
            peers=columns(rows.targets, recent) if geometry.peers else None,
            calendar=self._calendar() if geometry.calendar else None,
        )

    @cached_property
    def features(self) -> Features:
        return encode(NUMPY, self.geometry, self.window)

    def inputs(self) -> Array:
        """The network's, [B, T, D]."""
        return network_inputs(NUMPY, self.geometry, self.features)

    def forecasts(self, network: Callable[[Array], Array], bounded: bool = True) -> np.ndarray:
        """[B, horizon, outputs]; if `bounded`, clipped at zero where the target has never been negative."""
        geometry = self.geometry
        outputs = network(self.inputs())[:, geometry.past_steps :]
        outputs = outputs.reshape(len(outputs), -1, geometry.outputs)[:, : geometry.horizon]
        return decode(NUMPY, geometry, outputs, self.features.scaling, bounded)

    def _calendar(self) -> np.ndarray:
        steps = np.arange(1, self.geometry.horizon + 1)
        return calendar_fields(later(self.rows.frequency, self.rows.clock[self.origins - 1, None], steps))


def every_target(geometry: Geometry, rows: Rowset, origins: Rows, starts: Rows) -> Iterator[Windows]:
    """Batches of every target at every origin, the targets of an origin side by side.

    `starts` [origins, targets] are where their histories begin.
    """
    targets = rows.targets.shape[1]
    width = 1 + rows.inputs.shape[1] + rows.known.shape[1] + targets * geometry.peers
    width = max(width // 4, 2)  # a row has dozens of features in any case
    size = max(1, _CELLS_AT_ONCE // ((geometry.lookback + geometry.horizon) * targets * width))
    for first in range(0, len(origins), size):
        some = slice(first, first + size)
        channels = np.tile(np.arange(targets), len(origins[some]))
        yield Windows(geometry, rows, origins[some].repeat(targets), starts[some].ravel(), channels)
