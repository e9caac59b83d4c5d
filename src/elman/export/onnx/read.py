"""Imports an ONNX model, whole or one node of it, and checks the result against onnxruntime."""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import numpy as np
from onnx import ModelProto, NodeProto, helper

from elman.bundle.file import Bundle
from elman.errors import ElmanError
from elman.export.onnx import check, metadata
from elman.export.onnx.chain import Labels
from elman.export.onnx.fold import well_formed
from elman.export.onnx.follow import Follower, unsupported
from elman.export.onnx.lift import lift, like
from elman.export.onnx.load import load
from elman.export.onnx.trials import followed
from elman.export.onnx.walk import needed, recurrent_nodes
from elman.runtime import Runtime

_MAX_LISTED = 200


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


def _whole(model: ModelProto) -> Imported:
    entries = metadata.attached(model)
    followers = followed(model, entries.get("cells"))
    endings = {_ending(follower) for follower in followers}
    first = followers[0]
    stack = first.chain.stack()
    runtime, run = Runtime(stack), check.session(_runnable(model))
    difference = check.difference([pair for one in followers for pair in _compare(model, one, runtime, run)])
    if len(followers[-1].chain.grid) < 3:
        # A model made for one step at a time has not used its recurrent weights yet.
        for node, scope in recurrent_nodes(model):
            if not first.makers.keys().isdisjoint(node.output):
                difference = max(difference, _whole(lift(model, node, scope)[0]).difference)
    bundle = metadata.restore(entries, stack)
    return Imported(
        bundle, difference, list(_notices(first, endings, entries.get("task", "layer") == bundle.task))
    )


def _notices(follower: Follower, endings: set[str], keeps_task: bool) -> Iterator[str]:
    """Where the imported model is not used as the file's was."""
    if follower.chain.takes_time_first():
        yield "The ONNX model takes time first. The imported one takes [batch, time, ...]."
    if "last" in endings:
        yield "The ONNX model gives only its last step's output. The imported one gives every step's."
    if "states" in endings:
        yield "The ONNX model gives only its last states. The imported one gives every step's output."
    if "lengths" in follower.roles.values():
        yield "The ONNX model takes sequence lengths. In a stream, every step that is fed counts."
    if not keeps_task:
        yield "The ONNX file holds only the model's network. The imported one takes rows of numbers, not a table."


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
    outputs = [helper.make_empty_tensor_value_info(one.name) for one in graph.output]
    nodes = needed(graph.node, [one.name for one in outputs])
    bare = helper.make_graph(nodes, "check", graph.input, outputs, graph.initializer)
    return like(model, bare).SerializeToString()


def _compare(
    model: ModelProto, follower: Follower, runtime: Runtime, run: Callable[[check.Arrays], check.Arrays]
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Our outputs and onnxruntime's for the same random sequences, from a zero state."""
    T, B = follower.chain.grid.shape
    xs = check.probe(runtime.stack, B, T)
    feeds = _feeds(model, follower, xs)
    ours, theirs = runtime.run(xs).ravel(), run(feeds)
    for name, value in follower.outputs.items():
        assert isinstance(value, Labels)  # _ending has seen to it
        if theirs[name].shape != value.ids.shape:
            raise ElmanError(f"onnxruntime gives {name!r:.120} another shape than elman finds for it.")
        inside, places = follower.chain.locate(value.ids)
        yield ours[places], theirs[name][inside]


def _feeds(model: ModelProto, follower: Follower, xs: np.ndarray) -> check.Arrays:
    """The model's inputs that stand for `xs` [B, T, ...], in its own layout and types."""
    chain, (B, T), feeds = follower.chain, xs.shape[:2], {}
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
    return feeds
