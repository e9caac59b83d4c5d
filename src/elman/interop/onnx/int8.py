"""Stores an export's rounded matrices as int8."""

from __future__ import annotations

from onnx import GraphProto, TensorProto, helper, numpy_helper

from elman.compiler import int8


def store_as_int8(graph: GraphProto) -> None:
    """Each becomes Cast and Mul, which a runtime works out once as it loads the file.

    onnxruntime would run DequantizeLinear at every call, and its int8 operators round the activations to 8 bits,
    which changes the outputs.
    """
    for tensor in [
        one for one in graph.initializer if one.data_type == TensorProto.FLOAT and len(one.dims) > 1
    ]:
        name, array = tensor.name, numpy_helper.to_array(tensor)
        for axis in (-1, -2):  # MatMul's weights are transposed
            if array.shape[axis] > 1 and int8.are_rounded(rows := array.swapaxes(axis, -1)):
                whole, scales = (part.swapaxes(axis, -1) for part in int8.split(rows))
                tensor.CopyFrom(numpy_helper.from_array(whole, f"{name}/int8"))
                graph.initializer.append(numpy_helper.from_array(scales, f"{name}/scales"))
                graph.node.insert(0, helper.make_node("Mul", [f"{name}/float", f"{name}/scales"], [name]))
                graph.node.insert(
                    0, helper.make_node("Cast", [f"{name}/int8"], [f"{name}/float"], to=TensorProto.FLOAT)
                )
                break
