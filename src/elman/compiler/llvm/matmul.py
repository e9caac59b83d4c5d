"""The matmul routines that every cell's kernels share. Their sizes are run-time arguments, so they compile once."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from llvmlite import ir

from elman.compiler.llvm import amx
from elman.compiler.llvm.builder import F32, Code, Int, Pointer, Variable
from elman.compiler.llvm.jit import Target
from elman.compiler.llvm.maths import Maths
from elman.compiler.llvm.packing import (
    GAP,
    OUTER_DEPTH,
    OUTER_PANELS,
    UNROLL,
    Bfloat16Pairs,
    Floats,
    emit_pack,
    even_span,
    on_stack,
)

_ROW_BLOCK = 128  # rows of the left operand that stay in the L2 cache together
_SPAN = 24  # panels that stay in the L2 cache together

# For each number of rows, the tiles' widths in vectors. Twelve sums fill sixteen registers. With 32, a wider tile is
# faster in `matmul` and a taller one is not, as its rows each need an address. In `outer` they lie side by side.
_TILES = {4: (3, 2, 1), 3: (4, 2, 1), 2: (4, 2, 1), 1: (8, 4, 2, 1)}
_ROWS = max(_TILES)
ROUTINES = ("matmul", "outer", "pack")


def emit_routines(module: ir.Module, target: Target, bfloat16: bool = False) -> None:
    if bfloat16 and amx.is_in(target):
        return amx.emit_routines(module, target)
    words = Bfloat16Pairs(target) if bfloat16 else Floats(target)
    _emit_matmul(module, words)
    _emit_outer(module, words)
    emit_pack(module, words)


def _emit_matmul(module: ir.Module, words: Floats) -> None:
    """c[:m, panels first to last] = a[:m, :depth] @ b, where b is packed with `panels` panels."""
    lanes = words.lanes
    sweeps = {rows: _emit_sweep(module, words, rows) for rows in _TILES}
    code = Code(module, "matmul", "pppiiiiiii", lanes)
    a, b, c = code.pointers
    lda, ldc, m, depth, panels, first, last = code.ints
    depth = depth // words.values
    if words.values == 1:
        with code.when(m.equals(1)):
            _one_row(code, words)
        m = code.choose(m.equals(1), 0, m)
    with code.loop(0, m, _ROW_BLOCK) as top, code.loop(0, depth, words.depth) as k:
        height, block = (m - top).at_most(_ROW_BLOCK), (depth - k).at_most(words.depth)
        left, left_stride = a + top * lda + k * words.values, lda
        if isinstance(words, Bfloat16Pairs):
            floats, left_stride = left, code.int(words.depth + GAP)
            left = on_stack(code, _ROW_BLOCK * (words.depth + GAP))
            with code.loop(0, height) as row, code.loop(0, block, lanes) as word:
                (left + row * left_stride + word).store(
                    words.along(code, floats + row * lda, word * 2, block * 2)
                )
        # Left-over rows follow soon enough to find the weights in cache.
        span = code.choose((height % _ROWS).equals(0), last - first + 1, _SPAN)
        with code.loop(first, last, span) as panel:
            count = (last - panel).at_most(span)
            weights = (
                b + k // words.depth * panels * (words.depth * lanes + GAP) + panel * (block * lanes + GAP)
            )
            start = code.int(0)
            for rows, sweep in sweeps.items():
                taken = (height - start) // rows * rows
                with code.when(taken > 0):
                    source, target = left + start * left_stride, c + (top + start) * ldc + panel * lanes
                    code.call(sweep, source, weights, target, left_stride, ldc, taken, block, count, k)
                start = start + taken
    code.finish()


def _one_row(code: Code, words: Floats) -> None:
    """A stream's matmul. Its sums stay in registers through all the blocks, and four panels at a time come from the
    second-level cache faster than eight.
    """
    (a, b, c), (_, ldc, _, depth, panels, start, last), lanes = code.pointers, code.ints, code.lanes
    for width in (4, 2, 1):
        stop, turns = last - (last - start) % width, min(8 // width, UNROLL)
        with (
            code.loop(start, stop, width) as panel,
            _tile(code, words, c + panel * lanes, ldc, 1, width, turns, ir.IntType(1)(0)) as tile,
            code.loop(0, depth, words.depth) as k,
        ):
            block = (depth - k).at_most(words.depth)
            stride, weights = block * lanes + GAP, b + k // words.depth * panels * (words.depth * lanes + GAP)
            columns = [weights + (panel + j) * stride for j in range(width)]
            with code.loop(0, block, turns) as at:
                for turn in range(turns):
                    tile.add([a + k + at + turn], [column + (at + turn) * lanes for column in columns], turn)
        start = stop


def _emit_sweep(module: ir.Module, words: Floats, rows: int) -> ir.Function:
    """One block of a matmul, for a multiple of `rows` rows. It adds to c unless the block is the first."""
    lanes, unroll = words.lanes, UNROLL // words.values
    code = Code(module, f"sweep{rows}", "pppiiiiii", lanes)
    code.function.linkage = "internal"
    a, b, c = code.pointers
    lda, ldc, m, depth, panels, k = code.ints
    stride = depth * lanes + GAP
    start = code.int(0)
    # Four panels of 16 lanes fill the L1 cache of the first CPUs with AVX-512, which also lack VBMI2.
    roomy = words.target.registers == 32 and (lanes < 16 or "+avx512vbmi2" in words.target.features)
    wider = (4,) if rows == _ROWS and roomy else ()
    for width, stop in _columns(code, panels, wider + _TILES[rows]):
        # The tiles down one column take turns to fetch the next column's weights from the outer caches.
        share = stride * (width * rows) // m if rows >= _ROWS else None
        pace = share // depth if share else None
        with code.loop(start, stop, width) as panel, code.loop(0, m, rows) as row:
            sources = [a + (row + i) * lda for i in range(rows)]
            weights = [b + (panel + j) * stride for j in range(width)]
            ahead = weights[-1] + stride + share * (row // rows) if share else None
            with (
                _tile(code, words, c + row * ldc + panel * lanes, ldc, rows, width, unroll, k > 0) as tile,
                code.loop(0, depth, unroll) as at,
            ):
                left, right = (
                    [source + at for source in sources],
                    [weight + at * lanes for weight in weights],
                )
                for turn in range(unroll):
                    tile.add([p + turn for p in left], [p + turn * lanes for p in right], turn)
                if ahead and pace:
                    for line in range(2):
                        (ahead + at * pace + line * 16).prefetch(level=2)
        start = stop
    return code.finish()


def _emit_outer(module: ir.Module, words: Floats) -> None:
    """c[first:last, :] += a[:m, first:last].T @ b[:m, :]. b has `panels` vectors; first and last are whole ones."""
    lanes = words.lanes
    rows = min(words.target.registers // 4, lanes)
    code = Code(module, "outer", "ppppiiiiii", lanes)
    a, b, c, space = code.pointers
    lda, ldb, m, panels, first, last = code.ints
    ldc, block, span = panels * lanes, OUTER_DEPTH * words.values, even_span(panels, OUTER_PANELS - 2)

    with code.loop(0, m, block) as k, code.loop(0, panels, span) as left:
        depth = words.count((m - k).at_most(block))
        count, stride = (panels - left).at_most(span), depth * lanes + GAP
        strip, packed = space, space + stride
        with code.loop(0, depth) as at, code.loop(0, count) as panel:
            vector = words.down(code, b + (left + panel) * lanes, ldb, k + at * words.values, m)
            (packed + panel * stride + at * lanes).store(vector)
        columns = _columns(code, count, _TILES[_ROWS])
        with code.loop(first, last, lanes) as top:
            with code.loop(0, depth) as at:
                (strip + at * lanes).store(words.down(code, a + top, lda, k + at * words.values, m))
                (a + top + lanes + (k + at * words.values) * lda).prefetch(level=2)
            start = code.int(0)
            for width, stop in columns:
                with code.loop(start, stop, width) as panel, code.loop(0, lanes, rows) as row:
                    source, weights = strip + row, [packed + (panel + j) * stride for j in range(width)]
                    corner = c + (top + row) * ldc + (left + panel) * lanes
                    with (
                        _tile(code, words, corner, ldc, rows, width, 1, None) as tile,
                        code.loop(0, depth) as at,
                    ):
                        tile.add(
                            [source + at * lanes + i for i in range(rows)], [p + at * lanes for p in weights]
                        )
                start = stop
    code.finish()


def _columns(code: Code, panels: Int, widths: tuple[int, ...]) -> list[tuple[int, Int]]:
    """Each tile width, with the panel at which tiles of that width stop."""
    stops, done = [], code.int(0)
    for width in widths:
        count = (panels - done) // width
        if width == 3:  # two and two are faster than three and one
            count = code.choose(((panels - done) % 3).equals(1), (count - 1).at_least(0), count)
        done = done + count * width
        stops.append((width, done))
    return stops


class _Sums:
    """A tile of the result, held in registers."""

    def __init__(self, code: Code, words: Floats, count: int, chains: int) -> None:
        self.code, self.words = code, words
        # A small tile splits its sums into chains, so that about eight are in flight.
        chains = max(1, min(chains, 8 // count))
        self.chains = [[Variable(code, code.constant(0)) for _ in range(count)] for _ in range(chains)]

    def add(self, left: list[Pointer], right: list[Pointer], turn: int = 0) -> None:
        sums = self.chains[turn % len(self.chains)]
        vectors = [pointer.load() for pointer in right]
        for i, pointer in enumerate(left):
            scalar = self.code.splat(pointer.load(F32))
            for total, vector in zip(sums[i * len(right) :], vectors, strict=False):
                total.set(self.words.multiply_add(self.code, scalar, vector, total.get()))


@contextmanager
def _tile(
    code: Code,
    words: Floats,
    corner: Pointer,
    ldc: Int,
    rows: int,
    width: int,
    chains: int,
    add: ir.Value | None,
) -> Iterator[_Sums]:
    """Sums that are stored on leaving: added to what is there, if the condition `add` holds or there is none."""
    targets = [corner + ldc * i + j * code.lanes for i in range(rows) for j in range(width)]
    for target in targets[:: max(1, 16 // code.lanes)] if rows >= _ROWS else ():
        target.prefetch()
    tile = _Sums(code, words, len(targets), chains)
    yield tile
    sums, *others = tile.chains

    def include(values: list[ir.Value]) -> None:
        for total, value in zip(sums, values, strict=True):
            total.set(Maths(code).add(total.get(), value))

    for chain in others:
        include([total.get() for total in chain])
    with code.when(ir.IntType(1)(1) if add is None else add):
        include([target.load() for target in targets])
    for target, total in zip(targets, sums, strict=True):
        target.store(total.get())
