"""Joins the compiled passes to autograd, and to torch's tracers as opaque operators."""

from __future__ import annotations

from collections.abc import Sequence
from contextvars import copy_context
from types import ModuleType
from typing import Any

import torch
from torch import Tensor
from torch.autograd import forward_ad

from elman.nn import internals, native
from elman.nn.gpu import passes
from elman.nn.paths import fall_back, transform_in_use
from elman.nn.reference import run_reference
from elman.nn.step import Step, StepCall

# `Library.define` rather than `custom_op`, whose first call imports Dynamo and whose jvp is silently zero.
LIBRARY = torch.library.Library("elman", "DEF")
RUN_SCHEMA = (
    "str step, Tensor[] inputs, Tensor[] states, Tensor[] weights, Tensor? lengths, Tensor? batch_sizes, "
    "bool time_major, bool reverse"
)
# On a GPU they keep memory between calls, and replay graphs of their own.
_TAGS = (torch.Tag.cudagraph_unsafe,)
LIBRARY.define(f"forward({RUN_SCHEMA}, bool[] needs) -> Tensor[]", tags=_TAGS)
LIBRARY.define(f"backward({RUN_SCHEMA}, bool[] needs, Tensor tape, Tensor[] grads) -> Tensor[]", tags=_TAGS)


def run_compiled(run: StepCall, traced: bool) -> list[Tensor]:
    """Run native code. When `traced`, it is reached through operators that a tracer can record."""
    if _wants_gradient(run):
        return list(Compiled.apply(run, traced, *run.tensors))
    if traced:
        return torch.ops.elman.forward(*_arguments(run), [])[:-1]
    return _back_end(run).forward(run, None)[0]


class Compiled(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, run: StepCall, traced: bool, *tensors: Tensor) -> tuple[Tensor, ...]:
        needs = (*(x.requires_grad for x in run.inputs), any(weight.requires_grad for weight in run.weights))
        if traced:
            *results, tape = torch.ops.elman.forward(*_arguments(run), needs)
        else:
            results, tape = _back_end(run).forward(run, needs)
        # Only saved tensors are freed after the backward pass, and checked for changes before it.
        ctx.save_for_backward(tape, run.lengths, run.batch_sizes, *tensors)
        ctx.run, ctx.needs, ctx.traced = run.with_tensors([None] * len(tensors)), needs, traced  # type: ignore[list-item]
        ctx.set_materialize_grads(traced)
        # A GPU's backward pass runs in another thread, which would not see `backend(...)`.
        ctx.context = None if run.inputs[0].is_cpu else copy_context()
        return tuple(results)

    @staticmethod
    def backward(ctx: Any, *grads: Tensor | None) -> tuple[Tensor | None, ...]:
        tape, lengths, batch_sizes, *tensors = ctx.saved_tensors
        run = ctx.run.with_tensors(tensors)._replace(lengths=lengths, batch_sizes=batch_sizes)
        given = [grad for grad in grads if grad is not None]
        reason = (
            "the gradient is itself differentiated" if torch.is_grad_enabled() else transform_in_use(given)
        )
        if reason:
            (copy_context() if ctx.context is None else ctx.context).run(fall_back, reason)
            return None, None, *_reference_backward(run, grads, ctx.needs_input_grad[2:])
        if not ctx.traced:
            return None, None, *_back_end(run).backward(run, ctx.needs, tape, grads)
        results = iter(torch.ops.elman.backward(*_arguments(run), ctx.needs, tape, given))
        return None, None, *(next(results) if has else None for has in _has_gradient(run, ctx.needs))


def _reference_backward(
    run: StepCall, grads: Sequence[Tensor | None], wanted: Sequence[bool]
) -> list[Tensor | None]:
    create_graph = torch.is_grad_enabled()
    with torch.enable_grad():
        # Aliases, so that a tensor computed from another does not pass its gradient on twice.
        tensors = [tensor.view_as(tensor) for tensor in run.tensors]
        results = run_reference(run.with_tensors(tensors))
    pairs = [
        (y, grad) for y, grad in zip(results, grads, strict=True) if grad is not None and y.requires_grad
    ]
    outputs, given = [y for y, _ in pairs], [grad for _, grad in pairs]
    leaves = [tensor for tensor, want in zip(tensors, wanted, strict=True) if want]
    found = iter(torch.autograd.grad(outputs, leaves, given, create_graph=create_graph, allow_unused=True))
    return [next(found) if want else None for want in wanted]


def _back_end(run: StepCall) -> ModuleType:
    return native if run.inputs[0].is_cpu else passes


def _wants_gradient(run: StepCall) -> bool:
    return torch.is_grad_enabled() and any(tensor.requires_grad for tensor in run.tensors)


def _has_gradient(run: StepCall, needs: Sequence[bool]) -> list[bool]:
    """For each of `run.tensors`."""
    return [*needs[:-1], *[True] * len(run.states), *[needs[-1]] * len(run.weights)]


def _arguments(run: StepCall) -> tuple[Any, ...]:
    return run.step.text, list(run.inputs), list(run.states), list(run.weights), *run[4:]


def as_run(text: str, *arguments: Any) -> StepCall:
    return StepCall(Step.of(text), *arguments)


def _forward(*arguments: Any) -> list[Tensor]:
    run = as_run(*arguments[:-1])
    results, tape = _back_end(run).forward(run, tuple(arguments[-1]) or None, fixed_size=True)
    return [*results, tape]


def _forward_shapes(*arguments: Any) -> list[Tensor]:
    run, needs = as_run(*arguments[:-1]), tuple(arguments[-1])
    x = run.inputs[0]
    outputs = [x.new_empty((*x.shape[:-1], width)) for width in run.step.outputs.values()]
    finals = [state.new_empty(state.shape) for state in run.states]
    return [*outputs, *finals, x.new_empty(_back_end(run).tape_floats(run, needs) if needs else 0)]


def _forward_under_autograd(*arguments: Any) -> list[Tensor]:
    """A traced graph holds the bare operator, and may itself be differentiated later."""
    run = as_run(*arguments[:-1])
    if forward_ad._current_level >= 0:
        return [*run_reference(run), run.inputs[0].new_empty(0)]
    if _wants_gradient(run):
        return [*run_compiled(run, traced=True), run.inputs[0].new_empty(0)]
    with torch._C._AutoDispatchBelowAutograd():
        return torch.ops.elman.forward(*arguments)


def _backward(*arguments: Any) -> list[Tensor]:
    *rest, needs, tape, grads = arguments
    run = as_run(*rest)
    return [grad for grad in _back_end(run).backward(run, tuple(needs), tape, grads) if grad is not None]


def _backward_shapes(*arguments: Any) -> list[Tensor]:
    run, needs = as_run(*arguments[:-3]), arguments[-3]
    return [
        t.new_empty(t.shape) for t, has in zip(run.tensors, _has_gradient(run, needs), strict=True) if has
    ]


for key in ("CPU", "CUDA"):
    LIBRARY.impl("forward", _forward, key)
    LIBRARY.impl("backward", _backward, key)
LIBRARY.impl("forward", _forward_under_autograd, "Autograd")
if not internals.FAULT:
    LIBRARY._register_fake("forward", _forward_shapes)
    LIBRARY._register_fake("backward", _backward_shapes)
