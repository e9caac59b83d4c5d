"""Reads an ONNX file, which may be a stranger's, into one plain form."""

from __future__ import annotations

import math
import os
import re
from collections import defaultdict
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import Any

import onnx
import onnx.inliner
from google.protobuf.message import DecodeError, Message
from onnx import GraphProto, ModelProto, NodeProto, SparseTensorProto, TensorProto, helper, numpy_helper
from onnx.external_data_helper import load_external_data_for_tensor

from elman.errors import ElmanError
from elman.interop.onnx.fold import to_array, well_formed
from elman.interop.onnx.walk import RECURRENT, all_nodes, scopes

_NAMED_AS_WEIGHTS = re.compile(r"[._](data|weights?|bin)$", re.IGNORECASE)
_UNREADABLE = OSError, KeyError, ValueError, OverflowError, MemoryError, onnx.checker.ValidationError


def load_external(tensors: list[TensorProto], folder: Path, budget: int) -> None:
    """Reads external tensor data, up to `budget` bytes. A model must not be able to name the user's other files."""
    files = defaultdict(list)
    for tensor in tensors:
        if tensor.data_location == TensorProto.EXTERNAL:
            entries = {entry.key: entry.value for entry in tensor.external_data}
            files[entries.get("location", "")].append(tensor)
    for location, held in files.items():
        where = f"Its weights are in {location!r:.200}"
        try:
            if fault := _fault(Path(os.path.realpath(folder)), location, held, budget):
                raise ElmanError(f"{where}, which {fault}.")
            for tensor in held:
                load_external_data_for_tensor(tensor, os.fspath(folder))
                tensor.data_location = TensorProto.DEFAULT
                del tensor.external_data[:]
                if (budget := budget - len(tensor.raw_data)) < 0:
                    raise ElmanError("With its weights it is larger than 2 GiB.")
        except ElmanError:
            raise
        except _UNREADABLE as error:
            raise ElmanError(f"{where}, which cannot be read ({str(error)!r:.300}).") from error


def _fault(folder: Path, location: str, tensors: list[TensorProto], budget: int) -> str | None:
    file = Path(os.path.realpath(folder / location))
    if not file.is_relative_to(folder):
        return "is outside the model's folder and so is not read"
    if any(part.startswith(".") for part in file.relative_to(folder).parts):
        return "is hidden and so is not read"
    if not file.is_file():
        return "is missing. Copy it to the model's folder"
    size = file.stat().st_size
    if size > budget:
        return "makes it larger than 2 GiB"
    wanted = sum(
        math.prod(one.dims) * helper.tensor_dtype_to_np_dtype(one.data_type).itemsize for one in tensors
    )
    if size != wanted and not _NAMED_AS_WEIGHTS.search(file.name):
        return (
            "is neither named as weights are (.data, .bin) nor of their size, and so is not read. "
            "If you trust the model, put them inside it: onnx.save(onnx.load(path), path)"
        )
    return None


def inlined(model: ModelProto, most_nodes: int, most_bytes: int) -> ModelProto:
    """Inlines the model's functions, within limits: twenty that each call the next twice make a million nodes."""
    functions = {(_domain(one.domain), one.name, one.overload): one for one in model.functions}
    everywhere = all_nodes([*model.graph.node, *(node for one in model.functions for node in one.node)])
    given = [a for node in everywhere if _key(node) in functions for a in node.attribute]
    given += [a for one in model.functions for a in one.attribute_proto]
    if len(functions) < len(model.functions) or any(a.HasField("g") or a.graphs for a in given):
        raise ElmanError("Its functions must differ in name, and take no graphs.")
    largest = max((a.ByteSize() for a in given), default=0)

    @cache
    def cost(key: tuple[str, str, str] | None) -> tuple[int, int]:
        """The most nodes and bytes that a call, or the whole graph, can become."""
        count = size = 0
        for node in all_nodes(model.graph.node if key is None else functions[key].node):
            inner_count, inner_size = cost(_key(node)) if _key(node) in functions else (0, 0)
            passed = largest * sum(bool(a.ref_attr_name) for a in node.attribute)
            count += 1 + inner_count
            size += node.ByteSize() + passed + inner_size
        return count, size

    try:
        count, size = cost(None)
    except RecursionError:
        raise ElmanError("Its functions call one another without end.") from None
    if count > most_nodes or size > most_bytes:
        raise ElmanError(f"With its functions written out it has more than {most_nodes:,} nodes, or 2 GiB.")
    try:
        return onnx.inliner.inline_local_functions(model)
    except Exception as error:  # its C++ errors share no base class
        raise ElmanError(f"Its functions are not well formed ({str(error)!r:.300}).") from error


def _key(node: NodeProto) -> tuple[str, str, str]:
    return _domain(node.domain), node.op_type, node.overload


def _domain(name: str) -> str:
    return "" if name == "ai.onnx" else name


