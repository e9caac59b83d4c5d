"""The layer for a step that is written in plain PyTorch."""

from __future__ import annotations

import operator
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import torch
from torch import Tensor

from elman.errors import ShapeError, UntraceableError
from elman.nn import internals
from elman.nn import scan_trees as trees
from elman.nn.batch import Batch, Lengths
from elman.nn.explain import explain
from elman.nn.paths import backend, current_backend, fall_back
from elman.nn.scan_loop import Loop
from elman.nn.scan_traces import ANY_BATCH, Layout, Trace, Traces, made_up, snapshot_of
from elman.nn.stand_in import is_exporting_onnx
from elman.nn.step import Step, _constant_when_compiled


class Scan(torch.nn.Module):
    """Runs a step that is written in plain PyTorch over time, in compiled code.

        layer = Scan(torch.nn.GRUCell(16, 64), torch.zeros(64))
        y, h = layer(xs)       # xs [B, T, 16]; y [B, T, 64]; h [B, 64]
        y, h = layer(xs, h)    # carries on

    A step that cannot be compiled runs as a plain loop, with one warning that names the line and the cause.

    Args:
        step: A module whose `forward(x, state)` returns `(y, state)`, or the new state alone, whose first part is
            then y. Its parameters are shared, not copied.
        initial: One row's first state, without a batch axis: a tensor, or a tuple or dict of them. Any that is a
            `torch.nn.Parameter` is learned.
    """

    def __init__(self, step: Callable[..., Any], initial: Any) -> None:
        super().__init__()
        if not callable(step) or isinstance(step, type):
            raise TypeError(
                f"Expected the step to be a module, as in Scan(Step(), initial), but got {step!r:.80}."
            )
        self.step, self.name = step, getattr(step, "__name__", type(step).__name__)
        self._state, tensors = trees.flatten(initial, "initial")
        if not tensors:
            raise ShapeError(
                "Expected initial to hold at least one tensor, such as torch.zeros(hidden_size)."
            )
        self._initial_names = [f"initial_{name}" for name in trees.names(self._state)]
        for name, tensor in zip(self._initial_names, tensors, strict=True):
            if isinstance(tensor, torch.nn.Parameter):
                self.register_parameter(name, tensor)
            else:
                # A copy, since one tensor of zeros often stands for two states, which a state dict may then set apart.
                self.register_buffer(name, tensor if tensor.requires_grad else tensor.clone())
        self._traces = Traces()
        self._last_inputs: tuple[trees.Template, list[Layout]] | None = None

    @property
    def initial(self) -> Any:
        """The first state of one row, as it is now."""
        return trees.rebuild(self._state, self.loop().initial)

    def forward(
        self, xs: Any, state: Any = None, lengths: Lengths = None, resets: Any = None
    ) -> tuple[Any, Any]:
        """The outputs [B, T, ...] of every step, and the state [B, ...] after the last.

        Args:
            xs: The inputs [B, T, ...]: a tensor, or a tuple or dict of them.
            state: Nested as `initial` is, with a batch axis. Any part that is None or left out starts there.
            lengths: [B], in any order. Outputs past a row's length are zero, and its state is its last real one.
            resets: A mask [B, T]. Where it is true, the state goes back to `initial` before that step.
        """
        return self._scan(xs, state, lengths, resets)

    def _scan(self, xs: Any, state: Any, lengths: Lengths, resets: Any) -> tuple[Any, Any]:
        loop, inputs, states = self._arguments(xs, state)
        compiling, (B, T) = torch.compiler.is_compiling(), inputs[0].shape[:2]
        if not compiling:
            vars(self)["_last_inputs"] = loop.inputs, [(tuple(x.shape[2:]), x.dtype) for x in inputs]
        checked = None
        if lengths is not None or resets is not None:
            like = inputs[0].new_empty((B, T, 0))
            batch = Batch(like, lengths, resets, 0, True, like)
            checked, loop.resets = batch.lengths, resets is not None
            inputs += [] if batch.resets is None else [batch.resets]

        if B == 0 or T == 0:
            found = Trace()
        elif compiling:
            found = self._while_compiling(loop, inputs, states)
        else:
            found = self._traces.find(self, loop, inputs, states, checked)
            _allow(found)
        if found.program:
            outputs, states = found.program.run(inputs, states, checked, stepwise_noise=not compiling)
            return trees.rebuild(found.outputs, outputs), trees.rebuild(self._state, states)
        outputs, states = loop.run(inputs, states, checked)
        if not compiling:
            # After the loop, so that a mistake in the step raises its error alone.
            self._traces.warn(self.name, found)
        return trees.rebuild(loop.outputs, outputs), trees.rebuild(self._state, states)

    def explain(self, xs: Any = None) -> str:
        """Which path a call would take now, and why.

        Args:
            xs: The inputs of that call. Without them, they are taken to be like the last call's.
        """
        if xs is None:
            if (known := self.input_layouts()) is None:
                return f"{self.name}: not traced yet, since the size of its input is not known. Give explain an input."
            xs = trees.rebuild(known[0], made_up(known[1], 2, self.loop().initial)[0])
        loop, inputs, states = self._arguments(xs, None)
        with backend("auto" if current_backend() == "compiled" else current_backend()):
            found = self._traces.find(self, loop, inputs, states, None)
        if found.program:
            return explain(self.name, Step.of(found.program.text), torch.empty(0, device=states[0].device))
        return f"{self.name}: reference, a plain Python loop, because {found.refusal}."

    def loop(self, inputs: trees.Template = 0) -> Loop:
        """The plain loop, for inputs that are nested like this."""
        return Loop(self.step, inputs, self._state, [getattr(self, name) for name in self._initial_names])

    def input_layouts(self) -> tuple[trees.Template, list[Layout]] | None:
        """The nesting, shapes and types of the last call's inputs. Before any call: a vector, if just one size fits."""
        if self._last_inputs:
            return self._last_inputs
        loop, fitting = self.loop(), []
        # The size is that of an axis of some weight, which may also take a state.
        axes = {size for tensor in (*self.parameters(), *self.buffers()) for size in tensor.shape}
        for size in {
            axis - rest for axis in axes for rest in (0, *map(Tensor.numel, loop.initial)) if axis > rest
        }:
            (x,), states = made_up([((size,), loop.initial[0].dtype)], 2, loop.initial)
            with suppress(UntraceableError), snapshot_of(self).without_side_effects(), suppress(Exception):
                copies = {name: buffer.clone() for name, buffer in self.named_buffers()}
                with torch.no_grad(), internals.reparametrize(self, copies, tie_weights=True):
                    loop.run([x[:, :1]], states, None)
                fitting.append(size)
        fitting = [size for size in fitting if size > 1] or fitting  # one number broadcasts to any size
        return (0, [((fitting[0],), loop.initial[0].dtype)]) if len(fitting) == 1 else None

    def _arguments(self, xs: Any, state: Any) -> tuple[Loop, list[Tensor], list[Tensor]]:
        if isinstance(xs, torch.nn.utils.rnn.PackedSequence):
            raise ShapeError(
                "Scan takes no PackedSequence. Pass the padded tensor [B, T, ...] and its lengths."
            )
        nesting, inputs = trees.flatten(xs, "the input")
        if not inputs or any(x.dim() < 2 or x.shape[:2] != inputs[0].shape[:2] for x in inputs):
            raise ShapeError(
                f"Expected every input to be [B, T, ...] with one B and T, but got {trees.shown(xs)}."
            )
        loop = self.loop(nesting)
        firsts = [first.expand(inputs[0].shape[0], *first.shape) for first in loop.initial]
        if state is None:
            return loop, inputs, firsts
        given = trees.matching(self._state, state, partly=True)
        states = [first if one is None else one for one, first in zip(given or (), firsts, strict=False)]
        if [one.shape for one in states] != [first.shape for first in firsts]:
            raise ShapeError(
                f"Expected a state like {trees.shown(trees.rebuild(self._state, firsts))}, with the batch first, "
                f"but got {trees.shown(state)}."
            )
        return loop, inputs, states

    def _while_compiling(self, loop: Loop, inputs: list[Tensor], states: list[Tensor]) -> Trace:
        """Under torch.compile and torch.export, the tensors have no numbers and the batch size may be free."""
        from torch.fx.experimental.symbolic_shapes import has_static_value

        B = inputs[0].shape[0]
        layouts = tuple((tuple(operator.index(size) for size in x.shape[2:]), x.dtype) for x in inputs)
        sizes = layouts, (operator.index(B),) if has_static_value(B) else ANY_BATCH
        if not torch.compiler.is_dynamo_compiling():
            return Trace() if is_exporting_onnx() else self._with_real_tensors(loop, *sizes)
        at = _trace_for_dynamo(self, loop.inputs, loop.resets, *sizes)
        if at < 0:
            return Trace()
        # The results are dropped, but Dynamo now guards all that the step reads, and comes back when that changes.
        loop.once([x[:, 0] for x in inputs], states)
        return self._traces.for_compilers[at]

    def _with_real_tensors(self, loop: Loop, layouts: tuple[Layout, ...], batches: tuple[int, ...]) -> Trace:
        """torch.export puts fake tensors in place of a module's own. Made-up ones stand in for those while tracing."""
        fakes = dict([*self.named_parameters(), *self.named_buffers()])
        with internals.without_modes(), torch._C.DisableTorchFunction():
            generator = torch.Generator()
            reals = {
                name: torch.empty_strided(fake.shape, fake.stride(), dtype=fake.dtype, device=fake.device)
                .copy_(torch.rand(fake.shape, generator=generator) / 8)
                .requires_grad_(fake.requires_grad)
                for name, fake in fakes.items()
            }
        with internals.without_modes(), internals.reparametrize(self, reals, tie_weights=True):
            real_loop = self.loop(loop.inputs)
            real_loop.resets = loop.resets
            found = Traces().for_sizes(self, real_loop, layouts, batches)
        if found.program and found.program.assumed:
            found = Trace(refusal="it branches on a buffer, or indexes with one", snapshot=found.snapshot)
        _allow(found)
        self._traces.warn(self.name, found)
        if found.program:
            found.program.adopt({id(reals[name]): fake for name, fake in fakes.items()})
        return found


def _allow(found: Trace) -> None:
    """Raises under backend("compiled") if the plain loop is to run."""
    if found.refusal:
        fall_back(found.refusal)


@_constant_when_compiled
def _trace_for_dynamo(
    layer: Scan, nesting: trees.Template, resets: bool, layouts: tuple[Layout, ...], batches: tuple[int, ...]
) -> int:
    """Runs once, outside Dynamo, when it compiles a call. Gives the trace's place in `for_compilers`, or -1."""
    loop, traces = layer.loop(nesting), layer._traces
    loop.resets = resets
    found = traces.for_sizes(layer, loop, layouts, batches)
    _allow(found)
    traces.warn(layer.name, found)
    # Dynamo guards no tensor's numbers.
    if not found.program or found.program.assumed:
        return -1
    traces.for_compilers.append(found)
    return len(traces.for_compilers) - 1
