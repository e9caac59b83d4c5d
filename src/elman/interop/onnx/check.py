"""Runs an ONNX model in onnxruntime and a stack in our own runtime, and compares them."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np
import onnxruntime

from elman.errors import ElmanError
from elman.interop.onnx.builder import state_widths
from elman.runtime import Runtime
from elman.runtime.stack import RecurrentLayer, Stack

# Relative to the largest output. Rounding, which some cells amplify at every step, stays well below this;
# a weight in the wrong place lands far above it.
TOLERANCE = 1e-3

Arrays = dict[str, np.ndarray]


def session(data: bytes, *, ours: bool = False) -> Callable[[Arrays], Arrays]:
    """The model as a function from its inputs to its outputs, by name."""
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4
    options.intra_op_num_threads = 1
    if not ours:  # or it would compute the constants of a branch that is never taken, however large
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    # Its errors share no base class but Exception.
    try:
        loaded = onnxruntime.InferenceSession(data, options, providers=["CPUExecutionProvider"])
    except Exception as error:
        raise ElmanError(f"onnxruntime cannot load it: {str(error)!r:.500}") from error

    def run(feeds: Arrays) -> Arrays:
        try:
            return dict(zip([one.name for one in loaded.get_outputs()], loaded.run(None, feeds), strict=True))
        except Exception as error:
            raise ElmanError(f"onnxruntime cannot run it: {str(error)!r:.500}") from error

    return run


def probe(stack: Stack, batch: int, steps: int, *, positive: bool = False) -> np.ndarray:
    """Random inputs of the size that the model expects: the same at every call."""
    random = np.random.default_rng(0)
    if stack.embedding is not None:
        return random.integers(len(stack.embedding), size=(batch, steps))
    xs = random.standard_normal((batch, steps, stack.input_size), np.float32)
    xs = np.abs(xs) if positive else xs
    return xs if stack.scaler is None else xs * stack.scaler.scale + stack.scaler.mean


def difference(pairs: list[tuple[np.ndarray, np.ndarray]]) -> float:
    """The largest difference between our outputs and onnxruntime's, which must be within the tolerance."""
    if any(ours.shape != theirs.shape for ours, theirs in pairs):
        raise ElmanError("onnxruntime gives outputs of other shapes than elman does.")
    ours, theirs = (np.concatenate(side, axis=None, dtype=np.float64) for side in zip(*pairs, strict=True))
    finite = np.isfinite(ours)  # elman passes on a NaN where onnxruntime's gates may clamp it
    if not finite.any():
        raise ElmanError("It cannot be checked: for random inputs, none of its outputs is finite.")
    largest = float(np.abs(ours[finite] - theirs[finite]).max())
    if not largest <= TOLERANCE * max(1.0, np.abs(ours[finite]).max()):
        raise ElmanError(f"For random inputs, onnxruntime's outputs differ from elman's by {largest:.2g}.")
    return largest


def check_export(data: bytes, stack: Stack) -> float:
    """Compare at several shapes, and in two chunks with the state carried over."""
    widths = {
        label: width
        for at, layer in enumerate(stack.layers)
        if isinstance(layer, RecurrentLayer)
        for label, width in state_widths(at, layer).items()
    }
    runtime, pairs = Runtime(stack), []
    try:
        run = session(data, ours=True)
        # Some cells take a root or a logarithm of their input.
        for batch, steps, positive in ((1, 1, False), (3, 5, False), (4, 2, True)):
            xs = probe(stack, batch, steps, positive=positive)
            state: Arrays = {f"state{key}": np.zeros((batch, n), np.float32) for key, n in widths.items()}
            ys = []
            for chunk in np.array_split(xs, min(2, steps) if stack.causal else 1, axis=1):
                results = run({"x": chunk, **state})
                state = {f"state{key}": results[f"next{key}"] for key in widths}
                ys.append(results["y"])
            pairs.append((runtime.run(xs), np.concatenate(ys, axis=1)))
        return difference(pairs)
    except ElmanError as error:
        raise ElmanError(f"The ONNX model failed its check, so nothing was written. {error}") from error
