"""The bfloat16 matmul routines on Intel's AMX, which multiplies tiles of 16 rows by 16 words.

A packed panel is already a column of right-hand tiles. The left operand is converted a strip of 32 rows at a time,
which stays in the L1 cache while the panels go by. Of the eight tile registers, 0 to 3 hold sums, 4 and 5 the left
operand, and 6 and 7 the right.
"""

from __future__ import annotations

import ctypes
import sys
from dataclasses import replace
from functools import cache
from itertools import product

from llvmlite import ir

from elman.compiler.llvm.builder import I64, VOID, Code, Int
from elman.compiler.llvm.jit import Target
from elman.compiler.llvm.packing import (
    GAP,
    OUTER_DEPTH,
    OUTER_PANELS,
    Bfloat16Pairs,
    emit_pack,
    even_span,
    on_stack,
    transpose,
)

_SIDE = 16
_STRIP = 2 * _SIDE
_SPAN = 32  # panels that stay in the L2 cache together
_ARCH_PRCTL, _REQUEST_PERMISSION, _TILE_DATA = 158, 0x1023, 18
_I8 = ir.IntType(8)


class _Tiles(Bfloat16Pairs):
    depth, unit = 256, _SIDE


def is_in(target: Target) -> bool:
    return target.bfloat16_dot is not None and "+amx-bf16" in target.features.split(",")


def as_permitted(target: Target) -> Target:
    """The target, less AMX if this process may not use it."""
    if is_in(target) and not _permitted():
        return replace(target, features=target.features.replace("+amx-bf16", "-amx-bf16"))
    return target


@cache
def _permitted() -> bool:
    """Linux kills a process that uses the tiles without asking. The answer holds for all its threads and forks."""
    request = map(ctypes.c_long, (_ARCH_PRCTL, _REQUEST_PERMISSION, _TILE_DATA))
    return sys.platform == "linux" and ctypes.CDLL(None).syscall(*request) == 0


def emit_routines(module: ir.Module, target: Target) -> None:
    """The routines of `matmul.py`, with the same arguments."""
    words, sweep = _Tiles(target), _emit_sweep(module)
    _emit_matmul(module, words, sweep)
    _emit_outer(module, words, sweep)
    emit_pack(module, words)


def _emit_matmul(module: ir.Module, words: _Tiles, sweep: ir.Function) -> None:
    code = Code(module, "matmul", "pppiiiiiii", _SIDE)
    a, b, c = code.pointers
    lda, ldc, m, width, panels, first, last = code.ints
    depth, strip = words.count(width), on_stack(code, _STRIP * words.depth)
    span = code.choose(m > _STRIP, even_span(last - first, _SPAN), panels)
    with code.loop(first, last, span) as panel, code.loop(0, depth, words.depth) as k:
        block = (depth - k).at_most(words.depth)
        weights = b + k // words.depth * panels * (words.depth * _SIDE + GAP) + panel * (block * _SIDE + GAP)
        with code.loop(0, m, _STRIP) as top:
            height = (m - top).at_most(_STRIP)
            with code.loop(0, height) as row, code.loop(0, block, _SIDE) as word:
                vector = words.along(code, a + (top + row) * lda, (k + word) * 2, width)
                (strip + word * _STRIP + row * _SIDE).store(vector)
            corner, count = c + top * ldc + panel * _SIDE, (last - panel).at_most(span)
            code.call(sweep, strip, weights, corner, ldc, height, block, count, k)
    code.finish()


def _emit_outer(module: ir.Module, words: _Tiles, sweep: ir.Function) -> None:
    code = Code(module, "outer", "ppppiiiiii", _SIDE)
    a, b, c, strip = code.pointers
    lda, ldb, m, panels, first, last = code.ints
    ldc, packed, span = panels * _SIDE, strip + _STRIP * OUTER_DEPTH, even_span(panels, OUTER_PANELS - 2)
    with code.loop(0, m, 2 * OUTER_DEPTH) as k, code.loop(0, panels, span) as left:
        depth, count = words.count(m - k).at_most(OUTER_DEPTH), (panels - left).at_most(span)
        with code.loop(0, depth) as at, code.loop(0, count) as panel:
            vector = words.down(code, b + (left + panel) * _SIDE, ldb, k + at * 2, m)
            (packed + panel * (depth * _SIDE + GAP) + at * _SIDE).store(vector)
        with code.loop(first, last, _STRIP) as top:
            height = (last - top).at_most(_STRIP)
            with code.loop(0, depth, _SIDE) as word, code.loop(0, height, _SIDE) as row:
                tile, column = strip + word * _STRIP + row * _SIDE, a + top + row
                with code.loop(0, _SIDE) as at:
                    (tile + at * _SIDE).store(words.down(code, column, lda, k + (word + at) * 2, m))
                square = [(tile + at * _SIDE).load() for at in range(_SIDE)]
                for line, vector in enumerate(transpose(code, square)):
                    (tile + line * _SIDE).store(vector)
            code.call(sweep, strip, packed, c + top * ldc + left * _SIDE, ldc, height, depth, count, 1)
    code.finish()


