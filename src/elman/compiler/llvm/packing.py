"""How the matmul routines hold their operands, and the routine that packs a weight.

A packed matrix [K, N] is cut into blocks of `depth` words along K, and each block into panels one vector wide. A tile
reads as many panels as suits its number of rows, so one layout serves a single stream and a large batch alike.

A word is 32 bits: one float32, or the bfloat16 values of two neighbouring k. The dot-product instructions take such
pairs, so both precisions have the same layout. Sums are always float32.
"""

from __future__ import annotations

from collections.abc import Sequence

from llvmlite import ir

from elman.compiler.llvm.builder import F32, I32, PTR, Code, Int, Pointer, Variable
from elman.compiler.llvm.jit import Target
from elman.compiler.llvm.maths import Maths

UNROLL = 4  # K is padded to a multiple of this
GAP = 16  # floats between panels, which would otherwise share cache sets
OUTER_DEPTH = 256  # words that `outer` packs at a time
OUTER_PANELS = 34  # for which it has room


def packed_floats(depth: int, panels: int, lanes: int) -> int:
    """Room for any kind of word. AMX's shortest panel has 16."""
    return panels * (max(depth, 16) * lanes + -(-depth // Floats.depth) * GAP)


def outer_floats(lanes: int) -> int:
    """The working space that `outer` needs."""
    return OUTER_PANELS * (OUTER_DEPTH * lanes + GAP)


def even_span(panels: Int, most: int) -> Int:
    """Panels to take at a time: an even number, which leaves no short span at the end."""
    spans = ((panels + (most - 1)) // most).at_least(1)
    return (panels + spans * 2 - 1) // (spans * 2) * 2


class Floats:
    """How operands are held in words, and multiplied."""

    values = 1  # in a word
    depth = 128  # words in a block, so that a tile's panels stay in the L1 cache
    unit = 1  # a panel's words are padded with zeros to a multiple of this

    def __init__(self, target: Target) -> None:
        self.target, self.lanes = target, target.lanes

    def count(self, values: Int) -> Int:
        """The words that hold so many values, with their padding."""
        return (values + (self.values * self.unit - 1)) // (self.values * self.unit) * self.unit

    def join(self, code: Code, vectors: Sequence[ir.Value]) -> ir.Value:
        """A vector of words, from `values` float32 vectors of neighbouring k."""
        return vectors[0]

    def down(self, code: Code, column: Pointer, stride: Int, k: Int, rows: Int) -> ir.Value:
        """The words that start at row k of a column of vectors. Past its rows they hold zeros."""
        return (column + k * stride).load()

    def multiply_add(self, code: Code, a: ir.Value, b: ir.Value, total: ir.Value) -> ir.Value:
        return Maths(code).fma(a, b, total)


class _Bfloat16Type(ir.Type):
    def _to_string(self) -> str:
        return "bfloat"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Bfloat16Type)

    def __hash__(self) -> int:
        return hash(_Bfloat16Type)


class Bfloat16Pairs(Floats):
    """On a CPU without the instructions, the same arithmetic is written out in float32, for the tests."""

    values = 2

    def join(self, code: Code, vectors: Sequence[ir.Value]) -> ir.Value:
        return self._pairs(
            code, vectors, [half * self.lanes + at for at in range(self.lanes) for half in (0, 1)]
        )

    def down(self, code: Code, column: Pointer, stride: Int, k: Int, rows: Int) -> ir.Value:
        return self.join(
            code, [_load_if(code, k + i < rows, column + (k + i) * stride, column) for i in (0, 1)]
        )

    def along(self, code: Code, row: Pointer, k: Int, width: Int) -> ir.Value:
        """The words that start at column k of a row, which is padded with zeros to whole vectors."""
        second = _load_if(code, k + self.lanes < width, row + k + self.lanes, row)
        return self._pairs(code, [(row + k).load(), second], range(2 * self.lanes))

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

    def _pairs(self, code: Code, vectors: Sequence[ir.Value], order: Sequence[int]) -> ir.Value:
        builder, halves = code.builder, ir.VectorType(ir.IntType(16), 2 * self.lanes)
        if "x86" in (self.target.bfloat16_dot or ""):
            kind = ir.VectorType(_Bfloat16Type(), 2 * self.lanes)
            both = code.intrinsic("llvm.x86.avx512bf16.cvtne2ps2bf16.512", kind, *reversed(vectors))
            low = high = builder.bitcast(both, halves)
        else:
            low, high = (builder.bitcast(self._rounded(code, vector), halves) for vector in vectors)
            order = [2 * at + 1 for at in order]
        return builder.bitcast(code.shuffle(low, high, order), code.vector)

    def _rounded(self, code: Code, floats: ir.Value) -> ir.Value:
        """Bits whose upper half is the nearest bfloat16, with ties to even, as torch rounds."""
        builder, integer = code.builder, self._integer
        bits = builder.bitcast(floats, ir.VectorType(I32, self.lanes))
        odd = builder.and_(builder.lshr(bits, integer(16)), integer(1))
        nearest = builder.add(bits, builder.add(odd, integer(0x7FFF)))
        return builder.select(builder.fcmp_unordered("uno", floats, floats), integer(0x7FC00000), nearest)

    def _integer(self, number: int) -> ir.Value:
        return ir.Constant(ir.VectorType(I32, self.lanes), [number] * self.lanes)


def emit_pack(module: ir.Module, words: Floats) -> None:
    """Copy a weight [height, width] into a packed matrix, as it is or transposed, with zeros for its padding.

    It fills `span` of the K axis from `k0`, and whole panels from `panel0`. Each of `parts` threads takes a part.
    """
    lanes, values = words.lanes, words.values
    code = Code(module, "pack", "ppiiiiiiiiii", lanes)
    weight, b = code.pointers
    height, width, transposed, depth, panels, k0, span, panel0, part, parts = code.ints
    edge = on_stack(code, lanes * lanes)

    def place(k: Int, panel: Int) -> Pointer:
        word = (k0 + k) // values
        start = word // words.depth * words.depth
        stride = (words.count(depth) - start).at_most(words.depth) * lanes + GAP
        block = start // words.depth * panels * (words.depth * lanes + GAP)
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
                    corner, vectors = place(k, n // lanes), transpose(code, square) if flip else square
                    for group in range(0, lanes, UNROLL):
                        with code.when(k + group < span):
                            for at in range(group, group + UNROLL, values):
                                word = words.join(code, vectors[at : at + values])
                                (corner + at // values * lanes).store(word)
                    if words.unit > 1:
                        with (
                            code.when(k0 + k + lanes >= depth),
                            code.loop(depth, words.count(depth) * values, values) as spare,
                        ):
                            place(spare - k0, n // lanes).store(code.constant(0))
    code.finish()


def on_stack(code: Code, floats: int) -> Pointer:
    space = code.reserve(ir.ArrayType(F32, floats))
    space.type, space.align = PTR, 64
    return Pointer(code, space)


def transpose(code: Code, square: list[ir.Value]) -> list[ir.Value]:
    lanes = code.lanes
    for bit in (1 << level for level in range(lanes.bit_length() - 1)):
        low = [lanes + lane - bit if lane & bit else lane for lane in range(lanes)]
        high = [lanes + lane if lane & bit else lane + bit for lane in range(lanes)]
        square = [
            code.shuffle(square[i & ~bit], square[i | bit], high if i & bit else low) for i in range(lanes)
        ]
    return square


def _load_if(code: Code, condition: ir.Value, source: Pointer, readable: Pointer) -> ir.Value:
    """The vector at `source`, or else zeros."""
    safe = Pointer(code, code.builder.select(condition, source.value, readable.value))
    return code.builder.select(condition, safe.load(), code.constant(0))
