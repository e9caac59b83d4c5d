"""A Loop or a Scan over the steps of a sequence, as a recurrent layer whose cell is its body."""

from __future__ import annotations

import math
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
from onnx import NodeProto

from elman.compiler.graph import Builder, Value
from elman.compiler.rewrite import again
from elman.errors import UntraceableError
from elman.interop.onnx.operators import Picked, select
from elman.interop.onnx.scan import weight_name
from elman.runtime.format1 import unpack_direction
from elman.runtime.network import Layer, Step
from elman.runtime.serialize import unpack_step
from elman.runtime.symbolic import TIME, Symbol

if TYPE_CHECKING:
    from elman.interop.onnx.follow import Follower

_UNEVEN = "it does not do the same at each step of the model's input, in order"


def follow_loop(follower: Follower, node: NodeProto, inputs: list[Any], options: dict[str, Any]) -> list[Any]:
    if follower.in_loop or (node.op_type == "Scan" and follower.fold.opset < 9):
        raise UntraceableError("it is a loop within a loop, or a Scan of opset 8")
    body, count = options["body"], options.get("num_scan_inputs", 0)
    carried = inputs[:-count] if count else inputs[2:]
    loop = _Loop(follower, body, carried, not count)
    follower.in_loop = True
    turns = loop.scan(inputs[-count:], options) if count else loop.turns(*inputs[:2])
    follower.in_loop = False
    if node.name not in follower.cells:
        return loop.results(turns, options)

    described, arrays = (
        follower.cells[node.name],
        {k: v for k, v in follower.values.items() if type(v) is np.ndarray},
    )
    steps = [
        (unpack_direction if "cell" in one else unpack_step)(one, arrays, weight_name(node.name, at, ""))
        for at, one in enumerate(described[:3])
    ]
    y, first = follower.recur(Layer(tuple(steps)), inputs[-1], [])[0], steps[0].output_size
    return [*[None] * len(carried), y[..., :first], *[y[..., first:]] * (len(steps) - 1)]


