"""Traces a `Scan`'s step, checks the result against the module, and keeps it for as long as it holds."""

from __future__ import annotations

import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, TypeAlias

import torch
from torch import Tensor

from elman.errors import UntraceableError
from elman.nn import internals
from elman.nn import scan_trees as trees
from elman.nn.paths import backend, why_not_compiled
from elman.nn.scan_loop import Loop, check_lengths, first_real
from elman.nn.tracer import Program, Snapshot, same_random_state, trace

Layout: TypeAlias = tuple[tuple[int, ...], torch.dtype]  # of a tensor, without its batch and time axes

ANY_BATCH = (2, 37)  # a program that is the same for these two batch sizes is taken to serve all
_CHECKED_STEPS = 3
_TOLERANCE = 1e-3  # of the first call's check, as a share of a tensor's largest number
_MOST_TRACES = 64


@dataclass
class Trace:
    """A program, or why the plain loop runs instead."""

    program: Program | None = None
    outputs: trees.Template = None
    refusal: str = ""
    snapshot: Snapshot | None = None  # None where the call, and not the step, rules out compiled code

    def holds(self) -> bool:
        replaced = self.snapshot.replaced_tensors() if self.snapshot else None
        return replaced is not None and (self.program.adopt(replaced) if self.program else not replaced)


class Traces:
    """Those of one layer. A copy of the layer starts afresh."""

    def __init__(self) -> None:
        self.for_compilers: list[Trace] = []  # read by the graphs that torch.compile makes
        self._recent: dict[Any, Trace] = {}
        self._checked: set[tuple[str, bool]] = set()
        self._warned: set[str] = set()
        self._free_numbers = False

    def __reduce__(self) -> tuple[Any, ...]:
        return Traces, ()

    def find(
        self,
        layer: torch.nn.Module,
        loop: Loop,
        inputs: list[Tensor],
        states: list[Tensor],
        lengths: Tensor | None,
    ) -> Trace:
        """The trace that serves this call, which is made now if there is none."""
        if reason := _why_not_traced(inputs, states):
            return Trace(refusal=reason)
        key = (
            *(repr(loop.inputs), torch.is_grad_enabled(), layer.training),
            *[(x.shape[2:], x.dtype, x.device) for x in inputs],
            *[(state.shape, state.dtype, state.device) for state in states],
        )
        found = self._recent.pop(key, None)
        if found is None or not found.holds():
            found = self._trace(layer, loop, inputs, states, lengths, found.program if found else None)
        self._recent[key] = found
        if len(self._recent) > _MOST_TRACES:
            self._recent.pop(next(iter(self._recent)), None)
        return found

    def for_sizes(
        self, layer: torch.nn.Module, loop: Loop, layouts: Sequence[Layout], batches: Sequence[int]
    ) -> Trace:
        """One trace that serves all these batch sizes, made on made-up inputs."""
        found = []
        for B in batches:
            inputs, states = made_up(layouts, B, loop.initial)
            reason = _why_not_traced(inputs, states)
            found.append(
                Trace(refusal=reason) if reason else self._trace(layer, loop, inputs, states, None, None)
            )
        first, last = found[0].program, found[-1].program
        if first and first is not last and not (last and first.is_like(last)):
            return Trace(
                refusal="it depends on the batch size, which is not fixed here", snapshot=found[0].snapshot
            )
        return found[0]

    def warn(self, name: str, found: Trace) -> None:
        if found.snapshot and found.refusal and found.refusal not in self._warned:
            self._warned.add(found.refusal)
            warnings.warn(f"Scan runs {name} as a plain Python loop, because {found.refusal}.", stacklevel=5)

    def _trace(
        self,
        layer: torch.nn.Module,
        loop: Loop,
        inputs: list[Tensor],
        states: list[Tensor],
        lengths: Tensor | None,
        outdated: Program | None,
    ) -> Trace:
        snapshot = snapshot_of(layer)
        try:
            with _apart_from_the_call():
                if lengths is not None:
                    check_lengths(lengths, inputs[0].shape[1])
                first = [
                    x[:, 0] if lengths is None else first_real(x, lengths).expand_as(x[:, 0]) for x in inputs
                ]
                given = {f"x{at}": x for at, x in enumerate(first)}, named_states(loop, states)
                program = trace(loop.once, *given, snapshot, free_numbers=self._free_numbers)
                if outdated and outdated.text != program.text and not self._free_numbers:
                    self._free_numbers = True  # such as a temperature, which may well change again
                    program = trace(loop.once, *given, snapshot, free_numbers=True)
                if (key := (program.text, torch.is_grad_enabled())) not in self._checked:
                    with snapshot.without_side_effects():
                        check(program, loop, inputs, states, lengths)
                    self._checked.add(key)
        except UntraceableError as error:
            return Trace(refusal=str(error), snapshot=snapshot)
        return Trace(program, loop.outputs, snapshot=snapshot)


