"""What streams need of whatever does a network's arithmetic."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, Protocol

import numpy as np

from elman.runtime.network import Array, Network

# Named "LAYER.STATE", such as "0.h", and each [B, width].
States = dict[str, Array]


class Executable(Protocol):
    """Fill `inputs` [B, T, ...], call `run`, and read `outputs` [B, T, O]. The states advance in place."""

    inputs: np.ndarray
    outputs: np.ndarray

    @property
    def run(self) -> Callable[[], None]: ...

    def stop_after(self, steps: int) -> None:
        """From now on, run only this many of the steps."""


class Engine:
    """A network made ready to run: all that its streams share, and never change."""

    row_floats: int  # the working memory of one step of one stream

    def __init__(self, network: Network) -> None:
        self.network = network
        self.state_widths: dict[str, int] = {}

    def program(
        self, shape: tuple[int, int], lengths: np.ndarray | None, states: States | None
    ) -> Executable:
        """For inputs of `shape` [B, T]. Without `states`, each row starts empty and nothing is kept."""
        raise NotImplementedError

    def zero_states(self, batch: int) -> States:
        return {name: np.zeros((batch, width), np.float32) for name, width in self.state_widths.items()}

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.network,)  # addresses mean nothing in a copy, or in another process
