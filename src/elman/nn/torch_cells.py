"""RNNCell, LSTMCell and GRUCell: torch.nn's, with a compiled step for calls that need no gradient."""

from __future__ import annotations

import ctypes
import struct
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import torch
from torch import Tensor
from torch.autograd import forward_ad

from elman.compiler.kernel import load_library
from elman.compiler.llvm.jit import host
from elman.compiler.llvm.single_step import ENTRY, GATES, emit_single_step
from elman.compiler.threads import Governor
from elman.nn import internals, pool
from elman.nn.paths import wants_reference
from elman.nn.stand_in import StandIn

_THREAD_WORK = 60_000  # multiply-adds that are worth waking a thread for
_ROWS_PER_GATE, _MOST_WORK = 16, 4_000_000  # past both of these, torch's matmuls are as fast
# And so they are for a few rows, on weights that outgrow the caches.
_FEW_ROWS, _CACHED_WEIGHTS = 8, 1_500_000


class _Cell(StandIn, torch.nn.RNNCellBase):
    def _compiled_step(self, mode: str, x: Tensor, states: Any) -> list[Tensor] | None:
        # Dynamo stops at the first test. A weight that a hook or a parametrisation computes is not in `_parameters`.
        if torch.compiler.is_compiling():
            return None
        own = self._parameters.get
        weights = [own("weight_ih"), own("weight_hh"), own("bias_ih"), own("bias_hh")]
        bias = self.bias or weights[2] is not None or weights[3] is not None
        return single_step(mode, self.input_size, self.hidden_size, bias).run(x, states, weights)


class RNNCell(_Cell, torch.nn.RNNCell):
    """torch.nn.RNNCell, with its arguments, parameters and results. Without gradients, a step is one native call.

    cell = RNNCell(16, 64, nonlinearity="relu")
    h = cell(x, h)
    """

    torch_class = torch.nn.RNNCell

    def forward(self, input: Tensor, hx: Tensor | None = None) -> Tensor:
        mode = {"tanh": "RNN_TANH", "relu": "RNN_RELU"}.get(self.nonlinearity)
        new = mode and self._compiled_step(mode, input, None if hx is None else (hx,))
        return new[0] if new else super().forward(input, hx)


class LSTMCell(_Cell, torch.nn.LSTMCell):
    """torch.nn.LSTMCell, with its arguments, parameters and results. Without gradients, a step is one native call.

    cell = LSTMCell(16, 64)
    h, c = cell(x, (h, c))
    """

    torch_class = torch.nn.LSTMCell

    def forward(self, input: Tensor, hx: tuple[Tensor, Tensor] | None = None) -> tuple[Tensor, Tensor]:
        new = self._compiled_step("LSTM", input, hx)
        return (new[0], new[1]) if new else super().forward(input, hx)


class GRUCell(_Cell, torch.nn.GRUCell):
    """torch.nn.GRUCell, with its arguments, parameters and results. Without gradients, a step is one native call.

    cell = GRUCell(16, 64)
    h = cell(x, h)
    """

    torch_class = torch.nn.GRUCell

    def forward(self, input: Tensor, hx: Tensor | None = None) -> Tensor:
        new = self._compiled_step("GRU", input, None if hx is None else (hx,))
        return new[0] if new else super().forward(input, hx)


