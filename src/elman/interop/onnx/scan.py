"""A step's graph as ONNX nodes: as the body of a Scan or, without a state, on whole sequences."""

from __future__ import annotations

from itertools import accumulate

import numpy as np
from onnx import GraphProto, TensorProto

from elman.compiler.graph import Graph, Node
from elman.compiler.shapes import UNARY, with_rank
from elman.interop.onnx.builder import Draft
from elman.runtime.network import Array, Layer, Step

Parts = list[tuple[str, int]]

_ELEMENT_WISE = {op: op.title() for op in (*UNARY, "add", "sub", "mul", "div")}
_ELEMENT_WISE |= {"maximum": "Max", "minimum": "Min", "detach": "Identity"}
_COMPARISONS = {"lt": "Less", "le": "LessOrEqual", "eq": "Equal", "ne": "Equal"}


def weight_name(node: str, direction: int, weight: str) -> str:
    return f"{node}.{direction}.{weight}"


def body(outer: Draft, name: str, layer: Layer, masked: bool) -> GraphProto:
    """One step of all the layer's directions: (states..., inputs...) to (states..., outputs...), each flat.

    If `masked`, the first of the inputs says which rows the reverse direction has reached the end of.
    """
    draft = Draft(name)
    states = [
        {key: draft.input(f"{name}/{at}.{key}", "batch", n) for key, n in one.graph.widths("state").items()}
        for at, one in enumerate(layer.steps)
    ]
    real = draft.input(f"{name}/real", "batch", 1, kind=TensorProto.BOOL) if masked else ""
    ys = []
    for at, direction in enumerate(layer.steps):
        graph = direction.graph
        weights = {key: outer.constant(weight_name(name, at, key), w) for key, w in direction.weights.items()}
        outer.kept.update(weights.values())
        x = draft.input(f"{name}/x{at}", "batch", layer.input_size)
        step = _Step(draft, graph, {"input": {"x": x}, "state": states[at], "weight": weights})
        for key, size in graph.widths("state").items():
            new = step.flat(graph.updates[key])
            new = draft.add("Where", real, new, states[at][key]) if real and direction.reverse else new
            draft.output(f"{name}/next{at}.{key}", new, "batch", size)
        ys.append(step.flat(graph.outputs["y"]))
    for at, direction in enumerate(layer.steps):
        draft.output(f"{name}/y{at}", ys[at], "batch", direction.output_size)
    return draft.finish()


def stateless(draft: Draft, name: str, step: Step, x: str, parts: Parts, embedding: Array | None) -> str:
    """A step without a state, on all of [T, B, D] at once. `x` is these values of these widths, joined."""
    return _Stateless(draft, name, step, x, parts, embedding).flat(step.graph.outputs["y"])


