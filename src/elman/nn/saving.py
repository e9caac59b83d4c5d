"""Copies torch modules into the torch-free form that is saved, streamed and exported."""

from __future__ import annotations

import copy
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import nn
from torch.nn.utils.parametrize import is_parametrized, type_before_parametrizations

from elman.compiler.rewrite import with_zoneout
from elman.compiler.trace import Cell
from elman.errors import ElmanError
from elman.nn.layers import Layers
from elman.nn.recurrent import Recurrent
from elman.nn.scan import Scan
from elman.nn.scan_graph import to_direction
from elman.nn.stand_in import recast
from elman.nn.swap import STAND_INS
from elman.nn.torch_layers import TorchLayer
from elman.runtime.stack import Array, Direction, Layer, LinearLayer, RecurrentLayer, Stack


def to_layers(module: torch.nn.Module) -> tuple[RecurrentLayer, ...]:
    """What the module computes in evaluation mode, in float32."""
    module = _with_present_weights(module)
    if type(module) in (nn.RNN, nn.LSTM, nn.GRU):
        module = recast(module, STAND_INS[type(module)])
    if not isinstance(module, Layers):
        raise ElmanError(
            f"Expected a recurrent layer of elman.nn or torch.nn, but got {type(module).__name__}."
        )

    if type(module).forward not in (Layers.forward, Recurrent.forward, TorchLayer.forward):
        raise _own_forward(module)
    if stale := [name for name, value in vars(module).items() if isinstance(value, torch.Tensor)]:
        raise ElmanError(
            f"{stale[0]} is set by a hook at each call, and may be out of date. Make it a parameter before saving, "
            "as torch.nn.utils.remove_weight_norm and prune.remove do."
        )

    def direction(layer: int, reverse: bool) -> Direction:
        cell, graph = module.cell, module.graph(layer)
        if module.zoneout:
            cell = Cell.of(cell.name, with_zoneout(graph, module.zoneout))
        weights = {
            name: weight.detach().to("cpu", torch.float32, copy=True).contiguous().numpy()
            for name, weight in module.cell_weights(layer, reverse).items()
        }
        return Direction(cell, graph.widths("input")["x"], module.hidden_size, weights, reverse)

    reverses = (False, True)[: module.directions]
    return tuple(
        RecurrentLayer(tuple(direction(layer, reverse) for reverse in reverses))
        for layer in range(module.num_layers)
    )


_ACTIVATIONS = {nn.Sigmoid: "sigmoid", nn.Tanh: "tanh", nn.ReLU: "relu", nn.Softmax: "softmax"}


def to_stack(chain: Any) -> Stack:
    """What a module, or a list of them applied in order, computes at every step in evaluation mode."""
    modules = [module for module in _flattened(chain) if type(module) not in (nn.Dropout, nn.Identity)]
    modules = [*map(_with_present_weights, modules)]
    for module in modules:
        if type(module) in (nn.Softmax, nn.LogSoftmax) and module.dim not in (-1, 2):
            raise ElmanError(f"Expected a softmax over a step's outputs, with dim=-1, but got {module}.")
    embedding = _embedding(modules.pop(0)) if modules and type(modules[0]) is nn.Embedding else None
    log_softmax = bool(modules) and type(modules[-1]) is nn.LogSoftmax
    layers: list[Layer] = []
    for module in modules[:-1] if log_softmax else modules:
        if isinstance(module, Layers | nn.RNNBase):
            layers += to_layers(module)
        elif isinstance(module, Scan):
            if type(module).forward is not Scan.forward:
                raise _own_forward(module)
            given = layers[-1].output_size if layers else None if embedding is None else embedding.shape[1]
            layers.append(RecurrentLayer((to_direction(module, given),)))
        elif type(module) is nn.Linear:
            bias = (
                np.zeros(module.out_features, np.float32) if module.bias is None else _array(module, "bias")
            )
            layers.append(LinearLayer(_array(module, "weight"), bias))
        elif type(module) in _ACTIVATIONS and layers:
            _activate(layers, _ACTIVATIONS[type(module)])
        else:
            raise ElmanError(
                f"Expected a recurrent layer of elman.nn or torch.nn, but got {type(module).__name__}. For a whole "
                "network, list its parts in order, as in elman.save([net.rnn, net.head], path): an Embedding first, "
                "then recurrent and Linear layers, each perhaps with a Sigmoid, Tanh, ReLU or Softmax, and a "
                "LogSoftmax last."
            )
    return Stack(tuple(layers), embedding, log_softmax=log_softmax)


def _with_present_weights(module: Any) -> Any:
    """A parametrised module as a plain one, whose weights are what the parametrisations give in evaluation mode."""
    if not is_parametrized(module):
        return module
    # Spectral norm changes its buffers whenever it runs in training mode.
    computed = copy.deepcopy(module.parametrizations).eval()
    kind: Any = type_before_parametrizations(module)
    plain = kind.__new__(kind)
    vars(plain).update(vars(module), _parameters=dict(module._parameters), _modules=dict(module._modules))
    del plain._modules["parametrizations"]
    with torch.no_grad():
        plain._parameters.update({name: nn.Parameter(compute()) for name, compute in computed.items()})
    if isinstance(plain, nn.RNNBase):
        plain._init_flat_weights()
    return plain


def _own_forward(module: nn.Module) -> ElmanError:
    return ElmanError(f"{type(module).__name__} has a forward of its own, which a model file cannot hold.")


def _flattened(chain: Any) -> Iterator[Any]:
    if type(chain) in (list, tuple, nn.Sequential, nn.ModuleList):
        for part in chain:
            yield from _flattened(part)
    else:
        yield chain


def _embedding(module: nn.Embedding) -> Array:
    if module.max_norm is not None:
        raise ElmanError("An Embedding with max_norm changes as it is read, which a model file cannot hold.")
    return _array(module, "weight")


def _activate(layers: list[Layer], activation: str) -> None:
    """Only a linear layer has an activation, so any other is followed by one that changes nothing."""
    last = layers[-1]
    if isinstance(last, LinearLayer) and not last.activation:
        layers[-1] = replace(last, activation=activation)
    else:
        layers.append(LinearLayer.identity(last.output_size, activation))


def _array(module: nn.Module, name: str) -> Array:
    tensor = getattr(module, name)
    if not isinstance(tensor, nn.Parameter):
        raise ElmanError(
            f"The {name} of {module} is set by a hook at each call, and may be out of date. Make it a parameter "
            "before saving, as torch.nn.utils.remove_weight_norm and prune.remove do."
        )
    return tensor.detach().to("cpu", torch.float32, copy=True).numpy()
