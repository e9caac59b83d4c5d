"""Runs the compiled passes on torch's tensors. Nothing here knows about autograd."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from functools import lru_cache

import torch
from torch import Tensor

from elman.kernels.buffers import ask_for_huge_pages
from elman.kernels.call import Call
from elman.kernels.kernel import Kernel, compile_forward, compile_training
from elman.kernels.layout import Job
from elman.kernels.llvm.jit import Target, host
from elman.kernels.sequences import Sequences, View
from elman.nn import pool
from elman.nn.step import Run, Step
from elman.nn.tape import HEADER, Tape

# Which gradients the backward pass will give besides the states': of the input, and of the weights.
Needs = tuple[bool, bool]

TAPE_LIMIT = 64 << 20  # floats; a longer tape is not kept, but made again a segment at a time
SEGMENT = 2 << 20


def forward(run: Run, needs: Needs | None, fixed_size: bool = False) -> tuple[list[Tensor], Tensor]:
    """The results, and what `backward` needs. With `fixed_size` the tape's size follows from the shapes alone."""
    run, sequences = _prepare(run)
    step = run.step
    outputs = [_new_rows(run, sequences, width) for width in step.outputs.values()]
    finals = [run.inputs[0].new_empty(sequences.batch, width) for width in step.states.values()]
    if not needs:
        _forward_call(kernels(step, None, host())[0], run, sequences, outputs, run.states, finals).run()
        return outputs + finals, run.inputs[0].new_empty(0)

    kernel = kernels(step, needs, host())[0]
    row = kernel.plan.row_floats["tape"]
    weights = sum(weight.numel() for weight in run.weights)
    if fixed_size or sequences.rows * row <= max(TAPE_LIMIT, 8 * weights):
        call = _forward_call(kernel, run, sequences, outputs, run.states, finals)
        floats = tape_floats(run, needs) - HEADER if fixed_size else sequences.rows * row
        tape = Tape.new(floats, call.groups, own_memory=fixed_size)
        call.run(tape=tape.body)
        return outputs + finals, tape.tensor

    # Keep only the states at the start of each segment. `backward` runs each again, with a tape.
    span = max(max(SEGMENT, weights) // (row * sequences.batch), int(sequences.steps**0.5))
    segments = -(-sequences.steps // span)
    tape = Tape.new(segments * sum(final.numel() for final in finals), span=span)
    call = _forward_call(kernels(step, None, host())[0], run, sequences, outputs, finals, finals)
    torch._foreach_copy_(finals, list(run.states))
    for segment in range(segments):
        torch._foreach_copy_(tape.checkpoint(segment, finals), finals)
        call.run(Job.RUN if segment else Job.ALL, (segment * span, (segment + 1) * span))
    return outputs + finals, tape.tensor


def backward(run: Run, needs: Needs, saved: Tensor, grads: Sequence[Tensor | None]) -> list[Tensor | None]:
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
    x_grad = _new_rows(run, sequences, x.shape[-1]) if needs[0] else None
    state_grads = [torch.empty_like(state) for state in run.states]
    weight_grads = _new_gradients(step, run.weights, kernel) if needs[1] else []
    unwanted = [None] * (len(run.weights) - len(weight_grads))

    split = kernel.split(sequences, pool.threads())
    call = Call(kernel, sequences, run.reverse, split._replace(groups=groups or split.groups), pool.pool())
    call.set_weight_rows("weight", [*map(_view, run.weights)], step.places)
    call.set_weight_rows("gradient", [*map(_view, weight_grads)], step.places)
    inputs = _views(run, step.inputs, run.inputs) | _views(run, _primed(step.outputs), given)
    outputs = {} if x_grad is None else _views(run, ["x'"], [x_grad])
    finals = _states(_primed(step.states), state_grads)
    call.set_data(inputs, outputs, _states(_primed(step.states), carried), finals)
    if not span:
        call.run(tape=tape.body)
    else:
        starts = [torch.empty_like(state) for state in run.states]
        unread = [x.new_empty(width).expand(*x.shape[:-1], width) for width in step.outputs.values()]
        again = _forward_call(taping, run, sequences, unread, starts, starts, call.groups)
        part = Tape.new(span * sequences.batch * taping.plan.row_floats["tape"])
        job = Job.PACK | Job.CLEAR | Job.RUN
        for segment in reversed(range(-(-sequences.steps // span))):
            steps = (segment * span, (segment + 1) * span)
            torch._foreach_copy_(starts, tape.checkpoint(segment, starts))
            again.run(job, steps, part.body)
            call.run(job if segment else job | Job.COLLECT, steps, part.body)
            call.set_data(inputs, outputs, finals, finals)
            job = Job.RUN
    return [x_grad, *[None] * (len(run.inputs) - 1), *state_grads, *weight_grads, *unwanted]


def tape_floats(run: Run, needs: Needs) -> int:
    """The size of a tape that has room for the padding too."""
    x = run.inputs[0]
    rows = x.shape[0] if run.batch_sizes is not None else x.shape[0] * x.shape[1]
    return HEADER + rows * kernels(run.step, needs, host())[0].plan.row_floats["tape"]


def sequences_of(run: Run) -> Sequences:
    """The batch's layout, which also checks its lengths."""
    shape = run.inputs[0].shape
    if run.batch_sizes is not None:
        return Sequences.packed(run.batch_sizes.tolist(), shape[0])
    B, T = (shape[1], shape[0]) if run.time_major else (shape[0], shape[1])
    return Sequences.dense(B, T) if run.lengths is None else Sequences.padded(run.lengths.tolist(), B, T)


@lru_cache(maxsize=256)
def kernels(step: Step, needs: Needs | None, target: Target) -> tuple[Kernel, ...]:
    if not needs:
        return (compile_forward(step.graph, target),)
    return compile_training(step.graph, ["x"] if needs[0] else [], needs[1], target)


def _forward_call(
    kernel: Kernel,
    run: Run,
    sequences: Sequences,
    outputs: Sequence[Tensor],
    initial: Sequence[Tensor],
    final: Sequence[Tensor],
    groups: int = 0,
) -> Call:
    step, split = run.step, kernel.split(sequences, pool.threads())
    call = Call(
        kernel, sequences, run.reverse, split._replace(groups=groups) if groups else split, pool.pool()
    )
    call.set_weight_rows("weight", [*map(_view, run.weights)], step.places)
    inputs = _views(run, step.inputs, run.inputs)
    call.set_data(
        inputs, _views(run, step.outputs, outputs), _states(step.states, initial), _states(step.states, final)
    )
    return call


def _prepare(run: Run) -> tuple[Run, Sequences]:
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


def _new_rows(run: Run, sequences: Sequences, width: int) -> Tensor:
    x = run.inputs[0]
    return _new(x, (*x.shape[:-1], width), zero=sequences.ragged)


def _new_gradients(step: Step, weights: Sequence[Tensor], kernel: Kernel) -> list[Tensor]:
    covered = step.covered(kernel.layout.gradients, weights)
    return [_new(w, w.shape, zero=not whole) for w, whole in zip(weights, covered, strict=True)]


def _new(like: Tensor, shape: Sequence[int], zero: bool) -> Tensor:
    tensor = like.new_empty(shape)
    ask_for_huge_pages(tensor.data_ptr(), tensor.nbytes)
    return tensor.zero_() if zero else tensor


def _view(tensor: Tensor) -> View:
    kind = (
        "float32" if tensor.dtype is torch.float32 and tensor.is_cpu else f"{tensor.dtype} on {tensor.device}"
    )
    return View(tensor.data_ptr(), tensor.shape, tensor.stride(), kind)


def _views(run: Run, names: Iterable[str], tensors: Sequence[Tensor]) -> dict[str, View]:
    views = map(_view, tensors)
    return dict(zip(names, map(View.swapped, views) if run.time_major else views, strict=True))


def _states(names: Iterable[str], tensors: Sequence[Tensor | None]) -> dict[str, View]:
    return {name: _view(tensor) for name, tensor in zip(names, tensors, strict=True) if tensor is not None}


def _primed(names: Iterable[str]) -> list[str]:
    return [f"{name}'" for name in names]
