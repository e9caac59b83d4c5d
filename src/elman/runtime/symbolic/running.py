"""The small steps with a state that delays and pooling are made of."""

from __future__ import annotations

from collections.abc import Sequence

from elman.compiler.graph import Builder, Graph


def delays(width: int, lags: Sequence[int]) -> Graph:
    """The input as it was so many steps ago, for each of these lags in turn; zeros before the start."""
    builder, longest = Builder(), max(lags)
    x, past = builder.leaf("input", "x", (width,)), builder.leaf("state", "past", (longest * width,))
    starts = [(longest - lag) * width for lag in lags]
    whole = starts == [*range(0, past.size, width)]
    y = past if whole else builder.concat(past[start : start + width] for start in starts)
    return builder.finish({"past": builder.concat([past[width:], x]) if longest > 1 else x}, {"y": y})


def counter(width: int) -> Graph:
    """The number of steps so far, this one included."""
    builder = Builder()
    builder.leaf("input", "x", (width,))
    count = builder.leaf("state", "count", (1,)) + 1
    return builder.finish({"count": count}, {"y": count})


def pooling(kind: str, width: int) -> Graph:
    """The "sum" or the "max" of the inputs so far, or the "first"."""
    builder = Builder()
    x, held = builder.leaf("input", "x", (width,)), builder.leaf("state", kind, (width,))
    if kind == "sum":
        return builder.finish({kind: held + x}, {"y": held + x})
    started = builder.leaf("state", "started", (width,))
    y = builder.add("where", started, held if kind == "first" else builder.add("maximum", held, x), x)
    return builder.finish({kind: y, "started": builder.lift(1)}, {"y": y})
