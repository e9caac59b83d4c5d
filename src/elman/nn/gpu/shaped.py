"""Runs the plan of a shaped step on a GPU: loop nests in Triton, and matmuls in torch."""

from __future__ import annotations

from collections.abc import Mapping
from itertools import accumulate

import torch
from torch import Tensor

from elman.compiler.plan import CHECKPOINT_STEPS, Blocks, Bulk, Matmul, Nests, Outer, Plan, Slot, Stage
from elman.compiler.triton.builder import Kernel
from elman.compiler.triton.nests import CHECKPOINTS, LENGTHS, nests_kernel
from elman.compiler.triton.schedule import SUMS, VECTORS
from elman.nn.gpu.launch import launch
from elman.nn.gpu.memory import Results
from elman.nn.gpu.precision import OPERANDS, multiply
from elman.nn.step import StepCall

_MOST_SPANS = 256  # programs that share the steps of one sequence, outside the loops


class ShapedPass:
    """One plan's kernels. The plan must have `lanes=1`."""

    def __init__(self, plan: Plan, precision: str) -> None:
        self.plan, self.precision = plan, precision
        nests = [stage for stage in plan.stages if isinstance(stage, Nests)]
        self.summed = [name for stage in nests for _, name in stage.sums]
        read = [name for stage in nests for name in stage.weights(plan.graph)]
        sizes = {
            name: size for name, size in plan.graph.widths("weight").items() if name in read + self.summed
        }
        self.vectors = dict(zip(sizes, accumulate(sizes.values(), initial=0), strict=False))
        self.vector_floats = sum(sizes.values())
        self.kernels: dict[int, Kernel] = {}  # by the identity of a Blocks phase or of any other's nests
        for phase in plan.phases:
            for part in [phase] if isinstance(phase, Blocks) else phase.stages:
                blocks = Blocks(1, part, Nests(()), ()) if isinstance(part, Nests) else part
                if isinstance(blocks, Blocks):
                    self.kernels[id(part)] = nests_kernel(plan, blocks, self.vectors, self.vector_floats)


