"""A model as an ONNX file, with batch and time free and every state as an input and an output."""

from __future__ import annotations

from importlib.metadata import version
from typing import Any

import numpy as np
from onnx import ModelProto, TensorProto, helper

from elman.errors import ElmanError
from elman.interop.onnx import metadata, scan
from elman.interop.onnx.builder import Draft, state_widths
from elman.interop.onnx.check import check_export
from elman.interop.onnx.int8 import store_as_int8
from elman.interop.onnx.match import Standard, match
from elman.interop.onnx.walk import RECURRENT
from elman.runtime.model_file import Bundle
from elman.runtime.network import Layer
from elman.runtime.serialize import describe

# Old enough for the runtimes that people have deployed.
OPSET, IR_VERSION = 17, 8
MAX_PARAMETERS = 500_000_000  # a protocol buffer holds 2 GiB


def to_onnx(bundle: Bundle, names: dict[str, list[str]]) -> tuple[bytes, str]:
    """The file's contents, checked in onnxruntime, and a line that describes them."""
    if bundle.network.parameter_count > MAX_PARAMETERS:
        raise ElmanError(
            f"An ONNX file holds up to {MAX_PARAMETERS:,} weights, and this model has "
            f"{bundle.network.parameter_count:,}."
        )
    if bundle.network.frame > 1 or bundle.network.output_shape is not None:
        raise ElmanError("A pooled or framed network cannot be exported to ONNX.")
    model = build(bundle)
    store_as_int8(model.graph)
    metadata.attach(model, names)
    data = model.SerializeToString()
    difference = check_export(data, bundle.network)
    operators = [node.op_type for node in model.graph.node if node.op_type in (*RECURRENT, "Scan")]
    kinds = ", ".join(operators) or "no state"
    return data, f"ONNX with {kinds}; largest difference from onnxruntime {difference:.1e}"


def build(bundle: Bundle) -> ModelProto:
    network, draft = bundle.network, Draft("model")
    if network.embedding is not None:
        tokens = draft.input("x", "batch", "time", kind=TensorProto.INT64)
        value = draft.add("Gather", draft.constant("embedding", network.embedding), tokens)
    else:
        value = draft.input("x", "batch", "time", network.input_size)

    values = [draft.add("Transpose", value, perm=[1, 0, 2])]  # onnxruntime's operators want time first
    cells: dict[str, Any] = {}
    for at, layer in enumerate(network.layers):
        assert isinstance(layer, Layer)  # `export` has refused a baseline backbone
        value, *others = (values[source] for source in network.sources(at))
        value = draft.add("Concat", value, *others, axis=2) if others else value
        if layer.has_state:
            values.append(_recurrent(draft, at, layer, value, cells))
        else:
            values.append(scan.stateless(draft, f"layer{at}", layer.steps[0], value))
    value = draft.add("Transpose", values[-1], perm=[1, 0, 2])
    draft.output("y", value, "batch", "time", network.output_size)
    draft.outputs.insert(0, draft.outputs.pop())

    model = helper.make_model(
        draft.finish(),
        opset_imports=[helper.make_opsetid("", OPSET)],
        ir_version=IR_VERSION,
        producer_name="elman",
        producer_version=version("elman"),
    )
    # So that an import can rebuild each Scan.
    metadata.attach(model, metadata.entries_of(bundle) | {"cells": cells})
    return model


def _recurrent(draft: Draft, at: int, layer: Layer, value: str, cells: dict[str, Any]) -> str:
    name = f"layer{at}"
    states = state_widths(at, layer).items()
    starts = [draft.input(f"state{label}", "batch", width) for label, width in states]
    if matches := _matches(layer):
        value, ends = _standard(draft, name, layer, matches, value, starts)
    else:
        value, ends = _scan(draft, name, layer, value, starts)
        cells[name] = [describe(direction) for direction in layer.steps]
    for (label, width), end in zip(states, ends, strict=True):
        draft.output(f"next{label}", end, "batch", width)
    return value


def _matches(layer: Layer) -> list[Standard]:
    """Each direction as a standard operator, if one node can hold them all."""
    found = [standard for direction in layer.steps if (standard := match(direction))]
    kinds = [(standard.op, standard.attributes, standard.inputs["R"].shape) for standard in found]
    return found if len(found) == len(layer.steps) and kinds[0] == kinds[-1] else []


def _standard(
    draft: Draft, name: str, layer: Layer, matches: list[Standard], value: str, starts: list[str]
) -> tuple[str, list[str]]:
    first, n_directions = matches[0], len(matches)
    count = len(starts) // n_directions
    arrays = {key: np.stack([standard.inputs[key] for standard in matches]) for key in first.inputs}
    if "P" in arrays and not arrays["P"].any():  # many runtimes have no peepholes
        del arrays["P"]
    W, R, B, *P = (draft.constant(f"{name}.{key}", array) for key, array in arrays.items())
    rows = [draft.add("Unsqueeze", start, draft.integers(0)) for start in starts]
    initial = (
        rows if n_directions == 1 else [draft.add("Concat", *rows[k::count], axis=0) for k in range(count)]
    )
    y, *finals = (f"{name}.{key}" for key in ("Y", "Y_h", "Y_c")[: count + 1])
    attributes = {key: v * n_directions if key == "activations" else v for key, v in first.attributes.items()}
    direction = "bidirectional" if n_directions == 2 else "reverse" if layer.steps[0].reverse else "forward"
    attributes |= {"direction": direction, "hidden_size": layer.steps[0].output_size}
    draft.node(first.op, [value, W, R, B, "", *initial, *P], [y, *finals], name, **attributes)
    if n_directions == 1:
        y, *ends = (draft.add("Squeeze", key, draft.integers(-3)) for key in (y, *finals))
        return y, ends
    y = draft.add("Reshape", draft.add("Transpose", y, perm=[0, 2, 1, 3]), draft.integers(0, 0, -1))
    indices = [draft.constant(f"direction{at}", np.array(at, np.int64)) for at in range(2)]
    return y, [draft.add("Gather", final, index) for index in indices for final in finals]


def _scan(draft: Draft, name: str, layer: Layer, value: str, starts: list[str]) -> tuple[str, list[str]]:
    backwards = [int(direction.reverse) for direction in layer.steps]
    ends = [f"{name}.{start}" for start in starts]
    ys = [f"{name}.Y{at}" for at in range(len(backwards))]
    draft.node(
        "Scan",
        [*starts, *[value] * len(ys)],
        [*ends, *ys],
        name,
        body=scan.body(draft, name, layer),
        num_scan_inputs=len(ys),
        scan_input_directions=backwards,
        scan_output_directions=backwards,
    )
    return ys[0] if len(ys) == 1 else draft.add("Concat", *ys, axis=2), ends
