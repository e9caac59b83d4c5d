"""Looks inside any network while it runs. This is the one place that tells a cell from a layer with no state."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import pad

from elman.compiler.graph import Builder, Graph, Value
from elman.compiler.interpreter import Table, evaluate
from elman.models.backbone import to_layers
from elman.models.restore import MixedDirections
from elman.models.windowed import Windowed
from elman.nn import Recurrent
from elman.nn.reference import run_reference, torch_table
from elman.nn.step import Step, StepCall
from elman.runtime.stack import Direction, RecurrentLayer
from elman.tasks.subject import Subject, WindowBatch


@dataclass(frozen=True)
class Trace:
    """One layer's run. All tensors are [B, T, width]."""

    cell: Direction | None  # the one that reads forwards
    x: Tensor
    y: Tensor
    held: dict[str, Tensor]  # the cell's states after each step; without a cell, the output
    # Zeros that were added to each of those states, and so have its gradient. A layer without a cell keeps
    # something of each input instead, so there they were added to the input.
    nudges: dict[str, Tensor]


def traces_of(subject: Subject, batch: WindowBatch) -> list[Trace]:
    """A trace of each layer with a memory, as the subject reads the cut."""
    with tracing(subject.network) as traces:
        subject.read(batch)
    return traces


def has_state(traces: list[Trace]) -> bool:
    return any(trace.cell for trace in traces)


@contextmanager
def tracing(network: nn.Module) -> Iterator[list[Trace]]:
    """Within this, each layer with a memory adds a trace to the list whenever it runs."""
    traces: list[Trace] = []

    def after(
        module: nn.Module, arguments: tuple[Any, ...], results: tuple[Tensor, Any]
    ) -> tuple[Tensor, Any]:
        (x, _, lengths), layer = arguments[:3], to_layers(module)[0]
        if isinstance(layer, RecurrentLayer) and not layer.directions[0].reverse:
            traces.append(_of_cell(layer.directions[0], x, lengths, results[0]))
        else:
            nudge = torch.zeros_like(x, requires_grad=True)
            y = module.forward(x + nudge, None, lengths)[0] if torch.is_grad_enabled() else results[0]
            traces.append(Trace(None, x, y, {"output": y}, {"input": nudge}))
        return traces[-1].y, results[1]

    with ExitStack() as hooks:
        for module in network.modules():
            if isinstance(module, Recurrent | MixedDirections | Windowed):
                hooks.enter_context(module.register_forward_hook(after))
        yield traces


def _of_cell(cell: Direction, x: Tensor, lengths: Tensor | None, y: Tensor) -> Trace:
    """Runs the cell again in torch operations: the kernels give no gradient of a state between two steps."""
    widths = cell.graph.widths("state")
    nudges = {
        name: x.new_zeros(width).expand(*x.shape[:2], width).requires_grad_()
        for name, width in widths.items()
    }
    indices = {name: (at, 0) for at, name in enumerate(cell.weights)}
    step = Step.of(Step.describe(_nudged(cell.graph), indices))
    given = {"x": x} | {f"nudge{at}": nudge for at, nudge in enumerate(nudges.values())}
    states = [x.new_zeros(len(x), width) for width in widths.values()]
    weights = [torch.tensor(weight) for weight in cell.weights.values()]
    run = StepCall(step, [given[name] for name in step.inputs], states, weights, lengths, None, False, False)
    held = dict(zip(widths, run_reference(run), strict=False))
    forwards, backwards = next(iter(held.values())), y[..., cell.output_size :]
    y = torch.cat([forwards, backwards], -1)
    return Trace(cell, x, y, held, nudges)


def _nudged(graph: Graph) -> Graph:
    """The step with an input added to each new state, and with every state as an output."""
    builder = Builder(graph.nodes)
    updates = {
        name: Value(builder, graph.updates[name]) + builder.add("input", name=f"nudge{at}", width=width)
        for at, (name, width) in enumerate(graph.widths("state").items())
    }
    return builder.finish(updates, {f"state{at}": value for at, value in enumerate(updates.values())})


def states_before(trace: Trace, batch: WindowBatch) -> dict[str, Tensor]:
    """The states that each of the cut's real steps began with, [steps, width]."""
    return {name: pad(state, (0, 0, 1, -1))[batch.mask] for name, state in trace.held.items()}


def node_values(
    trace: Trace, batch: WindowBatch, states: dict[str, Tensor] | None = None, table: Table | None = None
) -> list[Tensor]:
    """Every value within the cell at each of the cut's real steps, [steps, width]."""
    assert trace.cell
    weights = {name: torch.tensor(weight) for name, weight in trace.cell.weights.items()}
    given = {"x": trace.x[batch.mask]}, states or states_before(trace, batch), weights
    return evaluate(trace.cell.graph, table or torch_table(trace.x), *given)
