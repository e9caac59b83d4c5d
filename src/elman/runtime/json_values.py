"""JSON from a file that may be a stranger's, checked for its depth and its types."""

from __future__ import annotations

import json
from typing import Any, TypeVar

import msgspec

from elman.errors import ElmanError

T = TypeVar("T")
_MAX_NESTING = 100  # Python reads deeper JSON than it can then print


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
    """A JSON value as `kind`: a dataclass, or an annotation such as `list[str]`.

    Unless it is `any_text`, it must hold no lone surrogate, which cannot be printed, and no integer past 64 bits.
    """
    try:
        converted = msgspec.convert(value, kind)
        if not any_text:
            msgspec.msgpack.encode(converted)  # which can represent neither
    except (msgspec.ValidationError, UnicodeError, OverflowError) as error:
        raise ElmanError(f"a wrong value ({error!s:.200})") from error
    return converted
