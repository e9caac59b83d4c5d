"""torch's private functions, which any release may change, and so are tried when this is imported.

If one is missing or behaves otherwise, `FAULT` says so and every layer runs in torch's public operations. Those that
the reference path calls too are named here, with stand-ins. Other modules call the rest directly.
"""

from __future__ import annotations

import logging
from collections.abc import Callable
from contextlib import nullcontext
from importlib import import_module
from typing import Any

import torch
from torch.autograd import forward_ad

# Only the fast paths call these. A test holds that the source uses no others.
_FAST_ONLY = (
    "torch._C._AutoDispatchBelowAutograd",
    "torch._C.DisableTorchFunction",
    "torch._C._dynamo.guards.TensorGuards",
    "torch._C._functorch.is_legacy_batchedtensor",
    "torch._C._is_any_autocast_enabled",
    "torch._C._is_torch_function_mode_enabled",
    "torch._C._is_tracing",
    "torch.Tensor._is_view",
    "torch._foreach_add_",
    "torch._foreach_copy_",
    "torch._foreach_div_",
    "torch._foreach_norm",
    "torch._fused_adamw_",
    "torch.autograd.forward_ad._current_level",
    "torch.library.Library._register_fake",
)
_missing: list[str] = []


def _find(path: str, stand_in: Any = None) -> Any:
    found: Any = torch
    try:
        for name in path.split(".")[1:]:
            found = (
                getattr(found, name) if hasattr(found, name) else import_module(f"{found.__name__}.{name}")
            )
    except (AttributeError, ImportError):
        _missing.append(path)
        return stand_in
    return found


def _gives(value: Any) -> Callable[..., Any]:
    return lambda *_, **__: value


transforms_active = _find("torch._C._are_functorch_transforms_active")
is_wrapped = _find("torch._C._functorch.is_functorch_wrapped_tensor")
dispatch_modes = _find("torch._C._len_torch_dispatch_stack")
saved_tensor_hooks = _find("torch._C._autograd._top_saved_tensors_default_hooks")
graph_task = _find("torch._C._current_graph_task_id")
onednn_enabled = _find("torch._C._get_mkldnn_enabled")
assert_async = _find("torch._assert_async")
reparametrize = _find("torch.nn.utils.stateless._reparametrize_module", _gives(nullcontext()))
without_modes = _find("torch.utils._python_dispatch._disable_current_modes", nullcontext)
TorchDispatchMode = _find("torch.utils._python_dispatch.TorchDispatchMode", object)
tree_leaves = _find("torch.utils._pytree.tree_leaves")
tree_map_only = _find("torch.utils._pytree.tree_map_only")
decomposition_table = _find("torch._decomp.decomposition_table", {})


def _sees_transforms() -> bool:
    seen = []

    def look(x: torch.Tensor) -> torch.Tensor:
        seen.append(transforms_active() and is_wrapped(x))
        return x

    torch.vmap(look)(torch.empty(1, device="cpu"))
    return all(seen)


def _sees_forward_mode() -> bool:
    with nullcontext() if forward_ad._current_level >= 0 else forward_ad.dual_level():
        return forward_ad._current_level >= 0


def _sees_modes() -> bool:
    with TorchDispatchMode(), torch.overrides.BaseTorchFunctionMode(), torch.autocast("cpu"):
        return (
            dispatch_modes()
            and torch._C._is_torch_function_mode_enabled()
            and torch._C._is_any_autocast_enabled()
        )


def _sees_checkpointing() -> bool:
    with torch.autograd.graph.saved_tensors_hooks(id, id):  # type: ignore[arg-type]
        return saved_tensor_hooks(False) is not None and graph_task() >= -1


def _guards_tensors() -> bool:
    x: Any = torch.empty(2, 2, dtype=torch.float32, device="cpu")
    guard = torch._C._dynamo.guards.TensorGuards(*[x], dynamic_dims_sizes=None, dynamic_dims_strides=None)
    return not any(map(guard.check, (x[:1], x.t(), torch.empty_like(x, dtype=torch.int32))))


def _fault() -> str | None:
    """The trials ask whether a function sees what native code would silently miss. A false alarm costs only time."""
    for path in _FAST_ONLY:
        _find(path)
    if _missing:
        return f"torch {torch.__version__} lacks {_missing[0]}"
    for trial in (_sees_transforms, _sees_forward_mode, _sees_modes, _sees_checkpointing, _guards_tensors):
        try:
            passed = trial()
        except Exception:
            passed = False
        if not passed:
            return (
                f"torch {torch.__version__} has changed a private function that elman uses ({trial.__name__})"
            )
    return None


if FAULT := _fault():
    logging.getLogger("elman").warning(
        f"Layers will run as slow loops of torch operations, because {FAULT}. Upgrade elman, or use an earlier torch."
    )
    transforms_active, dispatch_modes, graph_task = _gives(True), _gives(0), _gives(-1)
    is_wrapped = saved_tensor_hooks = onednn_enabled = assert_async = _gives(None)
