"""How much of a prediction's gradient reaches the state k steps back, and how that decays."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
import torch

from elman.analysis.probe.sampling import Sampler, minibatches
from elman.analysis.probe.tracing import Trace, traces_of, tracing
from elman.errors import ElmanError
from elman.tasks.subject import Subject, WindowBatch

FADED = 0.01
_FIRST_WINDOW = 64
_MAX_CASES = 512
_EXPLODED = 1e4  # a gradient that has grown so much need not be followed further
_MINIBATCH_UNITS = 1 << 21  # steps times hidden units; autograd saves some twenty numbers for each
_ALL, _ANY_PATH = "all states", "any path"  # no state can have these names
_MAX_SLOPES = {"tanh": 1.0, "relu": 1.0, "softplus": 1.0, "sigmoid": 0.25}


def measure_gradient(sampler: Sampler) -> dict[str, Any]:
    """Widens the window, on a few cases, until the gradient has clearly faded or exploded within it."""
    subject, window = sampler.subject, sampler.window(_FIRST_WINDOW)
    while window < sampler.farthest:
        curve = _mean(_norms(sampler, window, 16)[_ALL])
        tail = curve[-max(1, len(curve) // 4) :].max()
        if len(curve) <= window or not FADED / 2 < tail < _EXPLODED:
            break
        window = sampler.window(2 * window if tail < 0.1 else 4 * window)
    norms = _norms(sampler, window, _MAX_CASES)
    cases, any_path = norms.pop(_ALL), norms.pop(_ANY_PATH, None)
    curve = _mean(cases)
    low, high = np.nanquantile(cases[:, : len(curve)], [0.1, 0.9], axis=0)
    batch = sampler.batch(_FIRST_WINDOW, 16)
    traces = traces_of(subject, batch)
    details = {
        "cases": len(cases),
        "of": "state" if any(trace.cell and trace.cell.is_classic for trace in traces) else "input",
        "norm": curve.tolist(),
        "low": low.tolist(),
        "high": high.tolist(),
        "by_state": {name: _mean(part)[: len(curve)].tolist() for name, part in norms.items()},
        "any_path": None if any_path is None else _mean(any_path)[: len(curve)].tolist(),
        "bound": elman_bound(traces, batch),
    }
    return describe(curve, overflowed=bool(np.isinf(cases).any())) | {"gradient": details}


def describe(curve: np.ndarray, overflowed: bool = False) -> dict[str, Any]:
    """Classifies a curve of gradient norms, given from distance 0 on."""
    window = len(curve) - 1
    last = int(np.flatnonzero(curve >= FADED).max(initial=0))
    if not curve[1:].any() and not overflowed:
        return _summary("none", 0.0, 0, window)
    # Down to 1%. Below that a curve is dominated by a few cases, and finally by underflow.
    fitted = curve[: max(last, 1) + 1]
    distances = np.flatnonzero(fitted > 0)
    slope, intercept = 0.0, 0.0
    if len(distances) > 1:
        slope, intercept = np.polyfit(distances, np.log(fitted[distances]), 1)
    gamma = math.exp(slope)
    if overflowed or (gamma > 1 and _keeps_growing(curve)):
        return _summary("explodes", gamma, None, window)
    with np.errstate(divide="ignore"):
        residuals = np.log(curve[: last + 2]) - intercept - slope * np.arange(len(curve[: last + 2]))
    if np.abs(residuals).max() < math.log(1.5):
        shape = "exponential"
    elif last < window and curve[last] > 10 * curve[last + 1] and last > 0:
        shape = "cliff"
    else:
        halfway = math.sqrt(curve[0] * curve[last])  # where an exponential would be
        shape = "slow tail" if curve[last // 2] < halfway / 1.2 else "irregular"
    if last < window:
        return _summary(shape, gamma, last + 1, window)
    beyond = window + math.ceil(math.log(FADED / curve[-1]) / slope) if slope < -1e-6 else None
    return _summary(shape, gamma, beyond, window, outlasts=True)


def _keeps_growing(curve: np.ndarray) -> bool:
    """An exponential gains twice as much, in logarithms, over its last half as over the quarter before.

    A stable chain of states gains no more: it rises as a power of the distance before it fades.
    """
    quarter, half, end = curve[[(len(curve) - 1) // 4, (len(curve) - 1) // 2, -1]]
    grows = end > 1.5 and end > 1.2 * half
    return grows and (end > 100 or not quarter or end / half > (half / quarter) ** 1.3)


def _summary(
    shape: str, gamma: float, context: int | None, window: int, outlasts: bool = False
) -> dict[str, Any]:
    return {
        "effective_context": context,
        "gamma": gamma,
        "decay": shape,
        "exponential": shape == "exponential",
        "explodes": shape == "explodes",
        "outlasts_window": outlasts,
        "window": window,
    }


def _mean(norms: np.ndarray) -> np.ndarray:
    """Over the cases, as far back as several of them reach and none has overflowed."""
    valid = (np.isfinite(norms).sum(0) >= np.clip(len(norms) // 16, 1, 4)) & ~np.isinf(norms).any(0)
    return np.nanmean(norms[:, : np.append(valid, False).argmin()], 0)


def _norms(sampler: Sampler, window: int, cases: int) -> dict[str, np.ndarray]:
    """[cases, window + 1] for each state and for all, as shares of the case's norm at distance 0.

    They are NaN before a sequence's start, and infinite where the gradient overflowed.
    """
    subject = sampler.subject
    batch = sampler.batch(window + min(window // 4, 64), cases, 0.5)  # so that the oldest state is warmed up
    units = sum(getattr(module, "hidden_size", 0) for module in subject.network.modules())
    parts = [
        _of_batch(subject, part, window, sampler.seed)
        for part in minibatches(batch, _MINIBATCH_UNITS // units)
    ]
    nothing = [np.full_like(part[_ALL], np.nan) for part in parts]
    names = dict.fromkeys(name for part in parts for name in part)
    norms = {
        name: np.concatenate([part.get(name, blank) for part, blank in zip(parts, nothing, strict=True)])
        for name in names
    }
    whole = norms[_ALL]
    # A layer that ignores its latest input is measured against the step that matters most to it.
    scale = np.where(whole[:, 0] > 0, whole[:, 0], np.nanmax(whole, 1))
    usable = np.isfinite(scale) & (scale > 0)  # an answer that is certain and right has no gradient
    if not usable.any():
        if np.isinf(scale).any():
            raise ElmanError(
                f"The model's state overflows within {batch.indices.shape[1]:,} {subject.unit}s of this data: it "
                "explodes, and nothing more can be measured. Check the data's scale, or give a shorter --window."
            )
        return {name: part * 0 for name, part in norms.items()}
    return {name: part[usable] / scale[usable, None] for name, part in norms.items()}


def _of_batch(subject: Subject, batch: WindowBatch, window: int, seed: int) -> dict[str, np.ndarray]:
    with torch.enable_grad(), tracing(subject.network) as traces:
        y = subject.read(batch)
        if subject.loss_name:
            total = subject.loss(y, batch).sum()
        else:  # a random direction of the output stands in for a loss
            outputs = subject.outputs(batch.at_query(y))
            direction = np.random.default_rng([seed, batch.scored[0]]).standard_normal(outputs.shape)
            total = (outputs * torch.as_tensor(direction)).sum()
    perturbations = {
        f"layer {layer} {name}" if len(traces) > 1 else name: perturbation
        for layer, trace in enumerate(traces, 1)
        for name, perturbation in trace.perturbations.items()
    }
    steps = batch.query[:, None] - np.arange(window + 1)

    def by_distance() -> np.ndarray:
        grads = torch.autograd.grad(
            total, [*perturbations.values()], retain_graph=True, materialize_grads=True
        )
        norms = np.stack([torch.linalg.vector_norm(grad, dim=-1, dtype=torch.float64) for grad in grads])
        norms = np.take_along_axis(np.where(np.isnan(norms), np.inf, norms), steps.clip(0)[None], 2)
        return np.where(steps >= 0, norms, np.nan)

    # A head that pools or attends bypasses the state. The gradient is taken without those paths, then with them.
    earlier, bypassed = torch.as_tensor(np.arange(y.shape[1]) < batch.query[:, None])[..., None], []

    def without_bypass(grad: torch.Tensor) -> torch.Tensor:
        bypassed.append(bool((grad * earlier).nan_to_num(0).any()))
        return grad.masked_fill(earlier, 0)

    with traces[-1].y.register_hook(without_bypass):
        each = by_distance()
    norms = dict(zip(perturbations, each, strict=True)) | {_ALL: np.linalg.norm(each, axis=0)}
    return norms | ({_ANY_PATH: np.linalg.norm(by_distance(), axis=0)} if any(bypassed) else {})


def elman_bound(traces: list[Trace], batch: WindowBatch) -> dict[str, Any] | None:
    """The textbook bound on the last layer's gradient, if its one state passes through one matrix and at most one
    activation. A lower layer has no such bound: it also gets gradient from above, at every step.
    """
    trace, cell = traces[-1], traces[-1].cell
    if cell is None or not cell.is_classic or len(cell.state_sizes) != 1:
        return None
    graph = cell.graph
    carried = graph.dependents(graph.find("state").values())
    at, factor, matrices, activations = graph.outputs["y"], 1.0, [], []
    while (node := graph.nodes[at]).op != "state":
        onward = [arg for arg in node.args if arg in carried]
        others = [graph.nodes[arg] for arg in node.args if arg not in carried]
        if len(onward) != 1:
            return None
        if node.op == "matmul":
            matrices.append(node.args[1])
        elif node.op in _MAX_SLOPES:
            activations.append(node)
        elif node.op == "mul" and others[0].op == "const":
            factor *= abs(others[0].value)
        elif node.op not in ("add", "sub", "neg"):
            return None
        at = onward[0]
    if len(matrices) != 1 or len(activations) > 1:
        return None
    matrix = cell.values(matrices, trace.x[:1, 0], {})[0].reshape(graph.nodes[matrices[0]].shape)
    if not matrix.isfinite().all():
        return None
    sigma, max_slope, mean_slope = factor * float(torch.linalg.matrix_norm(matrix.double(), 2)), 1.0, 1.0
    for node in activations:
        (argument,) = cell.values(node.args, trace.x[batch.mask], trace.states_before(batch.mask))
        with torch.enable_grad():
            activated = getattr(torch.nn.functional, node.op)(argument.requires_grad_())
            mean_slope = float(torch.autograd.grad(activated.sum(), argument)[0].mean())
        max_slope = _MAX_SLOPES[node.op]
    return {
        "layer": len(traces),
        "sigma_max": sigma,
        "slope": max_slope,
        "mean_slope": mean_slope,
        "rate": sigma * max_slope,
    }
