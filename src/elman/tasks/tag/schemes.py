"""Which tag may follow which, where tags mark spans; and the likeliest tags that obey that."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import pairwise

import numpy as np

from elman.data.conll import BLANK
from elman.tasks.tag.scores import marks_spans

_FORBIDDEN = -1e4  # finite, so that a sentence with no legal tags still gets some
MAX_SPAN_TAGS = 1_000  # a word costs their square


def follows_scheme(tags: Sequence[str], sentences: Iterable[Sequence[str]]) -> bool:
    """Whether these sentences are in BIO, BIOES or BILOU, but for slips. In IOB1 and IO, an I- opens spans."""
    if not (marks_spans(tags) and len(tags) <= MAX_SPAN_TAGS):
        return False
    scheme, numbers = Scheme(tags), {tag: number for number, tag in enumerate(tags)} | {"": -1}
    pairs = Counter(pair for one in sentences for pair in pairwise(["", *one, ""]) if BLANK not in pair)
    slips = sum(count for (a, b), count in pairs.items() if scheme.costs[numbers[a], numbers[b]])
    return slips < 0.2 * sum(count for (_, b), count in pairs.items() if b[:1] in ("B", "S", "U"))


class Scheme:
    """`costs[a, b]` is zero where tag b may follow tag a. The last row and column are a sentence's start and end."""

    def __init__(self, tags: Sequence[str]) -> None:
        marks, kinds = (np.array([tag[part] for tag in [*tags, "O"]]) for part in (slice(1), slice(2, None)))
        closes, continues = np.isin(marks, ("E", "L")), np.isin(marks, ("I", "E", "L"))
        is_open = np.isin(marks, ("B", "I"))[:, None]
        must_close = is_open & np.isin(kinds, kinds[closes])[:, None]
        has_no_opening = ~np.isin(kinds, kinds[marks == "B"])
        legal = np.where(continues, (is_open & (kinds[:, None] == kinds)) | has_no_opening, ~must_close)
        self.costs = np.where(legal, 0.0, _FORBIDDEN)

    def best(self, probabilities: np.ndarray, causal: bool) -> list[int]:
        """A sentence's tags, from [words, tags]. A `causal` choice is never changed by a later word."""
        path = probabilities.argmax(1).tolist()
        if not path or not self.costs[[-1, *path], [*path, -1]].any():
            return path
        scores = np.log(probabilities + 1e-30, dtype=np.float64)
        scores[-1] += self.costs[:-1, -1]
        if causal:
            for at, own in enumerate(scores):
                path[at] = int((own + self.costs[path[at - 1] if at else -1, :-1]).argmax())
            return path
        totals, came_from = scores[0] + self.costs[-1, :-1], []  # Viterbi's algorithm
        for own in scores[1:]:
            steps = totals[:, None] + self.costs[:-1, :-1]
            came_from.append(steps.argmax(0))
            totals = steps.max(0) + own
        path = [int(totals.argmax())]
        for before in reversed(came_from):
            path.append(int(before[path[-1]]))
        return path[::-1]
