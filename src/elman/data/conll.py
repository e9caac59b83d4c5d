"""Sentences with a tag for each word: CoNLL-U, CoNLL columns, and plain text that is yet to be tagged."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, field
from sys import intern

from elman.data.sources import Source, name_of, suffix
from elman.data.tables.reader import is_json
from elman.data.text import read_records
from elman.errors import ElmanError

CONLLU = ("id", "form", "lemma", "upos", "xpos", "feats", "head", "deprel", "deps", "misc")
BLANK = "_"  # CoNLL's mark for a value that is not given
_COLUMN_ENDINGS = (".conll", ".tsv", ".bio", ".iob", ".iob2")
_WORD_NAMES = {"word", "words", "token", "tokens", "form", "text"}
_TAG_NAMES = {"tag", "tags", "label", "labels", "pos", "upos", "ner", "ner_tag", "ner_tags"}
_SPAN_TAG = re.compile(r"O|[BIESLU]-\S+")
_PLUS_COLUMNS = re.compile(r"#\s*global\.columns\s*=(.*)")  # the first line of CoNLL-U Plus
_DOCUMENT_START = "-DOCSTART-"
_SETTING = re.compile(r"#[ \t]+\S+[ \t]+=([ \t]|$)")  # a comment such as "# id = 1"
_CONLLU_ID = re.compile(r"\d+([-.]\d+)?")
# Treebanks cut off punctuation and English clitics, and keep addresses and numbers whole.
_WORD = re.compile(
    r"https?://\S*[\w/]|[\w.+-]{1,64}@\w+(?:\.\w+)+|\d+(?:[.,:/]\d+)+|(?:[^\W\d]\.){2,}"
    r"|\w+?(?=n['\u2019]t\b)|n['\u2019]t\b|(?<=\w)['\u2019](?:s|re|ve|ll|d|m)\b"
    r"|[\w\u0300-\u036f\u0900-\u0963\u0966-\u0dff\u0591-\u05bd\u064b-\u065f]+|(\S)\1*",
    re.IGNORECASE,
)


@dataclass
class Sentence:
    words: list[str] = field(default_factory=list)
    tags: list[str] = field(default_factory=list)  # BLANK where there is none
    lines: list[int] = field(default_factory=list)  # of each word in its file, from 0
    name: str | None = None  # its cell in a table's `sentence` column


@dataclass(frozen=True)
class Document:
    """A file's sentences, and enough of the file to write it again with other tags."""

    sentences: list[Sentence]
    lines: list[str]
    column: int | None  # of the tag; None in plain text
    width: int = 0  # columns in a line

    def with_tags(self, tags: Iterable[list[str]]) -> str:
        """The file with these tags in place. Plain text comes back line for line, as word/TAG."""
        pairs = zip(self.sentences, tags, strict=True)
        if self.column is None:
            return "".join(" ".join(map("{}/{}".format, one.words, new)) + "\n" for one, new in pairs)
        lines = list(self.lines)
        for sentence, new in pairs:
            for number, tag in zip(sentence.lines, new, strict=True):
                fields = _fields(lines[number])
                fields[self.column : self.column + 1] = [tag]
                separator = " " if self.width > 1 and "\t" not in lines[number] else "\t"
                lines[number] = separator.join(fields)
        return "\n".join(lines).removesuffix("\n") + "\n"


def split_words(text: str) -> list[str]:
    return [match[0] for match in _WORD.finditer(text)]


def read_tagged(
    source: Source, encoding: str = "utf-8", target: str | None = None, trained: bool = False
) -> Document:
    """`target` names a column, or numbers one from 1. That of a `trained` model need not apply to this file."""
    text = read_records(source, encoding)
    if is_json(text, name_of(source)):
        raise ElmanError(
            f"Expected CoNLL, but {name_of(source)} is JSON. Give a word and its tag on each line, and an empty "
            "line between sentences. In Python, pass each sentence as a list of (word, tag)."
        )
    return _read_columns(text.split("\n"), name_of(source), target, tagged=True, trained=trained)


def read_untagged(source: Source, encoding: str, target: str | None, tags: Collection[str]) -> Document:
    """A file to be tagged. It has columns if its name says so, or if its lines end in the model's `tags`."""
    lines, name = read_records(source, encoding).split("\n"), name_of(source)
    if suffix(name) in _COLUMN_ENDINGS or _is_conllu(lines, name) or _has_columns(lines, tags):
        return _read_columns(lines, name, target, tagged=False, trained=True, tags=tags)
    sentences = [Sentence(split_words(line)) for line in (lines if lines[-1] else lines[:-1])]
    return Document(sentences, lines, None)


def _fields(line: str) -> list[str]:
    """Tabs separate fields where there are any, so that a word can hold a space."""
    line = line.strip(" \t")
    if " " not in line:
        return line.split("\t")
    return [text.strip(" ") for text in line.split("\t")] if "\t" in line else re.split(" +", line)


def _uncommented(lines: Iterable[str]) -> Iterator[str]:
    return (line for line in lines if line.strip() and line[0] != "#")


def _is_conllu(lines: list[str], name: str) -> bool:
    first = _fields(next(_uncommented(lines), ""))
    plain = len(first) == len(CONLLU) and _CONLLU_ID.fullmatch(first[0])
    return suffix(name) == ".conllu" or bool(plain or _PLUS_COLUMNS.match(lines[0]))


