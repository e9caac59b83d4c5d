"""The kinds of file that hold a table. One that is not text is a module and a line in `CONVERTERS`."""

from __future__ import annotations

import re
from importlib import import_module

from elman.data.sources import Source, is_file, name_of, suffix
from elman.data.table_json import JSON, JSON_LIST
from elman.data.table_layout import NO_DELIMITER, Dialect, find_dialect, records
from elman.data.text import read_records
from elman.errors import ElmanError

# ending: a module whose `as_csv(path)` gives the table with commas and decimal points. So titles, footers and
# dates are found alike in every kind of file.
CONVERTERS = {".xlsx": "elman.data.workbook"}
_DELIMITED = (".csv", ".tsv", ".tab")
_UNREAD = (".xls", ".ods", ".parquet")
_COMPRESSED = (".gz", ".zip", ".bz2", ".xz", ".zst")
_UNSPLIT = re.compile(r"\S[;\t|]\S")  # as in a header that a spreadsheet failed to cut into columns


def named_as_table(data: object) -> bool:
    return is_file(data) and suffix(name_of(data)) in (*_DELIMITED, *JSON, *CONVERTERS, *_UNREAD)


def is_converted(name: str) -> bool:
    return suffix(name) in CONVERTERS


def table_dialect(text: str, name: str) -> Dialect:
    """Of what `table_text` gave. A converter's cells are known, and so are not guessed at again."""
    if not is_converted(name):
        return find_dialect(text)
    commas = Dialect(",", quoted=True)
    _, first = next(records(text, commas, name), (0, []))
    if len(first) > 1:
        return commas
    return find_dialect(text) if _UNSPLIT.search("".join(first)) else Dialect(NO_DELIMITER, quoted=True)


def table_text(
    source: Source, encoding: str, *, as_written: bool = False, one_value: re.Pattern[str] = JSON_LIST
) -> str:
    """As `read_records`, for a file that may be a table."""
    if (ending := suffix(source)) in CONVERTERS:
        return import_module(CONVERTERS[ending]).as_csv(source)
    if ending in _UNREAD:
        raise ElmanError(f"{source} is not a text file. Save it as CSV, or in Python pass a DataFrame.")
    if ending in _COMPRESSED:
        raise ElmanError(f"{source} is compressed. Unpack it, or in Python pass a DataFrame.")
    return read_records(source, encoding, as_written=as_written, one_value=one_value)
