"""A network as compiled kernels with packed weights, and the programs that run them in one native call."""

from __future__ import annotations

import ctypes
import json
from array import array
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial

import numpy as np

from elman.compiler.abi import Arg, Work
from elman.compiler.call import Call, Lookup
from elman.compiler.folding import fold_weights
from elman.compiler.int8 import are_rounded
from elman.compiler.kernel import (
    CHUNK_ROWS,
    Kernel,
    compile_forward,
    compile_int8,
    has_one_vector_loop,
    load_library,
    pack_int8,
)
from elman.compiler.llvm.jit import Library, host
from elman.compiler.llvm.loops import CHAIN, emit_chain
from elman.compiler.sequences import Sequences, View
from elman.compiler.serialize import to_json
from elman.errors import ElmanError
from elman.runtime.engine import Engine, Executable, States
from elman.runtime.memory_budget import check_memory
from elman.runtime.network import Array, Layer, Network, Step, identity

_REUSED_STEPS, _REUSED_FLOATS = 1024, 1 << 21  # the most that a program which is kept has room for
_WORTH_NO_COPY = 1 << 13  # floats of output

Place = tuple[int, int]  # a buffer, and the first of some columns in it


@dataclass(frozen=True, eq=False)
class Part:
    """One step from x to y, compiled."""

    kernel: Kernel
    packed: np.ndarray
    source: Place
    target: Place
    widths: tuple[int, int]  # of x and y
    states: dict[str, str]  # the graph's name for each state, and the network's
    reverse: bool


