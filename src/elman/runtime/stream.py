"""Streams: a batch of states, and the buffers that advance them. The weights stay with the engine."""

from __future__ import annotations

import copy
import math
import threading
from collections.abc import Iterator, Mapping
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike

from elman.data.tables import Schema
from elman.errors import ElmanError, ShapeError
from elman.runtime.engine import Engine, Executable, States
from elman.runtime.inputs import ArrayEncoder, Encoder, RowEncoder, as_array, one_each
from elman.runtime.memory_budget import check_memory
from elman.runtime.network import Array, list_names
from elman.runtime.slots import Slots, State, with_nan

MAX_STREAMS = 1 << 20
_BLOCK_FLOATS = 1 << 18  # `feed` works through buffers of about this size, however long its input is
_MIN_BLOCK_ROWS = 32  # enough to reuse a wide head's weights
_MAX_BLOCK_ROWS = 2048  # enough to hide the cost of a call
_ALL_FIRST = (slice(None), 0)
_FLOAT32 = np.dtype(np.float32)
_BUFFERS = ("_lock", "_hidden", "_programs")  # a copy must not share these


class Stream:
    """Runs a model on a sequence as it arrives, or on a batch of sequences that advance together.

        stream = model.stream()
        stream.step(x)              # [D] -> [O]; or a token, or a table's row
        stream.feed(xs)             # [T, D] -> [T, O]; or a text, or a DataFrame

        streams = model.streams(64)
        streams.step(xs)            # [64, D] -> [64, O]
        streams[[3, 7]].step(xs)    # [2, D] -> [2, O]; the other slots cost nothing
        streams[5].reset()

    In a batch, every input, output and state has one more axis, in front. Calls on one stream from several threads
    take turns, and different streams run at the same time.

    Args:
        engine: The compiled network.
        encoder: Turns the caller's inputs into the network's.
        count: The number of sequences in the batch, or None for a single one without a batch axis.
    """

    _carries_hidden_state: ClassVar[bool] = True

    def __init__(self, engine: Engine, encoder: Encoder, count: int | None = None) -> None:
        if not engine.network.causal and self._carries_hidden_state:
            raise ElmanError(
                f"This model cannot stream, because of {engine.network.look_ahead}: its output at each step "
                "depends on inputs that have not arrived yet. Give it whole sequences with `elman predict` or "
                "model.predict(), or use a causal model."
            )
        self._engine, self._network, self._encoder = engine, engine.network, encoder
        self._axes = () if count is None else (count,)
        self._initial = self._initial_states()
        self._allocate()
        # The inputs that `step` takes without the encoder, whose checks would cost more than a small cell does.
        plain, embedding = isinstance(encoder, ArrayEncoder), self._network.embedding
        self._plain_shape = (*self._axes, self._network.input_size) if plain and embedding is None else None
        self._plain_tokens = len(embedding) if plain and embedding is not None and count is None else 0

    def __len__(self) -> int:
        return math.prod(self._axes)

    def __iter__(self) -> Iterator[Any]:
        return (self[slot] for slot in range(len(self)))

    def __getitem__(self, slots: Any) -> Any:
        """Some streams of a batch, which then act as a batch of their own, or one as a single stream.

            streams[[3, 7]].step(xs)
            saved = streams[3].state
            streams[3].state = saved

        Args:
            slots: A stream's number, or several different ones, or a slice, or a mask of true and false.
        """
        return Slots(self, slots)

    def step(self, x: Any) -> Array:
        """Read one input, or one for each stream of a batch, and return the output after it."""
        if not (
            (type(x) is np.ndarray and x.dtype is _FLOAT32 and x.shape == self._plain_shape)
            or (type(x) is int and 0 <= x < self._plain_tokens)
        ):
            x = self._encoder.step(x, self._axes)
        with self._lock:
            return self._step(x)

    def feed(self, xs: Any, lengths: Any = None, *, last: bool = False) -> Array:
        """Read a sequence, and return the output after each of its inputs. If any is refused, none is read.

        Args:
            xs: The sequence, or one for each stream of a batch. Texts and tables may differ in length.
            lengths: In a batch, how many of its inputs each stream reads. Its other outputs are zero.
            last: Return only the output after the last input, which saves time and memory. With no input it is zero.
        """
        xs, lengths = self._encoder.feed(xs, self._axes, lengths)
        with self._lock:
            return self._unbatched(self._advance(xs, lengths, last))

    def reset(self, which: ArrayLike | None = None) -> None:
        """Forget all that has been read.

        Args:
            which: In a batch, the number of the one stream to reset, or a mask that marks several with true or 1.
        """
        rows = _chosen_streams(which, len(self))
        with self._lock:
            self._clear(rows)

    def copy(self) -> Self:
        """Return a stream that goes on from the same state, independently."""
        return copy.copy(self)

    @property
    def state(self) -> Any:
        """A dict with a copy of all that the stream remembers, and the model's fingerprint under "model".

        Assign it to any stream of the same model, in any process, to go on from here. `json.dumps` takes it.
        """
        with self._lock:
            return self._export({name: self._unbatched(rows).copy() for name, rows in self._states.items()})

    @state.setter
    def state(self, state: Any) -> None:
        arrays = self._import(state, self._axes)
        with self._lock:
            self._clear(slice(None))
            for name, array in arrays.items():
                self._states[name][:] = array

    def __getstate__(self) -> dict[str, Any]:
        with self._lock:
            states = {name: rows.copy() for name, rows in self._states.items()}
            return {name: value for name, value in vars(self).items() if name not in _BUFFERS} | {
                "_states": states
            }

    def __setstate__(self, attributes: dict[str, Any]) -> None:
        vars(self).update(attributes)
        self._allocate()
        for name, rows in attributes["_states"].items():
            self._states[name][:] = rows

    def __deepcopy__(self, memo: object) -> Self:
        return self.copy()  # the engine never changes, so it is shared

    def _initial_states(self) -> dict[str, np.ndarray]:
        """What one stream remembers beside the network's hidden state, before it has read anything."""
        return {}

    def _allocate(self) -> None:
        B, initial = len(self), self._initial
        check_memory(2 * B * sum(array.size for array in initial.values()), B)  # they are float64
        self._lock = threading.Lock()
        self._hidden = self._engine.zero_states(B) if self._carries_hidden_state else States()
        self._states: dict[str, np.ndarray] = dict(self._hidden) | {
            name: np.repeat(array[None], B, 0) for name, array in initial.items()
        }
        self._programs = self._engine.idle(B, 1)

    def _program(self, idle: list[Executable], steps: int) -> Executable:
        """One on this stream's state. The caller appends it to `idle` afterwards, unless it is interrupted."""
        try:
            program = idle.pop()
        except IndexError:
            return self._engine.program((len(self), steps), None, self._hidden)
        if program.states is not self._hidden:
            program.bind(self._hidden)
        return program

    def _step(self, x: Any) -> Array:
        """The output after one of the network's inputs, or one for each stream. The caller holds the lock."""
        program, first = self._program(self._programs, 1), (_ALL_FIRST if self._axes else (0, 0))
        program.inputs[first] = x
        program.run()
        y = program.outputs[first].copy()
        self._programs.append(program)
        return y

    def _part(self, rows: np.ndarray, axes: tuple[int, ...]) -> Self:
        """A new stream with a copy of these rows' states."""
        part = object.__new__(type(self))
        vars(part).update(vars(self), _axes=axes, _plain_shape=None, _plain_tokens=0)
        part._allocate()
        for name, values in self._states.items():
            part._states[name][:] = values[rows]
        return part

    def _put_back(self, rows: np.ndarray, part: Self) -> None:
        for name, values in self._states.items():
            values[rows] = part._states[name]

    def _clear(self, rows: slice | np.ndarray) -> None:
        for name, values in self._states.items():
            values[rows] = self._initial.get(name, 0)

    def _unbatched(self, array: np.ndarray) -> np.ndarray:
        return array if self._axes else array[0]

    def _export(self, arrays: dict[str, np.ndarray]) -> Any:
        return State(model=self._network.fingerprint, **arrays)

    def _import(self, state: Any, axes: tuple[int, ...]) -> dict[str, np.ndarray]:
        check_fingerprint(state, self._network.fingerprint)
        if (names := {*map(str, state)} - {"model"}) != self._states.keys():
            raise ElmanError(
                f"Expected the states {list_names([*self._states])}, but got {list_names(names)}."
            )
        arrays = {
            name: as_array(with_nan(state[name]), f"numbers for state {name}", "biuf")
            for name in self._states
        }
        for name, array in arrays.items():
            if array.shape != (shape := (*axes, *self._states[name].shape[1:])):
                raise ShapeError(
                    f"Expected state {name} of shape {list(shape)}, but got {list(array.shape)}."
                )
        return arrays

    def _advance(self, xs: np.ndarray, lengths: np.ndarray | None, last: bool = False) -> Array:
        """The outputs [B, T, O], or the `last` [B, O], of the network's inputs. The caller holds the lock."""
        (B, T), O = xs.shape[:2], self._network.output_size
        outputs = np.zeros((B, O), np.float32) if last else np.empty((B, T, O), np.float32)
        ends = np.full(B, T) if lengths is None else lengths
        rows = _BLOCK_FLOATS // self._engine.row_floats
        span = max(min(max(rows, _MIN_BLOCK_ROWS), _MAX_BLOCK_ROWS) // B, 1)
        for start in range(0, T, span):
            steps = min(span, T - start)
            left = None if lengths is None else (lengths - start).clip(0, steps)
            if left is not None and left.min() < steps:
                idle, program = [], self._engine.program((B, steps), left, self._hidden)
            else:
                program = self._program(idle := self._engine.idle(B, span), span)
                program.stop_after(steps)
            block = xs[:, start : start + steps]
            if not last:
                self._engine.feed(program, block, outputs[:, start : start + steps], left)
            elif (ending := (ends > start) & (ends <= start + steps)).any():
                self._engine.fill(program, block, left)
                program.run()
                outputs[ending] = program.outputs[ending, ends[ending] - 1 - start]
            else:
                self._engine.fill(program, block, left)
                program.advance()
            idle.append(program)
        return outputs


class TableStream(Stream):
    """A stream of a table's rows.

        stream.step({"rain": 0.4, "wind": "NW"})     # [outputs]
        stream.feed(frame)                           # [T, outputs]

    A row is a mapping by column name, or the values of `inputs` in order. None or NaN is a missing value, which takes
    the column's latest. A mapping may hold the targets too: they reach `surprise`, and never the network.
    The `state` of a batch is a list of each stream's.

    Attributes:
        inputs: The columns that a row must have.
        outputs: The names along the last axis of an output.
    """

    _encoder: RowEncoder

    def __init__(
        self,
        engine: Engine,
        encoder: RowEncoder,
        count: int | None,
        mean: np.ndarray,
        rmse: Mapping[str, float],
    ) -> None:
        """`mean` stands in for the features that have had no value yet, and `rmse` is each target's in validation."""
        self.schema: Schema = encoder.schema
        self.inputs, self.outputs = encoder.names, self.schema.targets
        self._mean, self._rmse = mean, np.array([rmse.get(name) or math.nan for name in self.schema.targets])
        super().__init__(engine, encoder, count)
        # At the last row; replaced, never changed.
        self._errors = np.full((len(self), self._error_count()), np.nan)

    @property
    def surprise(self) -> Any:
        """The error at the last row, in validation RMSEs, or None if there was none to measure. A batch has a list."""
        squares = np.square(self._errors / self._rmse)
        known = np.isfinite(squares)
        sums = zip(squares.sum(1, where=known).tolist(), known.sum(1).tolist(), strict=True)
        values = [math.sqrt(total / count) if count else None for total, count in sums]
        return values if self._axes else values[0]

    def step(self, x: Any) -> Array:
        """Read one row, or one for each stream of a batch, and return the targets' predictions at it."""
        row, D = self._encoder.step(x, self._axes), len(self._mean)
        with self._lock:
            latest = self._states["latest"]
            np.copyto(latest, row[..., :D], where=~np.isnan(row[..., :D]))
            y = self._step(self._unbatched(latest))
            self._errors = (row[..., D:] - y).reshape(len(latest), -1)
            return y

    def skip(self, count: int) -> None:
        """Pass over `count` rows that never came. They are read as rows of missing values."""
        if not (isinstance(count, int | float | np.integer) and 0 <= count < math.inf and count % 1 == 0):
            raise ElmanError(f"Expected a number of rows to skip, from 0 up, but got {count!r:.40}.")
        if count:
            with self._lock:
                self._skip(int(count))
                self._forget_errors()

    def _skip(self, count: int) -> None:
        for _ in range(count):
            self._step(self._unbatched(self._states["latest"]))

    def _part(self, rows: np.ndarray, axes: tuple[int, ...]) -> Self:
        part = super()._part(rows, axes)
        part._errors = self._errors[rows]
        return part

    def _put_back(self, rows: np.ndarray, part: Self) -> None:
        super()._put_back(rows, part)
        self._forget_errors(rows)
        self._errors[rows] = part._errors

    def _initial_states(self) -> dict[str, np.ndarray]:
        return {"latest": self._mean}

    def _error_count(self) -> int:
        return len(self._rmse)

    def _forget_errors(self, rows: slice | np.ndarray = slice(None)) -> None:
        self._errors = self._errors.copy()
        self._errors[rows] = np.nan

    def _clear(self, rows: slice | np.ndarray) -> None:
        super()._clear(rows)
        self._forget_errors(rows)

    def _export(self, arrays: dict[str, np.ndarray]) -> Any:
        export = super()._export
        if not self._axes:
            return export(arrays)
        return [export({name: rows[at] for name, rows in arrays.items()}) for at in range(len(self))]

    def _import(self, state: Any, axes: tuple[int, ...]) -> dict[str, np.ndarray]:
        if not axes:
            return super()._import(state, axes)
        each = [self._import(one, ()) for one in one_each(state, len(self), "state")]
        return {name: np.stack([arrays[name] for arrays in each]) for name in self._states}

    def _advance(self, xs: np.ndarray, lengths: np.ndarray | None, last: bool = False) -> Array:
        latest = self._states["latest"]
        rows = forward_filled(np.concatenate([latest[:, None], xs], 1))
        outputs = super()._advance(rows[:, 1:], lengths, last)
        latest[:] = rows[np.arange(len(rows)), -1 if lengths is None else lengths]
        self._forget_errors()
        return outputs


def forward_filled(rows: np.ndarray) -> np.ndarray:
    """[B, T, D] with each NaN replaced by the latest value before it in time."""
    if not (missing := np.isnan(rows)).any():
        return rows
    latest = np.where(missing, 0, np.arange(rows.shape[1])[:, None])
    return np.take_along_axis(rows, np.maximum.accumulate(latest, 1), 1)


def checked_count(count: Any) -> int:
    """The size of a batch of streams."""
    if not isinstance(count, int | np.integer) or not 1 <= int(count) <= MAX_STREAMS:
        raise ElmanError(f"Expected a number of streams from 1 to {MAX_STREAMS:,}, but got {count!r:.40}.")
    return int(count)


def check_fingerprint(state: Any, fingerprint: str) -> None:
    """Refuse a state that the model with this fingerprint did not make."""
    if not isinstance(state, Mapping):
        raise ElmanError(f"Expected a stream's state, which is a dict of arrays, but got {state!r:.60}.")
    if "model" not in state:
        raise ElmanError(
            'This state lacks the key "model", which holds the fingerprint of the model that made it. '
            "Keep every key of stream.state."
        )
    if str(state["model"]) != fingerprint:
        raise ElmanError(
            f"This state is another model's: its fingerprint is {str(state['model'])!r:.40}, and this "
            f"model's is {fingerprint!r}. A state fits only the weights that made it."
        )


def _chosen_streams(which: Any, count: int) -> slice | np.ndarray:
    """All for None, one by its number, or those that a mask marks."""
    if which is None:
        return slice(None)
    chosen = as_array(which, "a stream's number or a mask", "biu")
    if chosen.shape == () and chosen.dtype != bool and 0 <= int(chosen) < count:
        return chosen.reshape(1)
    if chosen.shape == (count,) and np.isin(chosen, (0, 1)).all():
        return np.flatnonzero(chosen)
    raise ShapeError(
        f"Expected a stream's number from 0 to {count - 1}, or a mask of {count} true or false values, "
        f"but got {which!r:.60}."
    )
