"""The matmul routine for int8 weights. It takes the arguments of the float32 one, so every kernel can call either.

A packed matrix is cut into blocks along K, and each block into panels one vector wide. A panel holds its columns'
scales, then their offsets, then words of four neighbouring k. Each row of the left operand is rounded to 16 bits, and
so takes two words for four k. The sums are whole numbers, and the same with or without dot-product instructions.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from llvmlite import ir

from elman.compiler.int8 import BLOCK, LARGEST, Floats, split
from elman.compiler.llvm.builder import I32, Code, Int, Pointer, Variable
from elman.compiler.llvm.jit import Target
from elman.compiler.llvm.maps import real_lanes
from elman.compiler.llvm.maths import Maths
from elman.compiler.llvm.packing import on_stack

I8, I16 = ir.IntType(8), ir.IntType(16)
_HEAD = 2  # vectors before a panel's words
_ROW_BLOCK = 32  # rows of the left operand that are rounded together
_ROW = BLOCK // 2 + 16  # floats that a rounded row takes: its two halves, then its scale
_OFFSET = 0x8080  # makes both digits of a rounded number unsigned
_ROUNDER = 1.5 * 2**23  # adding it leaves the nearest integer in the low bits


def pack(matrices: Sequence[Floats], lanes: int) -> Floats:
    """Weights [N, K] that are stacked, as `matmul` reads them. They take no more room than a packed float32 matrix."""
    parts = [(split(matrix), ((0, -len(matrix) % lanes), (0, 0))) for matrix in matrices]
    whole, scales = (np.concatenate([np.pad(pair[at], pad) for pair, pad in parts]) for at in (0, 1))
    blocks = []
    for k in range(0, whole.shape[1], BLOCK):
        block = whole[:, k : k + BLOCK]
        words = np.pad(block, ((0, 0), (0, -block.shape[1] % 4))).view(np.int32)
        offsets = (block.sum(1, np.int64, keepdims=True) * -_OFFSET).astype(np.int32)
        columns = np.concatenate([scales.view(np.int32), offsets, words], 1)
        blocks.append(columns.reshape(-1, lanes, columns.shape[1]).swapaxes(1, 2).ravel())
    return np.concatenate(blocks).view(np.float32)


def emit_routines(module: ir.Module, target: Target) -> None:
    _emit_matmul(module, _Bytes(target) if target.int8_dot else _Pairs(target))
    for unused in ("outer", "pack"):  # nothing trains in int8, and `pack` above fills the buffer
        Code(module, unused, "", target.lanes).finish()


class _Pairs:
    """Products of 16-bit pairs, which every CPU has. A row's halves hold its even and its odd numbers."""

    sums = 1  # for each vector of the result

    def __init__(self, target: Target) -> None:
        self.target, self.lanes = target, target.lanes

    def halves(self, code: Code, numbers: ir.Value) -> list[ir.Value]:
        """Two runs of words for a vector of 16-bit numbers."""
        return [code.shuffle(numbers, numbers, range(odd, self.lanes, 2)) for odd in (0, 1)]

    def operands(self, code: Code, words: ir.Value) -> list[ir.Value]:
        """What multiplies each half."""
        pairs = code.builder.bitcast(words, ir.VectorType(I16, 2 * self.lanes))
        eight = _filled(pairs.type, 8)
        return [code.builder.ashr(code.builder.shl(pairs, eight), eight), code.builder.ashr(pairs, eight)]

    def dot(self, code: Code, total: ir.Value, left: ir.Value, right: ir.Value) -> ir.Value:
        builder, wide = code.builder, ir.VectorType(I32, 2 * self.lanes)
        left = builder.bitcast(left, right.type)
        if instruction := self.target.int16_dot:
            return builder.add(total, code.intrinsic(instruction, total.type, left, right))
        products = builder.mul(builder.sext(left, wide), builder.sext(right, wide))
        even, odd = (code.shuffle(products, products, range(at, 2 * self.lanes, 2)) for at in (0, 1))
        return builder.add(total, builder.add(even, odd))

    def total(self, code: Code, sums: list[ir.Value], offsets: Pointer) -> ir.Value:
        return sums[0]


class _Bytes(_Pairs):
    """Dot products of four bytes. A row's halves hold the low and the high digits of its numbers."""

    sums = 2

    def __init__(self, target: Target) -> None:
        super().__init__(target)
        self.instruction = target.int8_dot or ""
        self.unsigned = "x86" in self.instruction  # is the left operand

    def halves(self, code: Code, numbers: ir.Value) -> list[ir.Value]:
        builder, offset = code.builder, _filled(numbers.type, _OFFSET - 0x10000)
        digits = builder.add(numbers, offset)
        digits = digits if self.unsigned else builder.xor(digits, offset)
        digits = builder.bitcast(digits, ir.VectorType(I8, 2 * self.lanes))
        return [code.shuffle(digits, digits, range(high, 2 * self.lanes, 2)) for high in (0, 1)]

    def operands(self, code: Code, words: ir.Value) -> list[ir.Value]:
        return [words, words]

    def dot(self, code: Code, total: ir.Value, left: ir.Value, right: ir.Value) -> ir.Value:
        # x86's intrinsics take words up to LLVM 21. Later versions still read that form.
        kind = total.type if self.unsigned else ir.VectorType(I8, 4 * self.lanes)
        left, right = (code.builder.bitcast(one, kind) for one in (left, right))
        return code.intrinsic(self.instruction, total.type, total, left, right)

    def total(self, code: Code, sums: list[ir.Value], offsets: Pointer) -> ir.Value:
        low, high = sums
        total = code.builder.add(low, code.builder.shl(high, _filled(high.type, 8)))
        return code.builder.add(total, offsets.load(total.type)) if self.unsigned else total


