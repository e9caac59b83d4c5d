"""A linear diagonal cell in O(log T) rounds of torch operations, on any device."""

from __future__ import annotations

from functools import lru_cache
from typing import NamedTuple

import torch
from torch import Tensor

from elman.compiler.affine import Linear, as_linear
from elman.compiler.interpreter import evaluate, flatten
from elman.nn.reference import on_padded, torch_table
from elman.nn.step import Step, StepCall


@lru_cache(maxsize=256)
def linear_form(step: Step) -> Linear | str:
    """The step's affine recurrences, or why it cannot be scanned."""
    return as_linear(step.graph)


def run_scan(run: StepCall) -> list[Tensor]:
    return on_padded(run, _scan)


class _Affine(NamedTuple):
    """One affine map a step, along the first axis."""

    slope: Tensor
    offset: Tensor
    link: Tensor | None

    def pick(self, steps: slice) -> _Affine:
        return _Affine(self.slope[steps], self.offset[steps], None if self.link is None else self.link[steps])

    def carry(self, state: Tensor) -> Tensor:
        state = state if self.link is None else torch.where(self.link, state, 0)
        return _finite_where(state == 0, self.slope) * state

    def apply(self, state: Tensor) -> Tensor:
        return self.carry(state) + self.offset

    def after(self, first: _Affine) -> _Affine:
        link = None if self.link is None or first.link is None else self.link & first.link
        return _Affine(
            self.carry(_finite_where(self.slope == 0, first.slope)), self.apply(first.offset), link
        )


def _finite_where(mask: Tensor, slope: Tensor) -> Tensor:
    """The slope of many steps may overflow, where the loop would only ever have multiplied zero by each step's."""
    largest = torch.finfo(slope.dtype).max
    return torch.where(mask, slope.clamp(-largest, largest), slope)


def _states(lines: _Affine, start: Tensor) -> Tensor:
    """The state before each step and after the last. Joining the steps in pairs halves the problem."""
    steps = len(lines.offset)
    if not steps:
        return start[None]
    even = _states(lines.pick(slice(1, None, 2)).after(lines.pick(slice(0, steps - 1, 2))), start)
    pairs = (steps + 1) // 2
    odd = lines.pick(slice(0, None, 2)).apply(even[:pairs])
    return torch.cat([torch.stack([even[:pairs], odd], 1).flatten(0, 1), even[pairs:]])


def _scan(run: StepCall, real: Tensor | None) -> list[Tensor]:
    step, linear, x = run.step, linear_form(run.step), run.inputs[0]
    assert isinstance(linear, Linear)
    graph, table, weights = linear.graph, torch_table(x), step.weights(run.weights)
    T, B, _ = x.shape

    def in_order(tensor: Tensor) -> Tensor:
        return tensor.flip(0) if run.reverse else tensor

    inputs = {name: in_order(tensor) for name, tensor in zip(step.inputs, run.inputs, strict=True)}
    real = None if real is None else in_order(real)
    known: dict[int, Tensor] = {}

    def compute(*roots: int) -> list[Tensor]:
        needed = graph.sources(roots, known)
        skipped = {at: x for at in range(len(graph.nodes)) if at not in needed}
        values = evaluate(graph, table, inputs, {}, weights, skipped | known)
        known.update({at: values[at] for at in needed})
        return [values[at] for at in roots]

    starts, finals = dict(zip(step.states, run.states, strict=True)), {}
    for name, line in linear.lines.items():
        slope, offset = compute(line.slope, line.offset)
        link = None if line.link is None else compute(line.link)[0] != 0
        if real is not None:
            slope, offset = torch.where(real, slope, 1), torch.where(real, offset, 0)
            link = None if link is None else link | ~real
        slope, offset = (value.expand(T, B, step.states[name]) for value in (slope, offset))
        states = _states(
            _Affine(slope, offset, None if link is None else link.expand_as(slope)), starts[name]
        )
        known[graph.find("state")[name]], finals[name] = states[:-1], states[-1].clone()
    outputs = [
        in_order(flatten(table, compute(at)[0], graph.nodes[at], (T, B))).clone()
        for at in graph.outputs.values()
    ]
    return outputs + [finals[name] for name in step.states]
