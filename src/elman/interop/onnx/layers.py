"""A network's layers as ONNX nodes. Values are [T, B, width], since onnxruntime's operators want time first."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import cache, cached_property
from typing import Any

import numpy as np
from onnx import TensorProto

from elman.interop.onnx import scan
from elman.interop.onnx.builder import Draft, state_widths
from elman.interop.onnx.match import Standard, match
from elman.runtime.network import TIME, Layer, Network, Step
from elman.runtime.serialize import describe
from elman.runtime.symbolic import running

FRAMES = "frames"  # the value that holds the input once its rows are joined into steps
_END = np.iinfo(np.int64).max
Results = tuple[str, list[str]]  # a layer's output, and its last states


class NetworkWriter:
    """Writes a network on the value `x`, which is rows [B, T, D] or tokens [B, T].

    `y` is then what `predict` gives, and `shape` its shape. `start(layer, label, width)` gives a state's first value
    [B, width], or "" for zeros; `ends` has the last values by the same labels. `lengths` is int64, [B] or [1].
    """

    def __init__(
        self,
        draft: Draft,
        network: Network,
        x: str,
        start: Callable[[Layer, str, int], str] = lambda layer, label, width: "",
        lengths: str = "",
    ) -> None:
        self.draft, self.add, self.network, self.x, self._given = draft, draft.add, network, x, lengths
        self.ends: dict[str, str] = {}
        self.cells: dict[str, Any] = {}  # so that an import can rebuild each Scan
        self._values = [self.add("Transpose", self._steps(), perm=[1, 0, 2])]
        self._whole, self._last = _needed_whole(network), cache(self._last_step)
        for at, layer in enumerate(network.layers):
            assert isinstance(layer, Layer)  # `export` has refused a baseline backbone
            widths = state_widths(at, layer)
            y, ends = self._layer(at, layer, [start(layer, label, width) for label, width in widths.items()])
            self._values.append(y)
            self.ends |= zip(widths, ends, strict=False)
        self.y, self.shape = self._output()

    def _steps(self) -> str:
        network, draft, add = self.network, self.draft, self.add
        if network.embedding is not None:
            return add("Gather", draft.constant("embedding", network.embedding), self.x)
        if network.frame == 1:
            return self.x
        frame = draft.integers(network.frame)
        used = add("Mul", add("Div", add("Shape", self.x, start=1, end=2), frame), frame)
        rows = add("Slice", self.x, draft.integers(0), used, draft.integers(1))
        draft.node("Reshape", [rows, draft.integers(0, -1, network.widths[0])], [FRAMES], FRAMES)
        return FRAMES

    def _output(self) -> tuple[str, list[int | str]]:
        network, draft, add = self.network, self.draft, self.add
        shape = network.output_shape or (TIME, network.output_size)
        y = self._last(len(network.layers)) if network.pooled else self._values[-1]
        if self._given:
            y = add(
                "Where", self._slice(self._real, 0, 1) if network.pooled else self._real, y, draft.number(0)
            )
        if network.pooled:
            sizes = network.output_shape or ()
            return add("Reshape", y, draft.integers(-1, *sizes)), ["batch", *sizes]
        sizes = tuple(n for n in shape if n != TIME)
        y = y if sizes == (network.output_size,) else add("Reshape", y, draft.integers(0, 0, *sizes))
        order, time = [*range(2, 2 + len(sizes))], "time" if network.frame == 1 else "frames"
        order.insert(shape.index(TIME), 0)
        return add("Transpose", y, perm=[1, *order]), ["batch", *(time if n == TIME else n for n in shape)]

    def _layer(self, at: int, layer: Layer, starts: list[str]) -> Results:
        name, step, sources = f"layer{at}", layer.steps[0], self.network.sources(at)
        kind, whole = _kind(layer), at + 1 in self._whole
        parts = [self._last(k) if _reads_last(layer, whole) else self._values[k] for k in sources]
        x = parts[0] if len(parts) == 1 else self.add("Concat", *parts, axis=2)
        if not layer.has_state:
            sized = [(part, self.network.widths[k]) for part, k in zip(parts, sources, strict=True)]
            return scan.stateless(self.draft, name, step, x, sized, self.network.embedding), []
        if kind == "delay":
            return self._delay(step, x, starts[0])
        if kind in ("sum", "count", "first") or (kind == "max" and not whole and not step.reverse):
            return self._pooling(kind, step, x, starts, whole)
        if matches := _matches(layer):
            return self._standard(name, layer, matches, x, starts)
        return self._scan(name, layer, x, starts)

    def _standard(
        self, name: str, layer: Layer, matches: list[Standard], x: str, starts: list[str]
    ) -> Results:
        draft, add, first, sides = self.draft, self.add, matches[0], len(matches)
        count, backwards = len(starts) // sides, layer.steps[-1].reverse
        arrays = {key: np.stack([standard.inputs[key] for standard in matches]) for key in first.inputs}
        if "P" in arrays and not arrays["P"].any():  # many runtimes have no peepholes
            del arrays["P"]
        W, R, B, *P = (draft.constant(f"{name}.{key}", array) for key, array in arrays.items())
        rows = [start and add("Unsqueeze", start, draft.integers(0)) for start in starts]
        if sides == 2:
            rows = [rows[k] and add("Concat", *rows[k::count], axis=0) for k in range(count)]
        lengths = add("Cast", self._lengths, to=TensorProto.INT32) if backwards and self._given else ""
        y, *finals = (f"{name}.{key}" for key in ("Y", "Y_h", "Y_c")[: count + 1])
        attributes = {key: v * sides if key == "activations" else v for key, v in first.attributes.items()}
        attributes["direction"] = "bidirectional" if sides == 2 else "reverse" if backwards else "forward"
        attributes["hidden_size"] = layer.steps[0].output_size
        draft.node(first.op, [x, W, R, B, lengths, *rows, *P], [y, *finals], name, **attributes)
        if sides == 1:
            y, *ends = (add("Squeeze", key, draft.integers(-3)) for key in (y, *finals))
            return y, ends
        y = add("Reshape", add("Transpose", y, perm=[0, 2, 1, 3]), draft.integers(0, 0, -1))
        indices = [draft.constant(f"direction{at}", np.array(at, np.int64)) for at in range(2)]
        return y, [add("Gather", final, index) for index in indices for final in finals]

    def _scan(self, name: str, layer: Layer, x: str, starts: list[str]) -> Results:
        widths = state_widths(0, layer).values()
        starts = [start or self._zeros(width) for start, width in zip(starts, widths, strict=True)]
        backwards = [int(step.reverse) for step in layer.steps]
        masks = [self._real] if backwards[-1] and self._given else []
        ends, ys = [f"{name}.last{at}" for at in range(len(starts))], [f"{name}.Y{at}" for at in backwards]
        self.cells[name] = [describe(step) for step in layer.steps]
        self.draft.node(
            "Scan",
            [*starts, *masks, *[x] * len(ys)],
            [*ends, *ys],
            name,
            body=scan.body(self.draft, name, layer, bool(masks)),
            num_scan_inputs=len(masks) + len(ys),
            scan_input_directions=[1] * len(masks) + backwards,
            scan_output_directions=backwards,
        )
        return ys[0] if len(ys) == 1 else self.add("Concat", *ys, axis=2), ends

    def _delay(self, step: Step, x: str, start: str) -> Results:
        draft, add, width, lags = self.draft, self.add, step.input_size, _lags(step)
        longest = max(lags)
        past = add("Reshape", start or self._zeros(longest * width), draft.integers(0, longest, width))
        past = add("Transpose", past, perm=[1, 0, 2])
        if step.reverse:
            joined = add("Concat", self._masked(x, 0), past, axis=0)
            taps = [self._slice(joined, lag, lag - longest or _END) for lag in lags]
        else:
            joined = add("Concat", past, x, axis=0)
            taps = [self._slice(joined, longest - lag, -lag) for lag in lags]
        end = add("Flatten", add("Transpose", self._slice(joined, -longest, _END), perm=[1, 0, 2]))
        return taps[0] if len(taps) == 1 else add("Concat", *taps, axis=2), [end]

    def _pooling(self, kind: str, step: Step, x: str, starts: list[str], whole: bool) -> Results:
        """Where only the last step's result is needed, a reduction is enough."""
        draft, add, (held, *started) = self.draft, self.add, starts
        time = draft.integers(0)
        if kind == "count":  # a one for each step, whatever it holds
            x = add("Pow", self._slice(x, 0, 1, axis=2), draft.number(0))
        if kind == "first":
            y = x if step.reverse else self._slice(x, 0, 1)
        elif kind == "max":
            y = add("ReduceMax", self._masked(x, -math.inf), axes=[0])
        elif whole or step.reverse:
            axis = draft.constant("time_axis", np.array(0, np.int64))
            y = add("CumSum", self._masked(x, 0), axis, reverse=int(step.reverse))
        else:
            y = add("ReduceSum", self._masked(x, 0), time)
        if held and started:
            kept = held if kind == "first" else add("Max", held, y)
            y = add("Where", add("Cast", started[0], to=TensorProto.BOOL), kept, y)
        elif held:
            y = add("Add", y, held)
        end = add("Squeeze", self._slice(y, -1, _END) if whole and kind != "first" else y, time)
        ends = [end, add("Pow", end, draft.number(0))]
        if kind == "first" and whole:
            y = add("Expand", y, add("Concat", self._size(0), draft.integers(1, 1), axis=0))
        return y, ends

    def _last_step(self, value: int) -> str:
        """[1, B, width]."""
        add, x = self.add, self._values[value]
        if value not in self._whole or not self._given:
            return self._slice(x, -1, _END) if value in self._whole else x
        last = add(
            "Reshape", add("Sub", self._lengths, self.draft.integers(1)), self.draft.integers(1, -1, 1)
        )
        places = add("Expand", last, self.draft.integers(1, 1, self.network.widths[value]))
        return add("GatherElements", x, places, axis=0)

    @cached_property
    def _lengths(self) -> str:
        """[B], in steps."""
        add, frame = self.add, self.network.frame
        steps = self._given if frame == 1 else add("Div", self._given, self.draft.integers(frame))
        return add("Expand", add("Min", steps, self._size(0)), self._size(1))

    @cached_property
    def _real(self) -> str:
        """[T, B, 1]: whether a step lies within its sequence's length."""
        draft, add = self.draft, self.add
        zero, one = (draft.constant(f"whole{n}", np.array(n, np.int64)) for n in (0, 1))
        steps = add("Range", zero, add("Squeeze", self._size(0)), one)
        lengths = add("Unsqueeze", self._lengths, draft.integers(1))
        return add("Less", add("Unsqueeze", steps, draft.integers(1, 2)), lengths)

    def _masked(self, x: str, fill: float) -> str:
        return self.add("Where", self._real, x, self.draft.number(fill)) if self._given else x

    def _zeros(self, width: int) -> str:
        return self.add(
            "ConstantOfShape", self.add("Concat", self._size(1), self.draft.integers(width), axis=0)
        )

    def _size(self, axis: int) -> str:
        return self.add("Shape", self._values[0], start=axis, end=axis + 1)

    def _slice(self, x: str, start: int, stop: int, axis: int = 0) -> str:
        return self.add("Slice", x, *map(self.draft.integers, (start, stop, axis)))


