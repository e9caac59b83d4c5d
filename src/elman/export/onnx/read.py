"""Imports an ONNX model, whole or one node of it, and checks the result against onnxruntime."""

from __future__ import annotations

import os
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from onnx import ModelProto, TypeProto, helper

from elman.bundle.file import Bundle
from elman.errors import ElmanError
from elman.export.onnx import check, metadata
from elman.export.onnx.chain import Labels
from elman.export.onnx.fold import well_formed
from elman.export.onnx.follow import Follower, unsupported
from elman.export.onnx.lift import lift
from elman.export.onnx.load import load, needed, recurrent_nodes
from elman.runtime import Runtime

_SIZES = (3, 5)  # tried for the axes that the model leaves free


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
        imported = _whole(alone)
        return Imported(imported.bundle, imported.difference, notices)
    except ElmanError as error:
        every = [one.name for one, _ in found]
        # Where nodes share a name, their outputs tell them apart.
        names = [
            one.name if every.count(one.name) == 1 else next(filter(None, one.output), "")
            for one, _ in found[:200]
        ]
        listed = ", ".join(
            f"{name!r:.200} ({one.op_type})" for name, (one, _) in zip(names, found, strict=False)
        )
        advice = f"Its recurrent nodes are {listed}. Import one alone with --node NAME."
        if len(chosen) == 1:
            advice = ""
        elif not found:
            advice = "It has no RNN, GRU or LSTM node. If torch.onnx.export wrote it, try dynamo=False."
        raise ElmanError(f"Cannot import {path}. {error}\n{advice}".strip()) from error


def _whole(model: ModelProto) -> Imported:
    entries = metadata.attached(model)
    followers = [_follow(model, size, entries.get("cells")) for size in _SIZES[: 2 if _free(model) else 1]]
    endings = {_ending(follower) for follower in followers}
    stack = followers[0].chain.stack()
    runtime, run = Runtime(stack), check.session(_runnable(model))
    pairs = [pair for follower in followers for pair in _compare(model, follower, runtime, run)]
    difference = check.difference(*map(list, zip(*pairs, strict=True)))
    if len(followers[-1].chain.grid) < 3:
        # A model made for one step at a time has not used its recurrent weights yet.
        for node, scope in recurrent_nodes(model):
            if node.output and set(node.output) & followers[0].makers.keys():
                difference = max(difference, _whole(lift(model, node, scope)[0]).difference)

    notices = []
    grid, roles = followers[0].chain.grid, followers[0].roles
    labels = followers[0].chain.rows[grid, 0]
    if min(grid.shape) > 1 and labels[1, 0] > labels[0, 1]:
        notices.append("The ONNX model takes time first. The imported one takes [batch, time, ...].")
    if "last" in endings:
        notices.append(
            "The ONNX model gives only its last step's output. The imported one gives every step's."
        )
    if "states" in endings:
        notices.append(
            "The ONNX model gives only its last states. The imported one gives every step's output."
        )
    if "lengths" in roles.values():
        notices.append("The ONNX model takes sequence lengths. In a stream, every step that is fed counts.")
    return Imported(metadata.restore(entries, stack), difference, notices)


def _declared(model: ModelProto) -> dict[str, list[int | str]]:
    """The shape of each input. A free axis has a name."""
    stored = {tensor.name: list(tensor.dims) for tensor in model.graph.initializer}
    shapes: dict[str, list[int | str]] = {}
    for one in model.graph.input:
        if one.name not in stored:
            dims = one.type.tensor_type.shape.dim
            shapes[one.name] = [
                d.dim_value if d.dim_value > 0 else d.dim_param or f"{one.name}[{k}]"
                for k, d in enumerate(dims)
            ]
    # A graph written by hand often leaves out the sizes that its weights imply.
    for node, _ in recurrent_nodes(model):
        x, W, R, _, lengths, h, c = (*node.input, *[""] * 7)[:7]
        if len(stored.get(W, ())) == len(stored.get(R, ())) == 3:
            state = [stored[R][0], "batch", stored[R][2]]
            for name, implied in (
                (x, ["time", "batch", stored[W][2]]),
                (lengths, ["batch"]),
                (h, state),
                (c, state),
            ):
                if name in shapes and len(shapes[name]) in (0, len(implied)):
                    pairs = zip(shapes[name] or implied, implied, strict=True)
                    shapes[name] = [
                        b if isinstance(a, str) and isinstance(b, int) and b > 0 else a for a, b in pairs
                    ]
    if any(len(shape) > 8 or 0 in shape for shape in shapes.values()):
        raise ElmanError("One of its inputs is empty, or has more than 8 axes.")
    return shapes


