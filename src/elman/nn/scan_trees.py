"""Tensors nested in tuples, lists and dicts, as a `Scan` takes and gives them.

torch's pytrees tell a list from a tuple and one order of keys from another, and a hand-written loop does neither.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

from torch import Tensor

from elman.errors import ShapeError

Template: TypeAlias = Any  # the nesting, with each tensor's position in a flat list in its place


def flatten(tree: Any, label: str) -> tuple[Template, list[Tensor]]:
    tensors: list[Tensor] = []

    def position(leaf: Any) -> int:
        if not isinstance(leaf, Tensor):
            raise ShapeError(
                f"Expected {label} to be a tensor, or a tuple or dict of them, but got {shown(tree)}."
            )
        tensors.append(leaf)
        return len(tensors) - 1

    return _map(position, tree), tensors


def rebuild(template: Template, tensors: Sequence[Any]) -> Any:
    return _map(lambda at: tensors[at], template)


def matching(template: Template, tree: Any, partly: bool = False) -> list[Any] | None:
    """The tensors of a tree in the template's order, or None if it is nested otherwise.

    With `partly`, a part may be None or a key left out, and each of its tensors is then None.
    """
    if template is None:
        return [] if tree is None else None
    if isinstance(template, int):
        return [tree] if isinstance(tree, Tensor) or (partly and tree is None) else None
    if isinstance(template, dict):
        tree = {} if partly and tree is None else tree
        if not isinstance(tree, dict) or any(name not in template for name in tree):
            return None
        parts = [matching(part, tree.get(name), partly) for name, part in template.items()]
    else:
        tree = [None] * len(template) if partly and tree is None else tree
        if not isinstance(tree, tuple | list) or len(tree) != len(template):
            return None
        parts = [matching(*pair, partly) for pair in zip(template, tree, strict=True)]
    return (
        None if any(part is None for part in parts) else [tensor for part in parts for tensor in part or ()]
    )


def names(state: Template) -> list[str]:
    """An identifier for each tensor of a state: its key or field if they all have one, and else h, or h0, h1..."""
    count = len(matching(state, None, partly=True) or ())
    keys = list(state) if isinstance(state, dict) else list(getattr(state, "_fields", ()))
    if len(keys) == count and all(
        isinstance(key, str) and key.isascii() and key.isidentifier() for key in keys
    ):
        return keys
    return ["h"] if count == 1 else [f"h{at}" for at in range(count)]


def shown(tree: Any) -> str:
    """The nesting, with each tensor's shape."""
    described = _map(lambda leaf: list(leaf.shape) if isinstance(leaf, Tensor) else type(leaf).__name__, tree)
    return f"{described!r:.300}"


def _map(function: Callable[[Any], Any], tree: Any) -> Any:
    if isinstance(tree, dict):
        return {name: _map(function, part) for name, part in tree.items()}
    if isinstance(tree, tuple | list):
        parts = [_map(function, part) for part in tree]
        return type(tree)(*parts) if hasattr(tree, "_fields") else type(tree)(parts)
    return None if tree is None else function(tree)
