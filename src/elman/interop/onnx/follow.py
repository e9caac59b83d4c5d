"""Follows an ONNX graph node by node. Constants are computed, and whatever depends on the sequence is a symbol."""

from __future__ import annotations

import math
from collections import ChainMap
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from onnx import GraphProto, NodeProto, helper

from elman.errors import ElmanError, UntraceableError
from elman.interop.onnx.fold import MOVES, NODE_COST, Folder, to_array, well_formed
from elman.interop.onnx.load import MAX_NODES
from elman.interop.onnx.loops import follow_loop
from elman.interop.onnx.operators import RULES, Picked, stacked
from elman.interop.onnx.variants import to_layer
from elman.interop.onnx.walk import RECURRENT, needed
from elman.runtime.network import Layer
from elman.runtime.symbolic import BATCH, TIME, NetworkBuilder, Symbol
from elman.runtime.symbolic.recurrence import States, recur

Tensor = np.ndarray | Symbol | Picked | None  # None is an input that is left out
_MAX_WORK = 500_000  # operations on symbols, where one node can take thousands
_ANY_LENGTH = 1_000_003


class Follower:
    """Follows graphs for a batch of these sizes. An axis of one element is not marked as the batch or as time.

    `cells` describes the Scan nodes of our own exports.
    """

    def __init__(self, opset: int, batch: int = 1, steps: int = 1, cells: Any = None) -> None:
        self.fold, self.batch, self.steps = Folder(opset), batch, steps
        self.terms = NetworkBuilder(batch, steps if steps > 1 else _ANY_LENGTH, _MAX_WORK)
        self.rows = (BATCH,) * (batch > 1)
        self.cells = cells if isinstance(cells, dict) else {}
        self.values: ChainMap[str, Tensor] = ChainMap({"": None})
        self.assumed: dict[
            str, str
        ] = {}  # values that are made of another input, such as a state, with its name
        self.measured: set[str] = set()  # values that are made of shapes
        self.followed: list[NodeProto] = []
        self.in_loop = False
        self._graphs: dict[int, tuple[GraphProto, dict[str, Tensor], list[NodeProto]]] = {}
        self.layers, self.misread = (
            0,
            False,
        )  # those that ran; and whether the inputs were taken for the wrong thing

    def graph(
        self, graph: GraphProto, outputs: Sequence[str] = (), inputs: dict[str, Any] | None = None
    ) -> list[Any]:
        """The values of these outputs, or of all."""
        names = outputs or [output.name for output in graph.output]
        if is_new := id(graph) not in self._graphs:
            self._graphs[id(graph)] = graph, _weights(graph), needed(graph.node, names)
        _, weights, nodes = self._graphs[id(graph)]
        self.values = self.values.new_child(weights | (inputs or {}))
        if self.in_loop:
            self.fold.spend(
                NODE_COST * (20 + len(self.values.maps[0]) + sum(len(node.input) for node in nodes))
            )
        for node in nodes:
            try:
                self.followed.append(node)
                if len(self.followed) > MAX_NODES:
                    raise ElmanError(f"with its loops written out it has more than {MAX_NODES:,} nodes")
                if is_new:
                    self.fold.check(node)
                with well_formed():
                    results = self._node(node, [self._value(name) for name in node.input])
            except ElmanError as error:
                raise unsupported(node, str(error)) from error
            self.values |= {name: result for name, result in zip(node.output, results, strict=False) if name}
        results, self.values = [self._value(name) for name in names], self.values.parents
        return results

    def symbol(self, value: Tensor, name: str = "") -> Any:
        if not isinstance(value, np.ndarray):
            return value.alone() if isinstance(value, Picked) else value
        learned = value.dtype.kind == "f" and value.ndim > 0 and value.any()
        return self.terms.array(value if value.dtype.kind in "fiub" else _floats(value), name, bool(learned))

    def recur(self, layer: Layer, x: Symbol, starts: Sequence[States]) -> tuple[Symbol, list[States]]:
        """As `recurrence.recur`, with time first. A file that is made for one step is called again and again."""
        if x.ndim != 3 or (x.axes[0] != (TIME,) if self.steps > 1 else x.shape[0] > 1) or self.in_loop:
            self.misread = True
            raise UntraceableError("it does not run over the steps of the model's input")
        if self.steps == 1:
            if any(one.numbers is None for given in starts for one in given.values()):
                raise UntraceableError("the graph computes its initial state at every step")
            x = Symbol.of(self.terms, ((TIME,), *x.axes[1:]), x.at(0))
        y, finals = recur(layer, x.permute([1, 0, 2]), starts)
        y, self.layers = y.permute([1, 0, 2]), self.layers + 1
        return y if self.steps > 1 else replace(y[-1:], early=True), finals

    def _value(self, name: str) -> Tensor:
        if name not in self.values:
            raise ElmanError(f"nothing before it gives the value {name!r:.120}")
        return self.values[name]

    def _node(self, node: NodeProto, inputs: list[Any]) -> Sequence[Tensor]:
        op, options = node.op_type, {one.name: helper.get_attribute_value(one) for one in node.attribute}
        varying = [at for at, value in enumerate(inputs) if isinstance(value, Symbol | Picked)]
        self.terms.operation = f"the operator {op}"
        if op in ("Shape", "Size") or not self.measured.isdisjoint(node.input):
            self.measured.update(filter(None, node.output))
        if (varying and op in ("Shape", "Size")) or (op, varying) == ("CastLike", [1]):
            inputs[-1], varying = np.broadcast_to(np.float32(0), _unpicked(inputs[-1]).shape), []
        self._check_assumed(node, inputs, options)
        if op == "If" and not varying:
            return self.graph(options["then_branch" if inputs[0].item() else "else_branch"])
        if op in (*RECURRENT, "Loop", "Scan"):
            results = (
                self._recurrent(node, inputs, options)
                if op in RECURRENT
                else follow_loop(self, node, inputs, options)
            )
        elif not varying:
            return self.fold(node, inputs)
        else:
            results = self._apply(node, inputs, options)
        # onnxruntime is about to compute all this, within no limits.
        self.fold.spend(sum(math.prod(_unpicked(one).shape) for one in results if one is not None))
        return [
            one.numbers if isinstance(one, Symbol) and one.numbers is not None else one for one in results
        ]

    def _check_assumed(self, node: NodeProto, inputs: list[Any], options: dict[str, Any]) -> None:
        """An input beside the sequence may only be moved about, and serve as a state or as lengths."""
        op = node.op_type
        for at, name in enumerate(node.input):
            if name not in self.assumed or op in ("Shape", "Size") or (op in RECURRENT and 4 <= at <= 6):
                continue
            timed = [one for one in inputs if isinstance(one, Symbol) and one.timed]
            is_past = op == "Concat" and timed and timed[0].axes[options["axis"]] == (TIME,)
            if (
                is_past
                or (op == "Loop" and at > 1)
                or (op == "Scan" and at + options["num_scan_inputs"] < len(inputs))
            ):
                continue
            if op not in (*MOVES, "Cast") or not all(
                one is None or type(one) is np.ndarray for one in inputs
            ):
                self.misread = op in RECURRENT and not at
                raise UntraceableError(
                    "its weights must be constants stored in the file"
                    if op in RECURRENT and at
                    else f"it reads {self.assumed[name]!r:.120}, and a model has one input beside its states"
                )
            self.assumed |= dict.fromkeys(node.output, self.assumed[name])

    def _apply(self, node: NodeProto, inputs: list[Any], options: dict[str, Any]) -> list[Any]:
        op = node.op_type
        if op not in RULES:
            raise UntraceableError("elman does not have this operator")
        if op == "Split":
            options["num_outputs"] = len(node.output)
        if op.endswith("Softmax"):  # which once took in all the axes from this one on
            options = {"axis": 1 if (old := self.fold.opset < 13) else -1, "to_end": old} | options
        for at, one in enumerate(inputs if op in ("Mul", "Div") else ()):  # as in y.sum(1) / y.shape[1]
            is_size = node.input[at] in self.measured and type(one) is np.ndarray and one.size == 1
            if is_size and (less := self.terms.steps - one.item()) in (0, 1):
                inputs[at] = Symbol.of(self.terms, (), self.terms.count()) - less

        def results(values: Sequence[Tensor]) -> list[Any]:
            symbols = [*map(self.symbol, values, node.input)]
            while symbols[-1] is None:
                symbols.pop()
            return found if isinstance(found := RULES[op](*symbols, **options), list) else [found]

        # Keras runs a head, or a whole cell, on each step in turn, and joins the results.
        picked = [one for one in inputs if isinstance(one, Picked)]
        if op == "Concat" and len(picked) == len(inputs) and (whole := stacked(picked, options["axis"])):
            return [whole]
        others = [one for one in inputs if isinstance(one, Symbol)]
        if len({one.step for one in picked}) == 1 and all(one.early and not one.timed for one in others):
            found = results([*map(_unpicked, inputs)])
            if not any(one.timed for one in found):
                return [one if one.numbers is not None else Picked(picked[0].step, one) for one in found]
        return results(inputs)

    def _recurrent(self, node: NodeProto, inputs: list[Any], options: dict[str, Any]) -> list[Symbol]:
        x, W, R, B, lengths, h, c, P = (*inputs, *[None] * 5)[:8]
        weights = {key: array for key, array in {"W": W, "R": R, "B": B, "P": P}.items() if array is not None}
        if not isinstance(x, Symbol) or not all(isinstance(one, np.ndarray) for one in weights.values()):
            raise UntraceableError(
                "its weights must be constants stored in the file, and its X must be a sequence"
            )
        layer = to_layer(node.op_type, options, {key: _floats(array) for key, array in weights.items()})
        shape = sides, N, H = len(layer.steps), x.shape[1], layer.steps[0].hidden_size
        if "hidden_size" not in options:  # which onnxruntime insists on
            node.attribute.append(helper.make_attribute("hidden_size", H))
        if lengths is not None and not (
            type(lengths) is np.ndarray and np.array_equal(lengths, x.shape[:1] * N)
        ):
            raise UntraceableError("its sequence_lens cut the sequences short")
        starts = {
            key: self.symbol(value, f"{key}_start")
            for key, value in (("h", h), ("c", c))
            if value is not None
        }
        for start in starts.values():
            if start.shape != shape:
                raise UntraceableError(
                    f"its initial state must have the shape {list(shape)}, but has {list(start.shape)}"
                )
        y, finals = self.recur(
            layer, x, [{key: one[at] for key, one in starts.items()} for at in range(sides)]
        )
        lasts = [self.terms.concat([final[key].unsqueeze(0) for final in finals], 0) for key in finals[0]]
        return [y.reshape(-1, N, sides, H).permute([0, 2, 1, 3]), *lasts]


def unsupported(node: NodeProto, reason: str) -> ElmanError:
    op = node.op_type if node.op_type.isidentifier() else repr(node.op_type)
    return ElmanError(f"The first unsupported node is {node.name!r:.200} ({op:.60}): {reason.rstrip('.')}.")


def _weights(graph: GraphProto) -> dict[str, Tensor]:
    weights: dict[str, Tensor] = {}
    for tensor in graph.initializer:
        try:
            weights[tensor.name] = to_array(tensor)
        except ElmanError as error:
            raise ElmanError(f"The weight {tensor.name!r:.120} cannot be read: {error}.") from error
    return weights


def _unpicked(value: Tensor) -> Any:
    return value.symbol if isinstance(value, Picked) else value


def _floats(array: np.ndarray) -> np.ndarray:
    if array.dtype.kind in "OSUc":
        raise ElmanError(f"its constants must be real numbers, but are {array.dtype}")
    return array.astype(np.float32, copy=False)
