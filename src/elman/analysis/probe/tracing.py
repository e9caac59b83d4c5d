"""Records the inputs, states and gradients of a network's layers while it runs."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from elman.compiler.interpreter import Table, evaluate, flatten
from elman.models.restore import MixedDirections, Running
from elman.models.windowed import Windowed
from elman.nn import Recurrent
from elman.nn.reference import torch_table
from elman.nn.saved_layers import to_layers
from elman.runtime.network import Layer, Step
from elman.tasks.subject import Subject, WindowBatch

States = dict[str, Tensor]  # each flat, [..., size]


class CellInterpreter:
    """Runs a layer's cell in torch operations, since the kernels expose nothing between two steps."""

    def __init__(self, step: Step) -> None:
        self.graph, self.output_size = step.graph, step.output_size
        self.state_sizes = self.graph.widths("state")
        self._step = step

    @cached_property
    def weights(self) -> dict[str, Tensor]:
        return {name: torch.tensor(weight) for name, weight in self._step.weights.items()}

    @property
    def is_classic(self) -> bool:
        """Whether its states are vectors and the first is its output, as in an LSTM.

        Only then is the gradient taken at the states, and otherwise at the layer's input. A matrix state's is too
        large to store at every step. And states that are only read through weights have no common scale.
        """
        return self.graph.output_is_state and all(len(one) <= 1 for one in self.graph.state_shapes.values())

    def values(
        self, nodes: Sequence[int], x: Tensor, states: States, detached: Sequence[int] = ()
    ) -> list[Tensor]:
        """These nodes' values [N, size] in N independent steps, from the inputs [N, D] and the states before.

        No gradient flows through the nodes in `detached`.
        """
        table, known = torch_table(x), self._skipped(nodes)
        if detached:
            with torch.no_grad():
                plain = evaluate(self.graph, table, {"x": x}, states, self.weights, known)
            known |= {at: plain[at].detach() for at in detached}
        return self._evaluate(nodes, known, table, x, states)

    def unroll(
        self, x: Tensor, lengths: Tensor | None = None, perturbations: States | None = None
    ) -> Iterator[States]:
        """The states [B, size] after each step of x [B, T, D]. `perturbations` [B, T, size] are added to them."""
        updates, table = list(self.graph.updates.values()), torch_table(x)
        skipped = self._skipped(updates)
        states = {name: x.new_zeros(len(x), size) for name, size in self.state_sizes.items()}
        added = {name: one.unbind(1) for name, one in (perturbations or {}).items()}
        for t, x_t in enumerate(x.unbind(1)):
            new = dict(
                zip(self.graph.updates, self._evaluate(updates, skipped, table, x_t, states), strict=True)
            )
            new |= {name: new[name] + steps[t] for name, steps in added.items()}
            if lengths is not None and t >= lengths.min():  # a state must not overflow in the padding
                new = {
                    name: torch.where(t < lengths[:, None], one, states[name]) for name, one in new.items()
                }
            yield (states := new)

    def _skipped(self, nodes: Iterable[int]) -> dict[int, Tensor]:
        """Placeholders for all that these nodes do not depend on."""
        return dict.fromkeys(set(range(len(self.graph.nodes))) - self.graph.sources(nodes), torch.empty(0))

    def _evaluate(
        self, nodes: Sequence[int], known: dict[int, Tensor], table: Table, x: Tensor, states: States
    ) -> list[Tensor]:
        values = evaluate(self.graph, table, {"x": x}, states, self.weights, known)
        return [flatten(table, values[at], self.graph.nodes[at], (len(x),)) for at in nodes]