class _Step:
    """Writes a graph's nodes. A value that depends on the input or a state has batch axes before its own."""

    leading = 1  # how many

    def __init__(self, draft: Draft, graph: Graph, leaves: dict[str, dict[str, str]]) -> None:
        self.draft, self.nodes, self.leaves, self.batched = draft, graph.nodes, leaves, graph.varying
        self.values: dict[int, str] = {}
        for at in sorted(graph.sources([*graph.updates.values(), graph.outputs["y"]])):
            self.values[at] = self._write(self.nodes[at], at)

    def flat(self, at: int) -> str:
        """With one axis after the batch's."""
        node = self.nodes[at]
        return self._reshaped(self._with_batch(at), node.shape, (node.size,))

    def _write(self, node: Node, at: int) -> str:
        draft, op, batched = self.draft, node.op, at in self.batched
        first = self.leading * batched  # where the value's own axes start
        args, attrs = [self.values[arg] for arg in node.args], node.attrs
        if op in self.leaves:
            leaf = self.leaves[op][node.name]
            return self._reshaped(leaf, (node.size,), node.shape) if batched else leaf
        if op == "const":
            return self.draft.number(node.value)
        if op == "array":
            with np.errstate(over="ignore"):
                array = np.array(node.attrs, np.float32).reshape(node.shape)
            return draft.constant(f"{draft.name}/array{len(draft.constants)}", array)
        if op == "matmul":
            # onnxruntime's fusion of a Transpose into a Gemm can corrupt the graph.
            if first == len(node.shape) == 1 and self.nodes[node.args[1]].op == "weight":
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
            return draft.add("Transpose", *args, perm=[*range(first), *(first + axis for axis in attrs)])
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
            return add("Reciprocal", add("Add", self.draft.number(1.0), add("Exp", add("Neg", *args))))
        if op == "div" and args[0] == self.draft.number(1.0):
            return add("Reciprocal", args[1])  # onnxruntime's fusion of 1 / a * b can corrupt the graph
        return add(_ELEMENT_WISE[op], *args)

    def _aligned(self, at: int, rank: int) -> str:
        """The value with this many axes after any batch axis, so that broadcasting leaves that one alone."""
        shape = self.nodes[at].shape
        padded = with_rank(shape, rank)
        return self._reshaped(self.values[at], shape, padded) if at in self.batched else self.values[at]

    def _with_batch(self, at: int) -> str:
        if at in self.batched:
            return self.values[at]
        add = self.draft.add
        ones = add(
            "Expand", self.draft.number(1.0), add("Shape", self.leaves["input"]["x"], end=self.leading)
        )
        return add("Mul", self._reshaped(ones, (), (1,) * len(self.nodes[at].shape)), self.values[at])

    def _reshaped(self, value: str, old: tuple[int, ...], new: tuple[int, ...]) -> str:
        """Of the axes after the batch's."""
        return (
            value
            if old == new
            else self.draft.add("Reshape", value, self.draft.integers(*[0] * self.leading, *new))
        )


class _Stateless(_Step):
    """Uses the operators that viewers, quantisers and other runtimes know: MatMul, Sigmoid and Softmax."""

    leading = 2

    def __init__(
        self, draft: Draft, name: str, step: Step, x: str, parts: Parts, embedding: Array | None
    ) -> None:
        self.name, self.weights, self.embedding, graph = name, step.weights, embedding, step.graph
        ends = accumulate(width for _, width in parts)
        self.parts = {(end - width, width): part for (part, width), end in zip(parts, ends, strict=True)}
        self.magnified = graph.sources(
            node.args[-1] for node in graph.nodes if node.op in ("div", "log", "sqrt")
        )
        weights = {key: draft.constant(f"{name}.{key}", weight) for key, weight in step.weights.items()}
        super().__init__(draft, graph, {"input": {"x": x}, "state": {}, "weight": weights})

    def _write(self, node: Node, at: int) -> str:
        add, args = self.draft.add, [self.nodes[arg] for arg in node.args]
        if node.op == "matmul" and args[1].op == "weight":
            weight = self.weights[args[1].name]
            if weight is self.embedding:  # tied, and so stored once
                matrix = add("Transpose", "embedding")
            else:
                matrix = self.draft.constant(f"{self.name}.{args[1].name}.T", weight.T)
            return add("MatMul", self.values[node.args[0]], matrix)
        if node.op == "slice" and args[0].op == "input" and node.attrs[2] == 1:
            return self.parts.get((node.attrs[1], node.size)) or super()._write(node, at)
        if node.op == "sigmoid" and at not in self.magnified:
            return add("Sigmoid", self.values[node.args[0]])
        if node.op in ("div", "sub") and len(node.shape) == 1 and (x := self._softmax_of(node)) is not None:
            return add("Softmax" if node.op == "div" else "LogSoftmax", self.values[x])
        return super()._write(node, at)

    def _softmax_of(self, node: Node) -> int | None:
        """The x of `e / sum(e)` or `s - log(sum(e))`, where `s = x - max(x)` and `e = exp(s)`."""
        path = [node.args[1]]
        for op in (*["log"] * (node.op == "sub"), "sum", "exp", "sub", "max"):
            if self.nodes[path[-1]].op != op:
                return None
            path.append(self.nodes[path[-1]].args[-1])
        *_, e, s, _, largest = path
        x, largest = (
            self.nodes[s].args[0],
            self.nodes[largest].args[0] if self.nodes[largest].op == "detach" else largest,
        )
        return x if x == largest and node.args[0] == (e if node.op == "div" else s) else None
