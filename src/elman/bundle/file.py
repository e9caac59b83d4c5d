"""The `.elman` file: safetensors, with a JSON description and a checksum. See docs/file-format.md."""

from __future__ import annotations

import os
from dataclasses import dataclass, field
from typing import Any

from elman.bundle import sealed
from elman.bundle.json_values import entry
from elman.bundle.layout import Arrays, pack, unpack
from elman.bundle.stack import Stack
from elman.bundle.weights import list_names
from elman.errors import ElmanError

FORMAT = 1
_MODEL = sealed.Kind(
    "model",
    "elman",
    FORMAT,
    "Models come from `elman train`, `elman.save(layer, path)`, or `elman import` for an ONNX file.",
    {
        "elman-checkpoint": "the checkpoint of a run that has not finished, not a model. "
        "Repeat that `elman train` command with --resume to finish it."
    },
)
_STACK = "stacks.{}."
_MAX_STACKS = 16
_EXTRA = "arrays."


@dataclass(frozen=True, eq=False)
class Bundle:
    """All that a model file holds."""

    task: str  # "layer" for a bare or imported stack
    stack: Stack
    vocabulary: tuple[str, ...] | None = None  # the token of each row of the embedding
    settings: dict[str, Any] = field(default_factory=dict)  # any JSON
    arrays: Arrays = field(default_factory=dict)  # a task's own
    stacks: dict[str, Stack] = field(default_factory=dict)  # further networks that the task joins to `stack`

    def __post_init__(self) -> None:
        if not (self.task.isascii() and self.task.isidentifier() and len(self.task) <= 100):
            raise ElmanError(f'A task has a name such as "text", not {self.task!r:.80}.')
        if self.vocabulary is None:
            if self.task == "text":
                raise ElmanError("A text model needs a vocabulary.")
            return
        tokens = len(self.vocabulary)
        strings = all(isinstance(token, str) for token in self.vocabulary)
        if not strings or len(set(self.vocabulary)) != tokens:
            raise ElmanError("A vocabulary must hold strings, each of them once.")
        rows = 0 if self.stack.embedding is None else len(self.stack.embedding)
        if not 0 < tokens == rows:
            raise ElmanError(f"The vocabulary has {tokens} tokens, but the embedding has {rows} rows.")
        if self.task == "text" and tokens != self.stack.output_size:
            raise ElmanError(
                f"The vocabulary has {tokens} tokens, but the head scores {self.stack.output_size}."
            )


def write(path: str | os.PathLike[str], bundle: Bundle) -> None:
    """Save the bundle. If this fails or is cut short, any earlier file at `path` is left as it was."""
    stacks: dict[str, Any] = {}
    arrays: Arrays = {}
    for name, stack in (bundle.stacks | {"main": bundle.stack}).items():
        stacks[name], weights = pack(stack, _STACK.format(name))
        arrays |= weights
    arrays |= {_EXTRA + name: array for name, array in bundle.arrays.items()}
    description = {
        "task": bundle.task,
        "stacks": stacks,
        "vocabulary": bundle.vocabulary,
        "settings": bundle.settings,
    }
    sealed.write(path, _MODEL, description, arrays)


def read(path: str | os.PathLike[str]) -> Bundle:
    """Load a bundle, and check all of it. Nothing in the file is run."""
    description, arrays = sealed.read(path, _MODEL)
    try:
        described = entry(description, "stacks", dict)
        if len(described) > _MAX_STACKS:
            raise ElmanError(f"A model may have {_MAX_STACKS} networks, and this one has {len(described):,}.")
        stacks = {
            name: unpack(entry(described, name, dict), arrays, _STACK.format(name))
            for name in dict.fromkeys(["main", *described])
        }
        if unused := [name for name in arrays if not name.startswith(_EXTRA)]:
            raise ElmanError(f"It has the unused weights {list_names(unused)}.")
        has_tokens = description.get("vocabulary") is not None
        vocabulary = tuple(entry(description, "vocabulary", list)) if has_tokens else None
        extra = {name.removeprefix(_EXTRA): arrays[name] for name in sorted(arrays)}
        task, settings = entry(description, "task", str), entry(description, "settings", dict)
        return Bundle(task, stacks.pop("main"), vocabulary, settings, extra, stacks)
    except ElmanError as error:
        raise ElmanError(f"{path} is not a usable elman model. {error}") from error
