"""Runs the compiled passes on torch's tensors. Nothing here knows about autograd."""

from __future__ import annotations

import ctypes
import struct
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache, lru_cache
from itertools import compress
from typing import NamedTuple

import torch
from torch import Tensor

from elman.compiler.abi import Work
from elman.compiler.buffers import ask_for_huge_pages, borrow
from elman.compiler.call import Call, Lookup
from elman.compiler.kernel import Kernel, compile_forward, compile_training
from elman.compiler.llvm import amx
from elman.compiler.llvm.jit import Target, host
from elman.compiler.sequences import Sequences, View
from elman.errors import ShapeError
from elman.nn.pool import pool, threads
from elman.nn.step import Step, StepCall, with_precision

# The one tensor that a compiled forward pass leaves for its backward pass.

HEADER = 16  # floats
CHANGED = "Expected the tape that the forward pass made, but it has been changed since."


class Tape:
    """A header, then either every step's kept values, or the states at the start of each segment of `span` steps.

    The header holds the number of groups and the span a byte to a float, so that it survives a saved-tensor
    hook that rounds to bfloat16.
    """

    def __init__(self, tensor: Tensor) -> None:
        plain = tensor.dtype == torch.float32 and tensor.is_cpu and tensor.stride() == (1,)
        if not plain or tensor.shape[0] < HEADER or not tensor.data_ptr():
            raise ShapeError(CHANGED)
        self.tensor, self._header = tensor, (ctypes.c_float * HEADER).from_address(tensor.data_ptr())
        self.body = View(tensor.data_ptr() + 4 * HEADER, (tensor.shape[0] - HEADER,), (1,), "float32")

    @staticmethod
    def new(floats: int, groups: int = 0, span: int = 0, own_memory: bool = False) -> Tape:
        """A compiled graph may reuse or resize what an operator returns, so there the tape needs `own_memory`."""
        if own_memory:
            tape = Tape(torch.empty(HEADER + floats, dtype=torch.float32, device="cpu"))
        else:
            tape = Tape(torch.from_numpy(borrow(HEADER + floats)))
        tape._header[:] = list(struct.pack("qq", groups, span))
        return tape

    def groups_and_span(self) -> tuple[int, ...]:
        digits = self._header[:]
        if not all(0 <= digit < 256 and digit.is_integer() for digit in digits):
            raise ShapeError(CHANGED)
        return struct.unpack("qq", bytes(map(int, digits)))

    def checkpoint(self, segment: int, like: Sequence[Tensor]) -> list[Tensor]:
        sizes = [state.numel() for state in like]
        parts = self.tensor.narrow(0, HEADER + segment * sum(sizes), sum(sizes)).split(sizes)
        return [part.view_as(state) for part, state in zip(parts, like, strict=True)]


class Tables(NamedTuple):
    """The values of a step's first inputs, when they are look-ups. The gradient of the first is that of `table`."""

    rows: Tensor  # int64 [B, T]: the tokens, each times the number of these inputs
    table: Tensor  # [V, inputs, width]

    def ports(self, names: Iterable[str], table: Tensor | None = None) -> dict[str, Lookup]:
        """Each input's rows in this table, or in another that has an axis more before its width."""
        table = self.table if table is None else table
        (V, count, *_), start, size = table.shape, table.data_ptr(), table.stride(1)
        rows = View(self.rows.data_ptr(), self.rows.shape, self.rows.stride(), "int64")
        return {
            name: Lookup(rows, View(start + 4 * at * size, (V * count - at, size), (size, 1), "float32"))
            for at, name in zip(range(count), names, strict=False)
        }


# Which gradients the backward pass will give besides the states': of each input, and last of the weights.
Needs = tuple[bool, ...]

TAPE_LIMIT = 64 << 20  # floats; a longer tape is not kept, but made again a segment at a time
SEGMENT = 2 << 20


