"""Runs the Triton passes on float32 tensors that are not packed. It is to a GPU what `native` is to a CPU."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from functools import lru_cache
from itertools import compress

import torch
from torch import Tensor

from elman.compiler.kernel import planner_for
from elman.compiler.plan import Matmul, Matrix, Outer, Plan, Slot
from elman.compiler.triton.schedule import REAL, VECTORS, Launch, operands, read, results
from elman.errors import ShapeError
from elman.nn.gpu.loops import Pass
from elman.nn.gpu.memory import Memory, Results, RowOrder
from elman.nn.gpu.precision import OPERANDS, multiply
from elman.nn.gpu.shaped import ShapedCall, ShapedPass
from elman.nn.native import CHANGED, Needs, sequences_of
from elman.nn.step import Step, StepCall

_ALIGN = 8  # floats, so that every table on the tape starts where wide loads can


@lru_cache(maxsize=256)
def passes(step: Step, needs: Needs | None) -> tuple[Pass | ShapedPass, ...]:
    planner, kind = planner_for(step.graph), ShapedPass if step.is_shaped else Pass
    plans = (
        planner.plan_training(step.graph, 1, list(compress(step.inputs, needs)), needs[-1])
        if needs
        else (planner.plan_forward(step.graph, 1),)
    )
    return tuple(kind(plan, step.precision) for plan in plans)


def forward(run: StepCall, needs: Needs | None, fixed_size: bool = True) -> tuple[list[Tensor], Tensor]:
    """The results, and the tape that `backward` needs. Its size always follows from the shapes alone."""
    step, x = run.step, run.inputs[0]
    if run.lengths is not None and (run.lengths.is_cpu or not torch.cuda.is_current_stream_capturing()):
        sequences_of(run)
    tape = x.new_empty(tape_floats(run, needs) if needs else 0)
    inputs = dict(zip(step.inputs, run.inputs, strict=True))
    states = dict(zip(step.states, run.states, strict=True))
    done = _call(passes(step, needs)[0], run, tape).run(inputs, states)
    return [done.outputs[name] for name in step.outputs] + [done.finals[name] for name in step.states], tape


def backward(
    run: StepCall, needs: Needs, tape: Tensor, grads: Sequence[Tensor | None]
) -> list[Tensor | None]:
    """The gradient of each of `run.tensors`, given each result's. Those that `needs` leaves out are None."""
    step, x = run.step, run.inputs[0]
    if tape.shape != (tape_floats(run, needs),) or tape.dtype != x.dtype or tape.device != x.device:
        raise ShapeError(CHANGED)
    inputs = dict(zip(step.inputs, run.inputs, strict=True))
    for (name, width), grad in zip(step.outputs.items(), grads, strict=False):
        inputs[f"{name}'"] = x.new_zeros((*x.shape[:-1], width)) if grad is None else grad
    states = {
        f"{name}'": torch.zeros_like(state) if grad is None else grad
        for name, state, grad in zip(step.states, run.states, grads[len(step.outputs) :], strict=True)
    }
    done = _call(passes(step, needs)[1], run, tape.contiguous()).run(inputs, states)
    return [
        *(done.outputs.get(f"{name}'") for name in step.inputs),
        *(done.finals[name] for name in states),
        *(_weight_gradients(run, done.gradients) if needs[-1] else [None] * len(run.weights)),
    ]


def tape_floats(run: StepCall, needs: Needs) -> int:
    plan, (T, B) = passes(run.step, needs)[0].plan, run.inputs[0].shape[:2][:: 1 if run.time_major else -1]
    return (
        plan.tape_floats(B * T, B, T)
        if run.step.is_shaped
        else B * T * sum(floats for _, floats in _taped(plan))
    )


