"""One long sequence as batches of windows, for backpropagation through time with the state carried."""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray

Tokens = NDArray[np.int32]


def training_window(tokens: Tokens, batch: int, window: int, step: int) -> Tokens:
    """[B, T + 1] tokens. Each row goes on from where it stopped at the step before.

    The rows start evenly spaced and go round the sequence as a ring, so nothing is dropped at its end and
    the cuts between windows move from one epoch to the next.
    """
    starts = np.arange(batch) * len(tokens) // batch + step * window
    return tokens[(starts[:, None] + np.arange(window + 1)) % len(tokens)]


def scoring_places(length: int, most: int, shortest: int = 2000, rows: int = 32) -> NDArray[np.int64]:
    """[B, T] places in a sequence, to score side by side; those from `length` on are padding.

    They cover every place but the first, or about `most` of them in evenly spaced runs. Each row starts
    from an empty state, so rows are no shorter than `shortest` where there is a choice.
    """
    wanted = min(length - 1, most)
    rows = max(1, min(rows, wanted // shortest))
    stride = -(-(length - 1) // rows)
    return 1 + stride * np.arange(rows)[:, None] + np.arange(-(-wanted // rows))
