"""RNN, LSTM and GRU: subclasses of torch.nn's that run compiled code, or torch's kernel where that is faster."""

from __future__ import annotations

import warnings
from contextlib import suppress
from functools import cache
from typing import Any, ClassVar

import torch
from torch import Tensor
from torch.nn.utils.rnn import PackedSequence

from elman import cells
from elman.compiler.graph import Graph
from elman.compiler.trace import Cell
from elman.errors import ElmanError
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
# The steps that repay a compiled call's fixed cost, without gradients and with them. See benchmarks/layers.py.
_FEWEST_STEPS = {"RNN": (28, 10), "GRU": (12, 4), "LSTM": (48, 48)}
_FEW_ROWS, _WIDE = 4, 256


class TorchLayer(StandIn, Layers, torch.nn.RNNBase):  # type: ignore[misc]
    """What the three layers share. The parameters, their initialisation and their bookkeeping are torch's."""

    gates: ClassVar[tuple[str, ...]]  # the cell's names for them, in torch's order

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
        torch.nn.RNNBase.__init__(self, self.mode, *sizes, *options)
        self.dropout = float(dropout)

    def forward(  # type: ignore[override]
        self, input: Steps, hx: Any = None, lengths: Lengths = None, resets: Any = None
    ) -> tuple[Any, Any]:
        """The output at every step, and the final state, as torch's layer gives them.

        `lengths` [B] and the mask `resets` are as for `Recurrent`.
        """
        if lengths is None and resets is None and self._is_plain():
            if torch.compiler.is_compiling() or is_watched():
                if not torch.compiler.is_dynamo_compiling() and is_exporting_onnx():
                    return self.torch_class.forward(self, input, hx)
            elif current_backend() == "auto" and isinstance(data_of(input), Tensor):
                if result := self._single_step(input, hx):
                    return result
                if self._why_torch(input):
                    # What torch refuses goes on to our path, which takes more and explains the rest.
                    with suppress(RuntimeError, ValueError, TypeError, AttributeError, LookupError):
                        y, state = self.torch_class.forward(self, input, hx)
                        return y if isinstance(y, PackedSequence) else y.contiguous(), state
        return super().forward(input, hx, lengths, resets)

    def explain(self, x: Steps | None = None) -> str:
        """Which path a call would take now, and why. Give an input to have its type, device and size count."""
        text = super().explain(x)
        if not self._is_plain() or current_backend() != "auto":
            return text
        if reason := self._why_torch(self._flat_weights[0] if x is None else x, sized=x is not None):
            return (
                f"{self.cell.name}: torch's own kernel, because {reason}.\n  With lengths or resets, {text}"
            )
        return text

    def __getstate__(self) -> dict[str, Any]:
        """What torch's layer would pickle, and the regularisers. So loading needs no class but this one."""
        return {name: value for name, value in super().__getstate__().items() if name not in _derived()}

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        rates = (self.dropout, *(state.get(name, 0.0) for name in _REGULARISERS))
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

    def _why_torch(self, x: Steps, sized: bool = True) -> str | None:
        """Why torch's kernel would be the faster one for this input, if it would."""
        data = data_of(x)
        if data.is_cuda:
            return None
        if not data.is_cpu or data.dtype != torch.float32:
            return f"the tensors are {data.dtype} on {data.device}, for which there is no compiled code"
        if not sized or data is not x or data.dim() not in (2, 3):
            return None
        T = data.shape[1 if self.batch_first and data.dim() == 3 else 0]
        trains = torch.is_grad_enabled() and (data.requires_grad or self._flat_weights[0].requires_grad)
        kernel = self.mode.partition("_")[0]
        if kernel == "LSTM" and (self.proj_size or not _has_onednn()):
            kernel = "GRU"  # torch then loops over operators, as it does for a GRU
        fewest = _FEWEST_STEPS[kernel][trains]
        if kernel == "LSTM":
            if data.numel() < _FEW_ROWS * T * self.input_size:
                fewest *= 2
            elif self.hidden_size >= _WIDE and not trains:
                return "a wide LSTM spends its time in matmuls, which oneDNN does as fast"
        return f"it is the faster one below {fewest} steps" if fewest > T else None

    def _single_step(self, x: Any, hx: Any) -> tuple[Tensor, Any] | None:
        """A call of one step without gradients runs the cells' kernel, which does not pack the weights."""
        axis = 1 if self.batch_first else 0
        if type(x) is not Tensor or x.dim() != 3 or x.shape[axis] != 1:
            return None
        if self.bidirectional or self.proj_size or (self.training and self.dropout):
            return None
        given = () if hx is None else hx if self.mode == "LSTM" else (hx,)
        if not all(type(state) is Tensor and state.shape[:1] == (self.num_layers,) for state in given):
            return None
        y, finals = x.select(axis, 0), []
        for layer, names in enumerate(self._all_weights):
            step = single_step(
                self.mode, self.hidden_size if layer else self.input_size, self.hidden_size, self.bias
            )
            states = None if hx is None else [state[layer] for state in given]
            if not (new := step.run(y, states, [*map(self._parameters.get, names)])):
                return None
            finals.append(new)
            y = new[0]
        return y.unsqueeze(axis), self._formed([torch.stack(state) for state in zip(*finals, strict=True)])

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


def _has_onednn() -> bool:
    return torch._C._has_mkldnn and torch._C._get_mkldnn_enabled()


@cache
def _derived() -> set[str]:
    """The attributes that `Layers` works out from a layer's settings."""
    ours, theirs = (vars(kind(1, 1, device="meta")) for kind in (LSTM, torch.nn.LSTM))
    return ours.keys() - theirs.keys() - {*_REGULARISERS}
