"""RNN, LSTM and GRU: subclasses of torch.nn's that run compiled code, or torch's kernel where that is faster."""

from __future__ import annotations

import warnings
from collections.abc import Sequence
from functools import cache
from typing import Any, ClassVar

import torch
from torch import Tensor

from elman import cells
from elman.compiler.graph import Graph
from elman.compiler.trace import Cell
from elman.errors import ElmanError
from elman.nn import internals, pool
from elman.nn.batch import Lengths, Steps, data_of
from elman.nn.layers import Layers, Source
from elman.nn.paths import current_backend
from elman.nn.stand_in import StandIn, is_exporting_onnx
from elman.nn.torch_cells import is_watched, single_step
from elman.nn.torch_names import (
    CELL_PROJECTION,
    GRU_GATES,
    LSTM_GATES,
    PROJECTION,
    RNN_GATES,
    STACKED,
    gate_weights,
)

_REGULARISERS = ("recurrent_dropout", "weight_drop", "zoneout")  # those that torch's layers lack
# The steps that repay a compiled call's fixed cost, without gradients and with them, where torch loops over
# operators. oneDNN's LSTM is harder to beat, unless its threads sleep. See `benchmarks/scan.py accelerate`.
_FEWEST_STEPS = {"RNN_TANH": (28, 10), "RNN_RELU": (28, 10), "GRU": (12, 4), "LSTM": (12, 4)}
_ONEDNN_STEPS, _ONEDNN_ROWS, _WIDE = 32, 300, 256
_HAS_ONEDNN = torch.backends.mkldnn.is_available()
_KERNELS: dict[str, Any] = {
    "RNN_TANH": torch.rnn_tanh,
    "RNN_RELU": torch.rnn_relu,
    "GRU": torch.gru,
    "LSTM": torch.lstm,
}