class CompiledEngine(Engine):
    """`parts` run in order, between `buffers` of these widths. Buffer 0 is the input."""

    def __init__(self, network: Network) -> None:
        super().__init__(network)
        self._reused: list[Program] = []
        self._kernels: dict[str, Kernel] = {}  # the layers of a deep network mostly have one graph
        widths, self.buffers, self.parts = network.widths, [network.widths[0]], list[Part]()
        # A layer that reads several values has a buffer in which they lie side by side. Each value is written
        # straight into the first such buffer, and copied into any other.
        homes: dict[int, Place] = {0: (0, 0)}
        joined: dict[tuple[int, ...], Place] = {}
        copies: dict[int, list[Place]] = {}
        for sources in map(network.sources, range(len(network.layers))):
            if len(sources) > 1 and sources not in joined:
                buffer, column = joined[sources] = self._buffer(sum(widths[value] for value in sources))
                for value in sources:
                    if homes.setdefault(value, (buffer, column)) != (buffer, column):
                        copies.setdefault(value, []).append((buffer, column))
                    column += widths[value]
        for at, layer in enumerate(network.layers):
            if not isinstance(layer, Layer):
                raise ElmanError(f"A {layer.design.kind} has no compiled form. Run it with `model.runtime`.")
            for place in copies.get(at, ()):
                self._add(identity(widths[at]).steps[0], at, homes[at], place)
            sources = network.sources(at)
            buffer, column = homes[at + 1] = homes.get(at + 1) or self._buffer(layer.output_size)
            for step in layer.steps:
                self._add(step, at, joined.get(sources) or homes[sources[0]], (buffer, column))
                column += step.output_size
        self.row_floats = sum(self.buffers)
        self._scratch = sum(
            part.kernel.layout.scratch_row_floats()[1] for part in self.parts
        )  # a chunk's row

    def program(self, shape: tuple[int, int], lengths: np.ndarray | None, states: States | None) -> Program:
        B, T = shape
        states_floats = B * sum(self.state_widths.values())
        check_memory(B * T * self.row_floats + min(B * T, CHUNK_ROWS) * self._scratch + states_floats, B * T)
        sequences = Sequences.dense(*shape) if lengths is None else Sequences.padded(lengths, *shape)
        return Program(self, sequences, self.zero_states(B) if states is None else states)

    def run(self, xs: np.ndarray, lengths: np.ndarray) -> Array:
        """One short sequence reuses a program, since setting one up takes many times as long as running it."""
        B, T = xs.shape[:2]
        room = min(_REUSED_STEPS, _REUSED_FLOATS // self.row_floats)
        if B != 1 or not 0 < T == lengths[0] <= room:
            return super().run(xs, lengths)
        try:
            program = self._reused.pop()  # so that each thread has its own
        except IndexError:
            program = self.program((1, room), np.array([room]), None)
        program.restart(T)
        self.fill(program, xs, None)
        program.run()
        outputs = program.outputs[:, :T].copy()
        self._reused.append(program)
        return outputs

    def feed(self, program: Executable, xs: np.ndarray, ys: Array, lengths: np.ndarray | None) -> None:
        """One long sequence is read and written where it lies. Copies would take a quarter of a small cell's time."""
        if len(xs) > 1 or lengths is not None or ys.size < _WORTH_NO_COPY:
            return super().feed(program, xs, ys, lengths)
        assert isinstance(program, Program)
        if self.network.embedding is None:
            xs = np.require(xs, np.float32, ("C", "A"))
        else:
            self.fill(program, xs, None)
            xs = program.inputs
        program.use(xs, ys)
        program.run()
        program.use(program.inputs, program.outputs)

    def _buffer(self, width: int) -> Place:
        self.buffers.append(width)
        return len(self.buffers) - 1, 0

    def _add(self, step: Step, layer: int, source: Place, target: Place) -> None:
        graph, weights = step.graph, step.weights
        if not has_one_vector_loop(graph):
            graph, weights = fold_weights(graph, weights)
        int8 = are_rounded(*(weights[name] for name in graph.matrices))
        key = json.dumps([to_json(graph), int8])
        if key not in self._kernels:
            self._kernels[key] = (compile_int8 if int8 else compile_forward)(graph)
        call = Call(self._kernels[key], Sequences.dense(1, 1))
        call.set_weights({name: View.of(np.atleast_1d(weight)) for name, weight in weights.items()})
        call.run(Work.PACK)
        if int8:
            pack_int8(call.kernel, weights, call.packed)
        widths = graph.widths("state")
        states = {name: f"{layer}.{name}{'.reverse' if step.reverse else ''}" for name in widths}
        self.state_widths |= {states[name]: width for name, width in widths.items()}
        sizes = step.input_size, step.output_size
        self.parts.append(Part(call.kernel, call.packed, source, target, sizes, states, step.reverse))


class Program:
    """Fill `inputs` [B, T, ...], call `run`, and read `outputs` [B, T, O]. The states advance in place.

    Token numbers must be within the embedding. Outputs past a row's length are zero.
    """

    def __init__(self, engine: CompiledEngine, sequences: Sequences, states: States) -> None:
        shape, embedding = sequences.shape, engine.network.embedding
        rows: list[np.ndarray] = [np.zeros((*shape, width), np.float32) for width in engine.buffers]
        if embedding is not None:
            rows[0] = np.zeros(shape, np.int64)
        self.inputs, self.outputs = rows[0], rows[engine.parts[-1].target[0]]

        def columns(place: Place, width: int) -> View:
            return View.of(rows[place[0]][..., place[1] : place[1] + width])

        self._calls: list[Call] = []
        for part in engine.parts:
            x: View | Lookup
            if embedding is not None and part.source[0] == 0:
                x = Lookup(View.of(self.inputs), View.of(embedding))
            else:
                x = columns(part.source, part.widths[0])
            call = Call(part.kernel, sequences, part.reverse, packed=part.packed)
            carried = {name: View.of(states[ours]) for name, ours in part.states.items()}
            call.set_data({"x": x}, {"y": columns(part.target, part.widths[1])}, carried, carried)
            call.set_job(Work.RUN)
            self._calls.append(call)

        self._steps = sequences.steps
        addresses = [address for call in self._calls for address in (call.kernel.address, call.address)]
        with_state = max((at + 1 for at, part in enumerate(engine.parts) if part.states), default=1)
        whole, self._body = (array("q", [count, *addresses]) for count in (len(self._calls), with_state))
        self._kept = (engine.parts, embedding, rows, whole)  # native code holds their addresses
        self.run: Callable[[], None] = partial(_chain()[1], whole.buffer_info()[0])
        self._ports = [
            (call.arguments, call.layout.fields[port], which, place[1])
            for call, part in zip(self._calls, engine.parts, strict=True)
            for which, (port, place) in enumerate(
                ((("input", "x"), part.source), (("output", "y"), part.target))
            )
            if rows[place[0]] is (self.inputs, self.outputs)[which] and port in call.layout.fields
        ]
        self.states = states
        self._state_fields = [
            (call.arguments, call.layout.fields["initial", name], call.layout.fields["final", name], ours)
            for call, part in zip(self._calls, engine.parts, strict=True)
            for name, ours in part.states.items()
            if name in call.kernel.plan.carried
        ]

    def use(self, inputs: np.ndarray, outputs: np.ndarray) -> None:
        """Point a batch of one at these contiguous arrays, which hold the steps that will be run."""
        starts = inputs.ctypes.data, outputs.ctypes.data
        for arguments, field, which, column in self._ports:
            arguments[field] = starts[which] + 4 * column

    def advance(self) -> None:
        _chain()[1](self._body.buffer_info()[0])

    def bind(self, states: States) -> None:
        addresses = states.addresses
        for arguments, initial, final, name in self._state_fields:
            arguments[initial] = arguments[final] = addresses[name]
        self.states = states

    def restart(self, steps: int) -> None:
        """Empty the states of a batch of one, and give it a new length. It must have been made with `lengths`."""
        for rows in self.states.values():
            rows.fill(0)
        self._calls[0].sequences.shorten(steps)
        for call in self._calls:
            call.arguments[Arg.LAST] = steps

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
