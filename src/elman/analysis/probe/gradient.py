"""How much of an answer's gradient reaches the state k steps back, and how that fades."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
import torch

from elman.analysis.probe.sampling import Sampler, minibatches
from elman.analysis.probe.tracing import Trace, has_state, node_values, traces_of, tracing
from elman.errors import ElmanError
from elman.tasks.subject import Subject, WindowBatch

# The textbook's bound on the gradient of an Elman cell, for any cell of that form, whatever it is called.

_STEEPEST = {"tanh": 1.0, "relu": 1.0, "softplus": 1.0, "sigmoid": 0.25}


def elman_bound(traces: list[Trace], batch: WindowBatch) -> dict[str, Any] | None:
    """Of the last layer, if its one state passes through one matrix and at most one activation.

    A lower layer has no such bound: it also gets gradient from above, at every step.
    """
    trace = traces[-1]
    if trace.cell is None or len(trace.held) != 1:
        return None
    graph = trace.cell.graph
    carried = graph.dependents(graph.find("state").values())
    at, factor, matrices, activations = next(iter(graph.updates.values())), 1.0, [], []
    while (node := graph.nodes[at]).op != "state":
        onward = [arg for arg in node.args if arg in carried]
        others = [graph.nodes[arg] for arg in node.args if arg not in carried]
        if len(onward) != 1:
            return None
        if node.op == "product":
            matrices.append(trace.cell.weights[node.name])
        elif node.op in _STEEPEST:
            activations.append(at)
        elif node.op == "mul" and others[0].op == "const":
            factor *= abs(others[0].value)
        elif node.op not in ("add", "sub", "neg"):
            return None
        at = onward[0]
    if len(matrices) != 1 or len(activations) > 1 or not np.isfinite(matrices[0]).all():
        return None
    sigma, steepest, usual = factor * float(np.linalg.norm(matrices[0].astype(np.float64), 2)), 1.0, 1.0
    for at in activations:
        op, (argument,) = graph.nodes[at][:2]
        with torch.enable_grad():
            given = node_values(trace, batch)[argument].requires_grad_()
            usual = float(torch.autograd.grad(getattr(torch.nn.functional, op)(given).sum(), given)[0].mean())
        steepest = _STEEPEST[op]
    return {
        "layer": len(traces),
        "sigma_max": sigma,
        "slope": steepest,
        "mean_slope": usual,
        "rate": sigma * steepest,
    }


FADED = 0.01
_FIRST_WINDOW = 64
_MAX_CASES = 512
_HUGE = 1e4  # a gradient that has grown so much need not be followed further
_CELLS_AT_ONCE = 1 << 21  # steps times units; autograd keeps some twenty numbers for each
_ALL, _ANY_PATH = "all states", "any path"  # no state is called so


def measure_gradient(sampler: Sampler) -> dict[str, Any]:
    """Widens the window, on a few cases, until the gradient has plainly faded or exploded within it."""
    subject, window = sampler.subject, sampler.window(_FIRST_WINDOW)
    while window < sampler.farthest:
        curve = _mean(_norms(sampler, window, 16)[_ALL])
        tail = curve[-max(1, len(curve) // 4) :].max()
        if len(curve) <= window or not FADED / 2 < tail < _HUGE:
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
        "of": "state" if has_state(traces) else "input",
        "norm": curve.tolist(),
        "low": low.tolist(),
        "high": high.tolist(),
        "by_state": {name: _mean(part)[: len(curve)].tolist() for name, part in norms.items()},
        "any_path": None if any_path is None else _mean(any_path)[: len(curve)].tolist(),
        "bound": elman_bound(traces, batch),
    }
    return describe(curve, overflowed=bool(np.isinf(cases).any())) | {"gradient": details}


def describe(curve: np.ndarray, overflowed: bool = False) -> dict[str, Any]:
    """What a curve of norms says, from distance 0 on."""
    window = len(curve) - 1
    last = int(np.flatnonzero(curve >= FADED).max(initial=0))
    if not curve[1:].any() and not overflowed:
        return _summary("none", 0.0, 0, window)
    # Down to 1%. Below that a curve is ruled by a few cases, and at last by the smallest float.
    fitted = curve[: max(last, 1) + 1]
    distances = np.flatnonzero(fitted > 0)
    slope, intercept = 0.0, 0.0
    if len(distances) > 1:
        slope, intercept = np.polyfit(distances, np.log(fitted[distances]), 1)
    gamma = math.exp(slope)
    if overflowed or (gamma > 1 and _keeps_growing(curve)):
        return _summary("explodes", gamma, None, window)
    with np.errstate(divide="ignore"):
        misses = np.log(curve[: last + 2]) - intercept - slope * np.arange(len(curve[: last + 2]))
    if np.abs(misses).max() < math.log(1.5):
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
    sound = (np.isfinite(norms).sum(0) >= np.clip(len(norms) // 16, 1, 4)) & ~np.isinf(norms).any(0)
    return np.nanmean(norms[:, : np.append(sound, False).argmin()], 0)


def _norms(sampler: Sampler, window: int, most: int) -> dict[str, np.ndarray]:
    """[cases, window + 1] for each state and for all, as shares of the case's norm at distance 0.

    They are NaN before a sequence's start, and infinite where the gradient overflowed.
    """
    subject = sampler.subject
    batch = sampler.batch(window + min(window // 4, 64), most, 0.5)  # the oldest state has a past too
    units = sum(getattr(module, "hidden_size", 0) for module in subject.network.modules())
    parts = [
        _of_batch(subject, part, window, sampler.seed) for part in minibatches(batch, _CELLS_AT_ONCE // units)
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
        else:  # any loss would pull the output in some direction
            outputs = subject.outputs(batch.at_query(y))
            pulls = np.random.default_rng([seed, batch.scored[0]]).standard_normal(outputs.shape)
            total = (outputs * torch.as_tensor(pulls)).sum()
    nudges = {
        f"layer {layer} {name}" if len(traces) > 1 else name: nudge
        for layer, trace in enumerate(traces, 1)
        for name, nudge in trace.nudges.items()
    }
    steps = batch.query[:, None] - np.arange(window + 1)

    def by_distance() -> np.ndarray:
        grads = torch.autograd.grad(total, [*nudges.values()], retain_graph=True, materialize_grads=True)
        norms = np.stack([torch.linalg.vector_norm(grad, dim=-1, dtype=torch.float64) for grad in grads])
        norms = np.take_along_axis(np.where(np.isnan(norms), np.inf, norms), steps.clip(0)[None], 2)
        return np.where(steps >= 0, norms, np.nan)

    # A head that pools or attends reaches earlier steps past the state. Those paths are cut, then added again.
    earlier, bypassed = torch.as_tensor(np.arange(y.shape[1]) < batch.query[:, None])[..., None], []

    def from_now_on(grad: torch.Tensor) -> torch.Tensor:
        bypassed.append(bool((grad * earlier).nan_to_num(0).any()))
        return grad.masked_fill(earlier, 0)

    with traces[-1].y.register_hook(from_now_on):
        each = by_distance()
    norms = dict(zip(nudges, each, strict=True)) | {_ALL: np.linalg.norm(each, axis=0)}
    return norms | ({_ANY_PATH: np.linalg.norm(by_distance(), axis=0)} if any(bypassed) else {})