def _taped(plan: Plan) -> Iterator[tuple[Slot, int]]:
    return ((slot, -(-max(slot.width, 1) // _ALIGN) * _ALIGN) for slot in plan.tape.values())


def _weight_gradients(run: StepCall, found: Mapping[str, Tensor]) -> list[Tensor]:
    step = run.step
    tensors = [
        (weight.new_empty if whole else weight.new_zeros)(weight.shape)
        for weight, whole in zip(run.weights, step.covered(found, run.weights), strict=True)
    ]
    if found:
        views = step.weights(tensors)
        torch._foreach_copy_([views[name] for name in found], list(found.values()))
    return tensors


def _call(kernels: Pass | ShapedPass, run: StepCall, tape: Tensor) -> _Call | ShapedCall:
    return ShapedCall(kernels, run, tape) if isinstance(kernels, ShapedPass) else _Call(kernels, run, tape)


class _Call:
    def __init__(self, kernels: Pass, run: StepCall, tape: Tensor) -> None:
        self.kernels, self.schedule, self.plan = kernels, kernels.schedule, kernels.plan
        self.shape, self.ragged = run.inputs[0].shape[:2], run.lengths is not None
        B, T = self.shape[::-1] if run.time_major else self.shape
        layout = RowOrder(B, T, run.time_major, run.reverse != self.plan.backward)
        self.memory = memory = Memory(self.schedule, layout, tape.device)
        self.weights, self.dtype = run.step.weights(run.weights), OPERANDS[kernels.precision]
        self.gradients: dict[str, Tensor] = {}
        self.sums: list[Tensor | None] = []
        self.operands: dict[tuple[Slot, ...], Tensor] = {}

        vectors = [self.weights[name] for name in self.schedule.vectors]
        memory[VECTORS] = torch.cat(vectors) if vectors else memory.new(0)
        if run.lengths is None:
            memory[REAL] = tape.new_ones(layout.rows, 1)
        else:
            real = torch.arange(T, device=tape.device)[:, None] < run.lengths.to(tape.device)
            memory[REAL] = (real if run.time_major else real.T).reshape(-1, 1).to(tape.dtype).contiguous()
        start = tape.storage_offset()
        for slot, floats in _taped(self.plan):
            width = max(slot.width, 1)
            memory.bind(slot, tape.as_strided((layout.rows, width), (width, 1), start))
            start += layout.rows * floats

    def run(self, inputs: Mapping[str, Tensor], states: Mapping[str, Tensor]) -> Results:
        schedule, memory, plan = self.schedule, self.memory, self.plan
        # Maps put zeros in the padding. What reaches a matmul or the caller without one needs them now.
        bare = {*plan.outputs.values(), *read(s for s in schedule.launches if not isinstance(s, tuple))}
        for name, slot in plan.inputs.items():
            rows = inputs[name].resolve_neg().reshape(memory.layout.rows, -1)
            rows = torch.where(memory[REAL] != 0, rows, 0) if self.ragged and slot in bare else rows
            memory.bind(slot, rows.contiguous())
        with torch.cuda.device_of(memory[REAL]):
            self._outside_loop(schedule.before)
            matrices = {matmul.matrix: self._matrix(matmul.matrix) for matmul in schedule.matmuls}
            finals, sums = self.kernels.run_loop(memory, matrices, states)
            self.sums.append(sums)
            self._outside_loop(schedule.after)
        if totals := [rows.sum(0) for rows in self.sums if rows is not None]:
            total = sum(totals[1:], totals[0])
            for name, start in schedule.vectors.items():
                self.gradients[name] = total[start : start + len(self.weights[name])]
        return Results(self._outputs(), finals, self.gradients)

    def _outside_loop(self, launches: Sequence[Launch]) -> None:
        memory, precision = self.memory, self.kernels.precision
        for stage in launches:
            if isinstance(stage, Matmul):
                matrix = self._matrix(stage.matrix).to(self.dtype)
                out = memory.columns(results(stage))
                multiply(
                    self._operand(operands(stage)), matrix if stage.transposed else matrix.T, out, precision
                )
            elif isinstance(stage, Outer):
                out = memory.new(sum(stage.matrix.heights), stage.matrix.width)
                multiply(self._operand(stage.stacked).T, self._operand((stage.narrow,)), out, precision)
                self.gradients.update(
                    zip(stage.matrix.names, out.split(list(stage.matrix.heights)), strict=True)
                )
            else:
                self.sums.append(self.kernels.run_maps(stage, memory))

    def _matrix(self, matrix: Matrix) -> Tensor:
        return torch.cat([self.weights[name] for name in matrix.names])

    def _operand(self, slots: tuple[Slot, ...]) -> Tensor:
        if slots not in self.operands:
            self.operands[slots] = self.memory.columns(slots).to(self.dtype)
        return self.operands[slots]

    def _outputs(self) -> dict[str, Tensor]:
        """Each with memory of its own, since the caller may change it."""
        outputs, taken = {}, {*self.plan.inputs.values(), *self.plan.tape.values()}
        for name, slot in self.plan.outputs.items():
            rows = self.memory.columns([slot])
            if slot in taken or rows._is_view():
                rows = rows.clone(memory_format=torch.contiguous_format)
            taken.add(slot)
            outputs[name] = torch.ops.aten._unsafe_view(rows, (*self.shape, -1))
        return outputs
