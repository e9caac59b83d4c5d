"""A cell's gates and units on the data. They are found in its graph, so a user's cell need not name them."""

from __future__ import annotations

import math
from itertools import islice
from typing import Any

import numpy as np
import torch
from torch import Tensor

from elman.analysis.probe.item import running_text
from elman.analysis.probe.sampling import Sampler
from elman.analysis.probe.tracing import CellInterpreter, States, Trace, traces_of
from elman.compiler.graph import Graph
from elman.tasks.subject import Subject, WindowBatch

CLOSED, OPEN = 0.1, 0.9  # as Karpathy, Johnson and Fei-Fei (2015) count saturation
_MAX_HALF_LIFE = 1e6  # steps; float32 cannot tell a longer one from it
_MAX_HALF_LIVES = 4096  # listed for one state
_MAX_STATE_FLOATS = 1 << 23  # sampled steps times the state's size
_MIXING = ("matmul", "sum", "slice", "concat", "transpose")  # which carry one unit's value into another
_MAP_STEPS, _MAP_UNITS, _TEXT_STEPS = 96, 32, 288
_MAPS, _SLOW_UNITS, _SERIES = 4, 4, 4  # how many gates, units over the text, and columns are shown


def measure_gates(sampler: Sampler) -> dict[str, Any]:
    """The half-lives of each state that a step carries over directly, and the saturation of each gate."""
    batch = sampler.batch(sampler.window(255), 32, 0.04)
    forget, saturation = [], []
    for layer, trace in enumerate(traces_of(sampler.subject, batch), 1):
        if trace.cell is None:
            continue
        mask = _thinned(sampler, batch.mask, _MAX_STATE_FLOATS // sum(trace.state_sizes.values()))
        x, states = trace.x[torch.as_tensor(mask)], trace.states_before(mask)
        for state, share in _retention(trace.cell, x, states).items():
            forget.append({"layer": layer, "state": state, **_half_lives(share.abs())})
        for name, gate in _gates(trace.cell, x, states).items():
            saturation.append({"layer": layer, "gate": name, "mean": float(gate.mean()), **_saturation(gate)})
    return {"forget": forget, "saturation": saturation}


def measure_units(sampler: Sampler, index: int) -> dict[str, Any]:
    """The last layer over a stretch of the data around this step. Each map has the same units, slowest first."""
    subject = sampler.subject
    batch = _around(subject, index)
    steps = np.arange(batch.query[0] + 1)[-_TEXT_STEPS:]
    traces = traces_of(subject, batch)
    cell = traces[-1].cell
    name = next(iter(cell.state_sizes)) if cell and cell.is_classic else "output"
    output = traces[-1].y[0, steps, : cell.output_size if cell else None].nan_to_num(0, 0, 0).double()
    speeds = output.diff(dim=0).square().mean(0).nan_to_num(0) / output.var(0, correction=0)
    order = speeds.nan_to_num(math.inf).argsort(stable=True)  # a constant unit shows nothing
    units = order[_evenly(len(order), _MAP_UNITS)]
    mapped = steps[:_MAP_STEPS]
    maps = [{"name": name, "gate": False, "values": _by_unit(output[:_MAP_STEPS, units])}]
    for name, gate in islice(_gates_at(traces[-1], mapped).items(), _MAPS):
        own = units if gate.shape[1] == len(order) else slice(_MAP_UNITS)  # a gate may have another size
        maps.append({"name": name, "gate": True, "values": _by_unit(gate[:, own])})
    values, slowest = subject.steps.values[batch.indices[0, mapped]], order[:_SLOW_UNITS]
    columns = islice(subject.columns.items(), _SERIES)
    return {
        "layer": len(traces),
        "at": int(batch.indices[0, steps[0]]) + 1,
        "text": subject.tokens and running_text(subject, batch.indices[0, steps]),
        "series": {name: values[:, features].mean(1).tolist() for name, features in columns},
        "units": units.tolist(),
        "maps": maps,
        "slowest": dict(zip(map(str, slowest.tolist()), _by_unit(output[:, slowest]), strict=True)),
    }


def _thinned(sampler: Sampler, mask: np.ndarray, count: int) -> np.ndarray:
    """The mask with at most `count` of its steps left, and never under 16."""
    kept = sampler.random().permutation(np.flatnonzero(mask))[: max(16, count)]
    return np.isin(np.arange(mask.size), kept).reshape(mask.shape)


def _evenly(length: int, count: int) -> Tensor:
    return torch.linspace(0, length - 1, min(length, count)).round().long()


def _around(subject: Subject, index: int) -> WindowBatch:
    """One window, whose last `_TEXT_STEPS` begin a little before the index if its sequence is long enough."""
    indices = np.array([index])
    before = min(int(subject.steps_before(indices)[0]), 16)
    return subject.batch(indices + min(int(subject.steps_after(indices)[0]), _TEXT_STEPS - before - 1), 512)


def _by_unit(values: Tensor) -> list[list[float]]:
    return values.T.double().round(decimals=3).tolist()


def _half_lives(retention: Tensor) -> dict[str, Any]:
    rates = -retention.clamp(min=1e-6).log().nanmean(0).double().nan_to_num(math.inf)
    lives = (math.log(2) / rates.clamp(min=math.log(2) / _MAX_HALF_LIFE)).sort().values
    return {
        "median": float(lives.quantile(0.5)),
        "longest": float(lives[-1]),
        **_saturation(retention),
        "half_lives": lives[_evenly(len(lives), _MAX_HALF_LIVES)].tolist(),
    }


def _retention(cell: CellInterpreter, x: Tensor, states: States) -> States:
    """The share [N, size] of each unit's old value that is in its new one: an LSTM's f, a GRU's z.

    It is the derivative along the element-wise paths. A state without such a path is left out.
    """
    graph = cell.graph
    mixing = [at for at, node in enumerate(graph.nodes) if node.op in _MIXING and at in graph.varying]
    with torch.enable_grad():
        states = {name: state.detach().requires_grad_() for name, state in states.items()}
        updates = cell.values(list(graph.updates.values()), x, states, detached=mixing)
        slopes = {
            name: torch.autograd.grad(new.sum(), states[name], retain_graph=True, allow_unused=True)[0]
            for name, new in zip(graph.updates, updates, strict=True)
            if new.requires_grad
        }
    return {name: slope for name, slope in slopes.items() if slope is not None and slope.any()}


def _gates_at(trace: Trace, steps: np.ndarray) -> dict[str, Tensor]:
    """The gates at these steps of a batch of one."""
    if trace.cell is None:
        return {}
    mask = np.isin(np.arange(trace.x.shape[1]), steps)[None]
    return _gates(trace.cell, trace.x[torch.as_tensor(mask)], trace.states_before(mask))


def _gates(cell: CellInterpreter, x: Tensor, states: States) -> dict[str, Tensor]:
    """Every sigmoid [N, size] that is neither a state nor part of a SiLU."""
    graph = cell.graph
    multiplied = {frozenset(node.args) for node in graph.nodes if node.op == "mul"}
    found = [
        at
        for at, node in enumerate(graph.nodes)
        if node.op == "sigmoid" and at not in graph.updates.values() and {at, *node.args} not in multiplied
    ]
    return dict(zip((_name(graph, at) for at in found), cell.values(found, x, states), strict=True))


def _name(graph: Graph, at: int) -> str:
    """What the cell calls a value, or else the last weight that it depends on."""
    for name, position in graph.named.items():
        if position == at:
            return name
    for source in sorted(graph.sources([at]), reverse=True):
        if (node := graph.nodes[source]).op == "weight":
            return node.name.rpartition("_")[0] or node.name
    return f"sigmoid {at}"


def _saturation(gate: Tensor) -> dict[str, float]:
    return {"shut": float((gate < CLOSED).float().mean()), "open": float((gate > OPEN).float().mean())}