class SingleStep:
    """The compiled step of one mode and size. It compiles when it first gets tensors that it can take."""

    def __init__(self, mode: str, D: int, H: int, bias: bool) -> None:
        self._key, rows = (mode, int(D), int(H), bool(bias)), GATES[mode] * H
        self._states, self._weights = 2 if mode == "LSTM" else 1, 4 if bias else 2
        self._shapes, self._work = [(rows, D), (rows, H), (rows,), (rows,)], rows * (D + H)
        self._pack = struct.Struct(f"{5 + 2 * self._states + self._weights}q").pack
        # A guard on the last tensors taken, and their batch size.
        self._accepted: tuple[Any, int] | None = None
        self._function: Any = None
        self._backwards = False

    def run(self, x: Any, states: Any, weights: Sequence[Any]) -> list[Tensor] | None:
        """The new states, or None for a call that is torch's to run, or to refuse."""
        if torch.is_grad_enabled() and getattr(weights[1], "requires_grad", True):
            return None
        if is_watched() or wants_reference():
            return None
        if states is None and type(x) is Tensor:
            states = [x.new_zeros((*x.shape[:-1], self._key[2])) for _ in range(self._states)]
        if type(states) not in (tuple, list) or len(states) != self._states:
            return None
        tensors = [x, *states, *weights[: self._weights]]
        if torch.is_grad_enabled() and any(getattr(tensor, "requires_grad", True) for tensor in tensors):
            return None
        accepted = self._accepted
        if not (accepted and accepted[0](*tensors)) and not (accepted := self._accept(tensors)):
            return None

        B, results = accepted[1], [*map(torch.empty_like, tensors[1 : 1 + self._states])]
        addresses = [*map(Tensor.data_ptr, tensors + results)]
        if not all(addresses):
            return None
        # So that each call starts on the weights that are still in cache.
        self._backwards = not self._backwards
        threads = (B + 1) * self._work // _THREAD_WORK
        if threads > 1 and (threads := min(threads, pool.threads())) > 1 and (found := pool.pool()):

            def launch(parallel: bool) -> None:
                if parallel:
                    arguments = self._pack(B, self._backwards, *found.addresses[:2], *addresses)
                    found.parallel(self._library.addresses[0], arguments, threads)
                else:
                    self._function(self._pack(B, self._backwards, 0, 0, *addresses))

            self._governor.run(B + 1, launch)
        else:
            self._function(self._pack(B, self._backwards, 0, 0, *addresses))
        return results

    def _accept(self, tensors: list[Any]) -> tuple[Any, int] | None:
        """Check the tensors, and make them contiguous. The guard repeats this check in a tenth of the time."""
        mode, D, H, bias = self._key
        for tensor in tensors:
            plain = type(tensor) in (Tensor, torch.nn.Parameter) and tensor.layout is torch.strided
            if not plain or tensor.dtype is not torch.float32 or not tensor.is_cpu or tensor.is_nested:
                return None
        batch = tensors[0].shape[:-1]
        shapes = [(*batch, D), *[(*batch, H)] * self._states, *self._shapes[: self._weights]]
        if len(batch) > 1 or [tensor.shape for tensor in tensors] != shapes:
            return None
        B = batch.numel()
        many = max(_ROWS_PER_GATE * GATES[mode], _MOST_WORK // self._work) < B
        if many or (1 < B < _FEW_ROWS and self._work > _CACHED_WEIGHTS):
            return None
        tensors[:] = [tensor.resolve_neg().contiguous() for tensor in tensors]
        if self._function is None:
            target = host()
            self._library = load_library(
                target,
                f"{ENTRY} {self._key}",
                lambda module: emit_single_step(module, target.lanes, mode, D, H, bias),
                (ENTRY,),
            )
            self._governor = Governor()
            self._function = ctypes.CFUNCTYPE(None, ctypes.c_char_p)(self._library.addresses[0])
        guard = torch._C._dynamo.guards.TensorGuards(
            *tensors, dynamic_dims_sizes=None, dynamic_dims_strides=None
        )
        self._accepted = accepted = guard.check, B
        return accepted


single_step = lru_cache(maxsize=256)(SingleStep)


def is_watched() -> bool:
    """Whether a tracer, a mode or a transform acts on torch's operators. It would miss a native call."""
    return bool(
        internals.FAULT  # then nobody can tell
        or torch._C._is_tracing()
        or internals.dispatch_modes()
        or torch._C._is_torch_function_mode_enabled()
        or torch._C._is_any_autocast_enabled()
        or internals.transforms_active()
        or forward_ad._current_level >= 0
    )
