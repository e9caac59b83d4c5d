"""CSV that a spreadsheet opens without running any of it."""

from __future__ import annotations

import csv
import io
import re
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from elman.data.frames import Columns, time_texts

_FORMULA = re.compile(r"\s*[=+\-@]|[\t\r]")
_SIGNED_NUMBER = re.compile(r"[-+][0-9]*[.,]?[0-9]+([eE][-+]?[0-9]+)?")


def to_csv(names: Sequence[str], rows: Iterable[Iterable[Any]]) -> str:
    """A text that a spreadsheet would take for a formula gets an apostrophe in front. NaN is an empty cell."""
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow(map(_cell, names))
    writer.writerows(map(_cell, row) for row in rows)
    return text.getvalue()


def frame_to_csv(frame: Any) -> str:
    if isinstance(frame, Columns):
        return to_csv(
            [str(name) for name in frame],
            zip(*(_as_pandas_writes(frame[name]) for name in frame), strict=True),
        )
    columns = [frame.iloc[:, at] for at in range(frame.shape[1])]
    # NumPy's float32 keeps its few digits, and pandas leaves out the clock where every time is a midnight.
    cells = [
        column.to_numpy() if column.dtype.kind == "f" else column.astype(str).tolist() for column in columns
    ]
    return to_csv([str(name) for name in frame.columns], zip(*cells, strict=True))


def _as_pandas_writes(column: np.ndarray) -> Any:
    return time_texts(column) if column.dtype.kind == "M" else column


def _cell(value: Any) -> str:
    if not isinstance(value, str):
        return "" if value is None or value != value else str(value)
    return "'" + value if _FORMULA.match(value) and not _SIGNED_NUMBER.fullmatch(value) else value
