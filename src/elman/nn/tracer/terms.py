"""Symbolic tensors, in which every element is a number that says which value it holds.

Each element of each result has an id, so a view, a `cat` or a write into a slice is just the same operation on an
array of ids, and needs no rule. Only arithmetic adds a `Term`. A term describes one row of the batch: its arguments
are arrays of ids, called patterns, and must be the same for every row.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from elman.errors import UntraceableError

Ids: TypeAlias = NDArray[np.int64]
Operand: TypeAlias = "Traced | float"

# An element of a `Traced` is its id, shifted by this many bits, plus its row of the batch counted from 1.
# Row 0 marks a value that all rows share.
ROW_BITS = 24
_ROW = (1 << ROW_BITS) - 1
_LEAST_BLOCK, _MOST_BLOCKS = 64, 8  # of a block-diagonal weight that is worth a matmul for each block


class MixedRowsError(UntraceableError):
    def __init__(self, place: str = "") -> None:
        super().__init__("it mixes the rows of the batch, or treats them differently", place)


@dataclass(eq=False)
class Term:
    """An operation whose elements have the ids from `start` on.

    `op` is an element-wise primitive of the graph, "sum", "max" or "matmul"; or, without arguments, "const",
    "array", "input", "state", "weight" (which the prologue computes) or "parameter" (the graph's own).
    """

    op: str
    start: int
    shape: tuple[int, ...]
    args: Sequence[Ids]
    detail: Any  # a constant's number, a reduction's axes, or where a leaf comes from
    name: str = ""  # of a leaf in the graph

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def ids(self) -> Ids:
        return np.arange(self.start, self.start + self.size).reshape(self.shape)


class _Rows(NamedTuple):
    """Where the batch lies in a tensor. Views may have merged it with other axes, as bmm's do with the heads."""

    axis: int  # negative
    rows: Ids  # the row that each index of that axis belongs to


class Terms:
    """All the terms of one trace."""

    def __init__(self, batch: int, varying_input: Callable[[Ids], Ids]) -> None:
        """`varying_input` makes an input of shared values [B, n] that differ between rows, and gives its ids."""
        self.batch, self._varying_input = batch, varying_input
        self.terms: list[Term] = []
        self.count = 0
        self._constants: dict[str, Traced] = {}
        self.lift(0.0)  # id 0, with which torch's padding and masking operators fill

    def add(self, op: str, shape: Sequence[int], args: Sequence[Ids] = (), detail: Any = None) -> Term:
        term = Term(op, self.count, tuple(shape), args, detail)
        self.terms.append(term)
        self.count += term.size
        return term

    def owners(self, ids: Ids) -> Ids:
        """The position of each id's term."""
        return np.searchsorted([term.start for term in self.terms], ids, side="right") - 1

    def shared(self, term: Term) -> Traced:
        return Traced(self, term.ids << ROW_BITS)

    def batched(self, term: Term) -> Traced:
        """[B, *term.shape]."""
        rows = np.arange(1, self.batch + 1).reshape(-1, *[1] * len(term.shape))
        return Traced(self, (term.ids << ROW_BITS) + rows)

    def lift(self, operand: Operand) -> Traced:
        if isinstance(operand, Traced):
            return operand
        key = repr(float(operand))  # which tells the two zeros apart
        if key not in self._constants:
            self._constants[key] = self.shared(self.add("const", (), detail=float(operand)))
        return self._constants[key]

    def array(self, numbers: NDArray[Any]) -> Traced:
        return self.shared(self.add("array", numbers.shape, detail=numbers))

    def apply(self, op: str, *operands: Operand) -> Traced:
        """An element-wise primitive, with NumPy's broadcasting."""
        rows, patterns = self._one_row([self.lift(operand) for operand in operands])
        patterns = list(np.broadcast_arrays(*patterns))
        return self._all_rows(rows, self.add(op, patterns[0].shape, patterns).ids)

    def reduce(self, op: str, value: Traced, axes: Sequence[int]) -> Traced:
        """The "sum" or "max" over some axes, which are kept with length 1."""
        rows, (pattern,) = self._one_row([value])
        axes = tuple(sorted(axis % value.ndim for axis in axes if value.shape[axis] != 1))
        if rows and rows.axis + value.ndim in axes:
            raise MixedRowsError
        return self._all_rows(rows, self._reduce(op, pattern, axes)) if axes else value

    def matmul(self, a: Traced, b: Traced) -> Traced:
        """[G, M, K] @ [G, K, N]."""
        if a.is_shared and not b.is_shared:
            return self.matmul(b.transposed(), a.transposed()).transposed()
        rows, (left, right) = self._one_row([a[..., None], b[:, None]])
        if rows and rows.axis == -2 and self.batch > 1:
            raise MixedRowsError
        G, M, K, N = np.broadcast_shapes(left.shape, right.shape)
        is_weight = b.is_shared and self.terms[self.owners(right.max())].op != "input" and K > 1
        if is_weight and (len(right) == 1 or (right == right[:1]).all()):
            ids = self._linear(left.reshape(-1, K), right[0, 0].T)
        elif is_weight and G <= _MOST_BLOCKS and K * N >= _LEAST_BLOCK:
            ids = np.stack([self._linear(left[g, ..., 0], right[g, 0].T) for g in range(G)])
        else:
            ids = self.add("mul", (G, M, K, N), np.broadcast_arrays(left, right)).ids
            ids = self._reduce("sum", ids, (2,)) if K > 1 else ids
        return self._all_rows(rows, ids.reshape(G, M, 1, N))[:, :, 0]

    def result(self, value: Traced) -> Ids:
        """One row's pattern, for a result [B, ...]."""
        if value.shape[:1] != (self.batch,):
            raise UntraceableError(f"a result has the shape {list(value.shape)}, without the batch first")
        rows = _Rows(-value.ndim, np.arange(1, self.batch + 1))
        found = value.ids & _ROW
        if ((found != 0) & (found != self._along(rows))).any():
            raise MixedRowsError
        return self._pattern(value.ids, rows)[0]

    def _linear(self, source: Ids, matrix: Ids) -> Ids:
        """source [M, K] @ matrix.T. The detail says whether the matrix is rows times columns of one term."""
        rows, columns = matrix[:, 0], matrix[0] - matrix[0, 0]
        first, last = self.owners(np.array([rows.min() + columns.min(), rows.max() + columns.max()]))
        regular = first == last and (matrix - rows[:, None] == columns).all()
        return self.add("matmul", (len(source), len(matrix)), [source, matrix], regular).ids

    def _reduce(self, op: str, pattern: Ids, axes: tuple[int, ...]) -> Ids:
        return self.add(
            op, [1 if at in axes else n for at, n in enumerate(pattern.shape)], [pattern], axes
        ).ids

    def _one_row(self, values: Sequence[Traced]) -> tuple[_Rows | None, list[Ids]]:
        """Where the batch lies once the values are broadcast, and each value's pattern for one row."""
        if any(value.ids.size == 0 for value in values):
            raise UntraceableError("it computes with an empty tensor")
        found = [self._find_rows(value.ids & _ROW) for value in values if not value.is_shared]
        if not found:
            return None, [value.ids >> ROW_BITS for value in values]
        if any(rows.axis != found[0].axis or not np.array_equal(rows.rows, found[0].rows) for rows in found):
            raise MixedRowsError
        return found[0], [self._pattern(value.ids, found[0]) for value in values]

    def _find_rows(self, found: Ids) -> _Rows:
        if self.batch == 1:
            return _Rows(0, np.ones(1, np.int64))  # no axis: any will do
        for axis in range(-found.ndim, 0):
            if found.shape[axis] % self.batch == 0:
                rows = _Rows(axis, np.moveaxis(found, axis, 0).reshape(found.shape[axis], -1).max(1))
                even = (
                    np.bincount(rows.rows, minlength=self.batch + 1)[1:] * self.batch == len(rows.rows)
                ).all()
                if even and ((found == 0) | (found == self._along(rows))).all():
                    return rows
        raise MixedRowsError

    def _pattern(self, elements: Ids, rows: _Rows) -> Ids:
        ids = elements >> ROW_BITS
        if self.batch == 1 or ids.ndim < -rows.axis or ids.shape[rows.axis] == 1:
            return ids
        by_row = np.argsort(rows.rows, kind="stable").reshape(self.batch, -1)
        each = np.moveaxis(np.take(ids, by_row, rows.axis), rows.axis - 1, 0)
        pattern, differs = each[0].copy(), (each != each[0]).any(0)
        if differs.any():
            pattern[differs] = self._varying_input(each[:, differs])
        return pattern

    def _all_rows(self, rows: _Rows | None, ids: Ids) -> Traced:
        if rows is None or self.batch == 1:
            return Traced(self, (ids << ROW_BITS) + (rows is not None))
        within = np.argsort(np.argsort(rows.rows, kind="stable")) % ids.shape[rows.axis]
        return Traced(self, np.take(ids << ROW_BITS, within, rows.axis) + self._along(rows))

    @staticmethod
    def _along(rows: _Rows) -> Ids:
        return rows.rows.reshape(-1, *[1] * (-rows.axis - 1))


def _operator(op: str, reflected: bool = False) -> Callable[[Traced, Operand], Traced]:
    def apply(self: Traced, other: Operand) -> Traced:
        return self.terms.apply(op, *((other, self) if reflected else (self, other)))

    return apply


class Traced:
    """A tensor of the function being traced, batch included. Booleans are the numbers 0 and 1."""

    def __init__(self, terms: Terms, ids: Any) -> None:
        self.terms, self.ids = terms, np.asarray(ids)

    __add__, __radd__ = _operator("add"), _operator("add", reflected=True)
    __sub__, __rsub__ = _operator("sub"), _operator("sub", reflected=True)
    __mul__, __rmul__ = _operator("mul"), _operator("mul", reflected=True)
    __truediv__, __rtruediv__ = _operator("div"), _operator("div", reflected=True)
    __lt__, __gt__ = _operator("lt"), _operator("lt", reflected=True)
    __le__, __ge__ = _operator("le"), _operator("le", reflected=True)
    __eq__, __ne__ = _operator("eq"), _operator("ne")  # type: ignore[assignment]

    @property
    def shape(self) -> tuple[int, ...]:
        return self.ids.shape

    @property
    def ndim(self) -> int:
        return self.ids.ndim

    @cached_property
    def is_shared(self) -> bool:
        """Whether it depends on no input or state."""
        return not (self.ids & _ROW).any()

    def __neg__(self) -> Traced:
        return self.map("neg")

    def __getitem__(self, index: Any) -> Traced:
        return Traced(self.terms, self.ids[index])

    def map(self, op: str, *others: Operand) -> Traced:
        return self.terms.apply(op, self, *others)

    def where(self, a: Operand, b: Operand) -> Traced:
        """`a` where this is true, and `b` elsewhere."""
        return self.map("where", a, b)

    def reshape(self, *shape: int) -> Traced:
        return Traced(self.terms, self.ids.reshape(shape))

    def squeeze(self, axes: Sequence[int]) -> Traced:
        return Traced(self.terms, self.ids.squeeze(tuple(axes)))

    def count(self, axes: Sequence[int]) -> int:
        return math.prod(self.shape[axis] for axis in axes)

    def transposed(self) -> Traced:
        return Traced(self.terms, self.ids.swapaxes(-1, -2))
