"""Arrays `(X, y)` as the table that regression reads.

X                                   y
[N] or [N, D], or a DataFrame       [N] or [N, O]           one series of N rows
[B, T, D], or a list of [T, D]      [B, T] or [B, T, O]     B series, with a target at every step
                                    [B] or [B, O]           B series, each with a target at its last step
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from elman.data.sources import is_file
from elman.data.tables import Roles, Schema, to_pandas
from elman.errors import ElmanError
from elman.runtime.inputs import as_array

SERIES = "series"  # the column that numbers the series of a batch


class ArrayTable(NamedTuple):
    frame: Any  # a DataFrame, or a dict of columns
    id: list[str]
    inputs: list[str]
    targets: list[str]

    def roles(self, given: Roles) -> Roles:
        """For training: no column's role is guessed, but the user may give one of X's another."""
        if given.target or not self.targets:
            raise ElmanError("Give arrays as a pair, (X, y), with no target=: y holds the targets.")
        inputs = given.inputs or [name for name in self.inputs if name not in given.names]
        return Roles(self.targets, inputs, id=[*self.id, *given.id], time=given.time or ["none"])


def from_arrays(data: Any, schema: Schema | None = None, labels: bool = False) -> ArrayTable | None:
    """None unless `data` is `(X, y)`, or a batch X alone. With a model's `schema`, the columns get its names.

    With `labels`, y may hold anything.
    """
    if not (is_pair(data) or is_batch(data)):
        return None
    from elman.data.examples import note_channels_first

    X, y = map(to_pandas, data) if is_pair(data) else (data, None)
    lengths = None
    if is_batch(X):
        lengths, X = np.array([len(one) for one in X]), _joined(X, "X")
        note_channels_first(np.split(X, np.cumsum(lengths)[:-1]))
        if y is None:  # predicting needs no pandas
            columns = _columns(X, "X", schema.inputs if schema else None)
            series = np.arange(len(lengths)).repeat(lengths)
            return ArrayTable({SERIES: series} | columns, [SERIES], list(columns), [])
    import pandas as pd

    frame = _frame(X, "X", schema.inputs if schema else None)
    inputs, targets = list(frame.columns), []
    if y is not None:
        names = schema.targets if schema else None
        values = (
            _frame(y, "y", names, labels) if lengths is None else _batch_targets(y, lengths, names, labels)
        )
        if len(values) != len(frame):
            raise ElmanError(f"X has {len(frame):,} rows, but y has {len(values):,}.")
        if shared := [name for name in values.columns if name in inputs]:
            raise ElmanError(f"The column {shared[0]!r:.80} is in both X and y. Leave it out of X.")
        frame, targets = pd.concat([frame, values.set_axis(frame.index)], axis=1), list(values.columns)
    if lengths is None:
        return ArrayTable(frame, [], inputs, targets)
    frame.insert(0, SERIES, np.arange(len(lengths)).repeat(lengths))
    return ArrayTable(frame, [SERIES], inputs, targets)


def is_pair(data: Any) -> bool:
    if not isinstance(data, tuple) or len(data) != 2 or any(map(is_file, data)):
        return False
    X, y = (getattr(one, "columns", None) for one in data)
    return X is None or y is None or {*X} != {*y}  # two DataFrames with the same columns are one table


def is_batch(X: Any) -> bool:
    if hasattr(X, "ndim"):
        return X.ndim == 3 and len(X) > 0
    first = X[0] if isinstance(X, list) and X else None
    rows = isinstance(first, list) and first and isinstance(first[0], list)
    return bool(rows) or (getattr(first, "ndim", 0) == 2 and not hasattr(first, "columns"))


def _joined(sequences: Any, name: str) -> np.ndarray:
    arrays = [as_array(one, f"numbers in {name}", "biuf") for one in sequences]
    if len(shapes := {array.shape[1:] for array in arrays}) > 1 or not all(array.size for array in arrays):
        raise ElmanError(
            f"Every series in {name} needs rows of one width, but they have {sorted(shapes)[:4]}."
        )
    return np.concatenate(arrays)


def _batch_targets(y: Any, lengths: np.ndarray, names: list[str] | None, labels: bool) -> Any:
    count = len(y) if hasattr(y, "__len__") else 1
    if count != len(lengths):
        raise ElmanError(f"X has {len(lengths):,} series, but y has {count:,}.")
    each = y.to_numpy() if hasattr(y, "to_numpy") else y
    if all(np.shape(one)[:1] == (length,) for one, length in zip(each, lengths, strict=True)):
        return _frame(np.concatenate([*each]) if labels else _joined(each, "y"), "y", names, labels)
    return (
        _frame(y, "y", names, labels)
        .astype(object if labels else float)
        .set_axis(np.cumsum(lengths) - 1)
        .reindex(range(lengths.sum()))
    )


def _frame(values: Any, part: str, names: list[str] | None, labels: bool = False) -> Any:
    """A DataFrame keeps its names. Other columns get `names`, or else x1, x2 and so on."""
    import pandas as pd

    if isinstance(values, pd.DataFrame) and not isinstance(values.columns, pd.RangeIndex):
        return values.rename(columns=str)
    return pd.DataFrame(_columns(values, part, names, labels))


def _columns(values: Any, part: str, names: list[str] | None, labels: bool = False) -> dict[str, np.ndarray]:
    if labels:
        array = as_array(values, f"labels in {part}", "biufUO")
    else:
        array = as_array(values, f"numbers in {part}", "biuf").astype(np.float64)
    if array.ndim not in (1, 2):
        raise ElmanError(f"Expected X as [N, D] or [B, T, D], and y to match, but got {list(array.shape)}.")
    width = array.shape[1] if array.ndim == 2 else 1
    if names and len(names) != width:
        raise ElmanError(f"The model has {len(names)} columns in {part}, but got {width}.")
    numbered = [part.lower() + (str(at + 1) if width > 1 else "") for at in range(width)]
    return dict(zip(names or numbered, array.reshape(len(array), width).T, strict=True))
