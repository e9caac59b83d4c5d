"""A traced step: its graph, and the torch operations that lead to it and away from it."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from elman.compiler.serialize import check_graph
from elman.errors import CellError, UntraceableError
from elman.nn.dispatch import recur
from elman.nn.paths import backend
from elman.nn.step import Step
from elman.nn.tracer.lowering import Lowered, Part, lower
from elman.nn.tracer.places import call_traced
from elman.nn.tracer.prologue import Slot
from elman.nn.tracer.recording import TYPES, Draw, Given, Lookup, PerRow, Recorder
from elman.nn.tracer.snapshot import Snapshot
from elman.nn.tracer.terms import Term

StepFunction = Callable[[list[Tensor], list[Tensor]], tuple[list[Tensor], list[Tensor]]]


def trace(
    function: StepFunction,
    inputs: dict[str, Tensor],
    states: dict[str, Tensor],
    snapshot: Snapshot,
    *,
    whole_ports: bool = False,
    free_numbers: bool = False,
    parameters: dict[str, Tensor] | None = None,
) -> Program:
    """Run one step on copies of these tensors [B, ...], and raise an UntraceableError if a graph cannot mean the same.

    Args:
        function: Takes the lists of inputs and states, and returns those of outputs and new states.
        inputs: By their names in the graph.
        states: Likewise.
        snapshot: Of all that the function can reach. Any side effect on that is undone.
        whole_ports: Keep each input and output in one piece, as a model file needs. Gradients are then of no
            account unless `parameters` are given, so a custom autograd.Function is traced through.
        free_numbers: Make Python's numbers weights, so that changing one compiles nothing.
        parameters: These become the graph's weights as they are. What is computed from them stays in the graph.
    """
    leaves = {"input": inputs, "state": states}
    given = {
        op: [tensor.detach().clone(memory_format=torch.contiguous_format) for tensor in part.values()]
        for op, part in leaves.items()
    }
    recorder = Recorder(len(given["input"][0]), parameters or {}, functions=whole_ports and not parameters)
    terms = {
        op: [recorder.leaf(op, at, name, given[op][at]) for at, name in enumerate(part)]
        for op, part in leaves.items()
    }
    # Under "reference", elman's own layers inside the step are plain operators too.
    with snapshot.without_side_effects(), backend("reference"), recorder.recording():
        outputs, new = call_traced(function, list(given["input"]), list(given["state"]))

    for old, tensor in zip(given["state"], new, strict=True):
        if (old.shape, old.dtype) != (tensor.shape, tensor.dtype):
            shown = [f"{one.dtype} {list(one.shape)}" for one in (old, tensor)]
            raise UntraceableError(f"a state goes in as {shown[0]} and comes out as {shown[1]}")
    patterns = [recorder.terms.result(recorder.read(tensor)) for tensor in (*outputs, *new)]
    if odd := [tensor for tensor in (*outputs, *new) if tensor.dtype not in TYPES or not tensor.numel()]:
        raise UntraceableError(f"the compiler has no state or output of {odd[0].dtype} {list(odd[0].shape)}")
    if not {*map(id, recorder.prologue.externals.values())} <= snapshot.tensors():
        raise UntraceableError("it uses a tensor that is neither an attribute of its modules nor a variable")
    updates = dict(zip(terms["state"], patterns[len(outputs) :], strict=True))
    try:
        lowered = lower(recorder.terms, updates, patterns[: len(outputs)], whole_ports, free_numbers)
        check_graph(lowered.graph)
    except (CellError, RecursionError) as error:
        raise UntraceableError(f"it is past the compiler's limits ({error})") from None
    return Program(lowered, recorder, terms["state"], outputs, new)


class _Joined(NamedTuple):
    """How a tensor is put together from some of the graph's results."""

    results: tuple[int, ...]
    order: Tensor | None  # of the elements of their concatenation
    shape: tuple[int, ...]  # of one row
    dtype: torch.dtype


