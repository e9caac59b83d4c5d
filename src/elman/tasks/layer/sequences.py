"""The data that a bare or imported stack is given whole: a table, one sequence, or a batch."""

from __future__ import annotations

from typing import Any

import numpy as np

from elman.data.rows import read_rows
from elman.data.sources import is_file
from elman.runtime.inputs import as_array
from elman.runtime.stack import Stack


def columns(stack: Stack) -> int:
    return stack.input_size if stack.embedding is None else 1


def is_table(data: Any) -> bool:
    """Whether it is a file, or a DataFrame that is not just an array: one with a column of times, for instance."""
    return is_file(data) or (hasattr(data, "columns") and np.asarray(data).dtype == object)


def read_sequence(
    stack: Stack, table: Any, encoding: str, decimal: str | None
) -> tuple[np.ndarray, list[str]]:
    """Rows [T, D] or token numbers [T], and the names in the table's header, if it has one."""
    values, names = read_rows(table, columns(stack), encoding, decimal)
    if stack.embedding is not None and (values == values.round()).all():
        return values[:, 0].clip(-1, 1 << 62).astype(np.int64), names
    return values, names


def as_sequences(data: Any) -> np.ndarray:
    return as_array(data, "numbers, in sequences of one length", "biuf")


def is_batch(stack: Stack, xs: np.ndarray) -> bool:
    return xs.ndim >= (3 if stack.embedding is None else 2)
