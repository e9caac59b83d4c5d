"""What a run measures of its machine and the clock, and bases choices such as the network's size on.

Every process of a run, and any resumption of it, must make the same choices, so rank 0's measurements are
broadcast to the others, and recorded in the checkpoint to be replayed.
"""

from __future__ import annotations

import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TypeVar, cast

from elman.errors import ElmanError
from elman.training.ranks import ranks

Number = TypeVar("Number", int, float)
_record: ContextVar[tuple[Iterator[float], list[float]] | None] = ContextVar("measured", default=None)
_format_1 = ContextVar("format_1", default=False)


def resuming_format_1() -> bool:
    """Whether this run began under the release that wrote format 1 checkpoints.

    Such a run keeps that release's split, vocabulary and sizes to its end, or its weights would not fit.
    """
    return _format_1.get()


@contextmanager
def begun_in_format(number: int) -> Iterator[None]:
    token = _format_1.set(number == 1)
    try:
        yield
    finally:
        _format_1.reset(token)


def broadcast_measurement(value: Number) -> Number:
    """What rank 0 measured at this point, when the run first came to it."""
    value = ranks().broadcast(value)
    if record := _record.get():
        earlier, values = record
        measured, value = value, cast(Number, next(earlier, value))
        if isinstance(measured, int) and not (isinstance(value, int) and value >= 0):
            raise ElmanError("The checkpoint does not fit this run. Leave out --resume to start again.")
        values.append(value)
    return value


def check_unchanged(digests: Iterable[str], name: str) -> None:
    """For data that the run's files only point to, and that its identity therefore does not cover."""
    own = zlib.crc32(" ".join(digests).encode())
    if broadcast_measurement(own) != own:
        raise ElmanError(
            f"The {name} are not those that this run began with, or that its other processes have. "
            "Put them back, or leave out --resume to start again."
        )


@contextmanager
def recording(values: list[float]) -> Iterator[None]:
    """Inside, `broadcast_measurement` gives these values again in order, and adds any further ones to them."""
    token = _record.set((iter(values.copy()), values))
    values.clear()
    try:
        yield
    finally:
        _record.reset(token)
