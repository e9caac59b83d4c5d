"""Reads an ONNX file, which may be a stranger's, into one plain form."""

from __future__ import annotations

import math
import os
from collections.abc import Iterator
from pathlib import Path

import onnx
from google.protobuf.message import DecodeError, Message
from onnx import GraphProto, ModelProto, NodeProto, SparseTensorProto, TensorProto, helper

from elman.errors import ElmanError
from elman.export.onnx.external import load_external
from elman.export.onnx.functions import inlined
from elman.export.onnx.walk import RECURRENT, scopes

MAX_BYTES = (1 << 31) - (1 << 20)  # a protocol buffer holds 2 GiB
MAX_NODES = 100_000
_MAX_SPARSE = 1 << 20  # onnxruntime fills one in, even where it is never used
# onnxruntime starts at 7. The operators that we read have only gained types since 22.
_OPSETS = (7, 22)
_IR_VERSIONS = (4, 10)
_NOT_ONNX = "It is not an ONNX model, or it is a damaged file."


def load(path: str | os.PathLike[str]) -> ModelProto:
    """The model, with its weights inside it, its functions written out, and time first in recurrent nodes."""
    try:
        size = Path(path).stat().st_size
        if size > MAX_BYTES:
            raise ElmanError("It is larger than 2 GiB.")
        model = onnx.load(os.fspath(path), format="protobuf", load_external_data=False)
    except OSError as error:
        raise ElmanError(f"{error.strerror}.") from error
    except DecodeError as error:
        raise ElmanError(_NOT_ONNX) from error
    tensors = list(_tensors(model))
    standard = [entry for entry in model.opset_import if entry.domain in ("", "ai.onnx")]
    if not model.graph.node or not standard:
        raise ElmanError(_NOT_ONNX)
    load_external(tensors, Path(path).parent, MAX_BYTES - size)
    if standard[-1].version < _OPSETS[0]:
        raise ElmanError(f"It uses opset {standard[-1].version}. Export it with opset {_OPSETS[0]} or later.")
    if model.functions:
        model = inlined(model, MAX_NODES, MAX_BYTES)
    version = min(standard[-1].version, _OPSETS[1])
    del model.opset_import[:]
    model.opset_import.append(helper.make_opsetid("", version))
    model.ir_version = min(max(model.ir_version, _IR_VERSIONS[0]), _IR_VERSIONS[1])
    graphs = [scope[-1] for scope in scopes(model.graph)]
    if sum(len(graph.node) for graph in graphs) > MAX_NODES:
        raise ElmanError(f"It has more than {MAX_NODES:,} nodes.")
    for graph in graphs:
        for node in graph.node:
            node.name = node.name or next(filter(None, node.output), "")
            if node.domain == "ai.onnx":
                node.domain = ""
        _time_first(graph)
    return model


def _tensors(message: Message) -> Iterator[TensorProto]:
    """Every tensor, however deep."""
    if isinstance(message, SparseTensorProto) and math.prod(message.dims) > _MAX_SPARSE:
        raise ElmanError(f"It has a sparse tensor of more than {_MAX_SPARSE:,} numbers.")
    if isinstance(message, TensorProto):
        names = [
            message.name,
            *(text for entry in message.external_data for text in (entry.key, entry.value)),
        ]
        yield message
    else:
        names = []
        for field, value in message.ListFields():
            if field.type == field.TYPE_MESSAGE:
                for part in [value] if isinstance(value, Message) else value:
                    yield from _tensors(part)
            elif field.type == field.TYPE_STRING and field.name != "doc_string":
                names += [value] if isinstance(value, str | bytes) else value
    if any(isinstance(name, bytes) for name in names):  # how protobuf hands over what is not UTF-8
        raise ElmanError(_NOT_ONNX)


def _time_first(graph: GraphProto) -> None:
    """Put transposes around each node that has layout=1, which onnxruntime does not run."""
    for at, node in reversed(list(enumerate(graph.node))):
        layouts = [a for a in node.attribute if a.name == "layout" and a.i == 1]
        if node.op_type not in RECURRENT or not layouts:
            continue
        layouts[0].i = 0
        for slot, name in enumerate(node.output):
            if name:
                node.output[slot] = f"{name}/time_first"
                order = [1, 0, 2] if slot else [2, 0, 1, 3]
                graph.node.insert(at + 1, _transpose(node.output[slot], name, order))
        for slot, name in enumerate(node.input):
            if name and slot in (0, 5, 6):
                node.input[slot] = f"{node.name}/{at}/input{slot}/time_first"
                graph.node.insert(at, _transpose(name, node.input[slot], [1, 0, 2]))


def _transpose(source: str, target: str, order: list[int]) -> NodeProto:
    return helper.make_node("Transpose", [source], [target], f"{target}/Transpose", perm=order)
