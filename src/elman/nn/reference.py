"""The time loop in plain torch operations: any device, any dtype, and every transform that torch has."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor
from torch.nn import functional

from elman.compiler.interpreter import ARITHMETIC, Table, evaluate
from elman.nn.batch import packed_mask
from elman.nn.step import StepCall


def torch_table(like: Tensor) -> Table:
    """The graph's operations on tensors of this one's type and device."""

    def comparison(relation: Callable[[Tensor, Tensor], Tensor]) -> Callable[[Tensor, Tensor], Tensor]:
        return lambda a, b: relation(a, b).to(like.dtype)

    def constant(value: float) -> Tensor:
        rounded = value * math.inf if abs(value) > torch.finfo(like.dtype).max else value
        return torch.full((1,), rounded, dtype=like.dtype, device=like.device)

    return {
        **ARITHMETIC,
        **{op: getattr(torch, op) for op in ("sigmoid", "tanh", "relu", "exp", "log", "sqrt", "abs")},
        **{op: comparison(getattr(torch, op)) for op in ("lt", "le", "eq", "ne")},
        "maximum": torch.maximum,
        "minimum": torch.minimum,
        "softplus": partial(functional.softplus, threshold=40),  # exact in float64 too
        "const": constant,
        "product": lambda value, weight: functional.linear(value, weight).to(like.dtype),
        "spread": lambda value, width: value.expand(*value.shape[:-1], width),
        "mean": lambda value: value.mean(-1, keepdim=True),
        "peak": lambda value: value.detach().amax(-1, keepdim=True),
        "where": lambda condition, a, b: torch.where(condition != 0, a, b),
    }


def run_reference(run: StepCall) -> list[Tensor]:
    return on_padded(run, _loop)


def on_padded(run: StepCall, loop: Callable[[StepCall, Tensor | None], list[Tensor]]) -> list[Tensor]:
    """Serve any layout with a loop that takes [T, B, width] inputs and a mask [T, B, 1] of the real steps.

    The loop must keep the states over steps that are not real. Its outputs there are discarded.
    """
    inputs, real, device = list(run.inputs), None, run.inputs[0].device
    if run.batch_sizes is not None:
        real = packed_mask(run.batch_sizes, run.states[0].shape[0])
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

    # What does not depend on a state is computed for all steps at once.
    carried = graph.dependents(graph.find("state").values())
    inputs = dict(zip(step.inputs, run.inputs, strict=True))
    hoisted = evaluate(graph, table, inputs, {}, weights, known=dict.fromkeys(carried, run.inputs[0]))
    read = {arg for at in carried for arg in graph.nodes[at].args}
    read |= {*graph.updates.values(), *graph.outputs.values()}
    fixed = {at: value for at, value in enumerate(hoisted) if at not in carried}
    by_step = {at: value.unbind(0) for at, value in fixed.items() if at in read and value.dim() == 3}

    states = dict(zip(step.states, run.states, strict=True))
    outputs: list[list[Tensor]] = [[] for _ in step.outputs]
    for t in reversed(range(T)) if run.reverse else range(T):
        values = evaluate(
            graph, table, {}, states, weights, fixed | {at: row[t] for at, row in by_step.items()}
        )
        for name, at in graph.updates.items():
            new = values[at].expand(B, -1)
            states[name] = new if real is None else torch.where(real[t], new, states[name])
        for output, at in zip(outputs, graph.outputs.values(), strict=True):
            output.append(values[at].expand(B, -1))
    ys = [torch.stack(output[::-1] if run.reverse else output) for output in outputs]
    return ys + [state.contiguous() for state in states.values()]
