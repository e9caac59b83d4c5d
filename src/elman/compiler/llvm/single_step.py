"""One step of torch.nn's RNN, LSTM or GRU, on the parameters where they lie.

The kernels for sequences first pack the weights, which takes longer than a single step. A packed copy cannot be
kept between calls, because torch does not record changes made through `parameter.data`.
"""

from __future__ import annotations

from collections.abc import Sequence

from llvmlite import ir

from elman.compiler.llvm.builder import F32, I32, VOID, Code, Int, Pointer, Variable
from elman.compiler.llvm.maths import Maths

ENTRY = "single_step"
GATES = {"RNN_TANH": 1, "RNN_RELU": 1, "GRU": 3, "LSTM": 4}
_SPAN = 4  # rows of a matrix that are read side by side
_CHUNK = 32  # rows of the batch whose gates are held on the stack


def emit_single_step(module: ir.Module, lanes: int, mode: str, D: int, H: int, bias: bool) -> None:
    """The function takes one array of 64-bit integers: the batch size, whether to walk the weights backwards, the
    addresses of omp_get_thread_num and omp_get_num_threads (zero on one thread), then
    those of x, the states, torch's parameters and the new states.
    """
    gates, count = GATES[mode], 2 if mode == "LSTM" else 1
    dots = [_emit_dots(module, lanes, name, width) for name, width in (("input_dots", D), ("state_dots", H))]
    code = Code(module, ENTRY, "p", lanes)
    maths, arguments = Maths(code), code.pointers[0]
    batch, thread, threads = arguments[0], _ask(code, arguments[2], 0), _ask(code, arguments[3], 1)
    x, *others = (arguments[at].pointer() for at in range(4, 7 + 2 * count + 2 * bias))
    states, weights, results = others[:count], others[count:-count], others[-count:]
    space = Pointer(code, code.reserve(ir.ArrayType(code.vector, 2 * gates * _CHUNK)))
    sums = [[space + (half * gates + gate) * _CHUNK * lanes for gate in range(gates)] for half in range(2)]

    blocks = -(-H // lanes)
    start, stop = thread * blocks // threads, (thread + 1) * blocks // threads
    with code.loop(start, stop) as block:
        unit = code.choose(arguments[1] > 0, start + stop - 1 - block, block) * lanes
        units = (H - unit).at_most(lanes)
        mask = _first_lanes(code, units)
        with code.loop(0, batch, _CHUNK) as first:
            rows = (batch - first).at_most(_CHUNK)
            for half, (source, width) in enumerate(((x, D), (states[0], H))):
                for gate in range(gates):
                    matrix = weights[half] + (unit + gate * H) * width
                    code.call(dots[half], matrix, source + first * width, sums[half][gate], units, rows)
            with code.loop(0, rows) as row:
                halves = [[(gate + row * lanes).load() for gate in half] for half in sums]
                for loaded, offsets in zip(halves, weights[2:], strict=False):
                    for gate in range(gates):
                        loaded[gate] = maths.add(loaded[gate], _load(offsets + (unit + gate * H), mask))
                place = (first + row) * H + unit
                new = _update(maths, mode, halves[0], halves[1], _load(states[-1] + place, mask))
                for result, value in zip(results, new, strict=True):
                    name = f"llvm.masked.store.v{lanes}f32.p0"
                    code.intrinsic(name, VOID, value, (result + place).value, I32(4), mask)
    code.finish()


def _update(
    maths: Maths, mode: str, from_x: Sequence[ir.Value], from_h: Sequence[ir.Value], last: ir.Value
) -> list[ir.Value]:
    """The new states, given the two halves of each gate and the last state: a GRU's h, or an LSTM's c."""
    gates = [maths.add(a, b) for a, b in zip(from_x, from_h, strict=True)]
    if mode == "LSTM":
        i, f, o = (maths.sigmoid(gates[at]) for at in (0, 1, 3))
        c = maths.fma(f, last, maths.mul(i, maths.tanh(gates[2])))
        return [maths.mul(o, maths.tanh(c)), c]
    if mode == "GRU":
        n = maths.tanh(maths.fma(maths.sigmoid(gates[0]), from_h[2], from_x[2]))
        return [maths.fma(maths.sigmoid(gates[1]), maths.sub(last, n), n)]
    return [maths.tanh(gates[0]) if mode == "RNN_TANH" else maths.relu(gates[0])]


def _emit_dots(module: ir.Module, lanes: int, name: str, width: int) -> ir.Function:
    """result[:rows, :units] = source[:rows] @ matrix[:units].T, where a row of the result is one vector."""
    code = Code(module, name, "pppii", lanes)
    code.function.linkage = "internal"
    code.function.attributes.add("noinline")
    matrix, source, result = code.pointers
    units, rows = code.ints
    maths, whole = Maths(code), width // lanes * lanes

    def tile(unit: Int, row: Int, height: int) -> None:
        """Four rows of the matrix with `height` rows of the source. Their sums fill one vector, or part of one."""
        left = [source + (row + i).at_most(rows - 1) * width for i in range(height)]
        right = [matrix + (unit + j).at_most(units - 1) * width for j in range(_SPAN)]
        totals = [Variable(code, code.constant(0)) for _ in range(height * _SPAN)]

        def accumulate(k: Int | int, mask: ir.Value | None) -> None:
            values, weights = ([_load(pointer + k, mask) for pointer in part] for part in (left, right))
            for at, total in enumerate(totals):
                total.set(maths.fma(values[at // _SPAN], weights[at % _SPAN], total.get()))

        with code.loop(0, whole, lanes) as k:
            accumulate(k, None)
            for j in range(_SPAN):  # the next tile's rows, in the order in which they lie
                (right[0] + _SPAN * width + k * _SPAN + j * lanes).prefetch(level=2)
        if whole < width:
            accumulate(whole, _first_lanes(code, code.int(width - whole)))
        summed = _sum_each(maths, [total.get() for total in totals])
        for i in range(height):
            part = code.shuffle(summed, summed, range(i * _SPAN, (i + 1) * _SPAN))
            (result + (row + i) * lanes + unit).store(part)

    height = lanes // _SPAN
    # A part of a tile repeats its last row, which beats reading the matrix again. One row has a tile of its own.
    tiled = rows - code.choose((rows % height).equals(1), 1, 0)
    with code.loop(0, lanes, _SPAN) as unit:
        with code.loop(0, tiled, height) as row:
            tile(unit, row, height)
        with code.loop(tiled, rows) as row:
            tile(unit, row, 1)
    return code.finish()


def _sum_each(maths: Maths, vectors: list[ir.Value]) -> ir.Value:
    """The vector whose lane i is the sum of all the lanes of vectors[i]."""
    code = maths.code
    for _ in range(code.lanes.bit_length() - 1):
        vectors = vectors * 2 if len(vectors) == 1 else vectors
        vectors = [
            maths.add(*(code.shuffle(a, b, range(parity, 2 * code.lanes, 2)) for parity in (0, 1)))
            for a, b in zip(vectors[::2], vectors[1::2], strict=True)
        ]
    return vectors[0]


def _first_lanes(code: Code, count: Int) -> ir.Value:
    numbers = ir.Constant(ir.VectorType(I32, code.lanes), list(range(code.lanes)))
    return code.builder.icmp_signed("<", numbers, code.splat(code.builder.trunc(count.value, I32)))


def _load(pointer: Pointer, mask: ir.Value | None) -> ir.Value:
    """One vector, with zeros in the lanes that the mask leaves out. Their memory is not touched."""
    code = pointer.code
    if mask is None:
        return pointer.load()
    name = f"llvm.masked.load.v{code.lanes}{F32.intrinsic_name}.p0"
    return code.intrinsic(name, code.vector, pointer.value, I32(4), mask, code.constant(0))


def _ask(code: Code, function: Int, otherwise: int) -> Int:
    answer = Variable(code, code.int(otherwise).value)
    with code.when(function > 0):
        answer.set(code.builder.sext(code.call(function, result=I32), answer.kind))
    return Int(code, answer.get())
