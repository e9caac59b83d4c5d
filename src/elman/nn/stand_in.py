"""What a subclass of one of torch.nn's recurrent modules needs, so that torch's tools treat it as the original."""

from __future__ import annotations

import copy
import importlib.util
import sys
import warnings
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any, ClassVar

import torch

_DYNAMO_BUILDER = "torch._dynamo.variables.builder"


class StandIn(torch.nn.Module):
    """A compiled subclass of `torch_class`."""

    torch_class: ClassVar[Any]

    def __prepare_scriptable__(self) -> torch.nn.Module:
        """torch.jit.script compiles what this returns."""
        return self._as_torch()

    def __setattr__(self, name: str, value: Any) -> None:
        # Quantisation sets this on every module, and then converts only those of exactly torch's classes.
        if name == "qconfig":
            warnings.warn(
                f"torch's quantisation leaves elman.nn.{self.torch_class.__name__} in floating point. "
                "To quantise it, call elman.decelerate(model) first.",
                stacklevel=2,
            )
        super().__setattr__(name, value)

    def _as_torch(self) -> torch.nn.Module:
        """torch's own module, with the same parameters. Raises an ElmanError if that would compute something else."""
        return recast(self, self.torch_class)


def recast(module: Any, kind: Any) -> Any:
    """A module of another class, with this one's settings, parameters and hooks."""
    twin, state = kind.__new__(kind), module.__getstate__()
    for name in state.keys() & {"_parameters", "_flat_weights"}:
        state[name] = copy.copy(state[name])
    # Each load hook holds a weak reference to its module. The memo keeps the hook, and points that at the twin.
    hooks = module._load_state_dict_pre_hooks
    memo = {id(module): twin} | {id(wrapped.hook): wrapped.hook for wrapped in hooks.values()}
    twin.__setstate__(state | {"_load_state_dict_pre_hooks": copy.deepcopy(hooks, memo)})
    return twin


def is_exporting_onnx() -> bool:
    onnx = sys.modules.get("torch.onnx")  # slow to import, and loaded already if an export is under way
    return onnx is not None and onnx.is_in_onnx_export()


def _admit_to_dynamo(builder: ModuleType) -> None:
    """torch.compile breaks its graph at any subclass of torch.nn.RNN, LSTM or GRU, unless `allow_rnn` is set.

    That flag would also make it unroll torch's own layers, so it is set only while one of ours is looked at.
    """
    wrap = getattr(builder.VariableBuilder, "wrap_module", None)

    def wrap_module(self: Any, value: torch.nn.Module) -> Any:
        with builder.config.patch(allow_rnn=builder.config.allow_rnn or isinstance(value, StandIn)):
            return wrap(self, value)  # type: ignore[misc]

    if wrap is not None:
        builder.VariableBuilder.wrap_module = wrap_module


class _WhenDynamoIsImported:
    """Dynamo takes seconds to import, so this waits until the program does that."""

    def find_spec(self, name: str, *_: Any, **__: Any) -> ModuleSpec | None:
        if name != _DYNAMO_BUILDER:
            return None
        sys.meta_path.remove(self)
        spec: Any = importlib.util.find_spec(name)
        execute = spec.loader.exec_module

        def exec_module(module: ModuleType) -> None:
            execute(module)
            if module.__name__ == name:
                _admit_to_dynamo(module)

        spec.loader.exec_module = exec_module
        return spec


if _DYNAMO_BUILDER in sys.modules:
    _admit_to_dynamo(sys.modules[_DYNAMO_BUILDER])
else:
    sys.meta_path.insert(0, _WhenDynamoIsImported())