class ShapedCall:
    """Buffers hold the steps in the order in which the forward pass takes them, each with a row a sequence."""

    def __init__(self, kernels: ShapedPass, run: StepCall, tape: Tensor) -> None:
        self.kernels, self.plan, self.time_major = kernels, kernels.plan, run.time_major
        self.ragged, floats = run.lengths is not None, self.plan.row_floats
        self.steps, self.batch = T, B = run.inputs[0].shape[:2][:: 1 if run.time_major else -1]
        self.weights, self.dtype = run.step.weights(run.weights), OPERANDS[kernels.precision]
        self.gradients: dict[str, Tensor] = {}
        self.matrices: dict[tuple[str, ...], Tensor] = {}

        lengths = (
            torch.full((B,), T, device=tape.device) if run.lengths is None else run.lengths.to(tape.device)
        )
        times = torch.arange(T, device=tape.device)[:, None]
        self.real = (times < lengths)[..., None]
        self.order = (
            torch.where(times < lengths, lengths - 1 - times, times)[..., None] if run.reverse else None
        )
        saved = self.plan.tape_floats(0, B, T)
        vectors = [self.weights[name].reshape(-1) for name in kernels.vectors]
        self.memory = {
            LENGTHS: lengths.to(torch.int32),
            VECTORS: torch.cat([*vectors, tape.new_empty(0)]),
            CHECKPOINTS: tape[:saved],
            "tape_space": tape[saved:].view(T * B, floats["tape"]),
            "chunk_space": tape.new_empty(T * B, floats["chunk"]),
            "step_space": tape.new_empty(B, floats["step"]),
        }
        self.sums = tape.new_zeros(kernels.vector_floats)

    def run(self, inputs: Mapping[str, Tensor], states: Mapping[str, Tensor]) -> Results:
        plan, T = self.plan, self.steps
        for name, slot in plan.inputs.items():
            given = inputs[name] if self.time_major else inputs[name].transpose(0, 1)
            self._columns(slot).unflatten(0, (T, self.batch)).copy_(self._in_order(given))
        for name, slot in plan.carried.items():
            self._columns(slot).copy_(states[name])
        with torch.cuda.device_of(self.sums):
            for phase in plan.phases:
                if isinstance(phase, Blocks):
                    self._launch(phase, 0, T)
                elif isinstance(phase, Bulk) or len(phase.stages) == 1:  # a loop with one stage has no matmul
                    for stage in phase.stages:
                        self._stage(stage, 0, T, parallel=isinstance(phase, Bulk))
                else:
                    for step in range(T)[:: -1 if plan.backward else 1]:
                        for stage in phase.stages:
                            self._stage(stage, step, step + 1)
        for name in self.kernels.summed:
            weight = self.weights[name]
            self.gradients[name] = self.sums.narrow(0, self.kernels.vectors[name], weight.numel()).view_as(
                weight
            )
        outputs = {name: self._output(slot) for name, slot in plan.outputs.items()}
        finals = {name: _own(self._columns(slot)) for name, slot in plan.carried.items()}
        return Results(outputs, finals, self.gradients)

    def _stage(self, stage: Stage, begin: int, end: int, parallel: bool = False) -> None:
        if isinstance(stage, Nests):
            self._launch(stage, begin, end, min(-(-end // CHECKPOINT_STEPS), _MOST_SPANS) if parallel else 1)
            return
        assert isinstance(stage, Matmul | Outer)
        rows, precision = slice(begin * self.batch, end * self.batch), self.kernels.precision
        narrow, stacked = (self._columns(slot, rows) for slot in (stage.narrow, *stage.stacked))
        names = stage.matrix.names
        if isinstance(stage, Outer):
            a, b = (self._operand(self._masked(part), stage.repeats) for part in (stacked, narrow))
            total = narrow.new_empty(a.shape[1], b.shape[1])
            multiply(a.T, b, total, precision)
            self.gradients.update(zip(names, total.split(list(stage.matrix.heights)), strict=True))
            return
        if names not in self.matrices:
            self.matrices[names] = torch.cat([self.weights[name] for name in names]).to(self.dtype)
        matrix = self.matrices[names] if stage.transposed else self.matrices[names].T
        source, target = (stacked, narrow) if stage.transposed else (narrow, stacked)
        result = (
            target if stage.repeats == 1 else target.new_empty(len(target) * stage.repeats, matrix.shape[1])
        )
        multiply(self._operand(source, stage.repeats), matrix, result, precision)
        if result is not target:
            target.copy_(result.view(target.shape))

    def _launch(self, part: Blocks | Nests, begin: int, end: int, spans: int = 1) -> None:
        kernel, floats = self.kernels.kernels[id(part)], self.plan.row_floats
        programs = self.batch * kernel.strips * spans
        own = {"local_space": self.sums.new_empty(programs, floats["local"])}
        if "replay_space" in kernel.buffers:
            own["replay_space"] = self.sums.new_empty(programs * CHECKPOINT_STEPS, floats["replay"])
        if SUMS in kernel.buffers:
            own[SUMS] = self.sums.new_zeros(programs, len(self.sums))
        launch(
            kernel, self.memory | own, self.batch, begin, end, -(-self.steps // CHECKPOINT_STEPS), spans=spans
        )
        if SUMS in own:
            self.sums += own[SUMS].sum(0)

    def _columns(self, slot: Slot, rows: slice = slice(None)) -> Tensor:
        space = self.memory[f"{slot.space}_space"]
        return (space if slot.space == "step" else space[rows]).narrow(1, slot.offset, slot.width)

    def _operand(self, rows: Tensor, repeats: int) -> Tensor:
        return rows.reshape(len(rows) * repeats, -1).to(self.dtype)

    def _masked(self, rows: Tensor) -> Tensor:
        """No kernel writes the padding, which so holds anything."""
        return torch.where(self.real.flatten(0, 1), rows, 0) if self.ragged else rows

    def _in_order(self, steps: Tensor) -> Tensor:
        """From the caller's order of time to ours, or back."""
        return steps if self.order is None else steps.take_along_dim(self.order, 0)

    def _output(self, slot: Slot) -> Tensor:
        y = self._in_order(self._masked(self._columns(slot)).unflatten(0, (self.steps, self.batch)))
        return _own(y if self.time_major else y.transpose(0, 1))


def _own(tensor: Tensor) -> Tensor:
    return tensor.clone(memory_format=torch.contiguous_format)
