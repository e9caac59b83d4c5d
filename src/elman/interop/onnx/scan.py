"""Any cell as the body of a Scan node."""

from __future__ import annotations

import numpy as np
from onnx import GraphProto, TensorProto

from elman.compiler.graph import Graph, Node
from elman.compiler.shapes import UNARY, with_rank
from elman.interop.onnx.builder import Draft
from elman.runtime.network import Layer, Step

_ELEMENT_WISE = {op: op.title() for op in (*UNARY, "add", "sub", "mul", "div")}
_ELEMENT_WISE |= {"maximum": "Max", "minimum": "Min", "detach": "Identity"}
_COMPARISONS = {"lt": "Less", "le": "LessOrEqual", "eq": "Equal", "ne": "Equal"}
# All but the first input set the result's shape.
_SIZED_BY_INPUTS = ("Expand", "Reshape", "Slice", "ReduceSum")
_OPERATORS = {*_ELEMENT_WISE.values(), *_COMPARISONS.values(), *_SIZED_BY_INPUTS}
_OPERATORS |= {"Gemm", "MatMul", "Transpose", "Concat", "ReduceMax", "ReduceMean"}
_OPERATORS |= {"Cast", "Not", "Where", "Shape", "Reciprocal"}


def is_like_ours(graph: GraphProto) -> bool:
    """Whether a body holds only what exports write, so that no step of it costs more than the first."""
    computed = {name for node in graph.node if node.op_type != "Shape" for name in node.output}
    computed |= {one.name for one in graph.input}
    return all(
        node.op_type in _OPERATORS
        and (node.op_type not in _SIZED_BY_INPUTS or computed.isdisjoint(node.input[1:]))
        for node in graph.node
    )


def weight_name(node: str, direction: int, weight: str) -> str:
    return f"{node}.{direction}.{weight}"


def body(outer: Draft, name: str, layer: Layer) -> GraphProto:
    """One step of all the layer's directions: (states..., inputs...) to (states..., outputs...), each flat."""
    draft = Draft(name)
    states = [
        {key: draft.input(f"{name}/{at}.{key}", "batch", n) for key, n in one.graph.widths("state").items()}
        for at, one in enumerate(layer.steps)
    ]
    ys = []
    for at, direction in enumerate(layer.steps):
        graph = direction.graph
        weights = {key: outer.constant(weight_name(name, at, key), w) for key, w in direction.weights.items()}
        x = draft.input(f"{name}/x{at}", "batch", layer.input_size)
        step = _Step(draft, graph, {"input": {"x": x}, "state": states[at], "weight": weights})
        for key, size in graph.widths("state").items():
            draft.output(f"{name}/next{at}.{key}", step.flat(graph.updates[key]), "batch", size)
        ys.append(step.flat(graph.outputs["y"]))
    for at, direction in enumerate(layer.steps):
        draft.output(f"{name}/y{at}", ys[at], "batch", direction.output_size)
    return draft.finish()


def stateless(draft: Draft, name: str, step: Step, value: str) -> str:
    """A step without a state, on all of [T, B, D] at once."""
    weights = {key: draft.constant(f"{name}.{key}", weight) for key, weight in step.weights.items()}
    x = draft.add("Reshape", value, draft.integers(-1, step.input_size))
    y = _Step(draft, step.graph, {"input": {"x": x}, "state": {}, "weight": weights}).flat(
        step.graph.outputs["y"]
    )
    shape = draft.add("Concat", draft.add("Shape", value, end=2), draft.integers(step.output_size), axis=0)
    return draft.add("Reshape", y, shape)


