"""Rounds a network's matrices to int8, and stores such matrices as bytes. See `compiler.int8`."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from elman.compiler import int8
from elman.compiler.folding import fold_weights, split_weights
from elman.compiler.interpreter import NUMPY, evaluate
from elman.errors import ElmanError
from elman.runtime.network import AnyLayer, Array, BaselineLayer, Layer, Network, Step
from elman.runtime.serialize import Arrays

_SCALES = ":scales"  # follows the name of an int8 array


def quantize(network: Network) -> Network:
    """The network with its embedding and its learned matrices rounded. Tied weights stay tied."""
    done: dict[int, tuple[Array, Array]] = {}  # holds each original too, so that no other array gets its id

    def rounded(matrix: Array) -> Array:
        if id(matrix) not in done:
            done[id(matrix)] = matrix, _rounded(matrix)
        return done[id(matrix)][1]

    def step(one: Step) -> Step:
        one = _with_plain_matrices(one)
        learned = one.graph.matrices.keys() - one.constants  # a Fourier basis needs more than 8 bits
        return replace(one, weights=one.weights | {name: rounded(one.weights[name]) for name in learned})

    def layer(one: AnyLayer) -> AnyLayer:
        if isinstance(one, BaselineLayer):
            return replace(one, weights=one.weights | round_matrices(one.weights))
        return replace(one, steps=tuple(map(step, one.steps)))

    embedding = None if network.embedding is None else rounded(network.embedding)
    return replace(network, layers=tuple(map(layer, network.layers)), embedding=embedding)


def round_matrices(arrays: Arrays) -> Arrays:
    """Those of the arrays that are matrices, rounded."""
    return {
        name: _rounded(one)
        for name, one in arrays.items()
        if one.dtype == np.float32 and one.ndim > 1 and one.size
    }


def is_quantized(network: Network) -> bool:
    return any(map(int8.are_rounded, _weights(network)))


def typical_inputs(network: Network) -> np.ndarray:
    """Random sequences, the same at every call. Rows are in the units that a scaler at the start expects."""
    random, shape = np.random.default_rng(0), (8, 128 * network.frame)
    if network.embedding is not None:
        return random.integers(len(network.embedding), size=shape)
    rows = random.standard_normal((*shape, network.input_size)).reshape(-1, network.widths[0])
    if isinstance(first := network.layers[0], Layer) and first.reads == (1,):
        zero, one = _scaled(first.steps[0], np.array([[0.0], [1.0]]).repeat(first.input_size, 1))
        with np.errstate(all="ignore"):
            rows = np.nan_to_num((rows - zero) / (one - zero), posinf=0, neginf=0)
    return rows.reshape(*shape, -1).astype(np.float32)


def output_change(before: Array, after: Array) -> float:
    """The root mean square of the change in outputs [..., O], over that of their deviations from each one's mean."""
    old, new = (one.reshape(-1, one.shape[-1]).astype(np.float64) for one in (before, after))
    with np.errstate(all="ignore"):
        return float(np.sqrt(np.mean((new - old) ** 2) / (old.var(0).mean() or np.mean(old**2) or 1)))


def to_bytes(arrays: Arrays) -> Arrays:
    """The arrays, with each rounded matrix as int8 and its scales. Nothing is lost."""
    stored = dict(arrays)
    for name, array in arrays.items():
        if int8.are_rounded(array) and array.shape[-1] > 1:
            stored[name], stored[name + _SCALES] = int8.split(array)
    return stored


def from_bytes(stored: Arrays) -> Arrays:
    arrays = dict(stored)
    for name in (name.removesuffix(_SCALES) for name in stored if name.endswith(_SCALES)):
        whole, scales = stored.get(name), arrays.pop(name + _SCALES)
        if whole is None or (whole.dtype, scales.dtype, scales.shape) != (
            "int8",
            "float32",
            (*whole.shape[:-1], 1),
        ):
            raise ElmanError(f"Its weight {name!r:.120} must be int8, with one float32 scale for each row.")
        with np.errstate(all="ignore"):
            arrays[name] = whole * scales
    return arrays


def _rounded(matrix: Array) -> Array:
    if not np.isfinite(matrix).all():
        raise ElmanError("This model has weights that are infinite or NaN, and int8 cannot hold those.")
    return int8.rounded(matrix)


def _weights(network: Network) -> Iterator[Array]:
    for weights in [step.weights for step in network.steps()] + [one.weights for one in network.baselines]:
        yield from weights.values()


def _scaled(step: Step, x: np.ndarray) -> np.ndarray:
    """The input after whatever sums and products with fixed numbers a step starts with."""
    graph, at = step.graph, step.graph.find("input")["x"]
    for user, node in enumerate(graph.nodes):
        if at in node.args:
            affine = node.op in ("add", "sub", "mul") or (node.op == "div" and node.args[0] == at)
            if (
                not affine
                or sum(arg in graph.varying for arg in node.args) > 1
                or node.shape != graph.nodes[at].shape
            ):
                break
            at = user
    start = replace(graph, nodes=graph.nodes[: at + 1])
    states = {name: np.zeros((len(x), n)) for name, n in graph.widths("state").items()}
    with np.errstate(all="ignore"):
        return evaluate(start, NUMPY, {"x": x}, states, step.weights)[at]


def _with_plain_matrices(step: Step) -> Step:
    """The step with a weight for each matrix that it worked out, such as a transposed or a normalised one."""
    graph = step.graph
    if all(
        graph.nodes[graph.nodes[at].args[1]].op == "weight"
        for at in graph.varying
        if graph.nodes[at].op == "matmul"
    ):
        return step
    prelude, _ = split_weights(graph)
    learned = prelude.dependents(
        at for name, at in prelude.find("weight").items() if name not in step.constants
    )
    graph, weights = fold_weights(graph, step.weights)
    constants = tuple(name for name, at in prelude.outputs.items() if at not in learned)
    return replace(step, graph=graph, weights=weights, constants=constants)