def snapshot_of(layer: Any, global_hooks: bool = True) -> Snapshot:
    """Of the step and the initial state. The layer's own hooks are not among them: they run as any module's do."""
    return Snapshot((layer.step, layer._parameters, layer._buffers, layer._modules), global_hooks)


def named_states(loop: Loop, states: list[Tensor]) -> dict[str, Tensor]:
    return dict(zip(trees.names(loop.state), states, strict=True))


def made_up(layouts: Sequence[Layout], B: int, initial: list[Tensor]) -> tuple[list[Tensor], list[Tensor]]:
    """A few steps of inputs from 0 to 1, where most functions are defined, and the initial states. Tokens are 0."""
    generator, device = torch.Generator(), initial[0].device
    inputs = [
        torch.rand(B, _CHECKED_STEPS, *shape, generator=generator, device="cpu").to(device, dtype)
        for shape, dtype in layouts
    ]
    return inputs, [first.expand(B, *first.shape) for first in initial]


def check(
    program: Program, loop: Loop, inputs: list[Tensor], states: list[Tensor], lengths: Tensor | None
) -> None:
    """Compare a program with the module on the first few steps: the results, and all gradients."""
    T = min(inputs[0].shape[1], _CHECKED_STEPS)
    lengths = None if lengths is None else lengths.clamp(max=T)
    xs = [x[:, :T].detach().clone().requires_grad_(x.requires_grad) for x in inputs]
    hs = [state.detach().clone().requires_grad_(state.requires_grad) for state in states]
    leaves = [tensor for tensor in (*xs, *hs, *program.prologue.externals.values()) if tensor.requires_grad]
    with same_random_state(), backend("reference"):
        expected = _with_gradients(loop.run(xs, hs, lengths), leaves)
    for ours, theirs in zip(_with_gradients(program.run(xs, hs, lengths), leaves), expected, strict=True):
        error, scale = (
            one.detach().where(theirs.isfinite(), 0).abs().max() for one in (ours - theirs, theirs)
        )
        if not error <= _TOLERANCE * scale + 1e-5:
            raise UntraceableError(
                f"the compiled step differed from the module by {error:.2g} when it was checked"
            )


def _with_gradients(results: Sequence[list[Tensor]], leaves: list[Tensor]) -> list[Tensor]:
    tensors, generator = [tensor.float() for part in results for tensor in part], torch.Generator()
    weighted = [
        one * torch.rand(one.shape, generator=generator, device="cpu").to(one.device) for one in tensors
    ]
    loss = torch.stack([one.sum() for one in weighted]).sum()
    if not (loss.requires_grad and leaves):
        return tensors + [torch.zeros_like(leaf) for leaf in leaves]
    return [*tensors, *torch.autograd.grad(loss, leaves, retain_graph=True, materialize_grads=True)]


def _why_not_traced(inputs: list[Tensor], states: list[Tensor]) -> str:
    """What rules out compiled code for this call, whatever the step."""
    tensors = [*states, *inputs]
    floats = [tensor for tensor in tensors if tensor.is_floating_point()] or [states[0].float()]
    if odd := [tensor for tensor in floats if tensor.dtype != torch.float32]:
        return f"a tensor is {odd[0].dtype}, and Scan compiles torch.float32"
    if reason := why_not_compiled(floats):
        return reason
    if torch.is_autocast_enabled(floats[0].device.type):
        return "autocast is on"
    if torch.jit.is_tracing() or internals.dispatch_modes():
        return "a tracer or a dispatch mode is recording torch's operators"
    if any(type(one) not in (Tensor, torch.nn.Parameter) or one.layout != torch.strided for one in tensors):
        return "a tensor is of a subclass, or is not dense"
    return ""


@contextmanager
def _apart_from_the_call() -> Iterator[None]:
    """Keeps a trace out of the caller's inference mode, and out of what gradient checkpointing counts."""
    grad = torch.is_grad_enabled()
    hooks = torch.autograd.graph.saved_tensors_hooks(Tensor.detach, lambda tensor: tensor)
    with torch.inference_mode(False), torch.set_grad_enabled(grad), hooks:
        yield
