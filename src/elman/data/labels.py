"""Labels and ids are text inside elman. This keeps the type that they came in, and writes lists of labels as text."""

from __future__ import annotations

import ast
import json
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from elman.data.frames import is_pandas
from elman.data.tables import Table, to_pandas
from elman.data.tables.table import folded

_TYPES: dict[str, Callable[[str], Any]] = {
    "str": str,
    "int": int,
    "float": float,
    "bool": lambda text: bool(["False", "True"].index(text)),
}
_ITEM = r"""\s*("([^"\\]|\\.)*"|'([^'\\]|\\.)*'|-?\d+)\s*"""
_LIST = re.compile(rf"[\[({{](({_ITEM},)*({_ITEM})?)[\])}}]|set\(\)")


def label_type(values: Iterable[Any]) -> str:
    """ "int", "float" or "bool" if all the values that are not missing are of that type, and otherwise "str"."""
    kinds = {type(one) for one in values if one is not None and str(one) not in ("nan", "<NA>", "")}
    names = {np.dtype(kind).kind if issubclass(kind, int | float | np.generic) else "" for kind in kinds}
    allowed = {"bool": {"b"}, "int": {"i", "u"}, "float": {"i", "u", "f"}}
    return next((name for name, some in allowed.items() if names and names <= some), "str")


def typed_labels(labels: Sequence[str], kind: str) -> list[Any]:
    """The labels in that `label_type`. They stay text if one is not of it, or if two would become the same."""
    with suppress(ValueError, KeyError):
        values = list(map(_TYPES[kind], labels))
        if len(set(values)) == len(set(labels)):
            return values
    return list(labels)


def given_column(data: Any, name: str) -> list[Any] | None:
    """The values of a column as the caller holds them, if the data is a table in memory that has it."""
    columns: Mapping[Any, Any] = {}
    if is_pandas(data := to_pandas(data)) and data.ndim == 2:
        columns = {key: data.index.get_level_values(key) for key in data.index.names if key is not None}
        if list(data.columns) == list(range(data.shape[1])):
            data = data.rename(columns=lambda at: at + 1)
        columns = {**columns, **dict(data.items())}
    elif isinstance(data, np.ndarray) and data.ndim == 2:
        columns = dict(enumerate(data.T, 1))
    elif isinstance(data, Mapping):
        columns = data
    elif isinstance(data, list) and data and all(isinstance(row, Mapping) for row in data):
        columns = {key: [row.get(key) for row in data] for key in data[0]}
    elif isinstance(data, list | tuple) and data and all(hasattr(one, "columns") for one in data):
        return [value for one in data for value in given_column(one, name) or ()] or None
    found = next((values for key, values in columns.items() if folded(str(key)) == folded(name)), None)
    return None if found is None else found.tolist() if hasattr(found, "tolist") else list(found)


def as_given(cells: list[str], data: Any, table: Table, name: str) -> list[Any]:
    """Cells of the column `name`, such as ids, as `data` holds them. `table` was read from it."""
    given, own = given_column(data, name), table.get(name)
    if given is None or own is None or len(given) != len(table):
        return cells
    values = dict(zip(map(str.strip, table.texts(own).tolist()), given, strict=True))
    return [values.get(cell.strip(), cell) for cell in cells]


def label_list(cell: str) -> list[str] | None:
    """The labels in a cell that holds a list of them, as JSON or Python writes one. None for any other cell."""
    if not (found := _LIST.fullmatch(cell.strip())) or (cell.lstrip()[0] == "(" and "'" not in cell):
        return None  # "(0, 10]" is one label, as pandas names a range
    for parse in (json.loads, ast.literal_eval):
        with suppress(ValueError, SyntaxError):
            return [str(one) for one in parse(f"[{found[1] or ''}]")]
    return None


def list_cell(labels: Iterable[str]) -> str:
    """One spelling for a set of labels, which `label_list` reads."""
    return json.dumps(sorted(set(labels)), ensure_ascii=False)
