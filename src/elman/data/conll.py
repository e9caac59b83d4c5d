"""Sentences with a tag for each word: CoNLL-U, CoNLL columns, and plain text that is yet to be tagged."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, field

from elman.data.sources import Source, name_of, suffix
from elman.data.table_json import is_json
from elman.data.text import read_records
from elman.errors import ElmanError

CONLLU = ("id", "form", "lemma", "upos", "xpos", "feats", "head", "deprel", "deps", "misc")
BLANK = "_"  # CoNLL's mark for a value that is not given
_COLUMN_ENDINGS = (".conll", ".tsv", ".bio", ".iob", ".iob2")
_WORD_NAMES = {"word", "words", "token", "tokens", "form", "text"}
_TAG_NAMES = {"tag", "tags", "label", "labels", "pos", "upos", "ner", "ner_tag", "ner_tags"}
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


def read_tagged(source: Source, encoding: str = "utf-8", target: str | None = None) -> Document:
    """`target` names a column of CoNLL-U, or numbers one from 1. By default it is UPOS, or else the last."""
    text = read_records(source, encoding)
    if is_json(text, name_of(source)):
        raise ElmanError(
            f"Expected CoNLL, but {name_of(source)} is JSON. Give a word and its tag on each line, and an empty "
            "line between sentences. In Python, pass each sentence as a list of (word, tag)."
        )
    return _read_columns(text.split("\n"), name_of(source), target, tagged=True)


def read_untagged(source: Source, encoding: str, target: str | None, tags: Collection[str]) -> Document:
    """A file to be tagged. It has columns if its name says so, or if its lines end in the model's `tags`."""
    lines, name = read_records(source, encoding).split("\n"), name_of(source)
    if suffix(name) in _COLUMN_ENDINGS or _is_conllu(lines, name) or _has_columns(lines, tags):
        return _read_columns(lines, name, target, tagged=False)
    sentences = [Sentence(split_words(line)) for line in (lines if lines[-1] else lines[:-1])]
    return Document(sentences, lines, None)


def _fields(line: str) -> list[str]:
    """Tabs separate fields where there are any, so that a word can hold a space."""
    line = line.strip(" \t")
    return [text.strip(" ") for text in line.split("\t")] if "\t" in line else re.split(" +", line)


def _uncommented(lines: Iterable[str]) -> Iterator[str]:
    return (line for line in lines if line.strip() and line[0] != "#")


def _is_conllu(lines: list[str], name: str) -> bool:
    first = _fields(next(_uncommented(lines), ""))
    return suffix(name) == ".conllu" or (len(first) == len(CONLLU) and bool(_CONLLU_ID.fullmatch(first[0])))


def _has_columns(lines: list[str], tags: Collection[str]) -> bool:
    filled = [line for line in _uncommented(lines) if not line.startswith(_DOCUMENT_START)]
    lasts = [fields[-1] for fields in map(_fields, filled) if len(fields) > 1]
    tabbed = 0 < len(lasts) == len(filled) and ("\t" in lines[0] or "\t" in filled[0])
    return tabbed or sum(last == BLANK or last in tags for last in lasts) > len(filled) / 2


def _read_columns(lines: list[str], name: str, target: str | None, tagged: bool) -> Document:
    conllu = _is_conllu(lines, name)
    widths = Counter(len(_fields(line)) for line in _uncommented(lines[:10_000]))
    width = len(CONLLU) if conllu else max(widths, key=widths.__getitem__, default=2)
    if tagged and width < 2:
        raise ElmanError(f"Expected a word and its tag, a tab or a space apart, but {name} has one column.")
    column = _tag_column(target, conllu, width, name, tagged)
    header = None if conllu else _header(lines)
    numbered = conllu or (width > 2 and _counts_words([line for line in lines[:1000] if line != header]))
    sentences = [Sentence()]
    for number, line in enumerate(lines):
        fields = _fields(line)
        if not line.strip() or fields[0] == _DOCUMENT_START or line == header:
            sentences.append(Sentence())
            continue
        # Outside CoNLL-U, "#" and hashtags are words too, but then the line is shaped like the others.
        if line[0] == "#" and (numbered or len(fields) != width or _SETTING.match(line)):
            continue
        if len(fields) != width or (conllu and not _CONLLU_ID.fullmatch(fields[0])):
            wanted = "a word's number and 9 more columns" if conllu else f"{width} columns, as in most lines"
            raise ElmanError(
                f"{name}, line {number + 1}: expected {wanted}, but got {line!r:.80}. "
                "Give one word a line with its tag, and an empty line between sentences."
            )
        if conllu and not fields[0].isdecimal():  # a token of several words, or an empty node
            continue
        if conllu and fields[0] == "1":
            sentences.append(Sentence())
        sentences[-1].words.append(fields[1 if numbered else 0])
        sentences[-1].tags.append((fields[column] if column < width else "") or BLANK)
        sentences[-1].lines.append(number)
    return Document([sentence for sentence in sentences if sentence.words], lines, column, width)


def _header(lines: list[str]) -> str | None:
    """The first line, if it names a column of words and one of tags."""
    first = next(_uncommented(lines), "")
    names = {name.lower() for name in _fields(first)}
    return first if names & _WORD_NAMES and names & _TAG_NAMES else None


def _counts_words(lines: list[str]) -> bool:
    """Whether the first column numbers each sentence's words, so that the second holds them."""
    firsts = [_fields(line)[0] for line in _uncommented(lines)]
    return len(firsts) > 1 and all(first.isdecimal() for first in firsts) and firsts[0] in ("0", "1")


def _tag_column(target: str | None, conllu: bool, width: int, source: str, tagged: bool) -> int:
    if target is None:
        return CONLLU.index("upos") if conllu else max(width - 1, 1)
    name = target.lower()
    if conllu and name in CONLLU[2:]:
        return CONLLU.index(name)
    if name.isdecimal() and len(name) < 10 and 1 + conllu < int(name) <= width:
        return int(name) - 1
    if not conllu and width <= 2 and (not tagged or name in CONLLU):  # there is only one place for a tag
        return 1
    choices = f"one of {', '.join(CONLLU[2:])}" if conllu else f"a column's number from 2 to {width}"
    raise ElmanError(f"For {source}, --target must be {choices}, not {target!r:.40}.")
