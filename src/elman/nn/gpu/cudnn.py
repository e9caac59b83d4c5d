"""Hands a whole stack to cuDNN, where it computes exactly what one of torch.nn's layers does."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache
from typing import NamedTuple, Protocol

import torch
from torch import Tensor

from elman import cells
from elman.compiler.sequences import Sequences
from elman.compiler.trace import Cell
from elman.nn import internals, torch_names
from elman.nn.batch import Batch
from elman.nn.gpu.launch import why_no_triton
from elman.nn.paths import why_only_torch
from elman.nn.step import Step


class LayerStack(Protocol):
    """What cuDNN needs to know of a stack of layers."""

    input_size: int
    hidden_size: int
    output_size: int
    num_layers: int
    bidirectional: bool
    training: bool
    dropout: float
    recurrent_dropout: float
    weight_drop: float
    zoneout: float
    _steps: list[str]
    _sums: list[tuple[str, ...]]

    @property
    def directions(self) -> int: ...

    def _parameter(self, name: str, layer: int, reverse: bool) -> Tensor: ...

    def _passes(self) -> Iterator[tuple[int, bool]]: ...


class _Kind(NamedTuple):
    module: Callable[..., torch.nn.Module]
    function: Callable[..., tuple[Tensor, ...]]
    gates: tuple[str, ...]


_KINDS = {
    cells.rnn: _Kind(torch.nn.RNN, torch.rnn_tanh, torch_names.RNN_GATES),
    cells.relu_rnn: _Kind(torch.nn.RNN, torch.rnn_relu, torch_names.RNN_GATES),
    cells.lstm: _Kind(torch.nn.LSTM, torch.lstm, torch_names.LSTM_GATES),
    cells.gru: _Kind(torch.nn.GRU, torch.gru, torch_names.GRU_GATES),
}


def why_not_cudnn(layer: LayerStack, x: Tensor) -> str | None:
    """For a call with no lengths, resets or read-outs."""
    if _kind(layer._steps[0], layer.hidden_size) is None:
        return "it has no such cell"
    if layer.zoneout or (layer.training and (layer.recurrent_dropout or layer.weight_drop)):
        return "it has no zoneout, recurrent_dropout or weight_drop"
    if not _accepts(x):
        return f"it is switched off, absent, or not for {x.dtype}"
    if torch.is_autocast_enabled(x.device.type) and not why_no_triton(x.device):
        return "under autocast it would carry the states in 16 bits"
    return why_only_torch([x])


def takes(layer: LayerStack, batch: Batch) -> bool:
    if torch.compiler.is_compiling() or torch.jit.is_tracing() or internals.dispatch_modes():
        return False  # a traced graph holds elman's own operator, which runs on any device
    plain = batch.lengths is None and batch.resets is None and batch.x.numel() > 0
    return plain and why_not_cudnn(layer, batch.x) is None


def run_cudnn(layer: LayerStack, batch: Batch, initial: Sequence[Tensor]) -> tuple[Tensor, list[Tensor]]:
    """The last layer's output, and the final states of all."""
    kind = _kind(layer._steps[0], layer.hidden_size)
    assert kind is not None
    states = [state.contiguous() for state in initial]
    # cuDNN can differentiate only in training mode, and without dropout that mode changes nothing else.
    dropout, training = layer.dropout if layer.training else 0.0, layer.training or torch.is_grad_enabled()
    with torch.autocast(batch.x.device.type, enabled=False):
        weights = _flat_weights(layer, kind, batch.x)
        hx = states if len(states) > 1 else states[0]
        common = (hx, weights, True, layer.num_layers, dropout, training)
        if batch.batch_sizes is None:
            y, *finals = kind.function(batch.x, *common, layer.bidirectional, not batch.time_major)
        else:
            Sequences.packed(batch.batch_sizes.tolist(), len(batch.x))
            y, *finals = kind.function(batch.x, batch.batch_sizes, *common, layer.bidirectional)
    return y.contiguous(), finals


def _accepts(x: Tensor) -> bool:
    return x.is_cuda and torch.backends.cudnn.is_available() and torch.backends.cudnn.is_acceptable(x)


@lru_cache(maxsize=256)
def _kind(text: str, hidden: int) -> _Kind | None:
    graph = Step.of(text).graph

    def is_same(cell: Cell) -> bool:
        other = cell.sized(graph.widths("input")["x"], hidden)
        return (other.nodes, other.updates) == (graph.nodes, graph.updates)

    output = graph.output_widths["y"]
    kinds = _KINDS | ({cells.projected_lstm(output): _KINDS[cells.lstm]} if output < hidden else {})
    return next((kind for cell, kind in kinds.items() if is_same(cell)), None)


def _flat_weights(layer: LayerStack, kind: _Kind, like: Tensor) -> list[Tensor]:
    """torch.nn's list of weights, as views of one buffer. Given anything else, torch warns at every call."""
    zeros, names = like.new_zeros(layer.hidden_size), _parameter_names(layer, kind.gates)
    stacks = [
        [layer._parameter(name, *where) if name else zeros for name in stack]
        for where in layer._passes()
        for stack in names
    ]
    sizes = (layer.input_size, layer.hidden_size, layer.num_layers, layer.output_size // layer.directions)
    order = _order(kind.module, sizes, layer.bidirectional, like.device)
    flat = torch.cat([piece.flatten() for at in order for piece in stacks[at]])
    parts = dict(zip(order, flat.split([sum(map(Tensor.numel, stacks[at])) for at in order]), strict=True))
    return [parts[at].view(-1, *stack[0].shape[1:]) for at, stack in enumerate(stacks)]


def _parameter_names(layer: LayerStack, gates: Sequence[str]) -> list[Sequence[str]]:
    """For each of torch.nn's parameters, the layer's own that make it up. "" stands for a gate's worth of zeros."""
    own = {name for names in layer._sums for name in names}
    projection = [[name] for name in (torch_names.PROJECTION, torch_names.CELL_PROJECTION) if name in own]
    if own.intersection(torch_names.STACKED):
        return [*([name] if name in own else [""] * len(gates) for name in torch_names.STACKED), *projection]
    weights = (torch_names.gate_weights(gate, own) for gate in gates)
    by_gate = [(ih, hh, bias, "" if second == bias else second) for ih, hh, bias, second in weights]
    return [*zip(*by_gate, strict=True), *projection]


@lru_cache(maxsize=256)
def _order(
    make: Callable[..., torch.nn.Module], sizes: tuple[int, ...], bidirectional: bool, device: torch.device
) -> list[int]:
    """The order in which cuDNN keeps torch.nn's parameters. It is not documented, so a layer is made to see it."""
    D, H, L, output = sizes
    module = make(
        D, H, L, bidirectional=bidirectional, device="meta", **{"proj_size": output} if output < H else {}
    )
    offsets = [weight.storage_offset() for weight in module.to_empty(device=device).parameters()]
    return sorted(range(len(offsets)), key=offsets.__getitem__)
