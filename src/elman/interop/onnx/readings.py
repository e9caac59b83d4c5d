"""Finds which of a file's inputs is the sequence, and where its batch and time lie, by trying each way."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import islice, permutations
from typing import Any, NamedTuple

import numpy as np
from onnx import ModelProto, ValueInfoProto, helper

from elman.compiler.shapes import MAX_AXES
from elman.errors import ElmanError
from elman.interop.onnx import check
from elman.interop.onnx.fold import well_formed
from elman.interop.onnx.follow import Follower
from elman.interop.onnx.layers import FRAMES
from elman.interop.onnx.load import MAX_NODES
from elman.interop.onnx.walk import recurrent_nodes
from elman.runtime import Runtime
from elman.runtime.network import Network
from elman.runtime.symbolic import BATCH, TIME, Symbol

_MAX_READINGS = 48
_STEPS = (19, 23, 29, 31, 37, 41, 43)  # the first two that no weight's size could pass for are tried
Shapes = dict[str, list[int | str]]  # of each input; a free axis has a name


class _Reading(NamedTuple):
    """One guess at what the file's inputs are, since it does not say."""

    name: str  # of the input that holds the sequence
    batch: int  # its axes; one past its last stands for an axis that it lacks
    time: int
    tokens: bool
    single: bool  # exporters often call the batch free although a constant in the graph holds it at one


def first_that_fits(
    model: ModelProto, shapes: Shapes, entries: Any, output: str
) -> tuple[list[Run], list[Network]]:
    """If no reading does, the error is that of the one that came furthest."""
    work, failures = 0, [((-1, 0), ElmanError("It has no input that holds a sequence."))]
    for reading in islice(_readings(model, shapes), _MAX_READINGS):
        runs = [Run(model, shapes, reading, entries, *sizes) for sizes in _sizes(model, shapes, reading)]
        try:
            networks = [run.follow(output) for run in runs]
            if networks[0].fingerprint != networks[-1].fingerprint:
                raise ElmanError("What it computes at a step depends on the number of steps or of sequences.")
            return runs, networks
        except ElmanError as error:
            first = runs[0].follower
            failures.append(((first.layers, 0 if first.misread else 1 + len(first.followed)), error))
            work += len(model.graph.node) + sum(len(run.follower.followed) for run in runs)
            if any(run.follower.fold.exhausted or run.follower.terms.graph.exhausted for run in runs):
                raise
            if work > MAX_NODES:
                break
    raise max(failures, key=lambda failure: failure[0])[1]


class Run:
    """The graph under one reading, at one size."""

    def __init__(
        self, model: ModelProto, shapes: Shapes, reading: _Reading, entries: Any, B: int, T: int
    ) -> None:
        self.model, self.shapes, self.reading, self.is_ours = model, shapes, reading, "task" in entries
        self.follower = Follower(model.opset_import[0].version, B, T, entries.get("cells"))
        self.types = {one.name: _type(one) for one in model.graph.input if one.name in shapes}
        rest = (at for at in range(len(shapes[reading.name]) + 1) if at not in (reading.batch, reading.time))
        self.order = [reading.batch, reading.time, *rest]  # the file's axes, as we take them

    def follow(self, output: str) -> Network:
        follower, reading, terms, B = self.follower, self.reading, self.follower.terms, self.follower.batch
        try:
            with well_formed():
                self.x, self.feeds = self._sequence(), dict(self._others())
        except ElmanError as error:
            raise ElmanError(f"Its inputs cannot be read: {error}.") from error
        follower.assumed = {
            name: name for name in self.feeds if not (self.is_ours and name.startswith("state"))
        }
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

    def _sequence(self) -> Symbol:
        follower, shape = self.follower, [*self.shapes[self.reading.name], 1]
        B, T = follower.batch, follower.steps
        features = [n if isinstance(n, int) else 1 for n in (shape[at] for at in self.order[2:])]
        follower.fold.spend(B * T * math.prod(features))
        x = follower.terms.input(
            [BATCH if B > 1 else 1, TIME if T > 1 else 1, *features], self.reading.tokens
        )
        return replace(x, early=T == 1).permute(np.argsort(self.order).tolist()).squeeze([-1])

    def _others(self) -> Iterator[tuple[str, np.ndarray]]:
        """A state starts at zero, and every sequence has the whole length."""
        batch, time = ([*self.shapes[self.reading.name], 1][at] for at in self.order[:2])
        B, T = self.follower.batch, self.follower.steps
        for name, kind in self.types.items():
            if name != self.reading.name:
                sizes = [
                    n if isinstance(n, int) else T if n == time != batch else B for n in self.shapes[name]
                ]
                self.follower.fold.spend(math.prod(sizes))
                yield name, np.full(sizes, T * (kind.kind in "iu"), kind)

    def compare(
        self, runtime: Runtime, session: Callable[[check.Arrays], check.Arrays], output: str
    ) -> tuple[np.ndarray, np.ndarray]:
        """Our output and onnxruntime's for the same random sequences."""
        B, T, name = self.follower.batch, self.follower.steps, self.reading.name
        xs = check.random_inputs(runtime.network, B, T).astype(self.types[name])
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


def declared(model: ModelProto) -> Shapes:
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
            implies = {x: ("time", "batch", stored[W][2]), lengths: ("batch",), h: state, c: state}
            for name, implied in implies.items():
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
