"""Rewrites a graph in the few operations that loop nests run. Axes of length 1 are dropped.

- An element-wise node's arguments all have its shape, or are constants. "copy" is the identity.
- "view" reads its argument's memory; `attrs` is an offset and the strides.
- "concat" has for `attrs` the offset and strides at which each argument is written.
- A matmul takes and gives vectors that are padded to whole registers; `attrs` holds its stacked `Matrix`.
- "taped" is a leaf: the forward node at the position in `attrs`. A state is read only through a copy.
"""

from __future__ import annotations

import math
from collections.abc import Collection, Iterable, Sequence
from typing import NamedTuple

from elman.compiler.autodiff import MATMUL_BACKWARD
from elman.compiler.graph import Builder, Graph, Node
from elman.compiler.plan import Matrix, padded
from elman.compiler.planner import by_argument
from elman.compiler.shapes import ELEMENTWISE, REDUCTIONS, VIEWS, Shape, with_rank

FUSED = (*ELEMENTWISE, "copy")  # what is computed inside whichever nest needs it


def contiguous(shape: Shape) -> tuple[int, ...]:
    """Row-major strides."""
    return tuple(math.prod(shape[axis + 1 :]) for axis in range(len(shape)))


def _squeezed(shape: Shape, along: Sequence[int] | None = None) -> tuple[int, ...]:
    """The shape, or something given for each of its axes, without the axes of length 1."""
    return tuple(item for n, item in zip(shape, shape if along is None else along, strict=True) if n > 1)


class _View(NamedTuple):
    base: int
    shape: Shape
    strides: tuple[int, ...]
    offset: int = 0


