"""The baseline for translation: each token is translated on its own, in the source's order."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from elman.data.line_tokenizer import LineTokenizer
from elman.data.parallel import Pairs
from elman.data.ragged import Places, Ragged
from elman.runtime.model_file import Bundle, array, expect
from elman.tasks.overlap import in_memory
from elman.tasks.seq2seq.examples import MAX_TOKENS

NOTHING = -1
_MAX_PAIRS = 20_000
_MAX_CELLS = 20_000_000  # tokens of a source times those of its target, over all the pairs used


@dataclass(frozen=True, eq=False)
class TokenForToken:
    table: Places  # the target token for each source token, or NOTHING

    name = "token for token"

    @classmethod
    def fit(cls, pairs: Pairs, source: LineTokenizer, target: LineTokenizer) -> TokenForToken:
        rows = slice(None, None, len(pairs.sources) // _MAX_PAIRS + 1)
        lines = source.encode(pairs.sources[rows], MAX_TOKENS), target.encode(pairs.targets[rows], MAX_TOKENS)
        return cls(partners(*lines, (len(source), len(target))))

    @classmethod
    def of(cls, bundle: Bundle, source: LineTokenizer, target: LineTokenizer) -> TokenForToken | None:
        """The one that training fitted, or that a file of format 1 holds."""
        if "private.partners" not in bundle.arrays:
            return in_memory(bundle, "baseline", cls)
        table = array(bundle, "private.partners", len(source), whole=True).astype(np.int64)
        expect(bundle, NOTHING <= table.min() <= table.max() < len(target), "its baseline has unknown tokens")
        return cls(table)

    def translate(self, sources: Ragged, target: LineTokenizer) -> list[str]:
        rows = np.split(self.table[sources.values], sources.starts[1:])
        return [target.decode(row[row != NOTHING]) for row in rows]


def partners(sources: Ragged, targets: Ragged, sizes: tuple[int, int]) -> Places:
    """For each source token, the target token that best shares its lines, by Dice's coefficient."""
    cells = int(sources.lengths @ targets.lengths)
    rows = np.arange(0, len(sources), cells // _MAX_CELLS + 1)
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
