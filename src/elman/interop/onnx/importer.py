"""Imports an ONNX model, whole or one node of it, and checks the result against onnxruntime."""

from __future__ import annotations

import math
import os
import re
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from itertools import islice, permutations
from typing import Any, NamedTuple

import numpy as np
from onnx import ModelProto, NodeProto, ValueInfoProto, helper

from elman.compiler.shapes import MAX_AXES
from elman.errors import ElmanError
from elman.interop.onnx import check, metadata
from elman.interop.onnx.fold import MOVES, well_formed
from elman.interop.onnx.follow import Follower
from elman.interop.onnx.layers import FRAMES
from elman.interop.onnx.lift import lift, like
from elman.interop.onnx.load import MAX_NODES, load
from elman.interop.onnx.walk import RECURRENT, needed, reads, recurrent_nodes, scopes
from elman.runtime import Runtime
from elman.runtime.model_file import Bundle
from elman.runtime.network import Network
from elman.runtime.symbolic import BATCH, TIME, Symbol

_MAX_LISTED = 200
_MAX_READINGS = 48
_STEPS = (19, 23, 29, 31, 37, 41, 43)  # the first two that no weight's size could pass for are tried
Shapes = dict[str, list[int | str]]  # of each input; a free axis has a name


@dataclass(frozen=True)
class Imported:
    bundle: Bundle
    difference: float  # the largest, from onnxruntime's outputs for random inputs
    notices: list[str]


def from_onnx(path: str | os.PathLike[str], node: str | None = None) -> Imported:
    """The whole model or, given its name, one recurrent node."""
    try:
        model = load(path)
    except ElmanError as error:
        raise ElmanError(f"Cannot import {path}. {error}") from error
    found = recurrent_nodes(model)
    chosen = [(one, scope) for one, scope in found if one.name == node]
    chosen = chosen or [(one, scope) for one, scope in found if node and node in one.output]
    try:
        if node is None:
            return _whole(model)
        if len(chosen) != 1:
            count = f"{len(chosen)} recurrent nodes" if chosen else "no recurrent node"
            raise ElmanError(f"It has {count} called {node!r}.")
        alone, notices = lift(model, *chosen[0])
        return replace(_whole(alone), notices=notices)
    except ElmanError as error:
        advice = "" if len(chosen) == 1 else _advice([one for one, _ in found])
        raise ElmanError(f"Cannot import {path}. {error}\n{advice}".strip()) from error


def _advice(recurrent: list[NodeProto]) -> str:
    if not recurrent:
        return "It has no RNN, GRU or LSTM node. If torch.onnx.export wrote it, try dynamo=False."
    uses = Counter(node.name for node in recurrent)
    listed = []
    for node in recurrent[:_MAX_LISTED]:
        # Where nodes share a name, their outputs tell them apart.
        name = node.name if uses[node.name] == 1 else next(filter(None, node.output), "")
        listed.append(f"{name!r:.200} ({node.op_type})")
    return f"Its recurrent nodes are {', '.join(listed)}. Import one alone with --node NAME."


class _Reading(NamedTuple):
    """One guess at what the file's inputs are, since it does not say."""

    name: str  # of the input that holds the sequence
    batch: int  # its axes; one past its last stands for an axis that it lacks
    time: int
    tokens: bool
    single: bool  # exporters often call the batch free although a constant in the graph holds it at one


