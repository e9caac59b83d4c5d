"""Imports an ONNX model, whole or one node of it, and checks the result against onnxruntime."""

from __future__ import annotations

import math
import os
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import numpy as np
from onnx import GraphProto, ModelProto, NodeProto, TensorProto, helper, numpy_helper

from elman.errors import ElmanError
from elman.interop.onnx import check, metadata
from elman.interop.onnx.chain import Labels
from elman.interop.onnx.fold import well_formed
from elman.interop.onnx.follow import Follower, followed, unsupported
from elman.interop.onnx.load import load
from elman.interop.onnx.walk import Scope, needed, reads, recurrent_nodes
from elman.runtime import Runtime
from elman.runtime.model_file import Bundle

_SLOTS = ("X", "W", "R", "B", "sequence_lens", "initial_h", "initial_c", "P")


def lift(model: ModelProto, node: NodeProto, scope: Scope) -> tuple[ModelProto, list[str]]:
    """The node alone, with its weights folded to float32 constants; and notices of what was left behind."""
    constants = _Constants(model, scope)
    given = {slot: name for slot, name in zip(_SLOTS, node.input, strict=False) if name}
    arrays: dict[str, np.ndarray] = {}
    notices = []
    for slot in ("W", "R", "B", "P"):
        if slot in given:
            if (array := constants.value(given[slot])) is None:
                raise unsupported(node, f"its {slot} depends on the model's inputs, so it is not in the file")
            arrays[slot] = array
    for slot in ("initial_h", "initial_c"):
        if slot in given:
            start = constants.value(constants.unrepeated(given[slot]))
            if start is None:
                notices.append(
                    "The graph hands this node its initial state. The imported model starts at zero."
                )
            elif start.any():
                arrays[slot] = start
    if "sequence_lens" in given:
        notices.append("The node's sequence_lens are left behind: every step that is fed counts.")
    if not {"W", "R"} <= arrays.keys() or arrays["W"].ndim != 3 or arrays["R"].ndim != 3:
        raise unsupported(node, "its W and R must have three axes")

    (n_directions, _, D), H = arrays["W"].shape, arrays["R"].shape[2]
    starts = {slot: arrays[slot] for slot in ("initial_h", "initial_c") if slot in arrays}
    arrays |= {slot: _one_row(node, start, n_directions, H) for slot, start in starts.items()}
    slots = [slot if slot == "X" or slot in arrays else "" for slot in _SLOTS[: len(node.input)]]
    alone = helper.make_node(node.op_type, slots, ["Y"], node.name)
    alone.attribute.extend(node.attribute)
    graph = helper.make_graph(
        [alone],
        "lifted",
        [helper.make_tensor_value_info("X", TensorProto.FLOAT, ["time", 1 if starts else "batch", D])],
        [helper.make_tensor_value_info("Y", TensorProto.FLOAT, None)],
        [numpy_helper.from_array(array, slot) for slot, array in arrays.items()],
    )
    return like(model, graph), list(dict.fromkeys(notices))


def _one_row(node: NodeProto, start: np.ndarray, n_directions: int, H: int) -> np.ndarray:
    """A constant initial state, which may still have to be broadcast, as [directions, 1, H]."""
    if start.ndim == 3 and start.size and (start == start[:, :1]).all():
        start = start[:, :1]
    shape = start.shape[-3:]
    fits = all(got in (1, wanted) for got, wanted in zip(shape[::-1], (H, 1, n_directions), strict=False))
    if not fits or start.size != math.prod(shape):
        raise unsupported(node, "its constant initial state must be the same for the whole batch")
    return np.broadcast_to(start.reshape(shape), (n_directions, 1, H))


class _Constants:
    """The values that a node in the innermost graph can see, where they do not depend on any input."""

    def __init__(self, model: ModelProto, scope: Scope) -> None:
        self.model = model
        self.nodes = [node for graph in scope for node in graph.node]
        self.makers = {name: node for node in self.nodes for name in node.output}
        self.stored: dict[str, TensorProto] = {}
        for graph in scope:  # an inner name hides an outer one
            for one in graph.input:
                self.stored.pop(one.name, None)
            self.stored |= {tensor.name: tensor for tensor in graph.initializer}

    def value(self, name: str) -> np.ndarray | None:
        nodes = needed(self.nodes, [name])
        leaves = {name}.union(*map(reads, nodes)) - self.makers.keys()
        if not leaves <= self.stored.keys():
            return None
        output = helper.make_empty_tensor_value_info(name)
        graph = helper.make_graph(
            nodes, "constant", [], [output], [self.stored[leaf] for leaf in sorted(leaves)]
        )
        value = Follower(like(self.model, graph), {}).outputs[name]
        if not isinstance(value, np.ndarray) or value.dtype.kind in "OSUc":
            raise ElmanError(f"The value {name!r:.120} is not an array of real numbers.")
        with np.errstate(over="ignore"):
            return value.astype(np.float32)

    def unrepeated(self, name: str) -> str:
        """The value before it was repeated for each row: only the batch's size comes from the input."""
        source = name
        for _ in range(8):
            maker = self.makers.get(source)
            if maker is None or maker.op_type not in ("Identity", "Expand", "Tile") or not maker.input:
                break
            source = maker.input[0]
            if maker.op_type != "Identity":
                return source
        return name


def like(model: ModelProto, graph: GraphProto) -> ModelProto:
    """The graph as a model of the same versions."""
    return helper.make_model(graph, opset_imports=model.opset_import, ir_version=model.ir_version)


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
    network = first.chain.network()
    runtime, run = Runtime(network), check.session(_runnable(model))
    difference = check.difference([pair for one in followers for pair in _compare(model, one, runtime, run)])
    if len(followers[-1].chain.grid) < 3:
        # A model made for one step at a time has not used its recurrent weights yet.
        for node, scope in recurrent_nodes(model):
            if not first.makers.keys().isdisjoint(node.output):
                difference = max(difference, _whole(lift(model, node, scope)[0]).difference)
    bundle = metadata.restore(entries, network)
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
    xs = check.random_inputs(runtime.network, B, T)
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