class TorchLayer(StandIn, Layers, torch.nn.RNNBase):
    """What the three layers share. The parameters, their initialisation and their bookkeeping are torch's."""

    gates: ClassVar[tuple[str, ...]]  # the cell's names for them, in torch's order
    weight_ih_l0: Tensor

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        num_layers: int = 1,
        bias: bool = True,
        batch_first: bool = False,
        dropout: float = 0.0,
        bidirectional: bool = False,
        proj_size: int = 0,
        device: torch.device | str | None = None,
        dtype: torch.dtype | None = None,
        *,
        recurrent_dropout: float = 0.0,
        weight_drop: float = 0.0,
        zoneout: float = 0.0,
    ) -> None:
        if proj_size and self.mode != "LSTM":
            raise ElmanError("proj_size is only for LSTM, not RNN or GRU.")
        if proj_size and not 0 < proj_size < hidden_size:
            raise ElmanError(
                f"proj_size must be from 0 to below hidden_size ({hidden_size}), but is {proj_size}."
            )
        for name, flag in (("bias", bias), ("batch_first", batch_first)):
            if not isinstance(flag, bool):
                raise TypeError(f"{name} must be True or False, but is {flag!r}.")
        self.bias, self.proj_size = bias, proj_size
        rates = (dropout, recurrent_dropout, weight_drop, zoneout)
        sizes = (input_size, hidden_size, num_layers)
        Layers.__init__(self, self._cell(), *sizes, bidirectional, batch_first, rates)
        if dropout and num_layers == 1:
            warnings.warn("dropout acts between layers, so it does nothing with num_layers=1.", stacklevel=2)
        sizes = (self.input_size, self.hidden_size, self.num_layers)
        options = (bias, batch_first, 0.0, self.bidirectional, int(proj_size), device, dtype)
        torch.nn.RNNBase.__init__(self, self.mode, *sizes, *options)  # type: ignore[arg-type]
        self.dropout = float(dropout)

    def forward(
        self, input: Steps, hx: Any = None, lengths: Lengths = None, resets: Any = None
    ) -> tuple[Any, Any]:
        """The output at every step, and the final state, as torch's layer gives them.

        `lengths` [B] and the mask `resets` are as for `Recurrent`.
        """
        if lengths is None and resets is None and self._is_plain():
            if torch.compiler.is_compiling() or is_watched():
                if not torch.compiler.is_dynamo_compiling() and is_exporting_onnx():
                    return self.torch_class.forward(self, input, hx)
            elif current_backend() == "auto" and self._why_torch(input):
                try:
                    y, state = self._uncompiled(input, hx)
                    return y.contiguous() if type(y) is Tensor else y, state
                except (RuntimeError, ValueError, TypeError, AttributeError, LookupError):
                    pass  # our own path takes more than torch's does, and explains the rest
        return super().forward(input, hx, lengths, resets)

    def explain(self, x: Steps | None = None) -> str:
        """Which path a call would take now, and why. Give an input to have its type, device and size count."""
        text = super().explain(x)
        if not self._is_plain() or current_backend() != "auto":
            return text
        if reason := self._why_torch(self.weight_ih_l0.flatten() if x is None else x):
            return (
                f"{self.cell.name}: torch's own kernel, because {reason}.\n  With lengths or resets, {text}"
            )
        return text

    def __getstate__(self) -> dict[str, Any]:
        """What torch's layer would pickle, and the regularisers. So loading needs no class but this one."""
        return {name: value for name, value in super().__getstate__().items() if name not in _derived()}

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        rates: Any = (self.dropout, *(state.get(name, 0.0) for name in _REGULARISERS))
        sizes = (self.input_size, self.hidden_size, self.num_layers)
        self._configure(self._cell(), *sizes, self.bidirectional, self.batch_first, rates)

    def extra_repr(self) -> str:
        return self._options_repr(proj_size=0, num_layers=1, bias=True, batch_first=False)

    def _cell(self) -> Cell:
        raise NotImplementedError

    def _as_torch(self) -> torch.nn.Module:
        if used := [name for name in _REGULARISERS if getattr(self, name)]:
            raise ElmanError(f"torch.nn.{self.torch_class.__name__} has no {used[0]}. Set it to 0 first.")
        return super()._as_torch()

    def _is_plain(self) -> bool:
        """Whether torch's layer would compute the same."""
        return not (self.zoneout or (self.training and (self.recurrent_dropout or self.weight_drop)))

    def _why_torch(self, x: Any) -> str | None:
        """Why torch's kernel would be faster than the compiled passes for this input, if it would."""
        data = x if type(x) is Tensor else data_of(x)
        if not isinstance(data, Tensor):
            return None
        if not data.is_cpu or data.dtype is not torch.float32:
            return None if data.is_cuda else f"there is no compiled code for {data.dtype} on {data.device}"
        shape = data.shape
        if data is not x or len(shape) not in (2, 3):
            return None
        T, B = (shape[0], 1) if len(shape) == 2 else shape[1::-1] if self.batch_first else shape[:2]
        trains = torch.is_grad_enabled() and (x.requires_grad or self.weight_ih_l0.requires_grad)
        onednn = self.mode == "LSTM" and not self.proj_size and _HAS_ONEDNN and internals.onednn_enabled()
        if not onednn or (pool.SLEEPS and pool.threads() > 1):
            enough = _FEWEST_STEPS[self.mode][trains] <= T
        elif self.hidden_size >= _WIDE and B > 1 and not trains:
            return "a wide LSTM spends its time in matmuls, which oneDNN does as fast"
        else:
            enough = T >= _ONEDNN_STEPS and T * (B + 3) >= _ONEDNN_ROWS
        return None if enough else "the sequences are too short to repay packing the weights"

    def _uncompiled(self, x: Any, hx: Any) -> tuple[Any, Any]:
        """torch's forward. The usual call skips its Python, which pays for the time spent on choosing a path."""
        weights = [*map(self._parameters.get, self._flat_weights_names)]
        usual = type(x) is Tensor and x.dim() == 3 and x.shape[2] == self.input_size and not self.proj_size
        if not usual or not all(weight is not None and weight.dtype is x.dtype for weight in weights):
            return self.torch_class.forward(self, x, hx)
        lstm, time = self.mode == "LSTM", int(self.batch_first)
        shape = (len(self._all_weights), x.shape[1 - time], self.hidden_size)
        states = [x.new_zeros(shape)] * (1 + lstm) if hx is None else hx if lstm else [hx]
        if [(state.shape, state.dtype) for state in states] != [(shape, x.dtype)] * (1 + lstm):
            return self.torch_class.forward(self, x, hx)
        if (
            x.shape[time] == 1
            and not torch.is_grad_enabled()
            and (result := self._one_step(x, states, weights))
        ):
            return result
        options = (
            self.bias,
            self.num_layers,
            self.dropout,
            self.training,
            self.bidirectional,
            self.batch_first,
        )
        y, *finals = _KERNELS[self.mode](x, states if lstm else states[0], weights, *options)
        return y, self._formed(finals)

    def _one_step(self, x: Tensor, states: Sequence[Tensor], weights: list[Any]) -> tuple[Tensor, Any] | None:
        """Without gradients, the Cells' compiled step does this faster than torch."""
        if self.bidirectional or (self.training and self.dropout):
            return None
        y, finals, count = x.squeeze(int(self.batch_first)), [], len(weights) // self.num_layers
        for layer in range(self.num_layers):
            step = single_step(self.mode, y.shape[1], self.hidden_size, self.bias)
            if not (new := step.run(y, [state[layer] for state in states], weights[layer * count :])):
                return None
            finals.append(new)
            y = new[0]
        return y.unsqueeze(int(self.batch_first)), self._formed(
            [*map(torch.stack, zip(*finals, strict=True))]
        )

    def _shapes(self, layer: int) -> dict[str, tuple[int, ...]]:
        rows, H = len(self.gates) * self.hidden_size, self.hidden_size
        shapes: dict[str, tuple[int, ...]] = {
            "weight_ih": (rows, self.output_size if layer else self.input_size),
            "weight_hh": (rows, self.proj_size or H),
        }
        shapes |= {"bias_ih": (rows,), "bias_hh": (rows,)} if self.bias else {}
        return shapes | ({PROJECTION: (self.proj_size, H)} if self.proj_size else {})

    def _weight_sources(self, graph: Graph) -> dict[str, Source]:
        sources, shapes = {CELL_PROJECTION: Source((PROJECTION,))}, graph.shapes
        for at, gate in enumerate(self.gates):
            owners = dict(zip(STACKED, gate_weights(gate, shapes), strict=True))
            for weight in owners.values():
                present = [name for name in self._shapes(0) if owners.get(name) == weight]
                sources[weight] = Source(tuple(present), at * self.hidden_size)
        return {name: sources[name] for name in shapes}

    def _formed(self, states: list[Tensor]) -> Any:
        return tuple(states) if len(states) > 1 else states[0]


