"""Runs an ONNX model in onnxruntime and a network in our own runtime, and compares them."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np
import onnxruntime

from elman.errors import ElmanError
from elman.interop.onnx.builder import state_widths
from elman.interop.onnx.metadata import scaler_of
from elman.runtime import Runtime
from elman.runtime.network import TIME, Layer, Network, Step

# Relative to the largest output. Rounding, which some cells amplify at every step, stays well below this;
# a weight in the wrong place lands far above it.
TOLERANCE = 1e-3

_LARGE = 30  # standard deviations of the input, which drive gates far into their tails
_MAX_REACH = 300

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


def random_inputs(
    network: Network, batch: int, steps: int, transform: Callable[[np.ndarray], np.ndarray] = np.asarray
) -> np.ndarray:
    """Inputs of the scale that the model expects, the same at every call. `transform` acts on normal draws."""
    random = np.random.default_rng(0)
    if network.embedding is not None:
        return random.integers(len(network.embedding), size=(batch, steps))
    mean, scale = scaler_of(network) or (0, 1)
    xs = mean + scale * transform(random.standard_normal((batch, steps, network.widths[0]), np.float32))
    return xs.reshape(batch, -1, network.input_size)


def difference(pairs: list[tuple[np.ndarray, np.ndarray]]) -> float:
    """The largest difference between our outputs and onnxruntime's, which must be within the tolerance."""
    if any(ours.shape != theirs.shape for ours, theirs in pairs):
        raise ElmanError("onnxruntime gives outputs of other shapes than elman does.")
    ours, theirs = (np.concatenate(part, axis=None, dtype=np.float64) for part in zip(*pairs, strict=True))
    finite = np.isfinite(ours)  # elman passes on a NaN where onnxruntime's gates may clamp it
    if not finite.any():
        raise ElmanError("It cannot be checked: for random inputs, none of its outputs is finite.")
    largest = float(np.abs(ours[finite] - theirs[finite]).max())
    if not largest <= TOLERANCE * max(1.0, np.abs(ours[finite]).max()):
        raise ElmanError(f"For random inputs, onnxruntime's outputs differ from elman's by {largest:.2g}.")
    return largest


def check_export(data: bytes, network: Network, inputs: list[str]) -> float:
    """Compare at several shapes, in two chunks with the state carried over, with lengths, and on large inputs."""
    runtime, frame = Runtime(network), network.frame
    layers = [(at, layer) for at, layer in enumerate(network.layers) if isinstance(layer, Layer)]
    widths = {key: n for one in layers for key, n in state_widths(*one).items() if f"state{key}" in inputs}
    shape = network.output_shape or (TIME,)

    def both(xs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        state: Arrays = {f"state{key}": np.zeros((len(xs), n), np.float32) for key, n in widths.items()}
        ys, half = [], xs.shape[1] // frame // 2 * frame
        for chunk in np.split(xs, [half] if half and network.causal else [], axis=1):
            results = run({"x": chunk, **state})
            state = {f"state{key}": results[f"next{key}"] for key in widths}
            ys.append(results["y"])
        return runtime.predict(xs), ys[-1] if network.pooled else np.concatenate(ys, 1 + shape.index(TIME))

    try:
        run = session(data, ours=True)
        # Long enough for the longest delay to matter.
        steps = 5 + min(sum(map(_reach, network.steps())), _MAX_REACH)
        # Some cells take a root or a logarithm of their input, so one batch is positive.
        batches = (
            random_inputs(network, 1, 1),
            random_inputs(network, 3, steps),
            random_inputs(network, 4, 2, np.abs),
        )
        pairs = [both(xs) for xs in batches]
        if "lengths" in inputs:
            lengths = frame * np.array([steps, 2, steps - 1])
            pairs.append(
                (runtime.predict(batches[1], lengths), run({"x": batches[1], "lengths": lengths})["y"])
            )
        largest = difference(pairs)
        _check_large(*both(random_inputs(network, 16, 2, lambda xs: _LARGE * np.sign(xs))))
        return largest
    except ElmanError as error:
        raise ElmanError(f"The ONNX model failed its check, so nothing was written. {error}") from error


def _reach(step: Step) -> int:
    return 0 if step.hidden_size else step.graph.widths("state").get("past", 0) // step.input_size


def _check_large(ours: np.ndarray, theirs: np.ndarray) -> None:
    """Rounding at the ends of float32's range can spoil a row. An operator that is wrong there spoils many."""
    finite = np.isfinite(ours)
    ours, theirs = (np.where(finite, ys, 0).reshape(len(ours), -1) for ys in (ours, theirs))
    allowed = TOLERANCE * np.abs(ours).max(1, initial=1, keepdims=True)
    if np.isclose(ours, theirs, rtol=0, atol=allowed).all(1).mean() < 0.75:
        raise ElmanError(f"For inputs of magnitude {_LARGE}, onnxruntime's outputs differ from elman's.")
