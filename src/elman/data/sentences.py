"""Sentences from whatever a caller gives: files, a DataFrame or lists."""

from __future__ import annotations

import os
import re
from collections.abc import Collection, Mapping, Sequence
from numbers import Real
from typing import Any

from elman.data.conll import BLANK, Sentence, read_tagged, read_untagged, split_words
from elman.data.labels import given_column
from elman.data.options import ReadOptions
from elman.data.sources import check_not_text, is_file, is_folder, is_path, name_of, reopened, suffix
from elman.data.tables import Schema, read_table
from elman.data.tables.layout import find_dialect, lacking
from elman.data.tables.numbers import is_number
from elman.data.tables.reader import is_binary_table, is_frame, is_json
from elman.data.text import read_records
from elman.errors import ElmanError

_COLUMNS = ["sentence", "word"]


def tagged_sentences(
    data: Any, options: ReadOptions, target: str | None, trained: bool = False
) -> list[Sentence]:
    """Those that have a tag, from files, tables, a list of lists of (word, tag), or (sentences, tags).

    The `target` of a `trained` model need not apply to this data.
    """
    items = data if isinstance(data, list | tuple) else [data]
    if items and all(is_table(item, options) for item in items):
        sentences = [one for table in items for one in _from_table(table, options, target or "tag", trained)]
    elif all(map(is_file, items)):
        sentences = [
            one for file in items for one in read_tagged(file, options.encoding, target, trained).sentences
        ]
    else:
        sentences = list(map(_from_pairs, _paired(items)))
    sentences = [one for one in sentences if any(tag != BLANK for tag in one.tags)]
    if not sentences:
        raise ElmanError(f"Expected words with tags, but every tag is {BLANK} or absent. See --target.")
    return sentences


def untagged_sentences(
    data: Any, options: ReadOptions, target: str | None, tags: Collection[str]
) -> list[Sentence]:
    """From a file, a DataFrame, or a list in which each sentence is a string or a list of words."""
    check_not_text(data)
    if is_table(data, options):
        return _from_table(data, options, None, trained=True)
    if is_file(data):
        return read_untagged(data, options.encoding, target, tags).sentences
    sentences = []
    for item in data if hasattr(data, "__iter__") else [data]:
        words = split_words(item) if isinstance(item, str) else item
        if not (_is_list(words) and all(isinstance(word, str) for word in words)):
            raise ElmanError(f"A sentence is a string or a list of words, not {item!r:.60}.")
        sentences.append(Sentence(list(words)))
    return sentences


def is_table(data: Any, options: ReadOptions) -> bool:
    """Whether a column tells the sentences apart, where CoNLL has empty lines."""
    if suffix(data) not in (".csv", ".tsv"):
        return is_binary_table(data) or is_frame(data)
    text = read_records(data, options.encoding).strip()
    if not lacking(_COLUMNS, text.partition("\n")[0].split("\t")):
        return "\n\n" not in text
    return suffix(data) == ".csv" and find_dialect(text).delimiter in ",;"


def holds_words(data: Any, options: ReadOptions) -> tuple[bool, Any]:
    """Whether the data is sentences, and not a table's rows; and the data again, since a pipe is read only once."""
    items = list(data) if isinstance(data, list | tuple) else [data]
    first = items[0] if items else []
    if is_frame(first) or isinstance(first, Mapping):
        names = getattr(first, "column_names", None) or getattr(first, "columns", first)
        return not lacking(["word"], [*map(str, names)]), data
    if is_binary_table(first):
        return bool(read_table(first, options).get("word")), data
    if not is_file(first):
        while _is_list(first) and first:
            first = first[0]
        return isinstance(first, str) or not (isinstance(first, Real) or hasattr(first, "ndim")), data
    if is_folder(first) or suffix(first) in (".conllu", ".conll"):
        return True, data
    text = read_records(first, options.encoding)
    if not (is_path(first) and os.path.isfile(first)):
        data = [reopened(text, first), *items[1:]]
    return _looks_like_words(text[:100_000].strip(), name_of(first)), data


def _looks_like_words(text: str, name: str) -> bool:
    """CoNLL has tabs or spaces between few numbers, and an empty line after each sentence."""
    lines = text.split("\n")
    if re.search(r"""(?i)(^|[,;\t"'])(words?|tokens?)($|[,;\t"'])""", lines[0]):
        return True
    if is_json(text, name):
        return False
    filled = [line for line in lines if line.strip() and line[0] != "#"]
    if find_dialect(text).delimiter in ",;|" and sum("\t" in line for line in filled) < len(filled) / 2:
        return False
    cells = [row[len(row) > 2 and row[0].isdecimal() :] for row in map(str.split, filled)]  # without an index
    numeric = sum(sum(map(is_number, row)) > len(row) / 2 for row in cells)
    measured = sum(any(is_number(cell) for cell in row[:-1]) for row in cells) * ("\n\n" not in text)
    return max(numeric, measured) <= 0.8 * len(filled)


def given_tags(data: Any, target: str | None) -> list[Any]:
    """The tags as the caller holds them, where the sentences are in memory."""
    if (column := given_column(data, target or "tag")) is not None:
        return column
    if _is_list(data) and all(map(_is_list, data)):
        return [tag for pairs in _paired(data) for _, tag in pairs]
    return []


def _paired(items: Sequence[Any]) -> Sequence[Any]:
    """The words and the tags may come apart. Where they could as well be two sentences of pairs, they are."""
    if not (len(items) == 2 and all(_is_list(part) and all(map(_is_list, part)) for part in items)):
        return items
    first, second = (list(map(len, part)) for part in items)
    if set(first + second) <= {2}:
        return items
    if first != second:
        raise ElmanError("Expected (sentences, tags) with a tag for each word, but their lengths differ.")
    return [list(zip(words, tags, strict=True)) for words, tags in zip(*items, strict=True)]


def _is_list(data: object) -> bool:
    return isinstance(data, list | tuple)


def _from_pairs(pairs: Any) -> Sentence:
    if not (_is_list(pairs) and all(_is_list(pair) and len(pair) == 2 for pair in pairs)):
        raise ElmanError(f"Expected a path, or a sentence as a list of (word, tag), but got {pairs!r:.60}.")
    words = [str(word) for word, _ in pairs]
    return Sentence(words, [BLANK if tag is None else str(tag) for _, tag in pairs])


def _from_table(data: Any, options: ReadOptions, target: str | None, trained: bool) -> list[Sentence]:
    """A row a word, with tags if there is a `target`. A sentence's name may stand on its first row alone."""
    table = read_table(data, options, _COLUMNS, trained=Schema([], _COLUMNS) if trained else None)
    names, words = (table.texts(table.find(name, "The tag task")).tolist() for name in _COLUMNS)
    if target and trained and not table.get(target) and table.get("tag"):  # such as xpos, which is CoNLL's
        target = "tag"
    tags = table.texts(table.find(target, "--target")).tolist() if target else [""] * len(words)
    sentences: list[Sentence] = []
    for name, word, tag in zip(names, words, tags, strict=True):
        if not sentences or name not in ("", sentences[-1].name):
            sentences.append(Sentence(name=name))
        sentences[-1].words.append(word.strip())
        sentences[-1].tags.append(tag.strip() or BLANK)
    return sentences