@dataclass(frozen=True)
class Trace:
    """One layer's run."""

    cell: CellInterpreter | None  # the forward direction's; a baseline backbone has none
    x: Tensor  # [B, T, D]
    y: Tensor  # [B, T, H]
    # With gradients enabled: zeros [B, T, size] that were added to each state or to the input, to get its gradient.
    perturbations: States

    @property
    def state_sizes(self) -> dict[str, int]:
        return self.cell.state_sizes if self.cell else {"output": self.y.shape[-1]}

    def states_at(self, mask: np.ndarray, units: Mapping[str, np.ndarray] | None = None) -> States:
        """The states [N, size] after the steps in `mask` [B, T], or only these units of each.

        Only the selected values are kept, so a large state takes little memory. Without a cell it is the output.
        """
        everything = dict.fromkeys(self.state_sizes, slice(None))
        chosen: Mapping[str, Any] = units or everything
        if self.cell is None:
            return {"output": self.y[mask][:, chosen["output"]]}
        rows, steps = np.nonzero(mask)
        result = {
            name: self.x.new_empty(len(rows), len(units[name]) if units else size)
            for name, size in self.state_sizes.items()
        }
        positions = np.cumsum(mask).reshape(mask.shape) - 1
        for t, states in enumerate(self.cell.unroll(self.x[:, : steps.max(initial=0) + 1])):
            if (selected := mask[:, t]).any():
                for name, state in states.items():
                    result[name][positions[selected, t]] = state[:, chosen[name]][selected]
        return result

    def states_before(self, mask: np.ndarray) -> States:
        """The states [N, size] that the steps in `mask` [B, T] began with."""
        later = torch.as_tensor(np.nonzero(mask)[1] > 0)
        before = {name: self.x.new_zeros(len(later), size) for name, size in self.state_sizes.items()}
        for name, state in self.states_at(np.pad(mask[:, 1:], ((0, 0), (0, 1)))).items():
            before[name][later] = state
        return before


def traces_of(subject: Subject, batch: WindowBatch) -> list[Trace]:
    """A trace of each layer with a memory, on the batch."""
    with tracing(subject.network) as traces:
        subject.read(batch)
    return traces


@contextmanager
def tracing(network: nn.Module) -> Iterator[list[Trace]]:
    """Within this, each layer with a memory appends a trace to the list whenever it runs."""
    traces: list[Trace] = []
    with ExitStack() as hooks:
        for module in _layers(network):
            recorder = _Recorder(module, traces)
            hooks.enter_context(module.register_forward_pre_hook(recorder.before))
            hooks.enter_context(module.register_forward_hook(recorder.after))
        yield traces


def _layers(module: nn.Module) -> Iterator[nn.Module]:
    if isinstance(module, Recurrent | MixedDirections | Windowed):
        yield from () if any(isinstance(one, Running) for one in module.modules()) else [module]
    else:
        for child in module.children():
            yield from _layers(child)


class _Recorder:
    def __init__(self, module: nn.Module, traces: list[Trace]) -> None:
        layer, self.traces = to_layers(module)[0], traces
        forwards = layer.steps[0] if isinstance(layer, Layer) else None
        self.cell = CellInterpreter(forwards) if forwards and not forwards.reverse else None
        self.perturbations: States = {}

    def before(self, module: nn.Module, arguments: tuple[Any, ...]) -> tuple[Any, ...]:
        x, *rest = arguments
        if not torch.is_grad_enabled():
            return arguments
        classic = self.cell and self.cell.is_classic
        sizes = self.cell.state_sizes if self.cell and classic else {"input": x.shape[-1]}
        self.perturbations = {
            name: x.new_zeros(size).expand(*x.shape[:2], size).requires_grad_()
            for name, size in sizes.items()
        }
        return arguments if classic else (x + self.perturbations["input"], *rest)

    def after(self, module: nn.Module, arguments: tuple[Any, ...], results: tuple[Tensor, Any]) -> Any:
        (x, _, lengths), y = arguments[:3], results[0]
        if self.perturbations and self.cell and self.cell.is_classic:
            lengths = torch.as_tensor([x.shape[1]] * len(x) if lengths is None else lengths)
            steps = self.cell.unroll(x, lengths, self.perturbations)
            forwards = torch.stack([next(iter(states.values())) for states in steps], 1)
            forwards = torch.where((torch.arange(x.shape[1]) < lengths[:, None])[..., None], forwards, 0)
            y = torch.cat([forwards, y[..., self.cell.output_size :]], -1)
        self.traces.append(Trace(self.cell, x, y, self.perturbations))
        return y, results[1]