def _has_columns(lines: list[str], tags: Collection[str]) -> bool:
    filled = [line for line in _uncommented(lines) if not line.startswith(_DOCUMENT_START)]
    lasts = [fields[-1] for fields in map(_fields, filled) if len(fields) > 1]
    tabbed = 0 < len(lasts) == len(filled) and ("\t" in lines[0] or "\t" in filled[0])
    return tabbed or sum(last == BLANK or last in tags for last in lasts) > len(filled) / 2


def _read_columns(
    lines: list[str], name: str, target: str | None, tagged: bool, trained: bool, tags: Collection[str] = ()
) -> Document:
    conllu, plus = _is_conllu(lines, name), _PLUS_COLUMNS.match(lines[0])
    header = None if conllu else _header(lines)
    names = (plus[1].lower().split() if plus else list(CONLLU)) if conllu else _fields((header or "").lower())
    rows = [_fields(line) for line in _uncommented(lines[:10_000]) if line != header]
    widths = Counter(map(len, rows))
    width = len(names) if conllu else max(widths, key=widths.__getitem__, default=2)
    if tagged and width < 2:
        raise ElmanError(f"Expected a word and its tag, a tab or a space apart, but {name} has one column.")
    rows = [fields for fields in rows if len(fields) == width and fields[0] != _DOCUMENT_START]
    conllu = conllu and names[0] == "id"
    numbered = conllu or (width > 2 and _counts_words([fields[0] for fields in rows]))
    word = next((at for at, one in enumerate(names[:width]) if one in _WORD_NAMES), int(numbered))
    column = _named_column(target, names, word, width, name, trained)
    column = _evident_column(names, word, rows, tags, name) if column is None else column
    sentences = [sentence := Sentence()]
    for number, line in enumerate(lines):
        if numbered and line[:1] == "#":
            continue
        fields = _fields(line)
        if not line.strip() or fields[0] == _DOCUMENT_START or line == header:
            sentences.append(sentence := Sentence())
            continue
        # Outside CoNLL-U, "#" and hashtags are words too, but then the line is shaped like the others.
        if line[0] == "#" and (len(fields) != width or _SETTING.match(line)):
            continue
        if len(fields) != width or (
            conllu and not (fields[0].isdecimal() or _CONLLU_ID.fullmatch(fields[0]))
        ):
            wanted = (
                f"a word's number and {width - 1} more columns"
                if conllu
                else f"{width} columns, as in most lines"
            )
            raise ElmanError(
                f"{name}, line {number + 1}: expected {wanted}, but got {line!r:.80}. "
                "Give one word a line with its tag, and an empty line between sentences."
            )
        if conllu and not fields[0].isdecimal():  # a token of several words, or an empty node
            continue
        if conllu and fields[0] == "1" and sentence.words:
            sentences.append(sentence := Sentence())
        # One string for all the copies of a word takes less memory, and is hashed once.
        sentence.words.append(intern(fields[word]))
        sentence.tags.append(intern(fields[column] if column < width else "") or BLANK)
        sentence.lines.append(number)
    return Document([sentence for sentence in sentences if sentence.words], lines, column, width)


def _header(lines: list[str]) -> str | None:
    """The first line, if it names a column of words and one of tags."""
    first = next(_uncommented(lines), "")
    names = {name.lower() for name in _fields(first)}
    return first if names & _WORD_NAMES and names & _TAG_NAMES else None


def _counts_words(firsts: list[str]) -> bool:
    """Whether the first column numbers each sentence's words, so that the second holds them."""
    return len(firsts) > 1 and all(first.isdecimal() for first in firsts) and firsts[0] in ("0", "1")


def _named_column(
    target: str | None, names: list[str], word: int, width: int, source: str, trained: bool
) -> int | None:
    if target is None:
        return None
    name, tags = target.lower(), names[word + 1 :]
    if name in tags:
        return names.index(name)
    if name.isdecimal() and len(name) < 10 and word + 1 < int(name) <= width:
        return int(name) - 1
    if trained and width - word <= 2:  # there is only one place for a tag
        return None
    choices = f"one of {', '.join(tags)}" if tags else f"a column's number from {word + 2} to {width}"
    raise ElmanError(f"For {source}, --target must be {choices}, not {target!r:.40}.")


def _evident_column(
    names: list[str], word: int, rows: list[list[str]], tags: Collection[str], source: str
) -> int:
    """The last that is named like tags, or holds the model's `tags`, or marks spans as B-LOC does; or else the last."""
    columns = {at: set(cells) for at, cells in enumerate(zip(*rows, strict=True)) if at > word}
    last = max(columns, default=word + 1)
    if named := [at for at, name in enumerate(names) if name in _TAG_NAMES]:
        return names.index("upos") if "upos" in names else named[-1]
    if known := [at for at, cells in columns.items() if cells.issubset(tags)]:
        return max(known, key=lambda at: (len(columns[at]), at))
    spans = [at for at, cells in columns.items() if all(map(_SPAN_TAG.fullmatch, cells))]
    if len(spans) > 1 and last not in spans:
        choices = " or ".join(f"--target {at + 1}" for at in spans)
        raise ElmanError(f"Several columns of {source} hold tags. Pass {choices}.")
    return spans[-1] if spans else last
