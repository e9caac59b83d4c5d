"""A first layer over a small vocabulary, whose input matmuls are done once a token of the vocabulary and looked up."""

from __future__ import annotations

from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from elman.compiler.rewrite import with_lookups
from elman.nn import native
from elman.nn.paths import runs_natively
from elman.nn.step import Step, StepCall

_USES = 4  # of each token in a batch, on average, from which the table pays


def suits(text: str, tokens: Tensor, embedding: Tensor) -> bool:
    """Whether `run_looked_up` can run this step, and gains by it."""
    trains = torch.is_grad_enabled() and embedding.requires_grad
    if not (trains and runs_natively([embedding]) and tokens.numel() >= _USES * len(embedding)):
        return False
    least, most = tokens.aminmax()
    return 0 <= int(least) <= int(most) < len(embedding) and _rewritten(Step.of(text)) is not None


def run_looked_up(run: StepCall, tokens: Tensor, embedding: Tensor) -> list[Tensor]:
    """The results of the call with `embedding[tokens]` for its first input, of which only the shape is read."""
    rewritten = _rewritten(run.step)
    assert rewritten is not None
    step, matrices, others = rewritten
    table = embedding, *(run.weights[at] for at in matrices)
    inputs = [*[run.inputs[0]] * len(matrices), *run.inputs[1:]]
    run = run._replace(
        step=native.autocast_step(step), inputs=inputs, weights=[run.weights[at] for at in others]
    )
    return list(_LookedUp.apply(run, tokens.long() * len(matrices), *run.states, *run.weights, *table))


@lru_cache(maxsize=64)
def _rewritten(step: Step) -> tuple[Step, list[int], list[int]] | None:
    """The step that takes look-ups, the places of the matrices that it has lost, and those of its other weights."""
    graph = (
        None if step.is_shaped or any(row for _, row in step.sources.values()) else with_lookups(step.graph)
    )
    if graph is None:
        return None
    lost = [name for name in step.graph.matrices if name not in graph.shapes]
    if len({step.shapes[name] for name in lost}) != 1:
        return None
    kept = [name for name in step.sources if name not in lost]
    places = [[step.sources[name][0] for name in names] for names in (lost, kept)]
    return (
        Step.of(Step.describe(graph, {name: (at, 0) for at, name in enumerate(kept)})),
        places[0],
        places[1],
    )


class _LookedUp(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, run: StepCall, rows: Tensor, *tensors: Tensor) -> tuple[Tensor, ...]:
        *own, embedding = tensors[: len(run.states) + len(run.weights) + 1]
        matrices = tensors[len(own) + 1 :]
        stacked = torch.cat(matrices)
        table = _matmul(embedding, stacked.T).view(len(embedding), len(matrices), -1)
        ctx.needs = (*(at < len(matrices) for at in range(len(run.inputs))), True)
        results, tape = native.forward(run, ctx.needs, tables=native.Tables(rows, table))
        ctx.save_for_backward(tape, rows, table, embedding, stacked, *run.inputs, *own)
        ctx.run = run.with_tensors([None] * len(run.tensors))  # type: ignore[list-item]
        ctx.set_materialize_grads(False)
        return tuple(results)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, *grads: Tensor | None) -> Sequence[Tensor | None]:
        tape, rows, table, embedding, stacked, *tensors = ctx.saved_tensors
        run = ctx.run.with_tensors(tensors)
        found = native.backward(run, ctx.needs, tape, grads, native.Tables(rows, table))
        assert found[0] is not None
        sums = found[0].flatten(1)
        matrices = _matmul(sums.T, embedding).chunk(table.shape[1])
        return None, None, *found[len(run.inputs) :], _matmul(sums, stacked), *matrices


def _matmul(a: Tensor, b: Tensor) -> Tensor:
    """In float32 even under autocast, which leaves `out=` alone."""
    return torch.mm(a, b, out=a.new_empty(0))
