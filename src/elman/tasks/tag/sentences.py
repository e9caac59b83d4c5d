"""Sentences from whatever a caller gives: files, a DataFrame or lists."""

from __future__ import annotations

from collections.abc import Collection
from typing import Any

from elman.errors import ElmanError
from elman.formats.conll import BLANK, Sentence, read_tagged, read_untagged, split_words
from elman.formats.sources import check_not_text, is_file, suffix
from elman.formats.table_kinds import CONVERTERS, table_text
from elman.formats.table_layout import find_dialect
from elman.formats.table_reader import read_table


def tagged_sentences(data: Any, encoding: str, target: str | None) -> list[Sentence]:
    """Those that have a tag, from files, tables, or a list of lists of (word, tag)."""
    items = data if isinstance(data, list | tuple) else [data]
    if items and all(is_table(item, encoding) for item in items):
        sentences = [one for table in items for one in _from_table(table, encoding, "word", "tag")]
    elif all(map(is_file, items)):
        sentences = [one for file in items for one in read_tagged(file, encoding, target).sentences]
    else:
        sentences = list(map(_from_pairs, items))
    sentences = [one for one in sentences if any(tag != BLANK for tag in one.tags)]
    if not sentences:
        raise ElmanError(f"Expected words with tags, but every tag is {BLANK} or absent. See --target.")
    return sentences


def untagged_sentences(data: Any, encoding: str, target: str | None, tags: Collection[str]) -> list[Sentence]:
    """From a file, a DataFrame, or a list in which each sentence is a string or a list of words."""
    if isinstance(data, str):
        check_not_text(data)
    if is_table(data, encoding):
        return _from_table(data, encoding, "word")
    if is_file(data):
        return read_untagged(data, encoding, target, tags).sentences
    sentences = []
    for item in data if hasattr(data, "__iter__") else [data]:
        words = split_words(item) if isinstance(item, str) else item
        if not (isinstance(words, list | tuple) and all(isinstance(word, str) for word in words)):
            raise ElmanError(f"A sentence is a string or a list of words, not {item!r:.60}.")
        sentences.append(Sentence(list(words)))
    return sentences


def is_table(data: Any, encoding: str) -> bool:
    if suffix(data) in (".csv", *CONVERTERS):
        return find_dialect(table_text(data, encoding)).delimiter in ",;"
    return hasattr(data, "columns")


def _from_pairs(pairs: Any) -> Sentence:
    if not isinstance(pairs, list | tuple) or not all(
        isinstance(pair, list | tuple) and len(pair) == 2 for pair in pairs
    ):
        raise ElmanError(f"Expected a path, or a sentence as a list of (word, tag), but got {pairs!r:.60}.")
    return Sentence(
        [str(word) for word, _ in pairs], [BLANK if tag is None else str(tag) for _, tag in pairs]
    )


def _from_table(data: Any, encoding: str, *names: str) -> list[Sentence]:
    """A row a word. A sentence's name may stand on all its rows, or on the first alone."""
    table = read_table(data, encoding, names=["sentence", "word"])
    columns = [table.texts(table.find(name, "The tag task")).tolist() for name in ("sentence", *names)]
    sentences: list[Sentence] = []
    latest = ""
    for name, text, *tags in zip(*columns, strict=True):
        if not sentences or name not in ("", latest):
            sentences.append(Sentence())
            latest = name
        sentences[-1].words.append(text)
        sentences[-1].tags += [one.strip() or BLANK for one in tags]
    return sentences
