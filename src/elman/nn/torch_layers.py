"""RNN, LSTM and GRU with the arguments, parameters and results of torch.nn's.

They do not inherit from torch.nn's classes, because torch.compile refuses those.
"""

from __future__ import annotations

import warnings
from typing import Any, ClassVar

import torch
from torch import Tensor

from elman import cells
from elman.compiler.graph import Graph
from elman.compiler.trace import Cell
from elman.errors import ElmanError
from elman.nn.layers import Layers, Source, parameter_name
from elman.nn.torch_names import (
    CELL_PROJECTION,
    GRU_GATES,
    LSTM_GATES,
    PROJECTION,
    RNN_GATES,
    STACKED,
    gate_weights,
)


class _Contract(Layers):
    gates: ClassVar[tuple[str, ...]]  # the cell's names for them, in torch's order
    mode: str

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
        super().__init__(self._cell(), *sizes, bidirectional, batch_first, rates)
        if dropout and num_layers == 1:
            warnings.warn("dropout acts between layers, so it does nothing with num_layers=1.", stacklevel=2)

        for layer, reverse in self._passes():
            for name, shape in self._shapes(layer).items():
                weight = torch.nn.Parameter(torch.empty(shape, device=device, dtype=dtype))
                self.register_parameter(parameter_name(name, layer, reverse), weight)
        self.reset_parameters()

    def reset_parameters(self) -> None:
        for weight in self.parameters():
            torch.nn.init.uniform_(weight, -(self.hidden_size**-0.5), self.hidden_size**-0.5)

    def flatten_parameters(self) -> None:
        """Does nothing. It is here for programs that call torch.nn's."""

    @property
    def all_weights(self) -> list[list[Tensor]]:
        return [[self._parameter(name, *where) for name in self._shapes(0)] for where in self._passes()]

    def extra_repr(self) -> str:
        return self._options_repr(proj_size=0, num_layers=1, bias=True, batch_first=False)

    def _cell(self) -> Cell:
        raise NotImplementedError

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


class RNN(_Contract):
    """torch.nn.RNN, compiled.

        y, h = RNN(16, 64, nonlinearity="relu")(x, lengths=lengths)

    It also takes `lengths` and `resets`, and the regularisers of `Recurrent`.
    """

    gates = RNN_GATES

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


class LSTM(_Contract):
    """torch.nn.LSTM, compiled.

        y, (h, c) = LSTM(16, 64, num_layers=2)(x, lengths=lengths)

    It also takes `lengths` and `resets`, and the regularisers of `Recurrent`.
    """

    gates, mode = LSTM_GATES, "LSTM"

    def _cell(self) -> Cell:
        return cells.projected_lstm(int(self.proj_size)) if self.proj_size else cells.lstm


class GRU(_Contract):
    """torch.nn.GRU, compiled.

        y, h = GRU(16, 64, bidirectional=True)(x, lengths=lengths)

    It also takes `lengths` and `resets`, and the regularisers of `Recurrent`.
    """

    gates, mode = GRU_GATES, "GRU"

    def _cell(self) -> Cell:
        return cells.gru
