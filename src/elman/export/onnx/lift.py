"""Makes a model of one recurrent node, wherever it stands in a larger graph."""

from __future__ import annotations

import math

import numpy as np
from onnx import GraphProto, ModelProto, NodeProto, TensorProto, helper, numpy_helper

from elman.errors import ElmanError
from elman.export.onnx.follow import Follower, unsupported
from elman.export.onnx.walk import Scope, needed, reads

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

    (sides, _, D), H = arrays["W"].shape, arrays["R"].shape[2]
    starts = {slot: arrays[slot] for slot in ("initial_h", "initial_c") if slot in arrays}
    arrays |= {slot: _one_row(node, start, sides, H) for slot, start in starts.items()}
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


def _one_row(node: NodeProto, start: np.ndarray, sides: int, H: int) -> np.ndarray:
    """A constant initial state, which may still have to be broadcast, as [directions, 1, H]."""
    if start.ndim == 3 and start.size and (start == start[:, :1]).all():
        start = start[:, :1]
    shape = start.shape[-3:]
    fits = all(got in (1, wanted) for got, wanted in zip(shape[::-1], (H, 1, sides), strict=False))
    if not fits or start.size != math.prod(shape):
        raise unsupported(node, "its constant initial state must be the same for the whole batch")
    return np.broadcast_to(start.reshape(shape), (sides, 1, H))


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
