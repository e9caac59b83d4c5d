"""A task's own parts of a bundle, each checked as it is taken. A true checksum earns a file no trust.

tags = setting(bundle, "tags", list[str])
table = array(bundle, "embedding", len(words) + 1, None)
"""

from __future__ import annotations

from typing import Any

import numpy as np

from elman.bundle.file import Bundle
from elman.bundle.json_values import typed
from elman.bundle.stack import Stack
from elman.errors import ElmanError


def unusable(bundle: Bundle, fault: str) -> ElmanError:
    return ElmanError(f"This is not a usable {bundle.task} model: {fault}. Copy or train it again.")


def expect(bundle: Bundle, holds: object, fault: str) -> None:
    if not holds:
        raise unusable(bundle, fault)


def setting(bundle: Bundle, path: str, kind: Any, *, any_text: bool = False) -> Any:
    """The setting at a dotted path, as `kind`: a dataclass or an annotation of JSON values, such as `list[str]`.

    Keys that a dataclass lacks are passed over. Only `any_text`, which is never shown, may hold lone surrogates.
    """
    value: Any = bundle.settings
    for key in path.split("."):
        value = value.get(key) if isinstance(value, dict) else None
    try:
        return typed(value, kind, any_text)
    except ElmanError as error:
        raise unusable(bundle, f"its setting {path} has {error}") from None


def array(bundle: Bundle, name: str, *shape: int | None, whole: bool = False) -> np.ndarray:
    """An array of floats, or of `whole` numbers. None in `shape` stands for any length but zero."""
    found = bundle.arrays.get(name)
    if (
        found is None
        or found.dtype.kind not in ("iu" if whole else "f")
        or found.ndim != len(shape)
        or not all(got and n in (None, got) for n, got in zip(shape, found.shape, strict=True))
    ):
        wanted = ", ".join("any" if n is None else str(n) for n in shape)
        has = "none" if found is None else f"{found.dtype} {list(found.shape)}"
        kind = "whole numbers" if whole else "floats"
        raise unusable(bundle, f"it needs the array {name}, of {kind} [{wanted}], but has {has}")
    return found


def network(
    bundle: Bundle, name: str, *, rows: int | None = None, tokens: int | None = None, gives: int | None = None
) -> Stack:
    """The stack of this name. It reads `rows` of so many numbers, or so many different `tokens`."""
    stack = bundle.stack if name == "main" else bundle.stacks.get(name)
    if stack is None:
        raise unusable(bundle, f"it lacks the network {name}")
    reads = f"rows of {stack.input_size}" if stack.embedding is None else f"{len(stack.embedding)} tokens"
    wanted = f"rows of {rows}" if tokens is None else f"{tokens} tokens"
    expect(bundle, reads == wanted, f"its network {name} must read {wanted}, but reads {reads}")
    fault = f"its network {name} must give {gives} values, but gives {stack.output_size}"
    expect(bundle, gives in (None, stack.output_size), fault)
    return stack