def _emit_sweep(module: ir.Module) -> ir.Function:
    """c[:height] = strip @ panels, which is added to what is there if `add` is positive."""
    code = Code(module, "sweep", "pppiiiii", _SIDE)
    code.function.linkage = "internal"
    strip, b, c = code.pointers
    ldc, height, depth, panels, add = code.ints
    stride, line, pitch = depth * _SIDE + GAP, I64(4 * _SIDE), (ldc * 4).value

    def run(name: str, *args: int | ir.Value) -> None:
        code.intrinsic(f"llvm.x86.{name}", VOID, *(_I8(arg) if isinstance(arg, int) else arg for arg in args))

    def block(rows: int, width: int, panel: Int) -> None:
        sums = {(i, j): i * 2 + j for i, j in product(range(rows), range(width))}
        corners = {tile: c + ldc * (i * _SIDE) + (panel + j) * _SIDE for (i, j), tile in sums.items()}
        with code.builder.if_else(add > 0) as (adding, starting):
            with adding:
                for tile, corner in corners.items():
                    run("tileloadd64", tile, corner.value, pitch)
            with starting:
                for tile in corners:
                    run("tilezero", tile)
        with code.loop(0, depth, _SIDE) as k:
            for row, j in product(range(4), range(width)):  # the next block's sums
                (c + ldc * (k // 4 + row).at_most(height - 1) + (panel + width + j) * _SIDE).prefetch()
            for (i, j), tile in sums.items():
                if not j:
                    run("tileloadd64", 4 + i, (strip + k * _STRIP + i * _SIDE * _SIDE).value, line)
                if not i:  # with a hint that keeps the panel from pushing the strip out of the L1 cache
                    run("tileloaddt164", 6 + j % 2, (b + (panel + j) * stride + k * _SIDE).value, line)
                run("tdpbf16ps", tile, 4 + i, 6 + j % 2)
        for tile, corner in corners.items():
            run("tilestored64", tile, corner.value, pitch)

    _configure(code, height)
    with code.builder.if_else(height > _SIDE) as branches:
        for branch, rows, widths in zip(branches, (2, 1), ((2, 1), (4, 2, 1)), strict=True):
            with branch:
                start = code.int(0)
                for width in widths:
                    stop = panels // width * width
                    with code.loop(start, stop, width) as panel:
                        block(rows, width, panel)
                    start = stop
    return code.finish()


def _configure(code: Code, height: Int) -> None:
    """Give the tiles their rows, unless they have them: loading a configuration takes as long as a small matmul."""
    upper, lower = height.at_most(_SIDE), code.choose(height > _SIDE, height - _SIDE, height)
    rows = upper * 0x01_0000_0101 + lower * 0x0100_0101_0000 + 0x1010 * 2**48  # a byte for each tile
    widths = 0x0040_0040_0040_0040  # and two for its width in bytes
    wanted: ir.Value = ir.Constant(ir.VectorType(I64, 8), [1, 0, widths, widths, 0, 0, 0, 0])
    builder, place = code.builder, on_stack(code, _SIDE)
    wanted = builder.insert_element(wanted, rows.value, I64(6))
    code.intrinsic("llvm.x86.sttilecfg", VOID, place.value)
    changed = builder.bitcast(builder.icmp_unsigned("!=", place.load(wanted.type), wanted), _I8)
    with code.when(builder.icmp_unsigned("!=", changed, _I8(0))):
        place.store(wanted)
        code.intrinsic("llvm.x86.ldtilecfg", VOID, place.value)
