"""Recurrent layers and backbones as a network holds them, and how the tracer takes each one whole."""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any
from unittest.mock import patch

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.utils.parametrize import is_parametrized, type_before_parametrizations

from elman.compiler.rewrite import with_zoneout
from elman.errors import UntraceableError
from elman.nn import scan_trees, torch_layers
from elman.nn.layers import Layers
from elman.nn.scan import Scan
from elman.nn.scan_graph import to_step
from elman.nn.stand_in import recast
from elman.nn.swap import STAND_INS
from elman.nn.tracer.whole import SequenceRecorder
from elman.runtime.network import AnyLayer, Layer, Step
from elman.runtime.symbolic import Symbol
from elman.runtime.symbolic.recurrence import States, recur


def to_layers(module: Any) -> tuple[AnyLayer, ...]:
    """What a recurrent layer of elman.nn or torch.nn, or a backbone, computes in evaluation mode."""
    if hasattr(module, "to_layers"):
        return module.to_layers()
    module = _with_present_weights(module)
    if type(module) in STAND_INS:
        module = recast(module, STAND_INS[type(module)])

    def step(layer: int, reverse: bool) -> Step:
        graph = with_zoneout(module.graph(layer), module.zoneout) if module.zoneout else module.graph(layer)
        weights = {
            name: weight.detach().to("cpu", torch.float32, copy=True).contiguous().numpy()
            for name, weight in module.cell_weights(layer, reverse).items()
        }
        return Step(module.cell.name, graph, weights, module.hidden_size, reverse)

    reverses = (False, True)[: module.directions]
    return tuple(
        Layer(tuple(step(layer, reverse) for reverse in reverses)) for layer in range(module.num_layers)
    )


def _with_present_weights(module: Any) -> Any:
    """A parametrised module as a plain one, whose weights are what the parametrisations give in evaluation mode."""
    if not is_parametrized(module):
        return module
    # Spectral norm changes its buffers whenever it runs in training mode.
    computed = copy.deepcopy(module.parametrizations).eval()
    kind: Any = type_before_parametrizations(module)
    plain = kind.__new__(kind)
    vars(plain).update(vars(module), _parameters=dict(module._parameters), _modules=dict(module._modules))
    del plain._modules["parametrizations"]
    with torch.no_grad():
        plain._parameters.update({name: nn.Parameter(compute()) for name, compute in computed.items()})
    if isinstance(plain, nn.RNNBase):
        plain._init_flat_weights()
    return plain


@contextmanager
def taken_whole(recorder: SequenceRecorder, network: nn.Module) -> Iterator[None]:
    """Within this, the network's layers do not run. They give zeros of the right shapes, bound to symbols."""
    with ExitStack() as patches:
        for module in network.modules():
            if found := _rule(module):
                patches.enter_context(
                    patch.dict(vars(module), {found[0]: partial(_call, recorder, found[1], module)})
                )
        yield


def _rule(module: nn.Module) -> tuple[str, Callable[..., Any]] | None:
    """The method to replace, and what replaces it."""
    if isinstance(module, Layers):
        return "_run", _elman_layer
    if isinstance(module, Scan):
        return "_scan", _scan
    return ("forward", _backbone) if hasattr(module, "to_layers") else None


def _call(recorder: SequenceRecorder, rule: Any, module: Any, *args: Any, **options: Any) -> Any:
    with recorder.translating(f"the initial state of {type(module).__name__}"):
        return rule(recorder, module, *args, **options)


def _stacked(
    recorder: SequenceRecorder,
    layers: Sequence[AnyLayer],
    x: Tensor,
    given: dict[str, Any],
    batch_first: bool,
) -> tuple[Symbol, dict[str, Symbol]]:
    """The output and the last states of stacked layers, with the states as torch has them: [passes, B, ...]."""
    if not isinstance(x, Tensor) or x.dim() != 3:
        raise UntraceableError("a recurrent layer is given something other than one tensor with three axes")
    y, finals = recorder.read(x), list[States]()
    y = y if batch_first else y.transposed(0, 1)
    starts = {name: recorder.read(one) for name, one in given.items() if one is not None}
    for layer in layers:
        passes = range(len(finals), len(finals) + len(getattr(layer, "steps", ())))
        y, last = recur(
            layer,
            y,
            [{name: one[at].reshape(y.shape[0], -1) for name, one in starts.items()} for at in passes],
        )
        finals += last
    states = {name: y.terms.concat([one[name][None] for one in finals], 0) for name in given}
    return y if batch_first else y.transposed(0, 1), states


def _bound(
    recorder: SequenceRecorder, symbol: Symbol, like: Tensor, shape: Sequence[int] | None = None
) -> Tensor:
    symbol = symbol.reshape(*shape) if shape else symbol
    recorder.bind(tensor := like.new_zeros(symbol.shape), symbol)
    return tensor