def _emit_matmul(module: ir.Module, products: _Pairs) -> None:
    """c[:m, panels first to last] = a[:m, :depth] @ b, where b is packed with `panels` panels."""
    lanes, roomy = products.lanes, products.target.registers == 32
    tall, wide = (4, 8) if roomy else (2, 4)
    code = Code(module, "matmul", "pppiiiiiii", lanes)
    a, b, c = code.pointers
    lda, ldc, m, depth, panels, first, last = code.ints
    left = on_stack(code, _ROW_BLOCK * _ROW)
    with code.loop(0, m, _ROW_BLOCK) as top, code.loop(0, depth, BLOCK) as k:
        height, block = (m - top).at_most(_ROW_BLOCK), (depth - k).at_most(BLOCK)
        with code.loop(0, height) as row:
            _round_row(code, products, a + (top + row) * lda + k, left + row * _ROW, block)
        weights = b + k // BLOCK * panels * ((BLOCK // 4 + _HEAD) * lanes)
        stride, tiled = (block // 4 + _HEAD) * lanes, height // tall * tall
        for rows, widths, span in (
            (tall, (3, 1) if roomy else (2, 1), (0, tiled)),
            (1, (wide, 2, 1), (tiled, height)),
        ):
            start = first
            for width in widths:
                stop = last - (last - start) % width
                with code.loop(start, stop, width) as panel, code.loop(span[0], span[1], rows) as row:
                    sources = [left + (row + i) * _ROW for i in range(rows)]
                    columns = [weights + (panel + j) * stride for j in range(width)]
                    targets = [c + (top + row + i) * ldc + panel * lanes for i in range(rows)]
                    _tile(code, products, sources, columns, targets, block // 4, k > 0)
                start = stop
    code.finish()


def _round_row(code: Code, products: _Pairs, source: Pointer, target: Pointer, depth: Int) -> None:
    builder, maths, lanes = code.builder, Maths(code), code.lanes
    words = maths.integers

    def load(at: Int) -> ir.Value:
        return builder.select(real_lanes(code, at - depth, 0), (source + at).load(), code.constant(0))

    def larger(one: ir.Value, other: ir.Value) -> ir.Value:
        return builder.select(builder.icmp_signed(">", one, other), one, other)

    # Compared as integers, NaN is the largest of all. It then reaches the results through the scale.
    largest = Variable(code, builder.bitcast(code.constant(2.0**-100), words))
    with code.loop(0, depth, lanes) as at:
        largest.set(larger(largest.get(), builder.bitcast(maths.abs(load(at)), words)))
    bits = largest.get()
    for distance in (lanes >> bit for bit in range(1, lanes.bit_length())):
        bits = larger(bits, code.shuffle(bits, bits, [lane ^ distance for lane in range(lanes)]))
    size = builder.bitcast(bits, code.vector)
    (target + BLOCK // 2).store(builder.fmul(size, code.constant(1 / LARGEST)))
    factor = builder.fdiv(code.constant(LARGEST), size)
    with code.loop(0, depth, lanes) as at:
        nearest = builder.bitcast(maths.fma(load(at), factor, code.constant(_ROUNDER)), words)
        for half, part in enumerate(products.halves(code, builder.trunc(nearest, ir.VectorType(I16, lanes)))):
            (target + half * (BLOCK // 4) + at // 4).store(part)


def _tile(
    code: Code,
    products: _Pairs,
    sources: list[Pointer],
    panels: list[Pointer],
    targets: list[Pointer],
    words: Int,
    add: ir.Value,
) -> None:
    """Some rounded rows times some panels. The result is added to the targets if the condition `add` holds."""
    builder, maths, lanes = code.builder, Maths(code), code.lanes
    zero = _filled(maths.integers, 0)
    sums = [[[Variable(code, zero) for _ in range(products.sums)] for _ in panels] for _ in sources]
    with code.loop(0, words) as at:
        rights = [products.operands(code, (panel + (at + _HEAD) * lanes).load(zero.type)) for panel in panels]
        for source, row in zip(sources, sums, strict=True):
            for half in (0, 1):
                left = code.splat((source + half * (BLOCK // 4) + at).load(I32))
                for right, totals in zip(rights, row, strict=True):
                    total = totals[half % products.sums]
                    total.set(products.dot(code, total.get(), left, right[half]))
    for source, row, target in zip(sources, sums, targets, strict=True):
        for j, (panel, totals) in enumerate(zip(panels, row, strict=True)):
            whole = products.total(code, [total.get() for total in totals], panel + lanes)
            result = builder.fmul(builder.sitofp(whole, code.vector), panel.load())
            before = builder.select(add, (target + j * lanes).load(), code.constant(0))
            (target + j * lanes).store(maths.fma(result, (source + BLOCK // 2).load(), before))


def _filled(kind: ir.VectorType, number: int) -> ir.Value:
    return ir.Constant(kind, [number] * kind.count)