def _free(model: ModelProto) -> list[str]:
    return list(dict.fromkeys(n for shape in _declared(model).values() for n in shape if isinstance(n, str)))


def _follow(model: ModelProto, size: int, cells: Any) -> Follower:
    def attempt(sizes: dict[str, int]) -> Follower:
        shapes = {
            name: [sizes.get(n, 1) if isinstance(n, str) else n for n in shape]
            for name, shape in _declared(model).items()
        }
        return Follower(model, shapes, cells)

    free = _free(model)
    try:
        return attempt(dict.fromkeys(free, size))
    except ElmanError:
        # Exporters often call the batch free although a constant in the graph holds it at one.
        for sizes in [{name: size} for name in free[:4] if len(free) > 1] + [{}] * bool(free):
            try:
                follower = attempt(sizes)
            except ElmanError:
                continue
            if len(follower.chain.grid) > 1:
                return follower
        raise


def _ending(follower: Follower) -> str:
    """Whether the model's output is at "every" step, at the "last", or only "states". Any others must be states."""
    chain, endings = follower.chain, set()
    if not chain.grid.size:
        raise ElmanError("Its outputs do not come from a recurrent node.")
    finals = np.concatenate([ids.ravel() for ids in chain.finals])
    for name, value in follower.outputs.items():
        if isinstance(value, Labels) and (ending := chain.covers(value.ids)):
            endings.add(ending)
        elif isinstance(value, Labels) and np.isin(value.ids, finals).all():
            endings.update(["states"] if chain.locate(value.ids)[0].any() else [])
        else:
            reason = (
                f"output {name!r:.120} is neither a state nor the last layer's, at every step or at the last"
            )
            if name in follower.makers:
                raise unsupported(follower.makers[name], f"its {reason}")
            raise ElmanError(f"Its {reason}.")
    if not endings:
        raise ElmanError("None of its outputs is its last layer's.")
    return next(ending for ending in ("every", "last", "states") if ending in endings)


def _runnable(model: ModelProto) -> bytes:
    """The model without the nodes that nothing uses, and without the shapes that were noted at export."""
    graph = model.graph
    outputs = [helper.make_value_info(one.name, TypeProto()) for one in graph.output]
    for one in outputs:
        one.ClearField("type")
    nodes = needed(graph.node, [one.name for one in outputs])
    bare = helper.make_graph(nodes, "check", graph.input, outputs, graph.initializer)
    return helper.make_model(
        bare, opset_imports=model.opset_import, ir_version=model.ir_version
    ).SerializeToString()


def _compare(
    model: ModelProto, follower: Follower, runtime: Runtime, run: Callable[[check.Arrays], check.Arrays]
) -> list[tuple[np.ndarray, np.ndarray]]:
    """Our outputs and onnxruntime's for the same random sequences, from a zero state."""
    chain = follower.chain
    T, B = chain.grid.shape
    xs = check.probe(runtime.stack, B, T)
    feeds = {}
    for one in model.graph.input:
        if (ids := chain.inputs.get(one.name)) is not None:
            values = np.full(ids.size, T if follower.roles.get(one.name) == "lengths" else 0, np.float64)
            if one.name == chain.main:
                values[chain.rows[chain.grid.T] - ids.flat[0]] = xs.reshape(B, T, -1)
            try:
                with well_formed():
                    kind = helper.tensor_dtype_to_np_dtype(one.type.tensor_type.elem_type)
                    feeds[one.name] = values.reshape(ids.shape).astype(kind)
            except ElmanError as error:
                raise ElmanError(f"Its input {one.name!r:.120} is not a tensor of numbers.") from error
    ours, theirs, pairs = runtime.run(xs).ravel(), run(feeds), []
    for name, value in follower.outputs.items():
        assert isinstance(value, Labels)  # _ending has seen to it
        if theirs[name].shape != value.ids.shape:
            raise ElmanError(f"onnxruntime gives {name!r:.120} another shape than elman finds for it.")
        inside, places = chain.locate(value.ids)
        pairs.append((ours[places], theirs[name][inside]))
    return pairs
