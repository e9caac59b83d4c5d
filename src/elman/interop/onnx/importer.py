"""Imports an ONNX model, whole or one node of it, and checks the result against onnxruntime."""

from __future__ import annotations

import os
import re
from collections import Counter
from dataclasses import dataclass, replace

from onnx import ModelProto, NodeProto, helper

from elman.errors import ElmanError
from elman.interop.onnx import check, metadata
from elman.interop.onnx.fold import MOVES
from elman.interop.onnx.layers import FRAMES
from elman.interop.onnx.lift import lift, like
from elman.interop.onnx.load import load
from elman.interop.onnx.readings import declared, first_that_fits
from elman.interop.onnx.walk import RECURRENT, needed, reads, recurrent_nodes, scopes
from elman.runtime import Runtime
from elman.runtime.model_file import Bundle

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
    entries, (output, notices) = metadata.attached(model), _output(model)
    shapes, layout = declared(model), metadata.layout(entries)
    if layout.get("frame", 1) > 1 and len(shapes.get("x", ())) == 3 and type(width := shapes["x"][2]) is int:
        # Symbols cannot cut time into frames, so our own file is followed from where that is done.
        shapes = {FRAMES: ["batch", "steps", width * layout["frame"]]} | shapes
        model.graph.input.append(helper.make_tensor_value_info(FRAMES, 1, None))
        for node in model.graph.node:
            node.output[:] = [name for name in node.output if name != FRAMES]

    runs, networks = first_that_fits(model, shapes, entries, output)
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
    if any(feed.dtype.kind in "iu" for feed in first.feeds.values()):
        notices.append("The ONNX model takes sequence lengths. In a stream, every step that is fed counts.")
    bundle = metadata.restore(entries, network)
    if entries.get("task", "layer") != bundle.task:
        notices.append(
            "The ONNX file holds only the model's network. The imported one takes numbers, not a table or text."
        )
    return Imported(bundle, difference, notices)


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
        is_stacked = sum(one.op_type in RECURRENT for one in needed(nodes, [y])) == len(recurrent)
        if last.output[1] in used and is_stacked:
            return y, ["The ONNX model gives only its last states. The imported one gives every step's."]
    if not names:
        raise ElmanError("It has no outputs.")
    main, left = (others or names)[0], ", ".join(f"{name!r:.120}" for name in others[1:_MAX_LISTED])
    return main, [f"The imported model gives {main!r:.120}, and not {left}."] if left else []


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
