"""Streams of table models: one series a row at a time, and several side by side."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from copy import copy
from typing import Any, Self

import numpy as np

from elman.data.columns import Columns
from elman.errors import ElmanError, ShapeError
from elman.runtime import Runtime
from elman.runtime.inputs import chosen_streams
from elman.runtime.model_file import Bundle
from elman.tasks.series.row_encoder import RowEncoder

_MAX_STREAMS = 100_000
State = dict[str, Any]


class TableStream(ABC):
    """One series, a row at a time. A row is a mapping by column name, or the values of `inputs` in order.

    `outputs` names the last axis of what `step` returns. None or NaN is a missing value.
    """

    inputs: list[str]
    outputs: list[str]
    # How far the last step's targets were from the model's, in its usual errors.
    surprise: float | None = None

    def __init__(self, bundle: Bundle, runtime: Runtime, columns: Columns, typical: dict[str, float]) -> None:
        """`typical` has each target's usual error."""
        self.bundle, self.runtime, self.columns = bundle, runtime, columns
        self._encoder = RowEncoder(columns)
        self._typical = np.array([typical.get(name) or math.nan for name in columns.targets])
        self._fresh = runtime.stream().state
        self._state: State = {}  # its arrays are replaced and never changed, so copies can share them

    @abstractmethod
    def step(self, row: Any) -> np.ndarray: ...

    @abstractmethod
    def feed(self, rows: Any) -> np.ndarray: ...

    def skip(self, count: int) -> None:
        """Passes over rows that never came."""
        if not (isinstance(count, int | float | np.integer) and 0 <= count < math.inf and count % 1 == 0):
            raise ElmanError(f"Expected a number of rows to skip, from 0 up, but got {count!r:.40}.")
        if count:
            self._skip(int(count))

    def reset(self) -> None:
        """Forget all that has been read."""
        self._state, self.surprise = self._empty_state(), None

    def copy(self) -> Self:
        """A stream that goes on from the same state, independently."""
        return copy(self)

    @property
    def state(self) -> State:
        """A copy of all that the stream remembers. Assign it to any stream of the same model."""
        return {"model": self._fresh["model"]} | {name: array.copy() for name, array in self._state.items()}

    @state.setter
    def state(self, state: Mapping[str, Any]) -> None:
        if not isinstance(state, Mapping) or str(state.get("model")) != self._fresh["model"]:
            raise ElmanError(
                "This is not the state of a stream of this model. A state fits only its own weights."
            )
        try:
            self._state = {
                name: np.array(state[name], like.dtype).reshape(like.shape)
                for name, like in self._empty_state().items()
            }
        except (KeyError, ValueError, TypeError) as error:
            raise ShapeError(f"The state is damaged: {error}.") from error

    @abstractmethod
    def _empty_state(self) -> State: ...

    def _skip(self, count: int) -> None:
        for _ in range(count):
            self.step(dict.fromkeys(self.inputs))

    def _set_surprise(self, expected: np.ndarray, actual: np.ndarray) -> None:
        misses = (actual - expected) / self._typical
        misses = misses[np.isfinite(misses)]
        self.surprise = float(np.sqrt(np.square(misses).mean())) if len(misses) else None


class TableStreams:
    """Every argument is a list with an item for each stream, and every result has one more axis, in front.

    streams = model.streams(2)
    streams.step([{"rain": 0.4}, {"rain": 0.0}])     # [2, ...]
    """

    def __init__(self, stream: TableStream, count: int) -> None:
        if not (isinstance(count, int | np.integer) and 1 <= count <= _MAX_STREAMS):
            raise ElmanError(f"Expected from 1 to {_MAX_STREAMS:,} streams, but got {count!r:.40}.")
        # One stream does the work of all, taking each one's state in turn.
        self._stream: TableStream = stream
        self._fresh: State = stream.state
        self._states: list[State] = [self._fresh] * count
        self.inputs, self.outputs = stream.inputs, stream.outputs
        self.surprise: list[float | None] = [None] * count

    def __len__(self) -> int:
        return len(self._states)

    def step(self, rows: Any, ahead: Any = None) -> np.ndarray:
        """`rows` may be a DataFrame too. If any row is refused, no stream advances."""
        rows = self._stream._encoder.records(rows, self.inputs)
        return np.stack(self._each(self._stream.step, rows, ahead))

    def feed(self, blocks: Any, ahead: Any = None) -> np.ndarray:
        """The blocks may differ in length. Past its block's end, a stream's outputs are zero."""
        parts = self._each(self._stream.feed, blocks, ahead)
        outputs = np.zeros((len(parts), max(map(len, parts)), *parts[0].shape[1:]), parts[0].dtype)
        for output, part in zip(outputs, parts, strict=True):
            output[: len(part)] = part
        return outputs

    def reset(self, which: Any = None) -> None:
        """Reset all the streams, the one with this number, or those that a mask marks with true or 1."""
        for at in chosen_streams(which, len(self)):
            self._states[at], self.surprise[at] = self._fresh, None

    def copy(self) -> TableStreams:
        """Streams that go on from the same states, independently."""
        twin = TableStreams(self._stream.copy(), len(self))
        twin._fresh, twin._states, twin.surprise = self._fresh, list(self._states), list(self.surprise)
        return twin

    __copy__ = copy

    @property
    def state(self) -> list[State]:
        """Each stream's, as a single stream of the same model gives and takes it."""
        return [self._checked(state) for state in self._states]

    @state.setter
    def state(self, states: Sequence[Mapping[str, Any]]) -> None:
        self._states = [self._checked(state) for state in self._one_each(states)]

    def _checked(self, state: Mapping[str, Any]) -> State:
        self._stream.state = state
        return self._stream.state

    def _one_each(self, items: Any) -> list[Any]:
        listed = np.iterable(items) and not (isinstance(items, str | Mapping) or hasattr(items, "columns"))
        if not listed or len(items := list(items)) != len(self):
            raise ShapeError(
                f"Expected a list with an item for each of {len(self)} streams, but got {items!r:.60}."
            )
        return items

    def _each(self, call: Callable[..., np.ndarray], items: Any, ahead: Any) -> list[np.ndarray]:
        if ahead is not None and not self._stream.columns.known:
            raise ShapeError("ahead= is for a forecaster with known columns, and this model has none.")
        stream, outputs, states = self._stream, [], []
        surprise: list[float | None] = []
        lists = [self._one_each(items)] + ([] if ahead is None else [self._one_each(ahead)])
        for state, *arguments in zip(self._states, *lists, strict=True):
            stream.state, stream.surprise = state, None
            outputs.append(call(*arguments))
            states.append(stream.state)
            surprise.append(stream.surprise)
        self._states, self.surprise = states, surprise
        return outputs
