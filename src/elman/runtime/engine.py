"""What streams need of whatever does a stack's arithmetic."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Callable
from dataclasses import asdict
from functools import cached_property
from typing import Any, Protocol

import numpy as np

from elman.compiler.serialize import to_json
from elman.runtime.stack import Array, Stack

# Named "LAYER.STATE", such as "0.h", and each [B, width].
States = dict[str, Array]


class Executable(Protocol):
    """Fill `inputs` [B, T, ...], call `run`, and read `outputs` [B, T, O]. The states advance in place."""

    inputs: np.ndarray
    outputs: np.ndarray

    @property
    def run(self) -> Callable[[], None]: ...

    def stop_after(self, steps: int) -> None:
        """From now on, run only this many of the steps."""


class Engine:
    """A stack made ready to run: all that its streams share, and never change."""

    row_floats: int  # the working memory of one step of one stream

    def __init__(self, stack: Stack) -> None:
        self.stack = stack
        self.state_widths: dict[str, int] = {}

    def program(
        self, shape: tuple[int, int], lengths: np.ndarray | None, states: States | None
    ) -> Executable:
        """For inputs of `shape` [B, T]. Without `states`, each row starts empty and nothing is kept."""
        raise NotImplementedError

    def zero_states(self, batch: int) -> States:
        return {name: np.zeros((batch, width), np.float32) for name, width in self.state_widths.items()}

    @cached_property
    def fingerprint(self) -> str:
        """Tells this model from any other. Saved states hold it, so what goes into it must never change."""
        stack = self.stack
        cells: list[Any] = [one.format1_nodes or to_json(one.graph)["nodes"] for one in stack.directions]
        cells += [sorted(asdict(rival.design).items()) for rival in stack.rivals]
        weights = [*(step.weights for step in stack.steps()), *(rival.weights for rival in stack.rivals)]
        arrays = [named[name] for named in weights for name in sorted(named)]
        arrays += [] if stack.embedding is None else [stack.embedding]
        arrays += [] if stack.scaler is None else [stack.scaler.mean, stack.scaler.scale]
        digest = hashlib.sha256(json.dumps(cells).encode())
        for array in arrays:
            digest.update(array.astype("<f4", copy=False).data)
        return digest.hexdigest()[:16]

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.stack,)  # addresses mean nothing in a copy, or in another process
