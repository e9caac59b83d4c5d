"""A stack as compiled kernels with packed weights: all that its streams share, and never change."""

from __future__ import annotations

import ctypes
import json
from array import array
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache, partial

import numpy as np

from elman.compiler.abi import Work
from elman.compiler.call import Call, Lookup
from elman.compiler.folding import fold_weights
from elman.compiler.graph import Builder, Graph
from elman.compiler.kernel import CHUNK_ROWS, Kernel, compile_forward, has_one_vector_loop, load_library
from elman.compiler.llvm.jit import Library, host
from elman.compiler.llvm.loops import CHAIN, emit_chain
from elman.compiler.sequences import Sequences, View
from elman.compiler.serialize import to_json
from elman.errors import ElmanError
from elman.runtime.engine import Engine, States
from elman.runtime.memory_budget import check_memory
from elman.runtime.stack import Array, LinearLayer, RecurrentLayer, Scaler, Stack

# A network wired to buffers for one shape of batch, ready to run in a single native call.


@dataclass(frozen=True, eq=False)
class Part:
    """One step from x to y, compiled."""

    kernel: Kernel
    packed: np.ndarray
    width: int  # of y
    states: dict[str, str]  # the graph's name for each state, and the network's
    reverse: bool


class Program:
    """Fill `inputs` [B, T, ...], call `run`, and read `outputs` [B, T, O]. The states advance in place.

    Token numbers must be within the embedding. Outputs past a row's length are zero.
    """

    def __init__(self, stack: Stack, levels: list[list[Part]], sequences: Sequences, states: States) -> None:
        shape = sequences.shape
        source: View | Lookup
        if stack.embedding is None:
            self.inputs = np.zeros((*shape, stack.input_size), np.float32)
            source = View.of(self.inputs)
        else:
            self.inputs = np.zeros(shape, np.int64)
            source = Lookup(View.of(self.inputs), View.of(stack.embedding))
        rows = [np.zeros((*shape, sum(part.width for part in level)), np.float32) for level in levels]
        self.outputs = rows[-1]

        self._calls: list[Call] = []
        for level, target in zip(levels, rows, strict=True):
            column = 0
            for part in level:
                call = Call(part.kernel, sequences, part.reverse, packed=part.packed)
                carried = {name: View.of(states[ours]) for name, ours in part.states.items()}
                y = View.of(target[..., column : column + part.width])
                call.set_data({"x": source}, {"y": y}, carried, carried)
                call.set_job(Work.RUN)
                self._calls.append(call)
                column += part.width
            source = View.of(target)

        self._steps = sequences.steps
        table = array("q", [len(self._calls)])
        table.extend(address for call in self._calls for address in (call.kernel.address, call.address))
        self._kept = (stack, levels, states, rows, table)  # native code holds their addresses
        self.run: Callable[[], None] = partial(_chain()[1], table.buffer_info()[0])

    def stop_after(self, steps: int) -> None:
        """From now on, run only this many of the steps."""
        if steps != self._steps:
            self._steps = 0  # so that an interrupt cannot leave half of the calls changed
            for call in self._calls:
                call.set_job(Work.RUN, (0, steps))
            self._steps = steps


@cache
def _chain() -> tuple[Library, Callable[..., None]]:
    target = host()
    library = load_library(target, CHAIN, lambda module: emit_chain(module, target.lanes), (CHAIN,))
    return library, ctypes.CFUNCTYPE(None, ctypes.c_void_p)(library.addresses[0])  # releases the GIL


class Network(Engine):
    """`levels` run in order. The parts of one level read the same rows, and write theirs side by side."""

    def __init__(self, stack: Stack) -> None:
        super().__init__(stack)
        self._kernels: dict[str, Kernel] = {}  # the layers of a deep stack mostly have one graph
        self.levels = list(self._levels())
        parts = [part for level in self.levels for part in level]
        self.row_floats = stack.input_size + sum(part.width for part in parts)
        self._scratch = sum(part.kernel.layout.scratch_row_floats()[1] for part in parts)  # a row of a chunk

    def program(self, shape: tuple[int, int], lengths: np.ndarray | None, states: States | None) -> Program:
        B, T = shape
        states_floats = B * sum(self.state_widths.values())
        check_memory(B * T * self.row_floats + min(B * T, CHUNK_ROWS) * self._scratch + states_floats, B * T)
        sequences = Sequences.dense(*shape) if lengths is None else Sequences.padded(lengths, *shape)
        states = self.zero_states(shape[0]) if states is None else states
        return Program(self.stack, self.levels, sequences, states)

    def _levels(self) -> Iterator[list[Part]]:
        stack = self.stack
        if stack.scaler is not None:
            yield [self._part(*_scaling(stack.scaler))]
        for at, layer in enumerate(stack.layers):
            if isinstance(layer, LinearLayer):
                yield [self._part(layer.graph, layer.weights)]
            elif isinstance(layer, RecurrentLayer):
                yield [self._part(one.graph, one.weights, at, one.reverse) for one in layer.directions]
            else:
                raise ElmanError(f"A {layer.design.kind} has no compiled form. Run it with `model.runtime`.")
        if stack.log_softmax:
            yield [self._part(_log_softmax(stack.output_size), {})]

    def _part(self, graph: Graph, weights: dict[str, Array], layer: int = 0, reverse: bool = False) -> Part:
        if not has_one_vector_loop(graph):
            graph, weights = fold_weights(graph, weights)
        key = json.dumps(to_json(graph))
        if key not in self._kernels:
            self._kernels[key] = compile_forward(graph)
        call = Call(self._kernels[key], Sequences.dense(1, 1))
        call.set_weights({name: View.of(np.atleast_1d(weight)) for name, weight in weights.items()})
        call.run(Work.PACK)
        widths = graph.widths("state")
        states = {name: f"{layer}.{name}{'.reverse' if reverse else ''}" for name in widths}
        self.state_widths |= {states[name]: width for name, width in widths.items()}
        return Part(call.kernel, call.packed, graph.output_widths["y"], states, reverse)


def _scaling(scaler: Scaler) -> tuple[Graph, dict[str, Array]]:
    builder, width = Builder(), len(scaler.mean)
    x = builder.leaf("input", "x", (width,))
    mean, scale = (builder.leaf("weight", name, (width,)) for name in ("mean", "scale"))
    return builder.finish({}, {"y": (x - mean) / scale}), {"mean": scaler.mean, "scale": scaler.scale}


def _log_softmax(width: int) -> Graph:
    builder = Builder()
    x = builder.leaf("input", "x", (width,))
    shifted = x - x.reduce("max")
    total = builder.add("exp", shifted).sum()
    return builder.finish({}, {"y": shifted - builder.add("log", total)})
