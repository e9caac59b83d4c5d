"""What streams need of whatever does a network's arithmetic."""

from __future__ import annotations

from collections.abc import Callable
from functools import cached_property, lru_cache
from typing import Any, Protocol

import numpy as np

from elman.runtime.inputs import check_tokens
from elman.runtime.network import Array, Network

_KEPT_SHAPES = 32  # of batch, for which idle programs are kept


class States(dict[str, Array]):
    """A batch's states, named "LAYER.STATE" as in "0.h", and each [B, width]. The arrays are never replaced."""

    @cached_property
    def addresses(self) -> dict[str, int]:
        return {name: rows.ctypes.data for name, rows in self.items()}


class Executable(Protocol):
    """Fill `inputs` [B, T, ...], call `run`, and read `outputs` [B, T, O]. The `states` advance in place."""

    inputs: np.ndarray
    outputs: np.ndarray
    states: States

    @property
    def run(self) -> Callable[[], None]: ...

    def advance(self) -> None:
        """As `run`, for the states alone: the outputs may be left out."""

    def bind(self, states: States) -> None:
        """From now on, use these states, which the engine made for the same batch size."""

    def stop_after(self, steps: int) -> None:
        """From now on, run only this many of the steps."""


class Engine:
    """A network made ready to run: all that its streams share."""

    row_floats: int  # the working memory of one step of one stream

    def __init__(self, network: Network) -> None:
        self.network = network
        self.state_widths: dict[str, int] = {}
        # The programs that no stream is running, by shape. A stream pops one and appends it again, and so owns none.
        self.idle: Callable[[int, int], list[Executable]] = lru_cache(_KEPT_SHAPES)(lambda batch, steps: [])

    def program(
        self, shape: tuple[int, int], lengths: np.ndarray | None, states: States | None
    ) -> Executable:
        """For inputs of `shape` [B, T]. Without `states`, each row starts empty and nothing is kept."""
        raise NotImplementedError

    def run(self, xs: np.ndarray, lengths: np.ndarray) -> Array:
        """The outputs [B, T, O] of whole sequences, each from an empty state."""
        program = self.program(xs.shape[:2], lengths, None)
        self.fill(program, xs, lengths)
        program.run()
        return program.outputs

    def feed(self, program: Executable, xs: np.ndarray, ys: Array, lengths: np.ndarray | None) -> None:
        """Run a program, which has these `lengths`, on as many steps as `xs` has, and write its outputs to `ys`."""
        self.fill(program, xs, lengths)
        program.run()
        ys[...] = program.outputs[:, : xs.shape[1]]

    def fill(self, program: Executable, xs: np.ndarray, lengths: np.ndarray | None) -> None:
        inputs = program.inputs[:, : xs.shape[1]]
        inputs[...] = xs
        check_tokens(self.network, inputs, lengths)  # in the copy: another thread may be writing to `xs`

    def zero_states(self, batch: int) -> States:
        return States(
            {name: np.zeros((batch, width), np.float32) for name, width in self.state_widths.items()}
        )

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.network,)  # addresses mean nothing in a copy, or in another process
