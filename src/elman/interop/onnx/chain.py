"""The network that an ONNX graph has been found to compute so far.

Exporters wrap their layers in all manner of transposes, reshapes and slices. To follow them without a
pattern for each, the graph is run on *labels*: every element of an input or of a layer's output is a
number of its own. The labels that reach the next layer show exactly what it is given.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import permutations

import numpy as np

from elman.errors import ElmanError
from elman.interop.onnx.variants import last_states
from elman.runtime.format1 import with_scaler
from elman.runtime.network import Array, Layer, Network, identity, linear


@dataclass(frozen=True)
class LinearLayer:
    weight: Array
    bias: Array
    activation: str | None = None

    @property
    def input_size(self) -> int:
        return self.weight.shape[1]


@dataclass(frozen=True)
class Scaler:
    mean: Array
    scale: Array


@dataclass(frozen=True)
class Labels:
    """A tensor that depends on the model's inputs."""

    ids: np.ndarray


class Chain:
    def __init__(self, spend: Callable[[int], None]) -> None:
        self.inputs: dict[str, np.ndarray] = {}  # the labels of each of the graph's inputs
        self.main = ""  # the input that holds the sequence
        self.grid = np.zeros((0, 0), np.int64)  # [T, B]: which of `rows` stands at each place
        self.rows = np.zeros((0, 0), np.int64)  # the main input's labels, a row for each place
        self.finals: list[np.ndarray] = []  # the labels of the recurrent layers' last states
        self._spend = spend
        self._count = 0
        # The newest layer's output has a row of `_width` labels, from `_first` on, for each of `_origins`.
        self._first = self._width = 0
        self._origins = np.zeros(0, np.int64)
        self._layers: list[Layer | LinearLayer] = []
        self._embedding: Array | None = None
        self._scaler: Scaler | None = None
        self._log_softmax = False

    def network(self) -> Network:
        layers = [
            one if isinstance(one, Layer) else linear(one.weight, one.bias, one.activation)
            for one in self._layers
        ]
        if self._log_softmax:
            layers.append(identity(layers[-1].output_size, "log_softmax"))
        if self._scaler:
            layers[0] = with_scaler(layers[0], self._scaler.mean, self._scaler.scale)
        return Network(tuple(layers), self._embedding)

    def label(self, *shape: int) -> np.ndarray:
        """New labels."""
        self._spend(size := math.prod(shape))
        self._count += size
        return np.arange(self._count - size, self._count, dtype=np.int32).reshape(shape)

    def source(self, ids: np.ndarray) -> str | None:
        """The input that all these labels are from."""
        for name, own in self.inputs.items():
            if ids.size and own.flat[0] <= ids.min() and ids.max() <= own.flat[-1]:
                return name
        return None

    def embed(self, tokens: np.ndarray, table: Array) -> np.ndarray:
        if self.main or table.ndim != 2 or not table.size:
            raise ElmanError("a table may be looked up only once, at the start, and must have two axes")
        self._embedding = table
        return self._give(self._take(tokens[..., None]), table.shape[1])

    def linear(self, ids: np.ndarray, weight: Array) -> np.ndarray:
        origins = self._take(self._gathered(ids))
        self._append(LinearLayer(weight, np.zeros(len(weight), np.float32)), ids.shape[-1])
        return self._give(origins, len(weight))

    def arithmetic(self, ids: np.ndarray, op: Callable[[Array, Array], Array], constant: Array) -> np.ndarray:
        """Add, subtract, multiply or divide by a constant of the same shape, by changing what came before."""
        order = self._in_rows(ids := self._gathered(ids))
        origins, width = self._take(ids.ravel()[order]), order.shape[-1]
        rows = constant.ravel()[order]
        operand = rows[0]
        if not np.array_equal(rows, np.broadcast_to(operand, rows.shape), equal_nan=True):
            raise ElmanError("its constant is not the same at every step")
        scales = op in (np.multiply, np.divide)
        if self._layers:
            layer = self._open_linear(width)
            weight = op(layer.weight, operand[:, None]) if scales else layer.weight
            self._layers[-1] = LinearLayer(weight, op(layer.bias, operand))
        elif self._embedding is not None:
            self._embedding = op(self._embedding, operand)
        else:
            old = self._scaler or Scaler(np.zeros(width, np.float32), np.ones(width, np.float32))
            if scales:
                scale = old.scale * operand if op is np.divide else old.scale / operand
                self._scaler = Scaler(old.mean, scale)
            else:
                self._scaler = Scaler(op(old.mean, -operand * old.scale), old.scale)
        return _put_back(self._give(origins, width), order, ids.shape)

    def activate(self, ids: np.ndarray, activation: str) -> np.ndarray:
        """An element-wise activation, or a softmax or "logsoftmax" over the last axis."""
        ids = self._gathered(ids)
        order = _as_it_lies(ids) if activation.endswith("softmax") else self._in_rows(ids)
        origins, width = self._take(ids.ravel()[order]), order.shape[-1]
        if activation == "logsoftmax":
            self._log_softmax = True
        else:
            layer = self._open_linear(width)
            self._layers[-1] = replace(layer, activation=activation)
        return _put_back(self._give(origins, width), order, ids.shape)

    def recur(self, ids: np.ndarray, layer: Layer) -> np.ndarray:
        """The labels [T, B, output size] of a recurrent layer that is given `ids` [T, B, D]."""
        if ids.ndim != 3:
            raise ElmanError(f"its input must have three axes, but has the shape {list(ids.shape)}")
        origins = self._take(ids)
        if not self.grid.size:
            given, own = self.rows[origins].squeeze(), self.inputs[self.main].squeeze()
            orders = permutations(range(own.ndim)) if own.ndim <= 3 else ()
            if not any(np.array_equal(own.transpose(order), given) for order in orders):
                raise ElmanError("the model's input is cut, reordered or folded on the way to it")
            self.grid = origins
        elif not np.array_equal(origins, self.grid):
            raise ElmanError("it does not run over the same steps as the recurrent node before it")
        self._append(layer, ids.shape[-1])
        return self._give(origins, layer.output_size)

    def locate(self, ids: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Which labels are in the newest layer's output, and where in its flattened [B, T, width]."""
        row, column = np.divmod(ids.astype(np.int64) - self._first, self._width)
        inside = (row >= 0) & (row < len(self._origins))
        places = np.argsort(self.grid.T.ravel())
        return inside, places[self._origins[row[inside]]] * self._width + column[inside]

    def covers(self, ids: np.ndarray) -> str | None:
        """Whether the labels are the newest layer's output at "every" step or at the "last", or neither."""
        (T, B), (inside, places) = self.grid.shape, self.locate(ids)
        # A bidirectional node keeps its two directions on an axis of their own.
        whole = np.arange(B * T * self._width).reshape(B, T, 2 - self._width % 2, -1)
        for steps, wanted in (("every", whole), ("last", whole[:, -1])):
            arrangements = (wanted.transpose(order).ravel() for order in permutations(range(wanted.ndim)))
            if inside.all() and places.size == wanted.size and any((places == a).all() for a in arrangements):
                return steps
        return None

    def takes_time_first(self) -> bool:
        T, B = self.grid.shape
        if 1 in (T, B):  # the labels then lie in the same order either way
            return T != B and self.inputs[self.main].shape[:2] == (T, B)
        starts = self.rows[self.grid, 0]
        return bool(starts[1, 0] > starts[0, 1])

    def _gathered(self, ids: np.ndarray) -> np.ndarray:
        """The labels; or, if they are the newest layer's last states in both directions, those at one step."""
        layer, (T, B) = self._layers[-1] if self._layers else None, self.grid.shape
        if not isinstance(layer, Layer) or not layer.steps[-1].reverse or T == 1:
            return ids
        steps = np.concatenate([[0 if one.reverse else T - 1] * one.output_size for one in layer.steps])
        rows = steps * B + np.arange(B)[:, None]
        ends = (self._first + rows * self._width + np.arange(self._width)).ravel()
        if ids.size != ends.size or not np.array_equal(np.sort(ids, None), np.sort(ends)):
            return ids
        self._layers.append(last_states(layer))
        order = np.argsort(ends)
        return self._give(self.grid[-1], self._width).ravel()[order[np.searchsorted(ends[order], ids)]]

    def _in_rows(self, ids: np.ndarray) -> np.ndarray:
        """The flat positions that put the labels in rows again: element-wise work may come in any layout."""
        if not self.main or ids.size % self._width:
            return _as_it_lies(ids)
        return np.argsort(ids, None, kind="stable").reshape(-1, self._width)

    def _take(self, ids: np.ndarray) -> np.ndarray:
        """Check that each row of `ids` is a row of the newest output, and return its place in `rows`."""
        if self._log_softmax:
            raise ElmanError("nothing may follow LogSoftmax")
        if not ids.size or not ids.ndim:
            raise ElmanError("its input is empty or a single number")
        if not self.main:
            self.main = self.source(ids) or ""
            if not self.main or not np.array_equal(np.sort(ids, None), self.inputs[self.main].ravel()):
                raise ElmanError("it takes a part of the model's input, or several inputs joined")
            self.rows = ids.reshape(-1, ids.shape[-1])
            return np.arange(len(self.rows)).reshape(ids.shape[:-1])
        if ids.min() < self._first or ids.max() >= self._first + len(self._origins) * self._width:
            raise ElmanError(
                "it takes more than the output of the layer before it, so the graph is not a chain"
            )
        rows = (ids[..., 0] - self._first) // self._width
        if not np.array_equal(ids, self._first + rows[..., None] * self._width + np.arange(self._width)):
            raise ElmanError("it joins values from different steps, or reorders or drops some of a step's")
        return self._origins[rows]

    def _give(self, origins: np.ndarray, width: int) -> np.ndarray:
        self._first, self._width, self._origins = self._count, width, origins.ravel()
        return self.label(*origins.shape, width)

    def _append(self, layer: Layer | LinearLayer, width: int) -> None:
        if layer.input_size != width:
            raise ElmanError(f"its weights take {layer.input_size} values, but it is given {width}")
        self._layers.append(layer)

    def _open_linear(self, width: int) -> LinearLayer:
        """The last layer if it is linear with no activation yet; else a new one that changes nothing."""
        last = self._layers[-1] if self._layers else None
        if not isinstance(last, LinearLayer) or last.activation:
            self._spend(width * width)
            last = LinearLayer(np.eye(width, dtype=np.float32), np.zeros(width, np.float32))
            self._layers.append(last)
        return last


def _as_it_lies(ids: np.ndarray) -> np.ndarray:
    return np.arange(ids.size).reshape(-1, max((1, *ids.shape)[-1], 1))


def _put_back(rows: np.ndarray, order: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    ids = np.empty(rows.size, rows.dtype)
    ids[order] = rows
    return ids.reshape(shape)