def forward(
    run: StepCall, needs: Needs | None, fixed_size: bool = False, tables: Tables | None = None
) -> tuple[list[Tensor], Tensor]:
    """The results, and what `backward` needs. With `fixed_size` the tape's size follows from the shapes alone."""
    run, sequences = _prepare(run)
    step = run.step
    outputs = [_new_rows(run, sequences, width) for width in step.outputs.values()]
    finals = [run.inputs[0].new_empty(sequences.batch, width) for width in step.states.values()]
    if not needs:
        _forward_call(kernels(step, None, host())[0], run, sequences, outputs, run.states, finals).run()
        return outputs + finals, run.inputs[0].new_empty(0)

    kernel = kernels(step, needs, host())[0]
    floats = kernel.plan.tape_floats(sequences.rows, sequences.batch, sequences.steps)
    weights = sum(weight.numel() for weight in run.weights)
    if fixed_size or floats <= max(TAPE_LIMIT, 8 * weights):
        call = _forward_call(kernel, run, sequences, outputs, run.states, finals, tables)
        floats = tape_floats(run, needs) - HEADER if fixed_size else floats
        tape = Tape.new(floats, call.groups, own_memory=fixed_size)
        call.run(tape=tape.body)
        return outputs + finals, tape.tensor

    # Keep only the states at the start of each segment. `backward` runs each again, with a tape.
    span = max(
        max(SEGMENT, weights) * sequences.rows // (floats * sequences.batch), int(sequences.steps**0.5)
    )
    segments = -(-sequences.steps // span)
    tape = Tape.new(segments * sum(final.numel() for final in finals), span=span)
    call = _forward_call(kernels(step, None, host())[0], run, sequences, outputs, finals, finals, tables)
    torch._foreach_copy_(finals, list(run.states))
    for segment in range(segments):
        torch._foreach_copy_(tape.checkpoint(segment, finals), finals)
        call.run(Work.RUN if segment else Work.ALL, (segment * span, (segment + 1) * span))
    return outputs + finals, tape.tensor


def backward(
    run: StepCall, needs: Needs, saved: Tensor, grads: Sequence[Tensor | None], tables: Tables | None = None
) -> list[Tensor | None]:
    """The gradient of each of `run.tensors`, given each result's. Those that `needs` leaves out are None."""
    run, sequences = _prepare(run)
    step, x = run.step, run.inputs[0]
    taping, kernel = kernels(step, needs, host())
    tape = Tape(saved)
    groups, span = tape.groups_and_span()

    given = [
        _rows(x.new_zeros(width).expand(*x.shape[:-1], width) if grad is None else grad)
        for grad, width in zip(grads, step.outputs.values(), strict=False)
    ]
    carried = [grad if grad is None else _dense(grad) for grad in grads[len(given) :]]
    input_grads = {
        name: _new_rows(run, sequences, given.shape[-1])
        for name, given in compress(zip(step.inputs, run.inputs, strict=True), () if tables else needs)
    }
    state_grads = [torch.empty_like(state) for state in run.states]
    weight_grads = _new_gradients(step, run.weights, kernel) if needs[-1] else []
    unwanted = [None] * (len(run.weights) - len(weight_grads))

    split = kernel.split(sequences, threads())
    call = Call(kernel, sequences, run.reverse, split._replace(groups=groups or split.groups), pool())
    call.set_weight_rows("weight", [*map(view, run.weights)], step.places)
    call.set_weight_rows("gradient", [*map(view, weight_grads)], step.places)
    inputs = _inputs(run, tables) | _views(run, _primed(step.outputs), given)
    outputs: Mapping[str, View | Lookup] = _views(run, _primed(input_grads), list(input_grads.values()))
    if tables:
        V, count, width = tables.table.shape
        table_sums = x.new_zeros(V, count, call.parts, width)
        outputs = tables.ports(_primed(step.inputs), table_sums)
    finals = _states(_primed(step.states), state_grads)
    call.set_data(inputs, outputs, _states(_primed(step.states), carried), finals)
    if not span:
        call.run(tape=tape.body)
    else:
        starts = [torch.empty_like(state) for state in run.states]
        unread = [x.new_empty(width).expand(*x.shape[:-1], width) for width in step.outputs.values()]
        again = _forward_call(taping, run, sequences, unread, starts, starts, tables, call.groups)
        part = Tape.new(taping.plan.tape_floats(span * sequences.batch, sequences.batch, span))
        job = Work.PACK | Work.CLEAR | Work.RUN
        for segment in reversed(range(-(-sequences.steps // span))):
            steps = (segment * span, (segment + 1) * span)
            torch._foreach_copy_(starts, tape.checkpoint(segment, starts))
            again.run(job, steps, part.body)
            call.run(job if segment else job | Work.COLLECT, steps, part.body)
            call.set_data(inputs, outputs, finals, finals)
            job = Work.RUN
    if tables:
        input_grads[step.inputs[0]] = table_sums.sum(2)
    return [*map(input_grads.get, step.inputs), *state_grads, *weight_grads, *unwanted]


def tape_floats(run: StepCall, needs: Needs) -> int:
    """The size of a tape that has room for the padding too."""
    x = run.inputs[0]
    plan, batch = kernels(run.step, needs, host())[0].plan, run.states[0].shape[0] if run.states else 0
    if run.batch_sizes is not None:
        return HEADER + plan.tape_floats(x.shape[0], batch, run.batch_sizes.shape[0])
    return HEADER + plan.tape_floats(x.shape[0] * x.shape[1], batch, x.shape[0 if run.time_major else 1])


def sequences_of(run: StepCall) -> Sequences:
    """The batch's layout, which also checks its lengths."""
    shape = run.inputs[0].shape
    if run.batch_sizes is not None:
        return Sequences.packed(run.batch_sizes.tolist(), shape[0])
    B, T = (shape[1], shape[0]) if run.time_major else (shape[0], shape[1])
    return Sequences.dense(B, T) if run.lengths is None else Sequences.padded(run.lengths.tolist(), B, T)


@lru_cache(maxsize=256)
def kernels(step: Step, needs: Needs | None, target: Target) -> tuple[Kernel, ...]:
    bfloat16 = step.precision == "bfloat16"
    if not needs:
        return (compile_forward(step.graph, target, bfloat16),)
    return compile_training(step.graph, list(compress(step.inputs, needs)), needs[-1], target, bfloat16)


def _forward_call(
    kernel: Kernel,
    run: StepCall,
    sequences: Sequences,
    outputs: Sequence[Tensor],
    initial: Sequence[Tensor],
    final: Sequence[Tensor],
    tables: Tables | None = None,
    groups: int = 0,
) -> Call:
    step, split = run.step, kernel.split(sequences, threads())
    call = Call(kernel, sequences, run.reverse, split._replace(groups=groups) if groups else split, pool())
    call.set_weight_rows("weight", [*map(view, run.weights)], step.places)
    inputs = _inputs(run, tables)
    call.set_data(
        inputs, _views(run, step.outputs, outputs), _states(step.states, initial), _states(step.states, final)
    )
    return call


def _inputs(run: StepCall, tables: Tables | None) -> dict[str, View | Lookup]:
    return {**_views(run, run.step.inputs, run.inputs), **(tables.ports(run.step.inputs) if tables else {})}


def _prepare(run: StepCall) -> tuple[StepCall, Sequences]:
    tensors = [*map(_rows, run.inputs), *map(_dense, run.states), *map(_dense, run.weights)]
    return run.with_tensors(tensors), sequences_of(run)


def _dense(tensor: Tensor) -> Tensor:
    return (tensor.resolve_neg() if tensor.is_neg() else tensor).contiguous()


def _rows(tensor: Tensor) -> Tensor:
    """The tensor with contiguous rows. The gradient of a sum is one number repeated, and stays one row."""
    if tensor.stride(-1) == 1 and not tensor.is_neg():
        return tensor
    distinct = tuple(slice(0, 1) if stride == 0 else slice(None) for stride in tensor.stride()[:-1])
    return _dense(tensor[distinct]).expand(tensor.shape)


def _new_rows(run: StepCall, sequences: Sequences, width: int) -> Tensor:
    x = run.inputs[0]
    return new(x, (*x.shape[:-1], width), zero=sequences.ragged)


def _new_gradients(step: Step, weights: Sequence[Tensor], kernel: Kernel) -> list[Tensor]:
    covered = step.covered(kernel.layout.gradients, weights)
    return [new(w, w.shape, zero=not whole) for w, whole in zip(weights, covered, strict=True)]


def new(like: Tensor, shape: Sequence[int], zero: bool = False) -> Tensor:
    tensor = like.new_empty(shape)
    ask_for_huge_pages(tensor.data_ptr(), tensor.nbytes)
    return tensor.zero_() if zero else tensor


def view(tensor: Tensor) -> View:
    kind = (
        "float32" if tensor.dtype is torch.float32 and tensor.is_cpu else f"{tensor.dtype} on {tensor.device}"
    )
    return View(tensor.data_ptr(), tensor.shape, tensor.stride(), kind)


def _views(run: StepCall, names: Iterable[str], tensors: Sequence[Tensor]) -> dict[str, View]:
    views = map(view, tensors)
    return dict(zip(names, map(View.swapped, views) if run.time_major else views, strict=True))


def _states(names: Iterable[str], tensors: Sequence[Tensor | None]) -> dict[str, View]:
    return {name: view(tensor) for name, tensor in zip(names, tensors, strict=True) if tensor is not None}


def _primed(names: Iterable[str]) -> list[str]:
    return [f"{name}'" for name in names]


@cache
def has_bfloat16() -> bool:
    """Whether this CPU multiplies bfloat16 natively. Windows is left out: the routine needs a large stack frame."""
    return host().bfloat16_dot is not None and sys.platform != "win32"


@cache
def bfloat16_is_faster() -> bool:
    """AMD's instruction does twice the work of a multiply-add. Intel's does not, so there it takes AMX."""
    return has_bfloat16() and (host().cpu.startswith("znver") or amx.is_in(amx.as_permitted(host())))


_bfloat16_kernels = ContextVar("bfloat16_kernels", default=False)


@contextmanager
def bfloat16_kernels(enabled: bool) -> Iterator[None]:
    """As autocast, for the compiled passes alone."""
    token = _bfloat16_kernels.set(enabled)
    try:
        yield
    finally:
        _bfloat16_kernels.reset(token)


def uses_bfloat16() -> bool:
    autocast = torch.is_autocast_enabled("cpu") and torch.get_autocast_dtype("cpu") == torch.bfloat16
    return (autocast or _bfloat16_kernels.get()) and has_bfloat16()


def autocast_step(step: Step) -> Step:
    """The step, with its matmuls in bfloat16 if autocast asks for that and the CPU has the instruction."""
    return with_precision(step, "bfloat16") if uses_bfloat16() else step
