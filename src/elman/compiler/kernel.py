"""A pass compiled for this machine, and how it shares a batch among threads."""

from __future__ import annotations

import ctypes
import json
import math
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping
from functools import cache
from types import ModuleType
from typing import TYPE_CHECKING, NamedTuple

from elman.compiler import planner
from elman.compiler.abi import Offsets
from elman.compiler.cache import cached
from elman.compiler.graph import Graph
from elman.compiler.llvm import amx, int8_matmul
from elman.compiler.llvm.jit import Library, Target, compile_module, host
from elman.compiler.llvm.loops import ENTRY, emit_pass
from elman.compiler.llvm.matmul import ROUTINES, emit_routines
from elman.compiler.plan import CHECKPOINT_STEPS, Blocks, Matmul, Nests, Phase, Plan, Stage, Steps
from elman.compiler.sequences import Sequences
from elman.compiler.serialize import to_json
from elman.compiler.shaped import planner as shaped_planner
from elman.compiler.shaped.phases import needs_several_loops
from elman.compiler.threads import Governor

if TYPE_CHECKING:
    import numpy as np
    from llvmlite import ir

CHUNK_ROWS = 128  # rows that are taken through all of a plan's phases while they are in cache
_THREAD_WORK = 400_000  # multiply-adds that are worth waking a thread for
_ROW_WORK = 2_000  # what a row costs besides its matmuls, in the same unit
_ELEMENT_WORK = 4  # and an element of a loop nest
_SHARED_WEIGHTS = 600_000  # from here each thread does better with its own columns than with its own rows
_TEAM_WEIGHTS = 60_000  # below this a step is too short for two barriers


class Partition(NamedTuple):
    """How a batch is shared out. A tape's order follows `groups`, so both passes must use the same number."""

    threads: int = 1
    groups: int = 1
    team: bool = False


class Kernel:
    """Native code for one plan."""

    def __init__(self, plan: Plan, target: Target, key: str, bfloat16: bool = False) -> None:
        self.plan, self.layout, self.shapes = plan, Offsets(plan), plan.graph.shapes
        self.routines = _routines(target, bfloat16)
        self.governors: dict[tuple[int, int, int], Governor] = defaultdict(Governor)
        self._library = load_library(target, key, lambda module: emit_pass(module, self.layout), (ENTRY,))
        self.address = self._library.addresses[0]
        self.function = ctypes.CFUNCTYPE(None, ctypes.c_void_p)(self.address)  # releases the GIL
        looped = [stage for phase in plan.phases if isinstance(phase, Steps) for stage in phase.stages]
        self._weights, self._loop_weights = _count_weights(plan.stages), _count_weights(looped)
        self._blocks = min((phase.count for phase in plan.phases if isinstance(phase, Blocks)), default=0)
        self._row_work = self._weights + _ROW_WORK + sum(map(_count_elements, plan.phases)) * _ELEMENT_WORK

    def split(self, sequences: Sequences, threads: int = 1) -> Partition:
        batch = max(sequences.batch, 1)
        threads = max(1, min(threads, (sequences.rows + 8) * self._row_work // _THREAD_WORK))
        if self._blocks:
            return self._split_blocks(sequences, threads)
        few_rows = batch < 4 * threads and self._loop_weights >= _TEAM_WEIGHTS
        if threads > 1 and (few_rows or self._weights >= _SHARED_WEIGHTS):
            return Partition(threads, -(-batch // CHUNK_ROWS), team=True)
        threads = min(threads, batch)
        return Partition(threads, -(-batch // (CHUNK_ROWS * threads)) * threads)

    def chunk_steps(self, group_rows: int) -> int:
        """The steps in a chunk. A chunk of matrix states starts at a checkpoint."""
        unit = CHECKPOINT_STEPS if self._blocks else 1
        # Each chunk reads all the weights and rewrites their gradients, which costs more once they outgrow the cache.
        rows = CHUNK_ROWS * (2 if self._weights >= _SHARED_WEIGHTS and not self._blocks else 1)
        return max(rows // group_rows // unit, 1) * unit

    def _split_blocks(self, sequences: Sequences, threads: int) -> Partition:
        """Few sequences go together, so that each block of a state stays in cache for many steps."""
        batch = max(sequences.batch, 1)
        steps = max(sequences.rows // batch, 1)
        together = max(CHUNK_ROWS // (min(steps, CHECKPOINT_STEPS) if self._loop_weights else steps), 1)
        if batch % threads and batch < 4 * threads:
            return Partition(threads, -(-batch // max(together, -(-threads // self._blocks))), team=True)
        return Partition(threads, -(-batch // (together * threads)) * threads)


def _count_elements(phase: Phase) -> int:
    nests = (nest for stage in phase.stages if isinstance(stage, Nests) for nest in stage.nests)
    return sum(math.prod(nest.shape) for nest in nests) * (phase.count if isinstance(phase, Blocks) else 1)


def _count_weights(stages: Iterable[Stage]) -> int:
    matrices = [stage.matrix for stage in stages if isinstance(stage, Matmul)]
    return sum(matrix.width * sum(matrix.heights) for matrix in matrices)


def has_one_vector_loop(graph: Graph) -> bool:
    """Whether the planner for vectors suits the graph. Any other needs its weights folded before it is compiled."""
    return planner.is_vector_step(graph) and not needs_several_loops(graph)


def planner_for(graph: Graph) -> ModuleType:
    return planner if has_one_vector_loop(graph) else shaped_planner


def compile_forward(graph: Graph, target: Target | None = None, bfloat16: bool = False) -> Kernel:
    """The kernel that runs a graph over time and keeps nothing."""
    target = target or host()
    return Kernel(
        planner_for(graph).plan_forward(graph, target.lanes), target, json.dumps(to_json(graph)), bfloat16
    )


def compile_int8(graph: Graph, target: Target | None = None) -> Kernel:
    """Like `compile_forward`, with int8 matmuls. Once the kernel has packed its vectors, call `pack_int8`."""
    target = target or host()
    kernel = compile_forward(graph, target)
    kernel.routines = _int8_routines(target)
    return kernel


def pack_int8(kernel: Kernel, weights: Mapping[str, np.ndarray], packed: np.ndarray) -> None:
    for stage, start in kernel.layout.matrices.items():
        words = int8_matmul.pack([weights[name] for name in stage.matrix.names], kernel.plan.lanes)
        packed[start : start + len(words)] = words


def compile_training(
    graph: Graph, inputs: Collection[str], weights: bool, target: Target | None = None, bfloat16: bool = False
) -> tuple[Kernel, Kernel]:
    """The forward kernel that writes a tape, and the backward one, for the gradients that are asked for."""
    target = target or host()
    key = json.dumps([to_json(graph), sorted(inputs), weights])
    forward, backward = planner_for(graph).plan_training(graph, target.lanes, inputs, weights)
    return Kernel(forward, target, f"forward {key}", bfloat16), Kernel(
        backward, target, f"backward {key}", bfloat16
    )


@cache
def _routines(target: Target, bfloat16: bool) -> Library:
    target = amx.as_permitted(target) if bfloat16 else target
    return load_library(
        target, f"routines {bfloat16}", lambda module: emit_routines(module, target, bfloat16), ROUTINES
    )


@cache
def _int8_routines(target: Target) -> Library:
    return load_library(target, "int8", lambda module: int8_matmul.emit_routines(module, target), ROUTINES)


def load_library(
    target: Target, key: str, emit: Callable[[ir.Module], None], names: tuple[str, ...]
) -> Library:
    return Library(cached(f"{target} {key}", lambda: compile_module(emit, target)), names)
