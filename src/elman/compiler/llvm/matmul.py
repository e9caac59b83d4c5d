"""The matmul routines that every cell's kernels share. Their sizes are run-time arguments, so they compile once.

A packed matrix [K, N] is cut into blocks of `DEPTH` words along K, and each block into panels one vector wide. A tile
reads as many panels as suits its number of rows, so one layout serves a single stream and a large batch alike.

A word is 32 bits: one float32, or the bfloat16 values of two neighbouring k. The dot-product instructions take such
pairs, so both precisions have the same layout and the same tiles. Sums are always float32.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from llvmlite import ir

from elman.compiler.llvm.builder import F32, I32, PTR, Code, Int, Pointer, Variable
from elman.compiler.llvm.jit import Target
from elman.compiler.llvm.maths import Maths

DEPTH = 128  # a tile's panels stay in the L1 cache
UNROLL = 4  # K is padded to a multiple of this
_ROW_BLOCK = 128  # rows of the left operand that stay in the L2 cache together
_OUTER_DEPTH = 256
_GAP = 16  # floats between panels, which would otherwise share cache sets
_SPAN = 24  # panels that stay in the L2 cache together

# For each number of rows, the tiles' widths in vectors. Twelve sums fill sixteen registers. With 32, taller tiles
# are no faster in `matmul`, whose rows each need an address; in `outer` they lie side by side, and eight are.
_TILES = {4: (3, 2, 1), 3: (4, 2, 1), 2: (4, 2, 1), 1: (8, 4, 2, 1)}
_ROWS = max(_TILES)
ROUTINES = ("matmul", "outer", "pack")


def packed_floats(depth: int, panels: int, lanes: int) -> int:
    return panels * (depth * lanes + -(-depth // DEPTH) * _GAP)


def outer_floats(lanes: int) -> int:
    """The working space that `outer` needs."""
    return (_SPAN + 1) * (_OUTER_DEPTH * lanes + _GAP)


def emit_routines(module: ir.Module, target: Target, bfloat16: bool = False) -> None:
    words = _Bfloat16Pairs(target) if bfloat16 else _Floats(target)
    _emit_matmul(module, words)
    _emit_outer(module, words)
    _emit_pack(module, words)


class _Floats:
    """How operands are held in words, and multiplied."""

    values = 1  # in a word

    def __init__(self, target: Target) -> None:
        self.target, self.lanes = target, target.lanes

    def join(self, code: Code, vectors: Sequence[ir.Value]) -> ir.Value:
        """A vector of words, from `values` float32 vectors of neighbouring k."""
        return vectors[0]

    def multiply_add(self, code: Code, a: ir.Value, b: ir.Value, total: ir.Value) -> ir.Value:
        return Maths(code).fma(a, b, total)

    def left_block(self, code: Code, a: Pointer, lda: Int, rows: Int, depth: Int) -> tuple[Pointer, Int]:
        """A block of the left operand as words, with the stride of its rows."""
        return a, lda


class _Bfloat16Type(ir.Type):
    def _to_string(self) -> str:
        return "bfloat"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Bfloat16Type)

    def __hash__(self) -> int:
        return hash(_Bfloat16Type)


class _Bfloat16Pairs(_Floats):
    """On a CPU without the instruction, the same arithmetic is written out in float32, for the tests."""

    values = 2

    def join(self, code: Code, vectors: Sequence[ir.Value]) -> ir.Value:
        builder, (low, high) = code.builder, (self._rounded(code, vector) for vector in vectors)
        pairs = builder.or_(builder.lshr(low, self._integer(16)), builder.and_(high, self._integer(-1 << 16)))
        return builder.bitcast(pairs, code.vector)

    def multiply_add(self, code: Code, a: ir.Value, b: ir.Value, total: ir.Value) -> ir.Value:
        builder = code.builder
        if instruction := self.target.bfloat16_dot:
            pairs = (builder.bitcast(one, ir.VectorType(_Bfloat16Type(), 2 * self.lanes)) for one in (a, b))
            return code.intrinsic(instruction, code.vector, total, *pairs)
        words = [builder.bitcast(one, ir.VectorType(I32, self.lanes)) for one in (a, b)]
        for half, operand in ((builder.and_, -1 << 16), (builder.shl, 16)):
            x, y = (builder.bitcast(half(word, self._integer(operand)), code.vector) for word in words)
            total = Maths(code).fma(x, y, total)
        return total

    def left_block(self, code: Code, a: Pointer, lda: Int, rows: Int, depth: Int) -> tuple[Pointer, Int]:
        stride, lanes = DEPTH + _GAP, self.lanes
        block = _on_stack(code, _ROW_BLOCK * stride)
        with code.loop(0, rows) as row, code.loop(0, depth, lanes // 2) as word:  # rows are whole vectors
            floats = (a + row * lda + word * 2).load()
            halves = [code.shuffle(floats, floats, [*range(odd, lanes, 2)] * 2) for odd in (0, 1)]
            pairs = self.join(code, halves)
            (block + row * stride + word).store(code.shuffle(pairs, pairs, range(lanes // 2)))
        return block, code.int(stride)

    def _rounded(self, code: Code, floats: ir.Value) -> ir.Value:
        """Bits whose upper half is the nearest bfloat16, with ties to even, as torch rounds."""
        builder, integer = code.builder, self._integer
        bits = builder.bitcast(floats, ir.VectorType(I32, self.lanes))
        odd = builder.and_(builder.lshr(bits, integer(16)), integer(1))
        nearest = builder.add(bits, builder.add(odd, integer(0x7FFF)))
        return builder.select(builder.fcmp_unordered("uno", floats, floats), integer(0x7FC00000), nearest)

    def _integer(self, number: int) -> ir.Value:
        return ir.Constant(ir.VectorType(I32, self.lanes), [number] * self.lanes)


def _emit_matmul(module: ir.Module, words: _Floats) -> None:
    """c[:m, panels first to last] = a[:m, :depth] @ b, where b is packed with `panels` panels."""
    lanes = words.lanes
    sweeps = {rows: _emit_sweep(module, words, rows) for rows in _TILES}
    code = Code(module, "matmul", "pppiiiiiii", lanes)
    a, b, c = code.pointers
    lda, ldc, m, depth, panels, first, last = code.ints
    depth = depth // words.values
    with code.loop(0, m, _ROW_BLOCK) as top, code.loop(0, depth, DEPTH) as k:
        height, block = (m - top).at_most(_ROW_BLOCK), (depth - k).at_most(DEPTH)
        left, left_stride = words.left_block(code, a + top * lda + k * words.values, lda, height, block)
        # Left-over rows follow soon enough to find the weights in cache.
        span = code.choose((height % _ROWS).equals(0), last - first + 1, _SPAN)
        with code.loop(first, last, span) as panel:
            count = (last - panel).at_most(span)
            weights = b + k // DEPTH * panels * (DEPTH * lanes + _GAP) + panel * (block * lanes + _GAP)
            start = code.int(0)
            for rows, sweep in sweeps.items():
                taken = (height - start) // rows * rows
                with code.when(taken > 0):
                    source, target = left + start * left_stride, c + (top + start) * ldc + panel * lanes
                    code.call(sweep, source, weights, target, left_stride, ldc, taken, block, count, k)
                start = start + taken
    code.finish()


def _emit_sweep(module: ir.Module, words: _Floats, rows: int) -> ir.Function:
    """One block of a matmul, for a multiple of `rows` rows. It adds to c unless the block is the first."""
    lanes, unroll = words.lanes, UNROLL // words.values
    code = Code(module, f"sweep{rows}", "pppiiiiii", lanes)
    code.function.linkage = "internal"
    a, b, c = code.pointers
    lda, ldc, m, depth, panels, k = code.ints
    stride = depth * lanes + _GAP
    start = code.int(0)
    for width, stop in _columns(code, panels, _TILES[rows]):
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


def _emit_outer(module: ir.Module, words: _Floats) -> None:
    """c[first:last, :] += a[:m, first:last].T @ b[:m, :]. b has `panels` vectors; first and last are whole ones."""
    lanes = words.lanes
    rows = min(words.target.registers // 4, lanes)
    code = Code(module, "outer", "ppppiiiiii", lanes)
    a, b, c, space = code.pointers
    lda, ldb, m, panels, first, last = code.ints
    ldc, block = panels * lanes, _OUTER_DEPTH * words.values

    def word(column: Pointer, stride: Int, k: Int) -> ir.Value:
        vectors = [(column + k * stride).load()]
        if words.values == 2:
            second = (column + (k + 1).at_most(m - 1) * stride).load()
            vectors.append(code.builder.select(k + 1 < m, second, code.constant(0)))
        return words.join(code, vectors)

    with code.loop(0, m, block) as k, code.loop(0, panels, _SPAN) as left:
        depth = ((m - k).at_most(block) + (words.values - 1)) // words.values
        count, stride = (panels - left).at_most(_SPAN), depth * lanes + _GAP
        strip, packed = space, space + stride
        with code.loop(0, depth) as at, code.loop(0, count) as panel:
            vector = word(b + (left + panel) * lanes, ldb, k + at * words.values)
            (packed + panel * stride + at * lanes).store(vector)
        columns = _columns(code, count, _TILES[_ROWS])
        with code.loop(first, last, lanes) as top:
            with code.loop(0, depth) as at:
                (strip + at * lanes).store(word(a + top, lda, k + at * words.values))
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
            count = code.choose((panels % 3).equals(1), (count - 1).at_least(0), count)
        done = done + count * width
        stops.append((width, done))
    return stops


class _Sums:
    """A tile of the result, held in registers."""

    def __init__(self, code: Code, words: _Floats, count: int, chains: int) -> None:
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
    words: _Floats,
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


def _emit_pack(module: ir.Module, words: _Floats) -> None:
    """Copy a weight [height, width] into a packed matrix, as it is or transposed, with zeros for its padding.

    It fills `span` of the K axis from `k0`, and whole panels from `panel0`. Each of `parts` threads takes a part.
    """
    lanes, values = words.lanes, words.values
    code = Code(module, "pack", "ppiiiiiiiiii", lanes)
    weight, b = code.pointers
    height, width, transposed, depth, panels, k0, span, panel0, part, parts = code.ints
    edge = _on_stack(code, lanes * lanes)

    def place(k: Int, panel: Int) -> Pointer:
        word = (k0 + k) // values
        start = word // DEPTH * DEPTH
        stride = (depth // values - start).at_most(DEPTH) * lanes + _GAP
        block = start // DEPTH * panels * (DEPTH * lanes + _GAP)
        return b + block + (panel0 + panel) * stride + (word - start) * lanes

    squares = (height + (lanes - 1)) // lanes
    with (
        code.loop(squares * part // parts * lanes, squares * (part + 1) // parts * lanes, lanes) as row,
        code.loop(0, width, lanes) as column,
    ):
        source, stride = Variable(code, (weight + row * width + column).value), Variable(code, width.value)
        with code.when(code.builder.or_(height - row < lanes, width - column < lanes)):
            with code.loop(0, lanes) as i:
                (edge + i * lanes).store(code.constant(0))
                with code.when(row + i < height), code.loop(0, (width - column).at_most(lanes)) as j:
                    (edge + i * lanes + j).store((weight + (row + i) * width + column + j).load(F32))
            source.set(edge.value)
            stride.set(code.int(lanes).value)
        square = [(Pointer(code, source.get()) + Int(code, stride.get()) * i).load() for i in range(lanes)]
        with code.builder.if_else(transposed > 0) as branches:
            for branch, flip in zip(branches, (True, False), strict=True):
                with branch:
                    k, n = (column, row) if flip else (row, column)
                    corner, vectors = place(k, n // lanes), _transpose(code, square) if flip else square
                    for group in range(0, lanes, UNROLL):
                        with code.when(k + group < span):
                            for at in range(group, group + UNROLL, values):
                                word = words.join(code, vectors[at : at + values])
                                (corner + at // values * lanes).store(word)
    code.finish()


def _on_stack(code: Code, floats: int) -> Pointer:
    space = code.reserve(ir.ArrayType(F32, floats))
    space.type, space.align = PTR, 64
    return Pointer(code, space)


def _transpose(code: Code, square: list[ir.Value]) -> list[ir.Value]:
    lanes = code.lanes
    for bit in (1 << level for level in range(lanes.bit_length() - 1)):
        low = [lanes + lane - bit if lane & bit else lane for lane in range(lanes)]
        high = [lanes + lane if lane & bit else lane + bit for lane in range(lanes)]
        square = [
            code.shuffle(square[i & ~bit], square[i | bit], high if i & bit else low) for i in range(lanes)
        ]
    return square
