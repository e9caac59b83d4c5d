"""A compiled network, which makes streams and runs whole sequences."""

from __future__ import annotations

from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike

from elman.runtime.engine import Engine
from elman.runtime.framing import FramedEngine
from elman.runtime.inputs import ArrayEncoder, Encoder, as_inputs, as_lengths
from elman.runtime.network import TIME, Array, Network
from elman.runtime.stream import Stream, checked_count


class Runtime:
    """A compiled network. It takes rows of numbers or, if it has an embedding, token numbers.

        runtime = Runtime(network)
        runtime.stream().step(x)
        runtime.run(xs, lengths)

    Args:
        network: The network, as plain data.
        engine: What does its arithmetic: by default, compiled kernels.
    """

    def __init__(self, network: Network, engine: type[Engine] | None = None) -> None:
        from elman.runtime.compiled import (
            CompiledEngine,
        )  # here, so that reading a model file imports no LLVM

        self.network, self._kind = network, engine or CompiledEngine

    @cached_property
    def engine(self) -> Engine:
        """What streams run on."""
        return FramedEngine(self._whole) if self.network.frame > 1 else self._whole

    def stream(self, encoder: Encoder | None = None) -> Stream:
        """Return a new stream. With an `encoder` it takes that encoder's inputs, such as text, in place of arrays."""
        return Stream(self.engine, encoder or ArrayEncoder(self.network))

    def streams(self, count: int, encoder: Encoder | None = None) -> Stream:
        """Return a batch of `count` new streams. `encoder` is as for `stream`."""
        return Stream(self.engine, encoder or ArrayEncoder(self.network), checked_count(count))

    def run(self, xs: ArrayLike, lengths: ArrayLike | None = None) -> Array:
        """Return the outputs [B, T, O] of whole sequences, each from an empty state; or [B, O] if they are pooled.

        Where the network's step is a frame of several rows, T counts whole frames, and rows left over are not read.

        Args:
            xs: Rows [B, T, D], or token numbers [B, T].
            lengths: The length of each sequence. The outputs past it are zero, as is an empty one's pooled output.
        """
        network = self.network
        xs = as_inputs(network, xs, ("B", "T"))
        B, T = xs.shape[:2]
        lengths = np.full(B, T) if lengths is None else as_lengths(lengths, B, T)
        if network.frame > 1:
            T, lengths = T // network.frame, lengths // network.frame
            xs = xs[:, : T * network.frame].reshape(B, T, network.widths[0])
        if not network.pooled:
            return self._whole.run(xs, lengths)
        if not T:
            return np.zeros((B, network.output_size), np.float32)
        body, head = self._split
        last = body.run(xs, lengths)[np.arange(B), lengths - 1]
        return last if head is None else head.run(last[:, None], lengths.clip(0, 1))[:, 0]

    def predict(self, xs: ArrayLike, lengths: ArrayLike | None = None) -> Array:
        """What `run` gives, in the shape that the module which was saved gave it."""
        y, shape = self.run(xs, lengths), self.network.output_shape
        if shape is None:
            return y
        y = y.reshape((*y.shape[:-1], *(n for n in shape if n != TIME)))
        return np.moveaxis(y, 1, 1 + shape.index(TIME)) if TIME in shape else y

    @cached_property
    def _whole(self) -> Engine:
        return self._kind(self.network)

    @cached_property
    def _split(self) -> tuple[Engine, Engine | None]:
        body, head = self.network.split()
        return self._kind(body), self._kind(head) if head else None
