"""Small ONNX models, and onnxruntime to run them."""

import numpy as np
import onnx
import onnxruntime
from onnx import TensorProto, helper, numpy_helper
from random_networks import normal

GATES = {"RNN": 1, "GRU": 3, "LSTM": 4}


def make_model(nodes, inputs, outputs, constants, opset=17):
    """`inputs` maps names to shapes, or to (shape, type)."""
    typed = {
        name: spec if isinstance(spec, tuple) else (spec, TensorProto.FLOAT) for name, spec in inputs.items()
    }
    graph = helper.make_graph(
        nodes,
        "test",
        [helper.make_tensor_value_info(name, kind, shape) for name, (shape, kind) in typed.items()],
        [helper.make_tensor_value_info(name, TensorProto.FLOAT, None) for name in outputs],
        [numpy_helper.from_array(np.asarray(array), name) for name, array in constants.items()],
    )
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", opset)], ir_version=8)


def weights(op, sides=1, D=3, H=5):
    G = GATES[op]
    shapes = {"W": (sides, G * H, D), "R": (sides, G * H, H), "B": (sides, 2 * G * H)}
    return {name: normal(*shape, scale=0.5) for name, shape in shapes.items()}


def one_node(op, extra=None, batch="batch", **attributes):
    """X [time, batch, 3] to Y, through a node called "rnn". `extra` replaces or adds constant inputs."""
    constants = weights(op, 2 if attributes.get("direction") == "bidirectional" else 1) | (extra or {})
    slots = ["W", "R", "B", "sequence_lens", "initial_h", "initial_c", "P"][: 7 if op == "LSTM" else 5]
    inputs = ["X", *(slot if slot in constants else "" for slot in slots)]
    node = helper.make_node(op, inputs, ["Y"], "rnn", hidden_size=5, **attributes)
    return make_model([node], {"X": ["time", batch, 3]}, ["Y"], constants)


def saved(model, folder):
    onnx.save(model, folder / "model.onnx")
    return folder / "model.onnx"


def run(model, **feeds):
    """Every output, by name. Inputs that are not given are zero, with the first feed's first axis as batch."""
    options = onnxruntime.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = 3, 1
    data = model.SerializeToString() if isinstance(model, onnx.ModelProto) else str(model)
    session = onnxruntime.InferenceSession(data, options)
    batch = len(next(iter(feeds.values())))
    for one in session.get_inputs():
        shape = [n if isinstance(n, int) else batch for n in one.shape]
        feeds.setdefault(one.name, np.zeros(shape, np.float32))
    return dict(zip([one.name for one in session.get_outputs()], session.run(None, feeds), strict=True))


def batch_first(y):
    """A recurrent node's Y [T, directions, B, H] as [B, T, directions * H]."""
    return y.transpose(2, 0, 1, 3).reshape(y.shape[2], y.shape[0], -1)
