"""One step's matmul on tensor cores, in the kernel that uses its results."""

from __future__ import annotations

from itertools import accumulate

from elman.compiler.plan import Matmul, Slot
from elman.compiler.triton.builder import Code, power_of_two
from elman.compiler.triton.schedule import matrix_buffer, operands, results

WARPS = 4  # a tile is too small to divide, so they divide the sum
MAX_RESULTS = 6
DEPTH = 32  # terms that a warp takes at a time
_SHARED_FLOATS = 22 << 10  # what any GPU from Ampere on can give to tiles on their way

HELPERS = """

@triton.jit
def to_tf32(x):
    # Tensor cores drop the low bits. Adding half of the last place first makes that a rounding.
    return tl.where(x == x, (x.to(tl.int32, bitcast=True) + 0x1000).to(tl.float32, bitcast=True), x)
"""


def multiply(code: Code, matmul: Matmul, row: str, rows: int, precision: str) -> dict[Slot, str]:
    """This program's tile of each result. The matrix is [results, operands], and rounded already."""
    schedule, strip, outs = code.schedule, code.lanes(1), results(matmul)
    buffer, column = schedule.places[operands(matmul)[0]]
    terms = sum(slot.width for slot in operands(matmul))
    depth = min(max(power_of_two(terms) // WARPS, 16), DEPTH if precision == "tf32" else 2 * DEPTH)
    floats = WARPS * depth * (rows + len(outs) * strip // (1 if precision == "tf32" else 2))
    stages = 1 + min(_SHARED_FLOATS // floats, 4)

    totals = [code.let(f"tl.zeros([{WARPS}, {rows}, {strip}], tl.float32)") for _ in outs]
    with code.block(f"for done in tl.range(0, {terms:d}, {WARPS * depth}, num_stages={stages}):"):
        starts = code.let(f"done + tl.arange(0, {WARPS})[:, None, None] * {depth}")
        k = code.let(f"{starts} + tl.arange(0, {depth})[None, None, :]")
        pointers = (
            f"{code.buffer(buffer)} + {row}[None, :, :] * {schedule.widths[buffer]:d} + {column:d} + {k}"
        )
        a = code.let(f"tl.load({pointers}, there[None, :, :] & ({k} < {terms:d}), 0.0)")
        a = code.let(f"to_tf32({a})" if precision == "tf32" else f"{a}.to(tl.{precision})")
        k = code.let(f"{starts} + tl.arange(0, {depth})[None, :, None]")
        matrix = code.buffer(matrix_buffer(schedule.matmuls.index(matmul)))
        for total, out, top in zip(
            totals, outs, accumulate((s.width for s in outs), initial=0), strict=False
        ):
            pointers = f"{matrix} + ({top:d} + {code.columns(out.width)}[None, :, :]) * {terms:d} + {k}"
            b = code.let(
                f"tl.load({pointers}, {code.inside(out.width)}[None, :, :] & ({k} < {terms:d}), 0.0)"
            )
            code.line(f"{total} = tl.dot({a}, {b}, {total}, input_precision='tf32')")
    return {out: code.let(f"tl.sum({total}, 0)") for out, total in zip(outs, totals, strict=True)}
