"""Turns terms into a graph, by asking for the value of a pattern of ids and working back to the leaves.

Slices are pushed through element-wise terms into the weights and the states, and a matmul of a `cat` becomes a sum
of matmuls. So a step with chunked gates comes out as the graph that one would write with a `linear` for each gate.
To do that, inputs, states and matmuls are cut into parts wherever some reader wants less than the whole, and the
lowering is repeated until there are no new cuts.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from functools import reduce
from typing import NamedTuple

import numpy as np

from elman.compiler.graph import Builder, Constant, Graph, Value
from elman.errors import UntraceableError
from elman.nn.tracer.terms import Ids, Term, Terms

_MOST_PARTS = 8  # that a term is cut into; what remains is sliced inside the graph
_MOST_PIECES = 64  # of one concatenation
_PLAIN_NUMBERS = (0, 1, -1, 0.5, 2)


class Part(NamedTuple):
    """Some elements of an input, a state, an output or a weight: one leaf or result of the graph."""

    owner: Term | int  # for an output, its position
    elements: Ids  # flat indices, in the shape of the graph's value


class Lowered(NamedTuple):
    graph: Graph
    inputs: list[Part]  # in the graph's order, as are the next three
    states: list[Part]
    outputs: list[Part]
    weights: dict[str, Part]


def lower(
    terms: Terms, updates: dict[Term, Ids], outputs: Sequence[Ids], whole_ports: bool, free_numbers: bool
) -> Lowered:
    """The graph that computes these patterns.

    With `whole_ports` no input or output is cut into parts. With `free_numbers`, Python's numbers become weights
    whose `Part` is a "const" term, so that the graph stays the same when they change.
    """
    cuts: dict[Term, Ids] = {}
    while True:
        lowering = _Lowering(terms, cuts, whole_ports, free_numbers)
        lowered = lowering.run(updates, outputs)
        if lowering.is_final:
            return lowered
        cuts = lowering.new_cuts


class _Lowering:
    def __init__(self, terms: Terms, cuts: dict[Term, Ids], whole_ports: bool, free_numbers: bool) -> None:
        self.terms, self.whole_ports, self.free_numbers = terms, whole_ports, free_numbers
        # Each gives the part of every element.
        self.cuts, self.new_cuts, self.is_final = (cuts, dict(cuts), True)
        self.labels = _labels(terms, cuts)
        self.builder = Builder()
        self.leaves: dict[int, Part] = {}  # by position in the graph
        self._values: dict[tuple[tuple[int, ...], bytes], Value] = {}

    def run(self, updates: dict[Term, Ids], outputs: Sequence[Ids]) -> Lowered:
        inputs = [term for term in self.terms.terms if term.op == "input"]
        self._leaf(inputs[0], 0)  # the first input gives the batch and the steps, even if nothing reads it
        new = {}
        for state, pattern in updates.items():
            self._cut(state, self.labels[pattern.ravel()])
            for part in np.unique(self._parts(state)):
                leaf = self._leaf(state, part)
                new[leaf.node.name] = pattern.ravel()[self.leaves[leaf.at].elements]
        results, parts = dict[str, Value](), []
        for at, pattern in enumerate(outputs):
            _, kinds = np.unique(self.labels[pattern.ravel()], return_inverse=True)
            kinds *= not self.whole_ports and kinds.max() < _MOST_PARTS
            for kind in kinds[np.sort(np.unique(kinds, return_index=True)[1])]:
                parts.append(Part(at, _box(pattern.shape, kinds == kind)))
                value = self.exact(pattern.ravel()[parts[-1].elements])
                results[f"y{len(results) or ''}"] = value.reshape(-1)
        graph = self.builder.finish({name: self.exact(pattern) for name, pattern in new.items()}, results)
        read, carried = ([self.leaves[at] for at in graph.find(op).values()] for op in ("input", "state"))
        weights = {name: self.leaves[at] for name, at in graph.find("weight").items()}
        return Lowered(graph, read, carried, parts, weights)

    def exact(self, pattern: Ids) -> Value:
        """The value of a pattern, in its shape."""
        value = self.value(pattern)
        if value.shape and value.size == pattern.size:
            return value.reshape(pattern.shape)
        return self.builder.broadcast(value, pattern.shape)

    def value(self, pattern: Ids) -> Value:
        """The value of a pattern, in the smallest shape that broadcasts to the pattern's."""
        pattern = np.asarray(pattern)
        for axis in range(pattern.ndim):
            first = pattern.take([0], axis)
            pattern = first if pattern.strides[axis] == 0 or (pattern == first).all() else pattern
        key = pattern.squeeze().shape, pattern.tobytes()
        if key not in self._values:
            value = self._squeezed(pattern.squeeze())
            self._values[key] = self.builder.broadcast(value, key[0])
        return self._values[key].reshape(list(itertools.dropwhile(lambda size: size == 1, pattern.shape)))

    def _squeezed(self, pattern: Ids) -> Value:
        if split := self._split(pattern, range(pattern.ndim)):
            return self.builder.concat([*map(self.exact, split[1])], split[0])
        term = self.terms.terms[self.terms.owners(pattern.ravel()[:1])[0]]
        index = pattern - term.start
        if term.op == "const" and (term.detail in _PLAIN_NUMBERS or not self.free_numbers):
            return self.builder.lift(term.detail)
        if term.op in ("const", "weight"):
            return _select(
                self._weight(term, np.atleast_1d(index)), np.arange(index.size).reshape(index.shape)
            )
        if term.op == "array":
            return self.builder.lift(
                Constant(index.shape, tuple(map(float, term.detail.flat[index.ravel()])))
            )

        # Each term is computed in one layout, its own, and then viewed.
        if (unmerged := _unmerged(pattern)).shape != pattern.shape:
            return self.exact(unmerged).reshape(pattern.shape)
        if (order := _order(pattern)) != sorted(order):
            return self.exact(pattern.transpose(order)).transpose(np.argsort(order).tolist())
        if np.array_equal(index.ravel(), index.flat[0] + np.arange(index.size)):
            own = term.ids.squeeze()
            layout = own if own.size == index.size else pattern.ravel() if own.ndim == 1 else pattern
            if layout.squeeze().shape != pattern.shape:
                return self.exact(layout).reshape(pattern.shape)

        if term.op == "parameter":
            return _select(self._parameter(term), index)
        if term.op in ("input", "state"):
            self._cut_out(term, index)
            leaf = self._leaf(term, self._parts(term)[index.flat[0]])
            return _select(leaf, np.searchsorted(self.leaves[leaf.at].elements.ravel(), index))
        if term.op == "matmul":
            return self._matmul(term, index)
        if term.op in ("sum", "max"):
            return self._reduction(term.op, _by_result(term)[index], index.ndim)
        place = np.unravel_index(index, term.shape) if term.shape else ()
        return self.builder.add(term.op, *(self.value(arg[place]) for arg in term.args))

    def _matmul(self, term: Term, index: Ids) -> Value:
        rows, columns = np.divmod(index, term.shape[1])
        if term.shape[0] == 1:
            self._cut_out(term, index)
            left, columns, chosen = term.args[0][0], columns.ravel(), np.arange(index.size)
        else:
            (rows, row), (columns, column) = (np.unique(one, return_inverse=True) for one in (rows, columns))
            left, chosen = term.args[0][rows if len(rows) > 1 else rows[0]], row * len(columns) + column
        kinds = self.labels[left].reshape(-1, left.shape[-1]).sum(0)
        groups = [kinds == kind for kind in kinds[np.sort(np.unique(kinds, return_index=True)[1])]]
        summands = []
        for group in groups if len(groups) <= _MOST_PARTS else [np.ones(len(kinds), bool)]:
            source = left[..., group]
            if source.shape[-1] == 1:
                scaled = self.value(source) * self.value(term.args[1][columns, group.argmax()])
                summands.append(self.builder.broadcast(scaled, (*left.shape[:-1], len(columns))))
            else:
                summands.append(
                    self.builder.add("matmul", self.exact(source), self._matrix(term, columns, group))
                )
        return _select(reduce(Value.__add__, summands), chosen.reshape(index.shape))

    def _matrix(self, matmul: Term, rows: Ids, columns: np.ndarray) -> Value:
        """A block of a matmul's matrix. It may be large, so the usual cases look only at its edges."""
        matrix = matmul.args[1]
        term = self.terms.terms[self.terms.owners(matrix[0, 0])]
        down, across = matrix[rows, 0] - term.start, matrix[0, columns] - matrix[0, 0]
        if matmul.detail and term.op == "weight":
            return self._weight(term, down[:, None] + across)
        if matmul.detail and term.op == "parameter" and len(term.shape) == 2:
            edges = [np.divmod(edge, term.shape[1]) for edge in (down + across[0], down[0] + across)]
            for axis in (0, 1):  # of the parameter, along which the matrix's rows follow each other
                slices = [_as_slice(edges[axis][0]), _as_slice(edges[1 - axis][1])]
                if all(slices) and not (np.ptp(edges[0][1 - axis]) or np.ptp(edges[1][axis])):
                    block = self._parameter(term)[tuple(slices)]
                    return block.T if axis else block
        return self.exact(matrix[rows][:, columns])

    def _reduction(self, op: str, pattern: Ids, kept: int) -> Value:
        """Over the axes from `kept` on."""
        if split := self._split(pattern, range(kept, pattern.ndim)):
            combine = "add" if op == "sum" else "maximum"
            pieces = (self._reduction(op, piece, kept) for piece in split[1])
            return reduce(lambda a, b: self.builder.add(combine, a, b), pieces)
        pattern = pattern.squeeze()
        order = _order(pattern)
        total = self.exact(pattern.transpose(order)).reduce(
            op, [at for at, axis in enumerate(order) if axis >= kept]
        )
        return (
            total.transpose(np.argsort([axis for axis in order if axis < kept]).tolist())
            if kept > 1
            else total
        )

    def _split(self, pattern: Ids, axes: Sequence[int]) -> tuple[int, list[Ids]] | None:
        """The pattern in pieces along one of these axes, if its elements are not all computed alike."""
        labels = self.labels[pattern]
        for axis in axes:
            lines = np.moveaxis(labels, axis, 0).reshape(pattern.shape[axis], -1)
            if len(changes := np.flatnonzero((lines[1:] != lines[:-1]).any(1))):
                return axis, _few(np.split(pattern, changes + 1, axis))
        return None

    def _parts(self, term: Term) -> Ids:
        return self.cuts.get(term, np.zeros(term.size, np.int64))

    def _leaf(self, term: Term, part: int) -> Value:
        name = term.name or f"{term.op}{self.terms.terms.index(term)}"
        name += f"_part{part}" if term in self.cuts else ""
        return self._declare(term.op, name, Part(term, _box(term.shape, self._parts(term) == part)))

    def _parameter(self, term: Term) -> Value:
        return self._declare("weight", term.name, Part(term, np.broadcast_to(0, term.shape or (1,))))

    def _weight(self, term: Term, index: Ids) -> Value:
        return self._declare("weight", f"weight{len(self.leaves)}", Part(term, index))

    def _declare(self, op: str, name: str, part: Part) -> Value:
        leaf = self.builder.leaf(op, name, part.elements.shape)
        self.leaves[leaf.at] = part
        return leaf

    def _cut_out(self, term: Term, index: Ids) -> None:
        if not (term.op == "input" and self.whole_ports):
            wanted = np.zeros(term.size, np.uint64)
            wanted[index] = 1
            self._cut(term, wanted)

    def _cut(self, term: Term, kinds: np.ndarray) -> None:
        """Cut the term, from the next round on, so that no part holds elements of two kinds."""
        parts = self.new_cuts.get(term, self._parts(term))
        pairs = np.unique(kinds, return_inverse=True)[1] * _MOST_PARTS + parts
        _, firsts, new = np.unique(pairs, return_index=True, return_inverse=True)
        if parts.max() + 1 < len(firsts) <= _MOST_PARTS:
            self.new_cuts[term], self.is_final = np.argsort(np.argsort(firsts))[new], False


