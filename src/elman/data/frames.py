"""DataFrames as arguments and results, without needing pandas, which `elman-runtime` lacks."""

from __future__ import annotations

import sys
from collections.abc import Iterator, Mapping, Sequence
from functools import lru_cache
from typing import Any

import numpy as np


class Columns:
    """What stands in for a DataFrame where pandas is not installed.

    result["label"]      # a column, as an array
    result.to_numpy()    # all of them, side by side
    """

    def __init__(self, columns: Mapping[Any, Any]) -> None:
        self._arrays = {name: np.asarray(values) for name, values in columns.items()}
        self.columns = list(columns)

    def __getitem__(self, name: Any) -> np.ndarray:
        return self._arrays[name]

    def __iter__(self) -> Iterator[Any]:
        return iter(self.columns)

    def __len__(self) -> int:
        return min(map(len, self._arrays.values()), default=0)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.asarray(self.to_numpy(), dtype)

    def __repr__(self) -> str:
        return f"Columns({self._arrays})"

    @property
    def shape(self) -> tuple[int, int]:
        return len(self), len(self.columns)

    def to_numpy(self) -> np.ndarray:
        arrays = list(self._arrays.values())
        numeric = all(one.dtype.kind in "biuf" for one in arrays)
        return np.stack(arrays if numeric else [one.astype(object) for one in arrays], axis=1)


def as_frame(columns: Mapping[Any, Any], index: Any = None) -> Any:
    """The columns as a DataFrame, or as `Columns` where pandas is not installed."""
    try:
        import pandas as pd
    except ImportError:
        return Columns(columns)
    if index is None and hasattr(pd.api, "internals") and all(map(_is_single, columns.values())) and columns:
        # pandas' constructor takes longer than a small model does to predict.
        arrays = (
            _text(one[0]).copy() if isinstance(one[0], str) else np.array([one]) for one in columns.values()
        )
        blocks = [(values, np.array([at])) for at, values in enumerate(arrays)]
        return pd.api.internals.create_dataframe_from_blocks(
            blocks, pd.RangeIndex(1), _header(*columns).view()
        )
    return pd.DataFrame(dict(columns), index)


def time_texts(times: np.ndarray, bare_dates: bool = True) -> list[str]:
    """As pandas writes times: with no more digits than some time needs."""
    units = ["M8[D]"] * bare_dates + ["M8[s]", "M8[ms]", "M8[us]"]
    unit = next((one for one in units if (times.astype(one) == times).all()), times.dtype)
    return [text.replace("T", " ") for text in times.astype(unit).astype(str).tolist()]


def matrix_frame(matrix: np.ndarray, names: Sequence[Any], index: Any = None) -> Any:
    """As `as_frame`, for columns that lie side by side."""
    try:
        import pandas as pd
    except ImportError:
        return Columns(dict(zip(names, matrix.T, strict=True)))
    return pd.DataFrame(matrix, index, _header(*names).view())


def _is_single(values: Any) -> bool:
    return (
        type(values) in (list, np.ndarray)
        and len(values) == 1
        and isinstance(values[0], str | int | float | np.float32 | np.int64)
    )


@lru_cache(256)
def _text(text: str) -> Any:
    pd = sys.modules["pandas"]
    return pd.array([text], pd.StringDtype(na_value=np.nan))


@lru_cache(32, typed=True)
def _header(*names: Any) -> Any:
    return sys.modules["pandas"].Index(names)


def is_pandas(data: object) -> bool:
    """Whether it is a DataFrame or a Series. It cannot be unless pandas has been imported."""
    pd = sys.modules.get("pandas")
    return pd is not None and isinstance(data, pd.DataFrame | pd.Series)


def plain_columns(data: Any) -> dict[Any, np.ndarray] | None:
    """The columns of an array, a list of rows or a dict, if each holds only numbers or only texts.

    Unnamed ones are numbered from 0, as pandas numbers them. Anything else is left to pandas.
    """
    if type(data) is np.ndarray and data.ndim in (1, 2):
        data = dict(enumerate(np.atleast_2d(data.T)))
    elif type(data) in (list, tuple) and data:
        kinds = set(map(type, data))
        if kinds == {dict} and all(row.keys() == data[0].keys() for row in data):
            data = {name: [row[name] for row in data] for name in data[0]}
        elif kinds <= {list, tuple} and len(set(map(len, data))) == 1:
            data = dict(enumerate(zip(*data, strict=True)))
        else:
            data = {0: data}
    if type(data) is not dict or not all(map(_is_plain, data.values())):
        return None
    if len(set(map(len, data.values()))) != 1:
        return None
    # As objects, since NumPy's own texts are each as wide as the longest.
    return {
        name: np.asarray(values, object if len(values) and isinstance(values[0], str) else None)
        for name, values in data.items()
    }


def _is_plain(values: Any) -> bool:
    if type(values) is np.ndarray:
        return values.ndim == 1 and values.dtype.kind in "biufU"
    if type(values) not in (list, tuple):
        return False
    kinds = set(map(type, values))
    if kinds <= {int, float}:  # a whole number past 2**53 would lose its last digits
        return all(type(one) is float or abs(one) < 2**53 for one in values)
    return len(kinds) == 1 and issubclass(kinds.pop(), bool | np.integer | np.floating | str)
