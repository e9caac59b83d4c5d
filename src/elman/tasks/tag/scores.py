"""How good a sentence's tags are: word by word, and span by span where they mark spans."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from typing import Any

import numpy as np

from elman.data.conll import BLANK

Tags = Sequence[Sequence[str]]  # of each sentence
_OPENS, _CLOSES = ("B-", "S-", "U-"), ("E-", "L-", "S-", "U-")
_IN_A_SPAN = ("I-", *_OPENS, *_CLOSES)


def marks_spans(tags: Collection[str]) -> bool:
    """Whether the tags are BIO, or its kin IOB1, BIOES and BILOU."""
    marks = [tag for tag in tags if tag not in ("O", BLANK)]
    return bool(marks) and all(_prefix(tag) in _IN_A_SPAN for tag in marks) and not set(marks) <= set("ELSU")


def spans(tags: Sequence[str]) -> set[tuple[int, int, str]]:
    """(start, end, kind). As in conlleval, an I- that continues nothing opens a span."""
    found, start, kind = set(), None, ""
    for at, tag in enumerate([*tags, "O"]):
        inside = _prefix(tag) in _IN_A_SPAN
        continues = inside and tag[2:] == kind and _prefix(tag) not in _OPENS
        if start is not None and (not continues or _prefix(tags[at - 1]) in _CLOSES):
            found.add((start, at, kind))
            start = None
        if inside and start is None:
            start, kind = at, tag[2:]
    return found


def score_tags(wanted: Tags, given: Tags, by_span: bool) -> dict[str, float]:
    pairs = list(zip(wanted, given, strict=True))
    right = [a == b for one, other in pairs for a, b in zip(one, other, strict=True) if a != BLANK]
    figures = {"accuracy": float(np.mean(right))}
    if by_span:
        sets = [
            (spans(one), spans([b if a != BLANK else "O" for a, b in zip(one, other, strict=True)]))
            for one, other in pairs
        ]
        hits = sum(len(true & found) for true, found in sets)
        true, found = (sum(len(pair[part]) for pair in sets) for part in (0, 1))
        figures |= {
            "span_precision": hits / max(found, 1),
            "span_recall": hits / max(true, 1),
            "span_f1": 2 * hits / max(true + found, 1),
        }
    return figures


def _prefix(tag: str) -> str:
    return tag + "-" if len(tag) == 1 else tag[:2]


def score_labels(wanted: np.ndarray, given: np.ndarray) -> dict[str, Any]:
    """Of classes by number. The F1 is the mean over those that either has."""
    size = int(max(wanted.max(), given.max())) + 1
    hits = np.bincount(wanted[wanted == given], minlength=size)
    both = np.bincount(wanted, minlength=size) + np.bincount(given.astype(np.int64), minlength=size)
    return {
        "accuracy": float(hits.sum() / len(wanted)),
        "macro_f1": float(np.mean(2 * hits[both > 0] / both[both > 0])),
    }


def class_weights(labels: np.ndarray, classes: int, kind: str | None) -> np.ndarray:
    """[classes] for the loss, with a mean of 1 over the `labels`. Those that are no class's number are passed over."""
    if not kind:
        return np.ones(classes, np.float32)
    counts = np.bincount(labels[(labels >= 0) & (labels < classes)].astype(np.int64), minlength=classes)
    return np.where(counts > 0, counts.sum() / np.count_nonzero(counts) / counts.clip(1), 1).astype(
        np.float32
    )