def _whole(model: ModelProto) -> Imported:
    entries, (output, notices) = metadata.attached(model), _output(model)
    shapes, layout = _declared(model), metadata.layout(entries)
    if layout.get("frame", 1) > 1 and len(shapes.get("x", ())) == 3 and type(width := shapes["x"][2]) is int:
        # Symbols cannot cut time into frames, so our own file is followed from where that is done.
        shapes = {FRAMES: ["batch", "steps", width * layout["frame"]]} | shapes
        model.graph.input.append(helper.make_tensor_value_info(FRAMES, 1, None))
        for node in model.graph.node:
            node.output[:] = [name for name in node.output if name != FRAMES]

    runs, networks = _first_that_fits(model, shapes, entries, output)
    network, first, reading = networks[0], runs[0], runs[0].reading
    runtime, session = Runtime(network), check.session(_runnable(model, output))
    difference = check.difference([run.compare(runtime, session, output) for run in runs])
    if first.follower.steps < 3:
        # A model made for one step at a time has not used its recurrent weights yet.
        followed = {name for node in first.follower.followed for name in node.output if name}
        for node, scope in recurrent_nodes(model):
            if not followed.isdisjoint(node.output):
                difference = max(difference, _whole(lift(model, node, scope)[0]).difference)

    if layout:
        network = replace(network, **layout)
    elif network.pooled and not any(step.name in ("sum", "max") for step in network.steps()):
        network = replace(network, output_shape=None)
        if first.follower.steps > 1:
            notices.append(
                "The ONNX model gives only its last step's output. The imported one gives every step's."
            )
    if reading.time == 0 and reading.batch < len(shapes[reading.name]):
        notices.insert(0, "The ONNX model takes time first. The imported one takes [batch, time, ...].")
    if any(feed.dtype.kind in "iu" for name, feed in first.feeds.items() if name != reading.name):
        notices.append("The ONNX model takes sequence lengths. In a stream, every step that is fed counts.")
    bundle = metadata.restore(entries, network)
    if entries.get("task", "layer") != bundle.task:
        notices.append(
            "The ONNX file holds only the model's network. The imported one takes numbers, not a table or text."
        )
    return Imported(bundle, difference, notices)


def _first_that_fits(
    model: ModelProto, shapes: Shapes, entries: Any, output: str
) -> tuple[list[_Run], list[Network]]:
    """If no reading does, the error is that of the one that came furthest."""
    work, failures = 0, [((-1, False, 0), ElmanError("It has no input that holds a sequence."))]
    for reading in islice(_readings(model, shapes), _MAX_READINGS):
        runs = [_Run(model, shapes, reading, entries, *sizes) for sizes in _sizes(model, shapes, reading)]
        try:
            networks = [run.follow(output) for run in runs]
            if networks[0].fingerprint != networks[-1].fingerprint:
                raise ElmanError("What it computes at a step depends on the number of steps or of sequences.")
            return runs, networks
        except ElmanError as error:
            first = runs[0].follower
            failures.append(
                ((first.layers, not first.misread, len(first.followed) * (not first.misread)), error)
            )
            work += len(model.graph.node) + sum(len(run.follower.followed) for run in runs)
            if any(run.follower.fold.exhausted or run.follower.terms.graph.exhausted for run in runs):
                raise
            if work > MAX_NODES:
                break
    raise max(failures, key=lambda failure: failure[0])[1]


class _Run:
    """The graph under one reading, at one size."""

    def __init__(
        self, model: ModelProto, shapes: Shapes, reading: _Reading, entries: Any, B: int, T: int
    ) -> None:
        self.model, self.shapes, self.reading, self.is_ours = model, shapes, reading, "task" in entries
        self.follower = Follower(model.opset_import[0].version, B, T, entries.get("cells"))
        self.feeds: check.Arrays = {}

    def follow(self, output: str) -> Network:
        follower, reading, terms = self.follower, self.reading, self.follower.terms
        B, T, shape = follower.batch, follower.steps, [*self.shapes[reading.name], 1]
        self.order = [
            reading.batch,
            reading.time,
            *(at for at in range(len(shape)) if at not in reading[1:3]),
        ]
        features = [n if isinstance(n, int) else 1 for n in (shape[at] for at in self.order[2:])]
        try:
            with well_formed():
                follower.fold.spend(B * T * math.prod(features))
                x = terms.input([BATCH if B > 1 else 1, TIME if T > 1 else 1, *features], reading.tokens)
                self.x = replace(x, early=T == 1).permute(np.argsort(self.order).tolist()).squeeze([-1])
                for one in self.model.graph.input:
                    if one.name in self.shapes:  # a state starts at zero, and a length is whole
                        free = [
                            T if n == shape[reading.time] != shape[reading.batch] else B
                            for n in self.shapes[one.name]
                        ]
                        sizes = [
                            n if isinstance(n, int) else size
                            for n, size in zip(self.shapes[one.name], free, strict=True)
                        ]
                        follower.fold.spend(math.prod(sizes) * (one.name != reading.name))
                        self.feeds[one.name] = np.full(
                            sizes if one.name != reading.name else (),
                            T * (_type(one).kind in "iu"),
                            _type(one),
                        )
        except ElmanError as error:
            raise ElmanError(f"Its inputs cannot be read: {error}.") from error
        others = [name for name in self.feeds if name != reading.name]
        follower.assumed = {name: name for name in others if not (self.is_ours and name.startswith("state"))}
        (y,) = follower.graph(self.model.graph, [output], {**self.feeds, reading.name: self.x})
        try:
            with well_formed():
                self.y = follower.symbol(y)
                y = _batch_first(self.y, self.y, B)
                axes = ((BATCH,), *y.axes[1:])
                network = terms.finish(y if y.numbers is not None else y.derived(axes, y.at))
        except ElmanError as error:
            raise ElmanError(f"It is not a network that elman can hold: {error}.") from error
        if not self.is_ours and not any(layer.has_state for layer in network.layers):
            raise ElmanError("Nothing in it reaches from one step to another.")
        return network

    def compare(
        self, runtime: Runtime, session: Callable[[check.Arrays], check.Arrays], output: str
    ) -> tuple[np.ndarray, np.ndarray]:
        """Our output and onnxruntime's for the same random sequences."""
        B, T, name = self.follower.batch, self.follower.steps, self.reading.name
        xs = check.random_inputs(runtime.network, B, T).astype(self.feeds[name].dtype)
        sizes = [(*self.x.shape, 1)[at] for at in self.order]
        x = xs.reshape(sizes).transpose(np.argsort(self.order)).reshape(self.x.shape)
        theirs = session(self.feeds | {name: np.ascontiguousarray(x)})[output]
        if getattr(theirs, "shape", None) != self.y.shape:
            raise ElmanError(f"onnxruntime gives {output!r:.120} another shape than elman finds for it.")
        ours = runtime.predict(xs if runtime.network.embedding is None else xs.astype(np.int64))
        return ours, _batch_first(theirs, self.y, B)


