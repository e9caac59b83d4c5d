"""The layer for any cell."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from elman.compiler.graph import Graph
from elman.compiler.trace import Cell
from elman.nn import lookup
from elman.nn.batch import Lengths, Steps
from elman.nn.initialize import fill_weight
from elman.nn.layers import Layers, Source, parameter_name


class Recurrent(Layers):
    """Runs a cell over time.

        layer = Recurrent(elman.cells.gru, input_size=16, hidden_size=64, num_layers=2)
        y, state = layer(x)           # x [B, T, D]; y [B, T, H]; state["h"] [L * directions, B, H]
        y, state = layer(x, state)    # carries on

    The cell's weight NAME is the parameter `NAME_l0`, `NAME_l0_reverse`, `NAME_l1` and so on. In training,
    `dropout` masks what passes between layers, `recurrent_dropout` the output state where it enters a matrix (one
    mask a sequence), and `weight_drop` the matrices that multiply a state; `zoneout` is the chance that a unit of
    a state keeps its old value at a step.
    """

    def __init__(
        self,
        cell: Cell,
        input_size: int | tuple[int, ...],
        hidden_size: int,
        num_layers: int = 1,
        bidirectional: bool = False,
        *,
        dropout: float = 0.0,
        recurrent_dropout: float = 0.0,
        weight_drop: float = 0.0,
        zoneout: float = 0.0,
        device: torch.device | str | None = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        rates = (dropout, recurrent_dropout, weight_drop, zoneout)
        super().__init__(cell, input_size, hidden_size, num_layers, bidirectional, True, rates)
        for layer, reverse in self._passes():
            for name, shape in self.graph(layer).shapes.items():
                weight = torch.nn.Parameter(torch.empty(shape, device=device, dtype=dtype))
                self.register_parameter(parameter_name(name, layer, reverse), weight)
        self.reset_parameters()

    def reset_parameters(self) -> None:
        """Initialise each weight as the cell says, or else as torch.nn's recurrent layers do."""
        bound = self.hidden_size**-0.5
        for layer, reverse in self._passes():
            starts = self.cell.sized(self.output_size if layer else self.input_sizes, self.hidden_size).starts
            for name in self._sources:
                fill_weight(self._parameter(name, layer, reverse), starts.get(name, (-bound, bound)))

    def forward(
        self,
        x: Steps,
        state: Any = None,
        lengths: Lengths = None,
        resets: Any = None,
        *,
        _lookup: tuple[Tensor, Tensor] | None = None,
    ) -> tuple[Any, dict[str, Tensor]]:
        """The output at every step, and the states after the last.

        `lengths` [B] may be unsorted and hold zeros: outputs past a row's length are zero, and its state is the
        one at its last real step. Where the mask `resets` [B, T] is true, the state is zeroed before that step.
        """
        return self._run(x, state, lengths, resets, (), _lookup)[:2]

    def _embedded(self, tokens: Tensor, embedding: Tensor, state: Any) -> tuple[Any, dict[str, Tensor]]:
        """`self(embedding[tokens], state)`, which trains faster on a small vocabulary but has no second derivative."""
        if not lookup.suits(self._steps[0], tokens, embedding):
            return self(torch.nn.functional.embedding(tokens, embedding), state)
        x = embedding.new_empty(embedding.shape[1]).expand(*tokens.shape, -1)
        return self(x, state, _lookup=(tokens, embedding))

    def extra_repr(self) -> str:
        return f"{self.cell.name}, {self._options_repr(num_layers=1)}"

    def _weight_sources(self, graph: Graph) -> dict[str, Source]:
        return {name: Source((name,)) for name in graph.shapes}

    def _formed(self, states: list[Tensor]) -> dict[str, Tensor]:
        return dict(zip(self.state_sizes, states, strict=True))
