"""Any cell as the body of a Scan node."""

from __future__ import annotations

import numpy as np
from onnx import GraphProto, TensorProto

from elman.compiler.shapes import UNARY
from elman.interop.onnx.builder import Draft
from elman.runtime.stack import Direction, RecurrentLayer

_SAME = {op: op.title() for op in (*UNARY, "add", "sub", "mul", "div")} | {"maximum": "Max", "minimum": "Min"}
_COMPARISONS = {"lt": "Less", "le": "LessOrEqual", "eq": "Equal", "ne": "Equal"}
_REDUCTIONS = {"sum": "ReduceSum", "max": "ReduceMax"}
_OPERATORS = {*_SAME.values(), *_COMPARISONS.values(), *_REDUCTIONS.values()}
_OPERATORS |= {"ReduceMean", "Gemm", "Expand", "Cast", "Not", "Where", "Shape", "Identity", "Reciprocal"}


def is_like_ours(graph: GraphProto) -> bool:
    """Whether a body holds only what `body` writes, so that no step of it costs more than the first."""
    computed = {name for node in graph.node if node.op_type != "Shape" for name in node.output}
    computed |= {one.name for one in graph.input}
    return all(
        node.op_type in _OPERATORS and (node.op_type != "Expand" or computed.isdisjoint(node.input[1:]))
        for node in graph.node
    )


def weight_name(node: str, side: int, weight: str) -> str:
    return f"{node}.{side}.{weight}"


def body(outer: Draft, name: str, layer: RecurrentLayer) -> GraphProto:
    """One step of all the layer's directions: (states..., inputs...) to (states..., outputs...)."""
    draft = Draft(name)
    states = [
        {key: draft.input(f"{name}/{side}.{key}", "batch", n) for key, n in one.graph.widths("state").items()}
        for side, one in enumerate(layer.directions)
    ]
    ys = []
    for side, direction in enumerate(layer.directions):
        weights = {
            key: outer.constant(weight_name(name, side, key), weight)
            for key, weight in direction.weights.items()
        }
        x = draft.input(f"{name}/x{side}", "batch", layer.input_size)
        updates = _step(draft, direction, {"input": {"x": x}, "state": states[side], "weight": weights})
        for key, width in direction.graph.widths("state").items():
            draft.output(f"{name}/next{side}.{key}", updates[key], "batch", width)
        ys.append(next(iter(updates.values())))
    for side, direction in enumerate(layer.directions):
        draft.output(f"{name}/y{side}", ys[side], "batch", direction.output_size)
    return draft.finish()


def _step(draft: Draft, direction: Direction, leaves: dict[str, dict[str, str]]) -> dict[str, str]:
    graph = direction.graph
    batched = graph.dependents([*graph.find("input").values(), *graph.find("state").values()])
    values: dict[int, str] = {}
    for at in sorted(graph.sources(graph.updates.values())):
        node = graph.nodes[at]
        args = [values[arg] for arg in node.args]
        if node.op in leaves:
            value = leaves[node.op][node.name]
        elif node.op == "const":
            with np.errstate(over="ignore"):
                value = draft.constant(f"{draft.name}/{node.value!r}", np.array(node.value, np.float32))
        elif node.op == "matmul":
            if node.args[0] not in batched:  # Gemm takes only matrices
                args[0] = draft.add("Expand", args[0], draft.integers(1, 1))
            value = draft.add("Gemm", *args, transB=1)
        elif node.op == "broadcast":
            value = draft.add("Expand", *args, draft.integers(1, node.width))
        elif node.op == "sum":
            value = draft.add("ReduceSum", *args, draft.integers(-1))
        elif node.op in _REDUCTIONS:
            value = draft.add(_REDUCTIONS[node.op], *args, axes=[-1])
        elif node.op in _COMPARISONS:
            value = draft.add(_COMPARISONS[node.op], *args)
            value = draft.add(
                "Cast", draft.add("Not", value) if node.op == "ne" else value, to=TensorProto.FLOAT
            )
        elif node.op == "sigmoid":
            # onnxruntime's Sigmoid is 0 from about -16 down, which a cell may then divide by or take the log of.
            one = draft.constant(f"{draft.name}/1.0", np.array(1, np.float32))
            value = draft.add("Reciprocal", draft.add("Add", one, draft.add("Exp", draft.add("Neg", *args))))
        elif node.op == "where":
            value = draft.add("Where", draft.add("Cast", args[0], to=TensorProto.BOOL), *args[1:])
        else:
            value = draft.add(_SAME[node.op], *args)
        values[at] = value
    return {
        key: values[at]
        if at in batched
        else draft.add("Expand", values[at], draft.add("Shape", leaves["state"][key]))
        for key, at in graph.updates.items()
    }
