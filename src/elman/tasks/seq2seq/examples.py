"""Inputs, each with the lines that are right for it."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from elman.data.line_tokenizer import LineTokenizer
from elman.data.ragged import Places, Ragged

MAX_TOKENS = 500  # in a line: attention costs the square of it


class Inputs(Protocol):
    """What an encoder reads. `Ragged` is one."""

    @property
    def lengths(self) -> Places:
        """The positions in each one's memory."""

    def take(self, rows: Places) -> Any:
        """These rows, as inputs too."""


@dataclass(frozen=True, eq=False)
class Examples:
    inputs: Inputs
    references: list[list[str]]  # one or more `tidy` lines for each input
    targets: Ragged  # all the references in order, as token numbers
    target_rows: Ragged  # the indices of each input's references in `targets`

    @classmethod
    def of(cls, inputs: Inputs, references: list[list[str]], tokenizer: LineTokenizer) -> Examples:
        targets = tokenizer.encode((line for lines in references for line in lines), MAX_TOKENS)
        return cls(inputs, references, targets, _in_order(np.array(list(map(len, references)), np.int64)))

    def __len__(self) -> int:
        return len(self.references)

    @property
    def owners(self) -> Places:
        """The input of each target."""
        return np.arange(len(self)).repeat(self.target_rows.lengths)

    @property
    def tokens(self) -> Places:
        """In all of each input's targets."""
        return np.add.reduceat(self.targets.lengths, self.target_rows.starts)

    def take(self, rows: Places) -> Examples:
        taken = self.target_rows.take(rows)
        references = [self.references[row] for row in rows]
        targets = self.targets.take(taken.values)
        return Examples(self.inputs.take(rows), references, targets, _in_order(taken.lengths))

    def at_most(self, count: int) -> Examples:
        """Evenly spaced ones."""
        return self if count >= len(self) else self.take(evenly(len(self), count))


def evenly(count: int, limit: int) -> Places:
    """All of so many rows, or `limit` that are evenly spaced."""
    taken = min(count, limit)
    return np.arange(taken) * count // taken


def _in_order(counts: Places) -> Ragged:
    return Ragged(np.arange(counts.sum()), counts)
