"""Translates each token on its own, in the source's order."""

from __future__ import annotations

from typing import Any

import numpy as np

from elman.data.ragged import Places, Ragged

NOTHING = -1
_MOST_PAIRS = 20_000
_MOST_CELLS = 20_000_000  # tokens of a source times those of its target, over all the pairs used


def partners(sources: Ragged, targets: Ragged, sizes: tuple[int, int]) -> Places:
    """For each source token, the target token that best shares its lines, by Dice's coefficient."""
    cells = int(sources.lengths @ targets.lengths)
    rows = np.arange(0, len(sources), max(len(sources) // _MOST_PAIRS, cells // _MOST_CELLS) + 1)
    left, right = _presence(sources.take(rows), sizes[0]), _presence(targets.take(rows), sizes[1])
    both = (left.T @ right).tocoo()
    dice = both.data / (left.sum(0)[both.row] + right.sum(0)[both.col])
    order = np.lexsort((both.col, -dice, both.row))
    tokens, firsts = np.unique(both.row[order], return_index=True)
    table = np.full(sizes[0], NOTHING)
    table[tokens] = both.col[order[firsts]]
    return table


def _presence(lines: Ragged, size: int) -> Any:
    """[lines, tokens], sparse. The end token is in every line, and is left out."""
    from scipy.sparse import csr_array

    counted = np.ones(len(lines.values), np.float32)
    counted[lines.starts + lines.lengths - 1] = 0
    counts = csr_array(
        (counted, (np.arange(len(lines)).repeat(lines.lengths), lines.values)), (len(lines), size)
    )
    return (counts > 0).astype(np.float32)
