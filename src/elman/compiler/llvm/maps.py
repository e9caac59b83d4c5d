"""Emits the element-wise stages, and the copies between the caller's rows and padded ones."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence

from llvmlite import ir

from elman.compiler.graph import SCALAR, Graph
from elman.compiler.llvm.builder import F32, I32, Code, Int, Pointer, Variable
from elman.compiler.llvm.maths import Maths
from elman.compiler.plan import LINE, Map, Slot, padded
from elman.compiler.shapes import REDUCTIONS

_MOST_AHEAD = 16  # floats fetched for each one computed
BLOCK_NODES = 128  # LLVM's time grows with the square of a block's length
REDUCE = {"sum": ("add", 0.0), "max": ("maximum", float("-inf"))}  # how, and from what


def emit_map_row(
    code: Code,
    graph: Graph,
    stage: Map,
    place: Callable[[Slot], Pointer],
    vectors: Mapping[str, Pointer],
    sums: Mapping[str, Pointer],
    ahead: Sequence[tuple[Pointer, int]] = (),
) -> None:
    """One row of a map. `place` gives a slot's address in that row.

    `ahead` lists memory that will be wanted soon, with its floats. It is fetched a little at each column.
    """
    maths, lanes = Maths(code), code.lanes
    values: dict[int, ir.Value] = {}

    def compute(nodes: list[int], column: Int | int) -> None:
        for count, at in enumerate(nodes, 1):
            node = graph.nodes[at]
            if count % BLOCK_NODES == 0:
                code.next_block()
            if at in stage.loads:
                values[at] = (place(stage.loads[at]) + column).load()
            elif node.op == "const":
                values[at] = code.constant(node.value)
            elif node.op == "weight":
                values[at] = (vectors[node.name] + column).load()
            else:
                values[at] = getattr(maths, node.op)(*(values[arg] for arg in node.args))

    reduced = [(at, slot) for at, slot in stage.stores if graph.nodes[at].op in REDUCTIONS]
    stored = [item for item in stage.stores if graph.nodes[item[0]].op not in REDUCTIONS]
    roots = [at for at, _ in (*stored, *stage.sums)] + [graph.nodes[at].args[0] for at, _ in reduced]
    needed = sorted(graph.sources(roots, stops=stage.loads))
    compute([at for at in needed if graph.nodes[at].width == SCALAR], 0)
    totals = {at: Variable(code, code.constant(REDUCE[graph.nodes[at].op][1])) for at, _ in reduced}

    with code.loop(0, padded(stage.width, lanes), lanes) as column:
        compute([at for at in needed if graph.nodes[at].width != SCALAR], column)
        for start, floats in ahead:
            ratio = min(-(-floats // padded(stage.width, lanes)), _MOST_AHEAD)
            for offset in range(0, ratio * lanes, LINE):
                (start + column * ratio + offset).prefetch(level=2)
        real = real_lanes(code, column, stage.width) if stage.width % lanes else None

        def masked(at: int, filler: float = 0.0) -> ir.Value:
            # The lanes past the width hold anything, NaN included, and matmuls and reductions would read them.
            return (
                values[at] if real is None else code.builder.select(real, values[at], code.constant(filler))
            )

        for at, slot in stored:
            (place(slot) + column).store(masked(at))
        for at, name in stage.sums:
            total = sums[name] + column
            total.store(maths.add(total.load(), values[at]))
        for at, running in totals.items():
            combine, filler = REDUCE[graph.nodes[at].op]
            running.set(getattr(maths, combine)(running.get(), masked(graph.nodes[at].args[0], filler)))

    for at, slot in reduced:
        place(slot).store(maths.across_lanes(REDUCE[graph.nodes[at].op][0], totals[at].get()))


def read_row(code: Code, source: Pointer, target: Pointer, width: int) -> None:
    """Copy `width` floats into a padded row. A scalar fills its vector."""
    if width == SCALAR:
        target.store(code.splat(source.load(F32)))
    for column, count in _pieces(code, width):
        part = (source + column).load(ir.VectorType(F32, count))
        picks = [min(lane, count) for lane in range(code.lanes)]
        (target + column).store(code.shuffle(part, ir.Constant(part.type, None), picks))


def write_row(code: Code, value: Callable[[Int | int], ir.Value], target: Pointer, width: int) -> None:
    """Write exactly `width` floats, given the vector for each column."""
    for column, count in _pieces(code, width):
        vector = value(column)
        (target + column).store(code.shuffle(vector, vector, range(count)))


def add_row(code: Code, source: Pointer, target: Pointer, width: int) -> None:
    for column, count in _pieces(code, width):
        a, b = ((row + column).load(ir.VectorType(F32, count)) for row in (source, target))
        (target + column).store(code.builder.fadd(a, b))


def clear(code: Code, target: Pointer, floats: Int | int) -> None:
    with code.loop(0, floats, code.lanes) as column:
        (target + column).store(code.constant(0))


def _pieces(code: Code, width: int) -> Iterator[tuple[Int | int, int]]:
    """A loop over the whole vectors of a row, then its remainder: each as a column and a count."""
    whole = width // code.lanes * code.lanes
    if whole:
        with code.loop(0, whole, code.lanes) as column:
            yield column, code.lanes
    if width > whole:
        yield whole, width - whole


def real_lanes(code: Code, column: Int, width: int) -> ir.Value:
    left = code.splat(code.builder.trunc((width - column).value, I32))
    return code.builder.icmp_signed("<", ir.Constant(left.type, list(range(code.lanes))), left)
