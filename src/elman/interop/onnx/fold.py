"""Computes one node on known arrays, with the onnx package's reference operators."""

from __future__ import annotations

import math
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import onnx
from onnx import NodeProto, TensorProto, helper, numpy_helper
from onnx.reference import ReferenceEvaluator

from elman.errors import ElmanError, UntraceableError
from elman.interop.onnx.walk import all_nodes, subgraphs

# These only move the elements of their first input about (Concat: of all its inputs).
MOVES = (
    *("Identity", "Transpose", "Reshape", "Flatten", "Squeeze", "Unsqueeze"),
    *("Slice", "Gather", "Split", "Concat", "Expand", "Tile"),
)
# What exporters compute on weights and on shapes. None of these loops or draws random numbers.
_FOLDED = (
    *MOVES,
    *("Constant", "ConstantOfShape", "Shape", "Size", "Range", "Cast", "CastLike", "DequantizeLinear", "Pad"),
    *("Add", "Sub", "Mul", "Div", "Mod", "Neg", "Abs"),
    *("Pow", "Sqrt", "Reciprocal", "Exp", "Log", "Floor", "Ceil", "Sin", "Cos", "Erf"),
    *("Sigmoid", "Tanh", "Relu", "Softplus", "Clip", "Min", "Max", "Sum", "MatMul", "Gemm"),
    *("ReduceSum", "ReduceProd", "ReduceMean", "ReduceMax", "ReduceMin", "ReduceL2"),
    *("Equal", "Less", "LessOrEqual", "Greater", "GreaterOrEqual", "Not", "And", "Or", "Where"),
)
MAX_ELEMENTS = 1 << 28  # computed in all, since a few bytes can ask for a terabyte of zeros
NODE_COST, _SHORT_LOOP = 100, 25


@contextmanager
def well_formed() -> Iterator[None]:
    """Around the onnx package or a rule, which meet a malformed model with errors of every kind."""
    try:
        with np.errstate(all="ignore"):
            yield
    except ElmanError:
        raise
    except UntraceableError as error:
        raise ElmanError(error.cause) from None
    except Exception as error:
        raise ElmanError(f"it is not well formed ({str(error.__cause__ or error)!r:.300})") from error


def to_array(tensor: TensorProto) -> np.ndarray:
    with well_formed():
        return numpy_helper.to_array(tensor)


class Folder:
    """Computes nodes, and refuses once all of them together have made too many numbers."""

    def __init__(self, opset: int) -> None:
        self.opset = opset
        self._spent, self._repeats = 0, 1
        self._done: dict[tuple[int, ...], tuple[object, list[np.ndarray]]] = {}

    @property
    def exhausted(self) -> bool:
        return self._spent > MAX_ELEMENTS

    @contextmanager
    def repeated(self, turns: int, nodes: int) -> Iterator[None]:
        """Around a loop's body that is followed once. A short loop counts as one turn, or few weights would fit."""
        self.spend(turns * nodes * NODE_COST)
        self._repeats = max(turns // _SHORT_LOOP, 1)
        yield
        self._repeats = 1

    def spend(self, elements: int) -> None:
        self._spent += elements * self._repeats
        if self.exhausted:
            raise ElmanError(f"following the graph takes more than {MAX_ELEMENTS:,} numbers")

    def check(self, node: NodeProto) -> None:
        """Raise unless the node has the inputs, outputs and attributes that its operator calls for."""
        if node.domain:
            raise ElmanError(f"it is from the domain {node.domain!r:.100}, not a standard operator")
        # onnxruntime may take another branch than we do, and it runs even the nodes that a branch never uses.
        for inner in all_nodes(one for graph in subgraphs(node) for one in graph.node):
            if inner.domain or (subgraphs(inner) and inner.op_type != "If"):
                raise ElmanError(f"it holds {inner.name!r:.120}, which is a loop or not a standard operator")
        context = onnx.checker.C.CheckerContext()
        context.ir_version, context.opset_imports = onnx.IR_VERSION, {"": self.opset}
        bare = NodeProto()
        bare.CopyFrom(node)
        for graph in subgraphs(bare):  # it may use names from outside, which the checker cannot see
            graph.CopyFrom(helper.make_graph([], "empty", [], []))
        with well_formed():
            onnx.checker.check_node(bare, context)

    def __call__(self, node: NodeProto, inputs: list[np.ndarray | None]) -> list[np.ndarray]:
        """The same arrays come back at each turn of a loop, which is how its weights are known to be the same."""
        if (key := (id(node), *map(id, inputs))) in self._done:
            self.spend(sum(array.size for array in self._done[key][1]) // _SHORT_LOOP)
        else:
            self._done[key] = (node, [*inputs]), self._compute(node, inputs)  # which keeps the ids in use
        return self._done[key][1]

    def _compute(self, node: NodeProto, inputs: list[np.ndarray | None]) -> list[np.ndarray]:
        if node.op_type not in _FOLDED:
            raise ElmanError("elman does not have this operator")
        feeds = {name: array for name, array in zip(node.input, inputs, strict=True) if array is not None}
        with well_formed():
            self.spend(self._size(node, feeds))
            # In a graph, because a node on its own is read by the newest opset's rules.
            given = [helper.make_empty_tensor_value_info(name) for name in feeds]
            wanted = [helper.make_empty_tensor_value_info(name) for name in node.output]
            graph = helper.make_graph([node], "fold", given, wanted)
            results = ReferenceEvaluator(graph, opsets={"": self.opset}).run(None, feeds)
            return [np.asarray(result) for result in results]

    def _size(self, node: NodeProto, feeds: dict[str, np.ndarray]) -> int:
        """The number of elements in the node's outputs, found without computing them."""
        types = {
            name: helper.make_tensor_type_proto(helper.np_dtype_to_tensor_dtype(array.dtype), array.shape)
            for name, array in feeds.items()
        }
        small = {name: numpy_helper.from_array(array) for name, array in feeds.items() if array.size <= 1024}
        schema = onnx.defs.get_schema(node.op_type, self.opset)
        opsets = [helper.make_opsetid("", self.opset)]
        found = onnx.shape_inference.infer_node_outputs(schema, node, types, small, opset_imports=opsets)
        shapes = [kind.tensor_type.shape.dim for kind in found.values() if kind.tensor_type.HasField("shape")]
        if 0 < len(shapes) == len(found) and all(axis.HasField("dim_value") for s in shapes for axis in s):
            return sum(math.prod(abs(axis.dim_value) for axis in shape) for shape in shapes)
        if node.op_type in ("ConstantOfShape", "Range", "Expand", "Tile", "Pad", "Constant"):
            raise ElmanError("the size of its result is not known")
        return sum(array.size for array in feeds.values())