def _needed_whole(network: Network) -> set[int]:
    """The values that are written for every step. Of the others, such as a classifier's head, only the last is."""
    whole = {0} if network.pooled else {0, len(network.layers)}
    for at, layer in reversed([*enumerate(network.layers)]):
        assert isinstance(layer, Layer)
        kind = _kind(layer)
        if layer.has_state and kind != "first" and (kind in (None, "delay") or layer.steps[0].reverse):
            whole.add(at + 1)
        if not _reads_last(layer, at + 1 in whole):
            whole.update(network.sources(at))
    return whole


def _reads_last(layer: Layer, whole: bool) -> bool:
    return layer.steps[0].reverse and _kind(layer) == "first" if layer.has_state else not whole


def _kind(layer: Layer) -> str | None:
    """Which of `running`'s graphs the layer is, if any."""
    step, *others = layer.steps
    kind, width = next(iter(step.graph.updates), None), step.input_size
    if others or step.hidden_size:
        return None
    if kind == "past":
        kind, graph = "delay", running.delays(width, lags) if min(lags := _lags(step)) > 0 else None
    elif kind == "count":
        graph = running.counter(width)
    else:
        graph = running.pooling(kind, width) if kind in ("sum", "max", "first") else None
    return kind if graph == step.graph else None


def _lags(step: Step) -> list[int]:
    nodes, width = step.graph.nodes, step.input_size
    y, longest = nodes[step.graph.outputs["y"]], step.graph.widths("state")["past"] // width
    parts = [nodes[arg] for arg in y.args] if y.op == "concat" else [y]
    lags = [longest - part.attrs[1] // width for part in parts if part.op == "slice"]
    return lags or [*range(longest, 0, -1)] or [0]


def _matches(layer: Layer) -> list[Standard]:
    """Each direction as a standard operator, if one node can hold them all."""
    found = [standard for direction in layer.steps if (standard := match(direction))]
    kinds = [(standard.op, standard.attributes, standard.inputs["R"].shape) for standard in found]
    return found if len(found) == len(layer.steps) and kinds[0] == kinds[-1] else []
