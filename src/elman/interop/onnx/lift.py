"""Lifts one recurrent node out of any graph, as a model of its own."""

from __future__ import annotations

import numpy as np
from onnx import GraphProto, ModelProto, NodeProto, TensorProto, helper, numpy_helper

from elman.errors import ElmanError
from elman.interop.onnx.fold import well_formed
from elman.interop.onnx.follow import Follower, unsupported
from elman.interop.onnx.walk import Scope, needed, reads

_SLOTS = ("X", "W", "R", "B", "sequence_lens", "initial_h", "initial_c", "P")


def lift(model: ModelProto, node: NodeProto, scope: Scope) -> tuple[ModelProto, list[str]]:
    """The node alone, with its weights folded to float32 constants; and notices of what was left behind."""
    nodes, stored = [one for graph in scope for one in graph.node], dict[str, TensorProto]()
    makers = {name: one for one in nodes for name in one.output}
    for graph in scope:  # an inner name hides an outer one
        for one in graph.input:
            stored.pop(one.name, None)
        stored |= {tensor.name: tensor for tensor in graph.initializer}

    def constant(name: str) -> np.ndarray | None:
        used = needed(nodes, [name])
        if not (leaves := {name}.union(*map(reads, used)) - makers.keys()) <= stored.keys():
            return None
        graph = helper.make_graph(used, "constant", [], [], [stored[leaf] for leaf in sorted(leaves)])
        (value,) = Follower(model.opset_import[0].version).graph(graph, [name])
        if not isinstance(value, np.ndarray) or value.dtype.kind in "OSUc":
            raise ElmanError(f"The value {name!r:.120} is not an array of real numbers.")
        with well_formed():
            return value.astype(np.float32)

    def unrepeated(name: str) -> str:
        """The value before it was repeated for each row: only the batch's size comes from the input."""
        source = name
        for _ in range(8):
            maker = makers.get(source)
            if maker is None or maker.op_type not in ("Identity", "Expand", "Tile") or not maker.input:
                break
            source = maker.input[0]
            if maker.op_type != "Identity":
                return source
        return name

    arrays, starts, notices = {}, {}, []
    for slot, name in zip(_SLOTS[1:], node.input[1:], strict=False):
        if name and slot == "sequence_lens":
            notices.append("The node's sequence_lens are left behind: every step that is fed counts.")
        elif name and slot.startswith("initial"):
            if (start := constant(unrepeated(name))) is None:
                notices.append(
                    "The graph hands this node its initial state. The imported model starts at zero."
                )
            elif start.any():
                starts[slot] = start
        elif name:
            if (array := constant(name)) is None:
                raise unsupported(node, f"its {slot} depends on the model's inputs, so it is not in the file")
            arrays[slot] = array
    if not {"W", "R"} <= arrays.keys() or arrays["W"].ndim != 3 or arrays["R"].ndim != 3:
        raise unsupported(node, "its W and R must have three axes")

    (sides, _, D), H = arrays["W"].shape, arrays["R"].shape[2]
    for slot, start in starts.items():
        row = start[:, :1] if start.ndim == 3 and (start == start[:, :1]).all() else start
        try:
            arrays[slot] = np.broadcast_to(row.reshape(row.shape[-3:]), (sides, 1, H))
        except ValueError:
            raise unsupported(
                node, "its constant initial state must be the same for the whole batch"
            ) from None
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


def like(model: ModelProto, graph: GraphProto) -> ModelProto:
    """The graph as a model of the same versions."""
    return helper.make_model(graph, opset_imports=model.opset_import, ir_version=model.ir_version)