class Program:
    """Runs a traced step over time."""

    def __init__(
        self,
        lowered: Lowered,
        recorder: Recorder,
        states: list[Term],
        outputs: list[Tensor],
        new: list[Tensor],
    ) -> None:
        self.graph, self.prologue, self.assumed = lowered.graph, recorder.prologue, recorder.assumed
        self._device = new[0].device
        sources = [term for term in recorder.terms.terms if term.op == "input"]
        # Unused draws too, so that the generator ends where the loop would leave it.
        read = {part.owner for part in lowered.inputs}
        sources = [term for term in sources if term in read or isinstance(term.detail, Draw)]
        self.sources = [term.detail for term in sources]
        self._inputs = [(sources.index(part.owner), self._index(part)) for part in lowered.inputs]  # type: ignore[arg-type]
        self._states = [(states.index(part.owner), self._index(part)) for part in lowered.states]  # type: ignore[arg-type]
        results = [*lowered.outputs, *lowered.states]
        owners = zip([*range(len(outputs)), *states], (*outputs, *new), strict=True)
        self._joined = [self._joining(results, owner, tensor) for owner, tensor in owners]
        self._outputs = len(outputs)

        places = self._place_weights(lowered.weights)
        self._weights = list(dict.fromkeys(slot for slot, _ in places.values()))
        rows = {name: (self._weights.index(places[name][0]), places[name][1]) for name in lowered.weights}
        self.text = Step.describe(self.graph, rows)
        fed = [
            one.table if isinstance(one, Lookup) else one.slot
            for one in self.sources
            if isinstance(one, Lookup | PerRow)
        ]
        self.prologue.keep([*self._weights, *fed])
        self._layouts = self._read_layouts()

    def adopt(self, replaced: dict[int, Tensor]) -> bool:
        """Take these tensors in place of those with these ids, and say whether the trace still holds."""
        externals = self.prologue.externals
        if replaced:
            externals.update({at: replaced.get(id(tensor), tensor) for at, tensor in externals.items()})
        if self._read_layouts() != self._layouts:
            return False
        return all(torch.equal(externals[at], numbers) for at, numbers in self.assumed.items())

    def is_like(self, other: Program) -> bool:
        """Whether two traces, at different batch sizes, are one program that serves any."""
        mine, theirs = ((one.text, one.sources, one.prologue.instructions) for one in (self, other))
        return repr(mine) == repr(theirs) and not any(isinstance(source, PerRow) for source in self.sources)

    def weights(self) -> dict[str, Tensor]:
        """The graph's weights, as they are now."""
        slots = self.prologue.run()
        return Step.of(self.text).weights([slots[slot.at] for slot in self._weights])

    def run(
        self,
        inputs: Sequence[Tensor],
        states: Sequence[Tensor],
        lengths: Tensor | None,
        stepwise_noise: bool = True,
    ) -> tuple[list[Tensor], list[Tensor]]:
        """The outputs [B, T, ...] and the final states, given inputs [B, T, ...] and states [B, ...].

        With `stepwise_noise`, random numbers are drawn in a loop's order, so that one seed gives the loop's masks.
        """
        slots = self.prologue.run()
        fed = self._feed(inputs, slots, lengths, stepwise_noise)
        flat = [_flat(state, 1) for state in states]
        results = recur(
            self.text,
            [_take(fed[at], index) for at, index in self._inputs],
            [_take(flat[at], index) for at, index in self._states],
            [slots[slot.at] for slot in self._weights],
            *(lengths, None, False, False),
        )
        joined = [_join(results, *how) for how in self._joined]
        return joined[: self._outputs], joined[self._outputs :]

    def _feed(
        self, inputs: Sequence[Tensor], slots: dict[int, Tensor], lengths: Tensor | None, stepwise: bool
    ) -> list[Tensor]:
        """Each source of the graph's inputs, as [B, T, n]."""
        B, T = inputs[0].shape[:2]
        fed, draws = [], []
        for source in self.sources:
            if isinstance(source, Given):
                fed.append(_flat(inputs[source.at], 2))
            elif isinstance(source, PerRow):
                fed.append(slots[source.slot.at][:, None].expand(B, T, -1))
            elif isinstance(source, Lookup):
                tokens = inputs[source.at].unsqueeze(-1).flatten(2)[..., list(source.elements)]
                if lengths is not None:  # padding need not be a token
                    tokens = tokens * (torch.arange(T) < lengths.cpu()[:, None])[..., None].to(tokens.device)
                fed.append(
                    functional.embedding(tokens, slots[source.table.at], source.padding_idx).flatten(2)
                )
            else:
                noise = torch.empty(
                    (T, B, source.rows, *source.shape), dtype=torch.float32, device=self._device
                )
                draws.append((source, noise))
                fed.append(noise.flatten(2).transpose(0, 1))
        steps = [noise.unbind(0) if stepwise else [noise] for _, noise in draws]
        for tensors in zip(*steps, strict=True):
            for (draw, _), tensor in zip(draws, tensors, strict=True):
                getattr(tensor, draw.method)(*draw.args)
        return fed

    def _place_weights(self, weights: dict[str, Part]) -> dict[str, tuple[Slot, int]]:
        places: dict[str, tuple[Slot, int]] = {}
        owners: dict[Any, list[str]] = {}
        for name, part in weights.items():
            owners.setdefault(part.owner, []).append(name)
        for term, names in owners.items():
            if term.op == "weight":
                found = self.prologue.gather(
                    term.detail, term.shape, [weights[name].elements for name in names]
                )
            elif term.op == "const":
                found = [
                    (
                        self.prologue.call(
                            torch.full, (1,), term.detail, dtype=torch.float32, device=self._device
                        ),
                        0,
                    )
                ]
            else:
                whole = self.prologue.external(term.detail)
                found = [(whole if term.shape else self.prologue.call(torch.reshape, whole, (1,)), 0)]
            places.update(zip(names, found, strict=True))
        return places

    def _index(self, part: Part) -> slice | Tensor | None:
        index = part.elements.ravel()
        if len(index) == part.owner.size:  # type: ignore[union-attr]
            return None
        if index[-1] - index[0] == len(index) - 1:
            return slice(int(index[0]), int(index[-1]) + 1)
        return torch.tensor(index, device=self._device)

    def _joining(self, results: list[Part], owner: Term | int, tensor: Tensor) -> _Joined:
        chosen = tuple(at for at, part in enumerate(results) if part.owner == owner)
        order = np.argsort(np.concatenate([results[at].elements.ravel() for at in chosen]))
        in_order = all(a < b for a, b in itertools.pairwise(order)) if len(chosen) > 1 else True
        index = None if in_order else torch.tensor(order, device=self._device)
        return _Joined(chosen, index, tuple(tensor.shape[1:]), tensor.dtype)

    def _read_layouts(self) -> list[tuple[Any, ...]]:
        return [(one.shape, one.stride(), one.dtype, one.device) for one in self.prologue.externals.values()]


def _flat(tensor: Tensor, leading: int) -> Tensor:
    if tensor.dim() != leading + 1:
        tensor = tensor.unsqueeze(-1).flatten(leading)
    return tensor if tensor.dtype == torch.float32 else tensor.float()


def _take(tensor: Tensor, index: slice | Tensor | None) -> Tensor:
    if index is None:
        return tensor
    return tensor[..., index] if isinstance(index, slice) else tensor.index_select(-1, index)


def _join(
    results: list[Tensor],
    chosen: tuple[int, ...],
    order: Tensor | None,
    shape: tuple[int, ...],
    dtype: torch.dtype,
) -> Tensor:
    tensor = _take(torch.cat([results[at] for at in chosen], -1) if chosen[1:] else results[chosen[0]], order)
    if len(shape) != 1:
        tensor = tensor.reshape((*tensor.shape[:-1], *shape))
    return tensor if dtype == torch.float32 else tensor != 0
