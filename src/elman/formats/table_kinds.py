"""The kinds of file that hold a table. One that is not text is a module and a line in `CONVERTERS`."""

from __future__ import annotations

import re
from importlib import import_module

from elman.errors import ElmanError
from elman.formats.sources import Source, is_file, is_path, suffix
from elman.formats.table_json import JSON, JSON_LIST
from elman.formats.text import read_records

# ending: a module whose `as_csv(path)` gives the table as text. So titles, footers, numbers and dates are found alike.
CONVERTERS = {".xlsx": "elman.formats.workbook"}
_DELIMITED = (".csv", ".tsv", ".tab")
_UNREAD = (".xls", ".ods", ".parquet")
_COMPRESSED = (".gz", ".zip", ".bz2", ".xz", ".zst")


def named_as_table(data: object) -> bool:
    name = getattr(data, "name", "") if is_file(data) and not is_path(data) else data
    return suffix(name) in (*_DELIMITED, *JSON, *CONVERTERS, *_UNREAD)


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
