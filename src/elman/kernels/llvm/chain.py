"""One native function that runs several compiled passes in turn, so that Python pays for a single call."""

from __future__ import annotations

from llvmlite import ir

from elman.kernels.llvm.code import Code

CHAIN = "chain"


def emit_chain(module: ir.Module, lanes: int) -> None:
    """`chain(table)`. The table is 64-bit integers: a count, then each pass's address and its arguments'."""
    code = Code(module, CHAIN, "p", lanes)
    table = code.pointers[0]
    with code.loop(0, table[0]) as at:
        code.call(table[2 * at + 1], table[2 * at + 2].pointer())
    code.finish()