def _batch_first(value: Any, like: Symbol, B: int) -> Any:
    """A symbol or an array that is laid out as `like` is, as [B, T, O]; or as [B, ...] if it has no time."""
    factors, T = [factor for axis in like.axes for factor in axis], like.terms.steps + like.extra
    order = sorted(range(len(factors)), key=lambda at: (factors[at] != BATCH, factors[at] != TIME))
    value = value.reshape(*({BATCH: B, TIME: T}.get(n, n) for n in factors))  # type: ignore[arg-type]
    value = value.permute(order) if isinstance(value, Symbol) else value.transpose(order)
    if like.timed:
        return value.reshape(B, T, -1)
    return value.reshape(*like.shape) if like.shape[:1] == (B,) and like.own[0] == 1 else value.reshape(B, -1)


def _output(model: ModelProto) -> tuple[str, list[str]]:
    """The output that the imported model gives, and notices of what is otherwise. States become the stream's."""
    graph, states = model.graph, set[str]()
    names = [one.name for one in graph.output]
    nodes = needed(graph.node, names)
    for node in nodes:
        if node.op_type in RECURRENT:
            states.update(filter(None, node.output[1:]))
        elif node.op_type in MOVES and states.issuperset(
            node.input[: None if node.op_type == "Concat" else 1]
        ):
            states.update(node.output)
    others = [name for name in names if name not in states and not re.match(r"next\d+r?_", name)]
    recurrent = [node for node in nodes if node.op_type in RECURRENT]
    if not others and recurrent and len((last := recurrent[-1]).output) > 1:
        last.output[0] = y = last.output[0] or f"{last.name}/Y"
        used = set(names).union(*map(reads, nodes))
        if last.output[1] in used and sum(one.op_type in RECURRENT for one in needed(nodes, [y])) == len(
            recurrent
        ):
            return y, [
                "The ONNX model gives only its last states. The imported one gives every step's output."
            ]
    if not names:
        raise ElmanError("It has no outputs.")
    left = ", ".join(f"{name!r:.120}" for name in others[1:_MAX_LISTED])
    return (others or names)[0], [
        f"The imported model gives {others[0]!r:.120}, and not {left}."
    ] if left else []


