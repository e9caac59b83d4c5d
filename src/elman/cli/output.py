"""Results go to standard output, and notices to standard error."""

from __future__ import annotations

import errno
import json
import logging
import os
import re
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import zip_longest
from typing import Any, TextIO

_CONTROL = re.compile("[\0-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff]")


def spelled(text: str) -> str:
    """With control codes spelled out, as `\\x1b`: a terminal must not obey a model's labels or a file's cells."""
    return _CONTROL.sub(lambda found: ascii(found[0])[1:-1], text)


def spell_record(record: logging.LogRecord) -> bool:
    """A logger's filter."""
    record.msg, record.args = spelled(record.getMessage()), ()
    return True


def print_result(text: str) -> None:
    """A file or a pipe is given the text as it is."""
    print(spelled(text) if sys.stdout and sys.stdout.isatty() else text, end="", flush=True)


def notice(message: str) -> None:
    """A notice that cannot be written is dropped: it is not worth the work that it is about."""
    try:
        if sys.stderr:
            print(spelled(message), file=sys.stderr, flush=True)
    except OSError:
        discard(sys.stderr)


@contextmanager
def reporting_saved_work() -> Iterator[None]:
    """For the summary of work that is already saved: failing to print it does not change the exit status."""
    try:
        yield
        if sys.stdout:
            sys.stdout.flush()
    except OSError as error:
        discard(sys.stdout)
        if not is_closed_pipe(error):
            notice(f"Cannot print the result: {error.strerror}.")
    try:
        if sys.stderr:
            sys.stderr.flush()
    except OSError:
        discard(sys.stderr)


def is_closed_pipe(error: BaseException) -> bool:
    """Whether a write failed because its reader has left, as `head` does. Windows calls that an invalid argument."""
    if sys.platform == "win32" and isinstance(error, OSError) and error.errno == errno.EINVAL:
        return error.filename is None
    return isinstance(error, BrokenPipeError)


def discard(stream: TextIO) -> None:
    """Points the stream at the null device. Python would flush it again on exit, and make the status 120."""
    with open(os.devnull, "wb") as nothing:
        os.dup2(nothing.fileno(), stream.fileno())


def print_json(value: Any) -> None:
    """Prints strict JSON, which has no NaN or infinity: they become null."""
    print(json.dumps(json.loads(json.dumps(value), parse_constant=lambda _: None), indent=2))


def print_rows(rows: Iterable[Sequence[str]]) -> None:
    """Prints aligned columns. Users' text stays text: no markup is read in it."""
    table = [list(map(spelled, row)) for row in rows]
    widths = [max(map(len, column)) for column in zip_longest(*table, fillvalue="")]
    for row in table:
        print("  ".join(map(str.ljust, row, widths)).rstrip())