class RNN(TorchLayer, torch.nn.RNN):
    """torch.nn.RNN, compiled.

        y, h = RNN(16, 64, nonlinearity="relu")(x, lengths=lengths)

    It also takes `lengths` and `resets`, and the regularisers of `Recurrent`.
    """

    torch_class, gates = torch.nn.RNN, RNN_GATES

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        num_layers: int = 1,
        nonlinearity: str = "tanh",
        *args: Any,
        **options: Any,
    ) -> None:
        if nonlinearity not in ("tanh", "relu"):
            raise ElmanError(f'nonlinearity must be "tanh" or "relu", but is {nonlinearity!r}.')
        self.nonlinearity, self.mode = nonlinearity, f"RNN_{nonlinearity.upper()}"
        super().__init__(input_size, hidden_size, num_layers, *args, **options)

    def extra_repr(self) -> str:
        return self._options_repr(num_layers=1, nonlinearity="tanh", bias=True, batch_first=False)

    def _cell(self) -> Cell:
        return cells.rnn if self.nonlinearity == "tanh" else cells.relu_rnn


class LSTM(TorchLayer, torch.nn.LSTM):
    """torch.nn.LSTM, compiled.

        y, (h, c) = LSTM(16, 64, num_layers=2)(x, lengths=lengths)

    It also takes `lengths` and `resets`, and the regularisers of `Recurrent`.
    """

    torch_class, gates, mode = torch.nn.LSTM, LSTM_GATES, "LSTM"

    def _cell(self) -> Cell:
        return cells.projected_lstm(int(self.proj_size)) if self.proj_size else cells.lstm


class GRU(TorchLayer, torch.nn.GRU):
    """torch.nn.GRU, compiled.

        y, h = GRU(16, 64, bidirectional=True)(x, lengths=lengths)

    It also takes `lengths` and `resets`, and the regularisers of `Recurrent`.
    """

    torch_class, gates, mode = torch.nn.GRU, GRU_GATES, "GRU"

    def _cell(self) -> Cell:
        return cells.gru


@cache
def _derived() -> set[str]:
    """The attributes that `Layers` works out from a layer's settings."""
    ours, theirs = (vars(kind(1, 1, device="meta")) for kind in (LSTM, torch.nn.LSTM))
    return ours.keys() - theirs.keys() - {*_REGULARISERS}
