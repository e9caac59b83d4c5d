"""Replaces torch.nn's recurrent layers inside a model with compiled ones."""

from __future__ import annotations

import copy
import warnings
from collections.abc import Callable
from typing import Any, TypeVar

import torch

from elman.nn.layers import Layers
from elman.nn.torch_layers import GRU, LSTM, RNN

M = TypeVar("M", bound=torch.nn.Module)

_TWINS: dict[type, Callable[..., Layers]] = {torch.nn.RNN: RNN, torch.nn.LSTM: LSTM, torch.nn.GRU: GRU}
_SETTINGS = (
    "input_size",
    "hidden_size",
    "num_layers",
    "bias",
    "batch_first",
    "dropout",
    "bidirectional",
    "proj_size",
)


def accelerate(model: M) -> M:
    """Swap every torch.nn.RNN, LSTM and GRU in the model for elman's, in place, and return the model.

        model = elman.accelerate(model)

    The parameters stay the same objects, so an optimiser and a state dict go on working. If the model is itself
    such a layer, its replacement is returned.
    """
    if not isinstance(model, torch.nn.Module):
        raise TypeError(f"Expected a torch.nn.Module, but got {type(model).__name__}.")
    twins: dict[torch.nn.Module, Any] = {}
    for name, module in model.named_modules():
        if type(module) in _TWINS:
            twins[module] = twin_of(module)
        elif isinstance(module, tuple(_TWINS)):
            label = f"{name or 'The model'} ({type(module).__name__})"
            warnings.warn(f"{label} is left as it is: a subclass may compute something else.", stacklevel=2)
    if any(isinstance(module, torch.nn.RNNCellBase) for module in model.modules()):
        warnings.warn(
            "RNNCell, LSTMCell and GRUCell are left as they are, since the loop over time is your own. "
            "To compile that loop, write its step as an @elman.cell.",
            stacklevel=2,
        )
    for parent in list(model.modules()):
        for name, child in parent._modules.items():
            if child in twins:
                parent._modules[name] = twins[child]
    return twins.get(model, model)


def twin_of(module: Any) -> Layers:
    """Elman's layer with the settings, parameters and hooks of one of torch.nn's."""
    settings = {name: getattr(module, name) for name in _SETTINGS}
    if isinstance(module, torch.nn.RNN):
        settings["nonlinearity"] = module.nonlinearity
    with warnings.catch_warnings(action="ignore"):  # torch gave them when the layer was made
        twin = _TWINS[type(module)](**settings, device="meta")
    for name, value in vars(module).items():
        if not name.startswith(("_flat_weight", "_all_weights")):
            vars(twin)[name] = copy.copy(value) if name == "_parameters" else value
    twin._load_state_dict_pre_hooks = copy.deepcopy(
        module._load_state_dict_pre_hooks, _rebinding(module, twin)
    )
    return twin


def _rebinding(module: Any, twin: Layers) -> dict[int, Any]:
    """A memo for deepcopy that keeps each load hook, and points its weak reference to the module at the twin."""
    hooks = (wrapped.hook for wrapped in module._load_state_dict_pre_hooks.values())
    return {id(module): twin} | {id(hook): hook for hook in hooks}