def _readings(model: ModelProto, shapes: Shapes) -> Iterator[_Reading]:
    """The usual ones first."""
    inputs = [
        one
        for one in model.graph.input
        if one.name in shapes and (FRAMES not in shapes or one.name == FRAMES)
    ]
    for single in (False, True):
        for one in inputs:
            shape, is_whole = shapes[one.name], _type(one).kind in "iu"
            pairs = sorted(permutations(range(min(len(shape) + 1, max(len(shape), 3))), 2), key=max)
            for batch, time in pairs:
                sizes = [*shape, 1]
                rest = [n for at, n in enumerate(shape) if at not in (batch, time)]
                if not single or (isinstance(sizes[batch], str) and sizes[time] != 1):
                    for tokens in (is_whole, not is_whole) if set(rest) <= {1} else [False]:
                        yield _Reading(one.name, batch, time, tokens, single)


def _sizes(model: ModelProto, shapes: Shapes, reading: _Reading) -> list[tuple[int, int]]:
    """Batch and time. If either is free there are two pairs, so that a fixed step cannot pass for the last."""
    B, T = ([*shapes[reading.name], 1][at] for at in reading[1:3])
    taken = {n + more for tensor in model.graph.initializer for n in tensor.dims for more in (0, 1)}
    # A convolution without padding must leave most of the steps.
    windows = [
        {a.name: a.ints for a in node.attribute} for node in model.graph.node if node.op_type == "Conv"
    ]
    reach = sum(
        (max([1, *one.get("kernel_shape", ())]) - 1) * max([1, *one.get("dilations", ())]) for one in windows
    )
    steps = [n + 6 * -(-reach // 2) for n in sorted(_STEPS, key=taken.__contains__)]
    pairs = [
        (B if isinstance(B, int) else 1 if reading.single else 2 + at, T if isinstance(T, int) else steps[at])
        for at in range(2)
    ]
    return [*dict.fromkeys(pairs)]


def _declared(model: ModelProto) -> Shapes:
    stored = {tensor.name: list(tensor.dims) for tensor in model.graph.initializer}
    shapes: Shapes = {}
    for one in model.graph.input:
        if one.name not in stored:
            shapes[one.name] = [
                axis.dim_value if axis.dim_value > 0 else axis.dim_param or f"{one.name}[{at}]"
                for at, axis in enumerate(one.type.tensor_type.shape.dim)
            ]
    # A graph written by hand often leaves out the sizes that its weights imply.
    for node, _ in recurrent_nodes(model):
        x, W, R, _, lengths, h, c = (*node.input, *[""] * 7)[:7]
        if len(stored.get(W, ())) == len(stored.get(R, ())) == 3:
            state = stored[R][0], "batch", stored[R][2]
            for name, implied in {
                x: ("time", "batch", stored[W][2]),
                lengths: ("batch",),
                h: state,
                c: state,
            }.items():
                if name in shapes and len(shapes[name]) in (0, len(implied)):
                    shapes[name] = [
                        known if isinstance(stated, str) and isinstance(known, int) else stated
                        for stated, known in zip(shapes[name] or implied, implied, strict=True)
                    ]
    sizes = [axis for shape in shapes.values() for axis in shape if isinstance(axis, int)]
    if min(sizes, default=1) < 1 or any(len(shape) > MAX_AXES for shape in shapes.values()):
        raise ElmanError(f"One of its inputs is empty, or has more than {MAX_AXES} axes.")
    return shapes


def _type(given: ValueInfoProto) -> np.dtype:
    if (kind := given.type.tensor_type.elem_type) not in helper.get_all_tensor_dtypes() or (
        found := helper.tensor_dtype_to_np_dtype(kind)
    ).kind not in "fiub":
        raise ElmanError(f"Its input {given.name!r:.120} is not a tensor of numbers.")
    return found


def _runnable(model: ModelProto, output: str) -> bytes:
    """Only the nodes that were followed, without the shapes that were noted at export."""
    bare = like(model, model.graph)
    del bare.graph.output[:]
    bare.graph.output.append(helper.make_empty_tensor_value_info(output))
    for *_, graph in reversed([*scopes(bare.graph)]):
        kept = {
            name
            for node in needed(graph.node, [one.name for one in graph.output])
            for name in node.output
            if name
        }
        for at in reversed(range(len(graph.node))):
            if kept.isdisjoint(graph.node[at].output):
                del graph.node[at]
        del graph.value_info[:]
        for at, node in enumerate(graph.node):
            node.name = f"{node.name} ({at})"  # it wants no two alike
    for axis in (axis for one in bare.graph.input for axis in one.type.tensor_type.shape.dim):
        axis.ClearField("dim_param")  # the batch and time may share a name
    return bare.SerializeToString()
