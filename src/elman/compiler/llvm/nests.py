"""Emits a loop nest: element-wise work and reductions on values of any shape."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import reduce
from typing import NamedTuple

from llvmlite import ir

from elman.compiler.graph import Graph
from elman.compiler.llvm.builder import F32, I32, VOID, Code, Int, Number, Pointer, Variable
from elman.compiler.llvm.maps import BLOCK_NODES, REDUCE, real_lanes
from elman.compiler.llvm.maths import Maths
from elman.compiler.plan import Access, Nest, Slot, Space, Store

_UNROLLED_FLOATS = 64  # an inner axis up to this long is held in registers
_UNROLLED_NODES = 48


def lane_floats(nest: Nest, lanes: int) -> int:
    """The working space that a nest needs: a register for each result of a reduction along the vector axis."""
    return lanes * sum(_results(nest, store) for store in nest.stores if _across_lanes(store))


class Row(NamedTuple):
    """Where the row that a nest works on lies."""

    place: Callable[[Access, bool], Pointer]  # an access's first element, given whether it is written
    ahead: Mapping[
        Space, Number
    ]  # for the spaces that outgrow the caches, the floats to the row that comes next
    scratch: Pointer  # of `lane_floats`


def emit_nest(code: Code, graph: Graph, nest: Nest, row: Row) -> None:
    _Emitter(code, graph, nest, row).emit()


def _across_lanes(store: Store) -> bool:
    return bool(store.reduction) and not store.target.strides[-1]


def _results(nest: Nest, store: Store) -> int:
    return math.prod(n for n, stride in zip(nest.shape, store.target.strides, strict=True) if stride)


class _Emitter:
    """There is a loop for each axis, except that a short last axis is written out as a few columns.

    Each node is computed in the outermost loop that it varies in. Each reduction is held in registers through the
    innermost loops that it reduces over.
    """

    def __init__(self, code: Code, graph: Graph, nest: Nest, row: Row) -> None:
        place, self.ahead, space = row
        self.code, self.graph, self.nest, self.maths, self.lanes = code, graph, nest, Maths(code), code.lanes
        self.needed = sorted(graph.sources((store.node for store in nest.stores), nest.loads))
        self.width = nest.shape[-1]
        short = len(nest.shape) > 1 and self.width <= _UNROLLED_FLOATS and len(self.needed) <= _UNROLLED_NODES
        self.unrolled = short or self.width <= self.lanes
        self.loops = len(nest.shape) - self.unrolled
        self.columns = range(0, self.width, self.lanes) if self.unrolled else range(1)
        self.indices: list[Int] = []  # of the loops that are open

        self.sources = {at: place(access, False) for at, access in nest.loads.items()}
        self.targets = {store: place(store.target, True) for store in nest.stores}
        self.partials: dict[Store, Pointer] = {}
        for store in filter(_across_lanes, nest.stores):
            self.partials[store], space = space, space + _results(nest, store) * self.lanes

        self.depths: dict[int, int] = {}  # the number of loops that each node must be inside
        self.uniform: set[int] = set()  # the nodes that are the same in every column
        for at in self.needed:
            args = graph.nodes[at].args
            if at in nest.loads:
                self.depths[at], same = self._depth(nest.loads[at]), not nest.loads[at].strides[-1]
            else:
                self.depths[at], same = (
                    max(map(self.depths.__getitem__, args), default=0),
                    self.uniform >= {*args},
                )
            self.uniform |= {at} if same else set()
        self.values: dict[tuple[int, int], ir.Value] = {}  # by node and column
        self.totals: dict[tuple[Store, int], Variable] = {}

    def emit(self) -> None:
        code, lanes = self.code, self.lanes
        for store in filter(self._revisited, self.nest.stores):
            start = code.constant(REDUCE[store.reduction or ""][1])
            count = _results(self.nest, store) * (lanes if store in self.partials else 1)
            with code.loop(0, count, lanes) as at:
                self._write_lanes(self.partials.get(store, self.targets[store]) + at, start, at, count)
        self._level()
        for store, partial in self.partials.items():
            count = _results(self.nest, store)
            with code.loop(0, count // lanes * lanes, lanes) as at:
                self._prefetched(self.targets[store] + at, store.target).store(
                    self._fold(store, partial + at * lanes, lanes)
                )
            if rest := count % lanes:
                folded = self._fold(store, partial + (count - rest) * lanes, rest)
                self._write_lanes(self.targets[store] + (count - rest), folded, 0, rest)

    def _level(self) -> None:
        depth = len(self.indices)
        for count, at in enumerate((at for at in self.needed if self.depths[at] == depth), 1):
            if count % BLOCK_NODES == 0:
                self.code.next_block()
            for column in self.columns:
                repeated = column and at in self.uniform
                self.values[at, column] = self.values[at, 0] if repeated else self._compute(at, column)
        with self._reducing(depth):
            if depth == self.loops:
                self._store_all()
            else:
                step = self.lanes if depth == len(self.nest.shape) - 1 else 1
                with self.code.loop(0, self.nest.shape[depth], step) as index:
                    backwards = self.nest.descending and depth == 0 < len(self.nest.shape) - 1
                    self.indices.append(self.nest.shape[0] - 1 - index if backwards else index)
                    self._level()
                    self.indices.pop()

    def _compute(self, at: int, column: int) -> ir.Value:
        node = self.graph.nodes[at]
        if at in self.nest.loads:
            return self._read(self.sources[at], self.nest.loads[at], column)
        if node.op == "const":
            return self.code.constant(node.value)
        args = [self.values[arg, column] for arg in node.args]
        return args[0] if node.op == "copy" else getattr(self.maths, node.op)(*args)

    def _store_all(self) -> None:
        for store in self.nest.stores:
            for column in self.columns:
                value, target = self.values[store.node, column], self.targets[store]
                if store.reduction:
                    combine, start = REDUCE[store.reduction]
                    total = self.totals.get((store, column)) or self.totals[store, 0]
                    # The lanes past the end hold anything, NaN included.
                    if store in self.partials and (real := self._real(self._column(column), self.width)):
                        value = self.code.builder.select(real, value, self.code.constant(start))
                    total.set(getattr(self.maths, combine)(total.get(), value))
                    continue
                if isinstance(store.target.memory, str):
                    value = self.maths.add(self._read(target, store.target, column), value)
                self._write(target, store.target, column, value)

    @contextmanager
    def _reducing(self, depth: int) -> Iterator[None]:
        """Starts the reductions that run through all the loops from here inwards, and then writes them out."""
        stores = [
            store for store in self.nest.stores if store.reduction and self._depth(store.target) == depth
        ]
        for store in stores:
            # Columns that end in one register still get one each, if a loop would otherwise wait on one long chain.
            single = store in self.partials and depth == self.loops
            for column in self.columns[:1] if single else self.columns:
                start = self.code.constant(REDUCE[store.reduction or ""][1])
                if self._revisited(store) and store not in self.partials:
                    start = self._read(self.targets[store], store.target, column)
                elif self._revisited(store) and not column:
                    start = self._partial(store).load()
                self.totals[store, column] = Variable(self.code, start)
        yield
        for store in stores:
            totals = {column: total.get() for (own, column), total in self.totals.items() if own == store}
            if store in self.partials:
                combine = getattr(self.maths, REDUCE[store.reduction or ""][0])
                self._partial(store).store(reduce(combine, totals.values()))
            else:
                for column, total in totals.items():
                    self._write(self.targets[store], store.target, column, total)

    def _fold(self, store: Store, partial: Pointer, count: int) -> ir.Value:
        """Lane i is all the lanes of the i-th register combined. Pairs of registers share each round's work."""
        combine = getattr(self.maths, REDUCE[store.reduction or ""][0])
        vectors = [(partial + at * self.lanes).load() for at in range(count)]
        for _ in range(self.lanes.bit_length() - 1):
            pairs = zip(vectors[::2], vectors[1::2] + vectors[-1:], strict=False)
            vectors = [
                combine(*(self.code.shuffle(a, b, range(odd, 2 * self.lanes, 2)) for odd in (0, 1)))
                for a, b in pairs
            ]
        return vectors[0]

    # Addresses.

    def _depth(self, access: Access) -> int:
        return max((axis + 1 for axis in range(self.loops) if access.strides[axis]), default=0)

    def _revisited(self, store: Store) -> bool:
        """Whether a reduction comes back to a result after it has left the registers."""
        return bool(store.reduction) and not all(store.target.strides[: self._depth(store.target)])

    def _column(self, column: int) -> Number:
        return column if self.unrolled else self.indices[-1]

    def _outer_offset(self, access: Access) -> Number:
        terms = zip(self.indices, access.strides[:-1], strict=False)
        return sum((index * stride for index, stride in terms if stride), 0)

    def _partial(self, store: Store) -> Pointer:
        return self.partials[store] + self._outer_offset(store.target) * self.lanes

    def _prefetched(self, address: Pointer, access: Access) -> Pointer:
        """Rows lie too far apart for the processor's own prefetcher, so each fetches the same place in the next."""
        if isinstance(access.memory, Slot) and access.memory.space in self.ahead:
            (address + self.ahead[access.memory.space]).prefetch(level=2)
        return address

    def _read(self, start: Pointer, access: Access, column: int) -> ir.Value:
        row, stride = start + self._outer_offset(access), access.strides[-1]
        if stride <= 1:
            first = self._prefetched(row + self._column(column) if stride else row, access)
            return first.load() if stride else self.code.splat(first.load(F32))
        vector = self.code.constant(0)
        for lane, element in self._elements(row, stride, column):
            vector = self.code.builder.insert_element(vector, element.load(F32), I32(lane))
        return vector

    def _write(self, start: Pointer, access: Access, column: int, value: ir.Value) -> None:
        row, stride = start + self._outer_offset(access), access.strides[-1]
        if stride == 1:
            first = self._prefetched(row + self._column(column), access)
            self._write_lanes(first, value, self._column(column), self.width)
        else:
            for lane, element in self._elements(row, stride, column):
                element.store(self.code.builder.extract_element(value, I32(lane)))

    def _elements(self, row: Pointer, stride: int, column: int) -> Iterator[tuple[int, Pointer]]:
        """Each lane's address. Lanes past the end repeat the last one's, and come first so that it overwrites them."""
        first = self._column(column)
        for lane in reversed(range(min(self.lanes, self.width - column))):
            index = first + lane
            yield lane, row + (index.at_most(self.width - 1) if isinstance(index, Int) else index) * stride

    def _write_lanes(self, target: Pointer, value: ir.Value, column: Number, width: int) -> None:
        """Store the lanes that lie before `width`, for a register that starts at `column`."""
        if real := self._real(column, width):
            name = f"llvm.masked.store.v{self.lanes}f32.p0"
            self.code.intrinsic(name, VOID, value, target.value, I32(4), real)
        else:
            target.store(value)

    def _real(self, column: Number, width: int) -> ir.Value | None:
        """The mask of those lanes, or None if it has them all."""
        if width % self.lanes == 0 or (isinstance(column, int) and column + self.lanes <= width):
            return None
        return real_lanes(self.code, self.code.int(column), width)
