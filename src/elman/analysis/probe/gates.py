"""A cell's gates and units at work. They are found in its graph, so a user's cell need name none of them."""

from __future__ import annotations

import math
from itertools import islice
from typing import Any

import numpy as np
import torch
from torch import Tensor

from elman.analysis.probe.item import running_text
from elman.analysis.probe.sampling import Sampler
from elman.analysis.probe.tracing import Trace, node_values, states_before, traces_of
from elman.compiler.graph import Graph
from elman.nn.reference import torch_table
from elman.tasks.subject import Subject, WindowBatch

SHUT, OPEN = 0.1, 0.9  # as Karpathy, Johnson and Fei-Fei (2015) count saturation
_FOR_EVER = 1e6  # steps; float32 tells no longer half-life from it
_MAP_STEPS, _MAP_UNITS, _TEXT_STEPS = 96, 32, 288
_MAPS, _SLOW_UNITS, _SERIES = 4, 4, 4  # how many gates, units over the text, and columns are shown


def measure_gates(sampler: Sampler) -> dict[str, Any]:
    """The half-lives of each state that a step carries over directly, and the saturation of each gate."""
    batch = sampler.batch(sampler.window(255), 32, 0.04)
    forget, saturation = [], []
    for layer, trace in enumerate(traces_of(sampler.subject, batch), 1):
        for state, kept in _kept(trace, batch).items():
            forget.append({"layer": layer, "state": state, **_half_lives(kept.abs())})
        for name, gate in _gates(trace, batch).items():
            saturation.append({"layer": layer, "gate": name, "mean": float(gate.mean()), **_saturation(gate)})
    return {"forget": forget, "saturation": saturation}


def measure_units(sampler: Sampler, place: int) -> dict[str, Any]:
    """The last layer over a stretch of the data around this place. Each map has the same units, slowest first."""
    subject = sampler.subject
    batch = _around(subject, place)
    steps = np.arange(batch.query[0] + 1)[-_TEXT_STEPS:]
    traces = traces_of(subject, batch)
    name, output = next(iter(traces[-1].held.items()))
    output = output[0].nan_to_num(0, 0, 0).double()[steps]
    moves = output.diff(dim=0).square().mean(0).nan_to_num(0) / output.var(0, correction=0)
    order = moves.nan_to_num(math.inf).argsort(stable=True)  # a unit that never moves shows nothing
    units = order[torch.linspace(0, len(order) - 1, min(len(order), _MAP_UNITS)).round().long()]
    mapped = steps[:_MAP_STEPS]
    maps = [{"name": name, "gate": False, "values": _by_unit(output[:_MAP_STEPS, units])}]
    for name, gate in islice(_gates(traces[-1], batch).items(), _MAPS):
        own = units if gate.shape[1] == len(order) else slice(_MAP_UNITS)  # a gate may have another width
        maps.append({"name": name, "gate": True, "values": _by_unit(gate[mapped][:, own])})
    values, slowest = subject.steps.values[batch.indices[0, mapped]], order[:_SLOW_UNITS]
    columns = islice(subject.columns.items(), _SERIES)
    return {
        "layer": len(traces),
        "at": int(batch.indices[0, steps[0]]) + 1,
        "text": subject.tokens and running_text(subject, batch.indices[0, steps]),
        "series": {name: values[:, group].mean(1).tolist() for name, group in columns},
        "units": units.tolist(),
        "maps": maps,
        "slowest": dict(zip(map(str, slowest.tolist()), _by_unit(output[:, slowest]), strict=True)),
    }


def _around(subject: Subject, place: int) -> WindowBatch:
    """One row, whose last `_TEXT_STEPS` begin a little before the place if its sequence is long enough."""
    indices = np.array([place])
    before = min(int(subject.steps_before(indices)[0]), 16)
    return subject.batch(indices + min(int(subject.steps_after(indices)[0]), _TEXT_STEPS - before - 1), 512)


def _by_unit(values: Tensor) -> list[list[float]]:
    return values.T.double().round(decimals=3).tolist()


def _half_lives(kept: Tensor) -> dict[str, Any]:
    lost = -kept.clamp(min=1e-6).log().nanmean(0).double().nan_to_num(math.inf)
    lives = (math.log(2) / lost.clamp(min=math.log(2) / _FOR_EVER)).sort().values
    return {
        "median": float(lives.quantile(0.5)),
        "longest": float(lives[-1]),
        **_saturation(kept),
        "half_lives": lives.tolist(),
    }


def _kept(trace: Trace, batch: WindowBatch) -> dict[str, Tensor]:
    """The share of each unit's old value that is in its new one, [steps, width]: an LSTM's f, a GRU's z.

    It is the derivative along the paths that pass through no matrix. A state without such a path is left out.
    """
    if trace.cell is None:
        return {}
    table = dict(torch_table(trace.x))
    for op in ("product", "mean"):
        table[op] = lambda *values, plain=table[op]: plain(*values).detach()
    with torch.enable_grad():
        states = {name: state.requires_grad_() for name, state in states_before(trace, batch).items()}
        values = node_values(trace, batch, states, table)
        slopes = {
            name: torch.autograd.grad(values[at].sum(), states[name], retain_graph=True, allow_unused=True)[0]
            for name, at in trace.cell.graph.updates.items()
            if values[at].requires_grad
        }
    return {name: slope for name, slope in slopes.items() if slope is not None and slope.any()}


def _gates(trace: Trace, batch: WindowBatch) -> dict[str, Tensor]:
    """Every sigmoid that is not itself a state, [steps, width]."""
    if trace.cell is None:
        return {}
    graph, values = trace.cell.graph, node_values(trace, batch)
    found = [
        at for at, node in enumerate(graph.nodes) if node.op == "sigmoid" and at not in graph.updates.values()
    ]
    return {_name(graph, at): values[at].expand(int(batch.lengths.sum()), -1) for at in found}


def _name(graph: Graph, at: int) -> str:
    """What the cell calls a value, or else the weight that it was last made with."""
    for name, place in graph.named.items():
        if place == at:
            return name
    for source in sorted(graph.sources([at]), reverse=True):
        if (node := graph.nodes[source]).op in ("product", "vector"):
            return node.name.rpartition("_")[0] or node.name
    return f"sigmoid {at}"


def _saturation(gate: Tensor) -> dict[str, float]:
    return {"shut": float((gate < SHUT).float().mean()), "open": float((gate > OPEN).float().mean())}
