"""A pass compiled for this machine, and how it shares a batch among threads."""

from __future__ import annotations

import ctypes
import json
from collections.abc import Callable, Collection, Iterable
from functools import cache
from typing import TYPE_CHECKING, NamedTuple

from elman.compiler.abi import Offsets
from elman.compiler.cache import cached
from elman.compiler.graph import Graph
from elman.compiler.llvm.jit import Library, Target, compile_module, host
from elman.compiler.llvm.loops import ENTRY, emit_pass
from elman.compiler.llvm.matmul import ROUTINES, emit_routines
from elman.compiler.plan import Matmul, Plan, Stage
from elman.compiler.planner import plan_forward, plan_training
from elman.compiler.sequences import Sequences
from elman.compiler.serialize import to_json

if TYPE_CHECKING:
    from llvmlite import ir

CHUNK_ROWS = 128  # rows that are taken through all of a plan's phases while they are in cache
_THREAD_WORK = 400_000  # multiply-adds that are worth waking a thread for
_ROW_WORK = 2_000  # what a row costs besides its products, in the same unit
_SHARED_WEIGHTS = 600_000  # from here each thread does better with its own columns than with its own rows
_TEAM_WEIGHTS = 60_000  # below this a step is too short for two barriers


class Partition(NamedTuple):
    """How a batch is shared out. A tape's order follows `groups`, so both passes must use the same number."""

    threads: int = 1
    groups: int = 1
    team: bool = False


class Kernel:
    """Native code for one plan."""

    def __init__(self, plan: Plan, target: Target, key: str) -> None:
        self.plan, self.layout, self.shapes = plan, Offsets(plan), plan.graph.shapes
        self.routines = _routines(target)
        self._library = load_library(target, key, lambda module: emit_pass(module, self.layout), (ENTRY,))
        self.address = self._library.addresses[0]
        self.function = ctypes.CFUNCTYPE(None, ctypes.c_void_p)(self.address)  # releases the GIL
        self._weights, self._loop_weights = _count_weights(plan.stages), _count_weights(plan.loop)

    def split(self, sequences: Sequences, threads: int = 1) -> Partition:
        batch = max(sequences.batch, 1)
        threads = max(1, min(threads, (sequences.rows + 8) * (self._weights + _ROW_WORK) // _THREAD_WORK))
        few_rows = batch < 4 * threads and self._loop_weights >= _TEAM_WEIGHTS
        if threads > 1 and (few_rows or self._weights >= _SHARED_WEIGHTS):
            return Partition(threads, -(-batch // CHUNK_ROWS), team=True)
        threads = min(threads, batch)
        return Partition(threads, -(-batch // (CHUNK_ROWS * threads)) * threads)


def _count_weights(stages: Iterable[Stage]) -> int:
    matrices = [stage.matrix for stage in stages if isinstance(stage, Matmul)]
    return sum(matrix.width * sum(matrix.heights) for matrix in matrices)


def compile_forward(graph: Graph, target: Target | None = None) -> Kernel:
    """The kernel that runs a sized graph over time and keeps nothing."""
    target = target or host()
    return Kernel(plan_forward(graph, target.lanes), target, json.dumps(to_json(graph)))


def compile_training(
    graph: Graph, inputs: Collection[str], weights: bool, target: Target | None = None
) -> tuple[Kernel, Kernel]:
    """The forward kernel that writes a tape, and the backward one, for the gradients that are asked for."""
    target = target or host()
    key = json.dumps([to_json(graph), sorted(inputs), weights])
    forward, backward = plan_training(graph, target.lanes, inputs, weights)
    return Kernel(forward, target, f"forward {key}"), Kernel(backward, target, f"backward {key}")


@cache
def _routines(target: Target) -> Library:
    return load_library(target, "routines", lambda module: emit_routines(module, target), ROUTINES)


def load_library(
    target: Target, key: str, emit: Callable[[ir.Module], None], names: tuple[str, ...]
) -> Library:
    return Library(cached(f"{target} {key}", lambda: compile_module(emit, target)), names)
