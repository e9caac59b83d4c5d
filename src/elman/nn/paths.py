"""Decides which back end runs a call, and says why."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from weakref import WeakKeyDictionary

import torch
from torch import Tensor
from torch.autograd import forward_ad

from elman.errors import BackendError, ElmanError
from elman.nn import internals
from elman.nn.gpu.launch import why_no_triton
from elman.nn.step import Step

BACKENDS = ("auto", "compiled", "reference")
_backend: ContextVar[str] = ContextVar("backend", default="auto")
# The back end of each step's last forward pass.
_checkpointed: WeakKeyDictionary[Step, str] = WeakKeyDictionary()


@contextmanager
def backend(name: str) -> Iterator[None]:
    """Choose how layers run in this thread.

        with elman.backend("reference"):
            y, state = layer(x)

    "reference" is a loop of torch operations. "compiled" is native code (on a GPU, Triton or cuDNN), and raises a
    BackendError where that cannot run. "auto", the default, is compiled wherever it can be; elsewhere it is a
    scan in torch operations if the cell allows one, and else the reference.
    """
    if name not in BACKENDS:
        raise ElmanError(f"Expected a back end among {', '.join(BACKENDS)}, but got {name!r}.")
    token = _backend.set(name)
    try:
        yield
    finally:
        _backend.reset(token)


def as_first_computed(step: Step) -> AbstractContextManager[None]:
    """Gradient checkpointing computes a step again during backward, and needs it to save the same tensors."""
    if internals.graph_task() < 0 or step not in _checkpointed:
        _checkpointed[step] = _backend.get()
    return backend(_checkpointed[step])


def why_not_compiled(tensors: Sequence[Tensor]) -> str | None:
    """What sends a call on these tensors to the reference loop, if anything."""
    if reason := why_only_torch(tensors):
        return reason
    x = tensors[0]
    if not x.is_cpu:
        if not x.is_cuda:
            return f"the tensors are on {x.device}, and the kernels are for the CPU and CUDA"
        if x.dtype not in (torch.float32, torch.bfloat16, torch.float16):
            return f"the tensors are {x.dtype}, and the GPU kernels are for float32, bfloat16 and float16"
        return why_no_triton(x.device)
    if x.dtype != torch.float32:
        return f"the tensors are {x.dtype}, and the kernels are for torch.float32"
    return None


def runs_natively(tensors: Sequence[Tensor]) -> bool:
    """Whether the CPU's kernels can take these tensors directly, with no tracer or hook to miss them."""
    if torch.compiler.is_compiling() or torch.jit.is_tracing() or torch._C._len_torch_dispatch_stack():
        return False
    plain = all(
        type(one) in (Tensor, torch.nn.Parameter) and one.is_cpu and one.dtype == torch.float32
        for one in tensors
    )
    return (
        plain
        and not why_only_torch(tensors)
        and torch._C._autograd._top_saved_tensors_default_hooks(False) is None
    )


def why_only_torch(tensors: Sequence[Tensor]) -> str | None:
    """What rules out native code on any device."""
    if _backend.get() == "reference":
        return 'elman.backend("reference") is in force'
    return internals.FAULT or transform_in_use(tensors)


def current_backend() -> str:
    return _backend.get()


def wants_reference() -> bool:
    return _backend.get() == "reference"


def transform_in_use(tensors: Sequence[Tensor]) -> str | None:
    """Native code reads plain memory, and would silently drop what these transforms attach to a tensor."""
    if internals.transforms_active():
        return "a torch.func transform is in force"
    if forward_ad._current_level >= 0:
        return "forward-mode differentiation is in force"
    if any(map(torch._C._functorch.is_legacy_batchedtensor, tensors)):
        return "the gradients are batched"
    return None


def fall_back(reason: str) -> None:
    """Called before the reference loop stands in."""
    if _backend.get() == "compiled":
        raise BackendError(f'The compiled back end cannot run this: {reason}. Use elman.backend("auto").')
