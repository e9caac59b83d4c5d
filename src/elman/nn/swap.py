"""Replaces torch.nn's recurrent layers and cells inside a model with compiled ones, and back."""

from __future__ import annotations

import warnings
from collections.abc import Iterator
from types import CodeType
from typing import Any, TypeVar

import torch

from elman.nn.layers import Layers
from elman.nn.stand_in import StandIn, recast
from elman.nn.torch_cells import GRUCell, LSTMCell, RNNCell
from elman.nn.torch_layers import GRU, LSTM, RNN

M = TypeVar("M", bound=torch.nn.Module)

STAND_INS: dict[type[torch.nn.Module], type] = {
    kind.torch_class: kind for kind in (RNN, LSTM, GRU, RNNCell, LSTMCell, GRUCell)
}


def accelerate(model: M) -> M:
    """Swap torch.nn's RNN, LSTM, GRU and their Cells for elman's subclasses of them, in place, and return the model.

        model = elman.accelerate(model)

    The parameters stay the same objects, so an optimiser and a state dict go on working. If `model` is itself
    such a layer, its replacement is returned. Any layer that is left as it is gets a warning.
    """
    twins, compared = {}, set(_classes_compared(_checked(model)))
    for name, module in model.named_modules():
        if isinstance(module, StandIn) or not any(isinstance(module, kind) for kind in STAND_INS):
            continue
        if type(module) not in STAND_INS:
            _warn_left(name, module, "a subclass may compute something else")
        elif type(module).__name__ in compared:
            _warn_left(name, module, "the model seems to test its exact type. Use isinstance there")
        else:
            twins[module] = recast(module, STAND_INS[type(module)])
    return _replace(model, twins)


def decelerate(model: M) -> M:
    """Undo `accelerate`: swap elman's RNN, LSTM, GRU and Cells for torch.nn's, in place, and return the model.

        small = torch.ao.quantization.quantize_dynamic(elman.decelerate(model))

    The parameters stay the same objects. If `model` is itself such a layer, its replacement is returned. A layer
    that torch.nn has no equal of is left with a warning.
    """
    twins = {}
    for name, module in _checked(model).named_modules():
        if type(module) in STAND_INS.values():
            twins[module] = module._as_torch()
        elif isinstance(module, StandIn | Layers):
            _warn_left(name, module, "torch.nn has no such layer")
    return _replace(model, twins)


def _checked(model: M) -> M:
    if not isinstance(model, torch.nn.Module):
        raise TypeError(f"Expected a torch.nn.Module, but got {type(model).__name__}.")
    return model


def _warn_left(name: str, module: torch.nn.Module, reason: str) -> None:
    warnings.warn(
        f"{name or 'The model'} ({type(module).__name__}) is left as it is: {reason}.", stacklevel=3
    )


def _replace(model: M, twins: dict[Any, Any]) -> M:
    for parent in list(model.modules()):
        for name, child in list(parent._modules.items()):
            if child in twins:
                parent._modules[name] = twins[child]
    return twins.get(model, model)


def _classes_compared(model: torch.nn.Module) -> Iterator[str]:
    """The names used by each method that asks for an exact class, as `type(self.rnn) is nn.LSTM` does.

    A subclass would answer differently. Constructors have run already, and so do not count.
    """
    for kind in {base for module in model.modules() for base in type(module).__mro__}:
        for name, method in vars(kind).items():
            code = getattr(method, "__code__", None)
            if isinstance(code, CodeType) and name != "__init__" and {"type", "__class__"} & {*code.co_names}:
                yield from () if kind.__module__.startswith(("torch.", "elman.")) else code.co_names