def _plain(lengths: Any, resets: Any, steps: int) -> None:
    if resets is not None or (lengths is not None and bool((torch.as_tensor(lengths) != steps).any())):
        raise UntraceableError(
            "it gives a layer lengths or resets. Leave them out, and give `lengths` to predict"
        )


def _elman_layer(
    recorder: SequenceRecorder,
    layer: Any,
    x: Any,
    state: Any,
    lengths: Any,
    resets: Any,
    read: Any,
    lookup: Any = None,
) -> Any:
    if read:
        raise UntraceableError("it reads out a layer's gates")
    if isinstance(x, tuple | list) and all(isinstance(one, Tensor) for one in x):
        x = _bound(recorder, recorder.builder.concat([*map(recorder.read, x)], -1), x[0])
    given = dict(
        zip(
            layer.state_shapes,
            [None] * len(layer.state_shapes) if state is None else layer._listed(state),
            strict=True,
        )
    )
    y, states = _stacked(recorder, to_layers(layer), x, given, layer.batch_first)
    _plain(lengths, resets, x.shape[layer.batch_first])
    finals = [
        _bound(recorder, one, x, (*one.shape[:2], *layer.state_shapes[name])) for name, one in states.items()
    ]
    return _bound(recorder, y, x), layer._formed(finals), {}


def _torch_layer(
    recorder: SequenceRecorder, func: Any, x: Tensor, state: Any, weights: Any, *options: Any
) -> Any:
    bias, count, _, _, bidirectional, batch_first = options
    if any(map(recorder.varies, weights)):
        raise UntraceableError("a recurrent layer's weights depend on the input")
    first, *rest = states = state if func is torch.lstm else [state]
    H, kind = states[-1].shape[-1], getattr(torch_layers, func.__name__.split("_")[0].upper())
    settings: dict[str, Any] = {"proj_size": first.shape[-1] % H} if rest else {}
    settings |= {"nonlinearity": func.__name__[4:]} if kind is torch_layers.RNN else {}
    layer = kind(x.shape[-1], H, count, bias=bias, bidirectional=bidirectional, device="meta", **settings)
    layer.load_state_dict(dict(zip(layer._flat_weights_names, weights, strict=True)), assign=True)
    recorder.builder.operation = f"the initial state of {kind.__name__}"
    y, finals = _stacked(
        recorder, to_layers(layer), x, dict(zip(layer.state_shapes, states, strict=True)), batch_first
    )
    return tuple(_bound(recorder, one, x) for one in (y, *finals.values()))


def _scan(recorder: SequenceRecorder, layer: Scan, xs: Any, state: Any, lengths: Any, resets: Any) -> Any:
    loop, inputs, firsts = layer._arguments(xs, None)
    (B, T), terms = inputs[0].shape[:2], recorder.builder
    _plain(lengths, resets, T)
    if state is not None:
        raise UntraceableError("it gives a Scan a state. Make that its `initial`")
    step = to_step(layer, loop.inputs, [(tuple(x.shape[2:]), x.dtype) for x in inputs])
    outputs, _ = loop.run([x[:, :1] for x in inputs], firsts, None)
    y, (finals,) = recur(
        Layer((step,)), terms.concat([recorder.read(x).reshape(B, T, -1) for x in inputs], 2)
    )
    ends = np.cumsum([0, *(one[0, 0].numel() for one in outputs)]).tolist()
    ys = [
        _bound(recorder, y[..., ends[at] : ends[at + 1]], one, (B, T, *one.shape[2:]))
        for at, one in enumerate(outputs)
    ]
    states = [
        _bound(recorder, one, first, first.shape) for one, first in zip(finals.values(), firsts, strict=False)
    ]
    return scan_trees.rebuild(loop.outputs, ys), scan_trees.rebuild(layer._state, states)


def _backbone(
    recorder: SequenceRecorder,
    module: Any,
    x: Tensor,
    state: Any = None,
    lengths: Any = None,
    resets: Any = None,
) -> Any:
    if state:
        raise UntraceableError(f"it gives {type(module).__name__} a state")
    _plain(lengths, resets, x.shape[1])
    return _bound(recorder, _stacked(recorder, module.to_layers(), x, {}, True)[0], x), {}


def _one_hot(recorder: SequenceRecorder, func: Any, tokens: Tensor, num_classes: int = -1) -> Tensor:
    if num_classes < 1:
        raise UntraceableError("one_hot needs its num_classes")
    return _bound(
        recorder, recorder.builder.embed(recorder.read(tokens), np.eye(num_classes, dtype="f4")), tokens
    )


FUNCTIONS: dict[str, Callable[..., Any]] = {
    "lstm": _torch_layer,
    "gru": _torch_layer,
    "rnn_tanh": _torch_layer,
    "rnn_relu": _torch_layer,
    "one_hot": _one_hot,
}
