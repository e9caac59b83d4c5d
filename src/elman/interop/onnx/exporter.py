"""A model as an ONNX file, with batch and time free."""

from __future__ import annotations

from importlib.metadata import version

import numpy as np
from onnx import ModelProto, TensorProto, helper

from elman.errors import ElmanError
from elman.interop.onnx import metadata
from elman.interop.onnx.builder import Draft
from elman.interop.onnx.check import check_export
from elman.interop.onnx.int8 import store_as_int8
from elman.interop.onnx.layers import NetworkWriter
from elman.interop.onnx.walk import RECURRENT
from elman.runtime.model_file import Bundle
from elman.runtime.network import Layer

# Old enough for the runtimes that people have deployed.
OPSET, IR_VERSION = 17, 8
MAX_PARAMETERS = 500_000_000  # a protocol buffer holds 2 GiB


def to_onnx(bundle: Bundle, names: dict[str, list[str]]) -> tuple[bytes, str]:
    """The file's contents, checked in onnxruntime, and a line that describes them."""
    embedding = bundle.network.embedding
    arrays = [one for step in bundle.network.steps() for one in step.weights.values() if one is not embedding]
    if (count := sum(one.size for one in arrays) + getattr(embedding, "size", 0)) > MAX_PARAMETERS:
        raise ElmanError(
            f"An ONNX file holds up to {MAX_PARAMETERS:,} weights, and this model has {count:,}."
        )
    model = build(bundle)
    metadata.attach(model, names)
    data = model.SerializeToString()
    return data, summary(model, check_export(data, bundle.network, [one.name for one in model.graph.input]))


def summary(model: ModelProto, difference: float) -> str:
    operators = [node.op_type for node in model.graph.node if node.op_type in (*RECURRENT, "Scan")]
    kinds = ", ".join(operators) or "no recurrent node"
    return f"ONNX with {kinds}; largest difference from onnxruntime {difference:.1e}"


def build(bundle: Bundle) -> ModelProto:
    """A network that reads whole sequences, to pool them or to look ahead, needs no input but `x`."""
    network, draft = bundle.network, Draft("model")
    whole = network.pooled or not network.causal
    # Without a stream to carry on, states are of use only to those who start a bare layer from their own.
    starts_cells = bundle.task == "layer" and not network.pooled
    widths: dict[str, int] = {}

    def start(layer: Layer, label: str, width: int) -> str:
        if not (network.causal or (starts_cells and layer.steps[0].hidden_size)):
            return ""
        widths[label], name = width, draft.input(f"state{label}", "batch", width)
        if not whole:
            return name
        draft.constant(name, np.zeros((1, width), np.float32))
        shape = draft.add("Concat", draft.add("Shape", "x", end=1), draft.integers(width), axis=0)
        return draft.add("Expand", name, shape)

    if network.embedding is None:
        draft.input("x", "batch", "time", network.input_size)
    else:
        draft.input("x", "batch", "time", kind=TensorProto.INT64)
    writer = NetworkWriter(draft, network, "x", start, "lengths" if whole else "")
    if whole:
        draft.input("lengths", "batch", kind=TensorProto.INT64)
        draft.constant("lengths", np.array([2**31 - 1], np.int64))
    draft.output("y", writer.y, *writer.shape)
    for label, width in widths.items():
        draft.output(f"next{label}", writer.ends[label], "batch", width)
    model = as_model(draft)
    metadata.attach(model, metadata.entries_of(bundle) | {"cells": writer.cells})
    return model


def as_model(draft: Draft) -> ModelProto:
    store_as_int8(graph := draft.finish())
    return helper.make_model(
        graph,
        opset_imports=[helper.make_opsetid("", OPSET)],
        ir_version=IR_VERSION,
        producer_name="elman",
        producer_version=version("elman"),
    )
