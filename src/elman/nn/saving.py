"""Copies a layer's weights into the torch-free form that is saved, streamed and exported."""

from __future__ import annotations

import torch

from elman.bundle.stack import Direction, RecurrentLayer
from elman.errors import ElmanError
from elman.graph.rewrite import with_zoneout
from elman.graph.trace import Cell
from elman.nn.layers import Layers
from elman.nn.recurrent import Recurrent
from elman.nn.swap import twin_of


def to_layers(module: torch.nn.Module) -> tuple[RecurrentLayer, ...]:
    """What the module computes in evaluation mode, in float32."""
    if type(module) in (torch.nn.RNN, torch.nn.LSTM, torch.nn.GRU):
        module = twin_of(module)
    if not isinstance(module, Layers):
        raise ElmanError(
            f"Expected a recurrent layer of elman.nn or torch.nn, but got {type(module).__name__}."
        )

    if type(module).forward not in (Layers.forward, Recurrent.forward):
        raise ElmanError(f"{type(module).__name__} has a forward of its own, which a model file cannot hold.")
    if stale := [name for name, value in vars(module).items() if isinstance(value, torch.Tensor)]:
        raise ElmanError(
            f"{stale[0]} is set by a hook at each call, and may be out of date. Make it a parameter before saving, "
            "as torch.nn.utils.remove_weight_norm and prune.remove do."
        )

    def direction(layer: int, reverse: bool) -> Direction:
        cell, graph = module.cell, module.graph(layer)
        if module.zoneout:
            cell = Cell(cell.name, with_zoneout(graph, module.zoneout))
        weights = {
            name: weight.detach().to("cpu", torch.float32, copy=True).contiguous().numpy()
            for name, weight in module.cell_weights(layer, reverse).items()
        }
        return Direction(cell, graph.widths("input")["x"], module.hidden_size, weights, reverse)

    sides = (False, True)[: module.directions]
    return tuple(
        RecurrentLayer(tuple(direction(layer, side) for side in sides)) for layer in range(module.num_layers)
    )
