"""Says in words which path a layer takes."""

from __future__ import annotations

from collections.abc import Sequence

from torch import Tensor

from elman.graph.trace import Cell
from elman.kernels.llvm.jit import host
from elman.kernels.planner import plan_forward
from elman.kernels.stages import Product, Stage
from elman.nn import pool
from elman.nn.paths import why_not_compiled
from elman.nn.step import Step


def explain(cell: Cell, step: Step, like: Tensor) -> str:
    if reason := why_not_compiled([like]):
        return f"{cell.name}: reference, a loop of torch operations, because {reason}."
    target = host()
    plan = plan_forward(step.graph, target.lanes)
    phases = {
        "For many steps at once": plan.before,
        "At each step": plan.loop[len(plan.carried) :],
        "Afterwards": plan.after,
    }
    lines = [f"  {when}: {_listed(stages)}." for when, stages in phases.items() if stages]
    heading = (
        f"{cell.name}: compiled for {target.cpu}, in vectors of {target.lanes} floats, on {pool.describe()}."
    )
    return "\n".join([heading, *lines])


def _listed(stages: Sequence[Stage]) -> str:
    return ", then ".join(
        f"a {sum(stage.matrix.heights)} x {stage.matrix.width} product"
        if isinstance(stage, Product)
        else "a fused pass"
        for stage in stages
    )
