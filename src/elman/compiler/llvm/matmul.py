"""The matrix routines that every cell's kernels share. Their sizes are run-time arguments, so they compile once.

A packed matrix [K, N] is cut into blocks of `DEPTH` along K, and each block into panels one vector wide. A tile
reads as many panels as suits its number of rows, so one layout serves a single stream and a large batch alike.
"""

from __future__ import annotations

from llvmlite import ir

from elman.compiler.llvm.builder import F32, Code, Int, Number, Pointer, Variable
from elman.compiler.llvm.maths import Maths

DEPTH = 128  # a tile's panels stay in the first-level cache
UNROLL = 4  # K is padded to a multiple of this
OUTER_DEPTH = 256
_GAP = 16  # floats between panels, which would otherwise share cache sets
_SPAN = 24  # panels that stay in the second-level cache together

# For each number of rows, the tiles' widths in vectors. Twelve sums fill sixteen registers.
_TILES = {4: (3, 2, 1), 3: (4, 2, 1), 2: (4, 2, 1), 1: (8, 4, 2, 1)}
_ROWS = max(_TILES)
ROUTINES = ("product", "outer", "pack")


def packed_floats(depth: int, panels: int, lanes: int) -> int:
    return panels * (depth * lanes + -(-depth // DEPTH) * _GAP)


def outer_floats(lanes: int) -> int:
    """The working space that `outer` needs."""
    return _SPAN * (OUTER_DEPTH * lanes + _GAP)


def emit_routines(module: ir.Module, lanes: int) -> None:
    sweeps = {rows: _emit_sweep(module, lanes, rows) for rows in _TILES}
    _emit_product(module, lanes, sweeps)
    _emit_outer(module, lanes)
    _emit_pack(module, lanes)


def _emit_product(module: ir.Module, lanes: int, sweeps: dict[int, ir.Function]) -> None:
    """c[:m, panels first to last] = a[:m, :depth] @ b, where b is packed with `panels` panels."""
    code = Code(module, "product", "pppiiiiiii", lanes)
    a, b, c = code.pointers
    lda, ldc, m, depth, panels, first, last = code.ints
    whole = m // _ROWS * _ROWS
    # Left-over rows follow soon enough to find the weights in cache.
    span = code.choose(whole.equals(m), last - first + 1, _SPAN)
    with code.loop(0, depth, DEPTH) as k:
        block = (depth - k).at_most(DEPTH)
        stride = block * lanes + _GAP
        with code.loop(first, last, span) as panel:
            count = (last - panel).at_most(span)
            weights = b + k // DEPTH * panels * (DEPTH * lanes + _GAP) + panel * stride
            for rows, sweep in sweeps.items():
                start, height = (code.int(0), whole) if rows == _ROWS else (whole, m - whole)
                with code.when(height > 0 if rows == _ROWS else height.equals(rows)):
                    source, target = a + start * lda + k, c + start * ldc + panel * lanes
                    code.call(sweep, source, weights, target, lda, ldc, height, block, count, k)
    code.finish()


def _emit_sweep(module: ir.Module, lanes: int, rows: int) -> ir.Function:
    """One block of a product, for a multiple of `rows` rows. It adds to c unless the block is the first."""
    code = Code(module, f"sweep{rows}", "pppiiiiii", lanes)
    code.function.linkage = "internal"
    a, b, c = code.pointers
    lda, ldc, m, depth, panels, k = code.ints
    stride = depth * lanes + _GAP
    start = code.int(0)
    for width, stop in _columns(code, panels, _TILES[rows]):
        # The tiles down one column take turns to fetch the next column's weights from the outer caches.
        share = stride * (width * rows) // m if rows == _ROWS else None
        pace = share // depth if share else None
        with code.loop(start, stop, width) as panel, code.loop(0, m, rows) as row:
            sources = [a + (row + i) * lda for i in range(rows)]
            weights = [b + (panel + j) * stride for j in range(width)]
            ahead = weights[-1] + stride + share * (row // rows) if share else None
            tile = _Tile(code, c + row * ldc + panel * lanes, ldc, rows, width, chains=UNROLL)
            with code.loop(0, depth, UNROLL) as at:
                left, right = [source + at for source in sources], [weight + at * lanes for weight in weights]
                for turn in range(UNROLL):
                    tile.add([p + turn for p in left], [p + turn * lanes for p in right], turn)
                if ahead and pace:
                    for line in range(2):
                        (ahead + at * pace + line * 16).prefetch(level=2)
            tile.store(accumulate=k > 0)
        start = stop
    return code.finish()


def _emit_outer(module: ir.Module, lanes: int) -> None:
    """c[first:last, :] += a[:m, first:last].T @ b[:m, :], where b is `panels` vectors wide."""
    code = Code(module, "outer", "ppppiiiiii", lanes)
    a, b, c, space = code.pointers
    lda, ldb, m, panels, first, last = code.ints
    ldc = panels * lanes
    with code.loop(0, m, OUTER_DEPTH) as k, code.loop(0, panels, _SPAN) as left:
        depth, count = (m - k).at_most(OUTER_DEPTH), (panels - left).at_most(_SPAN)
        stride = depth * lanes + _GAP
        with code.loop(0, depth) as at, code.loop(0, count) as panel:
            (space + panel * stride + at * lanes).store((b + (k + at) * ldb + (left + panel) * lanes).load())
        columns = _columns(code, count, _TILES[_ROWS])
        with code.loop(first, last, _ROWS) as row:
            start = code.int(0)
            for width, stop in columns:
                with code.loop(start, stop, width) as panel:
                    source = a + k * lda + row
                    weights = [space + (panel + j) * stride for j in range(width)]
                    tile = _Tile(code, c + row * ldc + (left + panel) * lanes, ldc, _ROWS, width, chains=1)
                    with code.loop(0, depth) as at:
                        tile.add(
                            [source + at * lda + i for i in range(_ROWS)], [p + at * lanes for p in weights]
                        )
                    tile.store(accumulate=None)
                start = stop
    code.finish()


def _columns(code: Code, panels: Int, widths: tuple[int, ...]) -> list[tuple[int, Int]]:
    """Each tile width, with the panel at which tiles of that width stop."""
    stops, done = [], code.int(0)
    for width in widths:
        count = (panels - done) // width
        if width == 3:  # two and two are faster than three and one
            count = code.choose((panels % 3).equals(1), (count - 1).at_least(0), count)
        done = done + count * width
        stops.append((width, done))
    return stops


class _Tile:
    """A block of the result, held in registers."""

    def __init__(self, code: Code, corner: Pointer, ldc: Int, rows: int, width: int, chains: int) -> None:
        self.code, self.maths = code, Maths(code)
        self.targets = [corner + ldc * i + j * code.lanes for i in range(rows) for j in range(width)]
        # A small tile splits its sums into chains, so that about eight are in flight.
        chains = max(1, min(chains, 8 // len(self.targets)))
        self.chains = [[Variable(code, code.constant(0)) for _ in self.targets] for _ in range(chains)]
        if rows == _ROWS:
            for i in range(rows):
                for end in (0, width * code.lanes - 1):
                    (corner + ldc * i + end).prefetch()

    def add(self, left: list[Pointer], right: list[Pointer], turn: int = 0) -> None:
        sums = self.chains[turn % len(self.chains)]
        vectors = [pointer.load() for pointer in right]
        for i, pointer in enumerate(left):
            scalar = self.code.splat(pointer.load(F32))
            for total, vector in zip(sums[i * len(right) :], vectors, strict=False):
                total.set(self.maths.fma(scalar, vector, total.get()))

    def store(self, accumulate: ir.Value | None) -> None:
        """Write the sums, added to what is there if the condition holds or there is none."""
        sums = self.chains[0]

        def include(values: list[ir.Value]) -> None:
            for total, value in zip(sums, values, strict=True):
                total.set(self.maths.add(total.get(), value))

        for chain in self.chains[1:]:
            include([total.get() for total in chain])
        with self.code.when(ir.IntType(1)(1) if accumulate is None else accumulate):
            include([target.load() for target in self.targets])
        for target, total in zip(self.targets, sums, strict=True):
            target.store(total.get())


def _emit_pack(module: ir.Module, lanes: int) -> None:
    """Copy a weight [height, width] into a packed matrix, as it is or transposed, with zeros for its padding.

    It fills `span` of the K axis from `k0`, and whole panels from `panel0`. Each of `parts` threads takes a part.
    """
    code = Code(module, "pack", "ppiiiiiiiiii", lanes)
    weight, b = code.pointers
    height, width, transposed, depth, panels, k0, span, panel0, part, parts = code.ints

    def place(k: Int, panel: Int) -> Pointer:
        start = (k0 + k) // DEPTH * DEPTH
        stride = (depth - start).at_most(DEPTH) * lanes + _GAP
        block = start // DEPTH * panels * (DEPTH * lanes + _GAP)
        return b + block + (panel0 + panel) * stride + (k0 + k - start) * lanes

    def edge(k: Int, panel: Int, size_k: Int, size_n: Int, step_k: Number, step_n: Number) -> None:
        with code.loop(k, (k + lanes).at_most(span)) as at:
            target = place(at, panel)
            target.store(code.constant(0))
            with code.when(at < size_k), code.loop(0, (size_n - panel * lanes).at_most(lanes)) as lane:
                (target + lane).store((weight + at * step_k + (panel * lanes + lane) * step_n).load(F32))

    squares = (height + (lanes - 1)) // lanes
    with (
        code.loop(squares * part // parts * lanes, squares * (part + 1) // parts * lanes, lanes) as row,
        code.loop(0, width, lanes) as column,
    ):
        flip = transposed > 0
        k, panel = code.choose(flip, column, row), code.choose(flip, row, column) // lanes
        inside = code.builder.and_(height - row >= lanes, width - column >= lanes)
        with code.builder.if_else(inside) as (whole, partial):
            with whole:
                square = [(weight + (row + i) * width + column).load() for i in range(lanes)]
                corner = place(k, panel)
                with code.builder.if_else(flip) as branches:
                    for branch, turn in zip(branches, (True, False), strict=True):
                        with branch:
                            for i, vector in enumerate(_transpose(code, square) if turn else square):
                                (corner + i * lanes).store(vector)
            with partial:
                size_k, size_n = code.choose(flip, width, height), code.choose(flip, height, width)
                edge(k, panel, size_k, size_n, code.choose(flip, 1, width), code.choose(flip, width, 1))
    code.finish()


def _transpose(code: Code, square: list[ir.Value]) -> list[ir.Value]:
    lanes = code.lanes
    for bit in (1 << level for level in range(lanes.bit_length() - 1)):
        low = [lanes + lane - bit if lane & bit else lane for lane in range(lanes)]
        high = [lanes + lane if lane & bit else lane + bit for lane in range(lanes)]
        square = [
            code.shuffle(square[i & ~bit], square[i | bit], high if i & bit else low) for i in range(lanes)
        ]
    return square
