"""The time loop in plain torch operations: any device, any dtype, and every transform that torch has."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import partial

import torch
from torch import Tensor
from torch.nn import functional

from elman.compiler.interpreter import ARITHMETIC, Table, evaluate, flatten
from elman.compiler.shapes import COMPARISONS
from elman.nn.batch import packed_mask
from elman.nn.step import StepCall

_SAME_NAME = (
    "sigmoid",
    "tanh",
    "relu",
    "exp",
    "log",
    "sqrt",
    "abs",
    "sin",
    "cos",
    "erf",
    "detach",
    "maximum",
    "minimum",
    "sum",
)


def torch_table(like: Tensor) -> Table:
    """The graph's operations on tensors of this one's type and device."""

    def comparison(relation: Callable[[Tensor, Tensor], Tensor]) -> Callable[[Tensor, Tensor], Tensor]:
        return lambda a, b: relation(a, b).to(like.dtype)

    def array(values: Sequence[float]) -> Tensor:
        largest = torch.finfo(like.dtype).max
        rounded = [value * math.inf if abs(value) > largest else value for value in values]
        if len(rounded) == 1:  # without a copy from the host
            return torch.full((1,), rounded[0], dtype=like.dtype, device=like.device)
        return torch.tensor(rounded, dtype=like.dtype, device=like.device)

    return {
        **ARITHMETIC,
        **{op: getattr(torch, op) for op in _SAME_NAME},
        **{op: comparison(getattr(torch, op)) for op in COMPARISONS},
        "softplus": partial(functional.softplus, threshold=40),  # exact in float64 too
        "array": array,
        "matmul": lambda value, weight: functional.linear(value, weight).to(like.dtype),
        "max": lambda value, axes: value.detach().amax(axes),
        "broadcast": torch.broadcast_to,
        "transpose": torch.permute,
        "concat": torch.cat,
        "where": lambda condition, a, b: torch.where(condition != 0, a, b),
    }


def with_folded_weights(run: StepCall) -> StepCall:
    """The same call, with all that depends on the weights alone computed now, by differentiable operations."""
    prelude, step = run.step.folded
    with torch.autocast(run.inputs[0].device.type, enabled=False):
        values = evaluate(prelude, torch_table(run.inputs[0]), {}, {}, run.step.weights(run.weights))
    return run._replace(step=step, weights=[values[at] for at in prelude.outputs.values()])


def run_reference(run: StepCall) -> list[Tensor]:
    return on_padded(run, _loop)


def on_padded(run: StepCall, loop: Callable[[StepCall, Tensor | None], list[Tensor]]) -> list[Tensor]:
    """Serve any layout with a loop that takes [T, B, width] inputs and a mask [T, B, 1] of the real steps.

    The loop must keep the states over steps that are not real. Its outputs there are discarded.
    """
    inputs, real, device = list(run.inputs), None, run.inputs[0].device
    if run.batch_sizes is not None:
        real = packed_mask(run.batch_sizes, int(run.batch_sizes[0]))
        places = tuple(index.to(device) for index in real.nonzero(as_tuple=True))
        inputs = [x.new_zeros(*real.shape, x.shape[-1]).index_put(places, x) for x in inputs]
    elif not run.time_major:
        inputs = [x.transpose(0, 1) for x in inputs]
    T, B, _ = inputs[0].shape
    if run.lengths is not None and T and B:
        real = torch.arange(T, device=device)[:, None] < run.lengths.to(device)
    if real is not None:
        real = real.to(device)[:, :, None]
        # Padding becomes a real input, not zeros: a cell may be undefined at zero, and 0 * NaN spoils gradients.
        longest = real[0].to(torch.int8).argmax(0)
        inputs = [torch.where(real, x, x[0].detach().index_select(0, longest).nan_to_num()) for x in inputs]

    if T:
        with torch.autocast("cpu", enabled=False):  # as in the compiled passes
            results = loop(run._replace(inputs=inputs, lengths=None, batch_sizes=None, time_major=True), real)
    else:
        # Empty, but made from the input and the weights, so that a backward pass reaches them.
        nothing = inputs[0].sum(-1, keepdim=True) + sum(weight.sum() for weight in run.weights)
        results = [nothing.expand(0, B, width) for width in run.step.outputs.values()]
        results += [state.clone() for state in run.states]
    outputs, finals = results[: len(run.step.outputs)], results[len(run.step.outputs) :]
    if run.batch_sizes is not None:
        return [y[places] for y in outputs] + finals
    if real is not None:
        outputs = [torch.where(real, y, 0) for y in outputs]
    return [(y if run.time_major else y.transpose(0, 1)).contiguous() for y in outputs] + finals


def _loop(run: StepCall, real: Tensor | None) -> list[Tensor]:
    step, graph = run.step, run.step.graph
    T, B, _ = run.inputs[0].shape
    table, weights = torch_table(run.inputs[0]), step.weights(run.weights)

    # What does not depend on a state is computed for all steps at once, unless it is a matrix at each.
    stepwise = graph.dependents([*graph.find("state").values(), *graph.large])
    inputs = dict(zip(step.inputs, run.inputs, strict=True))
    hoisted = evaluate(graph, table, inputs, {}, weights, known=dict.fromkeys(stepwise, run.inputs[0]))
    read = {arg for at in stepwise for arg in graph.nodes[at].args}
    read |= {*graph.updates.values(), *graph.outputs.values()}
    fixed = {at: value for at, value in enumerate(hoisted) if at not in stepwise}
    by_step = {at: value.unbind(0) for at, value in fixed.items() if at in read and at in graph.varying}

    states = dict(zip(step.states, run.states, strict=True))
    outputs: list[list[Tensor]] = [[] for _ in step.outputs]
    for t in reversed(range(T)) if run.reverse else range(T):
        values = evaluate(
            graph, table, {}, states, weights, fixed | {at: row[t] for at, row in by_step.items()}
        )
        for name, at in graph.updates.items():
            new = flatten(table, values[at], graph.nodes[at], (B,))
            states[name] = new if real is None else torch.where(real[t], new, states[name])
        for output, at in zip(outputs, graph.outputs.values(), strict=True):
            output.append(flatten(table, values[at], graph.nodes[at], (B,)))
    ys = [torch.stack(output[::-1] if run.reverse else output) for output in outputs]
    return ys + [state.contiguous() for state in states.values()]