def _labels(terms: Terms, cuts: dict[Term, Ids]) -> np.ndarray:
    """A hash for each id. Elements with the same one come from the same parts by the same operations."""
    labels = np.zeros(terms.count, np.uint64)
    for at, term in enumerate(terms.terms):
        if term.op in ("sum", "max"):
            sources = [labels[_by_result(term)].reshape(term.size, -1).sum(1)]
        elif term.op == "matmul":
            sources = [np.repeat(labels[term.args[0]].sum(1), term.shape[1])]
        else:
            sources = [labels[arg].ravel() for arg in term.args]
        label = _mixed(np.array([at + 1], np.uint64))
        for source in [*sources, cuts[term].astype(np.uint64)] if term in cuts else sources:
            label = _mixed(label + source)
        labels[term.start : term.start + term.size] = label
    return labels


def _mixed(numbers: np.ndarray) -> np.ndarray:
    for odd in (0xBF58476D1CE4E5B9, 0x94D049BB133111EB):  # SplitMix64's
        numbers = (numbers ^ (numbers >> np.uint64(30))) * np.uint64(odd)
    return numbers


def _by_result(reduction: Term) -> Ids:
    """A reduction's argument, with one leading axis for the elements of its result."""
    axes = reduction.detail
    moved = np.moveaxis(reduction.args[0], axes, range(-len(axes), 0))
    return moved.reshape(reduction.size, *moved.shape[-len(axes) :])


