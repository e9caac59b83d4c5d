"""A compiled pass, and the one place where arrays are checked before native code sees them."""

from __future__ import annotations

import ctypes
import json
import math
from array import array
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, lru_cache
from typing import TYPE_CHECKING, Literal, NamedTuple

import numpy as np

from elman.errors import ShapeError
from elman.graph.nodes import Graph
from elman.graph.serial import to_json
from elman.kernels.buffers import borrow
from elman.kernels.cache import cached
from elman.kernels.layout import Arg, Job, Layout
from elman.kernels.llvm.jit import Library, Target, compile_module, host
from elman.kernels.llvm.loops import ENTRY, emit_pass
from elman.kernels.llvm.product import ROUTINES, emit_routines
from elman.kernels.planner import plan_forward, plan_training
from elman.kernels.sequences import Sequences, View
from elman.kernels.stages import Plan, Product

if TYPE_CHECKING:
    from llvmlite import ir

CHUNK_ROWS = 128  # rows that are taken through all of a plan's phases while they are in cache
_THREAD_WORK = 400_000  # multiply-adds that are worth waking a thread for
_ROW_WORK = 2_000  # what a row costs besides its products, in the same unit
_SHARED_WEIGHTS = 600_000  # from here each thread does better with its own columns than with its own rows
_TEAM_WEIGHTS = 60_000  # below this a step is too short for two barriers


Places = tuple[tuple[str, int, int], ...]  # each weight's name, its array, and its first row there


class Pool(NamedTuple):
    """An OpenMP runtime: `GOMP_parallel`, and the addresses of the functions that its threads call."""

    parallel: Callable[[int, int, int, int], None]
    addresses: tuple[int, int, int]  # omp_get_thread_num, omp_get_num_threads, GOMP_barrier


class Split(NamedTuple):
    """How a batch is shared out. A tape's order follows `groups`, so both passes must use the same number."""

    threads: int = 1
    groups: int = 1
    team: bool = False


