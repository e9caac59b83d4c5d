"""Calls a kernel. This is the one place where arrays are checked before native code sees them."""

from __future__ import annotations

import math
from array import array
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Literal

import numpy as np

from elman.compiler.abi import Arg, Work
from elman.compiler.buffers import borrow
from elman.compiler.kernel import Kernel, Partition
from elman.compiler.rewrite import is_lookup
from elman.compiler.sequences import Sequences, View
from elman.compiler.threads import Pool
from elman.errors import ShapeError

Places = tuple[tuple[str, int, int], ...]  # each weight's name, its array, and its first row there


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
        split: Partition | None = None,
        pool: Pool | None = None,
        packed: np.ndarray | None = None,
    ) -> None:
        self.kernel, self.sequences, self.layout = kernel, sequences, kernel.layout
        layout, (threads, groups, team) = kernel.layout, split or kernel.split(sequences)
        self._pool, self.parts = pool, threads if pool else 1
        workers = 1 if team else self.parts
        self.groups = groups = min(max(groups, 1), sequences.batch)
        group_rows = -(-sequences.batch // groups) if groups else 1
        chunk_steps = max(1, min(kernel.chunk_steps(group_rows), sequences.steps))

        step_floats, chunk_floats = layout.scratch_row_floats()
        scratch = workers * group_rows * (step_floats + chunk_floats * chunk_steps)
        sums = self.parts * layout.thread_floats + workers * layout.worker_floats
        self._memory = borrow(scratch + sums + (layout.packed_floats if packed is None else 0))
        start = self._memory.ctypes.data
        if packed is None:
            self.packed, packed_address = self._memory[scratch + sums :], start + 4 * (scratch + sums)
        else:
            self.packed = packed
            packed_address = _check("packed weights", View.of(packed), (layout.packed_floats,))

        # In the order of `Arg`.
        self.arguments = array("q", [Work.ALL, 0, sequences.steps, 0, sequences.batch, *sequences.addresses])
        self.arguments.extend((reverse, groups, team, group_rows, chunk_steps))
        self.arguments.extend((packed_address, start, start + 4 * scratch))
        self.arguments.extend((self.parts, 0, 0, 0))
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
        outputs: Mapping[str, View | Lookup],
        initial: Mapping[str, View],
        final: Mapping[str, View],
    ) -> None:
        """States are [B, width]; an initial one that is left out is zeros, and a final one may be the initial one."""
        plan, fields, batch = self.kernel.plan, self.layout.fields, self.sequences.batch
        for name, slot in plan.inputs.items():
            self._set_port(fields["input", name], name, inputs[name], slot.width)
        for name, slot in plan.outputs.items():
            if is_lookup(name) != isinstance(outputs[name], Lookup):
                raise ShapeError(
                    f"Expected a table for a look-up's gradient and nothing else, but {name} differs."
                )
            self._set_port(fields["output", name], name, outputs[name], slot.width, self.parts)
        for name, slot in plan.carried.items():
            start, shape = initial.get(name), (batch, slot.width)
            self.arguments[fields["initial", name]] = (
                0 if start is None else _check(f"state {name}", start, shape)
            )
            self.arguments[fields["final", name]] = _check(f"state {name}", final[name], shape)

    def set_job(self, job: Work, steps: tuple[int, int] | None = None, tape: View | None = None) -> None:
        """Choose what `arguments` asks for. `steps` is a range of them; the tape holds just that range."""
        first, last = steps or (0, self.sequences.steps)
        if not 0 <= first <= last:
            raise ShapeError(f"Expected a range of steps, but got {first} to {last}.")
        plan, sequences = self.kernel.plan, self.sequences
        if Work.RUN in job and (plan.tape or plan.checkpoint_floats):
            floats = plan.tape_floats(sequences.rows_between(first, last), sequences.batch, last - first)
            if tape is None or len(tape.shape) != 1 or tape.shape[0] < floats:
                raise ShapeError(f"Expected a tape of {floats} floats, but got {tape and list(tape.shape)}.")
            self.arguments[Arg.TAPE] = _check("tape", tape, tape.shape)
        self.arguments[Arg.JOB], self.arguments[Arg.FIRST], self.arguments[Arg.LAST] = job, first, last

    def run(
        self, job: Work = Work.ALL, steps: tuple[int, int] | None = None, tape: View | None = None
    ) -> None:
        self.set_job(job, steps, tape)
        self.launch()

    def launch(self) -> None:
        """Run the job that is set."""
        if self.parts == 1:
            return self.kernel.function(self.address)
        sequences, arguments = self.sequences, self.arguments
        steps = min(arguments[Arg.LAST] - arguments[Arg.FIRST], sequences.steps)
        rows = 1 + sequences.rows * steps // max(sequences.steps, 1)
        size = (self.parts, rows.bit_length(), sequences.batch.bit_length())
        self.kernel.governors[size].run(rows, self._launch)

    def _launch(self, parallel: bool) -> None:
        pool = self._pool if parallel else None
        self.arguments[Arg.THREAD : Arg.BARRIER + 1] = array("q", pool.addresses if pool else (0, 0, 0))
        if pool:
            pool.parallel(self.kernel.address, self.address, self.parts)
        else:
            self.kernel.function(self.address)

    def _set_port(self, field: int, name: str, given: View | Lookup, width: int, copies: int = 1) -> None:
        shape, table = self.sequences.shape, 0
        if isinstance(given, Lookup):
            view, table = given.rows, _check("table", given.table, (given.table.shape[0], copies * width))
            _check(name, view, shape, free_axes=len(shape), dtype="int64")
        else:
            view = given
            _check(name, view, (*shape, max(width, 1)), free_axes=len(shape))
        # Packed rows are found by adding a step's first row to the sequence's number: both have the one stride.
        port = (view.address, view.strides[0], view.strides[len(shape) - 1], table)
        self.arguments[field : field + len(port)] = array("q", port)


@dataclass(frozen=True)
class Lookup:
    """An input given as row numbers of a table. Whoever fills `rows` keeps them within the table.

    The gradient of a `rewrite.is_lookup` input is added to the rows of a table, which hold a copy for each part.
    """

    rows: View
    table: View


@lru_cache(maxsize=256)
def _weight_fields(kernel: Kernel, kind: str, layouts: tuple, places: Places) -> list[tuple[int, int, int]]:
    """Each weight's argument, array and offset in bytes. The check is remembered: it takes longer than a small pass."""
    fields, where = [], {name: (at, row) for name, at, row in places}
    for name in kernel.layout.weights if kind == "weight" else kernel.layout.gradients:
        (at, row), (height, *rest) = where[name], kernel.shapes[name] or (1,)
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