def _box(shape: tuple[int, ...], chosen: np.ndarray) -> Ids:
    """The flat indices of the chosen elements, with the tensor's axes if they fill a box."""
    index = np.flatnonzero(chosen)
    sides = [len(np.unique(line)) for line in np.unravel_index(index, shape)] if shape else []
    return np.atleast_1d((index.reshape(sides) if np.prod(sides) == len(index) else index).squeeze())


def _order(pattern: Ids) -> list[int]:
    """The axes, by falling stride."""
    strides = [abs(np.diff(pattern.take([0, 1], axis), axis=axis).flat[0]) for axis in range(pattern.ndim)]
    return sorted(range(pattern.ndim), key=lambda axis: -strides[axis])


def _unmerged(pattern: Ids) -> Ids:
    """The pattern with an axis split in two, if a reshape merged two whose strides do not follow on."""
    for axis, size in enumerate(pattern.shape):
        steps = np.diff(np.moveaxis(pattern, axis, 0).reshape(size, -1)[:, 0])
        inner = int((steps != steps[0]).argmax()) + 1
        if inner > 1 and size % inner == 0 and steps[0] >= 0:
            split = pattern.reshape(*pattern.shape[:axis], -1, inner, *pattern.shape[axis + 1 :])
            if (np.diff(split, axis=axis + 1) == steps[0]).all() and np.diff(split, axis=axis).min() >= 0:
                return split
    return pattern


