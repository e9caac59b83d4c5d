"""A network that reads a window of rows, with its scaling, as one ONNX model from raw rows to a forecast."""

from __future__ import annotations

import numpy as np
from onnx import ModelProto, TensorProto

from elman.errors import ElmanError
from elman.interop.onnx import metadata, scan
from elman.interop.onnx.builder import Draft
from elman.interop.onnx.check import difference, session
from elman.interop.onnx.exporter import as_model, summary
from elman.interop.onnx.layers import NetworkWriter
from elman.runtime import Runtime
from elman.runtime.model_file import Bundle
from elman.runtime.network import Network, Step
from elman.runtime.window import Windowing


def window_to_onnx(bundle: Bundle, window: Windowing) -> tuple[bytes, str]:
    """The file's contents, checked in onnxruntime, and a line that describes them."""
    model = _build(bundle.network, window)
    names = {"inputs": window.columns, "outputs": window.outputs, "history": window.history, **window.ahead}
    metadata.attach(model, {"task": bundle.task, **names})
    data = model.SerializeToString()
    try:
        run, runtime = session(data, ours=True), Runtime(bundle.network)
        trials = (window.example(batch, rows) for batch, rows in ((1, 3), (2, window.history + 2)))
        largest = difference([(window.run(runtime.run, one), run(one)["y"]) for one in trials])
    except ElmanError as error:
        raise ElmanError(f"The ONNX model failed its check, so nothing was written. {error}") from error
    return data, summary(model, largest)


def _build(network: Network, window: Windowing) -> ModelProto:
    draft, C, H = Draft("window"), window.channels, window.horizon
    add, integers = draft.add, draft.integers
    history = _history(draft, draft.input("x", "batch", "time", len(window.columns)), window.history)
    ahead = [draft.input(name, "batch", H, len(columns)) for name, columns in window.ahead.items()]
    rows = add("Concat", *(add("Reshape", one, integers(0, 1, -1)) for one in (history, *ahead)), axis=2)
    codes = draft.constant("channels", np.eye(C, dtype=np.float32))
    codes = add("Expand", codes, add("Concat", add("Shape", rows, end=1), integers(1, 1), axis=0))
    x = add("Concat", add("Expand", rows, integers(1, C, 1)), codes, axis=2)

    def stateless(name: str, step: Step, x: str) -> str:
        return scan.stateless(draft, name, step, x, [(x, step.input_size)], None)

    before, after = window.scaling_steps()
    scaled = stateless("before", before, add("Reshape", x, integers(-1, 1, before.input_size)))
    read = window.steps * window.step_inputs
    steps = add("Reshape", add("Slice", scaled, *map(integers, (0, read, 2))), integers(0, window.steps, -1))
    y = add(
        "Slice", NetworkWriter(draft, network, steps).y, *map(integers, (-window.answering, window.steps, 1))
    )
    rest = add("Slice", scaled, *map(integers, (read, before.output_size, 2)))
    y = stateless("after", after, add("Concat", add("Reshape", y, integers(0, 1, -1)), rest, axis=2))
    y = add("Transpose", add("Reshape", y, integers(-1, C, H, len(window.outputs) // C)), perm=[0, 2, 1, 3])
    draft.output("y", add("Reshape", y, integers(0, H, -1)), "batch", H, len(window.outputs))
    return as_model(draft)


def _history(draft: Draft, x: str, rows: int) -> str:
    """The last so many rows, led by NaN if there are fewer, and with each later NaN replaced by the latest value."""
    add, integers = draft.add, draft.integers
    x = add("Pad", x, integers(0, rows, 0, 0, 0, 0), draft.constant("nan", np.array(np.nan, np.float32)))
    present = add("Cast", add("Not", add("IsNaN", x)), to=TensorProto.INT64)
    counts = add("CumSum", present, draft.constant("time_axis", np.array(1, np.int64)))
    # Each column's values are packed from place 1 on, and all its NaNs go to place 0.
    packed = add("ScatterElements", x, add("Mul", counts, present), x, axis=1)
    return add("GatherElements", packed, add("Slice", counts, *map(integers, (-rows, 2**62, 1))), axis=1)