class _Step:
    """Writes a graph's nodes. A value that depends on the input or a state has a batch axis before its own."""

    def __init__(self, draft: Draft, graph: Graph, leaves: dict[str, dict[str, str]]) -> None:
        self.draft, self.nodes, self.leaves, self.batched = draft, graph.nodes, leaves, graph.varying
        self.values: dict[int, str] = {}
        for at in sorted(graph.sources([*graph.updates.values(), graph.outputs["y"]])):
            self.values[at] = self._write(self.nodes[at], at in self.batched)

    def flat(self, at: int) -> str:
        """[batch, size]."""
        node = self.nodes[at]
        return self._reshaped(self._with_batch(at), node.shape, (node.size,))

    def _write(self, node: Node, batched: bool) -> str:
        draft, op, first = self.draft, node.op, int(batched)  # where the value's own axes start
        args, attrs = [self.values[arg] for arg in node.args], node.attrs
        if op in self.leaves:
            leaf = self.leaves[op][node.name]
            return self._reshaped(leaf, (node.size,), node.shape) if batched else leaf
        if op == "const":
            return self._number(node.value)
        if op == "array":
            return draft.constant(
                f"{draft.name}/array{len(draft.constants)}", _floats(node.attrs).reshape(node.shape)
            )
        if op == "matmul":
            if first + len(node.shape) == 2:
                return draft.add("Gemm", *args, transB=1)
            return draft.add("MatMul", args[0], draft.add("Transpose", args[1]))
        if op == "sum":
            return draft.add(
                "ReduceSum", *args, draft.integers(*(first + axis for axis in attrs)), keepdims=0
            )
        if op == "max":
            return draft.add("ReduceMax", *args, axes=[first + axis for axis in attrs], keepdims=0)
        if op == "reshape":
            return draft.add("Reshape", *args, draft.integers(*[0] * first, *node.shape))
        if op == "transpose":
            return draft.add("Transpose", *args, perm=[0] * first + [first + axis for axis in attrs])
        if op == "slice":
            axis, start, step = attrs
            bounds = start, start + step * (node.shape[axis] - 1) + 1, first + axis, step
            return draft.add("Slice", *args, *map(draft.integers, bounds))
        if op == "concat":
            return draft.add(
                "Concat", *(map(self._with_batch, node.args) if batched else args), axis=first + attrs[0]
            )
        return self._element_wise(node, [self._aligned(arg, len(node.shape)) for arg in node.args])

    def _element_wise(self, node: Node, args: list[str]) -> str:
        add, op = self.draft.add, node.op
        if op == "broadcast":
            return add("Expand", *args, self.draft.integers(*node.shape))
        if op in _COMPARISONS:
            holds = add(_COMPARISONS[op], *args)
            return add("Cast", add("Not", holds) if op == "ne" else holds, to=TensorProto.FLOAT)
        if op == "where":
            return add("Where", add("Cast", args[0], to=TensorProto.BOOL), *args[1:])
        if op == "sigmoid":
            # onnxruntime's Sigmoid is 0 from about -16 down, which a cell may then divide by or take the log of.
            return add("Reciprocal", add("Add", self._number(1.0), add("Exp", add("Neg", *args))))
        if op == "div" and args[0] == self._number(1.0):
            return add("Reciprocal", args[1])  # onnxruntime's fusion of 1 / a * b can corrupt the graph
        return add(_ELEMENT_WISE[op], *args)

    def _number(self, value: float) -> str:
        return self.draft.constant(f"{self.draft.name}/{value!r}", _floats(value))

    def _aligned(self, at: int, rank: int) -> str:
        """The value with this many axes after any batch axis, so that broadcasting leaves that one alone."""
        shape = self.nodes[at].shape
        padded = with_rank(shape, rank)
        return self._reshaped(self.values[at], shape, padded) if at in self.batched else self.values[at]

    def _with_batch(self, at: int) -> str:
        if at in self.batched:
            return self.values[at]
        add = self.draft.add
        ones = add("Expand", self._number(1.0), add("Shape", self.leaves["input"]["x"], end=1))
        return add("Mul", self._reshaped(ones, (), (1,) * len(self.nodes[at].shape)), self.values[at])

    def _reshaped(self, value: str, old: tuple[int, ...], new: tuple[int, ...]) -> str:
        """Of the axes after the batch's."""
        return value if old == new else self.draft.add("Reshape", value, self.draft.integers(0, *new))


def _floats(values: object) -> np.ndarray:
    with np.errstate(over="ignore"):
        return np.array(values, np.float32)