def _select(value: Value, index: Ids) -> Value:
    """The elements of a value at these flat indices."""
    index = np.asarray(index)
    if value.shape == (1,) and not index.ndim:
        return value.sum()  # unlike a reshape, the kernels for vectors have this
    if value.size == index.size and (index.ravel() == np.arange(index.size)).all():
        return value.reshape(index.shape)
    for shape in _layouts(value, index):
        slices = tuple(_as_slice(np.unique(line)) for line in np.unravel_index(index.ravel(), shape))
        if all(slices) and np.array_equal(
            np.arange(value.size).reshape(shape)[slices].ravel(), index.ravel()
        ):
            return value.reshape(shape)[slices].reshape(index.shape)
    if index.ndim > 1:
        return value.builder.concat([_select(value, row)[None] for row in _few(index)], 0)
    runs = np.split(index, np.flatnonzero(np.diff(index) != 1) + 1)
    return value.builder.concat([_select(value, run) for run in _few(runs)], 0)


def _as_slice(index: Ids) -> slice | None:
    step = int(index[1] - index[0]) if len(index) > 1 else 1
    return (
        slice(int(index[0]), int(index[-1]) + 1, step)
        if step > 0 and (np.diff(index) == step).all()
        else None
    )


def _layouts(value: Value, index: Ids) -> Iterator[tuple[int, ...]]:
    """Shapes of the value in which the indices may be a slice."""
    yield value.shape or (1,)
    if min(index.shape, default=0) > 1:
        steps = [int(np.diff(index, axis=axis).flat[0]) for axis in range(index.ndim - 1)]
        strides = [value.size, *steps, 1]
        if all(b > 0 and a % b == 0 for a, b in itertools.pairwise(strides)):
            yield tuple(a // b for a, b in itertools.pairwise(strides))


def _few(pieces: Sequence[Ids] | Ids) -> list[Ids]:
    if len(pieces) > _MOST_PIECES:
        raise UntraceableError("it shuffles a tensor into more pieces than the compiler joins")
    return list(pieces)
