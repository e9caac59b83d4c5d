"""Sentences from whatever a caller gives: files, a DataFrame or lists."""

from __future__ import annotations

import io
import os
from collections.abc import Collection
from itertools import groupby
from typing import Any, cast

from elman.errors import ElmanError
from elman.formats.conll import BLANK, Sentence, read_tagged, read_untagged, split_words
from elman.formats.table_reader import read_table
from elman.formats.text import Source

_FILE = str | os.PathLike | io.TextIOBase


def tagged_sentences(data: Any, encoding: str, target: str | None) -> list[Sentence]:
    """Those that have a tag, from files, a DataFrame, or a list of lists of (word, tag)."""
    items = data if isinstance(data, list | tuple) else [data]
    if hasattr(data, "columns"):
        sentences = _from_frame(data, "word", "tag")
    elif all(isinstance(item, _FILE) for item in items):
        sentences = [one for file in items for one in read_tagged(file, encoding, target).sentences]
    else:
        sentences = list(map(_from_pairs, items))
    sentences = [one for one in sentences if any(tag != BLANK for tag in one.tags)]
    if not sentences:
        raise ElmanError(f"Expected words with tags, but every tag is {BLANK} or absent. See --target.")
    return sentences


def untagged_sentences(data: Any, encoding: str, target: str | None, tags: Collection[str]) -> list[Sentence]:
    """From a file, a DataFrame, or a list in which each sentence is a string or a list of words."""
    if isinstance(data, _FILE):
        return read_untagged(cast(Source, data), encoding, target, tags).sentences
    if hasattr(data, "columns"):
        return _from_frame(data, "word")
    sentences = []
    for item in data if hasattr(data, "__iter__") else [data]:
        words = split_words(item) if isinstance(item, str) else item
        if not (isinstance(words, list | tuple) and all(isinstance(word, str) for word in words)):
            raise ElmanError(f"A sentence is a string or a list of words, not {item!r:.60}.")
        sentences.append(Sentence(list(words)))
    return sentences


def _from_pairs(pairs: Any) -> Sentence:
    if not isinstance(pairs, list | tuple) or not all(
        isinstance(pair, list | tuple) and len(pair) == 2 for pair in pairs
    ):
        raise ElmanError(f"Expected a path, or a sentence as a list of (word, tag), but got {pairs!r:.60}.")
    return Sentence(
        [str(word) for word, _ in pairs], [BLANK if tag is None else str(tag) for _, tag in pairs]
    )


def _from_frame(frame: Any, *names: str) -> list[Sentence]:
    table = read_table(frame)
    columns = [table.texts(table.find(name, "The tag task")).tolist() for name in ("sentence", *names)]
    runs = [list(run) for _, run in groupby(zip(*columns, strict=True), lambda row: row[0])]
    return [
        Sentence([row[1] for row in run], [tag or BLANK for row in run for tag in row[2:]]) for run in runs
    ]
