"""A compiled stack, which makes streams and runs whole sequences."""

from __future__ import annotations

import numpy as np
from numpy.typing import ArrayLike

from elman.runtime.engine import Engine
from elman.runtime.inputs import ArrayEncoder, Encoder, as_inputs, as_lengths, check_tokens
from elman.runtime.stack import Array, Stack
from elman.runtime.stream import Stream, checked_count


class Runtime:
    """A compiled network. It takes rows of numbers or, if it has an embedding, token numbers.

        runtime = Runtime(stack)
        runtime.stream().step(x)
        runtime.run(xs, lengths)

    Args:
        stack: The network, as plain data.
        engine: What does its arithmetic: by default, compiled kernels.
    """

    def __init__(self, stack: Stack, engine: type[Engine] | None = None) -> None:
        from elman.runtime.network import Network  # here, so that reading a model file imports no LLVM

        self.stack = stack
        self.engine = (engine or Network)(stack)

    def stream(self, encoder: Encoder | None = None) -> Stream:
        """Return a new stream. With an `encoder` it takes that encoder's inputs, such as text, in place of arrays."""
        return Stream(self.engine, encoder or ArrayEncoder(self.stack))

    def streams(self, count: int, encoder: Encoder | None = None) -> Stream:
        """Return a batch of `count` new streams. `encoder` is as for `stream`."""
        return Stream(self.engine, encoder or ArrayEncoder(self.stack), checked_count(count))

    def run(self, xs: ArrayLike, lengths: ArrayLike | None = None) -> Array:
        """Return the outputs [B, T, O] of whole sequences, each from an empty state.

        Args:
            xs: Rows [B, T, D], or token numbers [B, T].
            lengths: The length of each sequence. The outputs past it are zero.
        """
        xs = as_inputs(self.stack, xs, ("B", "T"))
        B, T = xs.shape[:2]
        lengths = None if lengths is None else as_lengths(lengths, B, T)
        program = self.engine.program((B, T), np.full(B, T) if lengths is None else lengths, None)
        program.inputs[...] = xs
        check_tokens(self.stack, program.inputs, lengths)
        program.run()
        return program.outputs