class _Loop:
    """Carried numbers are states. Whole numbers, such as counters, and whatever is only passed on are computed."""

    def __init__(self, follower: Follower, body: Any, carried: list[Any], is_loop: bool) -> None:
        self.follower, self.terms, self.body = follower, follower.terms, body
        self.first = len(self.terms.graph.nodes)  # older nodes are computed before the loop
        self.carried, self.starts, self.leaves = list(carried), dict[int, Symbol](), dict[int, Value]()
        copies = {one.output[0]: one.input[0] for one in body.node if one.op_type == "Identity"}
        for at, value in enumerate(carried):
            given, taken = body.input[at + 2 * is_loop].name, body.output[at + is_loop].name
            is_whole = isinstance(value, np.ndarray) and value.dtype.kind != "f"
            if not is_whole and not (is_loop and given == copies.get(taken, taken)):
                self.starts[at] = start = follower.symbol(value, "start")
                size = math.prod(start.shape) // follower.batch
                self.leaves[at] = leaf = self.terms.graph.leaf("state", f"s{self.first}_{at}", (size,))
                state = Symbol.of(self.terms, (follower.rows, (size,) * (size > 1)), leaf)
                self.carried[at] = replace(state, early=True).reshape(*start.shape)

    def scan(self, sequences: list[Any], options: dict[str, Any]) -> list[list[Any]]:
        """The body's outputs at the first turn, which is like every other."""
        zeros, follower = [0] * len(sequences), self.follower
        axes, backwards = (options.get(f"scan_input_{key}", zeros) for key in ("axes", "directions"))
        rows = []
        for x, axis, reverse in zip(sequences, axes, backwards, strict=True):
            if x.shape[axis] != follower.steps or len(self.starts) < len(self.carried):
                raise UntraceableError(_UNEVEN)
            rows.append(x.take(0, axis) if isinstance(x, np.ndarray) else select(x, axis, [-reverse], ()))
        with follower.fold.repeated(follower.steps, len(self.body.node)):
            return [self._turn(*self.carried, *rows)]

    def turns(self, limit: Any, going: Any) -> list[list[Any]]:
        """The body's outputs at every turn. Following them all shows that onnxruntime's loop will end."""
        turns: list[list[Any]] = []
        going, decides = np.array(True) if going is None else going, going is not None
        while (limit is None or len(turns) < limit.item()) and (going.item() or not decides):
            if len(turns) == self.follower.steps:
                raise UntraceableError(_UNEVEN)
            going, *outputs = self._turn(np.array(len(turns), np.int64), going, *self.carried)
            self.carried = [old if at in self.starts else outputs[at] for at, old in enumerate(self.carried)]
            turns.append(outputs)
        if len(turns) < self.follower.steps:
            raise UntraceableError(_UNEVEN)
        return turns

    def results(self, turns: list[list[Any]], options: dict[str, Any]) -> list[Any]:
        """The last values of what is carried, and then each of the body's other outputs at every step."""
        follower, count, B, T = self.follower, len(self.carried), self.follower.batch, self.follower.steps
        outputs = [[*(turn[at] for at in self.starts), *turn[count:]] for turn in turns]
        steps = [step for turn in outputs for step in {one.step for one in turn if isinstance(one, Picked)}]
        values = [[self._row(one) for one in turn] for turn in outputs]
        reverse = steps[:1] not in ([], [0])
        order = range(T)[:: -1 if reverse else 1][: len(turns)]
        if (T > 1 and steps != [*order]) or len({tuple(one.at for one in turn) for turn in values}) > 1:
            raise UntraceableError(_UNEVEN)

        step, given = self._cell(values[0], reverse)
        x = Symbol.of(self.terms, ((TIME,) * (T > 1), follower.rows, (given.size,) * (given.size > 1)), given)
        starts = {f"h{at}": start.reshape(B, -1) for at, start in self.starts.items()}
        y, (finals,) = follower.recur(Layer((step,)), x, [starts])
        results = list(self.carried)
        for at, start in self.starts.items():
            results[at] = finals[f"h{at}"].reshape(*start.shape)
        zeros, used = [0] * (len(turns[0]) - count), 0
        axes, backwards = (options.get(f"scan_output_{key}", zeros) for key in ("axes", "directions"))
        for output, axis, turned in zip(turns[0][count:], axes, backwards, strict=True):
            shape = getattr(output, "symbol", output).shape
            part = y[..., used : (used := used + math.prod(shape) // B)].reshape(T, *shape)
            part, places = part.flip(0) if reverse != turned else part, [*range(1, part.ndim)]
            places.insert(axis % part.ndim, 0)
            results.append(part.permute(places))
        return results

    def _turn(self, *inputs: Any) -> list[Any]:
        names = [one.name for one in self.body.input]
        return self.follower.graph(self.body, inputs=dict(zip(names, inputs, strict=True)))

    def _row(self, output: Any) -> Value:
        """One sequence's share of an output of the body, flat."""
        one = output.symbol if isinstance(output, Picked) else self.follower.symbol(output)
        if one.timed or not (one.early or self.follower.steps == 1):
            raise UntraceableError(_UNEVEN)
        like = Symbol.of(self.terms, (self.follower.rows, ()), self.terms.graph.lift(0))
        return self.terms.aligned([like, one.reshape(self.follower.batch, -1)])[1][1].at(0).reshape(-1)

    def _cell(self, outputs: list[Value], reverse: bool) -> tuple[Step, Value]:
        """The step that computes the new states and the other outputs, and the input that it takes."""
        graph, builder = self.terms.graph.finish({}, {}), Builder()
        varying = self.terms.graph.varying
        self.terms.graph.spend(len(graph.nodes) / 20)
        outer = {at for at in varying if at < self.first or graph.nodes[at].op == "input"}
        used = sorted(graph.sources([one.at for one in outputs], outer))
        given = [Value(self.terms.graph, at) for at in used if at in outer]
        if not given or not self.leaves:
            raise UntraceableError("it must read the model's input, and carry a state")
        x, start = builder.leaf("input", "x", (sum(one.size for one in given),)), 0
        values = {leaf.at: builder.leaf("state", f"h{at}", leaf.shape) for at, leaf in self.leaves.items()}
        for one in given:
            values[one.at] = x[start : (start := start + one.size)].reshape(one.shape)
        for at in used:
            values[at] = values[at] if at in values else again(builder, graph.nodes[at], values)
        results = [values[one.at] for one in outputs]
        updates = {f"h{at}": new for at, new in zip(self.leaves, results, strict=False)}
        cell = builder.finish(updates, {"y": builder.concat(results[len(updates) :] or results[:1])})
        step = self.terms.assembly.step("onnx_loop", cell)
        joined = self.terms.graph.concat(one.reshape(-1) for one in given)
        return replace(step, hidden_size=results[0].size, reverse=reverse), joined
