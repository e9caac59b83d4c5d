"""JSON from a file that may be a stranger's, checked for its depth and its types."""

from __future__ import annotations

import json
import re
from dataclasses import MISSING, fields, is_dataclass
from functools import cache
from types import NoneType, UnionType
from typing import Any, TypeVar, get_args, get_origin, get_type_hints

from elman.errors import ElmanError

T = TypeVar("T")
_MAX_NESTING = 100  # Python reads deeper JSON than it can then print
_SURROGATE = re.compile("[\ud800-\udfff]")
_hints = cache(get_type_hints)


def parse_json(text: str) -> Any:
    """Raises a ValueError for what is not JSON, or is nested too deeply."""
    try:
        level = [value := json.loads(text)]
    except RecursionError as error:
        raise ValueError("it is nested too deeply") from error
    for _ in range(_MAX_NESTING + 1):
        holders = [one for one in level if type(one) in (dict, list)]
        if not holders:
            return value
        level = [one for holder in holders for one in (holder.values() if type(holder) is dict else holder)]
    raise ValueError("it is nested too deeply")


def entry(description: Any, key: str, kind: type[T]) -> T:
    """One value of a JSON object, which must be of this kind."""
    value = description.get(key) if isinstance(description, dict) else None
    if not isinstance(value, kind) or isinstance(value, bool) != (kind is bool):
        raise ElmanError(f"Its description needs {key!r} ({kind.__name__}), but has {value!r:.80}.")
    return value


def typed(value: Any, kind: Any, any_text: bool = False) -> Any:
    """Any JSON value as `kind`. pydantic does this, but takes longer to import than `elman stream` takes to start."""
    origin, inner = get_origin(kind), get_args(kind)
    if origin is UnionType and inner[1:] == (NoneType,):
        return None if value is None else typed(value, inner[0], any_text)
    if origin is list and isinstance(value, list | tuple):
        if inner == (str,) and all(isinstance(one, str) for one in value):  # at once, for a vocabulary
            typed("".join(value), str, any_text)
            return list(value)
        return [typed(one, inner[0], any_text) for one in value]
    if origin is dict and isinstance(value, dict):
        keys, values = typed([*value], list[str], any_text), [*value.values()]
        return dict(zip(keys, typed(values, list[inner[1]], any_text), strict=True))  # type: ignore[valid-type]
    if isinstance(kind, type) and is_dataclass(kind) and isinstance(value, dict):
        needed = [one.name for one in fields(kind) if one.default is one.default_factory is MISSING]
        if absent := [name for name in needed if name not in value]:
            raise ElmanError(f"no {absent[0]}")
        hints = _hints(kind)
        return kind(**{name: typed(value[name], hints[name], any_text) for name in hints.keys() & value})
    if kind is str and isinstance(value, str) and (any_text or not _SURROGATE.search(value)):
        return value
    if kind is bool and isinstance(value, bool):
        return value
    if kind is float and isinstance(value, float):
        return value
    if kind in (int, float) and type(value) is int and abs(value) < 2**63:
        return kind(value)
    raise ElmanError(f"{value!r:.40} in place of {'a mapping' if is_dataclass(kind) else kind.__name__}")
