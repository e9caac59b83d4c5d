"""Checks what callers give a model, before native code sees it."""

from __future__ import annotations

from typing import Any

import numpy as np

from elman.compiler.sequences import Sequences
from elman.errors import ShapeError
from elman.runtime.stack import Stack

Axes = tuple[int | str, ...]  # a letter stands for any size


def as_inputs(stack: Stack, given: Any, axes: Axes, advice: str = "") -> np.ndarray:
    """Token numbers [*axes] or rows [*axes, D], not copied. A row of one number may leave out its axis."""
    tokens = stack.embedding is not None
    what = "token numbers" if tokens else "numbers"
    wanted = axes if tokens else (*axes, stack.input_size)
    array = as_array(given, what, "iu" if tokens else "biuf")
    no_steps = axes[-1:] == ("T",) and array.shape[-1:] == (0,)  # an empty list cannot show its rows' width
    if not tokens and array.ndim == len(axes) and (stack.input_size == 1 or no_steps):
        array = array.reshape(*array.shape, stack.input_size)
    if array.ndim != len(wanted) or any(
        got != size for got, size in zip(array.shape, wanted, strict=True) if isinstance(size, int)
    ):
        shape = ", ".join(map(str, wanted))
        raise ShapeError(f"Expected {what} of shape [{shape}], but got {list(array.shape)}. {advice}".strip())
    return array


def as_array(given: Any, what: str, kinds: str) -> np.ndarray:
    """`kinds` are the letters of NumPy's `dtype.kind`."""
    try:
        array = np.asarray(given)
    except (ValueError, TypeError, RuntimeError) as error:
        raise ShapeError(f"Expected an array of {what}, but got {given!r:.60}: {error}") from error
    if array.dtype.kind not in kinds:
        if array.size:
            raise ShapeError(f"Expected {what}, but got {array.dtype.name} values: {given!r:.60}.")
        return np.zeros(array.shape, np.int64)
    return array


def check_tokens(stack: Stack, inputs: np.ndarray, lengths: np.ndarray | None = None) -> None:
    """Refuse a number that is not a row of the embedding. Padding is never read, and may hold anything."""
    if stack.embedding is None or not inputs.size:
        return
    count = len(stack.embedding)
    if inputs.min() >= 0 and inputs.max() < count:
        return
    outside = (inputs < 0) | (inputs >= count)
    if lengths is not None:
        outside &= np.arange(inputs.shape[1]) < lengths[:, None]
    if outside.any():
        place = [int(at) for at in np.unravel_index(outside.argmax(), outside.shape)]
        where = f" at {place}" if place else ""
        raise ShapeError(f"Expected token numbers from 0 to {count - 1}, but got {inputs[*place]}{where}.")


def as_lengths(given: Any, batch: int, steps: int) -> np.ndarray:
    lengths = as_array(given, "lengths that are whole numbers", "iu")
    Sequences.padded(lengths, batch, steps)  # checks their shape and range
    return lengths.astype(np.int64)


def chosen_streams(which: Any, count: int) -> np.ndarray:
    """The numbers of the streams that are meant: all for None, one by its number, or those that a mask marks."""
    if which is None:
        return np.arange(count)
    chosen = as_array(which, "a stream's number or a mask", "biu")
    if chosen.shape == () and chosen.dtype != bool and 0 <= int(chosen) < count:
        return chosen.reshape(1)
    if chosen.shape == (count,) and np.isin(chosen, (0, 1)).all():
        return np.flatnonzero(chosen)
    raise ShapeError(
        f"Expected a stream's number from 0 to {count - 1}, or a mask of {count} true or false values, "
        f"but got {which!r:.60}."
    )
