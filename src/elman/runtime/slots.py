"""What a server needs of a batch of streams: some of them alone, and a state to hand out."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import numpy as np

from elman.errors import ShapeError


class State(dict[str, Any]):
    """A stream's state: a dict of arrays that `json.dumps` can write."""

    def tolist(self) -> dict[str, Any]:
        """The same in plain lists, for any other serialiser. None stands for NaN, which JSON lacks."""
        return {
            name: np.where(one == one, one, None).tolist() if isinstance(one, np.ndarray) else one  # type: ignore[call-overload]
            for name, one in super().items()
        }

    def items(self) -> Any:
        # `json` has no hook by which an array could write itself, but it asks a dict for its items.
        writing = sys._getframe(1).f_globals.get("__name__") == "json.encoder"
        return self.tolist().items() if writing else super().items()

    def __reduce__(self) -> tuple[Any, ...]:
        return dict, (dict(self),)


def with_nan(values: Any) -> Any:
    """Undoes `State.tolist`'s None."""
    return [*map(with_nan, values)] if isinstance(values, list) else np.nan if values is None else values


class Slots:
    """Stands for some streams of a batch. Each use runs on a copy of their states alone, which is then put back."""

    def __init__(self, streams: Any, slots: Any) -> None:
        if not streams._axes:
            raise ShapeError("A single stream has no slots. Make a batch with model.streams(n).")
        count = len(streams)
        rows = np.arange(*slots.indices(count)) if isinstance(slots, slice) else np.asarray(slots)
        if rows.dtype == bool and rows.shape == (count,):
            rows = np.flatnonzero(rows)
        listed = rows.ravel().tolist() if rows.dtype.kind in "iu" and rows.ndim <= 1 else []
        if not listed or len({*listed}) < len(listed) or not 0 <= min(listed) <= max(listed) < count:
            raise ShapeError(
                f"Expected one or more different slots from 0 to {count - 1}, or a mask of {count} true or false "
                f"values, but got {slots!r:.60}."
            )
        vars(self).update(_streams=streams, _rows=np.array(listed), _axes=rows.shape)

    def __len__(self) -> int:
        return len(self._rows)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        if callable(getattr(type(self._streams), name, None)):
            return partial(self._call, name)
        with self._alone() as part:
            return getattr(part, name)

    def __setattr__(self, name: str, value: Any) -> None:
        with self._alone() as part:
            setattr(part, name, value)

    def _call(self, name: str, *args: Any, **options: Any) -> Any:
        with self._alone() as part:
            return getattr(part, name)(*args, **options)

    @contextmanager
    def _alone(self) -> Iterator[Any]:
        with self._streams._lock:
            yield (part := self._streams._part(self._rows, self._axes))
            self._streams._put_back(self._rows, part)
