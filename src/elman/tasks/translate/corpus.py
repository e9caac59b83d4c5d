"""Pairs as they are trained on and scored: tidy, and with none left out unannounced."""

from __future__ import annotations

import logging
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from elman.data.line_tokenizer import tidy
from elman.data.options import ReadOptions
from elman.data.parallel import Pairs, read_pairs
from elman.data.ragged import Places
from elman.data.tables import Roles, Schema
from elman.errors import ElmanError
from elman.tasks.overlap import example_hashes
from elman.training.measured import resuming_format_1
from elman.training.splits import stratified_split

log = logging.getLogger("elman")
MAX_HELD_OUT = 2000  # by default: whole outputs are slow to score, and more would go unused


def complete_pairs(
    data: Any, options: ReadOptions, roles: Roles | None = None, schema: Schema | None = None
) -> Pairs:
    """The pairs that have both a source and a target."""
    pairs = read_pairs(data, options, roles, schema)
    pairs = replace(pairs, sources=list(map(tidy, pairs.sources)), targets=list(map(tidy, pairs.targets)))
    whole = np.array([bool(a and b) for a, b in zip(pairs.sources, pairs.targets, strict=True)], bool)
    return filtered(pairs, whole, "a blank source or target")


def filtered(pairs: Pairs, kept: np.ndarray, fault: str) -> Pairs:
    if not kept.any():
        raise ElmanError(f"There is no pair to use in {pairs.name}: every one has {fault}.")
    if left := [pairs.lines[row] for row in np.flatnonzero(~kept).tolist()]:
        log.warning(f"Left out of {pairs.name}, for {fault}: {list_lines(left)}.")
    return take(pairs, np.flatnonzero(kept))


def take(pairs: Pairs, rows: Places) -> Pairs:
    indices = rows.tolist()
    sources, targets = ([lines[row] for row in indices] for lines in (pairs.sources, pairs.targets))
    return replace(pairs, sources=sources, targets=targets, lines=[pairs.lines[row] for row in indices])


def hold_out(pairs: Pairs, fraction: float | None, seed: int) -> tuple[Pairs, Pairs]:
    """The pairs to train on, and those to validate on. A source is held out with all its targets."""
    count = len(pairs.sources)
    if count < 2:
        raise ElmanError(
            f"{pairs.name}: one pair is too few to train and validate on. Give more, or --valid."
        )
    if resuming_format_1():
        train, valid = _format_1_split(pairs.sources, fraction or min(0.1, MAX_HELD_OUT / count), seed)
    else:
        keys = example_hashes(pairs.sources).tolist()
        train, valid = stratified_split(np.zeros(count, np.int64), fraction, seed, keys, MAX_HELD_OUT)
    return take(pairs, train), take(pairs, valid)


def _format_1_split(sources: list[str], fraction: float, seed: int) -> tuple[Places, Places]:
    numbers: dict[str, int] = {}
    groups = np.array([numbers.setdefault(source, len(numbers)) for source in sources])
    if len(numbers) < min(len(groups) / 2, 100) or len(numbers) < 2:
        groups = np.arange(len(groups))
    held = np.isin(groups, stratified_split(np.zeros(groups.max() + 1, np.int64), fraction, seed)[1])
    return np.flatnonzero(~held), np.flatnonzero(held)


def list_lines(lines: Sequence[int]) -> str:
    more = f" and {len(lines) - 5:,} more" if len(lines) > 5 else ""
    return f"line{'s' * (len(lines) > 1)} {', '.join(map(str, lines[:5]))}{more}"
