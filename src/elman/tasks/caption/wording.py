"""Captions as they are learned, and as they are scored."""

from __future__ import annotations

import re
import unicodedata

from elman.data.line_tokenizer import tidy

_QUOTED = re.compile(r'(?<!\S)" ([^"]+) "(?!\S)')
_LOOSE = re.compile(r" (?=(?:[.,)]|'s|'re|n't)(?!\w))|(?<=\() ")
_JOINERS = "'\N{RIGHT SINGLE QUOTATION MARK}-"


def natural(caption: str) -> str:
    """Undoes the tokenising of sets such as Flickr's: "a dog 's ball ." becomes "a dog's ball."."""
    return _LOOSE.sub("", _QUOTED.sub(r'"\1"', tidy(caption)))


def bare(caption: str) -> str:
    """In lower case and without punctuation, as published scores have it. A full stop is no word got right."""
    marks = {ord(c): " " for c in set(caption) if unicodedata.category(c)[0] == "P" and c not in _JOINERS}
    return tidy(" ".join(word.strip(_JOINERS) for word in caption.lower().translate(marks).split()))
