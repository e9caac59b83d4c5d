"""A compiled stack, which makes streams and runs whole sequences."""

from __future__ import annotations

import numbers

import numpy as np
from numpy.typing import ArrayLike

from elman.errors import ElmanError
from elman.runtime.engine import Engine
from elman.runtime.inputs import as_inputs, as_lengths, check_tokens
from elman.runtime.network import Network
from elman.runtime.stack import Array, Stack
from elman.runtime.stream import Stream, Streams

MAX_STREAMS = 1 << 20


class Runtime:
    """A stack, compiled. It takes rows of numbers or, if the stack has an embedding, token numbers.

    runtime = Runtime(stack)
    runtime.stream().step(x)
    runtime.run(xs, lengths)
    """

    def __init__(self, stack: Stack, engine: type[Engine] = Network) -> None:
        self.stack = stack
        self._network = engine(stack)

    def stream(self) -> Stream:
        self._check_causal()
        return Stream(self._network)

    def streams(self, count: int) -> Streams:
        self._check_causal()
        if not isinstance(count, numbers.Integral) or not 1 <= int(count) <= MAX_STREAMS:
            raise ElmanError(
                f"Expected a number of streams from 1 to {MAX_STREAMS:,}, but got {count!r:.40}."
            )
        return Streams(self._network, (int(count),))

    def run(self, xs: ArrayLike, lengths: ArrayLike | None = None) -> Array:
        """The outputs [B, T, O] of whole sequences, each from an empty state. Past its length they are zero."""
        xs = as_inputs(self.stack, xs, ("B", "T"))
        B, T = xs.shape[:2]
        lengths = None if lengths is None else as_lengths(lengths, B, T)
        program = self._network.program((B, T), np.full(B, T) if lengths is None else lengths, None)
        program.inputs[...] = xs
        check_tokens(self.stack, program.inputs, lengths)
        program.run()
        return program.outputs

    def _check_causal(self) -> None:
        if not self.stack.causal:
            raise ElmanError(
                "This model is bidirectional, or reads backwards, so it cannot stream: its output at each "
                "step depends on inputs that have not arrived yet. Give it whole sequences with "
                "`elman predict` or model.predict(), or use a model that reads only forwards."
            )
