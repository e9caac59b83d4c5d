"""Says in words which path a layer takes."""

from __future__ import annotations

from collections.abc import Sequence

import torch
from torch import Tensor

from elman.compiler.kernel import planner_for
from elman.compiler.llvm.jit import host
from elman.compiler.plan import Blocks, Bulk, Map, Matmul, Nests, Phase, Plan, Stage
from elman.compiler.triton.persistent import MAX_WEIGHTS
from elman.nn import native, pool
from elman.nn.gpu.passes import passes
from elman.nn.gpu.precision import wanted_precision
from elman.nn.gpu.shaped import ShapedPass
from elman.nn.parallel_scan import linear_form
from elman.nn.paths import wants_reference, why_not_compiled
from elman.nn.step import Step, with_precision

_PRECISIONS = {"ieee": "float32", "tf32": "TF32, as torch.backends.cudnn.allow_tf32 permits"}


def _on_gpu(step: Step, like: Tensor) -> str:
    precision = wanted_precision(like)
    kernels = passes(with_precision(step, precision), None)[0]
    matmuls = f"  Matmuls: in {_PRECISIONS.get(precision, precision)}."
    if isinstance(kernels, ShapedPass):
        return "\n".join([*_phases(kernels.plan), matmuls])
    size = f"{kernels.weights * 4 / 1024:.0f} KiB"
    if kernels.scans:
        loop = "an associative scan"
    elif not kernels.weights:
        loop = "one kernel for all steps"
    elif kernels.weights <= MAX_WEIGHTS:
        loop = (
            f"one kernel for all steps, with its {size} of weights on the chip "
            f"(for up to {kernels.most_rows(like.device)} sequences; more go step by step)"
        )
    else:
        loop = (
            "torch's matmuls and fused kernels, replayed as a CUDA graph, "
            f"since {size} of weights do not fit on a multiprocessor ({MAX_WEIGHTS // 256} KiB do)"
        )
    return f"  The time loop: {loop}.\n{matmuls}"


def explain(name: str, step: Step, like: Tensor, not_cudnn: str | None = "it has no such cell") -> str:
    linear = linear_form(step)
    if isinstance(linear, str):
        scan = f"It cannot be scanned over time, because {linear}."
    else:
        scan = "It can be scanned over time, because each state is linear and diagonal in its last value."

    if reason := why_not_compiled([like]):
        loops = wants_reference() or isinstance(linear, str)
        path = "reference, a loop of torch operations" if loops else "a scan in torch operations"
        path = f"{path}, because {reason}."
    elif like.is_cpu:
        path = _on_cpu(step.compiled)
    else:
        path = f"compiled by Triton for {torch.cuda.get_device_name(like.device)}.\n{_on_gpu(step.compiled, like)}"

    if not_cudnn is None:
        path = f"cuDNN, because the layer is one of torch.nn's.\n  With lengths, resets or read-outs: {path}"
    elif like.is_cuda:
        path += f"\n  Not cuDNN, because {not_cudnn}."
    return f"{name}: {path}\n  {scan}"


def _on_cpu(step: Step) -> str:
    target = host()
    plan = planner_for(step.graph).plan_forward(step.graph, target.lanes)
    heading = f"compiled for {target.cpu}, in vectors of {target.lanes} floats, on {pool.describe()}."
    lines = _phases(plan)
    if native.autocast_step(step) is not step:
        lines.append("  Matmuls: in bfloat16, under autocast.")
    return "\n".join([heading, *lines])


def _phases(plan: Plan) -> list[str]:
    return [
        f"  {_when(phase)}: {_listed([stage for stage in phase.stages if not _fetches_state(plan, stage)])}."
        for phase in plan.phases
        if phase.stages
    ]


def _fetches_state(plan: Plan, stage: Stage) -> bool:
    """Each step starts by copying the states that it reads, which is not worth a mention."""
    return isinstance(stage, Map) and any(slot in plan.carried.values() for slot in stage.loads.values())


def _when(phase: Phase) -> str:
    if isinstance(phase, Blocks):
        return "At each step" + (f", in {phase.count} independent blocks" if phase.count > 1 else "")
    return "For many steps at once" if isinstance(phase, Bulk) else "At each step"


def _listed(stages: Sequence[Stage]) -> str:
    parts = []
    for stage in stages:
        if isinstance(stage, Matmul):
            parts.append(f"a {sum(stage.matrix.heights)} x {stage.matrix.width} matmul")
        elif count := len(stage.nests) if isinstance(stage, Nests) else 1:
            parts.append("a fused pass" if count == 1 else f"{count} fused passes")
    return ", then ".join(parts)
