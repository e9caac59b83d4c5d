"""What every recurrent layer shares: stacking, directions, regularisers and read-outs, for any cell."""

from __future__ import annotations

import itertools
import numbers
import operator
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple, Self

import torch
from torch import Tensor
from torch.nn import functional

from elman.compiler.graph import Graph
from elman.compiler.trace import Cell
from elman.errors import CellError, ElmanError, ShapeError
from elman.nn.batch import Batch, Lengths, Steps, data_of, joined_inputs
from elman.nn.dispatch import recur
from elman.nn.dropout import drop
from elman.nn.explain import explain
from elman.nn.gpu import cudnn
from elman.nn.initialize import initial_values
from elman.nn.lookup import run_looked_up
from elman.nn.step import Step, StepCall, variant

MAX_LAYERS = 1000
_MOST_GATES = 4
_RATES = ("dropout", "recurrent_dropout", "weight_drop", "zoneout")


class Source(NamedTuple):
    """Where a layer keeps one of its cell's weights: from `row` on, in the sum of these parameters."""

    parameters: tuple[str, ...]  # without the layer's suffix; with none, the weight is zero
    row: int = 0


class Layers(torch.nn.Module):
    """A stack of one cell. Subclasses name the parameters, and say what form the state takes."""

    def __init__(self, *settings: Any) -> None:
        torch.nn.Module.__init__(self)  # not the next base class's, which may be one of torch's layers
        self._configure(*settings)

    def _configure(
        self,
        cell: Cell,
        input_size: int | tuple[int, ...],
        hidden_size: int,
        num_layers: int,
        bidirectional: bool,
        batch_first: bool,
        rates: tuple[float, float, float, float],
    ) -> None:
        if not isinstance(cell, Cell):
            raise CellError(
                f"Expected a cell, but got {cell!r:.80}. Give one of elman.cells, such as elman.cells.gru, "
                "or a step function decorated with @elman.cell."
            )
        self.cell, self.bidirectional, self.batch_first = cell, bool(bidirectional), bool(batch_first)
        sizes = input_size if isinstance(input_size, tuple | list) else [input_size]
        self.input_sizes = tuple(_whole("input_size", size) for size in sizes)
        self.input_size = sum(self.input_sizes)
        self.hidden_size = _whole("hidden_size", hidden_size)
        self.num_layers = _whole("num_layers", num_layers)
        if not 1 <= self.num_layers <= MAX_LAYERS:
            raise ElmanError(f"num_layers must be from 1 to {MAX_LAYERS}, but is {num_layers}.")
        self.dropout, self.recurrent_dropout, self.weight_drop, self.zoneout = map(_rate, _RATES, rates)

        graphs = [cell.sized(self.input_sizes, self.hidden_size)]
        self.state_sizes, self.state_shapes = graphs[0].widths("state"), graphs[0].state_shapes
        self.output_size = graphs[0].output_widths["y"] * self.directions
        if self.num_layers > 1:
            if len(self.input_sizes) > 1:
                raise CellError(f"{cell.name} takes several inputs, so it cannot be stacked with num_layers.")
            graphs += [cell.sized(self.output_size, self.hidden_size)] * (self.num_layers - 1)
        if graphs[-1].state_shapes != self.state_shapes:
            raise CellError(
                f"{cell.name}'s states are as wide as its input, which must then be the same in each layer."
            )
        readable = graphs[0].updates | graphs[0].named
        self._readable = {name: graphs[0].nodes[at].shape for name, at in readable.items()}
        self._output_is_state = graphs[0].output_is_state
        self._sources = self._weight_sources(graphs[0])
        self._sums = list(dict.fromkeys(source.parameters for source in self._sources.values()))
        places = {
            name: (self._sums.index(source.parameters), source.row) for name, source in self._sources.items()
        }
        self._steps = [Step.describe(graph, places) for graph in graphs]
        self._recurrent = sorted({places[name][0] for name in graphs[0].recurrent_weights()})
        if self.weight_drop and not self._recurrent:
            raise CellError(
                f"weight_drop masks the matrices that multiply a state, and {cell.name} has none."
            )
        # This raises now if the cell has nothing for recurrent dropout to mask.
        variant(self._steps[0], False, self.recurrent_dropout > 0, False, ())

    @property
    def directions(self) -> int:
        return 2 if self.bidirectional else 1

    def forward(
        self, input: Steps, hx: Any = None, lengths: Lengths = None, resets: Any = None
    ) -> tuple[Any, Any]:
        return self._run(input, hx, lengths, resets, ())[:2]

    def read(
        self,
        x: Steps,
        state: Any = None,
        lengths: Lengths = None,
        resets: Any = None,
        names: Sequence[str] | None = None,
    ) -> tuple[Any, Any, dict[str, Tensor]]:
        """The output and the state, and also every state and `named` value at every step.

            y, state, values = layer.read(x, names=["f", "c"])
            values["f"]  # [layers * directions, B, T, H], differentiable

        It is `forward` in all else, but the module's hooks do not run.
        """
        chosen = self._readable if names is None else (names,) if isinstance(names, str) else names
        return self._run(x, state, lengths, resets, tuple(dict.fromkeys(chosen)))

    def summary(self, state: Any) -> Tensor:
        """One vector a sequence, from the state that the layer returned.

            y, state = layer(x, lengths=lengths)
            layer.summary(state)  # [B, output_size]

        It joins the last layer's forward output at each row's last real step with its reverse output at the first.
        `y[:, -1]` is not that: it may be padding, and there the reverse direction has seen one step.
        """
        if not self._output_is_state:
            raise CellError(f"{self.cell.name}'s output is not its state. Use layer.last_output(y, lengths).")
        h = self._listed(state)[0]
        return torch.cat(h[-self.directions :].unbind(0), -1)

    def last_output(self, y: Tensor, lengths: Lengths = None) -> Tensor:
        """What `summary` gives, but taken from the output, and so for any cell.

            y, state = layer(x, lengths=lengths)
            layer.last_output(y, lengths)  # [B, output_size]

        Args:
            y: The layer's output, padded and with a batch axis.
            lengths: The lengths that the layer was given. An empty row gives zeros.
        """
        y = y if self.batch_first else y.transpose(0, 1)
        (B, T), width = y.shape[:2], self.output_size // self.directions
        if not T:
            return y.sum(1)
        ends = torch.full((B,), T) if lengths is None else torch.as_tensor(lengths)
        last = y[torch.arange(B, device=y.device), (ends.to(y.device, torch.int64) - 1).clamp(min=0)]
        return torch.cat([last[:, :width], y[:, 0, width:]], -1)

    def initialize(self, name: str, **options: float) -> Self:
        """Initialise some weights again, and return the layer. Frozen weights are left alone.

            layer.initialize("chrono", longest_lag=1000).initialize("orthogonal")

        "forget_bias" (value=1), "chrono" (longest_lag), "orthogonal" (gain=1) or "identity" (gain=1).
        """
        with torch.no_grad():
            for layer, reverse in self._passes():
                for weight, value in initial_values(self.cell, self.graph(layer), name, options).items():
                    parameters, row = self._sources[weight]
                    if not parameters:
                        raise ElmanError(f'"{name}" sets biases, and this layer was made with bias=False.')
                    for at, parameter in enumerate(parameters):
                        target = self._parameter(parameter, layer, reverse)
                        if not isinstance(target, torch.nn.Parameter):
                            raise ElmanError(
                                f"{parameter} is computed from other weights. Initialise it before that."
                            )
                        if target.requires_grad:
                            (target[row : row + len(value)] if value.dim() else target)[...] = (
                                0 if at else value
                            )
        return self

    def explain(self, x: Steps | None = None) -> str:
        """Which path a call would take now, and why. Give an input to have its type and device count."""
        like = self._like() if x is None else data_of(x[0] if type(x) is tuple else x)
        return explain(self.cell.name, Step.of(self._steps[0]), like, cudnn.why_not_cudnn(self, like))

    def graph(self, layer: int = 0) -> Graph:
        """One layer's step, as a graph."""
        return Step.of(self._steps[layer]).graph

    def cell_weights(self, layer: int = 0, reverse: bool = False) -> dict[str, Tensor]:
        """The weights of one layer and direction, under the names that the cell gives them."""
        if (layer, reverse) not in self._passes():
            raise ElmanError(
                f"Expected a layer from 0 to {self.num_layers - 1}, and reverse only where bidirectional, "
                f"but got layer={layer!r} and reverse={reverse!r}."
            )
        return Step.of(self._steps[layer]).weights(self._weights(layer, reverse, self._like()))

    def _run(
        self,
        x: Steps,
        state: Any,
        lengths: Lengths,
        resets: Any,
        read: tuple[str, ...],
        lookup: tuple[Tensor, Tensor] | None = None,
    ) -> tuple[Any, Any, dict[str, Tensor]]:
        if len(self.input_sizes) > 1:
            x = joined_inputs(x, self.input_sizes)
        batch = Batch(x, lengths, resets, self.input_size, self.batch_first, self._like(x))
        given = [None] * len(self.state_sizes) if state is None else self._listed(state)
        initial = batch.states(given, self.state_shapes, self.num_layers * self.directions)
        if batch.x.is_cuda and not read and cudnn.takes(self, batch):
            y, finals = cudnn.run_cudnn(self, batch, initial)
            return batch.output(y), self._formed([batch.per_direction(s, is_state=True) for s in finals]), {}
        y = batch.x
        passes: list[list[Tensor]] = []  # for each direction of each layer: its read-outs, then its states
        for layer in range(self.num_layers):
            if layer and self.dropout:
                y = functional.dropout(y, self.dropout, self.training)
            outputs = []
            for reverse in (False, True)[: self.directions]:
                results = self._pass(
                    batch,
                    y,
                    [state[len(passes)] for state in initial],
                    layer,
                    reverse,
                    read,
                    None if layer else lookup,
                )
                outputs.append(results[0])
                passes.append(results[1:])
            y = torch.cat(outputs, -1) if self.bidirectional else outputs[0]

        stacked = [
            batch.per_direction(
                torch.stack([results[at] for results in passes]), at >= len(read), self._readable[name]
            )
            for at, name in enumerate([*read, *self.state_shapes])
        ]
        return batch.output(y), self._formed(stacked[len(read) :]), dict(zip(read, stacked, strict=False))

    def _pass(
        self,
        batch: Batch,
        x: Tensor,
        states: list[Tensor],
        layer: int,
        reverse: bool,
        read: tuple[str, ...],
        lookup: tuple[Tensor, Tensor] | None,
    ) -> list[Tensor]:
        inputs, weights = [x], self._weights(layer, reverse, x)
        zoned = masked = False  # set by branches, which makes them constants to torch.compile
        if self.zoneout:
            zoned = True
            inputs += [self._zoneout_shares(x, state.shape[-1]) for state in states]
        if self.training and self.recurrent_dropout:
            masked = True
            states = [*states, functional.dropout(torch.ones_like(states[0]), self.recurrent_dropout)]
        if self.training and self.weight_drop:
            for at in self._recurrent:
                weights[at] = drop(weights[at], self.weight_drop, torch.int16)
        step = variant(self._steps[layer], batch.resets is not None, masked, zoned, read)
        inputs += batch.resets_for(reverse)
        rest = inputs, states, weights, batch.lengths, batch.batch_sizes, batch.time_major, reverse
        return run_looked_up(StepCall(Step.of(step), *rest), *lookup) if lookup else recur(step, *rest)

    def _zoneout_shares(self, x: Tensor, width: int) -> Tensor:
        shape = (*x.shape[:-1], width)
        if self.training:
            return x.new_empty(shape).bernoulli_(self.zoneout)
        return (x.new_ones(width) * self.zoneout).expand(shape)

    def _weights(self, layer: int, reverse: bool, like: Tensor) -> list[Tensor]:
        weights = []
        for names in self._sums:
            parts = [self._parameter(name, layer, reverse) for name in names]
            # Times one, or the backward pass of the sum would hand both biases the very same tensor.
            others = [part * 1 for part in parts[1:]]
            # Without biases, one tensor of zeros has rows enough for every gate's.
            weights.append(sum(others, parts[0]) if parts else like.new_zeros(_MOST_GATES * self.hidden_size))
        return weights

    def _parameter(self, name: str, layer: int, reverse: bool) -> Tensor:
        return getattr(self, parameter_name(name, layer, reverse))

    def _passes(self) -> Iterator[tuple[int, bool]]:
        return itertools.product(range(self.num_layers), (False, True)[: self.directions])

    def _like(self, x: Any = None) -> Tensor:
        """A tensor of the layer's type, on its device. A cell without weights follows its input."""
        for names in self._sums:
            if names:
                return self._parameter(names[0], 0, False)
        data = data_of(x)
        return data if isinstance(data, Tensor) and data.is_floating_point() else torch.empty(0)

    def _listed(self, state: Any) -> list[Any]:
        """A state given as a mapping, a tuple or one tensor, as a list in the cell's order."""
        names = list(self.state_sizes)
        if isinstance(state, dict):
            if unknown := [name for name in state if name not in names]:
                raise ShapeError(f"Expected states named {', '.join(names)}, but got {unknown[0]!r}.")
            return [state.get(name) for name in names]
        listed = list(state) if isinstance(state, tuple | list) else [state]
        if len(listed) != len(names):
            raise ShapeError(
                f"Expected {len(names)} state tensors ({', '.join(names)}), but got {len(listed)}."
            )
        return listed

    def _weight_sources(self, graph: Graph) -> dict[str, Source]:
        raise NotImplementedError

    def _formed(self, states: list[Tensor]) -> Any:
        raise NotImplementedError

    def _options_repr(self, **defaults: object) -> str:
        usual = defaults | {"dropout": 0, "bidirectional": False} | dict.fromkeys(_RATES, 0)
        changed = [name for name, value in usual.items() if getattr(self, name) != value]
        options = "".join(f", {name}={getattr(self, name)!r}" for name in changed)
        return f"{self.input_size}, {self.hidden_size}{options}"


def parameter_name(name: str, layer: int, reverse: bool) -> str:
    return f"{name}_l{layer}_reverse" if reverse else f"{name}_l{layer}"


def _whole(name: str, number: Any) -> int:
    try:
        return operator.index(number)
    except TypeError:
        raise TypeError(f"{name} must be an integer, but is {number!r}.") from None


def _rate(name: str, rate: Any) -> float:
    if isinstance(rate, bool) or not isinstance(rate, numbers.Real) or not 0 <= float(rate) <= 1:
        raise ElmanError(f"{name} must be a probability from 0 to 1, but is {rate!r}.")
    return float(rate)