MAX_BYTES = (1 << 31) - (1 << 20)  # a protocol buffer holds 2 GiB
MAX_NODES = 100_000
_MAX_SPARSE = 1 << 20  # onnxruntime fills one in, even where it is never used
# onnxruntime starts at 7. The operators that we read have only gained types since 22.
_OPSETS = (7, 22)
_IR_VERSIONS = (4, 10)
_OTHER_FLOATS = (TensorProto.DOUBLE, TensorProto.FLOAT16, TensorProto.BFLOAT16)
_NOT_ONNX = "It is not an ONNX model, or it is a damaged file."


def load(path: str | os.PathLike[str]) -> ModelProto:
    """The model, with its weights inside it, in float32, its functions written out, and its nodes plain."""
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
    if has_functions := bool(model.functions):
        model = inlined(model, MAX_NODES, MAX_BYTES)
    version = min(standard[-1].version, _OPSETS[1])
    del model.opset_import[:]
    model.opset_import.append(helper.make_opsetid("", version))
    model.ir_version = min(max(model.ir_version, _IR_VERSIONS[0]), _IR_VERSIONS[1])
    graphs = [scope[-1] for scope in scopes(model.graph)]
    if sum(len(graph.node) for graph in graphs) > MAX_NODES:
        raise ElmanError(f"It has more than {MAX_NODES:,} nodes.")
    _in_float32([*_tensors(model)] if has_functions else tensors, graphs)
    for graph in graphs:
        for at, node in reversed([*enumerate(graph.node)]):
            node.name, node.domain = node.name or next(filter(None, node.output), ""), _domain(node.domain)
            before, after = _plain(node)
            for place, one in (*((at + 1, one) for one in after[::-1]), *((at, one) for one in before[::-1])):
                graph.node.insert(place, one)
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


def _in_float32(tensors: list[TensorProto], graphs: list[GraphProto]) -> None:
    """onnxruntime has no recurrent operators of another precision, and nor have we."""
    for tensor in tensors:
        if tensor.data_type in _OTHER_FLOATS:
            with well_formed():
                tensor.CopyFrom(numpy_helper.from_array(to_array(tensor).astype("f4"), tensor.name))
    for graph in graphs:
        for one in (*graph.input, *graph.output):
            if one.type.tensor_type.elem_type in _OTHER_FLOATS:
                one.type.tensor_type.elem_type = TensorProto.FLOAT
        for attribute in (one for node in graph.node for one in node.attribute):
            if attribute.name == "to" and attribute.i in _OTHER_FLOATS:
                attribute.i = TensorProto.FLOAT


def _plain(node: NodeProto) -> tuple[list[NodeProto], list[NodeProto]]:
    """Change a node that onnxruntime might not run, and return the nodes that then go before and after it.

    It has no recurrent nodes with layout=1, and no Gemm of three axes, which some converters write.
    """
    before, after, options = list[NodeProto](), list[NodeProto](), {one.name: one for one in node.attribute}

    def feed(slot: int, op: str, *others: str, **attributes: Any) -> None:
        name = f"{'/'.join(node.output)}/{op}{slot}"
        before.append(helper.make_node(op, [node.input[slot], *others], [name], node.name, **attributes))
        node.input[slot] = name

    def drain(slot: int, op: str, *others: str, **attributes: Any) -> None:
        name, node.output[slot] = node.output[slot], f"{node.output[slot]}/{op}"
        after.insert(0, helper.make_node(op, [node.output[slot], *others], [name], node.name, **attributes))

    def factor(key: str) -> str:
        value = helper.make_tensor(name := f"{node.output[0]}/{key}", TensorProto.FLOAT, [], [options[key].f])
        before.append(helper.make_node("Constant", [], [name], node.name, value=value))
        return name

    if node.op_type in RECURRENT and "layout" in options and options["layout"].i == 1:
        options["layout"].i = 0
        for slot in (slot for slot, name in enumerate(node.input) if name and slot in (0, 5, 6)):
            feed(slot, "Transpose", perm=[1, 0, 2])
        for slot in (slot for slot, name in enumerate(node.output) if name):
            drain(slot, "Transpose", perm=[1, 0, 2] if slot else [2, 0, 1, 3])
    elif node.op_type == "Gemm" and len(node.input) in (2, 3) and len(node.output) == 1:
        for slot, key in enumerate(("transA", "transB")):
            if key in options and options[key].i:
                feed(slot, "Transpose")
        if any(node.input[2:]):
            if "beta" in options and options["beta"].f != 1:
                feed(2, "Mul", factor("beta"))
            drain(0, "Add", node.input[2])
        if "alpha" in options and options["alpha"].f != 1:
            drain(0, "Mul", factor("alpha"))
        node.op_type = "MatMul"
        del node.input[2:], node.attribute[:]
    return before, after
