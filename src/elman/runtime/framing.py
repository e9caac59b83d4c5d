"""Streams rows through a network whose step takes a frame of several, as a front end for sound does."""

from __future__ import annotations

from typing import Any

import numpy as np

from elman.runtime.engine import Engine, States


class FramedEngine(Engine):
    """Takes single rows. Each gives the output of the latest whole frame, or zeros before the first."""

    def __init__(self, inner: Engine) -> None:
        super().__init__(network := inner.network)
        self.inner = inner
        self.row_floats = network.input_size + network.output_size + inner.row_floats // network.frame
        own = {"frame.rows": network.widths[0], "frame.count": 1, "frame.output": network.output_size}
        self.state_widths = inner.state_widths | own

    def program(
        self, shape: tuple[int, int], lengths: np.ndarray | None, states: States | None
    ) -> FramedProgram:
        return FramedProgram(
            self.inner, shape, lengths, self.zero_states(shape[0]) if states is None else states
        )

    def __reduce__(self) -> tuple[Any, ...]:
        return FramedEngine, (self.inner,)


class FramedProgram:
    def __init__(
        self, engine: Engine, shape: tuple[int, int], lengths: np.ndarray | None, states: States
    ) -> None:
        self.inputs = np.zeros((*shape, engine.network.input_size), np.float32)
        self.outputs = np.zeros((*shape, engine.network.output_size), np.float32)
        self._engine, self.states, self._steps = engine, states, shape[1]
        self._lengths = np.full(shape[0], shape[1]) if lengths is None else lengths

    def advance(self) -> None:
        self.run()

    def bind(self, states: States) -> None:
        self.states = states

    def stop_after(self, steps: int) -> None:
        self._steps = steps

    def run(self) -> None:
        states, frame, (B, _, D), T = self.states, self._engine.network.frame, self.inputs.shape, self._steps
        waiting, latest = states["frame.rows"].reshape(B, frame, D), states["frame.output"]
        # A state may come from anywhere.
        before = np.nan_to_num(states["frame.count"]).clip(0, frame - 1).astype(np.int64)
        lengths, streams = np.minimum(self._lengths, T), np.arange(B)[:, None]
        frames, left = np.divmod(before[:, 0] + lengths, frame)
        rows = np.zeros((B, T + 2 * frame, D), np.float32)
        rows[:, :frame] = waiting
        rows[streams, before + np.arange(T)] = self.inputs[:, :T]
        outputs = latest[:, None]
        if most := int(frames.max()):
            program = self._engine.program((B, most), frames, states)
            program.inputs[...] = rows[:, : most * frame].reshape(B, most, -1)
            program.run()
            outputs = np.concatenate([outputs, program.outputs], 1)
        whole = np.minimum((before + 1 + np.arange(T)) // frame, most)
        self.outputs[:, :T] = np.where(
            (np.arange(T) < lengths[:, None])[..., None], outputs[streams, whole], 0
        )
        latest[:] = outputs[streams[:, 0], frames]
        rest = rows[streams, frames[:, None] * frame + np.arange(frame)]
        waiting[:] = np.where((np.arange(frame) < left[:, None])[..., None], rest, 0)
        states["frame.count"][:, 0] = left