class Lowering:
    """Lowers what the roots need. `value(at)` then gives the position of a graph's node in `builder`."""

    def __init__(self, graph: Graph, roots: Iterable[int], lanes: int, taped: Collection[int] = ()) -> None:
        self.graph, self.lanes = graph, lanes
        self.builder = Builder(node for node in graph.nodes if node.op == "weight")
        self._views: dict[int, _View] = {}
        live = sorted(graph.sources(roots, taped))
        matmuls = by_argument(
            graph, (at for at in live if graph.nodes[at].op == "matmul" and at not in taped)
        )
        for at in live:
            node = graph.nodes[at]
            if at in taped:
                self._views[at] = self._new("taped", (), node.shape, (at,))
            elif node.op != "matmul":
                self._views[at] = self._lower(node)
            elif at not in self._views:
                self._matmul(matmuls[node.args[0]])

    def value(self, at: int) -> int:
        return self._node(self._views[at])

    def stored(self, at: int) -> int:
        """The same, as a node that can have memory of its own."""
        return self._owned(self._views[at])

    def base(self, at: int) -> int:
        """The node whose memory holds it: for a matmul, the whole stack's result."""
        return self._views[at].base

    def matrix(self, weights: Iterable[int]) -> Matrix:
        nodes = [self.graph.nodes[at] for at in weights]
        return Matrix(
            tuple(node.name for node in nodes), tuple(node.shape[0] for node in nodes), nodes[0].shape[1]
        )

    def operand(self, parts: Sequence[int]) -> int:
        """These nodes side by side along their last axis, each padded with zeros to whole registers."""
        pieces = []
        for view in (self._views[at] for at in parts):
            pieces.append(view)
            if extra := -view.shape[-1] % self.lanes:
                pieces.append(self._broadcast(self._new("const", (), ()), (*view.shape[:-1], extra)))
        return self._owned(pieces[0] if len(pieces) == 1 else self._concat(pieces, len(pieces[0].shape) - 1))

    def _lower(self, node: Node) -> _View:
        op, shape = node.op, node.shape
        if op == "weight":
            return _View(self.builder.insert(node).at, shape, contiguous(shape))
        if op in ("input", "state", "const"):
            leaf = self.builder.insert(node._replace(shape=_squeezed(shape))).at
            return (
                self._new("copy", [leaf], shape) if op == "state" else _View(leaf, shape, contiguous(shape))
            )
        if op == MATMUL_BACKWARD:
            result = self._product(op, node.args[::2], node.args[1::2], padded(shape[-1], self.lanes))
            return result._replace(shape=shape)
        args = [self._views[arg] for arg in node.args]
        if op in VIEWS:
            return self._view(node, args[0])
        if op == "concat":
            return self._concat(args, node.attrs[0])
        if op in REDUCTIONS:
            reduced = _squeezed(args[0].shape, [axis in node.attrs for axis in range(len(args[0].shape))])
            axes = tuple(axis for axis, gone in enumerate(reduced) if gone)
            return (
                self._new(op, [self._varying(args[0])], shape, axes)
                if axes
                else self._reshape(args[0], shape)
            )
        return self._new(op, [self._node(self._broadcast(arg, shape)) for arg in args], shape)

    def _view(self, node: Node, view: _View) -> _View:
        if node.op == "broadcast":
            return self._broadcast(view, node.shape)
        if node.op == "reshape":
            return self._reshape(view, node.shape)
        if node.op == "transpose":
            return view._replace(shape=node.shape, strides=tuple(view.strides[axis] for axis in node.attrs))
        axis, start, step = node.attrs
        strides = tuple(stride * step if own == axis else stride for own, stride in enumerate(view.strides))
        return _View(view.base, node.shape, strides, view.offset + start * view.strides[axis])

    def _broadcast(self, view: _View, shape: Shape) -> _View:
        strides = (0,) * (len(shape) - len(view.shape)) + view.strides
        own = zip(with_rank(view.shape, len(shape)), strides, strict=True)
        return view._replace(shape=shape, strides=tuple(stride if n > 1 else 0 for n, stride in own))

    def _reshape(self, view: _View, shape: Shape) -> _View:
        """Without a copy, wherever strides can describe the result."""
        runs: list[tuple[int, int]] = []  # the length and stride of each evenly spaced run of axes
        for n, stride in zip(_squeezed(view.shape), _squeezed(view.shape, view.strides), strict=True):
            runs.append((runs.pop()[0] * n, stride) if runs and runs[-1][1] == n * stride else (n, stride))
        strides = []
        for n in reversed(shape):
            length, stride = runs.pop() if n > 1 else (1, 0)
            if length % n:
                return _View(self._owned(view), shape, contiguous(shape))
            strides.append(stride)
            if length > n:
                runs.append((length // n, stride * n))
        return view._replace(shape=shape, strides=tuple(reversed(strides)))

    def _concat(self, parts: Sequence[_View], axis: int) -> _View:
        first = parts[0].shape
        shape = (*first[:axis], sum(part.shape[axis] for part in parts), *first[axis + 1 :])
        strides, places, start = contiguous(shape), [], 0
        for part in parts:
            places.append((start * strides[axis], _squeezed(part.shape, strides)))
            start += part.shape[axis]
        return self._new("concat", [self._varying(part) for part in parts], shape, tuple(places))

    def _matmul(self, members: Sequence[int]) -> None:
        nodes = [self.graph.nodes[at] for at in members]
        widths = [padded(node.width, self.lanes) for node in nodes]
        result = self._product("matmul", nodes[0].args[:1], [node.args[1] for node in nodes], sum(widths))
        for k, (at, node) in enumerate(zip(members, nodes, strict=True)):
            self._views[at] = result._replace(shape=node.shape, offset=sum(widths[:k]))

    def _product(self, op: str, parts: Sequence[int], weights: Sequence[int], width: int) -> _View:
        shape = (*self.graph.nodes[parts[0]].shape[:-1], width)
        return self._new(op, [self.operand(parts)], shape, (self.matrix(weights), math.prod(shape[:-1])))

    def _new(self, op: str, args: Sequence[int], shape: Shape, attrs: tuple = ()) -> _View:
        at = self.builder.insert(Node(op, tuple(args), shape=_squeezed(shape), attrs=attrs)).at
        return _View(at, shape, contiguous(shape))

    def _node(self, view: _View) -> int:
        base, shape = self.builder.nodes[view.base], _squeezed(view.shape)
        strides = _squeezed(view.shape, view.strides)
        if base.op == "const" or (base.shape, contiguous(shape), 0) == (shape, strides, view.offset):
            return view.base
        return self._new("view", [view.base], shape, (view.offset, strides)).base

    def _varying(self, view: _View) -> int:
        """The view as a node that has its shape, which a constant does not."""
        at = self._node(view)
        return self._new("copy", [at], view.shape).base if self.builder.nodes[at].op == "const" else at

    def _owned(self, view: _View) -> int:
        at = self._node(view)
        borrowed = self.builder.nodes[at].op in ("view", "const", "weight")
        return self._new("copy", [at], view.shape).base if borrowed else at