class Kernel:
    """Native code for one plan."""

    def __init__(self, plan: Plan, target: Target, key: str) -> None:
        self.plan, self.layout, self.shapes = plan, Layout(plan), plan.graph.shapes
        self.routines = _routines(target)
        self._library = load_library(target, key, lambda module: emit_pass(module, self.layout), (ENTRY,))
        self.address = self._library.addresses[0]
        self.function = ctypes.CFUNCTYPE(None, ctypes.c_void_p)(self.address)  # releases the GIL
        self._weights, self._loop_weights = (
            sum(
                stage.matrix.width * sum(stage.matrix.heights)
                for stage in stages
                if isinstance(stage, Product)
            )
            for stages in (plan.stages, plan.loop)
        )

    def split(self, sequences: Sequences, threads: int = 1) -> Split:
        batch = max(sequences.batch, 1)
        threads = max(1, min(threads, (sequences.rows + 8) * (self._weights + _ROW_WORK) // _THREAD_WORK))
        few_rows = batch < 4 * threads and self._loop_weights >= _TEAM_WEIGHTS
        if threads > 1 and (few_rows or self._weights >= _SHARED_WEIGHTS):
            return Split(threads, -(-batch // CHUNK_ROWS), team=True)
        threads = min(threads, batch)
        return Split(threads, -(-batch // (CHUNK_ROWS * threads)) * threads)


class Call:
    """The arguments of a kernel for one batch, with its working memory. It can be run many times.

        call = Call(kernel, sequences)
        call.set_weights(weights)
        call.set_data(inputs, outputs, initial, final)
        call.run()

    Another call's `packed` buffer can stand in for the weights, if jobs then leave out `Job.PACK`.
    """

    def __init__(
        self,
        kernel: Kernel,
        sequences: Sequences,
        reverse: bool = False,
        split: Split | None = None,
        pool: Pool | None = None,
        packed: np.ndarray | None = None,
    ) -> None:
        self.kernel, self.sequences, self.layout = kernel, sequences, kernel.layout
        layout, (threads, groups, team) = kernel.layout, split or kernel.split(sequences)
        self._pool, self._threads = pool, threads if pool else 1
        workers = 1 if team else self._threads
        self.groups = groups = min(max(groups, 1), sequences.batch)
        group_rows = -(-sequences.batch // groups) if groups else 1
        chunk_steps = max(1, min(CHUNK_ROWS // group_rows, sequences.steps))

        step_floats, chunk_floats = layout.scratch_row_floats()
        scratch = workers * group_rows * (step_floats + chunk_floats * chunk_steps)
        sums = self._threads * layout.thread_floats + workers * layout.worker_floats
        self._memory = borrow(scratch + sums + (layout.packed_floats if packed is None else 0))
        start = self._memory.ctypes.data
        if packed is None:
            self.packed, packed_address = self._memory[scratch + sums :], start + 4 * (scratch + sums)
        else:
            self.packed, packed_address = (
                packed,
                _check("packed weights", View.of(packed), (layout.packed_floats,)),
            )

        self.arguments = array(
            "q", [Job.ALL, 0, sequences.steps, 0, sequences.batch, *sequences.addresses, reverse]
        )
        self.arguments.extend(
            (groups, team, group_rows, chunk_steps, packed_address, start, start + 4 * scratch)
        )
        self.arguments.extend(pool.addresses if pool and self._threads > 1 else (0, 0, 0))
        self.arguments.extend(kernel.routines.addresses)
        self.arguments.extend([0] * (layout.argument_count - len(Arg)))
        self.address = self.arguments.buffer_info()[0]

    def set_weights(self, weights: Mapping[str, View]) -> None:
        self.set_weight_rows(
            "weight", list(weights.values()), tuple((name, at, 0) for at, name in enumerate(weights))
        )

    def set_weight_rows(
        self, kind: Literal["weight", "gradient"], arrays: Sequence[View], places: Places
    ) -> None:
        """Give the weights, or room for their gradients, as ranges of rows in some arrays."""
        layouts = tuple([(view.shape, view.strides, view.dtype, bool(view.address)) for view in arrays])
        for field, at, offset in _weight_fields(self.kernel, kind, layouts, places):
            self.arguments[field] = arrays[at].address + offset

    def set_data(
        self,
        inputs: Mapping[str, View | Lookup],
        outputs: Mapping[str, View],
        initial: Mapping[str, View | None],
        final: Mapping[str, View],
    ) -> None:
        """States are [B, width]; an initial one of None is zeros, and a final one may be the initial one."""
        plan, fields, batch = self.kernel.plan, self.layout.fields, self.sequences.batch
        for name, slot in plan.inputs.items():
            self._set_port(fields["input", name], name, inputs[name], slot.width)
        for name, slot in plan.outputs.items():
            self._set_port(fields["output", name], name, outputs[name], slot.width)
        for name, slot in plan.carried.items():
            start, shape = initial[name], (batch, slot.width)
            self.arguments[fields["initial", name]] = (
                0 if start is None else _check(f"state {name}", start, shape)
            )
            self.arguments[fields["final", name]] = _check(f"state {name}", final[name], shape)

    def set_job(self, job: Job, steps: tuple[int, int] | None = None, tape: View | None = None) -> None:
        """Choose what `arguments` asks for. `steps` is a range of them; the tape holds just that range."""
        first, last = steps or (0, self.sequences.steps)
        if not 0 <= first <= last:
            raise ShapeError(f"Expected a range of steps, but got {first} to {last}.")
        if Job.RUN in job and (row := self.kernel.plan.row_floats["tape"]):
            floats = row * self.sequences.rows_between(first, last)
            if tape is None or len(tape.shape) != 1 or tape.shape[0] < floats:
                raise ShapeError(f"Expected a tape of {floats} floats, but got {tape and list(tape.shape)}.")
            self.arguments[Arg.TAPE] = _check("tape", tape, tape.shape)
        self.arguments[Arg.JOB], self.arguments[Arg.FIRST], self.arguments[Arg.LAST] = job, first, last

    def run(self, job: Job = Job.ALL, steps: tuple[int, int] | None = None, tape: View | None = None) -> None:
        self.set_job(job, steps, tape)
        if self._pool and self._threads > 1:
            self._pool.parallel(self.kernel.address, self.address, self._threads, 0)
        else:
            self.kernel.function(self.address)

    def _set_port(self, field: int, name: str, given: View | Lookup, width: int) -> None:
        shape, table = self.sequences.shape, 0
        if isinstance(given, Lookup):
            view, table = given.rows, _check("table", given.table, (given.table.shape[0], width))
            _check(name, view, shape, free_axes=len(shape), dtype="int64")
        else:
            view = given
            _check(name, view, (*shape, max(width, 1)), free_axes=len(shape))
        # Packed rows are found by adding a step's first row to the sequence's number: both have the one stride.
        port = (view.address, view.strides[0], view.strides[len(shape) - 1], table)
        self.arguments[field : field + len(port)] = array("q", port)


@dataclass(frozen=True)
class Lookup:
    """An input given as row numbers of a table. Whoever fills `rows` keeps them within the table."""

    rows: View
    table: View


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
    return load_library(target, "routines", lambda module: emit_routines(module, target.lanes), ROUTINES)


def load_library(
    target: Target, key: str, emit: Callable[[ir.Module], None], names: tuple[str, ...]
) -> Library:
    return Library(cached(f"{target} {key}", lambda: compile_module(emit, target)), names)


@lru_cache(maxsize=256)
def _weight_fields(kernel: Kernel, kind: str, layouts: tuple, places: Places) -> list[tuple[int, int, int]]:
    """Each weight's argument, array and offset in bytes. The check is remembered: it takes longer than a small pass."""
    fields, where = [], {name: (at, row) for name, at, row in places}
    for name in kernel.layout.weights if kind == "weight" else kernel.layout.gradients:
        (at, row), (height, *rest) = where[name], kernel.shapes[name]
        shape, strides, dtype, has_memory = layouts[at]
        if len(shape) != 1 + len(rest) or not 0 <= row <= shape[0] - height:
            raise ShapeError(
                f"Expected {name} to be {[height, *rest]} from row {row}, but its array is {list(shape)}."
            )
        _check(name, View(has_memory, shape, strides, dtype), (shape[0], *rest))
        fields.append((kernel.layout.fields[kind, name], at, 4 * row * math.prod(rest)))
    return fields


def _check(name: str, view: View, shape: tuple[int, ...], free_axes: int = 0, dtype: str = "float32") -> int:
    """The view's address, if it has this shape and type and is contiguous after its first `free_axes` axes."""
    if view.shape != shape or view.dtype != dtype:
        raise ShapeError(
            f"Expected {name} to be {dtype} {list(shape)}, but got {view.dtype} {list(view.shape)}."
        )
    if 0 in shape:
        return view.address
    stride = 1
    for axis in range(len(shape) - 1, free_axes - 1, -1):
        if shape[axis] > 1 and view.strides[axis] != stride:
            raise ShapeError(
                f"Expected the rows of {name} to be contiguous, but its strides are {view.strides}."
            )
        stride *= shape[axis]
    if not view.address:
        raise ShapeError(f"Expected {name} to have memory of its own, but it has none.")
    return view.address
