"""Streams: a state, and the buffers to advance it. The weights stay with the network."""

from __future__ import annotations

import threading
from collections.abc import Mapping
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from elman.errors import ElmanError, ShapeError
from elman.runtime.engine import Engine, Executable
from elman.runtime.inputs import as_array, as_inputs, as_lengths, check_tokens, chosen_streams
from elman.runtime.stack import Array, list_names

_BLOCK_FLOATS = 1 << 18  # `feed` works through buffers of about this size, however long its input is
_FEWEST_ROWS = 32  # enough to reuse a wide head's weights
_MOST_ROWS = 2048  # enough to hide the cost of a call
_FLOAT32 = np.dtype(np.float32)
_ONE_STEP, _MANY_STEPS = "For several steps, use feed().", "For a single step, use step()."


class Stream:
    """One sequence, read as it arrives.

        stream = model.stream()
        stream.step(x)      # [D] or a token number -> [O]
        stream.feed(xs)     # [T, D] or [T] -> [T, O]

    Calls from several threads take turns. Different streams run at the same time.
    """

    def __init__(self, network: Engine, axes: tuple[int, ...] = ()) -> None:
        self._network, self._stack, self._axes = network, network.stack, axes
        self._batch = axes[0] if axes else 1
        self._states = network.zero_states(self._batch)
        self._lock = threading.Lock()
        self._step = network.program((self._batch, 1), None, self._states)
        self._block: Executable | None = None  # a stream that only steps never pays for it
        first = (slice(None) if axes else 0, 0, ...)
        self._x, self._y = self._step.inputs[first], self._step.outputs[first]
        # The inputs that `step` can take without a closer look, which would cost more than a small cell.
        embedding = self._stack.embedding
        self._plain_shape = self._x.shape if embedding is None else None
        self._plain_tokens = 0 if embedding is None or axes else len(embedding)

    def step(self, x: Any) -> Array:
        """The output after one more input."""
        if not (
            (type(x) is np.ndarray and x.dtype is _FLOAT32 and x.shape == self._plain_shape)
            or (type(x) is int and 0 <= x < self._plain_tokens)
        ):
            x = as_inputs(self._stack, x, self._axes, _ONE_STEP).copy()  # checked where nobody can change it
            check_tokens(self._stack, x)
        with self._lock:
            self._x[...] = x
            self._step.run()
            return self._y.copy()

    def feed(self, xs: ArrayLike) -> Array:
        """The output after each of the inputs. If any of them is refused, none is read."""
        xs = as_inputs(self._stack, xs, ("T",), _MANY_STEPS)
        check_tokens(self._stack, xs)
        return self._advance(xs[None])[0]

    def reset(self) -> None:
        """Forget all that has been read."""
        self._clear(slice(None))

    def copy(self) -> Self:
        """A stream that goes on from the same state, independently."""
        twin = type(self)(self._network, self._axes)
        with self._lock:
            for name, values in self._states.items():
                twin._states[name][:] = values
        return twin

    @property
    def state(self) -> dict[str, Any]:
        """A copy of all that the stream remembers, and the model's fingerprint under "model".

        Assign it to any stream of the same model, in any process, to go on from here.
        """
        with self._lock:
            arrays = {name: a.reshape(*self._axes, a.shape[1]).copy() for name, a in self._states.items()}
        return {"model": self._network.fingerprint, **arrays}

    @state.setter
    def state(self, state: Mapping[str, Any]) -> None:
        if not isinstance(state, Mapping) or "model" not in state:
            raise ElmanError(f"Expected a stream's state, which is a dict of arrays, but got {state!r:.60}.")
        if str(state["model"]) != self._network.fingerprint:
            raise ElmanError(
                f"This state is another model's: its fingerprint is {str(state['model'])!r:.40}, and this "
                f"model's is {self._network.fingerprint!r}. A state fits only the weights that made it."
            )
        if (names := {*map(str, state)} - {"model"}) != self._states.keys():
            raise ElmanError(
                f"Expected the states {list_names([*self._states])}, but got {list_names(names)}."
            )
        arrays = {name: as_array(state[name], f"numbers for state {name}", "iuf") for name in self._states}
        for name, array in arrays.items():
            if array.shape != (shape := (*self._axes, self._network.state_widths[name])):
                raise ShapeError(
                    f"Expected state {name} of shape {list(shape)}, but got {list(array.shape)}."
                )
        with self._lock:
            for name, array in arrays.items():
                self._states[name][:] = array

    # A field-by-field copy would hold the addresses of the original's buffers.
    def __copy__(self) -> Self:
        return self.copy()

    def __deepcopy__(self, memo: object) -> Self:
        return self.copy()

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self._network, self._axes), (None, {"state": self.state})

    def _clear(self, rows: slice | np.ndarray) -> None:
        with self._lock:
            for values in self._states.values():
                values[rows] = 0

    def _advance(self, xs: np.ndarray, lengths: np.ndarray | None = None) -> Array:
        B, T = xs.shape[:2]
        outputs = np.empty((B, T, self._stack.output_size), np.float32)
        rows = _BLOCK_FLOATS // self._network.row_floats
        span = max(min(max(rows, _FEWEST_ROWS), _MOST_ROWS) // B, 1)
        with self._lock:
            for start in range(0, T, span):
                steps = min(span, T - start)
                left = None if lengths is None else (lengths - start).clip(0, steps)
                if left is not None and left.min() < steps:
                    program = self._network.program((B, steps), left, self._states)
                else:
                    program = self._block or self._network.program((B, span), None, self._states)
                    program.stop_after(steps)
                    self._block = program
                inputs = program.inputs[:, :steps]
                inputs[...] = xs[:, start : start + steps]
                check_tokens(self._stack, inputs, left)  # again: another thread may be writing to `xs`
                program.run()
                outputs[:, start : start + steps] = program.outputs[:, :steps]
        return outputs


class Streams(Stream):
    """Several sequences that advance together, as a batch. Every array has one more axis, in front.

    streams = model.streams(64)
    streams.step(xs)    # [64, D] -> [64, O]
    streams.reset(5)
    """

    def __len__(self) -> int:
        return self._batch

    def feed(self, xs: ArrayLike, lengths: ArrayLike | None = None) -> Array:
        """With `lengths`, each stream reads only that many of its inputs, and its other outputs are zero."""
        xs = as_inputs(self._stack, xs, (self._batch, "T"), _MANY_STEPS)
        lengths = None if lengths is None else as_lengths(lengths, *xs.shape[:2])
        check_tokens(self._stack, xs, lengths)
        return self._advance(xs, lengths)

    def reset(self, which: ArrayLike | None = None) -> None:
        """Reset all the streams, the one with this number, or those that a mask marks with true or 1."""
        self._clear(chosen_streams(which, self._batch))
